"""Which tests run under a sanitizer, and which are heavy, so that CI leaves them out.

Each entry is the start of a test's id, after "tests/".
"""

import os
import zlib
from collections import defaultdict

import pytest
from harness.gpu import MODE, parameters_of

SANITIZER = os.environ.get("GPUIOFS_SANITIZER")

# Never run under a sanitizer.
UNFIT = (
    # They make builds of their own, or examine the release's symbols and dependencies.
    "docs/",
    "package/",
    "compat/test_libraries.py",
    "structure/test_dependencies.py",
    # They run the doubles, the vendors' libraries or the frameworks.
    "device/test_doubles.py",
    "device/test_vendor.py",
    "preload/test_programs.py",
    "preload/test_python_loaders.py",
    "python/test_frameworks.py",
    # They start interpreters of their own, which run little of our C code.
    "fuzz/",
    "preload/test_python.py",
    # It preloads an instrumented library into the launcher's shell.
    "device/test_storage.py::test_our_drop_in_is_never_taken_for_cufile[True]",
    # Their limits on memory and threads leave no room for a sanitizer's own.
    "faults/test_scarcity.py",
    # They count requests in flight, which a sanitizer's slowness changes.
    "stores/test_hung.py::test_fetches_that_hang_midway",
    "stores/test_prefetch.py::test_a_reader_does_not_wait",
    "stores/test_prefetch.py::test_an_object_store",
    "stores/test_prefetch.py::test_listing_headers",
    "stores/test_prefetch.py::test_a_transfer_keeps",
    "stores/test_prefetch.py::test_reading_many_files_keeps",
)

UNFIT_FOR_THREAD = (
    # ThreadSanitizer delivers no signal in the forked child of a process with threads.
    "posix/test_locks.py::test_signals_end_the_wait",
    # This needs an address to stay unmapped in a forked child, where the sanitizer maps its own.
    "transfers/test_memory.py::test_a_forked_child_starts_afresh",
)

# Heavy: several seconds of processor time each, or little of our C code for their time.
SLOW = (
    "commands/test_bench.py",
    "commands/test_checkpoint.py",
    "compat/test_nvidia.py",
    "device/test_storage.py::test_a_transfer_goes_on_past",
    "examples/test_scripts.py",
    "faults/test_clients.py::test_killed_clients",
    "faults/test_limits.py",
    "mounting/test_system.py",
    "posix/test_locks.py::test_lock_is_free_as_soon",
    "posix/test_locks.py::test_more_waiters",
    "posix/test_scale.py",
    "posix/test_tools.py",
    "python/test_bad_checkpoints.py",
    "python/test_descriptors.py",
    "python/test_directories.py",
    "python/test_gather.py",
    "python/test_loader_",
    "python/test_safetensors.py",
    "report/",
    "saves/test_python.py",
    "soak/test_soak.py::test_a_wrong_byte",
    "stores/test_cluster.py",
    "stores/test_real_stores.py",
    "transfers/test_read.py::test_one_read_passes_two",
    "transfers/test_write.py::test_one_write_passes_two",
)

# Heavy for ThreadSanitizer only: they do one thing at a time, or move too many bytes for it.
SERIAL = (
    "commands/",
    "compat/test_driver.py",
    "device/",
    "examples/",
    "faults/test_ioctls.py",
    "mounting/",
    "posix/test_attributes.py",
    "posix/test_data.py",
    "posix/test_names.py",
    "python/",
    "saves/test_access.py",
    "saves/test_ioctls.py",
    "stores/test_object_store.py",
    "transfers/test_pagecache.py::test_a_cold_file",
    "transfers/test_pagecache.py::test_cached_reads_need",
    "transfers/test_pagecache.py::test_a_long_first_read_drops",
    "transfers/test_pagecache.py::test_a_long_first_read_with_gaps",
    "transfers/test_pagecache.py::test_a_copy_that_fails",
)

# More than a few seconds each on the emulator or under a sanitizer.
LONG = (
    "amd/test_sharing.py::test_containers",
    "amd/test_storage.py::test_the_doctor",
    "docs/",
    "faults/test_scarcity.py::test_twenty_gibibytes",
    "faults/test_scarcity.py::test_two_users",
    "faults/test_sharing.py",
    "preload/test_property.py",
    "preload/test_readahead.py::test_runs_in_many_files",
    "saves/test_faults.py::test_a_local_save_that",
    "saves/test_faults.py::test_a_process",
    "saves/test_gpu.py::test_a_save_may_be_larger",
    "saves/test_gpu.py::test_the_next_save_of",
    "soak/",
    "stores/test_hung.py::test_an_engine_that_waits",
    "transfers/test_batches.py::test_batches_of_files_run_side_by_side",
    "transfers/test_copies.py::test_a_large_file_among",
    "transfers/test_copies.py::test_a_scan",
    "transfers/test_copies.py::test_a_warm_file_outlasts",
    "transfers/test_pagecache.py::test_a_cold_file",
    "transfers/test_pagecache.py::test_a_long_first_read",
    "transfers/test_pagecache.py::test_a_sliver",
    "transfers/test_pagecache.py::test_a_user_who",
    "transfers/test_pagecache.py::test_an_unprivileged",
    "transfers/test_pagecache.py::test_cached_reads_need",
    "transfers/test_pagecache.py::test_the_budget",
    "transfers/test_pagecache.py::test_users_share",
    "transfers/test_resident.py::test_processes_share",
    "transfers/test_staleness.py::test_a_signal",
    "transfers/test_stream.py::test_a_long_transfer",
    "transfers/test_stream.py::test_an_idle_staging",
    "transfers/test_stream.py::test_idle_staging",
)


def is_in(entries, item):
    return item.nodeid.removeprefix("tests/").startswith(entries)


def cases_by_test(items):
    """Gives each test's cases, and a number that spreads the choices among tests."""
    cases = defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    return [(group, zlib.crc32(name.encode())) for name, group in cases.items()]


def one_case_each(items, shift=0):
    return {group[(spread + shift) % len(group)] for group, spread in cases_by_test(items)}


def light_under_sanitizer(items):
    """The sanitizers take different cases, and only one of them takes a long test."""
    items = [item for item in items if not is_in(SLOW, item)]
    if SANITIZER == "thread":
        return one_case_each([item for item in items if not is_in(SERIAL, item)], shift=1)
    return one_case_each([item for item in items if is_in(SERIAL, item) or not is_in(LONG, item)])


def light_on_emulator(items):
    short = [item for item in items if not is_in(SLOW + LONG, item)]
    on_hip = [item for item in short if parameters_of(item).get("runtime") != "cuda"]
    return one_case_each(on_hip) | {item for item in short if is_in("amd/", item)}


def light_on_doubles(items):
    """The runtimes take turns at the cases of a test that is long, or has more than two."""
    light = set(items)
    for group, spread in cases_by_test(items):
        cuda, hip = (
            [item for item in group if parameters_of(item).get("runtime") == name]
            for name in ("cuda", "hip")
        )
        if len(cuda) == len(hip) and (len(hip) > 2 or is_in(SLOW + LONG, group[0])):
            pairs = enumerate(zip(cuda, hip, strict=True), spread)
            light -= {pair[turn % 2] for turn, pair in pairs}
    return light


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: left out of CI")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if SANITIZER:
        unfit = UNFIT + (UNFIT_FOR_THREAD if SANITIZER == "thread" else ())
        config.hook.pytest_deselected(items=[item for item in items if is_in(unfit, item)])
        items[:] = [item for item in items if not is_in(unfit, item)]
        light = light_under_sanitizer(items)
    else:
        light = light_on_emulator(items) if MODE == "emulated" else light_on_doubles(items)
    for item in set(items) - light:
        item.add_marker(pytest.mark.heavy)
