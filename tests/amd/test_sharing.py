"""HIP memory reaches the engine from any namespace and IPC mode, or is refused with its cause."""

import ctypes
import errno
import os
import signal

import pytest
from amd._raw import CONTAINER, DMABUF, LEGACY, read, register_dmabuf, register_handle
from faults._rig import Process
from harness import _library as lib
from harness._child import pause, say
from harness._library import KIB, MIB
from harness.gpu import needs_double, needs_emulator
from harness.library import fails, random_bytes
from harness.mount import BUILD, children

SIZE = 16 * MIB
DATA = random_bytes(SIZE, seed=16)
NOBODY = 65534
NO_PTRACE = [BUILD / "tests/deny-syscall", "pidfd_getfd"]


@pytest.fixture
def descriptors(hip):
    if not hip.has("hsa_amd_portable_export_dmabuf"):
        pytest.skip("needs an AMD GPU with ROCm 5.6 or later")


@pytest.fixture
def two_modes(hip):
    if hip.version < (6, 2):
        pytest.skip("needs an AMD GPU with ROCm 6.2 or later")


def load(runtime, path, size):
    """Gives the report and the bytes, guards included, of a registered and a plain read."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    results = []
    for register in (True, False):
        ptr = runtime.alloc(size + 2)
        runtime.fill(ptr, 0xA5, size + 2)
        if register:
            lib.call("buffer_register", ptr + 1, size, 0)
        with lib.File(path) as file:
            file.read(ptr + 1, size)
        results.append((lib.report(), runtime.download(ptr, size + 2)))
    return results


def expect_loaded(child, by_daemon=True):
    for report, data in child.result():
        assert data == b"\xa5" + DATA + b"\xa5"
        assert report.daemon == (SIZE if by_daemon else 0), report
        assert by_daemon or "refused" in report.reasons


@needs_emulator
@pytest.mark.parametrize("engine", [LEGACY, DMABUF], ids=["legacy", "dma-buf"])
def test_containers_of_either_mode_are_served_side_by_side(amd, descriptors, engine):
    """Each client is process 1. The last two share a network, as those of a pod do."""
    path = amd.remount(env=engine).create("file", DATA)
    shared_network = [word for word in CONTAINER if word != "--net"]
    cases = [(CONTAINER, LEGACY), (CONTAINER, DMABUF), *[(shared_network, DMABUF)] * 2]
    started = [amd.child(load, path, SIZE, prefix=way, env=mode) for way, mode in cases]
    for child in started:
        expect_loaded(child)


@pytest.mark.parametrize("size", [4 * KIB + 1, 300 * KIB, 2 * MIB + 1])
def test_allocations_that_share_a_block_each_get_their_own_bytes(amd, size):
    file = amd.file(DATA, flags=lib.REQUIRE_DAEMON)
    buffers = [amd.buffer(size, skew=i) for i in range(4)]
    for i, buffer in enumerate(buffers):
        assert file.read(buffer.ptr, size, i) == size
    for i, buffer in enumerate(buffers):
        buffer.expect((0, DATA[i : i + size]))


@pytest.mark.parametrize("way", ["library", "handles"])
def test_new_memory_at_an_old_address_is_not_taken_for_the_old(amd, way):
    """In the dma-buf mode, the two allocations' handles have the same bytes."""
    hip, file, half = amd.runtime, amd.file(DATA, flags=lib.REQUIRE_DAEMON), SIZE // 2
    for start in (0, half):
        ptr = hip.alloc(SIZE)
        hip.fill(ptr, 0xA5, SIZE)
        if way == "library":
            lib.call("buffer_register", ptr + start, half, 0)
            amd.cleanup.callback(lib.status, "buffer_unregister", ptr + start)
            assert file.read(ptr + start, half) == half
        else:
            buffer = register_handle(hip, file.fd, hip.ipc_handle(ptr), start, half)
            assert read(file.fd, buffer, half) == half
        assert hip.download(ptr + start, half) == DATA[:half]
        assert hip.download(ptr + half - start, half) == b"\xa5" * half
        hip.free(ptr)


def test_one_handle_can_be_registered_twice_and_ended_once(amd):
    hip, file, buffer = amd.runtime, amd.file(DATA), amd.buffer(MIB, register=False)
    place = (hip.ipc_handle(buffer.ptr), buffer.ptr - buffer.base, MIB)
    first, second = (register_handle(hip, file.fd, *place) for _ in range(2))
    lib.ioctl(file.fd, "unregister", id=first)
    assert read(file.fd, second, MIB) == MIB
    buffer.expect((0, DATA[:MIB]))


def test_a_dmabuf_is_registered_by_ioctl_and_its_size_is_checked(amd, descriptors):
    file, buffer = amd.file(DATA), amd.buffer(MIB, register=False)
    with fails(errno.EINVAL, "smaller than"):
        register_dmabuf(amd.runtime, file.fd, buffer.ptr, MIB, claimed=64 * MIB)
    assert read(file.fd, register_dmabuf(amd.runtime, file.fd, buffer.ptr, MIB), MIB, 7) == MIB
    buffer.expect((0, DATA[7 : MIB + 7]))


def test_what_is_no_dmabuf_is_refused(amd):
    file, fields = amd.file(DATA), {"memory": lib.HIP_DMABUF, "size": MIB, "piece_count": 1}
    with open("/dev/null") as device, open(file.backing) as plain:
        for fd in (device.fileno(), plain.fileno(), file.fd):
            with fails(errno.EINVAL, "not a dma-buf"):
                lib.ioctl(file.fd, "register", pieces=(lib.Piece * 64)((MIB, fd)), **fields)
    with fails(errno.EINVAL, "takes 1 pieces"):
        lib.ioctl(file.fd, "register", **fields | {"piece_count": 2})


def test_the_daemon_takes_a_dmabuf_of_the_kernels(nvidia):
    """No emulator can make a real dma-buf, so this uses NVIDIA's. Only the engine refuses it."""
    cuda, file, piece = nvidia.runtime, nvidia.file(DATA), ctypes.c_int()
    name, ptr = "cuMemGetHandleForAddressRange", cuda.alloc(4 * MIB)
    if not cuda.has(name) or cuda.status(name, ctypes.byref(piece), ptr, 4 * MIB, 1, 0):
        pytest.skip("needs an NVIDIA GPU whose driver exports dma-bufs")
    nvidia.cleanup.callback(os.close, piece.value)
    pieces = (lib.Piece * 64)((4 * MIB, piece.value))
    with fails(errno.ENODEV) as caught:
        lib.ioctl(file.fd, "register", memory=lib.HIP_DMABUF, size=1, pieces=pieces, piece_count=1)
    assert caught.value.argument.status.advice == lib.ADVICE_LOCAL


def test_memory_that_the_application_has_imported_is_filled(amd):
    """The runtime's own export crashes on it."""

    def fill(runtime, path, handle, offset, size):
        with lib.File(path) as file:
            return file.read(runtime.ipc_open(handle) + offset, size)

    buffer, path = amd.buffer(SIZE, register=False), amd.mount.create("file", DATA)
    handle = amd.runtime.ipc_handle(buffer.ptr)
    assert amd.child(fill, path, handle, buffer.ptr - buffer.base, SIZE).result() == SIZE
    buffer.expect((0, DATA))


@needs_double
@needs_emulator
def test_imports_end_with_their_registrations(amd):
    """They would keep memory that the application has freed."""
    file, buffers = amd.file(DATA), [amd.buffer(4 * MIB) for _ in range(3)]
    for buffer in buffers:
        assert file.read(buffer.ptr, MIB) == lib.report().daemon == MIB
    engine = amd.engine.pid
    for left, buffer in reversed(list(enumerate(buffers))):
        assert file.read(buffer.ptr, MIB, left) == lib.report().daemon == MIB
        buffer.expect((0, DATA[left : left + MIB]))
        buffer.unregister()
        assert amd.runtime.counters(engine).imports == left


@needs_emulator
def test_the_driver_gets_one_import_for_all_the_buffers_of_a_block(amd, descriptors):
    hip, file = amd.runtime, amd.file(DATA, flags=lib.REQUIRE_DAEMON)
    segment = amd.buffer(4 * MIB, register=False)
    for at in range(0, 4 * MIB, MIB):
        lib.call("buffer_register", segment.ptr + at, MIB, 0)
        amd.cleanup.callback(lib.status, "buffer_unregister", segment.ptr + at)
        assert file.read(segment.ptr + at, MIB, at) == MIB
    assert hip.counters(amd.engine.pid).imports == 1
    lib.call("buffer_unregister", segment.ptr)
    assert file.read(segment.ptr + MIB, MIB) == MIB
    segment.expect((0, DATA[: 4 * MIB]), (MIB, DATA[:MIB]))


@needs_emulator
def test_a_dmabuf_that_the_driver_does_not_import_is_followed_by_a_handle(amd, descriptors):
    file, buffer = amd.file(DATA, flags=lib.REQUIRE_DAEMON), amd.buffer(MIB)
    with amd.runtime.inject("import", code=errno.EINVAL) as refused:
        assert file.read(buffer.ptr, MIB) == MIB and refused.fired
    buffer.expect((0, DATA[:MIB]))


def test_a_daemon_that_may_not_take_descriptors_gets_handles(amd):
    mount = amd.remount(user=NOBODY, wrapper=NO_PTRACE)
    path = mount.create("file", DATA)
    expect_loaded(amd.child(load, path, SIZE, uid=NOBODY, prefix=mount.namespace.prefix))
    assert "own bytes" not in mount.log


@needs_emulator
def test_hsa_outlives_hip_once_its_thread_serves_handles(amd, two_modes):
    """HIP gives up its hold on HSA at exit. Freeing HSA under that thread aborts now and then."""

    def program(runtime, path):
        with lib.File(path) as file:
            file.read(runtime.alloc(16 * MIB), 16 * MIB)
        runtime.call("hsa_shut_down")
        status = runtime.status("hsa_system_get_info", 0, ctypes.create_string_buffer(8))
        say((lib.report().daemon, status))
        os._exit(0)

    mount = amd.remount(env=DMABUF, user=NOBODY, wrapper=NO_PTRACE)
    path = mount.create("file", DATA)
    child = amd.child(program, path, uid=NOBODY, prefix=mount.namespace.prefix, env=DMABUF)
    assert child.next() == (SIZE, 0)


@needs_emulator
def test_a_driver_without_dmabufs_gets_handles(amd):
    path = amd.remount(env=LEGACY).create("file", DATA)
    with amd.runtime.inject("export", code=errno.EINVAL, count=0):
        expect_loaded(amd.child(load, path, SIZE, env=LEGACY))


@needs_emulator
def test_the_daemon_may_have_the_distributions_older_runtime(amd):
    if amd.runtime.version >= (7, 0):
        pytest.skip("needs an AMD GPU with HIP 6, since the libc of HIP 7.2 cannot load HIP 5.2")
    older = {**LEGACY, "GPUIOFS_HIP_LIBRARY": "libamdhip64.so.5"}
    path = amd.remount(env=older).create("file", DATA)
    expect_loaded(amd.child(load, path, SIZE, env=LEGACY))
    assert amd.stats.engine_failures == 0 and "own bytes" not in amd.mount.log


@needs_emulator
@pytest.mark.parametrize("way", ["descriptor", "handle"])
def test_an_engine_that_dies_in_mid_import_signals_nobody(amd, two_modes, way):
    """For a handle, a thread of the client's runtime is about to answer the dead engine."""
    mount = amd.remount(env=DMABUF, user=NOBODY, wrapper=NO_PTRACE if way == "handle" else ())
    path = mount.create("file", DATA)
    if way == "handle":
        # The library's export of a dma-buf and the handle's own come first.
        stuck = amd.runtime.inject("export", "hang", nth=3)
    else:
        stuck = amd.runtime.inject("import", "hang")
    child = amd.child(load, path, SIZE, uid=NOBODY, prefix=mount.namespace.prefix, env=DMABUF)
    stuck.wait()
    engine = Process(amd, *children(mount.pid))
    engine.signal(signal.SIGKILL)
    assert engine.ends_within(30)
    stuck.clear()
    expect_loaded(child)


def export_and_register(runtime, path):
    from amd._raw import register_handle

    fd, ptr = os.open(path, os.O_RDONLY), runtime.alloc(4 << 20)
    try:
        register_handle(runtime, fd, runtime.ipc_handle(ptr), 0, 4 << 20)
    except OSError as error:
        return error.errno, error.argument.status.advice, error.strerror


@needs_emulator
@pytest.mark.parametrize(
    ("engine", "client", "prefix", "cause"),
    [
        (DMABUF, LEGACY, (), "of HIP's legacy mode, and the daemon has the dma-buf mode"),
        (LEGACY, DMABUF, (), "of HIP's dma-buf mode, and the daemon has the legacy mode"),
        (DMABUF, DMABUF, CONTAINER, "another network namespace"),
    ],
    ids=["legacy-to-dma-buf", "dma-buf-to-legacy", "container"],
)
def test_a_handle_that_cannot_arrive_is_refused_without_waiting(
    amd, two_modes, engine, client, prefix, cause
):
    """The runtime's own ten seconds of retries would pass the deadline, and end the engine."""
    mount = amd.remount("engine_deadline=8s", env=engine)
    path = mount.create("file", DATA)
    for _ in range(2):
        child = amd.child(export_and_register, path, prefix=prefix, env=client)
        code, advice, message = child.result()
        assert (code, advice) == (errno.EOPNOTSUPP, lib.ADVICE_LOCAL) and cause in message
    assert mount.log.count(cause) == 1 and amd.stats.engine_failures == 0


@needs_emulator
def test_a_user_without_the_group_is_told_so_once(amd):
    """The client has the GPUs open from before, as one in a container has by other rules."""

    def read_twice(runtime, path):
        ptr = runtime.alloc(1 << 20)
        say(None)
        pause()
        with lib.File(path, flags=lib.REQUIRE_DAEMON) as file:
            return [(lib.status("read", file.handle, ptr, 9, 0), lib.last_error()) for _ in "12"]

    path, kfd = amd.mount.create("file", DATA), amd.runtime.sysroot / "dev/kfd"
    child = amd.child(read_twice, path, uid=1001)
    child.next()
    kfd.chmod(0o660)
    child.resume()
    cause = "user 1001 cannot open /dev/kfd without its group, root (0)"
    for result, message in child.result():
        assert result == -errno.EOPNOTSUPP and cause in message
    assert amd.mount.log.count(cause) == 1
