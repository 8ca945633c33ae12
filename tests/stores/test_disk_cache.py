"""The disk cache: what enters it, what it serves, and what leaves it."""

import errno
import fcntl
import mmap
import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gpuiofs as package
import pytest
from faults._rig import descriptors
from harness import _library as lib
from harness._library import MIB
from harness.commands import refusal, report
from harness.forked import ALICE, NOBODY, errno_of, run_as
from harness.library import fails, random_bytes
from harness.mount import BUILD, as_user, gpuiofs, public_build, wait_until
from harness.store import drop_pages
from stores._rig import BareMapping, await_copies, copies, put, quiet, read_counting, warm

pytestmark = pytest.mark.page_cache

DATA = random_bytes(6 * MIB + 5)
OTHER = DATA[::-1]


@pytest.mark.parametrize("way", ["read", "prefetched", "warmed"])
def test_a_file_is_copied_and_served_from_there_after_a_restart(
    store, cached_mount, data_path, way
):
    name = "model.safetensors" if way == "prefetched" else "data"
    put(store, name, DATA)
    mount = cached_mount(data_path)
    with open(mount.path / name, "rb") as file:
        if way == "read":
            assert file.read() == DATA
        elif way == "warmed":
            warm(mount, name)
        else:
            await_copies(mount, 1)
    await_copies(mount, 1)
    assert store.served <= 1.05 * len(DATA)
    mount.unmount()
    mount.start()
    assert read_counting(store, mount.path / name) == (DATA, 0)
    with BareMapping(mount.path / name) as mapping:
        assert mapping.read() == DATA
    stats = quiet(mount)
    assert (stats.cache_hits, stats.cache_misses, stats.bytes_fetched) == (2, 0, 0)
    assert "disk cache" not in mount.log and os.listdir(store.objects) == [name]


@pytest.mark.parametrize("limits", ["drops-pages", "no-pages"])
def test_a_file_is_copied_from_a_store_that_keeps_no_pages(make_store, make_mount, cache, limits):
    store = make_store(limits)
    mount = make_mount(f"cache_dir={cache}", backing=store.path)
    for count, name in enumerate(["data", "model.pt"], 1):
        put(store, name, DATA)
        assert (mount.path / name).read_bytes() == DATA
        await_copies(mount, count)
        assert read_counting(store, mount.path / name) == (DATA, 0)


def test_a_file_that_is_read_in_part_is_not_copied(store, cached_mount):
    put(store, "data", DATA)
    put(store, "last", b"x")
    mount = cached_mount()
    with open(mount.path / "data", "rb") as file:
        assert file.read(MIB) == DATA[:MIB]
    assert (mount.path / "last").read_bytes() == b"x"
    assert await_copies(mount, 1).cache_bytes < MIB


@pytest.mark.parametrize("name", ["data", "model.pt"])
def test_a_file_that_has_only_just_changed_is_copied_once_it_has_settled(store, cached_mount, name):
    mount = cached_mount()
    (mount.path / name).write_bytes(DATA)
    assert (mount.path / name).read_bytes() == DATA
    await_copies(mount, 1)
    assert read_counting(store, mount.path / name) == (DATA, 0)


def test_a_later_open_gets_the_copy_while_the_first_lasts(store, cached_mount, data_path):
    put(store, "model.pt", DATA)
    mount = cached_mount(data_path)
    with open(mount.path / "model.pt", "rb") as first:
        await_copies(mount, 1)
        assert read_counting(store, mount.path / "model.pt") == (DATA, 0)
        assert os.path.samestat(os.fstat(first.fileno()), (mount.path / "model.pt").stat())
        with open(f"/proc/self/fd/{first.fileno()}", "rb") as again:
            assert first.read() == again.read() == DATA


def test_every_way_to_read_gets_the_copy(store, cached_mount, data_path):
    put(store, "data", DATA)
    put(store, "program", open("/bin/echo", "rb").read())  # noqa: SIM115
    (store.objects / "program").chmod(0o755)
    mount = cached_mount(data_path)
    warm(mount, "data", "program")
    drop_pages(store.path / "data")
    store.control.error.read = errno.EIO
    assert subprocess.check_output([mount.path / "program", "runs"]) == b"runs\n"
    direct, aligned = os.open(mount.path / "data", os.O_DIRECT), mmap.mmap(-1, MIB)
    assert os.preadv(direct, [aligned], MIB) == MIB and aligned[:] == DATA[MIB : 2 * MIB]
    os.close(direct)
    with open(mount.path / "data", "rb") as source, open(mount.path / "new", "wb") as target:
        assert os.copy_file_range(source.fileno(), target.fileno(), MIB) == MIB
        assert os.lseek(source.fileno(), 0, os.SEEK_HOLE) == len(DATA)
    assert (store.objects / "new").read_bytes() == DATA[:MIB]


def keep_times(path, change):
    before = path.stat()
    change(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name("next").write_bytes(OTHER)
    path.with_name("next").rename(path)


CHANGES = {
    "overwritten": lambda path: path.write_bytes(OTHER),
    "grown": lambda path: path.write_bytes(DATA + b"more"),
    "cut": lambda path: os.truncate(path, 5),
    "emptied": lambda path: os.truncate(path, 0),
    "same-mtime": lambda path: keep_times(path, lambda path: path.write_bytes(OTHER)),
    "replaced": lambda path: keep_times(path, replace),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("side", ["server", "mount"])
def test_the_next_open_sees_a_change_while_others_keep_the_copy(
    make_store, make_mount, cache, data_path, side, change
):
    store = make_store("drops-pages")
    put(store, "data", DATA)
    mount = make_mount(f"cache_dir={cache},cache_time=1h,{data_path}", backing=store.path)
    path = mount.path / "data"
    warm(mount, "data")
    with open(path, "rb") as reader, BareMapping(path) as mapping:
        CHANGES[change](store.objects / "data" if side == "server" else path)
        wanted = (store.objects / "data").read_bytes()
        assert side == "server" or path.stat().st_size == len(wanted)
        assert path.read_bytes() == wanted and path.stat().st_size == len(wanted)
        assert reader.read() == mapping.read() == DATA
    quiet(mount)
    assert path.read_bytes() == wanted


def test_stores_through_a_mapping_reach_the_store_and_never_the_copy(
    store, cached_mount, data_path
):
    put(store, "data", DATA)
    mount = cached_mount(data_path)
    path = mount.path / "data"
    warm(mount, "data")
    with open(path, "rb") as reader, open(path, "r+b") as writer:
        with mmap.mmap(writer.fileno(), 0) as view:
            view[:3] = b"new"
            assert path.read_bytes() == b"new" + DATA[3:]
            view[3:6] = b"est"
            assert not quiet(mount).cache_files and path.read_bytes()[:6] == b"newest"
            view.flush()
        assert reader.read() == DATA
    assert (store.objects / "data").read_bytes() == b"newest" + DATA[6:]


def test_swapped_directories_do_not_swap_copies(make_mount, cache):
    mount = make_mount(f"cache_dir={cache},cache_time=0")
    mount.create("a/x", b"first")
    mount.create("b/x", b"other")
    warm(mount, "a", "b")
    for old, new in ["ac", "ba", "cb"]:
        (mount.backing / old).rename(mount.backing / new)
    assert [(mount.path / name).read_bytes() for name in ("a/x", "b/x")] == [b"other", b"first"]


def test_a_writer_and_readers_at_once_meet_no_error_and_no_old_version(store, cached_mount):
    put(store, "data", bytes(8))
    mount = cached_mount()
    path, written = mount.path / "data", [0]

    def read():
        while (least := written[0]) >= 0:
            assert int.from_bytes(path.read_bytes(), "big") >= least

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for version in range(1, 16):
                wait_until(lambda: lib.stats(mount.path).cache_files, "a copy")
                with open(path, "r+b") as file:
                    file.write(version.to_bytes(8, "big"))
                written[0] = version
        finally:
            written[0] = -1
        assert [reader.result() for reader in readers] == [None, None]


def test_a_path_descriptor_follows_a_rename_after_its_node_was_split(store, cached_mount):
    put(store, "data", DATA)
    mount = cached_mount()
    warm(mount, "data")
    handle = os.open(mount.path / "data", os.O_PATH)
    with open(mount.path / "data", "rb"):
        (mount.path / "data").write_bytes(OTHER)
    wait_until(lambda: str(store.path / "data") not in descriptors(mount.pid).values(), "RELEASE")
    (mount.path / "data").rename(mount.path / "moved")
    with open(f"/proc/self/fd/{handle}", "rb") as file:
        assert file.read() == OTHER
    os.close(handle)


def test_locks_are_the_stores(store, cached_mount):
    put(store, "data", DATA)
    mount = cached_mount()
    warm(mount, "data")
    with open(mount.path / "data", "rb") as reader, open(store.objects / "data", "rb") as other:
        fcntl.flock(reader, fcntl.LOCK_SH)
        assert errno_of(fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB) == errno.EAGAIN


def test_a_process_keeps_one_set_of_locks_on_the_copy_and_the_file(store, cached_mount):
    put(store, "data", DATA)
    mount = cached_mount()
    warm(mount, "data")
    with open(mount.path / "data", "rb") as reader:
        fcntl.lockf(reader, fcntl.LOCK_SH)
        with open(mount.path / "data", "r+b") as writer:
            fcntl.lockf(writer, fcntl.LOCK_EX | fcntl.LOCK_NB)

            def try_to_lock():
                with open(mount.path / "data", "rb") as other:
                    return errno_of(fcntl.lockf, other, fcntl.LOCK_SH | fcntl.LOCK_NB)

            assert run_as(ALICE, try_to_lock) == errno.EAGAIN


@pytest.mark.parametrize("lock", [fcntl.lockf, fcntl.flock])
def test_whoever_locks_an_outdated_copy_is_told(store, cached_mount, lock):
    """A database's reader would otherwise miss every later commit, in silence."""
    put(store, "data", DATA)
    mount = cached_mount()
    path = mount.path / "data"
    warm(mount, "data")
    with open(path, "rb") as reader:
        path.chmod(0o640)
        lock(reader, fcntl.LOCK_SH)
        lock(reader, fcntl.LOCK_UN)
        path.write_bytes(OTHER)
        assert errno_of(lock, reader, fcntl.LOCK_SH) == errno.ESTALE
        with open(store.path / "data", "r+b") as other:
            lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with open(path, "rb") as reader:
        lock(reader, fcntl.LOCK_SH)
        assert reader.read() == OTHER


def test_permissions_are_the_stores(store, cached_mount):
    put(store, "data", DATA)
    mount = cached_mount("cache_time=0")
    path = mount.path / "data"
    warm(mount, "data")
    assert run_as(ALICE, path.read_bytes) == DATA
    store.control.error.open = errno.EACCES
    assert errno_of(path.read_bytes) == errno.EACCES
    store.control.error.open = 0
    (store.path / "data").chmod(0o600)
    assert run_as(ALICE, lambda: errno_of(path.read_bytes)) == errno.EACCES


def test_nobody_but_the_daemon_reaches_the_cache(store, cached_mount, cache):
    cache.mkdir()
    cache.chmod(0o1777)
    (cache / "foreign").write_text("stays")
    put(store, "data", DATA)
    warm(cached_mount(), "data")
    (copy,) = copies(cache)
    for path in (copy, cache / "gpuiofs/index"):
        assert run_as(ALICE, lambda path=path: errno_of(path.read_bytes)) == errno.EACCES
    assert run_as(ALICE, lambda: errno_of((cache / "gpuiofs").rename, cache / "x")) == errno.EPERM
    assert (cache / "foreign").read_text() == "stays" and copy.stat().st_mode & 0o777 == 0o400


def test_a_users_own_mount_has_a_cache_too(store, cached_mount, cache):
    cache.mkdir()
    os.chown(cache, NOBODY, NOBODY)
    put(store, "data", b"text" * 100_000)
    mount = cached_mount(user=NOBODY)
    assert mount.run("cat", mount.path / "data") == "text" * 100_000
    wait_until(lambda: copies(cache) and not copies(cache)[0].stat().st_mtime, "the copy")
    mount.unmount()
    mount.start()
    drop_pages(store.path / "data")
    store.control.error.read = errno.EIO
    assert mount.run("cat", mount.path / "data") == "text" * 100_000


def cached_names(store, mount, names):
    """Opens each in turn, and reads nothing, so that no copy is made."""

    def is_hit(name):
        drop_pages(store.path / name)
        before = quiet(mount).cache_hits
        os.close(os.open(mount.path / name, os.O_RDONLY))
        return quiet(mount).cache_hits > before

    return "".join(filter(is_hit, names))


def test_the_least_recently_used_go_first_also_after_a_restart(store, cached_mount, cache):
    for name in "abcde":
        put(store, name, DATA[:MIB])
    mount = cached_mount("cache_size=3.5M")
    for name in "abcad":
        warm(mount, name)
    assert cached_names(store, mount, "dcba") == "dca"
    mount.unmount()
    mount.start()
    warm(mount, "e")
    assert cached_names(store, mount, "abcde") == "ace"
    assert sum(path.stat().st_size for path in cache.rglob("*")) <= 3.5 * MIB

    mount.unmount()
    mount.options += ",cache_size=1.5M"
    mount.start()
    assert cached_names(store, mount, "abcde") == "e"


@pytest.mark.parametrize("use", [lambda path: open(path, "rb"), BareMapping], ids=["open", "map"])  # noqa: SIM115
def test_a_file_in_use_never_goes(store, cached_mount, use):
    for name in "abc":
        put(store, name, DATA[:MIB])
    put(store, "large", DATA[: 2 * MIB])
    mount = cached_mount("cache_size=2.5M")
    warm(mount, "a")
    with use(mount.path / "a"):
        warm(mount, "b")
        warm(mount, "c")
        assert cached_names(store, mount, "abc") == "ac"
        assert "files that are in use fill cache_size" in warm(mount, "large").stderr
        assert cached_names(store, mount, "ac") == "ac"


def test_warm_says_what_does_not_fit(store, cached_mount):
    for name, size in {"a": MIB, "b": MIB, "huge": 4 * MIB, "empty": 0}.items():
        put(store, name, DATA[:size])
    result = warm(cached_mount("cache_size=1.5M"), ".")
    assert re.search(r"huge to the disk cache: it is larger than cache_size", result.stderr)
    assert "could not be copied" in result.stderr


def test_warm_shows_progress_within_a_file(make_store, make_mount, cache):
    store = make_store(capacity=1, read=0.06)
    put(store, "data", DATA)
    mount = make_mount(f"cache_dir={cache}", backing=store.path)
    screen, terminal = pty.openpty()
    command = [BUILD / "bin/gpuiofs", "warm", mount.path]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
    shares = {int(share) for share in re.findall(rb"(\d+)%", os.read(screen, 65536))}
    os.close(screen)
    os.close(terminal)
    assert shares - {0, 100} and output.endswith(b": disk cache, page cache\n")


def test_many_small_files(store, cached_mount):
    files = {f"{i % 7}/{i}": random_bytes(1 + i) for i in range(300)}
    for name, data in files.items():
        store.put(name, data)
    put(store, "empty", b"")
    mount = cached_mount()
    for epoch in range(2):
        before = store.served
        assert all((mount.path / name).read_bytes() == data for name, data in files.items())
        assert bool(store.served - before) == (epoch == 0)
        await_copies(mount, len(files))
        for name in files:
            drop_pages(store.path / name)


def test_evict_empties_it(store, cached_mount, cache, scratch):
    for name in "abcde":
        put(store, name, DATA[:MIB])
    mount = cached_mount()
    warm(mount, ".")
    gpuiofs("evict", mount.path, "--keep-disk")
    gpuiofs("evict", mount.path, "--keep-pages")
    package.evict(mount.path, pages=True)
    assert len(copies(cache)) == 5
    gpuiofs("evict", mount.path / "a")
    package.evict(mount.path / "b", disk=True)
    assert cached_names(store, mount, "abcde") == "cde"

    (store.path / "c").unlink()
    gpuiofs("evict", mount.path, prefix=as_user(ALICE), build=public_build(scratch))
    assert len(copies(cache)) == 1
    gpuiofs("evict", mount.path)
    assert not copies(cache) and quiet(mount).cache_bytes == 0


def test_a_file_that_loses_its_name_leaves_the_cache(store, cached_mount, cache):
    for name in "abc":
        put(store, name, name.encode())
    mount = cached_mount()
    warm(mount, ".")
    (mount.path / "a").unlink()
    (mount.path / "b").rename(mount.path / "c")
    assert not copies(cache) and (mount.path / "c").read_bytes() == b"b"


def test_stats_count_hits_misses_and_bytes(store, cached_mount):
    put(store, "model.pt", DATA)
    mount = cached_mount("cache_size=1G")
    with open(mount.path / "model.pt", "rb"):
        await_copies(mount, 1)
    for _ in range(2):
        assert (mount.path / "model.pt").read_bytes() == DATA
    stats = report("stats", mount.path)
    wanted = {"hits": 2, "misses": 1, "errors": 0, "files": 1, "size": 1 << 30}
    assert {key: stats[f"cache_{key}"] for key in wanted} == wanted
    assert len(DATA) - MIB < stats["bytes_fetched"] <= len(DATA) < stats["cache_bytes"]
    text = gpuiofs("stats", mount.path).stdout
    assert "Disk cache 6.00 MiB of 1.00 GiB in 1 file; 2 hits, 1 miss, 0 errors" in text
    metrics = gpuiofs("stats", mount.path, "--prometheus").stdout
    assert f'gpuiofs_cache_hits_total{{mountpoint="{mount.path}"}} 2\n' in metrics


def test_the_ioctls_name_what_is_wrong(store, cached_mount, make_mount):
    put(store, "folder/data", DATA)
    mount = cached_mount()
    path = mount.path / "folder/data"
    with fails(errno.EINVAL, "flags 0x1"):
        lib.ioctl_on(path, "fetch", flags=1)
    for call in ("fetch", "discard"):
        with fails(errno.EISDIR, "the files in it"):
            lib.ioctl_on(path.parent, call)
    assert run_as(ALICE, lambda: errno_of(lib.ioctl_on, mount.path, "discard")) == errno.EPERM
    with open(path, "r+b"), fails(errno.EBUSY, "open for writing"):
        lib.ioctl_on(path, "fetch")
    with fails(errno.EOPNOTSUPP, "no cache_dir"):
        lib.ioctl_on(make_mount().create("file", b"x"), "fetch")


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("cache_dir", 2, "cache_dir needs a directory"),
        ("cache_dir=c,cache_size=big", 2, "cache_size needs a size"),
        ("cache_dir=c,cache_size=0", 2, "cache_size must be more than 0"),
        ("cache_size=1G", 1, "cache_size needs a cache_dir"),
        ("cache_dir=file", 1, "is not a directory"),
        ("cache_dir=file/c", 1, "Not a directory"),
        ("cache_dir=backing/new/c", 1, "lies in the backing directory"),
        ("cache_dir=link/c", 1, "lies in the mountpoint"),
    ],
)
def test_bad_options_are_named(scratch, options, status, cause):
    (scratch / "backing").mkdir()
    (scratch / "mount").mkdir()
    (scratch / "file").touch()
    (scratch / "link").symlink_to("mount")
    assert cause in refusal("mount", "backing", "mount", "-o", options, status=status, cwd=scratch)
    assert not os.listdir(scratch / "backing") and not os.listdir(scratch / "mount")


@pytest.mark.parametrize("paths", [("gpuiofs", "other"), ("other", "gpuiofs/inner")])
def test_the_cache_never_takes_the_backing_directory_or_the_mountpoint(scratch, paths):
    for name in ("gpuiofs", "gpuiofs/inner", "other"):
        (scratch / name).mkdir(0o700)
    assert "the cache would take" in refusal("mount", *paths, "-o", "cache_dir=.", cwd=scratch)
    assert os.listdir(scratch / "gpuiofs") == ["inner"]
