"""Batches as tensors, and the example that trains on them."""

import contextlib
import ctypes
import re
import runpy
import sys
import threading
from types import SimpleNamespace

import gpuiofs
import numpy
import pytest
import torch
from gpuiofs import BatchLoader, Records, TarShards, _torch
from gpuiofs._loader import torch_allocator
from gpuiofs.safetensors import _pytorch, safe_open, save_file
from harness.forked import Forked
from harness.library import random_bytes
from harness.mount import REPO
from python._datasets import write_megatron, write_tar

pytestmark = pytest.mark.usefixtures("user_cache")

TOKENS = numpy.arange(600 * 33, dtype="i4").reshape(600, 33)


@pytest.fixture
def windows(directory):
    for number, part in enumerate(numpy.split(TOKENS, [250])):
        numpy.save(directory / f"{number}.npy", part.ravel())
    return Records(directory, torch.int32, window=33)


def check_windows(batches):
    assert sorted(index for batch in batches for index in batch.indices) == list(range(600))
    for batch in batches:
        assert batch.data.dtype == torch.int32
        assert batch.data.tolist() == TOKENS[batch.indices].tolist()


def check_sharing(directory, device):
    values = numpy.arange(1 << 21, dtype="f4")
    values.tofile(directory / "values.bin")
    # The items of a batch, and how many such batches share a storage.
    for items, sharing in ((1024, 16), (1025, 1), (100_000, 5), (300_000, 1)):
        source = Records(directory / "values.bin", "f4", window=items)
        with torch.inference_mode():
            batches = [batch.data for batch in BatchLoader(source, 1, device=device)]
        assert max(each.untyped_storage().nbytes() for each in batches) == sharing * items * 4
        assert not any(each.data_ptr() % 16 for each in batches)
        weight = torch.ones(items, device=device, requires_grad=True)
        loss = (batches[0] * weight).sum()
        batches[1].neg_()
        loss.backward()
        batches[1].neg_()
        assert torch.equal(weight.grad, batches[0][0])
        batches[2].mul_(weight)
        found = torch.cat(batches).detach().cpu().numpy().ravel()
        assert numpy.array_equal(found, values[: len(source) * items])


def check_uneven(directory, load):
    write_megatron(directory / "corpus", [[[1, 2, 3]], [], [[4]], [[5, 6]]], "<i4")
    batches = load(Records(directory / "corpus"), 3, sample_size=3)
    assert [b.data.tolist() for b in batches] == [[[1, 2, 3], [0, 0, 0], [4, 0, 0]], [[5, 6, 0]]]
    sizes = [900_000, 800_000, 700_000, 0, 1, 2, 1_000_000, 999_999, 999_998, *[600_000] * 9]
    members = [(f"{i}", random_bytes(size, i)) for i, size in enumerate(sizes)]
    source = TarShards(write_tar(directory / "a.tar", members))
    for packed in (True, False):
        for batch in load(source, 3, packed=packed):
            rows = (members[i][1].ljust(0 if packed else 1_000_000, b"\0") for i in batch.indices)
            same = batch.data.cpu().numpy().tobytes() == b"".join(rows)
            assert same


def test_batches_are_typed_tensors(directory, windows, device):
    def load(source, size, **options):
        return BatchLoader(source, size, device=device, **options)

    batches = list(load(windows, 64, shuffle=True))
    check_windows(batches)
    on_host = [batch.data for batch in batches if batch.data.is_cpu]
    assert all(data.untyped_storage().nbytes() == data.nbytes for data in on_host)
    check_uneven(directory, load)
    with pytest.raises(TypeError, match="no type >i4"):
        load(Records(directory / "a.tar", ">i4"), 1)


@pytest.mark.gpu
@pytest.mark.allocator
def test_windows_come_out_of_resident_files(directory, windows):
    gpuiofs.warm(directory, "auto")
    check_windows(list(BatchLoader(windows, 64, device="cuda", shuffle=True)))


@pytest.fixture
def stand_in(monkeypatch):
    """Gives CPU tensors the GPU's allocator. Host memory stands in for views too."""
    state = SimpleNamespace(views=[], stream=1, recorded=[])

    def window(view, offset, size, device):
        memory = (ctypes.c_ubyte * size).from_address(view.address + offset)
        return torch.frombuffer(memory, dtype=torch.uint8)

    def allocator(source, pinned):
        return torch_allocator.GpuAllocator(source, torch.device("cpu"), on_mount=True)

    def record_stream(tensor, stream):
        state.recorded.append((tensor.untyped_storage().data_ptr(), stream))

    stream = SimpleNamespace(synchronize=lambda: None)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: state.stream)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: state.stream, False)
    monkeypatch.setattr(torch.Tensor, "record_stream", record_stream)
    monkeypatch.setattr(torch_allocator, "_stream_of", lambda *_: stream)
    monkeypatch.setattr(torch_allocator, "map_resident", lambda *_: state.views)
    monkeypatch.setattr(torch_allocator, "CpuAllocator", allocator)
    monkeypatch.setattr(_torch, "window", window)
    return state


def test_the_gpus_allocator_on_tensors_of_the_cpu(directory, windows, stand_in, monkeypatch):
    def load(source, size, **options):
        return BatchLoader(source, size, device="cpu", **options)

    check_windows(list(load(windows, 64, shuffle=True)))
    check_uneven(directory, load)
    check_sharing(directory, "cpu")

    files = [numpy.fromfile(windows.path(number), "u1") for number in range(2)]
    stand_in.views += (SimpleNamespace(address=each.ctypes.data, size=each.size) for each in files)
    monkeypatch.setattr(gpuiofs._loader.reader.Reader, "_transfer", None)
    check_windows(list(load(windows, 64, shuffle=True)))


def test_a_batch_is_recorded_on_the_stream_that_takes_it(windows, stand_in):
    batches = []
    for number, batch in enumerate(BatchLoader(windows, 4, device="cpu")):
        assert (batch.data.untyped_storage().data_ptr(), stand_in.stream) in stand_in.recorded
        stand_in.stream = 1 + number // 3
        batches.append(batch)
    check_windows(batches)


@pytest.mark.gpu
@pytest.mark.allocator
def test_small_batches_share_memory_within_limits(directory):
    check_sharing(directory, "cuda")


@pytest.mark.gpu
@pytest.mark.allocator
def test_a_dropped_batch_lasts_until_a_slow_stream_has_read_it(directory):
    rows = numpy.frombuffer(random_bytes(96 << 20), "u1").reshape(-1, 4096)
    rows.tofile(directory / "rows.bin")
    loader = BatchLoader(Records(directory / "rows.bin", "u1", 4096), 32, device="cuda")
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    copies = torch.empty((len(loader), 32, 4096), dtype=torch.uint8, device="cuda")
    copies[0].copy_(copies[1])  # the first use of a kernel may wait for all streams
    batches = iter(loader)
    for number, copy in enumerate(copies):
        with torch.cuda.stream(streams[number % 5 == 2]):
            data = next(batches).data
            if number == 2:
                torch.cuda._sleep(1 << 30)
            copy.copy_(data)
    torch.cuda.synchronize()
    assert numpy.array_equal(copies.cpu().numpy().ravel(), rows.ravel())


def test_pinned_batches_feed_torchvisions_decoder(directory, device, recwarn):
    from torchvision.io import decode_jpeg, encode_jpeg

    images = [encode_jpeg(torch.randint(256, (3, 8 + i, 16), dtype=torch.uint8)) for i in range(5)]
    members = [(f"{i}.jpg", image.numpy().tobytes()) for i, image in enumerate(images)]
    source = TarShards(write_tar(directory / "a.tar", members), fields=["jpg"])
    recwarn.clear()
    (batch,) = BatchLoader(source, 8, packed=True, pin_memory=True)
    warned = any("not pinned" in str(each.message) for each in recwarn)
    assert batch["jpg"].data.is_pinned() == torch.cuda.is_available() != warned
    device = "cpu" if torch.version.hip else device
    found, wanted = (decode_jpeg(list(each), device=device) for each in (batch["jpg"], images))
    assert len(found) == 5 and all(map(torch.equal, found, wanted))


def test_offsets_may_be_tensors(directory, device):
    (directory / "data").write_bytes(bytes(range(9)))
    into = torch.zeros(2, 2, dtype=torch.uint8, device=device)
    with gpuiofs.open(directory / "data") as file:
        file.gather(into, torch.tensor([7, 1], device=device), 2)
    assert into.tolist() == [[7, 8], [1, 2]]


def test_a_prefetched_tensor_can_be_taken_after_a_fork(directory, monkeypatch):
    save_file({"a": torch.arange(3)}, directory / "model")
    forked, load = threading.Event(), _pytorch.load

    def held(*args):
        if threading.current_thread() is not threading.main_thread():
            forked.wait()
        return load(*args)

    monkeypatch.setattr(_pytorch, "load", held)
    with safe_open(directory / "model", "pt").prefetch() as loader:
        try:
            assert Forked(lambda: loader.take("a").tolist()).result() == [0, 1, 2]
        finally:
            forked.set()


def test_the_example_learns_and_resumes(directory, device, monkeypatch, capsys):
    numpy.tile(numpy.random.default_rng(0).permutation(50), 40).astype("i2").tofile(directory / "t")

    def losses(*more):
        options = ["--dtype=int16", "--vocabulary=50", "--context=8", f"--device={device}"]
        monkeypatch.setattr(sys, "argv", ["", str(directory / "t"), *options, *more])
        runpy.run_path(str(REPO / "examples/train_tokens.py"), run_name="__main__")
        return list(map(float, re.findall(r"loss (\S+)", capsys.readouterr().out)))

    whole, saving = losses("--steps", "30"), ["--checkpoint", str(directory / "checkpoint")]
    assert len(whole) == 3 and whole[-1] < whole[0] / 2
    resumed = losses("--steps", "15", *saving) + losses("--steps", "30", *saving)
    assert resumed == pytest.approx(whole, abs=2e-4)
