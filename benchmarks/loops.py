"""Everyday loops, written as for Numba. Both sides compile one function, with `fastmath` or both without.

Numba has no bounds checks. Results are checked against its serial, strict compilation of the same function.
"""

import math
import types
from collections.abc import Callable

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Failure, Side, Step, with_reset

prange = range
"""Each side has its own."""

ARGUMENTS: dict[Callable, Callable[[np.random.Generator], tuple]] = {}


def loop(make):
    def register(function):
        ARGUMENTS[function] = make
        return function

    return register


@loop(lambda r: (r.random((350, 350)), r.random((350, 350)), 100))
def jacobi_2d(a, b, steps):
    n, m = a.shape
    for _ in range(steps):
        for i in prange(n - 2):
            for j in range(1, m - 1):
                b[i + 1, j] = 0.2 * (a[i + 1, j] + a[i + 1, j - 1] + a[i + 1, j + 1] + a[i, j] + a[i + 2, j])
        for i in prange(n - 2):
            for j in range(1, m - 1):
                a[i + 1, j] = 0.2 * (b[i + 1, j] + b[i + 1, j - 1] + b[i + 1, j + 1] + b[i, j] + b[i + 2, j])


@loop(lambda r: (r.random((70, 70, 70)), np.zeros((70, 70, 70)), 50))
def heat_3d(a, b, steps):
    n = len(a)
    for _ in range(steps):
        for h in prange(n - 2):
            i = h + 1
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    b[i, j, k] = 0.25 * a[i, j, k] + 0.125 * (
                        a[i - 1, j, k]
                        + a[i + 1, j, k]
                        + a[i, j - 1, k]
                        + a[i, j + 1, k]
                        + a[i, j, k - 1]
                        + a[i, j, k + 1]
                    )


@loop(lambda r: (r.random((400, 400)), 15))
def seidel_2d(a, steps):
    n = len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j + 1] + a[i, j] + a[i, j - 1]) / 5.0


@loop(lambda r: (r.random((400, 400)), r.random((400, 400)), np.zeros((400, 400))))
def gemm_ikj(a, b, c):
    for i in prange(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@loop(lambda r: (r.random((400, 350)), np.zeros((400, 400))))
def syrk(a, c):
    for i in prange(len(a)):
        for j in range(i + 1):
            s = 0.0
            for k in range(a.shape[1]):
                s += a[i, k] * a[j, k]
            c[i, j] += s


def positive(r, n):
    a = r.random((n, n))
    return a + a.T + 2 * n * np.eye(n)


@loop(lambda r: (positive(r, 500),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= a[i, k] * a[j, k]
            a[i, j] = math.sqrt(s) if i == j else s / a[j, j]


@loop(lambda r: (r.integers(1, 999, (350, 350)).astype(np.int32),))
def floyd_warshall(d):
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])


@loop(lambda r: tuple(r.random((20000, 80)) + k for k in (0, 4, 0, 0, 0)))
def tridiagonal_columns(below, middle, above, x, spare):  # the pattern of vadv and adi
    n = x.shape[1]
    for i in prange(len(x)):
        spare[i, 0] = above[i, 0] / middle[i, 0]
        x[i, 0] /= middle[i, 0]
        for k in range(1, n):
            scale = 1.0 / (middle[i, k] - below[i, k] * spare[i, k - 1])
            spare[i, k] = above[i, k] * scale
            x[i, k] = (x[i, k] - below[i, k] * x[i, k - 1]) * scale
        for k in range(n - 2, -1, -1):
            x[i, k] -= spare[i, k] * x[i, k + 1]


def sparse_rows(r, n=200_000):
    starts = np.concatenate([[0], np.cumsum(r.integers(5, 45, n))]).astype(np.int32)
    return (
        starts,
        r.integers(0, 20_000, starts[-1]).astype(np.int32),
        r.random(starts[-1]),
        r.random(20_000),
        np.zeros(n),
    )


@loop(sparse_rows)
def spmv(starts, columns, values, x, y):
    for i in prange(len(y)):
        s = 0.0
        for k in range(starts[i], starts[i + 1]):
            s += values[k] * x[columns[k]]
        y[i] = s


@loop(lambda r: (r.integers(0, 256, 2_000_000).astype(np.uint8),))
def crc16(message):
    state = 0xFFFF
    for i in range(len(message)):
        state ^= np.int64(message[i])
        for _ in range(8):
            state = (state >> 1) ^ 0xA001 if state & 1 else state >> 1
    return state


@loop(lambda r: (r.random(2000), r.random(2000), np.pad(np.zeros((1, 1)), (0, 2000), constant_values=np.inf)))
def dtw(a, b, cost):
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])


@loop(lambda r: (r.random((100_000, 16)), r.random((20, 16)), np.zeros(100_000, np.int64)))
def kmeans_assign(points, centres, labels):
    for i in prange(len(points)):
        nearest, least = 0, 1e300
        for c in range(len(centres)):
            d = 0.0
            for k in range(points.shape[1]):
                d += (points[i, k] - centres[c, k]) ** 2
            if d < least:
                nearest, least = c, d
        labels[i] = nearest


@loop(lambda r: (r.random(500_049), 50, np.zeros(500_000)))
def rolling_std(series, width, out):
    for i in prange(len(out)):
        mean = 0.0
        for k in range(width):
            mean += series[i + k]
        mean /= width
        spread = 0.0
        for k in range(width):
            spread += (series[i + k] - mean) ** 2
        out[i] = math.sqrt(spread / width)


@loop(lambda r: (r.random((20_000, 48)),))
def sort_rows(table):
    for i in prange(len(table)):
        for j in range(1, table.shape[1]):
            item, k = table[i, j], j
            while k > 0 and table[i, k - 1] > item:
                table[i, k] = table[i, k - 1]
                k -= 1
            table[i, k] = item


@loop(lambda r: tuple(r.random(1_000_000) for _ in range(5)))
def great_circle(a, b, c, d, out):
    for i in prange(len(out)):
        h = math.sin((c[i] - a[i]) / 2) ** 2 + math.cos(a[i]) * math.cos(c[i]) * math.sin((d[i] - b[i]) / 2) ** 2
        out[i] = 2 * math.atan2(math.sqrt(h), math.sqrt(1 - h))


@loop(lambda r: (r.random(200_000),))
def serial_log_exp(series):  # a GARCH-like likelihood: each step needs the last
    level, score = 0.0, 0.0
    for _ in range(4):
        for i in range(len(series)):
            level = 0.9 * level + 0.1 * math.log(series[i] + math.exp(level))
            score += level
    return score


@loop(lambda r: (positive(r, 400),))
def lu(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


@loop(lambda r: (positive(r, 2000), r.random(2000)))
def substitute(lower, x):
    for i in range(len(x)):
        for j in range(i):
            x[i] -= lower[i, j] * x[j]
        x[i] /= lower[i, i]


@loop(lambda r: (r.random((2000, 1000)), r.random(1000), np.zeros(2000)))
def matvec(a, x, y):
    for i in prange(len(y)):
        s = 0.0
        for j in range(len(x)):
            s += a[i, j] * x[j]
        y[i] = s


@loop(lambda r: (r.random((600, 300)), np.zeros((300, 300))))
def covariance(centred, out):
    n, m = centred.shape
    for i in prange(m):
        for j in range(i, m):
            out[i, j] = 0.0
            for k in range(n):
                out[i, j] += centred[k, i] * centred[k, j]
            out[i, j] /= n - 1
            out[j, i] = out[i, j]


@loop(lambda r: (r.integers(0, 4, 250), np.zeros((250, 250), np.int32)))
def nussinov(bases, table):
    n = len(bases)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            table[i, j] = max(table[i, j - 1], table[i + 1, j])
            table[i, j] = max(table[i, j], table[i + 1, j - 1] + (bases[i] + bases[j] == 3 and i < j - 1))
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])


@loop(lambda r: (*r.integers(0, 4, (2, 2000)).astype(np.uint8), np.zeros((2001, 2001), np.int32)))
def common_subsequence(a, b, length):
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                length[i + 1, j + 1] = length[i, j] + 1
            else:
                length[i + 1, j + 1] = max(length[i, j + 1], length[i + 1, j])


@loop(lambda r: (r.integers(1, 200, 300), r.integers(1, 999, 300), np.zeros(20_000, np.int64)))
def knapsack(weights, values, best):
    for item in range(len(weights)):
        for room in range(len(best) - 1, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + values[item])


@loop(lambda r: (np.ones(3_000_000, np.bool_),))
def sieve(is_prime):
    for n in range(2, int(math.sqrt(len(is_prime))) + 1):
        if is_prime[n]:
            for multiple in range(n * n, len(is_prime), n):
                is_prime[multiple] = False


@loop(lambda r: (r.random((1000, 1000)), r.random((5, 5)), np.zeros((996, 996))))
def correlate(image, weights, out):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            s = 0.0
            for a in range(weights.shape[0]):
                for b in range(weights.shape[1]):
                    s += image[i + a, j + b] * weights[a, b]
            out[i, j] = s


@loop(lambda r: (np.sort(r.random(500_000)), np.sort(r.random(500_000)), np.zeros(1_000_000)))
def merge(a, b, out):
    i = j = 0
    for k in range(len(out)):
        if j == len(b) or (i < len(a) and a[i] <= b[j]):
            out[k] = a[i]
            i += 1
        else:
            out[k] = b[j]
            j += 1


def compiled(function, side: str, fastmath: bool):
    if side == "Plait":
        return pt.kernel(types.FunctionType(function.__code__, globals() | {"prange": pt.prange}), fastmath=fastmath)
    import numba

    own = types.FunctionType(function.__code__, globals() | {"prange": numba.prange})
    return numba.njit(own, parallel=side == "Numba" and "prange" in function.__code__.co_names, fastmath=fastmath)


def prepare(function, side: str, fastmath: bool) -> Step:
    originals = ARGUMENTS[function](np.random.default_rng(0))
    given, expected = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in originals] for _ in range(2))
    run = BLAS[function] if side == "BLAS" else compiled(function, side, fastmath)
    pairs = zip([run(*given), *given], [compiled(function, "serial", False)(*expected), *expected], strict=True)
    if not all(np.allclose(got, wanted, 1e-9) for got, wanted in pairs if wanted is not None):
        raise Failure(f"{side} gives another result for {function.__name__}")

    def reset() -> None:
        for array, original in zip(given, originals, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = original

    reset()
    return with_reset(lambda: run(*given), reset)


def blas_gemm(a, b, c):
    """By columns, this is the transposed product, which so adds to `c` in place."""
    from scipy.linalg import blas

    blas.dgemm(1.0, b.T, a.T, 1.0, c.T, overwrite_c=True)


def blas_syrk(a, c):
    from scipy.linalg import blas

    blas.dsyrk(1.0, a.T, 1.0, c.T, trans=True, overwrite_c=True)


BLAS = {gemm_ikj: blas_gemm, syrk: blas_syrk}


def beside(function, peer: str, *, fastmath: bool = False, least: float | None = None) -> Comparison:
    fastmath &= function is not dtw  # Numba's would assume that there is no infinity
    ours, package = Side("Plait", prepare, (function, "Plait", fastmath)), "scipy" if peer == "BLAS" else "numba"
    title = f"`{function.__name__}`{', with `fastmath`' * fastmath}"
    return Comparison(title, ours, Side(peer, prepare, (function, peer, fastmath), peer=package), least)


STRICT = {function.__name__: [beside(function, "Numba")] for function in ARGUMENTS}
FAST = {function.__name__: [beside(function, "Numba", fastmath=True)] for function in ARGUMENTS}
PRODUCTS = [beside(function, "BLAS", least=0.6) for function in BLAS]
