import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from harness.commands import MIB
from harness.mount import BUILD, REPO

LOAD = """
import sys, numpy, safetensors.numpy
data = numpy.fromfile("/srv/data/file", numpy.uint8)
safetensors.numpy.save_file({"a": data}, "model")
assert (safetensors.numpy.load_file("model", backend="pread")["a"] == data).all()
assert "gpuiofs" not in sys.modules
print(open("/proc/self/maps").read(), sys.modules["_gpuiofs_hooks.gpuiofs"].__file__)
"""


class System:
    """A sandbox that has neither the checkout nor the build, and has /srv/data/file."""

    def __init__(self, sandbox):
        self.run, self.view, self.env = sandbox.run, sandbox.view, sandbox.env
        self.overlay = sandbox.overlay
        shutil.copytree(REPO / "tests/package/outside", sandbox.directory / "outside")
        packages = sysconfig.get_path("purelib")  # for NumPy and safetensors
        self.run('mkdir /srv/packages; mount --bind -o ro "$1" /srv/packages', packages)
        sandbox.hide(BUILD)
        sandbox.hide(REPO)
        self.run('test ! -e "$1/bin"; mkdir -p /srv/data /mnt/data', BUILD)
        self.view("/srv/data/file").write_bytes(os.urandom(MIB))

    def search_first(self, directory):
        self.env["PATH"] = f"{directory}:{self.env['PATH']}"

    def check_load(self):
        """The installed command must load the mounted /mnt/data, through the installed engine."""
        report = json.loads(self.run("gpuiofs load /mnt/data --device host --verify --json"))
        assert report["verified"] and report["daemon_bytes"] == report["bytes"] == MIB

    def check_shows_the_file(self, *command):
        self.run('"$@" /mnt/data/file | cmp - /srv/data/file', *command)

    def check_drop_ins(self, prefix):
        """`gpuiofs run` must preload them, and each must find the library of the same prefix."""
        maps = self.run("gpuiofs run -- cat /proc/self/maps")
        for name in ("libgpuiofs", "gpuiofs/compat/libcufile", "gpuiofs/compat/libhipfile"):
            assert f"{prefix}/lib/{name}.so.0" in maps
        assert f"{prefix}/lib/gpuiofs/libgpuiofs-preload.so" in maps

    def check_python_hooks(self, prefix):
        """They must load through that prefix's library, for a Python that has no gpuiofs."""
        python = Path(sys.executable).resolve()
        said = self.run('PYTHONPATH=/srv/packages gpuiofs run --report "$@"', python, "-c", LOAD)
        assert re.search(rf"^gpuiofs:   safetensors +{MIB} bytes in 1 call", said, re.M), said
        libraries = set(re.findall(r" (/.*)/libgpuiofs\.so", said))
        assert libraries == {f"{prefix}/lib"} and f"{prefix}/lib/gpuiofs/site/" in said


@pytest.fixture
def system(sandbox):
    return System(sandbox)
