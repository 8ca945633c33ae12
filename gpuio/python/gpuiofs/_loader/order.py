"""Which samples make each batch of an epoch."""

import array
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._ranges import Words, words

_ROUNDS = 6
_MULTIPLIERS = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93


class Order:
    """Maps positions in an epoch to samples. This one leaves them as they are."""

    def at(self, runs: Sequence[range]) -> Words:
        return words(itertools.chain(*runs))


class ListedShuffle(Order):
    def __init__(self, count: int, seed: str) -> None:
        self._samples = array.array("I", range(count))
        random.Random(seed).shuffle(self._samples)

    def at(self, runs: Sequence[range]) -> Words:
        return words(itertools.chain(*(self._samples[r.start : r.stop : r.step] for r in runs)))


class ComputedShuffle(Order):
    """A permutation that takes no memory and no time to set up: a Feistel network.

    It permutes a square that is just large enough. A position that lands on a cell beyond the last
    sample is permuted again, until it does not.
    """

    def __init__(self, count: int, seed: str) -> None:
        import numpy

        generator = random.Random(seed)
        self._count, self._side = count, numpy.uint64(math.isqrt(count - 1) + 1)
        self._keys = [numpy.uint64(generator.getrandbits(64)) for _ in range(_ROUNDS)]
        self._constants = [numpy.uint64(value) for value in (*_MULTIPLIERS, 32)]

    def _permute(self, cells: Any) -> Any:
        first, second, half = self._constants
        left = cells // self._side
        right = cells - left * self._side
        for key in self._keys:
            mixed = (right + key) * first
            mixed = left + ((mixed ^ mixed >> half) * second >> half)
            left, right = right, mixed - mixed // self._side * self._side  # NumPy's % is slower
        return left * self._side + right

    def at(self, runs: Sequence[range]) -> Words:
        import numpy

        positions = [numpy.arange(run.start, run.stop, run.step, dtype="u8") for run in runs]
        samples = self._permute(numpy.concatenate(positions))
        while len(beyond := (samples >= self._count).nonzero()[0]):
            samples[beyond] = self._permute(samples[beyond])
        return words(samples)


@dataclass(frozen=True)
class Share:
    """One rank's batches. The ranks take the epoch's positions in turn."""

    samples: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool
    drop_remainder: bool

    def _size(self, rank: int) -> int:
        even, remainder = divmod(self.samples, self.world_size)
        return even + (rank < remainder and not self.drop_remainder)

    def __len__(self) -> int:
        """The same for every rank where that can be, since ranks wait for each other's steps."""
        if self.drop_last:
            return self.samples // self.world_size // self.batch_size
        return min(-(-self._size(0) // self.batch_size), self._size(self.rank))

    def locate(self, numbers: range) -> tuple[list[range], list[int]]:
        """The positions of these batches, in runs, and how many each batch has.

        A batch leaves a sample for the next if that would have none.
        """
        rank, step, full = self.rank, self.world_size, self.batch_size
        spare = self._size(rank) - len(self)

        def run(first: int, end: int) -> range:
            start, stop = min(first * full, spare + first), min(end * full, spare + end)
            return range(rank + step * start, rank + step * stop, step)

        whole = run(numbers[0], numbers[-1] + 1)
        if numbers.step == 1 and len(whole) == len(numbers) * full:
            return [whole], [full] * len(numbers)
        runs = [run(number, number + 1) for number in numbers]
        return runs, list(map(len, runs))
