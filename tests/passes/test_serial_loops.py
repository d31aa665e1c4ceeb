"""Serial loops: a recurrence stays in a register, and one that only gathers takes no lanes from the loop around it."""

import re

import numpy as np
import pytest

import plait as pt


def smoothed(x, y, start):
    for i in range(start, len(y)):
        y[i] = 0.5 * y[i - 1] + x[i]


def backward(x, y, start):
    for i in range(len(y) - 1 - start, -1, -1):
        y[i] = x[i] - y[i + 1] if x[i] > 0.3 else x[i]


def twice(x, y, start):
    for i in range(start, len(y)):
        y[i] = y[i - 1] + 1
        x[i] = x[i - 1] * 2


def sometimes(x, y, start):
    for i in range(start, len(y)):
        if x[i] > 0.5:
            y[i] = y[i - 1] + 1


def drifting(x, y, start):
    shift = 0
    for i in range(start, len(y) // 2):
        y[i + shift] = y[i + shift - 1] + x[i]
        shift += 1 if x[i] > 0.5 else 0


@pytest.mark.parametrize("function", [smoothed, backward, twice, sometimes, drifting])
@pytest.mark.parametrize("gap", [0, 1, 40])
def test_a_recurrence_is_that_of_python_even_if_its_fields_overlap(function, gap):
    kernel = pt.kernel(function)
    for start in (1, 2, 29, 30, 99):
        got, expected = (np.random.default_rng(start).random(80) for _ in range(2))
        kernel(got[gap : gap + 30], got[:30], start)
        function(expected[gap : gap + 30], expected[:30], start)
        np.testing.assert_array_equal(got, expected)


def test_the_first_step_of_a_recurrence_is_checked():
    with pytest.raises(IndexError, match=r"y\[i - 1\]"):
        pt.kernel(smoothed)(np.ones(9), np.ones(9), 0)


def test_only_the_first_step_of_a_recurrence_reads_what_it_wrote():
    llvm = pt.kernel(smoothed).inspect(np.ones(9), np.ones(9), 1, target="x86-64-v3").llvm
    assert len(re.findall(r"= load double", llvm)) == 3


@pt.kernel
def sparse_product(starts, columns, values, x, y, cost):
    for i in y:
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += cost(values[k] * x[columns[k]])
        y[i] = total


@pytest.mark.parametrize(("cost", "lanes"), [(abs, "one lane, as the loop inside"), (np.tanh, "8 SIMD lanes")])
def test_rows_of_uneven_length_get_lanes_only_for_enough_arithmetic(cost, lanes):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(0, 9, 50)])
    columns, values, x, y = rng.integers(0, 20, starts[-1]), rng.random(starts[-1]), rng.random(20), np.zeros(50)
    assert lanes in sparse_product.inspect(starts, columns, values, x, y, cost, target="x86-64-v3").report
    sparse_product(starts, columns, values, x, y, cost)
    np.testing.assert_allclose(y, [sum(row) for row in np.split(cost(values * x[columns]), starts[1:-1])])
