"""The JSON files beside a model's shards: its index, and its configuration."""

import os
from typing import Any

from .. import _file
from . import _header
from ._header import MAX_HEADER, brief, malformed

MAX_SHARDS = 100_000
_PATH_MAX, _NAME_MAX = 1024, 255

# Each file, and the tensors that the index expects in it; None without an index.
Shards = dict[str, list[str] | None]


def read_json(path: str, what: str) -> dict[str, Any]:
    with _file.open(path) as file:
        _header.refuse_impostor(path, file.read(64, 0))
        if file.size > MAX_HEADER:
            cause = f"it has {file.size} bytes, and the limit is {MAX_HEADER}"
            raise malformed(path, f"the {what} is oversized: {cause}")
        return _header.parse_json(path, what, file.read(MAX_HEADER, 0))


def path_beside(path: str, name: object) -> str:
    """The file that the JSON file at `path` means by `name`, always spelt the same way."""
    if not isinstance(name, str) or not 0 < len(name) <= _PATH_MAX or not name.isprintable():
        raise malformed(path, f"{brief(name)} is not the name of a file")
    parts = name.split("/")
    if os.path.isabs(name) or ".." in parts:
        raise malformed(path, f"{brief(name)} is outside its directory")
    if max(len(os.fsencode(part)) for part in parts) > _NAME_MAX:
        raise malformed(path, f"{brief(name)} is too long for the name of a file")
    return os.path.join(os.path.dirname(path), os.path.normpath(name))


def read(path: str) -> Shards:
    weights = read_json(path, "index").get("weight_map")
    if not isinstance(weights, dict):
        raise malformed(path, "the file is not a checkpoint's index: it has no weight_map")
    as_written: dict[str, list[str]] = {}
    for name, shard in weights.items():
        if not isinstance(shard, str):
            raise malformed(path, f"the index puts {brief(name)} in {brief(shard)}, not in a file")
        as_written.setdefault(shard, []).append(name)
    if not 0 < len(as_written) <= MAX_SHARDS:
        cause = f"the index names {len(as_written)} shards, and must name 1 to {MAX_SHARDS}"
        raise malformed(path, cause)
    shards: dict[str, list[str]] = {}
    for shard, names in as_written.items():
        shards.setdefault(path_beside(path, shard), []).extend(names)
    return dict(sorted(shards.items()))
