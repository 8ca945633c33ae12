"""Loads NumPy arrays."""

import errno
import importlib
from collections.abc import Sequence
from typing import Any

import numpy

from ._header import brief
from ._reader import load_all
from ._select import Selection


def _dtype(selection: Selection) -> Any:
    name = selection.type_name
    if name in numpy.sctypeDict:
        return numpy.dtype(name)
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        packed = selection.info.dtype == "F4"
        advice = "leave it out with names=" if packed else "install or upgrade ml_dtypes"
        cause = f"NumPy has no type for {brief(selection.name)}, which is {selection.info.dtype}"
        raise OSError(errno.EOPNOTSUPP, f"{cause}; {advice}", selection.info.path) from None


class _NumpyArrays:
    def reserve(self, sizes: Sequence[int]) -> None:
        pass

    def empty(self, selection: Selection) -> Any:
        return numpy.empty(selection.shape, _dtype(selection))

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        return [array.ctypes.data for array in arrays]

    def scratch(self, shape: tuple[int, ...], beside: Any) -> Any:
        return numpy.empty(shape, numpy.uint8)

    def as_bytes(self, array: Any) -> Any:
        return array.reshape(-1).view(numpy.uint8)


def load(selections: list[Selection]) -> dict[str, Any]:
    return load_all(selections, _NumpyArrays())
