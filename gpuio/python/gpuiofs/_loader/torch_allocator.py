"""Batches as PyTorch tensors. Importing this module imports PyTorch."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from .. import _torch
from .._file import open
from .._memory import registered
from .._view import View
from .allocator import Allocator, HostAllocator, Request
from .source import Source

# A larger batch is not staged, because importing it costs the engine little beside reading it.
_MAX_STAGED = 256 << 20
# The library copies longer ranges out of a resident file by itself, one at a time.
_MAX_GATHERED = 16 << 10
# Allocating is the largest cost of a small batch, so several share one allocation. These limit
# the memory that a batch holds if the caller keeps it.
_SHARED_SIZE, _SHARED_BATCHES = 2 << 20, 16
_ALIGNMENT = 16  # compiled kernels expect it of their inputs


def dtype_of(source: Source) -> Any:
    # The text of a NumPy type is PyTorch's name for it, unless it has fields or is big-endian.
    dtype = getattr(torch, str(source.dtype), None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(
            f"PyTorch {torch.__version__} has no type {source.dtype}; use NumPy batches"
        )
    return dtype


class CpuAllocator(HostAllocator):
    """Runs none of PyTorch's kernels, whose threads hang in a forked child."""

    def __init__(self, source: Source, pinned: bool) -> None:
        self._dtype, self._pinned = dtype_of(source), pinned

    def _new(self, shape: tuple[int, ...], padded: bool) -> tuple[Any, int, bool]:
        tensor = torch.empty(shape, dtype=self._dtype, device="cpu", pin_memory=self._pinned)
        return tensor, tensor.data_ptr(), False

    def _wrap(self, buffer: Any, shape: tuple[int, ...]) -> Any:
        return torch.frombuffer(buffer, dtype=self._dtype, count=math.prod(shape)).view(shape)

    def _allocate(self, shape: tuple[int, ...], size: int, padded: bool) -> tuple[Any, int, bool]:
        # PyTorch reuses pinned memory itself, and knows when its copies have run.
        return self._new(shape, padded) if self._pinned else super()._allocate(shape, size, padded)


class ResidentFiles:
    """Gathers short samples of one size out of resident files, with one kernel."""

    def __init__(self, views: list[View], size: int, device: Any) -> None:
        import numpy

        self._views, self._device = views, device
        addresses = numpy.array([view.address for view in views])
        self._starts = addresses - addresses.min()
        # This spans all views, and has a row at each byte. Only rows within a view are ever read.
        span = int((self._starts + [view.size for view in views]).max())
        memory = _torch.window(views[addresses.argmin()], 0, span, device)
        self._rows = memory.unfold(0, size, 1)

    def gather(self, request: Request) -> Any:
        rows = self._starts[request.ranges.files] + request.ranges.offsets
        return self._rows[torch.from_numpy(rows).to(self._device)].view(-1)


def map_resident(source: Source, device: Any, cleanup: contextlib.ExitStack) -> list[View]:
    """A shared view of every file, or none. On HIP a view is a copy of the whole file."""
    views = []
    for file in range(0 if torch.version.hip else len(source.paths)):
        try:
            with open(source.path(file)) as opened:
                view = cleanup.enter_context(opened.map(_torch.library_name(device), if_warm=True))
        except OSError:  # the ordinary read reports what else is wrong with the file
            break
        if view.private:
            break
        views.append(view)
    if len(views) == len(source.paths):
        return views
    cleanup.close()
    return []


@functools.cache
def _stream_of(device: Any, pid: int) -> Any:
    """PyTorch reuses freed memory only on the stream that allocated it, so passes share this."""
    return torch.cuda.Stream(device)


def _group(request: Request) -> list[list[int]]:
    """The lengths of the batches in each allocation."""
    lengths, count = request.lengths, 1
    if not math.gcd(*lengths) * request.row_size % _ALIGNMENT:
        fit = _SHARED_SIZE // max(max(lengths) * request.row_size, 1)
        count = min(max(fit, 1), _SHARED_BATCHES)
    return [lengths[at : at + count] for at in range(0, len(lengths), count)]


def _split(block: Any, lengths: list[int]) -> Any:
    """Makes no views in autograd's sense, for which a change to one would be a change to all."""
    if len(lengths) == 1:
        return [block]
    with torch.inference_mode(False):
        return block.unsafe_split_with_sizes(lengths)


class GpuAllocator(Allocator):
    """Works on a stream of its own, so that filling a batch waits for no training step.

    On a mount the daemon would import each new batch. So it fills a registered buffer that each
    thread keeps, and the batches are copied out of that within the GPU.
    """

    def __init__(self, source: Source, device: Any, on_mount: bool) -> None:
        self._dtype, self._device, self._on_mount = dtype_of(source), device, on_mount
        self._stream = _stream_of(device, os.getpid())
        self._cleanup = contextlib.ExitStack()
        self._staging: dict[int, tuple[Any, contextlib.ExitStack]] = {}
        self._consumers: dict[int, Any] = {}
        self._resident = None
        size = source.lengths(0).longest * source.item_size if source.uniform else 0
        views = (
            on_mount and 0 < size < _MAX_GATHERED and map_resident(source, device, self._cleanup)
        )
        if views:
            self._resident = ResidentFiles(views, size, device)

    def _empty(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def _staging_of(self, size: int) -> Any:
        thread = threading.get_ident()
        buffer, registration = self._staging.get(thread, (None, contextlib.ExitStack()))
        if buffer is None or len(buffer) < size:
            registration.close()
            buffer = registration.enter_context(registered(self._empty(size + size // 4)))
            self._staging[thread] = buffer, registration
        return buffer[:size]

    def _read(self, request: Request, memory: Any) -> Any:
        if request.padded:
            memory.zero_()
        self._stream.synchronize()
        request.read([memory.data_ptr()], False)
        return memory

    def fill(self, request: Request) -> Iterator[Any]:
        rows, groups = sum(request.lengths), _group(request)
        size = rows * request.row_size
        staged = self._on_mount and size <= _MAX_STAGED and not self._resident
        # By itself, stream() ends by selecting this thread's GPU 0, which makes a context there.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if self._resident and not request.padded:
                memory = self._resident.gather(request)
            else:
                memory = self._read(
                    request, self._staging_of(size) if staged else self._empty(size)
                )
            blocks = [memory.view(self._dtype).view(rows, *request.row_shape)]
            if staged or len(groups) > 1:
                # One call makes them all, since each call of PyTorch's waits for the GIL again.
                blocks = list(torch.split_with_sizes_copy(blocks[0], list(map(sum, groups))))
            self._stream.synchronize()
        return self._hand_over(blocks, groups)

    def _hand_over(self, blocks: list[Any], groups: list[list[int]]) -> Iterator[Any]:
        """Keeps each block from reuse until the consumer's streams have finished with it."""
        current_stream, index = torch._C._cuda_getCurrentRawStream, self._device.index
        blocks.reverse()
        for lengths in groups:
            block, recorded = blocks.pop(), None
            for batch in _split(block, lengths):
                if (handle := current_stream(index)) != recorded:
                    if handle not in self._consumers:  # making a Stream is slow
                        self._consumers[handle] = torch.cuda.current_stream(self._device)
                    block.record_stream(self._consumers[handle])
                    recorded = handle
                yield batch

    def close(self) -> None:
        for _, registration in self._staging.values():
            registration.close()
        self._cleanup.close()
