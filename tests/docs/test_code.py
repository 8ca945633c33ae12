"""Runs the blocks of README.md and docs/*.md that are fenced as c, python or sh.

A line `<!-- not run: WHY -->` before a block leaves only its syntax checked, and
`<!-- needs a GPU -->` does so except on hardware. The others run in a Sandbox, with gpuiofs
installed at $PREFIX, and these on real mounts of /srv/data and /srv/models:

    /mnt/data/table.bin    /mnt/data/train/N.bin    /mnt/models/llama/model.safetensors
    /mnt/data/tokens.bin   /mnt/data/shards/train-00N.tar

C       A block without main() becomes the body of the one in given.c, which declares what it may
        use. It runs on CUDA if it names that, and otherwise on HIP.
Python  A page's blocks run in order, after given.py. Without a GPU, "cuda" stands for "cpu".
Shell   app.c and train.py exist. A mountpoint starts unmounted if the block mounts it.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from docs._pages import blocks
from harness.commands import MIB
from harness.gpu import MODE, needs_double
from harness.mount import BUILD, REPO, public_build
from harness.sandbox import install
from python._datasets import GREY_JPEG, write_tar
from safetensors.numpy import save_file

HERE = Path(__file__).parent
NEEDS_GPU = "needs a GPU"


def runs(block):
    return not block.excused and (block.note != NEEDS_GPU or MODE == "real")


def each(language):
    return pytest.mark.parametrize("block", list(filter(runs, blocks(language))), ids=str)


@pytest.fixture
def machine(sandbox, scratch):
    """The machine that the manual imagines, with nothing mounted yet."""
    prefix = public_build(scratch)
    path = f"{prefix}/bin:{Path(sys.executable).parent}:{sandbox.env['PATH']}"
    sandbox.env = {**os.environ, **sandbox.env, "PATH": path, "PREFIX": str(prefix)}
    sandbox.env |= {"GPUIOFS_BUILD": str(prefix), "PYTHONPATH": str(REPO / "gpuio/python")}

    sandbox.run("mkdir -p /mnt/data /mnt/models /srv/data/train /srv/models/llama")
    sandbox.view("/srv/data/table.bin").write_bytes(os.urandom(32 * MIB))
    for number in range(8):
        sandbox.view(f"/srv/data/train/{number}.bin").write_bytes(os.urandom(1000 + number))
    sandbox.view("/srv/data/tokens.bin").write_bytes(os.urandom(MIB // 4))
    for shard in range(2):
        members = [(f"{shard}.jpg", GREY_JPEG), (f"{shard}.cls", b"7")]
        write_tar(sandbox.view(f"/srv/data/shards/train-{shard:03}.tar"), members)
    weights = numpy.random.default_rng().random((2, 64, 64), numpy.float32)
    save_file(
        {"q_proj.weight": weights[0], "o_proj.weight": weights[1]},
        sandbox.view("/srv/models/llama/model.safetensors"),
    )
    return sandbox


def mount_all(machine, but=""):
    for name in ("data", "models"):
        if not re.search(rf"\bmount .*/mnt/{name}", but):
            machine.run(f"gpuiofs mount /srv/{name} /mnt/{name}")


def c_program(block):
    place = f'#line {block.line} "{block.page}"\n'
    if re.search(r"\bmain\(", block.code):
        return place + block.code
    include = re.compile(r"^#include.*", re.M)
    given = (HERE / "given.c").read_text()
    given = given.replace("/* INCLUDES */", "\n".join(include.findall(block.code)))
    return given.replace("/* BLOCK */", f"\n{place}{include.sub('', block.code)}")


def c_flags():
    """With the vendors' headers that the build found."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    found = re.findall(r"^VENDOR_(?:CUDA|HIP)_INCLUDE:PATH=(/.*)", cache, re.M)
    ours = ["-D_GNU_SOURCE", "-D__HIP_PLATFORM_AMD__", f"-I{REPO}/include"]
    return [*ours, *(f"-idirafter{path}" for path in found)]


@needs_double
@each("c")
def test_c(block, machine, scratch, request, gpu_machine):
    on_cuda = re.search(r"\bcu[A-Z]|<cuda\.h>", block.code)
    machine.env |= request.getfixturevalue("cuda" if on_cuda else "hip").env
    runtime = BUILD / "tests/doubles" / ("libcuda.so.1" if on_cuda else "libamdhip64.so.7")
    (scratch / "block.c").write_text(c_program(block))
    flags = [*c_flags(), *["-DON_CUDA"] * bool(on_cuda), runtime]
    build = 'cc -Wall -Werror -Wno-unused -o block block.c "$@" -L$PREFIX/lib -lgpuiofs'
    machine.run(f"{build} -Wl,-rpath,$PREFIX/lib", *flags)
    mount_all(machine)
    machine.run("./block /mnt/data/table.bin")


@each("sh")
def test_shell(block, machine, scratch):
    machine.env["PKG_CONFIG_PATH"] = str(install(scratch / "prefix") / "lib/pkgconfig")
    shutil.copy(REPO / "tests/package/outside/show.c", scratch / "app.c")
    if "hipfile" in block.code:
        call = "int main(void) { return hipFileDriverOpen().err; }"
        (scratch / "app.c").write_text(f"#include <hipfile.h>\n{call}\n")
    (scratch / "train.py").write_text("import ctypes\nctypes.CDLL('libcufile.so').cuFileRead\n")
    machine.overlay("/usr", "/etc")
    machine.run('ln -sf "$PREFIX/sbin/mount.gpuiofs" /usr/local/sbin/')
    mount_all(machine, but=block.code)
    machine.run(block.code)


def pytorch_path():
    if importlib.util.find_spec("torch"):
        return []
    env = {**os.environ, "PYTHON": sys.executable}
    return [subprocess.check_output([REPO / "tests/python/pytorch.sh"], env=env, text=True).strip()]


@pytest.mark.timeout(1200)  # the first run installs PyTorch
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.gpu] * (MODE == "real"))
        for page in sorted({block.page for block in filter(runs, blocks("python"))})
    ],
)
def test_python(page, machine, scratch):
    program = (HERE / "given.py").read_text()
    for block in filter(runs, blocks("python")):
        if block.page == page:
            code = block.code if MODE == "real" else re.sub(r'"cuda(:[^"]*)?"', '"cpu"', block.code)
            padded = "\n" * (block.line - 1) + code
            program += f"exec(compile({padded!r}, {str(REPO / page)!r}, 'exec'))\n"
    (scratch / "page.py").write_text(program)
    machine.env["PYTHONPATH"] = ":".join([machine.env["PYTHONPATH"], *pytorch_path()])
    mount_all(machine)
    machine.run('"$1" -B page.py', sys.executable)


@pytest.mark.parametrize("block", [block for block in blocks() if not runs(block)], ids=str)
def test_what_is_not_run_is_well_formed(block):
    if block.language == "python":
        compile(block.code, str(block), "exec")
    elif block.language == "c":
        cc = ["cc", "-fsyntax-only", *c_flags()]
        subprocess.run([*cc, "-xc", "-"], input=c_program(block), text=True, check=True)
    else:
        subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)


def test_no_block_escapes_under_another_name():
    misnamed = blocks("bash", "shell", "console", "py", "python3", "C", "cpp")
    assert not [f"{block}: use c, python or sh" for block in misnamed]
    assert {block.language for block in filter(runs, blocks())} >= {"c", "python", "sh"}
