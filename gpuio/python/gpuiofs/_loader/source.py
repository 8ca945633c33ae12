"""What a loader needs to know of a dataset."""

import abc
import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._errors import malformed
from .._file import refresh_attributes
from .._ranges import Words


class Ranges(NamedTuple):
    """Where some samples lie. The first two are Words, or NumPy arrays of 64-bit integers."""

    files: Any
    """Positions in the source's `paths`."""
    offsets: Any
    sizes: Words


class Lengths(NamedTuple):
    """Of a field's samples, in items."""

    shortest: int
    longest: int
    total: int


class Source(abc.ABC):
    """Samples that are each a run of items in one file. It holds no descriptor, and pickles."""

    directory: str
    paths: list[str]
    """The files, relative to `directory`."""
    names: Sequence[str]
    fields: Sequence[str] = ()
    """With these, a sample has one run for each. Without, its one run is field 0."""

    dtype: Any = "uint8"
    item_shape: tuple[int, ...] = ()
    item_size = 1
    scalar = False
    """Whether a sample is one number, so that a batch has no axis for its items."""
    uniform = False
    """Whether the format makes all samples equally long."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def lengths(self, field: int) -> Lengths: ...

    @abc.abstractmethod
    def ranges(self, indices: Sequence[int], field: int) -> Ranges: ...

    @abc.abstractmethod
    def names_at(self, indices: Sequence[int]) -> list[str]: ...

    @abc.abstractmethod
    def identity(self) -> Iterable[object]:
        """What tells this dataset from another, wherever it is mounted."""

    def present(self, indices: Sequence[int], field: int) -> list[bool]:
        return [True] * len(indices)

    def path(self, file: int) -> str:
        return os.path.join(self.directory, self.paths[file])

    def changed(self, file: int) -> OSError:
        cause = "the file has changed since it was indexed; make a new source and loader"
        return OSError(errno.ESTALE, cause, self.path(file))


class Names(Sequence[str]):
    """A source's names, which are made when they are asked for."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return self._source.names_at(list(chosen))
        return self._source.names_at([chosen])[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]


def status_of(path: str) -> os.stat_result:
    """As it is now, also on a mount."""
    fd = os.open(path, os.O_PATH)
    try:
        refresh_attributes(fd)
        return os.fstat(fd)
    finally:
        os.close(fd)


class Shards(Source):
    """A source whose files each hold many samples, which are numbered through the files."""

    _starts: Any
    """The first sample of each file, and then the number of samples."""

    def __init__(self, paths: list[str]) -> None:
        # The daemon opens only what lies beneath the directory, and a link may lead out of it.
        real = [os.path.realpath(path) for path in paths]
        self.directory = os.path.commonpath([os.path.dirname(path) for path in real])
        self.paths = [os.path.relpath(path, self.directory) for path in real]
        self._given, self._statuses = paths, [status_of(path) for path in paths]
        for path in paths:
            if not os.path.isfile(path):
                raise malformed(path, "not a regular file")

    @property
    def names(self) -> Sequence[str]:  # type: ignore[override]
        return Names(self)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _number(self, counts: list[int]) -> None:
        import numpy

        self._starts = numpy.cumsum([0, *counts], dtype=numpy.int64)

    def _files_of(self, indices: Any) -> Any:
        return self._starts[1:].searchsorted(indices, side="right")

    def identity(self) -> Iterable[object]:
        sizes = (status.st_size for status in self._statuses)
        return [len(self), *sizes, *map(os.path.basename, self._given)]

    def check_unchanged(self) -> None:
        for file, then in enumerate(self._statuses):
            now = status_of(self.path(file))
            if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                raise self.changed(file)
