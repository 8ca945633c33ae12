"""The loaders that are compared. Each returns tensors that outlive it, in memory that it allocated.

They take the shards' paths, the device, and settings; SWEEPS lists those that are tried.
"""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import gpuiofs
import safetensors.torch

MIB = 1 << 20


def load_gpuiofs(paths, device, reserve=True, batch_mib=None, readers=None, **options):
    from gpuiofs import _torch
    from gpuiofs.safetensors import _reader

    tuning = {
        "BATCH_SIZE": batch_mib * MIB if batch_mib else _reader.BATCH_SIZE,
        "READERS": readers or _reader.READERS,
    }
    with (
        mock.patch.multiple(_reader, **tuning),
        mock.patch.object(_torch, "reserve", _torch.reserve if reserve else lambda *_: None),
    ):
        path = paths[0] if len(paths) == 1 else Path(paths[0]).parent
        return gpuiofs.safetensors.load_file(path, device, **options)


def load_safetensors(paths, device, **options):
    loaded = (safetensors.torch.load_file(path, device, **options) for path in paths)
    return {name: tensor for shard in loaded for name, tensor in shard.items()}


def load_prefetch(paths, device, threads, together):
    """The safetensors library's own fast path, from 0.9 on. `together` shards load at once."""
    tensors = {}
    for first in range(0, len(paths), together):
        with contextlib.ExitStack() as stack:
            files = [
                stack.enter_context(safetensors.safe_open(path, "pt", device))
                for path in paths[first : first + together]
            ]
            for loader in [stack.enter_context(file.prefetch(threads=threads)) for file in files]:
                tensors.update(iter(loader))
    return tensors


def load_fastsafetensors(paths, device, threads=16, bounce_mib=16, block_mib=16384, direct=False):
    from fastsafetensors import SafeTensorsFileLoader

    os.environ["FASTSAFETENSORS_ODIRECT"] = str(int(direct))  # by default it passes the cache by
    loader = SafeTensorsFileLoader(
        None, device, bbuf_size_kb=bounce_mib * 1024, max_threads=threads, nogds=True
    )
    loader.add_filenames({0: paths})
    buffers = loader.copy_files_to_device(max_copy_block_size=block_mib * MIB)
    tensors = {name: buffers.get_tensor(name) for name in loader.get_keys()}
    buffers.close()
    loader.close()
    return tensors


def load_instanttensor(paths, device, backend, chunk_mib=None, **options):
    from instanttensor import Backend, safe_open

    chunk = chunk_mib and chunk_mib * MIB
    with safe_open(
        list(paths), "pt", device, backend=Backend[backend], chunk_size=chunk, **options
    ) as file:
        return dict(file.tensors())


def load_runai(paths, device, **settings):
    from runai_model_streamer import SafetensorsStreamer

    variables = {f"RUNAI_STREAMER_{name.upper()}": str(value) for name, value in settings.items()}
    with mock.patch.dict(os.environ, variables), SafetensorsStreamer() as streamer:
        streamer.stream_files(paths, device=device)
        return {name: tensor.to(device) for name, tensor in streamer.get_tensors()}


def read_disk(paths, device, threads, chunk_mib):
    """Not a loader: direct reads whose bytes go nowhere."""
    size, fds = chunk_mib * MIB, [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in paths]
    chunks = [(fd, at) for fd in fds for at in range(0, os.fstat(fd).st_size, size)]

    def read(first):
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            return sum(os.preadv(fd, [buffer], at) for fd, at in chunks[first::threads])

    with ThreadPoolExecutor(threads) as pool:
        assert sum(pool.map(read, range(threads))) == sum(map(os.path.getsize, paths))
    for fd in fds:
        os.close(fd)


LOADERS = {
    "gpuiofs": load_gpuiofs,
    "safetensors": load_safetensors,
    "prefetch": load_prefetch,
    "fastsafetensors": load_fastsafetensors,
    "instanttensor": load_instanttensor,
    "runai": load_runai,
    "disk": read_disk,
}
MODULES = {
    "prefetch": "safetensors:PrefetchLoader",
    "fastsafetensors": "fastsafetensors",
    "instanttensor": "instanttensor",
    "runai": "runai_model_streamer",
}

SWEEPS = {
    "cached": {
        "prefetch": [
            {"threads": threads, "together": together}
            for threads, together in [(8, 1), (16, 1), (4, 4), (8, 2)]
        ],
        "fastsafetensors": [
            {},
            {"bounce_mib": 64, "block_mib": 256},
            {"bounce_mib": 32, "block_mib": 128, "threads": 12},
            {"bounce_mib": 16, "block_mib": 64},
        ],
        "instanttensor": [
            {"backend": "MMAP"},
            {"backend": "MMAP", "chunk_mib": 8, "concurrency": 15},
            {"backend": "URING_BUFFERED"},
            {"backend": "URING_BUFFERED", "chunk_mib": 4, "io_depth": 24},
        ],
        "runai": [
            {"fs_strategy": "sync_buffered"},
            {"fs_strategy": "sync_buffered", "concurrency": 12, "fs_chunk_bytesize": 8 * MIB},
            {"fs_strategy": "io_uring_buffered"},
        ],
    },
    "uncached": {
        "disk": [{"threads": 4, "chunk_mib": 16}, {"threads": 32, "chunk_mib": 2}],
        "gpuiofs": [{}, {"direct": True}],
        "safetensors": [{}],
        "prefetch": [{"threads": 8, "together": 1}, {"threads": 32, "together": 1}],
        "fastsafetensors": [
            {"bounce_mib": 64, "block_mib": 256, "direct": direct} for direct in (True, False)
        ],
        "instanttensor": [{"backend": "URING", "io_depth": 32}, {"backend": "AIO", "io_depth": 64}],
        "runai": [{}, {"fs_strategy": "sync_buffered"}],
    },
}

# Alternatives to the choices in gpuiofs.safetensors, which no target counts.
VARIANTS = [
    {"reserve": False},
    {"batch_mib": 4096},
    {"readers": 1},
    {"readers": 2},
]
