"""The p2p route's logic, on the doubles, and NVIDIA's real calls in compatibility mode."""

import errno
import os
import subprocess

import pytest
from harness import _library as lib
from harness._library import MIB, REQUIRE_P2P
from harness.gpu import needs_double, needs_emulator
from harness.library import drop_cache, fails, kept_cached, random_bytes

DATA = random_bytes(20 * MIB + 1000)
WHOLE = 20 * MIB


def cold(gpu, mode=os.O_RDONLY, flags=0):
    file = gpu.file(DATA, mode, flags)
    drop_cache(file.path)
    return file


@needs_double
@pytest.mark.parametrize("where", ["daemon", "local"])
def test_the_aligned_middle_goes_by_p2p(gpu, where):
    def read(runtime, path):
        ptr, file = runtime.alloc(24 * MIB), lib.File(path, os.O_RDONLY | os.O_DIRECT)
        runtime.fill(ptr, 0, 24 * MIB)
        return file.read(ptr + 100, 22 * MIB, 100), lib.report(), runtime.download(ptr, 24 * MIB)

    gpu.runtime.enable_p2p(p2p_max=3 * MIB)
    file = cold(gpu)
    size, seen, data = gpu.child(read, file.path if where == "daemon" else file.backing).result()
    assert size == len(DATA) - 100 and seen.daemon == (size if where == "daemon" else 0)
    assert seen.routes == {"p2p": WHOLE - 4096, "bounce": 3996 + 1000}
    assert "unaligned" in seen.reasons
    assert data == (bytes(100) + DATA[100:]).ljust(24 * MIB, b"\0")


@needs_double
@needs_emulator
def test_writes_go_by_p2p(gpu):
    gpu.runtime.enable_p2p()
    file, buffer = gpu.file(b"x" * 200, os.O_RDWR | os.O_DIRECT), gpu.buffer(len(DATA))
    buffer.put(DATA)
    assert file.write(buffer.ptr + 100, len(DATA) - 100, 100) == len(DATA) - 100
    assert lib.report().routes == {"p2p": WHOLE - 4096, "bounce": 3996 + 1000}
    assert file.path.read_bytes() == b"x" * 100 + DATA[100:]


@needs_double
@needs_emulator
def test_cached_and_misaligned_ranges_do_not(gpu):
    gpu.runtime.enable_p2p()
    file, buffer = gpu.file(DATA), gpu.buffer(len(DATA) + 1)
    with kept_cached(file.backing):
        file.read(buffer.ptr, WHOLE)
    assert "p2p" not in lib.report().routes
    drop_cache(file.path)
    file.read(buffer.ptr + 1, len(DATA))
    assert lib.report().routes == {"bounce": len(DATA)} and "unaligned" in lib.report().reasons
    buffer.expect((0, DATA[:1]), (1, DATA))


REFUSALS = [("hip", errno.ENODEV), ("hip", errno.EREMOTEIO), ("cuda", 5008), ("cuda", 5009)]


@needs_double
@needs_emulator
@pytest.mark.parametrize("nth", [1, 2])
@pytest.mark.parametrize(("runtime", "code"), REFUSALS, indirect=["runtime"])
def test_a_refusal_falls_back_with_its_reason(gpu, code, nth):
    gpu.runtime.enable_p2p()
    file, buffer = cold(gpu), gpu.buffer(len(DATA))
    gpu.runtime.inject("p2p", code=code, nth=nth, count=0)
    assert file.read(buffer.ptr, len(DATA)) == len(DATA)
    assert "p2p-refused" in lib.report().reasons
    assert lib.report().routes.get("p2p", 0) == (nth - 1) * MIB
    buffer.expect((0, DATA))
    with fails(errno.EOPNOTSUPP, "P2P is required"):
        gpu.open(file.path, flags=REQUIRE_P2P).read(buffer.ptr, WHOLE)


@needs_double
@needs_emulator
def test_a_disk_error_is_an_error(gpu):
    gpu.runtime.enable_p2p()
    file, buffer = cold(gpu), gpu.buffer(len(DATA))
    gpu.runtime.inject("p2p", code=errno.EIO, nth=2, count=0)
    with fails(errno.EIO):
        file.read(buffer.ptr, len(DATA))
    assert lib.report().done == MIB and buffer.get(MIB) == DATA[:MIB]


@needs_double
@needs_emulator
@pytest.mark.parametrize("direction", ["read", "write"])
def test_wrong_bytes_turn_the_route_off_loudly(gpu, direction):
    gpu.runtime.enable_p2p()
    file, buffer = cold(gpu, os.O_RDWR | os.O_DIRECT), gpu.buffer(len(DATA))
    wanted = DATA if direction == "read" else DATA[::-1]
    buffer.put(wanted)
    gpu.runtime.inject("p2p", "corrupt")
    for _ in range(2):
        assert getattr(file, direction)(buffer.ptr, len(DATA)) == len(DATA)
        assert lib.report().routes == {"bounce": len(DATA)}
        assert "p2p-mismatch" in lib.report().reasons
        buffer.expect((0, wanted))
        assert file.backing.read_bytes() == wanted
        drop_cache(file.path)
    assert gpu.mount.log.count("delivered wrong bytes") == 1


@needs_double
def test_a_first_transfer_that_breaks_off_is_not_believed(gpu):
    gpu.runtime.enable_p2p(p2p_max=4096)
    file, buffer = cold(gpu), gpu.buffer(MIB)
    gpu.runtime.inject("p2p", code=errno.ENODEV, nth=2)
    gpu.runtime.inject("p2p", "corrupt")
    assert file.read(buffer.ptr, MIB) == MIB
    buffer.expect((0, DATA[:MIB]))
    assert lib.report().routes == {"bounce": MIB}


@needs_double
@pytest.mark.parametrize(
    ("runtime", "copy"),
    [("cuda", "check"), ("cuda", "staging"), ("hip", "check")],
    indirect=["runtime"],
)
def test_a_failed_copy_gets_a_new_engine(gpu, copy):
    gpu.runtime.enable_p2p(p2p_imports=copy == "check")
    file, buffer = cold(gpu, flags=REQUIRE_P2P), gpu.buffer(MIB)
    if copy == "staging":
        file.read(buffer.ptr, 4096)  # so that P2P verification is over before the fault
    with gpu.runtime.inject("dma", code=700):
        assert file.read(buffer.ptr, MIB) == MIB == lib.report().daemon
    assert gpu.stats.engine_failures == 1
    buffer.expect((0, DATA[:MIB]))


@needs_double
@needs_emulator
def test_a_refused_write_does_not_extend_the_file(gpu):
    file, buffer = gpu.file(b"old", os.O_RDWR | os.O_DIRECT, REQUIRE_P2P), gpu.buffer(8 * MIB)
    with fails(errno.EOPNOTSUPP, "P2P is required"):
        file.write(buffer.ptr, 8 * MIB)
    assert file.backing.stat().st_size == 3


@needs_double
def test_a_block_device_ends_only_at_its_end(gpu):
    def read(runtime, path):
        ptr, file = runtime.alloc(2 * MIB), lib.File(path, os.O_DIRECT, lib.REQUIRE_P2P)
        return runtime.download(ptr, file.read(ptr, 2 * MIB))

    gpu.runtime.enable_p2p(p2p_max=MIB // 4)
    image = gpu.file(DATA[:MIB]).backing
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    gpu.cleanup.callback(subprocess.run, ["losetup", "--detach", device], check=True)
    assert gpu.child(read, device).result() == DATA[:MIB]


@needs_double
@needs_emulator
def test_a_first_write_that_cannot_be_read_back_is_bounced(gpu):
    gpu.runtime.enable_p2p()
    file, buffer = gpu.file(b"", os.O_WRONLY), gpu.buffer(WHOLE)
    buffer.put(DATA[:WHOLE])
    file.write(buffer.ptr, WHOLE)
    assert lib.report().routes == {"bounce": WHOLE}
    assert file.backing.read_bytes() == DATA[:WHOLE]


@needs_double
def test_p2p_staging_serves_only_those_who_require_p2p(nvidia):
    nvidia.runtime.enable_p2p(p2p_imports=0)
    file, buffer = cold(nvidia), nvidia.buffer(WHOLE)
    file.read(buffer.ptr, WHOLE)
    assert lib.report().routes == {"bounce": WHOLE} and "p2p-refused" in lib.report().reasons

    strict = nvidia.open(file.path, os.O_RDWR, REQUIRE_P2P)
    buffer.clear()
    strict.read(buffer.ptr, WHOLE)
    assert lib.report().routes == {"p2p": WHOLE}
    buffer.expect((0, DATA[:WHOLE]))
    strict.write(buffer.ptr, WHOLE, 4096)
    assert lib.report().routes == {"p2p": WHOLE}
    assert file.backing.read_bytes() == DATA[:4096] + DATA[:WHOLE]


@needs_double
def test_what_the_vendor_does_not_confirm_is_not_p2p(nvidia):
    nvidia.runtime.enable_p2p(p2p_posix=1)
    file, buffer = cold(nvidia), nvidia.buffer(WHOLE)
    file.read(buffer.ptr, WHOLE)
    assert lib.report().routes == {"bounce": WHOLE} and "p2p-unconfirmed" in lib.report().reasons
    buffer.expect((0, DATA[:WHOLE]))
    with fails(errno.EOPNOTSUPP, "does not confirm"):
        nvidia.open(file.path, flags=REQUIRE_P2P).read(buffer.ptr, WHOLE)


@needs_double
@needs_emulator
def test_requiring_p2p_takes_no_other_route(gpu):
    gpu.runtime.enable_p2p()
    file, buffer = gpu.file(DATA, flags=REQUIRE_P2P), gpu.buffer(24 * MIB)
    with fails(errno.EOPNOTSUPP, "not aligned"):
        file.read(buffer.ptr, 4096, 1)
    with fails(errno.EOPNOTSUPP, "not in a GPU's memory"):
        file.read(gpu.buffer(MIB, "shared").ptr, 4096)
    buffer.expect()
    assert file.read(buffer.ptr, 24 * MIB) == len(DATA)
    assert lib.report().routes == {"p2p": len(DATA)} and buffer.get(len(DATA)) == DATA

    gpu.remount("nop2p")
    with fails(errno.EOPNOTSUPP, "turned off"):
        gpu.file(DATA, flags=REQUIRE_P2P).read(buffer.ptr, MIB)


def test_cufile_in_compatibility_mode_moves_the_right_bytes_and_counts_as_bounce(nvidia):
    if not nvidia.runtime.real:
        nvidia.runtime.configure(p2p_posix=1)
    nvidia.remount(env={"GPUIOFS_TEST_CUFILE_COMPAT": "1"})
    file, buffer = cold(nvidia, os.O_RDWR | os.O_DIRECT), nvidia.buffer(len(DATA))
    for move in (
        lambda: file.read(buffer.ptr, len(DATA)),
        lambda: file.write(buffer.ptr, WHOLE, MIB),
    ):
        assert move() == lib.report().routes["bounce"]
        assert "p2p-unconfirmed" in lib.report().reasons
    buffer.expect((0, DATA))
    assert file.backing.read_bytes() == DATA[:MIB] + DATA[:WHOLE]
