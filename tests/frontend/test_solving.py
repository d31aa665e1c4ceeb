"""`np.linalg.solve`, `inv` and `det` of matrices that need pivots, at sizes around those of the panels."""

import numpy as np
import pytest

import plait as pt


def solved(a, b):
    return np.linalg.solve(a, b), np.linalg.det(a)


def random(rng, dtype, *shape):
    parts = rng.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, *(pytest.param(each, marks=pytest.mark.slow) for each in ("f4", "c16"))])
def test_numpys_answers(dtype):
    kernel, rng, tolerance = pt.kernel(solved), np.random.default_rng(0), 300 * np.finfo(dtype).eps
    for n, columns in (5, 7), (63, 5), (64, 70), (65, 9), (128, 5), (211, 133):
        a, b = np.linalg.qr(random(rng, dtype, n, n))[0], random(rng, dtype, n, columns)
        for ours, theirs in zip(kernel(a, b), solved(a, b), strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * n**0.5 * np.abs(theirs).max())


def test_a_permutation_is_exact_and_a_repeated_row_is_singular():
    kernel, rng = pt.kernel(solved), np.random.default_rng(0)
    a, b = np.eye(150)[rng.permutation(150)], rng.random(150)
    x, determinant = kernel(a, b)
    assert (x.tolist(), determinant) == ((a.T @ b).tolist(), round(np.linalg.det(a)))
    a[140] = a[3]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        kernel(a, b)


DIFFERENTIATED = {
    "one side": lambda a, b: np.sum(np.linalg.solve(a, b[0]) ** 3),
    "many": lambda a, b: np.sum(np.linalg.solve(a, b.T) ** 3),
    "inverse": lambda a, b: np.sum(np.linalg.inv(a)[:7] * b),
    "determinant": lambda a, b: np.linalg.det(a) * b[0, 0],
}


@pytest.mark.slow
@pytest.mark.parametrize("function", DIFFERENTIATED.values(), ids=DIFFERENTIATED)
def test_gradients_agree_with_numpys_differences(function):
    rng, h = np.random.default_rng(0), 1e-6
    a, b = np.linalg.qr(rng.standard_normal((70, 70)))[0], rng.random((7, 70))
    da, db = rng.standard_normal(a.shape), rng.standard_normal(b.shape)
    by_a, by_b = pt.grad(pt.kernel(function), (0, 1))(a, b)
    difference = (function(a + h * da, b + h * db) - function(a - h * da, b - h * db)) / (2 * h)
    assert np.vdot(by_a, da) + np.vdot(by_b, db) == pytest.approx(difference, rel=1e-6)


@pytest.mark.slow
def test_a_solution_that_is_not_used_adds_nothing_to_the_gradient():
    kernel = pt.kernel(lambda a, b: np.where(b[0] > 0, b.sum(), np.linalg.solve(a, b).sum()))
    by_a, by_b = pt.grad(kernel, (0, 1))(np.full((9, 9), np.nan), np.ones(9))
    assert (by_a == 0).all() and (by_b == 1).all()
