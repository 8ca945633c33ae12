"""The source for arrays: raw files, .npy files, and Megatron's indexed datasets."""

import errno
import math
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._errors import malformed
from .._library import AnyPath, file_offset
from .._ranges import words
from .patterns import COMPRESSED, find_shards
from .source import Lengths, Ranges, Shards
from .warning import warn

_NPY_MAGIC = b"\x93NUMPY"
_PACKED = (".npz", *COMPRESSED)
_SUFFIXES = (*(plain + more for plain in (".bin", ".npy") for more in ("", *COMPRESSED)), ".npz")


class _Array(NamedTuple):
    """What one file holds."""

    dtype: Any
    shape: tuple[int, ...]
    """Of a row."""
    start: int
    size: int
    documents: Any = None


def _is_index(path: str) -> bool:
    from . import megatron

    return path.endswith(".idx") and megatron.is_index(path)


def _data_file(path: str) -> str:
    """Megatron's datasets are also known by their index, or by the prefix of both files."""
    if path.endswith(".idx"):
        return path.removesuffix(".idx") + ".bin"
    return f"{path}.bin" if not os.path.lexists(path) and os.path.exists(f"{path}.idx") else path


def _read_npy(path: str, file_size: int) -> _Array:
    import numpy

    try:
        array = numpy.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call, unused-ignore]
    except OSError:
        raise
    except Exception as error:  # the header is Python's syntax, and can raise anything
        if "Python objects" in str(error):
            raise malformed(path, "the array holds pickled Python objects, not numbers") from None
        raise malformed(path, f"the .npy file is cut short or damaged: {error!r}") from None
    if not array.flags.c_contiguous:
        cause = "the array is in Fortran order, so its rows are scattered"
        raise malformed(path, f"{cause}; save numpy.ascontiguousarray() of it")
    if not array.ndim:
        raise malformed(path, "the array is a single value, and has no rows")
    if extra := file_size - array.offset - array.nbytes:
        raise malformed(path, f"{extra} bytes follow the array; save one array in each file")
    return _Array(array.dtype, array.shape[1:], array.offset, array.nbytes)


def _describe(path: str, file_size: int, dtype: Any, offset: int, *, indexed: bool) -> _Array:
    from . import megatron

    if path.lower().endswith(_PACKED):
        raise malformed(path, "the file is compressed or an archive; unpack it")
    with open(path, "rb") as file:
        is_npy = file.read(len(_NPY_MAGIC)) == _NPY_MAGIC
    index = path.removesuffix(".bin") + ".idx"
    if is_npy:
        array = _read_npy(path, file_size)
    elif indexed or megatron.is_index(index):
        found, documents = megatron.read_index(index, file_size)
        array = _Array(found, (), 0, file_size, documents)
    elif dtype is None:
        raise malformed(path, "the file has no .npy header and no Megatron index; give its dtype")
    elif offset > file_size:
        raise malformed(path, f"the file has {file_size} bytes, fewer than the offset {offset}")
    else:
        return _Array(dtype, (), offset, file_size - offset)
    if dtype is not None and dtype != array.dtype:
        raise malformed(path, f"the file holds {array.dtype}, not {dtype}")
    if offset:
        raise malformed(path, "offset is for raw files, and this one says where its data is")
    return array


def _numpy_dtype(dtype: Any) -> Any:
    import numpy

    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    dtype = numpy.dtype(dtype)
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise TypeError(f"dtype is {dtype}; it must be a type of plain values, without a shape")
    return dtype


class Records(Shards):
    """The rows of arrays, windows of consecutive rows, or Megatron's documents, as typed samples.

    A .npy file gives its own `dtype` and the `shape` of a row. A raw file needs `dtype`, and its
    data starts at `offset`. With `window`, a sample is so many rows, or tokens if there is no
    shape, and one starts every `stride` rows; by default they do not overlap. No sample spans two
    files. A .bin file with a Megatron .idx gives its documents, if there is no shape or window.

    `paths` are files, directories or patterns, such as "train-*.bin".
    """

    def __init__(
        self,
        paths: AnyPath | Iterable[AnyPath],
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        *,
        window: int | None = None,
        stride: int | None = None,
        offset: int = 0,
    ) -> None:
        dtype = None if dtype is None else _numpy_dtype(dtype)
        row = None
        if shape is not None:
            row = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        window, stride = (
            each if each is None else operator.index(each) for each in (window, stride)
        )
        for name, value in {"window": window, "stride": stride, "shape": min(row or [1])}.items():
            if value is not None and value < 1:
                raise ValueError(f"{name} has {value}; it must be at least 1")
        if stride and not window:
            raise ValueError("stride is for windows; give window too")

        found = find_shards(paths, _SUFFIXES, also=_is_index)
        indexed = {_data_file(path) for path in found if _data_file(path) != path}
        # A directory or a pattern may give both files of a pair.
        pairs = {path for path in found if path in indexed}
        found = [_data_file(path) for path in found if path not in pairs]
        super().__init__(found)
        arrays = [
            _describe(path, status.st_size, dtype, file_offset(offset), indexed=path in indexed)
            for path, status in zip(found, self._statuses, strict=True)
        ]
        self.dtype = arrays[0].dtype
        self.uniform = bool(window) or row is not None or arrays[0].documents is None
        for path, array in zip(found, arrays, strict=True):
            if _kind(array, row, window) != _kind(arrays[0], row, window):
                cause = f"the file holds {_kind(array, row, window)}, but {found[0]} holds "
                raise malformed(path, cause + _kind(arrays[0], row, window))
        if self.uniform:
            self._index_rows(arrays, arrays[0].shape if row is None else row, window, stride)
        else:
            self._index_documents(arrays)
        if not len(self):
            raise OSError(errno.ENOENT, "the files hold no sample", found[0])

    def _index_rows(
        self, arrays: list[_Array], row: tuple[int, ...], window: int | None, stride: int | None
    ) -> None:
        import numpy

        row_size = math.prod(row) * self.dtype.itemsize
        self._size, self._step = row_size * (window or 1), row_size * (stride or window or 1)
        self._length, *rest = (window, *row) if window else row or (1,)
        self.item_shape, self.scalar = tuple(rest), not window and not row
        self.item_size = math.prod(rest) * self.dtype.itemsize
        for path, array in zip(self._given, arrays, strict=True):
            if not row_size:
                raise malformed(path, f"the rows have the shape {row}, and are empty")
            if array.size % row_size:
                cause = f"its {array.size} bytes are not whole rows of {row_size} bytes"
                raise malformed(
                    path, f"{cause}: it is cut short, or dtype, shape or offset is wrong"
                )
        counts = [max(0, (array.size - self._size) // self._step + 1) for array in arrays]
        short = [p for p, a, n in zip(self._given, arrays, counts, strict=True) if a.size and not n]
        if short and not any(counts):
            raise malformed(short[0], f"the file is shorter than a window of {window}")
        if short:
            message = f"{short[0]}: the file is shorter than a window of {window}, and is left out"
            warn(f"{message} (such files: {len(short)})")
        self._number(counts)
        # Sample i lies at its file's origin plus i steps, where i counts through all the files.
        starts = numpy.array([array.start for array in arrays], numpy.int64)
        self._origins = starts - self._starts[:-1] * self._step

    def _index_documents(self, arrays: list[_Array]) -> None:
        import numpy

        self.item_size = self.dtype.itemsize
        self._number([len(array.documents) - 1 for array in arrays])
        # Each file adds one entry for its end, so sample i of file f is at i + f.
        self._documents = numpy.concatenate([array.documents for array in arrays])
        sizes = (numpy.diff(array.documents) for array in arrays if len(array.documents) > 1)
        limits = [limit for each in sizes for limit in (each.min(), each.max())] or [0]
        totals = min(limits), max(limits), sum(array.size for array in arrays)
        self._lengths = Lengths(*(int(size) // self.item_size for size in totals))

    def lengths(self, field: int) -> Lengths:
        if self.uniform:
            return Lengths(self._length, self._length, self._length * len(self))
        return self._lengths

    def ranges(self, indices: Sequence[int], field: int) -> Ranges:
        import numpy

        samples = numpy.array(indices, numpy.int64)
        files = self._files_of(samples)
        if self.uniform:
            offsets = self._origins[files] + samples * self._step
            return Ranges(files, offsets, words([self._size]) * len(samples))
        offsets = self._documents[samples + files]
        return Ranges(files, offsets, words(self._documents[samples + files + 1] - offsets))

    def names_at(self, indices: Sequence[int]) -> list[str]:
        """A sample's name is its file's."""
        if len(self._given) == 1:
            return self._given * len(indices)
        return list(map(self._given.__getitem__, self._files_of(indices).tolist()))

    def locate(self, index: int) -> tuple[str, int]:
        """The file of a sample, and the offset of its first byte."""
        (file,), (offset,), _ = self.ranges([range(len(self))[index]], 0)
        return self._given[file], int(offset)


def _kind(array: _Array, row: tuple[int, ...] | None, window: int | None) -> str:
    """What the files of one source must agree on."""
    if row is None and not window and array.documents is not None:
        return f"documents of {array.dtype}"
    return f"{array.dtype} in rows of shape {array.shape if row is None else row}"
