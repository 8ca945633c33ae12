"""The format before PyTorch 1.6: pickles, and then each storage's length and bytes.

torch.load allocates each storage while it unpickles, and then has each fill itself from the file.
Here they only note their offsets, and the last one reads them all.
"""

import functools
import os
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .._file import File
from ..safetensors._header import malformed
from ._archive import read_ranges
from ._layout import bytes_of
from ._storages import destination, device_of

_LENGTH = 8  # the bytes of a storage's count of items


class _Batch:
    def __init__(self, file: File, map_location: Any) -> None:
        self._file, self._map_location = file, map_location
        self.unplaced: dict[int, Any] = {}
        self._placed: list[tuple[Any, int, int]] = []  # storage, offset, size of an item

    def restore(self, storage: Any, location: str) -> Any:
        location = destination(location, self._map_location)
        # The still older tar format brings its storages filled.
        is_empty = getattr(storage, "_torch_load_uninitialized", False)
        if not is_empty or location.partition(":")[0] not in ("cpu", "cuda"):
            return torch.serialization.default_restore_location(storage, location)
        storage = torch.UntypedStorage(storage.nbytes(), device=device_of(location))
        storage._set_from_file = functools.partial(self._place, id(storage))
        self.unplaced[id(storage)] = storage
        return storage

    def _place(self, key: int, stream: Any, offset: int, _: bool, item_size: int) -> None:
        if (storage := self.unplaced.pop(key, None)) is None:
            raise malformed(self._file.name, "the file is damaged: it has one storage twice")
        self._placed.append((storage, offset, item_size))
        end = offset + _LENGTH + storage.nbytes()
        if end > os.fstat(self._file.fileno()).st_size:
            raise malformed(self._file.name, "the file is truncated: it ends inside a storage")
        stream.seek(end)
        if not self.unplaced:
            self._read()

    def _read(self) -> None:
        for storage, _, _ in self._placed:
            del storage._set_from_file
        lengths = read_ranges(self._file, [(offset, _LENGTH) for _, offset, _ in self._placed])
        for length, (storage, _, item_size) in zip(lengths, self._placed, strict=True):
            if int.from_bytes(length, "little") * item_size != storage.nbytes():
                raise malformed(self._file.name, "the file is damaged: a storage has a wrong size")
        ranges = [(bytes_of(storage), offset + _LENGTH) for storage, offset, _ in self._placed]
        if self._file.readv(ranges) != [len(data) for data, _ in ranges]:
            raise malformed(self._file.name, "the file was truncated while it was being read")


def load(file: File, stream: Any, map_location: Any, weights_only: bool) -> Any:
    batch = _Batch(file, map_location)
    stream.seek(0)
    loaded = torch.load(stream, batch.restore, weights_only=weights_only, mmap=False)
    if batch.unplaced:
        raise malformed(file.name, "the file is damaged: it lacks the bytes of a storage")
    return loaded
