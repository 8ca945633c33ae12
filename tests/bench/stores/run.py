#!/usr/bin/env python3
"""Prefetching and the disk cache, over stores that delay each request. Run it as root.

The rows of a group take turns in each round, and a figure is the median of the rounds. It needs
PyTorch on PYTHONPATH: tests/python/pytorch.sh prints a directory that has it.
"""

import argparse
import contextlib
import os
import shutil
import signal
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from _places import STORES
from _readers import MIB, epoch, load, make_model, make_samples, read_parallel
from harness import _library as lib
from harness.mount import BUILD, Mount, gpuiofs, scratch_directory, wait_until
from harness.store import drop_pages

MODEL = "model.safetensors"
WORKERS = 8
SLOW_SECONDS = 5  # for a row whose rate only the delay sets


def medians(rounds, rows):
    """`rows` are functions by name."""
    results = {name: [] for name in rows}
    for turn in range(rounds):
        for name in list(rows)[:: -1 if turn % 2 else 1]:
            results[name].append(rows[name]())
    return {name: statistics.median(values) for name, values in results.items()}


def show(name, figure, unit, ratio=None, of=""):
    ratio = "" if ratio is None else f"{ratio:8.2f} of {of}"
    print(f"  {name:46}{figure:10.{0 if figure >= 100 else 2}f} {unit:8}{ratio}", flush=True)


def drop_all_pages():
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("1")


def status_mib(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


class Run:
    def __init__(self, options, root, data, store):
        self.options, self.root, self.data, self.store = options, root, data, store
        self.cache = f"cache_dir={root}/cache"
        (root / "mount").mkdir()

    @contextlib.contextmanager
    def mount(self, options=""):
        with Mount(self.store.path, self.root / "mount", options) as mount:
            yield mount
            wait_until(lambda: not lib.stats(mount.path).fetches, "the fetches", 600)

    def cold(self, read, *args):
        """Bytes a second."""
        drop_pages(self.store.path / MODEL)
        return self.data.size / read(*args)

    def parallel(self, how):
        return self.cold(read_parallel, self.store.path / MODEL, self.data.checksum, *how)

    def through_mount(self, options="", processes=1):
        shutil.rmtree(self.root / "cache", ignore_errors=True)
        with self.mount(options) as mount:
            return self.cold(load, mount.path / MODEL, self.data.sums, processes)

    def tune(self, flags):
        """Returns the best run. The threads double until two steps gain nothing, or rates halve."""
        tried = []
        for threads in (4, 8, 16, 32, 64, 128, 256):
            tried.append((self.parallel((threads, flags, MIB)), (threads, flags, MIB)))
            if max(tried) not in tried[-2:] or tried[-1][0] < max(tried)[0] / 2:
                break
        return max(tried)

    def prefetch(self):
        best = max(self.tune(flags) for flags in (os.O_RDONLY, os.O_DIRECT))[1]
        rows = {
            "threads": lambda: self.parallel(best),
            "loader": self.through_mount,
            "copying": lambda: self.through_mount(self.cache),
        }
        rate = {name: value / 1e6 for name, value in medians(self.options.rounds, rows).items()}
        kind = f"{best[0]} threads, {best[2] // MIB} MiB{', direct' * bool(best[1])}"
        show(f"the store's best: {kind}", rate["threads"], "MB/s")
        if self.options.bare:
            bare = self.cold(load, self.store.path / MODEL, self.data.sums) / 1e6
            show("a loader on the store, once", bare, "MB/s", bare / rate["threads"], "that")
        for name, text in (("loader", "a loader on the mount"), ("copying", "with a cache_dir")):
            show(text, rate[name], "MB/s", rate[name] / rate["threads"], "the best")

    def eight(self):
        def served():
            before = self.store.served()
            self.through_mount(processes=8)
            return (self.store.served() - before) / self.data.size

        show(
            "eight loaders: the store serves", medians(self.options.rounds, {0: served})[0], "files"
        )

    def cache_rows(self):
        def from_disk(path):
            drop_all_pages()
            return self.data.size / load(path / MODEL, self.data.sums) / 1e6

        def ours():
            with self.mount(self.cache) as mount:
                before = self.store.served()
                rate = from_disk(mount.path)
                served.append(self.store.served() - before)
                return rate

        def rclones():
            with self.store.own_cache() as path:
                return from_disk(path)

        with self.mount(self.cache) as mount:
            gpuiofs("warm", mount.path / MODEL, timeout=3600)
        served, rows = [], {"disk": lambda: from_disk(self.data.source), "ours": ours}
        if hasattr(self.store, "own_cache"):
            with self.store.own_cache() as path:
                (path / MODEL).read_bytes()
            rows["rclone"] = rclones
        rate = medians(self.options.rounds, rows)
        show("a loader on the local disk", rate["disk"], "MB/s")
        show(
            "from the cache, after a restart",
            rate["ours"],
            "MB/s",
            rate["ours"] / rate["disk"],
            "that",
        )
        show("for which the store served", max(served) / 1000, "kB")
        if "rclone" in rate:
            show(
                "from rclone's full cache",
                rate["rclone"],
                "MB/s",
                rate["rclone"] / rate["ours"],
                "ours",
            )

    def small(self):
        def cold_epoch(path, limit):
            drop_all_pages()
            return epoch(path, samples, WORKERS, limit)

        samples = self.data.samples
        shutil.rmtree(self.root / "cache", ignore_errors=True)
        with self.mount(self.cache) as mount:
            first = epoch(mount.path, samples, 128)
            wait_until(lambda: not lib.stats(mount.path).fetches, "the copies", 600)
            copied = lib.stats(mount.path).cache_files
            rows = {
                "store": lambda: cold_epoch(self.store.path, SLOW_SECONDS),
                "ours": lambda: cold_epoch(mount.path, self.options.epoch_seconds),
            }
            rate = medians(self.options.rounds, rows)
        show("small files: the first epoch, 128 workers", first, "files/s")
        show("of which it copied", copied, "files", copied / len(samples), "all")
        show(f"an epoch on the store, {WORKERS} workers", rate["store"], "files/s")
        show(
            "a later epoch on the mount",
            rate["ours"],
            "files/s",
            rate["ours"] / rate["store"],
            "that",
        )

    def memory(self):
        shutil.rmtree(self.root / "cache", ignore_errors=True)
        with self.mount(self.cache) as mount:
            before = status_mib(mount.pid, "VmRSS")
            self.cold(load, mount.path / MODEL, self.data.sums)
            show("the daemon's memory grows by", status_mib(mount.pid, "VmHWM") - before, "MiB")


GROUPS = {"prefetch": Run.prefetch, "eight": Run.eight, "cache": Run.cache_rows}
GROUPS |= {"small": Run.small, "memory": Run.memory}


def local(options, root, data):
    """A local backing directory with default options, beside another build."""

    def on(build, read):
        with Mount(data.source, root, build=build):
            return read()

    readers = {
        "small files": (lambda: epoch(root, data.samples[:20_000], 1), "files/s"),
        "a loader": (lambda: data.size / load(root / MODEL, data.sums) / 1e6, "MB/s"),
    }
    print("a local directory, cached")
    for name, (read, unit) in readers.items():
        builds = {"ours": BUILD, "baseline": options.baseline}
        rows = {key: lambda b=build, read=read: on(b, read) for key, build in builds.items()}
        rows["ours"]()
        rate = medians(3 * options.rounds, rows)
        show(name, rate["ours"], unit, rate["ours"] / rate["baseline"], "the baseline")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--stores", default=",".join(STORES), help="by default %(default)s")
    parser.add_argument("--delay", type=float, default=20, help="ms for each request")
    parser.add_argument("--size", type=int, default=2048, help="MiB of the model")
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--epoch-seconds", type=float, default=60, help="an epoch's limit")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bare", action="store_true", help="also the slow loader without a mount")
    parser.add_argument("--baseline", type=Path, help="a build to compare on a local directory")
    options = parser.parse_args()
    options.groups = options.groups or list(GROUPS)
    options.stores = [name for name in options.stores.split(",") if name]
    if unknown := (set(options.groups) - set(GROUPS)) | (set(options.stores) - set(STORES)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # the servers must go too
    with scratch_directory() as source:
        data = argparse.Namespace(source=source)
        data.sums, data.checksum = make_model(source / MODEL, options.size * MIB)
        data.size = (source / MODEL).stat().st_size
        wants_samples = "small" in options.groups or options.baseline
        data.samples = make_samples(source / "samples", options.files if wants_samples else 0)
        for name in options.stores:
            with (
                scratch_directory() as root,
                STORES[name](root, source, options.delay / 1000) as store,
            ):
                print(f"{name}, {options.delay:g} ms a request", flush=True)
                run = Run(options, root, data, store)
                for group in options.groups:
                    GROUPS[group](run)
        if options.baseline:
            with scratch_directory() as root:
                local(options, root, data)


if __name__ == "__main__":
    main()
