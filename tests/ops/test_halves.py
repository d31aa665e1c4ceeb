"""The pass that widens 16-bit floats gives the primitives' bits and leaves no arithmetic on them."""

from functools import partial

import numpy as np
import pytest

from plait import ir, ops
from plait.passes.values.halves import widen_halves
from tests.ops.exact import hard_fma_operands, near_ties
from tests.vector.support import DTYPES, HALVES, assert_same, samples, trace

pytestmark = pytest.mark.parametrize("half", HALVES, ids=str)

ARITHMETIC = [p for p in ops.PRIMITIVES.values() if "f" in p.kinds and p.rule in ("same", "compare")]


def every_value(half):
    return np.arange(2**16).astype(np.uint16).view(half)


def check(function, *operands):
    original = trace(function, *operands)
    widened = widen_halves(trace(function, *operands))
    touching = {op.name for op in widened.body.walk() if any(v.dtype in HALVES for v in (*op.operands, *op.results))}
    assert touching <= {"const", "bitcast", "select", "shuffle", "if", "for", "while"}
    assert_same(ir.interpret(widened, [], operands), ir.interpret(original, [], operands))


@pytest.mark.parametrize("primitive", ARITHMETIC, ids=str)
def test_arithmetic(primitive, half):
    check(primitive, every_value(half), *(samples(half, 2**16, seed) for seed in range(1, primitive.arity)))


def test_fma_near_ties(half):
    check(ops.fma, *hard_fma_operands(half, 50_000))


@pytest.mark.parametrize("other", DTYPES, ids=str)
def test_casts(other, half):
    check(partial(ops.cast, to=other), every_value(half))
    check(partial(ops.cast, to=half), samples(other, 20_000))
    if other.itemsize > 2:
        check(partial(ops.cast, to=half), near_ties(other, half, 20_000))


def test_values_carried_by_a_loop(half):
    check(lambda x: x.tracer.count(0, 3, [x], lambda i, total: [total * ops.cast(i, to=half) + x]), samples(half, 64))
