"""The limits for each user refuse quickly, name themselves, and protect the others."""

import ctypes
import errno
import os
import signal
import threading

from faults._rig import DATA, Process
from harness import _library as lib
from harness._child import pause, say
from harness._library import MIB
from harness.forked import ALICE, BOB, run_as
from harness.mount import wait_until

MAX_BUFFERS, MAX_CALLS, MAX_ENGINES = 16384, 4096, 128


def read_by_daemon(path):
    size = os.path.getsize(path)
    ptr = lib.host_alloc(size)
    lib.File(path, flags=lib.REQUIRE_DAEMON).read(ptr, size)
    return ctypes.string_at(ptr, size)


def assert_bob_is_served(host, path):
    assert run_as(BOB, path.read_bytes) == DATA[:MIB]
    assert host.child(read_by_daemon, path, uid=BOB).result() == DATA[:MIB]


def register_until_refused(path):
    fd, memfd, ids = os.open(path, os.O_RDONLY), lib.sealed_memfd(4096), []
    try:
        while len(ids) < 20_000:
            ids.append(lib.register_memfd(fd, memfd, 4096))
    except OSError as error:
        ptr = lib.host_alloc(1 << 20)
        say((len(ids), error.errno, error.strerror, lib.File(path).read(ptr, 1 << 20)))
    pause()


def test_buffers(host):
    path = host.mount.create("file", DATA[:MIB])
    alice = host.child(register_until_refused, path, uid=ALICE)
    count, error, message, read = alice.next()
    assert (count, error, read) == (MAX_BUFFERS, errno.EMFILE, MIB) and str(count) in message
    assert_bob_is_served(host, path)
    alice.process.kill()
    wait_until(lambda: not any(e.buffers or e.requests for e in lib.engines(path)), "the releases")
    assert host.child(read_by_daemon, path, uid=ALICE).result() == DATA[:MIB]


def flood(path, count):
    """Starts reads, says why further calls are refused, and returns how many succeed."""
    fd, memfd, outcomes = os.open(path, os.O_RDONLY), lib.sealed_memfd(4096), []
    buffer = lib.register_memfd(fd, memfd, 4096)
    attempts = {
        "read": lambda: lib.ioctl(fd, "read", buffer_id=buffer, size=1),
        "evict": lambda: lib.ioctl(fd, "evict"),
        "register": lambda: lib.register_memfd(fd, memfd, 4096),
    }

    def call(attempt):
        try:
            attempts[attempt]()
            outcomes.append(None)
        except OSError as error:
            outcomes.append(error.strerror)

    say("ready")
    pause()
    threads = [threading.Thread(target=call, args=("read",)) for _ in range(count)]
    for thread in threads:
        thread.start()
    say("started")
    pause()
    for attempt in attempts:
        call(attempt)
    say(list(outcomes))
    for thread in threads:
        thread.join()
    return outcomes.count(None)


def test_requests_in_flight(host):
    path = host.mount.create("file", DATA[:MIB])
    alice = host.child(flood, path, MAX_CALLS, uid=ALICE)
    assert alice.next() == "ready"
    engine = Process(host, host.engine.pid)
    engine.stop()
    alice.resume()
    assert alice.next() == "started"
    wait_until(lambda: host.engine.requests == MAX_CALLS, "the requests")
    alice.resume()
    assert alice.next() == [f"this user has its limit of {MAX_CALLS} requests in flight"] * 3
    assert_bob_is_served(host, path)
    engine.signal(signal.SIGCONT)
    assert alice.result() == MAX_CALLS


def hammer(path):
    fd, size = os.open(path, os.O_RDWR), 1 << 20
    buffer = lib.register_memfd(fd, lib.sealed_memfd(size), size)

    def repeat(name, fields):
        while True:
            lib.ioctl(fd, name, **fields)

    io = {"buffer_id": buffer, "size": size}
    for call in [("read", io), ("write", io), ("evict", {"flags": 1}), ("stats", {})] * 16:
        threading.Thread(target=repeat, args=call, daemon=True).start()
    say("started")
    pause()


def test_a_flood_of_real_work_does_not_stall_anothers_cat(host):
    """Without passthrough, where both need the daemon for every call."""
    mount = host.remount("nopassthrough")
    path, own = mount.create("file", DATA[:MIB]), mount.create("own", DATA[:MIB])
    os.chown(own, ALICE, ALICE)
    assert host.child(hammer, own, uid=ALICE).next() == "started"
    writes = wait_until(lambda: host.stats.writes, "the flood")
    assert_bob_is_served(host, path)
    wait_until(lambda: host.stats.writes > writes, "the flood to go on")


def register_from_threads(path, count):
    fd, memfd = os.open(path, os.O_RDONLY), lib.sealed_memfd(4096)
    refused = threading.Event()

    def register():
        try:
            lib.register_memfd(fd, memfd, 4096)
        except OSError as error:
            refused.error = error.errno, error.strerror
            refused.set()

    say(register())
    pause()
    for _ in range(count):
        threading.Thread(target=register).start()
    refused.wait(30)
    say(refused.error)


def test_descriptors_that_wait_for_an_engine_count_as_open_files(host):
    path = host.remount(wrapper=["prlimit", "--nofile=256"]).create("file", DATA[:MIB])
    alice = host.child(register_from_threads, path, 300, uid=ALICE)
    alice.next()
    Process(host, host.engine.pid).stop()
    alice.resume()
    error, message = alice.next()
    assert error == errno.EMFILE and "RLIMIT_NOFILE" in message
    assert_bob_is_served(host, path)


def open_until_refused(path):
    fds = [os.open(path, os.O_RDONLY)]
    buffer = lib.register_memfd(fds[0], lib.sealed_memfd(4096), 4096)
    try:
        while True:
            lib.ioctl(fds[-1], "read", buffer_id=buffer, size=1)
            lib.ioctl(fds[-1], "read", buffer_id=buffer, size=1, flags=2)
            fds.append(os.open(path, os.O_RDONLY))
    except OSError as error:
        say((len(fds), error.errno))
    pause()


def test_open_files(host):
    mount = host.remount(wrapper=["prlimit", "--nofile=1024"])
    path, share = mount.create("file", DATA[:MIB]), 1024 * 5 // 16
    assert host.child(open_until_refused, path, uid=ALICE).next() == (share // 4, errno.EMFILE)
    assert_bob_is_served(host, path)
    assert mount.log.count(f"user {ALICE} may open no more files") == 1


def register_as_many_users(path, count):
    fd, memfd = os.open(path, os.O_RDONLY), lib.sealed_memfd(4096)
    for uid in range(62_000, 62_000 + count):
        os.seteuid(uid)
        try:
            lib.register_memfd(fd, memfd, 4096)
        except OSError as error:
            return uid - 62_000, error.errno, error.strerror
        os.seteuid(0)


def test_engines(host):
    path = host.mount.create("file", DATA[:MIB])
    count, error, message = host.child(register_as_many_users, path, 200).result()
    assert (count, error) == (MAX_ENGINES, errno.EUSERS) and str(MAX_ENGINES) in message
    assert run_as(BOB, path.read_bytes) == DATA[:MIB]
