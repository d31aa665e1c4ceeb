"""Whole programs of the kind that users write, against NumPy or against themselves run as plain Python."""

import math

import numpy as np
import pytest

import plait as pt

F = np.float32


def uniform(*shape):
    return np.random.default_rng(0).random(shape, F)


@pytest.mark.parametrize(
    "layout", [(8, 12), pt.root.dense("ij", (2, 3)).dense("ij", 4), pt.root.pointer("ij", (2, 3)).dense("ij", 4)]
)
def test_life_on_a_torus(target, layout):
    @pt.kernel
    def step(old, new):
        for p in old:
            around = sum(old[p + d - 1] for d in np.ndindex(3, 3)) - old[p]
            new[p] = around == 3 or (old[p] and around == 2)

    cells = (uniform(8, 12) < 0.4).astype(np.uint8)
    old, new = (pt.field(layout, np.uint8, boundary="wrap") for _ in range(2))
    old[...] = cells
    step(old, new)
    around = sum(np.roll(cells, shift, (0, 1)) for shift in np.subtract(list(np.ndindex(3, 3)), 1)) - cells
    assert new.to_numpy().tolist() == ((around == 3) | cells & (around == 2)).tolist()


def test_a_laplacian_of_any_rank(target):
    @pt.kernel
    def laplacian(x, out):
        for p in x:
            out[p] = -2 * x.ndim * x[p]
            for e in np.eye(x.ndim, dtype=int):
                out[p] += x[p + e] + x[p - e]

    for shape in [(9,), (3, 4, 5)]:
        a, out = (uniform(*shape) * 100).astype(int), np.zeros(shape, int)
        laplacian(pt.asfield(a, boundary="wrap"), out)
        assert out.tolist() == sum(np.roll(a, 1, k) + np.roll(a, -1, k) - 2 * a for k in range(a.ndim)).tolist()


def test_mandelbrot(target):
    def mandelbrot(out, step):
        for i, j in pt.grid(out.shape):
            cr, ci, a, b = F(j) * step - 2, F(i) * step - 1.5, 0.0, 0.0
            for n in range(30):  # noqa: B007
                if a * a + b * b > 4:
                    break
                a, b = a * a - b * b + cr, 2 * a * b + ci
            out[i, j] = n

    got, expected = np.zeros((2, 11, 13), np.int32)
    pt.kernel(mandelbrot)(got, 0.25)
    mandelbrot(expected, 0.25)
    assert got.tolist() == expected.tolist()


def test_n_body(target):
    def kick(pos, vel, mass, dt):
        for i in pt.grid(len(pos)):
            force = np.zeros(3)
            for j in range(len(pos)):
                d = pos[j] - pos[i]
                force += mass[j] * d / (d @ d + 1e-2) ** 1.5
            vel[i] += dt * force

    got, expected = np.zeros((2, 11, 3), F)
    pt.kernel(kick)(uniform(11, 3), got, uniform(11), 0.1)
    kick(uniform(11, 3), expected, uniform(11), 0.1)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_ray_marcher(target):
    spheres = [((0, 0, 3), 1.0), ((1.2, 0.5, 2.5), 0.4)]
    light = np.array([0.6, 0.8, 0])

    def distance(p):
        return min(p[1] + 1, *(np.linalg.norm(p - centre) - radius for centre, radius in spheres))

    def normalised(v):
        return v / math.sqrt(np.dot(v, v))

    def march(direction):
        t = 0.0
        while t < 8:
            d = distance(t * direction)
            if d < 1e-2:
                return True, t
            t += d
        return False, 0

    def render(image):
        height, width, _ = image.shape
        for i, j in pt.grid(height, width):
            direction = normalised(np.array([j / width - 0.5, 0.5 - i / height, 1]))
            hit, t = march(direction)
            colour = np.array([0.2, 0.3, 0.9])
            if hit:
                p = t * direction
                normal = normalised(np.array([distance(p + e) - distance(p - e) for e in 1e-3 * np.eye(3)]))
                colour = np.full(3, max(normal @ light, 0.1))
            image[i, j] = np.clip(colour, 0, 1) ** (1 / 2.2)

    got, expected = np.zeros((2, 5, 6, 3))
    pt.kernel(render)(got)
    render(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_a_material_point_step(target):
    n, dt = 8, 1e-3

    def weights(x):
        base = (x * n - 0.5).astype(np.int32)
        f = x * n - base
        return base, f, [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]

    def step(x, v, deformation, momentum, mass):
        for p in pt.grid(len(x)):
            base, f, w = weights(x[p])
            u, s, vh = np.linalg.svd(deformation[p])
            stress = (deformation[p] - u @ vh) @ deformation[p].T + np.eye(2) * (s.prod() - 1)
            for i in range(3):
                for j in range(3):
                    cell, weight = tuple(base + np.array([i, j])), w[i][0] * w[j][1]
                    momentum[cell] += weight * (v[p] - stress @ ((i, j) - f))
                    mass[cell] += weight
        for i, j in pt.grid(n, n):
            if mass[i, j] > 0:
                momentum[i, j] /= mass[i, j]
                momentum[i, j][1] -= dt * 9.8
        for p in pt.grid(len(x)):
            base, f, w = weights(x[p])
            v[p] = sum(w[i][0] * w[j][1] * momentum[base[0] + i, base[1] + j] for i, j in np.ndindex(3, 3))
            x[p] += dt * v[p]

    def state():
        return 0.3 + 0.4 * uniform(9, 2), uniform(9, 2), np.eye(2, dtype=F) + uniform(9, 2, 2) / 9

    got, expected = ((*state(), np.zeros((n, n, 2), F), np.zeros((n, n), F)) for _ in range(2))
    compiled = pt.kernel(step)
    compiled(*got)
    step(*expected)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5)


def test_conjugate_gradients_in_one_kernel(target):
    def dot(a, b):
        total = 0
        for p in a:
            total += a[p] * b[p]
        return total

    @pt.kernel
    def solve(x, r, d, q, tolerance=1e-20):
        rr = dot(r, r)
        for iteration in range(100):
            if rr < tolerance:
                return iteration
            for i in d:
                q[i] = 2 * d[i] - d[i - 1] - d[i + 1]
            alpha = rr / dot(d, q)
            for i in x:
                x[i] += alpha * d[i]
                r[i] -= alpha * q[i]
            rr, previous = dot(r, r), rr
            for i in d:
                d[i] = r[i] + rr / previous * d[i]
        return -1

    b, x = uniform(10).astype(float), np.zeros(10)
    assert solve(x, b.copy(), pt.asfield(b.copy(), boundary="constant"), np.zeros(10)) == 10
    np.testing.assert_allclose(x, np.linalg.solve(2 * np.eye(10) - np.eye(10, k=1) - np.eye(10, k=-1), b))


def test_a_median_filter_by_insertion_sort(target):
    @pt.kernel
    def median(x, out):
        for i in pt.grid(range(2, len(x) - 2)):
            window = x[i - 2 : i + 3].copy()
            for k in range(1, 5):
                j = k
                while j > 0 and window[j - 1] > window[j]:
                    window[j - 1], window[j] = window[j], window[j - 1]
                    j -= 1
            out[i - 2] = window[2]

    x, out = uniform(25), np.zeros(21, F)
    median(x, out)
    assert out.tolist() == np.median(np.lib.stride_tricks.sliding_window_view(x, 5), axis=1).tolist()


def test_a_field_with_a_negative_origin(target):
    @pt.kernel
    def radius(x):
        for i, j in x:
            x[i, j] = abs(i) + abs(j)
        return x.origin, x.shape

    x = pt.field((5, 7), np.int8, origin=(-2, -3))
    assert radius(x) == ((-2, -3), (5, 7))
    assert x.to_numpy().tolist() == np.add.outer(abs(np.arange(-2, 3)), abs(np.arange(-3, 4))).tolist()
