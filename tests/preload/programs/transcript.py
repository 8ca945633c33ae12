"""Runs cases, and prints as JSON all that a program could tell of each one's result.

Usage: python CASES.py DEVICE DIRECTORY

Under `gpuiofs run` it also checks that the hooks gave each case the outcome that it names.
"""

import contextlib
import hashlib
import json
import os
import sys
import warnings

import numpy
import torch

DEVICE = sys.argv[1]
HOOKED = "_gpuiofs_hooks" in sys.modules
_results, _outcomes = {}, set()


def random(*shape, dtype=torch.uint8):
    size = torch.Size(shape).numel() * dtype.itemsize
    data = torch.randint(2 if dtype == torch.bool else 256, (size,), dtype=torch.uint8)
    return data.view(dtype).reshape(shape) if size else torch.empty(shape, dtype=dtype)


def digest(storage):
    if storage.device.type == "meta" or not storage.nbytes():
        return storage.nbytes()
    data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return hashlib.sha1(data.cpu().numpy()).hexdigest()


def describe(value, storages):
    """Storages are numbered as they appear, which shows those that are shared."""
    if isinstance(value, dict):
        facts = [(key, describe(each, storages)) for key, each in value.items()]
    elif isinstance(value, list | tuple):
        facts = [describe(each, storages) for each in value]
    elif isinstance(value, torch.nn.Module):
        facts = describe(value.state_dict(), storages)
    elif isinstance(value, torch.Tensor) and value.is_sparse:
        facts = describe([value._indices(), value._values()], storages)
    elif isinstance(value, torch.Tensor):
        layout = value.dtype, value.shape, value.stride(), value.storage_offset()
        flags = value.requires_grad, value.is_inference()
        facts = [repr((*layout, *flags)), describe(value.untyped_storage(), storages)]
    elif isinstance(value, torch.UntypedStorage):
        number = storages.setdefault(value._cdata, len(storages))
        facts = [number, str(value.device), value.is_cuda and value.resizable(), digest(value)]
    elif isinstance(value, numpy.ndarray):
        layout = value.dtype, value.shape, value.strides, value.flags.writeable
        facts = [repr(layout), hashlib.sha1(value.tobytes()).hexdigest()]
    else:
        facts = repr(value)
    return [type(value).__name__, facts]


def case(name, outcome, work, *args, **options):
    """`outcome` is what the hooks count, or None for nothing."""
    assert name not in _results, name
    _outcomes.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = work(*args, **options)
        except Exception as error:
            result = error
    said = [f"{each.filename}:{each.lineno}: {each.message!r}" for each in caught]
    _results[name] = {"result": describe(result, {}), "warnings": said}
    if HOOKED and _outcomes != {outcome} - {None}:
        _results[name]["unexpected outcomes"] = sorted(_outcomes)
    # A case that failed by mistake would be alike in both runs.
    if isinstance(result, Exception) != name.startswith("fails"):
        _results[name]["unexpected result"] = HOOKED


@contextlib.contextmanager
def recording():
    os.chdir(sys.argv[2])
    torch.manual_seed(0)
    if HOOKED:
        from _gpuiofs_hooks import outcome

        outcome._counter = lambda: lambda name, _: _outcomes.add(name.decode())
    yield
    json.dump([HOOKED, _results], sys.stdout)
