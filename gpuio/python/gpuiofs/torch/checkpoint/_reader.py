"""Reads a checkpoint's items in batches, straight into the tensors that a planner names."""

import dataclasses
import functools
import io
import math
import os
from pathlib import PurePath
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from torch.distributed import checkpoint as dcp  # type: ignore[import-not-found, unused-ignore]

from ... import _file
from ..._library import AnyPath
from ...safetensors import TensorInfo
from ...safetensors._header import brief, malformed
from ...safetensors._pytorch import _Tensors
from ...safetensors._reader import Load, fill
from ...safetensors._select import Selection
from .. import _archive
from .._load import is_restricted, naming
from .._storages import OpenShard
from . import _metadata
from ._data_file import DataFile
from ._items import Stored, is_as_stored


class StorageReader(dcp.FileSystemReader):  # type: ignore[misc, unused-ignore]
    """Reads what StorageWriter, FileSystemWriter and HuggingFaceStorageWriter write.

    With `weights_only`, neither .metadata nor any item can run code, as in torch.load().
    """

    def __init__(self, path: AnyPath, *, weights_only: bool = True, direct: bool = False) -> None:
        super().__init__(os.fsdecode(path))
        self._weights_only, self._direct = is_restricted(weights_only), direct
        self._failure: Exception | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        """load() hides the first call's error, and asks again for this rank's own metadata.

        It hides the second call's too, unless that is a CheckpointException.
        """
        rank, first, self._failure = kwargs.get("rank"), self._failure, None
        if rank is None or first is None:
            try:
                return self._read_metadata(rank)
            except Exception as error:
                self._failure = error if rank is None else None
                raise
        if isinstance(first, FileNotFoundError):
            try:
                return self._read_metadata(rank)
            except Exception as error:
                first = first if isinstance(error, FileNotFoundError) else error
        raise dcp.CheckpointException("read_metadata", {rank: dcp.api._wrap_exception(first)})

    def _read_metadata(self, rank: int | None) -> Any:
        path = os.path.join(self.path, _metadata.name_of(rank))
        if rank is None and not os.path.lexists(path) and any(self.path.glob("*.safetensors")):
            return dcp.HuggingFaceStorageReader(str(self.path.absolute())).read_metadata()
        metadata = _metadata.read(path, self._weights_only)
        for name in {info.relative_path for info in metadata.storage_data.values()}:
            if self._weights_only and (os.path.isabs(name) or ".." in PurePath(name).parts):
                raise malformed(path, f"it names {brief(name)}, which is outside the checkpoint")
        metadata.storage_meta = metadata.storage_meta or dcp.metadata.StorageMeta()
        metadata.storage_meta.load_id = self.load_id
        return metadata

    def read_data(self, plan: Any, planner: Any) -> Any:
        planner = _CheckedPlanner(planner, self._weights_only)
        by_file: dict[str, list[tuple[Any, Any]]] = {}
        for item in plan.items:
            info = self.storage_data.get(item.storage_index)
            if info is None:
                cause = f"its metadata lists {brief(item.storage_index.fqn)}, but not where it lies"
                raise malformed(str(self.path), f"the checkpoint is damaged: {cause}")
            by_file.setdefault(info.relative_path, []).append((item, info))
        for name, items in by_file.items():
            with _file.open(self.path / name, direct=self._direct) as file:
                planner.path = file.name
                rest = _read_file(file, items, planner)
            with naming(file.name):
                super().read_data(dataclasses.replace(plan, items=rest), planner).wait()
        future = torch.futures.Future()
        future.set_result(None)
        return future


class _CheckedPlanner:
    """PyTorch's planners unpickle an item that is no tensor with weights_only=False."""

    def __init__(self, planner: Any, weights_only: bool) -> None:
        self._planner, self._weights_only = planner, weights_only
        self._checked: set[bytes] = set()
        self.path = ""
        self.resolve_tensor, self.commit_tensor = planner.resolve_tensor, planner.commit_tensor
        # A planner with its own commit_tensor() may reuse one buffer, and copy from it there.
        default = dcp.DefaultLoadPlanner.commit_tensor
        self.fills_in_place = getattr(planner.commit_tensor, "__func__", None) is default

    def load_bytes(self, item: Any, value: io.BytesIO) -> None:
        with naming(self.path, brief(item.storage_index.fqn)):
            if self._weights_only and (data := value.getvalue()) not in self._checked:
                torch.load(io.BytesIO(data), "cpu", weights_only=True, mmap=False)
                self._checked.add(data)
            self._planner.load_bytes(item, value)


def _read_file(file: _file.File, items: list[tuple[Any, Any]], planner: Any) -> list[Any]:
    """Returns the items that it leaves to PyTorch: compressed ones, and unusual tensors."""
    data_file, tensors, objects, rest = DataFile(file), [], [], []
    for item, info in items:
        # A Hugging Face checkpoint has neither: each file is all safetensors.
        offset, length = getattr(info, "offset", 0), getattr(info, "length", 0)
        data_file.check(item.storage_index.fqn, offset, length)
        if getattr(info, "transform_descriptors", None):
            rest.append(item)
        elif item.type == dcp.planner.LoadItemType.BYTE_IO:
            objects.append((item, (offset, length)))
        else:
            tensors.append((item, (item.storage_index.fqn, offset, length)))

    values = _archive.read_ranges(file, [place for _, place in objects])
    for (item, _), value in zip(objects, values, strict=True):
        planner.load_bytes(item, io.BytesIO(value))

    batch = _Batch(file, planner)
    for (item, _), stored in zip(tensors, data_file.find([at for _, at in tensors]), strict=True):
        if stored is None:
            rest.append(item)
        elif math.prod(item.lengths):
            batch.add(item, stored)
    batch.read()
    return rest


class _Batch:
    """A tensor is read as bytes, with its items' size as a last dimension."""

    def __init__(self, file: _file.File, planner: Any) -> None:
        self._shard, self._planner = OpenShard(file), planner
        self._loads: list[Load] = []
        self._scratch: dict[str, Any] = {}  # the device, for each load that cannot go straight

    def _select(self, item: Any, stored: Stored) -> Selection:
        name, key = item.storage_index.fqn, str(len(self._loads))
        ends = [at + n for at, n in zip(item.storage_offsets, item.lengths, strict=True)]
        if len(ends) != len(stored.shape) or any(map(int.__gt__, ends, stored.shape)):
            cause = f"{brief(name)} has the shape {list(stored.shape)}, which .metadata contradicts"
            raise malformed(self._shard.path, cause)
        shape = (*(stored.shape[dim] for dim in stored.order), stored.dtype.itemsize)
        info = TensorInfo("U8", shape, self._shard.path, stored.offset, math.prod(shape))
        if item.lengths == stored.shape:
            return Selection(key, self._shard, info, None)
        index = tuple(slice(item.storage_offsets[dim], ends[dim]) for dim in stored.order)
        return Selection(key, self._shard, info, {key: index})

    def add(self, item: Any, stored: Stored) -> None:
        selection, target = self._select(item, stored), None
        if self._planner.fills_in_place:
            target = self._resolve(item)
            if is_as_stored(target):
                ordered = target.permute(stored.order)
                if target.dtype == stored.dtype and ordered.is_contiguous():
                    self._loads.append(Load(selection, ordered))
                    return
                self._scratch[selection.name] = target.device
        consume = functools.partial(self._copy, item, stored, target)
        self._loads.append(Load(selection, consume=consume))

    def _resolve(self, item: Any) -> Any:
        target = self._planner.resolve_tensor(item).detach()
        if target.shape != item.lengths:
            sizes = f"{list(item.lengths)}, and the planner's tensor {list(target.shape)}"
            raise ValueError(f"the part of {brief(item.dest_index.fqn)} has the shape {sizes}")
        return target

    def _copy(self, item: Any, stored: Stored, target: Any, scratch: Any) -> None:
        target = self._resolve(item) if target is None else target
        values = scratch.view(stored.dtype).squeeze(-1)
        target.copy_(values.permute([stored.order.index(dim) for dim in range(values.dim())]))
        self._planner.commit_tensor(item, target)

    def read(self) -> None:
        self._loads.sort(key=lambda load: load.selection.info.offset)
        fill(self._loads, _Tensors(torch.device("cpu"), self._scratch))
        for device in {device for device in self._scratch.values() if device.type == "cuda"}:
            torch.cuda.current_stream(device).synchronize()
