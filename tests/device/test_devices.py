"""Finding runtimes and devices, without disturbing the application."""

import ctypes
import errno
import os
import shutil
from ctypes import byref, c_size_t

import pytest
from device._layer import (
    DEVICE_KIND,
    MIB,
    apart,
    examine,
    fails,
    find,
    in_use,
    layer,
    loaded,
    parse,
)
from harness._runtime import attach
from harness.gpu import needs_double


def test_a_device_is_found_by_name_uuid_or_address(runtime):
    for ordinal in range(runtime.device_count):
        name, uuid, pci = f"{runtime.name}:{ordinal}", runtime.uuid(ordinal), runtime.pci(ordinal)
        identity = parse(name).identity
        assert (bytes(identity.uuid), identity.pci.decode()) == (uuid, pci)
        assert find(runtime.name, uuid, "").name == name
        assert find(runtime.name, bytes(16), pci.upper()).name == name


def test_a_missing_device_names_those_there_are(runtime):
    with fails(errno.ENODEV, f"{runtime.name}:{runtime.device_count - 1}"):
        parse(f"{runtime.name}:99")
    with fails(errno.ENODEV, f"{runtime.name}:0"):
        find(runtime.name, b"x" * 16, runtime.pci())


@pytest.mark.parametrize(
    "name", ["", "gpu", "cuda", "cuda:", "cuda:-1", "hip:1x", "hip:" + "9" * 30]
)
def test_a_bad_name_lists_the_good_ones(name):
    with fails(errno.EINVAL, "auto, host, hip:N or cuda:N"):
        parse(name)


def test_a_device_describes_itself(runtime):
    device, available, total = parse(f"{runtime.name}:0"), c_size_t(), c_size_t()
    facts = device.describe()
    device.capacity(byref(available), byref(total))
    assert facts.model and float(facts.version) >= 5 and not facts.exclusive
    assert os.path.exists(facts.runtime)
    assert 0 < available.value <= total.value <= facts.memory


@needs_double
@pytest.mark.parametrize(
    ("settings", "obstacle"),
    [
        ({}, None),
        ({"read_only_pins": 0}, "does not pin read-only"),
        ({"host_page_tables": 1}, "host's page tables"),
    ],
)
def test_pages_are_pinned_only_where_the_driver_says_so(runtime, settings, obstacle):
    def check(name, obstacle):
        device = parse(name)
        said = device.describe().pin_obstacle
        assert device.identity.pins_pages == (obstacle is None)
        assert obstacle in said.decode() if obstacle else said is None

    runtime.configure(**settings)
    obstacle = "mirrors" if runtime.name == "hip" else obstacle
    apart(check, f"{runtime.name}:1", obstacle, env=runtime.env)


@needs_double
def test_each_of_eight_devices_knows_its_numa_node(runtime):
    def check(name, nodes):
        devices = [parse(f"{name}:{ordinal}").identity for ordinal in range(8)]
        assert [device.numa_node for device in devices] == nodes
        assert len({bytes(device.uuid) for device in devices}) == 8

    nodes = [1, 1, 0, 0, 3, 3, 2, -1]
    runtime.place(nodes, ["0"] * 4)
    apart(check, runtime.name, nodes, env=runtime.env)


@needs_double
def test_a_trace_names_the_current_device(runtime):
    def work(name):
        device, host = parse(name), ctypes.create_string_buffer(MIB)
        device.pin(ctypes.addressof(host), MIB, 0)
        device.put(device.make("alloc", MIB), host)
        device.unpin(ctypes.addressof(host))

    runtime.configure(trace=1)
    trace = runtime.trace(apart(work, f"{runtime.name}:1", env=runtime.env))
    pin, stream, copy, _ = trace
    assert [each.event for each in trace] == ["pin", "stream", "to_device", "unpin"]
    assert {each.device for each in trace} == {1}
    assert (copy.address, copy.size, copy.stream) == (pin.address, pin.size, stream.stream)


@needs_double
def test_ordinals_may_differ_between_processes(runtime):
    def check(name, uuid):
        assert parse("auto").name == find(name, uuid, "").name == f"{name}:0"

    env = {**runtime.env, f"{runtime.name.upper()}_VISIBLE_DEVICES": "1"}
    pid = apart(check, runtime.name, runtime.uuid(1), env=env)
    assert runtime.counters(pid).contexts == 0


@needs_double
def test_a_device_without_a_uuid_is_found_by_address(hip):
    def check(pci):
        assert not any(parse("hip:1").identity.uuid)
        assert find("hip", bytes(16), pci).name == "hip:1"

    hip.configure(uuids=0)
    apart(check, hip.pci(1), env=hip.env)


@needs_double
def test_scopes_nest_and_restore_the_current_device(runtime):
    first, second = parse(f"{runtime.name}:0"), parse(f"{runtime.name}:1")
    runtime.current_device = 1
    with first.entered():
        assert in_use(runtime.name) == first.name
        with second.entered():
            assert runtime.current_device == 1
        assert runtime.current_device == 0
    assert in_use(runtime.name) == second.name
    assert runtime.counters().limits_zeroed == 0


@needs_double
def test_peers_are_devices_of_one_runtime(cuda, hip):
    first, second = parse("cuda:0"), parse("cuda:1")
    assert layer.device_has_peer(first, second)
    assert not layer.device_has_peer(first, first)
    assert not layer.device_has_peer(first, parse("hip:1"))
    assert not layer.device_has_peer(parse("host"), parse("host"))
    cuda.configure(peers=0)
    assert not layer.device_has_peer(first, second)


@needs_double
def test_asking_neither_loads_nor_starts_a_runtime(runtime):
    def check(name, file):
        assert examine(id(name), 8).what == "plain" and not in_use(name)
        assert not loaded("libcuda") and not loaded("libamdhip64")
        ctypes.CDLL(file)
        assert examine(id(name), 8).what == "plain" and not in_use(name)
        assert not loaded("counters")
        ptr = attach(name).alloc(64, device=1)
        assert loaded("counters") and examine(ptr, 8).where == f"{name}:1"
        assert in_use(name) == {"cuda": "cuda:1", "hip": "hip:0"}[name]

    apart(check, runtime.name, runtime.library._name, env=runtime.env)


@needs_double
def test_the_applications_copy_of_a_runtime_is_preferred(hip, tmp_path):
    def check(path):
        ctypes.CDLL(path)
        assert parse("hip:0").describe().runtime.decode() == path
        assert loaded("libamdhip64") == [path]

    bundled = tmp_path / "libamdhip64-1a2b3c4d.so"
    shutil.copy(hip.library._name.rpartition(".")[0] + ".6", bundled)
    apart(check, str(bundled), env=hip.env)


@pytest.mark.parametrize(
    ("file", "words"), [("/no/such.so", "No such"), ("libm.so.6", "lacks cuInit")]
)
def test_an_unusable_library_is_named(file, words):
    def check(words):
        with fails(errno.ENODEV, words):
            parse("cuda:0")

    apart(check, words, env={"GPUIOFS_CUDA_LIBRARY": file})


def test_a_forked_child_has_host_memory_only(runtime):
    def check(name):
        ptr = attach(name).alloc(MIB)
        assert examine(ptr, 1).what == "device"
        if not os.fork():
            with fails(errno.ENODEV, "fork"):
                parse(f"{name}:0")
            os._exit(examine(ptr, 1).kind or bool(in_use(name)))
        assert os.wait()[1] == 0

    apart(check, runtime.name, env=runtime.env)


@needs_double
def test_a_guest_makes_small_contexts_and_leaves_exclusive_gpus_alone(cuda):
    def enter():
        layer.device_set_guest()
        parse("cuda:1").make("event_create")

    def refuse():
        layer.device_set_guest()
        assert parse("cuda:1").describe().exclusive
        with fails(errno.EBUSY, "nvidia-smi"):
            parse("cuda:1").make("event_create")

    counters = cuda.counters(apart(enter, env=cuda.env))
    assert (counters.contexts, counters.limits_zeroed) == (1, 3)
    cuda.configure(exclusive=1)
    assert cuda.counters(apart(refuse, env=cuda.env)).contexts == 0


@needs_double
def test_a_failure_to_start_is_tried_again(runtime):
    def check(name):
        with fails(errno.ENODEV, "finds no GPU"):
            parse(f"{name}:0")
        with fails(errno.ENOMEM, "out of memory"):
            parse(f"{name}:0").make("event_create")
        assert parse(f"{name}:0").make("event_create")
        assert layer.device_count(DEVICE_KIND[name]) == 2

    runtime.inject("init")
    runtime.inject("context", code=2)
    apart(check, runtime.name, env=runtime.env)
