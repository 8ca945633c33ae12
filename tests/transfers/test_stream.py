"""Stream-ordered transfers."""

import ctypes
import errno
import os
import signal
import time

import pytest
from harness import _library as lib
from harness._child import pause, say
from harness._library import MIB, OP_READ, REQUIRE_DAEMON, STREAM_FLAG
from harness.gpu import needs_double, needs_emulator
from harness.library import fails, random_bytes
from harness.mount import wait_until

DATA = random_bytes(3 * MIB + 7)
PENDING = -12345
KINDS = ["device", "vmm", "vmm-private", "pool", "managed", "pinned", "malloc", "shared"]


def enqueue(gpu, name, file, ptr, size, offset, stream):
    result = ctypes.c_ssize_t(PENDING)
    gpu.cleanup.callback(lambda: (gpu.runtime.sync(stream), result))
    flags = STREAM_FLAG[gpu.runtime.name]
    lib.call(f"stream_{name}", file.handle, ptr, size, offset, ctypes.byref(result), stream, flags)
    return result


@pytest.mark.parametrize("registered", [True, False], ids=["registered", "unregistered"])
@pytest.mark.parametrize("kind", KINDS)
def test_transfers_run_between_the_streams_other_work(gpu, kind, registered):
    runtime, size = gpu.runtime, len(DATA)
    source, copy = gpu.file(DATA), gpu.file(b"", os.O_RDWR, name="copy")
    buffer, stream = gpu.buffer(size + MIB, kind, register=registered), runtime.create_stream()
    before, after = gpu.buffer(size, "pinned"), gpu.buffer(size, "pinned")
    before.put(DATA[::-1])
    on_host = ["malloc", "pinned", "shared", *["managed"] * (runtime.name == "hip")]

    def move(dst, src):
        if kind in on_host:  # the runtime would make the host wait
            runtime.call_async(lambda: ctypes.memmove(dst, src, size), stream)
        else:
            runtime.copy_async(dst, src, size, stream)

    with runtime.gate(stream):
        move(buffer.ptr, before.ptr)
        wrote = enqueue(gpu, "write", copy, buffer.ptr, size, 0, stream)
        read = enqueue(gpu, "read", source, buffer.ptr, size + MIB, 0, stream)
        move(after.ptr, buffer.ptr)
        assert (wrote.value, read.value, copy.path.stat().st_size) == (PENDING, PENDING, 0)
    runtime.sync(stream)
    assert (wrote.value, read.value) == (size, size)
    assert copy.path.read_bytes() == DATA[::-1]
    after.expect((0, DATA))
    buffer.expect((0, DATA))
    if kind == "shared" or (kind == "device" and registered):
        assert gpu.stats.bytes_read == gpu.stats.bytes_written == size


@pytest.mark.parametrize(
    ("runtime", "kind"),
    [("cuda", "device"), ("hip", "device"), ("hip", "managed")],
    indirect=["runtime"],
)
def test_a_long_transfer_goes_in_steps_where_the_daemon_cannot_help(gpu, kind):
    data, stream = DATA * 24, gpu.runtime.create_stream()
    file, buffer = gpu.open(gpu.file(data).backing, os.O_RDWR), gpu.buffer(140 * MIB, kind)
    read = enqueue(gpu, "read", file, buffer.ptr, 140 * MIB, 5, stream)
    wrote = enqueue(gpu, "write", file, buffer.ptr, len(data) - 5, 0, stream)
    gpu.runtime.sync(stream)
    assert read.value == wrote.value == len(data) - 5
    buffer.expect((0, data[5:]))
    assert os.pread(file.fd, len(data), 0) == data[5:] + data[-5:]


def test_unregistered_memory_is_exported_until_the_transfer_has_run(gpu):
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(MIB, register=False)
    result = enqueue(gpu, "read", file, buffer.ptr, MIB, 1, None)
    gpu.runtime.sync()
    assert result.value == gpu.stats.bytes_read == MIB and gpu.stats.buffers == 0
    buffer.expect((0, DATA[1 : MIB + 1]))


@pytest.mark.parametrize(
    ("kind", "shift", "size", "result"),
    [
        ("device", 100, 50, 50),
        ("device", MIB, 50, -errno.EFAULT),
        ("device", 0, 5001, -errno.EINVAL),
        ("managed", 0, 50, 50),
        ("managed", 100, 50, -errno.EFAULT),
    ],
)
def test_a_hook_may_settle_the_arguments_late(gpu, kind, shift, size, result):
    file, buffer, results = gpu.file(DATA), gpu.buffer(MIB, kind), []

    @lib.Hook
    def before(range, cookie):
        range[0].ptr, range[0].size, range[0].offset = buffer.ptr + shift, size, cookie

    after = lib.Hook(lambda range, _: results.append(range[0].result))
    request = lib.Request(file.handle, buffer.ptr, 5000, 0, 77, OP_READ)
    lib.call("stream_submit", ctypes.byref(request), None, before, after)
    gpu.runtime.sync()
    assert results == [result]
    buffer.expect((shift, DATA[77 : 77 + max(result, 0)]))


def test_what_can_be_refused_at_once_is(gpu):
    file, buffer, stream = gpu.file(DATA), gpu.buffer(MIB), gpu.runtime.create_stream()
    with fails(errno.EBADF, "not open for writing"):
        enqueue(gpu, "write", file, buffer.ptr, MIB, 0, stream)
    with fails(errno.EFAULT, "outside"):
        enqueue(gpu, "read", file, buffer.ptr, MIB + 1, 0, stream)
    with fails(errno.EINVAL, "NULL"):
        lib.call("stream_read", file.handle, buffer.ptr, MIB, 0, None, stream, 0)
    strict, managed = gpu.open(file.path, flags=REQUIRE_DAEMON), gpu.buffer(MIB, "managed")
    with fails(errno.EOPNOTSUPP, "needs the daemon"):
        enqueue(gpu, "read", strict, managed.ptr, MIB, 0, stream)
    with gpu.runtime.capturing(stream), fails(errno.EOPNOTSUPP, "graph"):
        enqueue(gpu, "read", file, buffer.ptr, MIB, 0, stream)
    buffer.expect()


def read_after_a_fault(runtime, path, kind):
    ptr, other, host = runtime.alloc(MIB, kind), runtime.alloc(8), runtime.alloc(8, "pinned")
    stream = runtime.create_stream()
    file, result = lib.File(path), ctypes.c_ssize_t()
    lib.call("buffer_register", ptr, MIB, 0)
    with runtime.gate(stream):
        runtime.copy_async(other, host, 8, stream)
        lib.call("stream_read", file.handle, ptr, MIB, 0, ctypes.byref(result), stream, 0)
        say("queued")
        pause()
    file.close()
    lib.call("buffer_unregister", ptr)
    return result.value


@needs_double
@pytest.mark.parametrize("kind", ["device", "managed"])
def test_a_fault_of_earlier_work_fails_the_transfer_and_frees_its_file(gpu, kind):
    child = gpu.child(read_after_a_fault, gpu.file(DATA).path, kind)
    assert child.next() == "queued"
    gpu.runtime.inject("dma", code=700, pid=child.pid)
    child.resume()
    assert child.result() == -errno.EIO and gpu.stats.bytes_read == 0


@needs_double
@needs_emulator
@pytest.mark.parametrize(
    ("runtime", "kind"), [("cuda", "vmm"), ("hip", "device")], indirect=["runtime"]
)
def test_descriptors_reach_a_new_engine_in_mid_stream(gpu, kind):
    file, buffer, stream = gpu.file(DATA), gpu.buffer(MIB, kind), gpu.runtime.create_stream()
    with gpu.runtime.gate(stream):
        result = enqueue(gpu, "read", file, buffer.ptr, MIB, 0, stream)
        os.kill(gpu.engine.pid, signal.SIGKILL)
    gpu.runtime.sync(stream)
    assert result.value == MIB
    buffer.expect((0, DATA[:MIB]))


def read_on_many_streams(runtime, path, size):
    file, results = lib.File(path), [ctypes.c_ssize_t() for _ in range(3)]
    ptr, streams = runtime.alloc(3 * size, "managed"), [runtime.create_stream() for _ in results]
    while True:
        gates = []
        for i, (stream, result) in enumerate(zip(streams, results, strict=True)):
            gates.append(runtime.gate(stream))
            arguments = (ptr + i * size, size, i * MIB, ctypes.byref(result), stream, 0)
            lib.call("stream_read", file.handle, *arguments)
        assert not any(gate.timed_out for gate in gates), "a call waited for its stream"
        say("queued")
        pause()
        runtime.open_gates()
        runtime.synchronize()
        say(b"".join(runtime.download(ptr + i * size, MIB) for i in range(3)))
        runtime.fill(ptr, 0, 3 * size)
        pause()


@needs_double
def test_idle_staging_buffers_are_freed_but_for_two(gpu):
    child = gpu.child(read_on_many_streams, gpu.file(DATA).path, 8 * MIB + 1)

    def pinned():
        return gpu.runtime.counters(child.pid).pinned_bytes

    assert child.next() == "queued" and pinned() == 3 * 64 * MIB
    child.resume()
    assert child.next() == DATA[: 3 * MIB]
    wait_until(lambda: pinned() == 2 * 64 * MIB, "a staging buffer to be freed")
    child.resume()
    assert child.next() == "queued" and pinned() == 3 * 64 * MIB
    child.resume()
    assert child.next() == DATA[: 3 * MIB]


def test_an_idle_staging_buffer_holds_up_no_call(gpu):
    runtime, file = gpu.runtime, gpu.open(gpu.file(DATA).backing)
    buffer, stream = gpu.buffer(MIB, register=False), runtime.create_stream()
    enqueue(gpu, "read", file, buffer.ptr, MIB, 0, stream)
    runtime.sync(stream)
    with runtime.gate(stream):
        time.sleep(2)  # the library looks for idle buffers meanwhile
        result = enqueue(gpu, "read", file, buffer.ptr, MIB, 1, stream)
    runtime.sync(stream)
    assert result.value == MIB
    buffer.expect((0, DATA[1:][:MIB]))
