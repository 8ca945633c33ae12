"""Turns tensors, arrays and buffers into addresses, and waits until they may be touched."""

import contextlib
import ctypes
import errno
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _dlpack, _stream
from ._library import call, function

T = TypeVar("T")

_SCATTERED = "the buffer is not contiguous in row-major order; use a contiguous copy"


class BadBufferError(OSError, ValueError):
    """An object's memory cannot be used for this transfer."""


def _refuse(cause: str) -> BadBufferError:
    return BadBufferError(errno.EINVAL, cause)


@dataclass(slots=True)
class Span:
    """Contiguous bytes, which `owner` keeps alive. borrow() takes a Span as ready for use."""

    address: int
    size: int
    owner: object
    writable: bool = True

    def part(self, start: int, size: int) -> "Span":
        return Span(self.address + start, size, self.owner, self.writable)


# How to wait for each stream, under a key that is the same for all arrays that use it.
_Waits = dict[object, Callable[[], None]]


def _check_contiguous(shape: Sequence[int], strides: Sequence[int] | None, item: int) -> None:
    if strides is None or 0 in shape:
        return
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != item:
            raise _refuse(_SCATTERED)
        item *= length


def _of_tensor(tensor: Any, waits: _Waits) -> Span:
    torch = sys.modules["torch"]
    if not (tensor.is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided:
        raise _refuse(f"a {tensor.layout} tensor on {tensor.device} is not plain CPU or GPU memory")
    if tensor.is_conj() or tensor.is_neg():
        raise _refuse("the tensor is a lazy view; call resolve_conj() or resolve_neg() on it")
    if not tensor.is_contiguous():
        raise _refuse(_SCATTERED)
    address, size = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    if size and not address:
        raise _refuse(f"a {type(tensor).__name__} has no memory of its own; pass a plain tensor")
    # A pinned tensor may be part of a copy that is still queued.
    if tensor.is_cuda or (torch.cuda.is_initialized() and tensor.is_pinned()):
        device = tensor.device if tensor.is_cuda else None
        waits["torch", device] = lambda: torch.cuda.current_stream(device).synchronize()
    return Span(address, size, tensor)


def _of_cupy(array: Any, waits: _Waits) -> Span:
    def wait() -> None:
        with array.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()

    _check_contiguous(array.shape, array.strides, array.itemsize)
    waits["cupy", array.device.id] = wait
    return Span(array.data.ptr, array.nbytes, array)


def _of_numpy(array: Any) -> Span:
    if array.dtype.hasobject:
        raise _refuse("the array holds Python objects, not plain bytes")
    _check_contiguous(array.shape, array.strides, array.itemsize)
    return Span(array.ctypes.data, array.nbytes, array, array.flags.writeable)


def _order(span: Span, stream: int | None, waits: _Waits) -> Span:
    if stream is not None and span.size:
        # Each device has its own default streams, and only the address tells the device.
        key = stream if stream > 2 else (stream, span.address)
        waits[key] = lambda: _stream.wait(stream, span.address)
    return span


def _of_cuda_interface(array: object, interface: dict[str, Any], waits: _Waits) -> Span:
    if interface.get("mask") is not None:
        raise _refuse("the array is masked")
    item = int(interface["typestr"][2:].partition("[")[0])
    _check_contiguous(interface["shape"], interface.get("strides"), item)
    address, read_only = interface["data"]
    writable = not (read_only or getattr(array, "readonly", False))  # a View cannot use the flag
    span = Span(address or 0, math.prod(interface["shape"]) * item, array, writable)
    # Before version 3 a producer names no stream, and by custom uses the default one.
    return _order(span, interface.get("stream", None if interface["version"] >= 3 else 0), waits)


def _of_dlpack(array: object, waits: _Waits) -> Span:
    try:
        export = _dlpack.export(array)
    except BufferError as error:
        raise _refuse(f"the array cannot be exported: {error}") from error
    _check_contiguous(export.shape, export.strides, 1)
    size = math.prod(export.shape) * export.item_bits // 8
    span = Span(export.address, size, (array, export.capsule), export.writable)
    return _order(span, export.stream, waits)


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))
_PyBuffer = ctypes.c_void_p * 11  # room for a Py_buffer, whose first field is the address


def _of_buffer(buffer: Any) -> Span:
    try:
        view = memoryview(buffer)
    except TypeError:
        raise TypeError(
            f"a {type(buffer).__name__} is not a buffer: pass a tensor, an array, or an object "
            "with DLPack, __cuda_array_interface__ or the buffer protocol"
        ) from None
    if view.format.endswith("O"):
        raise _refuse("the buffer holds Python objects, not plain bytes")
    _check_contiguous(view.shape or (), view.strides, view.itemsize)
    raw = _PyBuffer()
    _get_buffer(view, raw, 0)
    address = raw[0] or 0
    _release_buffer(raw)
    return Span(address, view.nbytes, view, not view.readonly)


def _of_bytes(data: bytes) -> Span:
    address = ctypes.c_size_t.from_buffer(ctypes.c_char_p(data)).value
    return Span(address, len(data), data, writable=False)


def is_array_of(module: str, kind: str, value: object) -> bool:
    """isinstance(), without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _describe(buffer: Any, waits: _Waits) -> Span:
    if isinstance(buffer, Span):
        return buffer
    if type(buffer) is bytes:  # a save has one between every two tensors
        return _of_bytes(buffer)
    if is_array_of("torch", "Tensor", buffer):
        return _of_tensor(buffer, waits)
    if is_array_of("numpy", "ndarray", buffer):
        return _of_numpy(buffer)
    if is_array_of("cupy", "ndarray", buffer):
        return _of_cupy(buffer, waits)
    if interface := getattr(buffer, "__cuda_array_interface__", None):
        return _of_cuda_interface(buffer, interface, waits)
    if hasattr(buffer, "__dlpack__"):
        return _of_dlpack(buffer, waits)
    return _of_buffer(buffer)


def _mark_changed(buffer: Any) -> None:
    """So that autograd refuses a backward pass that needs the old values."""
    if is_array_of("torch", "Tensor", buffer) and not buffer.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(buffer)


def borrow(buffers: Sequence[object], *, writable: bool) -> list[Span]:
    """Checks every buffer, then waits for the work on this thread's streams that may use them."""
    waits: _Waits = {}
    spans = [_describe(buffer, waits) for buffer in buffers]
    if writable:
        if not all(span.writable for span in spans):
            raise _refuse("the destination is read-only; read into a writable copy")
        for buffer in buffers:
            if not isinstance(buffer, Span):
                _mark_changed(buffer)
    for wait in waits.values():
        wait()
    return spans


def _leading_gpu(buffers: Sequence[Any]) -> Any:
    """The device of the first GPU buffer, if that is known to be a PyTorch tensor."""
    for buffer in buffers:
        if is_array_of("torch", "Tensor", buffer):
            if buffer.is_cuda and buffer.numel():
                return buffer.device
        elif not isinstance(buffer, bytes | bytearray | memoryview):
            break
    return None


def borrow_on_stream(buffers: Sequence[object]) -> tuple[list[Span], int | None]:
    """As borrow() for reading, but may give the first GPU buffer's stream, and not wait for it."""
    waits: _Waits = {}
    spans = [_describe(buffer, waits) for buffer in buffers]
    stream = None
    if (device := _leading_gpu(buffers)) is not None:
        cuda = sys.modules["torch"].cuda
        stream = cuda.current_stream(device).cuda_stream
        del waits["torch", device]
        if cuda.current_device() == device.index:
            waits.pop(("torch", None), None)
    for wait in waits.values():
        wait()
    return spans, stream


@contextlib.contextmanager
def registered(buffer: T) -> Iterator[T]:
    """Registers a buffer for the length of a `with` block, which makes repeated use faster."""
    (span,) = borrow([buffer], writable=False)
    with contextlib.ExitStack() as stack:
        if span.size:
            call("buffer_register", span.address, span.size, 0)
            stack.callback(in_this_process(call), "buffer_unregister", span.address)
        yield buffer


def host_buffer(size: int) -> memoryview:
    """Host memory that the daemon can fill, pinned if a GPU is in use. It starts undefined.

    It is freed with the last view or array made of it, and a forked child must not touch it.
    """
    if not 0 < size < 1 << 63:
        raise OSError(errno.EINVAL, f"cannot allocate {size} bytes")
    address = ctypes.c_void_p()
    call("host_alloc", size, 0, ctypes.byref(address))
    memory = (ctypes.c_ubyte * size).from_address(address.value or 0)
    on_collection(memory, in_this_process(function("host_free")), address)
    return memoryview(memory).cast("B")


def in_this_process(release: Callable[..., object]) -> Callable[..., object]:
    """For what a forked child does not inherit: it may have memory of its own at that address."""
    pid = os.getpid()
    return lambda *args: pid == os.getpid() and release(*args)


def on_collection(
    owner: object, release: Callable[..., object], *args: object
) -> "weakref.finalize[..., object]":
    """Calls `release` once: when the result is called, or else when `owner` is collected.

    Not at exit, when other threads and exit handlers may still be using what it releases.
    """
    finalizer = weakref.finalize(owner, release, *args)
    finalizer.atexit = False
    return finalizer
