"""Scatters into targets that are too large to copy for each thread: bins, and the particles of 3-D MPM to a grid."""

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked, with_reset
from benchmarks.peers import start_taichi

F = np.float32
BINS, PARTICLES, DT = 2**24, 400_000, 1e-4


def samples() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(5)
    return rng.integers(0, BINS, BINS, np.int32), rng.random(BINS, F)


@pt.kernel
def add_at(index, weights, bins):
    for i in index:
        bins[index[i]] += weights[i]


def plait_bins() -> Step:
    (index, weights), bins = samples(), np.zeros(BINS, F)
    return checked(lambda: add_at(index, weights, bins), lambda: bins, np.bincount(index, weights, BINS), 1e-5)


def taichi_bins() -> Step:
    ti, (index, weights), bins = start_taichi(), samples(), np.zeros(BINS, F)

    @ti.kernel
    def step(index: ti.types.ndarray(), weights: ti.types.ndarray(), bins: ti.types.ndarray()):
        for i in index:
            bins[index[i]] += weights[i]

    return checked(lambda: step(index, weights, bins), lambda: bins, np.bincount(index, weights, BINS), 1e-5)


def particles(count: int = PARTICLES) -> list[np.ndarray]:
    """Positions in a cube, in no order, with velocities, affine velocities and volume ratios."""
    rng = np.random.default_rng(6)
    x, v, C = rng.uniform(0.3, 0.7, (count, 3)), rng.normal(0, 1, (count, 3)), rng.normal(0, 1, (count, 3, 3))
    return [array.astype(F) for array in (x, v, C, rng.normal(1, 0.01, count))]


def transferred(n: int, count: int = PARTICLES) -> np.ndarray:
    """The first component of each node's momentum, by NumPy in float64."""
    x, v, C, J = (array.astype(np.float64) for array in particles(count))
    row = C[:, 0] + np.outer(-DT * n * n * (J - 1), (1, 0, 0))
    base = (x * n - 0.5).astype(int)
    f = x * n - base
    w, first = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], base @ (n * n, n, 1)
    nodes = [first + (a * n + b) * n + c for a, b, c in np.ndindex(3, 3, 3)]
    still = v[:, 0] - np.einsum("pa,pa->p", row, f) / n
    terms = [w[a][:, 0] * w[b][:, 1] * w[c][:, 2] * (still + row @ (a, b, c) / n) for a, b, c in np.ndindex(3, 3, 3)]
    return np.bincount(np.concatenate(nodes), np.concatenate(terms), n**3).reshape(n, n, n)


@pt.kernel
def transfer(x, v, C, J, momentum, mass):
    n = mass.shape[0]
    for p in J:
        base = (x[p] * n - 0.5).astype(np.int32)
        f = x[p] * n - base
        w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
        A = C[p] - DT * n * n * (J[p] - 1) * np.eye(3)
        for a, b, c in np.ndindex(3, 3, 3):
            weight = w[a][0] * w[b][1] * w[c][2]
            momentum[base + (a, b, c)] += weight * (v[p] + A @ (((a, b, c) - f) * (1 / n)))
            mass[base + (a, b, c)] += weight


def plait_transfer(n: int, is_sparse: bool) -> Step:
    state = particles()
    if is_sparse:
        momentum, mass = pt.root.pointer("ijk", n // 8).dense("ijk", 8).place((F, 3), F)
    else:
        momentum, mass = pt.field((n, n, n), (F, 3)), pt.field((n, n, n))
    step = checked(lambda: transfer(*state, momentum, mass), lambda: momentum.to_numpy()[..., 0], transferred(n), 1e-3)
    return with_reset(step, mass.clear) if is_sparse else step


def taichi_transfer(n: int, is_sparse: bool) -> Step:
    ti = start_taichi()
    x, v = (ti.Vector.field(3, ti.f32, PARTICLES) for _ in range(2))
    C, J = ti.Matrix.field(3, 3, ti.f32, PARTICLES), ti.field(ti.f32, PARTICLES)
    momentum, mass = ti.Vector.field(3, ti.f32), ti.field(ti.f32)
    top = ti.root.pointer(ti.ijk, n // 8) if is_sparse else ti.root
    top.dense(ti.ijk, 8 if is_sparse else n).place(momentum, mass)

    @ti.kernel
    def step():
        for p in J:
            base = int(x[p] * n - 0.5)
            f = x[p] * n - base
            w = ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
            A, own = C[p] - DT * n * n * (J[p] - 1) * ti.Matrix.identity(ti.f32, 3), v[p]
            for a, b, c in ti.static(ti.ndrange(3, 3, 3)):
                offset, weight = ti.Vector([a, b, c]), w[a, 0] * w[b, 1] * w[c, 2]
                momentum[base + offset] += weight * (own + A @ ((offset - f) * (1 / n)))
                mass[base + offset] += weight

    for field, array in zip((x, v, C, J), particles(), strict=True):
        field.from_numpy(array)
    checked(step, lambda: momentum.to_numpy()[..., 0], transferred(n), 1e-3)
    return with_reset(step, top.deactivate_all) if is_sparse else step


def _transfer(n: int, is_sparse: bool) -> Comparison:
    title = f"particles to a {'sparse' if is_sparse else 'dense'} grid of {n}^3"
    taichi = Side("Taichi", taichi_transfer, (n, is_sparse), peer="taichi")
    return Comparison(title, Side("Plait", plait_transfer, (n, is_sparse)), taichi)


MANY_BINS = [Comparison("16M sums into 16M bins", Side("Plait", plait_bins), Side("Taichi", taichi_bins, (), "taichi"))]
DENSE_GRIDS = [_transfer(n, False) for n in (128, 256)]
SPARSE_GRIDS = [_transfer(n, True) for n in (128, 256)]
