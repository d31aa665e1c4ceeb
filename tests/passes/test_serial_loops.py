"""What the passes make of `range` loops: recurrences, ragged rows and running totals."""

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


def counted(x, y):
    total, best = 7, x[0]
    for i in range(len(x)):
        if x[i] % 3:
            total -= x[i] * y[i]
        best = max(best, x[i])
    return total, best


def stored_too(x, y):
    total = 0
    for i in range(len(x)):
        y[i] = x[i] * 2
        total ^= y[i]
    return total


def running(x, y):
    total = 0
    for i in range(len(x)):
        total += x[i]
        y[i] = total
    return total


def capped(x, y):
    total = 0
    for i in range(len(x)):
        if total < 900:
            total += x[i]
    return total


def restarted(x, y):
    total = 0
    for i in range(len(x)):
        total = total + x[i] if y[i] else 0
    return total


def mixed(x, y):
    total = 0
    for i in range(len(x)):
        total = max(total - y[i], x[i])
    return total


def alternating(x, y):
    total = 0
    for i in range(len(x)):
        total = x[i] - total
    return total


def crossed(x, y):
    a, b = 0, 1
    for i in range(len(x)):
        a, b = b + x[i], a + y[i]
    return a, b


def in_floats(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] / 7
    return total


@pytest.mark.parametrize(
    "function", [counted, stored_too, running, capped, restarted, mixed, alternating, crossed, in_floats]
)
def test_a_serial_loop_runs_in_parallel_only_if_its_totals_are_free_of_order(function):
    kernel = pt.kernel(function)
    for length in (1, 127, 128, 20_001):
        got, expected = (np.random.default_rng(length).integers(0, 99, (2, length)) for _ in range(2))
        assert kernel(*got) == function(*expected)
        np.testing.assert_array_equal(got, expected)
    report = kernel.inspect(*got, target="x86-64-v3").report
    assert ("SIMD lanes" in report) == (function in (counted, stored_too))
