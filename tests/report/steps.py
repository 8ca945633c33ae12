"""The steps, but for the tests. Each yields its sections of the report."""

import json
import math
import os
import re
import shlex
from unittest import mock

from bench.gpubench.machine import VENDORS, find_gpu
from bench.gpubench.rig import GIB, MIB
from report.document import Section, verbatim
from report.session import REPOSITORY

BENCHMARKS = ("gpu.py", "cache.py pinning chunks resident", "dropin.py patterns latency disk")
FINDING = re.compile(r"^  (ok|note|warning|broken) +(\S+) +(.*)", re.M)


def outcome(title, result, success):
    body = verbatim(result.output, last=60) if result.problem else ""
    return Section(title, not result.problem, result.problem or success, body)


def set_up(session):
    """A download that fails, or a new compiler's warning, need not cost the other steps."""
    result = session.run([REPOSITORY / "tests/setup.sh", "--tests"], stall=math.inf)
    yield outcome("Setup", result, "installed and built")
    if not result.problem:
        return
    build = session.options.build
    flags = ["-DGPUIOFS_TESTS=ON", "-DGPUIOFS_WERROR=OFF"]
    flags += [] if (build / "CMakeCache.txt").exists() else ["-GNinja"]
    result = session.run(["cmake", "-S", REPOSITORY, "-B", build, *flags])
    if not result.problem:
        result = session.run(["cmake", "--build", build])
    yield outcome("Build with what is installed", result, "built")


def find_gpus(session):
    """Fills session.machines. Yields sections only if it finds no GPU."""
    options, reasons = session.options, []
    if not (options.build / "tests/gpu-bench-worker").exists():
        yield Section("GPU", False, f"{options.build} is not a build with the tests")
        return
    for runtime in [options.runtime] if options.runtime else VENDORS:
        with mock.patch.dict(os.environ, session.gpu_env()):
            machine = find_gpu(options.build, [runtime])
        if machine.gpu:
            session.machines.append(machine)
        else:
            reasons += machine.notes
    if not session.machines:
        yield Section("GPU", False, f"no runtime finds a GPU. {'; '.join(reasons)}")
        # The doctor knows the usual causes, and sees the cards that no runtime shows.
        yield from doctor(session)


def on_a_mount(session, *arguments):
    """Runs the doctor on a mount, where the engine does the transfers, as it will in use."""
    backing, mountpoint, env = session.work / "backing", session.work / "mount", session.gpu_env()
    for directory in (backing, mountpoint):
        directory.mkdir(exist_ok=True)
    mounting = session.run([session.gpuiofs, "mount", backing, mountpoint], env, unmount=False)
    if mounting.problem:
        mounting.problem, mounting.status = f"gpuiofs mount {mounting.problem}", None
        return mounting
    return session.run([session.gpuiofs, "doctor", *arguments, mountpoint], env)


def doctor(session):
    result = on_a_mount(session)
    verdicts = [verdict for verdict, _, _ in FINDING.findall(result.output)]
    summary = f"{verdicts.count('broken')} broken, {verdicts.count('warning')} with a warning"
    if result.status not in (0, 1) or not verdicts:
        summary = result.problem
    yield Section("Doctor", not result.problem, summary, verbatim(result.output))


def p2p_findings(output):
    """The doctor's lines on P2P, each after its subject."""
    subject = ""
    for line in output.splitlines():
        if not line.startswith(" "):
            subject = line
        elif (found := FINDING.match(line)) and found[2].startswith("p2p"):
            yield subject, *found.groups()


def qualify(session):
    result = on_a_mount(session, "--qualify-p2p")
    findings = list(p2p_findings(result.output))
    trials = [each for each in findings if each[2] in ("p2p-read", "p2p-write")]
    broken = [f"{gpu}, {check}: {text}" for gpu, word, check, text in trials if word == "broken"]
    if broken:
        summary = f"not qualified. {broken[0]}"
    elif result.problem:
        summary = f"not qualified. The doctor {result.problem}"
    else:
        gpus = ", ".join(dict.fromkeys(gpu for gpu, *_ in trials))
        summary = f"qualified: {gpus} read and wrote the right bytes by P2P alone"
    lines = "\n".join("{:8} {:8}{:14}{}".format(*each) for each in findings)
    # The rest repeats the doctor's own section, unless it holds the cause.
    body = verbatim(lines if broken or not result.problem else result.output)
    yield Section("P2P qualification", not result.problem, summary, body)


def sizes_for(machine):
    """The usual sizes, or less on a small GPU: each worker keeps a buffer for each kind of row."""
    size = 8 * MIB if machine.simulated else 4 * GIB
    while size > 64 * MIB and size > machine.memory // 18:
        size //= 2
    sizes = [f"--size={size}", f"--disk-size={min(size // 2, GIB)}", f"--resident-size={size}"]
    return [*sizes, f"--samples={min(20_000, size // (64 << 10))}"]


def benchmark(session, machine, line):
    script, *arguments = shlex.split(line)
    runtime, figures = machine.vendor.runtime, session.scratch / "figures.json"
    figures.unlink(missing_ok=True)
    argv = [session.python, REPOSITORY / "tests/bench" / script, *sizes_for(machine), *arguments]
    argv += ["--runtime", runtime, "--dir", session.work / "bench", "--json", figures]
    result = session.run(argv, {**session.gpu_env(), "GPUIOFS_BENCH_UDEV": "1"})
    groups = json.loads(figures.read_text())["groups"].values() if figures.exists() else ()
    rows = [row for group in groups for row in group["rows"]]
    failed = sum(bool(each.get("error")) for each in (*groups, *rows))
    skipped = sum("skipped" in row for row in rows)
    measured = sum(bool(row["median"]) for row in rows)
    summary = f"{measured} rows measured, {skipped} skipped, {failed} failed"
    if result.problem and not (failed and result.status == 1):
        summary += f"; {result.problem}"
    title = f"Benchmark on {runtime.upper()}: {line}"
    return Section(title, not result.problem, summary, verbatim(result.output))


def bench(session):
    for machine in session.machines:
        for line in session.options.bench or BENCHMARKS:
            yield benchmark(session, machine, line)
