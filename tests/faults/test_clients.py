"""Clients that are killed, interrupted, forked or ended in the middle of a transfer."""

import ctypes
import errno
import mmap
import os
import resource
import signal
import threading
import time

import pytest
from faults._rig import (
    ALONE,
    DATA,
    PATIENCE,
    SIZE,
    PausedRead,
    descriptors,
    on_hardware,
    start,
)
from harness import _library as lib
from harness._child import pause, say
from harness._library import MIB, REQUIRE_DAEMON
from harness.gpu import needs_double
from harness.mount import wait_until


def breed_victims(path, name, size, repeats, count):
    """Forks clients, which say when they have begun, and kills each when told."""
    from harness._runtime import attach

    ranges = lib.array(lib.Range, [(0, size, 0)] * repeats)
    for _ in range(count):
        begun, tell = os.pipe()
        if not (pid := os.fork()):
            ptr = attach(name).alloc(size) if name else lib.host_alloc(size)
            lib.call("buffer_register", ptr, size, 0)
            file = lib.File(path, flags=lib.REQUIRE_DAEMON)
            for each in ranges:
                each.ptr = ptr
            lib.call("readv", file.handle, ranges, 2, 0)
            os.write(tell, b"1")
            lib.call("readv", file.handle, ranges, repeats, 0)
            os._exit(0)
        os.close(tell)
        say(os.read(begun, 1))
        os.close(begun)
        pause()
        os.kill(pid, signal.SIGKILL)
        say(os.waitpid(pid, 0)[1])


def holdings(bench):
    """What the daemon and the engine hold. Pools that grow to a fixed size are left out."""
    engine = bench.engine
    with open(f"/proc/{engine.pid}/maps") as maps:
        shared = sum("/memfd:gpuiofs" in line for line in maps)
    held = {
        "daemon": len(descriptors(bench.mount.pid)),
        "engine": sum(
            name.startswith(("/memfd:", str(bench.mount.backing)))
            for name in descriptors(engine.pid).values()
        ),
        "mappings": shared,
        "requests": engine.requests,
        "buffers": engine.buffers,
        "pinned": engine.pinned_bytes,
    }
    if bench.runtime and not on_hardware(bench):
        counters = bench.runtime.counters(engine.pid)
        # AMD's runtime takes a page for each of its queues, whenever it needs another.
        unit = MIB if bench.runtime.real else 1
        held["gpu"] = counters.imports, counters.allocated_bytes // unit
    return held


def test_killed_clients_die_at_once_and_leave_nothing(bench):
    """$GPUIOFS_TEST_KILLS sets their number. On hardware each takes most of a second to start."""
    hardware = on_hardware(bench)
    name = bench.runtime and bench.runtime.name
    usual = 8 if name and bench.runtime.real else 40 if name == "hip" else 200
    kills = int(os.environ.get("GPUIOFS_TEST_KILLS", usual))
    size, repeats = (8 * SIZE, 4000) if hardware else (MIB, 4000)
    data = (DATA * 8)[:size]
    file, buffer = bench.file(data, flags=REQUIRE_DAEMON), bench.buffer(size)
    if bench.runtime:
        bench.make_pinnable(file)
    for _ in range(3):
        file.read(buffer.ptr, size)
    assert not bench.runtime or wait_until(lambda: bench.engine.pinned_bytes == size, "a block")
    before, free = holdings(bench), hardware and bench.runtime.free_memory()

    breeder = bench.child(breed_victims, file.path, name, size, repeats, kills)
    for _ in range(kills):
        assert breeder.next() == b"1"
        read = bench.stats.bytes_read
        wait_until(lambda: bench.engine.requests, "the transfer")
        breeder.resume()
        assert breeder.next() == signal.SIGKILL
        assert bench.stats.bytes_read - read < size * repeats

    wait_until(lambda: holdings(bench) == before, f"a return to {before}", timeout=10)
    if hardware and ALONE:
        wait_until(lambda: bench.runtime.free_memory() > free - 2 * size, "GPU memory", 10)
    buffer.clear()
    assert file.read(buffer.ptr, size) == size and not bench.stats.engine_failures
    buffer.expect((0, data))


def end_in_mid_transfer(runtime, path, how):
    size, libc = 8 << 20, ctypes.CDLL(None)
    ptr = runtime.alloc(size) if runtime else lib.host_alloc(size)
    lib.call("buffer_register", ptr, size, 0)
    file = lib.File(path, flags=lib.REQUIRE_DAEMON)
    file.vector("readv", [(ptr, size, 0)] * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ranges = [(ptr, size, 0)] * 50_000
    threading.Thread(target=file.vector, args=("readv", ranges), daemon=True).start()
    say("begun")
    pause()
    if how == "exec":
        os.execvp("cat", ["cat"])
    elif how == "orphan" and not os.fork():
        os.read(0, 1)
    elif how.startswith("SIG"):
        signal.signal(signal.Signals[how], signal.SIG_DFL)
        os.kill(os.getpid(), signal.Signals[how])
        time.sleep(60)
    (libc.exit if how == "exit" else libc._exit)(0)


def check_end(bench, how):
    child = bench.child(end_in_mid_transfer, bench.mount.create("file", DATA), how)
    assert child.next() == "begun"
    wait_until(lambda: bench.engine.requests, "the transfer")
    child.resume()
    wait_until(lambda: not bench.stats.buffers and not bench.engine.requests, "the end")
    assert bench.stats.bytes_read < 50_000 * SIZE and not bench.stats.engine_failures
    if how == "exec":
        assert child.process.poll() is None
    else:
        status = -signal.Signals[how] if how.startswith("SIG") else 0
        assert child.process.wait(PATIENCE) == status


@pytest.mark.parametrize(
    "how", ["exit", "_exit", "exec", "orphan", "SIGTERM", "SIGINT", "SIGABRT", "SIGSEGV"]
)
def test_every_way_to_end_stops_the_transfer_and_the_registration(host, how):
    check_end(host, how)


@pytest.mark.parametrize("how", ["exit", "exec"])
def test_a_gpu_client_may_end_so_too(gpu, how):
    check_end(gpu, how)


def move_under_signals(runtime, path):
    size = os.path.getsize(path)
    ptr = runtime.alloc(size) if runtime else lib.host_alloc(size)
    lib.call("buffer_register", ptr, size, 0)
    source = lib.File(path, flags=lib.REQUIRE_DAEMON)
    target = lib.File(path + ".copy", os.O_WRONLY | os.O_CREAT, lib.REQUIRE_DAEMON)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    half = size // 2
    pieces = [(ptr + at, 1 << 20, at) for at in range(half, size, 1 << 20)]
    moved = [source.read(ptr, half), source.vector("readv", pieces)[0]]
    moved += [target.write(ptr, half), target.vector("writev", pieces)[0]]
    signal.setitimer(signal.ITIMER_REAL, 0)
    return moved


def test_a_storm_of_signals_changes_no_result(bench):
    data = b"".join(DATA[i:] + DATA[:i] for i in range(8))
    path = bench.mount.create("file", data)
    assert bench.child(move_under_signals, path).result() == [len(data) // 2] * 4
    assert path.with_suffix(".copy").read_bytes() == data
    assert bench.stats.reads + bench.stats.writes > 4, "no call was interrupted"


def interrupt_a_raw_read(path):
    size, fd = os.path.getsize(path), os.open(path, os.O_RDONLY)
    memfd = lib.sealed_memfd(size)
    memory, buffer = mmap.mmap(memfd, size), lib.register_memfd(fd, memfd, size)
    signal.signal(signal.SIGALRM, lambda *_: None)
    for _ in range(20):
        memory[::4096] = b"\1" * (size // 4096)
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        try:
            lib.ioctl(fd, "read", buffer_id=buffer, size=size)
        except OSError as error:
            pages, done = memory[::4096], error.argument.status.done // 4096
            time.sleep(0.1)
            return error.errno, any(pages[:done]), any(pages), pages == memory[::4096]


def test_an_interrupted_ioctl_says_how_far_it_got_and_goes_no_further(host):
    path = host.mount.create("file")
    os.truncate(path, 256 * MIB)
    assert host.child(interrupt_a_raw_read, path).result() == (errno.EINTR, False, True, True)


def read_while_cancelled(path):
    size, libc = os.path.getsize(path), ctypes.CDLL(None)
    file, memory = lib.File(path), ctypes.create_string_buffer(size)
    libc.pthread_cancel(ctypes.c_ulong(threading.get_ident()))
    result = lib.status("read", file.handle, memory, size, 0)
    libc.pthread_setcancelstate(1, None)
    return result, memory.raw


def test_a_cancelled_thread_finishes_its_transfer_first(host):
    assert host.child(read_while_cancelled, host.mount.create("file", DATA)).result() == (
        SIZE,
        DATA,
    )


def fork_in_mid_transfer(path):
    size = os.path.getsize(path)
    file, ptr = lib.File(path, flags=lib.REQUIRE_DAEMON), lib.host_alloc(size)
    results, ending = set(), threading.Event()

    def read():
        while not ending.is_set() or not results:
            results.add(file.vector("readv", [(ptr, size, 0)] * 2)[0])

    def memfds():
        names = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return [name for name in names if "memfd:gpuiofs" in name]

    file.vector("readv", [(ptr, size, 0)] * 2)
    reader, statuses = threading.Thread(target=read), set()
    reader.start()
    for _ in range(20):
        if not (pid := os.fork()):
            inherited, own = memfds(), lib.host_alloc(size)
            file.read(own, size)
            same = ctypes.string_at(own, size) == os.pread(file.fd, size, 0)
            os._exit(2 if inherited else not same)
        statuses.add(os.waitpid(pid, 0)[1])
    ending.set()
    reader.join()
    return results, statuses, ctypes.string_at(ptr, size)


def test_forking_in_mid_transfer_disturbs_neither_side(host):
    path = host.mount.create("file", DATA[:MIB])
    assert host.child(fork_in_mid_transfer, path).result() == ({2 * MIB}, {0}, DATA[:MIB])
    wait_until(lambda: not host.stats.buffers, "the registrations to end")


def test_memory_freed_in_mid_transfer_harms_nothing_at_its_address(gpu):
    file, buffer = gpu.file(DATA, flags=REQUIRE_DAEMON), gpu.buffer(SIZE)
    paused = PausedRead(gpu, file, buffer)
    gpu.runtime.free(buffer.base)
    buffer.base = None
    successor = gpu.buffer(SIZE, register=False)
    paused.engine.signal(signal.SIGCONT)
    paused.call.result(PATIENCE)
    successor.expect()
    assert file.read(successor.ptr, SIZE) == SIZE
    successor.expect((0, DATA))


def wait_for_a_copy(runtime, path, how):
    file = lib.File(path)
    say("calling")
    getattr(file, how)(f"{runtime.name}:0")


@needs_double
@pytest.mark.parametrize("how", ["map", "warm"])
def test_a_client_that_waits_for_anothers_warming_dies_at_once(gpu, how):
    file, device = gpu.file(DATA), f"{gpu.runtime.name}:0"
    gpu.file(b"starts the engine", name="other").warm(device)
    with gpu.runtime.inject("dma", "hang", pid=gpu.engine.pid) as hang:
        warming = start(file.warm, device)
        hang.wait()
        waiter = gpu.child(wait_for_a_copy, file.path, how)
        waiter.next()
        wait_until(lambda: gpu.engine.requests == 2, "the second call")
        time.sleep(0.3)  # a call that merely registers is over by now
        waiter.process.kill()
        assert waiter.process.wait(timeout=PATIENCE) == -signal.SIGKILL
    warming.result(PATIENCE)
    view = file.map(device)
    gpu.cleanup.callback(lib.call, "unmap", view.ptr)
    assert gpu.runtime.download(view.ptr, view.size) == DATA
    assert not gpu.stats.engine_failures
