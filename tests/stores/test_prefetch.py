"""Reading files ahead of programs that know nothing of it."""

import fcntl
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import _library as lib
from harness._library import MIB
from harness.commands import refusal
from harness.forked import ALICE, Forked, errno_of
from harness.library import random_bytes
from harness.mount import BUILD, cached_bytes, wait_until
from stores._rig import BareMapping, put, quiet, sparse

pytestmark = pytest.mark.page_cache

DATA = random_bytes(24 * MIB + 5)
MODEL = "model.safetensors"


def test_an_open_file_is_read_into_the_page_cache_with_many_requests(
    make_store, make_mount, data_path
):
    store = make_store(read=0.02)
    store.put(MODEL, DATA)
    mount = make_mount(data_path, backing=store.path)
    with open(mount.path / MODEL, "rb") as file:
        wait_until(lambda: store.served >= len(DATA), "the file")
        assert len(DATA) - MIB < quiet(mount).bytes_fetched <= len(DATA)
        assert store.control.most_reads_in_flight >= 6
        assert file.read() == DATA
    assert store.served <= 1.05 * len(DATA)


@pytest.mark.parametrize(
    ("option", "wanted"),
    [
        ("defaults", {"a/m.gguf", "pytorch_model-1.bin", "models--o--m/blobs/0f3a"}),
        ("prefetch=none", set()),
        ("prefetch=all", None),
        ("prefetch=tok*:*.gguf", {"tokens.bin", "a/m.gguf", "a/b/tokens.npy"}),
        ('prefetch="/a/*.npy:x,y"', {"a/b/tokens.npy", "x,y"}),
    ],
)
def test_the_option_chooses_the_files(store, make_mount, option, wanted):
    names = {"a/m.gguf", "pytorch_model-1.bin", "models--o--m/blobs/0f3a", "tokens.bin"}
    names |= {"a/b/tokens.npy", "x,y"}
    for name in names:
        store.put(name, DATA[:MIB])
    mount = make_mount(option, backing=store.path)
    fds = [os.open(mount.path / name, os.O_RDONLY) for name in names]
    quiet(mount)
    fetched = {name for name in names if cached_bytes(store.path / name) == MIB}
    list(map(os.close, fds))
    assert fetched == (names if wanted is None else wanted)


@pytest.mark.parametrize(("option", "fetched"), [("defaults", False), ("prefetch=all", True)])
def test_a_local_directory_is_read_ahead_only_on_request(make_mount, option, fetched):
    mount = make_mount(option)
    path = mount.create(MODEL, DATA)
    lib.ioctl_on(path, "evict", flags=1)
    with open(path, "rb"):
        assert bool(quiet(mount).bytes_fetched) == fetched


@pytest.mark.parametrize("flags", [os.O_RDWR, os.O_DIRECT], ids=["writer", "direct"])
def test_writers_and_direct_readers_start_nothing(store, make_mount, flags):
    store.put(MODEL, DATA)
    mount = make_mount(backing=store.path)
    fd = os.open(mount.path / MODEL, flags)
    quiet(mount)
    os.close(fd)
    assert store.served == 0


@pytest.mark.parametrize("limits", ["none", "drops-pages"])
def test_eight_processes_cost_the_store_one_read(make_store, make_mount, limits):
    store = make_store(limits, capacity=2, read=0.02)
    put(store, MODEL, DATA)
    path = make_mount(backing=store.path).path / MODEL

    def load():
        with BareMapping(path) as mapping:
            return mapping.read() == DATA

    loaders = []
    with open(path, "rb"):
        for turn in range(8):
            wait_until(lambda turn=turn: store.served >= turn * 2 * MIB, "the fetch")
            loaders.append(Forked(load))
        assert all([loader.result() for loader in loaders])
    assert store.served <= 1.05 * len(DATA)


def test_readers_that_share_a_descriptor_keep_their_own_locks(make_store, make_mount):
    store = make_store("drops-pages")
    put(store, MODEL, DATA)
    path = make_mount(backing=store.path).path / MODEL
    with open(path, "rb") as first, open(path, "rb") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        assert errno_of(fcntl.flock, second, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(first, fcntl.LOCK_UN)
        fcntl.flock(second, fcntl.LOCK_EX)


def test_readers_see_a_change_at_the_next_open(make_store, make_mount):
    store = make_store("drops-pages")
    put(store, MODEL, DATA)
    path = make_mount(backing=store.path).path / MODEL
    with open(path, "rb") as first:
        assert first.read() == DATA
        store.put(MODEL, DATA[::-1])
        assert path.read_bytes() == DATA[::-1]


def test_the_next_open_sees_a_change_that_the_times_do_not_show(make_store, make_mount):
    store = make_store("drops-pages,whole-times")
    path = make_mount(backing=store.path).path / MODEL
    time.sleep(1 - time.time() % 1)
    store.put(MODEL, b"first")
    with open(path, "rb") as first:
        assert first.read() == b"first"
        store.put(MODEL, b"other")
        assert path.read_bytes() == b"other"


@pytest.mark.parametrize("remove", [os.unlink, lambda path: os.rename(path.with_name("new"), path)])
def test_a_fetch_leaves_no_hidden_name_behind(make_store, make_mount, remove):
    store = make_store("hides-open", capacity=4, read=0.05)
    sparse(store, MODEL, 1024 * MIB)
    store.put("new", b"new")
    mount = make_mount(backing=store.path)
    with open(mount.path / MODEL, "rb"):
        wait_until(lambda: store.served > MIB, "the fetch")
    remove(mount.path / MODEL)
    assert not lib.stats(mount.path).fetches
    wait_until(lambda: len(os.listdir(store.objects)) == 1, "the name to go")


def test_the_engine_does_not_drop_what_was_fetched(make_store, host):
    store = make_store("drops-pages")
    put(store, MODEL, DATA)
    mount = host.remount(backing=store.path)
    file, buffer = host.open(mount.path / MODEL, flags=lib.REQUIRE_DAEMON), host.buffer(len(DATA))
    quiet(mount)
    assert file.read(buffer.ptr, len(DATA)) == len(DATA)
    buffer.expect((0, DATA))
    assert store.served <= 1.05 * len(DATA)


def test_an_object_store_is_read_in_a_few_long_stripes(make_store, host):
    store, size = make_store("drops-pages", read=0.005), 128 * MIB
    sparse(store, MODEL, size)
    sparse(store, "data", size)
    mount, buffer = host.remount(backing=store.path), host.buffer(size)
    for name in (MODEL, "data"):
        store.control.seeks = 0
        assert host.open(mount.path / name).read(buffer.ptr, size) == size
        assert store.control.seeks <= 32  # short stripes would make over a hundred
    buffer.expect((0, bytes(size)))


def test_listing_headers_fetches_no_files(make_store, make_mount):
    """A lister that is held up for a moment is rightly taken for a loader, so the median counts."""
    store, size, costs = make_store(read=0.02), 256 * MIB, []
    mount = make_mount(backing=store.path)
    for i in range(15):
        sparse(store, f"{i}.safetensors", size)
        before = store.served
        with open(mount.path / f"{i}.safetensors", "rb") as file:
            assert file.read(8) == bytes(8)
        quiet(mount)
        costs.append(store.served - before)
    assert statistics.median(costs) < size / 100 and max(costs) < size


def test_fetching_lasts_as_long_as_a_mapping_and_no_longer(make_store, make_mount, data_path):
    store, size = make_store(capacity=2, read=0.02), 4096 * MIB
    sparse(store, MODEL, size)
    mount = make_mount(data_path, backing=store.path)
    with BareMapping(mount.path / MODEL):
        wait_until(lambda: store.served > 16 * MIB, "the fetch")
    quiet(mount)
    assert store.served < size / 8


def test_a_reader_does_not_wait_behind_the_fetch(make_store, make_mount):
    """The store serves in order of arrival, so this counts the requests that went before."""
    store, size = make_store(capacity=4, read=0.02), 16384 * MIB
    sparse(store, MODEL, size)
    with open(make_mount(backing=store.path).path / MODEL, "rb", buffering=0) as file:
        wait_until(lambda: store.served > 100 * MIB, "the depth to settle")
        ahead = []
        for i in range(9):
            before = store.control.requests.read
            assert os.pread(file.fileno(), 8, size - (i + 1) * MIB) == bytes(8)
            ahead.append(store.control.requests.read - before)
    assert sorted(ahead)[4] <= 80  # the greatest depth is 128


def test_the_depth_follows_models_of_stores():
    result = subprocess.run([BUILD / "tests/depth-table"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def mount_in_64_mib(store, make_mount, scratch):
    """Shows the daemon a /proc/meminfo of its own. Returns the path of its mount."""
    (scratch / "meminfo").write_text("MemTotal: 131072 kB\nMemAvailable: 65536 kB\n")
    script = f'mount --bind {scratch}/meminfo /proc/meminfo && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    mount = make_mount(backing=store.path, wrapper=wrapper)
    return f"/proc/{mount.pid}/root{mount.path}"


def test_no_more_is_fetched_than_memory_holds(store, make_mount, scratch):
    for name in "ab":
        sparse(store, f"{name}.pt", 32 * MIB)
    root = mount_in_64_mib(store, make_mount, scratch)
    with open(f"{root}/a.pt", "rb") as first:
        wait_until(lambda: store.served >= 32 * MIB, "the first file")
        with open(f"{root}/b.pt", "rb"):
            wait_until(lambda: store.served >= 48 * MIB, "the room to be used")
            time.sleep(0.3)
            assert store.served < 50 * MIB
            first.close()
            wait_until(lambda: store.served >= 64 * MIB, "the second file to get that room")


def test_a_file_that_hangs_keeps_no_memory_that_it_has_not_filled(make_store, make_mount, scratch):
    store = make_store(capacity=1, read=0.1)
    control = store.control
    sparse(store, "slow.pt", 1024 * MIB)
    sparse(store, "good.pt", 32 * MIB)
    root = mount_in_64_mib(store, make_mount, scratch)
    with open(f"{root}/slow.pt", "rb"):
        wait_until(lambda: store.served > MIB, "the fetch")
        with store.hung("read"):
            wait_until(lambda: 0 < control.hanging == control.reads_in_flight, "all reads to hang")
            store.delay(read=0)
            before, good = store.served, os.open(f"{root}/good.pt", os.O_RDONLY)
            wait_until(lambda: store.served >= before + 32 * MIB, "the healthy file")
            asked_for = store.served + control.hanging * MIB
        time.sleep(0.3)
        # The slow file may finish what it had asked for, and use the 16 MiB that are left.
        assert store.served < asked_for + 18 * MIB
        os.close(good)


def test_a_read_error_ends_the_fetch_and_is_the_readers_too(store, make_mount):
    store.put(MODEL, DATA)
    mount = make_mount(backing=store.path)
    store.control.error.read = 5
    with open(mount.path / MODEL, "rb") as file:
        quiet(mount)
        assert errno_of(file.read) == 5
    store.control.error.read = 0
    assert (mount.path / MODEL).read_bytes() == DATA


def test_a_fetch_leaves_a_user_descriptors_for_files(make_store, make_mount):
    store = make_store(capacity=4, read=0.02)
    for i in range(70):
        sparse(store, f"{i}.pt", 1024 * MIB)
    mount = make_mount(backing=store.path, wrapper=["prlimit", "--nofile=1024"])

    def open_slowly():
        return len([(os.open(mount.path / f"{i}.pt", 0), time.sleep(0.003)) for i in range(70)])

    assert Forked(open_slowly, ALICE).result() == 70


@pytest.mark.parametrize("kind", ["shared", "malloc"], ids=["engine", "local"])
def test_a_transfer_keeps_the_stores_queue_full(make_store, host, kind):
    store = make_store(read=0.2)
    store.put("data", DATA)
    file = host.open(host.remount(backing=store.path).path / "data")
    buffer = host.buffer(len(DATA), kind)
    assert file.read(buffer.ptr, len(DATA)) == len(DATA)
    buffer.expect((0, DATA))
    assert store.control.most_reads_in_flight >= 10


def test_reading_many_files_keeps_the_stores_queue_full(make_store, bench):
    store, size, count = make_store(open=0.01, read=0.25), 10_000, 128
    with ThreadPoolExecutor() as pool:
        pool.map(lambda i: store.put(str(i), DATA[i : i + size]), range(count))
    mount, buffer = bench.remount(backing=store.path), bench.buffer(size * count)
    files = [(str(i), buffer.ptr + i * size, size, 0) for i in range(count)]
    assert lib.read_files(mount.path, files)[0] == count
    buffer.expect(*((i * size, DATA[i : i + size]) for i in range(count)))
    assert store.control.most_reads_in_flight >= 24


@pytest.mark.parametrize("option", ["prefetch", "prefetch=", "prefetch=a::b", "prefetch=a:"])
def test_an_empty_pattern_is_refused(scratch, option):
    assert "prefetch needs auto, none" in refusal("mount", scratch, scratch, "-o", option, status=2)
