"""Bitmasked trees: a stencil on the band's own cells, scattered activation, and a loop over next to nothing."""

from functools import cache

import numpy as np

import plait as pt
from benchmarks.band import F, N, shell, taichi_sweep
from benchmarks.harness import Comparison, Side, Step, checked, with_reset
from benchmarks.peers import start_taichi
from benchmarks.stencil import sweep

MASKED = pt.root.pointer("ijk", N // 8).bitmasked("ijk", 8)

# The stencil


def swept_shell() -> np.ndarray:
    cells, values = shell()
    u = np.zeros((N,) * 3, F)
    u[tuple(cells.T)] = values
    u, n = u.ravel(), np.ravel_multi_index(tuple(cells.T), u.shape)
    return 0.25 * u[n] + 0.125 * (u[n - N * N] + u[n + N * N] + u[n - N] + u[n + N] + u[n - 1] + u[n + 1])


def plait_stencil() -> Step:
    u, v = MASKED.place(F, F, boundary="constant")
    cells, values = shell()
    u[tuple(cells.T)] = values
    return checked(lambda: sweep(u, v), lambda: v[v.active()], swept_shell())


def taichi_masked_stencil() -> Step:
    return taichi_sweep(shell()[0], swept_shell(), is_masked=True)


# A million scattered cells


@cache
def scattered() -> np.ndarray:
    return np.random.default_rng(4).integers(0, N, (1_000_000, 3), dtype=np.int32)


def fill_and_clear(fill: Step, clear: Step, count: Step, *, is_clear_timed: bool) -> Step:
    checked(fill, count, len(np.unique(np.ravel_multi_index(tuple(scattered().T), (N,) * 3))))
    checked(clear, count, 0)
    return (lambda: (fill(), clear())) if is_clear_timed else with_reset(fill, clear)


@pt.kernel
def write_cells(u, cells):
    for n in pt.grid(len(cells)):
        u[cells[n]] = 1.0


@pt.kernel
def count_cells(u):
    count = 0
    for _ in u:
        count += 1
    return count


def plait_scatter(is_clear_timed: bool) -> Step:
    u, cells = MASKED.place(F), scattered()
    return fill_and_clear(lambda: write_cells(u, cells), u.clear, lambda: count_cells(u), is_clear_timed=is_clear_timed)


def taichi_scatter(is_clear_timed: bool, by_blocks: bool) -> Step:
    ti, cells = start_taichi(), scattered()
    u, block = ti.field(ti.f32), ti.root.pointer(ti.ijk, N // 8)
    block.bitmasked(ti.ijk, 8).place(u)

    @ti.kernel
    def fill(cells: ti.types.ndarray()):
        for n in range(cells.shape[0]):
            u[cells[n, 0], cells[n, 1], cells[n, 2]] = 1.0

    @ti.kernel
    def drop_blocks():  # enough, because a freed block is zeroed with its mask
        for p in ti.grouped(block):
            ti.deactivate(block, p)

    @ti.kernel
    def count() -> int:
        n = 0
        for _ in ti.grouped(u):
            n += 1
        return n

    clear = drop_blocks if by_blocks else block.deactivate_all
    return fill_and_clear(lambda: fill(cells), clear, count, is_clear_timed=is_clear_timed)


# One active block


@pt.kernel
def set_ones(x):
    for p in x:
        x[p] = 1.0


def plait_one_block() -> Step:
    x = pt.root.pointer("ijk", 64).dense("ijk", 8).place(F)
    x[9, 9, 9] = 2
    return checked(lambda: set_ones(x), lambda: [x[8, 8, 8], x[9, 9, 9], x[7, 7, 7]], [1, 1, 0])


def taichi_one_block() -> Step:
    ti = start_taichi()
    x = ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 64).dense(ti.ijk, 8).place(x)
    x[9, 9, 9] = 2

    @ti.kernel
    def step():
        for p in ti.grouped(x):
            x[p] = 1.0

    return checked(step, lambda: [x[8, 8, 8], x[9, 9, 9], x[7, 7, 7]], [1, 1, 0])


STENCIL = [
    Comparison(
        "stencil, bitmasked band",
        Side("Plait", plait_stencil),
        Side("Taichi's struct-for", taichi_masked_stencil, peer="taichi"),
        speedup_at_least=8,
    )
]

_BOTH, _TITLE = Side("Plait", plait_scatter, (True,)), "activate a million scattered cells"
SCATTER = [
    Comparison(
        f"{_TITLE}, then clear",
        _BOTH,
        Side("Taichi's deactivate_all", taichi_scatter, (True, False), peer="taichi"),
        speedup_at_least=4,
    ),
    Comparison(f"{_TITLE}, then clear", _BOTH, Side("Taichi, by blocks", taichi_scatter, (True, True), peer="taichi")),
    Comparison(
        _TITLE,
        Side("Plait", plait_scatter, (False,)),
        Side("Taichi", taichi_scatter, (False, True), peer="taichi"),
        speedup_at_least=1,
    ),
]

ONE_BLOCK = [
    Comparison(
        "loop over one block of 64^3",
        Side("Plait", plait_one_block),
        Side("Taichi", taichi_one_block, peer="taichi"),
        speedup_at_least=100,
    )
]
