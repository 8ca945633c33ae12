"""Loads a checkpoint into a PyTorch module's own tensors."""

import functools
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .. import _torch
from ._checkpoint import Checkpoint, listing
from ._header import malformed
from ._pytorch import _dtype, _Tensors
from ._reader import Load, fill
from ._select import Selection, Slices


def _identity(tensor: Any) -> object:
    """Equal for tied weights."""
    if tensor.is_meta or not _is_plain(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


def _check_fit(state: dict[str, Any], selections: list[Selection], device: Any) -> None:
    for selection in selections:
        _dtype(selection)
        name, tensor = selection.name, state[selection.name]
        if tuple(tensor.shape) != selection.shape:
            raise malformed(
                selection.info.path,
                f"{name!r} has the shape {list(selection.shape)} in the checkpoint and "
                f"{list(tensor.shape)} in the module",
            )
        if tensor.is_meta and device is None:
            raise ValueError(f"{name!r} is on the meta device; say where it goes with device=")


def _materialize(module: Any, tensors: list[Any], device: Any) -> None:
    """Replaces meta tensors in every place that holds them, so that ties survive."""
    real = {}
    for old in tensors:
        # empty_like() of a meta tensor would import the compiler, which takes seconds.
        new = torch.empty_strided(old.shape, old.stride(), dtype=old.dtype, device=device)
        if isinstance(old, torch.nn.Parameter):
            new = torch.nn.Parameter(new, old.requires_grad)
        vars(new).update(vars(old))  # frameworks tag parameters, as for tensor parallelism
        real[id(old)] = new
    for part in module.modules():
        for members in (part.named_parameters, part.named_buffers):
            for name, old in list(members(recurse=False, remove_duplicate=False)):
                if id(old) in real:
                    setattr(part, name, real[id(old)])


def _tensors_of(module: Any) -> dict[str, Any]:
    state = module.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def _fill_module(module: Any, selections: list[Selection]) -> None:
    state = _tensors_of(module)
    own = {_identity(tensor) for tensor in (*module.parameters(), *module.buffers())}
    loads, devices = [], {}
    derived: dict[str, Any] = {}  # made up by a state_dict hook; only the module can take them in
    for selection in selections:
        name, tensor = selection.name, state[selection.name]
        devices[name] = _torch.resolve(tensor.device)
        if _identity(tensor) not in own:
            loads.append(Load(selection, consume=functools.partial(derived.__setitem__, name)))
        elif _is_plain(tensor) and tensor.is_contiguous() and tensor.dtype == _dtype(selection):
            loads.append(Load(selection, tensor))
        else:
            loads.append(Load(selection, consume=tensor.copy_))
    frozen = any(state[each.name].is_inference() for each in selections)
    with torch.inference_mode() if frozen else torch.no_grad():
        fill(loads, _Tensors(torch.device("cpu"), devices))
    if derived:
        module.load_state_dict(derived, strict=False)


def load_into(
    module: Any, checkpoint: Checkpoint, slices: Slices, strict: bool, device: Any
) -> tuple[list[str], list[str]]:
    state = _tensors_of(module)
    selections = [each for each in checkpoint.select(slices) if each.name in state]
    distinct = {_identity(state[each.name]): each for each in selections}
    missing = [n for n in state if checkpoint.wants(n) and _identity(state[n]) not in distinct]
    unexpected = [name for name in checkpoint.tensors if name not in state]
    if strict and (missing or unexpected):
        faults = [f"it lacks {listing(missing)}"] if missing else []
        faults += [f"the module has no {listing(unexpected)}"] if unexpected else []
        cause = f"the checkpoint does not fit the module: {'; '.join(faults)}"
        raise malformed(checkpoint.path, f"{cause}; strict=False loads the rest")
    _check_fit(state, selections, device)

    wanted = [each for each in selections if distinct[_identity(state[each.name])] is each]
    if meta := [state[each.name] for each in wanted if state[each.name].is_meta]:
        _materialize(module, meta, _torch.resolve(device))
    _fill_module(module, wanted)
    return missing, unexpected
