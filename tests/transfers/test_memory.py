"""Every kind of memory, its registration, and the host allocator."""

import ctypes
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from harness import _library as lib
from harness._child import pause, say
from harness._library import GIB, MIB, REQUIRE_DAEMON
from harness.gpu import needs_double, needs_emulator
from harness.library import fails, random_bytes
from harness.mount import wait_until

DATA = random_bytes(17 * MIB + 11)
KINDS = ["device", "vmm", "vmm-private", "pool", "managed", "pinned", "malloc", "shared"]


def expected_reason(runtime, kind, registered):
    """Why the transfer is local, or None."""
    if kind == "vmm" and runtime.name == "cuda":
        return None if registered else "unregistered"
    if kind == "pool" and runtime.exports_pools:
        return None
    return None if kind in ("device", "shared") else "unshareable"


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_reads_and_writes_from_a_thread_without_a_context(gpu, kind):
    source = gpu.file(DATA)

    def round_trip(buffer, copy):
        before = gpu.runtime.current_device
        assert source.read(buffer.ptr, len(DATA)) == len(DATA)
        seen = lib.report()
        assert copy.write(buffer.ptr, len(DATA), 1) == len(DATA)
        assert gpu.runtime.current_device == before
        return seen, lib.report()

    for registered in (True, False):
        buffer = gpu.buffer(len(DATA), kind, register=registered, skew=3)
        copy = gpu.file(b"", os.O_WRONLY | os.O_DIRECT, name=f"copy{registered}")
        with ThreadPoolExecutor(1) as thread:
            reports = thread.submit(round_trip, buffer, copy).result()
        buffer.expect((0, DATA))
        assert copy.backing.read_bytes() == b"\0" + DATA
        reason = expected_reason(gpu.runtime, kind, registered)
        for seen in reports:
            assert seen.daemon == (0 if reason else len(DATA))
            assert not reason or reason in seen.reasons
        buffer.close()
        assert gpu.stats.buffers == 0


@needs_double
@needs_emulator
def test_the_current_device_stays_while_another_is_filled(gpu):
    file = gpu.file(DATA)
    for kind in ("device", "managed"):
        buffer = gpu.buffer(MIB, kind, device=1)
        file.read(buffer.ptr, MIB)
        assert gpu.runtime.current_device == 0
        buffer.expect((0, DATA[:MIB]))


def test_unregistered_memory_is_exported_for_one_call_when_that_pays(gpu):
    file, buffer = gpu.file(DATA), gpu.buffer(len(DATA), register=False)
    file.read(buffer.ptr, MIB)
    assert lib.report().daemon == 0 and "unregistered" in lib.report().reasons
    gpu.open(file.path, flags=REQUIRE_DAEMON).read(buffer.ptr, MIB)
    assert (lib.report().daemon, gpu.stats.buffers) == (MIB, 0)
    with fails(errno.EOPNOTSUPP, "the daemon is required", "cannot be shared"):
        gpu.open(file.path, flags=REQUIRE_DAEMON).read(gpu.buffer(MIB, "malloc").ptr, MIB)


def test_many_buffers_in_one_allocation(gpu):
    file, whole = gpu.file(DATA), gpu.buffer(8 * MIB, register=False)
    parts = range(0, 8 * MIB, MIB)
    for at in parts:
        lib.call("buffer_register", whole.ptr + at, MIB, 0)
        file.read(whole.ptr + at, MIB, at)
    assert gpu.stats.buffers == 8
    for at in parts:
        file.read(whole.ptr + at, MIB, at + 1)
        lib.call("buffer_unregister", whole.ptr + at)
    assert gpu.stats.bytes_read == 16 * MIB
    whole.expect((0, DATA[1 : 8 * MIB + 1]))


def test_vmm_in_more_pieces_than_one_ioctl_holds(nvidia):
    data = DATA * 8
    file, buffer = nvidia.file(data), nvidia.buffer(len(data), "vmm", piece=2 * MIB)
    assert file.read(buffer.ptr, len(data)) == len(data) == lib.report().daemon
    buffer.expect((0, data))


@pytest.mark.parametrize("device", [0, -1], ids=["first-gpu", "last-gpu"])
def test_transfers_cross_from_one_vmm_piece_into_the_next(gpu, device):
    """HIP takes each piece for an allocation, and refuses some calls that pass the end of one."""
    runtime, size, result = gpu.runtime, 7 * MIB, ctypes.c_ssize_t()
    device %= runtime.device_count
    file, copy = gpu.file(DATA), gpu.file(b"", os.O_RDWR, name="copy")
    buffer = gpu.buffer(size, "vmm", device=device, piece=2 * MIB, skew=4)
    border, stream = buffer.base + 6 * MIB - buffer.ptr, runtime.create_stream(device)
    for at, length in (
        (0, size),
        (border - 1, 2),
        (border - 9000, 20_000),
        (border - MIB, 2 * MIB),
    ):
        buffer.clear()
        assert file.read(buffer.ptr + at, length, 3) == length
        buffer.expect((at, DATA[3 : length + 3]))
        assert copy.write(buffer.ptr + at, length) == length
        assert os.pread(copy.fd, length, 0) == DATA[3 : length + 3]
        os.truncate(copy.path, 0)

    buffer.clear()
    rows = [(border - 100_400 + i * 1000, 800, i * 800) for i in range(200)]
    assert file.vector("readv", [(buffer.ptr + at, *rest) for at, *rest in rows])[0] == 200 * 800
    buffer.expect(*((at, DATA[offset : offset + length]) for at, length, offset in rows))

    lib.call("stream_read", file.handle, buffer.ptr, size, 5, ctypes.byref(result), stream, 0)
    runtime.sync(stream)
    assert result.value == size
    buffer.expect((0, DATA[5 : size + 5]))


def test_a_replaced_vmm_piece_is_noticed(gpu):
    file, runtime = gpu.file(DATA), gpu.runtime
    buffer = gpu.buffer(8 * MIB, "vmm", piece=2 * MIB)
    file.read(buffer.ptr, 8 * MIB)
    runtime.unmap_piece(buffer.base + 4 * MIB, 2 * MIB)
    runtime.map_piece(buffer.base + 4 * MIB, 2 * MIB)
    buffer.clear()
    file.read(buffer.ptr, 8 * MIB, 1)
    buffer.expect((0, DATA[1 : 8 * MIB + 1]))


def test_memory_freed_while_registered_does_not_swallow_reads_to_its_address(gpu):
    file, runtime = gpu.file(DATA), gpu.runtime
    old = runtime.alloc(4 * MIB)
    lib.call("buffer_register", old, 4 * MIB, 0)
    file.read(old, MIB)
    runtime.free(old)
    new = runtime.alloc(4 * MIB)
    file.read(new, MIB, 5)
    assert runtime.download(new, MIB) == DATA[5 : MIB + 5]
    assert runtime.real or (new == old and gpu.stats.buffers == 0)

    lib.call("buffer_register", new, 4 * MIB, 0)
    assert file.read(new, MIB, 9) == lib.report().daemon
    assert runtime.download(new, MIB) == DATA[9 : MIB + 9]
    for ptr in {old, new}:
        lib.call("buffer_unregister", ptr)


@needs_double
@needs_emulator
def test_unregistering_closes_the_engines_import(gpu):
    buffer = gpu.buffer(MIB)
    gpu.file(DATA).read(buffer.ptr, MIB)
    assert gpu.runtime.counters(gpu.engine.pid).imports == 1
    buffer.unregister()
    assert gpu.runtime.counters(gpu.engine.pid).imports == 0


@needs_double
@pytest.mark.parametrize(
    ("runtime", "obstacle"),
    [("cuda", "exclusive"), *product(["cuda", "hip"], ["import", "export", "no-runtime"])],
    indirect=["runtime"],
)
def test_a_gpu_that_the_engine_cannot_serve_is_filled_locally(gpu, obstacle):
    if obstacle == "no-runtime":
        gpu.remount(env={f"GPUIOFS_DOUBLE_{gpu.runtime.name.upper()}": "", "LD_LIBRARY_PATH": ""})
    file, buffer = gpu.file(DATA), gpu.buffer(MIB)
    if obstacle == "exclusive":
        gpu.runtime.configure(exclusive=1)
    elif obstacle != "no-runtime":
        gpu.runtime.inject(obstacle, count=0)
    assert file.read(buffer.ptr, MIB) == MIB
    assert lib.report().daemon == 0 and "refused" in lib.report().reasons
    buffer.expect((0, DATA[:MIB]))
    with fails(errno.EOPNOTSUPP, "the daemon is required"):
        gpu.open(file.path, flags=REQUIRE_DAEMON).read(buffer.ptr, MIB)


def test_bad_registrations_are_refused(bench):
    buffer = bench.buffer(MIB)
    with fails(errno.EEXIST, "overlaps"):
        lib.call("buffer_register", buffer.ptr + MIB - 1, 2, 0)
    with fails(errno.EINVAL, "0 bytes"):
        lib.call("buffer_register", buffer.base, 0, 0)
    with fails(errno.EINVAL, "flags"):
        lib.call("buffer_register", buffer.base, 1, 8)
    with fails(errno.EFAULT):
        lib.call("buffer_register", buffer.ptr + MIB, GIB, 0)
    with fails(errno.ENOENT, "no registered buffer"):
        lib.call("buffer_unregister", buffer.ptr + 1)


def allocate_many(path):
    file, before = lib.File(path, flags=REQUIRE_DAEMON), len(os.listdir("/proc/self/fd"))
    sizes = [1 + i * 37 % 700 for i in range(100_000)]
    ptrs = [lib.host_alloc(size) for size in sizes]
    ranges = [(ptr, size, i) for i, (ptr, size) in enumerate(zip(ptrs, sizes, strict=True))]
    assert file.vector("readv", ranges) == (sum(sizes), sizes)
    data = os.pread(file.fd, MIB, 0)
    assert all(ctypes.string_at(ptr, size) == data[i : i + size] for ptr, size, i in ranges)
    assert all(ptr % 64 == 0 for ptr in ptrs)
    cost = len(os.listdir("/proc/self/fd")) - before, lib.stats(path).buffers
    for ptr in ptrs:
        lib.call("host_free", ptr)
    return cost, lib.stats(path).buffers


def test_small_host_allocations_share_descriptors_and_registrations(host):
    cost, left = host.child(allocate_many, host.file(DATA).path).result()
    assert max(cost) < 50 and left == 0


def test_host_allocations_are_checked(host):
    file, ptr, neighbour = host.file(DATA), lib.host_alloc(5000), lib.host_alloc(5000)
    assert ptr % 4096 == 0
    with fails(errno.EFAULT, "outside the buffer"):
        file.read(ptr, 5001)
    with fails(errno.EINVAL, "not from gpuiofs_host_alloc"):
        lib.call("host_free", ptr + 64)
    lib.call("host_free", ptr)
    with fails(errno.EINVAL, "has been freed"):
        lib.call("host_free", ptr)
    with fails(errno.EFAULT, "has been freed"):
        file.read(ptr, 1)
    lib.call("host_free", neighbour)
    lib.call("host_free", 0)
    with fails(errno.EINVAL, "0 bytes"):
        lib.host_alloc(0)
    for size in (1 << 50, 2**64 - 1):
        with fails(errno.ENOMEM):
            lib.host_alloc(size)


def test_host_memory_is_pinned_for_the_runtime_in_use(gpu):
    buffer = gpu.buffer(8 * MIB, "shared")
    name = {"cuda": "cuMemHostGetDevicePointer_v2", "hip": "hipHostGetDevicePointer"}
    with gpu.runtime.on(0):
        assert gpu.runtime.result(name[gpu.runtime.name], buffer.ptr, 0)


def fork_and_read(path):
    file, ptr = lib.File(path), lib.host_alloc(8 * MIB)
    file.read(ptr, 8 * MIB)
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        inherited = lib.libc.madvise(ctypes.c_void_p(ptr), 4096, 0) == 0
        own = lib.host_alloc(8 * MIB)
        good = file.read(own, 8 * MIB, 1) == lib.report().daemon
        good &= ctypes.string_at(own, 8 * MIB) == os.pread(file.fd, 8 * MIB, 1)
        lib.call("host_free", own)
        file.close()
        os.write(writer, bytes([inherited, good]))
        pause()
        os._exit(0)
    say((os.read(reader, 2), pid))
    os._exit(0)


def test_a_forked_child_starts_afresh_and_keeps_nothing_of_its_parent(host):
    parent = host.child(fork_and_read, host.file(DATA).path)
    answers, child = parent.next()
    assert answers == bytes([False, True])
    wait_until(lambda: not host.stats.buffers, "the parent's buffer to go")
    assert os.path.exists(f"/proc/{child}")
    parent.resume()
