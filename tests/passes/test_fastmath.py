"""What `fastmath` frees: the order of sums, divisions, and subnormals."""

import contextlib
import io
import re

import numpy as np
import pytest

import plait as pt
from tests.passes.orders import threads


def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total -= x[i] * y[i]
    return total


def test_a_range_sum_gets_lanes_only_with_it():
    strict, fast, (x, y) = pt.kernel(dot), pt.kernel(dot, fastmath=True), np.random.default_rng(0).random((2, 1001))
    assert "SIMD lanes" in fast.inspect(x, y).report and "SIMD lanes" not in strict.inspect(x, y).report
    assert strict(x, y) == dot(x, y)
    for n in (0, 15, 16, 1001):
        assert fast(x[:n], y[:n]) == pytest.approx(dot(x[:n], y[:n]), rel=1e-13)


def relax(x, y, h):
    for i in range(1, len(x)):
        y[i] = (y[i - 1] - x[i] + x[i - 1] - 1) / h


def test_a_recurrence_waits_for_one_sum_and_no_division():
    fast, (x, y) = pt.kernel(relax, fastmath=True), np.random.default_rng(0).random((2, 99))
    llvm = fast.inspect(x, y, 3.0, target="x86-64-v3").llvm
    loop = re.search(r"^loop\d+:\n(.+?)^  br ", llvm, re.MULTILINE | re.DOTALL)[1]
    carried = re.search(r"(%\w+) = phi double", loop)[1]
    assert "fdiv" not in loop and carried in re.findall(r"fadd .*", loop)[-1].replace(",", " ").split()
    relax(x, expected := y.copy(), 3.0)
    fast(x, y, 3.0)
    np.testing.assert_allclose(y, expected, rtol=1e-12)


def halve(x, y):
    for i in x:
        y[i] = x[i] * 0.5


def test_subnormals_are_flushed_on_every_thread_and_only_during_the_call():
    x = np.full(1_000_000, 2e-38, np.float32)
    strict, fast, y = pt.kernel(halve), pt.kernel(halve, fastmath=True), np.ones_like(x)
    with threads(4):
        for _ in range(3):
            fast(x, y)
            assert not y.view(np.uint32).any()
            strict(x, y)
            assert (y.view(np.uint32) == (x * np.float32(0.5)).view(np.uint32)).all() and y[0] > 0


def test_python_keeps_subnormals_while_such_a_kernel_prints():
    class Listener(io.StringIO):
        def write(self, text):
            return super().write(f"{np.float32(2e-38) * np.float32(0.5) > 0}")

    with contextlib.redirect_stdout(Listener()) as heard:
        pt.kernel(lambda n: print(n), fastmath=True)(1)
    assert heard.getvalue() == "True"


def substitute(a, x, start):
    for i in range(len(x)):
        for j in range(start, i + start):
            x[i] -= a[i, j] * x[j]


@pytest.mark.parametrize("start", [0, 1], ids=["the cells before it", "its own cell too"])
@pytest.mark.parametrize(("dtype", "fastmath"), [(np.float64, True), (np.int64, False)])
def test_a_total_in_a_cell_gets_lanes_where_its_order_is_free(dtype, fastmath, start):
    kernel, rng = pt.kernel(substitute, fastmath=fastmath), np.random.default_rng(0)
    a, x = (rng.uniform(-3, 3, shape).astype(dtype) for shape in ((70, 70), 70))
    with np.errstate(over="ignore"):
        substitute(a, expected := x.copy(), start)
    kernel(a, x, start)
    np.testing.assert_allclose(x, expected, rtol=1e-9 * fastmath)
    assert "SIMD lanes" in kernel.inspect(a, x, start).report
