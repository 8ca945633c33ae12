"""Targets for the sources of BatchLoader. Another reader of the same bytes gives the truth."""

import contextlib
import errno
import io
import struct
import tarfile

import numpy
from fuzz.damage import damage, refused
from gpuiofs import BatchLoader, FormatError, Records, TarShards
from python._datasets import write_megatron, write_tar

MEMBERS = [
    ("a/0001.jpg", b"first" * 120),
    ("a/0001.cls", b"7"),
    ("a", {"type": tarfile.DIRTYPE}),
    (f"{'long' * 24}/{'name' * 9}é.jpg", b"second"),
    ("0002.jpg", {"type": tarfile.LNKTYPE, "linkname": "a/0001.jpg"}),
    ("a/0003.cls", {"type": tarfile.SYMTYPE, "linkname": "0001.cls"}),
    ("README", b""),
]
TAR_WORDS = [
    *(bytes([kind]) for kind in b"01257LKSxgX/.\x80\xff"),
    *(b"15 size=-00512\n", b"11 size=99\n", b"29 size=99999999999999999999\n", b"8 path=\n"),
    *(b"22 GNU.sparse.major=1\n", b"22 GNU.sparse.map=1,x\n", b"21 hdrcharset=BINARY\n"),
]
NPY_WORDS = [b"True ", b"'|O'", b"'V0'", b"'<U9'", b"()", b"[]", b"{}", b"-", b",", b"None", b"\3"]


def samples(source):
    loader = BatchLoader(source, 64, packed=True)
    return [sample.tobytes() for batch in loader for sample in batch]


def is_refusal(error):
    """ENOENT counts too: it is the error for a dataset without a sample."""
    return isinstance(error, FormatError) or error.errno == errno.ENOENT


def mend_checksums(data):
    """Recomputes the headers' checksums, so that damage gets past the reader's first check."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def damage_a_header(rng, data):
    """Gives one header another type, or a size in base 256, which may be negative."""
    data = bytearray(data)
    at = rng.choice(
        [at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"]
    )
    if rng.randrange(2):
        data[at + 156] = rng.choice(b"012357LKSxg")
    else:
        size = rng.choice((-1, -512, -1024, -1536, 0, 1 << 32, 1 << 62, 1 << 63, 1 << 80))
        data[at + 124 : at + 136] = (size % 2**96 | 1 << 95).to_bytes(12, "big")
    return data


def check_members(path, source):
    """A link gives the bytes of some file; tarfile has other rules for which."""
    with tarfile.open(path, "r:") as archive:
        members = [each for each in archive if each.isreg() or each.islnk() or each.issym()]
        files = {each: archive.extractfile(each).read() for each in members if each.isreg()}
    assert list(source.names) == [member.name for member in members]
    for member, sample in zip(members, samples(source), strict=True):
        assert sample == files[member] if member.isreg() else sample in files.values()
    return set(files.values())


@contextlib.contextmanager
def tar(directory):
    path = directory / "a.tar"
    forms = tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT
    seeds = [write_tar(path, MEMBERS, form).read_bytes() for form in forms]

    def run_case(rng):
        data = rng.choice(seeds)
        data = damage(rng, data, TAR_WORDS) if rng.randrange(4) else damage_a_header(rng, data)
        path.write_bytes(mend_checksums(data) if rng.randrange(8) else data)
        for index in directory.glob("cache/gpuiofs/tar-index/*"):
            index.unlink()  # the file's times may not have moved
        try:
            source = TarShards(path)
            grouped = TarShards(path, group=True)
        except OSError as error:
            assert is_refusal(error), error
            return refused(error, path)
        files = check_members(path, source)
        for batch in BatchLoader(grouped, 64, packed=True):
            assert all(value.tobytes() in files for each in batch for value in each.values())
        return True

    yield run_case


@contextlib.contextmanager
def tar_index(directory):
    """A damaged index is built again."""
    path = write_tar(directory / "a.tar", MEMBERS)

    def run_case(rng):
        TarShards(path)
        (index,) = directory.glob("cache/gpuiofs/tar-index/*")
        whole = index.read_bytes()
        index.write_bytes(damage(rng, whole, (b"\n", b"[", b"-")))
        check_members(path, TarShards(path))
        assert index.read_bytes() == whole
        return True

    yield run_case


def npy_bytes(array, version):
    file = io.BytesIO()
    numpy.lib.format.write_array(file, array, version)
    return file.getvalue()


@contextlib.contextmanager
def npy(directory):
    path, numbers = directory / "a.npy", numpy.arange(1, 25)
    arrays = (
        numbers.astype("<u2"),
        numbers.astype(">f4").reshape(2, 3, 4),
        numbers.astype("u1").view([("a", "<i4"), ("b", "u1", (2,))]),
    )
    seeds = [npy_bytes(array, (major, 0)) for array in arrays for major in (1, 2, 3)]

    def run_case(rng):
        seed = rng.choice(seeds)
        end = seed.index(b"}") + 8
        start = rng.choice((0, *[seed.index(b"{")] * 3))
        text = damage(rng, seed[start:end], NPY_WORDS).ljust(end - start)[: end - start]
        path.write_bytes(seed[:start] + text + seed[end:])
        try:
            source = Records(path)
        except OSError as error:
            assert is_refusal(error), error
            return refused(error, path)
        array = numpy.load(path)
        assert source.dtype == array.dtype
        assert samples(source) == [array[row : row + 1].tobytes() for row in range(len(array))]
        return True

    yield run_case


def megatron_documents(index, data):
    """As Megatron reads them: each sequence by its own pointer and length."""
    code, count, bounds = struct.unpack_from("<BQQ", index, 17)
    size = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 8, 7: 4, 8: 2}[code]
    numbers = struct.unpack_from(f"<{count}i{count}q{bounds}q", index, 34)
    lengths, pointers, firsts = numbers[:count], numbers[count : 2 * count], numbers[2 * count :]
    sequences = [data[at : at + n * size] for at, n in zip(pointers, lengths, strict=True)]
    return [b"".join(sequences[firsts[i] : firsts[i + 1]]) for i in range(bounds - 1)]


@contextlib.contextmanager
def megatron(directory):
    prefix = write_megatron(directory / "a", [[[1, 2, 3], [4]], [], [[5, 6], []], [[7, 8]]])
    index, data = prefix.with_suffix(".idx"), prefix.with_suffix(".bin").read_bytes()
    seed = index.read_bytes()

    def run_case(rng):
        index.write_bytes(damaged := damage(rng, seed))
        try:
            source = Records(prefix)
        except OSError as error:
            assert is_refusal(error), error
            return refused(error, prefix)
        assert samples(source) == megatron_documents(damaged, data)
        return True

    yield run_case
