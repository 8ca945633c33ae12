"""The fixture `aged`: files that are old enough to be warmed without a wait."""

import collections
import tempfile
from pathlib import Path

import pytest
from harness.mount import scratch_directory

# How many bytes of spare files there are with each content.
STOCK = 48 << 20


class AgedFiles:
    """Each file has a directory of its own, since moving that leaves the file's ctime alone."""

    def __init__(self, home):
        self._home, self._spare = home, collections.defaultdict(collections.deque)

    def _make(self, data):
        directory = Path(tempfile.mkdtemp(dir=self._home))
        directory.chmod(0o755)
        (directory / "file").write_bytes(data)
        self._spare[data].append(directory)

    def _take_back(self, data, backing, ctime_ns, home):
        if backing.stat().st_ctime_ns == ctime_ns:
            self._spare[data].appendleft(backing.parent.rename(home))
        else:
            self._make(data)

    def __call__(self, bench, data, *args):
        """Like Bench.file(), but moves a spare file with these bytes into the mount."""
        for _ in range(0 if self._spare[data] else STOCK // len(data) + 1):
            self._make(data)
        home = self._spare[data].popleft()
        backing = home.rename(bench.mount.backing / home.name) / "file"
        bench.cleanup.callback(self._take_back, data, backing, backing.stat().st_ctime_ns, home)
        path = bench.mount.path / home.name / "file"
        file = bench.open(path, *args)
        file.path, file.backing = path, backing
        return file


@pytest.fixture(scope="session")
def aged():
    with scratch_directory() as home:
        yield AgedFiles(home)
