"""Collects the sanitizers' reports from every process of a run. See tests/sanitize/run.sh.

Reports go to files named after the test, in a directory that every user can write, because many
processes end unobserved. Any report fails the run.
"""

import ctypes
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness.mount import SANITIZER_REPORT, SCRATCH
from harness.selection import SANITIZER, is_in

REPORTS = "GPUIOFS_SANITIZER_REPORTS"
OWNED = pytest.StashKey[Path]()

# These read into the same bytes many times at once, to make a transfer last. ThreadSanitizer
# ignores what pread and memcpy touch there.
OVERLAPPING = ("faults/",)


def report_as(name, thread_options=""):
    """Names the report files of this process, and of those that it starts from now on."""
    path = f"{os.environ[REPORTS]}/{re.sub(r'[^A-Za-z0-9_]+', '-', name)[-150:]}"
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        # The launcher's own options, which start with handle_segv, are not for our programs.
        options = re.split(":log_path=|:handle_segv=", os.environ[variable])[0]
        os.environ[variable] = f"{options}:log_path={path}"
    os.environ["TSAN_OPTIONS"] += thread_options
    ctypes.CDLL(None)["__sanitizer_set_report_path"](path.encode())


def pytest_configure(config):
    if not SANITIZER:
        return
    if not hasattr(config, "workerinput"):
        os.environ[REPORTS] = tempfile.mkdtemp(prefix="gpuiofs-reports-", dir=SCRATCH)
        os.chmod(os.environ[REPORTS], 0o1777)
        config.stash[OWNED] = Path(os.environ[REPORTS])
    report_as("collection")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if SANITIZER:
        overlapping = is_in(OVERLAPPING, item)
        report_as(item.nodeid, ":ignore_interceptors_accesses=1" if overlapping else "")


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    if directory := session.config.stash.get(OWNED, None):
        terminal = session.config.get_terminal_writer()
        for file in sorted(directory.iterdir()):
            if SANITIZER_REPORT.search(text := file.read_text(errors="backslashreplace")):
                terminal.line(f"\nSANITIZER REPORT {file.name}\n{text}", red=True)
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        shutil.rmtree(directory)
