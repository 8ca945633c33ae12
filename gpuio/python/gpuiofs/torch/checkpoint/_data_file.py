"""Finds the tensors in one data file of a checkpoint."""

import dataclasses
import functools
import io
import math
import os
import re
from collections.abc import Sequence
from typing import Any

from ..._file import File
from ...safetensors import TensorInfo, _header
from ...safetensors._header import brief, malformed
from ...safetensors._pytorch import _dtype
from ...safetensors._select import Selection
from .. import _archive
from .._load import naming
from .._storages import OpenShard
from ._items import Stored, parse

# PyTorch's archive of one tensor has about 700 bytes before it, and 850 after it.
_HEAD = _TAIL = 1024
_BUFFER = 4096  # without one, parsing an archive takes about 40 reads

# What depends on the tensor's values: the checksums, which are in each record's descriptor and in
# its entry of the directory, and the digits of the serialization id.
_VARYING = re.compile(rb"(?:PK\x07\x08|PK\x01\x02.{12})(.{4})|(\d{40})", re.DOTALL)


class _Template:
    """An archive that was parsed. Others of its length may differ only in their tensor's values."""

    def __init__(self, stored: Stored, head: bytes, tail: bytes) -> None:
        self.stored, self._head, self._tail_size = stored, head, len(tail)
        mask = bytearray(b"\xff" * len(tail))
        for match in _VARYING.finditer(tail):
            group, bits = (1, b"\0") if match[1] else (2, b"\xf0")
            mask[match.start(group) : match.end(group)] = bits * len(match[group])
        self._mask = int.from_bytes(mask, "little")
        self._tail = self._masked(tail)

    def _masked(self, end: bytes) -> int:
        return int.from_bytes(end[-self._tail_size :], "little") & self._mask

    def matches(self, start: bytes, end: bytes) -> bool:
        return start.startswith(self._head) and self._masked(end) == self._tail


class _View(io.RawIOBase):
    """A range of a file, as a file."""

    def __init__(self, file: File, offset: int, size: int) -> None:
        self._file, self._offset, self._size, self._position = file, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(0, self._size - self._position)]
        done = self._file.readinto(wanted, self._offset + self._position)
        self._position += done
        return done


class DataFile:
    def __init__(self, file: File) -> None:
        self._file, self._size = file, file.size
        self._safetensors = functools.cache(self._parse_safetensors)

    def check(self, name: str, offset: int, length: int) -> None:
        if not 0 <= offset <= offset + length <= self._size:
            cause = f"the file is truncated: it has {self._size} bytes, and {brief(name)} ends at"
            raise malformed(self._file.name, f"{cause} {offset + length}")

    def find(self, items: Sequence[tuple[str, int, int]]) -> list[Stored | None]:
        """The tensor of each (name, offset, length), or None where PyTorch must read it.

        Unpickling takes far longer than comparing, so only the first archive of a kind is parsed.
        """
        heads = [(at, min(n, _HEAD)) for _, at, n in items]
        tails = [(at + n - min(n, _TAIL), min(n, _TAIL)) for _, at, n in items]
        parts = _archive.read_ranges(self._file, heads + tails)
        known: dict[int, list[_Template]] = {}
        found: list[Stored | None] = []
        for item, start, end in zip(items, parts[: len(items)], parts[len(items) :], strict=True):
            name, offset, length = item
            if start.startswith(_archive.SIGNATURE):
                stored = self._in_archive(item, start, end, known.setdefault(length, []))
            else:
                stored = self._in_safetensors(name, offset)
            found.append(stored and dataclasses.replace(stored, offset=offset + stored.offset))
        return found

    def _in_archive(
        self, item: tuple[str, int, int], start: bytes, end: bytes, known: list[_Template]
    ) -> Stored | None:
        name, offset, length = item
        for template in known:
            if template.matches(start, end):
                return template.stored
        with naming(self._file.name, brief(name)):
            parsed = parse(io.BufferedReader(_View(self._file, offset, length), _BUFFER))
        if parsed and parsed.offset <= len(start):
            after = length - parsed.offset - math.prod(parsed.shape) * parsed.dtype.itemsize
            if after <= len(end):
                known.append(_Template(parsed, start[: parsed.offset], end[-after:]))
        return parsed

    def _parse_safetensors(self, offset: int) -> dict[str, TensorInfo]:
        length = int.from_bytes(self._file.read(8, offset), "little")
        if length > min(_header.MAX_HEADER, self._size - offset - 8):
            cause = f"the file is damaged: it has no archive and no safetensors at byte {offset}"
            raise malformed(self._file.name, cause)
        header = self._file.read(length, offset + 8)
        return _header.parse(self._file.name, header, self._size - offset)[0]

    def _in_safetensors(self, name: str, offset: int) -> Stored:
        """All tensors of such a file have the offset of its header."""
        info = self._safetensors(offset).get(name)
        if info is None:
            raise malformed(self._file.name, f"the file lacks {brief(name)}, which .metadata lists")
        whole = Selection(name, OpenShard(self._file), info, None)
        return Stored(_dtype(whole), whole.shape, tuple(range(len(whole.shape))), info.offset)
