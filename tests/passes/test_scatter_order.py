"""A float scatter has the same bits on every CPU and, in a loop over one axis, in every layout."""

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu.targets import runnable
from plait.passes.core.tuning import Cpu

F, N = np.float32, 32
LAYOUTS = {
    "array": lambda cell: np.zeros((N, N, *cell), F),
    "Fortran": lambda cell: np.zeros((N, N, *cell), F, order="F"),
    "strided": lambda cell: np.zeros((2 * N, 3 * N, *cell), F)[::-2, ::3],
    "tiles": lambda cell: pt.field(pt.root.dense("ij", 4).dense("ij", 8), (F, cell)),
    "tree": lambda cell: pt.field(pt.root.pointer("ij", 4).dense("ij", 8), (F, cell)),
    "masks": lambda cell: pt.field(pt.root.pointer("ij", 4).bitmasked("ij", 8), (F, cell)),
}


def particles(x, w, momentum, mass):
    for p in w:
        base = (x[p] * (N - 3)).astype(np.int32)
        for a, b in np.ndindex(2, 3):
            weight = w[p] * (1 + a) / (1 + b)
            momentum[base + (a, b)] += weight * x[p]
            mass[base + (a, b)] += weight


def edges(x, w, momentum, mass):
    energy = F(0)
    for p in w:
        i, j = int(x[p, 0] * N), int(x[p, 1] * N)
        mass[i, j] += w[p]
        if w[p] > 0:
            mass[j, i] -= w[p] / 3
        for k in range(i % 3):
            momentum[k, j] += x[p] * k
        energy += w[p]
    return energy


def restrict(x, w, momentum, mass):
    for i, j in pt.grid(len(w) // 100, 100):
        mass[i % N, j // 4] += w[i * 100 + j]


def bits(function, layout):
    """For so many particles that the loop runs as one chunk, through logs, and with private copies."""
    kernel, rng, found = pt.kernel(function), np.random.default_rng(0), []
    for count in 45, 501, 70_001:
        x, w = rng.random((count, 2), F), rng.normal(size=count).astype(F)
        grids = [LAYOUTS[layout](cell) for cell in ((2,), ())]
        for grid in grids:
            grid[5:9, 5:9] = 0.1
        kernel(np.asfortranarray(x) if layout == "Fortran" else x, w, *grids)
        found.append(hash(b"".join(pt.asfield(grid).to_numpy().tobytes() for grid in grids)))
    return found


@pytest.fixture(autouse=True)
def small_logs(monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", "off")
    monkeypatch.setattr(Cpu, "fewest_logged", 0)
    monkeypatch.setattr(Cpu, "least_records", 64)


@pytest.mark.parametrize("function", [particles, edges])
def test_every_layout_gives_the_same_bits(function):
    found = {layout: bits(function, layout) for layout in LAYOUTS}
    assert found == dict.fromkeys(LAYOUTS, found["array"])


@pytest.mark.parametrize("function", [particles, edges, restrict])
def test_every_instruction_set_gives_the_same_bits(function, monkeypatch):
    found = {}
    for target in runnable():
        monkeypatch.setenv("PLAIT_TARGET", target)
        found[target] = bits(function, "array")
    assert found == dict.fromkeys(found, found[target])
