"""Reads tensors in batches: this thread allocates the next while others fill the last."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from .._file import File
from .._memory import Span, borrow
from .._pool import Pool
from ._header import malformed
from ._select import Selection, Slab

# The daemon imports a batch at once, and PyTorch's allocator may keep it as one segment.
BATCH_SIZE = 1 << 30
# While one batch is being imported or released, the others keep the link busy.
READERS = 3
# Rows that are read only to be narrowed or converted come in smaller batches, to save memory.
SCRATCH_SIZE = 128 << 20


class Arrays(Protocol):
    """A kind of array, on one device."""

    def reserve(self, sizes: Sequence[int]) -> None:
        """Announces allocations of these sizes."""

    def empty(self, selection: Selection) -> Any:
        """An array for the selection."""

    def scratch(self, shape: tuple[int, ...], beside: Any) -> Any:
        """Bytes, on the device of the array `beside`."""

    def as_bytes(self, array: Any) -> Any:
        """A flat view of a contiguous array."""


@dataclass
class Load:
    """Fills `array`, which is allocated if it is None.

    With `consume`, the array is only scratch: that gets it, and then it is dropped.
    """

    selection: Selection
    array: Any = None
    consume: Callable[[Any], object] | None = None


@dataclass
class _Step:
    """Reads `runs` end to end into the load's array, or else reads a slab and narrows it."""

    load: Load
    runs: list[tuple[int, int]]
    slab: Slab | None = None
    last: bool = True

    @property
    def size(self) -> int:
        return sum(size for _, size in self.runs)

    @property
    def scratch_size(self) -> int:
        return self.size if self.slab or self.load.consume else 0


def _steps(load: Load) -> list[_Step]:
    runs = load.selection.runs()
    if runs is not None:
        return [_Step(load, runs)]
    slabs = load.selection.slabs(SCRATCH_SIZE)
    steps = [_Step(load, [(s.offset, math.prod(s.shape))], s, last=False) for s in slabs]
    steps[-1].last = True
    return steps


def _batches(loads: Iterable[Load]) -> Iterator[list[_Step]]:
    batch: list[_Step] = []
    size = scratch = 0
    for step in (step for load in loads for step in _steps(load)):
        size, scratch = size + step.size, scratch + step.scratch_size
        full = size > BATCH_SIZE or scratch > SCRATCH_SIZE
        if batch and (full or step.load.selection.file is not batch[0].load.selection.file):
            yield batch
            batch, size, scratch = [], step.size, step.scratch_size
        batch.append(step)
    if batch:
        yield batch


def _read(file: File, ranges: list[tuple[Span, int]]) -> None:
    if sum(file.readv(ranges)) != sum(span.size for span, _ in ranges):
        raise malformed(file.name, "the file was truncated while it was being read")


def _finish(arrays: Arrays, batch: list[_Step], targets: list[Any], read: Future[None]) -> None:
    read.result()
    for step, target in zip(batch, targets, strict=True):
        load = step.load
        if step.slab:
            wanted = target[step.slab.index]
            place = arrays.as_bytes(load.array)[step.slab.start :][: math.prod(wanted.shape)]
            place.reshape(wanted.shape)[...] = wanted
        if step.last and load.consume:
            load.consume(load.array)
            load.array = None


def _start(arrays: Arrays, batch: list[_Step], pool: Pool) -> Callable[[], None]:
    """Allocates and starts to read. Returns a function that finishes the batch."""
    fresh = {id(step.load): step.load for step in batch if step.load.array is None}.values()
    arrays.reserve([load.selection.size for load in fresh if not load.consume])
    for load in fresh:
        load.array = arrays.empty(load.selection)
    targets = [
        arrays.scratch(step.slab.shape, step.load.array) if step.slab else step.load.array
        for step in batch
    ]
    ranges = []
    # An allocator hands out memory that queued work still uses, so the wait comes after it.
    for step, span in zip(batch, borrow(targets, writable=True), strict=True):
        for i, (offset, size) in enumerate(step.runs):
            ranges.append((span.part(i * size, size), offset))
    read = pool.submit(_read, batch[0].load.selection.file, ranges)
    return functools.partial(_finish, arrays, batch, targets, read)


def fill(loads: Iterable[Load], arrays: Arrays) -> None:
    """Returns, or raises, only once nothing is writing to the arrays behind their streams."""
    unfinished: collections.deque[Callable[[], None]] = collections.deque()
    pool = Pool(READERS, "gpuiofs-read")
    try:
        for batch in _batches(loads):
            # Only scratch holds allocation back. Otherwise it runs on while the engine starts.
            while len(unfinished) > READERS and any(step.scratch_size for step in batch):
                unfinished.popleft()()
            unfinished.append(_start(arrays, batch, pool))
        while unfinished:
            unfinished.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)


def load_all(selections: Iterable[Selection], arrays: Arrays) -> dict[str, Any]:
    loads = [Load(selection) for selection in selections]
    fill(loads, arrays)
    return {load.selection.name: load.array for load in loads}
