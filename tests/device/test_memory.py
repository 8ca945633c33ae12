"""Classifying, sharing and pinning memory."""

import ctypes
import errno
import mmap
import os
import threading
from ctypes import byref, c_int, c_size_t, c_uint64

import pytest
from device._layer import MIB, Descriptor, Import, apart, examine, fails, layer, parse
from harness._runtime import attach
from harness.gpu import needs_double, require_kind

FABRIC_HANDLE = 8


@pytest.fixture
def page():
    """The address of a page of plain memory."""
    mapping = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
    yield ctypes.addressof(ctypes.c_char.from_buffer(mapping))


def hip_env(hip, major):
    return {**hip.env, "GPUIOFS_HIP_LIBRARY": f"libamdhip64.so.{major}"}


@pytest.mark.parametrize(
    ("kind", "on_cuda", "on_hip"),
    [
        ("device", "device", "device"),
        ("managed", "managed", "managed"),
        ("vmm", "vmm", "private"),
        ("vmm-private", "private", "private"),
        ("pool", "private", "private"),
    ],
)
def test_gpu_memory_is_classified_and_bounded(runtime, kind, on_cuda, on_hip):
    device = runtime.device_count - 1
    ptr = runtime.alloc(4 * MIB, kind, device)
    memory = examine(ptr + 5, 4 * MIB - 5)
    on_hip = "device" if kind == "pool" and runtime.exports_pools else on_hip
    assert memory.what == (on_cuda if runtime.name == "cuda" else on_hip)
    assert (memory.where, memory.base, memory.size) == (f"{runtime.name}:{device}", ptr, 4 * MIB)
    assert examine(ptr + 5, 0).identity == memory.identity
    with fails(errno.EFAULT, "past the end"):
        examine(ptr + 5, 4 * MIB - 4)


def test_host_memory_is_pinned_only_if_all_of_it_is(runtime, page):
    ptr = runtime.alloc(4096, "pinned")
    memory = examine(ptr + 1, 4095)
    assert (memory.what, memory.where, memory.base, memory.size) == (
        "pinned",
        "host",
        ptr + 1,
        4095,
    )
    assert examine(ptr, 0).what == "pinned"
    assert examine(ptr, 1 << 40).what == "plain"
    assert examine(page, 4096).what == examine(page, 0).what == examine(0, 0).what == "plain"
    with fails(errno.EFAULT):
        examine(page, 2**64 - 1)


def test_each_runtime_claims_only_its_own_memory(cuda, hip):
    assert examine(cuda.alloc(64), 64).where == "cuda:0"
    assert examine(hip.alloc(64), 64).where == "hip:0"


def test_identity_changes_when_an_address_is_reused(runtime):
    first = examine(runtime.alloc(2 * MIB), 1)
    runtime.free(first.base)
    second = examine(runtime.alloc(2 * MIB), 1)
    assert first.identity != second.identity
    assert runtime.real or first.base == second.base


def test_a_range_of_pieces_covers_just_those_it_touches(runtime):
    require_kind(runtime, "vmm")
    ptr = runtime.alloc(100 * MIB, "vmm")
    before = examine(ptr + 21 * MIB, 40 * MIB)
    assert (before.base, before.size) == (ptr + 20 * MIB, 60 * MIB)
    runtime.unmap_piece(ptr + 40 * MIB, 20 * MIB)
    try:
        with fails(errno.EFAULT):
            examine(ptr + 21 * MIB, 40 * MIB)
    finally:
        runtime.map_piece(ptr + 40 * MIB, 20 * MIB)
    assert examine(ptr + 21 * MIB, 40 * MIB).identity != before.identity


@pytest.mark.parametrize("handle_types", [0, pytest.param(FABRIC_HANDLE, marks=needs_double)])
def test_one_piece_without_a_descriptor_makes_a_range_private(cuda, handle_types):
    ptr = cuda.alloc(40 * MIB, "vmm")
    cuda.unmap_piece(ptr + 20 * MIB, 20 * MIB)
    cuda.map_piece(ptr + 20 * MIB, 20 * MIB, handle_types=handle_types)
    assert examine(ptr, 20 * MIB).what == "vmm"
    assert examine(ptr, 20 * MIB + 1).what == "private"


@pytest.mark.parametrize("kind", ["device", "vmm"])
def test_a_thread_without_a_context_can_inspect(cuda, kind):
    ptr, seen = cuda.alloc(40 * MIB, kind), []
    thread = threading.Thread(
        target=lambda: seen.extend([examine(ptr, 40 * MIB).what, cuda.current_device])
    )
    thread.start()
    thread.join()
    assert seen == [kind, None]


@needs_double
@pytest.mark.parametrize("major", [5, 6, 7])
def test_every_hip_version_is_understood(hip, major):
    def check(major):
        gpu, device = attach("hip"), parse("hip:0")
        assert device.describe().version.startswith(b"%d." % major)
        assert examine(gpu.alloc(5 << 30), 5 << 30).size == 5 << 30
        for kind in ("device", "managed", "pinned"):
            assert examine(gpu.alloc(64, kind), 64).what == kind
        assert examine(id(gpu), 1).what == "plain"
        assert gpu.last_error() == 0
        assert major == 5 or examine(gpu.alloc(MIB, "vmm"), 1).what == "private"
        with fails(errno.EEXIST):
            device.pin(gpu.alloc(64, "pinned"), 64, False)
        assert examine(gpu.alloc(64, "pool"), 1).what == ("private" if major >= 7 else "device")
        assert gpu.last_error() == 0

        calls = []
        function = ctypes.CFUNCTYPE(None, c_int)(calls.append)
        device.stream_call(None, function, 42)
        device.stream_wait(None)
        assert calls == [42]

    apart(check, major, env=hip_env(hip, major))


def import_twice(name, handle):
    layer.device_set_guest()
    device, first, second = parse(f"{name}:0"), Import(), Import()
    device.import_handle(handle, byref(first))
    device.import_handle(handle, byref(second))
    assert first.size == first.mapped == second.size == 4 * MIB
    device.put(first.base, b"first")
    device.release(byref(first))
    device.put(second.base + 5, b"second")
    device.release(byref(second))


def export(runtime):
    ptr, handle = runtime.alloc(4 * MIB), ctypes.create_string_buffer(64)
    parse(f"{runtime.name}:0").export_handle(byref(examine(ptr + MIB, 1)), handle)
    return ptr, handle.raw


def test_a_handle_can_be_imported_twice(runtime):
    ptr, handle = export(runtime)
    pid = apart(import_twice, runtime.name, handle, env=runtime.env)
    assert runtime.download(ptr, 11) == b"firstsecond"
    assert runtime.real or runtime.counters(pid).imports == 0


@needs_double
@pytest.mark.parametrize("major", [5, 6])
def test_older_hip_versions_can_import_a_handle_twice(hip, major):
    ptr, handle = export(hip)
    counters = hip.counters(apart(import_twice, "hip", handle, env=hip_env(hip, major)))
    assert hip.download(ptr, 11) == b"firstsecond"
    assert counters.imports_opened and not counters.imports


@needs_double
def test_a_bad_handle_is_refused(runtime):
    with fails(errno.EINVAL, "cannot import"):
        parse(f"{runtime.name}:0").import_handle(bytes(64), byref(Import()))


def test_pieces_are_shared_by_descriptor(cuda):
    def fill(*fds):
        layer.device_set_guest()
        device, mapping = parse("cuda:0"), Import()
        device.import_reserve(40 * MIB, byref(mapping))
        with fails(errno.EINVAL, "larger than the buffer"):
            device.import_piece(device, byref(mapping), fds[0], 60 * MIB)
        for fd in fds:
            device.import_piece(device, byref(mapping), fd, 20 * MIB)
        assert mapping.mapped == 40 * MIB
        device.put(mapping.base + 20 * MIB - 4, b"two pieces")
        device.release(byref(mapping))

    ptr, fds = cuda.alloc(60 * MIB, "vmm"), []
    for at in (ptr + 20 * MIB, ptr + 40 * MIB):
        fd, base, size = c_int(), c_uint64(), c_size_t()
        parse("cuda:0").export_piece(at + 7, byref(fd), byref(base), byref(size))
        assert (base.value, size.value, os.get_inheritable(fd.value)) == (at, 20 * MIB, False)
        fds.append(Descriptor(fd.value))
    pid = apart(fill, *fds, env=cuda.env)
    for fd in fds:
        os.close(fd)
    assert cuda.download(ptr + 40 * MIB - 4, 10) == b"two pieces"
    assert cuda.real or cuda.counters(pid).imports == 0


def test_the_hosts_pieces_are_memfds():
    host, mapping, fds = parse("host"), Import(), [os.memfd_create("piece") for _ in range(2)]
    host.import_reserve(8192, byref(mapping))
    with fails(errno.EINVAL, "holds 0 bytes"):
        host.import_piece(host, byref(mapping), fds[0], 4096)
    for fd in fds:
        os.ftruncate(fd, 4096)
        host.import_piece(host, byref(mapping), fd, 4096)
    with fails(errno.EINVAL, "larger than the buffer"):
        host.import_piece(host, byref(mapping), fds[0], 4096)
    host.put(mapping.base + 4094, b"abcd")
    host.release(byref(mapping))
    assert (os.pread(fds[0], 2, 4094), os.pread(fds[1], 2, 0)) == (b"ab", b"cd")
    for fd in fds:
        os.close(fd)


def test_pinned_memory_cannot_be_pinned_again(runtime, page):
    device = parse(f"{runtime.name}:0")
    device.pin(page, 4096, False)
    for ptr in (page, runtime.alloc(4096, "pinned")):
        with fails(errno.EEXIST, "already pinned"):
            device.pin(ptr, 4096, False)
        assert examine(ptr, 4096).what == "pinned"
    device.unpin(page)
    assert examine(page, 4096).what == "plain"


@needs_double
def test_a_refused_pin_leaves_no_error_behind(runtime, page):
    runtime.configure(read_only_pins=0)
    with fails(errno.EOPNOTSUPP if runtime.name == "cuda" else errno.EINVAL, "read-only"):
        parse(f"{runtime.name}:0").pin(page, 4096, True)
    assert runtime.name == "cuda" or runtime.last_error() == 0
