"""The source for tar files, as WebDataset lays them out."""

import contextlib
import errno
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import malformed
from .._library import AnyPath
from .._ranges import words
from .patterns import COMPRESSED, find_shards
from .source import Lengths, Ranges, Shards
from .warning import warn

_SUFFIXES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", *(f".tar{s}" for s in COMPRESSED))
_BLOCK = 512
_MAX_FIELDS = 64


class _Column:
    """A number for each sample, in as few bytes as the largest needs. It grows in place."""

    def __init__(self, zeros: int = 0) -> None:
        self._bytes, self._width = bytearray(zeros), 1

    @property
    def values(self) -> Any:
        import numpy

        return numpy.frombuffer(self._bytes, f"u{self._width}")

    def extend(self, values: Any) -> None:
        while int(values.max(initial=0)) >> 8 * self._width:
            self._bytes = bytearray(self.values.astype(f"u{2 * self._width}"))
            self._width *= 2
        self._bytes += values.astype(f"u{self._width}").tobytes()


class TarShards(Shards):
    """The files in uncompressed tar files, each as a sample.

    With `group`, a sample is all members that share a key: 0001.jpg and 0001.cls are the fields
    "jpg" and "cls" of the key "0001". `fields` does the same, but reads only those fields, which
    every sample must have; "jpg;png" is whichever of the two it has.

    `paths` are files, directories or patterns, such as "train-{000..146}.tar".
    """

    def __init__(
        self,
        paths: AnyPath | Iterable[AnyPath],
        *,
        group: bool = False,
        fields: Iterable[str] | None = None,
    ) -> None:
        from .tar_indexer import indexes

        if isinstance(fields, str):
            raise TypeError("fields must be a list of fields, not one field")
        self._wanted = None if fields is None else list(dict.fromkeys(fields))
        if self._wanted == []:
            raise ValueError("the list of fields is empty")
        self._grouped = group or fields is not None
        found = find_shards(paths, _SUFFIXES)
        super().__init__(found)

        self._names: list[bytes] = []  # of each shard's members, end to end
        self._name_starts, self._name_sizes = _Column(), _Column()
        # For each field: each sample's first block, which is 0 if it has none, and its size.
        self._columns: dict[str, tuple[_Column, _Column]] = {}
        keyless: list[str] = []
        with contextlib.closing(indexes(found, self._statuses)) as indexed:
            self._number([self._add(*each, keyless) for each in zip(indexed, found, strict=True)])
        if keyless:
            message = f"{keyless[0]} has no key and field, and is in no sample"
            warn(f"{message} (such members: {len(keyless)})")
        if not len(self):
            raise OSError(errno.ENOENT, "the tar files hold no sample", found[0])
        self.fields = list(self._columns) if self._grouped else ()

    def _add(self, index: Any, path: str, keyless: list[str]) -> int:
        """Appends a shard's samples, and returns their number."""
        import numpy

        members, earlier = index.members, len(self._name_starts.values)
        bounds = numpy.concatenate([[0], members["name_end"]])
        firsts = numpy.arange(len(members))
        chosen = {"": firsts}
        if self._grouped:
            for member in (members["sample"] < 0).nonzero()[0]:
                keyless.append(f"{path}: {_text(index.names[bounds[member] : bounds[member + 1]])}")
            # Samples are numbered in the order of their first members.
            (firsts,) = numpy.diff(
                numpy.maximum.accumulate(members["sample"]), prepend=-1
            ).nonzero()
            fields = self._wanted or dict.fromkeys([*self._columns, *index.fields])
            if len(fields) > _MAX_FIELDS and not self._wanted:
                cause = f"the members have more than {_MAX_FIELDS} different fields, such as"
                raise malformed(path, f"{cause} {index.fields[-1]!r}; give fields=")
            chosen = {field: self._members_of(field, index, len(firsts)) for field in fields}

        self._names.append(index.names)
        self._name_starts.extend(bounds[firsts])
        self._name_sizes.extend(numpy.diff(bounds)[firsts])
        for field, member in chosen.items():
            has = member >= 0
            if self._wanted and not has.all():
                first = firsts[has.argmin()]
                key = _key(_text(index.names[bounds[first] : bounds[first + 1]]))
                cause = f"the sample {key} has no field {field!r}"
                raise malformed(path, f"{cause}; this file has {', '.join(index.fields[:8])}")
            if field not in self._columns:
                self._columns[field] = _Column(earlier), _Column(earlier)
            blocks, sizes = self._columns[field]
            blocks.extend(members["offset"][member] // _BLOCK * has)
            sizes.extend(members["size"][member] * has)
        return len(firsts)

    def _members_of(self, field: str, index: Any, samples: int) -> Any:
        """Each sample's member for a field, or -1."""
        import numpy

        chosen = numpy.full(samples, -1)
        for choice in reversed(field.lower().split(";")) if self._wanted else [field]:
            if choice in index.fields:
                (members,) = (index.members["field"] == index.fields.index(choice)).nonzero()
                chosen[index.members["sample"][members]] = members
        return chosen

    def _field(self, field: int) -> tuple[Any, Any]:
        blocks, sizes = list(self._columns.values())[field]
        return blocks.values, sizes.values

    def names_at(self, indices: Sequence[int]) -> list[str]:
        columns = (each.values.take(indices) for each in (self._name_starts, self._name_sizes))
        places = zip(*(each.tolist() for each in (self._files_of(indices), *columns)), strict=True)
        names = [_text(self._names[file][start : start + size]) for file, start, size in places]
        return list(map(_key, names)) if self._grouped else names

    def lengths(self, field: int) -> Lengths:
        _, sizes = self._field(field)
        return Lengths(int(sizes.min()), int(sizes.max()), int(sizes.sum(dtype="i8")))

    def ranges(self, indices: Sequence[int], field: int) -> Ranges:
        blocks, sizes = (column.take(indices) for column in self._field(field))
        return Ranges(self._files_of(indices), blocks.astype("i8") * _BLOCK, words(sizes))

    def present(self, indices: Sequence[int], field: int) -> list[bool]:
        blocks, _ = self._field(field)
        return list((blocks.take(indices) > 0).tolist())


def _key(name: str) -> str:
    return name[: name.index(".", name.rfind("/") + 1)]


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
