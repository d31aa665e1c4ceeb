"""`pt.sample`, `pt.neighbours`, `pt.Generator` and the factorisations, against plain NumPy."""

from itertools import product

import numpy as np
import pytest

import plait as pt

PADDING = {"constant": "constant", "clamp": "edge", "wrap": "wrap", "error": "edge"}


def interpolated(values, points, boundary):
    padded = np.pad(
        values.astype(float), [(9, 9)] * points.shape[1] + [(0, 0)] * (values.ndim - points.shape[1]), PADDING[boundary]
    )
    low, total = np.floor(points).astype(int), 0
    for corner in product((0, 1), repeat=points.shape[1]):
        weights = np.prod(1 - abs(points - low - corner), axis=1)
        total += (padded[tuple((low + corner + 9).T)].T * weights).T
    return total


@pytest.mark.parametrize("boundary", PADDING)
@pytest.mark.parametrize(
    ("layout", "dtype"), [((7, 1), (np.uint8, 2)), (pt.root.pointer("ijk", 2).bitmasked("ijk", 4), np.float32)]
)
def test_a_sample_is_the_weighted_sum_of_its_corners(layout, dtype, boundary):
    x, rng = pt.field(layout, dtype, origin=-2, boundary=boundary), np.random.default_rng(0)
    x[...] = values = rng.integers(0, 255, x.shape + x.cell)
    reach = 0 if boundary == "error" else 3
    points = rng.uniform(-reach, np.add(x.shape, reach - 1), (99, x.ndim))
    points[0], points[1] = 0, np.subtract(x.shape, 1)
    np.testing.assert_allclose(pt.sample(x, points - 2), interpolated(values, points, boundary), atol=1e-3)
    np.testing.assert_array_equal(pt.sample(x, tuple(points[1] - 2)), values[(-1,) * x.ndim])


def test_only_a_neighbour_that_counts_can_be_outside_or_nan():
    x = np.array([1, np.nan, np.inf, 4, 5, 6], np.float32)
    assert [pt.sample(x, at) for at in (0, 3, 4.5, 5)] == [1, 4, 5.5, 6]
    for array, at in (x, 5.01), (x, -0.01), (x, np.nan), (x[:1], 0.5):
        with pytest.raises(IndexError):
            pt.sample(array, at)
    assert pt.kernel(lambda a, u: pt.sample(a[1:], (u, 2)))(np.arange(36.0).reshape(6, 6), 0.5) == 11


@pt.kernel
def visit(index, queries, counts, sums):
    for p in pt.prange(len(queries)):
        for q in index.around(queries[p]):
            counts[p] += 1
            sums[p] += q * q


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(
    ("count", "radius", "spread"), [(700, 5, 0), (700, 5, 10**7), (3, 20, 0), (0, 1, 0), (300, 0, 0), (90, np.inf, 0)]
)
def test_an_index_gives_each_point_within_the_radius_once(ndim, count, radius, spread):
    rng = np.random.default_rng(count)
    points = (rng.integers(-20, 20, (count, ndim)) + spread * rng.integers(-1, 2, (count, 1))).astype(float)
    queries = np.concatenate([points, rng.integers(-40, 40, (50, ndim)), np.full((1, ndim), np.nan)])
    is_near = np.linalg.norm(queries[:, None] - points, axis=2) <= radius
    index, (counts, sums) = pt.neighbours(points, radius), np.zeros((2, len(queries)), np.int64)
    points[:] = 0
    visit(index, queries, counts, sums)
    np.testing.assert_array_equal([counts, sums], [is_near.sum(1), is_near @ np.arange(count) ** 2])
    assert sorted(index.around(queries[0])) == np.flatnonzero(is_near[0]).tolist()


@pytest.mark.parametrize(
    ("points", "radius", "words"),
    [([[0, 1], [2, np.nan]], 1, "point 1"), ([1, 2], 1, "N x 2"), ([[0, 0]], -1, "radius")],
)
def test_bad_points_are_refused(points, radius, words):
    with pytest.raises(ValueError, match=words):
        pt.neighbours(points, radius)


def drawn(seed, i, size):
    rng, walk = pt.Generator(seed, i), 0.0
    for _ in range(i % 3):
        walk += rng.normal(1, 2) if rng.random() < 0.5 else rng.uniform(-1, 1)
    small = rng.random(3, np.float32), rng.uniform(np.array([0.0, 10.0]), 20), rng.integers(-5, 5, (2, 2), np.int8)
    return (
        walk,
        small,
        rng.integers(6),
        rng.integers(0, 2**64 - 1, dtype=np.uint64, endpoint=True),
        rng.standard_normal(size),
    )


def test_a_generator_has_the_same_bits_in_python_and_in_a_kernel(target):
    kernel = pt.kernel(drawn)
    for arguments in (1, 5, 1500), (-7, 4, 9):
        ours, theirs = kernel(*arguments), drawn(*arguments)
        np.testing.assert_equal(ours, theirs)
        assert [each.dtype for each in ours[1]] == [np.float32, np.float64, np.int8]


def test_a_generator_has_numpys_distributions_and_keeps_its_bits():
    rng, count = pt.Generator(3, 4), 200_000
    normal, uniform, dice = rng.normal(1, 2, count), rng.uniform(2, 6, count), rng.integers(1, 6, count, endpoint=True)
    moments = normal.mean(), normal.std(), np.mean(abs(normal - 1) < 2), uniform.mean(), uniform.var()
    np.testing.assert_allclose(moments, [1, 2, 0.6827, 4, 4 / 3], rtol=0.015)
    np.testing.assert_allclose(np.bincount(dice, minlength=8), [0, *[count / 6] * 6, 0], rtol=0.03)
    one = pt.Generator(0)
    assert (
        pt.Generator(0).random(2).tolist() == [one.random(), one.random()] == [0.7944924562035857, 0.36411715397572064]
    )
    with pytest.raises(ValueError, match="low < high"):
        rng.integers(3, 3)


@pytest.mark.parametrize("size", [2, 3])
def test_signed_factors_are_rotations_for_inverted_and_flat_matrices(size):
    @pt.kernel
    def factorise(m, r, s):
        for n in pt.prange(len(m)):
            r[n], s[n] = pt.polar(m[n])[0], pt.signed_svd(m[n])[1]

    m = np.random.default_rng(0).standard_normal((99, size, size))
    m[0], m[1], m[2] = 0, 1, np.diag([2, -1, 3][:size])
    (u, s, vh), (r, stretch) = pt.signed_svd(m), pt.polar(m)
    np.testing.assert_allclose([u * s[:, None] @ vh, r @ stretch], [m, m], atol=1e-12)
    np.testing.assert_allclose([np.linalg.det([u, vh, r])], 1)
    np.testing.assert_allclose([s.prod(1), abs(s[:, -1])], [np.linalg.det(m), np.linalg.svdvals(m)[:, -1]], atol=1e-12)
    np.testing.assert_allclose(r[3:], (u @ vh)[3:], atol=1e-9)
    factorise(m, rotations := np.empty_like(m), values := np.empty_like(s))
    np.testing.assert_equal((rotations, values), (r, s))


@pytest.mark.parametrize("size", [4, 6, 12])
def test_larger_matrices_are_solved_in_a_parallel_loop(size):
    @pt.kernel
    def solved(m, out):
        for n in pt.prange(len(m)):
            a = m[n]
            out[n] = np.linalg.inv(a)[0] + np.linalg.solve(a, a[1]) + np.linalg.det(a) + np.linalg.cholesky(a)[-1]

    m = np.random.default_rng(0).standard_normal((20, size, size))
    m, out = m @ m.mT / size + np.eye(size), np.empty((20, size))
    solved(m, out)
    np.testing.assert_allclose(
        out, np.linalg.inv(m)[:, 0] + np.eye(size)[1] + np.linalg.det(m)[:, None] + np.linalg.cholesky(m)[:, -1]
    )
    with pytest.raises(np.linalg.LinAlgError):
        solved(np.ones_like(m), out)


@pytest.mark.parametrize(
    "m", [[[1, 2], [3, 4], [5, 7]], [[1, 2], [2, 4], [0, 0]], [[0, 0]] * 3, [[1, 0, 2], [0, 3, 1]]]
)
def test_an_oblong_matrix_has_numpys_singular_values(m):
    m = np.array(m, float)
    u, s, vh = pt.kernel(lambda m: np.linalg.svd(m, full_matrices=False))(m)
    np.testing.assert_allclose([*s, *(u * s @ vh).flat], [*np.linalg.svdvals(m), *m.flat], atol=1e-12)
    np.testing.assert_allclose([u.T @ u, vh @ vh.T], [np.eye(2)] * 2, atol=1e-12)
