"""The exact functions by element, against NumPy and Python's integers, and how operands get their types."""

import math
from fractions import Fraction
from functools import reduce
from operator import xor

import numpy as np
import pytest

from plait import vector
from tests.ops.exact import rounded
from tests.vector.support import BFLOAT16, FLOATS, INTEGERS, assert_same, samples, traced

pytestmark = pytest.mark.filterwarnings("error")


def set_bits(n, width):
    return [k for k in range(width) if n >> k & 1]


# Each takes the width, and its operands as unsigned integers.
ON_BITS = {
    "bitreverse": lambda w, a: int(f"{a:0{w}b}"[::-1], 2),
    "popcount": lambda w, a: a.bit_count(),
    "clzg": lambda w, a: w - a.bit_length(),
    "ctzg": lambda w, a, b: min(set_bits(a, w), default=b),
    "fshl": lambda w, a, b, c: (a << w | b) << c % w >> w,
    "fshr": lambda w, a, b, c: (a << w | b) >> c % w,
    "clmul": lambda w, a, b: reduce(xor, (a << k for k in set_bits(b, w)), 0),
    "pext": lambda w, a, b: sum((a >> k & 1) << n for n, k in enumerate(set_bits(b, w))),
    "pdep": lambda w, a, b: sum((a >> n & 1) << k for n, k in enumerate(set_bits(b, w))),
}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("name", ON_BITS)
def test_bits(name, dtype):
    width, definition, bits = 8 * dtype.itemsize, ON_BITS[name], f"u{dtype.itemsize}"
    operands = [samples(dtype, 300, seed) for seed in range(definition.__code__.co_argcount - 1)]
    rows = zip(*(operand.view(bits).tolist() for operand in operands), strict=True)
    expected = np.array([definition(width, *row) % 2**width for row in rows], bits).view(dtype)
    assert_same(getattr(vector, name)(*operands), expected)
    assert_same(traced(getattr(vector, name), *(operand[0] for operand in operands)), expected[0])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_saturation(dtype):
    a, b, info = samples(dtype, 300), samples(dtype, 300, 1), np.iinfo(dtype)
    for function, exact in [(vector.add_sat, np.add), (vector.sub_sat, np.subtract)]:
        assert_same(function(a, b), exact(a.astype(object), b).clip(info.min, info.max).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize("name", ["abs", "fmod"])
def test_as_numpy_on_all_numbers(name, dtype):
    operands = [samples(dtype, 2000, seed) for seed in range(getattr(np, name).nin)]
    if dtype in INTEGERS:
        operands[-1][operands[-1] == 0] = 3
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
    assert_same(getattr(vector, name)(*operands), expected)
    assert_same(traced(getattr(vector, name), *(operand[:7] for operand in operands)), expected[:7])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["copysign", "sqrt", "ceil", "floor", "trunc", "rint"])
def test_as_numpy_on_floats(name, dtype):
    operands = [samples(dtype, 1000, seed) for seed in range(getattr(np, name).nin)]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
    assert_same(getattr(vector, name)(*operands), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_round_takes_halves_away_from_zero(dtype):
    x = np.append(samples(dtype, 500), np.nextafter(dtype.type(0.5), dtype.type(0)))
    expected = [math.copysign(int(abs(Fraction(v)) + Fraction(1, 2)), v) if math.isfinite(v) else v for v in x.tolist()]
    assert_same(vector.round(x), np.array(expected).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ldexp_rounds_once(dtype):
    x, reach = samples(dtype, 1500), 2300 if dtype == np.float64 else 45 if dtype == np.float16 else 300
    n = np.random.default_rng(0).integers(-reach, reach, 1500)
    exact = [
        rounded(Fraction(v) * Fraction(2) ** k, dtype) if v and math.isfinite(v) else dtype.type(v)
        for v, k in zip(x.tolist(), n.tolist(), strict=True)
    ]
    assert_same(vector.ldexp(x, n), np.array(exact, dtype))
    assert_same(vector.ldexp(dtype.type(-3), [-(2**63), 2**63 - 1]), np.array([-0.0, -np.inf], dtype))
    assert_same(traced(vector.ldexp, dtype.type(3), np.uint64(2**64 - 1)), dtype.type(np.inf))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_min_skips_nan_and_minimum_keeps_it(dtype):
    a, b = np.array([np.nan, 1, 0.0, np.nan], dtype), np.array([2, np.nan, -0.0, np.nan], dtype)
    assert_same(vector.min(a, b), np.array([2, 1, -0.0, np.nan], dtype))
    assert_same(vector.max(a, b), np.array([2, 1, 0.0, np.nan], dtype))
    assert_same(vector.minimum(a, b), np.array([np.nan, np.nan, -0.0, np.nan], dtype))


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (1, 2, np.int64),
        (1, 2.5, np.float64),
        (True, False, bool),
        (np.True_, 2, np.int64),
        (np.uint8(1), 2, np.uint8),
        (np.uint8(1), [2, 3], np.uint8),
        (np.uint8(1), np.int8(1), np.int16),
        (np.int32(1), 2.5, np.float64),
        (np.int64(1), np.float32(2), np.float32),
        (np.float32(1), (1e300, 2**70), np.float32),
        (np.float32(1), np.float64(2), np.float64),
        (BFLOAT16.type(1), 2.5, BFLOAT16),
        (BFLOAT16.type(1), np.float16(2), np.float32),
        ([np.float32(1), 2], 3, np.float32),
        (np.ones(2, ">f4"), 3, np.float32),
    ],
)
def test_operand_types(a, b, dtype):
    assert vector.max(a, b).dtype == vector.max(b, a).dtype == dtype


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vector.min(np.ones(2), np.ones(3)), ValueError, r"min cannot broadcast shapes \(2,\) and \(3,\)"),
        (lambda: vector.popcount(1.5), TypeError, "popcount takes integers, not float64"),
        (lambda: vector.ldexp(1.5, 1.5), TypeError, "exponent takes integers"),
        (lambda: vector.add_sat(np.uint8(1), 256), OverflowError, "256"),
        (lambda: vector.abs(np.ones(2, complex)), TypeError, "not complex128"),
        (lambda: vector.fmod(1, [2, 0]), ZeroDivisionError, "division by zero"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
