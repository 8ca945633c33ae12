"""The hook's descriptors cost the program neither its locks nor descriptors of its own."""

import fcntl
import os
import resource
import threading
import time

import pytest
from harness._child import pause, say
from harness.commands import MIB
from harness.gpu import needs_one_runtime


def is_locked(path):
    with open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("where", ["mount", "elsewhere"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_locks_are_kept(hooked, scratch, where, when):
    def program(runtime, path, others, when):
        from preload import _loader as do

        loader, size = do.Loader(runtime), 2 * do.MIB
        src, fd = do.map_file(path), os.open(path, os.O_RDONLY)
        steps = [lambda: fcntl.lockf(fd, fcntl.LOCK_SH, 1, 7), lambda: loader.check(src, size)]
        for step in steps if when == "before" else reversed(steps):
            step()
        for other in others:
            loader.check(do.map_file(other), size)
        do.wait_for(lambda: not set(others) & set(do.descriptors().values()))
        say("the others are closed")
        pause()
        os.close(fd)
        do.wait_for(lambda: path not in do.descriptors().values())

    directory = scratch if where == "elsewhere" else None
    path, *others = (str(hooked.file(str(i), 2 * MIB, directory)) for i in range(8))
    child = hooked.start(program, path, others, when)
    child.next()
    assert is_locked(path)
    child.resume()
    hooked.finish(child)
    assert hooked.taken == 8 * 2 * MIB


@pytest.mark.parametrize("call", ["execv", "execlp", "execle"])
def test_a_lock_outlives_exec(hooked, scratch, call):
    def program(runtime, path, call):
        from preload._loader import MIB, Loader, libc, map_file

        src, fd = map_file(path), os.open(path, os.O_RDONLY)
        os.set_inheritable(fd, True)
        fcntl.lockf(fd, fcntl.LOCK_SH)
        Loader(runtime).check(src, 2 * MIB)
        argv = [b"sh", b"-c", b"printf 'N.'; read -r line; printf 'N.'"]
        if call == "execv":
            os.execv("/bin/sh", argv)
        getattr(libc, call)(b"/bin/sh", *argv, None, bytes(8))  # an empty environment

    path = hooked.file(size=2 * MIB, directory=scratch)
    child = hooked.start(program, path, call)
    assert child.next() is None  # which is what "N." is to pickle
    assert is_locked(path)
    child.resume()
    hooked.finish(child)
    assert hooked.taken == 2 * MIB


def test_waiting_for_one_lock_keeps_no_other_file_open(hooked, scratch):
    def program(runtime, path, locked):
        from pathlib import Path

        from preload import _loader as do

        fd = os.open(locked, os.O_RDWR)
        waiter = threading.Thread(target=fcntl.lockf, args=(fd, fcntl.LOCK_EX))
        waiter.start()
        waiting = f"-> POSIX  ADVISORY  WRITE {os.getpid()} "
        do.wait_for(lambda: waiting in Path("/proc/locks").read_text())
        do.Loader(runtime).check(do.map_file(path), 2 * do.MIB)
        do.wait_for(lambda: path not in do.descriptors().values())
        say("closed")
        waiter.join()

    files = [hooked.file(str(i), 2 * MIB, scratch) for i in range(4)]
    # Inode numbers that are equal modulo 61 share a lock in gpuio/preload/posix_lock.c.
    locked = files.pop()
    path = next(file for file in files if (file.stat().st_ino - locked.stat().st_ino) % 61)
    with open(locked, "r+b") as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX)
        child = hooked.start(program, path, locked)
        child.next()
    hooked.finish(child)
    assert hooked.taken == 2 * MIB


@needs_one_runtime
@pytest.mark.parametrize("what", ["descriptors", "unreachable"])
def test_a_closed_stdin_and_a_write_lease_are_left_alone(hooked, scratch, what):
    def program(runtime, path, what):
        from preload._loader import MIB, Loader, map_descriptor

        loader, fd = Loader(runtime), os.open(path, os.O_RDWR)
        src = map_descriptor(fd, 2 * MIB)
        if what == "unreachable":
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        else:
            os.close(0)
        loader.check(src, 2 * MIB)
        return os.open(os.devnull, os.O_RDONLY) == 0

    path = hooked.file(size=2 * MIB, directory=scratch)
    assert hooked.run(program, path, what) == (what == "descriptors")
    assert hooked.outcomes == {what: 2 * MIB}


@needs_one_runtime
def test_the_program_may_close_ours_and_reuse_the_numbers(hooked, scratch):
    def program(runtime, path, other):
        from preload import _loader as do

        loader, src, size = do.Loader(runtime), do.map_file(path), 2 * do.MIB
        reused = []
        for replacement in (other, path):
            loader.check(src, size)
            own = os.open(replacement, os.O_RDONLY)
            for fd, name in do.descriptors().items():
                if fd not in (own, *reused) and (name == path or name.startswith("/proc/")):
                    reused.append(os.dup2(own, fd))
            os.close(own)
        do.store(src + size, b"written")
        loader.check(src + size, size)
        loader.check(src, size)
        time.sleep(0.5)
        assert len(reused) >= 4 and set(reused) <= do.descriptors().keys()

    hooked.run(program, *(hooked.file(n, 4 * MIB, scratch) for n in ("file", "other")))
    assert hooked.outcomes == {"read": 3 * 2 * MIB, "written": 2 * MIB}


def test_descriptors_do_not_grow_with_the_files(hooked):
    def program(runtime, paths):
        from preload._loader import MIB, Loader, descriptors, map_file

        loader, most = Loader(runtime), 0
        before = len(descriptors())
        for src in [map_file(path) for path in paths]:
            loader.check(src, MIB)
            most = max(most, len(descriptors()))
        return most - before

    paths = [str(hooked.file(str(i), MIB)) for i in range(40)]
    assert hooked.run(program, paths) <= 12
    assert hooked.taken == 40 * MIB


@needs_one_runtime
def test_the_last_descriptors_are_left_to_the_program(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, descriptors, map_file

        loader, src = Loader(runtime), map_file(path)
        limit = max(descriptors()) + 8
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        before = descriptors()
        loader.check(src, 2 * MIB)
        assert descriptors() == before

    hooked.run(program, hooked.file())
    assert hooked.outcomes["descriptors"] == 2 * MIB
