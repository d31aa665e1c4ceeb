"""Gradients of whole programs, against central differences of the same functions in plain Python."""

import math

import numpy as np
import pytest

import plait as pt
from tests.derivatives.support import check, numbers

pytestmark = pytest.mark.slow

N = 37
PROGRAMS = {}


def program(*args):
    """An integer stands for so many floats, and a tuple for a shape."""

    def register(f):
        shapes = [(each,) if type(each) is int else each for each in args]
        PROGRAMS[f.__name__] = f, [numbers(*x, seed=k) if type(x) is tuple else x for k, x in enumerate(shapes)]
        return f

    return register


def weighed(a):
    """A sum in which each element counts differently."""
    flat = a.ravel()
    return (np.sin(np.arange(1, flat.size + 1)) * flat * flat).sum()


INDEX = np.random.default_rng(0).integers(0, 9, N)
ORDER = np.random.default_rng(0).permutation(N)

# What other frameworks get wrong


@program(N, N)
def product_in_place(y, x):
    for i in pt.prange(len(x)):
        y[i] *= x[i]
    return weighed(y)


@program(N, N)
def swapped_buffers(a, b):
    for _ in range(5):
        for i in pt.prange(1, len(a) - 1):
            b[i] = np.sin(a[i - 1] * a[i + 1]) + 0.5 * b[i]
        a, b = b, a
    return weighed(a)


@program(N, N)
def serial_recurrence(a, b):
    for i in range(1, len(a)):
        a[i] = a[i - 1] * b[i] + 0.1 * a[i]
    return weighed(a)


@program(17)
def product_of_17_terms(x):
    total = 1.0
    for i in range(len(x)):
        total *= x[i]
    return total


@program(N, 70)
def ray_marcher(density, starts):
    total = 0.0
    for r in pt.prange(len(starts)):
        n, through, colour = 0, 1.0, 0.0
        while through > 0.2:
            at = starts[r] * 5 + n * 0.7
            cell = int(at)
            alpha = 1 - np.exp(-0.2 * (density[cell] + (at - cell) * (density[cell + 1] - density[cell])))
            colour += through * alpha * alpha
            through *= 1 - alpha
            n += 1
        total += colour**2
    return total


# Numbers and control flow


@program(1.3, 0.7)
def scalars(x, y):
    return math.sin(x * y) / (x + y) - x**3


@program(2.7)
def newton(x):
    root = x
    while abs(root * root - x) > 1e-14:
        root = (root + x / root) / 2
    return root


@program(N)
def early_exits(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0.7:
            continue
        total = total * 0.9 + x[i] ** 2
        if total > 8:
            return total * x[0]
    return total


@program((6, 7))
def nested_recurrences(a):
    total = 1.0
    for i in range(a.shape[0]):
        row = a[i, 0]
        for j in range(i + 1):
            row = np.tanh(row * a[i, j] + total)
            a[i, j] = row
        total = total * row + 1
    return total + weighed(a)


@program(N, 1.1)
def no_iterations(x, s):
    for i in range(len(x), 0):
        s = s * x[i + 100] * x[1000]
    return s * s


@program((3, 3), 3)
def small_vectors(m, v):
    w = m @ v
    for _ in range(4):
        w = np.cross(w, v) + m.T @ w / np.linalg.norm(w)
    return np.linalg.det(m) * w[0] + np.outer(w, v).sum()


# Parallel loops


@program((9, 11), 11, 9)
def broadcast_reads(a, row, column):
    total = 0.0
    for i, j in pt.grid(a.shape):
        total += np.sin(a[i, j] * row[j]) * column[i] * row[0]
    return total


@program(N, N)
def a_shared_cell_that_is_overwritten(x, y):
    for i in pt.prange(len(x)):
        y[i] *= np.sin(x[3] * x[i])
    x[3] = 0
    return weighed(y)


@program((21, 3))
def all_pairs(x):
    total = 0.0
    for i in pt.prange(len(x)):
        for j in range(len(x)):
            if i != j:
                d = x[i] - x[j]
                total += 1 / (0.1 + d @ d)
    return total


@program((21, 2), (21, 2))
def bodies_in_place(x, v):
    for _ in range(3):
        for i in pt.prange(len(x)):
            for j in range(len(x)):
                d = x[j] - x[i]
                v[i] += 0.01 * d / (0.1 + d @ d)
        x += 0.1 * v
    return weighed(x)


@program(N, 9)
def scatter_and_gather(x, bins):
    for i in pt.prange(len(x)):
        bins[INDEX[i]] += x[i] ** 2
    for i in pt.prange(len(x)):
        x[i] *= bins[INDEX[i]]
    return weighed(x)


@program(N, 9, 9)
def scatters_of_extremes_and_products(x, most, product):
    for i in pt.prange(len(x)):
        most[INDEX[i]] = max(most[INDEX[i]], x[i])
    for i in pt.prange(len(x)):
        product[INDEX[i]] = min(product[INDEX[i]], x[i] * x[i])
    return weighed(most) + weighed(product)


@program(N, N)
def permutation(x, y):
    for i in pt.prange(len(x)):
        y[ORDER[i]] = x[i] * y[ORDER[i]] + 1
    return weighed(y)


@program((9, 10))
def red_and_black(u):
    for sweep in range(4):
        for i, j in pt.grid(range(1, 8), range(1, 9)):
            if (i + j + sweep) % 2:
                u[i, j] = np.sin(u[i - 1, j] * u[i + 1, j]) + u[i, j - 1] * u[i, j + 1] * u[i, j] / 4
    return weighed(u)


@program((6, 13))
def history(u):
    for t in range(5):
        for i in pt.prange(13):
            u[t + 1, i] = np.sin(u[t, (i + 1) % 13] * u[t, i])
    return weighed(u)


@program((7, 40))
def recurrence_in_each_row(a):
    for i in pt.prange(a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = np.sin(a[i, j] * a[i, j - 1])
    return weighed(a)


@program((9, 40), (9, 40))
def rows_of_swapped_buffers(a, b):
    for _ in range(3):
        for i in pt.prange(1, a.shape[0] - 1):
            for j in range(a.shape[1]):
                b[i, j] = a[i - 1, j] * np.cos(a[i + 1, j])
        a, b = b, a
    return weighed(a)


@program(35, 35)
def flattened_index(x, y):
    rows = len(x) // 5
    for i, j in pt.grid(rows, len(x) // rows):
        y[i * 5 + j] = x[j * rows + i] * y[i * 5 + j]
    return weighed(y)


@program(N)
def reductions(x):
    least, most, product = 10.0, 0.0, 1.0
    for i in pt.prange(len(x)):
        least = min(least, x[i] ** 2)
        most = max(most, np.sin(x[i]))
        product *= x[i]
    return least * most + product


@program((5, 40))
def local_arrays(a):
    total = 0.0
    for i in pt.prange(a.shape[0]):
        sums = np.zeros(a.shape[1] + i)
        for j in range(1, a.shape[1]):
            sums[j] = np.cos(sums[j - 1]) * a[i, j]
        total += (sums * sums).sum()
    return total


@program(70, 1.2)
def nested_loops_in_lanes(x, s):
    total = 0.0
    for i in pt.prange(len(x)):
        y = x[i]
        if i % 3:
            for k in range(i % 5):
                for _ in range(k + i % 2):
                    y = np.sin(y * s) + 0.5
        total += y
    return total


@program(N, N, N)
def chosen_arrays(a, b, c):
    total = 0.0
    for i in pt.prange(len(a)):
        source = a if c[i] > 1 else b
        total += source[INDEX[i]] ** 2 * c[i]
    return total


# Whole arrays


@program((8, 9), 9, (8, 1))
def broadcasting(a, row, column):
    return weighed(np.exp(a * row - column) / (1 + column))


@program(N)
def overlapping_assignments(a):
    a[1:] = a[:-1] * a[1:]
    a[::-1] += np.sin(a)
    a[::2] *= a[0]
    return weighed(a)


@program((6, 8))
def views(a):
    flat, corner = a.reshape(-1), a[1:4, ::2].T
    flat[3:20] *= flat[25:42]
    corner[...] = corner**2
    np.fill_diagonal(a, flat[7])
    return weighed(a) + np.trace(a @ a.T)


@program((8, 40))
def softmax(a):
    e = np.exp(a - a.max(axis=1, keepdims=True))
    return weighed(e / e.sum(axis=1, keepdims=True)) + a.min() + weighed(a.prod(axis=0))


@program(N, N)
def new_arrays_each_step(u, speed):
    before = now = u
    for _ in range(6):
        after = now.copy()
        after[1:-1] = (
            2 * now[1:-1] - before[1:-1] + 0.1 * speed[1:-1] * (now[2:] - 2 * now[1:-1] + now[:-2]) * now[1:-1]
        )
        before, now = now, after
    return weighed(now)


@program(N)
def growing_arrays(x):
    y = x[:2]
    while len(y) < 20:
        y = np.concatenate((np.sin(y), y * x[len(y)]))
    return weighed(y)


@program(N)
def masks_and_index_arrays(x):
    y = x[INDEX] * x
    y[y > 1] = np.sqrt(y[y > 1])
    y[INDEX] = x
    np.add.at(y, INDEX, x**2)
    return weighed(y) + weighed(x[x < 1])


@program(N)
def sorting_and_scans(x):
    return (
        weighed(np.sort(x)) + weighed(np.cumsum(x)) + weighed(np.cumprod(x)) + np.median(x) + weighed(x[np.argsort(x)])
    )


@program((7, 40))
def statistics(a):
    return weighed(a.std(axis=0)) + a.var() + weighed(np.linalg.norm(a, axis=1)) + weighed(np.cov(a)) + np.ptp(a)


@program((13, 40), (40, 35), 35)
def matrix_products(a, b, v):
    return weighed(np.tanh(a @ b / 40) @ v)


@program((3, 6, 7), (1, 7, 8))
def batched_products(a, b):
    return weighed(a @ b / 7)


@program((12, 12), (5, 12))
def recurrent_network(w, h):
    for _ in range(4):
        h = np.tanh(h @ w / 12) + h
        w *= 0.9
    return weighed(h)


@program((14, 14), 14)
def large_solves(a, b):
    a = a @ a.T + 14 * np.eye(14)
    return weighed(np.linalg.solve(a, b)) + np.log(np.linalg.det(a)) + weighed(np.linalg.cholesky(a)) / 100


@program(N, N)
def complex_numbers(x, y):
    z = np.exp(1j * x) * (y + 2j)
    return weighed(np.abs(np.sqrt(z / (1 + z)))) + (z * z).real.sum()


@program(N)
def lists(x):
    kept = []
    for i in range(len(x)):
        if x[i] > 1:
            kept.append(x[i] * x[i - 1])
    return weighed(np.array(kept))


@program(N)
def broadcast_views(x):
    rows = np.broadcast_to(x, (40, len(x)))
    return weighed(rows * rows.T[0, 0]) / 40 + weighed(rows.reshape(-1)) / 40


@program(N)
def lanes_that_leave_a_loop_at_different_times(x):
    total = 0.0
    for p in pt.prange(len(x)):
        r = x[p]
        for q in range(p):
            if x[q] > 1.4:
                break
            r *= x[q]
        total += r * r
    return total


@program(N)
def an_index_that_is_wild_where_it_is_not_used(x):
    total = 0.0
    for p in pt.prange(len(x)):
        q = p // 2 if x[p] > 1 else 10**11
        if q < len(x):
            total += x[q] * x[q] * x[p]
    return total


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gradient_is_that_of_plain_python(name):
    f, args = PROGRAMS[name]
    check(f, *args, tolerance=2e-6)
