"""Gathers small tensors of one type and shape, so that they are read as one array.

PyTorch puts a GPU tensor of up to 1 MiB in a segment of 2 MiB, and the daemon would have to import
each segment. It can fill one large array instead, which one call then copies into its tensors.
"""

import itertools
from collections.abc import Iterable, Iterator

from . import _reader
from ._header import MAX_DIMENSIONS
from ._select import Selection

# Fewer bytes than this are not worth the daemon's while, in one array or in many.
MIN_TOTAL = 16 << 20


class Stack(Selection):
    """Its members, along a new first dimension."""

    def __init__(self, first: Selection) -> None:
        super().__init__(first.name, first.shard, first.info, None)
        self.names: list[str] = []
        self.shape, self.size = (0, *first.shape), 0
        self._runs: list[tuple[int, int]] = []

    def append(self, member: Selection, runs: list[tuple[int, int]]) -> None:
        self.names.append(member.name)
        self.shape, self.size = (len(self.names), *member.shape), self.size + member.size
        self._runs += runs

    def runs(self) -> list[tuple[int, int]]:
        return self._runs


def _of_shard(selections: Iterable[Selection], small: int) -> Iterator[Selection]:
    stacks: dict[object, Stack] = {}
    size = 0
    for each in selections:
        if each.size > small or len(each.shape) == MAX_DIMENSIONS or not (runs := each.runs()):
            yield each
            continue
        # Stacks end together, so that the file is still read from its start to its end.
        if size + each.size > _reader.SCRATCH_SIZE:
            yield from stacks.values()
            stacks, size = {}, 0
        kind = each.type_name, each.shape
        if kind not in stacks:
            stacks[kind] = Stack(each)
        stacks[kind].append(each, runs)
        size += each.size
    yield from stacks.values()


def stacked(selections: list[Selection], small: int) -> Iterator[Selection]:
    """The selections, with stacks in place of those that have at most `small` bytes."""
    if sum(each.size for each in selections if each.size <= small) < MIN_TOTAL:
        yield from selections
        return
    for _, neighbours in itertools.groupby(selections, lambda each: each.shard):
        yield from _of_shard(neighbours, small)
