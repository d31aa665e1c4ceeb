"""Image pipelines in plain NumPy, which are the kernels as they stand, beside Halide with good hand schedules.

Inputs have a margin, so neither side has a boundary condition.
"""

import os
import timeit

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked

WIDTH, HEIGHT = 2560, 1536
BELL = np.exp(-(np.arange(-3, 4) ** 2) / 4.5)
TAPS = tuple(float(np.float32(t)) for t in BELL / BELL.sum())

# `at(down, right)` reads a neighbour, so that both sides share the formulas.


def sobel(at):
    across = at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)
    down = at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)
    return across * 0.125, down * 0.125


def window(at):
    return at(0, 0) + at(0, 1) + at(0, 2) + at(1, 0) + at(1, 1) + at(1, 2) + at(2, 0) + at(2, 1) + at(2, 2)


def corner(xx, yy, xy):
    return xx * yy - xy * xy - 0.0625 * (xx + yy) * (xx + yy)


def shifted(a):
    h, w = a.shape
    return lambda down, right: a[down : h - 2 + down, right : w - 2 + right]


def luma(image):
    return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]


def blurred(a):
    h, w = a.shape
    columns = sum(t * a[k : h - 6 + k] for k, t in enumerate(TAPS))
    return sum(t * columns[:, k : w - 6 + k] for k, t in enumerate(TAPS))


def box(image, out):
    rows = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) // 3
    out[:] = (rows[:-2] + rows[1:-1] + rows[2:]) // 3


def gauss(image, out):
    out[:] = blurred(image)


def unsharp(image, out):
    gray = luma(image)
    own = gray[3:-3, 3:-3]
    out[:] = (2 * own - blurred(gray)) / own * image[:, 3:-3, 3:-3]


def harris(image, out):
    gx, gy = sobel(shifted(luma(image)))
    out[:] = corner(window(shifted(gx * gx)), window(shifted(gy * gy)), window(shifted(gx * gy)))


MARGINS = {box: 2, gauss: 6, unsharp: 6, harris: 4}


def arguments(pipeline) -> tuple[np.ndarray, np.ndarray]:
    rng, shape = np.random.default_rng(0), (HEIGHT + MARGINS[pipeline], WIDTH + MARGINS[pipeline])
    if pipeline is box:
        image = rng.integers(0, 4096, shape, np.uint16)
    else:
        image = rng.random(shape if pipeline is gauss else (3, *shape), np.float32) + np.float32(0.5)
    return image, np.zeros((3, HEIGHT, WIDTH) if pipeline is unsharp else (HEIGHT, WIDTH), image.dtype)


def with_halide(pipeline, image: np.ndarray, out: np.ndarray) -> Step:
    """The quickest of its vector widths."""
    os.environ["HL_NUM_THREADS"] = os.environ["BENCHMARK_THREADS"]
    from benchmarks.halide_pipelines import scheduled

    steps = [scheduled(pipeline.__name__, image, out, lanes) for lanes in (16, 32, 64)]
    return min(steps, key=lambda step: min(timeit.repeat(step, number=1, repeat=15)))


def prepare(pipeline, is_plait: bool) -> Step:
    image, out = arguments(pipeline)
    pipeline(image, expected := out.copy())
    kernel = pt.kernel(pipeline)
    step = (lambda: kernel(image, out)) if is_plait else with_halide(pipeline, image, out)
    return checked(step, lambda: out, expected, 1e-5 + 1e-3 * np.abs(expected))


SPEED = {
    pipeline.__name__: [
        Comparison(
            f"`{pipeline.__name__}`, {WIDTH} x {HEIGHT}",
            Side("Plait", prepare, (pipeline, True)),
            Side("Halide", prepare, (pipeline, False), peer="halide"),
        )
    ]
    for pipeline in MARGINS
}
