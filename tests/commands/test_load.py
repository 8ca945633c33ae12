"""gpuiofs load"""

import contextlib
import json
import os
import pty
import subprocess

import pytest
from harness.commands import KIB, MIB, PINNED_ROUTE, refusal, report
from harness.gpu import needs_double
from harness.library import kept_cached, settle
from harness.mount import BUILD, as_user, gpuiofs, public_build


def load(*args, device="host", **kwargs):
    return report("load", *args, "--device", device, "--verify", **kwargs)


def totals(result):
    return result["files"], result["bytes"], result["verified"]


def test_a_file_goes_through_the_daemon_to_the_host(each_mount):
    size = 20 * MIB + 1
    result = load(each_mount.create("weights", os.urandom(size)))
    assert totals(result) == (1, size, True)
    assert result["device"] == "host"
    assert result["daemon_bytes"] == sum(result["routes"].values()) == size
    assert result["gb_per_second"] == pytest.approx(size / result["seconds"] / 1e9)
    assert result["cpu_seconds"] > 0
    stats = report("stats", each_mount.path)
    assert stats["bytes_read"] == size and stats["buffers"] == 0


def test_a_cached_file_reaches_the_best_device_from_the_page_cache(runtime, gpu_mount):
    path = gpu_mount.create("weights", os.urandom(24 * MIB))
    with kept_cached(gpu_mount.backing / "weights"):
        settle(path)
        for _ in range(2):  # the first reads may bounce
            load(path, device=f"{runtime.name}:0", env=runtime.env)
        result = load(path, device="auto", env=runtime.env)
    assert result["device"] != "host"
    assert totals(result) == (1, 24 * MIB, True)
    assert result["routes"][PINNED_ROUTE[result["device"].partition(":")[0]]] > 0


@pytest.mark.parametrize("flags", [[], ["--direct"]], ids=["buffered", "direct"])
def test_files_of_every_size_pass_through_a_smaller_buffer(runtime, gpu_mount, flags):
    sizes = [0, 1, 4095, 70_001, MIB - 74_097, 0, MIB, 0, MIB + 1, 9 * MIB + 7]
    for index, size in enumerate(sizes):
        gpu_mount.create(f"{index}", os.urandom(size))
    result = load(
        gpu_mount.path, "--buffer", "1M", *flags, device=f"{runtime.name}:0", env=runtime.env
    )
    assert totals(result) == (len(sizes), sum(sizes), True)


@needs_double
def test_a_file_may_be_larger_than_the_device(runtime, gpu_mount):
    runtime.configure(memory=16 * MIB)
    path = gpu_mount.create("weights", os.urandom(40 * MIB))
    assert totals(load(path, device=f"{runtime.name}:1", env=runtime.env)) == (1, 40 * MIB, True)


@needs_double
@pytest.mark.parametrize("size", [200 * KIB, 9 * MIB], ids=["batched", "alone"])
def test_verify_catches_wrong_bytes(runtime, make_mount, size):
    mount = make_mount(env=runtime.env)
    path = mount.create("weights", os.urandom(size))
    device = runtime.device_name()
    load(path, device=device, env=runtime.env)
    (engine,) = report("stats", mount.path)["engines"]
    with runtime.inject("dma", "corrupt", count=0, pid=engine["pid"]):
        options = f"--device={device}", "--verify", "--json"
        result = gpuiofs("load", path, *options, env=runtime.env, check=False)
    assert result.returncode == 1
    assert f"{path} and {device} differ at byte" in result.stderr
    assert not json.loads(result.stdout)["verified"]


def test_nothing_is_called_verified_that_was_not(mount):
    assert not report("load", mount.create("file", b"x"), "--device", "host")["verified"]


def test_small_files_are_read_many_at_a_time(mount):
    sizes = [1 + index * 37 % 9000 for index in range(2500)]
    for index, size in enumerate(sizes):
        mount.create(f"{index % 50}/{index}", os.urandom(size))
    result = load(mount.path)
    assert totals(result) == (len(sizes), sum(sizes), True)
    assert result["daemon_bytes"] > sum(sizes) * 0.9
    assert report("stats", mount.path)["reads"] < 50


def test_links_are_followed_and_each_file_is_read_once(mount, scratch):
    mount.create("blobs/a", os.urandom(300 * KIB))
    mount.create("blobs/unused", os.urandom(5))
    (scratch / "outside").write_bytes(os.urandom(70))
    snapshot = mount.backing / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to("../../blobs/a")
    (snapshot / "again").symlink_to("../../blobs/a")
    (snapshot / "outside").symlink_to(scratch / "outside")
    (snapshot / "loop").symlink_to(".")
    os.mkfifo(snapshot / "fifo")

    result = load(mount.path / "snapshots/main")
    assert totals(result) == (2, 300 * KIB + 70, True)
    assert result["daemon_bytes"] == 300 * KIB
    assert totals(load(mount.path, mount.path / "blobs")) == (3, 300 * KIB + 75, True)


def test_any_name_and_relative_paths_work(mount):
    names = ["-dash", "two words", "line\nbreak", os.fsdecode(b"\xff\xfe")]
    for name in names:
        mount.create(name, b"1234")
    result = gpuiofs("load", "--verify", "--json", "--device=host", "--", *names, cwd=mount.path)
    assert totals(json.loads(result.stdout)) == (4, 16, True)


def test_an_empty_directory_loads_nothing(mount):
    assert totals(load(mount.path)) == (0, 0, True)


def test_files_outside_any_mount_are_read_locally(scratch):
    (scratch / "file").write_bytes(os.urandom(MIB))
    result = load(scratch)
    assert totals(result) == (1, MIB, True)
    assert result["daemon_bytes"] == 0 and "no-mount" in result["reasons"]


def test_what_cannot_be_read_is_named_and_the_rest_is_loaded(mount, scratch):
    mount.create("good", os.urandom(MIB))
    mount.create("secret", b"x").chmod(0o600)
    mount.create("closed/file", b"x").parent.chmod(0o700)
    (mount.backing / "dangling").symlink_to("nowhere")
    as_root = os.geteuid() == 0
    if not as_root:
        (mount.path / "secret").chmod(0o200)
        (mount.path / "closed").chmod(0o300)
    result = gpuiofs(
        "load",
        mount.path,
        "--json",
        "--verify",
        "--device=host",
        check=False,
        prefix=as_user(4321) if as_root else (),
        build=public_build(scratch),
    )
    (mount.path / "closed").chmod(0o700)

    assert result.returncode == 1
    assert f"{mount.path}/secret: Permission denied" in result.stderr
    assert f"{mount.path}/closed: Permission denied" in result.stderr
    assert f"{mount.path}/dangling: No such file" in result.stderr
    loaded = json.loads(result.stdout)
    assert (loaded["files"], loaded["bytes"], loaded["failed"]) == (1, MIB, 3)


@needs_double
def test_a_device_without_room_says_so(runtime, mount):
    path, option = mount.create("file", b"x"), f"--device={runtime.device_name()}"
    with runtime.inject("alloc", code=2, count=0):
        assert "memory" in refusal("load", path, option, env=runtime.env).lower()


def test_people_get_a_summary_and_only_a_terminal_gets_a_bar(mount):
    path = mount.create("file", os.urandom(3 * MIB))
    plain = gpuiofs("load", path, "--verify", "--device=host")
    assert not plain.stderr
    for part in (
        "Loaded 1 file, 3.00 MiB, into host",
        "B/s",
        "CPU time",
        "by the daemon",
        "Verified",
    ):
        assert part in plain.stdout

    screen, terminal = pty.openpty()
    argv = [BUILD / "bin/gpuiofs", "load", path, "--device=host"]
    subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError):  # a closed terminal ends with EIO
        while part := os.read(screen, 65536):
            drawn += part
    os.close(screen)
    assert b"0%  0 B of 3.00 MiB" in drawn and drawn.endswith(b"\r\x1b[K")
