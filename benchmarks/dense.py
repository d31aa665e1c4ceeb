"""The stencil on a dense 256^3 cube of float32, in NumPy arrays and in 8^3 tiles.

The peers leave the outer layer alone. Plait is timed doing the same, and with the kernel that the sparse band uses,
which updates every cell and reads zeros outside.
"""

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba, start_taichi
from benchmarks.stencil import sweep, sweep_interior, swept, swept_interior, taichi_stencil

N = 256
F = np.float32


def cube(side: int) -> np.ndarray:
    return np.random.default_rng(1).random((side,) * 3, dtype=F)


def plait_arrays(side: int, interior: bool) -> Step:
    start = cube(side)
    result = np.zeros_like(start)
    if interior:
        return checked(lambda: sweep_interior(start, result), lambda: result, swept_interior(start))
    u = pt.asfield(start, boundary="constant")
    return checked(lambda: sweep(u, result), lambda: result, swept(start))


def plait_tiles(side: int, interior: bool) -> Step:
    start = cube(side)
    tree = pt.root.dense("ijk", -(-side // 8)).dense("ijk", 8)
    u, v = tree.place(F, F, shape=start.shape, boundary="error" if interior else "constant")
    u[...] = start
    kernel, reference = (sweep_interior, swept_interior) if interior else (sweep, swept)
    return checked(lambda: kernel(u, v), v.to_numpy, reference(start))


def numba_arrays() -> Step:
    jit, prange = start_numba()
    u = cube(N)
    v = np.zeros_like(u)

    @jit
    def step(u, v):
        for i in prange(1, N - 1):
            for j in range(1, N - 1):
                for k in range(1, N - 1):
                    v[i, j, k] = F(0.25) * u[i, j, k] + F(0.125) * (
                        u[i - 1, j, k]
                        + u[i + 1, j, k]
                        + u[i, j - 1, k]
                        + u[i, j + 1, k]
                        + u[i, j, k - 1]
                        + u[i, j, k + 1]
                    )

    return checked(lambda: step(u, v), lambda: v, swept_interior(u), 1e-6)


def taichi_tiles() -> Step:
    ti, start = start_taichi(), cube(N)
    u, v, stencil = ti.field(ti.f32), ti.field(ti.f32), taichi_stencil(ti)
    for field in (u, v):
        ti.root.dense(ti.ijk, N // 8).dense(ti.ijk, 8).place(field)
    u.from_numpy(start)

    @ti.kernel
    def step():
        for i, j, k in u:
            if 0 < i < N - 1 and 0 < j < N - 1 and 0 < k < N - 1:
                v[i, j, k] = stencil(u, i, j, k)

    return checked(step, v.to_numpy, swept_interior(start), 1e-6)


NUMBA = Side("Numba", numba_arrays, peer="numba")
TAICHI = Side("Taichi on those tiles", taichi_tiles, peer="taichi")
PARTS = {"interior": True, "every cell": False}

ON_ARRAYS = [
    Comparison(f"stencil, 256^3 arrays, {part}", Side("Plait", plait_arrays, (N, interior)), NUMBA, speedup_at_least=1)
    for part, interior in PARTS.items()
]
ON_TILES = [
    Comparison(f"stencil, 8^3 tiles, {part}", Side("Plait", plait_tiles, (N, interior)), TAICHI, speedup_at_least=12)
    for part, interior in PARTS.items()
]
