"""Reads files on a mount into plain host memory, by way of memory that the daemon can fill.

Each file that this process opened itself would cost round trips to the daemon.
"""

import bisect
import ctypes
import itertools
import time
from typing import Any

from .._memory import Span, borrow, host_buffer
from .._ranges import Words, words
from .transfer import Directory, Outcome

# A small buffer is copied out of the processor's cache.
_FIRST_SIZE = 1 << 20
# Where storage is slow, the buffer grows, since it limits the requests in flight.
_LARGEST_SIZE, _SLOW_SECONDS, _SLOW_CALLS = 32 << 20, 0.01, 3
# Larger files are not staged, because the second copy would cost more than opening them.
_MAX_MEAN_SIZE = 256 << 10


def _allocate(size: int) -> Span:
    return borrow([host_buffer(size)], writable=True)[0]


def _copy(targets: Words, staged: Words, sizes: Words) -> None:
    dense = words(itertools.accumulate(sizes[:-1], initial=targets[0]))
    if targets == dense and staged[-1] - staged[0] == dense[-1] - dense[0]:
        ctypes.memmove(targets[0], staged[0], sum(sizes))
    else:
        for target, start, size in zip(targets, staged, sizes, strict=True):
            ctypes.memmove(target, start, size)


class HostStaging:
    """For one thread."""

    def __init__(self) -> None:
        self._buffer, self._slow_calls = _allocate(_FIRST_SIZE), 0

    def read(
        self,
        directory: Directory,
        names: list[str],
        addresses: Words,
        sizes: Words,
        offsets: Any,
    ) -> Outcome:
        """As directory.read()."""
        starts = list(itertools.accumulate(sizes, initial=0))
        if starts[-1] > _MAX_MEAN_SIZE * len(names):
            return directory.read(names, addresses, sizes, offsets)
        outcome = Outcome(words([]), words([]))
        while (first := len(outcome.done)) < len(names):
            end = bisect.bisect(starts, starts[first] + self._buffer.size) - 1
            part, fits = slice(first, max(end, first + 1)), end > first
            shift = self._buffer.address - starts[first]
            targets = words([start + shift for start in starts[part]]) if fits else addresses[part]
            began = time.monotonic()
            done, file_sizes = directory.read(names[part], targets, sizes[part], offsets[part])
            seconds = time.monotonic() - began
            if fits and min(done) >= 0:
                _copy(addresses[part], targets, done)
            outcome.done.extend(done)
            outcome.file_sizes.extend(file_sizes)
            self._adapt(seconds)
        return outcome

    def _adapt(self, seconds: float) -> None:
        self._slow_calls = self._slow_calls + 1 if seconds > _SLOW_SECONDS else 0
        if self._slow_calls >= _SLOW_CALLS and self._buffer.size < _LARGEST_SIZE:
            self._buffer = _allocate(2 * self._buffer.size)
