"""PyTorch, for tests that run it in a process of its own."""

import importlib.util
import os
import subprocess
import sys

import pytest
from harness.gpu import MODE
from harness.mount import REPO

needs_nvidia = pytest.mark.skipif(
    MODE != "real" or not os.path.exists("/dev/nvidiactl"),
    reason="needs an NVIDIA GPU, and GPUIOFS_TEST_GPU=real",
)


@pytest.fixture(scope="session")
def pytorch_env():
    """What to add to a process's environment. The first use may install PyTorch for the CPU."""
    if importlib.util.find_spec("torch"):
        return {}
    env = {**os.environ, "PYTHON": sys.executable}
    packages = subprocess.check_output([REPO / "tests/python/pytorch.sh"], env=env, text=True)
    return {"PYTHONPATH": packages.strip()}


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=[pytest.mark.gpu, needs_nvidia])])
def pytorch_device(request):
    return request.param
