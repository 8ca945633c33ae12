#!/usr/bin/env python3
"""POSIX speed of a mount, with and without passthrough, beside its backing directory and bindfs.

Each round mounts afresh and runs every row on all four, in rotating order. A ratio is the median
over the rounds of the backing directory's time divided by the mount's. "stolen" is the share of
processor time that a hypervisor withheld, which slows every round trip. Run it as root.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from harness.mount import BUILD, Mount, is_mountpoint, scratch_directory, wait_until

KIB, MIB = 1 << 10, 1 << 20
FILES_PER_DIRECTORY = 100
PLACES = ["backing", "passthrough", "nopassthrough", "bindfs"]


@dataclass
class Row:
    name: str
    kind: str  # of posix-workload, or the format for find
    path: str
    block: int
    count: int
    state: str  # cold: evicted first; warm: run twice; fresh: new mount, warm backing directory
    target: float | str  # with passthrough: a ratio, or "bindfs"

    @property
    def writes(self):
        return self.kind in ("create", "overwrite")


def rows(size, files):
    blocks, small = size // MIB, files // 4
    return [
        Row("sequential read, cached", "read", "data", MIB, blocks, "warm", 0.95),
        Row("sequential read, new mount", "read", "data", MIB, blocks, "fresh", 0.95),
        Row("sequential read, cold", "read", "data", MIB, blocks, "cold", 0.95),
        Row("O_DIRECT read", "direct", "data", MIB, blocks, "cold", 0.95),
        Row("random 4 KiB, cached", "random", "data", 4 * KIB, blocks * 100, "warm", 0.95),
        Row("random 4 KiB, cold", "random", "data", 4 * KIB, blocks * 8, "cold", 0.95),
        Row("mmap read, cached", "mmap", "data", MIB, blocks, "warm", 0.95),
        Row("write new file, fsync", "create", "new", MIB, blocks // 4, "fresh", 0.9),
        Row("overwrite, cached", "overwrite", "old", MIB, blocks // 4, "warm", 0.9),
        Row("4 KiB writes", "overwrite", "small", 4 * KIB, blocks * 20, "warm", 0.8),
        Row("small files, first", "files", "tree", 4 * KIB, small, "fresh", "bindfs"),
        Row("small files, again", "files", "tree", 4 * KIB, small, "warm", "bindfs"),
        Row("find, first", "%P\\n", "tree", 0, files, "fresh", "bindfs"),
        Row("find, repeated", "%P\\n", "tree", 0, files, "warm", 0.8),
        Row("find and stat, first", "%P %s\\n", "tree", 0, files, "fresh", "bindfs"),
        Row("find and stat, repeated", "%P %s\\n", "tree", 0, files, "warm", 0.8),
    ]


def populate(backing, size, files):
    for name, length in (("data", size), ("old", size // 4), ("small", size // 8)):
        chunk = 4 * KIB if name == "small" else MIB
        with open(backing / name, "wb", buffering=0) as file:
            for _ in range(length // chunk):
                file.write(os.urandom(chunk))
    for i in range(files):
        directory = backing / "tree" / str(i // FILES_PER_DIRECTORY)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / str(i)).write_bytes(os.urandom(4 * KIB) if i < files // 4 else b"")
    subprocess.run(["sync", "-f", backing], check=True)


@contextlib.contextmanager
def reach(place, backing, point, bindfs):
    """Yields the directory under which `place` shows the backing directory."""
    if place == "backing":
        yield backing
    elif place == "bindfs":
        with subprocess.Popen([bindfs, "-f", backing, point]) as daemon:
            try:
                wait_until(lambda: is_mountpoint(point), "bindfs")
                os.stat(point)
                yield point
            finally:
                daemon.terminate()
    else:
        with Mount(backing, point, place):
            yield point


def run_once(row, directory, block):
    """Returns the seconds and a digest of what was read."""
    path = directory / row.path
    if row.block:
        command = [BUILD / "tests/posix-workload", row.kind, path, str(row.block), str(row.count)]
        output = subprocess.run(command, input=block, stdout=subprocess.PIPE, check=True).stdout
        return float(output.split()[0]), output.split()[1]
    with open(os.memfd_create("listing"), "w+b") as listing:
        start = time.perf_counter()
        subprocess.run(["find", path, "-printf", row.kind], stdout=listing, check=True)
        seconds = time.perf_counter() - start
        listing.seek(0)
        return seconds, hashlib.sha256(b"".join(sorted(listing))).digest()


def settle(path, evict):
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    if evict:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)


def measure(row, backing, directory):
    block, file = os.urandom(row.block), backing / row.path
    if row.state == "cold":
        settle(file, evict=True)
    elif row.state == "warm":
        run_once(row, directory, os.urandom(row.block))
    elif not row.writes:
        run_once(row, backing, block)
    result = run_once(row, directory, block)
    if row.writes:
        with open(file, "rb") as written:
            for i in range(row.count):
                assert written.read(row.block) == i.to_bytes(8, sys.byteorder) + block[8:]
        if row.kind == "create":
            file.unlink()
    return result


def processor_ticks():
    """Those in which this machine had work, and those of them that its hypervisor took away."""
    user, nice, system, _, _, irq, softirq, stolen = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    return user + nice + system + irq + softirq + stolen, stolen


def run_row(row, rounds, backing, point, bindfs):
    times, digests = {place: [] for place in PLACES}, set()
    before = processor_ticks()
    for turn in range(rounds):
        for place in PLACES[turn % 4 :] + PLACES[: turn % 4]:
            with reach(place, backing, point, bindfs) as directory:
                seconds, digest = measure(row, backing, directory)
            times[place].append(seconds)
            digests.add(digest)
    busy, stolen = (now - then for now, then in zip(processor_ticks(), before, strict=True))
    assert len(digests) == 1, f"{row.name}: the four did not read the same"
    if row.kind == "overwrite":
        settle(backing / row.path, evict=False)

    result = {"row": row.name, "target": row.target, "seconds": times, "stolen": stolen / busy}
    for place in PLACES[1:]:
        pairs = zip(times["backing"], times[place], strict=True)
        result[place] = statistics.median(native / mounted for native, mounted in pairs)
    rate = row.count / statistics.median(times["backing"])
    result["backing"] = f"{rate * MIB / 1e9:.2f} GB/s" if row.block == MIB else f"{rate:,.0f}/s"
    result["missed"] = []
    if result["passthrough"] < (result["bindfs"] if row.target == "bindfs" else row.target):
        result["missed"].append("passthrough")
    # bindfs serves O_DIRECT from the cache.
    if row.kind != "direct" and result["nopassthrough"] < result["bindfs"]:
        result["missed"].append("nopassthrough")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindfs", default="bindfs", help="the bindfs program")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=int, default=256, help="MiB in the large file")
    parser.add_argument("--files", type=int, default=20000)
    parser.add_argument("--only", default="", help="run the rows whose name holds this")
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    if not shutil.which(args.bindfs):
        parser.error(f"cannot find {args.bindfs}; install bindfs or give --bindfs")

    line = "{:28}{:>14}{:>13}{:>15}{:>8}{:>8}{:>8}  {}".format
    print(line("", *PLACES, "target", "stolen", "missed"), flush=True)
    results = []
    with scratch_directory() as scratch:
        backing, point = scratch / "backing", scratch / "mount"
        backing.mkdir()
        point.mkdir()
        populate(backing, args.size * MIB, args.files)
        for row in rows(args.size * MIB, args.files):
            if args.only in row.name:
                result = run_row(row, args.rounds, backing, point, args.bindfs)
                results.append(result)
                ratios = (f"{result[place]:.2f}" for place in PLACES[1:])
                notes = row.target, f"{result['stolen']:.0%}", ", ".join(result["missed"])
                print(line(row.name, result["backing"], *ratios, *notes), flush=True)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
