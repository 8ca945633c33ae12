import collections
import os
import re

import pytest
from harness.commands import MIB
from harness.mount import BUILD

FILE_SIZE = 40 * MIB


class Hooked:
    """Runs functions as harness.library.Child does, under `gpuiofs run --report`."""

    def __init__(self, bench):
        self.bench, self.runtime = bench, bench.runtime
        self.outcomes = None

    def file(self, name="file", size=FILE_SIZE, directory=None):
        if directory:
            (directory / name).write_bytes(os.urandom(size))
            return directory / name
        return self.bench.mount.create(name, os.urandom(size))

    def start(self, function, *args, wrapper=(), **options):
        prefix = [*wrapper, BUILD / "bin/gpuiofs", "run", "--report", "--"]
        return self.bench.child(function, *args, prefix=prefix, **options)

    def finish(self, child):
        """Returns the function's result, and sets `outcomes` to the report's bytes by name."""
        result = child.result()
        lines = re.findall(r"^gpuiofs:   (\S+) +(\d+) bytes in", child.errors, re.M)
        self.outcomes = collections.Counter({name: int(size) for name, size in lines})
        return result

    def run(self, function, *args, **options):
        return self.finish(self.start(function, *args, **options))

    @property
    def taken(self):
        return self.outcomes["read"] + self.outcomes["read-ahead"]


@pytest.fixture
def hooked(gpu):
    """Once for each runtime."""
    return Hooked(gpu)


@pytest.fixture
def hooked_cuda(nvidia):
    """For what does not depend on the runtime, or concerns only this one."""
    return Hooked(nvidia)


@pytest.fixture(params=["new-kernel", "old-kernel"])
def kernel(request):
    """Starts a command line. The old kernel lacks PAGEMAP_SCAN and PROCMAP_QUERY."""
    return [BUILD / "tests/deny-syscall", "procfs-ioctls"] if request.param == "old-kernel" else []
