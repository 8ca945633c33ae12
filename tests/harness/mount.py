"""Real mounts for tests and benchmarks.

$GPUIOFS_BUILD names the build tree. $GPUIOFS_SCRATCH names a directory on a disk filesystem that
every user can reach; the default is /var/tmp.
"""

import contextlib
import ctypes
import mmap
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUIOFS_BUILD", REPO / "build")).resolve()
SCRATCH = Path(os.environ.get("GPUIOFS_SCRATCH", "/var/tmp")).resolve()

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL|SUMMARY): \w+Sanitizer|: runtime error: ")


def gpuiofs(*args, check=True, env=None, prefix=(), build=BUILD, timeout=120, **kwargs):
    """Runs the command and captures its text. `env` adds to the environment."""
    result = subprocess.run(
        [*prefix, build / "bin/gpuiofs", *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
        **kwargs,
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    assert not check or result.returncode == 0, f"{result.args}: {result.stderr}"
    return result


def wait_until(condition, what, timeout=30):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def cached_bytes(path):
    """How much of a file is in the page cache, in whole pages. Only its owner or root is told."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        pages = ctypes.create_string_buffer(-(-len(view) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(view)), pages) == 0
    return pages.raw.count(1) * mmap.PAGESIZE


def mount_table(pid="self"):
    """(mountpoint, type, source, options) for each mount that the process sees, oldest first."""

    def unescape(field):
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))

    rows = [line.split(b" ") for line in Path(f"/proc/{pid}/mounts").read_bytes().splitlines()]
    return [(Path(unescape(r[1])), *map(unescape, (r[2], r[0], r[3]))) for r in rows]


def is_mountpoint(path):
    return Path(path) in (row[0] for row in mount_table())


def is_mounted(path, pid="self"):
    return (Path(path), "fuse.gpuiofs") in (row[:2] for row in mount_table(pid))


def daemons(mountpoint):
    """The processes whose command line names this mountpoint."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if bytes(mountpoint) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                found.append(int(pid))
    return found


def children(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, task.read_text().split())
    return found


@contextlib.contextmanager
def scratch_directory():
    """A new directory that every user can enter. Mounts left inside it are detached at the end."""
    path = Path(tempfile.mkdtemp(prefix="gpuiofs-", dir=SCRATCH))
    path.chmod(0o755)
    try:
        yield path
    finally:
        for point, *_ in reversed(mount_table()):
            if point.is_relative_to(path):
                _detach(point)
        subprocess.run(["rm", "-rf", "--one-file-system", path], check=True)


def _detach(path):
    command = ["fusermount3", "-uz"] if os.geteuid() else ["umount", "--lazy", "--no-canonicalize"]
    subprocess.run([*command, path], capture_output=True)


def public_build(directory):
    """A copy of the build for other users, who may be unable to reach the checkout."""
    copy = Path(directory) / "prefix"
    for part in ("bin", "sbin", "lib", "libexec"):
        if (BUILD / part).exists() and not (copy / part).exists():
            shutil.copytree(BUILD / part, copy / part, symlinks=True)
    return copy


def as_user(uid, groups=()):
    """The start of a command line that runs the rest as that user, whose group id is the same."""
    members = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", members]


class Namespace:
    """A private mount namespace in which every user may open /dev/fuse. Needs root."""

    _SETUP = """
        findmnt -rn -t fuse.gpuiofs -o TARGET | while read -r other; do umount -cl "$other"; done
        mount -t tmpfs none "$0" && mknod -m 666 "$0/fuse" c 10 229 &&
        mount --bind "$0/fuse" /dev/fuse && echo ready && exec cat
    """

    def __init__(self, directory):
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", self._SETUP, tempfile.mkdtemp(dir=directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n", "cannot make a mount namespace"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--mount=/proc/{self.pid}/ns/mnt"]

    def view(self, path):
        """Where a process outside finds `path` of this namespace."""
        return Path(f"/proc/{self.pid}/root{path}")

    def close(self):
        self._holder.communicate()


class Mount:
    """A daemon in the foreground, mounted from construction until close().

    `options` is a comma-separated string, `env` adds to the daemon's environment, and `wrapper`
    starts its command line, as in ["prlimit", "--nofile=1024"].

    With `user`, a uid, the daemon is unprivileged and mounts through fusermount3 in a Namespace.
    Only that user can enter such a mount: start commands with `prefix`, or use run().
    """

    def __init__(
        self, backing, path, options="", env=None, user=None, wrapper=(), log_path=None, build=BUILD
    ):
        assert os.path.exists("/dev/fuse"), "FUSE is unavailable: there is no /dev/fuse"
        self.backing, self.path, self.options = Path(backing), Path(path), options
        self.env, self.user, self.wrapper = env or {}, user, list(wrapper)
        self.build, self.prefix, self.namespace, self.process = build, [], None, None
        self._cleanup = contextlib.ExitStack()
        try:
            private = self._cleanup.enter_context(scratch_directory())
            self.log_path = Path(log_path or private / "daemon.log")
            if user is not None:
                self.build = public_build(private)
                self.namespace = Namespace(private)
                self._cleanup.callback(self.namespace.close)
                self.prefix = [*self.namespace.prefix, *as_user(user)]
            self._cleanup.callback(self._stop)
            self.start()
        except BaseException:
            self._cleanup.close()
            raise

    def start(self):
        """Mounts; call it again after unmount() or kill()."""
        command = [self.build / "bin/gpuiofs", "mount", self.backing, self.path, "-f"]
        with open(self.log_path, "ab") as log:
            started = self.log.count("gpuiofs: serving")
            self.process = subprocess.Popen(
                [*self.wrapper, *self.prefix, *command, "-o", self.options or "defaults"],
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(
            lambda: self.log.count("gpuiofs: serving") > started or self.process.poll() is not None,
            "the mount",
        )
        assert self.process.poll() is None, f"cannot mount:\n{self.log}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """What the daemon and its engines have written so far."""
        return self.log_path.read_text(errors="backslashreplace")

    @property
    def mounted(self):
        return is_mounted(self.path, self.namespace.pid if self.namespace else "self")

    def create(self, name, data=b""):
        """Writes a file in the backing directory and returns its path on the mount."""
        file = self.backing / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return self.path / name

    def run(self, *command, **kwargs):
        """Runs a command as the mount's user and returns its output."""
        result = subprocess.run(
            [*self.prefix, *map(str, command)], capture_output=True, text=True, **kwargs
        )
        assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result.stdout

    def kill(self, signum=signal.SIGKILL):
        """Signals the daemon and returns its exit status. SIGKILL leaves the mountpoint dead."""
        self.process.send_signal(signum)
        return self.process.wait(timeout=60)

    def unmount(self, *flags, check=True):
        result = gpuiofs(
            "unmount", self.path, *flags, check=check, prefix=self.prefix, build=self.build
        )
        # A mount namespace that a test in another worker has made meanwhile holds a copy.
        if "goes on serving a copy" in result.stderr:
            self.process.wait(timeout=120)
        return result

    def _stop(self):
        if not self.process:
            return
        running, engines = self.process.poll() is None, []
        for child in children(self.pid) if running else ():
            with contextlib.suppress(ProcessLookupError):
                engines.append(os.pidfd_open(child))
        try:
            # In this order: a later SIGCONT could cancel the stop that LeakSanitizer waits for.
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            status = self.process.wait(timeout=60)
        finally:
            self.process.kill()
            if self.mounted and not self.namespace:
                _detach(self.path)
            survivors = [pidfd for pidfd in engines if not select.select([pidfd], [], [], 5)[0]]
            for pidfd in survivors:
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            for pidfd in engines:
                os.close(pidfd)
        assert not SANITIZER_REPORT.search(self.log), self.log
        assert status in (0, -signal.SIGKILL), f"the daemon ended with {status}:\n{self.log}"
        assert not survivors, "an engine outlived its daemon"

    def close(self):
        """Unmounts even if busy. Fails on a crash, a sanitizer's report or a surviving engine."""
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture
def scratch():
    """A directory on a disk filesystem that every user can enter."""
    with scratch_directory() as path:
        yield path


@pytest.fixture
def make_mount(scratch, tmp_path):
    """Makes Mounts, by default of new directories. A failed test shows their logs."""
    mounts = []

    def directory(name, user):
        path = scratch / f"{name}{len(mounts)}"
        path.mkdir(exist_ok=True)
        if user is not None:
            os.chown(path, user, user)
        return path

    def make(options="", env=None, *, backing=None, path=None, user=None, wrapper=()):
        backing, path = backing or directory("backing", user), path or directory("mount", user)
        log_path = tmp_path / f"daemon{len(mounts)}.log"
        mounts.append(Mount(backing, path, options, env, user, wrapper, log_path))
        cleanup.callback(lambda mount=mounts[-1]: print(f"{mount.log_path}:\n{mount.log}"))
        return cleanup.enter_context(mounts[-1])

    with contextlib.ExitStack() as cleanup:
        yield make


@pytest.fixture
def mount(make_mount):
    return make_mount()


@pytest.fixture(params=["passthrough", "nopassthrough"])
def each_mount(request, make_mount):
    """Runs the test once for each POSIX data path."""
    return make_mount(request.param)
