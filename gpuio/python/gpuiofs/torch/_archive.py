"""What an archive from torch.save holds: data.pkl, and a record data/KEY for each storage."""

import struct
import sys
import zipfile
from collections.abc import Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .._file import File
from .._memory import borrow

SIGNATURE = b"PK\x03\x04"
DESCRIPTOR = b"PK\x07\x08"  # starts the checksum and the sizes that follow a record's data

_HAS_DESCRIPTOR = 0x8
_ENCODED = 0x2061  # the flags of a record that is encrypted, or is a patch
LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of the name and the extra field that follow


def storage_records(file: Any) -> dict[str, zipfile.ZipInfo]:
    """Each storage's record, but for those that are empty or not stored as they are."""
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    # Of archives that were joined, zipfile describes the last, and PyTorch may read the first.
    if all(entry.header_offset for entry in entries.values()):
        return {}
    return {
        name: entry
        for name, entry in entries.items()
        if name.startswith("data/") and entry.file_size
        if entry.compress_type == zipfile.ZIP_STORED and not entry.flag_bits & _ENCODED
    }


def read_ranges(file: File, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """The bytes of each (offset, size), in one batch. Those past the end of the file are zeros."""
    data, start, parts = bytearray(sum(size for _, size in ranges)), 0, []
    for _, size in ranges:
        parts.append((start, size))
        start += size
    (span,) = borrow([data], writable=True)
    file.readv((span.part(*part), offset) for part, (offset, _) in zip(parts, ranges, strict=True))
    return [bytes(data[start : start + size]) for start, size in parts]


def data_offset(record: zipfile.ZipInfo, header: bytes) -> int:
    """`header` is what lies at the record's header_offset."""
    if not header.startswith(SIGNATURE):
        raise zipfile.BadZipFile(f"{record.filename} is not where the archive's directory says")
    return int(record.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack(header)))


def check_end(record: zipfile.ZipInfo, following: bytes) -> None:
    """`following` is what lies after the data. This finds a wrong length in the record's header."""
    if record.flag_bits & _HAS_DESCRIPTOR and not following.startswith(DESCRIPTOR):
        raise zipfile.BadZipFile(f"{record.filename} does not end where its header says")


def data_offsets(file: File, records: Sequence[zipfile.ZipInfo]) -> list[int]:
    """PyTorch's reader would wait for the disk once for each record."""
    headers = read_ranges(file, [(record.header_offset, LOCAL_HEADER.size) for record in records])
    return [data_offset(*each) for each in zip(records, headers, strict=True)]


def needs_only_the_bytes(reader: Any) -> bool:
    """Whether nothing but a copy would happen to a storage on its way to a GPU."""
    serialization = torch.serialization
    if reader.has_record("byteorder"):
        native = reader.get_record("byteorder") == sys.byteorder.encode()
    else:
        swaps = serialization.get_default_load_endianness() == serialization.LoadEndianness.BIG
        native = sys.byteorder == "little" and not swaps
    # The deserializers of the CPU and of CUDA come first, unless the program registered another.
    priorities = [entry[0] for entry in serialization._package_registry if entry[0] <= 20]
    return (
        native
        # TorchScript. Unlike has_record(), the listing also refuses a damaged name.
        and "constants.pkl" not in reader.get_all_records()
        and priorities == [10, 20]
        and not serialization._serialization_tls.skip_data
        and not torch._C._len_torch_dispatch_stack()  # such as FakeTensorMode
    )
