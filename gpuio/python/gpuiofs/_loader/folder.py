"""The source that a directory stands for: a file for each sample."""

import errno
import os
from collections.abc import Iterable, Sequence

from .._library import AnyPath, file_offset, path_list
from .._ranges import Words, words
from . import transfer
from .patterns import find_samples
from .source import Lengths, Ranges, Source


class Folder(Source):
    """Needs no NumPy."""

    def __init__(
        self, directory: AnyPath, names: Iterable[AnyPath] | None, pattern: str, offset: int
    ) -> None:
        self.directory, self._offset = os.path.abspath(os.fsdecode(directory)), file_offset(offset)
        self.rename(find_samples(self.directory, pattern) if names is None else path_list(names))

    def rename(self, names: list[str]) -> None:
        self.names = self.paths = names
        self._sizes: Words | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def names_at(self, indices: Sequence[int]) -> list[str]:
        return [self.paths[index] for index in indices]

    def identity(self) -> Iterable[object]:
        return self.paths

    def _measure(self) -> Words:
        if self._sizes is None or len(self._sizes) != len(self):
            sizes = transfer.file_sizes(self.directory, self.paths)
            self._sizes = words(max(0, size - self._offset) for size in sizes)
        return self._sizes

    def lengths(self, field: int) -> Lengths:
        sizes = self._measure()
        return Lengths(min(sizes, default=0), max(sizes, default=0), sum(sizes))

    def ranges(self, indices: Sequence[int], field: int) -> Ranges:
        sizes = words(map(self._measure().__getitem__, indices))
        return Ranges(indices, words([self._offset]) * len(indices), sizes)

    def rows(self, indices: Sequence[int], size: int) -> Ranges:
        """For files whose sizes need not be known: `size` bytes of each, at most."""
        return Ranges(indices, words([self._offset]) * len(indices), words([size]) * len(indices))

    def check_whole(self, ranges: Ranges, file_sizes: Words, *, measured: bool) -> None:
        """Fails if a file has more than was read of it."""
        for file, room, file_size in zip(ranges.files, ranges.sizes, file_sizes, strict=True):
            if (size := file_size - self._offset) > room:
                raise self.changed(file) if measured else too_long(self.path(file), size, room)


def too_long(path: str, size: int, sample_size: int, unit: str = "bytes") -> OSError:
    cause = f"the sample has {size} {unit}; raise sample_size from {sample_size}"
    return OSError(errno.EFBIG, cause, path)
