"""Stands in for PyTorch's reader of an archive, and lends storages from a mapping of the file."""

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .gpuiofs.torch._archive import storage_records
from .gpuiofs.torch._storages import Storages
from .outcome import attempt


class _Mapping:
    """A private mapping of a file. Python's mmap would duplicate the descriptor, and close that."""

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = _libc.mremap.restype = ctypes.c_void_p
    _MREMAP_MAYMOVE_FIXED = 3

    def __init__(self, fd: int) -> None:
        self._size = ctypes.c_size_t(os.fstat(fd).st_size)
        self._base = self._map(fd, mmap.MAP_PRIVATE)
        self.bytes = (ctypes.c_char * self._size.value).from_address(self._base)
        unmap = weakref.finalize(self.bytes, self._libc.munmap, *self._at(self._base))
        unmap.atexit = False

    def _at(self, address: int) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
        return ctypes.c_void_p(address), self._size

    def _checked(self, address: int) -> int:
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return address

    def _map(self, fd: int, flags: int) -> int:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        return self._checked(self._libc.mmap(*self._at(0), access, flags, fd, ctypes.c_long(0)))

    def detach(self, ranges: list[tuple[int, int]]) -> None:
        """Puts ordinary memory at the same address, with the bytes of each (offset, size)."""
        copy = self._map(-1, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        for offset, size in ranges:
            ctypes.memmove(copy + offset, self._base + offset, size)
        target = self._size, self._MREMAP_MAYMOVE_FIXED, ctypes.c_void_p(self._base)
        self._checked(self._libc.mremap(*self._at(copy), *target))


class Mapped(Storages):
    """For a map_location that is a function, which must be given each storage in host memory.

    Once the function has moved a storage elsewhere, the next is part of a mapping of the file, so
    that the copy hook takes its copy over. Once it has kept one, the next is PyTorch's own.
    """

    def __init__(self, reader: Any, file: Any) -> None:
        super().__init__(reader, file)
        self._last: Any = None
        self._given: list[tuple[Any, int, int]] = []

    @functools.cached_property
    def _mapping(self) -> _Mapping:
        return _Mapping(self._file.fileno())

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: record.file_size for name, record in storage_records(self._file).items()}

    def _lend(self, name: str, size: int) -> Any:
        if self._sizes.pop(name, None) != size:
            return None
        offset = self._reader.get_record_offset(name)
        tensor = torch.frombuffer(self._mapping.bytes, dtype=torch.uint8, count=size, offset=offset)
        self._leave_file_at(offset + size)
        self._given.append((_weak_storage(tensor), offset, size))
        return tensor

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        tensor = None
        if self._last and self._last.expired():
            tensor = attempt(lambda: self._lend(name, size), size)
        if tensor is None:
            tensor = self._reader.get_storage_from_record(name, size, kind)
        self._last = _weak_storage(tensor)
        return tensor

    def close(self) -> None:
        """Copies the storages that map_location kept, so that they cannot change with the file."""
        if kept := [(offset, size) for weak, offset, size in self._given if not weak.expired()]:
            attempt(lambda: self._mapping.detach(kept), 0)
        vars(self).pop("_mapping", None)


def _weak_storage(tensor: Any) -> Any:
    return torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
