"""The Python hooks get into a program's own environment, and leave the rest of it as it was."""

import os
import re
import shutil
import subprocess
import sys

import numpy
import pytest
from harness.commands import MIB
from harness.mount import BUILD, REPO, gpuiofs, public_build
from safetensors.numpy import save_file

LOAD = """
from safetensors.numpy import load_file
import sys
sys.stdout.write(load_file(sys.argv[1], backend="pread")["a"].tobytes().hex())
"""


@pytest.fixture
def model(mount):
    data = os.urandom(MIB)
    save_file({"a": numpy.frombuffer(data, numpy.float32)}, mount.backing / "model")
    return mount.path / "model", data.hex()


def run(code, *args, **kwargs):
    """Returns what it printed, and the bytes of each outcome in the report."""
    result = gpuiofs("run", "--report", sys.executable, "-c", code, *args, **kwargs)
    assert all(line.startswith("gpuiofs: ") for line in result.stderr.splitlines()), result.stderr
    outcomes = re.findall(r"^gpuiofs:   (\S+) +(\d+) bytes", result.stderr, re.M)
    return result.stdout, {name: int(size) for name, size in outcomes}


def plain(code, env):
    argv = [sys.executable, "-c", code]
    return subprocess.check_output(argv, env={**os.environ, **env}, text=True)


def test_the_report_counts_a_load_that_was_taken_over(model):
    path, data = model
    assert run(LOAD, path) == (data, {"safetensors": MIB})


def test_a_child_process_is_hooked_too(model):
    path, data = model
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {LOAD!r}, sys.argv[1]])"
    assert run(child, path) == (data, {"safetensors": MIB})


def test_start_up_adds_one_module_and_nothing_to_the_path():
    code = "import sys; print(sys.path, sorted(set(sys.modules) - {'_gpuiofs_hooks'}))"
    assert run(code) == (plain(code, {}), {})


def test_importing_safetensors_does_not_import_the_package_and_keeps_the_loader():
    code = """
import importlib.util, sys
assert importlib.util.find_spec("safetensors._safetensors_rust").loader.path
import safetensors._safetensors_rust as module
print(type(module.__loader__), type(module.__spec__.loader))
print([name for name in sys.modules if "gpuiofs." in name or name in ("torch", "numpy")])
"""
    assert run(code) == (plain(code, {}), {})


@pytest.mark.parametrize("nested", [False, True])
def test_the_programs_own_sitecustomize_runs_once_and_is_importable(model, scratch, nested):
    path, data = model
    (scratch / "sitecustomize.py").write_text("import safetensors.numpy; print(__name__)")
    code = f"import sitecustomize; print(sitecustomize.__file__)\n{LOAD}"
    outer = [public_build(scratch) / "bin/gpuiofs", "run"] if nested else []

    result = run(code, path, env={"PYTHONPATH": str(scratch)}, prefix=outer)

    assert result == (f"sitecustomize\n{scratch}/sitecustomize.py\n{data}", {"safetensors": MIB})


def test_a_sitecustomize_that_fails_is_reported_as_before(scratch):
    (scratch / "sitecustomize.py").write_text("import absent")
    argv, env = [sys.executable, "-c", "pass"], {**os.environ, "PYTHONPATH": str(scratch)}
    before = subprocess.run(argv, env=env, capture_output=True, text=True).stderr
    assert "No module named 'absent'" in before and gpuiofs("run", *argv, env=env).stderr == before


@pytest.mark.parametrize("installed", [False, True])
def test_the_name_gpuiofs_is_left_to_the_program(model, scratch, installed):
    path, data = model
    if installed:
        (scratch / "gpuiofs.py").write_text("")
    code = f"{LOAD}\nimport importlib.util\nprint(importlib.util.find_spec('gpuiofs').origin)"
    code = code if installed else code.replace(".origin", "")
    origin = scratch / "gpuiofs.py" if installed else None

    result = run(code, path, env={"PYTHONPATH": str(scratch)})

    assert result == (f"{data}{origin}\n", {"safetensors": MIB})


def test_it_works_beside_the_public_package(model):
    path, data = model
    code = f"{LOAD}\nimport gpuiofs\nprint(gpuiofs.safetensors.load_numpy(sys.argv[1])['a'].nbytes)"
    result = run(code, path, env={"PYTHONPATH": str(REPO / "gpuio/python")})
    assert result == (f"{data}{MIB}\n", {"safetensors": MIB})


def test_an_old_python_gets_no_hooks():
    code = """
import sys
sys.version_info = 3, 9, 0
sys.path.insert(0, sys.argv[1])
try:
    import sitecustomize
except ImportError:
    pass
print("_gpuiofs_hooks" in sys.modules, sys.argv[1] in sys.path)
"""
    argv = [sys.executable, "-S", "-c", code, BUILD / "lib/gpuiofs/site"]
    assert subprocess.check_output(argv, text=True) == "False False\n"


def test_a_damaged_installation_leaves_the_load_to_the_library(model, scratch):
    path, data = model
    build = public_build(scratch)
    shutil.rmtree(build / "lib/gpuiofs/site/_gpuiofs_hooks/gpuiofs")
    assert run(LOAD, path, build=build) == (data, {"python-failed": path.stat().st_size})


def test_the_hooks_work_without_the_preload_library(model):
    path, data = model
    code = f"{LOAD}\nassert '_gpuiofs_hooks.gpuiofs' in sys.modules"
    argv = ["env", "-u", "LD_PRELOAD", sys.executable, "-c", code, path]
    assert gpuiofs("run", *argv).stdout == data
