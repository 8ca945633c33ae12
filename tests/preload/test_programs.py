"""Real loaders, unmodified, give the same tensors and tokens under `gpuiofs run`.

An interpreter that has its own PyTorch must also have transformers, accelerate and diffusers.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness.commands import report
from harness.mount import BUILD

pytestmark = pytest.mark.timeout(1200)  # the first run installs PyTorch

# A function of programs/models.py, the model that it loads, and its other arguments.
LOADS = [
    ("language_model", "dense"),
    ("language_model", "experts"),
    ("diffusion_model", "diffusion"),
    ("copy_loop", "dense"),
    ("copy_loop", "experts"),
    ("get_tensor", "experts"),
    ("load_file", "dense"),
    ("load_file", "experts", "pread"),
    ("torch_load", "pickled"),
    ("torch_load", "pickled", True),
    ("torch_load_by_function", "pickled"),
]


class Program:
    def __init__(self, process):
        self.process = process

    def send(self, *request):
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)

    def receive(self):
        answer = self.process.stdout.readline()
        assert answer, f"the program ended with {self.process.wait()}"
        return json.loads(answer)


@pytest.fixture
def start(pytorch_env):
    """Starts programs/models.py twice: without `gpuiofs run`, and with it."""

    def one(prefix, device):
        process = subprocess.Popen(
            [*prefix, sys.executable, Path(__file__).parent / "programs/models.py", device],
            env={**os.environ, **pytorch_env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return Program(process)

    with contextlib.ExitStack() as stack:
        yield lambda device: [one(each, device) for each in ([], [BUILD / "bin/gpuiofs", "run"])]


def same_answer(programs, *request):
    for program in programs:
        program.send(*request)
    plain, hooked = (program.receive() for program in programs)
    assert plain and hooked == plain, request
    return hooked


def test_generated_models(mount, start, pytorch_device):
    on_gpu, programs = pytorch_device != "cpu", start(pytorch_device)
    programs[0].send("make", mount.backing, 1024 if on_gpu else 64)
    programs[0].receive()

    shares = {}
    for function, model, *args in LOADS:
        before = report("stats", mount.path)["bytes_read"]
        same_answer(programs, function, mount.path / model, *args)
        size = sum(path.stat().st_size for path in (mount.backing / model).iterdir())
        moved = report("stats", mount.path)["bytes_read"] - before
        shares[(function, model, *args)] = moved / size
    print(shares)
    assert not on_gpu or min(shares.values()) > 0.8, "the daemon did not move the bytes"


def test_published_models(make_mount, start):
    """Needs the network on its first run."""
    from huggingface_hub import snapshot_download

    def download(model):
        names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        snapshot = Path(snapshot_download(model, allow_patterns=names))
        cache = snapshot.parents[2]
        return make_mount("ro", backing=cache).path / snapshot.relative_to(cache)

    programs = start("cpu")
    _, text = same_answer(programs, "complete", download("openai-community/gpt2"))
    assert text.startswith("The quickest way to load a model is to ")
    same_answer(programs, "embed", download("sentence-transformers/all-MiniLM-L6-v2"))
    for program in programs:
        program.process.stdin.close()
        assert program.process.wait() == 0
