"""Helpers for testing the `gpuiofs` command and the examples."""

import json

from harness.mount import gpuiofs

KIB, MIB = 1 << 10, 1 << 20

# The route of a pinned file under pin=auto, by runtime.
PINNED_ROUTE = {"cuda": "pagecache", "hip": "memory"}


def report(*args, **kwargs):
    """Runs a command with --json and returns what it printed."""
    return json.loads(gpuiofs(*args, "--json", **kwargs).stdout)


def refusal(*args, status=1, **kwargs):
    """Runs a command that must fail with that status, and returns what it said."""
    result = gpuiofs(*args, check=False, **kwargs)
    assert result.returncode == status, f"{result.returncode}: {result.stdout}{result.stderr}"
    return result.stderr
