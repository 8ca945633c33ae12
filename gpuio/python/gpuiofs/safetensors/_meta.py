"""Gives memory to a module's tensors on the meta device, and names those that stay there."""

from collections.abc import Callable
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from . import _targets
from ._header import listing
from ._targets import extent, has_storage, identity, is_dtensor, local, storage_key


def _covers(whole: Any, part: Any) -> bool:
    if identity(whole) == identity(part):
        return True
    if not (has_storage(whole) and has_storage(part) and whole.numel() and part.numel()):
        return False
    (_, start, end), (_, part_start, part_end) = extent(whole), extent(part)
    dense = end - start == whole.numel() * whole.element_size()
    return dense and start <= part_start and part_end <= end


class Allocator:
    """Replaces meta tensors wherever the module holds them, so that ties and views survive."""

    def __init__(self, module: Any, device: Any) -> None:
        self._module, self._device = module, device
        self._holders: dict[int, list[tuple[Any, str, Any]]] = {}  # by storage
        self._storages: dict[int, Any] = {}
        self._real: dict[int, tuple[Any, Any]] = {}  # by id; the old tensor keeps that in use
        self._replaced: list[tuple[Any, str, Any]] = []

    def check(self, tensor: Any, name: str) -> None:
        """Raises ValueError if a meta tensor cannot be allocated."""
        if self._device is None:
            raise ValueError(f"{name!r} is on the meta device; say where it goes with device=")
        if not has_storage(local(tensor)):
            kind = type(local(tensor)).__name__
            raise ValueError(f"{name!r} is a {kind} on the meta device; allocate it first")
        if is_dtensor(tensor) and (kind := tensor.device_mesh.device_type) != self._device.type:
            raise ValueError(f"{name!r} has a {kind} mesh, and cannot go to {self._device}")

    def current(self, tensor: Any) -> Any:
        """What has replaced the tensor, or else the tensor."""
        return self._real[id(tensor)][1] if id(tensor) in self._real else tensor

    def allocate(self, tensor: Any, name: str) -> Any:
        """Replaces a meta tensor that is about to be filled, and the views that this fills."""
        self.check(tensor, name)
        key = storage_key(tensor)
        if key not in self._holders:  # the first call, or a hook has made the tensor
            self._holders.clear()
            for _, owner, attribute, old in _targets.attributes(self._module):
                if old.is_meta:
                    self._holders.setdefault(storage_key(old), []).append((owner, attribute, old))
        for owner, attribute, old in self._holders.get(key, ()):
            if _covers(local(tensor), local(old)):
                setattr(owner, attribute, self._counterpart(old))
                self._replaced.append((owner, attribute, old))
        return self._counterpart(tensor)

    def _counterpart(self, old: Any) -> Any:
        if id(old) not in self._real:
            new = self._view(local(old))
            if is_dtensor(old):
                layout = {"shape": old.shape, "stride": old.stride(), "run_check": False}
                new = type(old).from_local(new, old.device_mesh, old.placements, **layout)
                if isinstance(old, torch.nn.Parameter):
                    new = torch.nn.Parameter(new, old.requires_grad)
            elif type(old) is not torch.Tensor:
                new = torch.Tensor._make_subclass(type(old), new, old.requires_grad)
            # Frameworks tag parameters, as for tensor parallelism.
            vars(new).update(vars(old) | vars(new))
            self._real[id(old)] = old, new
        return self._real[id(old)][1]

    def _view(self, old: Any) -> Any:
        key = storage_key(old)
        if key not in self._storages:
            size = old.untyped_storage().nbytes()
            memory = torch.empty(size, dtype=torch.uint8, device=self._device)
            self._storages[key] = memory.untyped_storage()
        new = torch.empty(0, dtype=old.dtype, device=self._device)
        return new.set_(self._storages[key], old.storage_offset(), old.shape, old.stride())

    def undo(self) -> None:
        for owner, attribute, old in self._replaced:
            setattr(owner, attribute, old)


def _is_recomputed(owner: Any, name: str) -> bool:
    """The older weight_norm(), spectral_norm() and pruning set these before each forward pass."""
    return any(name + suffix in owner._parameters for suffix in ("_g", "_orig"))


def leftovers(module: Any, wants: Callable[[str], bool]) -> str | None:
    """A message that names what is on the meta device, if anything is."""
    names = [
        prefix + name
        for prefix, owner, name, tensor in _targets.attributes(module)
        if tensor.is_meta and not _is_recomputed(owner, name)
    ]
    if not names:
        return None
    # The caller knows what names= has left out, which may be most of a model.
    excluded = {name for name in _targets.persistent(module) if not wants(name)} & set(names)
    lists = [repr(name) for name in names if name not in excluded]
    lists += [f"{listing(excluded)} (left out by names=)"] if excluded else []
    return (
        f"load_into() left these on the meta device, where they have no values: {', '.join(lists)}"
        "; make them on a real device before the module runs"
    )
