"""Targets for PyTorch's formats.

These files have no checksum that a reader checks, so damage may give other values. The right ones
are those that were saved, or else those that PyTorch's own reader gives.
"""

import contextlib
import io
import pickle
import pickletools
import re
import struct
import zipfile
from pathlib import Path

import gpuiofs.torch
import torch
import torch.distributed.checkpoint as dcp
from fuzz.damage import damage, refused
from gpuiofs import FormatError
from gpuiofs.torch.checkpoint import StorageReader

# Opcodes of pickle that push, pop or build a value.
WORDS = [*(bytes([code]) for code in b"N)]}(t0RQbs.\x85\x88"), b"K\0", b"h\1", b"J\xff\xff\xff\xff"]
# PyTorch's own errors for a device or for memory, which another machine might have.
MACHINE_LACKS = re.compile(
    "restore data location|device (string|type|module is not registered)"
    "|Attempting to deserialize object on|can't allocate memory"
)


def state(first):
    numbers = torch.arange(first, first + 24)
    return {
        "matrix": numbers.float().reshape(4, 6),
        "same size": -numbers.float().reshape(4, 6),
        "transposed": numbers.short().reshape(4, 6).t(),
        "part": torch.cat([torch.zeros(3), numbers + 0.5, torch.zeros(3)])[3:-3],
        "empty": torch.empty(0),
        "step": first,
    }


def tensors():
    return [each for each in state(1).values() if isinstance(each, torch.Tensor)]


def plain(value):
    """What can be compared with ==, whatever the damage has made of it."""
    if isinstance(value, torch.Tensor):
        data = bytes(value.untyped_storage()) if value.is_cpu else None
        return value.dtype, value.shape, value.stride(), value.storage_offset(), data
    if isinstance(value, dict):
        return [(plain(key), plain(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return repr(value)


def check_values(found, read_with_pytorch):
    if plain(found) != plain(state(1)):
        assert plain(found) == plain(read_with_pytorch())


def load_case(path, data, rng):
    path.write_bytes(data)
    where = rng.choice((None, "cpu"))
    try:
        found = gpuiofs.torch.load(path, where)
    except (FormatError, pickle.UnpicklingError) as error:
        return refused(error, path)
    except RuntimeError as error:
        if not MACHINE_LACKS.search(str(error)):
            raise
        return False
    check_values(found, lambda: torch.load(path, where, weights_only=True))
    return True


def damage_a_record(rng, data):
    """The archive around it stays sound, whatever its new length."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        names = old.namelist()
        victim = rng.choice((names[0], rng.choice(names)))
        for name in names:
            record = old.read(name)
            record = damage(rng, record, WORDS) if name == victim else record
            new.writestr(zipfile.ZipInfo(name), record)
    return out.getvalue()


def saved(**options):
    torch.save(state(1), file := io.BytesIO(), **options)
    return file.getvalue()


@contextlib.contextmanager
def torch_zip(directory):
    seed = saved()

    def run_case(rng):
        data = damage(rng, seed, WORDS) if rng.randrange(3) else damage_a_record(rng, seed)
        return load_case(directory / "a.pt", data, rng)

    yield run_case


def legacy_seed():
    """A storage's key is its address, and orders the storages. Here every run has the same."""
    file = io.BytesIO(saved(_use_new_zipfile_serialization=False))
    strings = [value for _ in range(4) for _, value, _ in pickletools.genops(file)]
    head, keys = file.getvalue()[: file.tell()], pickle.load(file)
    keys.sort(key=strings.index)
    for number, key in enumerate(keys):
        head = head.replace(struct.pack("<I", len(key)) + key.encode(), b"\1\0\0\0%d" % number)
    head += pickle.dumps([str(number) for number in range(len(keys))], 2)
    for tensor in tensors():
        data = bytes(tensor.untyped_storage())
        head += struct.pack("<Q", len(data) // tensor.element_size()) + data
    assert plain(torch.load(io.BytesIO(head), weights_only=True)) == plain(state(1))
    return head


@contextlib.contextmanager
def torch_legacy(directory):
    seed = legacy_seed()
    yield lambda rng: load_case(directory / "a.pt", damage(rng, seed, WORDS), rng)


def load_checkpoint(reader):
    """Raises the error inside PyTorch's wrappers."""
    try:
        dcp.load(target := state(100), storage_reader=reader, no_dist=True)
    except dcp.CheckpointException as wrapper:
        error = wrapper
        while isinstance(error, dcp.CheckpointException):
            ((error, _),) = error.failures.values()
        raise error from None
    return target


def checkpoint_case(directory):
    try:
        found = load_checkpoint(StorageReader(directory))
    except (FormatError, pickle.UnpicklingError, FileNotFoundError) as error:
        return refused(error, directory)
    except (RuntimeError, ValueError) as error:
        # PyTorch's planner, on sound metadata of another state.
        if str(error).startswith(("Missing key in checkpoint", "Size mismatch between")):
            return False
        if MACHINE_LACKS.search(str(error)):
            return False
        raise
    check_values(found, lambda: load_checkpoint(dcp.FileSystemReader(directory)))
    return True


def save_checkpoint(directory, pattern):
    dcp.save(state(1), storage_writer=dcp.FileSystemWriter(directory), no_dist=True)
    (path,) = directory.glob(pattern)
    return path, path.read_bytes()


@contextlib.contextmanager
def dcp_metadata(directory):
    path, seed = save_checkpoint(directory, ".metadata")
    metadata = pickle.loads(seed)
    metadata.storage_meta.checkpoint_id, metadata.storage_meta.save_id = Path("/a"), "1"
    seed = pickle.dumps(metadata)

    def run_case(rng):
        path.write_bytes(damage(rng, seed, WORDS))
        return checkpoint_case(directory)

    yield run_case


@contextlib.contextmanager
def dcp_data(directory):
    path, seed = save_checkpoint(directory, "*.distcp")
    payloads = [bytes(each.clone().untyped_storage()) for each in tensors()]
    places = [(seed.index(payload), payload) for payload in payloads]

    def run_case(rng):
        data = damage(rng, seed, WORDS)
        if not rng.randrange(4):  # a part that was never written, from inside a tensor on
            at, payload = rng.choice(places)
            at += rng.randint(0, len(payload))
            size = seed.index(b"PK\5\6", at) + rng.choice((22, 4096)) - at
            data = (seed[:at] + bytes(size) + seed[at + size :])[: len(seed)]
        path.write_bytes(data)
        return checkpoint_case(directory)

    yield run_case
