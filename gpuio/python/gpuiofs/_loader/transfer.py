"""Reads the ranges of a batch, with as few calls as their files allow."""

import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._directory import causes_of
from .._file import open
from .._library import REQUIRE_DAEMON, c_strings, call, last_report
from .._memory import borrow, host_buffer
from .._ranges import Table, Words, read_ranges, words
from .source import Ranges, Source

# Below this, one call that opens a file for each range is quicker than a readv for each file.
_MIN_RANGES_PER_FILE = 32
_NAMES_PER_CALL = 4096
_MAX_STATS = 64  # so many stat() calls take less time than starting an engine


class Outcome(NamedTuple):
    """The results of ranges that were read by name."""

    done: Words
    file_sizes: Words


class Directory:
    """Open for any number of calls of gpuiofs_read_files()."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            # The library would reopen an O_PATH descriptor for each call, which a mount is slow at.
            self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except PermissionError:
            self._fd = os.open(path, os.O_PATH | os.O_DIRECTORY)

    def __enter__(self) -> "Directory":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def read(self, names: list[str], *columns: Any, flags: int = 0) -> Outcome:
        """The columns are the addresses, the sizes and the offsets."""
        strings = (ctypes.c_char_p * len(names))()
        strings[:] = [*c_strings(names)]
        table = Table(6, bytes(strings), *columns)
        call("read_files", self._fd, table.address, table.count, flags, path=self._path)
        return Outcome(table.column(4), table.column(5))

    def is_on_mount(self) -> bool:
        self.read(["."])
        return "no-mount" not in last_report().reasons


def file_sizes(path: str, names: list[str]) -> Iterator[int]:
    """On a mount the daemon gives many sizes at once, where each stat() is a round trip."""
    with Directory(path) as directory:
        shared = None
        if len(names) > _MAX_STATS and directory.is_on_mount():
            (shared,) = borrow([host_buffer(1)], writable=True)
        for start in range(0, len(names), _NAMES_PER_CALL):
            some = names[start : start + _NAMES_PER_CALL]
            results = sizes = words([-1]) * len(some)
            if shared:
                results, sizes = directory.read(
                    some, [shared.address] * len(some), flags=REQUIRE_DAEMON
                )
            for name, result, size in zip(some, results, sizes, strict=True):
                yield os.stat(os.path.join(path, name)).st_size if result < 0 else size


def read_vectors(source: Source, ranges: Ranges, addresses: Words) -> Words | None:
    """One readv for each file, unless they are too many. Returns the bytes that each range got."""
    import numpy

    (numbers,) = numpy.bincount(ranges.files).nonzero()
    if len(addresses) < _MIN_RANGES_PER_FILE * len(numbers):
        return None
    columns = [numpy.asarray(each) for each in (addresses, ranges.sizes, ranges.offsets)]
    done = numpy.empty(len(addresses), numpy.int64)
    for number in numbers.tolist():
        chosen = (ranges.files == number).nonzero() if len(numbers) > 1 else slice(None)
        with open(source.path(number)) as file:
            done[chosen] = read_ranges(file._call, *(each[chosen] for each in columns))
    return words(done)


def read_by_name(
    source: Source,
    directory: Directory,
    ranges: Ranges,
    addresses: Words,
    read: Callable[..., Outcome] = Directory.read,
) -> Outcome:
    """One call of `read` serves all files."""
    names = list(map(source.paths.__getitem__, words(ranges.files)))
    outcome = read(directory, names, addresses, ranges.sizes, ranges.offsets)
    if min(outcome.done) < 0:
        failed = [(f, -r) for f, r in zip(ranges.files, outcome.done, strict=True) if r < 0]
        file, code = failed[0]
        raise OSError(code, causes_of({code for _, code in failed})[code], source.path(file))
    return outcome
