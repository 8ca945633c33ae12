"""One file of a checkpoint, which need not stay open between its header and its tensors."""

import array
import contextlib
import os
from collections.abc import Iterator

from .. import _file
from .._file import File
from .._library import Range
from . import _header
from ._header import malformed


def _version(file: File, header: bytes) -> tuple[int, ...]:
    # The header counts too, since attributes may be cached or too coarse to show a change.
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, hash(header)


class Shard:
    """With `keep_open` it holds a descriptor, and so outlives the file's replacement.

    Otherwise each use opens the file again, and fails if it is no longer the same.
    """

    def __init__(self, path: str, *, keep_open: bool, direct: bool = False) -> None:
        self.path, self._direct = path, direct
        self._absolute = path if keep_open or os.path.isabs(path) else f"{os.getcwd()}/{path}"
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_file.open(path, direct=direct))
            header = _header.read(file)
            self.data_offset = 8 + len(header)
            self.tensors, self.metadata = _header.parse(path, header, file.size)
            self._file = file if keep_open else None
            if keep_open:
                stack.pop_all()
            else:
                self._version = _version(file, header)

    @contextlib.contextmanager
    def open(self) -> Iterator[File]:
        if self._file:
            yield self._file
            return
        with _file.open(self._absolute, direct=self._direct) as file:
            if _version(file, _header.read(file)) != self._version:
                raise malformed(self.path, "the file changed while it was being loaded; load again")
            yield file

    def read(self, ranges: list[int]) -> None:
        """Reads one batch. `ranges` has an address, a size, an offset and a 0 for each range."""
        words = array.array("Q", ranges)
        table = (Range * (len(words) // 4)).from_buffer(words)
        with self.open() as file:
            file._call("readv", table, len(table), 0)
        if words[3::4] != words[1::4]:
            raise malformed(self.path, "the file was truncated while it was being read")

    def close(self) -> None:
        if self._file:
            self._file.close()
