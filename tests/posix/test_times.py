"""stat through the mount is current after any write through it."""

import ctypes
import mmap
import os
import subprocess
import time

import pytest
from harness import _library as lib
from harness.mount import wait_until

SIZE, LONG_AGO = 1 << 20, (1000, 1000)
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p


@pytest.fixture(params=["passthrough", "nopassthrough"])
def patient(request, make_mount):
    return make_mount(f"{request.param},cache_time=1h")


def shown(path):
    st = path.stat()
    return st.st_size, st.st_blocks, st.st_mtime_ns, st.st_ctime_ns


def age(path):
    """Also has the kernel cache the attributes, if it will."""
    os.utime(path, LONG_AGO)
    time.sleep(0.11)  # after which the daemon looks for mappings again
    assert path.stat().st_mtime == LONG_AGO[1]


def assert_current(mount):
    assert (mount.backing / "file").stat().st_mtime > LONG_AGO[1]
    assert shown(mount.path / "file") == shown(mount.backing / "file")


def store_through_a_mapping_that_outlives_its_descriptor(patient, creates):
    path, size = patient.path / "file", ctypes.c_size_t(SIZE)
    if not creates:
        patient.create("file", bytes(SIZE)).stat()
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, SIZE)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address = libc.mmap(None, size, access, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)
    try:
        for page in (0, 100):
            age(path)
            os.listdir(patient.path)
            ctypes.memset(address + page * mmap.PAGESIZE, 1, 1)
            assert libc.msync(ctypes.c_void_p(address), size, 4) == 0  # MS_SYNC
            assert_current(patient)
    finally:
        libc.munmap(ctypes.c_void_p(address), size)


@pytest.mark.parametrize("creates", [False, True])
def test_after_stores_through_a_mapping(patient, creates):
    store_through_a_mapping_that_outlives_its_descriptor(patient, creates)


def test_after_stores_on_a_filesystem_that_does_not_know_its_writers(make_mount, scratch):
    for name in ("lower", "upper", "work", "merged"):
        (scratch / name).mkdir()
    layers = ",".join(f"{name}dir={scratch / name}" for name in ("lower", "upper", "work"))
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "none", scratch / "merged"], check=True)
    mount = make_mount("cache_time=1h", backing=scratch / "merged")
    store_through_a_mapping_that_outlives_its_descriptor(mount, creates=True)


def test_after_a_store_to_a_file_whose_attributes_were_cached_at_the_open(patient):
    path = patient.create("file", bytes(SIZE))
    age(path)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), SIZE) as mapping:
        mapping[0] = 1
    # Python would also ask for the access time, which the kernel knows to be out of date.
    assert int(patient.run("stat", "--format=%Y", path)) > LONG_AGO[1]


def test_attributes_are_cached_again_once_the_mapping_has_gone(make_mount):
    mount = make_mount("cache_time=1h")
    path = mount.create("file", bytes(SIZE))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), SIZE) as mapping:
        mapping[0] = 1

    def misses_a_change_behind_the_mount():
        time.sleep(0.03)
        size = path.stat().st_size
        os.truncate(mount.backing / "file", size + 1)
        return path.stat().st_size == size

    wait_until(misses_a_change_behind_the_mount, "the kernel to cache them")


@pytest.mark.parametrize("kind", ["shared", "malloc"])
@pytest.mark.parametrize("mode", [os.O_WRONLY, os.O_RDWR | os.O_DIRECT])
def test_after_a_transfer_by_the_daemon_or_the_library(host, patient, kind, mode):
    path, buffer = patient.create("file", bytes(SIZE)), host.buffer(SIZE, kind)
    with lib.File(path, mode, lib.REQUIRE_DAEMON if kind == "shared" else 0) as file:
        for offset in (0, SIZE):
            age(path)
            assert file.write(buffer.ptr, SIZE, offset) == SIZE
            assert bool(lib.report().daemon) == (kind == "shared")
            assert_current(patient)
