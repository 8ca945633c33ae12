"""Tools for testing libgpuiofs: guarded buffers, child processes, and Bench, which owns them.

The fixtures `host`, `gpu`, `nvidia`, `amd` and `bench` each give a Bench.
"""

import contextlib
import ctypes
import inspect
import mmap
import os
import pickle
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy
import pytest
from harness import _library as lib
from harness.gpu import require_kind
from harness.mount import SANITIZER_REPORT

GUARD, FILL = 4096, 0xA5
MAP_LOCKED = 0x2000


def random_bytes(size, seed=None):
    return numpy.random.default_rng(seed).bytes(size)


def settle(path):
    """Waits until the file is old enough to be cached."""
    time.sleep(max(0, os.stat(path).st_ctime + 2.05 - time.time()))


def drop_cache(path):
    """Makes a file on a mount cold."""
    lib.ioctl_on(path, "evict", flags=1)


def kept_cached(path):
    """A mapping that keeps the file in the page cache, on machines that reclaim idle pages."""
    with open(path, "rb") as file:
        try:
            return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | MAP_LOCKED, mmap.PROT_READ)
        except (BlockingIOError, PermissionError):  # RLIMIT_MEMLOCK
            return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)


@contextlib.contextmanager
def fails(code, *words):
    """The block raises that errno, with an error message that has each of the words."""
    with pytest.raises(OSError) as caught:
        yield caught
    assert caught.value.errno == code, caught.value
    assert all(word in caught.value.strerror for word in words), caught.value


class Buffer:
    """`size` bytes at `ptr`, inside an allocation that has guard bytes on both sides.

    `kind` is "shared" (gpuiofs_host_alloc), "malloc", or one of the runtime's kinds.
    """

    def __init__(self, size, runtime=None, kind=None, *, register=True, skew=0, **options):
        self.size, self.runtime, self.registered = size, runtime, register
        self.kind = kind or ("device" if runtime else "shared")
        self.span = size + 2 * GUARD + skew
        if self.kind == "shared":
            self.runtime, self.base = None, lib.host_alloc(self.span)
        elif self.kind == "malloc":
            self.runtime, self._memory = None, ctypes.create_string_buffer(self.span)
            self.base = ctypes.addressof(self._memory)
        else:
            self.base = runtime.alloc(self.span, self.kind, **options)
        self.ptr = self.base + GUARD + skew
        self.clear()
        if register:
            lib.call("buffer_register", self.ptr, size, 0)

    def clear(self):
        if self.runtime:
            self.runtime.fill(self.base, FILL, self.span)
        else:
            ctypes.memset(self.base, FILL, self.span)

    def put(self, data, at=0):
        if self.runtime:
            self.runtime.upload(self.ptr + at, data)
        else:
            ctypes.memmove(self.ptr + at, data, len(data))

    def get(self, size=None, at=0):
        download = self.runtime.download if self.runtime else ctypes.string_at
        return download(self.ptr + at, self.size if size is None else size)

    def expect(self, *parts):
        """Asserts that it holds each (at, data), and that every other byte is untouched."""
        lead = self.ptr - self.base
        wanted = numpy.full(self.span, FILL, numpy.uint8)
        for at, data in parts:
            wanted[lead + at : lead + at + len(data)] = numpy.frombuffer(data, numpy.uint8)
        wrong = numpy.flatnonzero(wanted != numpy.frombuffer(self.get(self.span, -lead), "u1"))
        assert not len(wrong), f"{len(wrong)} wrong bytes, from {wrong[0] - lead} on"

    def unregister(self):
        if self.registered:
            lib.call("buffer_unregister", self.ptr)
        self.registered = False

    def close(self):
        self.unregister()
        if self.base and self.runtime:
            self.runtime.free(self.base)
        elif self.base and self.kind == "shared":
            lib.call("host_free", self.base)
        self.base = None


class Child:
    """Runs a function's source in a new process, as root or as `uid`.

    There it sees `lib` and its names, and what harness._child provides. If its first parameter is
    `runtime`, that is supplied.
    """

    def __init__(self, function, *args, runtime=None, uid=None, groups=(), prefix=(), env=None):
        env = {**os.environ, **(runtime.env if runtime else {}), **(env or {})}
        env["PYTHONPATH"] = str(Path(__file__).parents[1])
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "harness._child"], env=env, **pipes
        )
        self.pid = self.process.pid
        source = textwrap.dedent(inspect.getsource(function))
        args = [str(arg) if isinstance(arg, Path) else arg for arg in args]
        job = (source, function.__name__, runtime and runtime.name, uid, list(groups), args)
        pickle.dump(job, self.process.stdin)
        self.process.stdin.flush()

    def next(self):
        with contextlib.suppress(EOFError):
            return pickle.load(self.process.stdout)
        pytest.fail(f"the child ended with {self.process.wait()}:\n{self._stderr()}")

    def resume(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def result(self):
        value = self.next()
        self.errors = self._stderr()
        assert self.process.wait() == 0 and not SANITIZER_REPORT.search(self.errors), self.errors
        return value

    def _stderr(self):
        return self.process.stderr.read().decode(errors="replace")

    def close(self):
        self.process.kill()
        self.process.communicate()


class Bench:
    """A test bench: a mount, with buffers, files and children that are closed before it is."""

    def __init__(self, make_mount, runtime):
        self.runtime, self._make_mount, self._mount = runtime, make_mount, None
        self.cleanup = contextlib.ExitStack()

    def remount(self, options="", env=None, **more):
        """Replaces the default mount."""
        env = {**(self.runtime.env if self.runtime else {}), **(env or {})}
        self._mount = self._make_mount(options, env, **more)
        return self._mount

    @property
    def mount(self):
        return self._mount or self.remount()

    def buffer(self, size, kind=None, **options):
        require_kind(self.runtime, kind or "device")
        buffer = Buffer(size, self.runtime, kind, **options)
        self.cleanup.callback(buffer.close)
        return buffer

    def child(self, function, *args, **options):
        child = Child(function, *args, runtime=self.runtime, **options)
        self.cleanup.callback(child.close)
        return child

    def open(self, path, mode=os.O_RDONLY, flags=0):
        return self.cleanup.enter_context(lib.File(path, mode, flags))

    def save(self, path, size, flags=0):
        return self.cleanup.enter_context(lib.Save(path, size, flags))

    def file(self, data, mode=os.O_RDONLY, flags=0, name="file"):
        """A new file on the mount, with its `path` there and its `backing` path."""
        path = self.mount.create(name, data)
        file = self.open(path, mode, flags)
        file.path, file.backing = path, self.mount.backing / name
        return file

    def make_pinnable(self, file):
        """Keeps the file in the page cache, and waits until it may be pinned."""
        self.cleanup.enter_context(kept_cached(file.backing))
        settle(file.backing)

    @property
    def stats(self):
        return lib.stats(self.mount.path)

    @property
    def engine(self):
        (engine,) = lib.engines(self.mount.path)
        return engine


def _bench(make_mount, runtime):
    bench = Bench(make_mount, runtime)
    with bench.cleanup:
        yield bench
        if runtime:
            runtime.open_gates()


@pytest.fixture
def host(make_mount):
    """A Bench whose buffers come from gpuiofs_host_alloc."""
    yield from _bench(make_mount, None)


@pytest.fixture
def gpu(make_mount, runtime):
    """A Bench with device memory, once for each runtime."""
    yield from _bench(make_mount, runtime)


@pytest.fixture
def nvidia(make_mount, cuda):
    yield from _bench(make_mount, cuda)


@pytest.fixture
def amd(make_mount, hip):
    yield from _bench(make_mount, hip)


@pytest.fixture(params=["host", *(pytest.param(n, marks=pytest.mark.gpu) for n in ("cuda", "hip"))])
def bench(request, make_mount):
    """A Bench for each kind of memory that the daemon serves."""
    runtime = None if request.param == "host" else request.getfixturevalue(request.param)
    yield from _bench(make_mount, runtime)
