"""What a program does that knows nothing of gpuiofs: it maps files, and copies from them."""

import ctypes
import mmap
import os
import time
from ctypes import c_int, c_long, c_size_t, c_void_p

KIB, MIB = 1 << 10, 1 << 20
GUARD, FILL = 4096, 0xA5
MAP_FIXED, MREMAP_TO = 0x10, 3
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
SYSTEM_CALLS = {"x86_64": (9, 25), "aarch64": (222, 216)}
TO_DEVICE = 1
# The hook leaves a short asynchronous copy to the runtime if its stream is slow to answer, as an
# emulated GPU is on a busy machine. It always waits before a blocking one.
EMULATED = "GPUIOFS_EMULATOR" in os.environ

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = c_long


def _system_call(which, *args):
    """Makes the system call directly, so that no hook on the C library sees it."""
    result = libc.syscall(*map(c_long, (SYSTEM_CALLS[os.uname().machine][which], *args)))
    assert result != -1, os.strerror(ctypes.get_errno())
    return result


def map_descriptor(fd, size, flags=mmap.MAP_PRIVATE, prot=READ_WRITE, offset=0, at=0):
    return _system_call(0, at, size, prot, flags | (MAP_FIXED if at else 0), fd, offset)


def map_file(path, size=None, shared=False, offset=0, at=0):
    """Writable, and by default private as PyTorch's is. No descriptor stays open."""
    fd = os.open(path, os.O_RDWR if shared else os.O_RDONLY)
    try:
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        return map_descriptor(fd, size or os.fstat(fd).st_size, flags, offset=offset, at=at)
    finally:
        os.close(fd)


def map_anonymous(size, at=0):
    return map_descriptor(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, at=at)


def move(ptr, size, to):
    _system_call(1, ptr, size, size, MREMAP_TO, to)


def protect(ptr, size, prot):
    assert libc.mprotect(c_void_p(ptr), c_size_t(size), c_int(prot)) == 0


def unmap(ptr, size):
    assert libc.munmap(c_void_p(ptr), c_size_t(size)) == 0


def store(ptr, data):
    ctypes.memmove(ptr, data, len(data))


def overwrite(path, offset, data):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def age():
    """Sleeps until a file that has just changed may be read ahead again."""
    time.sleep(0.05)


def descriptors():
    """The path of each descriptor that this process has open."""
    found = {}
    for fd in os.listdir("/proc/self/fd"):
        try:
            found[int(fd)] = os.readlink(f"/proc/self/fd/{fd}")
        except FileNotFoundError:
            continue
    return found


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


class Loader:
    """Copies into a buffer of its own, between guard bytes."""

    def __init__(self, runtime, size=16 * MIB, kind="device", device=0):
        self.runtime = runtime
        runtime.current_device = device
        self.dst = runtime.alloc(size + 2 * GUARD, kind, device) + GUARD
        self.stream = runtime.create_stream(device)

    def clear(self, size):
        self.runtime.fill(self.dst - GUARD, FILL, size + 2 * GUARD)

    def contents(self, size):
        data = self.runtime.download(self.dst - GUARD, size + 2 * GUARD)
        assert data[:GUARD] == data[-GUARD:] == bytes([FILL]) * GUARD, "a guard byte changed"
        return data[GUARD:-GUARD]

    def start(self, src, size):
        self.runtime.copy_async(self.dst, src, size, self.stream)

    def load(self, src, size):
        self.clear(size)
        if EMULATED:
            self.runtime.call("hipMemcpyWithStream", self.dst, src, size, TO_DEVICE, self.stream)
        else:
            self.start(src, size)
        self.runtime.sync(self.stream)
        return self.contents(size)

    def check(self, src, size):
        """The GPU must get what the processor sees at `src`."""
        same = self.load(src, size) == ctypes.string_at(src, size)
        assert same, f"wrong bytes from {size} at {src:#x}"

    def check_run(self, src, size, step=256 * KIB):
        for at in range(0, size, step):
            self.check(src + at, min(step, size - at))
