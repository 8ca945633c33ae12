"""Unpickles a checkpoint's .metadata without running code that the file chooses."""

import collections
import dataclasses
import enum
import functools
import importlib
import io
import pathlib
import pickle
from collections.abc import Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from torch.distributed import checkpoint as dcp  # type: ignore[import-not-found, unused-ignore]

from ... import _file
from ...safetensors._header import malformed, refuse_impostor
from .._pickles import check_sizes

# Their dataclasses and enumerations are allowed. PyTorch before 2.3 also used the last.
_MODULES = (
    "torch.distributed.checkpoint.metadata",
    "torch.distributed.checkpoint.filesystem",
    "torch.distributed.checkpoint.planner",
    "torch.distributed._shard.sharded_tensor.metadata",
)

_OTHERS = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("pathlib", "PosixPath"): pathlib.PosixPath,
    ("pathlib._local", "PosixPath"): pathlib.PosixPath,
    ("torch", "Size"): torch.Size,
    ("torch.serialization", "_get_layout"): torch.serialization._get_layout,
}


def name_of(rank: int | None) -> str:
    """Each rank has its own after a save with use_collectives=False."""
    return ".metadata" if rank is None else f"__{rank}.metadata"


def _stand_in(original: Any) -> type:
    """Makes what `original` makes. A pickle can set the attributes of whatever it can name."""
    blank = functools.partial(object.__new__, original)
    make = blank if dataclasses.is_dataclass(original) else original
    return type(original.__name__, (), {"__new__": lambda _, *args: make(*args)})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OTHERS:
            return _stand_in(_OTHERS[module, name])
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if module in _MODULES:
            found = vars(importlib.import_module(module)).get(name)
            if dataclasses.is_dataclass(found) or isinstance(found, enum.EnumMeta):
                return _stand_in(found)
        allowed = torch._weights_only_unpickler._get_user_allowed_globals()
        if f"{module}.{name}" in allowed:
            return allowed[f"{module}.{name}"]
        raise _Refusal(f"{module}.{name}")


class _Refusal(Exception):
    pass


def _is_shape(value: Any, dimensions: int) -> bool:
    return len(value) == dimensions and all(type(each) is int and each >= 0 for each in value)


def _is_item(item: Any) -> bool:
    if not isinstance(item, dcp.TensorStorageMetadata):
        return isinstance(item, dcp.BytesStorageMetadata)
    shapes = [item.size, *(part for chunk in item.chunks for part in (chunk.offsets, chunk.sizes))]
    return isinstance(item.properties.dtype, torch.dtype) and all(
        isinstance(shape, Sequence) and _is_shape(shape, len(item.size)) for shape in shapes
    )


def _is_place(index: Any, info: Any) -> bool:
    name, transforms = info.relative_path, getattr(info, "transform_descriptors", None)
    return (
        isinstance(index.fqn, str)
        and isinstance(name, str)
        and "\0" not in name
        and _is_shape((info.offset, info.length), 2)
        and all(isinstance(each, str) for each in transforms or ())
    )


def _is_sound(metadata: Any) -> bool:
    """A pickle may give an object any attributes, or none."""
    try:
        return (
            all(isinstance(name, str) for name in metadata.state_dict_metadata)
            and all(map(_is_item, metadata.state_dict_metadata.values()))
            and all(_is_place(*each) for each in metadata.storage_data.items())
            and isinstance(metadata.storage_meta, dcp.metadata.StorageMeta | None)
        )
    except (AttributeError, TypeError):
        return False


def read(path: str, weights_only: bool = True) -> Any:
    with _file.open(path) as file:
        data = file.read()
    refuse_impostor(path, data[:64])
    try:
        check_sizes(data)
        metadata = (_Unpickler if weights_only else pickle.Unpickler)(io.BytesIO(data)).load()
    except _Refusal as name:
        raise pickle.UnpicklingError(
            f"{path}: it names {name}, which weights_only does not allow. If you trust it, list "
            "that in torch.serialization.add_safe_globals(), or pass weights_only=False"
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise malformed(path, f"the file is truncated or damaged ({error!r})") from error
    if not isinstance(metadata, dcp.Metadata) or not isinstance(metadata.storage_data, dict):
        raise malformed(path, "the file is not the metadata of a distributed checkpoint")
    if not _is_sound(metadata):
        raise malformed(path, "the file is damaged: an entry lacks a field, or has a wrong one")
    return metadata
