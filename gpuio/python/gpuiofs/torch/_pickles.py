"""Looks through a pickle without running any of it, and faster than pickletools.genops()."""

import pickle
import pickletools
import re
from collections.abc import Iterator

# For each opcode, the bytes of its operand. A negative number is one of pickletools' constants.
_SIZES = {op.code.encode("latin-1"): op.arg.n if op.arg else 0 for op in pickletools.opcodes}
# Of an operand that starts with its length, the bytes of that length.
_LENGTH_SIZES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_STRINGS = pickle.BINUNICODE, pickle.SHORT_BINUNICODE
_GETS = pickle.BINGET, pickle.LONG_BINGET
_PUTS = pickle.BINPUT, pickle.LONG_BINPUT


def _passing_over_all_but(*wanted: bytes) -> re.Pattern[bytes]:
    """Matches a run of instructions of fixed sizes. Its limit bounds the memory of a match."""
    codes = dict.fromkeys((0, 1, 2, 4, 8), b"")
    for code, size in _SIZES.items():
        if size >= 0 and code not in (*wanted, pickle.STOP):
            codes[size] += re.escape(code)
    choices = b"|".join(b"[%b]%b" % (each, b"." * size) for size, each in codes.items())
    return re.compile(b"(?:%b){0,1000}" % choices, re.DOTALL)


_TO_MEMORY = _passing_over_all_but(pickle.LONG_BINPUT, pickle.FRAME)
_TO_STORAGES = _passing_over_all_but(*_GETS, pickle.MEMOIZE, pickle.BINPERSID)


def _instructions(data: bytes, others: re.Pattern[bytes]) -> Iterator[tuple[bytes, bytes, int]]:
    """The opcode, the operand and the end of each instruction that `others` does not pass over."""
    end = 0
    while True:
        start = others.match(data, end).end() + 1  # type: ignore[union-attr]
        if (code := data[start - 1 : start]) == pickle.STOP:
            return
        if (size := _SIZES.get(code)) is None:
            raise ValueError(f"the pickle has no instruction at byte {start - 1}")
        if size == pickletools.UP_TO_NEWLINE:
            last = data.index(b"\n", start) + 1 if code in (pickle.GLOBAL, pickle.INST) else start
            size = data.index(b"\n", last) + 1 - start
        elif size < 0:
            length = data[start : start + _LENGTH_SIZES[size]]
            start, size = start + len(length), int.from_bytes(length, "little")
        if (end := start + size) > len(data):
            raise ValueError("the pickle ends inside an instruction")
        yield code, data[start:end], end


def check_sizes(data: bytes) -> None:
    """Python's unpickler allocates whatever a length or an index of its memo asks for."""
    for code, operand, _ in _instructions(data, _TO_MEMORY):
        if code in (pickle.PUT, pickle.LONG_BINPUT, pickle.FRAME):
            number = int(operand) if code == pickle.PUT else int.from_bytes(operand, "little")
            if number > len(data):
                raise ValueError(f"the pickle is too short for a frame or a memo of {number}")


def saved_locations(data: bytes) -> dict[str, str]:
    """Where each record's storage was when it was saved, such as "cuda:0".

    A storage is a persistent id: a tuple whose last two strings are its key and its location.
    """
    locations: dict[str, str] = {}
    memo: dict[int, bytes] = {}  # only its strings
    key = location = None
    memoized = 0
    for code, operand, end in _instructions(data, _TO_STORAGES):
        if code in _STRINGS:
            key, location = location, operand
            if (put := data[end : end + 1]) == pickle.MEMOIZE:
                memo[memoized] = operand
            elif put in _PUTS:
                memo[int.from_bytes(data[end + 1 : end + 1 + _SIZES[put]], "little")] = operand
        elif code in _GETS:
            key, location = location, memo.get(int.from_bytes(operand, "little"))
        elif code == pickle.MEMOIZE:
            memoized += 1
        elif code == pickle.BINPERSID:
            if key is None or location is None:
                raise ValueError("torch.save did not write this pickle")
            locations.setdefault(f"data/{key.decode()}", location.decode())
            key = location = None
    return locations
