"""safe_open(), against the safetensors library's."""

import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import safetensors
import safetensors.numpy
from gpuiofs.safetensors import safe_open

ARRAYS = {
    "grid": numpy.arange(60, dtype="f4").reshape(3, 4, 5),
    "bytes": numpy.arange(7, dtype="u1"),
    "step": numpy.array(9),
    "empty": numpy.ones((0, 3), "f2"),
}


def facts(array):
    return type(array), array.dtype, array.shape, array.tobytes()


def descriptors_of(path):
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return sum(link == str(path) for link in links)


@pytest.fixture
def path(scratch):
    safetensors.numpy.save_file(ARRAYS, scratch / "model.safetensors", {"format": "np"})
    return scratch / "model.safetensors"


@pytest.mark.parametrize(("framework", "backend"), [("np", "mmap"), ("numpy", "pread")])
def test_every_method_answers_as_the_librarys(directory, framework, backend):
    safetensors.numpy.save_file(ARRAYS, directory / "model", {"format": "np"})
    arguments = {"filename": directory / "model", "framework": framework, "backend": backend}
    with safe_open(**arguments) as ours, safetensors.safe_open(**arguments) as theirs:
        ours.metadata().clear()
        for method in ("keys", "offset_keys", "metadata"):
            assert getattr(ours, method)() == getattr(theirs, method)()
        loaded, end = ours.get_tensors(), 0
        assert list(loaded) == theirs.offset_keys()
        for name, array in theirs.get_tensors().items():
            assert facts(ours.get_tensor(name)) == facts(loaded[name]) == facts(array)
            part, other = ours.get_slice(name), theirs.get_slice(name)
            meta = ours.get_tensor_meta(name)
            assert part.get_shape() == meta.shape == other.get_shape()
            assert part.get_dtype() == meta.dtype == other.get_dtype()
            assert meta.data_offsets == (end, end := end + array.nbytes)


def test_indexes_give_what_the_librarys_give(path):
    ours, theirs = safe_open(path, "np"), safetensors.safe_open(path, "np")
    s = numpy.s_
    for index in (..., (), [], 1, numpy.int64(-1), s[1, 2, 3], s[:2], s[..., ::2], s[1:, ..., -2]):
        assert facts(ours.get_slice("grid")[index]) == facts(theirs.get_slice("grid")[index]), index
    assert facts(ours.get_slice("step")[...]) == facts(theirs.get_slice("step")[...])


def test_slices_outlive_the_handle_and_the_file(path):
    file = safe_open(path, "np")
    part = file.get_slice("grid")
    file.__exit__(None, None, None)
    with pytest.raises(ValueError, match="is closed"):
        file.keys()
    assert descriptors_of(path) == 1
    kept = path.rename(path.with_name("kept"))
    safetensors.numpy.save_file({"grid": numpy.zeros(99)}, path)
    assert facts(part[1:]) == facts(ARRAYS["grid"][1:])
    del part
    assert descriptors_of(kept) == 0


def test_threads_share_a_handle(path):
    with safe_open(path, "np") as file, ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: file.get_slice("grid")[i % 3, :, 1:], range(60)))
    assert numpy.array_equal(rows, [*ARRAYS["grid"][..., 1:]] * 20)


@pytest.mark.parametrize(
    ("framework", "module", "function"),
    [("tf", "tensorflow", "convert_to_tensor"), ("flax", "jax.numpy", "array")],
)
def test_other_frameworks_convert_numpys_arrays(path, monkeypatch, framework, module, function):
    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{function: list}))
    assert safe_open(path, framework).get_tensor("bytes") == list(range(7))


def test_wrong_arguments_are_named(path):
    with pytest.raises(ValueError, match="framework 'keras' is invalid"):
        safe_open(path, "keras")
    with pytest.raises(ValueError, match="backend 'gds' is invalid"):
        safe_open(path, "np", backend="gds")
    with pytest.raises(ValueError, match="device 'cuda' is not supported for framework 'np'"):
        safe_open(path, "np", "cuda")
    with pytest.raises(FileNotFoundError):
        safe_open(path.with_name("absent"), "np")
    file = safe_open(path, "np", None)
    for method in (file.get_tensor, file.get_slice, file.get_tensor_meta):
        with pytest.raises(KeyError, match="no tensor 'gird'"):
            method("gird")
    with pytest.raises(IndexError, match=r"'grid'.*3 is out of range"):
        file.get_slice("grid")[3]
