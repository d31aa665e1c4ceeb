"""Halide's side of `benchmarks.pipelines`. Each function gives its output, and the stages that get line buffers."""

import halide as hl
import numpy as np

from benchmarks.harness import Step
from benchmarks.pipelines import TAPS, corner, sobel, window

x, y, c, strip, row = map(hl.Var, ("x", "y", "c", "strip", "row"))


def stage(value):
    f = hl.Func()
    f[x, y] = value
    return f


def luma(image):
    return stage(hl.f32(0.299) * image[x, y, 0] + hl.f32(0.587) * image[x, y, 1] + hl.f32(0.114) * image[x, y, 2])


def blurred(a):
    columns = stage(sum(hl.f32(t) * a[x, y + k] for k, t in enumerate(TAPS)))
    return sum(hl.f32(t) * columns[x + k, y] for k, t in enumerate(TAPS)), columns


def box(image):
    rows = stage((image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3)
    return stage((rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 3), [rows]


def gauss(image):
    value, columns = blurred(image)
    return stage(value), [columns]


def unsharp(image):
    gray, out = luma(image), hl.Func()
    value, columns = blurred(gray)
    ratio = stage((2 * gray[x + 3, y + 3] - value) / gray[x + 3, y + 3])
    out[x, y, c] = ratio[x, y] * image[x + 3, y + 3, c]
    out.bound(c, 0, 3).reorder(c, x, y).unroll(c)
    return out, [gray, columns, ratio]


def harris(image):
    gray = luma(image)
    gx, gy = map(stage, sobel(lambda down, right: gray[x + right, y + down]))
    sums = [window(lambda d, r, f=f, g=g: f[x + r, y + d] * g[x + r, y + d]) for f, g in ((gx, gx), (gy, gy), (gx, gy))]
    gx.compute_with(gy, x)
    return stage(corner(*sums)), [gray, gx, gy]


def scheduled(name: str, image: np.ndarray, result: np.ndarray, lanes: int) -> Step:
    """Strips of rows in parallel, with a line buffer for each stage."""
    source = hl.ImageParam(hl.UInt(16) if image.dtype == np.uint16 else hl.Float(32), image.ndim)
    out, stages = globals()[name](source)
    out.split(y, strip, row, 128).parallel(strip).vectorize(x, lanes)
    for f in stages:
        f.store_at(out, strip).compute_at(out, row).vectorize(x, lanes)
    call, buffers = out.compile_to_callable([source], hl.get_host_target()), (hl.Buffer(image), hl.Buffer(result))
    return lambda: call(*buffers)
