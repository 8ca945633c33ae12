"""Finds libgpuiofs and mirrors gpuiofs.h. ctypes releases the GIL around every call."""

import ctypes
import errno
import functools
import operator
import os
from collections.abc import Iterable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

SONAME = "libgpuiofs.so.0"
SYSTEM_ADVICE = (
    "install libfuse 3, liburing and json-c (apt install fuse3 liburing2 libjson-c5), in the "
    "versions that gpuiofs was built with"
)

REQUIRE_DAEMON, REQUIRE_P2P = 1, 2
EVICT_PAGES, EVICT_DISK = 1, 2
MAP_IF_WARM = 1
VIEW_PRIVATE = 1
SAVE_DIRECT, SAVE_WILL_WAIT = 1, 2
SAVE_NOWAIT = 1
SAVE_EVEN_COMMITTED = 1
SAVE_LOCAL, SAVE_IN_PLACE = 1, 2
ROUTES, REASONS = 8, 64

_MFD_CLOEXEC = 1


class Range(ctypes.Structure):
    _fields_ = (("ptr", c_void_p), ("size", c_size_t), ("offset", c_int64), ("result", c_ssize_t))


class Named(ctypes.Structure):
    _fields_ = (("name", c_char_p), *Range._fields_, ("file_size", c_int64))


class RawReport(ctypes.Structure):
    _fields_ = (
        ("done", c_uint64),
        ("daemon_bytes", c_uint64),
        ("route_bytes", c_uint64 * ROUTES),
        ("reasons", c_uint64),
        ("reserved", c_uint64 * 5),
    )


class RawView(ctypes.Structure):
    _fields_ = (("ptr", c_void_p), ("size", c_size_t), ("flags", c_uint), ("reserved", c_uint * 7))


class RawSaveInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint64),
        ("added", c_uint64),
        ("copied", c_uint64),
        ("flags", c_uint),
        ("reserved", c_uint * 9),
    )


# The result's type, then the arguments'.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "host_alloc": (c_int, c_size_t, c_uint, c_void_p),
    "host_free": (c_int, c_void_p),
    "buffer_register": (c_int, c_void_p, c_size_t, c_uint),
    "buffer_unregister": (c_int, c_void_p),
    "file_register": (c_int, c_int, c_uint, c_void_p),
    "file_unregister": (c_int, c_void_p),
    "readv": (c_ssize_t, c_void_p, c_void_p, c_size_t, c_uint),
    "writev": (c_ssize_t, c_void_p, c_void_p, c_size_t, c_uint),
    "read_files": (c_ssize_t, c_int, c_void_p, c_size_t, c_uint),
    "last_report": (c_int, c_void_p),
    "route_name": (c_char_p, c_uint),
    "reason_name": (c_char_p, c_uint),
    "reason_text": (c_char_p, c_uint),
    "stream_read": (c_int, c_void_p, c_void_p, c_size_t, c_int64, c_void_p, c_void_p, c_uint),
    "save_begin": (c_int, c_int, c_char_p, c_int64, c_uint, c_void_p),
    "save_add": (c_int, c_void_p, c_void_p, c_size_t, c_uint),
    "save_stream_add": (c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_uint),
    "save_after": (c_int, c_void_p, c_void_p, c_uint),
    "save_after_file": (c_int, c_void_p, c_char_p, c_int64, c_int64, c_uint),
    "save_commit": (c_int, c_void_p, c_uint),
    "save_wait": (c_int, c_void_p, c_int, c_int64),
    "save_query": (c_int, c_void_p, c_void_p),
    "save_abandon": (c_int, c_void_p, c_uint),
    "save_close": (c_int, c_void_p),
    "warm": (c_int, c_void_p, c_void_p, c_size_t, c_uint),
    "evict": (c_int, c_void_p, c_uint),
    "map": (c_int, c_void_p, c_char_p, c_uint, c_void_p),
    "unmap": (c_int, c_void_p),
}


def own_file(relative: str) -> str | None:
    """Where the wheel, or else a source checkout's build, has this file of an installation."""
    package = os.path.dirname(os.path.realpath(__file__))
    checkout = os.path.normpath(os.path.join(package, "../../.."))
    prefixes = [os.path.join(package, "_native")]
    if os.path.exists(os.path.join(checkout, "include/gpuiofs.h")):
        prefixes.append(os.environ.get("GPUIOFS_BUILD") or os.path.join(checkout, "build"))
    paths = (os.path.join(prefix, relative) for prefix in prefixes)
    return next(filter(os.path.exists, paths), None)


@functools.cache
def _load() -> ctypes.CDLL:
    path = os.environ.get("GPUIOFS_LIBRARY") or own_file(f"lib/{SONAME}") or SONAME
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        advice = "install gpuiofs, or set GPUIOFS_LIBRARY to the library's path"
        # The dynamic linker begins with the name of what it could not load.
        if str(error).startswith("liburing"):
            advice = SYSTEM_ADVICE
        raise OSError(errno.ENOENT, f"cannot load libgpuiofs ({error}); {advice}") from None


@functools.cache
def function(name: str) -> Any:
    """gpuiofs_`name`, with its prototype."""
    try:
        found = _load()[f"gpuiofs_{name}"]
    except AttributeError as error:
        raise OSError(errno.ENOSYS, f"libgpuiofs is older than this package: {error}") from None
    found.restype, *found.argtypes = _PROTOTYPES[name]
    return found


def call(name: str, *args: object, path: str | None = None) -> int:
    """Calls a function that returns -errno on failure, and raises that as an OSError."""
    result: int = function(name)(*args)
    if result < 0:
        raise OSError(-result, last_error(), path)
    return result


def last_error() -> str:
    return os.fsdecode(function("last_error")())


def file_offset(value: int) -> int:
    """Checks an offset, which ctypes would silently wrap."""
    value = operator.index(value)
    if not 0 <= value < 1 << 63:
        raise OSError(errno.EINVAL, f"no file has the offset {value}")
    return value


def c_string(text: AnyPath) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} contains a null byte")
    return encoded


def c_strings(texts: list[str]) -> list[bytes]:
    """As c_string() of each, in one step."""
    encoded = os.fsencode("\0".join(texts)).split(b"\0")
    return encoded if len(encoded) == len(texts) else list(map(c_string, texts))


def path_list(names: Iterable[AnyPath]) -> list[str]:
    if isinstance(names, str | bytes | os.PathLike):
        raise TypeError("names must be a list of names, not one name")
    return [os.fsdecode(name) for name in names]


def version() -> str:
    """The version of libgpuiofs."""
    return os.fsdecode(function("version")())


@dataclass(frozen=True)
class Report:
    """What a transfer did."""

    done: int
    """Bytes moved, also if it then failed."""
    daemon_bytes: int
    """Of those, the bytes moved by the daemon; the rest were local."""
    routes: dict[str, int]
    """Bytes by route."""
    reasons: dict[str, str]
    """Why not the daemon or a better route: a description for each reason's name."""


def last_report() -> Report:
    """Describes this thread's last read, write, read_files() or save."""
    raw = RawReport()
    call("last_report", ctypes.byref(raw))

    def text(getter: str, value: int) -> str:
        return os.fsdecode(function(getter)(value) or str(value))

    routes = {text("route_name", i): size for i, size in enumerate(raw.route_bytes) if size}
    given = (i for i in range(REASONS) if raw.reasons >> i & 1)
    reasons = {text("reason_name", i): text("reason_text", i) for i in given}
    return Report(raw.done, raw.daemon_bytes, routes, reasons)


def memfd(name: str) -> int:
    """As os.memfd_create(), which Conda's Python lacks."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
