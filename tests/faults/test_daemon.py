"""A daemon that is killed, ended or stopped under its callers."""

import ctypes
import errno
import fcntl
import os
import signal
import time
from pathlib import Path

import pytest
from faults._rig import DATA, PATIENCE, SIZE, PausedRead, Process, first_read, start
from harness import _library as lib
from harness._child import pause, say
from harness._library import KIB, REQUIRE_DAEMON
from harness.gpu import needs_double, needs_emulator
from harness.library import drop_cache, fails
from harness.mount import wait_until

MNT_FORCE = 1


def outlives_daemon(file):
    """Whether the kernel serves the descriptor's reads itself."""
    return lib.ioctl(file.fd, "hello", version=1).features & 1


def test_a_read_finishes_locally_where_the_descriptor_still_works(bench):
    file, buffer = bench.file(DATA), bench.buffer(SIZE)
    works = outlives_daemon(file)
    paused = PausedRead(bench, file, buffer)
    buffer.clear()
    bench.mount.kill()
    if works:
        assert "daemon-lost" in paused.finish().reasons
        buffer.expect((0, DATA))
    else:
        assert paused.call.result(PATIENCE)[0] == -errno.ENOTCONN
    assert paused.engine.ends_within(PATIENCE)

    bench.mount.start()
    buffer.clear()
    assert bench.open(file.path, flags=REQUIRE_DAEMON).read(buffer.ptr, SIZE) == SIZE
    buffer.expect((0, DATA))


@pytest.mark.parametrize("options, flags", [("nopassthrough", 0), ("", REQUIRE_DAEMON)])
@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
def test_otherwise_it_names_the_cause_and_the_buffer_is_left_alone(host, options, flags, signum):
    host.remount(options)
    file, buffer = host.file(DATA, flags=flags), host.buffer(SIZE)
    # The engine is continued before it learns of the end, and might finish a shorter call.
    paused = PausedRead(host, file, buffer, repeats=4000)
    host.mount.kill(signum)
    result, _, message = paused.call.result(PATIENCE)
    buffer.clear()
    assert result == -errno.ENOTCONN and "daemon of this mount has died" in message
    assert paused.engine.ends_within(PATIENCE)
    with fails(errno.ENOTCONN, "mount again"):
        file.read(buffer.ptr, SIZE)
    buffer.expect()


@needs_double
def test_the_library_waits_for_an_engine_that_is_still_copying(gpu):
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, buffer)
    with gpu.runtime.inject("dma", "hang", pid=engine.pid) as fault:
        call = start(file.read, buffer.ptr, SIZE)
        fault.wait()
        gpu.mount.kill()
        assert not engine.ends_within(0.4) and not call.done()
    with fails(errno.ENOTCONN):
        call.result(PATIENCE)
    assert engine.ends_within(PATIENCE)


@needs_double
@needs_emulator
def test_an_orphan_stuck_in_the_driver_ends_at_the_deadline(gpu):
    gpu.remount("engine_deadline=1500ms")
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, buffer)
    with gpu.runtime.inject("dma", "hang", pid=engine.pid) as fault:
        call = start(file.read, buffer.ptr, SIZE)
        fault.wait()
        gpu.mount.kill()
        with fails(errno.ENOTCONN):
            call.result(PATIENCE)
        assert engine.ends_within(PATIENCE)


@needs_double
@needs_emulator
@pytest.mark.parametrize("victim, outcome", [("engine", SIZE), ("daemon", -errno.ENOTCONN)])
def test_a_stream_goes_on_after_a_death(gpu, victim, outcome):
    file, buffer = gpu.file(DATA), gpu.buffer(SIZE)
    engine, stream = first_read(gpu, file, buffer), gpu.runtime.create_stream()
    result = ctypes.c_ssize_t()
    engine.stop()
    lib.call("stream_read", file.handle, buffer.ptr, SIZE, 0, ctypes.byref(result), stream, 0)
    synced = start(gpu.runtime.sync, stream)
    wait_until(lambda: gpu.engine.requests, "the request")
    engine.signal(signal.SIGKILL) if victim == "engine" else gpu.mount.kill()
    synced.result(PATIENCE)
    assert result.value == outcome
    assert outcome < 0 or buffer.get() == DATA


def test_a_raw_fence_is_held_for_as_long_as_the_engine_has_the_buffer(host):
    file, memfd, fence = host.file(DATA), lib.sealed_memfd(SIZE), os.memfd_create("fence")
    for fd in (memfd, fence):
        host.cleanup.callback(os.close, fd)
    lib.register_memfd(file.fd, memfd, SIZE, flags=1, fence_fd=fence)
    with pytest.raises(BlockingIOError):
        fcntl.flock(fence, fcntl.LOCK_EX | fcntl.LOCK_NB)
    host.mount.kill()
    start(fcntl.flock, fence, fcntl.LOCK_EX).result(PATIENCE)


@pytest.mark.parametrize("options", ["passthrough", "nopassthrough"])
@pytest.mark.parametrize("with_engine", [False, True])
def test_every_acknowledged_write_is_in_the_backing_file(host, options, with_engine):
    host.remount(options)
    file, buffer = host.file(DATA, os.O_RDWR), host.buffer(SIZE)
    engine, piece, acknowledged = first_read(host, file, buffer), 4 * KIB + 1, []
    source = DATA[::-1]
    buffer.put(source)

    def write():
        for at in range(0, 400 * piece, piece):
            if len(acknowledged) % 2:
                if os.pwrite(file.fd, source[at : at + piece], at) < piece:
                    return
            else:
                assert file.write(buffer.ptr + at, piece, at) == piece
            acknowledged.append(at)
            time.sleep(0.001)

    writer = start(write)
    wait_until(lambda: len(acknowledged) > 50, "some writes")
    if with_engine:
        engine.signal(signal.SIGKILL)
    host.mount.kill()
    error = writer.exception(PATIENCE)
    assert not error or error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    assert engine.ends_within(PATIENCE)
    host.mount.start()
    written, end = file.path.read_bytes(), len(acknowledged) * piece
    assert written[:end] == source[:end] and written[end + piece :] == DATA[end + piece :]


def stuck_in_invalidation(pid):
    stacks = (task / "stack" for task in Path(f"/proc/{pid}/task").iterdir())
    return any("invalidate_inode_pages2" in stack.read_text() for stack in stacks)


def test_a_daemon_killed_while_it_waits_for_its_own_page_exits(host, make_mount):
    """A read locks the page, and stalls because the backing directory's daemon is stopped."""
    lower = make_mount("nopassthrough")
    mount = host.remount("nopassthrough", backing=lower.path)
    file, buffer = host.file(DATA, os.O_RDWR, REQUIRE_DAEMON), host.buffer(SIZE)
    first_read(host, file, buffer)
    drop_cache(file.backing)
    os.fstat(file.fd)
    storage = Process(host, lower.pid)
    storage.stop()
    start(os.posix_fadvise, file.fd, 0, 4096, os.POSIX_FADV_WILLNEED).result(PATIENCE)
    call = start(file.read, buffer.ptr, 4096)
    wait_until(lambda: stuck_in_invalidation(mount.pid), "the daemon to wait for the page")
    assert not call.done()
    mount.process.kill()
    storage.signal(signal.SIGCONT)
    try:
        assert mount.process.wait(10) == -signal.SIGKILL
    finally:
        # Starting a program would hang too, in closing its copy of the descriptor.
        lib.libc.umount2(bytes(mount.path), MNT_FORCE)
    with fails(errno.ENOTCONN):
        call.result(PATIENCE)


def hold_a_buffer(path):
    file, ptr = lib.File(path, flags=lib.REQUIRE_DAEMON), lib.host_alloc(4096)
    say(file.read(ptr, 4096))
    pause()


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_a_stopped_daemon_does_not_keep_a_reader_from_exiting(host, end):
    child = host.child(hold_a_buffer, host.mount.create("file", DATA))
    assert child.next() == 4096
    daemon = Process(host, host.mount.pid)
    daemon.stop()
    child.resume() if end == "exit" else child.process.kill()
    assert child.process.wait(PATIENCE) == (0 if end == "exit" else -signal.SIGKILL)
    daemon.signal(signal.SIGCONT)
    wait_until(lambda: not host.stats.buffers, "the registration to end")
