"""Runs of copies are read ahead, never give stale bytes, and give their GPU memory back."""

import errno
import os
import subprocess
import time
from itertools import cycle, product

import pytest
from harness import _library as lib
from harness._child import pause, say
from harness.commands import KIB, MIB
from harness.gpu import needs_double, needs_emulator, needs_one_runtime, require_hip
from harness.library import fails
from harness.mount import BUILD, wait_until


@pytest.mark.parametrize("where", ["mount", "elsewhere"])
def test_a_run_of_small_copies_takes_few_reads(hooked, scratch, kernel, where):
    def program(runtime, path):
        from preload._loader import KIB, MIB, Loader, map_file

        Loader(runtime).check_run(map_file(path) + 7, 40 * MIB - 7, 200 * KIB + 1)

    path = hooked.file(directory=scratch if where == "elsewhere" else None)
    hooked.run(program, path, wrapper=kernel)
    assert hooked.outcomes["read-ahead"] > 20 * MIB
    if where == "mount":
        assert 0 < hooked.bench.stats.reads < 50


def test_a_daemon_that_may_not_take_descriptors_still_fills_the_ring(hooked):
    def program(runtime, path, mountpoint):
        from preload._loader import MIB, Loader, map_file

        # Drop root after the import, since the new user may be unable to reach the checkout.
        os.setgroups([])
        os.setresgid(65534, 65534, 65534)
        os.setresuid(65534, 65534, 65534)
        lib.libc.prctl(4, 1, 0, 0, 0)  # dumpable, like a program that the user started
        Loader(runtime).check_run(map_file(path), 40 * MIB)
        return lib.stats(mountpoint).bytes_read

    denied = [BUILD / "tests/deny-syscall", "pidfd_getfd"]
    mount = hooked.bench.remount(wrapper=denied, user=65534)
    path = hooked.file()
    os.chown(mount.backing / path.name, 65534, 65534)
    moved = hooked.run(program, path, mount.path, wrapper=mount.namespace.prefix)
    assert moved >= hooked.outcomes["read-ahead"] > 20 * MIB


@pytest.mark.parametrize("pattern", ["backwards", "every other", "the same", "at random"])
def test_other_patterns_are_not_read_ahead_of(hooked, pattern):
    def program(runtime, path, offsets):
        from preload._loader import MIB, Loader, map_file

        loader, src = Loader(runtime), map_file(path)
        for offset in offsets:
            loader.check(src + offset * MIB, MIB)

    offsets = {
        "backwards": range(30, 0, -1),
        "every other": range(0, 40, 2),
        "the same": [3] * 20,
        "at random": [i * 17 % 40 for i in range(20)],
    }[pattern]
    hooked.run(program, hooked.file(), offsets)
    assert hooked.outcomes == {"read": len(offsets) * MIB}


def test_runs_in_many_files_at_once_read_little_in_vain(hooked):
    def program(runtime, paths):
        from preload._loader import MIB, Loader, map_file

        loader, sources = Loader(runtime), [map_file(path) for path in paths]
        for at in range(0, 24 * MIB, MIB // 2):
            for src in sources:
                loader.check(src + at, MIB // 2)

    hooked.run(program, [str(hooked.file(str(i), 24 * MIB)) for i in range(6)])
    assert hooked.bench.stats.bytes_read <= 2 * 6 * 24 * MIB


CHANGES = ["write", "direct write", "truncation", "new mapping", "old mapping", "private store"]
PLACES = ["mount", "behind", "nopassthrough", "tmpfs", "elsewhere"]


@pytest.mark.parametrize(
    ("runtime", "where", "change"),
    [
        *product(["cuda"], PLACES, CHANGES),
        # The runtime has no part in noticing a change, so each place and change once will do.
        *(("hip", where, change) for where, change in zip(cycle(PLACES), CHANGES)),
    ],
    indirect=["runtime"],
)
def test_a_change_during_a_run_is_seen(hooked, scratch, where, change):
    def program(runtime, path, target, change):
        from preload import _loader as do

        loader, src, at = do.Loader(runtime), do.map_file(path), 8 * do.MIB
        if change == "old mapping":
            # The page is dirty from here on, so that another store leaves no trace.
            old = do.map_file(target, shared=True)
            do.store(old + at, b"first")
        do.age()
        loader.check_run(src, 8 * do.MIB)
        if change == "write":
            do.overwrite(target, at, b"changed")
        elif change == "direct write":
            page = do.mmap.mmap(-1, 4096)
            page.write(b"changed")
            fd = os.open(target, os.O_WRONLY | os.O_DIRECT)
            os.pwrite(fd, page, at)
            os.close(fd)
        elif change == "truncation":
            os.truncate(target, at)
            do.overwrite(target, 24 * do.MIB - 1, b"!")
        elif change == "new mapping":
            new = do.map_file(target, shared=True)
            do.store(new + at, do.ctypes.string_at(new + at, 1) + b"changed")
        else:
            do.store((old if change == "old mapping" else src) + at, b"changed")
        loader.check_run(src + 8 * do.MIB, 4 * do.MIB)
        do.age()
        loader.check_run(src + 12 * do.MIB, 12 * do.MIB, do.MIB)

    if where == "tmpfs":
        scratch = scratch / "tmpfs"
        scratch.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "none", scratch], check=True)
    if where == "nopassthrough":
        hooked.bench.remount(where)
    path = hooked.file("file", 24 * MIB, scratch if where in ("elsewhere", "tmpfs") else None)
    target = hooked.bench.mount.backing / "file" if where == "behind" else path
    hooked.run(program, path, target, change)
    assert hooked.taken >= 12 * MIB
    assert bool(hooked.outcomes["read-ahead"]) == (where != "tmpfs" and change != "old mapping")


def test_the_stamp_vouches_only_for_a_file_without_writers(each_mount):
    def stamp(known=0):
        return lib.ioctl_on(path, "stamp", stamp=known).stamp

    def settled():
        try:
            return stamp()
        except OSError as error:
            assert error.errno == errno.EBUSY

    path = each_mount.create("file", b"data")
    first = wait_until(settled, "a stamp")
    assert stamp() == stamp(first) == first
    for side in (path, each_mount.backing / "file"):
        with open(side, "r+b", buffering=0) as writer:
            writer.write(b"more")
            time.sleep(0.05)
            with fails(errno.EBUSY):
                stamp(first)
        first, before = wait_until(settled, "a stamp"), first
        assert first != before
    with fails(errno.EISDIR):
        lib.ioctl_on(each_mount.path, "stamp")
    with fails(errno.EINVAL):
        lib.ioctl_on(path, "stamp", reserved=(1,))


def run_and_wait(runtime, path):
    """Keeps one run going, in small steps, until it is told to stop."""
    import select
    import sys

    from preload._loader import KIB, MIB, Loader, map_file

    loader, src = Loader(runtime, MIB), map_file(path)
    say(os.getpid())
    pause()
    while not select.select([sys.stdin], [], [], 0)[0]:
        loader.check_run(src, 40 * MIB, 256 * KIB)
    pause()
    pause()


@needs_double
@pytest.mark.parametrize("memory", [pytest.param(64 << 30, marks=needs_emulator), 400 * MIB])
def test_the_memory_is_bounded_and_goes_back_when_the_run_ends(hooked, memory):
    hooked.runtime.configure(memory=memory)
    child = hooked.start(run_and_wait, hooked.file())
    pid = child.next()
    own = hooked.runtime.counters(pid).allocated_bytes

    def held():
        """In whole MiB, since AMD's runtime takes a page for each of its queues."""
        return (hooked.runtime.counters(pid).allocated_bytes - own) // MIB * MIB

    child.resume()
    assert wait_until(held, "the ring") <= min(512 * MIB, memory // 4)
    child.resume()
    wait_until(lambda: not held() and not hooked.bench.stats.buffers, "the ring to go")
    child.resume()
    hooked.finish(child)


@needs_double
def test_the_memory_goes_back_when_others_fill_the_gpu(hooked):
    child = hooked.start(run_and_wait, hooked.file())
    pid = child.next()
    own = hooked.runtime.counters(pid).allocated_bytes
    child.resume()
    wait_until(lambda: hooked.runtime.counters(pid).allocated_bytes > own, "the ring")
    hooked.runtime.configure(memory=600 * MIB)
    wait_until(lambda: hooked.runtime.counters(pid).allocated_bytes < 256 * MIB, "it to shrink")
    child.resume()
    child.resume()
    hooked.finish(child)


@pytest.mark.parametrize("kind", ["device", "vmm"])
def test_the_program_can_have_all_of_the_gpu_during_a_run(hooked, scratch, kind):
    def program(runtime, path, kind):
        from preload._loader import MIB, Loader, map_file

        loader, src = Loader(runtime), map_file(path)
        before = runtime.free_memory()
        loader.check_run(src, 16 * MIB)
        assert runtime.free_memory() > before - 128 * MIB
        size = before // (2 * MIB) * (2 * MIB) - 200 * MIB
        if kind == "vmm" and runtime.name == "hip":
            runtime.create_piece(size)  # HIP 6.3 fills host memory for every address it reserves
        else:
            runtime.alloc(size, kind, piece=size)
        assert runtime.name == "cuda" or not runtime.last_error()
        loader.check_run(src + 16 * MIB, 16 * MIB)

    hooked.run(program, hooked.file(directory=scratch), kind)
    assert hooked.outcomes["read-ahead"] > 512 * KIB


@needs_one_runtime
def test_giving_back_disturbs_neither_a_capture_nor_a_held_stream(hooked):
    require_hip(hooked.runtime, (6, 0), "whose hipFree() lets other threads copy")

    def program(runtime, path):
        from preload._loader import MIB, Loader, ctypes, map_file

        loader, src, other = Loader(runtime), map_file(path), runtime.create_stream()
        loader.check_run(src, 12 * MIB, MIB)
        begin, fill, end = {
            "cuda": ("cuStreamBeginCapture_v2", "cuMemsetD8Async", "cuStreamEndCapture"),
            "hip": ("hipStreamBeginCapture", "hipMemsetAsync", "hipStreamEndCapture"),
        }[runtime.name]
        runtime.call(begin, other, 0)
        runtime.call(fill, loader.dst, 0, 1, other)
        time.sleep(0.6)
        runtime.call(end, other, ctypes.byref(ctypes.c_void_p()))

        loader.check_run(src + 12 * MIB, 12 * MIB, MIB)
        with runtime.gate(other) as gate:
            time.sleep(0.6)
            loader.check(src, 4096)
            assert not gate.is_open, "the copy has waited for the gate's watchdog"
            # While hipFree() waits for a stream, HIP 7.2 answers no question about it.
            assert runtime.name == "hip" or not runtime.is_idle(other)

    hooked.run(program, hooked.file())
    assert hooked.outcomes["read-ahead"]


@needs_double
@needs_emulator
def test_two_gpus_take_turns(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        loaders, src = [Loader(runtime, device=device) for device in (0, 1)], map_file(path)
        for i in range(40):
            runtime.current_device = i // 3 % 2
            loaders[i // 3 % 2].check(src + i * MIB, MIB)

    hooked.run(program, hooked.file())
    assert hooked.taken == 40 * MIB and hooked.outcomes["read-ahead"]
