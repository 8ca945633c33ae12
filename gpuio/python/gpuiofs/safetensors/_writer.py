"""Writes to a module's tensors as late as possible, so that a load can still be refused.

A write is queued until flush(), which reads the files straight into the tensors. If a hook needs a
tensor sooner, its old bytes are first saved in host memory, for undo().
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .. import _torch
from . import _targets
from ._meta import Allocator
from ._pytorch import _dtype, _Tensors
from ._reader import Load, fill
from ._select import Selection
from ._targets import (
    Assignment,
    dtensor_api,
    has_storage,
    identity,
    is_dtensor,
    is_plain,
    local,
    part_of,
    read,
    storage_key,
)

# Past this many saved bytes, a load that is going to fit gives up being able to undo.
UNDO_SIZE = 32 << 20


def _shard(tensor: Any, selection: Selection) -> Selection | None:
    """This rank's part of a DTensor, if that is one block of the file's tensor."""
    mesh, api = tensor.device_mesh, dtensor_api()
    if selection.shape != selection.whole or (place := mesh.get_coordinate()) is None:
        return None
    ranges = [range(size) for size in tensor.shape]
    for placement, rank, ranks in zip(tensor.placements, place, mesh.shape, strict=True):
        if type(placement) is api.Shard:
            step = -(-len(ranges[placement.dim]) // ranks)  # as torch.chunk() splits
            ranges[placement.dim] = ranges[placement.dim][rank * step : (rank + 1) * step]
        elif type(placement) is not api.Replicate:
            return None
    part = part_of(selection, tuple(slice(each.start, each.stop) for each in ranges))
    return part if part.shape == tuple(local(tensor).shape) else None


@functools.cache
def _converts(source: Any, target: Any) -> bool:
    """Packed types do not, and a queued write must not fail."""
    try:
        one = functools.partial(torch.empty, 1, device="cpu")
        one(dtype=target).copy_(one(dtype=source))
    except RuntimeError:
        return False
    return True


def _save(tensors: list[Any]) -> Callable[[], None]:
    """Returns a function that restores these views of one storage."""
    if not has_storage(tensors[0]):
        return functools.partial(tensors[0].copy_, tensors[0].detach().clone())
    storage = tensors[0].untyped_storage()
    layouts = [tensor.data for tensor in tensors]
    size = 0 if tensors[0].is_meta else storage.nbytes()
    saved = torch.UntypedStorage(size, device="cpu").copy_(storage) if size else None

    def restore() -> None:
        if size:
            storage[:size].copy_(saved)  # resize_() may have made it longer
        for tensor, layout in zip(tensors, layouts, strict=True):
            tensor.data = layout

    return restore


class Writer:
    """`will_fit` says whether the rest of the load is expected to succeed."""

    def __init__(self, module: Any, device: Any, will_fit: Callable[[], bool]) -> None:
        self.allocator = Allocator(module, device)
        self.assignments: list[Assignment] = []
        self.written: dict[object, Any] = {}  # by identity, which the tensor keeps in use
        self.committed = False
        self._will_fit = will_fit
        self._queue: dict[int, dict[object, Assignment]] = {}  # by storage, then by identity
        self._unsaved: dict[int, list[Any]] = {}  # by storage
        self._restores: list[Callable[[], None]] = []
        self._saved_size = 0
        for *_, tensor in _targets.attributes(module):
            if torch.nn.parameter.is_lazy(tensor):
                self._restores.append(
                    functools.partial(_make_lazy, tensor, type(tensor), tensor.data)
                )
            else:
                self._unsaved.setdefault(storage_key(tensor), []).append(local(tensor))

    @torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
    def copy(self, tensor: Any, source: Any, name: str) -> Any:
        """tensor.copy_(source), of a Selection or a tensor. Returns what `tensor` has become."""
        tensor = self.allocator.current(tensor)
        if tensor.is_meta:
            tensor = self.allocator.allocate(tensor, name)
        self.written[identity(tensor)] = tensor
        if isinstance(source, Selection):
            if source.shape == tuple(tensor.shape):
                self.assignments.append((tensor, source))
                if self._enqueue(tensor, source):
                    return tensor
            source = read(source)
        self.expose([tensor, source])
        if is_dtensor(tensor) and not is_dtensor(source):
            mesh, placements = tensor.device_mesh, tensor.placements
            # Every rank has the whole, so none need communicate.
            source = dtensor_api().distribute_tensor(source, mesh, placements, src_data_rank=None)
            local(tensor).copy_(local(source))
        else:
            tensor.copy_(source)
        return tensor

    def _enqueue(self, tensor: Any, selection: Selection) -> bool:
        part = _shard(tensor, selection) if is_dtensor(tensor) else selection
        tensor, dtype = local(tensor), _dtype(selection)
        if part is None or not is_plain(tensor):
            return False
        if tensor.dtype != dtype and not _converts(dtype, tensor.dtype):
            return False
        # An alias keeps the layout, whatever a hook does to the tensor.
        self._queue.setdefault(storage_key(tensor), {})[identity(tensor)] = tensor.detach(), part
        return True

    def expose(self, tensors: Iterable[Any]) -> None:
        """Prepares for other code to read or change these tensors."""
        self._expose({storage_key(tensor) for tensor in tensors})

    def catch_up(self) -> None:
        """Makes the queued writes now, unless that would take a second copy of the model."""
        if self.committed or self._size(self._queue) <= UNDO_SIZE or self._will_fit():
            self._expose(set(self._queue))

    def _size(self, keys: Iterable[int]) -> int:
        """The bytes saved, once these storages are."""
        fresh = (self._unsaved[key][0] for key in keys if key in self._unsaved)
        return self._saved_size + sum(
            each.untyped_storage().nbytes() if has_storage(each) else each.nbytes for each in fresh
        )

    def _expose(self, keys: set[int]) -> None:
        if unsaved := keys & self._unsaved.keys():
            self._saved_size = self._size(unsaved)
            if self._saved_size > UNDO_SIZE and self._will_fit():
                self.committed = True
                self._unsaved.clear()
                self._restores.clear()
            else:
                self._restores += [_save(self._unsaved.pop(key)) for key in unsaved]
        if queued := keys & self._queue.keys():
            self._flush(list(self._queue) if self.committed else queued)

    def flush(self) -> None:
        self._flush(list(self._queue))

    def _flush(self, keys: Iterable[int]) -> None:
        writes = [write for key in keys for write in self._queue.pop(key).values()]
        writes.sort(key=lambda write: (write[1].info.path, write[1].info.offset))
        loads, scratch = [], {}
        for tensor, selection in writes:
            scratch[selection.name] = _torch.resolve(tensor.device)
            as_stored = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
            if as_stored and tensor.dtype == _dtype(selection):
                loads.append(Load(selection, tensor))
            else:
                loads.append(Load(selection, consume=tensor.copy_))
        fill(loads, _Tensors(torch.device("cpu"), scratch))

    def undo(self) -> None:
        """Restores the tensors. The load must not be committed."""
        self.allocator.undo()
        with torch.no_grad():
            for restore in self._restores:
                restore()


def _make_lazy(tensor: Any, kind: type, data: Any) -> None:
    tensor.data, tensor.__class__ = data, kind
