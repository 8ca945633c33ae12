"""The dataset, the mounts and the worker processes of one benchmark run."""

import contextlib
import json
import os
import select
import subprocess
import time
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BLOCK = 4 * KIB
SAMPLE_SIZE = 56 * KIB
NOBODY = 65534
QUIET_SECONDS = 2.1  # the engine pins no file that changed more recently


class JobFailed(Exception):
    pass


class Worker:
    """A worker process, started on first use and replaced after it hangs or dies."""

    def __init__(self, argv, directory, timeout, env):
        self.argv, self.directory, self.timeout, self.env = argv, directory, timeout, env
        self.process = None

    def send(self, name, **settings):
        if not self.process:
            self.process = subprocess.Popen(
                self.argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self.directory,
                env=self.env,
                bufsize=0,
            )
        line = " ".join([name, *(f"{key}={value}" for key, value in settings.items())])
        with contextlib.suppress(BrokenPipeError):  # receive() reports the cause
            self.process.stdin.write(f"{line}\n".encode())

    def receive(self, timeout=None):
        timeout = timeout or self.timeout
        if not select.select([self.process.stdout], [], [], timeout)[0]:
            self.close(patience=0)
            raise JobFailed(f"no answer in {timeout:g} s")
        line = self.process.stdout.readline()
        if not line:
            raise JobFailed(f"the worker died with status {self.close()}")
        reply = json.loads(line)
        if "fatal" in reply:
            self.close()
        if "error" in reply:
            raise JobFailed(reply["error"])
        return reply

    def run(self, name, timeout=None, **settings):
        self.send(name, **settings)
        return self.receive(timeout)

    def close(self, patience=5):
        process, self.process = self.process, None
        if not process:
            return None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        try:
            process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver
                process.wait(2)
        process.stdout.close()
        return process.returncode


class Rig:
    """One mount of the dataset by one build, and the workers that use it.

    `main` runs gpuiofs's rows and `peer` the others', so that no build shares a process with them.
    `keeper` owns no buffer and never touches the GPU, so it outlives a driver's faults.
    """

    def __init__(self, options, build, name="mount", mount_options=(), parent=None):
        self.options, self.build, self.name, self.parent = options, build, name, parent
        self.mount_options = [*options.mount_option, *mount_options]
        self.mountpoint, self.backing = options.dir / name, options.dir / "data"
        self.dropin = build / "lib/gpuiofs/compat/libcufile.so.0"
        self.mounted = parent.mounted if parent else []  # every rig that may pin the dataset
        self.cleanup = contextlib.ExitStack()
        self.sizes = {
            "big": options.size + BLOCK,
            "disk": options.disk_size + BLOCK,
            "model": options.resident_size,
            "warm-up": MIB,
        }

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.backing.mkdir(parents=True, exist_ok=True)
            self.mount()
            stack.callback(self.unmount)
            self.main = stack.enter_context(self.worker())
            self.keeper = stack.enter_context(self.worker())
            self.peer = self.parent.peer if self.parent else stack.enter_context(self.worker())
            library = Path(self.keeper.run("library")["path"]).resolve()
            if not library.is_relative_to(self.build):
                raise JobFailed(f"the worker for {self.build} has loaded {library}")
            self.provide("warm-up")
            self.mounted.append(self)
            stack.callback(self.mounted.remove, self)
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def variant(self, name, *mount_options):
        """Another mount by the same build."""
        return Rig(self.options, self.build, f"{self.name}-{name}", mount_options, self)

    def command(self, *args, timeout):
        argv = [self.build / "bin/gpuiofs", *args]
        try:
            subprocess.run(argv, check=True, timeout=timeout)
        except subprocess.SubprocessError as failure:
            raise JobFailed(f"gpuiofs {args[0]} failed for {self.mountpoint}") from failure

    def mount(self):
        with contextlib.suppress(FileExistsError):  # also a dead mount, which mounting recovers
            self.mountpoint.mkdir()
        settings = ["-o", ",".join(self.mount_options)] if self.mount_options else []
        self.command("mount", self.backing, self.mountpoint, *settings, timeout=30)

    def unmount(self):
        try:
            self.command("unmount", self.mountpoint, timeout=10)
        except JobFailed as failure:
            print(f"  {failure}; going on.")

    def revive(self):
        """Mounts again if the daemon has died, so that it fails one group and not all the rest."""
        try:
            os.statvfs(self.mountpoint)
        except OSError:
            for worker in (self.main, self.keeper, self.peer):
                worker.close()
            self.mount()

    def worker(self, uid=None, dropin=False):
        """Every build is measured by the same program, which loads that build's library."""
        argv = [
            self.options.build / "tests/gpu-bench-worker",
            self.backing,
            self.mountpoint,
            str(os.getuid() if uid is None else uid),
            self.dropin if dropin else self.options.cufile,
            "mount" if dropin else "backing",
        ]
        path = filter(None, [str(self.build / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        env = {**os.environ, "LD_LIBRARY_PATH": ":".join(path)}
        return contextlib.closing(Worker(argv, self.options.dir, self.options.timeout, env))

    def evict(self, name):
        """The kernel keeps the pages that any mount's engine has pinned."""
        for rig in self.mounted:
            with contextlib.suppress(JobFailed):  # that mount's own rows report it
                rig.keeper.run("unpin", file=name)
        self.keeper.run("evict", file=name)

    def make_once(self, name, description, make):
        """Calls make() unless an earlier run finished making the same thing."""
        stamp = self.options.dir / f"{name}.made"
        if (
            not (self.backing / name).exists()
            or not stamp.exists()
            or stamp.read_text() != description
        ):
            stamp.unlink(missing_ok=True)
            make()
            stamp.write_text(description)

    def provide(self, name):
        def make():
            (self.backing / name).unlink(missing_ok=True)
            self.keeper.run("make", timeout=600, file=name, size=self.sizes[name])

        self.make_once(name, str(self.sizes[name]), make)

    def provide_cached(self, name):
        self.provide(name)
        self.keeper.run("cache", timeout=600, file=name, size=self.sizes[name])

    def provide_samples(self):
        shape = {"count": self.options.samples, "size": SAMPLE_SIZE}
        (self.backing / "samples").mkdir(exist_ok=True)
        self.make_once("samples", str(shape), lambda: self.keeper.run("make-samples", 600, **shape))
        self.keeper.run("cache-samples", timeout=600, **shape)

    def await_quiet(self, name):
        time.sleep(max(0, (self.backing / name).stat().st_ctime + QUIET_SECONDS - time.time()))
