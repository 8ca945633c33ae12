"""Programs under `gpuiofs run`, and what its report says of them."""

import collections
import os
import re

from harness.commands import MIB
from harness.mount import BUILD

FILE_SIZE = 40 * MIB


class Hooked:
    """Runs functions as harness.library.Child does, under `gpuiofs run --report`."""

    def __init__(self, bench):
        self.bench, self.runtime = bench, bench.runtime
        self.outcomes = None

    @property
    def linked_program(self):
        """The program of threads.c, linked with this runtime. Run it with its `linked_env`."""
        return BUILD / f"tests/preload/threads-{self.runtime.name}"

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
