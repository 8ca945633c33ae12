"""An item of a data file, which is an archive of its own: its buffers, and where its tensor is."""

import functools
import io
from dataclasses import dataclass
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from ...safetensors._targets import has_storage
from .. import _archive
from .._layout import Layout
from .._storages import Unread


def _dense_order(tensor: Any) -> tuple[int, ...] | None:
    """The dimensions as they lie in memory, or None if the items have gaps or overlap."""
    if tensor.is_contiguous():
        return tuple(range(tensor.dim()))
    order = tuple(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return order if tensor.permute(order).is_contiguous() else None


def is_as_stored(tensor: Any) -> bool:
    """Whether its values are the bytes of CPU or GPU memory."""
    return bool(
        has_storage(tensor)
        and (tensor.is_cuda or tensor.is_cpu)
        and not (tensor.is_conj() or tensor.is_neg())
    )


@functools.lru_cache(4096)
def _frames(dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[bytes, ...]:
    """What comes before and after such a tensor. A model has few kinds."""
    untouched = torch.UntypedStorage(torch.Size(shape).numel() * dtype.itemsize, device="cpu")
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(untouched, 0, shape, strides)
    return tuple(map(bytes, Layout(tensor).frames))


def buffers(name: str, data: Any) -> list[Any]:
    """For what a planner resolves an item to."""
    if isinstance(data, io.BytesIO):
        return [data.getvalue()]
    if data.is_meta:
        raise ValueError(f"{name!r} is on the meta device, and has no values to save")
    if not is_as_stored(data) or not data.numel():
        return Layout(data.detach().clone()).buffers()
    if (order := _dense_order(data)) is None:
        data = data.detach().contiguous()
    head, tail = _frames(data.dtype, data.shape, data.stride())
    return [head, data if data.is_contiguous() else data.detach().permute(order), tail]


@dataclass(frozen=True)
class Stored:
    """A tensor whose items lie end to end from `offset`, with its dimensions in `order`."""

    dtype: Any
    shape: tuple[int, ...]
    order: tuple[int, ...]
    offset: int


def parse(view: Any) -> Stored | None:
    """Reads an archive but for its tensor's bytes. None if PyTorch must read those."""
    reader = torch._C.PyTorchFileReader(view)
    records = _archive.storage_records(view)
    if list(records) != ["data/0"] or not _archive.needs_only_the_bytes(reader):
        return None
    record = records["data/0"]
    view.seek(record.header_offset)
    offset = _archive.data_offset(record, view.read(_archive.LOCAL_HEADER.size))
    if offset + record.file_size > view.seek(0, io.SEEK_END):
        raise ValueError("the tensor's record passes the end of its archive")
    view.seek(offset + record.file_size)
    _archive.check_end(record, view.read(len(_archive.DESCRIPTOR)))
    storages = Unread(reader, view, "data/0", record.file_size)
    tensor = torch.serialization._load(
        storages, map_location="cpu", pickle_module=torch._weights_only_unpickler, encoding="utf-8"
    )
    if type(tensor) is not torch.Tensor or not is_as_stored(tensor):
        return None
    start, order = tensor.storage_offset() * tensor.element_size(), _dense_order(tensor)
    if order is None or start + tensor.nbytes > record.file_size:
        return None
    return Stored(tensor.dtype, tuple(tensor.shape), order, offset + start)
