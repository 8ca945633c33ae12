"""Lays samples out in batches, and reads them."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._ranges import Words, words
from . import transfer
from .allocator import Allocator, Request
from .batch import Batch, GroupedBatch
from .folder import Folder
from .host_staging import HostStaging
from .source import Ranges, Source


def _end_to_end(bases: list[int], sizes: Words, parts: list[slice]) -> Words:
    """The address of each sample, if those of each part lie end to end from its base.

    With only the first base, the parts lie end to end too.
    """
    if len(parts) == 1:  # as for every Folder, which must do without NumPy
        return words(itertools.accumulate(sizes[:-1], initial=bases[0]))
    import numpy

    starts = numpy.cumsum(sizes) - sizes
    if len(bases) == 1:
        return words(starts + bases[0])
    shifts = bases - starts[[part.start for part in parts]]
    return words(starts + shifts.repeat([part.stop - part.start for part in parts]))


class Reader:
    """Serves one pass, on any number of threads.

    `widths` has the length of a padded row for each field, in items, or is None for packed batches.
    """

    def __init__(
        self,
        source: Source,
        widths: Sequence[int] | None,
        allocator_for: Callable[[bool], Allocator],
    ) -> None:
        """`allocator_for` is told whether the source is on a mount."""
        self._source, self._widths = source, widths
        self._staging: dict[tuple[int, int], HostStaging] = {}
        with contextlib.ExitStack() as cleanup:
            self._directory = cleanup.enter_context(transfer.Directory(source.directory))
            self._on_mount = self._directory.is_on_mount()
            self._allocator = allocator_for(self._on_mount)
            cleanup.callback(self._allocator.close)
            cleanup.callback(self._staging.clear)
            self._cleanup = cleanup.pop_all()
        # On a mount, threads also spend time on emptying their staging buffers.
        self.spare_threads = int(self._on_mount)

    def read(self, indices: Words, counts: list[int]) -> Iterator[Any]:
        """Returns batches of so many samples each.

        Their objects are made only as they are taken. Those that wait would reach the garbage
        collector's oldest generation, and have it search the whole program again and again.
        """
        source, ends = self._source, itertools.accumulate(counts, initial=0)
        parts = list(itertools.starmap(slice, itertools.pairwise(ends)))
        names = source.names_at(indices)
        if not source.fields:
            return self._read_field(0, indices, names, parts)
        fields = {
            name: (self._read_field(field, indices, names, parts), source.present(indices, field))
            for field, name in enumerate(source.fields)
        }
        return (
            GroupedBatch(
                {name: next(batches) for name, (batches, _) in fields.items()},
                names[part],
                indices[part].tolist(),
                {name: present[part] for name, (_, present) in fields.items()},
            )
            for part in parts
        )

    def _read_field(
        self, field: int, indices: Words, names: list[str], parts: list[slice]
    ) -> Iterator[Batch]:
        source, item = self._source, self._source.item_size
        width = self._widths[field] if self._widths else None
        if width and isinstance(source, Folder):
            ranges = source.rows(indices, width)
        else:
            ranges = source.ranges(indices, field)
        if source.uniform:
            lengths = [ranges.sizes[0] // item] * len(indices)
        else:
            lengths = [size // item for size in ranges.sizes]

        offsets: Sequence[list[int] | None]
        if width:
            offsets, rows = [None] * len(parts), [part.stop - part.start for part in parts]
        else:
            offsets = [list(itertools.accumulate(lengths[part], initial=0)) for part in parts]
            rows = [each[-1] for each in offsets]

        def read(bases: list[int], on_host: bool) -> Iterator[tuple[int, int]]:
            rooms = words([width * item]) * len(indices) if width else ranges.sizes
            addresses = _end_to_end(bases, rooms, parts)
            done = self._transfer(ranges, addresses, on_host)
            if isinstance(source, Folder):
                lengths[:] = done
            row, pieces = (width or 0) * item, zip(addresses, done, strict=True)
            return ((address + size, row - size) for address, size in pieces if size < row)

        shortest = lengths[0] if source.uniform else min(lengths)
        padded = bool(width) and (isinstance(source, Folder) or shortest != width)
        shape = (width, *source.item_shape) if width and not source.scalar else source.item_shape
        request = Request(ranges, rows, shape, (width or 1) * item, padded, read)
        return (
            Batch(data, lengths[part], names[part], indices[part].tolist(), each)
            for data, part, each in zip(self._allocator.fill(request), parts, offsets, strict=True)
        )

    def _transfer(self, ranges: Ranges, addresses: Words, on_host: bool) -> Words:
        source = self._source
        if isinstance(source, Folder):
            done, file_sizes = self._read_by_name(ranges, addresses, on_host)
            source.check_whole(ranges, file_sizes, measured=not self._widths)
            if self._widths:
                return done
        else:
            done = (
                transfer.read_vectors(source, ranges, addresses)
                or self._read_by_name(ranges, addresses, on_host).done
            )
        if done != ranges.sizes:
            short = next(i for i, size in enumerate(ranges.sizes) if done[i] != size)
            raise source.changed(ranges.files[short])
        return done

    def _read_by_name(self, ranges: Ranges, addresses: Words, on_host: bool) -> transfer.Outcome:
        job = self._source, self._directory, ranges, addresses
        if not (on_host and self._on_mount):
            return transfer.read_by_name(*job)
        key = os.getpid(), threading.get_ident()
        if key not in self._staging:
            self._staging[key] = HostStaging()
        return transfer.read_by_name(*job, self._staging[key].read)

    def close(self) -> None:
        """The mount is busy until then."""
        self._cleanup.close()
