"""gpuiofs bench, and the peer benchmark. They must run and verify; no figure is judged here."""

import json
import os
import shutil
import signal
import subprocess
import sys

from harness.commands import MIB, PINNED_ROUTE, refusal, report
from harness.gpu import needs_double
from harness.mount import BUILD, REPO, gpuiofs, mount_table, wait_until

QUICK = ["--size", "4M", "--rounds", "1"]


def test_a_directory_gets_every_row_and_is_left_as_it_was(runtime, gpu_mount):
    device = f"{runtime.name}:0"
    result = report("bench", gpu_mount.path, *QUICK, "--device", device, env=runtime.env)
    rows = {row["name"]: row for row in result["rows"]}
    assert result["device"] == device and len(rows) == 8
    assert all(row["bytes"] == 4 * MIB and row["seconds"] > 0 for row in rows.values())
    assert rows["cached, read again"]["routes"][PINNED_ROUTE[runtime.name]] == 4 * MIB
    assert rows["not cached, O_DIRECT"]["routes"][PINNED_ROUTE[runtime.name]] == 0
    assert report("stats", gpu_mount.path)["bytes_written"] == 4 * MIB
    assert not list(gpu_mount.backing.iterdir())


def test_a_file_is_only_read(mount):
    data = os.urandom(2 * MIB + 3)
    path = mount.create("file", data)
    text = gpuiofs("bench", path, "--device", "host").stdout
    assert "2.00 MiB into host; medians of 3" in text and "not cached, O_DIRECT" in text
    assert "overwrite" not in text and path.read_bytes() == data


def test_what_cannot_be_timed_is_refused(make_mount):
    mount = make_mount("ro")
    assert "too small" in refusal("bench", mount.create("file", b"x"))
    assert "Read-only file system; name a file" in refusal("bench", mount.path)


def test_an_interrupt_leaves_no_temporary_file(mount):
    argv = [BUILD / "bin/gpuiofs", "bench", mount.path, "--size=32M", "--rounds=100"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as bench:
        wait_until(lambda: list(mount.backing.iterdir()), "the temporary file")
        bench.terminate()
    assert bench.returncode == -signal.SIGTERM
    assert not list(mount.backing.iterdir())


def test_a_link_put_in_place_of_the_temporary_file_is_not_written_through(mount):
    data = os.urandom(4 * MIB)
    other = mount.create("other/file", data)
    (mount.path / "link").symlink_to(other)
    argv = [BUILD / "bin/gpuiofs", "bench", mount.path, "--size=4M", "--rounds=5", "--device=host"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL):
        (temporary,) = wait_until(lambda: list(mount.backing.glob(".gpuiofs-*")), "the file")
        (mount.path / "link").rename(mount.path / temporary.name)
    assert other.read_bytes() == data


@needs_double
def test_wrong_bytes_fail_the_bench(cuda, make_mount):
    mount = make_mount(env=cuda.env)
    path = mount.create("file", os.urandom(MIB))
    gpuiofs("load", path, "--device=cuda:0", env=cuda.env)
    (engine,) = report("stats", mount.path)["engines"]
    with cuda.inject("dma", "corrupt", count=0, pid=engine["pid"]):
        assert "differ at byte" in refusal("bench", path, *QUICK, "--device=cuda:0", env=cuda.env)


def peer_benchmark(scratch, *args, env=None, script="gpu.py"):
    """Returns the exit status and the groups of the report."""
    output = scratch / "report.json"
    sizes = ["--size=4M", "--disk-size=2M", "--samples=300", "--rounds=1"]
    result = subprocess.run(
        [
            sys.executable,
            REPO / "tests/bench" / script,
            *sizes,
            "--dir",
            scratch,
            "--json",
            output,
            *args,
        ],
        env={**os.environ, "GPUIOFS_BENCH_UDEV": "1", **(env or {})},
    )
    assert not [row for row in mount_table() if row[0].is_relative_to(scratch)]
    return result.returncode, json.loads(output.read_text())["groups"]


def test_the_peer_benchmark_runs_on_the_host_and_reuses_its_data(scratch):
    status, groups = peer_benchmark(scratch, "host")
    assert status == 0 and groups["host"]["targets"][0]["value"] > 0

    with open(scratch / "data/big", "r+b") as file:
        file.seek(3 * MIB)
        file.write(b"spoiled")
    status, groups = peer_benchmark(scratch, "host")
    assert status == 1 and groups["host"]["targets"][0]["met"] is None
    assert all("WRONG BYTES" in row["error"] for row in groups["host"]["rows"])


@needs_double
def test_the_peer_benchmark_judges_every_target(cuda, scratch):
    stand_in = BUILD / "lib/gpuiofs/compat/libcufile.so.0"
    status, groups = peer_benchmark(scratch, "--cufile", stand_in, env=cuda.env)
    assert status == 0 and len(groups) == 12
    for name, group in groups.items():
        assert group["targets"] and all(each["met"] is not None for each in group["targets"]), name


@needs_double
def test_the_cache_benchmark_judges_every_target(cuda, scratch):
    stand_in = BUILD / "lib/gpuiofs/compat/libcufile.so.0"
    # The other script's test has run the rest, and larger chunks only take longer.
    args = ["pinning", "chunks", "resident", "--skip=32 MiB", "--resident-size=4M"]
    status, groups = peer_benchmark(
        scratch, *args, "--cufile", stand_in, env=cuda.env, script="cache.py"
    )
    assert status == 0 and len(groups) == 3
    for name, group in groups.items():
        assert group["targets"] and all(each["met"] is not None for each in group["targets"]), name
    assert not list((scratch / "data/chunks").iterdir())


def test_a_baseline_takes_turns_with_each_of_our_rows(scratch):
    for part in ("bin", "lib", "libexec"):
        shutil.copytree(BUILD / part, scratch / "other" / part, symlinks=True)
    status, groups = peer_benchmark(scratch, "host", "--rounds=3", "--baseline", scratch / "other")
    peer, ours, theirs = groups["host"]["rows"]
    assert status == 0 and (peer["name"], theirs["name"]) == ("one pread", "gpuiofs, baseline")
    pairs = list(zip(ours["rounds"], theirs["rounds"], strict=True))
    assert [a["began"] < b["began"] for a, b in pairs] == [True, False, True]
    verdict = groups["host"]["targets"][-1]
    assert verdict["value"] == ours["median"]["gb_per_s"] / theirs["median"]["gb_per_s"]
    assert verdict["rounds"] == [a["gb_per_s"] / b["gb_per_s"] for a, b in pairs]


@needs_double
def test_a_row_that_hangs_costs_only_itself(cuda, scratch):
    with cuda.inject("cuMemsetD8_v2", "hang"):
        status, groups = peer_benchmark(
            scratch, "latency", "--skip=cuFile", "--timeout=3", env=cuda.env
        )
    errors = [row["error"] for row in groups["latency"]["rows"]]
    assert status == 1 and errors == ["no answer in 3 s", None]
    assert groups["latency"]["targets"] == []
