"""The shards of a checkpoint, and the wanted tensors in them."""

import contextlib
import os
from collections.abc import Callable, Iterable

from .._library import AnyPath
from . import _choose
from ._header import TensorInfo, brief, listing, malformed
from ._select import Selection, Slices
from ._shard import Shard

Names = Iterable[str] | Callable[[str], bool] | None

# Shards beyond these are closed after their header, so that descriptors do not grow with them.
OPEN_SHARDS = 16
_COMPARED = 8 << 20  # bytes at a time

_Source = tuple[Shard, TensorInfo]


def _are_equal(first: _Source, second: _Source) -> bool:
    a, b = first[1], second[1]
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    with first[0].open() as one, second[0].open() as other:
        for start in range(0, a.size, _COMPARED):
            size = min(_COMPARED, a.size - start)
            if one.read(size, a.offset + start) != other.read(size, b.offset + start):
                return False
    return True


class Checkpoint(contextlib.ExitStack):
    """The files of a checkpoint. Shards that hold no wanted tensor need not exist."""

    def __init__(
        self,
        path: AnyPath,
        names: Names = None,
        *,
        variant: str | None = None,
        direct: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(names, str):
            raise TypeError("names must be a collection of names or a function, not one string")
        self.path = os.fsdecode(path)
        self.tensors: dict[str, _Source] = {}
        self.metadata: dict[str, str] | None = None
        required = set() if names is None or callable(names) else set(names)
        self.wants: Callable[[str], bool] = (
            names if callable(names) else lambda name: names is None or name in required
        )
        try:
            self._open(required, variant, direct)
            if absent := required - self.tensors.keys():
                raise KeyError(f"{self.path} has no tensor {listing(absent)}")
        except BaseException:
            self.close()
            raise

    def _open(self, required: set[str], variant: str | None, direct: bool) -> None:
        shards = _choose.find_shards(self.path, variant)
        # To from_pretrained() an index only names the shards, and it loads all that they hold.
        whole = os.path.isdir(self.path)
        search = whole and required.difference(*filter(None, shards.values()))
        wanted = {
            path: expected
            for path, expected in shards.items()
            if expected is None
            or any(map(self.wants, expected))
            or (search and os.path.exists(path))
        }
        # A copy of a tensor that the index puts in a later shard gives way to that one.
        later = {name for expected in shards.values() for name in expected or ()}
        _choose.check_downloaded(self.path, list(wanted))
        for number, (path, expected) in enumerate(wanted.items()):
            shard = Shard(path, keep_open=number < OPEN_SHARDS, direct=direct)
            self.callback(shard.close)
            later.difference_update(expected or ())
            self._add(shard, expected, later if whole else None)
        _choose.check_one_model(self.path, [path for path in wanted if wanted[path] is None])

    def _add(self, shard: Shard, expected: list[str] | None, later: set[str] | None) -> None:
        """With `later`, it also adds the tensors that are neither expected nor among those."""
        indexed = shard.tensors.keys() if expected is None else set(expected)
        if absent := indexed - shard.tensors.keys():
            cause = f"the index is inconsistent: this shard lacks {listing(absent)}"
            raise malformed(shard.path, cause)
        if shard.metadata is not None:
            self.metadata = self.metadata or {}
            self.metadata.update(shard.metadata)
        for name, info in shard.tensors.items():
            if (name not in indexed and (later is None or name in later)) or not self.wants(name):
                continue
            if not (other := self.tensors.get(name)):
                self.tensors[name] = shard, info
            elif expected is None:
                cause = f"tensor {brief(name)} is also in {other[0].path}; name one file"
                raise malformed(shard.path, cause)
            elif not _are_equal(other, (shard, info)):
                cause = f"tensor {brief(name)} is also in {other[0].path}, with other values"
                raise malformed(shard.path, f"{cause}; name the index to load what it lists")

    def select(self, slices: Slices) -> list[Selection]:
        """What to read of each tensor, in the order of the files."""
        if slices and not callable(slices):
            absent = [name for name in slices if name not in self.tensors and self.wants(name)]
            if absent:
                raise KeyError(f"{self.path} has no tensor {listing(absent)} to slice")
        return [Selection(name, *source, slices) for name, source in self.tensors.items()]
