"""Stand-ins for PyTorch's reader of an archive, which get its storages in quicker ways."""

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .outcome import attempt, count
from .torch_archive import saved_locations, storage_sizes


class Storages:
    def __init__(self, reader: Any, file: Any) -> None:
        self._reader, self._file = reader, file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def _leave_file_at(self, offset: int) -> None:
        """A program that passed an open file finds it where the reader would have left it."""
        self._file.seek(offset)


class Preloaded(Storages):
    """Reads all the storages that are bound for a GPU at once, straight to it.

    PyTorch then finds each already where it belongs. It reads the others itself.
    """

    def __init__(self, reader: Any, file: Any, map_location: Any, gpu: str) -> None:
        super().__init__(reader, file)
        sizes = storage_sizes(file)
        if map_location is None or isinstance(map_location, dict):
            saved = saved_locations(reader.get_record("data.pkl")).items()
            locations = {name: (map_location or {}).get(tag, tag) for name, tag in saved}
        else:
            locations = dict.fromkeys(sizes, str(map_location))

        ranges: dict[str, list[tuple[int, int]]] = {}
        for name, location in locations.items():
            if name in sizes and location.startswith(gpu):
                ranges.setdefault(location, []).append(
                    (reader.get_record_offset(name), sizes[name])
                )
        self._tensors: dict[tuple[int, int], Any] = {}
        for location, wanted in ranges.items():
            self._tensors |= _read(
                file, wanted, torch.serialization._validate_device(location, gpu)
            )
        if self._tensors:
            count("torch-load", sum(size for _, size in self._tensors))

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        offset = self._reader.get_record_offset(name) if self._reader.has_record(name) else -1
        if (offset, size) not in self._tensors:
            return self._reader.get_storage_from_record(name, size, kind)
        self._leave_file_at(offset + size)
        return self._tensors.pop((offset, size))

    def in_place_of(self, mapping: Any) -> Any:
        """With mmap=True, PyTorch takes each storage as a slice of the whole file's."""
        tensors = self._tensors

        class File:
            def __getitem__(self, part: slice) -> Any:
                tensor = tensors.pop((part.start, part.stop - part.start), None)
                return mapping[part] if tensor is None else tensor.untyped_storage()

        return File()

    def close(self) -> None:
        self._tensors.clear()


def _read(file: Any, ranges: list[tuple[int, int]], device: Any) -> dict[tuple[int, int], Any]:
    """A tensor of bytes for each (offset, size), by way of the reader of safetensors' tensors."""
    from .gpuiofs import File
    from .gpuiofs.safetensors import TensorInfo, _pytorch, _select, _shard

    class Archive(_shard.Shard):
        def __init__(self, opened: File) -> None:
            self.path, self._file = opened.name, opened

    # Closing even a duplicate of the program's descriptor would release its locks.
    with File(str(file.name), file.fileno(), 0, closefd=False) as opened:
        archive = Archive(opened)
        infos = (TensorInfo("U8", (size,), opened.name, at, size) for at, size in ranges)
        selections = [_select.Selection(str(info.offset), archive, info, None) for info in infos]
        tensors = _pytorch.load(selections, device, None)
    return {(offset, size): tensors[str(offset)] for offset, size in ranges}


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
        self._lent: list[tuple[Any, int, int]] = []

    @functools.cached_property
    def _mapping(self) -> _Mapping:
        return _Mapping(self._file.fileno())

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        return storage_sizes(self._file)

    def _lend(self, name: str, size: int) -> Any:
        if self._sizes.pop(name, None) != size:
            return None
        offset = self._reader.get_record_offset(name)
        tensor = torch.frombuffer(self._mapping.bytes, dtype=torch.uint8, count=size, offset=offset)
        self._leave_file_at(offset + size)
        self._lent.append((_weak_storage(tensor), offset, size))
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
        """What the function kept must not change with the file."""
        if kept := [(offset, size) for weak, offset, size in self._lent if not weak.expired()]:
            attempt(lambda: self._mapping.detach(kept), 0)
        vars(self).pop("_mapping", None)


def _weak_storage(tensor: Any) -> Any:
    return torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
