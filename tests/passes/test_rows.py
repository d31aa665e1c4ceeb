"""Serial loops that get lanes, and packed rows that are walked as one."""

from dataclasses import replace

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu.targets import host

F = np.float32
PROMOTED = "its iterations are independent"


def scale_rows(x, y):
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            y[i, j - 1] = y[i, j - 1] * 0.5 + x[i, j]


def running_sum(x, y):
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            y[i, j] = y[i, j - 1] + x[i, j]


def last_wins(x, y):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j // 2] = x[i, j]


def two_cells(x, y):
    for i in range(x.shape[0]):
        for j in range(x.shape[1] - 1):
            y[i, j] = x[i, j]
            y[i, j + 1] = -x[i, j]


@pytest.mark.parametrize("function", [scale_rows, running_sum, last_wins, two_cells])
def test_a_range_loop_means_what_it_does_in_python(function):
    kernel, rng = pt.kernel(function), np.random.default_rng(0)
    for shape in (5, 7), (5, 16), (20, 17), (5, 100):
        x, y = rng.random((2, *shape), F)
        expected = y.copy()
        function(x, expected)
        kernel(x, y)
        np.testing.assert_array_equal(y, expected)
    assert kernel.inspect(x, y).report.count(PROMOTED) == (2 if function is scale_rows else 1)


@pytest.mark.parametrize("shift", [0, 1, 2, 3])
def test_a_range_loop_over_overlapping_arrays_stays_serial(shift):
    got = np.random.default_rng(1).random((5, 60), F)
    expected = got.copy()
    scale_rows(expected[:, :50], expected[:, shift : shift + 50])
    pt.kernel(scale_rows)(got[:, :50], got[:, shift : shift + 50])
    np.testing.assert_array_equal(got, expected)


def test_the_lanes_go_to_the_range_loop_along_the_rows():
    @pt.kernel
    def double(x, y):
        for i in pt.grid(x.shape[0]):
            for j in range(x.shape[1]):
                y[i, j] = 2 * x[i, j]

    x, y = np.zeros((2, 9, 50), F)
    report = double.inspect(x, y).report
    assert "read x[i, j]: contiguous" in report
    assert "gather" not in report


@pt.kernel
def add_box(x, y, low, high):
    count = 0
    for p in pt.grid(range(low[0], high[0]), range(low[1], high[1]), range(low[2], high[2])):
        y[p] += x[p]
        count += 1
    return count


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("low", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (7, 0, 0)])
@pytest.mark.parametrize("wider", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_rows_are_joined_only_where_they_are_packed(order, low, wider):
    rng, high = np.random.default_rng(2), (7, 5, 6)
    x, y = (np.asarray(rng.random(shape, F), order=order) for shape in (np.add(high, wider), high))
    box, expected = tuple(map(slice, low, high)), y.copy()
    expected[box] += x[box]
    assert add_box(x, y, low, high) == y[box].size
    np.testing.assert_array_equal(y, expected)


def test_joined_rows_are_still_checked():
    with pytest.raises(IndexError, match=r"x\[0, 0, 6\]"):
        add_box(np.zeros((7, 5, 6), F), np.zeros((7, 5, 7), F), (0, 0, 0), (7, 5, 7))


@pytest.mark.parametrize("cell", [(3, 3), (4, 4), (6, 6), (67,)])
def test_large_rows_take_the_lanes_themselves_and_small_ones_leave_them_to_the_loop(cell):
    @pt.kernel
    def axpy(x, y):
        for i in pt.grid(len(x)):
            y[i] += x[i] * 2

    x, y = np.random.default_rng(3).random((2, 21, *cell), F)
    expected = y + x * 2
    axpy(x, y)
    np.testing.assert_array_equal(y, expected)
    listing = axpy.inspect(x, y, target="x86-64-v3")
    assert ("the lanes go to the loop" in listing.report) == (x[0].size >= 32)
    assert "gather" not in listing.report and "vaddps" in listing.asm


@pytest.mark.skipif(not host().is_x86, reason="only x86 has streaming stores")
@pytest.mark.parametrize("dtype", [np.uint8, F, np.float64])
def test_rows_that_stream_are_whole_at_every_alignment(dtype, monkeypatch):
    monkeypatch.setitem(vars(host()), "machine", replace(host().machine, stream_from=0))

    @pt.kernel
    def difference(x, y):
        for i, j, k in pt.grid(range(1, 5), 5, range(1, x.shape[2] - 1)):
            y[i, j, k] = x[i - 1, j, k] - x[i, j, k + 1]

    for length in (131, 160, 257):
        x = np.random.default_rng(length).integers(0, 99, (5, 5, length)).astype(dtype)
        expected = np.ones_like(x)
        expected[1:, :, 1:-1] = x[:-1, :, 1:-1] - x[1:, :, 2:]
        for shift in range(64 // x.itemsize):
            y = np.ones(x.size + shift, dtype)[shift:].reshape(x.shape)
            difference(x, y)
            np.testing.assert_array_equal(y, expected)
    assert "nontemporal" in difference.inspect(x, y).llvm


def test_a_stride_that_follows_from_a_compiled_extent_is_compiled_again_for_padded_rows():
    @pt.kernel
    def totals(x, y):
        for i in pt.prange(len(x)):
            y[i] = sum(tuple(x[i, k] for k in range(x.shape[1])))

    wide, y = np.arange(50 * 12.0).reshape(50, 12), np.zeros(50)
    for x in wide[:, :9].copy(), wide[:, :9], wide[::-1, 3:]:
        totals(x, y)
        np.testing.assert_array_equal(y, x.sum(1))
