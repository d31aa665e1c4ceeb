"""Reductions and scatters take under 16 MB of scratch memory, or under a tenth of their input if that is more."""

import numpy as np
import pytest

import plait as pt
from benchmarks import reductions, scatters
from tests.passes.orders import threads
from tests.passes.watching import result_and_peak

F = np.float32


def scattered_blocks():
    x = pt.root.pointer("ijk", 200).dense("ijk", 8).place(F)
    x[tuple(np.random.default_rng(0).integers(0, 1600, (3, 20_000)))] = 1
    return (x,)


def into_bins(count):
    index = np.random.default_rng(0).integers(0, count, 3_000_000, np.int32)
    return index, np.zeros(len(index), F), np.zeros(count, F)


WORKLOADS = {
    "sum": (pt.sum, lambda: [np.zeros(2**26, F)]),
    "column sums": (pt.sum, lambda: [np.zeros((12_000, 4000), F), 0]),
    "sum against the storage order": (pt.sum, lambda: [np.zeros((400_000, 130), F, order="F")]),
    "sparse sum": (pt.sum, scattered_blocks),
    "histogram": (reductions.histogram, lambda: [np.zeros(2**25, np.uint8), np.zeros(256, int)]),
    "private copies": (scatters.add_at, lambda: into_bins(100_000)),
    "logs": (scatters.add_at, lambda: into_bins(2**23)),
}


def peak_of(function, *args):
    function(*args)
    return result_and_peak(function, *args)[1]


@pytest.mark.parametrize(("function", "make"), WORKLOADS.values(), ids=WORKLOADS)
def test_scratch_memory_is_bounded(function, make):
    args = make()
    with threads(16):
        assert 10_000 < peak_of(function, *args) < max(16e6, args[0].nbytes / 10)


@pytest.mark.parametrize(
    ("shape", "order", "axis"),
    [
        ((20_000, 4000), "C", 0),
        ((600_000, 130), "F", None),
        ((4000, 4000, 5), "F", None),
        ((4000, 9, 2000), "F", (1, 2)),
    ],
)
def test_a_dense_sum_takes_a_fixed_amount_for_each_thread(shape, order, axis):
    with threads(2):
        assert 10_000 < peak_of(pt.sum, np.zeros(shape, F, order), axis) < 10**6
