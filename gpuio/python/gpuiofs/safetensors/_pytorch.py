"""Loads PyTorch tensors: new ones, or views of a resident file."""

import errno
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .. import _torch
from .._view import View
from ._header import brief, listing, malformed
from ._pack import Pack, packed
from ._reader import Load, fill
from ._select import Selection
from ._shard import Shard


def _dtype(selection: Selection) -> Any:
    dtype = getattr(torch, selection.type_name, None)
    if dtype is None:
        cause = f"{brief(selection.name)} is {selection.info.dtype}, which this PyTorch lacks"
        raise OSError(errno.EOPNOTSUPP, cause, selection.info.path)
    return dtype


class _Tensors:
    """Allocates on `device`, except for the names in `elsewhere`."""

    def __init__(self, device: Any, elsewhere: dict[str, Any] | None = None) -> None:
        self._device, self._elsewhere = device, elsewhere or {}

    def reserve(self, sizes: Sequence[int]) -> None:
        _torch.reserve(self._device, sizes)

    def empty(self, selection: Selection) -> Any:
        device = self._elsewhere.get(selection.name, self._device)
        return torch.empty(selection.shape, dtype=_dtype(selection), device=device)

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        for device in {array.device for array in arrays}:
            if device.type == "cuda":
                torch.cuda.current_stream(device).synchronize()
        return [array.data_ptr() for array in arrays]

    def scratch(self, shape: tuple[int, ...], beside: Any) -> Any:
        return torch.empty(shape, dtype=torch.uint8, device=beside.device)

    def as_bytes(self, array: Any) -> Any:
        return array.detach().as_strided((array.numel(),), (1,)).view(torch.uint8)


def _converts(selection: Selection, dtype: Any) -> bool:
    """As in Module.to(), only floating-point tensors do. PyTorch cannot unpack F4."""
    if dtype is None or selection.info.dtype == "F4":
        return False
    own = _dtype(selection)
    return bool(own.is_floating_point and own != dtype)


def check_dtype(dtype: Any) -> None:
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point type such as torch.float16, not {dtype!r}")


def _small_size(device: Any) -> int:
    """Tensors up to this size are read in packs."""
    return _torch._SMALL if device.type == "cuda" else 0


@functools.lru_cache
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _unpack(pack: Pack, items: Any, dtype: Any) -> Iterator[tuple[str, Any]]:
    views, start = [], items.storage_offset()
    for each in pack.members:
        views.append(items.as_strided(each.shape, _strides(each.shape), start))
        start += each.size // each.item_size
    kinds = {each.type_name: each for each in pack.members}
    types = {name: (_dtype(each), _converts(each, dtype)) for name, each in kinds.items()}
    # Adding 0 allocates and fills all the copies in a few kernels, and integers keep every bit.
    for each, copy in zip(pack.members, torch._foreach_add(views, 0), strict=True):
        own, converts = types[each.type_name]
        yield each.name, copy.view(own).to(dtype) if converts else copy.view(own)


def load(selections: list[Selection], device: Any, dtype: Any = None) -> dict[str, Any]:
    device, tensors = _torch.resolve(device), dict.fromkeys(each.name for each in selections)
    direct = []

    def plan(each: Selection) -> Load:
        if isinstance(each, Pack):
            return Load(each, consume=lambda items: tensors.update(_unpack(each, items, dtype)))
        if _converts(each, dtype):
            return Load(each, consume=lambda tensor: tensors.update({each.name: tensor.to(dtype)}))
        direct.append(Load(each))
        return direct[-1]

    fill(map(plan, packed(selections, _small_size(device))), _Tensors(device))
    tensors.update((load.selection.name, load.array) for load in direct)
    # The caller may use them on any stream, also those that were copied or converted on this one.
    if len(direct) < len(tensors) and device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return tensors


def _in_view(selection: Selection, view: View, device: Any) -> Any:
    info = selection.info
    if not selection.size:
        return torch.empty(selection.shape, dtype=_dtype(selection), device=device)
    if info.offset + info.size > view.size:
        raise malformed(info.path, "the file was truncated while it was being mapped")
    data = _torch.window(view, info.offset, info.size, device)
    if data.data_ptr() % selection.item_size:
        _warn("the file's tensors are misaligned; save it again with save_file()", depth=5)
        data = data.clone()
    tensor = data.view(_dtype(selection)).view(selection.whole)
    return tensor if tensor.shape == selection.shape else tensor[selection.index]


def _warn(cause: str, depth: int = 4) -> None:
    warnings.warn(f"shared=True made a private copy: {cause}", RuntimeWarning, stacklevel=depth)


def _map(selections: list[Selection], device: Any) -> dict[Shard, View]:
    """A view of each shard, for as long as the engine has descriptors to keep them."""
    name, drain = _torch.library_name(device), functools.partial(torch.cuda.synchronize, device)
    views = {}
    for shard in dict.fromkeys(selection.shard for selection in selections):
        with shard.open() as file:
            try:
                views[shard] = file.map(name, drain=drain)
            except OSError as error:
                if error.errno != errno.EMFILE:
                    raise
                _warn(f"from {shard.path} on, {error.strerror}", depth=5)
                break
    return views


def share(selections: list[Selection], device: Any, dtype: Any) -> dict[str, Any]:
    device = _torch.resolve(device)
    if device.type != "cuda":
        raise ValueError("shared=True shares GPU memory; give a device such as 'cuda:0'")
    views = _map(selections, device)
    if any(view.private for view in views.values()):
        _warn("this GPU runtime cannot share memory read-only")
    if unlike := [each.name for each in selections if _converts(each, dtype)]:
        _warn(f"the file does not hold {listing(unlike)} as {dtype}")
    private = [each for each in selections if each.shard not in views or _converts(each, dtype)]
    copies, tensors = load(private, device, dtype), {}
    for each in selections:
        copy = copies.get(each.name)
        tensors[each.name] = _in_view(each, views[each.shard], device) if copy is None else copy
    return tensors
