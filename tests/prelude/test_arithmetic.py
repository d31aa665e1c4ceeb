"""NumPy's other functions by element give NumPy's bits. The inexact ones are tested with the math functions."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from plait.prelude import arithmetic
from tests.vector.support import DTYPES, FLOATS, INTEGERS, assert_same, samples, special_values, traced

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_division(name, dtype):
    specials = np.array(list(product(special_values(dtype), repeat=2))).T
    a, b = (np.concatenate([samples(dtype, 3000, seed), specials[seed]]) for seed in range(2))
    if dtype in INTEGERS:
        b[b == 0] = 5
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(a, b)
    assert_same(getattr(arithmetic, name)(a, b), expected)
    assert_same(traced(getattr(arithmetic, name), a[:9], b[:9]), expected[:9])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap(dtype):
    base, exponent = samples(dtype, 200), samples(dtype, 200, 1) & np.iinfo(dtype).max
    assert_same(arithmetic.power(base, exponent), base**exponent)
    assert_same(traced(arithmetic.power, base[:5], exponent[3]), base[:5] ** exponent[3])
    for constant in (0, 1, 2, 13):
        assert_same(traced(lambda x, n=constant: arithmetic.power(x, n), base), base**constant)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("name", ["sign", "isnan", "isinf", "isfinite", "signbit"])
def test_classes(name, dtype):
    x = special_values(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float)).astype(dtype if name == "sign" else bool)
    assert_same(getattr(arithmetic, name)(x), expected)
    assert_same(traced(getattr(arithmetic, name), x), expected)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (partial(arithmetic.power, 2, [1, -1]), ValueError),
        (partial(arithmetic.floor_divide, 2, 0), ZeroDivisionError),
        (partial(arithmetic.remainder, 2, 0), ZeroDivisionError),
    ],
)
def test_integer_errors(call, error):
    with pytest.raises(error):
        call()
