"""The Mandelbrot set in strict float32: 1024^2 pixels, of at most 256 iterations each."""

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba

N = 1024
ITERATIONS = 256
STEP = 3 / N
F = np.float32


@pt.kernel
def mandelbrot(out):
    for i, j in out:
        cr, ci = F(j) * STEP - 2, F(i) * STEP - 1.5
        a, b, n = F(0), F(0), 0
        while n < ITERATIONS and a * a + b * b <= 4:
            a, b = a * a - b * b + cr, 2 * a * b + ci
            n += 1
        out[i, j] = n


def reference() -> np.ndarray:
    t = np.arange(N, dtype=F) * STEP
    ci, cr = (axis.ravel() for axis in np.meshgrid(t - 1.5, t - 2, indexing="ij"))
    counts, live = np.zeros(N * N, np.int32), np.arange(N * N)
    a, b = np.zeros_like(cr), np.zeros_like(cr)
    for _ in range(ITERATIONS):
        keep = a * a + b * b <= 4
        live, a, b, cr, ci = (values[keep] for values in (live, a, b, cr, ci))
        a, b = a * a - b * b + cr, 2 * a * b + ci
        counts[live] += 1
    return counts.reshape(N, N)


def plait_mandelbrot() -> Step:
    out = np.zeros((N, N), np.int32)
    return checked(lambda: mandelbrot(out), lambda: out, reference())


def numba_mandelbrot() -> Step:
    jit, prange = start_numba()
    out = np.zeros((N, N), np.int32)

    @jit
    def step(out):
        for i in prange(N):  # the rows are symmetric, so two static halves are balanced
            for j in range(N):
                cr, ci = F(j) * F(STEP) - F(2), F(i) * F(STEP) - F(1.5)
                a, b, n = F(0), F(0), 0
                while n < ITERATIONS and a * a + b * b <= F(4):
                    a, b = a * a - b * b + cr, F(2) * a * b + ci
                    n += 1
                out[i, j] = n

    return checked(lambda: step(out), lambda: out, reference())


SPEED = [
    Comparison(
        "Mandelbrot, strict float32",
        Side("Plait", plait_mandelbrot),
        Side("Numba", numba_mandelbrot, peer="numba"),
        speedup_at_least=6,
    )
]
