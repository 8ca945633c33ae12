"""Each form of a copy is taken over, with the order and the errors that the runtime gives it."""

import ctypes
import subprocess
import sys
import threading

import pytest
from harness._child import pause, say
from harness.commands import MIB
from harness.gpu import MODE, needs_double
from harness.mount import gpuiofs
from harness.pytorch import needs_nvidia

TO_DEVICE, INFER = 1, 4
# A function, and what follows its destination, source and size.
FORMS = {
    "cuda": [
        *(("cuMemcpy" + form,) for form in ("", "_ptds", "HtoD_v2", "HtoD_v2_ptds")),
        *((f"cuMemcpy{form}", "stream") for form in ("Async", "HtoDAsync_v2")),
        *((f"cuMemcpy{form}", 0) for form in ("Async_ptsz", "HtoDAsync_v2_ptsz")),
    ],
    "hip": [
        *((f"hipMemcpy{form}", kind) for form in ("", "_spt") for kind in (TO_DEVICE, INFER)),
        *((f"hipMemcpy{form}", TO_DEVICE, "stream") for form in ("Async", "WithStream")),
        ("hipMemcpyAsync_spt", INFER, 0),
        ("hipMemcpyHtoD",),
        ("hipMemcpyHtoDAsync", "stream"),
    ],
}


@pytest.mark.parametrize("where", ["mount", "elsewhere"])
def test_every_form_becomes_a_read(hooked, scratch, where):
    def program(runtime, path, forms, size):
        from preload._loader import Loader, map_file

        loader, src = Loader(runtime, size), map_file(path) + 13
        for name, *rest in forms:
            loader.clear(size)
            rest = [loader.stream if each == "stream" else each for each in rest]
            runtime.call(name, loader.dst, src, size, *rest)
            runtime.synchronize()
            assert loader.contents(size) == ctypes.string_at(src, size), name

    forms, size = FORMS[hooked.runtime.name], 16 * MIB + 5
    path = hooked.file(directory=scratch if where == "elsewhere" else None)
    hooked.run(program, path, forms, size)
    assert hooked.outcomes["read"] == len(forms) * size
    assert hooked.bench.stats.bytes_read == (len(forms) * size if where == "mount" else 0)


@pytest.mark.parametrize("kind", ["vmm", "pool", "managed"])
def test_every_kind_of_gpu_memory_is_filled(hooked, kind):
    def program(runtime, path, kind):
        from preload._loader import MIB, Loader, map_file

        Loader(runtime, 24 * MIB, kind).check(map_file(path) + 1, 24 * MIB)

    hooked.run(program, hooked.file(), kind)
    assert hooked.taken == 24 * MIB


def test_the_drivers_own_lookup_gives_the_hooks(hooked_cuda):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        def look_up(find, name, version, flags):
            found = ctypes.c_void_p()
            assert find(name, ctypes.byref(found), version, ctypes.c_uint64(flags), None) == 0
            return ctypes.CFUNCTYPE(ctypes.c_int)(found.value)

        loader, src, size = Loader(runtime), map_file(path), 2 * MIB
        for generation in (11030, 12000):
            find = look_up(runtime.library.cuGetProcAddress_v2, b"cuGetProcAddress", generation, 0)
            for version, flags in ((3020, 0), (7000, 2)):
                copy = look_up(find, b"cuMemcpyHtoDAsync", version, flags)
                loader.clear(size)
                assert copy(*map(ctypes.c_uint64, (loader.dst, src, size, 0))) == 0
                runtime.synchronize()
                assert loader.contents(size) == ctypes.string_at(src, size)

    hooked_cuda.run(program, hooked_cuda.file())
    assert hooked_cuda.taken == 4 * 2 * MIB


def taken_over(result):
    return int(result.stderr.split("gpuiofs: taken over: ")[1].split()[0])


def test_a_linked_c_program_gains_on_every_thread(hooked):
    path, env = hooked.file(), hooked.runtime.linked_env
    program = hooked.linked_program
    assert taken_over(gpuiofs("run", "--report", program, path, env=env)) == path.stat().st_size


@needs_nvidia
@pytest.mark.parametrize(
    "flags", ["-cudart=static", "-cudart=shared", "--default-stream=per-thread"]
)
def test_a_program_of_cudas_runtime_api(hooked_cuda, scratch, flags, request):
    source, program = request.path.with_name("runtime_api.cu"), scratch / "program"
    subprocess.run(["nvcc", flags, "-o", program, source], check=True)
    path = hooked_cuda.file()
    assert taken_over(gpuiofs("run", "--report", program, path)) == 3 * path.stat().st_size
    assert hooked_cuda.bench.stats.bytes_read == 3 * path.stat().st_size


def test_no_hooks_leaves_every_copy_to_the_runtime(hooked):
    program = hooked.linked_program
    gpuiofs("run", "--no-hooks", program, hooked.file(), env=hooked.runtime.linked_env)
    assert hooked.bench.stats.bytes_read == 0


@pytest.mark.parametrize("order", ["same stream", "null stream"])
def test_a_copy_comes_after_earlier_work(hooked, order):
    def program(runtime, path, order):
        from preload._loader import MIB, Loader, map_file

        loader, src, size = Loader(runtime), map_file(path), 12 * MIB
        earlier = loader.stream if order == "same stream" else runtime.create_stream(blocking=True)
        zeros = runtime.alloc(size)
        runtime.fill(zeros, 0, size)
        loader.check(src, size)
        gate = runtime.gate(earlier)
        runtime.copy_async(loader.dst, zeros, size, earlier)
        threading.Timer(0.2, gate.release).start()
        runtime.copy_async(loader.dst, src, size, loader.stream if order == "same stream" else None)
        runtime.synchronize()
        assert loader.contents(size) == ctypes.string_at(src, size)

    hooked.run(program, hooked.file(), order)
    assert hooked.taken == 2 * 12 * MIB


def test_earlier_work_may_write_to_the_source(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file, store

        loader, src, size = Loader(runtime), map_file(path), 12 * MIB
        loader.clear(size)
        gate = runtime.gate(loader.stream)
        runtime.call_async(lambda: store(src + MIB, b"later"), loader.stream)
        threading.Timer(0.2, gate.release).start()
        loader.start(src, size)
        runtime.sync(loader.stream)
        return loader.contents(size)[MIB : MIB + 5]

    assert hooked.run(program, hooked.file()) == b"later"
    assert hooked.outcomes["written"] == 12 * MIB


def test_a_short_copy_behind_a_held_stream_is_the_runtimes(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        loader, src = Loader(runtime), map_file(path)
        loader.clear(MIB)
        threading.Timer(1, runtime.gate(loader.stream).release).start()
        loader.start(src, MIB)
        runtime.sync(loader.stream)
        assert loader.contents(MIB) == ctypes.string_at(src, MIB)

    hooked.run(program, hooked.file())
    assert hooked.outcomes["stream"] >= MIB and not hooked.taken


def test_capture_and_bad_arguments_give_what_the_runtime_gives(hooked):
    def program(runtime, path):
        from preload._loader import FILL, MIB, Loader, map_file

        size = 2 * MIB
        loader, src = Loader(runtime, size), map_file(path)
        name = "cuMemcpyHtoDAsync_v2" if runtime.name == "cuda" else "hipMemcpyHtoDAsync"

        def copy(dst, size, stream=loader.stream):
            code = runtime.status(name, dst, src, size, stream)
            return code, runtime.name == "hip" and runtime.last_error()

        loader.clear(size)
        seen = [copy(loader.dst, 8 * size), copy(0, size)]
        with runtime.capturing(loader.stream):
            seen.append(copy(loader.dst, size))
        if runtime.name == "cuda":
            runtime.current_device = None
            seen.append(copy(loader.dst, size, None))
        runtime.synchronize()
        return seen, loader.contents(size) == bytes([FILL]) * size

    path = hooked.file()
    seen, untouched = hooked.run(program, path)
    assert (seen, untouched) == hooked.bench.child(program, path).result()
    assert untouched and seen[0][0] and not hooked.taken


@needs_double
@pytest.mark.parametrize("runtime", ["hip"], indirect=True)
def test_a_pending_hip_error_stays(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        loader, src = Loader(runtime), map_file(path)
        error = runtime.status("hipSetDevice", 99)
        runtime.call("hipMemcpy", loader.dst, src, 2 * MIB, 1)
        return error, runtime.last_error()

    error, last = hooked.run(program, hooked.file())
    assert error == last != 0 and hooked.outcomes["error-pending"] == 2 * MIB


def test_copies_that_are_not_ours_are_named(hooked):
    def program(runtime, path):
        from preload._loader import KIB, MIB, Loader, map_anonymous, map_file

        loader = Loader(runtime)
        loader.check(runtime.alloc(3 * MIB, "pinned"), 3 * MIB)
        loader.check(map_anonymous(2 * MIB), 2 * MIB)
        loader.check(map_file(path), 4 * KIB)

    hooked.run(program, hooked.file())
    assert not hooked.taken
    if MODE == "double" or hooked.runtime.name == "cuda":  # the adapter counts each twice
        assert hooked.outcomes == {"pinned": 3 * MIB, "not-mapped": 2 * MIB, "small": 4096}


@needs_double
@pytest.mark.parametrize("call", ["event", "record", "export", "import", "stream", "alloc", "pin"])
def test_a_failure_of_ours_is_not_the_programs(hooked, call):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        loader, src = Loader(runtime), map_file(path)
        say("ready")
        pause()
        loader.check(src, 16 * MIB)
        loader.check_run(src + 16 * MIB, 12 * MIB, MIB)
        loader.check(src, 2 * MIB)
        return runtime.name == "hip" and runtime.last_error()

    child = hooked.start(program, hooked.file())
    child.next()
    with hooked.runtime.inject(call, count=0) as fault:
        child.resume()
        assert not hooked.finish(child)
        assert fault.fired


def test_a_reset_ends_the_taking_over_only_after_a_use(hooked):
    def program(runtime, path):
        from preload._loader import MIB, Loader, map_file

        reset = ["cuDevicePrimaryCtxReset_v2", 0] if runtime.name == "cuda" else ["hipDeviceReset"]
        for _ in range(2):
            runtime.call(*reset)
            Loader(runtime).check_run(map_file(path), 24 * MIB, 2 * MIB)

    hooked.run(program, hooked.file())
    if MODE == "double" or hooked.runtime.name == "cuda":  # the adapter resets nothing
        assert hooked.taken == hooked.outcomes["context"] == 24 * MIB


def test_looking_up_symbols_works_as_before(scratch):
    """RTLD_NEXT depends on the caller, and no runtime may seem to be there."""
    source = """
        #define _GNU_SOURCE
        #include <assert.h>
        #include <dlfcn.h>
        #include <stddef.h>
        int main(void) {
            assert(dlsym(RTLD_NEXT, "lockf") == dlsym(RTLD_DEFAULT, "lockf") && !dlerror());
            assert(!dlsym(RTLD_DEFAULT, "hipMemcpy") && dlerror());
            assert(!dlsym(dlopen(NULL, RTLD_NOW), "cuMemcpy") && dlerror());
        }"""
    subprocess.run(["cc", "-xc", "-", "-o", scratch / "p"], input=source, text=True, check=True)
    subprocess.run([scratch / "p"], check=True)
    gpuiofs("run", scratch / "p")


def test_a_library_that_defines_a_hooked_name_itself_keeps_it(scratch):
    source = "int hipMalloc(void) { return 77; } int work(void) { return hipMalloc(); }"
    cc = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", scratch / "stub.so"]
    subprocess.run(cc, input=source, text=True, check=True)
    script = f"import ctypes; print(ctypes.CDLL('{scratch}/stub.so').work())"
    assert gpuiofs("run", sys.executable, "-c", script).stdout == "77\n"
