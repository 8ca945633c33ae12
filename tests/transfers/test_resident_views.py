"""The GPU memory that only views hold, and resident_idle."""

import os
import resource
import signal

import pytest
from harness import _library as lib
from harness._child import pause, say
from harness._library import MIB
from harness.forked import Forked
from harness.library import random_bytes
from harness.mount import wait_until

DATA = random_bytes(3 * MIB)
SPAN = 4 * MIB  # a GPU hands out pages of 2 MiB


@pytest.mark.parametrize("end", ["evict", "change", "engine"])
def test_a_copy_that_was_let_go_counts_once_until_its_last_view_ends(nvidia, end, aged):
    file = aged(nvidia, DATA)
    first, second = file.map("cuda:0"), file.map("cuda:0")
    assert nvidia.stats.view_bytes == 0
    if end == "evict":
        lib.call("evict", file.handle, 0)
        assert nvidia.stats.view_bytes == SPAN
    elif end == "change":
        os.truncate(file.backing, MIB)
    else:
        os.kill(nvidia.engine.pid, signal.SIGKILL)
    wait_until(lambda: nvidia.stats.view_bytes == SPAN, "the engine to let go")

    newer = aged(nvidia, DATA).map("cuda:0")
    lib.call("unmap", first.ptr)
    assert nvidia.stats.view_bytes == SPAN
    assert nvidia.runtime.download(second.ptr, second.size) == DATA
    lib.call("unmap", second.ptr)
    assert nvidia.stats.view_bytes == 0
    lib.call("unmap", newer.ptr)


def test_only_evicted_copies_with_views_count(nvidia, aged):
    files = [aged(nvidia, DATA) for _ in range(12)]
    viewed, evicted = [7, 0, 11, 3, 4, 8, 5, 10], [0, 1, 4, 5, 6, 8, 11]
    for file in files:
        file.warm("cuda:0")
    for i in viewed:
        nvidia.cleanup.callback(lib.call, "unmap", files[i].map("cuda:0").ptr)
    for i in evicted:
        lib.call("evict", files[i].handle, 0)
    assert nvidia.stats.view_bytes == SPAN * len({*viewed} & {*evicted})


def map_and_wait(path):
    file = lib.File(path)
    file.map("cuda:0")
    lib.call("evict", file.handle, 0)
    file.close()
    say(None)
    pause()


def test_the_views_of_every_user_count_until_their_process_dies(nvidia, aged):
    path, children = aged(nvidia, DATA).path, []
    for uid in (0, 65534):
        children.append(nvidia.child(map_and_wait, path, uid=uid))
        children[-1].next()
    for left in (2, 1):
        assert nvidia.stats.view_bytes == left * SPAN
        children.pop().close()
    assert nvidia.stats.view_bytes == 0


def test_a_forked_child_holds_no_view(nvidia, aged):
    file = aged(nvidia, DATA)
    view = file.map("cuda:0")
    lib.call("evict", file.handle, 0)
    child = Forked(signal.pause)
    nvidia.cleanup.callback(child.kill)
    lib.call("unmap", view.ptr)
    assert nvidia.stats.view_bytes == 0


@pytest.mark.parametrize("runtime", ["hip"], indirect=True)
def test_a_private_view_is_the_applications_own_memory(gpu, aged):
    file = aged(gpu, DATA)
    gpu.cleanup.callback(lib.call, "unmap", file.map("hip:0").ptr)
    lib.call("evict", file.handle, 0)
    assert gpu.stats.view_bytes == 0


def map_many(path, count):
    file = lib.File(path)
    file.map("cuda:0")
    limit = len(os.listdir("/proc/self/fd")) + 16
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return [file.map("cuda:0").flags for _ in range(count)]


def test_a_view_takes_no_descriptor(nvidia, aged):
    assert nvidia.child(map_many, aged(nvidia, DATA).path, 40).result() == [0] * 40


def test_a_view_keeps_a_file_from_going_idle(nvidia, aged):
    nvidia.remount("resident_idle=500ms")
    view = aged(nvidia, DATA).map("cuda:0")
    aged(nvidia, DATA).warm("cuda:0")
    wait_until(lambda: nvidia.engine.resident_bytes < 2 * len(DATA), "the other file to expire")
    assert (nvidia.engine.resident_bytes, nvidia.stats.view_bytes) == (len(DATA), 0)
    lib.call("unmap", view.ptr)
    wait_until(lambda: not nvidia.engine.resident_bytes, "the file to expire")
