"""Parts of tensors, and where their bytes lie."""

import errno
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

from ._header import DTYPES, TensorInfo, brief, malformed
from ._shard import Shard

# Shorter runs cost more, one by one, than reading whole rows and narrowing them in memory.
MIN_RUN = 256 << 10


@dataclass(frozen=True)
class Split:
    """Part `rank` of `world_size` equal parts along `dim`, as tensor parallelism wants."""

    dim: int
    rank: int
    world_size: int


Index = Split | slice | int | EllipsisType | tuple[slice | int | EllipsisType, ...] | None
Slices = Mapping[str, Index] | Callable[[str, tuple[int, ...]], Index] | None


def _of_split(split: Split, shape: tuple[int, ...]) -> tuple[slice, ...]:
    if not 0 <= split.rank < split.world_size:
        raise ValueError(f"there is no rank {split.rank} among {split.world_size}")
    if not -len(shape) <= split.dim < len(shape):
        raise IndexError(f"there is no dimension {split.dim}")
    part, rest = divmod(shape[split.dim], split.world_size)
    if rest:
        raise ValueError(f"{shape[split.dim]} does not divide by {split.world_size}; give a slice")
    mine = slice(split.rank * part, (split.rank + 1) * part)
    return (*[slice(None)] * (split.dim % len(shape)), mine)


def _expand(index: Index, shape: tuple[int, ...]) -> list[Any]:
    """A slice or an integer for each dimension."""
    if isinstance(index, Split):
        index = _of_split(index, shape)
    items: list[Any] = list(index) if isinstance(index, tuple) else [index]
    if not any(item is ... for item in items):
        items.append(...)
    if len(items) - 1 > len(shape):
        raise IndexError("the index has too many dimensions")
    at = [item is ... for item in items].index(True)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    return items


def _positions(item: Any, length: int) -> range:
    if isinstance(item, slice):
        positions = range(length)[item]
        if positions.step < 0:
            raise ValueError("a step must be positive")
        return positions
    if isinstance(item, bool):
        raise TypeError("an index is made of slices and integers")
    if not -length <= operator.index(item) < length:
        raise IndexError(f"{item} is out of range")
    return range(item % length, item % length + 1)


@dataclass(frozen=True)
class Slab:
    """Whole rows of the file, of which `index` picks the bytes from `start` of the result on."""

    offset: int
    shape: tuple[int, ...]  # the last dimension counts the bytes of an item
    index: tuple[slice, ...]
    start: int


class Selection:
    """A tensor or a part of it. Items of less than a byte count in the bytes that they pack."""

    __slots__ = (
        *("name", "shard", "info", "type_name", "item_size"),
        *("whole", "shape", "index", "size", "_ranges"),
    )

    def __init__(self, name: str, shard: Shard, info: TensorInfo, slices: Slices) -> None:
        self.name, self.shard, self.info = name, shard, info
        bits, type_name = DTYPES[info.dtype]
        if not type_name:
            cause = f"no array can hold {brief(name)}, which is {info.dtype}"
            raise OSError(errno.EOPNOTSUPP, f"{cause}; leave it out with names=", info.path)
        self.type_name = type_name
        self.item_size, self.whole = bits // 8 or 1, info.shape
        if bits == 4:
            if not info.shape or info.shape[-1] % 2:
                raise malformed(info.path, f"tensor {brief(name)} is F4 with an odd last dimension")
            self.whole = (*info.shape[:-1], info.shape[-1] // 2)
        self.shape, self.size = self.whole, info.size
        self.index: tuple[slice | int, ...] = ()
        if slices is not None:
            index = slices(name, self.whole) if callable(slices) else slices.get(name)
            if index is not None:
                self._narrow(index)

    def _narrow(self, index: Index) -> None:
        try:
            items = _expand(index, self.whole)
            self._ranges = list(map(_positions, items, self.whole))
        except (IndexError, TypeError, ValueError) as error:
            cause = f"cannot take {index} of {brief(self.name)}, whose shape is {list(self.whole)}"
            raise type(error)(f"{cause}: {error}") from None
        pairs = list(zip(items, self._ranges, strict=True))
        self.shape = tuple(len(r) for item, r in pairs if isinstance(item, slice))
        self.index = tuple(
            slice(r.start, max(r.start, r.stop), r.step) if isinstance(item, slice) else r.start
            for item, r in pairs
        )
        self.size = math.prod(self.shape) * self.item_size

    def _stride(self, dim: int) -> int:
        return math.prod(self.whole[dim + 1 :]) * self.item_size

    def runs(self) -> list[tuple[int, int]] | None:
        """The (offset, size) of each stretch of the file, or None if they are too short to pay."""
        if self.size in (0, self.info.size):
            return [(self.info.offset, self.size)] if self.size else []
        cut = max(dim for dim, r in enumerate(self._ranges) if len(r) != self.whole[dim])
        outer, last, size = self._ranges[:cut], self._ranges[cut], self._stride(cut)
        if last.step == 1:
            last, size = last[:1], size * len(last)
        if size < min(MIN_RUN, self.size):
            return None
        strides = [self._stride(dim) for dim in range(cut + 1)]
        return [
            (self.info.offset + sum(map(operator.mul, position, strides)), size)
            for position in itertools.product(*outer, last)
        ]

    def slabs(self, limit: int) -> Iterator[Slab]:
        """Covers the selection with slabs of at most `limit` bytes, or else of one row."""
        rows, row_size = self._ranges[0], self._stride(0)
        inner = [slice(r.start, r.stop, r.step) for r in self._ranges[1:]]
        count = max(1, limit // (row_size * rows.step))
        for first in range(0, len(rows), count):
            some = rows[first : first + count]
            yield Slab(
                offset=self.info.offset + some[0] * row_size,
                shape=(some[-1] - some[0] + 1, *self.whole[1:], self.item_size),
                index=(slice(None, None, rows.step), *inner),
                start=first * (self.size // len(rows)),
            )
