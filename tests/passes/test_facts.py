"""The index algebra, by enumeration: what the folder makes of an expression has that expression's value and facts."""

import itertools
import random

import numpy as np
import pytest

import plait as pt
from plait import ops
from plait.analysis.affine import Form, wrap
from plait.analysis.ranges import Interval
from plait.ir import Builder, Function, Stage, Type, interpret
from plait.ir.verify import verify
from plait.passes.core.folder import Folder

INDEX = Type(ops.INT64)
BINARY = [ops.add, ops.sub, ops.mul, ops.floordiv, ops.mod, ops.shl, ops.shr, ops.and_, ops.or_, ops.minimum]
COMPARISONS = [ops.lt, ops.le, ops.eq, ops.ne]
NUMBERS = [-9, -8, -1, 0, 1, 2, 3, 4, 5, 7, 8, 12, 16, 63, 2**62, -(2**63), 2**63 - 1]


def expression(rng, leaves, depth):
    """A random int64 expression, whose right operands are mostly constants, as they are in indices."""
    if depth == 0:
        return rng.choice(leaves)
    left = expression(rng, leaves, depth - 1)
    kind = rng.random()
    if kind < 0.15:
        return left + np.array(rng.choice([[0, 1, 2, 3], [-1, 0, 1, 2], [0, 2, 4, 6], [3, 3, 0, 1]]))
    right = expression(rng, leaves, rng.randrange(depth)) if kind < 0.45 else np.int64(rng.choice(NUMBERS))
    if rng.random() < 0.1:
        return ops.select(rng.choice(COMPARISONS)(left, right), left, ops.neg(right))
    return rng.choice(BINARY + BINARY[:5] * 2)(left, right)


@pytest.mark.parametrize("seed", range(12))
def test_folding_keeps_values_and_facts_are_true(seed):
    for case in range(40):
        rng = random.Random(1000 * seed + case)
        lows = [rng.choice([-5, 0, 0, 3, 2**61, -(2**63), 2**63 - 6]) for _ in range(2)]
        intervals = [Interval(low, low + rng.randrange(6)) for low in lows]
        state = rng.getstate()

        def body(*args, rng=rng, state=state):
            rng.setstate(state)
            return [expression(rng, args, 4)]

        plain, folder = Builder(), Folder()
        reference = Function("plain", (), plain.fill(plain.region(INDEX, INDEX), body))
        region = folder.nest("task", [INDEX, INDEX], body, intervals)
        result, form = region.results[0], folder.facts.form(region.results[0])
        terms = list(form.terms) if form else []
        region.results += tuple(atom for atom, _ in terms)
        folded = Function("folded", (), region)
        verify(folded, Stage.LOOPS)
        for point in itertools.product(*(range(low, high + 1) for low, high in intervals)):
            (expected,), (value, *atoms) = interpret(reference, (), point), interpret(folded, (), point)
            np.testing.assert_array_equal(value, expected, strict=True)
            assert Interval(int(value.min()), int(value.max())).within(folder.facts.interval(result))
            if form:
                uniform = form.constant + sum(
                    factor * int(atom) for (_, factor), atom in zip(terms, atoms, strict=True)
                )
                assert np.all(value == [wrap(uniform + step) for step in form.steps or [0]])


@pytest.mark.parametrize("seed", range(4))
def test_comparisons_with_a_loops_counter_keep_their_values(seed):
    for case in range(60):
        rng = random.Random(1000 * seed + case)
        low = rng.choice([-3, 0, 0, 2**62, -(2**63), 2**63 - 6])
        shifts = [np.int64(rng.choice([-2, -1, 0, 0, 1, 2, 2**63 - 1])) for _ in range(2)]
        factor, compare, side = rng.choice([1, 1, -1, 2, 2**62]), rng.choice(COMPARISONS), rng.randrange(2)

        def function(b, low=low, shifts=shifts, factor=factor, compare=compare, side=side):
            def body(*ends):
                def step(i, bits):
                    holds = compare(i * factor + shifts[0], ends[side] * factor + shifts[1])
                    return [bits * 2 + ops.cast(holds, to=np.int64)]

                return b.count(ends[0], ends[1], [1], step)

            if isinstance(b, Folder):
                return Function("folded", (), b.nest("task", [INDEX] * 2, body, [Interval(low, low + 4)] * 2))
            return Function("plain", (), b.fill(b.region(INDEX, INDEX), body))

        plain, folded = function(Builder()), function(Folder())
        for point in itertools.product(range(low, low + 5), repeat=2):
            assert interpret(folded, (), point) == interpret(plain, (), point)


def test_a_serial_loop_over_an_extent_checks_no_index():
    @pt.kernel
    def running(x):
        for i in range(1, x.shape[0]):
            x[i] += x[i - 1]

    assert "plait_fail" not in running.inspect(np.zeros(9, int), target="native").llvm


def test_a_neighbour_in_a_block_divides_at_compile_time():
    b = Folder()

    def body(block):
        lanes = b.facts.form(block * 8 + np.arange(-1, 7))
        parts = [b.divide(lanes.lane(lane), 8) for lane in range(8)]
        assert [whole for whole, _ in parts] == [Form.of(block).shifted(-1)] + [Form.of(block)] * 7
        assert [rest for _, rest in parts] == [Form(constant=cell) for cell in (7, 0, 1, 2, 3, 4, 5, 6)]

    b.nest("task", [INDEX], body, [Interval(0, 1000)])


def test_what_a_loop_does_not_change_is_computed_before_it_and_once():
    b = Folder()

    def body(n, stride):
        return b.count(0, n, [0], lambda i, total: [total + (stride * stride) * i + (stride * stride)])

    region = b.nest("task", [INDEX, INDEX], body)
    assert [op.name for op in region.ops if op.name != "const"] == ["mul", "for"]
    assert [op.name for op in region.ops[-1].regions[0].ops] == ["mul", "add", "add"]


@pytest.mark.parametrize("factor", [2**58 + 3, 0x5851F42D4C957F2D, 1 - 2**63])
def test_lanes_of_an_index_may_lie_any_distance_apart(factor):
    @pt.kernel
    def hashed(ring, out, factor: pt.Const[int]):
        for i in out:
            out[i] = ring[np.int64(i) * factor]

    hashed(pt.asfield(np.arange(32.0), boundary="wrap"), out := np.zeros(40), factor)
    assert out.tolist() == [i * factor % 32 for i in range(40)]
