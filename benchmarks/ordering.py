"""NumPy's functions that search, scan and sort, on 4M numbers, in a kernel and in NumPy."""

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked

SIZE = 4_000_000


def argmin(x):
    return np.argmin(x)


def cumsum(x):
    return np.cumsum(x)


def sort(x):
    return np.sort(x)


def stable_argsort(x):
    return np.argsort(x, kind="stable")


def prepare(function, dtype: type, is_plait: bool) -> Step:
    x = np.random.default_rng(0).standard_normal(SIZE).astype(dtype)
    run, expected = pt.kernel(function) if is_plait else function, function(x.astype(np.float64))
    return checked(lambda: run(x), lambda: run(x), expected, 0.5 * (function is cumsum))


SPEED = {
    function.__name__: [
        Comparison(
            f"{function.__name__.replace('_', ' ')} of 4M {dtype.__name__}",
            Side("Plait", prepare, (function, dtype, True)),
            Side("NumPy", prepare, (function, dtype, False), peer="numpy"),
            speedup_at_least=least,
        )
        for dtype in (np.float32, np.float64)
    ]
    for function, least in ((argmin, 1.5), (cumsum, 3), (sort, 1), (stable_argsort, 5))
}
