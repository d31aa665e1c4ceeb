"""A math function stays one operation until it is expanded, and then has the code and the bits of its definition."""

import re

import numpy as np
import pytest

import plait as pt
from plait import vector
from plait.analysis import cost
from plait.ir import Stage
from plait.ir.operations import Composite, Parallel
from plait.prelude import linalg
from tests.passes.watching import verifying, watching
from tests.vector.support import assert_same

F = np.float32
X = np.random.default_rng(0).random(45, F) * 9


def functions_of(kernel, *arguments, target="x86-64-v3"):
    """Each stage and function, from the front end's to the last."""
    seen = []
    with verifying(), watching(lambda function, stage: seen.append((stage, function))):
        kernel.inspect(*arguments, target=target)
    return seen


def names_in(region):
    return sorted(op.function.name for op in region.find(Composite))


def vector_fmas(kernel, *arguments):
    return len(re.findall(r"call .*<8 x float> @llvm\.fma", kernel.inspect(*arguments, target="x86-64-v3").llvm))


@pytest.mark.parametrize("target", ["x86-64-v3", "sm_90"])
def test_composites_are_named_until_the_loops_are_lowered(target):
    @pt.kernel
    def mixed(x, m):
        for i in x:
            x[i] = np.expm1(x[i]) + np.linalg.svd(m[i]).S[0] + pt.random(7, i)

    seen = functions_of(mixed, X, np.zeros((45, 2, 2), F), target=target)
    for stage, function in seen:
        if stage in (Stage.SOURCE, Stage.LOOPS):
            assert set(names_in(function.body)) == {"expm1", "philox", "singular_values"}
    assert not names_in(seen[-1][1].body)


def test_a_composite_is_folded_shared_and_hoisted():
    @pt.kernel
    def waves(x, a):
        for i in x:
            for k in range(3):
                x[i] += np.sin(x[i]) * np.exp(F(k)) + np.log(a) * np.cos(F(i))

    body = next(each for stage, each in functions_of(waves, X[:0], F(2)) if stage is not Stage.SOURCE).body
    assert names_in(body).count("log") == 1
    assert set(names_in(body.find(Parallel)[0].body)) == {"sin", "cos"}
    assert names_in(body).count("cos") == 1


def test_the_part_that_is_the_same_in_all_lanes_stays_scalar():
    @pt.kernel
    def powers(x, y, a, is_uniform: pt.Const[bool]):
        for i in x:
            x[i] = (a if is_uniform else y[i]) ** x[i]

    assert vector_fmas(powers, X, X.copy(), F(2), True) < 0.6 * vector_fmas(powers, X, X.copy(), F(2), False)


def test_a_composite_weighs_as_much_as_its_expansion():
    @pt.kernel
    def sine(a):
        return np.sin(a)

    seen = functions_of(sine, F(1))
    assert len(seen[0][1].body.ops) == 1
    assert cost.size(seen[0][1].body) == pytest.approx(cost.size(seen[-1][1].body), rel=0.2)


def test_the_cache_tells_composites_apart():
    for function in vector.sin, vector.cos:
        assert_same(pt.kernel(lambda a, f: f(a))(F(1), function), function(F(1)))


def test_the_registers_of_a_tile(target):
    @pt.kernel
    def logs(x, y, a):
        for i in pt.grid(range(0, len(x), 20)):
            vector.store(y, i, vector.pow(vector.log(vector.load(x, i, 20, fill=0)), a))

    x, y = np.where(X < 1, 0, X), np.zeros_like(X)
    logs(x, y, F(3))
    assert_same(y, vector.pow(vector.log(x), F(3)))


def test_all_results_are_hoisted_with_the_loads_that_they_choose(target):
    @pt.kernel
    def pick(m, table, y):
        for i in y:
            y[i] = table[int(np.linalg.eigh(m[0]).eigenvalues[1])] + i

    y = np.zeros(20, np.int32)
    pick(np.array([[[1, 0], [0, 5]]], F), np.arange(9, dtype=np.int32) * 10, y)
    assert y.tolist() == list(range(50, 70))


def test_several_results_in_the_test_of_a_while_loop(target):
    @pt.kernel
    def search(x, counts):
        for i in x:
            k = 0
            while np.linalg.svd(np.array([[F(k), 1], [0, F(k)]], F)).S[1] < 6:
                if k > x[i]:
                    break
                k += 1
            counts[i] = k

    counts = np.zeros(len(X), np.int64)
    search(X, counts)
    last = next(k for k in range(9) if linalg.svd(np.array([[k, 1], [0, k]], F)).S[1] >= 6)
    assert counts.tolist() == [min(int(x) + 1, last) for x in X]
