"""Queues."""

import errno
import os
import select

import pytest
from harness import _library as lib
from harness._library import MIB, OP_READ, OP_WRITE
from harness.gpu import needs_double, needs_emulator
from harness.library import fails, random_bytes

DATA = random_bytes(20 * MIB)


class Queue:
    def __init__(self):
        self.handle = lib.create("queue_create", 0)

    def submit(self, *requests):
        """Each is (file, ptr, size, offset, cookie, op)."""
        rows = [(file and file.handle, *rest) for file, *rest in requests]
        lib.call("queue_submit", self.handle, lib.array(lib.Request, rows), len(rows))

    def reap(self, least, most=None, timeout=-1):
        out = (lib.Completion * (most or least))()
        count = lib.call("queue_reap", self.handle, out, least, len(out), timeout)
        return {each.cookie: each.result for each in out[:count]}

    def readable(self, timeout):
        return bool(select.select([lib.call("queue_fd", self.handle)], [], [], timeout)[0])


@pytest.fixture
def queue():
    queue = Queue()
    yield queue
    lib.call("queue_destroy", queue.handle)


def test_reads_and_writes_on_many_files_complete_with_their_cookies(bench, queue):
    files = [bench.file(DATA[i : i + 3 * MIB], name=str(i)) for i in range(3)]
    out, buffer = bench.file(b"", os.O_WRONLY, name="out"), bench.buffer(16 * MIB)
    sizes = [4096] * 2000 + [2 * MIB] * 3
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    spans = list(enumerate(zip(starts, sizes, strict=True)))
    queue.submit(*((files[i % 3], buffer.ptr + at, n, i, i, OP_READ) for i, (at, n) in spans))
    assert queue.reap(len(sizes)) == dict(enumerate(sizes))
    expected = b"".join(DATA[i % 3 + i : i % 3 + i + n] for i, (_, n) in spans)
    buffer.expect((0, expected))
    assert bench.stats.reads < 100, "small requests go together"

    queue.submit(*((out, buffer.ptr + at, n, at, i, OP_WRITE) for i, (at, n) in spans))
    assert queue.reap(len(sizes)) == dict(enumerate(sizes))
    assert out.path.read_bytes() == expected


def test_the_descriptor_is_readable_while_there_is_something_to_reap(host, queue):
    file, buffer = host.file(DATA), host.buffer(MIB)
    assert not queue.readable(0) and queue.reap(1) == {}
    queue.submit((file, buffer.ptr, 10, 0, 1, OP_READ), (file, buffer.ptr + 10, 20, 0, 2, OP_READ))
    first = queue.reap(1)
    assert queue.readable(30)
    assert {**first, **queue.reap(0, 5, timeout=0)} == {1: 10, 2: 20}
    assert not queue.readable(0)


def test_a_failure_is_a_completion_with_an_error_message(host, queue):
    file, buffer = host.file(DATA), host.buffer(MIB)
    queue.submit((file, buffer.ptr, 9, 0, 1, OP_READ), (file, buffer.ptr, MIB + 1, 0, 2, OP_READ))
    assert queue.reap(2) == {1: 9, 2: -errno.EFAULT}
    assert "outside the registered buffer" in lib.last_error()


def test_a_malformed_request_refuses_its_whole_submission(host, queue):
    file, buffer = host.file(DATA), host.buffer(MIB)
    good = (file, buffer.ptr, 10, 0, 1, OP_READ)
    with fails(errno.EINVAL, "request 1", "operation 7"):
        queue.submit(good, (*good[:5], 7))
    with fails(errno.EBADF, "request 1"):
        queue.submit(good, (None, *good[1:]))
    assert queue.reap(1) == {}
    buffer.expect()


@needs_double
@needs_emulator
def test_timeouts_and_cancelling(gpu, queue):
    file, buffer = gpu.file(DATA), gpu.buffer(20 * MIB)
    with gpu.runtime.inject("dma", "hang", count=0) as hang:
        queue.submit(*((file, buffer.ptr + i * MIB, MIB, i * MIB, i, OP_READ) for i in range(20)))
        hang.wait()
        assert queue.reap(1, timeout=20_000_000) == {} and not queue.readable(0)
        assert lib.call("queue_cancel", queue.handle, 0, 0) == 0
        assert lib.call("queue_cancel", queue.handle, 19, 0) == 1
        assert queue.reap(1) == {19: -errno.ECANCELED}
        cancelled = lib.call("queue_cancel", queue.handle, 0, 1)
    results = queue.reap(19)
    assert cancelled >= 7 and list(results.values()).count(-errno.ECANCELED) == cancelled
    ran = [i * MIB for i, result in results.items() if result == MIB]
    assert len(ran) == 19 - cancelled
    buffer.expect(*((at, DATA[at : at + MIB]) for at in ran))


def test_unregistering_a_file_waits_for_its_queued_requests(host, queue):
    buffer = host.buffer(len(DATA))
    with lib.File(host.mount.create("file", DATA)) as file:
        queue.submit(*((file, buffer.ptr + i * MIB, MIB, i * MIB, i, OP_READ) for i in range(20)))
    buffer.expect((0, DATA))
    assert queue.reap(20, timeout=0) == dict.fromkeys(range(20), MIB)
