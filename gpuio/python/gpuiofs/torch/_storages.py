"""Stand-ins for PyTorch's reader of an archive, which get its storages in quicker ways."""

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .._file import File
from ..safetensors import TensorInfo, _pytorch
from ..safetensors._select import Selection
from ..safetensors._shard import Shard
from ._archive import data_offsets, storage_records
from ._pickles import saved_locations


class OpenShard(Shard):
    """An open file of any format, for the reader of safetensors' tensors."""

    def __init__(self, file: File) -> None:
        self.path, self._file = file.name, file


def destination(location: str, map_location: Any) -> str:
    """Where a storage that was saved from `location` goes. `map_location` is not a function."""
    if map_location is None or isinstance(map_location, dict):
        return str((map_location or {}).get(location, location))
    return str(map_location)


def device_of(location: str) -> Any:
    """Raises PyTorch's own error for a GPU that is not there."""
    return torch.serialization._validate_device(location, location.partition(":")[0])


class Storages:
    def __init__(self, reader: Any, file: Any) -> None:
        self._reader, self._file = reader, file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def _leave_file_at(self, offset: int) -> None:
        """A program that passed an open file finds it where the reader would have left it."""
        self._file.seek(offset)


class Unread(Storages):
    """Gives memory that nothing has filled in place of one record, which must have this size."""

    def __init__(self, reader: Any, file: Any, name: str, size: int) -> None:
        super().__init__(reader, file)
        self._record = name, size

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        if (name, size) != self._record:
            raise ValueError(f"the archive has no record {name} of {size} bytes")
        return torch.empty(size, dtype=torch.uint8, device="cpu")


class Preloaded(Storages):
    """Reads all the storages that are bound for these kinds of device at once, straight to them.

    PyTorch then finds each already where it belongs. It reads the others itself.
    """

    def __init__(self, reader: Any, file: Any, map_location: Any, kinds: tuple[str, ...]) -> None:
        super().__init__(reader, file)
        records = storage_records(file)
        if map_location is None or isinstance(map_location, dict):
            saved = saved_locations(reader.get_record("data.pkl"))
        else:
            saved = dict.fromkeys(records, "")
        by_location: dict[str, list[str]] = {}
        for name, tag in saved.items():
            location = destination(tag, map_location)
            if name in records and location.partition(":")[0] in kinds:
                by_location.setdefault(location, []).append(name)

        self._offsets: dict[str, int] = {}
        self._given: list[tuple[Any, int]] = []  # each storage that PyTorch has, and its size then
        self._tensors: dict[tuple[int, int], Any] = {}
        for location, names in by_location.items():
            device = device_of(location)
            # Closing even a duplicate of the program's descriptor would release its locks.
            with File(str(file.name), file.fileno(), 0, closefd=False) as opened:
                offsets = data_offsets(opened, [records[name] for name in names])
                sizes = [records[name].file_size for name in names]
                self._tensors |= _read(opened, list(zip(offsets, sizes, strict=True)), device)
            self._offsets.update(zip(names, offsets, strict=True))
        self.size = sum(size for _, size in self._tensors)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        offset = self._offsets.get(name, -1)
        if (offset, size) not in self._tensors:
            return self._reader.get_storage_from_record(name, size, kind)
        self._leave_file_at(offset + size)
        tensor = self._tensors.pop((offset, size))
        self._given.append((tensor.untyped_storage(), tensor.untyped_storage().nbytes()))
        return tensor

    def check_sizes(self) -> None:
        """A tensor that passes its storage's end makes ours grow, by bytes that nobody wrote."""
        if any(storage.nbytes() > size for storage, size in self._given):
            raise ValueError("a tensor is larger than its storage")

    def in_place_of(self, mapping: Any) -> Any:
        """With mmap=True, PyTorch takes each storage as a slice of the whole file's."""
        tensors = self._tensors

        class Mapping:
            def __getitem__(self, part: slice) -> Any:
                tensor = tensors.pop((part.start, part.stop - part.start), None)
                return mapping[part] if tensor is None else tensor.untyped_storage()

        return Mapping()

    def close(self) -> None:
        self._tensors.clear()
        self._given.clear()


def _read(file: File, ranges: list[tuple[int, int]], device: Any) -> dict[tuple[int, int], Any]:
    """A tensor of bytes for each (offset, size)."""
    shard = OpenShard(file)
    infos = (TensorInfo("U8", (size,), file.name, offset, size) for offset, size in ranges)
    selections = [Selection(str(number), shard, info, None) for number, info in enumerate(infos)]
    return dict(zip(ranges, _pytorch.load(selections, device, None).values(), strict=True))
