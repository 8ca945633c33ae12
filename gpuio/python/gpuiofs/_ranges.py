"""Long lists of ranges, which go to the library a column at a time."""

import array
import errno
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._memory import BadBufferError, borrow, is_array_of

_WORD = 8

if TYPE_CHECKING:
    Words = array.array[int]
else:
    Words = array.array


def words(values: Any) -> Words:
    """64-bit integers, which the library and NumPy both take without a step for each."""
    if is_array_of("numpy", "ndarray", values):
        values = values.astype("i8", copy=False).tobytes()
    return array.array("q", values)


class Table:
    """An array of C structs whose fields all have 64 bits, such as gpuiofs_named or iovec.

    A column is anything that words() takes. The remaining fields are zero.
    """

    def __init__(self, fields: int, *columns: Any) -> None:
        arrays = list(map(words, columns))
        self.count, self._fields = len(arrays[0]), fields
        self._words = words(bytes(_WORD * fields * self.count))
        for field, column in enumerate(arrays):
            self._words[field::fields] = column
        self.address = self._words.buffer_info()[0]

    def column(self, field: int) -> Words:
        return self._words[field :: self._fields]


def read_ranges(call: Callable[..., None], addresses: Any, sizes: Any, offsets: Any) -> Any:
    """Makes one readv with a File's `call`, and returns the bytes that each range got.

    The columns are NumPy arrays. NumPy interleaves them several times as fast as Table does.
    """
    import numpy

    table = numpy.empty((len(sizes), 4), numpy.int64)
    table[:, 0], table[:, 1], table[:, 2] = addresses, sizes, offsets
    call("readv", table.ctypes.data, len(table), 0)
    return table[:, 3]


def _integers(values: Any, what: str) -> Any:
    import numpy

    if is_array_of("torch", "Tensor", values):
        values = values.cpu()
    elif is_array_of("cupy", "ndarray", values):
        values = values.get()
    values = numpy.asarray(values)
    if values.size and values.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers of up to 64 bits, not {values.dtype}")
    signed = values.astype(numpy.int64, order="C", copy=False)
    if values.size and signed.min() < 0:
        raise OSError(errno.EINVAL, f"no file has {what} such as {values.flat[signed.argmin()]}")
    return signed


def gather(call: Callable[..., None], path: str, into: object, offsets: Any, sizes: Any) -> int:
    """File.gather()."""
    import numpy

    offsets, sizes = _integers(offsets, "offsets"), _integers(sizes, "sizes")
    if sizes.ndim and sizes.shape != offsets.shape:
        raise ValueError(f"the offsets have the shape {offsets.shape}, but the sizes {sizes.shape}")
    offsets = offsets.ravel()
    sizes = sizes.ravel() if sizes.ndim else numpy.full(len(offsets), sizes)
    (span,) = borrow([into], writable=True)
    # As a float, the sum cannot wrap, and is exact for any size that a buffer has.
    if (total := int(sizes.sum(dtype=float))) > span.size:
        cause = f"the ranges have {total} bytes, but the buffer only {span.size}"
        raise BadBufferError(errno.EINVAL, cause)
    done = read_ranges(call, sizes.cumsum() - sizes + span.address, sizes, offsets)
    if done.sum() < total:
        i = (done < sizes).argmax()
        cause = f"range {i}, {sizes[i]} bytes at offset {offsets[i]}, passes the end of the file"
        raise OSError(errno.ENODATA, cause, path)
    return total
