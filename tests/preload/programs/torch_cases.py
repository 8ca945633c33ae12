"""Calls of torch.load, for transcript.py. Without a GPU, the hook is told that the CPU is one."""

import fcntl
import io
import itertools
import os
import pickle
import struct
import sys
import zipfile
from pathlib import Path
from unittest import mock

import torch
from torch import load, serialization
from transcript import DEVICE, HOOKED, case, digest, random, recording

OURS = "torch-load"
ON_GPU = DEVICE != "cpu"
HOST = "cpu" if ON_GPU else "meta"  # a place that is not the GPU
MOVES = {"cuda:7": DEVICE, "cpu": HOST}


class Summed:
    """Looks at its tensor while the rest is still being unpickled."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return torch.sum, (self.tensor,)


def checkpoint():
    base = random(1 << 20, dtype=torch.int16)
    return {
        "step": 7,
        "views": [base, base[5:900:2], base.view(1024, -1).t()],
        "parameter": torch.nn.Parameter(torch.rand(300, 400)),
        "on the host": random(1001),
        "layers": {i: random(i * 9000, dtype=torch.bfloat16) for i in range(0, 50, 2)},
        "experts": [random(256, 1024) for _ in range(70 * ON_GPU)],  # enough to be read in stacks
        "scalar": torch.tensor(2.5),
    }


def save_from(location, value, path, **options):
    """As if saved from there, but for storages of an odd size, which were on the host."""

    def tag(storage):
        return "cpu" if storage.nbytes() % 2 else location

    with mock.patch.object(serialization, "location_tag", tag):
        torch.save(value, path, **options)


def rewritten(source, target, compression=zipfile.ZIP_STORED, **records):
    """A copy in which those records are replaced, or left out if they are None."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression, True, 1) as new:
        for name in old.namelist():
            if (data := records.get(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, data)
    return target


def from_open_file(mode, buffering, map_location, path="model"):
    """The file keeps its lock, and its position is PyTorch's."""
    with open(path, mode, buffering) as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        loaded = load(file, map_location)
        # To this query, the process's own lock is someone else's.
        query = fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack("h30x", fcntl.F_WRLCK))
        assert struct.unpack("h30x", query) == (fcntl.F_RDLCK,)
        return loaded, file.tell(), file.read(16)


def places():
    for mmap in (False, True):
        for place in (DEVICE, torch.device(DEVICE), *["cuda"] * ON_GPU):
            case(f"to {place!r} {mmap}", OURS, load, "model", place, mmap=mmap)
        case(f"as saved {mmap}", OURS, load, Path("saved"), mmap=mmap)
        case(f"by a dict {mmap}", OURS, load, "model", MOVES, mmap=mmap)
        case(f"to the host {mmap}", None, load, "model", HOST, mmap=mmap)
    for mode, buffering in (("rb", -1), ("rb", 0), ("r+b", -1)):
        case(f"open file {mode} {buffering}", OURS, from_open_file, mode, buffering, DEVICE)
    case("fails: no such GPU", "python-failed" if ON_GPU else None, load, "model", "cuda:7")
    case("fails: no such place", None, load, "model", "nowhere")


def is_in_file(storage):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= storage.data_ptr() < end:
            return line.endswith("/doomed")
    return False


def by_function(keeps):
    """Whatever the function keeps or returns on the host must outlive the file's contents."""
    seen, kept, mapped = [], [], []

    def restore(storage, location):
        seen.append((type(storage), storage.device, location, digest(storage)))
        mapped.append(is_in_file(storage))
        if keeps(len(seen)) == "returns":
            return storage
        if keeps(len(seen)) == "changes":
            storage[0] = 1
            kept.append(storage)
        return storage.cuda() if ON_GPU else storage.clone()

    save_from("cuda:7", [random(300_000 + i) for i in range(9)], "doomed")
    loaded = from_open_file("rb", -1, restore, "doomed")
    os.truncate("doomed", 0)
    assert any(mapped) == (HOOKED and keeps(1) is None)
    return loaded, seen, kept


def functions():
    case("a function that moves", None, by_function, lambda _: None)
    case("a function that keeps all", None, by_function, lambda _: "returns")
    case("a function that keeps some", None, by_function, {3: "returns", 6: "changes"}.get)
    for mmap in (False, True):
        case(f"a function that declines {mmap}", None, load, "saved", lambda *_: None, mmap=mmap)
    case("fails: a function", None, load, "model", lambda *_: 1 / 0)


def pickles():
    value = {"module": torch.nn.Linear(500, 500), "sum": Summed(random(1 << 20))}
    for protocol, weights_only in itertools.product((2, 4), (False, True)):
        torch.save(value, "objects", pickle_protocol=protocol)
        name = f"{'fails: ' * weights_only}objects {protocol}"
        case(name, OURS, load, "objects", {"cpu": DEVICE}, weights_only=weights_only)
    case("a pickle module", OURS, load, "objects", DEVICE, pickle, weights_only=False)
    with mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        case("a warning for the caller", OURS, load, "objects", DEVICE)
    torch.save(torch.eye(300).to_sparse(), "sparse")
    case("sparse", OURS, load, "sparse", DEVICE)


def archives():
    other_order = {"little": b"big", "big": b"little"}[sys.byteorder]
    for name, outcome, options in (
        ("repacked", OURS, {}),
        ("compressed", None, {"compression": zipfile.ZIP_DEFLATED}),
        ("no byte order", OURS, {"byteorder": None}),
        ("other byte order", "python-argument", {"byteorder": other_order}),
        ("fails: no record", OURS, {"data/1": None}),
        ("fails: no pickle", OURS, {"data.pkl": b"\x80\x02"}),
    ):
        case(name, outcome, load, rewritten("few", "rewritten", **options), DEVICE)
    Path("cut").write_bytes(Path("few").read_bytes()[:-100])
    case("fails: truncated", None, load, "cut", DEVICE)
    case("in memory", "python-argument", load, io.BytesIO(Path("few").read_bytes()), DEVICE)
    Path("embedded").write_bytes(bytes(64) + Path("few").read_bytes())
    with open("embedded", "rb") as file:
        file.seek(64)
        case("within a file", "python-argument", load, file, DEVICE)
    torch.save([random(1 << 20)], "legacy", _use_new_zipfile_serialization=False)
    case("the legacy format", None, load, "legacy", DEVICE, weights_only=False)


def surroundings():
    with torch.inference_mode():
        case("inference mode", OURS, load, "few", DEVICE)
    with torch._subclasses.FakeTensorMode():
        case("fake tensors", "python-argument", lambda: [t.shape for t in load("few", DEVICE)])
    with mock.patch.object(torch, "__version__", "3.0.0"):
        case("another version", "python-version", load, "few", DEVICE)
    if HOOKED:
        broken = mock.patch("_gpuiofs_hooks.gpuiofs._file.call", side_effect=OSError)
        broken.start()
    case("a failure of ours", "python-failed", load, "few", DEVICE)
    mock.patch.stopall()
    devices = []
    serialization.register_package(5, lambda _: None, lambda s, _: devices.append(s.device))
    case("a deserializer", "python-argument", lambda: (load("few", DEVICE), devices))


with recording():
    if HOOKED and not ON_GPU:
        sys.modules["_gpuiofs_hooks.torch_hook"].GPU = "cpu"
    save_from("cuda:7", checkpoint(), "model")
    torch.save([torch.rand(500, 500).to(DEVICE), random(999), random(9).to(DEVICE)], "saved")
    torch.save([torch.arange(200_000), torch.arange(100_000)], "few")
    for group in (places, functions, pickles, archives, surroundings):
        group()
