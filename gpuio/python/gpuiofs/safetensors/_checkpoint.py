"""Finds the files of a checkpoint, and the wanted tensors in them."""

import contextlib
import errno
import os
import re
from collections.abc import Callable, Iterable

from .. import _file
from .._library import AnyPath
from . import _header
from ._header import TensorInfo, brief, malformed
from ._header import listing as listing
from ._select import Selection, Slices
from ._shard import Shard

Names = Iterable[str] | Callable[[str], bool] | None

# Shards beyond these are closed after their header, so that descriptors do not grow with them.
OPEN_SHARDS = 16

_SUFFIX, _INDEX_SUFFIX = ".safetensors", ".safetensors.index.json"
_SHARD = re.compile(r"(.*-)\d+(-of-(\d+)\.safetensors)")

# Each file, and the tensors that the index expects in it; None without an index.
_Shards = dict[str, list[str] | None]


def _shards_of_index(path: str) -> _Shards:
    with _file.open(path) as file:
        text = file.read(_header.MAX_HEADER)
    _header.refuse_impostor(path, text[:64])
    weights = _header.parse_json(path, "index", text).get("weight_map")
    if not isinstance(weights, dict):
        raise malformed(path, "the file is not a checkpoint's index: it has no weight_map")
    shards: dict[str, list[str]] = {}
    for name, shard in weights.items():
        if not isinstance(shard, str) or os.path.isabs(shard) or ".." in shard.split("/"):
            raise malformed(path, f"the index puts {name!r} in {shard!r}, outside its directory")
        shards.setdefault(os.path.join(os.path.dirname(path), shard), []).append(name)
    return dict(sorted(shards.items()))


def _check_complete(directory: str, files: list[str]) -> None:
    for match in filter(None, map(_SHARD.fullmatch, files)):
        prefix, suffix, count = match.groups()
        found = sum(name.startswith(prefix) and name.endswith(suffix) for name in files)
        if found < int(count):
            cause = f"only {found} of the {int(count)} shards {prefix}*{suffix} are here"
            raise OSError(errno.ENOENT, cause, directory)


def _shards_of_directory(directory: str) -> _Shards:
    present = sorted(name for name in os.listdir(directory) if not name.startswith("."))
    indexes = [name for name in present if name.endswith(_INDEX_SUFFIX)]
    files = [name for name in present if name.endswith(_SUFFIX)]
    if "model" + _SUFFIX in files:
        indexes, files = [], ["model" + _SUFFIX]
    elif "model" + _INDEX_SUFFIX in indexes:
        indexes = ["model" + _INDEX_SUFFIX]
    if len(indexes) > 1:
        raise malformed(directory, f"there are several indexes; name one of {listing(indexes)}")
    if indexes:
        return _shards_of_index(os.path.join(directory, indexes[0]))
    if not files:
        raise OSError(errno.ENOENT, f"the directory has no {_SUFFIX} file", directory)
    _check_complete(directory, files)
    return {os.path.join(directory, name): None for name in files}


def _find_shards(path: str) -> _Shards:
    if os.path.isdir(path):
        return _shards_of_directory(path)
    return _shards_of_index(path) if path.lower().endswith(".json") else {path: None}


class Checkpoint(contextlib.ExitStack):
    """The files of a checkpoint. Shards that hold no wanted tensor need not exist."""

    def __init__(self, path: AnyPath, names: Names = None, *, direct: bool = False) -> None:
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
            wanted = [
                (path, expected)
                for path, expected in _find_shards(self.path).items()
                if expected is None or any(map(self.wants, expected))
            ]
            for number, (path, expected) in enumerate(wanted):
                shard = Shard(path, keep_open=number < OPEN_SHARDS, direct=direct)
                self.callback(shard.close)
                self._add(shard, expected)
            if absent := required - self.tensors.keys():
                raise KeyError(f"{self.path} has no tensor {listing(absent)}")
        except BaseException:
            self.close()
            raise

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
