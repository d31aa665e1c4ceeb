"""The damped 7-point Jacobi stencil, for Plait, Taichi and NumPy."""

from typing import Any

import numpy as np

import plait as pt


def stencil(u, i, j, k):
    return 0.25 * u[i, j, k] + 0.125 * (
        u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
    )


@pt.kernel
def sweep(u, v):
    """Every active cell, of fields that read as 0 outside."""
    for i, j, k in u:
        v[i, j, k] = stencil(u, i, j, k)


@pt.kernel
def sweep_interior(u, v):
    """All but the outer layer."""
    n, m, l = u.shape
    for i, j, k in pt.grid(range(1, n - 1), range(1, m - 1), range(1, l - 1)):
        v[i, j, k] = stencil(u, i, j, k)


def taichi_stencil(ti: Any) -> Any:
    @ti.func
    def stencil(u: ti.template(), i, j, k):
        return 0.25 * u[i, j, k] + 0.125 * (
            u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
        )

    return stencil


def swept(u: np.ndarray) -> np.ndarray:
    """What `sweep` gives."""
    return swept_interior(np.pad(u, 1))[1:-1, 1:-1, 1:-1]


def swept_interior(u: np.ndarray) -> np.ndarray:
    """What `sweep_interior` makes of zeros."""
    v, c, m, p = np.zeros_like(u), slice(1, -1), slice(0, -2), slice(2, None)
    v[c, c, c] = 0.25 * u[c, c, c] + 0.125 * (
        u[m, c, c] + u[p, c, c] + u[c, m, c] + u[c, p, c] + u[c, c, m] + u[c, c, p]
    )
    return v
