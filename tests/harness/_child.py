"""The process of a harness.library.Child."""

import ctypes
import importlib
import inspect
import os
import pickle
import sys

from harness import _library as lib
from harness._runtime import attach

MODULES = "ctypes errno fcntl mmap os random resource signal socket threading time"


def say(value):
    """Sends a value to the test, which gets it from Child.next()."""
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.flush()


def pause():
    """Blocks until the test calls Child.resume()."""
    sys.stdin.buffer.read(1)


def main():
    source, name, runtime, uid, groups, args = pickle.load(sys.stdin.buffer)
    scope = {module: importlib.import_module(module) for module in MODULES.split()}
    scope |= {**vars(lib), "lib": lib, "say": say, "pause": pause}
    exec(source, scope)
    if uid is not None:
        os.setgroups(groups)
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable, like a program that the user started
    wants_runtime = "runtime" in inspect.signature(scope[name]).parameters
    say(scope[name](*([attach(runtime) if runtime else None] if wants_runtime else []), *args))


if __name__ == "__main__":
    main()
