"""In a kernel, NumPy's names and `pt.random` give the bits that the prelude gives in Python."""

import math

import numpy as np
import pytest

import plait as pt
from plait.prelude import arithmetic, linalg
from tests.prelude.test_linalg import awkward_matrices
from tests.vector.support import WIDE_FLOATS, assert_same, samples

pytestmark = pytest.mark.usefixtures("machine")


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_arithmetic(dtype):
    @pt.kernel
    def run(a, b, out):
        for i in a:
            x, y = a[i], b[i]
            out[i] = x // y, x % y, np.hypot(x, y), np.cbrt(x), np.arcsinh(x), np.arctanh(x), math.erfc(x), np.sign(x)

    a, b, out = samples(dtype, 999), samples(dtype, 999, 1), np.zeros((999, 8), dtype)
    run(a, b, out)
    binary = [function(a, b) for function in (arithmetic.floor_divide, arithmetic.remainder, arithmetic.hypot)]
    unary = [getattr(arithmetic, name)(a) for name in ("cbrt", "arcsinh", "arctanh", "erfc", "sign")]
    assert_same(list(out.T), binary + unary)


@pytest.mark.parametrize(("size", "dtype"), [(2, np.dtype(np.float64)), (3, np.dtype(np.float32))], ids=str)
def test_linear_algebra(size, dtype):
    @pt.kernel
    def run(a, u, s, vh, values, vectors, inverse, det):
        for i in det:
            u[i], s[i], vh[i] = np.linalg.svd(a[i])
            values[i], vectors[i] = np.linalg.eigh(a[i])
            inverse[i], det[i] = np.linalg.inv(a[i]), np.linalg.det(a[i])

    a = awkward_matrices(size, dtype, 30)
    expected = [*linalg.svd(a), *linalg.eigh(a), linalg.inv(a), linalg.det(a)]
    results = [np.zeros(result.shape, dtype) for result in expected]
    run(a, *results)
    assert_same(results, expected)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_random(dtype):
    @pt.kernel
    def run(seed, out):
        for i, j in pt.grid(out.shape[:2]):
            out[i, j] = pt.random(seed, i - 2, j, dtype=out.dtype, shape=3)

    out = np.zeros((4, 19, 3), dtype)
    for seed in (0, -5):
        run(seed, out)
        assert_same(out, pt.random(seed, np.arange(-2, 2)[:, None], np.arange(19), dtype=dtype, shape=3))
