"""The rule of each operation, and what it does at kinks and beside NaNs."""

import importlib
import math
import pkgutil

import mpmath
import numpy as np
import pytest

import plait as pt
from plait import ops, prelude, vector
from plait.ops.composites import _DECLARED
from tests.derivatives.support import check, numbers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WITHOUT_FLOATS = {"philox"}


def test_every_operation_on_floats_has_a_rule():
    for package in (prelude, vector):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    primitives = [each for each in ops.PRIMITIVES.values() if "f" in each.kinds and each.rule != "compare"]
    composites = [each for (module, _), each in _DECLARED.items() if module.startswith("plait.")]
    assert len(composites) > 30
    assert {each.name for each in (*primitives, *composites) if not each.pullback} == {"bitcast", *WITHOUT_FLOATS}


UNARY = {
    **{name: getattr(mpmath, name) for name in ["exp", "expm1", "log", "log10", "log1p", "sqrt", "cbrt"]},
    **{name: getattr(mpmath, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"arc{name}": getattr(mpmath, f"a{name}") for name in ["sin", "cos", "tan", "sinh", "tanh"]},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "degrees": mpmath.degrees,
}
FUNCTIONS = [(getattr(np, name), exact) for name, exact in UNARY.items()] + [
    (math.erf, mpmath.erf),
    (math.erfc, mpmath.erfc),
    (vector.exp10, lambda x: 10**x),
    (lambda x: np.arccosh(x + 1), lambda x: mpmath.acosh(x + 1)),
    (lambda x: np.arctan2(x, 0.3 - x), lambda x: mpmath.atan2(x, 0.3 - x)),
    (lambda x: np.hypot(x, 2 * x * x), lambda x: mpmath.hypot(x, 2 * x * x)),
    (lambda x: x ** (x + 1), lambda x: x ** (x + 1)),
    (lambda x: np.logaddexp(x, x * x), lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(x * x))),
    (lambda x: np.copysign(x, -x) + np.ldexp(x, 3) + vector.fma(x, x, x), lambda x: 8 * x + x * x),
    (lambda x: np.fmod(3 + x, x + 0.01), lambda x: mpmath.fmod(3 + x, x + 0.01)),
    (lambda x: (-3 * x) % (x + 0.3) + x // 0.3, lambda x: (-3 * x) % (x + 0.3)),
    (lambda x: np.floor(x) + np.round(x) + vector.round(x) + np.sign(x) + int(x) + x, lambda x: x),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_have_their_slopes(dtype):
    functions = tuple(function for function, _ in FUNCTIONS)

    def total(x):
        result = dtype(0)
        for i in pt.prange(x.shape[1]):
            for k, function in enumerate(functions):
                result += function(x[k, i])
        return result

    points = np.array([0.07, 0.31, 0.5, 0.83], dtype)
    slopes = pt.grad(total)(np.tile(points, (len(functions), 1)))
    expected = [[float(mpmath.diff(exact, float(x))) for x in points] for _, exact in FUNCTIONS]
    assert slopes.dtype == dtype
    np.testing.assert_allclose(slopes, expected, rtol=40 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda x: abs(x), 0.0, 0),
        (lambda x: np.linalg.norm(np.array([x, 2 * x])) + math.hypot(x, x) + abs(x + 1j * x), 0.0, 0),
        (lambda x: np.linalg.norm(np.full(100, x)), 0.0, 0),
        (lambda x: max(x, 3 * x) + min(5 * x, x) + np.maximum(7 * x, x) + np.minimum(11 * x, x), 0.0, 24),
        (lambda x: np.clip(x, 0, 1), 1.0, 1),
        (lambda x: np.logaddexp(0, x), 0.0, 0.5),
        (lambda x: 3.0**x, 2.0, 9 * math.log(3)),
        (lambda x: x**0 + x**1 + x**2 + x**2.5 + x**4 + 0.0 ** (x + 1), 0.0, 1),
        (lambda x: x**4, -2.0, -32),
        (lambda x: x % 1, 2.0, 1),
        (lambda x: np.sqrt(4 + 1j * x).imag + np.sqrt(x + 2j).real, 0.0, 0.5),
        (lambda x: np.interp(x, np.arange(3.0), np.array([0.0, 1, 5])), 1.0, 4),
        (lambda x: math.sqrt(x), 0.0, math.inf),
    ],
)
def test_special_points(f, at, slope):
    assert pt.grad(f)(at) == pytest.approx(slope)


def test_a_tie_in_a_reduction_goes_to_the_first():
    x = np.zeros((50, 60))
    x[[7, 7, 30], [9, 40, 2]] = 1
    assert np.argwhere(pt.grad(np.max)(x)).tolist() == [[7, 9]]
    assert np.argwhere(pt.grad(lambda x: x.min(axis=0).sum())(np.asfortranarray(x))).tolist() == [
        [0, j] for j in range(60)
    ]


def test_a_product_with_zeros():
    x = numbers(40)
    x[3] = 0
    np.testing.assert_allclose(pt.grad(np.prod)(x), np.eye(40)[3] * np.prod(np.delete(x, 3)))
    x[5] = 0
    assert not pt.grad(np.prod)(x).any()


def by_where(x):
    return np.where(x > 0, np.sqrt(x) * np.log(x), 2 * x).sum()


def by_temporary(x):
    y = np.sqrt(x) * np.log(x)
    y[x <= 0] = 2 * x[x <= 0]
    return y.sum()


def by_branch(x):
    total = 0.0
    for i in pt.prange(len(x)):
        total += math.sqrt(x[i]) * math.log(x[i]) if x[i] > 0 else 2 * x[i]
    return total


def by_product(x):
    columns = np.eye(len(x))[:20] @ np.diag(x) @ (np.ones((len(x), 1)) * np.sqrt(x))
    return np.where(x > 0, 0 * columns[0], 0).sum() + by_where(x)


@pytest.mark.parametrize("f", [by_where, by_temporary, by_branch, by_product])
@pytest.mark.slow
def test_the_other_side_of_a_branch_never_leaks(f):
    x = np.arange(-20.0, 20.0)
    np.testing.assert_allclose(pt.grad(f)(x), np.where(x > 0, (np.log(x) / 2 + 1) / np.sqrt(x), 2))


def test_half_floats():
    x = np.linspace(0.5, 2, 40).astype(np.float16)
    slopes = pt.grad(lambda x: (np.exp(x) * x).sum())(x)
    assert slopes.dtype == np.float16
    np.testing.assert_allclose(slopes, np.exp(x.astype(float)) * (1 + x.astype(float)), rtol=3e-3)


WEIGHTS = numbers(3, 3, seed=5)


def weighed(m):
    return (m * WEIGHTS[: m.shape[0], : m.shape[1]]).sum()


def solved(m):
    return weighed(np.linalg.inv(m)) + np.linalg.solve(m, m[0] ** 2).sum() + weighed(np.linalg.cholesky(m @ m.T))


def rotation_and_stretch(m):
    rotation, stretch = pt.polar(m)
    return weighed(rotation) + weighed(stretch * stretch)


def nearest_orthogonal(m):
    u, _, vh = np.linalg.svd(m)
    return weighed(u @ vh)


def energy(m):
    return ((np.linalg.svd(m)[1] - 0.9) ** 2).sum()


def reshaped(m):
    u, s, vh = pt.signed_svd(m)
    for k in range(len(s)):
        if s[k] > 0.1:
            s[k] = np.sin(s[k])
    return weighed(u * s @ vh)


def exponential(m):
    values, vectors = np.linalg.eigh(m + m.T)
    return weighed(vectors * np.exp(values) @ vectors.T)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("f", [solved, rotation_and_stretch, nearest_orthogonal, energy, reshaped, exponential])
@pytest.mark.slow
def test_factorisations_also_at_equal_singular_values(f, size):
    turn = np.linalg.qr(numbers(size, size))[0]
    turn *= np.sign(np.linalg.det(turn)) if size == 3 else [1, np.sign(np.linalg.det(turn))]
    matrices = np.array(
        [numbers(size, size) + 2 * np.eye(size), np.eye(size), 1.3 * turn, np.diag([2.0, 2, 1][-size:])]
    )

    def total(matrices):
        result = 0.0
        for k in pt.prange(len(matrices)):
            result += f(matrices[k])
        return result

    check(total, matrices)
    if size == 2:
        check(f, matrices[1])


@pytest.mark.parametrize("size", [3, 50])
def test_the_deviation_of_equal_values_has_the_slope_of_a_norm_at_zero(size):
    assert pt.grad(lambda x: np.std(x) + np.nanstd(x))(np.ones(size)).tolist() == [0] * size
