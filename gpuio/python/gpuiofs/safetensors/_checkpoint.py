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
        self.tensors: dict[str, tuple[Shard, TensorInfo]] = {}
        self.metadata: dict[str, str] | None = None
        required = set() if names is None or callable(names) else set(names)
        self.wants: Callable[[str], bool] = (
            names if callable(names) else lambda name: names is None or name in required
        )
        try:
            self._open(variant, direct)
            if absent := required - self.tensors.keys():
                raise KeyError(f"{self.path} has no tensor {listing(absent)}")
        except BaseException:
            self.close()
            raise

    def _open(self, variant: str | None, direct: bool) -> None:
        wanted = {
            path: expected
            for path, expected in _choose.find_shards(self.path, variant).items()
            if expected is None or any(map(self.wants, expected))
        }
        _choose.check_downloaded(self.path, list(wanted))
        for number, (path, expected) in enumerate(wanted.items()):
            shard = Shard(path, keep_open=number < OPEN_SHARDS, direct=direct)
            self.callback(shard.close)
            self._add(shard, expected)
        _choose.check_one_model(self.path, [path for path in wanted if wanted[path] is None])

    def _add(self, shard: Shard, expected: list[str] | None) -> None:
        indexed = shard.tensors.keys() if expected is None else set(expected)
        if absent := indexed - shard.tensors.keys():
            cause = f"the index is inconsistent: this shard lacks {listing(absent)}"
            raise malformed(shard.path, cause)
        if shard.metadata is not None:
            self.metadata = self.metadata or {}
            self.metadata.update(shard.metadata)
        for name, info in shard.tensors.items():
            if name not in indexed or not self.wants(name):
                continue
            if name in self.tensors:
                other = self.tensors[name][0].path
                raise malformed(
                    shard.path, f"tensor {brief(name)} is also in {other}; name one file"
                )
            self.tensors[name] = shard, info

    def select(self, slices: Slices) -> list[Selection]:
        """What to read of each tensor, in the order of the files."""
        if slices and not callable(slices):
            absent = [name for name in slices if name not in self.tensors and self.wants(name)]
            if absent:
                raise KeyError(f"{self.path} has no tensor {listing(absent)} to slice")
        return [Selection(name, *source, slices) for name, source in self.tensors.items()]
