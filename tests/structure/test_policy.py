"""The routes' policy, by the table in policy_table.c."""

import subprocess

from harness.mount import BUILD


def test_every_row_of_the_policy_holds():
    result = subprocess.run([BUILD / "tests/policy-table"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
