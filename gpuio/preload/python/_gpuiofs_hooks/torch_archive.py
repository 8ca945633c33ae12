"""What an archive from torch.save holds: data.pkl, and a record data/KEY for each storage."""

import pickletools
import zipfile
from typing import Any


def storage_sizes(file: Any) -> dict[str, int]:
    """The size of each storage's record, but for those that are empty or not stored as they are."""
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    return {
        name: entry.file_size
        for name, entry in entries.items()
        if name.startswith("data/") and entry.file_size
        if entry.compress_type == zipfile.ZIP_STORED and not entry.flag_bits & 1  # encrypted
    }


def saved_locations(pickle: bytes) -> dict[str, str]:
    """Where each record's storage was when it was saved, such as "cuda:0". Runs none of the pickle.

    A storage is a persistent id: a tuple that ends with its key, its location and its length.
    """
    locations: dict[str, str] = {}
    memo: dict[Any, Any] = {}
    values: list[Any] = []  # each instruction's operand, or what it fetched from the memo
    for opcode, operand, _ in pickletools.genops(pickle):
        if opcode.name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if operand is None else operand] = values[-1]
        elif opcode.name in ("GET", "BINGET", "LONG_BINGET"):
            values.append(memo[operand])
        elif opcode.name == "BINPERSID":
            key, location, length, end = values[-4:]
            if (type(key), type(location), type(length), end) != (str, str, int, None):
                raise ValueError("torch.save did not write this pickle")
            locations.setdefault(f"data/{key}", location)
            values = [None]
        elif opcode.name != "FRAME":
            values.append(operand)
    return locations
