"""Saves from GPU memory, and the blocks that they leave in the cache."""

import ctypes
import errno
import mmap
import os
import time

import pytest
from harness import _library as lib
from harness._child import pause, say
from harness._library import COPIED, MIB
from harness._runtime import KINDS
from harness.gpu import needs_double
from harness.library import fails
from harness.mount import cached_bytes, wait_until
from saves._rig import BLOCK, LARGE, OLD, SMALL, assert_holds, hold_back, release

DATA = LARGE[: BLOCK + MIB + 3]


def filled(bench, data, kind=None, **options):
    buffer = bench.buffer(len(data), kind, **{"register": False, **options})
    buffer.put(data)
    return buffer.ptr, len(data)


def save_from(bench, name, *buffers):
    size = sum(len(each) if isinstance(each, bytes) else each[1] for each in buffers)
    with lib.Save(bench.mount.path / name, size) as save:
        save.add(*buffers).commit().wait()
    return bench.mount.path / name


def read_back(gpu, path, data):
    """Returns the routes."""
    buffer = gpu.buffer(len(data))
    with lib.File(path) as file:
        assert file.read(buffer.ptr, len(data)) == len(data)
    routes = lib.report().routes
    buffer.expect((0, data))
    buffer.close()
    return routes


@pytest.mark.parametrize("kind", KINDS)
def test_the_engine_takes_every_kind_of_memory(gpu, kind):
    save_from(gpu, "f", SMALL[:9], filled(gpu, DATA, kind, skew=1), SMALL[:5])
    assert lib.report().daemon == len(DATA) + 14
    assert_holds(gpu.mount.backing, f=SMALL[:9] + DATA + SMALL[:5])


@pytest.mark.parametrize("where", ["mount", "no mount"])
def test_kinds_and_sizes_mix(gpu, scratch, where):
    sizes = [3, 5 * MIB, 4096, 300_000, 1, 17 * MIB, 2 * MIB, 9 * MIB + 1, 77, 3 * MIB]
    kinds = ["malloc", "device", "device", "malloc", "managed", "device", "shared", "device"] * 2
    buffers, end = [], 0
    for i, (size, kind) in enumerate(zip(sizes, kinds, strict=False)):
        buffers.append(filled(gpu, LARGE[end : end + size], kind, register=i > 5, skew=i))
        end += size
    path = (gpu.mount.path if where == "mount" else scratch) / "f"
    gpu.save(path, end).add(*buffers).commit().wait()
    assert path.read_bytes() == LARGE[:end]


@needs_double
def test_buffers_may_lie_on_several_gpus(gpu):
    halves = DATA[: 12 * MIB], DATA[12 * MIB :]
    save_from(gpu, "f", *(filled(gpu, half, device=i) for i, half in enumerate(halves)))
    assert_holds(gpu.mount.backing, f=DATA)


@needs_double
def test_the_engine_imports_no_tensor(gpu):
    save_from(gpu, "f", *(filled(gpu, LARGE[i * MIB :][:MIB]) for i in range(40)))
    assert 1 <= gpu.runtime.counters(gpu.engine.pid).imports_opened <= 5
    assert_holds(gpu.mount.backing, f=LARGE[: 40 * MIB])


def save_when_told(runtime, path, size):
    ptr = runtime.alloc(size)
    runtime.fill(ptr, 7, size)
    say(None)
    pause()
    with lib.Save(path, size) as save:
        save.add((ptr, size)).commit().wait()
    return lib.report().daemon


@needs_double
@pytest.mark.parametrize("fault", ["alloc", "import", "pin"])
def test_a_full_or_refused_gpu_costs_only_speed(gpu, fault):
    child = gpu.child(save_when_told, gpu.mount.path / "f", 17 * MIB)
    child.next()
    with gpu.runtime.inject(fault, code=2, count=0) as injected:
        child.resume()
        assert child.result() == 17 * MIB
    assert injected.fired
    assert_holds(gpu.mount.backing, f=bytes([7]) * 17 * MIB)


@needs_double
def test_a_failed_copy_fails_the_save(gpu):
    gpu.mount.create("f", OLD)
    buffer = filled(gpu, LARGE)
    with gpu.runtime.inject("copy", code=1, nth=2, pid=os.getpid()), fails(errno.EINVAL):
        save_from(gpu, "f", buffer)
    assert_holds(gpu.mount.backing, f=OLD)


@pytest.mark.parametrize("where", ["mount", "no mount"])
def test_the_copy_follows_a_streams_work(gpu, scratch, where):
    runtime, path = gpu.runtime, (gpu.mount.path if where == "mount" else scratch) / "f"
    (source, size), (target, _) = filled(gpu, SMALL), filled(gpu, bytes(len(SMALL)))
    stream, save = runtime.create_stream(), gpu.save(path, 2 * size)
    with runtime.gate(stream):
        runtime.copy_async(target, source, size, stream)
        save.stream_add(stream, (target, size)).add(SMALL).commit(lib.SAVE_NOWAIT)
        assert not save.has_reached(COPIED, seconds=0.05)
    save.wait()
    assert path.read_bytes() == SMALL * 2


def test_a_save_is_abandoned_while_its_stream_is_held_up(gpu):
    buffer, stream = filled(gpu, SMALL), gpu.runtime.create_stream()
    save = gpu.save(gpu.mount.path / "f", len(SMALL))
    with gpu.runtime.gate(stream):
        save.stream_add(stream, buffer).commit(lib.SAVE_NOWAIT).abandon().close()
    gpu.runtime.sync(stream)
    assert_holds(gpu.mount.backing)


def exit_in_a_copy(runtime, path, size):
    ptr = runtime.alloc(size)
    runtime.fill(ptr, 7, size)
    save = lib.Save(path, 4 * size).add(*[(ptr, size)] * 4).commit(lib.SAVE_NOWAIT)
    while not save.info.copied:
        time.sleep(0)
    ctypes.CDLL(None).exit(3)


def test_a_process_may_exit_while_its_buffers_are_copied(gpu):
    """The runtime is then torn down under the library's threads."""
    path = gpu.mount.create("f", OLD)
    process = gpu.child(exit_in_a_copy, path, 2 * BLOCK).process
    assert process.wait() == 3, process.stderr.read()
    wait_until(lambda: not gpu.stats.saves_pending, "the save to end")
    assert os.listdir(gpu.mount.backing) == ["f"]
    assert path.read_bytes() in (OLD, bytes([7]) * 8 * BLOCK)


def test_a_new_read_comes_from_the_saves_memory(gpu):
    path = save_from(gpu, "f", SMALL[:8], filled(gpu, DATA))
    assert cached_bytes(gpu.mount.backing / "f") < MIB
    assert read_back(gpu, path, SMALL[:8] + DATA) == {"memory": len(DATA) + 8}
    path.unlink()
    wait_until(lambda: not gpu.engine.pinned_bytes, "the memory to go")


def overwrite(path, mapped):
    with open(path, "r+b") as file:
        if mapped:
            with mmap.mmap(file.fileno(), 0) as view:
                view[MIB : MIB + 3] = b"new"
        else:
            os.pwrite(file.fileno(), b"new", MIB)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_change_right_after_the_save_is_seen(gpu, mapped):
    path = save_from(gpu, "f", filled(gpu, DATA))
    overwrite(gpu.mount.backing / "f", mapped)
    assert "memory" not in read_back(gpu, path, DATA[:MIB] + b"new" + DATA[MIB + 3 :])


def test_the_next_save_of_a_state_takes_over_its_memory(gpu):
    state, other = gpu.buffer(len(DATA), register=False), filled(gpu, DATA)
    footprint = -(-len(DATA) // mmap.PAGESIZE) * mmap.PAGESIZE
    versions = {"1": DATA, "2": DATA[::-1]}
    save_from(gpu, "other", other)
    for name, data in versions.items():
        state.put(data)
        save_from(gpu, name, (state.ptr, len(data)))
        assert gpu.engine.pinned_bytes == 2 * footprint
    assert read_back(gpu, gpu.mount.path / "2", versions["2"]) == {"memory": len(DATA)}
    assert read_back(gpu, gpu.mount.path / "other", DATA) == {"memory": len(DATA)}
    assert "memory" not in read_back(gpu, gpu.mount.path / "1", DATA)


@pytest.mark.parametrize("options", ["pin_budget=40M", "pin=none"])
def test_a_save_may_be_larger_than_the_budget(gpu, options):
    gpu.remount(options)
    save = hold_back(gpu.save(gpu.mount.path / "f", len(LARGE)))
    save.add(filled(gpu, LARGE)).commit()
    release(gpu.mount.path)
    save.wait()
    assert gpu.engine.pinned_bytes <= (40 * MIB if "40M" in options else 0)
    read_back(gpu, gpu.mount.path / "f", LARGE)


@needs_double
def test_a_gpu_fault_in_the_engine_spares_its_committed_saves(gpu):
    mount, buffer, file = gpu.mount, gpu.buffer(MIB), gpu.file(LARGE[:MIB])
    save = hold_back(gpu.save(mount.path / "f", len(DATA))).add(filled(gpu, DATA)).commit()
    with gpu.runtime.inject("copy", code=700, pid=gpu.engine.pid) as fault:
        assert file.read(buffer.ptr, MIB) == MIB
    assert fault.fired and lib.report().daemon == MIB and gpu.stats.engine_count == 2
    buffer.expect((0, LARGE[:MIB]))
    release(mount.path)
    gpu.save(mount.path / "next", 0).after(save).commit().wait()
    assert save.has_reached(lib.DURABLE)
    assert_holds(mount.backing, f=DATA, file=LARGE[:MIB], go=b"", next=b"")
    wait_until(lambda: gpu.stats.engine_failures == 1, "the old engine to exit")


@needs_double
def test_the_next_save_allocates_no_gpu_memory(gpu):
    buffer = filled(gpu, DATA[: 17 * MIB])
    save_from(gpu, "1", buffer)
    with gpu.runtime.inject("alloc", count=0, pid=os.getpid()) as fault:
        save_from(gpu, "2", buffer)
    assert not fault.fired


def save_side_by_side(runtime, paths, size):
    ptr = runtime.alloc(size)
    runtime.fill(ptr, 7, size)
    saves = [lib.Save(path, size).add((ptr, size)).wait(lib.COPIED) for path in paths]
    say(None)
    pause()
    for save in saves:
        save.commit().wait().close()
    say(None)
    pause()


@needs_double
def test_saves_side_by_side_free_no_gpu_memory(gpu):
    """Freeing waits for the trainer's kernels."""
    paths = [gpu.mount.path / name for name in "abcde"]
    child = gpu.child(save_side_by_side, paths, 17 * MIB)
    child.next()
    held = gpu.runtime.counters(child.pid).allocated_bytes
    child.resume()
    child.next()
    assert gpu.runtime.counters(child.pid).allocated_bytes == held > 5 * BLOCK
    assert_holds(gpu.mount.backing, **dict.fromkeys("abcde", bytes([7]) * 17 * MIB))
