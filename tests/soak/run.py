#!/usr/bin/env python3
"""Clients mix verified transfers, saves, loads and POSIX calls while processes are killed.

Every client works on three mounts. The stormy one's engine is killed again and again. The calm
one's lives through the whole run, so that a leak in it shows. So does the cached one's, which keeps
copies, prefetches, and has a disk cache that is too small for its files. The run fails on a wrong
byte, an error, a hang, growth in a process that lives throughout, or anything kept once the clients
have gone. Needs root, since an engine hides from its own user.
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import _library as lib
from harness.gpu import MODE, Double, Machine
from harness.mount import Mount, scratch_directory, wait_until
from soak import clients, footprint
from soak.clients import LARGE_FILES, SMALL_FILES, Client, SoakError

SAMPLES, PRINTED = 120, 12
LARGE_SIZE, CACHE_SIZE = 8 << 20, 64 << 20
# Only a run this long must reach every feature. A shorter one may not, on a slow machine.
THOROUGH_SECONDS = 60
# A run goes on until every mount has started an engine and some processes have been killed.
OVERTIME_SECONDS = 300


class Soak:
    def __init__(self, root, runtime, options, cleanup):
        self.options, self.engine_kills, self.busy_engine_kills = options, 0, 0
        self.full_samples = 0
        self.deadline = time.monotonic() + options.seconds + OVERTIME_SECONDS
        self.history, self.cache = collections.defaultdict(list), root / "cache"
        env = runtime.env if runtime else {}
        caching = (
            "pin=copies,pin_budget=96M,prefetch=large/*:changing/*:saved/1*,"
            f'cache_dir="{self.cache}",cache_size={CACHE_SIZE}'
        )
        self.mounts = {
            name: cleanup.enter_context(make_mount(root, name, mount_options, env))
            for name, mount_options in {"calm": "", "cached": caching, "stormy": ""}.items()
        }
        self.board, self.clients = clients.make_board(root, options.clients), []
        for index, score in enumerate(self.board):
            on_gpu = runtime and index < options.gpu_clients
            device = f"{runtime.name}:{index % runtime.device_count}" if on_gpu else "host"
            self.clients.append(Client(root, index, score, device, env, options))
            cleanup.callback(self.clients[-1].close)
        # It is never killed, so that a leak in the hooks or the library shows.
        self.spared = next((client for client in self.clients if client.hooked), None)

    def stats(self, name):
        return lib.stats(self.mounts[name].path)

    def total(self, name):
        return sum(getattr(score, name) for score in self.board)

    @property
    def deaths(self):
        return sum(client.deaths for client in self.clients)

    def attend(self):
        for client in self.clients:
            client.attend()
        if time.monotonic() > self.deadline:
            raise SoakError("ERROR: an engine never started, or none could be killed")
        time.sleep(0.05)

    def kill_client(self):
        victim = random.choice([client for client in self.clients if client is not self.spared])
        victim.score.kill_point = random.choice(
            (clients.KILL_IN_TRANSFER, clients.KILL_AFTER_COMMIT)
        )

    def kill_engine(self):
        """Kills the stormy mount's engine, after waiting a moment for it to have work."""
        deadline = time.monotonic() + 0.1
        while engines := lib.engines(self.mounts["stormy"].path):
            if engines[0].requests or time.monotonic() > deadline:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(engines[0].pid, signal.SIGKILL)
                    self.engine_kills += 1
                    self.busy_engine_kills += bool(engines[0].requests)
                return
            time.sleep(0.001)

    def lasting_engine(self, name):
        stats = self.stats(name)
        if (stats.engine_starts, stats.engine_count) != (1, 1):
            raise SoakError(f"ERROR: the {name} mount's engine has died")
        return stats.engines[0].pid

    def servers(self):
        daemons = {f"{name} daemon": mount.pid for name, mount in self.mounts.items()}
        return daemons | {
            f"{name} engine": self.lasting_engine(name) for name in ("calm", "cached")
        }

    def sample(self):
        for name, pid in self.servers().items():
            self.history[name].append(footprint.measure(pid))
        if self.spared:
            self.history["hooked client"].append(self.spared.measure())
        cached = self.stats("cached")
        # Its copies come and go by the dozen megabytes, within pin_budget.
        self.history["cached engine"][-1]["KiB"] -= cached.copy_bytes >> 10
        self.full_samples += cached.cache_bytes > CACHE_SIZE - LARGE_SIZE
        if cached.cache_errors or cached.cache_bytes > CACHE_SIZE:
            state = f"{cached.cache_errors} errors, and holds {cached.cache_bytes} bytes"
            raise SoakError(f"ERROR: the disk cache has had {state}")

    def print_progress(self):
        elapsed = time.monotonic() - self.began
        print(f"{elapsed:5.0f} s: {self.total('operations')} operations", flush=True)

    def run(self):
        while min(score.operations for score in self.board) < 8 or not all(
            self.stats(name).engine_starts for name in self.mounts
        ):
            self.attend()
        self.began, seconds = time.monotonic(), self.options.seconds
        gaps = {
            self.sample: lambda: seconds / SAMPLES,
            self.print_progress: lambda: seconds / PRINTED,
            self.kill_client: lambda: random.uniform(0, 1),
            self.kill_engine: lambda: random.uniform(0.5, 1.5) * min(4, seconds / 4),
        }
        due = {action: self.began + gap() for action, gap in gaps.items()}
        while (
            time.monotonic() < self.began + seconds
            or len(self.history["calm daemon"]) < footprint.MIN_SAMPLES
            or not (self.deaths and self.engine_kills)
        ):
            now = time.monotonic()
            for action, gap in gaps.items():
                if now >= due[action]:
                    action()
                    due[action] = now + gap()
            self.attend()

        # Wait for one more operation of each client, so that a late hang is noticed too.
        marks = [score.operations for score in self.board]
        while any(s.operations == mark for s, mark in zip(self.board, marks, strict=True)):
            self.attend()

    def check_activity(self):
        moved = self.total("bytes")
        print(
            f"{self.total('operations')} operations and {moved >> 20} MiB verified, "
            f"{self.total('daemon_bytes') >> 20} MiB of it moved by engines\n"
            f"killed {self.deaths} clients and {self.engine_kills} engines, "
            f"{self.busy_engine_kills} of those with work in flight\n"
            f"longest silence of a client: {max(c.longest_silence for c in self.clients):.1f} s"
        )
        for name in self.mounts:
            print(f"{name} routes:", lib.route_names(self.stats(name).route_bytes))
        if self.total("daemon_bytes") < moved / 2:
            raise SoakError("ERROR: too little happened for this run to show anything")
        if self.stats("stormy").engine_failures > self.engine_kills:
            raise SoakError("ERROR: an engine died that was not killed")

    def check_growth(self):
        grown = []
        for name, samples in self.history.items():
            print(f"{name}, over time:")
            for column, _, _, leaks in footprint.trend(samples, self.options.seconds):
                shown = samples[:: len(samples) // PRINTED][-PRINTED:]
                print(f"  {column:7}", *(f"{sample[column]:6}" for sample in shown))
                grown += [f"{column} of the {name}"] if leaks else []
        if grown and not self.options.allow_growth:
            raise SoakError(f"GROWTH: {', '.join(grown)}")

    def leftovers(self):
        found = {name: footprint.leftovers(pid) for name, pid in self.servers().items()}
        found["buffers"] = sum(self.stats(name).buffers for name in self.mounts)
        found["saves"] = sum(self.stats(name).saves_pending for name in self.mounts)
        found["fetches"] = self.stats("cached").fetches
        # An engine that is killed may leave one, until the next save.
        for name in ("calm", "cached"):
            found[f"{name} files"] = list(self.mounts[name].backing.glob("saved/.gpuiofs-*"))
        copies = len(list(self.cache.glob("gpuiofs/*/*")))
        found["copies that the cache does not count"] = copies - self.stats("cached").cache_files
        return {name: what for name, what in found.items() if what}

    def check_release(self):
        if not self.leftovers().get("calm engine"):
            raise SoakError("ERROR: this check cannot see the buffers of living clients")
        for client in self.clients:
            client.close()
        try:
            wait_until(lambda: not self.leftovers(), "release", self.options.hang)
        except AssertionError:
            raise SoakError(f"LEAK: with no client left: {self.leftovers()}") from None

    def check_coverage(self):
        """Call it once the clients have gone, and so have printed their reports."""
        cached = self.stats("cached")
        counts = {
            "saves": sum(self.stats(name).saves_finished for name in self.mounts),
            "saves that outlived their process": self.total("orphan_saves"),
            "changes in place": self.total("changes"),
            "bytes fetched": cached.bytes_fetched,
            "hits in the disk cache": cached.cache_hits,
            "samples with a full disk cache": self.full_samples,
        }
        if self.spared:
            outcomes = sum((client.outcomes for client in self.clients), collections.Counter())
            counts["bytes from copies"] = lib.route_names(cached.route_bytes).get("memory", 0)
            counts["bytes that the hooks read"] = outcomes["read"]
            counts["bytes that the hooks read ahead"] = outcomes["read-ahead"]
        print(*(f"{count} {what}" for what, count in counts.items()), sep="\n")
        missing = [what for what, count in counts.items() if not count]
        if missing and self.options.seconds >= THOROUGH_SECONDS:
            raise SoakError(f"ERROR: the run has had no {', no '.join(missing)}")


def make_mount(root, name, options, env):
    backing = root / f"{name}-backing"
    parts = "large", "small", "own", "saved", "changing"
    for directory in (root / name, *(backing / part for part in parts)):
        directory.mkdir(parents=True)
    sizes = {f"large/{i}": LARGE_SIZE + random.randrange(1 << 20) for i in range(LARGE_FILES)}
    sizes |= {f"small/{i}": random.randrange(1 << i % 19) for i in range(SMALL_FILES)}
    for file, size in sizes.items():
        (backing / file).write_bytes(os.urandom(size))
    return Mount(backing, root / name, options, env)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seconds", type=float, default=600, help="default: 600")
    add("--clients", type=int, default=32, help="default: 32")
    add("--runtime", choices=("cuda", "hip"), help="a double, unless GPUIOFS_TEST_GPU=real")
    add("--gpu-clients", type=int, default=8, help="how many use the runtime; default: 8")
    add("--pause", type=int, default=0, metavar="MS", help="mean rest between operations")
    add("--hang", type=float, default=60, metavar="SECONDS", help="the longest silence allowed")
    add("--allow-growth", action="store_true", help="for sanitizers, which keep what is freed")
    add("--seed", type=int, default=random.getrandbits(32))
    options = parser.parse_args()
    if options.seconds <= 0 or options.clients <= 0 or options.pause < 0:
        parser.error("--seconds and --clients must be positive, and --pause not negative")
    if os.geteuid():
        parser.error("run it as root: an engine hides its descriptors from everyone else")
    return options


def main():
    options = parse_options()
    random.seed(options.seed)
    memory = f"{options.runtime} ({MODE}) and host" if options.runtime else "host"
    print(f"{options.clients} clients, {memory} memory, seed {options.seed}", flush=True)
    with scratch_directory() as root, contextlib.ExitStack() as cleanup:
        state = cleanup.enter_context(tempfile.TemporaryDirectory("", "gpuiofs-", "/dev/shm"))
        runtime = options.runtime and Machine(root, Path(state)).open(options.runtime)
        soak = Soak(root, runtime, options, cleanup)
        try:
            soak.run()
            soak.check_activity()
            soak.check_growth()
            soak.check_release()
            soak.check_coverage()
            if isinstance(runtime, Double) and (violations := runtime.reset()):
                raise SoakError(f"ERROR: the runtime was misused: {violations}")
        except SoakError as error:
            logs = (f"{name}:\n{mount.log[-2000:]}" for name, mount in soak.mounts.items())
            print(error, *logs, sep="\n")
            return 1
    print("Passed: no wrong byte, no error, no hang, nothing left behind")
    return 0


if __name__ == "__main__":
    sys.exit(main())
