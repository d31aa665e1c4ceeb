"""The printed MLIR passes mlir-opt's verifier, and gives the interpreter's bits under mlir-runner."""

from functools import partial

import numpy as np
import pytest

import plait as pt
from plait import ir, ops, vector
from plait.ir.mlir import to_mlir
from plait.prelude import linalg
from tests.ir.runner import needs_mlir, run
from tests.vector.recorded import value_cases
from tests.vector.support import DTYPES, FLOATS, HALVES, WIDE_FLOATS, assert_same, samples, trace


def check(function, *operands):
    traced = trace(function, *operands)
    expected = ir.interpret(traced, [], operands)
    assert_same(run(to_mlir(traced), values=operands, results=expected), expected)


def test_a_scalar_is_a_0d_vector():
    assert to_mlir(trace(lambda x: x * 0.1, np.float32(1))).splitlines() == [
        "func.func @traced(",
        "    %arg0: vector<f32>) -> (vector<f32>) {",
        "  %0 = arith.constant dense<0.10> : vector<f32>",
        "  %1 = arith.mulf %arg0, %0 : vector<f32>",
        "  return %1 : vector<f32>",
        "}",
    ]


def test_a_float_sum_shows_its_order():
    text = to_mlir(trace(vector.reduce_add, np.ones(8, np.float32)))
    assert (text.count("vector.deinterleave"), text.count("arith.addf")) == (2, 3)


@needs_mlir
@pytest.mark.parametrize("dtype", [*map(np.dtype, "?bIq"), *FLOATS], ids=str)
def test_every_primitive(dtype):
    def all_of_them(mask, *operands):
        chosen = [p for p in ops.PRIMITIVES.values() if ops.kind(dtype) in p.kinds and p.rule in ("same", "compare")]
        # LLVM rounds a 16-bit fma twice.
        chosen = [p for p in chosen if not (p is ops.fma and dtype in HALVES)]
        results = [ops.select(mask, *operands[:2]), *(primitive(*operands[: primitive.arity]) for primitive in chosen)]
        return results + [ops.cast(operands[0], to=target) for target in DTYPES]

    def at_both_ranks(*operands):
        return all_of_them(*operands) + all_of_them(*(operand[0, 0] for operand in operands))

    operands = [samples(np.dtype(bool), 16), *(samples(dtype, 16, seed) for seed in range(3))]
    check(at_both_ranks, *(operand.reshape(2, 8) for operand in operands))


@needs_mlir
def test_shuffles_of_the_recorded_cases():
    cases = [case for case in value_cases() if case.source == "mlir"][::2]

    def all_cases(*values):
        values = iter(values)
        results = (case.function(*(next(values) for _ in case.operands)) for case in cases)
        return [part for result in results for part in (result if isinstance(result, tuple) else [result])]

    check(all_cases, *(operand for case in cases for operand in case.operands))


@needs_mlir
@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_math_with_its_branches_and_loops(dtype):
    def functions(x, y, matrix):
        draw = partial(pt.random, dtype=dtype, shape=3)
        unary = [function(x) for function in (vector.exp, vector.log, vector.tan, vector.erf)]
        return [*unary, vector.pow(x, y), vector.fmod(x, y), draw(5, ops.cast(x[0], to=int)), *linalg.svd(matrix)]

    check(functions, samples(dtype, 16), samples(dtype, 16, 1), np.random.default_rng(0).random((3, 3), dtype))
