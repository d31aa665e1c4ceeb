"""Loops without lanes have no checks or flags inside, and more kinds of `range` loop get lanes."""

import numpy as np
import pytest

import plait as pt
from benchmarks import loops
from plait.ir.operations import Check, If, While
from tests.passes.watching import inner_loops


def arguments(function):
    return loops.ARGUMENTS[function](np.random.default_rng(0))


@pytest.mark.parametrize("function", [loops.cholesky, loops.dtw, loops.sort_rows, loops.seidel_2d])
def test_checks_leave_the_inner_loop(function):
    found = inner_loops(loops.compiled(function, "Plait", False), *arguments(function))
    assert found and not any(loop.body.find(Check) for loop in found)


def until_above(x, limit):
    count = 0
    for i in range(len(x)):
        if x[i] > limit:
            break
        x[i] += 1
        count += 1
    return count


def test_a_break_is_tested_once():
    kernel = pt.kernel(until_above)
    (loop,) = inner_loops(kernel, np.ones(9), 2.0)
    assert isinstance(loop, While) and isinstance(loop.body.ops[-1], If)
    llvm = kernel.inspect(np.ones(9), 2.0).llvm
    assert "phi i1" not in llvm[llvm.index("\nloop") : llvm.index("\nend")]
    assert [kernel(np.arange(9.0), limit) for limit in (-1.0, 4.5, 20.0)] == [0, 5, 9]


def test_a_loop_that_may_leave_its_array_fails_only_if_it_does():
    @pt.kernel
    def first_zero(x, n):
        k = 0
        while k < n and x[k] != 0:
            k += 1
        return k

    assert first_zero(np.array([3, 2, 1, 0, 1, 1]), 100) == 3
    with pytest.raises(IndexError, match="6"):
        first_zero(np.ones(6, np.int64), 100)


def test_shortest_paths_get_lanes_around_the_one_iteration_that_the_others_read():
    (d,) = arguments(loops.floyd_warshall)
    got, expected = d[:45, :45] - 20, d[:45, :45] - 20  # negative edges make the pivot change its own row
    kernel = pt.kernel(loops.floyd_warshall)
    with np.errstate(over="ignore"):
        loops.floyd_warshall(expected)
    kernel(got)
    np.testing.assert_array_equal(got, expected)
    assert "read d[k, j]: contiguous" in kernel.inspect(got).report


def test_a_parallel_loop_and_the_range_loops_in_it_become_one():
    report = loops.compiled(loops.heat_3d, "Plait", False).inspect(*arguments(loops.heat_3d)).report
    assert "SIMD lanes (16 along axis 2)" in report.replace("(8 along", "(16 along")


def first_least(x, best):
    where = -1
    for i in range(len(x)):
        if x[i] < best:
            best, where = x[i], i
    return best, where


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_long_search_finds_the_first_of_the_best(dtype):
    kernel, rng = pt.kernel(first_least), np.random.default_rng(0)
    for n, start in (20_001, 50), (20_001, -1), (9, 50), (70_000, 50):
        x = rng.integers(0, 3000, n).astype(dtype)
        if dtype is np.float32:
            x[::7], x[x == 0] = np.nan, rng.choice([0.0, -0.0])
        assert kernel(x, dtype(start)) == first_least(x, dtype(start))
    assert "a search" in kernel.inspect(x, dtype(0)).report


def test_a_maximum_that_is_written_as_a_branch_gets_lanes():
    @pt.kernel
    def largest(x):
        top = x[0]
        for i in range(len(x)):
            if x[i] > top:
                top = x[i]
        return top

    for x in np.arange(999) % 500, np.sin(np.arange(999.0)):
        assert largest(x) == x.max() and "SIMD lanes" in largest.inspect(x).report


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_minima_that_are_only_compared_still_pass_on_nan(dtype):
    @pt.kernel
    def hits(low, high, out):
        for i in range(len(out)):
            out[i] = np.minimum(low[i], high[i]).max() <= np.maximum(low[i], high[i]).min()

    low, high = np.random.default_rng(0).choice([np.nan, 0.0, -0.0, 1, 2, 3, -np.inf], (2, 3000, 3)).astype(dtype)
    for n in (9, 3000):
        hits(low, high, out := np.zeros(n, bool))
        np.testing.assert_array_equal(out, (np.minimum(low, high).max(1) <= np.maximum(low, high).min(1))[:n])
