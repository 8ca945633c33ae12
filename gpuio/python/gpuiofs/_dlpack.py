"""Reads and makes DLPack capsules. None is consumed here, so dropping one releases its memory."""

import ctypes
import functools
import gc
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

_HOST_DEVICES = {1, 3, 11}  # CPU, and memory pinned by CUDA or ROCm
# What the protocol calls the default stream, on CUDA, ROCm and CUDA managed memory.
_DEFAULT_STREAMS = {2: 1, 10: 0, 13: 1}
_READ_ONLY, _COPIED = 1, 2
_UNSIGNED = 1
DEVICE_TYPES = {"cuda": 2, "hip": 10}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Unversioned(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_is_valid = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class Export:
    capsule: object
    address: int
    item_bits: int
    shape: list[int]
    strides: list[int] | None  # in items
    writable: bool
    stream: int | None  # which the producer has made to wait for its own work


def export(array: Any) -> Export:
    """Raises BufferError if the producer refuses, or if neither a CPU nor a GPU has the memory."""
    kind = int(array.__dlpack_device__()[0])
    if kind not in _HOST_DEVICES and kind not in _DEFAULT_STREAMS:
        raise BufferError(f"DLPack device type {kind} is not host, CUDA or ROCm memory")
    stream = _DEFAULT_STREAMS.get(kind)
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    if _is_valid(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_get_pointer(capsule, b"dltensor_versioned"))
        if managed.version[0] != 1:
            raise BufferError(f"DLPack {managed.version[0]} is unknown")
        tensor, flags = managed.tensor, managed.flags
    else:
        tensor, flags = _Tensor.from_address(_get_pointer(capsule, b"dltensor")), 0
    return Export(
        capsule,
        address=(tensor.data or 0) + tensor.byte_offset,
        item_bits=tensor.bits * tensor.lanes,
        shape=tensor.shape[: tensor.ndim] if tensor.ndim else [],
        strides=tensor.strides[: tensor.ndim] if tensor.strides else None,
        writable=not flags & (_READ_ONLY | _COPIED),
        stream=stream,
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)

# A deleter may run in any thread, at exit, or while an exception unwinds, which a callback into
# Python would destroy. So it is time(), which only overwrites the first word of the structure, and
# the garbage collector's next run lets go of the memory.
_DELETER = ctypes.cast(ctypes.CDLL(None).time, c_void_p)
# With more capsules than this, only a full collection looks at them.
_FEW_CAPSULES = 100


class _Capsule:
    """A capsule that was made here, and what it refers to."""

    def __init__(self, managed: _Unversioned | _Versioned, name: bytes, owner: object) -> None:
        self._name, self._owner = name, owner
        self._first_word = c_uint64.from_buffer(managed)
        self._undeleted = self._first_word.value
        self.capsule = _new_capsule(ctypes.addressof(managed), name, None)

    def is_finished(self) -> bool:
        """Whether the deleter has run, or the capsule was dropped. A consumer renames it."""
        dropped = sys.getrefcount(self.capsule) == 2 and _is_valid(self.capsule, self._name)
        return bool(dropped) or self._first_word.value != self._undeleted


_capsules: set[_Capsule] = set()


def _release_finished(phase: str, info: dict[str, int]) -> None:
    if phase == "start" and (len(_capsules) <= _FEW_CAPSULES or info["generation"] == 2):
        _capsules.difference_update([each for each in _capsules.copy() if each.is_finished()])


@functools.cache
def _watch_capsules() -> None:
    gc.callbacks.append(_release_finished)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_capsules))  # arrays may outlive this module


def capsule_of_bytes(
    owner: object, address: int, size: int, device: tuple[int, int], *, versioned: bool
) -> object:
    """A capsule that keeps `owner` alive. Only a versioned one can say that it is read-only."""
    managed = _Versioned(version=(1, 0), flags=_READ_ONLY) if versioned else _Unversioned()
    shape, strides = (c_int64 * 1)(size), (c_int64 * 1)(1)
    managed.tensor = _Tensor(address, device, 1, _UNSIGNED, 8, 1, shape, strides, 0)
    managed.deleter = _DELETER
    name = b"dltensor_versioned" if versioned else b"dltensor"
    made = _Capsule(managed, name, (owner, shape, strides))
    capsule = made.capsule  # before a collection can take it for dropped
    _watch_capsules()
    _capsules.add(made)
    return capsule
