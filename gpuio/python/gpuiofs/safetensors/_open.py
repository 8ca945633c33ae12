"""safe_open(): the safetensors library's interface to one file."""

import importlib
import numbers
import os
import resource
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._library import AnyPath
from ._header import TensorInfo, brief
from ._select import Selection, Slices
from ._shard import Shard

if TYPE_CHECKING:
    from ._prefetch import PrefetchLoader

_TORCH = ("pt", "torch", "pytorch")
# The other frameworks get NumPy arrays, through this module's function of this name.
_FROM_NUMPY = {
    **dict.fromkeys(("np", "numpy"), ("numpy", "asarray")),
    **dict.fromkeys(("tf", "tensorflow"), ("tensorflow", "convert_to_tensor")),
    **dict.fromkeys(("flax", "jax"), ("jax.numpy", "array")),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}

# Programs open every shard at once, which with the library's mappings takes no descriptors.
_shards: "weakref.WeakSet[Shard]" = weakref.WeakSet()


def _has_descriptors_to_spare() -> bool:
    return len(_shards) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8


def check_backend(backend: str) -> None:
    if backend not in ("mmap", "pread"):
        raise ValueError(f"backend {backend!r} is invalid: give 'mmap' or 'pread'")


@dataclass(frozen=True)
class _Framework:
    load: Callable[[list[Selection]], dict[str, Any]]
    load_on_host: Callable[[list[Selection]], dict[str, Any]]
    adopt: Callable[[Any], Any]
    """Makes the caller's kind of array, on the caller's device, of what load_on_host gives."""


def _framework(name: str, device: Any) -> _Framework:
    if name in _TORCH:
        from .._torch import resolve
        from . import _pytorch

        device = resolve(device)
        return _Framework(
            lambda selections: _pytorch.load(selections, device),
            lambda selections: _pytorch.load(selections, "cpu"),
            lambda tensor: tensor.to(device),
        )
    if name not in _FROM_NUMPY:
        known = ", ".join([*_TORCH, *_FROM_NUMPY])
        raise ValueError(f"framework {name!r} is invalid: give one of {known}")
    options = {"place": str(device).replace("cuda", "gpu")} if name == "paddle" else {}
    if str(device) != "cpu" and not options:
        raise ValueError(f"device {device!r} is not supported for framework {name!r}; give 'cpu'")

    from . import _numpy

    def adopt(array: Any) -> Any:
        module, function = _FROM_NUMPY[name]
        return getattr(importlib.import_module(module), function)(array, **options)

    def load(selections: list[Selection]) -> dict[str, Any]:
        return {name: adopt(array) for name, array in _numpy.load(selections).items()}

    return _Framework(load, _numpy.load, adopt)


def _is_basic(index: object) -> bool:
    """Whether a Selection takes it: slices, integers and at most one ellipsis."""
    items = index if isinstance(index, tuple) else (index,)
    rest = [i for i in items if isinstance(i, bool) or not isinstance(i, slice | numbers.Integral)]
    return not rest or (len(rest) == 1 and rest[0] is ...)


class _Source:
    """What a handle and its slices share. The file closes with the last of them."""

    def __init__(self, path: str, framework: _Framework) -> None:
        self.shard, self._framework = Shard(path, keep_open=_has_descriptors_to_spare()), framework
        _shards.add(self.shard)

    def info(self, name: str) -> TensorInfo:
        if name not in self.shard.tensors:
            raise KeyError(f"{self.shard.path} has no tensor {brief(name)}")
        return self.shard.tensors[name]

    def select(self, names: Iterable[str], slices: Slices = None) -> list[Selection]:
        return [Selection(name, self.shard, self.info(name), slices) for name in names]

    def load(self, names: Iterable[str], slices: Slices = None) -> dict[str, Any]:
        return self._framework.load(self.select(names, slices))

    def index(self, name: str, index: Any) -> Any:
        if _is_basic(index):
            return self.load([name], {name: index})[name]
        # On a GPU, a position out of range would be a fault rather than an IndexError.
        whole = self._framework.load_on_host(self.select([name]))[name]
        return self._framework.adopt(whole[index])


@dataclass(frozen=True)
class TensorMeta:
    """A tensor's entry in the header."""

    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]
    """From the end of the header."""


class TensorSlice:
    """A tensor that is read when it is indexed, also after its handle has been closed."""

    def __init__(self, source: _Source, name: str) -> None:
        self._source, self._name, self._info = source, name, source.info(name)

    def get_shape(self) -> list[int]:
        return list(self._info.shape)

    def get_dtype(self) -> str:
        """As in the header, such as "BF16"."""
        return self._info.dtype

    def __getitem__(self, index: Any) -> Any:
        return self._source.index(self._name, index)


class safe_open:
    """Opens one file, as safetensors.safe_open() does. Threads may share it.

    Every tensor has memory of its own, whichever `backend` is named. As in PyTorch, "cuda" is the
    current device; to the library it is always the first.
    """

    def __init__(
        self, filename: AnyPath, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        check_backend(backend)
        self._path, self._framework = os.fsdecode(filename), framework
        self._device = "cpu" if device is None else device
        self._open: _Source | None = _Source(self._path, _framework(framework, self._device))

    @property
    def _source(self) -> _Source:
        if (source := self._open) is None:
            raise ValueError(f"{self._path} is closed")
        return source

    def keys(self) -> list[str]:
        """The names, sorted."""
        return sorted(self._source.shard.tensors)

    def offset_keys(self) -> list[str]:
        """The names, in the file's order."""
        return list(self._source.shard.tensors)

    def metadata(self) -> dict[str, str] | None:
        metadata = self._source.shard.metadata
        return None if metadata is None else dict(metadata)

    def get_tensor_meta(self, name: str) -> TensorMeta:
        source = self._source
        info = source.info(name)
        start = info.offset - source.shard.data_offset
        return TensorMeta(info.dtype, list(info.shape), (start, start + info.size))

    def get_tensor(self, name: str) -> Any:
        return self._source.load([name])[name]

    def get_tensors(self) -> dict[str, Any]:
        """Every tensor, in the file's order. This is much quicker than one by one."""
        source = self._source
        return source.load(source.shard.tensors)

    def get_slice(self, name: str) -> TensorSlice:
        return TensorSlice(self._source, name)

    def prefetch(
        self,
        plan: Mapping[str, slice | None] | None = None,
        *,
        device: Any = None,
        threads: int = 8,
    ) -> "PrefetchLoader":
        """Starts to load the tensors in `plan`, or the rows that it gives of each; by default all.

        `threads` is the safetensors library's, and changes nothing.
        """
        if self._framework not in _TORCH:
            raise ValueError(f"prefetch() needs the framework 'pt', not {self._framework!r}")
        from ._prefetch import PrefetchLoader

        source = self._source
        selections = source.select(source.shard.tensors if plan is None else plan, plan)
        selections.sort(key=lambda each: each.info.offset)
        return PrefetchLoader(selections, self._device if device is None else device)

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_: object) -> None:
        self._open = None
