"""Loads and saves safetensors checkpoints.

A `path` is a file, a sharded model's index, or a directory, in which `variant` chooses a copy such
as "fp16". `names` selects tensors: a collection of names, or a function that says whether it wants
a name. `slices` selects part of each: a mapping from names, or a function of the name and the
shape, to an index such as `numpy.s_[:, :64]`, a Split, or None for the whole. `direct` keeps what
is read from the disk out of the page cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._library import AnyPath
from ._checkpoint import Checkpoint, Names
from ._header import FormatError, TensorInfo
from ._open import check_backend, safe_open
from ._save import save_file
from ._select import Slices, Split

if TYPE_CHECKING:
    import torch  # type: ignore[import-not-found, unused-ignore]
    from numpy.typing import NDArray

__all__ = [
    "FormatError",
    "Split",
    "TensorInfo",
    "load_file",
    "load_into",
    "load_numpy",
    "read_header",
    "read_metadata",
    "safe_open",
    "save_file",
]


def load_file(
    filename: AnyPath | None = None,
    device: str | int | torch.device | None = "cpu",
    *,
    backend: str = "mmap",
    dtype: torch.dtype | None = None,
    variant: str | None = None,
    names: Names = None,
    slices: Slices = None,
    shared: bool = False,
    direct: bool = False,
    path: AnyPath | None = None,
) -> dict[str, torch.Tensor]:
    """Loads PyTorch tensors, each of which can be freed or saved on its own.

    `filename` and `path` are two names for one argument. `backend` is the safetensors library's,
    and changes nothing. Floating-point tensors are converted to `dtype`.

    With `shared` they are read-only views of the one copy that the GPU holds for this user, which
    is made if need be and stays until it is evicted. Writing to one is a GPU fault.
    """
    from . import _pytorch

    source = path if filename is None else filename
    if source is None or (filename is not None and path is not None):
        raise TypeError("load_file() takes either a filename or a path")
    check_backend(backend)
    _pytorch.check_dtype(dtype)
    load = _pytorch.share if shared else _pytorch.load
    with Checkpoint(source, names, variant=variant, direct=direct) as checkpoint:
        return load(checkpoint.select(slices), "cpu" if device is None else device, dtype)


def load_into(
    module: torch.nn.Module,
    path: AnyPath,
    *,
    strict: bool = True,
    device: str | int | torch.device | None = None,
    variant: str | None = None,
    names: Names = None,
    slices: Slices = None,
    direct: bool = False,
) -> tuple[list[str], list[str]]:
    """Reads straight into a module's parameters and buffers. Returns (missing, unexpected) names.

    The result is that of load_state_dict(), with the module's hooks, and a checkpoint that does not
    fit changes nothing. With `strict`, either kind of name is an error. Of tied weights, the
    checkpoint needs only one, and any others must agree with it. Tensors on the meta device are
    allocated on `device`, and a RuntimeWarning names those that stay there.
    """
    from . import _module

    with Checkpoint(path, names, variant=variant, direct=direct) as checkpoint:
        return _module.load_into(module, checkpoint, slices, strict, device)


def load_numpy(
    path: AnyPath,
    *,
    variant: str | None = None,
    names: Names = None,
    slices: Slices = None,
    direct: bool = False,
) -> dict[str, NDArray[Any]]:
    """Loads NumPy arrays. BF16 and the 8-bit floats need the ml_dtypes package."""
    from . import _numpy

    with Checkpoint(path, names, variant=variant, direct=direct) as checkpoint:
        return _numpy.load(checkpoint.select(slices))


def read_header(path: AnyPath, *, variant: str | None = None) -> dict[str, TensorInfo]:
    """Describes each tensor without reading it."""
    with Checkpoint(path, variant=variant) as checkpoint:
        return {name: info for name, (_, info) in checkpoint.tensors.items()}


def read_metadata(path: AnyPath, *, variant: str | None = None) -> dict[str, str] | None:
    """The header's __metadata__, merged over all shards, or None if there is none."""
    with Checkpoint(path, variant=variant) as checkpoint:
        return checkpoint.metadata
