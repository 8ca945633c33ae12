"""A checkpoint with more shards than a process usually has descriptors."""

import contextlib
import json
import resource

COUNT, LIMIT = 1100, 1024
LIMITED = ["prlimit", f"--nofile={LIMIT}"]
VALUES = {f"t{i}": [i % 256, i // 256] for i in range(COUNT)}


def write(directory):
    for i, (name, values) in enumerate(VALUES.items()):
        text = json.dumps({name: {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}).encode()
        path = directory / f"model-{i + 1:05}-of-{COUNT:05}.safetensors"
        path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(values))


def values(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


@contextlib.contextmanager
def limited():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
