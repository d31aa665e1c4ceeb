"""Inside a kernel you write NumPy."""

import math

import numpy as np
import pytest

import plait as pt
from plait import vector

V = np.array([0.5, -1.25, 2.0], np.float32)
M = np.array([[2, 1, 0.5], [1, 3, -1], [0.25, -1, 4]], np.float32)

EXPRESSIONS = {
    "operators": lambda v, m, k: (v + m, v * 2 - m.T, m / v, -v, abs(v), v**2, v // 0.4, v % 0.4, v < m, v @ m @ v),
    "indexing": lambda v, m, k: (v[1], m[0][-1], v[::-1], m[1], m[:, 0], m[1:, :2], m[..., 1], v[:, None], v[[2, 0]]),
    "run-time indexing": lambda v, m, k: (
        v[k],
        (2 * v)[-k],
        m[k],
        m[k, 0],
        m[:, k],
        m[k][k + 1],
        v[[k, 0]],
        (v, -v)[k],
    ),
    "creation": lambda v, m, k: (
        np.array([v, v * k]),
        np.zeros_like(m),
        np.full(2, v[0]),
        np.arange(4),
        np.eye(2, 3, 1),
    ),
    "moves": lambda v, m, k: (
        m.reshape(9),
        m.reshape(-1, 1),
        np.roll(v, 1),
        np.diag(v),
        np.diag(m),
        np.triu(m),
        m.ravel(),
    ),
    "joins": lambda v, m, k: (np.stack([v, v], 1), np.concatenate([v, m[0]]), np.vstack([m, v]), np.append(v, v[0])),
    "totals": lambda v, m, k: (m.sum(), m.sum(0), np.prod(v), m.max(axis=1, keepdims=True), v.min(), m.mean(1), sum(v)),
    "searches": lambda v, m, k: (v.argmin(), m.argmax(0), np.argmax(m), (v > 0).any(), np.all(m > 0, 0), (m > 0).sum()),
    "choices": lambda v, m, k: (
        np.where(v > 0, v, 0),
        np.clip(m, 0, 1),
        np.maximum(v, m),
        np.sign(v),
        max(v),
        v.clip(0),
    ),
    "products": lambda v, m, k: (np.dot(v, v), np.outer(v, v), np.cross(v, m[0]), m @ m, m.dot(v), np.trace(m)),
    "linear algebra": lambda v, m, k: (np.linalg.norm(v), np.linalg.det(m), np.linalg.inv(m), np.linalg.solve(m, v)),
    "measures": lambda v, m, k: (np.inner(m, m + v), np.float32(math.dist(v, m[0])), np.array(np.shape(m[:2]))),
    "spectra": lambda v, m, k: (np.linalg.svd(m[:2, :2]).S, np.linalg.eigh(m[:2, :2])[0], np.linalg.norm(m, axis=1)),
    "functions": lambda v, m, k: (np.exp(v), np.sin(v), np.sqrt(abs(v)), np.arctan2(v, 1), np.hypot(v, 2), np.isnan(v)),
    "conversions": lambda v, m, k: (v.astype(np.int32), np.floor(v).astype(int), v.view(np.uint32), np.float64(v)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions_agree_with_numpy(target, name):
    function = EXPRESSIONS[name]
    for got, expected in zip(pt.kernel(function)(V, M, 1), function(V, M, 1), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_math_functions_are_those_of_plait_vector(target):
    x = np.float32(0.37)
    got = pt.kernel(lambda x: (math.exp(x), np.exp(x), math.atan2(x, 2), np.tanh(x), math.erf(x), math.pow(x, 1.5)))(x)
    assert got == (vector.exp(x), vector.exp(x), vector.atan2(x, 2), vector.tanh(x), vector.erf(x), vector.pow(x, 1.5))
    assert {value.dtype for value in got} == {x.dtype}


def test_assignment_to_elements(target):
    def edit(source, k):
        m = source.copy()
        m[0, 0] = 9
        m[k] = m[0] * 2
        m[:, k] += 1
        m[2][k] -= 5
        m[k, :2] = (7, 8)
        m[m < 0] = 0
        m[0, 1], m[0, 2] = m[0, 2], m[0, 1]
        m *= 2
        return m

    for k in (0, 1, -1):
        assert pt.kernel(edit)(M, k).tolist() == edit(M, k).tolist()


def test_a_weak_vector_takes_the_type_of_what_is_put_in_it(target):
    @pt.kernel
    def gather(x):
        v, counts = np.zeros(3), np.array([0, 0])
        for k in range(3):
            v[k] = x[k]
            counts[k % 2] += np.uint8(200)
        return v, counts

    v, counts = gather(V)
    assert (v.dtype, v.tolist(), counts.tolist()) == (np.float32, V.tolist(), [400, 200])


def test_a_run_time_lane_is_checked(target):
    pick = pt.kernel(lambda k: np.array([1, 2, 3])[k])
    assert [pick(k) for k in (0, 2, -3)] == [1, 3, 1]
    for k in (3, -4):
        with pytest.raises(IndexError, match=f"index {k} is out of range for a vector axis of length 3"):
            pick(k)


def test_a_cell_is_a_value_but_a_subscripted_cell_is_a_place(target):
    @pt.kernel
    def edit(x, k):
        for p in x:
            v = x[p]
            w = v.copy()
            v[0] = -1
            x[p][k] = w[0] + 10
            x[p, 2] += v[0]

    x = pt.field((2, 3), (np.float32, 3), background=1)
    edit(x, 1)
    assert (x.to_numpy() == [1, 11, 0]).all()


def test_rows_slices_and_whole_arrays(target):
    @pt.kernel
    def mix(rows, weights, signal, out):
        for i in pt.grid(len(rows)):
            out[i] = rows[i] * weights
            out[i, :2] += signal[i : i + 3][1:]
            out[i][-1] = rows[i, 1:].sum()

    for width in (3, 16):
        rows, weights, signal = np.arange(5.0 * width).reshape(5, -1), np.arange(width), np.arange(7.0)
        out, expected = np.zeros_like(rows), rows * weights
        expected[:, :2] += np.stack([signal[1:6], signal[2:7]], 1)
        expected[:, -1] = rows[:, 1:].sum(1)
        mix(rows, weights, signal, out)
        assert out.tolist() == expected.tolist()


def test_a_long_row_is_indexed_without_being_read(target):
    @pt.kernel
    def double(a):
        for i, j in a:
            a[i][j] += a[i][j]

    a = np.ones((2, 1100), np.int8)
    double(a)
    assert (a == 2).all()


def test_coordinate_vectors_are_spliced(target):
    @pt.kernel
    def neighbours(x, out):
        for p in x:
            out[p, 0] = x[p + (0, 1)] - x[p - (1, 0)]
            out[p, 1] = p.sum() + np.eye(3, dtype=int)[p % 3]

    a, out = np.arange(20).reshape(4, 5) ** 2, np.zeros((4, 5, 2), int)
    neighbours(pt.asfield(a, boundary="wrap"), out)
    i, j = np.indices(a.shape)
    assert out[..., 0].tolist() == (np.roll(a, -1, 1) - np.roll(a, 1, 0)).tolist()
    assert out[..., 1].tolist() == (i + j + (i % 3 == j % 3)).tolist()


def test_iterating_a_slice_gives_values_and_a_field_coordinates(target):
    @pt.kernel
    def both(x):
        values = coordinates = 0
        for value in x[:]:
            values += value
        for i in x:
            coordinates += i
        return values, coordinates, sum(i for i in x)

    assert both(pt.asfield(np.array([10, 20, 30]))) == (60, 3, 3)


def test_fields_without_axes(target):
    @pt.kernel
    def count(x, total):
        total[()] = 0
        for i in x:
            total[()] += x[i]
        for p in total:
            total[p] *= 2
        return total + 1

    assert count(np.arange(5), pt.field((), np.int64)) == 21


def test_tensor_coordinates(target):
    def work(extent, n):
        c = pt.Tensor4DCoord(n, -7, w=5) + (1, 0, 0, 9)
        return c.h, c / 2, c // 2, (c * extent).sum(), extent.product(), c.dot(extent), c.clamp(extent), c == extent

    extent = pt.Tensor4DCoord(2, 3, 4, 5)
    for got, expected in zip(pt.kernel(work)(extent, 4), work(extent, 4), strict=True):
        assert np.array_equal(got, expected)

    @pt.kernel
    def channels(x, extent):
        for p in pt.grid(extent):
            at = pt.Tensor4DCoord(p)
            x[at] = at.c + 10 * at.h

    x = pt.field(pt.layout.nchw(extent), np.int32)
    channels(x, extent)
    assert x[1, 2, 3, 4] == 24


def test_random_has_the_bits_of_python(target):
    @pt.kernel
    def draw(out, seed):
        for i in pt.grid(len(out)):
            out[i] = pt.random(seed, i, 7, shape=2)

    out = np.zeros((5, 2), np.float32)
    draw(out, 42)
    assert out.tolist() == [pt.random(42, i, 7, shape=2).tolist() for i in range(5)]


def test_tiles_move_between_fields_and_vectors(target):
    @pt.kernel
    def transpose(a, out):
        for i, j in pt.grid(range(0, a.shape[0], 4), range(0, a.shape[1], 2)):
            vector.store(out, (j, i), vector.load(a, (i, j), (4, 2), fill=0).T)

    a, out = np.arange(35, dtype=np.float32).reshape(7, 5), np.zeros((5, 7), np.float32)
    transpose(a, out)
    assert out.tolist() == a.T.tolist()


def test_an_array_chosen_at_run_time_is_a_vector(target):
    red, blue = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])

    @pt.kernel
    def paint(out):
        for i in pt.grid(len(out)):
            out[i] = (red if i % 2 else blue) + (red, blue)[i // 2]

    out = np.zeros((4, 3))
    paint(out)
    assert out.tolist() == [[1, 0, 1], [2, 0, 0], [0, 0, 2], [1, 0, 1]]
