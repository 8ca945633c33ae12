"""A random program sees the same with the hook as without. GPUIOFS_TEST_SEEDS=N tries N seeds."""

import os

import pytest
from harness.commands import MIB

STEPS = 40


def program(runtime, seed, directory, steps, verify=False):
    from preload._random_program import Program

    return Program(runtime, seed, directory, verify).run(steps)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUIOFS_TEST_SEEDS", 1))))
@pytest.mark.parametrize(
    ("runtime", "where"),
    [("cuda", "passthrough"), ("hip", "nopassthrough"), ("hip", "elsewhere")],
    indirect=["runtime"],
)
def test_the_hook_changes_no_byte(hooked, scratch, kernel, where, seed):
    top = scratch if where == "elsewhere" else hooked.bench.remount(where).path
    seed = f"{seed} {where} {bool(kernel)}"
    for name in ("plain", "hooked"):
        (top / name).mkdir()
    if hooked.runtime.from_amd:
        # AMD's runtime may fault private pages in for writing, after which they no longer follow
        # the file. So two runs may rightly differ, and each copy is compared with its source.
        hooked.run(program, seed, top / "hooked", STEPS, True, wrapper=kernel)
    else:
        wanted = hooked.bench.child(program, seed, top / "plain", STEPS).result()
        assert hooked.run(program, seed, top / "hooked", STEPS, wrapper=kernel) == wanted
    assert hooked.taken > 20 * MIB
