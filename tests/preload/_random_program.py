"""A seeded sequence of mappings, changes to them and to their files, and copies from them."""

import contextlib
import ctypes
import mmap
import os
import random
import zlib

from preload import _loader as do
from preload._loader import KIB, MIB

PAGE, SIZE = mmap.PAGESIZE, 24 * MIB
NAMES, REGIONS = "abc", 3


class Program:
    """Every address of its regions stays readable, so that no step ends in a signal."""

    def __init__(self, runtime, seed, directory, verify):
        self.random, self.directory, self.verify = random.Random(seed), directory, verify
        self.loader, self.seen = do.Loader(runtime, SIZE), []
        for name in NAMES:
            self.create(name)
        self.regions = [do.map_anonymous(SIZE) for _ in range(REGIONS)]
        for region, name in zip(self.regions, NAMES, strict=True):
            do.map_file(f"{directory}/{name}", at=region)

    def create(self, name):
        with open(f"{self.directory}/new", "wb") as file:
            file.write(self.random.randbytes(MIB + 1) * 23 + bytes(MIB - 23))
        os.rename(f"{self.directory}/new", f"{self.directory}/{name}")

    def any_file(self):
        return f"{self.directory}/{self.random.choice(NAMES)}"

    def any_pages(self):
        """An address and a size."""
        size = self.random.choice([PAGE, MIB, 8 * MIB, SIZE])
        return self.random.choice(self.regions) + self.any_offset(size), size

    def any_offset(self, size):
        return self.random.randrange(0, SIZE - size + 1, PAGE)

    def copy(self, src, size):
        self.seen.append(zlib.crc32(self.loader.load(src, size)))
        assert not self.verify or self.seen[-1] == zlib.crc32(ctypes.string_at(src, size))

    def step_copy(self):
        size = self.random.randrange(1, self.random.choice([300 * KIB, 3 * MIB, SIZE]))
        self.copy(self.random.choice(self.regions) + self.random.randrange(SIZE - size), size)

    def step_run(self):
        """Copies a region piece by piece, with random changes between the copies."""
        src, step = self.random.choice(self.regions), self.random.randrange(200 * KIB, 2 * MIB)
        do.age()
        for at in range(0, SIZE - step, step):
            self.copy(src + at, step)
            if self.random.random() < step / (6 * MIB):
                self.change()

    def change_map(self):
        at, size = self.any_pages()
        shared = self.random.random() < 0.2
        do.map_file(self.any_file(), size, shared, self.any_offset(size), at)

    def change_map_whole(self):
        do.map_file(self.any_file(), at=self.random.choice(self.regions))

    def change_map_anonymous(self):
        do.map_anonymous(PAGE, self.any_pages()[0])

    def change_move(self):
        at, size = self.any_pages()
        do.move(do.map_file(self.any_file(), size, offset=self.any_offset(size)), size, at)

    def change_split(self):
        do.libc.madvise(ctypes.c_void_p(self.any_pages()[0]), PAGE, mmap.MADV_RANDOM)

    def change_discard(self):
        at, size = self.any_pages()
        do.libc.madvise(ctypes.c_void_p(at), size, mmap.MADV_DONTNEED)

    def change_store(self):
        do.store(self.any_pages()[0] + 5, self.random.randbytes(9))

    def change_write(self):
        do.overwrite(self.any_file(), self.any_offset(MIB), self.random.randbytes(MIB))

    def change_store_elsewhere(self):
        shared = do.map_file(self.any_file(), shared=True)
        for _ in range(20):
            do.store(shared + self.any_offset(PAGE), self.random.randbytes(9))
        do.unmap(shared, SIZE)

    def change_truncate(self):
        path = self.any_file()
        os.truncate(path, self.any_offset(0))
        os.truncate(path, SIZE)

    def change_replace(self):
        self.create(self.random.choice(NAMES))

    def change_swap(self):
        first, second = (f"{self.directory}/{name}" for name in self.random.sample(NAMES, 2))
        aside = f"{self.directory}/aside"
        for old, new in ((first, aside), (second, first), (aside, second)):
            os.rename(old, new)

    def change_fork(self):
        if not os.fork():
            os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.wait()

    def change(self):
        getattr(self, self.random.choice([n for n in dir(self) if n.startswith("change_")]))()

    def run(self, steps):
        """Returns a checksum of each copy."""
        for _ in range(steps):
            self.random.choices([self.step_copy, self.step_run, self.change], [4, 2, 2])[0]()
            if self.random.random() < 0.2:
                self.change_map_whole()
        return self.seen
