"""A program cannot tell the hooked safetensors and torch.load from the originals."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.mount import BUILD


@pytest.mark.timeout(1200)  # the first run installs PyTorch
@pytest.mark.parametrize("cases", ["safetensors_cases.py", "torch_cases.py"])
def test_values_errors_and_warnings_are_the_same(cases, pytorch_device, pytorch_env, mount):
    def transcript(name, prefix):
        (mount.path / name).mkdir()
        program = [Path(__file__).parent / "programs" / cases, pytorch_device, mount.path / name]
        env = {**os.environ, **pytorch_env}
        output = subprocess.check_output([*prefix, sys.executable, *program], env=env)
        was_hooked, results = json.loads(output)
        assert was_hooked == bool(prefix)
        return results

    with ThreadPoolExecutor() as pool:
        prefixes = [], [BUILD / "bin/gpuiofs", "run", "--"]
        plain, hooked = pool.map(transcript, ("plain", "hooked"), prefixes)

    assert len(plain) > 40 and list(hooked) == list(plain)
    unlike = [name for name in plain if hooked[name] != plain[name]]
    assert not unlike, "\n".join(
        f"{name}: {str(run[name])[:300]} ... {str(run[name])[-300:]}"
        for name in unlike
        for run in (plain, hooked)
    )
