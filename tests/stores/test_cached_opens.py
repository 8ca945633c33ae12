"""What the open of a cached file asks of the store, and in which order."""

import errno
import os

import pytest
from faults._rig import PATIENCE, start
from harness.forked import errno_of
from stores._rig import put, quiet, warm

on_gluster = pytest.mark.parametrize("store", ["glusterfs"], indirect=True)
on_others = pytest.mark.parametrize("store", ["none"], indirect=True)
on_all = pytest.mark.parametrize("store", ["glusterfs", "none"], indirect=True)


@pytest.fixture
def store(request, make_store):
    return make_store(f"drops-pages,{request.param}")


@pytest.fixture
def mount(store, cached_mount):
    """Has two cached files. They stay open, so that another open needs no lookup."""
    for name in ("slow", "good"):
        put(store, name, b"first")
    mount = cached_mount("cache_time=1h")
    warm(mount, ".")
    with open(mount.path / "slow", "rb"), open(mount.path / "good", "rb"):
        yield mount


def read(path):
    """Without the fstat of Python's own open."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 100)
    finally:
        os.close(fd)


@on_all
def test_the_store_gets_one_open_and_one_check(store, mount):
    requests, hits = store.control.requests, quiet(mount).cache_hits
    opens, checks, reads = requests.open, requests.getattr, requests.read
    assert read(mount.path / "good") == b"first"
    assert (requests.open, requests.getattr, requests.read) == (opens + 1, checks + 1, reads)
    assert quiet(mount).cache_hits == hits + 1


@on_gluster
@pytest.mark.parametrize("last", ["open", "getattr"])
def test_gluster_gets_both_at_once_and_the_reader_waits_for_both(store, mount, last):
    checks = store.control.requests.getattr
    with store.hung(last):
        with store.hung("getattr" if last == "open" else "open"):
            reader = start(read, mount.path / "slow")
            store.await_hanging(2)
        assert read(mount.path / "good") == b"first" and not reader.done()
    assert reader.result(PATIENCE) == b"first"
    assert store.control.requests.getattr == checks + 2


@on_others
def test_another_store_may_show_a_change_only_once_the_file_is_open(store, mount):
    with store.hung("open"):
        reader = start(read, mount.path / "slow")
        store.await_hanging()
        store.put("slow", b"other")
    assert reader.result(PATIENCE) == b"other"


@on_gluster
def test_an_early_check_finds_a_change(store, mount):
    store.put("slow", b"other")
    with store.hung("open"), store.hung("getattr"):
        reader = start(read, mount.path / "slow")
        store.await_hanging(2)
    assert reader.result(PATIENCE) == b"other"


@on_all
@pytest.mark.parametrize("operation", ["open", "getattr"])
def test_the_copy_is_not_served_if_the_store_refuses_either(store, mount, operation):
    setattr(store.control.error, operation, errno.EACCES)
    assert errno_of(read, mount.path / "good") == errno.EACCES
    setattr(store.control.error, operation, 0)
    assert read(mount.path / "good") == b"first"


@on_gluster
def test_hung_checks_hold_up_no_other_open(store, mount):
    count = 100
    with store.hung("getattr"), store.hung("open"):
        stuck = [start(read, mount.path / "slow") for _ in range(count)]
        store.await_hanging(2 * count)
        assert read(mount.path / "good") == b"first"
    assert [reader.result(PATIENCE) for reader in stuck] == [b"first"] * count


@on_all
def test_a_reader_does_not_wait_for_the_store_to_close_the_file(store, mount):
    with store.hung("flush"):
        assert start(read, mount.path / "slow").result(PATIENCE) == b"first"
        store.await_hanging()
