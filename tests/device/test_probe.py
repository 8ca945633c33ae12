"""How a process that the kernel will not tell finds out what is cached."""

import os
from ctypes import c_uint64

from device._layer import MIB, layer
from harness.library import kept_cached

SIZE = 32 * MIB


def probe(file):
    return layer.cached_probe(file.fileno(), c_uint64(0), c_uint64(SIZE))


def test_a_quick_disk_is_not_taken_for_the_cache(scratch):
    with open(scratch / "file", "w+b", buffering=0) as file:
        file.write(os.urandom(SIZE))
        with kept_cached(file.name):
            assert probe(file) == 1
        os.fsync(file)
        for _ in range(200):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert probe(file) == 0
