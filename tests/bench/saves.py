#!/usr/bin/env python3
"""Times the saving of a model and its optimizer while it trains, and their loading afterwards.

The peer is dcp.async_save with all its staging options on, and a process of 8 threads as its
writer. It and PyTorch's loaders use the backing directory. Each save is loaded by a new process,
which checks its bytes, and a figure is the median of its rounds. Needs only PyTorch, room for the
state twice on the disk, and room for it once in /dev/shm.
"""

import argparse
import collections
import contextlib
import shutil
import signal
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(1, str(Path(__file__).resolve().parents[2] / "gpuio/python"))

import torch._dynamo  # noqa: F401 (an optimizer imports it, and the workers then share the cost)
from harness import mount as harness
from pytorch_worker import JobFailed, Worker
from saves_worker import MODELS, SAVERS, SaveJobs

PEER = "dcp.async_save"
LOADERS = {
    "gpuiofs.torch.save": "gpuiofs.torch.load",
    "StorageWriter": "StorageReader",
    PEER: "dcp.load",
}
TORCH_LOADERS = "torch.load", "torch.load mmap=True"
DISK_SETTINGS = (1, True), (4, True), (16, True), (4, False)  # threads, O_DIRECT


def verdict(met, text):
    print(f"    {'met' if met else 'MISSED'}: {text}")


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


class Benchmark(contextlib.ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options, self.failures, self.began = options, 0, time.monotonic()
        self.samples = collections.defaultdict(list)  # by figure and contender
        self.scratch = self.enter_context(harness.scratch_directory())
        self.backing, self.mountpoint = self.scratch / "backing", self.scratch / "mount"
        self.mountpoint.mkdir()

    def worker(self):
        return contextlib.closing(Worker(SaveJobs, self.options, self.scratch))

    @contextlib.contextmanager
    def attempt(self, label):
        print(f"{label} (at {time.monotonic() - self.began:.0f} s)", file=sys.stderr)
        try:
            yield
        except JobFailed as error:
            print(f"FAILED {label}: {error}")
            self.failures += 1

    def measure_machine(self):
        size, path = (4 << 30 if self.options.model == "16g" else 128 << 20), self.scratch / "disk"
        with self.worker() as worker:
            self.link_out, self.link_in = worker.run("link")
            best = max(DISK_SETTINGS, key=lambda each: worker.run("disk", path, size // 4, *each))
            self.disk = statistics.median(worker.run("disk", path, size, *best) for _ in range(3))
        print(f"The link: {self.link_out / 1e9:.1f} GB/s out, {self.link_in / 1e9:.1f} GB/s in")
        print(f"The disk: {self.disk / 1e9:.2f} GB/s, with threads={best[0]} direct={best[1]}")

    def load(self, loader, path, expected):
        with self.worker() as worker:
            return worker.run("load", loader, path, expected)

    def measure(self, saver, deadline):
        """The first save of a new process on a new mount, and then pairs of saves."""
        self.backing.mkdir()
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.backing)
            directory = self.backing
            if saver != PEER:
                options = self.options.mount_options
                mount = stack.enter_context(harness.Mount(self.backing, self.mountpoint, options))
                stack.callback(lambda: print(mount.log, file=sys.stderr))
                directory = self.mountpoint
            with self.worker() as trainer:
                self.size, self.count = trainer.run("set_up", saver, self.link_out)
                name, expected = self.rounds(trainer, saver, directory, deadline)
                trainer.run("end")
            if saver != PEER:
                self.read_with_pytorch(saver, self.backing / name, expected, deadline)

    def rounds(self, trainer, saver, directory, deadline):
        """A pair is a save to a new name, and a non-blocking one over it.

        Returns the name and the digest of the last.
        """
        for number in range(1 + 2 * self.options.rounds):
            began, pair = time.monotonic(), (number + 1) // 2
            path, second = directory / f"state{pair}", number > 0 and number % 2 == 0
            expected, figures = trainer.run("save", path, second)
            if second:
                figures["replaced"] = figures.pop("durable")
            elif number:
                remove(directory / f"state{pair - 1}")
            for name, value in figures.items() if number else [("first", figures["free"])]:
                self.samples[name, saver].append(value)
            self.samples["load", LOADERS[saver]].append(self.load(LOADERS[saver], path, expected))
            if number >= 2 and 2 * time.monotonic() - began > deadline:
                break
        return path.name, expected

    def read_with_pytorch(self, saver, path, expected, deadline):
        """That checks what reached the disk, and leaves it cached as torch.save would."""
        if saver == "StorageWriter":
            self.load("dcp.load", path, expected)
            return
        self.load("torch.load", path, expected)
        times = {loader: [self.load(loader, path, expected)] for loader in TORCH_LOADERS}
        best = min(times, key=times.get)
        while len(times[best]) < self.options.rounds and time.monotonic() < deadline:
            times[best].append(self.load(best, path, expected))
        self.samples.update({("load", loader): each for loader, each in times.items()})

    def median(self, figure, name):
        samples = self.samples.get((figure, name))
        return statistics.median(samples) if samples else None

    def table(self, title, figure, names, scale=1, unit="s"):
        """Prints each line, and yields ours for their verdicts."""
        print(title)
        for name in names:
            if (median := self.median(figure, name)) is not None:
                rate = f" {self.size / median / 1e9:6.2f} GB/s" if unit == "s" else ""
                each = " ".join(f"{value * scale:.3f}" for value in self.samples[figure, name])
                print(f"  {median * scale:8.3f} {unit}{rate}  {name}  [{each}]")
                if name.startswith(("gpuiofs", "Storage")):
                    yield name, median

    def judge_rate(self, seconds, limit, what, least):
        share = self.size / seconds / limit
        verdict(share >= least, f"{share:.2f} of {what}; the target is {least}")

    def judge_against(self, seconds, figure, rivals, least):
        if medians := [(m, name) for name in rivals if (m := self.median(figure, name))]:
            ratio, rival = min(medians)[0] / seconds, min(medians)[1]
            verdict(ratio >= least, f"{ratio:.2f} times {rival}; the target is {least}")

    def report(self):
        print(f"{self.size / 1e9:.2f} GB in {self.count} tensors, on {self.options.device}")
        for _, seconds in self.table("Until the buffers are free", "free", SAVERS):
            self.judge_rate(seconds, self.link_out, "the link", 0.9)
            self.judge_against(seconds, "free", [PEER], 1)
        for _, seconds in self.table("The same, for the first save", "first", SAVERS):
            self.judge_against(seconds, "first", [PEER], 4)
        list(self.table("A step without a save", "step", SAVERS, 1e3, "ms"))
        title = "What a save adds to its step, which waits only before the optimizer"
        for _, seconds in self.table(title, "stall", SAVERS, 1e3, "ms"):
            verdict(seconds < 0.03, "the target is under 30 ms")
        title = "What it adds to the steps while it is written"
        for _, share in self.table(title, "slowdown", SAVERS, 100, "%"):
            verdict(share < 0.02, "the target is under 2%")
        for _, seconds in self.table("Until durable", "durable", SAVERS):
            self.judge_rate(seconds, self.disk, "the disk", 0.95)
        list(
            self.table("The same, and the checkpoint that it replaces is freed", "replaced", SAVERS)
        )
        loaders = [*LOADERS.values(), *TORCH_LOADERS]
        for name, seconds in self.table("A new process loads it", "load", loaders):
            self.judge_rate(seconds, self.link_in, "the link", 0.8)
            rivals = ["dcp.load"] if name == "StorageReader" else TORCH_LOADERS
            self.judge_against(seconds, "load", rivals, 5)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--savers", nargs="+", choices=SAVERS, default=list(SAVERS))
    parser.add_argument("--model", choices=MODELS, default="16g")
    parser.add_argument(
        "--device", default="cuda:0", help="cuda:0, also on ROCm, or cpu to try it out"
    )
    parser.add_argument("--rounds", type=int, default=3, help="pairs of saves after the first")
    parser.add_argument(
        "--limit",
        type=float,
        default=270,
        help="seconds, shared among the savers: past its share, one stops after its first pair",
    )
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a save or a load")
    parser.add_argument("--mount-options", default="pin_budget=40G")
    return parser.parse_args()


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    with Benchmark(options) as benchmark:
        benchmark.measure_machine()
        try:
            for done, saver in enumerate(options.savers):
                left = benchmark.began + options.limit - time.monotonic()
                with benchmark.attempt(saver):
                    benchmark.measure(saver, time.monotonic() + left / (len(options.savers) - done))
        finally:  # a run that is stopped still gives the figures that it has
            if benchmark.samples:
                benchmark.report()
    return 1 if benchmark.failures else 0


if __name__ == "__main__":
    sys.exit(main())
