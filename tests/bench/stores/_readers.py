"""The programs that the benchmark times. Each runs in new processes, and verifies its bytes."""

import mmap
import multiprocessing
import os
import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch
from harness.forked import Forked
from safetensors import safe_open
from safetensors.torch import save_file

MIB = 1 << 20
TENSOR = 16 * MIB
SAMPLE = 16 * 1024
TIMEOUT = 3600


def make_model(path, size):
    """Returns the checksums of its tensors, and that of the file."""
    random_bytes = numpy.random.default_rng().bytes
    tensors = {
        f"layers.{i}.weight": torch.frombuffer(bytearray(random_bytes(TENSOR)), dtype=torch.uint8)
        for i in range(size // TENSOR)
    }
    save_file(tensors, path)
    sums = {name: zlib.crc32(tensor.numpy()) for name, tensor in tensors.items()}
    return sums, zlib.crc32(path.read_bytes())


def together(count, work):
    """Runs `work(index, start)` in that many processes, which begin when all have called start."""
    start = multiprocessing.Barrier(count).wait
    return [
        child.result(TIMEOUT)
        for child in [Forked(lambda i=i: work(i, start)) for i in range(count)]
    ]


def load(path, sums, processes=1):
    """Seconds that a stock loader takes to copy each tensor into a parameter."""

    def work(_, start):
        torch.set_num_threads(1)
        parameters = {name: torch.ones(TENSOR, dtype=torch.uint8) for name in sums}
        start()
        began = time.perf_counter()
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                parameters[name].copy_(file.get_tensor(name))
        seconds = time.perf_counter() - began
        start()
        assert sums == {name: zlib.crc32(each.numpy()) for name, each in parameters.items()}
        return seconds

    return max(together(processes, work))


def read_parallel(path, checksum, threads, flags, request):
    """Seconds that threads take, each with a descriptor and one part of the file."""

    def work(*_):
        size = path.stat().st_size
        part = -(-size // threads // request) * request
        memory = mmap.mmap(-1, part * threads, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)

        def read(fd, start):
            for at in range(start, min(start + part, size), request):
                os.preadv(fd, [memoryview(memory)[at : at + request]], at)

        with ThreadPoolExecutor(threads) as pool:
            # The opens come first and are not timed, since each may drop the file's pages.
            fds = list(pool.map(lambda _: os.open(path, flags), range(threads)))
            began = time.perf_counter()
            list(pool.map(read, fds, range(0, size, part)))
            seconds = time.perf_counter() - began
        assert zlib.crc32(memoryview(memory)[:size]) == checksum
        return seconds

    return together(1, work)[0]


def make_samples(directory, count):
    """Returns each name with its checksum."""
    samples = [(f"{directory.name}/{i // 1000}/{i}", os.urandom(SAMPLE)) for i in range(count)]
    for name, data in samples:
        (directory.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (directory.parent / name).write_bytes(data)
    return [(name, zlib.crc32(data)) for name, data in samples]


def epoch(root, samples, workers, limit=TIMEOUT):
    """Files a second, for workers that share the shuffled samples, for at most `limit` seconds."""
    order = random.sample(samples, len(samples))

    def work(index, start):
        start()
        began, count = time.perf_counter(), 0
        for name, checksum in order[index::workers]:
            with open(f"{root}/{name}", "rb", buffering=0) as file:
                assert zlib.crc32(file.read(2 * SAMPLE)) == checksum
            count += 1
            if time.perf_counter() - began > limit:
                break
        return count, time.perf_counter() - began

    counts, seconds = zip(*together(workers, work), strict=True)
    return sum(counts) / max(seconds)
