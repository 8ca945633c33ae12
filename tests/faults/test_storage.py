"""Files and disks that change or fail under a transfer."""

import errno
import os
import signal
from pathlib import Path

import pytest
from faults._rig import DATA, PATIENCE, SIZE, PausedRead, Process, first_read, loop_disk, run, start
from harness import _library as lib
from harness._library import MIB, REQUIRE_DAEMON
from harness.gpu import MODE, needs_double, needs_emulator, require_pin
from harness.library import drop_cache, fails
from harness.mount import wait_until


def test_a_file_may_be_replaced_deleted_or_truncated_in_mid_transfer(bench):
    buffer = bench.buffer(SIZE)
    replaced, deleted, cut = (bench.file(DATA, flags=REQUIRE_DAEMON, name=n) for n in "abc")
    if bench.runtime:
        bench.make_pinnable(cut)

    for file, change in (
        (replaced, lambda: bench.mount.create("new", DATA[::-1]).rename(replaced.path)),
        (deleted, deleted.backing.unlink),
    ):
        paused = PausedRead(bench, file, buffer)
        change()
        paused.engine.signal(signal.SIGCONT)
        paused.finish()
        buffer.expect((0, DATA))

    paused = PausedRead(bench, cut, buffer)
    os.truncate(cut.backing, MIB + 1)
    paused.engine.signal(signal.SIGCONT)
    result, _, message = paused.call.result(PATIENCE)
    assert paused.repeats * (MIB + 1) <= result <= paused.repeats * SIZE, message
    # A double spoils the whole of a copy from a block that has lost pages.
    if not bench.runtime or MODE == "real":
        assert buffer.get(MIB + 1) == DATA[: MIB + 1]
    buffer.clear()
    assert cut.read(buffer.ptr, SIZE) == MIB + 1
    buffer.expect((0, DATA[: MIB + 1]))
    assert not bench.stats.engine_failures


@needs_double
@needs_emulator
def test_a_file_cut_just_before_it_is_pinned_gives_a_short_read(gpu):
    require_pin(gpu.runtime, "pages")
    gpu.remount("pin=pages" if gpu.runtime.name == "hip" else "")
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    engine = first_read(gpu, file, buffer)
    gpu.make_pinnable(file)
    with gpu.runtime.inject("pin", "hang", pid=engine.pid) as fault:
        call = start(file.read, buffer.ptr, SIZE)
        fault.wait()
        os.truncate(file.backing, 5)
    assert call.result(PATIENCE) == 5 and not gpu.stats.engine_failures
    buffer.expect((0, DATA[:5]))


@pytest.fixture(params=[0, os.O_DIRECT], ids=["buffered", "direct"])
def mode(request):
    return request.param


def check_disk_errors(bench, scratch, mode):
    image, data = scratch / "image", DATA * 4
    device = bench.cleanup.enter_context(loop_disk(scratch / "disk", image))
    bench.remount(backing=scratch / "disk")
    file, buffer = bench.file(data, os.O_RDWR | os.O_SYNC | mode), bench.buffer(len(data))
    drop_cache(file.path)
    os.truncate(image, 24 * MIB)
    run("losetup", "--set-capacity", device)

    with fails(errno.EIO, "Input/output error"):
        file.read(buffer.ptr, len(data))
    done = lib.report().done
    assert MIB < done < 24 * MIB and buffer.get(done) == data[:done]
    pieces = [(buffer.ptr, 4096, 0), (buffer.ptr + 4096, 4096, len(data) - 4096)]
    assert file.vector("readv", pieces) == (-errno.EIO, [4096, -errno.EIO])
    with fails(errno.EIO):
        file.write(buffer.ptr, MIB, len(data) - MIB)
    assert lib.report().done == 0
    assert file.read(buffer.ptr, MIB) == MIB and not bench.stats.engine_failures


def test_a_disk_error_is_an_error_that_says_how_far_it_got(host, scratch, mode):
    check_disk_errors(host, scratch, mode)


@needs_double
@needs_emulator
def test_a_disk_error_on_the_way_to_a_gpu_says_how_far_it_got(gpu, scratch, mode):
    check_disk_errors(gpu, scratch, mode)


def test_a_full_disk_fails_its_ranges_and_takes_them_once_it_has_room(host, scratch, mode):
    host.cleanup.enter_context(loop_disk(scratch / "disk", scratch / "image", 16 * MIB))
    mount = host.remount(backing=scratch / "disk")
    ballast = mount.create("ballast", bytes(10 * MIB))
    file, buffer = host.file(b"", os.O_RDWR | mode, REQUIRE_DAEMON), host.buffer(SIZE)
    buffer.put(DATA)
    pieces = [(buffer.ptr + at, MIB, at) for at in range(0, SIZE, MIB)]
    result, each = file.vector("writev", pieces)
    assert result == -errno.ENOSPC and set(each) <= {MIB, -errno.ENOSPC}
    stored = file.backing.read_bytes()
    for (_, _, at), moved in zip(pieces, each, strict=True):
        assert moved < 0 or stored[at : at + MIB] == DATA[at : at + MIB]
    os.truncate(ballast, 0)
    assert file.vector("writev", pieces)[0] == SIZE and file.backing.read_bytes() == DATA


def test_calls_wait_for_the_disk_reads_of_a_dead_engine(host, make_mount, scratch):
    """The disk is an image on a second mount, and stalls while that one's daemon is stopped."""
    lower = make_mount("nopassthrough")
    device = host.cleanup.enter_context(loop_disk(scratch / "disk", lower.path / "image"))
    mount = host.remount(backing=scratch / "disk")
    file, memfd = host.file(DATA, os.O_DIRECT), lib.sealed_memfd(SIZE)
    host.cleanup.callback(os.close, memfd)
    engine = first_read(host, file, host.buffer(SIZE))
    places = range(MIB, 2 * MIB, 256 << 10)
    entries = lib.array(lib.Entry, [(at, at, 4096) for at in places])
    os.pwrite(memfd, bytes(entries), 0)
    buffer = lib.register_memfd(file.fd, memfd, SIZE)
    request = {"buffer_id": buffer, "list_id": buffer, "list_size": MIB, "count": len(entries)}
    drop_cache(lower.path / "image")
    disk = Process(host, lower.pid)
    disk.stop()

    call = start(lib.ioctl, file.fd, "readv", **request)
    # A read that is on the ring, but not yet with the disk, would be cancelled by the kill.
    wait_until(lambda: reads_in_flight(device) >= len(places), "the reads to reach the disk")
    engine.signal(signal.SIGKILL)
    wait_until(lambda: call.done() or "is stuck in the kernel" in mount.log, "the verdict")
    assert not call.done()
    disk.signal(signal.SIGCONT)
    with fails(errno.EOWNERDEAD):
        call.result(PATIENCE)
    assert not any(os.pread(memfd, MIB, MIB))  # a ring reads into the engine's own memory


def reads_in_flight(device):
    return int(Path("/sys/block", Path(device).name, "inflight").read_text().split()[0])


def test_registering_a_sparse_memfd_allocates_none_of_it(host):
    memfd = lib.sealed_memfd(256 * MIB)
    host.cleanup.callback(os.close, memfd)
    lib.register_memfd(host.file(b"").fd, memfd, 256 * MIB)
    assert os.fstat(memfd).st_blocks == 0
