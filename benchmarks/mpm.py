"""One step of 2-D MLS-MPM: a fixed-corotated solid of 100,000 unsorted particles, on a grid of 256^2."""

import os

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba, start_taichi

F = np.float32
PARTICLES, N = 100_000, 256
DT, MU, LAMBDA, GRAVITY = 5e-5, 400.0, 400.0, 9.8
DX = 1 / N
STRESS = -DT * 4 * N * N  # a particle's mass and volume are both 1

State = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Positions, velocities, affine velocities and deformations."""


def start(particles: int = PARTICLES) -> State:
    rng = np.random.default_rng(3)
    x = (0.2 + 0.6 * rng.random((particles, 2))).astype(F)
    x[:, 1] -= F(0.19)  # on the floor, so that the wall matters
    v, C = rng.normal(0, 0.5, (particles, 2)), rng.normal(0, 1, (particles, 2, 2))
    return x, v.astype(F), C.astype(F), (np.eye(2) + rng.normal(0, 0.01, (particles, 2, 2))).astype(F)


def reference(state: State) -> State:
    """The state after one step, by NumPy in float64."""
    x, v, C, D = (array.astype(np.float64) for array in state)
    D = (np.eye(2) + DT * C) @ D
    angle = np.arctan2(D[:, 1, 0] - D[:, 0, 1], D[:, 0, 0] + D[:, 1, 1])
    R = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(-1, 2, 2)
    J = np.linalg.det(D)[:, None, None]
    A = STRESS * (2 * MU * (D - R) @ D.transpose(0, 2, 1) + LAMBDA * J * (J - 1) * np.eye(2)) + C
    base = np.floor(x * N - 0.5).astype(int)
    f = x * N - base
    w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
    taps = [
        ((base[:, 0] + a) * N + base[:, 1] + b, (w[a][:, 0] * w[b][:, 1])[:, None], ((a, b) - f) * DX)
        for a, b in np.ndindex(3, 3)
    ]
    momentum, mass = np.zeros((N * N, 2)), np.zeros((N * N, 1))
    for node, weight, distance in taps:
        np.add.at(momentum, node, weight * (v + np.einsum("pab,pb->pa", A, distance)))
        np.add.at(mass, node, weight)
    g = np.where(mass > 0, momentum / np.maximum(mass, 1e-300) - (0, DT * GRAVITY), 0)
    cell = np.argwhere(np.ones((N, N)))
    g[((cell < 3) & (g < 0)) | ((cell >= N - 3) & (g > 0))] = 0
    v = sum(weight * g[node] for node, weight, _ in taps)
    C = sum(4 * N * N * (weight * g[node])[:, :, None] * distance[:, None, :] for node, weight, distance in taps)
    return x + DT * v, v, C, D


def spline(position):
    base = (position * N - 0.5).astype(np.int32)
    f = position * N - base
    return base, f, (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)


@pt.kernel
def advance(x, v, C, D, velocity, mass):
    for node in mass:
        velocity[node], mass[node] = 0, 0
    for p in pt.grid(len(x)):
        D[p] = d = (np.eye(2) + DT * C[p]) @ D[p]
        turn = np.array([d[0, 0] + d[1, 1], d[1, 0] - d[0, 1]])
        cos, sin = turn / np.linalg.norm(turn)
        R, J = np.array([[cos, -sin], [sin, cos]]), np.linalg.det(d)
        A = STRESS * (2 * MU * (d - R) @ d.T + LAMBDA * J * (J - 1) * np.eye(2)) + C[p]
        base, f, w = spline(x[p])
        for a, b in np.ndindex(3, 3):
            weight = w[a][0] * w[b][1]
            velocity[base + (a, b)] += weight * (v[p] + A @ (((a, b) - f) * DX))
            mass[base + (a, b)] += weight
    for node in mass:
        if mass[node] > 0:
            g = velocity[node] / mass[node] - (0, DT * GRAVITY)
            velocity[node] = np.where(((node < 3) & (g < 0)) | ((node >= N - 3) & (g > 0)), 0, g)
    for p in pt.grid(len(x)):
        base, f, w = spline(x[p])
        new_v, new_C = np.zeros(2), np.zeros((2, 2))
        for a, b in np.ndindex(3, 3):
            g = w[a][0] * w[b][1] * velocity[base + (a, b)]
            new_v += g
            new_C += 4 * N * np.outer(g, (a, b) - f)
        v[p], C[p] = new_v, new_C
        x[p] += DT * new_v


def _checked(step: Step, velocities) -> Step:
    return checked(step, velocities, reference(start())[1], 1e-4)


def plait_step() -> Step:
    state, grid = start(), (np.zeros((N, N, 2), F), np.zeros((N, N), F))
    return _checked(lambda: advance(*state, *grid), lambda: state[1])


def plait_sparse_step() -> Step:
    state, (velocity, mass) = start(), pt.root.pointer("ij", N // 8).dense("ij", 8).place((F, 2), F)
    return _checked(lambda: (mass.clear(), advance(*state, velocity, mass)), lambda: state[1])


def taichi_step(is_sparse: bool = False) -> Step:
    ti = start_taichi()
    x, v = (ti.Vector.field(2, ti.f32, PARTICLES) for _ in range(2))
    C, D = (ti.Matrix.field(2, 2, ti.f32, PARTICLES) for _ in range(2))
    velocity, mass = ti.Vector.field(2, ti.f32), ti.field(ti.f32)
    top = ti.root.pointer(ti.ij, N // 8) if is_sparse else ti.root
    top.dense(ti.ij, 8 if is_sparse else N).place(velocity, mass)

    @ti.func
    def weights(p):
        base = int(x[p] * N - 0.5)
        f = x[p] * N - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def step():
        if ti.static(not is_sparse):
            for node in ti.grouped(mass):
                velocity[node], mass[node] = ti.Vector([0.0, 0.0]), 0.0
        for p in x:
            eye = ti.Matrix.identity(ti.f32, 2)
            d = (eye + DT * C[p]) @ D[p]
            D[p] = d
            turn = ti.Vector([d[0, 0] + d[1, 1], d[1, 0] - d[0, 1]]).normalized()
            R, J = ti.Matrix([[turn[0], -turn[1]], [turn[1], turn[0]]]), d.determinant()
            A = STRESS * (2 * MU * (d - R) @ d.transpose() + LAMBDA * J * (J - 1) * eye) + C[p]
            base, f, w = weights(p)
            own = v[p]
            for a, b in ti.static(ti.ndrange(3, 3)):
                offset, weight = ti.Vector([a, b]), w[a, 0] * w[b, 1]
                velocity[base + offset] += weight * (own + A @ ((offset - f) * DX))
                mass[base + offset] += weight
        for node in ti.grouped(mass):
            if mass[node] > 0:
                g = velocity[node] / mass[node] - ti.Vector([0, DT * GRAVITY])
                velocity[node] = ti.select(((node < 3) & (g < 0)) | ((node >= N - 3) & (g > 0)), 0.0, g)
        for p in x:
            base, f, w = weights(p)
            new_v, new_C = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for a, b in ti.static(ti.ndrange(3, 3)):
                offset = ti.Vector([a, b])
                g = w[a, 0] * w[b, 1] * velocity[base + offset]
                new_v += g
                new_C += 4 * N * g.outer_product(offset - f)
            v[p], C[p] = new_v, new_C
            x[p] = x[p] + DT * new_v

    for field, array in zip((x, v, C, D), start(), strict=True):
        field.from_numpy(array)
    return _checked((lambda: (top.deactivate_all(), step())) if is_sparse else step, v.to_numpy)


def numba_step() -> Step:
    """Every matrix is expanded by hand, with fastmath. Numba has no atomics on a CPU, so each thread has a grid."""
    from numba.extending import register_jitable

    jit, prange = start_numba()

    @register_jitable(fastmath=True)
    def weights(position):
        base = np.uint32(position * F(N) - F(0.5))
        f = position * F(N) - F(base)
        return base, f, (F(0.5) * (F(1.5) - f) ** 2, F(0.75) - (f - F(1)) ** 2, F(0.5) * (f - F(0.5)) ** 2)

    @jit(fastmath=True)
    def step(x, v, C, D, grids):
        threads, dt = len(grids), F(DT)
        for t in prange(threads):
            g = grids[t]
            for i in range(N):
                for j in range(N):
                    for c in range(3):
                        g[i, j, c] = 0
            for p in range(t * PARTICLES // threads, (t + 1) * PARTICLES // threads):
                c0, c1, c2, c3 = C[p, 0, 0], C[p, 0, 1], C[p, 1, 0], C[p, 1, 1]
                e0, e1, e2, e3 = D[p, 0, 0], D[p, 0, 1], D[p, 1, 0], D[p, 1, 1]
                d0, d1 = e0 + dt * (c0 * e0 + c1 * e2), e1 + dt * (c0 * e1 + c1 * e3)
                d2, d3 = e2 + dt * (c2 * e0 + c3 * e2), e3 + dt * (c2 * e1 + c3 * e3)
                D[p, 0, 0], D[p, 0, 1], D[p, 1, 0], D[p, 1, 1] = d0, d1, d2, d3
                r = F(1) / np.sqrt((d0 + d3) ** 2 + (d2 - d1) ** 2)
                cos, sin, J = (d0 + d3) * r, (d2 - d1) * r, d0 * d3 - d1 * d2
                shear, bulk = F(STRESS * 2 * MU), F(STRESS * LAMBDA) * J * (J - F(1))
                a0 = shear * ((d0 - cos) * d0 + (d1 + sin) * d1) + bulk + c0
                a1 = shear * ((d0 - cos) * d2 + (d1 + sin) * d3) + c1
                a2 = shear * ((d2 - sin) * d0 + (d3 - cos) * d1) + c2
                a3 = shear * ((d2 - sin) * d2 + (d3 - cos) * d3) + bulk + c3
                bx, fx, wx = weights(x[p, 0])
                by, fy, wy = weights(x[p, 1])
                vx, vy = v[p, 0], v[p, 1]
                for a in range(3):
                    for b in range(3):
                        weight, ox, oy = wx[a] * wy[b], (F(a) - fx) * F(DX), (F(b) - fy) * F(DX)
                        g[bx + a, by + b, 0] += weight * (vx + a0 * ox + a1 * oy)
                        g[bx + a, by + b, 1] += weight * (vy + a2 * ox + a3 * oy)
                        g[bx + a, by + b, 2] += weight
        for i in prange(N):
            for j in range(N):
                px, py, mass = F(0), F(0), F(0)
                for s in range(threads):
                    px += grids[s, i, j, 0]
                    py += grids[s, i, j, 1]
                    mass += grids[s, i, j, 2]
                if mass > 0:
                    px, py = px / mass, py / mass - F(DT * GRAVITY)
                grids[0, i, j, 0] = F(0) if (i < 3 and px < 0) or (i >= N - 3 and px > 0) else px
                grids[0, i, j, 1] = F(0) if (j < 3 and py < 0) or (j >= N - 3 and py > 0) else py
        for q in prange(PARTICLES):
            ix, hx, ux = weights(x[q, 0])
            iy, hy, uy = weights(x[q, 1])
            n0, n1, k0, k1, k2, k3 = F(0), F(0), F(0), F(0), F(0), F(0)
            for a in range(3):
                for b in range(3):
                    gx, gy = ux[a] * uy[b] * grids[0, ix + a, iy + b, 0], ux[a] * uy[b] * grids[0, ix + a, iy + b, 1]
                    sx, sy = (F(a) - hx) * F(4 * N), (F(b) - hy) * F(4 * N)
                    n0, n1, k0, k1, k2, k3 = n0 + gx, n1 + gy, k0 + gx * sx, k1 + gx * sy, k2 + gy * sx, k3 + gy * sy
            v[q, 0], v[q, 1], C[q, 0, 0], C[q, 0, 1], C[q, 1, 0], C[q, 1, 1] = n0, n1, k0, k1, k2, k3
            x[q, 0] += dt * n0
            x[q, 1] += dt * n1

    state, grids = start(), np.zeros((int(os.environ["BENCHMARK_THREADS"]), N, N, 3), F)
    return _checked(lambda: step(*state, grids), lambda: state[1])


TITLE = "MPM step"
PLAIT = Side("Plait", plait_step)

SPEED = [
    Comparison(TITLE, PLAIT, Side("Taichi", taichi_step, peer="taichi"), speedup_at_least=3),
    Comparison(TITLE, PLAIT, Side("Numba, expanded by hand", numba_step, peer="numba"), speedup_at_least=1),
]

SPARSE = [
    Comparison(
        f"{TITLE}, sparse grid",
        Side("Plait", plait_sparse_step),
        Side("Taichi", taichi_step, (True,), peer="taichi"),
        speedup_at_least=2.5,
    )
]
