"""Weakly compressible SPH in 3-D. Each step, Plait builds a `pt.neighbours`, and Taichi bins the particles by hand."""

import numpy as np

import plait as pt
from benchmarks.harness import Simulation
from benchmarks.peers import start_taichi

SIDE, CELLS, ROOM, DT = 28, 32, 48, 2e-4
COUNT, H = SIDE**3, 1 / CELLS
MASS, STIFF, VISCOUS = (H / 2) ** 3, 40.0, 0.02
POLY, SPIKE = 315 / (64 * np.pi * H**9), 45 / (np.pi * H**6)
TITLE = "SPH, 22,000 particles"
CHECK_STEPS, TOLERANCE = 10, 1e-3


def scene() -> np.ndarray:
    """Positions on a jittered lattice."""
    lattice = np.indices((SIDE,) * 3).reshape(3, -1).T
    return (0.1 + (lattice + 0.3 * np.random.default_rng(2).random((COUNT, 3))) * (H / 2)).astype(np.float32)


def plait_side() -> Simulation:
    x = scene()
    v, acc, rho = np.zeros_like(x), np.zeros_like(x), np.zeros(COUNT, np.float32)

    @pt.kernel
    def advance(index):
        for p in rho:
            total = 0.0
            for q in index.around(x[p]):
                d = x[p] - x[q]
                total += (H * H - d @ d) ** 3
            rho[p] = MASS * POLY * total
        for p in rho:
            a = np.zeros(3)
            for q in index.around(x[p]):
                if q != p:
                    d = x[p] - x[q]
                    r = np.sqrt(d @ d)
                    push = 0.5 * STIFF * (max(rho[p] - 1, 0) + max(rho[q] - 1, 0))
                    a += (H - r) / rho[q] * (push * (H - r) / r * d + VISCOUS * (v[q] - v[p]))
            acc[p] = MASS * SPIKE * a / rho[p] - (0, 9.8, 0)
        for p in rho:
            v[p] += DT * acc[p]
            x[p] = np.clip(x[p] + DT * v[p], 1.5 * H, 1 - 1.5 * H)

    return Simulation(lambda: advance(pt.neighbours(x, H)), v.copy)


def taichi_side() -> Simulation:
    ti = start_taichi()
    x, v, acc = (ti.Vector.field(3, ti.f32, COUNT) for _ in range(3))
    rho = ti.field(ti.f32, COUNT)
    count, members = ti.field(ti.i32, (CELLS,) * 3), ti.field(ti.i32, (CELLS,) * 3 + (ROOM,))
    x.from_numpy(scene())

    @ti.kernel
    def bin_particles():
        for c in ti.grouped(count):
            count[c] = 0
        for p in rho:
            c = int(x[p] * CELLS)
            members[c, ti.atomic_add(count[c], 1)] = p

    @ti.kernel
    def density():
        for p in rho:
            home, total = int(x[p] * CELLS), 0.0
            for o in range(27):
                c = home + ti.Vector([o // 9 - 1, o // 3 % 3 - 1, o % 3 - 1])
                for n in range(count[c]):
                    d = x[p] - x[members[c, n]]
                    if d.norm_sqr() < H * H:
                        total += (H * H - d.norm_sqr()) ** 3
            rho[p] = MASS * POLY * total

    @ti.kernel
    def forces():
        for p in rho:
            home, a = int(x[p] * CELLS), ti.Vector.zero(ti.f32, 3)
            for o in range(27):
                c = home + ti.Vector([o // 9 - 1, o // 3 % 3 - 1, o % 3 - 1])
                for n in range(count[c]):
                    q = members[c, n]
                    d = x[p] - x[q]
                    if q != p and d.norm_sqr() < H * H:
                        r = d.norm()
                        push = 0.5 * STIFF * (ti.max(rho[p] - 1, 0) + ti.max(rho[q] - 1, 0))
                        a += (H - r) / rho[q] * (push * (H - r) / r * d + VISCOUS * (v[q] - v[p]))
            acc[p] = MASS * SPIKE * a / rho[p] - ti.Vector([0, 9.8, 0])
        for p in rho:
            v[p] += DT * acc[p]
            x[p] = ti.math.clamp(x[p] + DT * v[p], 1.5 * H, 1 - 1.5 * H)

    def step():
        bin_particles()
        density()
        forces()
        ti.sync()

    return Simulation(step, v.to_numpy)
