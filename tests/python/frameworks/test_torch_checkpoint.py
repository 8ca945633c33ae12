"""The writer and the reader for torch.distributed.checkpoint, against PyTorch's own."""

import copy
import errno
import io
import os
import pickle
import shutil
import threading
import tracemalloc
import warnings
from unittest import mock

import gpuiofs
import pytest
import torch
import torch.distributed.checkpoint as dcp
from gpuiofs.safetensors import FormatError
from gpuiofs.torch.checkpoint import StorageReader, StorageWriter, _data_file, _directory
from harness import mount as harness
from python.frameworks import _ranks
from torch import nn
from torch.distributed.checkpoint._extension import ExtensionRegistry, StreamTransformExtension
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.distributed is|Detected an existing)")

SAFETENSORS = dcp.filesystem.SerializationFormat.SAFETENSORS


class MakesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path,)


class Schedule:
    def __init__(self, rate):
        self.rate = rate


def state(seed, device="cpu"):
    torch.manual_seed(seed)
    base = torch.randn(600, 500, device=device)
    filters = torch.randn(8, 4, 3, 3, device=device)
    return {
        "model": {
            "whole": base,
            "same shape": torch.randn(600, 500, device=device),
            "same length": torch.randn(500, 600, device=device),
            "transposed": torch.randn(500, 600, device=device).t(),
            "rows": base.clone()[100:200],
            "gaps": base.clone()[::3, 7:],
            "channels last": filters.to(memory_format=torch.channels_last),
            "parameter": nn.Parameter(torch.randn(5, device=device)),
            "empty": torch.empty(0, 3, device=device),
        },
        "types": [torch.randn(9, device=device).to(t) for t in (torch.bfloat16, torch.cdouble)],
        "conjugate": torch.randn(9, dtype=torch.cfloat, device=device).conj(),
        "on the host": torch.tensor(seed),
        "groups": [{"lr": seed / 10, "betas": (0.9, seed), "params": [seed, 1]}],
    }


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def loaded(reader, device="cpu", **options):
    target = state(0, device)
    dcp.load(target, storage_reader=reader, **options)
    return target


def data_files(directory):
    return sorted(path.name for path in directory.glob("*.distcp"))


def failure_of(function, *args, **options):
    with pytest.raises(dcp.CheckpointException) as caught:
        function(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize("way", ["save", "async_save", "non_blocking", "another stager"])
def test_both_readers_read_what_we_save(directory, device, way):
    writer = StorageWriter("elsewhere", non_blocking=way == "non_blocking")
    for seed in (1, 2):
        saved, options = state(seed, device), {"storage_writer": writer, "checkpoint_id": directory}
        if way == "another stager":
            options["async_stager"] = dcp.staging.BlockingAsyncStager()
        if way == "save":
            dcp.save(saved, **options)
        else:
            future = dcp.async_save(saved, **options)
            if way == "non_blocking":
                writer.synchronize_staging()
            saved["model"]["whole"].zero_()
            future.result()
        assert sorted(os.listdir(directory)) == [".metadata", *data_files(directory)[-1:]]
        assert_same(loaded(StorageReader(directory), device), state(seed, device))
        assert_same(loaded(dcp.FileSystemReader(directory), device), state(seed, device))


@pytest.mark.parametrize(
    "options", [{}, {"single_file_per_rank": False}, {"serialization_format": SAFETENSORS}], ids=str
)
def test_we_read_what_pytorch_saves(directory, device, options):
    expected = state(1, device)
    if "serialization_format" in options:  # which holds only contiguous tensors of some types
        expected["model"] = {name: each.contiguous() for name, each in expected["model"].items()}
        del expected["conjugate"], expected["types"][1]
    dcp.save(expected, storage_writer=dcp.FileSystemWriter(directory, **options))
    target = {name: state(0, device)[name] for name in expected}
    target["types"] = target["types"][: len(expected["types"])]
    dcp.load(target, storage_reader=StorageReader(directory, direct=bool(options)))
    assert_same(target, expected)


def test_tensors_are_read_in_one_batch_and_converted_if_need_be(directory, device):
    saved = {str(i): torch.randn(1000, 300, device=device) for i in range(5)}
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(directory))
    for dtype in (torch.float32, torch.float16):
        target = {name: torch.zeros_like(each, dtype=dtype) for name, each in saved.items()}
        dcp.load(target, storage_reader=StorageReader(directory))
        assert gpuiofs.last_report().done == 5 * saved["0"].nbytes
        assert_same(target, {name: each.to(dtype) for name, each in saved.items()})


def test_a_planner_may_lend_one_buffer_for_every_tensor(directory):
    class Lending(dcp.DefaultLoadPlanner):
        buffer = torch.empty(600 * 500 * 4, dtype=torch.uint8)

        def resolve_tensor(self, item):
            target = super().resolve_tensor(item)
            return self.buffer[: target.nbytes].view(target.dtype).view(target.shape)

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).detach().copy_(tensor)

    dcp.save(state(1), storage_writer=StorageWriter(directory))
    assert_same(loaded(StorageReader(directory), planner=Lending()), state(1))


def test_pytorch_reads_the_items_that_it_has_transformed(directory):
    class Reversed(StreamTransformExtension):
        registry_name = staticmethod(lambda: "reversed")
        from_descriptor = staticmethod(lambda _: Reversed())

        def get_descriptor(self):
            return "reversed/1"

        def transform_to(self, output):
            class Writer(io.BytesIO):
                def close(self):
                    if not self.closed:
                        output.write(self.getvalue()[::-1])
                    super().close()

            return Writer()

        def transform_from(self, source):
            return io.BytesIO(source.read()[::-1])

    dcp.save(state(1), storage_writer=dcp.FileSystemWriter(directory, _extensions=[Reversed()]))
    reader = StorageReader(directory)
    reader.transforms.extension_registry = ExtensionRegistry()
    reader.transforms.extension_registry.register(Reversed)
    assert_same(loaded(reader), state(1))


class Held(dcp.DefaultSavePlanner):
    """Keeps the save's thread from starting, as a slow rank would."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()

    def set_up_planner(self, state_dict, storage_meta=None, is_coordinator=False):
        self.gate.wait()
        super().set_up_planner(state_dict, storage_meta, is_coordinator)


def test_a_forward_pass_does_not_reach_a_non_blocking_save(directory, device):
    model = nn.Sequential(nn.Linear(1024, 1024), nn.BatchNorm1d(1024)).to(device)
    live = {"model": model.state_dict(), "seen": [1], "schedule": Schedule(1)}
    live["pair"] = model[1].running_mean, model[1].running_var
    expected, planner = copy.deepcopy(live), Held()
    writer = StorageWriter(directory, non_blocking=True)
    future = dcp.async_save(live, storage_writer=writer, planner=planner)
    model(torch.randn(8, 1024, device=device)).sum().backward()
    live["seen"].append(2)
    live["schedule"].rate = 2
    planner.gate.set()
    future.result()
    dcp.load(live, storage_reader=dcp.FileSystemReader(directory))
    assert live.pop("schedule").rate == expected.pop("schedule").rate
    assert_same(live, expected)


def test_a_step_that_does_not_wait_for_the_copy_leaves_the_old_checkpoint(directory, device):
    dcp.save(state(1, device), storage_writer=StorageWriter(directory))
    before, live, planner = sorted(os.listdir(directory)), state(2, device), Held()
    writer = StorageWriter(directory, non_blocking=True)
    future = dcp.async_save(live, storage_writer=writer, planner=planner)
    live["model"]["whole"].add_(1)
    planner.gate.set()
    writer.synchronize_staging()
    assert "shape [600, 500] changed" in failure_of(future.result)
    assert sorted(os.listdir(directory)) == before
    assert_same(loaded(StorageReader(directory), device), state(1, device))


def test_a_change_after_an_interrupted_async_save_leaves_the_old_checkpoint(directory):
    dcp.save(state(1), storage_writer=StorageWriter(directory))
    live, writer, planner = state(2), StorageWriter(directory), Held()
    interrupt = mock.patch.object(writer, "synchronize_staging", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        dcp.async_save(live, storage_writer=writer, planner=planner)
    live["model"]["whole"].add_(1)
    planner.gate.set()
    writer.synchronize_staging()
    harness.gpuiofs("sync", directory, check=False)
    assert_same(loaded(StorageReader(directory)), state(1))


@pytest.mark.gpu
@pytest.mark.allocator
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_save_follows_the_work_on_the_trainers_stream(directory, non_blocking):
    live = {str(size): torch.zeros(size, device="cuda") for size in (10, 8 << 20)}
    writer = StorageWriter(directory, non_blocking=non_blocking)
    dcp.save(live, storage_writer=writer)  # so that no start-up hides a missing wait
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        torch._foreach_add_(list(live.values()), 1)
        dcp.async_save(live, storage_writer=writer).result()
    target = {name: torch.zeros(each.shape) for name, each in live.items()}
    dcp.load(target, storage_reader=dcp.FileSystemReader(directory))
    assert all(tensor.eq(1).all() for tensor in target.values())


def test_a_writer_process_needs_another_stager(directory, monkeypatch):
    def send_to_process(*, storage_writer, **_):
        return pickle.dumps(storage_writer)

    module = dcp._async_process_executor
    executor = module._ProcessBasedAsyncCheckpointExecutor
    monkeypatch.setattr(module, "_ProcessGroupInitInfo", lambda _: None)
    monkeypatch.setattr(executor, "_execute_save_impl", staticmethod(send_to_process))
    options = {"async_checkpointer_type": AsyncCheckpointerType.PROCESS}
    options["storage_writer"] = StorageWriter(directory)
    with pytest.raises(TypeError, match="an async_stager"):
        dcp.async_save({"a": torch.ones(3)}, **options).result()
    stager = dcp.staging.BlockingAsyncStager()
    pickled = dcp.async_save({"a": torch.ones(3)}, async_stager=stager, **options).result()
    dcp.save(state(1), storage_writer=pickle.loads(pickled))
    assert_same(loaded(StorageReader(directory)), state(1))


def test_a_writer_is_of_use_after_async_save_has_refused_its_arguments(directory):
    writer, process = StorageWriter(directory), AsyncCheckpointerType.PROCESS
    with pytest.raises(ValueError, match="process group"):
        dcp.async_save(state(1), storage_writer=writer, async_checkpointer_type=process)
    dcp.async_save(state(2), storage_writer=writer).result()
    assert_same(loaded(StorageReader(directory)), state(2))


def test_a_save_removes_only_superseded_data_files(directory):
    dcp.save(state(1), storage_writer=dcp.FileSystemWriter(directory, thread_count=2))
    later, mine = directory / f"__1_{1 << 63}.distcp", directory / "notes.distcp"
    later.touch()
    mine.touch()
    dcp.save(state(2), storage_writer=StorageWriter(directory))
    assert data_files(directory)[1:] == [later.name, mine.name]
    assert_same(loaded(StorageReader(directory)), state(2))


@pytest.mark.parametrize("suffix", [".distcp", ".metadata"])
def test_a_failed_write_leaves_the_old_checkpoint_and_nothing_else(directory, suffix):
    dcp.save(state(1), storage_writer=StorageWriter(directory))
    before = sorted(os.listdir(directory))
    with _ranks.gated(0, suffix):
        message = failure_of(dcp.save, state(2), storage_writer=StorageWriter(directory))
    assert "it follows gate" in message
    harness.gpuiofs("sync", directory, check=False)
    assert sorted(os.listdir(directory)) == before
    assert_same(loaded(StorageReader(directory)), state(1))


@pytest.mark.parametrize("number", [errno.ENOTCONN, errno.EIO])
def test_the_files_of_a_save_that_may_yet_land_stay(tmp_path, number):
    names = ["__0_5.distcp", "__1_5.distcp"]
    landed = names[:1] if number == errno.ENOTCONN else names
    for name in landed:
        (tmp_path / name).touch()
    _directory.remove_failed(tmp_path, None, names, OSError(number, "", f"/other/node/{names[1]}"))
    assert data_files(tmp_path) == landed


def test_a_tensor_without_values_is_refused(directory):
    live, writer = {"a": torch.empty(3, device="meta")}, StorageWriter(directory)
    assert "'a' is on the meta device" in failure_of(dcp.save, live, storage_writer=writer)
    assert not os.listdir(directory)


def rewrite_metadata(directory, change):
    metadata = pickle.loads((directory / ".metadata").read_bytes())
    change(metadata)
    (directory / ".metadata").write_bytes(pickle.dumps(metadata))


@pytest.mark.parametrize("where", ["metadata", "item"])
def test_a_checkpoint_runs_no_code_unless_it_is_trusted(directory, tmp_path, where):
    payload = MakesDirectory(tmp_path / "ran")
    dcp.save({"a": payload if where == "item" else 1}, storage_writer=StorageWriter(directory))
    if where == "metadata":
        rewrite_metadata(directory, lambda metadata: setattr(metadata, "planner_data", payload))
    for reader in (StorageReader(directory), StorageReader(directory, weights_only=None)):
        message = failure_of(dcp.load, {"a": 0}, storage_reader=reader)
        assert "os.makedirs" in message and str(directory) in message
    assert not (tmp_path / "ran").exists()
    dcp.load({"a": 0}, storage_reader=StorageReader(directory, weights_only=False))
    assert (tmp_path / "ran").exists()


def test_safe_globals_are_allowed(directory):
    dcp.save({"a": Schedule(1)}, storage_writer=StorageWriter(directory))
    rewrite_metadata(directory, lambda metadata: setattr(metadata, "planner_data", Schedule(2)))
    target = {"a": None}
    with torch.serialization.safe_globals([Schedule]):
        dcp.load(target, storage_reader=StorageReader(directory))
    assert target["a"].rate == 1


def test_metadata_cannot_change_pytorchs_classes(directory):
    name = b"ctorch.distributed.checkpoint.metadata\nMetadata\n"
    attributes = pickle.dumps((None, {"changed": 1}), 2)[2:-1]
    (directory / ".metadata").write_bytes(b"\x80\x02" + name + attributes + pickle.BUILD + b".")
    with pytest.raises(FormatError, match="not the metadata"):
        StorageReader(directory).read_metadata()
    assert not hasattr(dcp.Metadata, "changed")


@pytest.mark.parametrize(
    "instruction",
    [
        pytest.param(pickle.LONG_BINPUT + (1 << 22).to_bytes(4, "little"), id="memo"),
        pytest.param(pickle.PUT + b"%d\n" % (1 << 22), id="memo as text"),
        pytest.param(pickle.BYTEARRAY8 + (1 << 60).to_bytes(8, "little"), id="bytearray"),
        pytest.param(pickle.BINBYTES + (1 << 26).to_bytes(4, "little"), id="bytes"),
        pytest.param(pickle.FRAME + (1 << 26).to_bytes(8, "little"), id="frame"),
    ],
)
def test_a_damaged_number_in_the_metadata_takes_no_memory(tmp_path, capfd, instruction):
    (tmp_path / ".metadata").write_bytes(b"\x80\x05N" + instruction + b".")
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=r"damaged .*the pickle"):
            StorageReader(tmp_path).read_metadata()
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()
    assert not capfd.readouterr().err


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_metadata_of_any_protocol_is_read(tmp_path, protocol):
    save_twins(tmp_path)
    path = tmp_path / ".metadata"
    path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()), protocol))
    assert load_twins(tmp_path) == [{1}, {2}]


def test_a_damaged_checkpoint_names_the_file_and_the_cause(tmp_path):
    dcp.save(state(1), storage_writer=StorageWriter(tmp_path / "good"))
    (name,), bad = data_files(tmp_path / "good"), tmp_path / "bad"

    def leave_the_directory(metadata):
        for info in metadata.storage_data.values():
            info.relative_path = f"../good/{name}"

    def swap_two(metadata):
        infos = metadata.storage_data
        first, second = (key for key in infos if key.fqn in ("model.whole", "model.same length"))
        infos[first], infos[second] = infos[second], infos[first]

    def lose_a_field(metadata):
        del metadata.state_dict_metadata["model.whole"].chunks[0].offsets

    def lose_the_places(metadata):
        metadata.storage_data.clear()

    for damage, file, cause in (
        (lambda: rewrite_metadata(bad, lose_a_field), ".metadata", "lacks a field"),
        (lambda: rewrite_metadata(bad, lose_the_places), "", "not where it lies"),
        (lambda: os.unlink(bad / ".metadata"), ".metadata", "No such file"),
        (lambda: os.truncate(bad / ".metadata", 500), ".metadata", "truncated"),
        (lambda: rewrite_metadata(bad, leave_the_directory), ".metadata", "outside"),
        (lambda: rewrite_metadata(bad, swap_two), name, "contradicts"),
        (lambda: os.unlink(bad / name), name, "No such file"),
        (lambda: os.truncate(bad / name, 1 << 20), name, "truncated"),
        (lambda: (bad / name).write_bytes(bytes((bad / name).stat().st_size)), name, "damaged"),
    ):
        shutil.copytree(tmp_path / "good", bad, dirs_exist_ok=True)
        damage()
        last_line = failure_of(loaded, StorageReader(bad)).strip().rpartition("Error: ")[2]
        assert str(bad / file) in last_line and cause in last_line


def test_a_data_file_that_ends_in_zeros_is_not_read(tmp_path):
    """The second item starts as the first does, which spares the reader its archive."""
    twins = {"a": torch.ones(9999), "b": torch.ones(9999)}
    dcp.save(twins, storage_writer=dcp.FileSystemWriter(tmp_path))
    (file,) = tmp_path.glob("*.distcp")
    file.write_bytes(file.read_bytes()[:-9999] + bytes(9999))
    assert "damaged" in failure_of(dcp.load, twins, storage_reader=StorageReader(tmp_path))


def save_twins(directory):
    """Returns the data file. Its two archives differ in their values and their checksums."""
    twins = {"a": torch.full((24,), 1.0), "b": torch.full((24,), 2.0)}
    dcp.save(twins, storage_writer=dcp.FileSystemWriter(directory))
    (file,) = directory.glob("*.distcp")
    return file


def load_twins(directory):
    twins = {"a": torch.zeros(24), "b": torch.zeros(24)}
    dcp.load(twins, storage_reader=StorageReader(directory))
    return [set(each.tolist()) for each in twins.values()]


def test_archives_that_differ_only_in_their_values_are_parsed_once(tmp_path):
    save_twins(tmp_path)
    with mock.patch.object(_data_file, "parse", wraps=_data_file.parse) as parse:
        assert load_twins(tmp_path) == [{1}, {2}]
    assert parse.call_count == 1


@pytest.mark.parametrize("find", [bytes.index, bytes.rindex], ids=["first", "second"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(b"K\x18t", b"K\x19t", id="the storage's length"),
        pytest.param(b"\1\0\0\0000q", b"\1\0\0\0001q", id="the storage's key"),
        pytest.param(b"\0archive/data/0FB", b"\1archive/data/0FB", id="the padding's length"),
        pytest.param(b"archive/byteorderPK", b"archive/byteor\x91erPK", id="the directory"),
    ],
)
def test_damage_around_a_tensor_is_found_in_each_archive(tmp_path, find, old, new):
    file = save_twins(tmp_path)
    data = file.read_bytes()
    at = find(data, old)
    file.write_bytes(data[:at] + new + data[at + len(old) :])
    message = failure_of(load_twins, tmp_path)
    assert "damaged" in message and str(file) in message


@pytest.mark.parametrize("weights_only", [True, False])
def test_an_object_that_the_planner_cannot_unpickle_names_the_file(tmp_path, weights_only):
    dcp.save({"step": 1}, storage_writer=dcp.FileSystemWriter(tmp_path))
    (file,) = tmp_path.glob("*.distcp")
    file.write_bytes(file.read_bytes().replace(b"\x80\x02K\x01.", b"\x80\x0bK\x01."))
    reader = StorageReader(tmp_path, weights_only=weights_only)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol")
        message = failure_of(dcp.load, {"step": 0}, storage_reader=reader)
    assert "'step' is truncated or damaged" in message and str(file) in message


def test_a_checkpoint_that_every_rank_handed_over_outlives_them(make_mount, device):
    first = make_mount()
    mounts = first, make_mount(backing=first.backing)
    paths, store = [mount.path / "checkpoint" for mount in mounts], first.backing / "checkpoint"
    dcp.save(_ranks.whole(1), storage_writer=StorageWriter(paths[0]))

    for seed, ranks, non_blocking in ((2, 4, False), (3, 3, True)):
        previous = set(data_files(store))
        done = _ranks.run(ranks, _ranks.hand_over, paths, seed, device, non_blocking)
        assert done == [False] * ranks and set(data_files(store)) <= previous
        target = _ranks.whole(0)
        dcp.load(target, storage_reader=dcp.FileSystemReader(store))
        assert _ranks.is_equal(target, _ranks.whole(seed - 1))
        older = set(data_files(store))
        assert len(older) == (1, 4)[seed - 2]  # what the last job left over is gone

        (store / "gate").touch()
        for mount in mounts:
            harness.gpuiofs("sync", mount.path)
        (store / "gate").unlink()
        assert len(set(data_files(store)) - older) == ranks
    assert _ranks.run(2, _ranks.load, paths[1], 3, device) == [[True] * 3] * 2


def test_ranks_interchange_checkpoints_with_pytorch(directory):
    assert _ranks.run(3, _ranks.save_in_each_way, directory) == [[4, 4]] * 3
    assert len(data_files(directory / "ours")) == len(data_files(directory / "alone")) == 3
    assert len(data_files(directory / "one item")) == 1
    for name in ("stock", "safetensors", "hugging face", "ours"):
        keys = ("rows", "columns") if name == "hugging face" else _ranks.whole(0)
        target = {key: _ranks.whole(0)[key] for key in keys}
        dcp.load(target, storage_reader=StorageReader(directory / name))
        assert _ranks.is_equal(_ranks.whole(1), target), name


def test_one_ranks_failure_reaches_all_with_its_cause(tmp_path):
    dcp.save(_ranks.whole(1), storage_writer=StorageWriter(tmp_path))
    for planning, beginning, writing, retry in _ranks.run(2, _ranks.fail_in_each_way, tmp_path):
        assert retry == "None"
        assert "no plan" in planning and "File exists" in beginning
        assert "it follows gate" in writing and f"{tmp_path}/__1_" in writing
    target = _ranks.whole(0)
    dcp.load(target, storage_reader=StorageReader(tmp_path))
    assert _ranks.is_equal(target, _ranks.whole(2))
