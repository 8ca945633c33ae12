"""BatchLoader: its options, its passes and its state."""

import collections
import copy
import itertools
import math
import operator
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._library import AnyPath, path_list
from .._memory import in_this_process
from .._pool import Pool
from .._ranges import Words
from .allocator import Allocator, NumpyAllocator, Zeros, ZerosAllocator
from .folder import Folder, too_long
from .order import ComputedShuffle, ListedShuffle, Order, Share
from .progress import Position, Progress
from .reader import Reader
from .source import Shards, Source
from .warning import warn
from .workers import Worker, current_worker, divides_by_hand

_ROW_ALIGNMENT = 16
_MIN_FILLED = 1 / 4  # of a padded batch, or there is a warning
# Small batches are read several at a time, up to this much.
_READ_SIZE, _READ_SAMPLES = 32 << 20, 16384
_FIRST_READ = 1 / 8  # of that, so that a pass begins sooner
# Up to so many samples are shuffled as a list. A directory's order so needs no NumPy.
_MAX_LISTED, _MAX_LISTED_FILES = 1 << 12, 1 << 21
_STATE_VERSION = 1
_CHECKSUM_PARTS = 4096  # at a time; another number would change the checksum in a saved state

_made_in_worker = itertools.count()


@dataclass
class _Pass:
    start: Position
    step: int
    """Of a rank's batches, each worker takes one in so many."""
    taken: int = 0
    ended: bool = False


class BatchLoader:
    """Iterates over a dataset in Batches, and reads ahead in the background.

    `directory` is a TarShards, a Records, or a directory with a file for each sample. There the
    samples are `names`, or else the files that match `pattern`, sorted; each is read from `offset`.

    Batches are PyTorch tensors on `device` or in pinned memory, or what `zeros(shape, dtype)`
    returns (`cupy.zeros`), or else NumPy arrays. They have a row of `sample_size` items for each
    sample, which by default fits the largest, or with `packed` the samples end to end.

    Each pass is an epoch, which `shuffle` orders by `seed` and `epoch`. It is divided among
    `world_size` processes with the same arguments, and within each `rank` among the workers of a
    DataLoader. docs/batchloader.md has the details.
    """

    def __init__(
        self,
        directory: AnyPath | Source,
        batch_size: int,
        *,
        device: Any = None,
        zeros: Callable[[Any, Any], Any] | None = None,
        pin_memory: bool = False,
        packed: bool = False,
        names: Iterable[AnyPath] | None = None,
        pattern: str = "*",
        sample_size: int | None = None,
        offset: int = 0,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        drop_remainder: bool | None = None,
        split_workers: bool | None = None,
        prefetch: int = 2,
    ) -> None:
        positive = {"batch_size": batch_size, "prefetch": prefetch, "sample_size": sample_size}
        for name, value in positive.items():
            if value is not None and value < 1:
                raise ValueError(f"{name} is {value}; it must be at least 1")
        if not 0 <= rank < world_size:
            raise ValueError(f"there is no rank {rank} among {world_size} processes")
        if not isinstance(directory, Source):
            directory = Folder(directory, names, pattern, offset)
        elif names is not None or pattern != "*" or offset:
            raise ValueError("names, pattern and offset are for a directory, not for a source")
        self._source: Source = directory
        self._batch_size, self._drop_last = operator.index(batch_size), bool(drop_last)
        self._rank, self._world_size = operator.index(rank), operator.index(world_size)
        self._shuffle, self._seed, self._prefetch = bool(shuffle), seed, prefetch
        self._progress = Progress(Position(0, 0))
        self._pass: _Pass | None = None
        self._checksum: int | None = None
        self._choose_memory(device, zeros, pin_memory)
        self._choose_rows(packed, sample_size)
        self._choose_remainder(drop_remainder)
        self._split_workers = split_workers
        self._choose_split(named=names is not None)
        self._choose_salt()
        _register_as_dataset()

    def _choose_memory(self, device: Any, zeros: Zeros | None, pinned: bool) -> None:
        if zeros and (device is not None or pinned):
            raise ValueError(
                f"give either {'pin_memory' if pinned else 'device'} or zeros, not both"
            )
        self._zeros, self._device, self._pinned = zeros, None, pinned
        if device is None and not pinned:
            return
        from .._torch import resolve
        from .torch_allocator import dtype_of

        dtype_of(self._source)
        self._device = resolve("cpu" if device is None else device)
        if pinned and self._device.type != "cpu":
            raise ValueError(f"pin_memory is for batches on the host, not on {self._device}")
        if pinned and not sys.modules["torch"].cuda.is_available():
            warn("PyTorch finds no GPU, so the batches are not pinned")
            self._pinned = False

    def _choose_rows(self, packed: bool, sample_size: int | None) -> None:
        source, sample_size = self._source, sample_size and operator.index(sample_size)
        self._packed, self._watches_padding = packed, False
        if sample_size and not packed and isinstance(source, Folder):
            self._widths, self._watches_padding = [sample_size], True
            return
        self._widths, self._mean_length = [], 0
        for field in range(len(source.fields) or 1):
            shortest, longest, total = source.lengths(field)
            if sample_size and longest > sample_size:
                unit = "bytes" if source.item_size == 1 else "items"
                raise too_long(self._longest_sample(field), longest, sample_size, unit)
            # Equal samples stay dense, so that a batch can be viewed as one array of any type.
            uneven = max(shortest, 1) < longest
            width = sample_size or max(longest, 1) + (-longest % _ROW_ALIGNMENT if uneven else 0)
            self._widths.append(1 if source.scalar else width)
            self._mean_length += total // max(len(source), 1)
            if not packed:
                self._check_padding(total, len(source), self._widths[-1])

    def _longest_sample(self, field: int) -> str:
        """The path of its file."""
        source, longest = self._source, (0, 0)
        for start in range(0, len(source), _READ_SAMPLES):
            ranges = source.ranges(list(range(len(source))[start : start + _READ_SAMPLES]), field)
            longest = max(longest, *zip(ranges.sizes, ranges.files, strict=True))
        return source.path(longest[1])

    def _check_padding(self, items: int, samples: int, width: int) -> None:
        if width > _ROW_ALIGNMENT and items < _MIN_FILLED * samples * width:
            self._watches_padding = False
            size = min(self._batch_size, samples) * width * self._source.item_size
            warn(
                f"{self._source.directory}: padding is {1 - items / (samples * width):.1%} of a "
                f"batch, which takes {size:,} bytes; packed=True leaves it out"
            )

    def _choose_remainder(self, drop: bool | None) -> None:
        self._drop_remainder = isinstance(self._source, Folder) if drop is None else bool(drop)
        remainder = len(self._source) % self._world_size
        if drop is None and self._drop_remainder and remainder and not self._drop_last:
            warn(
                f"{self._source.directory}: each epoch leaves out {remainder} of "
                f"{len(self._source)} samples, to give the ranks equal shares; "
                "drop_remainder=False keeps them, and drop_remainder=True silences this"
            )

    def _choose_split(self, *, named: bool) -> None:
        """A worker that makes a loader, or sets its names, may have given it that worker's part."""
        self._split, worker = self._split_workers is not False, current_worker()
        if worker and self._split_workers is None and worker.count > 1:
            self._split = self._world_size == 1 and not (named or self._is_divided_by_hand())
            by_rank = not self._world_size % worker.count and self._rank % worker.count == worker.id
            if not by_rank:
                taken = "only this worker's share" if self._split else "all"
                warn(
                    "a loader that gets its samples in a DataLoader's worker cannot tell whether "
                    f"the other workers have the same samples, and reads {taken} of them; give "
                    "split_workers=True if they have, and split_workers=False if not"
                )

    def _is_divided_by_hand(self) -> bool:
        """Programs for version 0.1, which read only directories, had to do that."""
        return isinstance(self._source, Folder) and divides_by_hand()

    def _splits(self, worker: Worker) -> bool:
        """Dividing the batches that the dataset divides too would lose samples."""
        unsaid = self._split_workers is None and worker.count > 1
        if self._split and unsaid and self._is_divided_by_hand():
            self._split = False
            warn(
                "the dataset asks get_worker_info() for num_workers, as if to divide the batches "
                "itself, so each worker reads all of them; give split_workers=False if it does, "
                "and split_workers=True if not"
            )
        return self._split

    def _choose_salt(self) -> None:
        """A loader that a worker makes usually lasts for one epoch, and so needs another order."""
        self._salt, worker = "", current_worker()
        # Ranks would not agree on this seed.
        if worker and self._world_size == 1 and self._splits(worker):
            self._salt = f"/{worker.team_seed}/{next(_made_in_worker)}"

    @property
    def names(self) -> Any:
        """Each sample's name: a list for a directory, and a sequence for a source."""
        return self._source.names

    @names.setter
    def names(self, names: Iterable[AnyPath]) -> None:
        if not isinstance(self._source, Folder):
            raise AttributeError("the names of a source cannot be changed")
        self._source.rename(path_list(names))
        self._checksum = None
        self._choose_split(named=True)

    @property
    def sample_size(self) -> int:
        """The length of a padded row, in items; with several fields, of the longest."""
        return max(self._widths)

    @sample_size.setter
    def sample_size(self, size: int) -> None:
        self._choose_rows(self._packed, size)

    @property
    def epoch(self) -> int:
        """The number of the next pass. Set it to resume at the start of an epoch."""
        return self._progress.next.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        # A loop that sets each epoch's number must not undo load_state_dict().
        position, epoch = self._progress.next, operator.index(epoch)
        self._resume_at(position if position.epoch == epoch else Position(epoch, 0))

    def _resume_at(self, position: Position) -> None:
        self._progress.next, self._pass, self._salt = position, None, ""

    def _share(self) -> Share:
        sizes = len(self._source), self._batch_size, self._rank, self._world_size
        return Share(*sizes, self._drop_last, self._drop_remainder)

    def __len__(self) -> int:
        """The batches of this rank in a whole epoch."""
        return len(self._share())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _register_as_dataset()

    def __copy__(self) -> "BatchLoader":
        other = object.__new__(type(self))
        vars(other).update(self.__getstate__(), _progress=Progress(self._progress.next))
        other._source = copy.copy(self._source)
        return other

    def _settings(self) -> dict[str, Any]:
        """What decides the order."""
        if self._checksum is None:
            self._checksum, parts = 0, iter(self._source.identity())
            while some := list(itertools.islice(parts, _CHECKSUM_PARTS)):
                self._checksum = zlib.crc32(ascii(some).encode(), self._checksum)
        return {
            "version": _STATE_VERSION,
            "samples": len(self._source),
            "checksum": self._checksum,
            "shuffle": self._shuffle,
            "seed": str(self._seed),
        }

    def _division(self) -> dict[str, Any]:
        """What decides the batches of an epoch."""
        return {"batch_size": self._batch_size, "world_size": self._world_size}

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Where the last pass stands, as plain values. One rank's state serves all ranks.

        `batches` is how many batches of that pass have been used. It is needed if something reads
        ahead of the training loop, as a DataLoader's workers do.
        """
        if batches is not None and batches < 0:
            raise ValueError(f"batches is {batches}; it must be at least 0")
        position, current = self._progress.next, self._pass
        if start := self._progress.last_of_workers:
            current = _Pass(start, 1, ended=True)
            if batches is None:
                warn(
                    "the loader cannot know how many batches were taken from the DataLoader's "
                    "workers, so this state resumes at the next epoch; give state_dict(batches)"
                )
        if current and (batches is not None or not current.ended):
            taken = current.taken if batches is None else operator.index(batches)
            position = Position(current.start.epoch, current.start.batch + taken * current.step)
        return {**self._settings(), **self._division(), **position._asdict(), "salt": self._salt}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass begin where `state` was taken, with any number of workers."""
        needed = self._settings() | (self._division() if state.get("batch") else {})
        for name, value in needed.items():
            if state.get(name) != value:
                what = "the dataset's checksum" if name == "checksum" else name
                raise ValueError(
                    f"the state is of another loader: {what} was {state.get(name)}, and is {value}"
                )
        self._resume_at(Position(int(state["epoch"]), int(state["batch"])))
        self._salt = state["salt"]

    def _order(self, epoch: int) -> Order:
        count, seed = len(self._source), f"{self._seed}/{epoch}{self._salt}"
        if not self._shuffle:
            return Order()
        listed = _MAX_LISTED_FILES if isinstance(self._source, Folder) else _MAX_LISTED
        return ListedShuffle(count, seed) if count <= listed else ComputedShuffle(count, seed)

    def __iter__(self) -> Iterator[Any]:
        _register_as_dataset()
        worker, start, share = current_worker(), self._progress.begin(), self._share()
        first, step = (worker.id, worker.count) if worker and self._splits(worker) else (0, 1)
        self._pass = _Pass(start, step)
        numbers = range(start.batch + first, len(share), step)
        return self._run(self._pass, self._order(start.epoch), share, numbers, worker)

    def _allocator(self, on_mount: bool) -> Allocator:
        source = self._source
        if self._device is None:
            return ZerosAllocator(source, self._zeros) if self._zeros else NumpyAllocator(source)
        from .torch_allocator import CpuAllocator, GpuAllocator

        if self._device.type == "cpu":
            return CpuAllocator(source, self._pinned)
        return GpuAllocator(source, self._device, on_mount)

    def _batches_per_read(self) -> int:
        if isinstance(self._source, Folder):
            return 1
        size = (self._mean_length if self._packed else sum(self._widths)) * self._source.item_size
        return max(1, min(_READ_SIZE // max(size, 1), _READ_SAMPLES) // self._batch_size)

    def _reads(
        self, order: Order, share: Share, numbers: range
    ) -> Iterator[tuple[Words, list[int]]]:
        """The samples of each read, and how many each of its batches has.

        An order takes about as long for thousands of samples as for one, so it serves many reads.
        """
        per_read = self._batches_per_read()
        at_once = per_read * max(1, _READ_SAMPLES // (per_read * self._batch_size))
        ends = range(math.ceil(per_read * _FIRST_READ), len(numbers), at_once)
        for at, end in itertools.pairwise(itertools.chain([0], ends, [len(numbers)])):
            runs, sizes = share.locate(numbers[at:end])
            indices, start = order.at(runs), 0
            for first in range(0, len(sizes), per_read):
                counts = sizes[first : first + per_read]
                yield indices[start : (start := start + sum(counts))], counts

    def _run(
        self, current: _Pass, order: Order, share: Share, numbers: range, worker: Worker | None
    ) -> Iterator[Any]:
        if numbers:
            if isinstance(self._source, Shards):
                self._source.check_unchanged()
            reader = Reader(self._source, None if self._packed else self._widths, self._allocator)
            pool = Pool(self._prefetch + reader.spare_threads, "gpuiofs-prefetch")
            close = in_this_process(reader.close)
            reads = (pool.start(reader.read, *each) for each in self._reads(order, share, numbers))
            try:
                ahead = collections.deque(itertools.islice(reads, self._prefetch))
                while ahead:
                    ahead.extend(itertools.islice(reads, 1))
                    for batch in ahead.popleft()():
                        if self._watches_padding:
                            self._check_padding(sum(batch.sizes), len(batch), self._widths[0])
                        current.taken += 1
                        yield batch
            finally:
                pool.shutdown(cancel_futures=True)
                close()
        # One worker's end is not the epoch's.
        current.ended = not worker


def _register_as_dataset() -> None:
    """So that a DataLoader takes a loader as it is, although this package does not import torch."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(BatchLoader)
