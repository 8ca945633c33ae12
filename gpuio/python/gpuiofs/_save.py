"""Files that are written in the background, and named once they are whole and durable."""

import contextlib
import ctypes
import errno
import logging
import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from . import _library
from ._library import AnyPath, RawSaveInfo, c_string, call, file_offset, function, last_error
from ._memory import Span, borrow_on_stream, in_this_process, on_collection
from ._ranges import Table

_AT_FDCWD = -100
_COPIED, _DURABLE = 0, 1
# Signal handlers run, and close() is noticed, between waits of this length.
_SLICE = 0.05
_ABANDONED = "the save was abandoned"  # as the library has it


# The library orders the saves to a name by their commits. A save that will commit itself later, on
# a thread, holds its turn here: the event is set once it is committed or has ended.
turns: weakref.WeakValueDictionary[object, threading.Event] = weakref.WeakValueDictionary()


def turn_key(path: str) -> object:
    """The same for all of this process's ways to spell a path."""
    directory, name = os.path.split(path)
    status = os.stat(directory or ".")
    return os.getpid(), status.st_dev, status.st_ino, name


def _nanoseconds(seconds: float) -> int:
    return int(min(seconds * 1e9, 1 << 62))


def _lasting_error(code: int, cause: str, path: str) -> OSError:
    """Never a TimeoutError, which means that a wait may be repeated."""
    if code != errno.ETIMEDOUT:
        return OSError(code, cause, path)
    error = OSError(errno.EIO, cause, path)
    error.errno = code
    return error


class Save:
    """A new file of exactly `size` bytes, which replaces `path` atomically and durably.

    add() its bytes and commit() it. On a mount the engine writes it, so that it finishes even if
    this process is killed. `direct` keeps it out of the page cache. With `will_wait`, a save that
    this process writes holds little memory, and its buffers are free only near the end.

    Its first failure leaves the old file, and is raised by every later call.
    """

    def __init__(
        self, path: AnyPath, size: int, *, direct: bool = False, will_wait: bool = False
    ) -> None:
        self.path = os.fsdecode(path)
        self._handle, info = ctypes.c_void_p(), RawSaveInfo()
        flags = _library.SAVE_DIRECT * direct | _library.SAVE_WILL_WAIT * will_wait
        arguments = _AT_FDCWD, c_string(path), file_offset(size), flags, ctypes.byref(self._handle)
        call("save_begin", *arguments, path=self.path)
        self._buffers: list[list[Span]] = []
        # The finalizer keeps the buffers until nothing reads them.
        self._release = on_collection(self, in_this_process(_close), self._handle, self._buffers)
        call("save_query", self._handle, ctypes.byref(info))
        self.local = bool(info.flags & _library.SAVE_LOCAL)
        """Whether this process writes it."""
        self.atomic = not info.flags & _library.SAVE_IN_PLACE
        """False where the old file cannot be replaced, and is overwritten."""
        self._will_wait, self._committed = will_wait, False
        self._changed, self._calls = threading.Condition(), 0
        self._closed, self._durable = False, False
        self._failure: OSError | None = None
        self._watcher: threading.Thread | None = None
        self._turn_key = turn_key(self.path)

    def _earlier_turn(self) -> threading.Event | None:
        return turns.get(self._turn_key)

    def _await_turn(self) -> None:
        if earlier := self._earlier_turn():
            earlier.wait()

    def add(self, buffers: Iterable[object]) -> None:
        """Appends contiguous buffers and returns. They must not change until wait_copied().

        They are copied after the work that is now on this thread's current streams.
        """
        if not self.atomic:  # it may have to write the file before its commit
            self._await_turn()
        spans, stream = borrow_on_stream(list(buffers))
        table = Table(2, [span.address for span in spans], [span.size for span in spans])
        with self._in_use():
            self._buffers.append(spans)
            if stream is None:
                self._call("save_add", table.address, table.count, 0)
            else:
                self._call("save_stream_add", table.address, table.count, stream, 0)

    def after(self, earlier: "Save") -> None:
        """Has it take its name only after `earlier`, which is committed, and fail if that does."""
        try:
            with self._in_use(), earlier._in_use():
                self._call("save_after", earlier._handle, 0)
        except OSError:
            if earlier._failure:
                cause = f"it follows {earlier.path}, which failed: {earlier._failure.strerror}"
                self._end(OSError(errno.ECANCELED, cause, self.path))
                self._raise_failure()
            if not earlier._durable:
                raise

    def after_file(self, name: AnyPath, size: int, timeout: float = 600.0) -> None:
        """Has it take its name only once its directory has a file `name` of `size` bytes.

        This orders it after the saves of other processes and machines. With all else done, it
        fails with ETIMEDOUT after waiting `timeout` seconds for that file. No older file may have
        that name.
        """
        with self._in_use():
            self._call(
                "save_after_file", c_string(name), file_offset(size), _nanoseconds(timeout), 0
            )

    def commit(self, wait: bool = True) -> None:
        """Hands the save over, once all its bytes are added, and returns when they are copied.

        Without `wait` it returns at once, and wait_copied() waits for the same.
        """
        if not self.atomic:
            message = (
                f"{self.path} is overwritten in place, not atomically: its filesystem cannot "
                "rename, or a new file could not take the old one's place and permissions"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._await_turn()
        with self._in_use():
            self._call("save_commit", _library.SAVE_NOWAIT)
        self._committed = True
        if not wait or (self.local and not self._will_wait):
            self._watch()
        if wait:
            self.wait_copied()

    def wait_copied(self, timeout: float | None = None) -> None:
        """Returns once the buffers may change, and after commit() once it is handed over."""
        count = len(self._buffers)
        self._wait(_COPIED, timeout)
        for spans in self._buffers[:count]:
            spans.clear()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the file is durable, or raises TimeoutError after `timeout` seconds."""
        self._raise_failure()
        if not self._committed:
            raise OSError(errno.EINVAL, "the save is not committed", self.path)
        self._wait(_DURABLE, timeout)

    def done(self) -> bool:
        """Whether it has ended, well or not."""
        try:
            self.wait(0)
        except OSError:
            if self._closed and not (self._durable or self._failure):
                raise
        return self._durable or self._failure is not None

    def abandon(self, *, even_committed: bool = False) -> None:
        """Ends the save, which then leaves nothing, unless it has been handed over.

        With `even_committed`, unless it is about to take its name.
        """
        with contextlib.suppress(OSError):
            with self._in_use():
                self._call("save_abandon", _library.SAVE_EVEN_COMMITTED * even_committed)
            self._end(OSError(errno.ECANCELED, _ABANDONED, self.path))

    def close(self) -> None:
        """After commit() it waits until the save is handed over, and before that it abandons it."""
        if self._committed and not self._closed:
            self.wait_copied()
        if self._committed and self.local:
            self._watch()
        else:
            self._free()

    def _free(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._calls)
            self._release()

    def _watch(self) -> None:
        """Keeps the save and the interpreter alive for as long as the save needs this process."""
        if not (self._watcher or self._closed):
            self._watcher = threading.Thread(target=self._see_through, daemon=False)
            try:
                self._watcher.start()
            except RuntimeError:  # the interpreter is exiting
                self._see_through()

    def _see_through(self) -> None:
        try:
            self.wait_copied()
            if self.local:
                self.wait()
        except OSError as error:
            if error is self._failure and error.strerror != _ABANDONED:
                logging.getLogger("gpuiofs").error("a save failed: %s", error)

    def _wait(self, stage: int, timeout: float | None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._reaches(stage, min(max(deadline - time.monotonic(), 0), _SLICE)):
            if time.monotonic() >= deadline:
                raise TimeoutError(errno.EINPROGRESS, "the save is still under way", self.path)

    def _reaches(self, stage: int, seconds: float) -> bool:
        with self._changed:
            if self._durable:
                return True
            self._enter()
        try:
            result = function("save_wait")(self._handle, stage, _nanoseconds(seconds))
            cause = last_error()
        finally:
            self._leave()
        if result == -errno.EINPROGRESS:
            return False
        if result or stage == _DURABLE:
            self._end(_lasting_error(-result, cause, self.path) if result else None)
            self._raise_failure()
        return True

    def _end(self, failure: OSError | None) -> None:
        with self._changed:
            if not (self._durable or self._failure):
                self._durable, self._failure = failure is None, failure
        self._free()

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _enter(self) -> None:
        with self._changed:
            self._raise_failure()
            if self._closed:
                raise OSError(errno.EBADF, "the save is closed", self.path)
            self._calls += 1

    def _leave(self) -> None:
        with self._changed:
            self._calls -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def _call(self, name: str, *args: Any) -> None:
        call(name, self._handle, *args, path=self.path)

    def __enter__(self) -> "Save":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self.abandon()
        self.close()

    def __repr__(self) -> str:
        return f"<gpuiofs.Save {self.path!r}>"


def _close(handle: ctypes.c_void_p, buffers: list[list[Span]]) -> None:
    call("save_close", handle)
    buffers.clear()


def save_buffers(
    path: AnyPath, buffers: list[Any], size: int, *, wait: bool, direct: bool = False
) -> Save:
    """Returns once the file is durable, or without `wait` once it is handed over."""
    save = Save(path, size, direct=direct, will_wait=wait)
    try:
        save.add(buffers)
        save.commit()
        if wait:
            save.wait()
    except BaseException:
        save.abandon()
        save.close()
        raise
    return save
