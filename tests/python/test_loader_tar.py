"""TarShards."""

import errno
import gzip
import lzma
import os
import subprocess
import tarfile

import pytest
from gpuiofs import BatchLoader, FormatError, TarShards
from gpuiofs._loader import tar_index, tar_indexer
from harness.library import fails, random_bytes
from python._datasets import contents, write_tar

pytestmark = pytest.mark.usefixtures("user_cache")

SIZES = [0, 1, 511, 512, 513, 70_000]
MEMBERS = [(f"{'d' * 90}/{'é' * 20}{i}.jpg", random_bytes(size, i)) for i, size in enumerate(SIZES)]


def packed(source, batch_size=4, **options):
    return BatchLoader(source, batch_size, packed=True, **options)


def test_every_form_of_tar_gives_its_members(directory):
    wanted = []
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        members = [(f"{form}{name}", data) for name, data in MEMBERS]
        write_tar(directory / f"{form}/a.tar", [("d", {"type": tarfile.DIRTYPE}), *members], form)
        wanted += members
    write_tar(directory / "empty.tar", [])
    before = sorted(directory.rglob("*"))
    loader = packed(TarShards(directory))
    assert contents(loader) == wanted and list(loader.names) == [name for name, _ in wanted]
    assert (loader.names[-1], loader.names[1:3]) == (wanted[-1][0], [n for n, _ in wanted[1:3]])
    assert sorted(contents(packed(TarShards(directory), shuffle=True))) == sorted(wanted)
    assert sorted(directory.rglob("*")) == before


def test_gnu_tars_own_files_with_their_links(scratch):
    (scratch / "in").mkdir()
    (scratch / "in/a.jpg").write_bytes(b"image")
    os.link(scratch / "in/a.jpg", scratch / "in/b.jpg")
    (scratch / "in/0.jpg").symlink_to("b.jpg")
    (scratch / os.fsdecode(b"in/\xff.jpg")).write_bytes(b"latin")
    wanted = {f"./{name}.jpg": b"image" for name in "0ab"} | {"./\udcff.jpg": b"latin"}
    for form in ("ustar", "gnu", "pax"):
        subprocess.run(
            ["tar", "-H", form, "-cf", "a.tar", "-C", "in", "."], cwd=scratch, check=True
        )
        assert dict(contents(packed(TarShards(scratch / "a.tar")))) == wanted


def test_a_member_may_lie_beyond_four_gibibytes(scratch):
    header = tarfile.TarInfo("large")
    header.size = 9 << 30
    with open(scratch / "a.tar", "wb") as file:
        file.write(header.tobuf(tarfile.GNU_FORMAT))
        file.seek(header.size, os.SEEK_CUR)
        file.write(write_tar(scratch / "rest", [("x.a", b"far")]).read_bytes())
    loader = packed(TarShards(scratch / "a.tar"), 1, rank=1, world_size=2)
    assert contents(loader) == [("x.a", b"far")] and loader.sample_size == 9 << 30


def test_members_are_grouped_by_key(directory):
    first = [
        ("v1.0/a.JPG", b"A"),
        ("v1.0/b.cls", b"2"),
        ("v1.0/a.cls", b"1"),
        ("v1.0/b.png", b"BB"),
    ]
    second = [
        ("c.jpg", b""),
        ("c.cls", b"3"),
        ("c.seg.png", b"S"),
        ("c.cls", b"4"),
        ("c.jpg", b"D"),
    ]
    paths = write_tar(directory / "0.tar", first), write_tar(directory / "1.tar", second)
    (batch,) = packed(TarShards(paths, group=True), 9)
    assert batch.names == ["v1.0/a", "v1.0/b", "c", "c"] and batch.indices == [0, 1, 2, 3]
    assert [{field: bytes(data) for field, data in sample.items()} for sample in batch] == [
        {"jpg": b"A", "cls": b"1"},
        {"png": b"BB", "cls": b"2"},
        {"jpg": b"", "cls": b"3", "seg.png": b"S"},
        {"jpg": b"D", "cls": b"4"},
    ]
    (batch,) = BatchLoader(TarShards(paths, fields=["jpg;png", "cls"]), 9)
    assert list(batch.fields) == ["jpg;png", "cls"] and bytes(batch["cls"].data) == b"1234"
    assert bytes(batch["jpg;png"].data) == b"".join(
        x.ljust(16, b"\0") for x in (b"A", b"BB", b"", b"D")
    )
    with fails(errno.EINVAL, "the sample v1.0/b has no field 'jpg'") as caught:
        TarShards(paths, fields=["jpg"])
    assert caught.value.filename == str(paths[0])


def test_members_without_a_key_are_reported(scratch):
    names = ["README", "._a.jpg", "a.jpg", "__meta__/x.json"]
    path = write_tar(scratch / "a.tar", [(name, b"x") for name in names])
    assert list(TarShards(path).names) == names
    with pytest.warns(RuntimeWarning, match=r"a.tar: README has no key .*members: 3"):
        assert list(TarShards(path, group=True).names) == ["a"]
    with fails(errno.EINVAL, "more than 64 different fields"):
        TarShards(write_tar(path, [(f"img.{i}.jpg", b"x") for i in range(65)]), group=True)


def refusal(path, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FormatError) as caught:
        TarShards(path.parent)
    assert caught.value.filename == str(path)
    return caught.value.strerror


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_that_is_cut_anywhere_is_refused(scratch, form):
    path = write_tar(scratch / "a.tar", MEMBERS[:5], form)
    whole = path.read_bytes()
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for size in (*range(0, end + 512, 256), 1, end + 511):
        assert "cut short" in refusal(path, whole[:size]), size


def test_other_bad_tars_are_refused(scratch):
    path = write_tar(scratch / "a.tar", [(name, b"x") for name in "abc"], tarfile.USTAR_FORMAT)
    whole = path.read_bytes()
    assert "compressed with xz" in refusal(path, lzma.compress(whole))
    assert "compressed with zstd" in refusal(path, b"\x28\xb5\x2f\xfd" + random_bytes(999, 0))
    assert "not a tar file" in refusal(path, b"<html>" * 200)
    assert "no header at byte 1024" in refusal(path, whole[:1024] + b"?" + whole[1025:])
    assert "damaged" in refusal(path, whole[:1024] + bytes(1024) + whole[2048:])
    assert "joined" in refusal(path, whole + whole)
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
        write_tar(path, [("a", {"type": kind, "linkname": "gone"})])
        assert "a is a link to gone" in refusal(path)
    with open(scratch / "holes", "wb") as file:
        file.truncate(1 << 20)
    subprocess.run(["tar", "--sparse", "-cf", path, "holes"], cwd=scratch, check=True)
    assert "holes is stored sparse" in refusal(path)
    path.write_bytes(whole)
    assert "compressed with xz" in refusal(scratch / "c.txz", lzma.compress(whole))
    assert "compressed with gzip" in refusal(scratch / "b.tar.gz", gzip.compress(whole))


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_header_with_an_impossible_size_is_refused(scratch, kind):
    first, header = tarfile.TarInfo("a").tobuf(), tarfile.TarInfo("b")
    header.type = kind
    for header.size in (-512, -1024, 1 << 62, 1 << 80):
        content = first + header.tobuf(tarfile.GNU_FORMAT) + bytes(1024)
        assert "damaged" in refusal(scratch / "a.tar", content)


def test_a_shard_that_changes_is_noticed(mount):
    write_tar(mount.backing / "a.tar", [(f"{i}", bytes(9 << 20)) for i in range(5)])
    loader = packed(TarShards(mount.path), 1, prefetch=1)
    batches = iter(loader)
    next(batches)
    os.truncate(mount.backing / "a.tar", 28 << 20)
    for rest in (batches, loader):
        with fails(errno.ESTALE, "has changed") as caught:
            list(rest)
        assert caught.value.filename == str(mount.path / "a.tar")


@pytest.fixture
def scans(monkeypatch):
    paths, scan = [], tar_index.scan
    monkeypatch.setattr(tar_index, "scan", lambda path: paths.append(path) or scan(path))
    return paths


def test_an_index_is_built_once_unless_it_is_unfit(scratch, user_cache, scans, monkeypatch):
    path = write_tar(scratch / "a.tar", MEMBERS)

    def builds(members=MEMBERS):
        scans.clear()
        assert [contents(packed(TarShards(path))) for _ in range(2)] == [members] * 2
        return len(scans)

    assert (builds(), builds()) == (1, 0)
    (index,) = user_cache.glob("gpuiofs/tar-index/*")
    good = index.read_bytes()
    for bad in (b"", good[:-1], good[:-1] + b"?", good[:150] + b"?" + good[151:], b"?" * 99):
        index.write_bytes(bad)
        assert builds() == 1
    monkeypatch.setattr(tar_index, "_VERSION", 2)
    assert builds() == 1

    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(write_tar(path, MEMBERS[::-1]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size and builds(MEMBERS[::-1]) == 1


def test_without_a_cache_directory_there_is_a_warning(scratch, user_cache):
    user_cache.write_bytes(b"")
    with pytest.warns(RuntimeWarning, match="cannot keep the indexes"):
        assert contents(packed(TarShards(write_tar(scratch / "a.tar", MEMBERS)))) == MEMBERS


def test_other_processes_share_a_long_job(scratch, scans, monkeypatch):
    paths = [write_tar(scratch / f"{i}.tar", [member]) for i, member in enumerate(MEMBERS)]
    helpers, popen, store = [], subprocess.Popen, tar_index.store

    def start(*args, **options):
        helpers.append(popen(*args, **options))
        return helpers[-1]

    def store_when_helped(*args):
        assert [helper.wait() for helper in helpers] == [0, 0]
        store(*args)

    monkeypatch.setattr(tar_indexer, "_SECONDS_ALONE", -1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))
    monkeypatch.setattr(subprocess, "Popen", start)
    monkeypatch.setattr(tar_index, "store", store_when_helped)
    assert contents(packed(TarShards(paths))) == MEMBERS and scans == [str(paths[0])]
