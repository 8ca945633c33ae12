"""The pagecache route: when it is taken, its budget, and that no block is ever stale."""

import mmap
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import _library as lib
from harness._library import MIB
from harness.gpu import needs_double, needs_emulator, require_pin
from harness.library import drop_cache, random_bytes, settle
from harness.mount import wait_until

BLOCK = 32 * MIB
DATA = random_bytes(3 * BLOCK + 9 * MIB + 5)
NOBODY = 65534
FEW = {"GPUIOFS_TEST_PROCESSORS": "0"}  # so that pinning is never put off
MANY = {"GPUIOFS_TEST_PROCESSORS": "16"}
SEVERAL = {"GPUIOFS_TEST_PROCESSORS": "13"}  # too few to fill the link alone, however quick


@pytest.fixture
def make_mount(make_mount, runtime):
    """Forces pin=pages. By default an engine makes copies on HIP, and where pinning pages fails."""
    require_pin(runtime, "pages")
    return lambda options="", *args, **more: make_mount(f"pin=pages,{options}", *args, **more)


def cached_file(gpu, data=DATA):
    file = gpu.file(data)
    gpu.make_pinnable(file)
    return file


def cold_file(gpu, data=DATA):
    file = gpu.file(data)
    settle(file.backing)
    drop_cache(file.path)
    return file


def read_until_pinned(file, buffer, size):
    """The first reads may bounce, so this tries several times."""
    for _ in range(6):
        assert file.read(buffer.ptr, size) == size
        if lib.report().routes == {"pagecache": size}:
            return
    pytest.fail(f"never wholly pinned: {lib.report()}")


def test_cached_reads_need_no_cpu_copy_at_any_offset(gpu):
    file, buffer = cached_file(gpu), gpu.buffer(len(DATA) + 8)
    read_until_pinned(file, buffer, len(DATA))
    for at, offset in ((0, 0), (1, 8), (8, 4095), (3, BLOCK - 70_000)):
        buffer.clear()
        assert file.read(buffer.ptr + at, len(DATA), offset) == len(DATA) - offset
        assert lib.report().routes == {"pagecache": len(DATA) - offset}
        buffer.expect((at, DATA[offset:]))
    assert len(DATA) <= gpu.engine.pinned_bytes < len(DATA) + 4096

    other = gpu.open(file.path, os.O_RDONLY | os.O_DIRECT)
    other.read(buffer.ptr, MIB)
    assert lib.report().routes == {"pagecache": MIB}


def test_a_sliver_of_a_block_is_bounced(gpu):
    file, buffer = cached_file(gpu), gpu.buffer(len(DATA))
    read_until_pinned(file, buffer, len(DATA))
    buffer.clear()
    file.read(buffer.ptr, MIB, BLOCK - 1)
    assert lib.report().routes == {"bounce": 1, "pagecache": MIB - 1}
    buffer.expect((0, DATA[BLOCK - 1 :][:MIB]))


@pytest.mark.page_cache
def test_a_cold_file_is_bounced_and_then_cached_unless_direct(gpu):
    file, buffer = cold_file(gpu), gpu.buffer(len(DATA))
    direct = gpu.open(file.path, os.O_RDONLY | os.O_DIRECT)
    for source in (direct, direct, file):
        buffer.clear()
        source.read(buffer.ptr, len(DATA))
        assert lib.report().routes == {"bounce": len(DATA)}
        assert "not-cached" in lib.report().reasons
        buffer.expect((0, DATA))
    read_until_pinned(file, buffer, len(DATA))


def cold_then_cached(runtime, path, size):
    """The machine may reclaim a page between two reads, so the second has several tries."""
    ptr, file, seen = runtime.alloc(size), lib.File(path), []
    lib.call("buffer_register", ptr, size, 0)
    while len(seen) < 2 or (len(seen) < 7 and "not-cached" in seen[-1].reasons):
        file.read(ptr, size)
        seen.append(lib.report())
    return (seen[0], seen[-1]), runtime.download(ptr, size)


@pytest.mark.page_cache
def test_a_user_who_does_not_own_the_file_gets_the_same_routes(gpu):
    gpu.remount(env=FEW)
    file = cold_file(gpu, DATA[: 2 * BLOCK])
    (cold, cached), data = gpu.child(cold_then_cached, file.path, 2 * BLOCK, uid=NOBODY).result()
    assert data == DATA[: 2 * BLOCK]
    assert cold.routes == {"bounce": 2 * BLOCK} and "not-cached" in cold.reasons
    assert cached.routes == {"pagecache": 2 * BLOCK}


def test_an_unprivileged_daemon_probes_what_is_cached(gpu):
    mount = gpu.remount(env=FEW, user=NOBODY)
    backing = mount.backing / "file"
    backing.write_bytes(DATA[: 2 * BLOCK])
    settle(backing)
    with open(backing) as cold:
        os.fsync(cold.fileno())
        os.posix_fadvise(cold.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    child = gpu.child(
        cold_then_cached, mount.path / "file", 2 * BLOCK, uid=NOBODY, prefix=mount.namespace.prefix
    )
    (cold, cached), data = child.result()
    assert data == DATA[: 2 * BLOCK]
    assert cold.routes == {"bounce": 2 * BLOCK} and cold.daemon == 2 * BLOCK
    assert cached.routes == {"pagecache": 2 * BLOCK}


def write_directly(path, data):
    with mmap.mmap(-1, len(data)) as aligned:
        aligned.write(data)
        fd = os.open(path, os.O_WRONLY | os.O_DIRECT)
        os.pwrite(fd, aligned, 0)
        os.close(fd)


def punch(path, _):
    subprocess.run(["fallocate", "--punch-hole", "--length", "4MiB", path], check=True)


def rewrite(path, data):
    path.write_bytes(data * 4)


@pytest.mark.parametrize("side", ["path", "backing"])
def test_no_change_leaves_a_stale_block(gpu, side):
    size, buffer = 16 * MIB, gpu.buffer(16 * MIB)
    changes = (write_directly, punch, rewrite)
    files = [gpu.file(DATA[:size], name=change.__name__) for change in changes]
    for change, file in zip(changes, files, strict=True):
        settle(file.backing)
        read_until_pinned(file, buffer, size)
        change(getattr(file, side), random_bytes(4 * MIB))
        assert file.read(buffer.ptr, size) == size
        assert "file-changing" in lib.report().reasons
        buffer.expect((0, file.backing.read_bytes()))
    assert gpu.engine.pinned_bytes == 0


def test_a_file_open_for_writing_has_no_blocks(gpu):
    file, buffer = cached_file(gpu, DATA[:BLOCK]), gpu.buffer(BLOCK)
    read_until_pinned(file, buffer, BLOCK)
    with open(file.path, "r+b"):
        file.read(buffer.ptr, BLOCK)
        assert lib.report().routes == {"bounce": BLOCK}
        assert "file-changing" in lib.report().reasons
        assert gpu.engine.pinned_bytes == 0


def test_deleting_or_evicting_a_file_frees_its_blocks(gpu):
    file, buffer = cached_file(gpu, DATA[:BLOCK]), gpu.buffer(BLOCK)
    read_until_pinned(file, buffer, BLOCK)
    lib.call("evict", file.handle, 0)
    assert gpu.engine.pinned_bytes == 0
    read_until_pinned(file, buffer, BLOCK)
    file.backing.unlink()
    wait_until(lambda: not gpu.engine.pinned_bytes, "the blocks to go")


@pytest.mark.parametrize("budget", [0, 64])
def test_the_budget_holds(gpu, budget):
    gpu.remount(f"pin_budget={budget}M", FEW)
    file, buffer = cached_file(gpu), gpu.buffer(len(DATA))
    for _ in range(2):
        buffer.clear()
        file.read(buffer.ptr, len(DATA))
        assert gpu.engine.pinned_bytes <= budget * MIB
        buffer.expect((0, DATA))
    assert ("pagecache" if budget else "bounce") in lib.report().routes
    assert ("pin-budget" in lib.report().reasons) == (not budget)


def test_users_share_the_mounts_budget(gpu):
    gpu.remount("pin_budget=64M", FEW)
    file, buffer = cached_file(gpu, DATA[: 2 * BLOCK]), gpu.buffer(2 * BLOCK)
    read_until_pinned(file, buffer, 2 * BLOCK)
    gpu.child(cold_then_cached, file.path, 2 * BLOCK, uid=NOBODY).result()
    assert [engine.pinned_bytes for engine in lib.engines(file.path)] == [BLOCK, BLOCK]


@needs_double
def test_the_least_recently_used_block_goes_first(gpu):
    gpu.remount("pin_budget=64M", FEW)
    file, buffer = cached_file(gpu), gpu.buffer(BLOCK)

    def pins_to_read(*blocks):
        before = gpu.runtime.counters(gpu.engine.pid).pins_made
        for block in blocks:
            file.read(buffer.ptr, BLOCK, block * BLOCK)
        return gpu.runtime.counters(gpu.engine.pid).pins_made - before

    file.read(buffer.ptr, BLOCK)
    assert pins_to_read(1, 0, 2) == 2
    assert pins_to_read(0, 2) == 0
    assert pins_to_read(1) == 1


@needs_double
def test_a_runtime_that_will_not_pin_costs_only_speed(gpu):
    gpu.remount(env=FEW)
    gpu.runtime.configure(read_only_pins=0)
    file, buffer = cached_file(gpu), gpu.buffer(len(DATA))
    for _ in range(2):
        file.read(buffer.ptr, len(DATA))
    assert lib.report().routes == {"bounce": len(DATA)} and "pin-failed" in lib.report().reasons
    buffer.expect((0, DATA))
    assert gpu.mount.log.count("take the bounce route") == 1


def test_with_processors_to_spare_a_first_read_is_pinned_afterwards(gpu):
    gpu.remount(env=MANY)
    file, buffer = cached_file(gpu), gpu.buffer(len(DATA))
    file.read(buffer.ptr, len(DATA))
    assert lib.report().routes == {"bounce": len(DATA)} and "pin-deferred" in lib.report().reasons
    buffer.expect((0, DATA))
    wait_until(lambda: gpu.engine.pinned_bytes >= len(DATA), "the blocks to be pinned")
    buffer.clear()
    file.read(buffer.ptr, len(DATA))
    assert lib.report().routes == {"pagecache": len(DATA)}
    buffer.expect((0, DATA))


def long_read(gpu, options="", copies=3):
    """A file that is long enough for threads to share its first read, and a buffer for it."""
    gpu.remount(options, SEVERAL)
    data = DATA * copies
    file, buffer = cached_file(gpu, data), gpu.buffer(len(data))
    return file, buffer, data


def test_a_long_first_read_is_shared_between_pinning_and_threads(gpu):
    file, buffer, data = long_read(gpu)
    assert file.read(buffer.ptr + 1, len(data) - 1, 9) == len(data) - 9
    report = lib.report()
    assert report.routes.keys() == {"pagecache", "bounce"} and "pin-deferred" in report.reasons
    assert sum(report.routes.values()) == len(data) - 9
    buffer.expect((1, data[9:]))
    wait_until(lambda: gpu.engine.pinned_bytes >= len(data), "the rest to be pinned")


def test_a_long_first_read_drops_no_block_to_make_room(gpu):
    file, buffer, data = long_read(gpu, "pin_budget=64M")
    assert file.read(buffer.ptr, len(data)) == len(data)
    assert lib.report().routes.get("pagecache") == 2 * BLOCK, lib.report()
    buffer.expect((0, data))


def test_a_long_first_read_with_gaps_is_left_to_the_threads(gpu):
    file, buffer, data = long_read(gpu, copies=4)
    starts = range(0, len(data) - MIB, MIB + MIB // 2)
    ranges = [(buffer.ptr + start, MIB, start) for start in starts]
    assert file.vector("readv", ranges)[0] == len(ranges) * MIB > 256 * MIB
    assert lib.report().routes.keys() == {"bounce"}
    buffer.expect(*((start, data[start : start + MIB]) for start in starts))


@needs_double
def test_what_the_threads_of_a_first_read_find_missing_is_read_again(gpu):
    """The engine stalls in pinning the first staging buffer, after it has looked at the file."""
    file, buffer, data = long_read(gpu)
    with ThreadPoolExecutor() as pool, gpu.runtime.inject("pin", "hang") as fault:
        read = pool.submit(file.read, buffer.ptr, len(data))
        fault.wait()
        os.truncate(file.backing, 9 * MIB + 1)
    assert read.result() == 9 * MIB + 1
    buffer.expect((0, data[: 9 * MIB + 1]))


@needs_double
@pytest.mark.parametrize("nth", [1, 12])
def test_a_copy_that_fails_in_a_long_first_read_is_made_again(gpu, nth):
    file, buffer, data = long_read(gpu)
    with gpu.runtime.inject("dma", code=700, nth=nth) as fault:
        assert file.read(buffer.ptr, len(data)) == len(data) and fault.fired
    assert gpu.stats.engine_failures == 1
    buffer.expect((0, data))


@needs_double
@needs_emulator
def test_the_engine_keeps_to_the_copy_engine_and_to_one_gpu(gpu):
    file, buffer = gpu.file(DATA[:MIB], flags=lib.REQUIRE_DAEMON), gpu.buffer(MIB, device=1)
    for size in (2, 3, 4096, 24575, 24576, 24577, MIB):
        file.read(buffer.ptr, size)
    buffer.expect((0, DATA[:MIB]))
    seen = gpu.runtime.counters(gpu.engine.pid)
    assert seen.copies and (seen.stalls, seen.kernels) == (0, 0)
    assert gpu.runtime.real or (seen.contexts, seen.pageable_copies) == (1, 0)
