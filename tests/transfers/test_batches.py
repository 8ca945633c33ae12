"""Many ranges of one file, and many files."""

import ctypes
import errno
import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import _library as lib
from harness._library import KIB, MIB, REQUIRE_DAEMON
from harness.gpu import needs_double, needs_emulator, require_hip
from harness.library import drop_cache, random_bytes

DATA = random_bytes(24 * MIB + 5)
NOBODY = 65534


def scattered(count, sizes, gap, seed=0):
    """(at, size, offset), in no order."""
    chance, at, ranges = random.Random(seed), 0, []
    for _ in range(count):
        size = chance.choice(sizes)
        ranges.append((at, size, chance.randrange(len(DATA) - size)))
        at += size + gap
    chance.shuffle(ranges)
    return ranges, at


SHAPES = {
    "packed": (1024, [4096], 0),
    "strided": (700, [1000], 24),
    "ragged": (300, [0, 1, 7, 5000, 300 * KIB], 1),
    "more than one list": (20_000, [100], 0),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("source", ["cached", "cold", "direct", "outside"])
def test_readv(bench, shape, source):
    ranges, span = scattered(*SHAPES[shape])
    file, buffer = bench.file(DATA, os.O_DIRECT if source == "direct" else 0), bench.buffer(span)
    if source in ("cold", "outside"):
        drop_cache(file.path)
    if source == "outside":
        file = bench.open(file.backing)
    sizes = [size for _, size, _ in ranges]
    got = file.vector("readv", [(buffer.ptr + at, *rest) for at, *rest in ranges])
    assert got == (sum(sizes), sizes)
    assert lib.report().daemon == (0 if source == "outside" else sum(sizes))
    buffer.expect(*((at, DATA[offset : offset + size]) for at, size, offset in ranges))


@pytest.mark.parametrize("mode", [0, os.O_DIRECT])
@pytest.mark.parametrize("size", [4096, 1001])
def test_writev(bench, mode, size):
    file, buffer = bench.file(b"", os.O_RDWR | mode), bench.buffer(600 * size)
    buffer.put(DATA[: 600 * size])
    places = random.Random(0).sample(range(900), 600)
    ranges = [(buffer.ptr + i * size, size, place * size) for i, place in enumerate(places)]
    assert file.vector("writev", ranges) == (600 * size, [size] * 600)
    expected = bytearray((max(places) + 1) * size)
    for i, place in enumerate(places):
        expected[place * size : (place + 1) * size] = DATA[i * size : (i + 1) * size]
    assert file.path.read_bytes() == expected


def test_one_call_fills_buffers_of_every_kind_and_a_bad_range_fails_alone(gpu):
    file = gpu.file(DATA)
    buffers = [
        gpu.buffer(MIB, kind) for kind in ("device", "device", "managed", "shared", "malloc")
    ]
    buffers += [gpu.buffer(MIB, kind, register=False) for kind in ("device", "pool", "malloc")]
    ranges = [(buffer.ptr, MIB, i) for i, buffer in enumerate(buffers)]
    ranges[1] = (buffers[1].ptr, MIB, len(DATA) - 10)
    bad = [(buffers[0].ptr + 1, MIB, 0), (buffers[0].ptr, 1, -1), (0, 1, 0)]
    total, results = file.vector("readv", ranges + bad)
    assert total == -errno.EFAULT
    assert results == [MIB, 10, *[MIB] * 6, -errno.EFAULT, -errno.EINVAL, -errno.EFAULT]
    for buffer, (_, size, offset) in zip(buffers, ranges, strict=True):
        buffer.expect((0, DATA[offset : offset + size]))
    assert file.vector("readv", []) == (0, [])
    assert file.vector("readv", ranges[:1], 4) == (-errno.EINVAL, [-errno.EINVAL])


@pytest.mark.parametrize("kind", ["device", "pool", "managed"])
def test_no_copy_spans_two_allocations(gpu, kind):
    file = gpu.open(gpu.file(DATA).backing)
    ptrs = [gpu.runtime.alloc(4096, kind) for _ in range(8)]
    assert file.vector("readv", [(ptr, 4096, i) for i, ptr in enumerate(ptrs)])[0] == 8 * 4096
    assert [gpu.runtime.download(ptr, 4096) for ptr in ptrs] == [DATA[i:][:4096] for i in range(8)]


@needs_double
@needs_emulator
@pytest.mark.parametrize("shape", ["packed", "strided"])
def test_small_pieces_are_packed_into_few_copies(gpu, shape):
    if shape == "strided":
        require_hip(gpu.runtime, (6, 0), "for 2D copies by the copy engine")
    ranges, span = scattered(*SHAPES[shape])
    file, buffer = gpu.file(DATA), gpu.buffer(span)
    file.vector("readv", [(buffer.ptr + at, *rest) for at, *rest in ranges])
    seen = gpu.runtime.counters(gpu.engine.pid)
    assert 0 < seen.copies <= len(ranges) // 20 and seen.stalls == 0


def without_io_uring(path, ranges, span):
    ptr = lib.host_alloc(span)
    total, _ = lib.File(path, os.O_DIRECT).vector("readv", [(ptr + a, *r) for a, *r in ranges])
    return total, lib.report().reasons, ctypes.string_at(ptr, span)


def test_threads_stand_in_where_io_uring_is_forbidden(host):
    forbid = [str(lib.BUILD / "tests/deny-syscall"), "io_uring_setup"]
    host.remount(wrapper=forbid)
    ranges, span = scattered(*SHAPES["packed"])
    file = host.file(DATA)
    for path in (file.path, file.backing):
        total, reasons, data = host.child(
            without_io_uring, path, ranges, span, prefix=forbid
        ).result()
        assert total == span and "no-io-uring" in reasons
        assert data == b"".join(DATA[offset : offset + size] for _, size, offset in sorted(ranges))
    assert host.mount.log.count("io_uring is unavailable") == 1


@pytest.mark.parametrize("where", ["path", "backing"])
@pytest.mark.parametrize("sizes", [[56 * KIB], [0, 1, 999, 70 * KIB]], ids=["equal", "ragged"])
def test_read_files(bench, where, sizes):
    slot, files = 60 * KIB, [DATA[i : i + sizes[i % len(sizes)]] for i in range(500)]
    for i, data in enumerate(files):
        bench.mount.create(f"{i % 7}/{i}", data)
    buffer = bench.buffer(len(files) * slot)
    wanted = [(f"{i % 7}/{i}", buffer.ptr + i * slot, slot, 0) for i in range(len(files))]
    count, results = lib.read_files(getattr(bench.mount, where), wanted)
    assert count == len(files)
    assert results == [(min(len(data), slot), len(data)) for data in files]
    assert lib.report().daemon == (lib.report().done if where == "path" else 0)
    buffer.expect(*((i * slot, data[:slot]) for i, data in enumerate(files)))


def samples(bench, count, size):
    """Files, and the requests that put them end to end in a buffer."""
    buffer = bench.buffer(count * size)
    for i in range(count):
        bench.mount.create(f"samples/{i}", DATA[i * size : (i + 1) * size])
    return buffer, [(f"samples/{i}", buffer.ptr + i * size, size, 0) for i in range(count)]


@needs_double
@needs_emulator
@pytest.mark.parametrize("count, size", [(256, 56 * KIB), (3000, 100)])
def test_cached_files_share_copies_and_stages_whichever_thread_read_them(gpu, count, size):
    gpu.remount(env={"GPUIOFS_TEST_PROCESSORS": "16"})
    buffer, wanted = samples(gpu, count, size)
    assert lib.read_files(gpu.mount.path, wanted) == (count, [(size, size)] * count)
    assert 0 < gpu.runtime.counters(gpu.engine.pid).copies <= count // 8
    assert gpu.engine.staging_bytes < count * size + 4 * MIB
    buffer.expect((0, DATA[: count * size]))


@pytest.mark.parametrize("cold_step", [30, 2])
def test_cold_long_and_bad_files_may_lie_among_cached_ones(gpu, cold_step):
    size = 20 * KIB
    buffer, wanted = samples(gpu, 200, size)
    long = gpu.mount.create("long", DATA[100 * size : 120 * size])
    os.mkfifo(long.with_name("fifo"))
    for name, *_ in wanted[3::cold_step]:
        drop_cache(gpu.mount.path / name)
    wanted[100:120] = [("long", wanted[100][1], 20 * size, 0)]
    wanted[50:52] = [("missing", *wanted[50][1:]), ("fifo", *wanted[51][1:])]
    count, results = lib.read_files(gpu.mount.path, wanted, REQUIRE_DAEMON)
    expected = [room for _, _, room, _ in wanted]
    expected[50:52] = -errno.ENOENT, -errno.EINVAL
    assert (count, [result for result, _ in results]) == (len(wanted) - 2, expected)
    assert lib.report().routes == {"bounce": 198 * size}
    buffer.expect((0, DATA[: 50 * size]), (52 * size, DATA[52 * size : 200 * size]))


def test_batches_of_files_run_side_by_side_within_the_bounce_pool(gpu):
    count, size = 96, 256 * KIB
    first, wanted = samples(gpu, count, size)
    buffers = [first, *(gpu.buffer(first.size) for _ in range(11))]

    def read(buffer):
        mine = [(name, ptr - first.ptr + buffer.ptr, *rest) for name, ptr, *rest in wanted]
        return lib.read_files(gpu.mount.path, mine, REQUIRE_DAEMON)[0]

    with ThreadPoolExecutor(len(buffers)) as pool:
        assert list(pool.map(read, buffers)) == [count] * len(buffers)
    for buffer in buffers:
        buffer.expect((0, DATA[: count * size]))
    assert gpu.engine.staging_bytes <= 256 * MIB


def test_read_files_takes_large_files_offsets_and_mere_sizes(bench):
    bench.mount.create("large", DATA)
    buffer = bench.buffer(len(DATA) + 5 * MIB)
    wanted = [("large", buffer.ptr, 5 * MIB - 1, 3), ("large", buffer.ptr + 5 * MIB, len(DATA), 9)]
    wanted += [("large", buffer.ptr, 0, 0), ("large", buffer.ptr, 10, len(DATA))]
    count, results = lib.read_files(bench.mount.path, wanted, REQUIRE_DAEMON)
    assert count == 4 and results == [(n, len(DATA)) for n in (5 * MIB - 1, len(DATA) - 9, 0, 0)]
    buffer.expect((0, DATA[3 : 5 * MIB + 2]), (5 * MIB, DATA[9:]))


def read_side_by_side(directory, size):
    ptr = lib.host_alloc(4 * size)
    # The empty entries in between put each large read on another thread.
    wanted = [("large", ptr + i * size, n, 0) for i in range(4) for n in (size, 0, 0)]
    counts = [lib.read_files(directory, wanted, lib.REQUIRE_DAEMON)[0] for _ in range(8)]
    return counts, {ctypes.string_at(ptr + i * size - 9, 9) for i in range(1, 5)}


def test_large_files_of_another_owner_are_read_side_by_side(host):
    size = 32 * MIB
    host.mount.create("large", DATA[:9].rjust(size))
    child = host.child(read_side_by_side, host.mount.path, size, uid=NOBODY)
    assert child.result() == ([12] * 8, {DATA[:9]})
    assert host.stats.engine_failures == 0


def test_a_bad_name_fails_alone_and_the_library_opens_what_the_daemon_will_not(host):
    backing, directory = host.mount.backing, host.mount.create("in/good", b"good").parent
    host.mount.create("up", b"up")
    (backing / "in/link").symlink_to("../up")
    (backing / "in/near").symlink_to("good")
    (backing / "in/sub").mkdir()
    os.mkfifo(backing / "in/fifo")
    cases = {
        "good": 4, "near": 4, "link": 2, "../up": 2, str(host.mount.path / "up"): 2,
        "missing": -errno.ENOENT, "": -errno.ENOENT, "sub": -errno.EISDIR, "fifo": -errno.EINVAL,
        "/dev/zero": -errno.EINVAL, "x" * 5000: -errno.ENAMETOOLONG, None: -errno.EINVAL,
    }  # fmt: skip
    buffer = host.buffer(KIB)
    wanted = [(name, buffer.ptr + 8 * i, 8, 0) for i, name in enumerate(cases)]
    count, results = lib.read_files(directory, wanted)
    assert (count, [result for result, _ in results]) == (5, list(cases.values()))
    assert lib.report().daemon == 8
    buffer.expect((0, b"good"), (8, b"good"), (16, b"up"), (24, b"up"), (32, b"up"))

    count, results = lib.read_files(directory, wanted[:9], REQUIRE_DAEMON)
    expected = [4, 4, *[-errno.EOPNOTSUPP] * 3, *list(cases.values())[5:9]]
    assert [result for result, _ in results] == expected
    assert lib.read_files(directory / "good", wanted)[0] == -errno.ENOTDIR


@pytest.mark.parametrize("flags", [0, REQUIRE_DAEMON])
@pytest.mark.parametrize("skew", range(3))
def test_a_long_name_leaves_room_for_the_cause(host, flags, skew):
    name, buffer = "x" * skew + "/".join(["\u6f22" * 80] * 10) + "x" * skew, host.buffer(8)
    _, results = lib.read_files(host.mount.path, [(name, buffer.ptr, 8, 0)], flags)
    assert results[0][0] == -errno.ENOENT
    message = lib.raw.gpuiofs_last_error().decode()
    assert message.startswith(f"cannot open {name[:9]}") and "..." in message
    assert message.endswith(f"{name[-9:]}: No such file or directory")


def read_secrets(directory):
    ptr = lib.host_alloc(100)
    _, results = lib.read_files(directory, [(n, ptr, 100, 0) for n in ("all", "group", "root")])
    return [result for result, _ in results], lib.report().daemon


def test_names_open_with_the_callers_own_groups(host):
    for name, mode in (("all", 0o644), ("group", 0o640), ("root", 0o600)):
        os.chown(host.mount.create(name, b"data"), 0, 777 if name == "group" else 0)
        os.chmod(host.mount.path / name, mode)
    member = host.child(read_secrets, host.mount.path, uid=NOBODY, groups=[777]).result()
    assert member == ([4, 4, -errno.EACCES], 8)
    outsider = host.child(read_secrets, host.mount.path, uid=NOBODY).result()
    assert outsider == ([4, -errno.EACCES, -errno.EACCES], 0)


def test_a_mount_option_keeps_the_daemon_from_opening_names(host):
    host.remount("noread_files").create("file", b"data")
    buffer = host.buffer(4)
    assert lib.read_files(host.mount.path, [("file", buffer.ptr, 4, 0)]) == (1, [(4, 4)])
    assert lib.report().daemon == 0
    buffer.expect((0, b"data"))


@pytest.mark.parametrize("mode", [0, os.O_DIRECT])
def test_a_range_does_not_fail_for_its_neighbours(host, mode):
    size = 256 * KIB
    file, memory = host.open(host.file(DATA[: 5 * size]).backing, mode), mmap.mmap(-1, 5 * size)
    ptr = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for bad in (1, 3):
        assert lib.libc.mprotect(ctypes.c_void_p(ptr + bad * size), size, 0) == 0
    _, results = file.vector("readv", [(ptr + i * size, size, i * size) for i in range(5)])
    assert results == [size, -errno.EFAULT, size, -errno.EFAULT, size]
    for at in range(0, 5 * size, 2 * size):
        assert memory[at : at + size] == DATA[at : at + size]
