"""What the library waits for, and what it survives, while threads and buffers come and go."""

import ctypes
import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import _library as lib
from harness._library import MIB, OP_READ, STREAM_FLAG
from harness.gpu import needs_double, needs_emulator
from harness.library import fails, random_bytes
from harness.mount import wait_until

DATA = random_bytes(MIB)


def is_registered(buffer):
    info = (ctypes.c_uint64 * 8)()
    lib.call("buffer_query", buffer.ptr, 1, info)
    return info[0] != 0


@needs_double
@needs_emulator
def test_unregistering_a_buffer_waits_for_its_queued_requests(gpu):
    file, busy, last = gpu.file(DATA), gpu.buffer(16 * MIB), gpu.buffer(MIB)
    queue, done = lib.create("queue_create", 0), (lib.Completion * 17)()
    gpu.cleanup.callback(lib.call, "queue_destroy", queue)
    places = [*range(busy.ptr, busy.ptr + busy.size, MIB), last.ptr]
    requests = lib.array(lib.Request, [(file.handle, at, MIB, 0, at, OP_READ) for at in places])

    def unregister_and_reap():
        last.unregister()
        count = lib.call("queue_reap", queue, done, 0, len(done), 0)
        return {each.cookie: each.result for each in done[:count]}

    with ThreadPoolExecutor(1) as pool, gpu.runtime.inject("dma", "hang", count=0):
        lib.call("queue_submit", queue, requests, len(requests))
        reaped = pool.submit(unregister_and_reap)
        wait_until(lambda: not is_registered(last), "the unregistration to begin")
    assert reaped.result().get(last.ptr) == MIB
    last.expect((0, DATA))


def use_everything_while_cancelled(path):
    libc, fd, handle = ctypes.CDLL(None), os.open(path, os.O_RDONLY), ctypes.c_void_p()
    directory, done = os.open(os.path.dirname(path), os.O_RDONLY), lib.Completion()

    def use_everything():
        ptr, queue = lib.host_alloc(8 * MIB), lib.create("queue_create", 0)
        named = lib.Named(os.path.basename(path).encode(), ptr + MIB, MIB)
        lib.call("file_register", fd, 0, ctypes.byref(handle))
        lib.call("buffer_register", ptr, MIB, 0)
        lib.call("warm", handle, None, 0, 0)
        lib.call("evict", handle, 0)
        lib.call("read_files", directory, ctypes.byref(named), 1, 0)
        lib.call("queue_submit", queue, ctypes.byref(lib.Request(handle, ptr, MIB)), 1)
        lib.call("queue_reap", queue, ctypes.byref(done), 1, 1, -1)
        lib.call("queue_submit", queue, lib.array(lib.Request, [(handle, ptr, 0)] * 50), 50)
        lib.call("queue_cancel", queue, 0, 1)
        lib.call("file_unregister", handle)
        lib.call("queue_destroy", queue)
        data = ctypes.string_at(ptr, done.result) + ctypes.string_at(ptr + MIB, named.result)
        lib.call("buffer_unregister", ptr)
        lib.call("host_free", ptr)
        return data

    use_everything()  # Python's one-time setup has cancellation points of its own
    libc.pthread_cancel(ctypes.c_ulong(threading.get_ident()))
    data = use_everything()
    libc.pthread_setcancelstate(1, None)
    return data


def test_no_function_is_a_cancellation_point(host):
    path = host.mount.create("file", DATA)
    assert host.child(use_everything_while_cancelled, path).result() == DATA * 2


@needs_double
def test_the_last_hook_of_a_stream_transfer_is_told_the_cause(gpu):
    file, buffer, told = gpu.file(DATA), gpu.buffer(MIB, "vmm-private"), []
    after = lib.Hook(lambda range, _: told.append((range[0].result, lib.last_error())))
    request = lib.Request(file.handle, buffer.ptr, MIB, 0, 0, OP_READ)
    with gpu.runtime.inject("copy", code=1, pid=os.getpid()):
        lib.call("stream_submit", ctypes.byref(request), None, None, after)
    gpu.runtime.sync()
    ((result, message),) = told
    assert result < 0 and "cannot queue a GPU copy" in message
    buffer.expect()


def test_an_unregistered_buffer_has_left_the_daemon_by_the_last_hook(gpu):
    file, buffer, seen = gpu.file(DATA), gpu.buffer(MIB, register=False), []
    after = lib.Hook(lambda range, _: seen.append((range[0].result, gpu.stats.buffers)))
    request = lib.Request(file.handle, buffer.ptr, MIB, 0, 0, OP_READ, lib.REQUIRE_DAEMON)
    lib.call("stream_submit", ctypes.byref(request), None, None, after)
    gpu.runtime.sync()
    assert seen == [(MIB, 0)]
    buffer.expect((0, DATA))


def test_a_hook_cannot_move_a_transfer_into_another_host_allocation(gpu):
    own, other = (gpu.buffer(5000, "shared", register=False) for _ in range(2))
    file, results = gpu.file(DATA), []

    @lib.Hook
    def before(range, cookie):
        range[0].ptr = cookie

    after = lib.Hook(lambda range, _: results.append(range[0].result))
    for target in (other.ptr, own.ptr, -1):
        request = lib.Request(
            file.handle, own.ptr + 100, 50, 0, target, OP_READ, STREAM_FLAG[gpu.runtime.name]
        )
        lib.call("stream_submit", ctypes.byref(request), None, before, after)
    gpu.runtime.sync()
    assert results == [-errno.EFAULT, 50, -errno.EFAULT]
    own.expect((0, DATA[:50]))
    other.expect()


def allocate_beside_full_arenas():
    def arenas():
        with open("/proc/self/maps") as maps:
            return [line for line in maps if "memfd:gpuiofs" in line]

    held = [lib.host_alloc(4 * MIB) for _ in range(2)]
    lib.call("host_free", lib.host_alloc(4 * MIB))
    between = arenas()
    extra = lib.host_alloc(4 * MIB)
    reused = arenas() == between
    for ptr in (extra, *held):
        lib.call("host_free", ptr)
    return reused, len(arenas())


def test_a_passing_host_allocation_makes_no_new_memory_each_time(host):
    assert host.child(allocate_beside_full_arenas).result() == (True, 1)


def test_a_read_that_only_ends_in_a_view_is_refused(nvidia):
    data = (5).to_bytes(8, "little") + b"{}   " + DATA  # so the view starts inside its memory
    file = nvidia.file(data)
    view = file.map("cuda:0")
    nvidia.cleanup.callback(lib.call, "unmap", view.ptr)
    with fails(errno.EFAULT, "read-only view"):
        nvidia.open(file.path, flags=lib.REQUIRE_DAEMON).read(view.ptr - 1, 100)
    assert nvidia.runtime.download(view.ptr, view.size) == data
