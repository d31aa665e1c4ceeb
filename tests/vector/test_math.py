"""The math functions: their error against mpmath, and their special values against the C library's."""

import math
from itertools import product

import numpy as np
import pytest

from plait import ops, vector
from plait.prelude import arithmetic
from tests.vector.support import FLOATS, HALVES, WIDE_FLOATS, assert_same, samples, special_values, traced
from tools.accuracy import SUBJECTS, worst_error

pytestmark = pytest.mark.filterwarnings("error")

BINARY = {"pow", "atan2", "hypot"}
REFERENCES = {"exp10": lambda x: np.power(10.0, x), "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc)}


def reference(name, *operands):
    with np.errstate(all="ignore"):
        wide = (REFERENCES.get(name) or getattr(np, name))(*(operand.astype(float) for operand in operands))
        return ops.cast(wide, to=operands[0].dtype)


def assert_close(actual, expected, places):
    """Zeros, infinities and NaN exactly, and the rest to so many floats apart."""
    bits = f"i{actual.dtype.itemsize}"
    with np.errstate(all="ignore"):
        special = ~np.isfinite(expected) | (expected == 0)
    assert_same(actual[special], expected[special])
    assert np.abs(actual[~special].view(bits).astype(object) - expected[~special].view(bits)).max() <= places


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("name", SUBJECTS)
def test_within_2_ulp(name, dtype):
    assert worst_error(name, dtype, 600, seed=1) <= 2


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", SUBJECTS)
def test_special_values(name, dtype):
    operands = np.array(list(product(special_values(dtype), repeat=2 if name in BINARY else 1))).T
    assert_close(SUBJECTS[name].function(*operands), reference(name, *operands), 3)


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh"])
def test_every_16_bit_float(name, half):
    x = np.arange(2**16).astype(np.uint16).view(half)
    assert_close(SUBJECTS[name].function(x), reference(name, x), 1)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("name", SUBJECTS)
def test_an_element_depends_on_neither_its_neighbours_nor_tracing(name, dtype):
    function = SUBJECTS[name].function
    operands = [samples(dtype, 15, seed).reshape(3, 5) for seed in range(2 if name in BINARY else 1)]
    together = function(*operands)
    assert_same(traced(function, *operands), together)
    for position in np.ndindex(3, 5):
        assert_same(function(*(operand[position] for operand in operands)), together[position])


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_results_that_a_float_can_hold_are_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(vector.exp2(n.astype(dtype)), np.ldexp(dtype.type(1), n))
    assert_same(vector.log2(np.ldexp(dtype.type(1), n)), n.astype(dtype))
    digits = np.arange(11, dtype=dtype)
    tens = np.array([10**k for k in range(11)], dtype)
    assert_same(vector.exp10(digits), tens)
    assert_same(vector.log10(tens), digits)
    bases = np.arange(-250, 251).astype(dtype)
    assert_same(vector.pow(bases, 3), bases * bases * bases)
    assert_same(vector.pow(bases * bases, 0.5), np.abs(bases))
    assert_same(arithmetic.cbrt(bases * bases * bases), bases)
    assert_same(arithmetic.hypot(3 * bases, 4 * bases), np.abs(5 * bases))


def test_integers_and_python_numbers_are_float64():
    assert_same(vector.exp(np.array([0, 1], np.int8)), vector.exp(np.array([0.0, 1.0])))
    assert_same(vector.log([1, 2.5]), vector.log(np.array([1.0, 2.5])))
    assert isinstance(vector.sin(1), np.float64)
    assert vector.atan2(1, np.float32(2)).dtype == np.float32
    assert vector.sin(np.zeros((0, 3), np.float32)).shape == (0, 3)
