"""The memory of batches, on the host or from the caller's own function."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .._memory import borrow, is_array_of
from . import recycler
from .source import Ranges, Source

Zeros = Callable[[tuple[int, ...], Any], Any]


@dataclass(frozen=True)
class Request:
    """The batches that are read together."""

    ranges: Ranges
    lengths: list[int]
    """Each batch's number of rows. A packed batch has a row for each item."""
    row_shape: tuple[int, ...]
    row_size: int
    padded: bool
    """Whether the ranges may leave bytes that must be zero."""
    read: Callable[[list[int], bool], Iterable[tuple[int, int]]]
    """Takes the address of each batch, and whether that is plain host memory.

    Given only the first address, it lays the batches end to end. It returns the address and size
    of each piece of padding, which it has not touched.
    """

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(length, *self.row_shape) for length in self.lengths]

    @property
    def sizes(self) -> list[int]:
        return [length * self.row_size for length in self.lengths]


class Allocator:
    """Serves one pass."""

    def fill(self, request: Request) -> Iterable[Any]:
        """Runs on a reading thread. The consumer then iterates over the result's arrays."""
        raise NotImplementedError

    def close(self) -> None:
        """After the last fill() has returned."""


class ZerosAllocator(Allocator):
    def __init__(self, source: Source, zeros: Zeros) -> None:
        self._zeros, self._dtype = zeros, source.dtype

    def fill(self, request: Request) -> list[Any]:
        arrays = [self._zeros(shape, self._dtype) for shape in request.shapes]
        spans = borrow(arrays, writable=True)
        for span, size in zip(spans, request.sizes, strict=True):
            if span.size != size:
                raise ValueError(f"zeros() returned {span.size} bytes for a batch of {size}")
        first = arrays[0]
        on_host = is_array_of("numpy", "ndarray", first) or getattr(first, "is_cpu", False)
        request.read([span.address for span in spans], on_host)
        return arrays


class HostAllocator(Allocator):
    """Plain host memory. Subclasses make the arrays."""

    def _new(self, shape: tuple[int, ...], padded: bool) -> tuple[Any, int, bool]:
        """Returns an array, its address, and whether it is all zeros."""
        raise NotImplementedError

    def _wrap(self, buffer: Any, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def _allocate(self, shape: tuple[int, ...], size: int, padded: bool) -> tuple[Any, int, bool]:
        if size not in recycler.SIZES:
            return self._new(shape, padded)
        buffer, zeroed = recycler.take(size)
        return self._wrap(buffer, shape), ctypes.addressof(buffer), zeroed

    def fill(self, request: Request) -> list[Any]:
        made = map(self._allocate, request.shapes, request.sizes, itertools.repeat(request.padded))
        arrays, addresses, zeroed = zip(*made, strict=True)
        padding = request.read(list(addresses), True)
        if request.padded and not all(zeroed):
            for address, size in padding:
                ctypes.memset(address, 0, size)
        return list(arrays)


class NumpyAllocator(HostAllocator):
    def __init__(self, source: Source) -> None:
        import numpy

        self._numpy, self._dtype = numpy, source.dtype

    def _new(self, shape: tuple[int, ...], padded: bool) -> tuple[Any, int, bool]:
        array = (self._numpy.zeros if padded else self._numpy.empty)(shape, self._dtype)
        return array, array.ctypes.data, padded

    def _wrap(self, buffer: Any, shape: tuple[int, ...]) -> Any:
        return self._numpy.frombuffer(buffer, self._dtype, math.prod(shape)).reshape(shape)
