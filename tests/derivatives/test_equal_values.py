"""Functions of a matrix at equal singular values or eigenvalues, of any scale, against closed forms and differences."""

import numpy as np
import pytest
from scipy.linalg import expm_frechet

import plait as pt
from tests.derivatives.support import check, numbers

WEIGHTS = numbers(3, 3, seed=5)
TURN = np.linalg.qr(numbers(3, 3))[0]
SCALES = [0, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 1]
SPECTRA = [(1, 1, 1), (1, 1, 2), (1, 1 + 1e-7, 1 + 1e-4), (1, 2, 3), (-1, 1, 1)]


def summed(f):
    def total(matrices, weights):
        result = 0.0
        for k in pt.prange(len(matrices)):
            result += (f(matrices[k]) * weights).sum()
        return result

    return total


def exponential(m):
    w, v = np.linalg.eigh((m + m.T) / 2)
    return v * np.exp(w) @ v.T


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-7)])
def test_the_exponential_at_any_scale(machine, dtype, tolerance):
    bases = np.eye(3), TURN
    matrices = np.array([scale * v * w @ v.T for scale in SCALES for w in SPECTRA for v in bases]).astype(dtype)
    slope = pt.grad(summed(exponential))
    for weights in WEIGHTS, np.eye(3, k=1):  # the second leaves the values without a cotangent
        expected = [expm_frechet(np.float64(m + m.T) / 2, (weights + weights.T) / 2)[1] for m in matrices]
        np.testing.assert_allclose(slope(matrices, weights.astype(dtype)), expected, atol=tolerance, rtol=tolerance)


def whitening(m):
    w, v = np.linalg.eigh((m + m.T) / 2)
    return v / np.sqrt(np.maximum(w, 1e-6) + 1e-5) @ v.T


def test_a_function_that_bends_far_below_the_largest_value():
    matrices = np.array([np.diag([2e-5, 2e-5, 1]), np.diag([0, 0, 1])], np.float32)
    found = pt.grad(summed(whitening))(matrices, WEIGHTS.astype(np.float32))[:, :2, :2]
    corner = (WEIGHTS + WEIGHTS.T)[:2, :2] / 2
    np.testing.assert_allclose(found, [-0.5 * 3e-5**-1.5 * corner, 0 * corner], rtol=1e-4)


def cubed(m):
    u, s, vh = np.linalg.svd(m)
    return u * (s + s**3) @ vh


@pytest.mark.parametrize("size", [2, 3])
def test_singular_values_of_zero(machine, size):
    matrices = np.array([np.diag(s[-size:]) for s in ([0.0, 0, 0], [2, 0, 0], [1e-9, 1e-9, 1e-9], [1, 1, -1])])
    weights = WEIGHTS[:size, :size]
    expected = [weights + weights @ m.T @ m + m @ weights.T @ m + m @ m.T @ weights for m in matrices]
    np.testing.assert_allclose(pt.grad(summed(cubed))(matrices, weights), expected, atol=1e-12)


def strain(m):
    """Here all cotangents of the factors are 0 at the identity."""
    u, s, _ = np.linalg.svd(m)
    return u * np.log(s) @ u.T


def newton(m):
    w, v = np.linalg.eigh(m @ m.T)
    root = w + 1
    while np.abs(root * root - w).max() > 1e-14:
        root = (root + w / root) / 2
    return v * root @ v.T


def twice(m):
    return cubed(exponential(m))


def separate_calls(m):
    u, _, vh = np.linalg.svd(m)
    return u * np.linalg.svd(m)[1] ** 2 @ vh


def in_a_serial_loop(m):
    result = m.copy()
    for _ in range(int(m[0, 0] + 40.5) // 20):
        result = cubed(result / 2)
    return result


def of_a_stack(m):
    w, v = np.linalg.eigh(np.stack((m + m.T, m @ m.T + np.diag(np.arange(3.0)))))
    return (v * np.sin(w)[:, None] @ v.mT).sum(0)


@pytest.mark.slow
@pytest.mark.parametrize("f", [strain, newton, twice, separate_calls, in_a_serial_loop, of_a_stack])
def test_against_differences(f):
    matrices = np.array([np.eye(3), 1.3 * TURN, np.diag([2.0, 2, 1]), numbers(3, 3) + 2 * np.eye(3)])
    for weights in WEIGHTS, np.eye(3, k=1):
        check(summed(f), matrices, weights, argnums=(0,))
    check(lambda m: (f(m) * WEIGHTS).sum(), np.eye(3))


@pytest.mark.slow
def test_materials_that_store_their_results_in_branches():
    def f(deformation, kinds, stress):
        for p in pt.prange(len(kinds)):
            u, s, vh = pt.signed_svd(deformation[p])
            volume = s[0] * s[1]
            if kinds[p] == 0:
                deformation[p] = np.eye(2) * np.sqrt(volume)
            elif kinds[p] == 1:
                deformation[p] = u * np.clip(s, 0.9, 1.1) ** stress[p, 0, 0] @ vh
            for i in range(2):
                for j in range(2):
                    stress[p, i, j] = (deformation[p] - u @ vh)[i] @ deformation[p, j] + volume
        return (stress * WEIGHTS[:2, :2]).sum()

    scales, kinds = np.repeat([1, 1.2, 0.95], 3), np.tile([0, 1, 2], 3)
    check(f, scales[:, None, None] * np.eye(2), kinds, np.full((9, 2, 2), 2.0), argnums=(0, 2))


def stored_apart(m, u, s, vh):
    for k in pt.prange(len(m)):
        u[k], s[k], vh[k] = np.linalg.svd(m[k])
    return (u[0] * s[0] @ vh[0] * WEIGHTS[:2, :2]).sum()


def stored_as_a_root(m, root, _, __):
    for k in pt.prange(len(m)):
        u, s, _ = np.linalg.svd(m[k])
        root[k] = u * s
    return (root[0] @ root[0].T * WEIGHTS[:2, :2]).sum()


def values_by_way_of_memory(m, out, sizes, _):
    for k in pt.prange(len(m)):
        u, s, vh = np.linalg.svd(m[k])
        if s[0] > 0:
            sizes[k] = s * s
        out[k] = u * (sizes[k] + s) @ vh
    return (out[0] * WEIGHTS[:2, :2]).sum()


def one_vector(m, *_):
    u, s, _ = np.linalg.svd(m[0])
    return s.sum() * (u[0, 0] + u[1, 0] / 2) ** 2


def one_vector_in_a_loop(m, *_):
    total = 0.0
    for k in pt.prange(len(m)):
        total += one_vector(m[k:])
    return total


@pytest.mark.parametrize(
    "f", [one_vector_in_a_loop, stored_apart, stored_as_a_root, values_by_way_of_memory, one_vector]
)
def test_what_depends_on_the_choice_of_vectors_raises_at_equal_values(f):
    room = np.zeros((1, 2, 2)), np.zeros((1, 2)), np.zeros((1, 2, 2))
    check(f, numbers(1, 2, 2), *room, argnums=(0,))
    with pytest.raises(ValueError, match=r"(?s)equal singular values.*np.linalg.svd"):
        pt.grad(f)(np.eye(2)[None], *room)
