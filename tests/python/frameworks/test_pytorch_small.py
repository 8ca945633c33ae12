"""Checkpoints of many small tensors, which load_file() reads in packs."""

import json
import os

import pytest
import safetensors.torch
import torch
from gpuiofs.safetensors import Split, _header, _pack, _pytorch, _reader, load_file, safe_open
from harness import _library as lib

KINDS = [
    ((8, 6), torch.bfloat16),
    ((6, 8), torch.bfloat16),
    ((6, 8), torch.float8_e4m3fn),
    ((3,), torch.uint8),
    ((), torch.float64),
    ((2, 1, 3), torch.complex64),
    ((6,), torch.float32),
    ((), torch.float16),
    ((5,), torch.uint16),
    ((0, 2), torch.int32),
    ((40, 8), torch.float32),
]


def raw(tensor):
    return tensor.cpu().clone().flatten().view(torch.uint8).numpy().tobytes()


def facts(tensors):
    return {name: (t.device, t.dtype, t.shape, raw(t)) for name, t in tensors.items()}


@pytest.fixture
def experts(directory, device, monkeypatch):
    """Random bits, of which some are NaNs. All but the last kind count as small, on any device."""
    monkeypatch.setattr(_pytorch, "_small_size", lambda _: 100)
    monkeypatch.setattr(_pack, "MIN_TOTAL", 0)
    monkeypatch.setattr(_reader, "SCRATCH_SIZE", 500)
    tensors = {}
    for shard in range(2):
        part = {}
        for i, (shape, dtype) in enumerate(KINDS * 20):
            size = torch.Size(shape).numel() * dtype.itemsize
            part[f"{shard}.{i}"] = torch.randint(256, (size,)).byte().view(dtype).view(shape)
        safetensors.torch.save_file(part, directory / f"{shard}.safetensors")
        tensors |= safetensors.torch.load_file(directory / f"{shard}.safetensors", device)
    return tensors


def test_each_has_its_bytes_its_place_and_its_own_storage(directory, device, experts):
    loaded = load_file(directory, device)
    assert facts(loaded) == facts(experts)
    order = (safe_open(directory / f"{i}.safetensors", "pt").offset_keys() for i in range(2))
    assert list(loaded) == [name for names in order for name in names]
    for tensor in loaded.values():
        storage = tensor.untyped_storage()
        assert storage.nbytes() == tensor.nbytes and storage.resizable() and tensor._base is None


def test_types_and_sizes_may_alternate_in_the_file(directory, device, experts):
    expected = {name: tensor for name, tensor in experts.items() if name.startswith("0.")}
    expected["mask"] = torch.tensor([True, False, True], device=device)
    codes = {torch_name: code for code, (_, torch_name) in _header.DTYPES.items()}
    header, data = {}, b""
    for name, tensor in sorted(expected.items()):
        code, offsets = codes[str(tensor.dtype)[6:]], [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": offsets}
        data += raw(tensor)
    text = json.dumps(header).encode()
    (directory / "mixed").write_bytes(len(text).to_bytes(8, "little") + text + data)
    assert facts(load_file(directory / "mixed", device)) == facts(expected)


def test_they_are_sliced_and_converted(directory, device, experts):
    splits = {n: Split(i % 2, 1, 2) for i, n in enumerate(experts) if experts[n].dim() == 2}
    loaded = load_file(directory, device, slices=splits, dtype=torch.float32)
    for name, tensor in experts.items():
        part = tensor.chunk(2, splits[name].dim)[1] if name in splits else tensor
        expected = part.float() if part.is_floating_point() else part
        torch.testing.assert_close(loaded[name], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.allocator
def test_the_daemon_reads_them_and_each_can_be_freed(shared_mount, directory):
    whole = torch.randint(256, (600, 512 << 10), dtype=torch.uint8)
    safetensors.torch.save_file({str(i): t for i, t in enumerate(whole)}, directory / "experts")
    before = lib.stats(shared_mount.path).bytes_read
    with torch.cuda.stream(torch.cuda.Stream()):
        loaded = load_file(directory / "experts", "cuda")
    assert torch.equal(torch.stack([loaded[str(i)] for i in range(600)]).cpu(), whole)
    if "PYTORCH_CUDA_ALLOC_CONF" not in os.environ:
        assert lib.stats(shared_mount.path).bytes_read - before >= whole.nbytes
        held = torch.cuda.memory_allocated()
        del loaded["7"]
        assert held - torch.cuda.memory_allocated() == 512 << 10
