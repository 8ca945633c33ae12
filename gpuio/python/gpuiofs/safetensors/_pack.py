"""Packs small tensors end to end, so that they are read as one array.

PyTorch puts a GPU tensor of up to 1 MiB in a segment of 2 MiB, and the daemon would have to import
each segment. It can fill one large array instead, which one call then copies into the tensors.
"""

import itertools
from collections.abc import Iterable, Iterator

from . import _reader
from ._select import Selection

# Fewer bytes than this are not worth the daemon's while, in one array or in many.
MIN_TOTAL = 16 << 20

_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


class Pack(Selection):
    """The items of its members, as integers. They have one size, which keeps each aligned."""

    def __init__(self, members: list[Selection], runs: list[tuple[int, int]]) -> None:
        first = members[0]
        super().__init__(first.name, first.shard, first.info, None)
        self.members, self.type_name = members, _INTEGERS[self.item_size]
        self.size = sum(member.size for member in members)
        self.shape, self._runs = (self.size // self.item_size,), _merged(runs)

    def runs(self) -> list[tuple[int, int]]:
        return self._runs


def _merged(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged = []
    start = end = runs[0][0]
    for offset, size in runs:
        if offset != end:
            merged.append((start, end - start))
            start = offset
        end = offset + size
    return [*merged, (start, end - start)]


def _of_shard(selections: Iterable[Selection], small: int) -> Iterator[Selection]:
    by_item_size: dict[int, tuple[list[Selection], list[tuple[int, int]]]] = {}
    size = 0
    for each in selections:
        if each.size > small or not (runs := each.runs()):
            yield each
            continue
        # Packs end together, so that the file is still read from its start to its end.
        if size + each.size > _reader.SCRATCH_SIZE:
            yield from itertools.starmap(Pack, by_item_size.values())
            by_item_size, size = {}, 0
        members, all_runs = by_item_size.setdefault(each.item_size, ([], []))
        members.append(each)
        all_runs += runs
        size += each.size
    yield from itertools.starmap(Pack, by_item_size.values())


def packed(selections: list[Selection], small: int) -> Iterator[Selection]:
    """The selections, with packs in place of those that have at most `small` bytes."""
    if sum(each.size for each in selections if each.size <= small) < MIN_TOTAL:
        yield from selections
        return
    for _, neighbours in itertools.groupby(selections, lambda each: each.shard):
        yield from _of_shard(neighbours, small)
