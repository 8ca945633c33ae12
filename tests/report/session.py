"""What the steps share: temporary directories, the GPUs, and the environment that reaches them."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from report import command

REPOSITORY = Path(__file__).resolve().parents[2]
MODES = ("real", "double", "rehearsal", "emulated")


def remove(directory):
    command.unmount_beneath(directory)
    subprocess.run(["rm", "-rf", "--one-file-system", directory])


class Session(contextlib.ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.machines = []  # of gpubench.machine, one for each runtime that has a GPU
        self.env = {**os.environ, "GPUIOFS_BUILD": str(options.build), "PYTHONUNBUFFERED": "1"}
        self.env["GPUIOFS_TEST_GPU"] = options.mode

    def __enter__(self):
        self.work = self.directory(self.options.dir)
        # The tests run as other users too, who may be unable to reach the directory above.
        self.scratch = self.directory(os.environ.get("GPUIOFS_SCRATCH", "/var/tmp"))
        self.env["GPUIOFS_SCRATCH"] = str(self.scratch)
        return self

    def directory(self, parent):
        path = Path(tempfile.mkdtemp(prefix="report-", dir=parent)).resolve()
        self.callback(remove, path)
        path.chmod(0o755)
        return path

    @property
    def python(self):
        made = REPOSITORY / ".venv/bin/python"
        return os.environ.get("PYTHON") or (made if made.exists() else sys.executable)

    @property
    def gpuiofs(self):
        return self.options.build / "bin/gpuiofs"

    def gpu_env(self):
        """What gives a command the GPUs that the tests choose for themselves in this mode.

        On the emulator this whole process has them already.
        """
        mode, runtime, env = self.options.mode, self.options.runtime, {}
        built = self.options.build / "tests"
        doubled = {"double": [runtime] if runtime else ["cuda", "hip"], "rehearsal": ["cuda"]}
        for name in doubled.get(mode, ()):
            variable = f"GPUIOFS_DOUBLE_{name.upper()}"
            env[variable] = os.environ.get(variable, str(self.scratch / name))
            path = [str(built / "doubles"), os.environ.get("LD_LIBRARY_PATH")]
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, path))
        on_nvidia = mode == "real" and not os.path.exists("/dev/kfd")
        if mode == "rehearsal" or (on_nvidia and runtime == "hip"):
            env["GPUIOFS_HIP_LIBRARY"] = str(built / "adapter/libamdhip64.so.7")
        return env

    def tests_env(self):
        """Where a machine has several releases of HIP, the tests get the one that is reported."""
        for machine in self.machines:
            if machine.vendor.runtime == "hip" and not (machine.simulated or machine.adapter):
                return {"GPUIOFS_HIP_LIBRARY": machine.runtime_path}
        return {}

    def warnings(self):
        if self.options.mode != "real" or any(machine.simulated for machine in self.machines):
            return ["This ran on test doubles or an emulator, and no figure in it means anything."]
        if any(machine.adapter for machine in self.machines):
            return ["HIP here is our test adapter on an NVIDIA GPU. It says nothing of AMD's GPUs."]
        return []

    def run(self, argv, env=None, *, cwd=None, timeout=None, stall=None, unmount=True):
        """With `unmount`, nothing stays mounted in our directories afterwards."""
        try:
            return command.run(
                argv,
                env={**self.env, **(env or {})},
                cwd=cwd or self.scratch,
                timeout=timeout or self.options.timeout,
                stall=stall or self.options.stall,
            )
        finally:
            for directory in (self.work, self.scratch) if unmount else ():
                command.unmount_beneath(directory)
