"""Small linear algebra against NumPy, and the factorisations against their defining properties."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from plait import vector
from plait.prelude import linalg
from tests.vector.support import FLOATS, WIDE_FLOATS, assert_same, traced

pytestmark = pytest.mark.filterwarnings("error")


def whole_numbers(shape, dtype=np.float32):
    """Small enough that every order of summing is exact."""
    return np.random.default_rng(len(shape) + sum(shape)).integers(-5, 6, shape).astype(dtype)


def same_as_numpy(name, *operands, **options):
    function, expected = partial(getattr(linalg, name), **options), getattr(np, name)(*operands, **options)
    assert_same(traced(function, *operands), function(*operands))
    np.testing.assert_array_equal(function(*operands), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
@pytest.mark.parametrize("name", ["matmul", "dot"])
def test_products_take_numpys_shapes(name, dtype):
    for left, right in product([(3,), (2, 3), (4, 1, 2, 3)], [(3,), (3, 5), (2, 3, 5)]):
        same_as_numpy(name, whole_numbers(left, dtype), whole_numbers(right, dtype))
    same_as_numpy(name, whole_numbers((2, 0), dtype), whole_numbers((0, 3), dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matmul_has_the_bits_of_contract(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 5, 5)).astype(dtype)
    assert_same(linalg.matmul(a, b), vector.contract(a, b, einsum="ik,kj->ij"))


def test_outer_cross_and_trace():
    same_as_numpy("dot", np.float32(2), whole_numbers((2, 3)))
    same_as_numpy("outer", whole_numbers((2, 2)), whole_numbers((3,)))
    same_as_numpy("cross", *np.random.default_rng(0).normal(size=(2, 4, 3)))
    same_as_numpy("cross", whole_numbers((3, 2)), whole_numbers((3, 1)), axis=0)
    same_as_numpy("trace", whole_numbers((3, 3)))
    same_as_numpy("trace", whole_numbers((2, 3, 4), np.int8), offset=1, axis1=1, axis2=2)
    assert linalg.cross([1, 2], [3, 4]) == -2
    assert linalg.cross([1, 2], [3, 4, 5]).tolist() == [10, -5, -2]
    assert linalg.cross([3, 4, 5], [1, 2]).tolist() == [-10, 5, 2]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *(((5,), {"ord": ord}) for ord in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)),
        *(((3, 3), {"ord": ord}) for ord in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
        ((), {}),
        ((2, 3, 4), {}),
        ((2, 3, 4), {"axis": 1, "keepdims": True}),
        ((2, 3, 4), {"axis": (2, 0), "ord": 1}),
    ],
)
def test_norm(shape, options):
    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(linalg.norm(x, **options), np.linalg.norm(x, **options), 1e-13, strict=True)
    assert_same(traced(partial(linalg.norm, **options), x), linalg.norm(x, **options))


def awkward_matrices(size, dtype, count=400):
    """Random ones, and those of low rank, with equal or widely spread singular values, and at the ends of the range."""
    rng, info = np.random.default_rng(size), np.finfo(dtype)
    plain = rng.normal(size=(count, size, size))
    left, right = np.linalg.qr(rng.normal(size=(2, count, size, size))).Q
    spectra = rng.choice([0, 1, 1, 1 + 4 * info.eps, 1.001, 1e-3, info.eps, 1e-20], (count, 1, size))
    graded = plain * 10.0 ** rng.integers(-30, 1, plain.shape)
    extreme = plain * rng.choice([float(info.max) / 100, float(info.tiny) * 100], (count, 1, 1))
    sparse = rng.integers(-1, 2, plain.shape) * (rng.random(plain.shape) < 0.6)
    return np.concatenate([plain, left * spectra @ right, graded, extreme, sparse, 0 * plain[:1]]).astype(dtype)


def assert_small(difference, dtype, scale=1):
    assert np.all(np.abs(difference) <= 16 * float(np.finfo(dtype).eps) * scale)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("size", [2, 3])
class TestSquare:
    def test_svd(self, size, dtype):
        a = awkward_matrices(size, dtype)
        u, s, vh = (factor.astype(float) for factor in linalg.svd(a))
        exact = np.linalg.svd(a.astype(float), compute_uv=False)
        assert_small(s - exact, dtype, exact[:, :1])
        assert not np.signbit(s).any()
        assert (np.diff(s) <= 0).all()
        assert_small(u * s[:, None] @ vh - a, dtype, exact[:, :1, None])
        assert_small(u @ u.mT - np.eye(size), dtype)
        assert_small(vh @ vh.mT - np.eye(size), dtype)
        assert_small(np.linalg.det(u) - 1, dtype)

    @pytest.mark.parametrize("triangle", "LU")
    def test_eigh(self, size, dtype, triangle):
        a = awkward_matrices(size, dtype)
        values, vectors = (result.astype(float) for result in linalg.eigh(a, triangle))
        lower = np.tril(a if triangle == "L" else a.mT).astype(float)
        symmetric = lower + np.tril(lower, -1).mT
        scale = np.abs(symmetric).max((1, 2))
        assert (np.diff(values) >= 0).all()
        assert_small(vectors * values[:, None] @ vectors.mT - symmetric, dtype, scale[:, None, None])
        assert_small(vectors @ vectors.mT - np.eye(size), dtype)

    def test_solving_is_backward_stable(self, size, dtype):
        rng = np.random.default_rng(0)
        a, b = rng.normal(size=(2, 500, size, size)).astype(dtype)
        a[:100, 0, 0] = 0
        a[100:200, 0] = a[100:200, 1] + a[100:200, 0] / 1000
        a[200:300] *= np.finfo(dtype).tiny ** 0.75
        for x, right in [(linalg.solve(a, b), b), (linalg.inv(a), np.eye(size))]:
            scale = np.abs(a).max((1, 2), keepdims=True) * np.abs(x).max(1, keepdims=True)
            assert_small(a.astype(float) @ x - right, dtype, scale)
        assert_same(linalg.solve(a, b[0, 0]), linalg.solve(a, b[0, 0, :, None])[..., 0])

    def test_det(self, size, dtype):
        a = whole_numbers((50, size, size), dtype)
        assert (linalg.det(a) == np.rint(np.linalg.det(a))).all()

    @pytest.mark.parametrize("name", ["det", "inv", "svd", "eigh"])
    def test_one_traced_matrix_has_the_bits_of_a_batch(self, size, dtype, name):
        a, function = awkward_matrices(size, dtype, 1), getattr(linalg, name)
        together = function(a)
        for k in (0, 1, 5):
            assert_same(
                traced(function, a[k]), [p[k] for p in together] if isinstance(together, tuple) else together[k]
            )


def test_result_types_and_singular_input():
    assert linalg.det([[1, 2], [3, 4]]).dtype == np.float64
    assert linalg.svd(np.eye(3, dtype=np.float16)).S.dtype == np.float16
    assert not np.isfinite(linalg.inv([[1, 2], [2, 4]])).any()
    assert np.isnan(linalg.svd(np.full((3, 3), np.nan)).S).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(linalg.matmul, np.ones((2, 3)), np.ones((2, 3))), "inner sizes 3 and 2 differ"),
        (partial(linalg.matmul, 2, np.ones(2)), "0-D"),
        (partial(linalg.cross, np.ones(4), np.ones(4)), "2 or 3 elements"),
        (partial(linalg.inv, np.eye(13)), "up to 12 rows"),
        (partial(linalg.solve, np.eye(2), np.ones(3)), "right side"),
        (partial(linalg.norm, np.ones(3), "fro"), "no order"),
        (partial(linalg.eigh, np.eye(2), "X"), "UPLO"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()
