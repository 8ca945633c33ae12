"""Prefetching, the disk cache and saves on GlusterFS, and on SeaweedFS's S3 behind rclone."""

import contextlib
import errno
import os
import shutil
import signal
from types import SimpleNamespace

import numpy
import pytest
from faults._rig import descriptors
from harness import _library as lib
from harness._gluster import Gluster
from harness._library import MIB
from harness._s3 import S3
from harness._servers import bytes_replied
from harness.forked import Forked, errno_of
from harness.library import random_bytes
from harness.mount import is_mountpoint, wait_until
from safetensors.numpy import load_file, save
from stores._rig import await_copies, quiet, warm, warnings

TENSORS = {f"t{i}": numpy.frombuffer(random_bytes(2 * MIB + i), "u1") for i in range(8)}
MODEL = save(TENSORS)


@contextlib.contextmanager
def gluster(root, *options):
    with Gluster(root) as server:
        server.mount(root / "other")
        client = server.mount(root / "store", *options)

        def publish(name, data):
            (root / "other" / name).write_bytes(data)

        yield SimpleNamespace(
            client=client,
            publish=publish,
            mount=lambda: server.mount(root / "store", *options),
            download=lambda: root / "store",
        )


@contextlib.contextmanager
def s3(root):
    def publish(name, data):
        (root / "upload").mkdir(exist_ok=True)
        (root / "upload" / name).write_bytes(data)
        server.rclone("copy", "--ignore-times", root / "upload" / name, "store:bucket")

    def mount():
        return server.mount(root / "store", "--dir-cache-time=0", "--attr-timeout=0")

    def download():
        """From the server: just after a rename, a read on rclone's mount can get a 404."""
        server.rclone("sync", "--ignore-times", "store:bucket", root / "download")
        return root / "download"

    with S3(root) as server:
        yield SimpleNamespace(client=mount(), publish=publish, mount=mount, download=download)


def loads(path):
    numpy.testing.assert_equal(load_file(path), TENSORS)
    return True


@pytest.mark.parametrize("kind", [gluster, s3])
def test_a_model_is_fetched_once_and_outlasts_both_mounts(kind, scratch, host, cache):
    with kind(scratch) as store, contextlib.ExitStack() as cleanup:
        store.publish("model.safetensors", MODEL)
        store.publish("sample", b"first")
        mount = host.remount(f"cache_dir={cache}", backing=scratch / "store")
        cleanup.callback(mount.close)
        model, sample = mount.path / "model.safetensors", mount.path / "sample"
        with open(model, "rb"):
            assert all([child.result() for child in [Forked(lambda: loads(model)) for _ in "1234"]])
        assert sample.read_bytes() == b"first"
        await_copies(mount, 2)

        mount.unmount()
        store.client.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_mountpoint(scratch / "store"), "the store to go")
        client = store.mount()
        mount.start()
        buffer = host.buffer(len(MODEL))
        with lib.File(model, flags=lib.REQUIRE_DAEMON) as file:
            assert file.read(buffer.ptr, len(MODEL)) == len(MODEL) and loads(model)
        buffer.expect((0, MODEL))
        buffer.close()
        assert bytes_replied(client) < MIB and not quiet(mount).cache_misses

        with open(sample, "rb") as reader:
            store.publish("sample", b"other")
            (scratch / "store/sample").stat()  # rclone learns of it only by a lookup
            assert sample.read_bytes() == b"other" and reader.read() == b"first"
        await_copies(mount, 2)
        with open(sample, "rb") as reader:
            sample.write_bytes(b"from here")
            assert (scratch / "store/sample").read_bytes() == sample.read_bytes() == b"from here"
            assert reader.read() == b"other"
        assert not warnings(mount)

        for turn, root in enumerate([mount.path, mount.path, scratch / "store"]):
            data = MODEL[turn : turn + MIB]
            assert not lib.save(root / "saved", data) & lib.SAVE_IN_PLACE
            stored = store.download()
            assert (stored / "saved").read_bytes() == data
            assert sorted(os.listdir(stored)) == ["model.safetensors", "sample", "saved"]


@pytest.mark.parametrize("held", [False, True], ids=["closed", "held"])
@pytest.mark.parametrize("name_seconds", [0, 3600])
def test_each_open_sees_what_another_gluster_client_has_closed(
    scratch, host, cache, held, name_seconds
):
    options = ["--attribute-timeout=3600", f"--entry-timeout={name_seconds}"]
    with gluster(scratch, *options) as store, contextlib.ExitStack() as cleanup:
        store.publish("sample", b"first")
        mount = host.remount(f"cache_dir={cache},cache_time=1h", backing=scratch / "store")
        cleanup.callback(mount.close)
        sample, other = mount.path / "sample", scratch / "other"

        def await_copy():
            warm(mount, "sample")
            hits = quiet(mount).cache_hits
            reader = cleanup.enter_context(open(sample, "rb"))
            assert quiet(mount).cache_hits == hits + 1
            if not held:
                reader.close()

        await_copy()
        store.publish("sample", b"other")
        assert sample.read_bytes() == b"other"
        await_copy()
        store.publish("next", b"third")
        (other / "next").rename(other / "sample")
        assert sample.read_bytes() == b"third"
        await_copy()
        (other / "sample").unlink()
        assert errno_of(sample.read_bytes) == errno.ENOENT


@pytest.mark.parametrize("cache_time", ["0", "1h"])
def test_a_name_that_gluster_has_cached_gives_no_stale_handle(scratch, host, cache_time):
    """The kernel mends that for a call on the store itself, by looking the name up again."""
    calls = {
        "read": lambda path: path.read_bytes() == b"new",
        "write": lambda path: path.write_bytes(b"mine") == 4 and path.read_bytes() == b"mine",
        "chmod": lambda path: path.chmod(0o600) or path.stat().st_mode & 0o777 == 0o600,
        "truncate": lambda path: os.truncate(path, 1) or path.read_bytes() == b"n",
    }
    with (
        gluster(scratch, "--attribute-timeout=3600", "--entry-timeout=3600") as store,
        contextlib.closing(
            host.remount(f"cache_time={cache_time}", backing=scratch / "store")
        ) as mount,
    ):
        other = scratch / "other"
        (other / "folder").mkdir()
        for name in (*calls, "deleted", "folder/file"):
            store.publish(name, b"old")
            assert (mount.path / name).read_bytes() == b"old"
        for name, call in calls.items():
            store.publish("next", b"new")
            (other / "next").rename(other / name)
            assert call(mount.path / name), name
        (other / "deleted").unlink()
        assert errno_of((mount.path / "deleted").read_bytes) == errno.ENOENT
        shutil.rmtree(other / "folder")
        (other / "folder").mkdir()
        store.publish("folder/file", b"new")
        assert (mount.path / "folder/file").read_bytes() == b"new"


def test_writes_through_rclone_reach_the_store(scratch, host):
    """rclone makes an upload of each open for writing, and ends it at the first close."""
    with s3(scratch), contextlib.ExitStack() as cleanup:
        mount, data = host.remount(backing=scratch / "store"), MODEL[:MIB]
        cleanup.callback(mount.close)

        def is_open(path):
            return str(path) in descriptors(mount.pid).values()

        def stored(name):
            wait_until(lambda: not is_open(scratch / "store" / name), "RELEASE")
            return (scratch / "store" / name).read_bytes()

        for version in (b"new", b"overwritten"):
            (mount.path / "file").write_bytes(version)
            assert stored("file") == version
        with open(mount.path / "file", "rb"):
            (mount.path / "file").write_bytes(b"beside a reader")
        assert stored("file") == b"beside a reader"

        # The engine starts in the middle of this upload.
        with lib.File(mount.path / "saved", os.O_CREAT | os.O_WRONLY) as file:
            os.write(file.fd, data)
            buffer = host.buffer(MIB)
            buffer.put(data)
            assert file.write(buffer.ptr, MIB, MIB) == MIB and lib.engines(mount.path)
            buffer.close()
        assert stored("saved") == 2 * data
