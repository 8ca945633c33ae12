"""gpuio/device/device.h through ctypes, and a way to run part of a test in a new process."""

import contextlib
import ctypes
import inspect
import os
import subprocess
import sys
import textwrap
from ctypes import byref, c_bool, c_char, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from harness import _library
from harness._library import MIB, struct

TESTS = Path(__file__).resolve().parents[1]
BUILD = _library.BUILD.resolve()

DEVICE_KIND = {"host": 0, "hip": 1, "cuda": 2}
MEMORY_KINDS = ("plain", "pinned", "device", "vmm", "managed", "private")
TO_DEVICE, TO_HOST, ON_DEVICE = range(3)

layer = ctypes.CDLL(str(BUILD / "tests/device/libdevice_layer.so"))
layer.error_text.restype = ctypes.c_char_p
layer.layer_operation.restype = layer.device_in_use.restype = c_void_p
layer.device_has_peer.restype = c_bool


Identity = struct(
    ops=c_void_p,
    ordinal=c_int,
    name=c_char * 16,
    uuid=ctypes.c_ubyte * 16,
    pci=c_char * 16,
    numa_node=c_int,
    pins_pages=c_bool,
)
Memory = struct(device=c_uint64, kind=c_int, base=c_uint64, size=c_size_t, identity=c_uint64)
Copy = struct(
    direction=c_int,
    dst=c_uint64,
    src=c_uint64,
    size=c_size_t,
    rows=c_size_t,
    dst_pitch=c_size_t,
    src_pitch=c_size_t,
)
Import = struct(base=c_uint64, size=c_size_t, mapped=c_size_t, read_only=c_bool, state=c_void_p)
Transfer = struct(
    write=c_bool, ptr=c_uint64, size=c_size_t, offset=c_int64, done=c_size_t, confirmed=c_bool
)
Facts = struct(
    model=c_char * 128,
    runtime=c_char * 256,
    version=c_char * 32,
    memory=c_uint64,
    exclusive=c_bool,
    pin_obstacle=ctypes.c_char_p,
    ipc_mode=ctypes.c_char_p,
)
for _name in ("Identity", "Memory", "Copy", "Import", "Transfer", "Facts"):
    assert ctypes.sizeof(globals()[_name]) == layer.layer_size_of(_name.encode()), _name


def invoke(function, *args):
    return function(*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args))


def checked(function, *args):
    result = invoke(function, *args)
    if result < 0:
        raise OSError(-result, layer.error_text().decode())
    return result


@contextlib.contextmanager
def fails(code, words=""):
    """Like harness.library.fails(), but without pytest, so that apart() can use it."""
    try:
        yield
    except OSError as error:
        assert error.errno == code and words in error.strerror, error
    else:
        raise AssertionError("it did not fail")


class Device:
    """Its attributes are the operations of its tables, each called within a scope."""

    VOID = ("free", "release", "unpin", "stream_destroy", "event_destroy", "close", "detach")

    def __init__(self, address):
        self._as_parameter_ = c_void_p(address)
        self.identity = Identity.from_address(address)
        self.name = self.identity.name.decode()

    def function(self, name):
        address = layer.layer_operation(self, name.encode())
        return address and ctypes.CFUNCTYPE(c_int)(address)

    @contextlib.contextmanager
    def entered(self):
        scope = c_int64()
        checked(self.function("enter"), self, byref(scope))
        try:
            yield
        finally:
            self.function("leave")(byref(scope))

    def __getattr__(self, name):
        def operation(*args):
            with self.entered():
                return (invoke if name in self.VOID else checked)(self.function(name), *args)

        return operation

    def make(self, name, *args):
        """Calls an operation whose last argument is an output pointer, and returns that."""
        out = c_uint64()
        getattr(self, name)(*args, byref(out))
        return out.value

    def move(self, *fields):
        """One struct copy, finished on return."""
        stream = self.make("stream_create")
        self.copy(stream, byref(Copy(*fields)))
        self.stream_wait(stream)
        self.stream_destroy(stream)

    def put(self, ptr, data):
        checked(layer.device_copy_now, self, TO_DEVICE, ptr, data, len(data))

    def get(self, ptr, size):
        data = ctypes.create_string_buffer(size)
        checked(layer.device_copy_now, self, TO_HOST, data, ptr, size)
        return data.raw

    def describe(self):
        facts = Facts()
        checked(layer.device_describe, self, byref(facts))
        return facts


def _device(function, *args):
    out = c_uint64()
    checked(function, *args, byref(out))
    return Device(out.value)


def parse(name):
    return _device(layer.device_parse, name.encode())


def find(kind, uuid, pci):
    return _device(layer.device_find, DEVICE_KIND[kind], uuid, pci.encode())


def in_use(kind):
    address = layer.device_in_use(DEVICE_KIND[kind])
    return address and Device(address).name


def examine(ptr, size):
    memory = Memory()
    checked(layer.memory_inspect, ptr, size, byref(memory))
    memory.what, memory.where = MEMORY_KINDS[memory.kind], Device(memory.device).name
    return memory


def loaded(stem):
    """The paths of this process's libraries with that name."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line.split(maxsplit=5)[-1] for line in maps if f"/{stem}" in line})


class Storage:
    """A file open for P2P, and 2 MiB of dots on the GPU that are ready for it."""

    def __init__(self, device, path):
        self.device, self.contents = device, Path(path).read_bytes
        self.fd = os.open(path, os.O_RDWR | os.O_DIRECT)
        self.file = device.make("open", device, self.fd)
        self.ptr = device.make("alloc", 2 * MIB)
        device.put(self.ptr, b"." * 2 * MIB)
        if device.function("attach"):
            device.attach(self.ptr, 2 * MIB)

    def transfer(self, ptr, size, offset, write=False):
        self.last = Transfer(write, ptr, size, offset)
        self.device.transfer(self.file, self.ptr, byref(self.last))
        return self.last

    def close(self):
        if self.device.function("detach"):
            self.device.detach(self.ptr)
        self.device.close(self.file)
        os.close(self.fd)


def storage(name, path):
    return contextlib.closing(Storage(parse(f"{name}:0"), path))


def apart(function, *args, env, prefix=()):
    """Runs `function(*args)` in a new process, and returns that process's id.

    The function sees no variables of the test, only this module's names and the imports below.
    """
    lines, first = inspect.getsourcelines(function)
    source = "\n" * (first - 1) + textwrap.dedent("".join(lines))
    program = f"""
import errno, threading
from device._layer import *
from harness._runtime import HOST_FUNCTION, attach
exec(compile({source!r}, {inspect.getfile(function)!r}, "exec"))
{function.__name__}(*{args!r})
"""
    env = {**os.environ, **env, "PYTHONPATH": str(TESTS)}
    fds = [arg for arg in args if isinstance(arg, Descriptor)]
    command = [*prefix, sys.executable, "-S", "-c", program]
    with subprocess.Popen(command, env=env, pass_fds=fds) as process:
        try:
            assert process.wait(timeout=120) == 0, "see the captured output"
        finally:
            process.kill()
    return process.pid


class Descriptor(int):
    """A file descriptor among the arguments of apart(), which the new process inherits."""
