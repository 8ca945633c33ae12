"""The soak's clients, and the board on which they keep their scores."""

import collections
import ctypes
import mmap
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

from harness import _library as lib
from harness.mount import BUILD, children
from soak import footprint

# These match client.h.
MOUNTS, LARGE_FILES, SMALL_FILES, EXIT_WRONG_BYTES = 3, 4, 64, 3
KILL_NEVER, KILL_IN_TRANSFER, KILL_AFTER_COMMIT = range(3)
_COUNTERS = "operations", "bytes", "daemon_bytes", "orphan_saves", "changes", "kill_point"
Score = lib.struct(**dict.fromkeys(_COUNTERS, ctypes.c_ulong), saves=ctypes.c_ulong * 3 * MOUNTS)


class SoakError(Exception):
    pass


def make_board(root, clients):
    with open(root / "board", "w+b") as file:
        file.truncate(clients * ctypes.sizeof(Score))
        return (Score * clients).from_buffer(mmap.mmap(file.fileno(), 0))


class Client:
    """One line of the board, and the succession of processes that fill it.

    Every other client with a GPU runs under `gpuiofs run`.
    """

    def __init__(self, root, index, score, device, env, options):
        self.index, self.score, self.device, self.options = index, score, device, options
        self._root, self._env, self._log = root, env, root / f"client{index}.log"
        self.hooked = device != "host" and index % 2 == 1
        self.outcomes = collections.Counter()  # the bytes in the reports of its dead processes
        self.deaths, self.longest_silence = 0, 0
        self._start()

    def _start(self):
        self.score.kill_point = KILL_NEVER
        self._seen, self._seen_at = self.score.operations, time.monotonic()
        seed, pause = random.getrandbits(63), self.options.pause
        args = self._root, self.index, self.device, seed, pause, int(self.hooked)
        prefix = [BUILD / "bin/gpuiofs", "run", "--report", "--"] if self.hooked else []
        with open(self._log, "wb") as log:
            argv = [*prefix, BUILD / "tests/soak-client", *map(str, args)]
            self.process = subprocess.Popen(argv, env={**os.environ, **self._env}, stderr=log)

    @property
    def pid(self):
        """With --report, the command stays as the program's parent."""
        return (children(self.process.pid) or [self.process.pid])[0]

    def measure(self):
        try:
            return footprint.measure(self.pid)
        except (OSError, TypeError):  # it has just ended, and attend() will report why
            self.process.wait(timeout=self.options.hang)
            self.attend()
            raise

    def _read_report(self):
        lines = re.findall(rb"^gpuiofs:   (\S+) +(\d+) bytes in", self._log.read_bytes(), re.M)
        self.outcomes.update({name.decode(): int(size) for name, size in lines})

    def attend(self):
        """Replaces a process that died as it was told to. Any other end fails, as does a hang."""
        status, name = self.process.poll(), f"client {self.index} ({self.device})"
        if status == -signal.SIGKILL and self.score.kill_point:
            self.deaths += 1
            self._read_report()
            self._start()
        elif status is not None:
            what = "WRONG BYTES" if status == EXIT_WRONG_BYTES else f"ERROR (status {status})"
            raise SoakError(f"{what} in {name}: {self._log.read_text(errors='replace')}")
        elif self.score.operations != self._seen:
            self._seen, self._seen_at = self.score.operations, time.monotonic()
        self.longest_silence = max(self.longest_silence, time.monotonic() - self._seen_at)
        if self.longest_silence > self.options.hang:
            waits = Path(f"/proc/{self.pid}/wchan").read_text()
            raise SoakError(f"HANG: {name} did nothing for {self.options.hang} s; in {waits}")

    def close(self):
        """`gpuiofs run` passes this signal on, and ends after its program."""
        if self.process.returncode is None:
            self.process.terminate()
            self.process.wait(timeout=self.options.hang)
            self._read_report()
