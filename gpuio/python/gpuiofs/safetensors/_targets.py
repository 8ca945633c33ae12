"""The targets of load_into(): a module's tensors, where their memory lies, and their values."""

import sys
from collections.abc import Iterator
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .._memory import is_array_of
from ._pytorch import load
from ._select import Selection

_DTENSOR = "torch.distributed.tensor"

# A tensor, and what the checkpoint has for it.
Assignment = tuple[Any, Selection]


def read(selection: Selection, device: Any = "cpu") -> Any:
    return load([selection], device)[selection.name]


def part_of(whole: Selection, index: tuple[slice, ...]) -> Selection:
    return Selection(whole.name, whole.shard, whole.info, {whole.name: index})


def _modules(module: Any) -> Iterator[tuple[str, Any]]:
    for name, part in module.named_modules(remove_duplicate=False):
        yield f"{name}." if name else "", part


def persistent(module: Any) -> dict[str, Any]:
    """What load_state_dict() fills. Unlike state_dict(), this runs none of the module's code."""
    found = {}
    for prefix, part in _modules(module):
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            if tensor is not None and name not in part._non_persistent_buffers_set:
                found[prefix + name] = tensor
    return found


def attributes(module: Any) -> Iterator[tuple[str, Any, str, Any]]:
    """The prefix, owner, name and value of every tensor, be it registered or not."""
    for prefix, part in _modules(module):
        for name, value in (*part._parameters.items(), *part._buffers.items(), *vars(part).items()):
            # isinstance() is slow for tensors, and most attributes are none.
            if issubclass(type(value), torch.Tensor):
                yield prefix, part, name, value


def is_dtensor(tensor: Any) -> bool:
    return is_array_of(_DTENSOR, "DTensor", tensor)


def dtensor_api() -> Any:
    """Slow to import, and imported already wherever there is a DTensor."""
    return sys.modules[_DTENSOR]


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor, or any other tensor itself."""
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def has_storage(tensor: Any) -> bool:
    """Whether its values are the items of a storage, and copy_() does no more than set them."""
    kind = type(tensor)
    if kind is not torch.Tensor and (
        kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        return False
    return tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested


def is_plain(tensor: Any) -> bool:
    """Whether it has a storage, and no dimension repeats an item as those of expand() do."""
    return has_storage(tensor) and (
        tensor.is_contiguous()
        or all(step or size == 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    )


def storage_key(tensor: Any) -> int:
    """Equal for the views of one storage, while they live."""
    tensor = local(tensor)
    return int(tensor.untyped_storage()._cdata) if has_storage(tensor) else id(tensor)


def _start(tensor: Any) -> tuple[int, int]:
    if tensor.is_meta:
        return storage_key(tensor), tensor.storage_offset() * tensor.element_size()
    return tensor.get_device(), tensor.data_ptr()


def extent(tensor: Any) -> tuple[int, int, int]:
    """The address space, and the start and end in it, of a plain tensor that is not empty."""
    space, start = _start(tensor)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return space, start, start + (last + 1) * tensor.element_size()


def identity(tensor: Any) -> object:
    """Equal for tied weights, while they live."""
    if not has_storage(tensor) or not tensor.numel():
        return id(tensor)
    return _start(tensor), tensor.dtype, tensor.shape, tensor.stride()
