"""gpuiofs.torch.save() and load(), against PyTorch's own."""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
import zipfile
from functools import partial
from unittest import mock

import gpuiofs
import pytest
import torch
from gpuiofs.safetensors import FormatError, save_file
from gpuiofs.torch import _layout, _pickles, _snapshot, load, save
from harness import mount as harness
from harness.mount import BUILD, REPO
from python.frameworks import _ranks
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.serialization import config

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype|[dD]eprecated)")

LARGE = _snapshot.SMALL  # floats, and so too many to be cloned


class Tagged(torch.Tensor):
    pass


class MakesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path,)


def training_state(device):
    model = nn.Sequential(nn.Linear(300, 400), nn.BatchNorm1d(400), nn.Linear(400, 3)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(8, 300, device=device)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1}


def everything(device, legacy=False):
    base = torch.randn(1000, 700, device=device)
    tagged = base[:3].clone().as_subclass(Tagged)
    tagged.note = "kept"
    state = training_state(device) | {
        "views": [base, base[5:900:2], base.t(), base[0].expand(4, -1)],
        "on the host": torch.arange(100_001, dtype=torch.int16),
        "empty": torch.empty(0, 3, device=device),
        "parameter": nn.Parameter(torch.randn(5, device=device)),
        "conjugate": torch.randn(9, dtype=torch.complex128, device=device).conj(),
        "sparse": [base.relu().to_sparse(), base.relu().to_sparse_csr()],
        "quantized": torch.quantize_per_tensor(base.cpu(), 0.1, 3, torch.qint8),
        "subclass": tagged,
        "others": ({1, 2}, b"bytes", None, 1.5, torch.Size([2]), torch.float16),
        "equal sizes": [torch.full((64,), i, device=device) for i in range(12)],
    }
    scales, zeros = torch.rand(1000) + 0.1, torch.zeros(1000, dtype=torch.int64)
    return state | {
        "channels": torch.quantize_per_channel(base.cpu(), scales, zeros, 0, torch.qint8),
        "wrapper": TwoTensor(base[1].clone(), base[2].clone()),
        "nested": torch.nested.nested_tensor([base[0, :3], base[1, :5]]),
        "eight bits": base.to(torch.float8_e4m3fn),
    } if not legacy else state  # fmt: skip


def described(value, storages):
    """Equal for equal values that share storages alike."""
    if isinstance(value, dict):
        return type(value), {key: described(each, storages) for key, each in value.items()}
    if isinstance(value, list):
        return [described(each, storages) for each in value]
    if isinstance(value, TwoTensor):
        return TwoTensor, described([value.a, value.b], storages)
    if not isinstance(value, torch.Tensor):
        return value
    kind = type(value), value.dtype, value.layout, value.device, value.requires_grad, vars(value)
    if value.is_nested:
        return kind, [each.tolist() for each in value.unbind()]
    if value.layout != torch.strided or value.is_quantized:
        dense = value.dequantize() if value.is_quantized else value.to_dense()
        return kind, dense.cpu().numpy().tobytes()
    storage = value.untyped_storage()
    place = storages.setdefault(storage._cdata, len(storages)), value.storage_offset()
    data = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy().tobytes()
    return kind, place, value.shape, value.stride(), value.is_conj(), data


def assert_same(actual, expected):
    actual, expected = described(actual, {})[1], described(expected, {})[1]
    assert actual.keys() == expected.keys()
    assert not [key for key in expected if actual[key] != expected[key]]


@pytest.fixture(autouse=True)
def safe_classes():
    with torch.serialization.safe_globals([Tagged, TwoTensor, torch._utils._rebuild_nested_tensor]):
        yield


@pytest.fixture
def path(directory):
    return directory / "state.pt"


@contextlib.contextmanager
def slow_copy():
    """Within the block, a save does not learn that its copy has ended."""
    gate, wait_copied = threading.Event(), gpuiofs.Save.wait_copied
    with mock.patch.object(
        gpuiofs.Save, "wait_copied", lambda *args: gate.wait() and wait_copied(*args)
    ):
        try:
            yield
        finally:
            gate.set()


def test_the_package_imports_pytorch_only_on_demand():
    code = "import sys, gpuiofs; from gpuiofs import *; assert 'torch' not in sys.modules"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    with mock.patch.dict(vars(gpuiofs)):
        del gpuiofs.torch
        assert gpuiofs.torch.save is save


@pytest.mark.parametrize("options", [{}, {"wait": False}, {"non_blocking": True}], ids=str)
def test_pytorch_reads_what_we_save(path, device, options):
    state = everything(device)
    with save(state, path, **options) as saving:
        saving.wait()
        assert saving.done()
    assert os.listdir(path.parent) == [path.name]
    assert_same(torch.load(path), state)
    assert_same(torch.load(path, mmap=True), state)
    with config.patch({"load.calculate_storage_offsets": True}):
        assert_same(torch.load(path, mmap=True), state)
    assert_same(load(path), state)


def test_the_file_differs_from_pytorchs_only_in_its_checksums(tmp_path, device):
    state = everything(device)
    with config.patch({"save.compute_crc32": False}):
        save(state, tmp_path / "ours")
        with open(tmp_path / "theirs", "wb") as file:
            torch.save(state, file)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_records_past_four_gibibytes_are_where_pytorch_looks(tmp_path):
    untouched = _layout.bytes_of(torch.UntypedStorage(5 << 30))
    layout = _layout.Layout([untouched, torch.arange(5)])
    with open(tmp_path / "large", "wb") as file:
        for buffer in layout.buffers():
            if len(buffer) == len(untouched):
                file.seek(len(buffer), os.SEEK_CUR)
            else:
                file.write(buffer.numpy() if torch.is_tensor(buffer) else buffer)
    with open(tmp_path / "large", "rb") as file:
        reader = torch._C.PyTorchFileReader(file)
        assert reader.get_record("data/1") == torch.arange(5).numpy().tobytes()


@pytest.mark.parametrize("legacy", [False, True])
def test_we_read_what_pytorch_saves(path, device, legacy):
    state = everything(device, legacy)
    torch.save(state, path, _use_new_zipfile_serialization=not legacy)
    # PyTorch 2.16 reads the older format only without weights_only.
    ours, theirs = (partial(each, path, weights_only=not legacy) for each in (load, torch.load))
    assert_same(ours(), state)
    for place in ("cpu", torch.device("cpu"), {device: "cpu"}):
        assert_same(ours(place), theirs(place))
    torch.save(training_state("cpu"), path, _use_new_zipfile_serialization=not legacy)
    for place in (
        device,
        {"cpu": device},
        lambda storage, _: storage.to(device=torch.device(device)),
    ):
        assert_same(ours(place), theirs(place))
    assert ours("meta")["model"]["0.weight"].is_meta


@pytest.mark.parametrize("legacy", [False, True])
def test_the_storages_are_read_in_one_batch(path, device, legacy):
    state = [torch.randn(LARGE, device=device) for _ in range(5)]
    torch.save(state, path, _use_new_zipfile_serialization=not legacy)
    loaded = load(path, weights_only=not legacy)
    assert gpuiofs.last_report().done == 5 * state[0].nbytes
    assert all(map(torch.equal, loaded, state))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_each_storages_location_is_found_without_unpickling(path, protocol, monkeypatch):
    torch.save(torch.ones(1), path)
    lookalike = path.read_bytes()  # which has a storage "0" from the CPU
    tensors = [torch.ones(size, dtype=torch.uint8) for size in range(1, 400)]
    places = ["cpu" if size % 3 == 0 else f"cuda:{size % 2}" for size in range(1, 400)]
    monkeypatch.setattr(torch.serialization, "location_tag", lambda each: places[len(each) - 1])
    others = lookalike, lookalike.decode("latin-1"), "cpu", "0", 1 << 70, [0.5] * 9999, "é" * 70_000
    torch.save([others, tensors, tensors[0][:1]], path, pickle_protocol=protocol)
    with zipfile.ZipFile(path) as archive:
        found = _pickles.saved_locations(archive.read("state/data.pkl"))
    assert found == {f"data/{key}": place for key, place in enumerate(places)}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("order", ["little", "big"])
def test_we_read_repacked_archives(path, tmp_path, device, compression, order):
    torch.save({"a": torch.arange(1000), "b": torch.arange(7)}, tmp_path / "a")
    with zipfile.ZipFile(tmp_path / "a") as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, order if name.endswith("byteorder") else old.read(name))
    assert_same(load(path, device), torch.load(path, device))


@pytest.mark.parametrize("legacy", [False, True])
def test_a_file_runs_no_code_unless_it_is_trusted(path, tmp_path, legacy, monkeypatch):
    state = [torch.ones(3), MakesDirectory(tmp_path / "ran")]
    torch.save(state, path, _use_new_zipfile_serialization=not legacy)
    with pytest.raises(
        pickle.UnpicklingError, match=r"(?s)state\.pt.*(os\.makedirs|zipfile format)"
    ):
        load(path)
    with pytest.raises(pickle.UnpicklingError):
        load(path, weights_only=None)  # torch.load's default, which wrappers pass on
    with monkeypatch.context() as patch, pytest.raises(pickle.UnpicklingError):
        patch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
        load(path, weights_only=False)
    assert not (tmp_path / "ran").exists()
    assert load(path, weights_only=False)[0].tolist() == [1, 1, 1]
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("legacy", [False, True])
def test_a_truncated_file_is_named(path, legacy):
    torch.save(training_state("cpu"), path, _use_new_zipfile_serialization=not legacy)
    whole = path.read_bytes()
    for size in (0, 3, 20, 100, 1000, 1500, 10_000, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:size])
        with pytest.raises((FormatError, pickle.UnpicklingError), match=r"state\.pt") as caught:
            load(path)
        assert "damaged" in str(caught.value) or "truncated" in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"K\x00K\x07\x85", b"K\x00K\x09\x85"),  # a shape that passes the storage's end
        (b"K\x00K\x07\x85", b"K\x00K\x07N"),  # other arguments
        (b"X\x03\0\0\0cpu", b"\x8a\x06\0\0\0cpu"),  # a number for a location
        (b"K\x07t", b"K\x08t"),  # the storage's length
    ],
)
def test_a_damaged_pickle_is_named(path, old, new):
    torch.save(torch.ones(7), path)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises((FormatError, pickle.UnpicklingError), match=r"state\.pt"):
        load(path)


@pytest.mark.parametrize(("before_name", "bit"), [(4, 1), (38, 0x40)], ids=["offset", "encryption"])
def test_a_record_with_a_damaged_entry_is_not_read(path, before_name, bit):
    torch.save(torch.ones(7), path)
    data = bytearray(path.read_bytes())
    data[data.rindex(b"state/data/0") - before_name] ^= bit
    path.write_bytes(data)
    with pytest.raises(FormatError, match="damaged"):
        load(path)


def test_a_record_outside_the_archives_folder_is_damage(path):
    torch.save(torch.ones(7), path)
    head, _, tail = path.read_bytes().rpartition(b"state/byteorder")
    path.write_bytes(head + b"stale/byteorder" + tail)
    with pytest.raises(FormatError, match="damaged"):
        load(path)


def test_records_that_start_at_one_offset_keep_their_own_sizes(path):
    torch.save([torch.ones(2), torch.arange(9.0)], path)
    data = bytearray(path.read_bytes())
    lengths = data.index(b"state/data/0") - 2  # of the first record's padding
    second = data.index(bytes(torch.arange(9.0).untyped_storage()))
    data[lengths : lengths + 2] = (second - lengths - len(b"..state/data/0")).to_bytes(2, "little")
    path.write_bytes(data)
    for tensors in (load(path), torch.load(path)):
        assert [each.untyped_storage().nbytes() for each in tensors] == [8, 36]
        assert tensors[0].tolist() == [0, 1]


def test_joined_archives_give_what_pytorch_gives(path):
    torch.save(torch.ones(7), path)
    first = path.read_bytes()
    torch.save(torch.zeros(7), path)
    path.write_bytes(first + path.read_bytes())
    assert load(path).tolist() == torch.load(path).tolist()


def test_a_missing_device_or_class_is_not_taken_for_damage(path):
    torch.save(torch.ones(3), path)
    for where in ("cuda:99", "nowhere"):
        with pytest.raises(RuntimeError):
            load(path, where)
    with pytest.raises(TypeError):
        load(path, 0)
    torch.save(os.PathLike, path)
    whole = path.read_bytes()
    for name, error in ((b"os\nPathLost", AttributeError), (b"so\nPathLike", ImportError)):
        path.write_bytes(whole.replace(b"os\nPathLike", name))
        with pytest.raises(error):
            load(path, weights_only=False)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_file_from_a_device_that_is_missing_loads_with_map_location(path, legacy):
    torch.save(torch.ones(3), path, _use_new_zipfile_serialization=not legacy)
    path.write_bytes(path.read_bytes().replace(b"\0cpu", b"\0hpu"))
    with pytest.raises(RuntimeError, match="HPU"):
        load(path)
    assert load(path, {"hpu": "cpu"}).tolist() == [1, 1, 1]


def test_a_legacy_file_that_has_a_storage_twice_is_refused(path):
    tensors = [torch.full((3,), float(value)) for value in range(3)]
    torch.save(tensors, path, _use_new_zipfile_serialization=False)
    first, second, _ = sorted(str(each.untyped_storage()._cdata).encode() for each in tensors)
    path.write_bytes(path.read_bytes().replace(first, second))
    with pytest.raises(FormatError, match=r"one storage twice.*state\.pt"):
        load(path)


def test_an_error_of_the_programs_own_code_is_not_taken_for_damage(path):
    save(torch.ones(3), path)
    with pytest.raises(KeyError):
        load(path, lambda _, location: {}[location])


def test_other_files_are_named_for_what_they_are(path):
    with pytest.raises(FileNotFoundError, match=r"state\.pt"):
        load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FormatError, match="Git LFS pointer"):
        load(path)
    save_file({"a": torch.ones(3)}, path)
    with pytest.raises(FormatError, match="safetensors format"):
        load(path)


def test_a_state_that_cannot_be_pickled_leaves_the_old_file(path):
    save({"step": 1}, path)
    with pytest.raises(TypeError, match="cannot pickle"):
        save([torch.ones(3), threading.Lock()], path)
    assert os.listdir(path.parent) == [path.name] and torch.load(path) == {"step": 1}
    torch.save(torch.ones(3), path)  # skip_data() is off again
    assert load(path).tolist() == [1, 1, 1]


def test_the_tensors_may_change_and_are_let_go_once_the_call_returns(path, device):
    tensor = torch.full((8 * LARGE,), 1.0, device=device)
    gc.disable()
    try:
        with save(tensor, path, wait=False) as saving:
            tensor.fill_(2)
            storage = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
            reference = weakref.ref(tensor)
            del tensor
            assert reference() is None and storage.expired()
            saving.wait()
    finally:
        gc.enable()
    assert torch.load(path).eq(1).all()


def test_a_forward_pass_does_not_reach_a_non_blocking_save(path, device):
    model = nn.Sequential(nn.Linear(1024, 1024), nn.BatchNorm1d(1024)).to(device)
    state = {"model": model.state_dict(), "seen": [1]}
    expected, queued, add = described(state, {}), [], gpuiofs.Save.add
    # The bytes are taken only after the pass, as they would be from a busy GPU.
    with mock.patch.object(gpuiofs.Save, "add", lambda _, buffers: queued.append(buffers)):
        with slow_copy():
            saving = save(state, path, non_blocking=True)
            model(torch.randn(8, 1024, device=device)).sum().backward()
            state["seen"].append(2)
            add(saving, *queued)
            assert not saving.done()
            with pytest.raises(TimeoutError):
                saving.wait_copied(0)
        saving.wait()
    assert described(torch.load(path), {}) == expected != described(state, {})


def test_a_small_tensor_that_the_state_names_twice_may_change(path):
    small = torch.zeros(3)
    with slow_copy():
        saving = save([small, small, torch.ones(LARGE)], path, non_blocking=True)
        small.add_(1)
    saving.wait()
    assert not torch.load(path)[1].any()


@pytest.mark.parametrize("detached", [False, True])
def test_a_step_that_does_not_wait_for_the_copy_leaves_the_old_file(path, device, detached):
    weight = nn.Parameter(torch.ones(LARGE, device=device))
    save({"step": 1}, path)
    with slow_copy():
        saving = save({"weight": weight.detach() if detached else weight}, path, non_blocking=True)
        weight.sum().backward()
        torch.optim.SGD([weight]).step()
    for wait in (saving.wait_copied, saving.wait):
        with pytest.raises(OSError, match=rf"shape \[{LARGE}\] changed.*state\.pt"):
            wait()
    assert saving.done()
    assert os.listdir(path.parent) == [path.name] and torch.load(path) == {"step": 1}


def test_closing_hands_a_non_blocking_save_over_and_abandoning_does_not(path, caplog):
    with slow_copy():
        saving = save({"step": 1}, path, non_blocking=True)
        closing = threading.Thread(target=saving.close)
        closing.start()
    closing.join()
    with slow_copy():
        saving = save({"step": 2}, path, non_blocking=True)
        saving.abandon()
    with pytest.raises(OSError, match="abandoned"):
        saving.wait()
    harness.gpuiofs("sync", path.parent)
    assert os.listdir(path.parent) == [path.name] and torch.load(path) == {"step": 1}
    assert not caplog.records


def test_a_non_blocking_save_outlasts_an_interrupted_wait(path):
    def interrupt(_, frame):
        if frame.f_code.co_filename == threading.__file__:  # inside the wait
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            raise KeyboardInterrupt

    def keep_signalling():
        while not interrupted.wait(0.02):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    interrupted, sender = threading.Event(), threading.Thread(target=keep_signalling)
    previous = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    with slow_copy():
        saving = save({"step": 1}, path, non_blocking=True)
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            signal.signal(signal.SIGUSR1, interrupt)
            saving.wait()
        interrupted.set()
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
        with pytest.raises(TimeoutError):
            saving.wait(0)
    saving.wait()
    assert torch.load(path) == {"step": 1}


def test_the_interpreter_would_stay_for_a_daemon_threads_save(path):
    saves = []
    caller = threading.Thread(target=lambda: saves.append(save(1, path, non_blocking=True)))
    caller.daemon = True
    with slow_copy():
        caller.start()
        caller.join()
        daemons = {each.daemon for each in threading.enumerate() if each.name == "gpuiofs-save"}
    saves[0].wait()
    assert daemons == {False}


def test_saves_to_one_name_land_in_order(path):
    with slow_copy():
        saves = [save({"step": step}, path, non_blocking=True) for step in range(6)]
    save({"step": 6}, path)
    assert all(saving.done() for saving in saves) and torch.load(path) == {"step": 6}


def test_any_other_save_to_that_name_lands_after_them(path):
    (path.parent / "alias").symlink_to(".")
    later = gpuiofs.Save(path.parent / "alias" / path.name, 5)
    later.add([b"later"])
    committer = threading.Thread(target=later.commit, args=(False,))
    with slow_copy():
        earlier = save({"step": 1}, path, non_blocking=True)
        committer.start()
        committer.join(0.2)  # long enough for it to overtake
    committer.join()
    earlier.wait()
    later.wait()
    assert path.read_bytes() == b"later"


def test_only_the_smallest_tensors_are_cloned():
    count = _snapshot.BUDGET // _snapshot.SMALL
    sizes = [_snapshot.SMALL + 1, *[_snapshot.SMALL] * count, 4]
    assert _snapshot.to_clone(sizes) == {*range(1, count), count + 1}


@pytest.mark.gpu
@pytest.mark.allocator
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_save_follows_the_work_on_the_current_stream(path, non_blocking):
    state = [torch.zeros(size, device="cuda") for size in (10, 8 * LARGE)]
    save(state, path)  # so that no start-up hides a missing wait
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        torch._foreach_add_(state, 1)
        save(state, path, non_blocking=non_blocking).wait()
    assert all(tensor.eq(1).all() for tensor in torch.load(path))


def test_the_example_resumes_with_the_same_losses(directory, device):
    argv = REPO / "examples/resume_training.py", directory, device
    (output,) = _ranks.run(1, _ranks.run_script, argv, BUILD / "bin")
    assert "killed by signal 9" in output and "resumed at step 20" in output
    assert "the losses of steps 20 to 29 are the same: True" in output
