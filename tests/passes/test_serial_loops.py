"""What the passes make of `range` loops: recurrences, ragged rows and running totals."""

import re
import textwrap

import numpy as np
import pytest

import plait as pt
from plait.ir.machine import Read
from tests.passes.watching import inner_loops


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
    (loop,) = inner_loops(pt.kernel(smoothed), np.ones(9), np.ones(9), 1)
    assert len(loop.body.find(Read)) == 1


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


PLANE = "for i in range(1, n - 1):\n  for j in range(1, n - 1): "
PROMOTED = [
    ((), "for i in range(n // 2): y[2 * i] = x[i]", "SIMD lanes"),
    ((), "for i in range(n): y[n - 1 - i] = x[i]", "SIMD lanes"),
    ((), "for i in range(k, n - 1, 2): y[i] = y[i + 1] + x[i]", "SIMD lanes"),
    ((), "for i in range(k):\n  for j in range(n // k): y[i * (n // k) + j] += i", "the lanes go to the loop"),
    ((3,), "for i in range(n): y[i] = 2 * x[i]", "SIMD lanes"),
    ((3,), "for i in range(n):\n  for c in range(3): y[i, c] += x[i, 2 - c]", "SIMD lanes"),
    ((4,), "for i in range(n): y[i] = 2 * x[i]", "tiles inside"),
    ((40,), f"{PLANE}y[i, j] = x[i - 1, j] + x[i, j + 1]", "along axis 1"),
    ((40,), f"{PLANE}y[j, i] += x[j, i]", "along axis 0"),
    ((40,), f"{PLANE}y[i, j] += y[i, j - 1]", "parallel loop:"),
    ((40,), "for i in range(n):\n  t = x[i, 0]\n  for j in range(i): y[i, j] -= t", "the lanes go to the loop"),
    ((40,), f"t = 0\n{PLANE}t += x[i, j] * i\ny[0, 0] = t", "along axis 1"),
]


def function_of(program, body):
    return program(f"def f(x, y, k):\n  n = len(x)\n{textwrap.indent(body, '  ')}").f


def agrees(function, kernel, cell, k, *, shift=None):
    got, expected = (np.random.default_rng(0).integers(0, 99, (81, *cell)) for _ in range(2))
    for run, memory in (kernel, got), (function, expected):
        run(memory[:40], memory[41 if shift is None else shift :][:40], k)
    return np.array_equal(got, expected)


@pytest.mark.parametrize(("cell", "body", "remark"), PROMOTED)
def test_an_independent_outer_loop_runs_in_parallel(machine, program, cell, body, remark):
    kernel = pt.kernel(function := function_of(program, body))
    assert agrees(function, kernel, cell, 2) and agrees(function, kernel, cell, 17, shift=1)
    report = kernel.inspect(np.zeros((40, *cell), int), np.zeros((40, *cell), int), 2, target="x86-64-v3").report
    outermost = report.split("\nsim.py")[0]
    assert "runs as a parallel loop" in outermost and remark in outermost


def test_a_dependence_that_turns_on_an_argument_is_tested_at_run_time(program):
    kernel = pt.kernel(function := function_of(program, "for i in range(18): y[i + k] += y[i + 4]"))
    assert all(agrees(function, kernel, (), k) for k in (0, 3, 4, 5, 21, 22))
    assert "SIMD lanes" in kernel.inspect(np.zeros(40, int), np.zeros(40, int), 0).report


@pytest.mark.parametrize(
    ("body", "remark"),
    [
        ("for i in range(2, n): y[i] = y[i - 2]", r"`y\[i - 2\]` on line 4 may read what `y\[i\]` .* distance of 2"),
        ("for i in range(n): y[x[i]] = i", r"through `y`, as `y\[x\[i\]\]` on line 4 may write"),
        ("for i in range(n):\n  k = 3 * k % 7\n  y[i] = k", "through a variable"),
        ("for i in range(n):\n  if x[i]: break\n  y[i] = 1", "whether an iteration runs"),
        ("for i in range(n): print(x[i])", "the print on line 4"),
    ],
)
def test_the_report_says_why_a_loop_stays_serial(program, body, remark):
    report = pt.kernel(function_of(program, body)).inspect(np.zeros(40, int), np.zeros(40, int), 0).report
    assert re.search(f"stays serial: .*{remark}", report)
