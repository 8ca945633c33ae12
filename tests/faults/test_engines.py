"""Engines that die, stop, hang, lose their GPU or cannot start."""

import errno
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from faults._rig import (
    ALONE,
    DATA,
    PATIENCE,
    SIZE,
    PausedRead,
    Process,
    first_read,
    loop_disk,
    run,
    start,
)
from harness import _library as lib
from harness._library import MIB, REQUIRE_DAEMON
from harness._runtime import GpuError
from harness.commands import report
from harness.gpu import MODE, needs_double, needs_emulator
from harness.library import Buffer, fails
from harness.mount import public_build, wait_until


def posix_works(mount):
    (mount.path / "posix").write_bytes(DATA[:MIB])
    return (mount.path / "posix").read_bytes() == DATA[:MIB] and "posix" in os.listdir(mount.path)


def test_a_killed_engine_is_replaced_and_the_transfer_finishes(bench):
    file, buffer = bench.file(DATA, flags=REQUIRE_DAEMON), bench.buffer(SIZE)
    paused = PausedRead(bench, file, buffer)
    assert posix_works(bench.mount)
    buffer.clear()
    paused.engine.signal(signal.SIGKILL)
    assert posix_works(bench.mount)
    assert paused.finish().daemon == paused.repeats * SIZE
    buffer.expect((0, DATA))
    assert (bench.stats.engine_failures, bench.stats.buffers) == (1, 1)
    assert f"engine {paused.engine.pid} of user 0 died of signal 9" in bench.mount.log


def test_a_stopped_engine_is_replaced_at_the_deadline(bench):
    deadline = 4 if bench.runtime and bench.runtime.real else 1.5
    bench.remount(f"engine_deadline={int(deadline * 1000)}ms")
    file, buffer = bench.file(DATA, flags=REQUIRE_DAEMON), bench.buffer(SIZE)
    engine = first_read(bench, file, buffer)
    engine.stop()
    began = time.monotonic()
    assert start(file.read, buffer.ptr, SIZE).result(PATIENCE) == SIZE
    assert time.monotonic() - began >= deadline and engine.ends_within(0)
    buffer.expect((0, DATA))
    assert "did not answer within engine_deadline" in bench.mount.log


def test_a_write_survives_its_engine(bench):
    file, buffer = bench.file(DATA[::-1], os.O_RDWR, REQUIRE_DAEMON), bench.buffer(SIZE)
    engine = first_read(bench, file, buffer)
    buffer.put(DATA)
    engine.stop()
    call = start(file.write, buffer.ptr, SIZE, 5)
    wait_until(lambda: bench.engine.requests, "the request")
    engine.signal(signal.SIGKILL)
    assert call.result(PATIENCE) == SIZE
    assert file.path.read_bytes() == DATA[::-1][:5] + DATA


@needs_double
@pytest.mark.parametrize(
    "call", [*(pytest.param(name, marks=needs_emulator) for name in ("import", "dma")), "close"]
)
def test_an_engine_stuck_in_the_driver_is_replaced_at_the_deadline(gpu, call):
    gpu.remount("engine_deadline=1s")
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, gpu.buffer(SIZE))
    with gpu.runtime.inject(call, "hang", pid=engine.pid) as fault:
        work = start(lambda: (file.read(buffer.ptr, SIZE), buffer.unregister()))
        fault.wait()
        assert posix_works(gpu.mount)
        assert work.result(PATIENCE) == (SIZE, None) and engine.ends_within(0)
    buffer.expect((0, DATA))
    assert "made no progress within engine_deadline" in gpu.mount.log


@needs_double
@needs_emulator
def test_a_slow_transfer_that_moves_outlasts_the_deadline(gpu):
    gpu.remount("engine_deadline=1s")
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, buffer)
    repeats, took = 8, 0
    with gpu.runtime.inject("dma", "delay", seconds=0.02, count=0, pid=engine.pid):
        while took < 1.3:
            began, repeats = time.monotonic(), int(repeats * min(1.6 / (took or 1), 8))
            assert file.vector("readv", [(buffer.ptr, SIZE, 0)] * repeats)[0] == repeats * SIZE
            took = time.monotonic() - began
    assert gpu.stats.engine_failures == 0


@needs_double
@pytest.mark.parametrize("action", ["fail", "crash"])
def test_a_broken_context_gets_a_new_engine(gpu, action):
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, buffer)
    with gpu.runtime.inject("dma", action, code=700, pid=engine.pid) as fault:
        assert file.read(buffer.ptr, SIZE) == SIZE
        assert fault.fired and engine.ends_within(0)
    buffer.expect((0, DATA))


@needs_double
def test_a_gpu_that_fails_everyone_is_an_error(gpu):
    def read(runtime, path):
        ptr, file = runtime.alloc(8 << 20), lib.File(path)
        lib.call("buffer_register", ptr, 8 << 20, 0)
        return lib.status("read", file.handle, ptr, 8 << 20, 0), lib.last_error()

    with gpu.runtime.inject("dma", "fail", code=700, count=0):
        result, message = gpu.child(read, gpu.mount.create("file", DATA)).result()
    # The error sticks to the context, so any of the calls that follow the copy may report it.
    cause = f"illegal memory access ({gpu.runtime.name.upper()} error 700)"
    assert result == -errno.EIO and cause in message
    assert gpu.stats.engine_failures == 3


@needs_double
@pytest.mark.parametrize("call", ["context", "import", "pin", "stream", "event"])
def test_an_engine_without_gpu_memory_costs_only_speed(gpu, call):
    file, buffer = gpu.file(DATA), gpu.buffer(SIZE)
    engine = first_read(gpu, file, gpu.buffer(SIZE, "shared"))
    with gpu.runtime.inject(call, code=2, count=0, pid=engine.pid) as fault:
        assert file.read(buffer.ptr, SIZE) == SIZE and fault.fired
    buffer.expect((0, DATA))


def test_a_full_gpu_is_filled_without_an_engine(gpu):
    if MODE == "real" and not ALONE:
        pytest.skip("needs a GPU to itself")
    runtime, file, buffer = gpu.runtime, gpu.file(DATA), gpu.buffer(SIZE)
    gpu.open(file.backing).read(buffer.ptr, SIZE)
    buffer.clear()
    if MODE == "emulated":
        runtime.inject("alloc", code=errno.ENOMEM, count=0)
    elif runtime.real:
        for size in (1 << 34, 1 << 30, 1 << 26, 1 << 24):
            with pytest.raises(GpuError, match=r"error 2$"):
                for _ in range(64):
                    runtime.alloc(size)
    else:
        runtime.inject("context", code=2, count=0)
    assert file.read(buffer.ptr, SIZE) == SIZE
    # A double gives each process memory of its own.
    assert "refused" in lib.report().reasons or MODE == "rehearsal"
    buffer.expect((0, DATA))


def test_calls_wait_for_an_engine_that_cannot_be_killed(host, scratch):
    host.cleanup.enter_context(loop_disk(scratch / "disk", scratch / "image"))
    mount = host.remount("engine_deadline=1s", backing=scratch / "disk")
    file, buffer = host.file(DATA, os.O_RDWR, REQUIRE_DAEMON), host.buffer(SIZE)
    engine = first_read(host, file, buffer)
    buffer.put(DATA[::-1])
    run("fsfreeze", "--freeze", mount.backing)
    try:
        call = start(file.write, buffer.ptr, SIZE)
        tasks = Path(f"/proc/{engine.pid}/task")
        wait_until(lambda: any(") D " in t.read_text() for t in tasks.glob("*/stat")), "the write")
        engine.signal(signal.SIGKILL)
        wait_until(lambda: f"engine {engine.pid} is stuck in the kernel" in mount.log, "the log")
        assert not call.done() and file.path.read_bytes() == DATA
        start(lib.ioctl, file.fd, "evict").result(PATIENCE)
    finally:
        run("fsfreeze", "--unfreeze", mount.backing)
    assert call.result(PATIENCE) == SIZE and engine.ends_within(0)
    assert file.backing.read_bytes() == DATA[::-1]


def test_a_stopped_engine_does_not_hold_up_an_unmount(host):
    buffer = Buffer(SIZE)
    with lib.File(host.mount.create("file", DATA)) as file:
        engine = first_read(host, file, buffer)
    buffer.close()
    engine.stop()
    start(host.mount.unmount).result(PATIENCE)
    assert engine.ends_within(0)


def test_a_stopped_engine_does_not_hold_up_the_statistics(host):
    engine = first_read(host, host.file(DATA), host.buffer(SIZE))
    engine.stop()
    stats = start(report, "stats", host.mount.path).result(PATIENCE)
    assert [shown["pid"] for shown in stats["engines"]] == [engine.pid]


def test_a_raw_caller_is_told_to_register_again(host):
    file = host.file(DATA)
    engine = first_read(host, file, host.buffer(SIZE))
    memfd = lib.sealed_memfd(SIZE)
    host.cleanup.callback(os.close, memfd)
    request = {"buffer_id": lib.register_memfd(file.fd, memfd, SIZE), "size": SIZE}
    engine.stop()
    call = start(lib.ioctl, file.fd, "read", **request)
    wait_until(lambda: host.engine.requests, "the request")
    engine.signal(signal.SIGKILL)
    with fails(errno.EOWNERDEAD, "register") as during:
        call.result(PATIENCE)
    with fails(errno.ENOENT, "register") as after:
        lib.ioctl(file.fd, "read", **request)
    assert {e.value.argument.status.advice for e in (during, after)} == {lib.ADVICE_REGISTER}


def replace_engine(bench, scratch, script):
    """Mounts from a copy of the build whose engine is that script, or is missing."""
    mount = bench.mount
    mount.unmount()
    mount.build = public_build(scratch)
    mount.start()
    program = mount.build / "libexec/gpuiofs/gpuiofs-engine"
    program.unlink()
    if script:
        program.write_text(script)
        program.chmod(0o755)
    return mount


@pytest.mark.parametrize(
    "script, cause", [(None, "No such file"), ("#!/bin/sh\nexit 2", "upgrade")]
)
def test_an_engine_that_cannot_start_costs_one_warning(host, scratch, script, cause):
    mount = replace_engine(host, scratch, script)
    file = host.file(DATA)
    for buffer in (host.buffer(SIZE) for _ in range(3)):
        assert file.read(buffer.ptr, SIZE) == SIZE and "refused" in lib.report().reasons
        buffer.expect((0, DATA))
    with fails(errno.EOPNOTSUPP, "no engine can start", cause):
        host.open(file.path, flags=REQUIRE_DAEMON).read(buffer.ptr, SIZE)
    (warning,) = (line for line in mount.log.splitlines() if "serving" not in line)
    assert cause in warning


IMPOSTOR = """#!{python} -S
import os, socket, struct
line = socket.socket(fileno=3)
def reply(kind, tag, error=0, advice=0, text=b""):
    return struct.pack("<I4xQ120x80xiI40x256s", kind, tag, error, advice, text)
def next_tag():
    return struct.unpack("<8xQ", line.recv(16) or os._exit(0))[0]
line.send(reply(0, next_tag()))
tag = next_tag()
line.send(reply(3, 0, text=b"two\\nlines \\x1b[31m\\xff".ljust(256, b"x")))
{lie}
while True:
    next_tag()
"""


@pytest.mark.parametrize(
    "lie, verdict",
    [
        ("line.send(b'short')", "malformed"),
        ("line.send(reply(0, tag) + b'long')", "malformed"),
        ("line.send(reply(99, tag))", "malformed"),
        ("line.send(reply(0, tag, error=-5))", "malformed"),
        ("line.send(reply(0, tag, error=512))", "malformed"),
        ("line.send(reply(0, tag, advice=9))", "malformed"),
        ("socket.send_fds(line, [reply(0, tag + 999)], [0] * 99)", "was not given"),
        ("line.send(reply(0, tag - 1))", "was not given"),
    ],
)
def test_the_daemon_trusts_no_message_of_an_engine(host, scratch, lie, verdict):
    mount = replace_engine(host, scratch, IMPOSTOR.format(python=sys.executable, lie=lie))
    file, memfd = host.file(DATA), lib.sealed_memfd(SIZE)
    host.cleanup.callback(os.close, memfd)
    with fails(errno.EOWNERDEAD):
        lib.register_memfd(file.fd, memfd, SIZE)
    assert verdict in mount.log and "two?lines ?[31m\\xffxxx" in mount.log
    assert posix_works(mount) and not host.stats.engine_count


def registered_with_impostor(host, scratch, then):
    """A file and a buffer id. The engine runs `then` on the next request, whose tag is `tag`."""
    lie = f"line.send(reply(0, tag))\ntag = next_tag()\n{then}\nos._exit(0)"
    replace_engine(host, scratch, IMPOSTOR.format(python=sys.executable, lie=lie))
    file, memfd = host.file(DATA), lib.sealed_memfd(SIZE)
    host.cleanup.callback(os.close, memfd)
    return file, lib.register_memfd(file.fd, memfd, SIZE)


def test_an_engine_cannot_fill_the_daemon_with_unread_answers(host, scratch):
    flood = "for _ in range(20_000): line.send(reply(2, tag))"
    file, buffer = registered_with_impostor(host, scratch, flood)
    with fails(errno.EOWNERDEAD):
        lib.ioctl(file.fd, "read", buffer_id=buffer, size=SIZE)
    assert "does not read its requests" in host.mount.log


@pytest.mark.parametrize("error", [errno.ENOTCONN, errno.ENOTTY])
def test_an_engine_cannot_make_the_daemon_seem_absent(host, scratch, error):
    file, buffer = registered_with_impostor(host, scratch, f"line.send(reply(0, tag, {error}))")
    with fails(errno.EIO):
        lib.ioctl(file.fd, "read", buffer_id=buffer, size=SIZE)


def test_an_eviction_that_an_engine_refuses_is_a_failure(host, scratch):
    refuse = f"line.send(reply(0, tag, {errno.EAGAIN}, text=b'out of threads'))"
    file, _ = registered_with_impostor(host, scratch, refuse)
    with fails(errno.EAGAIN, "out of threads"):
        lib.ioctl(file.fd, "evict")


def test_an_eviction_succeeds_although_its_engine_dies(host, scratch):
    file, _ = registered_with_impostor(host, scratch, "pass")
    lib.ioctl(file.fd, "evict")


LINGERER = """#!{python} -S
import socket, struct, time
line = socket.socket(fileno=3)
while request := line.recv(16):
    line.send(struct.pack("<8x8s504x", request[8:]))
time.sleep(60)
"""


def register_with_ever_more_groups(path):
    fd, memfd = os.open(path, os.O_RDONLY), lib.sealed_memfd(4096)
    for count in range(20):
        os.setgroups(range(61_100, 61_101 + count))
        try:
            lib.ioctl(fd, "unregister", id=lib.register_memfd(fd, memfd, 4096))
        except OSError as error:
            return count, error.errno, error.strerror
        while any(engine.requests for engine in lib.engines(path)):
            time.sleep(0.01)


def test_a_user_cannot_collect_engines_that_will_not_exit(host, scratch):
    path = replace_engine(host, scratch, LINGERER.format(python=sys.executable)).create("file")
    count, error, message = host.child(register_with_ever_more_groups, path).result()
    for engine in lib.engines(path):
        Process(host, engine.pid).signal(signal.SIGKILL)
    assert (count, error) == (8, errno.EAGAIN) and "limit of 8 engines" in message
