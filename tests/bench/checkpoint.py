#!/usr/bin/env python3
"""Times the loading of a sharded Llama-shaped checkpoint, against other loaders.

Every time includes allocation, every tensor's bytes are verified, and a figure is the median of its
rounds. The peers read the backing directory, at the fastest of the settings in
checkpoint_loaders.py. Needs PyTorch, safetensors and transformers, and for the peers
fastsafetensors, instanttensor, runai-model-streamer and safetensors 0.9, whose prefetch() is one.
A peer that cannot be imported is left out, and one that fails loses only its own rows. In a
container, run it under tests/harness/with-udev.sh.
"""

import argparse
import contextlib
import os
import signal
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(1, str(Path(__file__).resolve().parents[2] / "gpuio/python"))

import checkpoint_model
import gpuiofs
from checkpoint_loaders import LOADERS, MODULES, SWEEPS, VARIANTS
from checkpoint_worker import LoadJobs
from harness import mount as harness
from pytorch_worker import JobFailed, Worker

PEERS = tuple(MODULES)
QUIET_SECONDS = 2.1  # the engine pins no file that changed more recently


def cached_fraction(paths):
    return sum(map(harness.cached_bytes, paths)) / sum(map(os.path.getsize, paths))


def verdict(met):
    return "met" if met else "MISSED"


def describe(loader, settings):
    return " ".join([loader, *(f"{name}={value}" for name, value in settings.items())])


class Benchmark(contextlib.ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options, self.failures = options, 0
        self.shards = list(checkpoint_model.layout(options.model))
        self.medians = {}  # seconds, by case and loader

    def set_up(self):
        self.scratch = self.enter_context(harness.scratch_directory())
        self.backing = (self.options.dir or self.scratch / "backing").resolve()
        self.directory = self.backing / f"{self.options.model}-{self.options.device[:3]}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.mount = self.enter_context(self.new_mount("mount"))
        self.callback(lambda: print(self.mount.log, file=sys.stderr))
        self.workers = {name: self.worker(MODULES.get(name)) for name in self.options.loaders}
        if "logits" in self.options.rows:
            self.llama = self.worker("transformers.models.llama.modeling_llama")
        self.leave_out_missing_peers()
        index = self.directory / "model.safetensors.index.json"
        if not index.exists():
            self.workers["gpuiofs"].run("generate", self.directory, timeout=600)
        time.sleep(max(0, index.stat().st_ctime + QUIET_SECONDS - time.time()))
        self.size = sum(path.stat().st_size for path in self.paths())
        print(f"{self.size / 1e9:.2f} GB in {len(self.shards)} shards, to {self.options.device}")

    def leave_out_missing_peers(self):
        for name in [name for name in self.workers if name in PEERS]:
            with contextlib.suppress(JobFailed):  # its rows report that
                if obstacle := self.workers[name].ready():
                    print(f"{name} is left out, because it cannot be imported: {obstacle}")
                    self.workers.pop(name).close()

    def new_mount(self, name):
        (self.scratch / name).mkdir(exist_ok=True)
        return harness.Mount(self.backing, self.scratch / name, self.options.mount_options)

    def worker(self, module=None):
        worker = Worker(LoadJobs, self.options, self.scratch, module)
        return self.enter_context(contextlib.closing(worker))

    def paths(self, loader=None, shards=None):
        root = self.mount.path if loader == "gpuiofs" else self.backing
        return [root / self.directory.name / shard for shard in shards or self.shards]

    def arrange(self, case, shards=None):
        """Leaves the shards uncached, cached with nothing pinned, or for "pinned" as they are."""
        if case == "pinned":
            return
        for path in self.paths("gpuiofs", shards):
            gpuiofs.evict(path, pages=case == "uncached")
        paths = self.paths(None, shards)
        if case != "uncached" and cached_fraction(paths) < 0.999:
            for path in paths:
                with open(path, "rb", buffering=0) as file:
                    while file.read(16 << 20):
                        pass
        fraction = cached_fraction(paths)
        if abs(fraction - (case != "uncached")) > 0.01:
            raise JobFailed(f"{fraction:.0%} of the checkpoint is cached")

    def time(self, case, loader, settings, *, shards=None, on_mount=True):
        self.arrange(case, shards)
        paths = self.paths(loader if on_mount else None, shards)
        return self.workers[loader].run("load", loader, paths, settings)

    def report(self, label, times):
        median = statistics.median(times)
        each = " ".join(f"{seconds:.3f}" for seconds in times)
        print(f"  {median:7.3f} s {self.size / median / 1e9:7.2f} GB/s  {label}  [{each}]")
        return median

    @contextlib.contextmanager
    def attempt(self, label):
        try:
            yield
        except (JobFailed, OSError, AssertionError) as error:
            print(f"  FAILED {label}: {error}")
            self.failures += 1

    def tune(self, case, loader, shards):
        """The fastest settings, each of which has first loaded a small file to start up."""
        tried, sweep = [], SWEEPS[case].get(loader, [{}])
        for settings in sweep if len(sweep) > 1 else ():
            try:
                if loader in PEERS:
                    small = [self.backing / "warm-up.safetensors"]
                    self.workers[loader].run("load", loader, small, settings, verify=False)
                tried.append((self.time(case, loader, settings, shards=shards), settings))
                print(f"tried {describe(loader, settings)}: {tried[-1][0]:.3f} s", file=sys.stderr)
            except JobFailed as error:
                print(f"  not with {describe(loader, settings)}: {error}")
        return min(tried, key=lambda pair: pair[0])[1] if tried else sweep[0]

    def compare(self, case, loaders, rounds, trial_shards=None):
        """Tunes the loaders, then takes their rounds in turn. Returns their settings."""
        chosen = {name: self.tune(case, name, trial_shards) for name in loaders}
        times = {name: [] for name in loaders}
        for number in range(rounds):
            for name in [name for name in loaders if len(times[name]) == number]:
                with self.attempt(name):
                    times[name].append(self.time(case, name, chosen[name]))
                if len(times[name]) == rounds:
                    label = describe(name, chosen[name])
                    self.medians[case, name] = self.report(label, times[name])
        return chosen

    def judge(self, case, rival, least, rival_case=None):
        ours, theirs = (
            self.medians.get(k) for k in ((case, "gpuiofs"), (rival_case or case, rival))
        )
        if ours and theirs:
            ratio = theirs / ours
            print(f"  {verdict(ratio >= least)}: {ratio:.2f} times {rival}; the target is {least}")

    def start_engine(self):
        self.time("cached", "gpuiofs", {}, shards=self.shards[:1])

    # It comes first: some loaders keep files mapped, and mapped pages cannot be evicted.
    def row_uncached(self):
        """Not cached"""
        self.start_engine()
        loaders = [name for name in SWEEPS["uncached"] if name in self.workers]
        loaders.sort(key="safetensors".__eq__)  # last, because it is the slowest
        rounds = self.options.disk_rounds
        chosen = self.compare("uncached", loaders, rounds, self.shards[1:2])
        (other,) = (each for each in SWEEPS["uncached"]["gpuiofs"] if each != chosen["gpuiofs"])
        times = [self.time("uncached", "gpuiofs", other) for _ in range(rounds)]
        self.report(describe("gpuiofs", other), times)
        self.judge("uncached", "disk", 0.95)
        for rival in (*PEERS, "safetensors"):
            self.judge("uncached", rival, 1)

    def row_cached(self):
        """Cached, engine up, nothing pinned"""
        self.start_engine()
        self.compare("cached", [n for n in self.workers if n != "disk"], self.options.rounds)
        self.judge("cached", "safetensors", 5)
        for peer in PEERS:
            self.judge("cached", peer, 1)

    def row_start(self):
        """Cached, no engine running yet"""
        if ("cached", "safetensors") not in self.medians and "safetensors" in self.workers:
            self.compare("cached", ["safetensors"], self.options.rounds)
        workers, times = [self.worker() for _ in range(self.options.rounds)], []
        for worker in workers:
            worker.ready()
        self.arrange("cached")
        for worker in workers:
            with self.new_mount("fresh") as mount, contextlib.closing(worker):
                paths = [mount.path / self.directory.name / shard for shard in self.shards]
                times.append(worker.run("load", "gpuiofs", paths, {}))
        self.medians["start", "gpuiofs"] = self.report("gpuiofs", times)
        self.judge("start", "safetensors", 2, "cached")

    def row_variants(self):
        """Cached, engine up: other ways for gpuiofs"""
        self.start_engine()
        cases = [("cached", settings, True) for settings in VARIANTS]
        for case, settings, on_mount in [*cases, ("pinned", {}, True), ("cached", {}, False)]:
            label = f"{describe('gpuiofs', settings)}, {case if on_mount else 'outside the mount'}"
            with self.attempt(label):
                times = [self.time(case, "gpuiofs", settings, on_mount=on_mount) for _ in range(2)]
                self.report(label, times)

    def row_resident(self):
        """Resident, in a new process that has its context"""
        workers, paths = [self.worker() for _ in range(4)], self.paths("gpuiofs")
        self.start_engine()
        self.arrange("cached")
        for worker in workers:
            worker.ready()
        before, began = workers[0].run("used_memory"), time.perf_counter()
        self.workers["gpuiofs"].run("warm", paths)
        self.report("gpuiofs.warm", [time.perf_counter() - began])
        # On HIP each view is a private copy, and four might not fit beside the resident one.
        shares = not checkpoint_model.library_device(self.options.device).startswith("hip")
        times = [w.run("load", "gpuiofs", paths, {"shared": True}, hold=shares) for w in workers]
        slowest, copies = max(times), (workers[0].run("used_memory") - before) / self.size
        self.report("gpuiofs shared=True", times)
        print(f"  {verdict(slowest < 0.05)}: the slowest took {slowest * 1e3:.1f} ms, of 50")
        if shares:
            print(f"  {verdict(round(copies) == 1)}: four processes hold {copies:.2f} copies")
        else:
            print("  skipped: one copy for four processes, since HIP cannot share memory read-only")
        for worker in workers:
            worker.close()

    def row_experts(self):
        """A mixture of experts, in tensors of 512 KiB: cached, engine up"""
        self.start_engine()
        rounds, count = self.options.rounds, len(checkpoint_model.shapes(self.options.model))
        self.compare("cached", [name for name in self.workers if name != "disk"], rounds)
        self.judge("cached", "safetensors", 4)
        seconds = {name: median for (_, name), median in self.medians.items()}
        for label, reuse in (("gpuiofs again", False), ("gpuiofs again, in freed memory", True)):
            job = "load", "gpuiofs", self.paths("gpuiofs"), {}
            times = [self.workers["gpuiofs"].run(*job, reuse=reuse) for _ in range(rounds)]
            seconds[label] = self.report(label, times)
        for label, median in seconds.items():
            print(f"  {median / count * 1e6:7.1f} µs for each of {count} tensors  {label}")

    def row_logits(self):
        """Logits, against the model loaded by safetensors"""
        ways = ["load_file", "load_into", *(["shared"] if "resident" in self.options.rows else [])]
        paths = self.paths(), self.paths("gpuiofs")[0].parent
        results = self.llama.run("logits", *paths, ways, timeout=2 * self.options.timeout)
        for way, (difference, seconds) in results.items():
            outcome = f"MISSED: off by {difference:.3g}" if difference else "equal"
            print(f"  {way}: {outcome}; a pass takes {seconds * 1e3:.1f} ms")
        self.llama.close()

    def row_verify(self):
        """gpuiofs load --verify"""
        device = checkpoint_model.library_device(self.options.device)
        self.arrange("cached")
        result = harness.gpuiofs("load", *self.paths("gpuiofs"), "--device", device, "--verify")
        print("\n".join(f"  {line}" for line in result.stdout.splitlines()[-6:]))


ROWS = [name.removeprefix("row_") for name in vars(Benchmark) if name.startswith("row_")]


def parse_options():
    def among(known):
        def parse(text):
            if unknown := set(text.split(",")) - set(known):
                raise argparse.ArgumentTypeError(f"{unknown} is not among {', '.join(known)}")
            return text.split(",")

        return parse

    parser = argparse.ArgumentParser(description=__doc__)
    usual = [row for row in ROWS if row != "variants"]
    parser.add_argument("--rows", type=among(ROWS), default=usual, help=",".join(ROWS))
    parser.add_argument("--loaders", type=among(LOADERS), default=LOADERS, help=",".join(LOADERS))
    parser.add_argument("--model", choices=checkpoint_model.MODELS, default="8b")
    parser.add_argument(
        "--device", default="cuda:0", help="cuda:0, also on ROCm, or cpu to try it out"
    )
    parser.add_argument("--dir", type=Path, help="keeps the checkpoint here, for the next run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--disk-rounds", type=int, default=3, help="rounds that are not cached")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one load")
    parser.add_argument("--mount-options", default="resident_budget=20G")
    options = parser.parse_args()
    options.loaders = dict.fromkeys(["gpuiofs", *options.loaders])
    return options


def run(options, began):
    """Returns the number of failures."""
    with Benchmark(options) as benchmark:
        benchmark.set_up()
        for name in options.rows:
            row = getattr(benchmark, f"row_{name}")
            print(f"{row.__doc__} (at {time.monotonic() - began:.0f} s)")
            with benchmark.attempt(name):
                row()
    return benchmark.failures


def main():
    options, began, failures = parse_options(), time.monotonic(), 0
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    rows_by_model = {}
    for name in options.rows:
        model = f"{options.model}-experts" if name == "experts" else options.model
        rows_by_model.setdefault(model, []).append(name)
    for model, rows in rows_by_model.items():
        failures += run(argparse.Namespace(**vars(options) | {"model": model, "rows": rows}), began)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
