"""24 steps of heat and of an acoustic wave on 256^3 float32 in one kernel, beside C that is tiled in time by hand.

`skew.c` is compiled for this machine and this size, and gets the quickest of several tile shapes.
"""

import ctypes
import os
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked

SIDE, STEPS = 256, 24
WEIGHTS = (-205 / 72 * 3, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
TILES = {1: [(4, 32), (8, 16), (8, 32), (12, 32)], 4: [(1, 32), (2, 16), (3, 16), (4, 16)]}
"""By radius: the steps that go together, and the rows of a parallelogram."""


def near(u, radius, axis=0, shift=0):
    """The cells that are updated, or their neighbours."""
    i, j, k = (radius + shift * (axis == own) for own in range(3))
    planes, rows, cells = (extent - 2 * radius for extent in u.shape)
    return u[i : i + planes, j : j + rows, k : k + cells]


def ring(u, radius, r):
    planes, rows, cells = (near(u, radius, axis, -r) + near(u, radius, axis, r) for axis in range(3))
    return planes + rows + cells


def heat(u, v, _, steps):
    for _ in range(steps):
        near(v, 1)[:] = 0.25 * near(u, 1) + 0.125 * ring(u, 1, 1)
        u, v = v, u


def wave(u, v, speeds, steps):
    for _ in range(steps):
        laplacian = WEIGHTS[0] * near(u, 4)
        for r, weight in enumerate(WEIGHTS[1:], 1):
            laplacian = laplacian + weight * ring(u, 4, r)
        near(v, 4)[:] = 2 * near(u, 4) - near(v, 4) + near(speeds, 4) * laplacian
        u, v = v, u


def in_c(name: str, radius: int, arrays: list[np.ndarray]):
    os.environ["OMP_NUM_THREADS"] = os.environ["BENCHMARK_THREADS"]
    with tempfile.TemporaryDirectory() as folder:
        flags = "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC", f"-DN={SIDE}"
        subprocess.run(["cc", *flags, Path(__file__).with_name("skew.c"), "-o", f"{folder}/skew.so"], check=True)
        function = ctypes.CDLL(f"{folder}/skew.so")[name]

    def run(tile: tuple[int, int], *arguments) -> None:
        *given, steps = arguments
        function(*(ctypes.c_void_p(array.ctypes.data) for array in given), steps, *tile, 0, 0)

    spare = [array.copy() for array in arrays]
    runs = (partial(run, tile) for tile in TILES[radius])
    return min(runs, key=lambda each: min(timeit.repeat(partial(each, *spare, STEPS), number=1, repeat=2)))


def prepare(function, radius: int, is_plait: bool) -> Step:
    u, v, speeds = np.random.default_rng(0).random((3, *[SIDE + 2 * radius] * 3), np.float32)
    arrays = [u.copy(), u.copy() if function is wave else v.copy(), speeds * np.float32(0.05)]
    run = pt.kernel(function) if is_plait else in_c(function.__name__, radius, arrays)
    expected = [array.copy() for array in arrays]
    function(*expected, 6)
    checked(lambda: run(*arrays, 6), lambda: arrays[0], expected[0], 1e-4)
    return lambda: run(*arrays, STEPS)


SPEED = [
    Comparison(
        f"{STEPS} steps of {function.__name__} on {SIDE}^3, in NumPy",
        Side("Plait", prepare, (function, radius, True)),
        Side("C, tiled in time", prepare, (function, radius, False), peer="ctypes"),
        speedup_at_least=least,
    )
    for function, radius, least in ((heat, 1, 0.9), (wave, 4, 1.0))
]
