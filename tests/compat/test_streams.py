"""ReadAsync and WriteAsync."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from compat import _api as a
from compat._api import KIB, MIB, Arguments
from harness.gpu import require_hip
from harness.library import random_bytes

DATA = random_bytes(MIB)
FIXED_BUFFER_OFFSET, FIXED_FILE_OFFSET, FIXED_SIZE, ALL_FIXED = 1, 2, 4, 7
PER_THREAD = 2


def test_arguments_are_read_late_unless_fixed(client):
    api, runtime = client.api, client.runtime
    buffer, handle, stream = client.registered(MIB), client.handle(DATA), runtime.create_stream()
    for flags in (None, *range(8)):
        buffer.clear()
        assert flags is None or api.StreamRegister(stream, flags) == 0
        arguments = Arguments(200 * KIB, 1, 2)
        with runtime.gate(stream):
            assert api.queue("Read", handle, buffer.ptr, arguments, stream) == 0
            arguments.size, arguments.file_offset, arguments.buffer_offset = 100 * KIB, 30, 40
            assert arguments.result == Arguments.UNSET
        runtime.sync(stream)
        size = 200 * KIB if (flags or 0) & FIXED_SIZE else 100 * KIB
        offset = 1 if (flags or 0) & FIXED_FILE_OFFSET else 30
        at = 2 if (flags or 0) & FIXED_BUFFER_OFFSET else 40
        assert arguments.result == size
        buffer.expect((at, DATA[offset : offset + size]))
        assert api.StreamDeregister(stream) == (a.INVALID if flags is None else 0)
    assert client.stats.bytes_read == (5 * 100 + 4 * 200) * KIB


@pytest.mark.parametrize("where", ["mount", "outside"])
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_stream_copies_a_file(client, scratch, where, kind):
    api, buffer = client.api, client.buffer(MIB, kind, register=False)
    path = (client.mount.path if where == "mount" else scratch) / "file"
    path.write_bytes(DATA[:-9])
    handle, stream = api.register(client.descriptor(path)), client.runtime.create_stream()
    read, write = Arguments(MIB), Arguments(MIB - 9, MIB - 9)
    with client.runtime.gate(stream):
        assert api.queue("Read", handle, buffer.ptr, read, stream) == 0
        assert api.queue("Write", handle, buffer.ptr, write, stream) == 0
    client.runtime.sync(stream)
    assert (read.result, write.result) == (MIB - 9, MIB - 9)
    buffer.expect((0, DATA[:-9]))
    assert path.read_bytes() == DATA[:-9] * 2


@pytest.mark.parametrize("kind", ["device", "managed"])
def test_on_the_null_stream_a_call_returns_once_it_has_run(client, kind):
    api, buffer, handle = client.api, client.registered(MIB, kind), client.handle(DATA)
    for name, arguments in (("Read", Arguments(MIB)), ("Write", Arguments(MIB, MIB))):
        assert (api.queue(name, handle, buffer.ptr, arguments, None), arguments.result) == (0, MIB)
    assert (client.mount.backing / "file").read_bytes() == DATA * 2
    buffer.expect((0, DATA))


def test_a_transfer_runs_on_the_per_thread_stream(client):
    buffer, handle, read = client.registered(MIB), client.handle(DATA), Arguments(MIB)
    assert client.api.queue("Read", handle, buffer.ptr, read, PER_THREAD) == 0
    client.runtime.sync(PER_THREAD)
    assert read.result == MIB
    buffer.expect((0, DATA))


def test_the_per_thread_stream_is_asynchronous_and_keeps_fixed_arguments(client):
    require_hip(client.runtime, (6, 0), "to hold up the per-thread stream")
    api, buffer, handle = client.api, client.registered(MIB), client.handle(DATA)
    read = Arguments(MIB)
    assert api.StreamRegister(PER_THREAD, ALL_FIXED) == 0
    with client.runtime.gate(PER_THREAD):
        assert api.queue("Read", handle, buffer.ptr, read, PER_THREAD) == 0
        assert read.result == Arguments.UNSET
        read.size = 1
    client.runtime.sync(PER_THREAD)
    assert read.result == MIB
    buffer.expect((0, DATA))


@pytest.mark.parametrize("stream", [None, PER_THREAD])
def test_hipfile_refuses_no_registration_of_a_default_stream(client, stream):
    api, second = client.api, client.api.either(a.INVALID, 0)
    assert [api.StreamRegister(stream, flags) for flags in (ALL_FIXED, 16)] == [0, second]
    assert [api.StreamDeregister(stream) for _ in range(2)] == [0, second]


@pytest.mark.parametrize("with_transfer", [False, True])
def test_deregistering_waits_for_transfers_and_no_other_work(client, with_transfer):
    api, buffer, handle = client.api, client.registered(MIB), client.handle(DATA)
    stream, read = client.runtime.create_stream(), Arguments(MIB)
    assert api.StreamRegister(stream, 0) == 0
    with ThreadPoolExecutor() as pool, client.runtime.gate(stream):
        assert not with_transfer or api.queue("Read", handle, buffer.ptr, read, stream) == 0
        ending = pool.submit(lambda: (api.StreamDeregister(stream), read.result))
        if with_transfer:
            assert not wait([ending], 0.1).done
        else:
            ending.result(20)
    assert ending.result() == (0, MIB if with_transfer else Arguments.UNSET)
    buffer.expect(*[(0, DATA)] * with_transfer)


def test_a_stream_can_be_deregistered_after_it_is_destroyed(client):
    api, stream = client.api, client.runtime.create_stream()
    assert api.StreamRegister(stream, 0) == 0
    client.runtime.destroy_stream(stream)
    assert [api.StreamDeregister(stream) for _ in range(2)] == [0, a.INVALID]


def test_a_stream_can_be_deregistered_while_it_is_captured(client):
    api, stream = client.api, client.runtime.create_stream()
    assert api.StreamRegister(stream, 0) == 0
    with client.runtime.capturing(stream):
        assert [api.StreamDeregister(stream) for _ in range(2)] == [0, a.INVALID]


def test_offsets_may_be_garbage_until_they_are_read(client):
    api, buffer, handle = client.api, client.registered(MIB), client.handle(DATA)
    stream, arguments = client.runtime.create_stream(), Arguments(9, -5, 1 << 50)
    with client.runtime.gate(stream):
        assert api.queue("Read", handle, buffer.ptr, arguments, stream) == 0
        arguments.file_offset, arguments.buffer_offset = 1, 2
    client.runtime.sync(stream)
    assert arguments.result == 9
    buffer.expect((2, DATA[1:10]))


@pytest.mark.parametrize("is_late", [False, True])
def test_a_wrong_range_changes_nothing(client, is_late):
    api, buffer, handle = client.api, client.registered(8 * KIB), client.handle(DATA)
    stream, overrun = client.runtime.create_stream(), api.either(a.MAPPING_SIZE, a.INVALID)
    assert api.StreamRegister(stream, 0 if is_late else ALL_FIXED) == 0
    for name in ("Read", "Write"):
        for field, value, code in [
            ("size", 8 * KIB + 1, a.INVALID if is_late else overrun),
            ("file_offset", -1, a.INVALID),
            ("buffer_offset", -1, a.INVALID),
            ("buffer_offset", 1, overrun),
            ("buffer_offset", 1 << 30, overrun),
        ]:
            arguments = Arguments(8 * KIB)
            if not is_late:
                setattr(arguments, field, value)
            with client.runtime.gate(stream):
                returned = api.queue(name, handle, buffer.ptr, arguments, stream)
                setattr(arguments, field, value)
            client.runtime.sync(stream)
            in_result = is_late or api.name == "cufile"
            expected = (0, -code) if in_result else (code, Arguments.UNSET)
            assert (returned, arguments.result) == expected, (field, value)
    buffer.expect()
    assert (client.mount.backing / "file").read_bytes() == DATA


def test_a_buffer_offset_cannot_move_without_the_daemon(client, plain):
    api, buffer, arguments = client.api, client.registered(KIB), Arguments(4)
    handle, stream = api.register(plain()), client.runtime.create_stream()
    with client.runtime.gate(stream):
        assert api.queue("Read", handle, buffer.ptr, arguments, stream) == 0
        arguments.buffer_offset = 8
    client.runtime.sync(stream)
    assert arguments.result == -api.either(a.MAPPING_SIZE, a.INVALID)
    buffer.expect()


def test_wrong_stream_calls(client, plain):
    api, buffer, stream = client.api, client.buffer(KIB), client.runtime.create_stream()
    assert (api.ReadAsync(*[None] * 7), api.UseCount()) == (a.INVALID, 1)
    handle, arguments, empty = api.register(plain(os.O_RDONLY)), Arguments(4), Arguments(0)
    for file, base, hipfile in [(handle, None, a.INVALID), (None, buffer.ptr, a.NO_HANDLE)]:
        refused = Arguments(4)
        outcome = api.queue("Read", file, base, refused, stream), refused.result
        assert outcome == api.either((a.INVALID, -errno.EINVAL), (hipfile, Arguments.UNSET))
    assert api.queue("Read", handle + 99, buffer.ptr, arguments, stream) == a.NO_HANDLE
    assert api.queue("Write", handle, buffer.ptr, arguments, stream) == a.OPEN_FLAG
    with client.runtime.capturing(stream):
        assert api.queue("Read", handle, buffer.ptr, arguments, stream) == a.NO_ASYNC
    assert (api.queue("Read", handle, buffer.ptr, empty, stream), empty.result) == (0, 0)
    assert arguments.result == Arguments.UNSET
    assert [api.StreamRegister(stream, 15) for _ in range(2)] == [0, a.INVALID]
    assert api.StreamRegister(client.runtime.create_stream(), 16) == api.either(0, a.INVALID)
    assert (api.DriverClose(), api.StreamDeregister(stream)) == (0, a.INVALID)
