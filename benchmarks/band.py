"""The stencil on a sparse band: the 8^3 blocks that a shell 6 cells thick touches in 512^3. Missing cells read as 0."""

from functools import cache

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba, start_taichi
from benchmarks.stencil import sweep, taichi_stencil

N = 512
F = np.float32


@cache
def shell() -> tuple[np.ndarray, np.ndarray]:
    """The cells with 197 <= |p - centre| < 203, a row for each, and their values."""
    squares = (np.arange(N, dtype=np.int32) - N // 2) ** 2
    plane, parts = squares[:, None] + squares, []
    for i in range(N):
        j, k = np.nonzero((plane >= 197**2 - squares[i]) & (plane < 203**2 - squares[i]))
        parts.append(np.stack([np.full_like(j, i), j, k], axis=1).astype(np.int16))
    cells = np.concatenate(parts)
    return cells, np.random.default_rng(2).random(len(cells), dtype=F)


def blocks() -> np.ndarray:
    """The blocks that the shell touches, a row for each."""
    touched = np.zeros((N // 8,) * 3, bool)
    touched[tuple((shell()[0] >> 3).T)] = True
    return np.argwhere(touched)


def reference() -> tuple[np.ndarray, np.ndarray]:
    """Every cell of those blocks, and its value after one sweep."""
    u = np.zeros((N,) * 3, F)
    u[tuple(shell()[0].T)] = shell()[1]
    local = np.argwhere(np.ones((8, 8, 8))).astype(np.int16)
    cells = (blocks().astype(np.int16)[:, None] * 8 + local).reshape(-1, 3)
    u, n = u.ravel(), np.ravel_multi_index(tuple(cells.T), u.shape)
    return cells, 0.25 * u[n] + 0.125 * (u[n - N * N] + u[n + N * N] + u[n - N] + u[n + N] + u[n - 1] + u[n + 1])


def plait_fields() -> tuple[pt.Field, pt.Field]:
    u, v = pt.root.pointer("ijk", N // 8).dense("ijk", 8).place(F, F, boundary="constant")
    cells, values = shell()
    u[tuple(cells.T)] = values
    return u, v


def plait_band() -> Step:
    u, v = plait_fields()
    cells, expected = reference()
    return checked(lambda: sweep(u, v), lambda: v[tuple(cells.T)], expected)


def taichi_fields(ti, *, is_masked: bool = False, count: int = 2) -> list:
    """Fields on one tree, the first of which holds the shell. They lie apart in a block, unless they share a mask."""
    fields, block = [ti.field(ti.f32) for _ in range(count)], ti.root.pointer(ti.ijk, N // 8)
    for together in [fields] if is_masked else zip(fields):
        (block.bitmasked if is_masked else block.dense)(ti.ijk, 8).place(*together)
    u = fields[0]

    @ti.kernel
    def load(cells: ti.types.ndarray(), values: ti.types.ndarray()):
        for n in range(values.shape[0]):
            u[int(cells[n, 0]), int(cells[n, 1]), int(cells[n, 2])] = values[n]

    load(*shell())
    return fields


def taichi_sweep(cells: np.ndarray, expected: np.ndarray, *, is_masked: bool) -> Step:
    """The stencil, checked to give what is expected at some cells."""
    ti = start_taichi()
    (u, v), stencil = taichi_fields(ti, is_masked=is_masked), taichi_stencil(ti)

    @ti.kernel
    def step():
        ti.no_activate(v)
        ti.loop_config(block_dim=512)  # one task for each block
        for i, j, k in u:
            v[i, j, k] = stencil(u, i, j, k)

    @ti.kernel
    def gather(cells: ti.types.ndarray(), values: ti.types.ndarray()):
        for n in range(values.shape[0]):
            values[n] = v[int(cells[n, 0]), int(cells[n, 1]), int(cells[n, 2])]

    def result() -> np.ndarray:
        values = np.empty_like(expected)
        gather(np.ascontiguousarray(cells), values)
        return values

    return checked(step, result, expected, 1e-6)


def taichi_band() -> Step:
    return taichi_sweep(*reference(), is_masked=False)


def numba_band() -> Step:
    """A hand-made grid of blocks, in which slot 0 is all zeros. Each block is copied into a flat halo of 10^3."""
    jit, prange = start_numba()
    active = blocks()
    table = np.zeros((N // 8,) * 3, np.int32)
    table[tuple(active.T)] = np.arange(1, len(active) + 1)

    def index(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return table[tuple((cells >> 3).T)], (cells & 7) @ (64, 8, 1)

    u = np.zeros((len(active) + 1, 512), F)
    u[index(shell()[0])] = shell()[1]
    v = np.zeros_like(u)

    @jit
    def step(blocks, table, u, v):
        n = len(blocks)
        for part in prange(16):
            halo, result = np.zeros(1000, F), np.zeros(1000, F)
            for b in range(part * n // 16, (part + 1) * n // 16):
                x, y, z, slot = blocks[b, 0], blocks[b, 1], blocks[b, 2], np.uint32(b + 1)
                x_low, x_high = np.uint32(table[x - 1, y, z]), np.uint32(table[x + 1, y, z])
                y_low, y_high = np.uint32(table[x, y - 1, z]), np.uint32(table[x, y + 1, z])
                z_low, z_high = np.uint32(table[x, y, z - 1]), np.uint32(table[x, y, z + 1])
                for i in range(8):
                    for j in range(8):
                        row = 111 + i * 100 + j * 10
                        for k in range(8):
                            halo[row + k] = u[slot, i * 64 + j * 8 + k]
                        halo[row - 1], halo[row + 8] = u[z_low, i * 64 + j * 8 + 7], u[z_high, i * 64 + j * 8]
                        halo[11 + i * 10 + j], halo[911 + i * 10 + j] = u[x_low, 448 + i * 8 + j], u[x_high, i * 8 + j]
                        halo[101 + i * 100 + j] = u[y_low, i * 64 + 56 + j]
                        halo[191 + i * 100 + j] = u[y_high, i * 64 + j]
                for o in range(111, 895):  # one long loop, so that it vectorises
                    result[o] = F(0.25) * halo[o] + F(0.125) * (
                        halo[o - 100] + halo[o + 100] + halo[o - 10] + halo[o + 10] + halo[o - 1] + halo[o + 1]
                    )
                for i in range(8):
                    for j in range(8):
                        for k in range(8):
                            v[slot, i * 64 + j * 8 + k] = result[111 + i * 100 + j * 10 + k]

    cells, expected = reference()
    return checked(lambda: step(active, table, u, v), lambda: v[index(cells)], expected, 1e-6)


TITLE = "stencil, sparse band"
PLAIT = Side("Plait", plait_band)

SPEED = [
    Comparison(TITLE, PLAIT, Side("Taichi's struct-for", taichi_band, peer="taichi"), speedup_at_least=10),
    Comparison(TITLE, PLAIT, Side("Numba, blocked by hand", numba_band, peer="numba"), speedup_at_least=1.7),
]
