"""Groups of rows that move one large range. Each yields its rows and targets."""

import os
import time
from functools import partial

from .rig import BLOCK, GIB, MIB, NOBODY
from .table import Peer, Row, Target, choices
from .worker import JobFailed

OURS = {"method": "gpuiofs", "registered": 1}
ONE_CALL = {"threads": 1, "chunk": 0}
MODES = {"buffered": 0, "O_DIRECT": 1}
SETTLE_SECONDS = 0.4
KINDS = ["device", "vmm", "pool", "managed", "pinned", "shared", "malloc"]


def from_disk(rig, run):
    """Wraps a read of the file "disk" so that it starts uncached, and proves that it did."""

    def cold(**settings):
        rig.evict("disk")
        reply = run(**settings)
        if reply["disk_bytes"] < 0.99 * reply["bytes"]:
            raise JobFailed(f"only {reply['disk_bytes'] / reply['bytes']:.0%} came from the disk")
        return reply

    return cold


def vendor_row(rig, *args, **more):
    """A Peer that uses cuFile or hipFile. hipFile is tuned with P2P allowed, and without."""
    row = Peer(*args, **more)
    if rig.vendor.runtime == "hip":
        row.sweep = [{**each, "compat": compat} for each in row.sweep or [{}] for compat in (0, 1)]
    return row


def readers(rig, stack):
    """Workers by a suffix for their rows: the files' owner and, given root, another user."""
    workers = {"": rig.main}
    if os.getuid() == 0:
        workers[", other user"] = stack.enter_context(rig.worker(uid=NOBODY))
    else:
        print("  Run as root to measure also as a user who does not own the files.")
    return workers


def settled(rig, pinned):
    """The mount's status, once its engines have pinned that many bytes or have come to rest."""
    last = now = rig.main.run("status")
    active = began = time.monotonic()
    while now["pinned"] < pinned and time.monotonic() < min(active + SETTLE_SECONDS, began + 3):
        time.sleep(0.05)
        now = rig.main.run("status")
        if now["pinned"] != last["pinned"] or now["mount_cpu_s"] - last["mount_cpu_s"] > 0.005:
            active = time.monotonic()
        last = now
    return now


def read_whole(rig, worker, **settings):
    """The engine may put the pinning off until it is idle. That is part of this read's cost."""
    before = rig.main.run("status")
    reply = worker.run("read", file="big", size=rig.options.size, **OURS, **settings)
    after = settled(rig, before["pinned"] + reply["bytes"] - BLOCK)
    return {**reply, "cpu_s": max(reply["cpu_s"], after["mount_cpu_s"] - before["mount_cpu_s"])}


def read_first(rig, worker, **settings):
    rig.await_quiet("big")
    rig.keeper.run("unpin", file="big")
    return read_whole(rig, worker, **settings)


def link_row(rig, size):
    return Peer("pinned copy: the link", partial(rig.peer.run, "link", size=size))


def loop_rows(rig):
    read = partial(rig.peer.run, "read", file="big", size=rig.options.size, method="loop")
    return (
        Peer(
            "pread and pinned-copy loop",
            read,
            sweep=choices(threads=[8, 12, 16], chunk=[MIB, 2 * MIB, 4 * MIB]),
        ),
        Peer(
            "the same, never sleeping",
            partial(read, spin=1),
            sweep=choices(threads=[12, 16], chunk=[MIB, 2 * MIB]),
        ),
    )


def cached(rig, stack):
    """A file in the page cache, into device memory"""
    rig.provide_cached("big")
    api = rig.vendor.api
    whole = {"file": "big", "size": rig.options.size}
    read, first = partial(rig.main.run, "read", **whole), partial(read_first, rig)
    by_cufile = partial(rig.peer.run, "read", **whole, method="cufile")

    link, loops = link_row(rig, rig.options.size), loop_rows(rig)
    cufile = vendor_row(rig, f"{api}Read, one call", by_cufile, sweep=choices(registered=[0, 1]))
    threaded = vendor_row(
        rig,
        f"{api}Read, threads",
        partial(by_cufile, registered=1),
        sweep=choices(threads=[8, 16], chunk=[4 * MIB, 16 * MIB]),
    )
    yield from (link, *loops, cufile, threaded)

    shifted = Row("gpuiofs, first read, offset 4095", partial(first, rig.main, offset=4095))
    yield shifted
    for suffix, worker in readers(rig, stack).items():
        # The order of these rows gives each its state: the second read follows the first.
        once = Row(f"gpuiofs, first read{suffix}", partial(first, worker))
        again = Row(f"gpuiofs, read again{suffix}", partial(worker.run, "read", **whole, **OURS))
        yield from (once, again)
        yield Target(f"read again / link{suffix}", again, ">=", 0.97, (link,))
        yield Target(f"read again, CPU-s per GB{suffix}", again, "<=", 0.005, metric="cpu_s_per_gb")
        yield Target(f"first read / loop{suffix}", once, ">=", 1, loops)
        yield Target(f"first read / loop, CPU{suffix}", once, "<=", 0.333, loops, "cpu_s_per_gb")
        yield Target(f"first read / one {api}Read{suffix}", once, ">=", 2, (cufile,))
        if worker is rig.main:
            yield Target("first read, offset 4095 / aligned", shifted, ">=", 0.95, (once,))
            yield from offsets(read)


def offsets(read):
    aligned = Row("gpuiofs, third read", partial(read, **OURS))
    yield aligned
    for offset in (1, 8, 4095):
        row = Row(f"gpuiofs, offset {offset}", partial(read, **OURS, offset=offset))
        yield row
        yield Target(f"offset {offset} / aligned", row, ">=", 0.95, (aligned,))


def uncached(rig, stack):
    """A file on the disk, into device memory"""
    rig.provide("disk")
    size = rig.options.disk_size
    workers = readers(rig, stack)
    shown = ("gb_per_s", "cpu_s_per_gb", "from_disk")
    trial = {"size": max(size // 2 // BLOCK, 1) * BLOCK}
    threaded = [{"threads": n, "chunk": chunk * MIB} for n, chunk in [(4, 16), (8, 1), (16, 4)]]

    def cold(worker, **settings):
        return from_disk(rig, partial(worker.run, "read", file="disk", size=size, **settings))

    for mode, direct in MODES.items():
        disk = Peer(
            f"{mode}: pread into host memory",
            cold(rig.peer, method="posix", memory="malloc", direct=direct),
            shown,
            [ONE_CALL, *threaded],
            trial,
        )
        cufile = vendor_row(
            rig,
            f"{mode}: {rig.vendor.api}Read",
            cold(rig.peer, method="cufile", registered=1, direct=direct),
            shown,
            [ONE_CALL, threaded[-1]],
            trial,
        )
        yield from (disk, cufile)
        for suffix, worker in workers.items():
            ours = Row(f"{mode}: gpuiofs{suffix}", cold(worker, **OURS, direct=direct), shown)
            yield ours
            yield Target(f"{mode} / disk{suffix}", ours, ">=", 0.95, (disk,))
            yield Target(f"{mode} / {rig.vendor.api}Read{suffix}", ours, ">=", 1, (cufile,))
            if direct and worker is rig.main:
                shifted = Row(
                    f"{mode}: gpuiofs, offset 1", cold(worker, **OURS, direct=1, offset=1), shown
                )
                yield shifted
                yield Target(f"{mode}, offset 1 / aligned", shifted, ">=", 0.95, (ours,))


def engine(rig, stack):
    """The engine's start-up and memory"""
    rig.provide_cached("big")
    rig.provide("disk")
    worker = stack.enter_context(rig.variant("idle", "engine_idle=1s")).main
    size = rig.options.size

    def life():
        # The worker's own GPU memory must be all there before the first reading.
        worker.run("read", method="loop", file="big", size=size, threads=8, chunk=2 * MIB)
        worker.run("prepare", size=rig.options.disk_size)
        before = worker.run("status")
        start = worker.run("read", **OURS, daemon=1, file="big", size=size)["first_use_s"]
        rig.evict("disk")
        worker.run("read", **OURS, daemon=1, file="disk", size=rig.options.disk_size, direct=1)
        during = worker.run("status")
        worker.run("release")
        deadline = time.monotonic() + 5
        while (after := worker.run("status"))["engines"] or after["gpu_used"] > before["gpu_used"]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if after["engines"]:
            raise JobFailed("the engine did not exit after engine_idle")
        return {
            "start_s": start,
            "gpu_mib": (during["gpu_used"] - before["gpu_used"]) / MIB,
            "idle_gpu_mib": (after["gpu_used"] - before["gpu_used"]) / MIB,
            "pool_mib": during["staging"] / MIB,
        }

    if rig.vendor.runtime == "hip" and life()["gpu_mib"] == 0:
        print("  The engine's GPU memory is left out: HIP's count of free memory does not show it.")
        row = Row("engine", life, ("start_s", "pool_mib"))
    else:
        row = Row("engine", life, ("start_s", "gpu_mib", "idle_gpu_mib", "pool_mib"))
        yield Target("MiB of the GPU in use", row, "<=", 300, metric="gpu_mib")
        yield Target("MiB of the GPU after idling out", row, "<=", 0, metric="idle_gpu_mib")
    yield row
    yield Target("MiB of staging buffers", row, "<=", 256, metric="pool_mib")


def writes(rig, _):
    """A new file from device memory, without fsync"""
    size = rig.options.disk_size
    trial = {"size": max(size // 4 // BLOCK, 1) * BLOCK}
    threaded = {"threads": 8, "chunk": 4 * MIB}
    sweep = [{**each, "allocate": allocate} for each in (ONE_CALL, threaded) for allocate in (0, 1)]
    for mode, direct in MODES.items():
        job = {"file": "written", "size": size, "direct": direct}
        write = partial(rig.peer.run, "write", **job)
        host = Peer(
            f"{mode}: pwrite from host memory",
            partial(write, method="posix", memory="malloc"),
            sweep=sweep,
            trial=trial,
        )
        cufile = vendor_row(
            rig,
            f"{mode}: {rig.vendor.api}Write",
            partial(write, method="cufile", registered=1),
            sweep=[ONE_CALL, threaded],
            trial=trial,
        )
        ours = Row(f"{mode}: gpuiofs", partial(rig.main.run, "write", **job, **OURS))
        yield from (host, cufile, ours)
        yield Target(f"{mode} / host memory", ours, ">=", 0.95, (host,))
        yield Target(f"{mode} / {rig.vendor.api}Write", ours, ">=", 1, (cufile,))


def kinds(rig, _):
    """A cached file of at most 1 GiB into each kind of memory, one call"""
    rig.provide_cached("big")
    size = min(rig.options.size, GIB)
    rig.await_quiet("big")
    for _ in range(2):
        rig.main.run("read", **OURS, file="big", size=size, unchecked=1)
    for kind in KINDS:
        job = {"file": "big", "size": size, "memory": kind}
        read = partial(rig.main.run, "read", **job)
        sweep = choices(registered=[0, 1])
        if kind == "vmm" and rig.vendor.runtime == "hip":  # hipFile refuses a call across pieces
            sweep.append({"piecewise": 1})
        cufile = vendor_row(
            rig,
            f"{kind}: {rig.vendor.api}Read",
            partial(rig.peer.run, "read", **job, method="cufile"),
            sweep=sweep,
        )
        registered = Row(f"{kind}: gpuiofs", partial(read, **OURS))
        yield from (cufile, registered)
        yield Target(f"{kind} / {rig.vendor.api}", registered, ">=", 1, (cufile,))
        if kind == "shared":  # gpuiofs_host_alloc's, which needs no registration
            continue
        bare = Row(f"{kind}: gpuiofs, unregistered", partial(read, method="gpuiofs"))
        yield bare
        yield Target(f"{kind}, unregistered / {rig.vendor.api}", bare, ">=", 1, (cufile,))
        if kind == "device":
            yield Target("device, unregistered / registered", bare, ">=", 0.85, (registered,))


def dropin(rig, stack):
    """The same client on the vendor's cuFile or hipFile and on ours, cached"""
    rig.provide_cached("big")
    rig.await_quiet("big")
    worker = stack.enter_context(rig.worker(dropin=True))
    size = min(rig.options.size, GIB)
    link = link_row(rig, size)
    yield link
    for label, chunk in {"64 MiB calls": 64 * MIB, "one call": 0}.items():
        job = {"method": "cufile", "file": "big", "size": size, "chunk": chunk}
        sweep = choices(registered=[0, 1])
        theirs = vendor_row(
            rig, f"{label}: {rig.vendor.name}'s", partial(rig.peer.run, "read", **job), sweep=sweep
        )
        ours = Row(f"{label}: ours", partial(worker.run, "read", **job), sweep=sweep)
        yield from (theirs, ours)
        near_link = Target(f"{label} / link", ours, ">=", 0.9, (link,))
        yield Target(
            f"{label} / {rig.vendor.name}'s", ours, ">=", 2, (theirs,), otherwise=near_link
        )


def host(rig, stack):
    """A cached file of at most 1 GiB into a host buffer, in a process that uses no GPU"""
    rig.provide_cached("big")
    worker = stack.enter_context(rig.worker())
    read = partial(worker.run, "read", file="big", size=min(rig.options.size, GIB), memory="shared")
    pread = Peer("one pread", partial(read, method="posix"))
    ours = Row("gpuiofs", partial(read, **OURS))
    yield from (pread, ours)
    yield Target("gpuiofs / pread", ours, ">=", 1, (pread,))
