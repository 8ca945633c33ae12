"""Synchronous calls, batches and statistics."""

import ctypes
import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from compat import _api as a
from compat._api import KIB, MIB, request
from harness.gpu import needs_double
from harness.library import random_bytes

DATA = random_bytes(MIB + 13)


def test_the_daemon_reads_and_writes(client):
    api, buffer, handle = client.api, client.registered(2 * MIB), client.handle(DATA)
    size = len(DATA) - 5
    assert api.Read(handle, buffer.ptr, 2 * MIB - 3, 5, 3) == size
    buffer.expect((3, DATA[5:]))
    assert api.Write(handle, buffer.ptr, size, len(DATA), 3) == size
    assert (client.mount.backing / "file").read_bytes() == DATA + DATA[5:]
    assert (client.stats.bytes_read, client.stats.bytes_written) == (size, size)
    assert api.Read(handle, buffer.ptr, 1, 1 << 40, 0) == api.Read(handle, buffer.ptr, 0, 0, 0) == 0

    assert client.stats.buffers == 1
    assert api.DriverClose() == 0
    assert client.stats.buffers == 0


def test_a_large_read_needs_no_registration(client):
    buffer, data = client.buffer(16 * MIB, register=False), random_bytes(16 * MIB)
    handle = client.handle(data, os.O_RDONLY | os.O_DIRECT)
    assert client.api.Read(handle, buffer.ptr, len(data), 0, 0) == len(data)
    buffer.expect((0, data))
    assert (client.stats.bytes_read, client.stats.buffers) == (len(data), 0)


@pytest.mark.parametrize("kind", ["device", "managed", "pinned", "malloc"])
def test_files_outside_a_mount(client, scratch, kind):
    (scratch / "file").write_bytes(DATA)
    api, buffer = client.api, client.registered(MIB, kind)
    handle = api.register(client.descriptor(scratch / "file", os.O_RDWR | os.O_DIRECT))
    assert api.Read(handle, buffer.ptr, 70_001, 7, 9) == 70_001
    buffer.expect((9, DATA[7:70_008]))
    assert api.Write(handle, buffer.ptr, 70_001, 1, 9) == 70_001
    assert (scratch / "file").read_bytes() == DATA[:1] + DATA[7:70_008] + DATA[70_002:]


def test_a_wrong_range_changes_nothing(client):
    api, buffer, handle = client.api, client.registered(8 * KIB), client.handle(DATA)
    bare = client.runtime.alloc(2 * MIB)
    neighbour = client.buffer(8 * KIB, register=False)
    low, high = sorted((buffer, neighbour), key=lambda each: each.ptr)
    overrun = -api.either(a.MAPPING_SIZE, a.INVALID)
    for call in (api.Read, api.Write):
        assert call(handle, None, 1, 0, 0) == call(handle, None, 0, 0, 0) == -a.INVALID
        assert call(handle, buffer.ptr, 1, -1, 0) == -a.INVALID
        assert call(handle, buffer.ptr, 1, 0, -1) == -a.INVALID
        assert call(handle, buffer.ptr, -1, 0, 0) == -a.INVALID
        assert call(handle, buffer.ptr, 2, 2**63 - 1, 0) == -a.INVALID
        assert call(handle, buffer.ptr, 8 * KIB, 0, 1) == overrun
        assert call(handle, buffer.ptr, 8 * KIB + 1, 0, 0) == overrun
        assert call(handle, buffer.ptr, 1, 0, 8 * KIB) == overrun
        assert call(handle, bare, 2 * MIB + 1, 0, 0) == -api.either(a.POINTER_RANGE, a.INVALID)
        assert call(handle, bare, 2 * MIB, 0, 1) == -api.either(a.POINTER_RANGE, a.INVALID)
        assert call(handle, low.ptr, 1, 0, high.ptr - low.ptr) < -5000
    buffer.expect()
    neighbour.expect()
    assert (client.mount.backing / "file").read_bytes() == DATA


def test_a_files_errors_are_in_errno(api, plain):
    memory = ctypes.create_string_buffer(4)
    for call, mode, number in [
        (api.Read, os.O_WRONLY, errno.EBADF),
        (api.Write, os.O_RDONLY, errno.EBADF),
        (api.Write, os.O_WRONLY | os.O_APPEND, errno.EINVAL),
    ]:
        handle = api.register(plain(mode))
        assert (call(handle, memory, 4, 0, 0), ctypes.get_errno()) == (-1, number)


def test_a_batch_is_filled_and_emptied_many_times(client):
    api, buffer, handle = client.api, client.registered(MIB), client.handle(DATA)
    copy, batch, size = client.handle(b"", name="copy"), client.batch(128), 8 * KIB
    for file, opcode in [(handle, a.READ), (copy, a.WRITE), (copy, a.READ)]:
        each = [request(file, buffer.ptr, size, i * size, i * size, i, opcode) for i in range(128)]
        assert (api.submit(batch, *each[:100]), api.submit(batch, *each[100:])) == (0, 0)
        assert api.submit(batch, each[0]) == a.BATCH_FULL
        (_, first), (_, rest) = api.events(batch, 28), api.events(batch, 128)
        assert sorted(first + rest) == [(i, a.COMPLETE, size) for i in range(128)]
        buffer.expect((0, DATA[:MIB]))
    assert (client.mount.backing / "copy").read_bytes() == DATA[:MIB]
    assert client.stats.bytes_written == MIB
    assert api.events(batch, 1) == (0, [])


def test_a_request_fails_alone(client):
    api, buffer, batch = client.api, client.registered(MIB), client.batch(2)
    handle = client.handle(b"data", os.O_RDONLY)
    write = request(handle, buffer.ptr, 4, cookie=2, opcode=a.WRITE)
    assert api.submit(batch, request(handle, buffer.ptr, 9, cookie=1), write) == 0
    assert api.events(batch, 2) == (0, [(1, a.COMPLETE, 4), (2, a.FAILED, -errno.EBADF)])
    buffer.expect((0, b"data"))


def test_a_wrong_request_refuses_the_whole_submission(client):
    api, buffer, batch = client.api, client.registered(4 * KIB), client.batch(2)
    handle = client.handle(DATA)
    good = request(handle, buffer.ptr, 4)
    for bad, code in [
        (request(handle, buffer.ptr, 4, mode=0), a.INVALID),
        (request(handle, buffer.ptr, 4, opcode=-1), a.INVALID),
        (request(handle, buffer.ptr, 4, -1), a.INVALID),
        (request(handle, buffer.ptr, 4, 0, 4 * KIB), api.either(a.MAPPING_RANGE, a.INVALID)),
        (request(handle + 99, buffer.ptr, 4), a.NO_HANDLE),
    ]:
        assert api.submit(batch, good, bad) == code
        assert api.events(batch, 1) == (0, [])
    buffer.expect()
    assert api.submit(batch, good, good) == 0
    assert api.events(batch, 2) == (0, [(0, a.COMPLETE, 4)] * 2)


def test_wrong_batch_calls(api):
    for size in (0, api.either(257, 129)):
        assert api.set_up(size) == (a.INVALID, None)
    other = a.Api(api.either("hipfile", "cufile"))
    (_, batch), (_, stale), (_, foreign) = api.set_up(1), api.set_up(1), other.set_up(1)
    api.BatchIODestroy(stale)
    bad_status = api.either(a.BAD_STATUS, a.INVALID)
    for wrong in (None, 1, stale, foreign):
        assert api.submit(wrong, request(1, 1, 1)) == api.either(a.BAD_SUBMIT, a.INVALID)
        assert (api.events(wrong, 1)[0], api.BatchIOCancel(wrong)) == (bad_status, a.INVALID)
        api.BatchIODestroy(wrong)
    assert api.submit(batch) == a.INVALID
    assert api.events(batch, 2, 1)[0] == api.events(batch, 0)[0] == a.INVALID
    assert api.events(batch, 1, timeout=(-1, 0))[0] == a.INVALID
    assert api.events(batch, 1, timeout=(2**62, 0)) == other.events(foreign, 1) == (0, [])
    api.BatchIODestroy(batch)
    other.BatchIODestroy(foreign)


@needs_double
def test_timeout_and_cancel(client):
    api, buffer, handle = client.api, client.registered(32 * MIB), client.handle(DATA)
    batch, requests = (
        client.batch(32),
        [request(handle, buffer.ptr + i * MIB, MIB, cookie=i) for i in range(32)],
    )
    with ThreadPoolExecutor() as pool, client.runtime.inject("dma", "hang", count=0) as fault:
        assert api.submit(batch, *requests) == 0
        fault.wait()
        start = time.monotonic()
        assert api.events(batch, 1, timeout=(0, 50_000_000)) == (0, [])
        assert time.monotonic() - start >= 0.05
        canceling = pool.submit(api.BatchIOCancel, batch)
        if api.name == "cufile":
            assert not wait([canceling], 0.2).done
        else:
            canceling.result()
    assert canceling.result() == 0
    _, events = api.events(batch, 32)
    assert [cookie for cookie, *_ in events] == api.either([], list(range(32)))
    outcomes = {event[1:] for event in events}
    assert outcomes == api.either(set(), {(a.COMPLETE, MIB), (a.CANCELED, 0)})
    assert api.submit(batch, *requests) == 0
    assert len(api.events(batch, 32)[1]) == 32


def test_statistics_count_the_calls(client):
    api = client.api
    assert api.DriverOpen() == 0
    if api.name == "cufile":
        assert api.SetStatsLevel(3) == 0
        client.cleanup.callback(api.SetStatsLevel, 0)
    buffer = client.registered(MIB)
    assert api.BufDeregister(buffer.ptr) == 0
    before = api.stats(3)[1]
    assert api.BufRegister(buffer.ptr, MIB, 0) == 0
    handle, batch = client.handle(DATA), client.batch(1)
    assert api.Read(handle, buffer.ptr, MIB, 0, 0) == MIB
    assert api.Read(handle, buffer.ptr, MIB, 0, 1) < 0
    assert api.Write(handle, buffer.ptr, 5, 0, 0) == 5
    assert api.submit(batch, request(handle, buffer.ptr, 77)) == api.events(batch, 1)[0] == 0
    after = api.stats(3)[1]

    def grown(path):
        field = f"{{0.{path}}}"
        return int(field.format(after)) - int(field.format(before))

    expected = {
        **{"reads[0]": 1, "reads[1]": 1, "writes[0]": 1, "handles[0]": 1, "buffers[0]": 1},
        **{"read_bytes": MIB, "write_bytes": 5, "batch_read_bytes": 77, "batch_write_bytes": 0},
        **{"setups[0]": 1, "submits[0]": 1, "completions[0]": 1},
    }
    assert {name: grown(f"detailed.basic.{name}") for name in expected} == expected
    assert (grown("detailed.read_sizes[9]"), grown("detailed.write_sizes[0]")) == (1, 1)
    expected = {"read_bytes": MIB, "posix_reads": 1, "read_errors": 1, "unaligned_writes": 1}
    assert {name: grown(f"gpus[0].{name}") for name in expected} == expected
    assert (after.gpu_count, grown("gpus[0].registered_bytes")) == (1, MIB)
    assert bytes(after.gpus[0].uuid) == client.runtime.uuid()
    assert after.detailed.basic.read_rate > 0
    assert bytes(api.stats(1)[1]) == bytes(after.detailed.basic)
    assert api.GetStatsL2(None) == a.INVALID


@pytest.mark.parametrize("api", ["cufile"], indirect=True)
def test_cufile_statistics_are_switched(api, plain):
    def bytes_after_a_read():
        assert api.Read(handle, ctypes.create_string_buffer(4), 4, 0, 0) == 4
        return api.stats(1)[1].read_bytes

    assert (api.StatsStart(), api.StatsStop(), api.StatsReset()) == (a.NOT_OPEN,) * 3
    assert (api.stats(1)[0], api.SetStatsLevel(4)) == (a.NOT_OPEN, a.INVALID)
    assert api.SetParameterSizeT(0, 1) == 0
    handle = api.register(plain())
    assert (api.StatsReset(), bytes_after_a_read(), api.stats(2)[0]) == (0, 4, a.INVALID)
    assert (api.StatsStop(), bytes_after_a_read()) == (0, 4)
    assert (api.StatsStart(), bytes_after_a_read()) == (0, 8)
    assert (api.SetStatsLevel(0), api.stats(1)[0]) == (0, a.INVALID)


def test_a_small_read_sees_a_change_behind_the_mount(client):
    client.remount("nopassthrough,cache_time=1h")
    buffer, handle = client.registered(8 * KIB), client.handle(b"old", os.O_RDONLY)
    for data in (b"old", b"new", DATA[: 5 * KIB]):
        client.mount.create("file", data)
        assert client.api.Read(handle, buffer.ptr, buffer.size, 0, 0) == len(data)
        buffer.expect((0, data))
