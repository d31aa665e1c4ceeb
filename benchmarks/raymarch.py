"""The picture of examples/raymarch.py at 640 x 360, in strict float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba
from examples.raymarch import EYE, HORIZON, STEPS, SUN, render

HEIGHT, WIDTH = 360, 640
CHECKED = np.s_[7::23, 5::29]
F = np.float32


def scalar_marcher(compiled: Callable[..., Any]) -> Callable[..., tuple[float, float, float]]:
    """The colour of a pixel, with every vector expanded by hand. As plain Python it is also the reference."""
    ex, ey, ez = map(F, EYE)
    sx, sy, sz = map(F, SUN)

    @compiled
    def distance(x, y, z):
        flat, up, low = x * x + z * z, y - F(1), y - F(0.45)
        out = np.sqrt(flat) - F(1.2)
        return min(np.sqrt(flat + up * up) - F(0.6), np.sqrt(out * out + low * low) - F(0.25), y)

    @compiled
    def sunlight(x, y, z):
        light, travelled = F(1), F(0.05)
        while travelled < F(4) and light > F(0):
            gap = distance(x + travelled * sx, y + travelled * sy, z + travelled * sz)
            light = min(light, F(10) * gap / travelled)
            travelled += max(gap, F(0.02))
        return max(light, F(0))

    @compiled
    def shade(dx, dy, dz):
        red, green, blue = F(0.6) - F(0.9) * dy, F(0.75) - F(0.9) * dy, F(0.95) - F(0.9) * dy
        travelled = F(0)
        for _ in range(STEPS):
            gap = distance(ex + travelled * dx, ey + travelled * dy, ez + travelled * dz)
            if gap < F(0.001) * travelled or travelled > F(HORIZON):
                break
            travelled += gap
        if travelled > F(HORIZON):
            return red, green, blue
        x, y, z, h = ex + travelled * dx, ey + travelled * dy, ez + travelled * dz, F(0.002)
        here = distance(x, y, z)
        nx, ny, nz = distance(x + h, y, z) - here, distance(x, y + h, z) - here, distance(x, y, z + h) - here
        inverse = F(1) / np.sqrt(nx * nx + ny * ny + nz * nz)
        facing = max((nx * sx + ny * sy + nz * sz) * inverse, F(0))
        light = F(0.12) + F(0.1) * ny * inverse + F(0.85) * facing * sunlight(x, y, z)
        grey = F(0.6) - F(0.35) * F(int(np.floor(x) + np.floor(z)) & 1)
        r, g, b = (grey, grey, grey) if y < F(0.1) else (F(0.85), F(0.25), F(0.1))
        fog = np.exp(F(-0.006) * travelled * travelled)
        return red + (r * light - red) * fog, green + (g * light - green) * fog, blue + (b * light - blue) * fog

    @compiled
    def tone(value):
        return np.sqrt(min(max(value, F(0)), F(1)))

    @compiled
    def pixel(i, j):
        u, v = F(j - WIDTH / 2) / F(HEIGHT), F(HEIGHT / 2 - i) / F(HEIGHT) - F(0.25)
        inverse = F(1) / np.sqrt(u * u + v * v + F(1.1) * F(1.1))
        red, green, blue = shade(u * inverse, v * inverse, F(1.1) * inverse)
        return tone(red), tone(green), tone(blue)

    return pixel


def reference() -> np.ndarray:
    """The pixels that are checked."""
    pixel = scalar_marcher(lambda function: function)
    return np.array([[pixel(i, j) for j in range(WIDTH)[CHECKED[1]]] for i in range(HEIGHT)[CHECKED[0]]])


def checked_picture(step: Callable[[np.ndarray], object]) -> Step:
    image = np.zeros((HEIGHT, WIDTH, 3), F)
    return checked(lambda: step(image), lambda: image[CHECKED], reference(), tolerance=0.01)


def plait_marcher() -> Step:
    return checked_picture(render)


def numba_marcher() -> Step:
    jit, prange = start_numba()
    pixel = scalar_marcher(partial(jit, parallel=False, forceinline=True))

    @jit
    def step(image):
        for turn in prange(HEIGHT):
            i = turn * 37 % HEIGHT  # so that each thread gets its share of the cheap sky
            for j in range(WIDTH):
                image[i, j, 0], image[i, j, 1], image[i, j, 2] = pixel(np.int64(i), j)

    return checked_picture(step)


SPEED = [
    Comparison(
        "ray marcher, 640 x 360",
        Side("Plait", plait_marcher),
        Side("Numba", numba_marcher, peer="numba"),
        speedup_at_least=3,
    )
]
