"""Plait's own math functions beside NumPy's, over 64K float32 on one thread."""

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked

SIZE = 65536
RANGES = {"exp": (-20, 20), "log": (0.001, 1000), "sin": (-100, 100), "tanh": (-5, 5)}


@pt.kernel
def apply(function, x, y):
    for i in x:
        y[i] = function(x[i])


def prepare(name: str, in_plait: bool) -> Step:
    function = getattr(np, name)
    x = np.random.default_rng(0).uniform(*RANGES[name], SIZE).astype(np.float32)
    y, expected = np.zeros_like(x), function(x.astype(np.float64))
    pt.set_threads(1)
    step = (lambda: apply(function, x, y)) if in_plait else (lambda: function(x, out=y))
    return checked(step, lambda: y / expected, np.ones(SIZE), tolerance=1e-6)


SPEED = [
    Comparison(
        f"{name} of 64K float32, always one thread",
        Side("Plait", prepare, (name, True), cells=SIZE),
        Side("NumPy", prepare, (name, False), peer="numpy", cells=SIZE),
        speedup_at_least=1 if name == "tanh" else 2,
    )
    for name in RANGES
]
