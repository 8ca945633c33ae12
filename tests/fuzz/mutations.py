#!/usr/bin/env python3
"""Fuzzes what libFuzzer cannot reach: the Python package's parsers, and saves on a real mount.

Each case damages a valid input at random, and depends only on the seed and its number. It must
give the right result or an error of a documented type, and must not hang.
"""

import argparse
import collections
import contextlib
import faulthandler
import importlib
import itertools
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(REPO / "tests"), str(REPO / "gpuio/python")]

from harness.mount import scratch_directory  # noqa: E402

# Each is a function of that module. Given a directory, it is a context manager for a function that
# runs one case with a random.Random, and returns whether the input was accepted.
TARGETS = {
    **dict.fromkeys(("tar", "tar_index", "npy", "megatron"), "datasets"),
    **dict.fromkeys(("torch_zip", "torch_legacy", "dcp_metadata", "dcp_data"), "checkpoints"),
    "save_ioctls": "saves",
}
# A loop ends after this much processor time, and any other hang after so many seconds.
LOOP_SECONDS, HANG_SECONDS = 10, 120
# A damaged length must not make a reader take the machine's memory.
MEMORY_LIMIT = 2 << 30


class Loop(BaseException):
    """Ends a case that loops. It is no Exception, so that no reader can catch it as damage."""


def end_loop(*_):
    raise Loop


def fuzz(name, options):
    """Prints the first failure of each kind, and returns whether there was none."""
    target = getattr(importlib.import_module(f"fuzz.{TARGETS[name]}"), name)
    counts, kinds = collections.Counter(), set()
    with scratch_directory() as directory, target(directory) as run_case:
        os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
        began = time.monotonic()
        for case in itertools.count(options.first):
            spent = time.monotonic() - began
            if spent > options.seconds if options.seconds else counts.total() == options.cases:
                break
            if options.verbose:
                print(name, case, flush=True)
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS)
            try:
                accepted = run_case(random.Random(f"{options.seed} {case}"))
                counts["accepted" if accepted else "refused"] += 1
            except (Exception, Loop) as error:
                counts["FAILED"] += 1
                last = traceback.extract_tb(error.__traceback__)[-1]
                if (kind := (type(error), last.filename, last.lineno)) not in kinds:
                    kinds.add(kind)
                    print(f"To repeat it: {name} --seed={options.seed} --first={case} --cases=1")
                    print(traceback.format_exc(), flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    faulthandler.cancel_dump_traceback_later()
    print(f"{name}: {spent:.1f} s,", ", ".join(f"{n} {what}" for what, n in sorted(counts.items())))
    return not kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help=f"default: {' '.join(TARGETS)}")
    add("--cases", type=int, default=1000, help="for each target; default: 1000")
    add("--seconds", type=float, help="for each target, in place of --cases")
    add("--seed", type=int, default=1)
    add("--first", type=int, default=0, metavar="CASE")
    add("--verbose", action="store_true", help="name each case, to find one that hangs or crashes")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    faulthandler.enable()
    signal.signal(signal.SIGVTALRM, end_loop)
    warnings.simplefilter("ignore")
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    with contextlib.suppress(ValueError):  # the hard limit is already lower
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    passed = [fuzz(name, options) for name in options.targets or TARGETS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
