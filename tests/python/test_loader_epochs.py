"""The order of an epoch, its division among ranks, resuming, and forks."""

import copy
import itertools
import json
import os
import pickle
import random
import threading
import tracemalloc

import numpy
import pytest
from gpuiofs import BatchLoader, Records
from harness.forked import Forked
from python._datasets import write_numbers


def numbers(batches):
    return [batch.data.tolist() for batch in batches]


def flat(batches):
    return list(itertools.chain(*numbers(batches)))


@pytest.fixture
def source(scratch):
    return Records(write_numbers(scratch / "a.npy", 23))


@pytest.mark.parametrize("count", [4097, 70 * 70, 70 * 70 + 1, 30_011])
def test_a_large_shuffle_is_a_new_and_even_permutation(scratch, count):
    loader = BatchLoader(Records(write_numbers(scratch / "a.npy", count)), 999, shuffle=True)
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == list(range(count))
    for a, b in ((first, second), (first, range(count)), (first[1:], first[:-1])):
        assert abs(numpy.corrcoef(a, b)[0, 1]) < 4 / count**0.5


def test_a_large_shuffle_has_the_order_that_saved_states_rely_on(scratch):
    source = Records(write_numbers(scratch / "a.npy", 523_776))
    loader = BatchLoader(source, 4, shuffle=True)
    loader.epoch = 1
    assert next(iter(loader)).indices == [375928, 318489, 520667, 317993]


@pytest.mark.parametrize("batch_size", [1, 7, 2048, 20_000])
def test_the_order_does_not_depend_on_how_batches_are_combined(scratch, batch_size):
    source = Records(write_numbers(scratch / "a.npy", 120_001))
    whole = flat(BatchLoader(source, len(source), shuffle=True))
    for rank in range(3):
        loader = BatchLoader(source, batch_size, shuffle=True, rank=rank, world_size=3)
        assert flat(loader) == whole[rank::3]


def test_a_shuffle_takes_no_memory_for_each_sample(scratch):
    with open(scratch / "a.bin", "wb") as file:
        file.truncate(1 << 36)
    tracemalloc.start()
    try:
        loader = BatchLoader(Records(scratch, "u2", window=9, stride=1), 64, shuffle=True)
        batch = next(iter(loader))
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    assert len(set(batch.indices)) == 64 and max(batch.indices) > 1 << 34


def test_a_directory_keeps_the_order_of_earlier_releases(scratch):
    (scratch / "a").write_bytes(b"x")
    wanted = list(range(5000))
    random.Random("7/0").shuffle(wanted)
    loader = BatchLoader(scratch, 64, names=["a"] * 5000, sample_size=1, shuffle=True, seed=7)
    assert next(iter(loader)).indices == wanted[:64]


def test_ranks_get_each_sample_once_in_as_many_batches(source):
    for world_size, size in itertools.product((1, 2, 3, 5, 30), (1, 2, 4, 11, 30)):
        options = {"world_size": world_size, "shuffle": True}
        loaders = [BatchLoader(source, size, rank=rank, **options) for rank in range(world_size)]
        shares = list(map(numbers, loaders))
        batches = list(itertools.chain(*shares))
        assert sorted(itertools.chain(*batches)) == list(range(23))
        assert all(0 < len(batch) <= size for batch in batches)
        assert list(map(len, shares)) == list(map(len, loaders))
        assert len(set(map(len, shares))) == 1 or size == 1 or world_size > 23


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_remainder_is_left_out_only_by_choice_or_with_a_warning(source, scratch):
    def sizes(dataset, **options):
        loaders = (BatchLoader(dataset, 4, rank=rank, world_size=2, **options) for rank in (0, 1))
        return [sum(map(len, loader)) for loader in loaders]

    names = ["a.npy"] * 23
    assert sizes(source, drop_remainder=True) == [11, 11]
    assert sizes(source, drop_last=True) == [8, 8]
    assert sizes(scratch, names=names, drop_remainder=False) == [12, 11]
    with pytest.warns(RuntimeWarning, match="leaves out 1 of 23 samples"):
        assert sizes(scratch, names=names) == [11, 11]


def test_a_state_resumes_after_any_batch_and_for_any_rank(source):
    def make(rank):
        return BatchLoader(source, 3, shuffle=True, rank=rank, world_size=2)

    loader, other = make(0), make(1)
    wanted = [numbers(other) for _ in range(3)]
    list(loader)
    states = [loader.state_dict(), *(loader.state_dict() for _ in loader)]
    assert len(states) == 5 and loader.state_dict(2) == states[2]
    for taken, state in enumerate(states):
        resumed = make(1)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        resumed.epoch = 1  # as a loop over the epochs may do
        assert resumed.state_dict() == state
        assert [numbers(resumed), numbers(resumed)] == [wanted[1][taken:], wanted[2]]
    resumed.load_state_dict(states[1])
    next(iter(resumed))
    assert resumed.state_dict() == states[2]


def test_the_state_of_another_loader_is_refused(source, scratch):
    loader = BatchLoader(source, 3)
    fresh = loader.state_dict()
    next(iter(loader))
    numpy.save(scratch / "b.npy", numpy.zeros(23, "u1"))
    twin = Records(write_numbers(scratch / "twin.npy", 23))
    with pytest.raises(ValueError, match="checksum"):
        BatchLoader(twin, 3).load_state_dict(fresh)
    (scratch / "moved").mkdir()
    BatchLoader(Records(write_numbers(scratch / "moved/a.npy", 23)), 3).load_state_dict(fresh)
    for name, other in {
        "batch_size": BatchLoader(source, 4),
        "world_size": BatchLoader(source, 3, world_size=2),
        "seed": BatchLoader(source, 3, seed=1),
        "samples": BatchLoader(Records(scratch / "a.npy", window=2), 3),
        "checksum": BatchLoader(Records(scratch / "b.npy"), 3),
    }.items():
        with pytest.raises(ValueError, match=name):
            other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="version"):
        loader.load_state_dict({})
    BatchLoader(source, 4, world_size=2).load_state_dict(fresh)


def test_copies_and_children_count_their_own_epochs(source):
    loader = BatchLoader(source, 4, shuffle=True)
    loader.epoch = 3
    others = copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))
    orders = [*map(flat, others), Forked(lambda: flat(loader)).result()]
    assert loader.epoch == 3 and orders == [flat(loader)] * 4


def test_a_pass_goes_on_in_a_forked_child(directory):
    for i in range(12):
        (directory / f"{i:02}").write_bytes(bytes([i]) * 3)
    parent, calls, forked = os.getpid(), itertools.count(), threading.Event()

    def zeros(shape, dtype):
        """Holds the read of the second batch, which the child so inherits unfinished."""
        if next(calls) and os.getpid() == parent:
            forked.wait()
        return numpy.zeros(shape, dtype)

    batches = iter(BatchLoader(directory, 2, zeros=zeros, prefetch=1))
    try:
        first = next(batches)
        found = Forked(lambda: numbers([first, *batches])).result()
        Forked(batches.close).result()
    finally:
        forked.set()
    assert found == numbers([first, *batches]) == [[[i] * 3, [i + 1] * 3] for i in range(0, 12, 2)]
