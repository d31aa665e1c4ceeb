"""The gamma function and its logarithm, against SciPy's and Python's."""

import math

import numpy as np
import pytest
from scipy import special

import plait as pt
from plait.prelude.gamma import gamma, lgamma

RANDOM = np.random.default_rng(0)
POINTS = np.concatenate(
    [RANDOM.uniform(-170, 171, 2000), RANDOM.uniform(-12, 12, 2000), 10.0 ** RANDOM.uniform(-300, 0, 200)]
)


def test_values():
    np.testing.assert_allclose(gamma(POINTS), [*map(math.gamma, POINTS)], rtol=2e-15)
    large = np.concatenate([POINTS, -POINTS, 10.0 ** RANDOM.uniform(0, 305, 500)])
    np.testing.assert_allclose(lgamma(large), special.gammaln(large), rtol=2e-15, atol=4e-15)
    narrow = POINTS[np.abs(POINTS) < 30][:2000].astype(np.float32)
    assert gamma(narrow).tolist() == np.float32([*map(math.gamma, narrow)]).tolist()


def test_factorials_are_exact():
    assert gamma(np.arange(1.0, 24)).tolist() == [math.factorial(n) for n in range(23)]
    assert lgamma(np.array([1.0, 2.0])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("x", "value", "logarithm"),
    [
        (0.0, np.inf, np.inf),
        (-0.0, -np.inf, np.inf),
        (-3.0, np.nan, np.inf),
        (np.inf, np.inf, np.inf),
        (-np.inf, np.nan, np.inf),
        (np.nan, np.nan, np.nan),
        (1e308, np.inf, np.inf),
        (-1000.5, -0.0, math.lgamma(-1000.5)),
        (5e-324, np.inf, math.lgamma(5e-324)),
    ],
)
def test_special_values(x, value, logarithm):
    np.testing.assert_equal(gamma(np.float64(x)), value)
    np.testing.assert_allclose(lgamma(np.float64(x)), logarithm, rtol=1e-15)


def test_in_a_kernel_and_its_slopes(machine):
    def total(x):
        result = 0.0
        for i in x:
            result += math.lgamma(x[i]) + math.gamma(x[i])
        return result

    x = POINTS[2000:2100]
    assert pt.kernel(total)(x) == pytest.approx(np.sum(special.gammaln(x) + special.gamma(x)), rel=1e-14)
    np.testing.assert_allclose(pt.grad(total)(x), special.digamma(x) * (1 + special.gamma(x)), rtol=1e-12)
