"""Ways to catch a transfer in the middle, and to watch the processes behind it."""

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from harness import _library as lib
from harness._library import MIB
from harness.gpu import MODE
from harness.library import FILL, random_bytes
from harness.mount import wait_until

SIZE = 8 * MIB
DATA = random_bytes(SIZE, seed=8)
PATIENCE = 30  # seconds after which a call counts as hung
# Whether a test can fill the GPU, and tell who holds its memory.
ALONE = "PYTEST_XDIST_WORKER" not in os.environ


def start(function, *args, **kwargs):
    """Runs the function on a daemon thread, so that a hang cannot block exit. Returns a Future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def on_hardware(bench):
    return bool(bench.runtime and bench.runtime.real and MODE != "emulated")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: rest.split() for key, _, rest in (line.partition(":") for line in lines)}


def descriptors(pid):
    """What each open descriptor names."""
    found = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            found[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return found


class Process:
    """An engine or daemon of this test. It is continued before the bench is taken apart."""

    def __init__(self, bench, pid):
        self.pid, self._pidfd = pid, os.pidfd_open(pid)
        bench.cleanup.callback(os.close, self._pidfd)
        bench.cleanup.callback(self.signal, signal.SIGCONT)

    def signal(self, signum):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signum)

    def stop(self):
        def state(task):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                return (task / "stat").read_text().rpartition(")")[2].split()[0]

        self.signal(signal.SIGSTOP)
        tasks = Path(f"/proc/{self.pid}/task")
        wait_until(lambda: {state(t) for t in tasks.iterdir()} <= {"T", None}, "a process to stop")

    def ends_within(self, seconds):
        return bool(select.select([self._pidfd], [], [], seconds)[0])


def first_read(bench, file, buffer):
    """Has the daemon fill the buffer once, clears it, and returns the engine."""
    assert file.read(buffer.ptr, SIZE) == lib.report().daemon == SIZE
    buffer.clear()
    return Process(bench, bench.engine.pid)


class PausedRead:
    """A call that reads DATA many times over, whose engine has been stopped in the middle."""

    def __init__(self, bench, file, buffer, repeats=None):
        self.repeats = repeats or (512 if on_hardware(bench) else 48)
        self.engine = first_read(bench, file, buffer)
        self.engine.stop()
        self.call = start(self._read, file, buffer)
        wait_until(lambda: bench.engine.requests, "the request")
        wait_until(lambda: self._step(buffer), "the first bytes")
        assert not self.call.done()

    def _read(self, file, buffer):
        result, _ = file.vector("readv", [(buffer.ptr, SIZE, 0)] * self.repeats)
        return result, lib.report(), lib.last_error()

    def _step(self, buffer):
        self.engine.signal(signal.SIGCONT)
        time.sleep(0.001)
        self.engine.stop()
        return buffer.get(8) != bytes([FILL] * 8)

    def finish(self):
        """Asserts that the call succeeds whole, and returns its report."""
        result, report, message = self.call.result(PATIENCE)
        assert result == report.done == self.repeats * SIZE, message
        return report


def run(*command):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


@contextlib.contextmanager
def loop_disk(directory, image, size=64 * MIB):
    """A new ext4 filesystem in the file `image`, mounted on `directory`. Gives the device."""
    with open(image, "wb") as file:
        file.truncate(size)
    run("mkfs.ext4", "-q", "-b4096", "-O^has_journal", "-Elazy_itable_init=0", image)
    directory.mkdir()
    run("mount", "-o", "loop,noatime", image, directory)
    try:
        yield run("findmnt", "-no", "SOURCE", directory).strip()
    finally:
        run("umount", "--lazy", directory)
