"""Tight limits and restricted containers cost speed, and never a byte."""

import fcntl
import os
import resource
from pathlib import Path

import pytest
from faults._rig import DATA, descriptors
from harness import _library as lib
from harness._library import GIB, MIB
from harness.forked import ALICE, NOBODY, errno_of
from harness.library import drop_cache, settle
from harness.mount import wait_until

DENY = lib.BUILD / "tests/deny-syscall"
SPARE_USER = 61201  # runs nothing else, so that RLIMIT_NPROC counts its engine alone


def copy_three_times(runtime, path, limit=None):
    """Returns the bytes that the daemon moved in the last round."""
    size, mode = os.path.getsize(path), os.O_DIRECT
    source, target = lib.File(path, mode), lib.File(path + ".copy", os.O_WRONLY)
    buffers = [runtime.alloc(size) if runtime else lib.host_alloc(size) for _ in range(3)]
    if limit:
        resource.setrlimit(getattr(resource, limit[0]), (limit[1], limit[1]))
    for ptr in buffers:
        lib.call("buffer_register", ptr, size, 0)
        pieces = [(ptr + at, 4096, at) for at in range(0, size // 2, 4096)]
        assert (
            source.vector("readv", pieces[::2])[0] + source.vector("readv", pieces[1::2])[0]
            == size // 2
        )
        assert source.read(ptr + size // 2, size // 2, size // 2) == size // 2
        daemon = lib.report().daemon
    assert target.write(ptr, size) == size
    return daemon


def check_copy(bench, *args, **options):
    path, copy = bench.mount.create("file", DATA), bench.mount.create("file.copy")
    copy.chmod(0o666)
    daemon = bench.child(copy_three_times, path, *args, **options).result()
    assert copy.read_bytes() == DATA
    return daemon, [line for line in bench.mount.log.splitlines() if "serving" not in line]


@pytest.mark.parametrize(
    "wrapper, served, warning",
    [
        ([DENY, "io_uring_setup"], True, "io_uring is unavailable"),
        ([DENY, "pidfd_getfd"], False, "cannot take descriptor"),
        (["setpriv", "--bounding-set=-sys_ptrace"], False, "caller's descriptors"),
        (["setpriv", "--bounding-set=-setuid"], False, "cannot become user"),
        (["prlimit", "--nproc=1"], False, "cannot start a thread"),
        (["prlimit", "--nproc=4"], False, "run out of threads"),
        (["prlimit", "--nproc=8"], True, None),
        (["prlimit", "--memlock=0"], True, None),
        (["prlimit", "--nofile=64"], True, None),
    ],
    ids=lambda value: str(value[1]).strip("-") if isinstance(value, list) else "",
)
def test_a_confined_daemon_warns_once(host, wrapper, served, warning):
    host.remount(wrapper=wrapper)
    daemon, lines = check_copy(host, uid=SPARE_USER + os.getpid())
    assert bool(daemon) == served and len(lines) <= 1
    assert not warning or warning in lines[0]


def test_a_gpu_is_served_without_locked_memory(gpu):
    gpu.remount(wrapper=["prlimit", "--memlock=0", "--nofile=256"])
    daemon, lines = check_copy(gpu, uid=ALICE)
    assert daemon and len(lines) <= 1


@pytest.mark.parametrize(
    "limit", [("RLIMIT_NOFILE", 3), ("RLIMIT_NPROC", 0), ("RLIMIT_MEMLOCK", 0)]
)
def test_a_confined_client_gets_its_bytes(host, limit):
    check_copy(host, limit, uid=ALICE)


@pytest.fixture
def one_gibibyte(request):
    """The start of a command line that runs the rest in a new memory cgroup below this one."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        parent, limit = Path(f"/sys/fs/cgroup/memory{groups['memory']}"), "memory.limit_in_bytes"
    else:
        parent, limit = Path(f"/sys/fs/cgroup{groups.get('', '/')}"), "memory.max"
    group = parent / f"gpuiofs-{os.getpid()}"
    try:
        group.mkdir()
        request.addfinalizer(lambda: remove(group))
        (group / limit).write_text(str(GIB))
    except OSError as error:
        pytest.skip(f"needs a machine that delegates the memory controller: {error}")
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]


def remove(group):
    wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
    group.rmdir()


def test_twenty_gibibytes_are_read_within_one(one_gibibyte, gpu):
    """The budget is set too high on purpose. The file is sparse, with a mark in every piece."""
    gpu.remount("pin_budget=64G", wrapper=one_gibibyte)
    piece, file = 64 * MIB, gpu.file(b"", flags=lib.REQUIRE_DAEMON)
    marks = {at: DATA[at // piece :][:4096] for at in range(0, 20 * GIB, piece)}
    with open(file.backing, "wb") as sparse:
        for at, mark in marks.items():
            os.pwrite(sparse.fileno(), mark, at + piece - len(mark))
    buffer, pinned = gpu.buffer(piece), 0
    drop_cache(file.path)
    settle(file.backing)
    for at, mark in marks.items():
        # Reading a piece again pins it. Without eviction, these pieces would pass the limit.
        for _ in range(3 if at < 1.5 * GIB else 1):
            assert file.read(buffer.ptr, piece, at) == piece
        assert buffer.get(8192, piece - 8192) == bytes(4096) + mark
        pinned = max(pinned, gpu.engine.pinned_bytes)
    assert 0 < pinned < GIB and not gpu.stats.engine_failures


def read_again_and_again(runtime, path, size):
    piece, file = 32 << 20, lib.File(path, flags=lib.REQUIRE_DAEMON)
    ptr = runtime.alloc(piece)
    lib.call("buffer_register", ptr, piece, 0)
    for at in range(0, size, piece):
        for _ in range(3):
            assert file.read(ptr, piece, at) == piece


def test_two_users_together_leave_a_tenth_of_memory(one_gibibyte, gpu):
    """Either file fits by itself. Both users read the same one, so that nothing is killed."""
    mount, size = gpu.remount("pin_budget=64G", wrapper=one_gibibyte), 480 * MIB
    path = mount.create("file")
    os.truncate(mount.backing / "file", size)
    settle(mount.backing / "file")
    for uid in (ALICE, NOBODY):
        gpu.child(read_again_and_again, path, size, uid=uid).result()
    pinned = [engine.pinned_bytes for engine in lib.engines(path)]
    assert len(pinned) == 2 and min(pinned) > 0 and sum(pinned) <= 0.9 * GIB
    assert not gpu.stats.engine_failures


def test_a_buffer_is_released_even_if_memory_ran_out_at_its_close(host, scratch):
    preload, flag = lib.BUILD / "tests/libfail-calloc.so", scratch / "no-memory"
    mount = host.remount(env={"LD_PRELOAD": str(preload), "GPUIOFS_TEST_NO_MEMORY": str(flag)})
    memfd, fence = lib.sealed_memfd(MIB), os.memfd_create("fence")
    for own in (memfd, fence):
        host.cleanup.callback(os.close, own)
    with open(mount.create("file")) as file:
        lib.register_memfd(file.fileno(), memfd, MIB, flags=1, fence_fd=fence)
        flag.touch()
    wait_until(
        lambda: str(mount.backing / "file") not in descriptors(mount.pid).values(), "RELEASE"
    )
    assert errno_of(fcntl.flock, fence, fcntl.LOCK_EX | fcntl.LOCK_NB)
    flag.unlink()
    wait_until(
        lambda: not errno_of(fcntl.flock, fence, fcntl.LOCK_EX | fcntl.LOCK_NB),
        "the engine to let go",
    )


def test_the_default_budget_follows_the_cgroup(one_gibibyte, host):
    host.remount(wrapper=one_gibibyte)
    assert host.stats.pin_budget == GIB // 4
