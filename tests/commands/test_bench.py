"""gpuiofs bench, and the peer benchmark. They must run and verify; no figure is judged here."""

import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from bench.gpubench.machine import find_gpu, find_library
from bench.gpubench.worker import JobFailed
from harness.commands import MIB, PINNED_ROUTE, refusal, report
from harness.gpu import needs_double, needs_emulator
from harness.mount import BUILD, REPO, gpuiofs, mount_table, wait_until

QUICK = ["--size", "4M", "--rounds", "1"]
COMPAT = BUILD / "lib/gpuiofs/compat"
API = {"cuda": "cuFile", "hip": "hipFile"}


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
def test_wrong_bytes_fail_the_bench(runtime, make_mount):
    mount = make_mount(env=runtime.env)
    path = mount.create("file", os.urandom(MIB))
    gpuiofs("load", path, f"--device={runtime.device_name()}", env=runtime.env)
    (engine,) = report("stats", mount.path)["engines"]
    with runtime.inject("dma", "corrupt", count=0, pid=engine["pid"]):
        assert "differ at byte" in refusal(
            "bench", path, *QUICK, f"--device={runtime.device_name()}", env=runtime.env
        )


def start_peer_benchmark(scratch, *args, env=None, script="gpu.py"):
    sizes = ["--size=4M", "--disk-size=2M", "--samples=300", "--rounds=1"]
    places = ["--dir", scratch, "--json", scratch / "report.json"]
    result = subprocess.run(
        [sys.executable, REPO / "tests/bench" / script, *sizes, *places, *args],
        env={**os.environ, "GPUIOFS_BENCH_UDEV": "1", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(result.stdout)
    assert not [row for row in mount_table() if row[0].is_relative_to(scratch)]
    return result


def peer_benchmark(scratch, *args, **more):
    """Returns the exit status and the groups of the report."""
    result = start_peer_benchmark(scratch, *args, **more)
    return result.returncode, json.loads((scratch / "report.json").read_text())["groups"]


def stand_in(runtime):
    """The option that puts our drop-in in the vendor's place, which only a double allows."""
    name = API[runtime.name].lower()
    return f"--{name}={COMPAT}/lib{name}.so.0"


def rows_of(groups):
    return {row["name"]: row for group in groups.values() for row in group["rows"]}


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
def test_the_peer_benchmark_judges_every_target(runtime, scratch):
    status, groups = peer_benchmark(scratch, stand_in(runtime), env=runtime.env)
    rows = rows_of(groups)
    assert status == 0 and len(groups) == 12 and all(row["median"] for row in rows.values())
    assert ("compat" in rows[f"{API[runtime.name]}Read"]["settings"]) == (runtime.name == "hip")
    for name, group in groups.items():
        assert group["targets"] and all(each["met"] is not None for each in group["targets"]), name


@needs_double
def test_the_cache_benchmark_judges_every_target(runtime, scratch):
    # The test of gpu.py runs the other groups, and larger chunks only take longer.
    args = ["pinning", "chunks", "resident", "--skip=32 MiB", "--resident-size=4M"]
    status, groups = peer_benchmark(
        scratch, *args, stand_in(runtime), env=runtime.env, script="cache.py"
    )
    assert status == 0 and len(groups) == 3
    for name, group in groups.items():
        assert group["targets"] and all(each["met"] is not None for each in group["targets"]), name
    assert not list((scratch / "data/chunks").iterdir())


@needs_double
def test_without_hipfile_the_other_peers_run_alone(hip, scratch):
    # The loader's search leads to our drop-in, as it does under `gpuiofs run`.
    env = {**hip.env, "LD_LIBRARY_PATH": f"{COMPAT}:{hip.env['LD_LIBRARY_PATH']}"}
    result = start_peer_benchmark(scratch, "writes", "dropin", "--runtime=hip", env=env)
    figures = json.loads((scratch / "report.json").read_text())
    if library := figures["machine"]["hipfile"]:
        assert not library.startswith(str(BUILD))
        pytest.skip("needs a machine without AMD's hipFile")
    assert result.returncode == 0 and "the other peers run alone" in result.stdout
    assert "is our own drop-in" in result.stdout and "no figure means anything" in result.stdout
    for name, row in rows_of(figures["groups"]).items():
        theirs = "hipFile" in name or "AMD's" in name
        assert ("skipped" in row, bool(row["median"]), row["error"]) == (theirs, not theirs, None)
    targets = [each["target"] for group in figures["groups"].values() for each in group["targets"]]
    assert targets == [
        *(f"{mode} / host memory" for mode in ("buffered", "O_DIRECT")),
        *(f"{calls} / link" for calls in ("64 MiB calls", "one call")),
    ]


@needs_double
def test_memory_that_hip_lacks_is_skipped_but_an_error_fails(hip, scratch):
    with (
        hip.inject("hipMallocManaged", code=801, count=0),
        hip.inject("hipMallocAsync", code=2, count=0),
    ):
        env = {**hip.env, "GPUIOFS_HIP_LIBRARY": "libamdhip64.so.5"}
        status, groups = peer_benchmark(scratch, "kinds", "--runtime=hip", "--skip=File", env=env)
    rows = rows_of(groups)
    assert rows["vmm: gpuiofs"]["skipped"] == "virtual memory management needs HIP 6"
    assert rows["managed: gpuiofs"]["skipped"] == "HIP does not support hipMallocManaged here"
    assert status == 1 and rows["pool: gpuiofs"]["error"].startswith("hipMallocAsync: ")
    assert rows["device: gpuiofs"]["median"] and rows["pinned: gpuiofs"]["median"]


@needs_emulator
def test_amds_runtime_fills_memory_of_two_pieces_and_loads_the_kernel(hip, scratch):
    others = ("device", "pool", "managed", "pinned", "shared", "malloc", "ranges", "files", "read")
    args = ["kinds", "busy", "--size=24M", "--runtime=hip", *(f"--skip={n}" for n in others)]
    status, groups = peer_benchmark(scratch, *args, env=hip.env)
    rows = rows_of(groups)
    assert status == 0 and re.search("compiles and loads|hipRTC", rows["kernels alone"]["skipped"])
    assert rows["vmm: gpuiofs"]["median"] or "needs HIP 6" in rows["vmm: gpuiofs"]["skipped"]


def test_our_drop_in_is_refused_as_the_peer_on_a_gpu(runtime, monkeypatch):
    for variable, value in runtime.env.items():
        monkeypatch.setenv(variable, value)
    machine = dataclasses.replace(find_gpu(BUILD, [runtime.name]), simulated=False)
    with pytest.raises(JobFailed, match="is our own drop-in"):
        find_library(BUILD, machine, str(COMPAT / machine.vendor.soname))
    assert machine.gpu and not machine.library


def test_the_peer_benchmark_refuses_to_run_under_gpuiofs_run(runtime, scratch):
    script = [sys.executable, REPO / "tests/bench/gpu.py", "--dir", scratch]
    result = gpuiofs("run", "--", *script, "--runtime", runtime.name, env=runtime.env, check=False)
    assert result.returncode == 1 and "our drop-in is preloaded" in result.stderr


@needs_double
def test_the_hooks_overhead_is_timed_on_each_runtime(runtime, mount):
    program = BUILD / "tests/hook-overhead", mount.create("file", bytes(MIB)), runtime.name
    lines = gpuiofs("run", "--", *program, env=runtime.env).stdout.splitlines()
    assert sum(" copy, " in line for line in lines) == 4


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
