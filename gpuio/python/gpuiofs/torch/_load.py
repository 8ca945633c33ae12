"""Loads what torch.save wrote. The unpickler, with its checks, is PyTorch's own."""

import contextlib
import errno
import os
import pickle
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .. import _file
from .._file import File
from .._library import AnyPath
from ..safetensors._header import malformed, refuse_impostor
from . import _archive, _legacy
from ._storages import Preloaded

_FORCE, _YES = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", ("1", "y", "yes", "true")
_READERS = sys.stdlib_module_names | {"gpuiofs", "torch"}
# These functions fail for a device that is not there, or a map_location of a wrong type.
_PLACING = {"default_restore_location", "restore_location", "device_of"}
# The messages for a lack of memory, a GPU that fails, and a class that the program lacks.
_ELSEWHERE = re.compile("can't allocate memory|out of memory|(CUDA|HIP) error|Can't get attribute")


def is_restricted(weights_only: bool | None) -> bool:
    """None is torch.load's default, and means True."""
    return weights_only is None or weights_only or os.environ.get(_FORCE) in _YES


def _is_damage(error: Exception) -> bool:
    """A damaged pickle can raise anything, so this names the errors that have another cause."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if any(module.partition(".")[0] not in _READERS for module in modules):
        return False  # the program's own code, such as a __setstate__() or a planner
    if isinstance(error, OSError):  # PyTorch seeks to before the start of a short archive
        return error.errno == errno.EINVAL and not error.filename
    if isinstance(error, MemoryError):  # a string's length is allocated before it is read
        return bool(modules[-1] == "torch._weights_only_unpickler")
    if isinstance(error, ImportError | Warning) or _ELSEWHERE.search(str(error)):
        return False
    placing = (frame for frame in frames if frame.f_code.co_name in _PLACING)
    return not any(isinstance(frame.f_locals.get("location"), str) for frame in placing)


@contextlib.contextmanager
def naming(path: str, what: str = "the file") -> Iterator[None]:
    """Puts the file's name into the errors of PyTorch's readers, which leave it out."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise pickle.UnpicklingError(
            f"{path}: {what} is damaged, or holds more than weights_only allows; pass "
            f"weights_only=False only if you trust it. {error}"
        ) from None
    except Exception as error:
        if not _is_damage(error):
            raise
        cause = f"{what} is truncated or damaged, or is not from torch.save ({error!r})"
        raise malformed(path, cause) from error


def _load_archive(stream: Any, map_location: Any, weights_only: bool) -> Any:
    reader = torch._C.PyTorchFileReader(stream)
    if not _archive.needs_only_the_bytes(reader):
        return _load_on_host(stream, map_location, weights_only)
    unpickler = torch._weights_only_unpickler if weights_only else pickle
    with contextlib.closing(Preloaded(reader, stream, map_location, ("cpu", "cuda"))) as storages:
        loaded = torch.serialization._load(
            storages, map_location=map_location, pickle_module=unpickler, encoding="utf-8"
        )
        storages.check_sizes()
        return loaded


def _load_on_host(stream: Any, map_location: Any, weights_only: bool) -> Any:
    """For TorchScript, and for storages that something must see in host memory first."""
    stream.seek(0)
    return torch.load(stream, map_location, weights_only=weights_only, mmap=False)


def _check_start(file: File, start: bytes) -> None:
    refuse_impostor(file.name, start)
    if start[8:9] == b"{":
        raise malformed(file.name, "the file is in safetensors format; use safetensors.load_file()")


def load(path: AnyPath, map_location: Any = None, *, weights_only: bool = True) -> Any:
    """As torch.load(), but reads all storages in one batch, straight to their devices."""
    weights_only = is_restricted(weights_only)
    with _file.open(path) as file, open(file.fileno(), "rb", closefd=False) as stream:
        stream.raw.name = file.name  # type: ignore[attr-defined, unused-ignore]
        start = file.read(64, 0)
        is_archive = start.startswith(_archive.SIGNATURE)
        if not is_archive:
            _check_start(file, start)
        with naming(file.name):
            if callable(map_location):
                return _load_on_host(stream, map_location, weights_only)
            if is_archive:
                return _load_archive(stream, map_location, weights_only)
            return _legacy.load(file, stream, map_location, weights_only)
