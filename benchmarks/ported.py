"""Everyday loops as Numba's users write them. Both sides compile the same function, given their own parallel range."""

from collections.abc import Callable
from typing import Any

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba

Case = tuple[Callable[..., None], list[np.ndarray], np.ndarray]
"""A function, its arguments, and what it leaves in the last of them."""


def sweeps(parallel: Any, rng: np.random.Generator) -> Case:
    def run(spare, u):
        n, m = u.shape
        for _ in range(50):
            for i in parallel(n - 2):
                for j in range(1, m - 1):
                    spare[i + 1, j] = 0.25 * (u[i, j] + u[i + 2, j] + u[i + 1, j - 1] + u[i + 1, j + 1])
            for i in parallel(n - 2):
                for j in range(1, m - 1):
                    u[i + 1, j] = spare[i + 1, j]

    u = rng.random((200, 200))
    v = u.copy()
    for _ in range(50):
        v[1:-1, 1:-1] = 0.25 * (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:])
    return run, [np.zeros_like(u), u], v


def sparse_product(parallel: Any, rng: np.random.Generator) -> Case:
    def run(starts, columns, values, x, y):
        for i in parallel(len(y)):
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * x[columns[k]]
            y[i] = total

    n = 200_000
    lengths = rng.integers(5, 30, n)
    starts, rows = np.cumsum([0, *lengths], dtype=np.int32), np.repeat(np.arange(n), lengths)
    columns = ((rows + rng.integers(-500, 500, len(rows))) % n).astype(np.int32)
    values, x = rng.random(len(rows)), rng.random(n)
    return run, [starts, columns, values, x, np.zeros(n)], np.bincount(rows, values * x[columns])


def largest(_: Any, rng: np.random.Generator) -> Case:
    def run(x, out):
        top = x[0]
        for i in range(len(x)):
            top = max(top, x[i])
        out[0] = top

    x = rng.random(10**6)
    return run, [x, np.zeros(1)], x.max(keepdims=True)


def recurrence(_: Any, rng: np.random.Generator) -> Case:
    def run(x, y):
        for i in range(1, len(x)):
            y[i] = y[i - 1] + x[i]

    x = rng.random(10**6)
    x[0] = 0
    return run, [x, np.zeros_like(x)], x.cumsum()


def primes(parallel: Any, _: np.random.Generator) -> Case:
    def run(out):
        for i in parallel(len(out)):
            n, k = i + 2, 2
            while k * k <= n and n % k:
                k += 1
            out[i] = k * k > n

    sieve = np.ones(200_002, np.int32)
    for k in range(2, 448):
        sieve[k * k :: k] = 0
    return run, [np.zeros(200_000, np.int32)], sieve[2:]


def search(parallel: Any, rng: np.random.Generator) -> Case:
    def run(edges, x, out):
        for i in parallel(len(x)):
            k = 0
            while k < len(edges):
                if edges[k] > x[i]:
                    break
                k += 1
            out[i] = k

    edges, x = np.sort(rng.random(100, np.float32)), rng.random(10**5, np.float32)
    return run, [edges, x, np.zeros(len(x), np.int64)], np.searchsorted(edges, x, "right")


def forces(parallel: Any, rng: np.random.Generator) -> Case:
    def run(x, force):
        for i in parallel(len(x)):
            force[i, 0] = force[i, 1] = 0
            for j in range(len(x)):
                a, b = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1]
                force[i, 0] += a / (a * a + b * b + 0.01)
                force[i, 1] += b / (a * a + b * b + 0.01)

    x = rng.random((2000, 2))
    apart = x - x[:, None]
    return run, [x, np.zeros_like(x)], (apart / ((apart**2).sum(2, keepdims=True) + 0.01)).sum(1)


def streaming(parallel: Any, rng: np.random.Generator) -> Case:
    def run(steps, f, g):
        n = f.shape[1]
        for i in parallel(n):
            for j in parallel(n):
                for q in range(9):
                    g[q, i, j] = f[q, (i - steps[q, 0]) % n, (j - steps[q, 1]) % n]

    steps, f = np.array(list(np.ndindex(3, 3))) - 1, rng.random((9, 500, 500), np.float32)
    return run, [steps, f, np.zeros_like(f)], np.array([np.roll(f[q], steps[q], (0, 1)) for q in range(9)])


def prepare(case: Callable[..., Case], is_plait: bool) -> Step:
    jit, parallel = (pt.kernel, pt.grid) if is_plait else start_numba()
    function, arguments, expected = case(parallel, np.random.default_rng(0))
    compiled = jit(function) if is_plait else jit(function, parallel="parallel" in function.__code__.co_freevars)
    return checked(lambda: compiled(*arguments), lambda: arguments[-1], expected, 1e-6)


CASES = {
    "100 sweeps of 200 x 200 float64 in one call": sweeps,
    "CSR matrix times vector, 5 to 29 a row": sparse_product,
    "maximum of 1M float64 in a `range` loop": largest,
    "running sum of 1M float64 through memory": recurrence,
    "trial division of 200,000 numbers": primes,
    "100,000 searches of 100 edges, with `break`": search,
    "forces on 2,000 bodies, added in place": forces,
    "periodic streaming on a D2Q9 lattice, by a table": streaming,
}
SPEED = [
    Comparison(title, Side("Plait", prepare, (case, True)), Side("Numba", prepare, (case, False), peer="numba"))
    for title, case in CASES.items()
]
