"""GPUs for tests: the fixtures `runtime`, `cuda`, `hip` and `gpu_mount`. See docs/testing-gpus.md.

A runtime has the methods of harness._runtime.Runtime, and:

    name, device_count
    real        whether it is the vendor's own; any other, and one that is emulated, is a Double too
    from_amd    whether it is real HIP, and not the adapter
    env         what a mount or a subprocess needs in order to use the same devices
    linked_env  the same, for one of our programs that was linked with a double
"""

import contextlib
import ctypes
import ctypes.util
import fcntl
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from harness import _emulator
from harness._runtime import Cuda, GpuError, Hip
from harness.mount import BUILD, scratch_directory, wait_until

MODE = os.environ.get("GPUIOFS_TEST_GPU", "double")

MODES = ("double", "real", "rehearsal", "emulated")

ON_AMD = MODE == "real" and os.path.exists("/dev/kfd")
# Whether HIP is the adapter over CUDA.
ADAPTED = MODE in ("real", "rehearsal") and not ON_AMD

needs_double = pytest.mark.needs_double
needs_emulator = pytest.mark.needs_emulator
# Over the adapter a process uses both runtimes: warming pins for CUDA, and the hooks see each copy
# that they pass on a second time. This leaves out the test's HIP cases there.
needs_one_runtime = pytest.mark.needs_one_runtime

Traced = namedtuple("Traced", "event device thread address size stream")


def require_hip(runtime, version, why):
    """Skips the test on an older HIP."""
    if runtime.name == "hip" and runtime.version < version:
        pytest.skip(f"needs an AMD GPU with ROCm {version[0]}.{version[1]} or later, {why}")


def require_kind(runtime, kind):
    if kind.startswith("vmm"):
        require_hip(runtime, (6, 0), "for virtual memory management")


def require_pin(runtime, pin):
    if pin == "pages":
        require_hip(runtime, (6, 0), "to register a file mapping")


class Fault:
    """Lasts until clear(), the end of a `with` block, or the end of the test."""

    def __init__(self, library, index):
        assert index >= 0, "too many faults"
        self._library, self._index = library, index

    @property
    def fired(self):
        return self._library.double_fired(self._index)

    def wait(self):
        wait_until(lambda: self.fired, "the fault to fire")

    def clear(self):
        """Also lets calls that hang go on."""
        self._library.double_clear(self._index)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.clear()


class Double:
    """Controls every process that has this runtime's `env`, at once."""

    _ACTIONS = ("fail", "hang", "delay", "corrupt", "crash")

    def inject(self, name, action="fail", *, code=999, seconds=0, nth=1, count=1, pid=0):
        """Affects `count` calls (0: all) from the `nth` on, in process `pid` (0: any).

        `name` is a vendor function or one of: init, context, alloc, export, import, close, pin,
        unpin, stream, event, record, wait, call, copy (queueing one), dma (running one), p2p.
        Only dma and p2p can be corrupted. For p2p, `code` is an errno or a cuFile error.
        """
        assert action != "corrupt" or name in ("dma", "p2p")
        value = ctypes.c_int64(int(seconds * 1000) if action == "delay" else code)
        action = self._ACTIONS.index(action)
        index = self.control.double_inject(name.encode(), action, value, nth, count, pid)
        return Fault(self.control, index)

    def configure(self, **settings):
        """Changes SETTINGS of tests/doubles/control.h until the end of the test."""
        for name, value in settings.items():
            assert self.control.double_set(name.encode(), ctypes.c_int64(value)) == 0, name

    def counters(self, pid=None):
        """COUNTERS of tests/doubles/control.h; all zero if the process never used the runtime."""
        self.control.double_counter_names.restype = ctypes.c_char_p
        names = self.control.double_counter_names().decode().split()
        file = self.directory / f"counters.{pid or os.getpid()}"
        data = (file.read_bytes() if file.exists() else b"").ljust(8 * len(names), b"\0")
        values = struct.unpack(f"{len(names)}q", data)
        return SimpleNamespace(**dict(zip(names, values, strict=True)))

    def trace(self, pid=None):
        """What a process has done since configure(trace=1), in order.

        Each entry has `event` (pin, unpin, stream, to_device or to_host), the `device` that was
        current, the `thread`, the host memory's `address` and `size`, and the `stream`.
        """
        file = self.directory / f"trace.{pid or os.getpid()}"
        lines = map(str.split, file.read_text().splitlines() if file.exists() else [])
        return [Traced(event, *map(int, numbers)) for event, *numbers in lines]

    def place(self, nodes, processors):
        """Makes up a topology, for processes that have not yet started the runtime.

        Device i is on `nodes[i]`, and node n has the processors of the list `processors[n]`.
        """
        self.configure(devices=len(nodes))
        bus = {"cuda": "a", "hip": "c"}[self.name]
        files = {"devices/system/node/online": f"0-{len(processors) - 1}"}
        for device, node in enumerate(nodes):
            files[f"bus/pci/devices/0000:{bus}{device}:00.0/numa_node"] = node
        for node, cpulist in enumerate(processors):
            files[f"devices/system/node/node{node}/cpulist"] = cpulist
        for name, text in files.items():
            file = self.sysroot / "sys" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")

    def enable_p2p(self, **settings):
        """Makes the machine capable, for processes that have not yet probed it."""
        self.configure(p2p=1, **settings)
        marker = {
            "cuda": "proc/driver/nvidia-fs/version",
            "hip": "sys/class/kfd/kfd/topology/nodes/1/properties",
        }
        file = self.sysroot / marker[self.name]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("drm_render_minor 128\ncapability 64\n")

    def reset(self):
        """Ends all faults and settings, and returns the violations that the double has seen."""
        log = self.directory / "violations"
        seen = log.read_text().splitlines() if self.control.double_reset() else []
        log.unlink(missing_ok=True)
        for file in self.directory.glob("trace.*"):
            file.unlink()
        self._reset_sysroot()
        for file in self.directory.glob("memory.*"):
            with contextlib.suppress(OSError), open(file) as memory:
                fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.unlink()  # its processes have died
        return seen

    def _reset_sysroot(self):
        shutil.rmtree(self.sysroot, ignore_errors=True)


class CudaDouble(Cuda, Double):
    pass


class HipDouble(Hip, Double):
    pass


class EmulatedHip(Hip, Double):
    """AMD's runtime. Faults, settings and counters are those of the driver beneath it."""

    def describe_machine(self, **features):
        """See write_machine(). Only processes that have not yet started the runtime see it."""
        _emulator.write_machine(self.sysroot, **features)

    def enable_p2p(self):
        require_hip(self, (7, 2), "for its storage calls")
        self.configure(p2p=1)
        self.describe_machine(storage=True)

    _reset_sysroot = describe_machine


class Machine:
    """Opens each runtime once, because neither can be unloaded."""

    def __init__(self, public, state):
        self.public, self.state, self._opened = public, state, {}
        # Other users may be unable to reach the checkout.
        for part in ("doubles", "adapter"):
            shutil.copytree(BUILD / "tests" / part, public / part)

    def open(self, name):
        if name not in self._opened:
            if MODE == "double":
                self._opened[name] = self._double(name)
            elif MODE == "emulated":
                self._opened[name] = self._emulated(name)
            else:
                self._opened[name] = self._real_cuda() if name == "cuda" else self._real_hip()
            runtime = self._opened[name]
            runtime.real, runtime.linked_env = MODE != "double", runtime.env
            runtime.from_amd = name == "hip" and runtime.real and not ADAPTED
            if runtime.from_amd:
                runtime.linked_env = runtime.env | self._link_every_soname(runtime)
        return self._opened[name]

    @contextlib.contextmanager
    def hiding_cuda(self):
        """Within the block, the library sees no sign that this process has used the CUDA double."""
        cuda = self._opened.get("cuda") if MODE == "double" else None
        if not cuda:
            yield
            return
        cuda.current_device = None
        cuda.inject("cuDevicePrimaryCtxGetState", count=0, pid=os.getpid())
        yield
        assert not cuda.reset(), "the runtime was misused"

    def _link_every_soname(self, runtime):
        """The doubles' sonames all lead to AMD's runtime, whichever version it has."""
        info = (ctypes.c_char_p * 4)()
        assert ctypes.CDLL(None).dladdr(runtime.library.hipInit, info)
        library = Path(os.fsdecode(info[0]))
        (self.public / "sonames").mkdir()
        for major in (5, 6, 7):
            (self.public / f"sonames/libamdhip64.so.{major}").symlink_to(library)
        return self._env("sonames", library.parent)

    def _env(self, *parts, **more):
        path = [*(str(self.public / part) for part in parts), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, path)), **more}

    def _double(self, name):
        file = "libcuda.so.1" if name == "cuda" else "libamdhip64.so.7"
        path, directory, sysroot = (
            self.public / "doubles" / file,
            self.state / name,
            self.public / "sysroot",
        )
        env = self._env("doubles", GPUIOFS_TEST_SYSROOT=str(sysroot))
        env[f"GPUIOFS_DOUBLE_{name.upper()}"] = str(directory)
        with mock.patch.dict(os.environ, env):
            runtime = (CudaDouble if name == "cuda" else HipDouble)(ctypes.CDLL(str(path)))
        runtime.env, runtime.directory, runtime.sysroot = env, directory, sysroot
        runtime.control = runtime.library
        return runtime

    def _emulated(self, name):
        if name == "cuda":
            pytest.skip("needs an NVIDIA GPU")
        directory, sysroot = self.state / name, self.public / "sysroot"
        env = _emulator.machine(directory, sysroot)
        with mock.patch.dict(os.environ, env):
            runtime = EmulatedHip(ctypes.CDLL(os.environ["GPUIOFS_HIP_LIBRARY"]))
        runtime.env, runtime.directory, runtime.sysroot = env, directory, sysroot
        runtime.control = ctypes.CDLL(None)
        return runtime

    def _real_cuda(self):
        if MODE == "rehearsal":
            return self._double("cuda")
        try:
            runtime = Cuda(ctypes.CDLL("libcuda.so.1"))
        except (OSError, GpuError) as error:
            assert os.path.exists("/dev/kfd"), f"GPUIOFS_TEST_GPU=real, but no GPU: {error}"
            pytest.skip("needs an NVIDIA GPU")
        runtime.env = {}
        return runtime

    def _real_hip(self):
        if ON_AMD:
            path = os.environ.get("GPUIOFS_HIP_LIBRARY") or ctypes.util.find_library("amdhip64")
            path = path or "/opt/rocm/lib/libamdhip64.so"
            env = {"GPUIOFS_HIP_LIBRARY": path}
        else:
            path = str(self.public / "adapter/libamdhip64.so.7")
            parts = ("adapter", "doubles") if MODE == "rehearsal" else ("adapter",)
            env = {**self.open("cuda").env, **self._env(*parts, GPUIOFS_HIP_LIBRARY=path)}
        runtime = Hip(ctypes.CDLL(path))
        runtime.env = env
        return runtime


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main():
    """The emulator has to be preloaded, and a process has one IPC mode: start anew for each."""
    if MODE != "emulated" or hasattr(ctypes.CDLL(None), "amdgpu_bo_import"):
        return None
    statuses = []
    with _emulator.preloading() as env:
        for legacy in os.environ.get(_emulator.IPC_MODE) or "01":
            print(f"{env['GPUIOFS_HIP_LIBRARY']}, {_emulator.IPC_MODE}={legacy}", flush=True)
            env[_emulator.IPC_MODE] = legacy
            argv = [sys.executable, *sys.orig_argv[1:]]
            statuses.append(subprocess.run(argv, env=os.environ | env).returncode)
    return next(filter(None, statuses), 0)


def pytest_configure(config):
    if MODE not in MODES:
        raise pytest.UsageError(f"GPUIOFS_TEST_GPU must be one of: {', '.join(MODES)}")
    config.addinivalue_line("markers", "needs_double: injects faults, or reads a double's counters")
    config.addinivalue_line("markers", "needs_emulator: the same, beneath AMD's real runtime")
    config.addinivalue_line("markers", "needs_one_runtime: does not run on the HIP adapter")
    config.addinivalue_line("markers", "gpu: uses a GPU runtime (added by its fixtures)")


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _can_run(item):
    """A test marked both needs_double and needs_emulator runs on either."""
    adapted = ADAPTED and parameters_of(item).get("runtime") == "hip"
    if adapted and item.get_closest_marker("needs_one_runtime"):
        return False
    marked = {"double": "needs_double", "emulated": "needs_emulator"}
    modes = [mode for mode, mark in marked.items() if item.get_closest_marker(mark)]
    return not modes or MODE in modes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out what only a double or the emulator can do."""
    for item in items:
        if "gpu_machine" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.gpu)
    config.hook.pytest_deselected(items=[item for item in items if not _can_run(item)])
    items[:] = filter(_can_run, items)


@pytest.fixture(scope="session")
def gpu_machine():
    with scratch_directory() as public:
        roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 6 << 30
        place = "/dev/shm" if roomy or MODE == "emulated" else public
        with tempfile.TemporaryDirectory("", "gpuiofs-", place) as state:
            os.chmod(state, 0o755)
            yield Machine(public, Path(state))


def _use_runtime(request, machine, name):
    """Yields the runtime to a test, then cleans up and fails the test if a double saw misuse.

    The test is skipped if the runtime is too old for its parameter `kind` or `pin`.
    """
    runtime = machine.open(name)
    parameters = parameters_of(request.node)
    require_kind(runtime, str(parameters.get("kind")))
    require_pin(runtime, parameters.get("pin"))
    runtime.current_device = 0
    alone = name == "hip" and "cuda" not in request.fixturenames
    with machine.hiding_cuda() if alone else contextlib.nullcontext():
        yield runtime
    runtime.open_gates()
    doubled = isinstance(runtime, Double)
    violations = runtime.reset() if doubled else []
    runtime.release_all()
    violations += runtime.reset() if doubled else []
    assert not violations, "the runtime was misused"


@pytest.fixture(params=["cuda", "hip"])
def runtime(request, gpu_machine):
    """Runs the test on each runtime, with device 0 current. Frees what the test leaves."""
    yield from _use_runtime(request, gpu_machine, request.param)


@pytest.fixture
def cuda(request, gpu_machine):
    yield from _use_runtime(request, gpu_machine, "cuda")


@pytest.fixture
def hip(request, gpu_machine):
    yield from _use_runtime(request, gpu_machine, "hip")


@pytest.fixture
def gpu_mount(runtime, make_mount):
    """A mount whose engines see the devices of `runtime`."""
    return make_mount(env=runtime.env)
