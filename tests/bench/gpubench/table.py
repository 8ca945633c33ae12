"""Rows and targets: tuning the peers, interleaving the rounds, and printing the medians."""

import dataclasses
import itertools
import operator
import statistics
import time
from collections.abc import Callable

from .rig import KIB, MIB
from .worker import JobFailed, JobSkipped

COLUMNS = {
    "gb_per_s": lambda v: f"{v:6.2f} GB/s",
    "cpu_s_per_gb": lambda v: f"{v:.4f} CPU-s/GB",
    "per_s": lambda v: f"{v:9,.0f} /s",
    "p50_us": lambda v: f"p50 {v:6.1f} us",
    "p99_us": lambda v: f"p99 {v:6.1f} us",
    "write_us": lambda v: f"write {v:,.0f} us",
    "read_us": lambda v: f"read {v:,.0f} us",
    "kernels_per_s": lambda v: f"{v:.0f} kernels/s",
    "large_gb_per_s": lambda v: f"beside {v:.1f} GB/s",
    "from_disk": lambda v: f"disk {v:.0%}",
    "start_s": lambda v: f"start-up {v:.3f} s",
    "gpu_mib": lambda v: f"GPU {v:.0f} MiB",
    "idle_gpu_mib": lambda v: f"after idling {v:.0f} MiB",
    "pool_mib": lambda v: f"staging buffers {v:.0f} MiB",
}
LOWER_IS_BETTER = ("p50_us", "start_s")
FINALISTS = 2  # of a long sweep, which one disturbed run must not decide
COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


def short(number):
    return f"{number // MIB}M" if number >= MIB else f"{number // KIB}K" if number > KIB else number


def choices(**values):
    """Every combination of the given settings."""
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


@dataclasses.dataclass
class Row:
    name: str
    run: Callable  # takes further settings, and returns the worker's reply
    shown: tuple = ("gb_per_s", "cpu_s_per_gb")
    sweep: list = dataclasses.field(default_factory=list)  # settings, of which the fastest is used
    trial: dict = dataclasses.field(default_factory=dict)  # what makes the sweep's runs shorter
    settings: dict = dataclasses.field(default_factory=dict)
    rounds: list = dataclasses.field(default_factory=list)
    error: str = ""
    skipped: str = ""  # why this machine cannot run it

    def try_each(self, sweep):
        """Pairs of speed and settings, fastest first. Fails only if every choice does."""
        tried, failure = [], None
        for settings in sweep:
            try:
                reply = self.run(**settings, **self.trial, unchecked=1)
                tried.append((reply["bytes"] / reply["seconds"], settings))
            except JobSkipped as caught:
                failure = failure or caught
            except JobFailed as caught:
                failure = caught
                print(f"  {self.name}: not with {settings}: {failure}")
        if failure and not tried:
            raise failure
        return sorted(tried, key=operator.itemgetter(0), reverse=True)

    def tune(self):
        tried = self.try_each(self.sweep)
        if len(tried) > 2 * FINALISTS:
            tried += self.try_each(settings for _, settings in tried[:FINALISTS])
        if tried:
            self.settings = max(tried, key=operator.itemgetter(0))[1]

    def measure(self):
        reply = self.run(**self.settings)
        if reply.get("bytes"):
            reply["gb_per_s"] = reply["bytes"] / reply["seconds"] / 1e9
            reply["cpu_s_per_gb"] = reply["cpu_s"] / reply["bytes"] * 1e9
            reply["per_s"] = reply["operations"] / reply["seconds"]
            reply["from_disk"] = reply["disk_bytes"] / reply["bytes"]
        self.rounds.append(reply)

    def attempt(self, step):
        if not self.error and not self.skipped:
            try:
                step(self)
            except JobSkipped as reason:
                self.skipped = str(reason)
            except Exception as failure:
                self.error = str(failure) if isinstance(failure, JobFailed) else repr(failure)
                print(f"  {self.name}: FAILED: {self.error}")

    def median(self, metric):
        if self.error or not self.rounds:
            raise JobFailed(f"needs '{self.name}'")
        return statistics.median(each[metric] for each in self.rounds)

    def values(self):
        return [each[self.shown[0]] for each in self.rounds]

    def speeds(self):
        return [1 / value if self.shown[0] in LOWER_IS_BETTER else value for value in self.values()]

    def line(self):
        if self.skipped:
            return f"  {self.name:46} skipped: {self.skipped}"
        values = self.values()
        middle = statistics.median(values)
        cells = [COLUMNS[metric](self.median(metric)) for metric in self.shown]
        if len(values) > 1 and middle:
            cells.append(f"±{(max(values) - min(values)) / 2 / middle:.0%}")
        cells += [f"{key}={short(value)}" for key, value in self.settings.items()]
        cells.append(self.rounds[-1].get("routes", ""))
        return f"  {self.name:46} {'  '.join(cells)}".rstrip()

    def as_json(self):
        shown = () if self.error or self.skipped else self.shown
        return {
            "name": self.name,
            "median": {metric: self.median(metric) for metric in shown},
            "settings": self.settings,
            "rounds": self.rounds,
            "error": self.error or None,
            **({"skipped": self.skipped} if self.skipped else {}),
        }


class Peer(Row):
    """A row that does not use gpuiofs, and so is the same for every build."""


@dataclasses.dataclass
class Target:
    """The row's median, divided by the best of the peers' if there are any, against a bound."""

    text: str
    row: Row
    comparison: str
    bound: float
    peers: tuple = ()
    metric: str = "gb_per_s"
    otherwise: "Target | None" = None  # meeting this one is enough too

    def without_skipped(self):
        """What is left of the target on this machine, or None."""
        peers = tuple(peer for peer in self.peers if not peer.skipped)
        if self.row.skipped or (self.peers and not peers):
            return self.otherwise and self.otherwise.without_skipped()
        return dataclasses.replace(self, peers=peers)

    def judge(self):
        verdict = self.judge_alone()
        if not verdict["met"] and self.otherwise and (other := self.otherwise.judge())["met"]:
            return other
        return verdict

    def judge_alone(self):
        verdict = {"target": self.text, "comparison": self.comparison, "bound": self.bound}
        try:
            value = self.row.median(self.metric)
            if self.peers:
                best = max if self.comparison == ">=" else min
                value /= best(peer.median(self.metric) for peer in self.peers)
        except (JobFailed, ZeroDivisionError) as failure:
            return {**verdict, "value": None, "met": None, "error": str(failure)}
        return {**verdict, "value": value, "met": COMPARISONS[self.comparison](value, self.bound)}


@dataclasses.dataclass
class NoSlower:
    """A row's speed against the baseline's, which it may miss by the spread between rounds."""

    row: Row
    baseline: Row

    def judge(self):
        verdict = {"target": f"{self.row.name} / baseline", "comparison": ">="}
        for row in (self.row, self.baseline):
            if row.error or not all(row.values()):
                error = f"needs '{row.name}'"
                return {**verdict, "bound": 1, "value": None, "met": None, "error": error}
        ours, theirs = self.row.speeds(), self.baseline.speeds()
        value = statistics.median(ours) / statistics.median(theirs)
        spread = max(spread_of(ours), spread_of(theirs))
        bound = round(1 - spread, 3)
        rounds = list(map(operator.truediv, ours, theirs))
        verdict.update(value=value, bound=bound, met=value >= bound, spread=spread, rounds=rounds)
        return verdict


def spread_of(speeds):
    """The range over the median, without the slowest round, which could excuse any loss."""
    kept = sorted(speeds)[1:] if len(speeds) > 2 else speeds
    return (max(kept) - min(kept)) / statistics.median(speeds)


def verdict_line(verdict):
    if verdict["met"] is None:
        return f"  unknown {verdict['target']}: {verdict['error']}"
    value = f"{verdict['value']:,.0f}" if verdict["value"] >= 1000 else f"{verdict['value']:.4g}"
    word = "met    " if verdict["met"] else "MISSED "
    line = f"  {word} {verdict['target']}: {value} ({verdict['comparison']} {verdict['bound']:,})"
    if "spread" in verdict:
        ratios = " ".join(f"{ratio:.2f}" for ratio in verdict["rounds"])
        line += f"; spread {verdict['spread']:.1%}; rounds {ratios}"
    return line


def run_table(rows, baselines, targets, rounds, deadline):
    """Prints the table and returns it. A row that fails is left out of later rounds.

    `baselines` has the other build's rows, by the name of ours. The two of a pair run one after the
    other, and take turns to go first. Nothing starts after `deadline`, a monotonic time.
    """
    turns = [[row, baselines[row.name]] if row.name in baselines else [row] for row in rows]
    for number, step in enumerate([Row.tune, *[Row.measure] * rounds]):
        for turn in turns:
            for row in turn if number % 2 else reversed(turn):
                if time.monotonic() < deadline:
                    row.attempt(step)
    rows = [row for turn in turns for row in turn]
    for row in rows:
        if not row.rounds and not row.skipped:
            row.error = row.error or "out of time"
        if not row.error:
            print(row.line())
    verdicts = [left.judge() for target in targets if (left := target.without_skipped())]
    pairs = [turn for turn in turns if len(turn) == 2 and not any(row.skipped for row in turn)]
    verdicts += [NoSlower(*pair).judge() for pair in pairs]
    for verdict in verdicts:
        print(verdict_line(verdict))
    return {"rows": [row.as_json() for row in rows], "targets": verdicts}
