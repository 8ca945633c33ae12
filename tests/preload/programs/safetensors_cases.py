"""Calls of the safetensors library, for transcript.py."""

import fcntl
import inspect
import itertools
import os
import resource
import struct
from pathlib import Path
from unittest import mock

import safetensors.numpy
import safetensors.torch
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transcript import DEVICE, case, random, recording

OURS = "safetensors"
ON_GPU = DEVICE != "cpu"
TYPES = "bool uint8 int16 uint32 int64 float16 bfloat16 float32 complex64 float8_e4m3fn"


def opened(work, path="model", framework="pt", device=DEVICE, backend="pread"):
    with safe_open(path, framework, device, backend=backend) as file:
        return work(file)


def each_tensor(file):
    return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def twice(file):
    """With a mapping on the CPU, the second would show the change."""
    return file.get_tensor("uint8").zero_(), file.get_tensor("uint8")


def under_a_lock(path):
    with open(path, "rb") as own, safe_open(path, "pt", DEVICE, backend="pread") as file:
        fcntl.lockf(own, fcntl.LOCK_SH)
        tensors = file.get_tensors()
        # To this query, the process's own lock is someone else's.
        query = fcntl.fcntl(own, fcntl.F_OFD_GETLK, struct.pack("h30x", fcntl.F_WRLCK))
        assert struct.unpack("h30x", query) == (fcntl.F_RDLCK,)
        return tensors


def listing(file):
    return file.keys(), file.offset_keys(), file.metadata(), isinstance(file, safe_open)


def whole_files(backend):
    ours = OURS if ON_GPU or backend == "pread" else None
    for path in ("model", Path("model"), "empty"):
        case(f"load_file {path!r} {backend}", ours, load_file, path, DEVICE, backend=backend)
    with torch.inference_mode():
        case(f"inference mode {backend}", ours, load_file, "model", DEVICE, backend=backend)
    with torch.device("meta"):
        case(f"default device {backend}", ours, load_file, "plain", DEVICE, backend=backend)
    for device in ("cuda", 0) if ON_GPU else ():
        case(f"to {device} {backend}", OURS, load_file, "plain", device, backend=backend)
    case(f"fails: no GPU {backend}", "python-failed", load_file, "plain", 99, backend=backend)


def single_tensors(backend):
    # From a mapping, they are the copy hook's to count.
    ours = OURS if backend == "pread" else None
    for work in (each_tensor, twice):
        case(f"{work.__name__} {backend}", ours, opened, work, backend=backend)
    case(f"listing {backend}", None, opened, listing, backend=backend)
    for method, name in itertools.product(("get_tensor", "get_slice"), ("absent", 5)):
        get = lambda file: getattr(file, method)(name)  # noqa: B023, E731
        case(f"fails: {method} {name} {backend}", None, opened, get, backend=backend)

    closed = opened(lambda file: file, backend=backend)
    for method, *args in (["keys"], ["get_tensors"], ["get_tensor", "int16"], ["get_slice", "a"]):
        case(f"fails: closed {method} {backend}", None, getattr(closed, method), *args)


def slices():
    part = opened(lambda file: file.get_slice("float32"))  # it outlives its file
    case("slice's header", None, lambda: (part.get_shape(), part.get_dtype()))
    for index in (..., slice(None), slice(3, 400), (slice(None), slice(7, 9))):
        case(f"slice {index}", OURS, part.__getitem__, index)
    for index in (3, -1, slice(0, 9, 2), (..., 1), []):
        case(f"slice {index}", None, part.__getitem__, index)
    for index in (slice(-1, None), slice(0, 9999), (slice(None),) * 3, [1], None):
        case(f"fails: slice {index}", None, part.__getitem__, index)


def changed_files(backend):
    def after(change, read):
        save_file({"a": random(1 << 20)}, "changing")
        return opened(lambda file: (change(), read(file)), "changing", backend=backend)

    def replace():
        save_file({"a": random(1 << 20)}, "new")
        os.replace("new", "changing")

    failed = "python-failed" if ON_GPU or backend == "pread" else None
    for read in (each_tensor, lambda file: file.get_tensors()):
        label = f"{read.__name__} {backend}"
        case(f"replaced {label}", failed, after, replace, read)
        case(f"deleted {label}", failed, after, lambda: os.unlink("changing"), read)
        if backend == "pread":
            case(f"fails: cut {label}", failed, after, lambda: os.truncate("changing", 999), read)


def many_files():
    """The library needs a descriptor for each with pread, and otherwise none."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 180, limits[1]))
    try:
        files = [safe_open("plain", "pt", DEVICE, backend="pread") for _ in range(100)]
        return [file.get_tensor("a")[0].clone() for file in files], Path("empty").read_bytes()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def refusals():
    Path("damaged").write_bytes(Path("plain").read_bytes()[:-1])
    for path in ("absent", "damaged", "."):
        case(f"fails: file {path}", None, load_file, path, DEVICE, backend="pread")
    case("fails: no path", None, load_file, None, DEVICE, backend="pread")
    case("fails: device", None, load_file, "plain", torch.device(DEVICE), backend="pread")
    case("fails: back end", None, load_file, "plain", DEVICE, backend="other")
    case("fails: argument", None, safe_open, "plain", "pt", other=1)
    case("fails: framework", None, safe_open, "plain", "np", "cuda")
    case("another framework", "python-argument", opened, listing, "plain", "flax", "cpu")
    with mock.patch.object(safetensors._safetensors_rust, "__version__", "0.99.0"):
        case("another version", "python-version", load_file, "plain", DEVICE, backend="pread")


with recording():
    tensors = {name: random(512, 513, dtype=getattr(torch, name)) for name in TYPES.split()}
    tensors |= {"scalar": torch.tensor(3.0), "none": random(0, 4), "small": random(1, 3, 1)}
    save_file(tensors, "model", {"format": "pt"})
    save_file({"a": random(1 << 20), "b": random(700, 100, dtype=torch.float64)}, "plain")
    save_file({}, "empty")
    save_file({"a": random(100), "b": random(100)}, "small")
    save_file({"a": random(512, 514, dtype=torch.float4_e2m1fn_x2)}, "packed")

    for backend in ("mmap", "pread"):
        whole_files(backend)
        single_tensors(backend)
        changed_files(backend)
    slices()
    refusals()
    case("many files", OURS, many_files)
    case("F4", OURS if ON_GPU else None, load_file, "packed", DEVICE)
    case("fails: F4 with pread", "python-argument", load_file, "packed", backend="pread")
    case("small tensors", OURS if ON_GPU else None, load_file, "small", DEVICE, backend="pread")
    case("NumPy", OURS, safetensors.numpy.load_file, "plain", backend="pread")
    case("NumPy's tensors", OURS, opened, each_tensor, "plain", "np", "cpu")
    case("fails: F8", "python-argument", safetensors.numpy.load_file, "model", backend="pread")
    case("a lock", "python-failed", under_a_lock, "plain")
    case(
        "the class", None, lambda: (safe_open.__doc__, inspect.signature(safe_open), dir(safe_open))
    )
