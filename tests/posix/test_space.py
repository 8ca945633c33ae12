"""A deleted file's space is free by the time that the call returns."""

import os
import subprocess

import pytest

MIB = 1 << 20


@pytest.fixture(params=["passthrough", "nopassthrough"])
def small(request, make_mount, scratch):
    """A mount of a filesystem that nothing else uses, and that frees space at once."""
    backing = scratch / "small"
    backing.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64M", "none", backing], check=True)
    return make_mount(request.param, backing=backing)


def used(mount):
    usage = os.statvfs(mount.backing)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def unlink(path):
    path.unlink()


def replace(path):
    path.with_name("empty").touch()
    path.with_name("empty").replace(path)


def unlink_both_names(path):
    os.link(path, path.with_name("link"))
    path.unlink()
    assert path.with_name("link").read_bytes() == b"x" * MIB
    path.with_name("link").unlink()


@pytest.mark.parametrize("delete", [unlink, replace, unlink_both_names])
def test_space_is_free_before_the_kernel_forgets_the_file(small, delete):
    """The O_PATH descriptor keeps the kernel from forgetting it."""
    path = small.path / "file"
    path.write_bytes(b"x" * MIB)
    fd = os.open(path, os.O_PATH)
    try:
        assert used(small) == MIB
        delete(path)
        assert used(small) == 0
        assert (os.fstat(fd).st_nlink, os.fstat(fd).st_size) == (0, MIB)
    finally:
        os.close(fd)


def test_space_is_free_right_after_a_close(small):
    """RELEASE and UNLINK arrive together, and may be served side by side."""
    for _ in range(200):
        (small.path / "file").write_bytes(b"x" * MIB)
        (small.path / "file").unlink()
        assert used(small) == 0


def test_a_large_directory_is_let_go(mount):
    (mount.backing / "dir").mkdir()
    for name in (f"{i:0200}" for i in range(500)):
        (mount.backing / "dir" / name).touch()
    subprocess.run(["find", mount.backing / "dir", "-type", "f", "-delete"], check=True)
    if (mount.backing / "dir").stat().st_blocks * 512 <= 64 << 10:
        pytest.skip("needs a filesystem whose directories do not shrink")
    fd = os.open(mount.path / "dir", os.O_PATH)
    (mount.path / "dir").rmdir()
    assert "deleted" not in mount.run("find", f"/proc/{mount.pid}/fd", "-lname", "*/dir *", "-ls")
    assert os.fstat(fd).st_nlink == 0
    os.close(fd)


def test_an_open_file_keeps_its_space_and_its_bytes(small):
    path, data = small.path / "file", os.urandom(MIB)
    path.write_bytes(data)
    with open(path, "rb") as file:
        path.unlink()
        assert used(small) == MIB and file.read() == data
        with open(f"/proc/self/fd/{file.fileno()}", "rb") as again:
            assert again.read() == data


def test_a_new_file_is_not_taken_for_a_deleted_one(mount):
    """It may get the same inode number within the same tick of the clock."""
    path = mount.path / "file"
    for _ in range(50):
        path.write_bytes(bytes(128 << 10))
        fd = os.open(path, os.O_PATH)
        path.unlink()
        path.write_bytes(b"new")
        assert (os.fstat(fd).st_nlink, path.stat().st_nlink, path.read_bytes()) == (0, 1, b"new")
        os.close(fd)
        path.unlink()
