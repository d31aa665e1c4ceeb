"""D2Q9 lattice Boltzmann past a cylinder, with a 9-vector in each cell and bounce-back at the obstacle."""

import numpy as np

import plait as pt
from benchmarks.harness import Simulation
from benchmarks.peers import start_taichi

NX, NY, OMEGA, INFLOW = 600, 200, 1.7, 0.08
E = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))
W = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4
BACK = (0, 3, 4, 1, 2, 7, 8, 5, 6)
TITLE = "lattice Boltzmann, 600 x 200"
CHECK_STEPS, TOLERANCE = 30, 1e-4


def scene() -> tuple[np.ndarray, ...]:
    """The populations of a uniform flow, and the obstacle."""
    i, j = np.indices((NX, NY))
    eu = np.array(E)[:, 0] * INFLOW
    f = np.tile(np.array(W) * (1 + 3 * eu + 4.5 * eu**2 - 1.5 * INFLOW**2), (NX, NY, 1))
    return f.astype(np.float32), ((i - 120) ** 2 + (j - 103) ** 2 < 400).astype(np.int32)


def plait_side() -> Simulation:
    f, solid = scene()
    pair = [pt.copy(f, pt.field((NX, NY), (np.float32, 9), planar=True)) for _ in range(2)]

    @pt.kernel
    def advance(old, new):
        for i, j in pt.grid(range(1, NX - 1), range(1, NY - 1)):
            if not solid[i, j]:
                g = np.zeros(9, np.float32)
                for k, (a, b) in enumerate(E):
                    g[k] = old[i, j][BACK[k]] if solid[i - a, j - b] else old[i - a, j - b][k]
                rho = g.sum()
                u = g @ np.array(E) / rho
                eu = np.array(E) @ u
                new[i, j] = g + OMEGA * (np.array(W) * rho * (1 + 3 * eu + 4.5 * eu * eu - 1.5 * (u @ u)) - g)

    def step():
        advance(*pair)
        pair.reverse()

    return Simulation(step, lambda: pair[0].to_numpy())


def taichi_side() -> Simulation:
    ti = start_taichi()
    pair = [ti.Vector.field(9, ti.f32, (NX, NY)) for _ in range(2)]
    solid = ti.field(ti.i32, (NX, NY))
    f, obstacle = scene()
    for field in pair:
        field.from_numpy(f)
    solid.from_numpy(obstacle)
    directions, weights = ti.Matrix(E), ti.Vector(W)

    @ti.kernel
    def advance(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange((1, NX - 1), (1, NY - 1)):
            if not solid[i, j]:
                g = ti.Vector.zero(ti.f32, 9)
                for k in ti.static(range(9)):
                    a, b = ti.static(E[k])
                    g[k] = old[i, j][BACK[k]] if solid[i - a, j - b] else old[i - a, j - b][k]
                rho = g.sum()
                u = directions.transpose() @ g / rho
                eu = directions @ u
                new[i, j] = g + OMEGA * (weights * rho * (1 + 3 * eu + 4.5 * eu * eu - 1.5 * u.dot(u)) - g)

    def step():
        advance(*pair)
        pair.reverse()
        ti.sync()

    return Simulation(step, lambda: pair[0].to_numpy())
