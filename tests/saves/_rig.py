"""What the tests of saves share."""

import os

from harness._library import MIB
from harness.commands import report
from harness.library import random_bytes

BLOCK = 32 * MIB
OLD = b"the last save"
SMALL = random_bytes(100_003, seed=1)
LARGE = random_bytes(2 * BLOCK + MIB + 7, seed=2)


def contents(directory):
    return {name: (directory / name).read_bytes() for name in os.listdir(directory)}


def assert_holds(directory, **files):
    """The directory has these files and no other. A failure does not print their bytes."""
    found = contents(directory)
    assert sorted(found) == sorted(files)
    assert [name for name in files if found[name] != files[name]] == []


def hold_back(save):
    """Keeps the save from its name until release()."""
    return save.after_file("go", 0)


def release(directory):
    (directory / "go").touch()


def stats(mount):
    return report("stats", mount.path)
