"""Programs of whole arrays, with only the decorator changed, beside NumPy, Numba and JAX.

They use only what all four can run: Numba has no `keepdims`, and JAX assigns to no array.
"""

import os
import types

import numpy as np

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked


def diffusion(u):
    inner = u[1:-1, 1:-1]
    return inner + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)


def life(cells):
    rows = cells[:-2] + cells[1:-1] + cells[2:]
    around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    return (around == 3) | ((around == 4) & (cells[1:-1, 1:-1] == 1))


def softmax(x):
    weights = np.exp(x)
    return weights / weights.sum(axis=1)[:, None]


def standardise(x):
    centred = x - x.sum(axis=0) / len(x)
    return centred / np.sqrt((centred * centred).sum(axis=0) / len(x))


def pairwise(x, y):
    return np.sqrt(((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=2))


def nearest(points, centres):
    return np.argmin(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2), axis=1)


def haversine(latitudes, longitudes):
    rise, run = np.sin((latitudes[1:] - latitudes[:-1]) / 2), np.sin((longitudes[1:] - longitudes[:-1]) / 2)
    return (2 * np.arcsin(np.sqrt(rise**2 + np.cos(latitudes[1:]) * np.cos(latitudes[:-1]) * run**2))).sum()


def huber(x, y):
    gap = np.abs(x - y)
    return np.where(gap < 0.3, 0.5 * gap * gap, 0.3 * (gap - 0.15)).mean()


def regression(x, labels, weights):
    errors = 1 / (1 + np.exp(-(x @ weights))) - labels
    return weights - 0.1 * (errors @ x) / len(x)


def moving_average(x):
    totals = np.cumsum(x)
    return (totals[50:] - totals[:-50]) / 50


def julia(z):
    for _ in range(8):
        z = z * z * 0.5 + (0.1 + 0.2j)
    return np.abs(z)


def ranks(x):
    return np.argsort(x)


PROGRAMS = {
    diffusion: [(2000, 2000)],
    life: [(3000, 3000)],
    softmax: [(4000, 1000)],
    standardise: [(8000, 500)],
    pairwise: [(700, 64), (700, 64)],
    nearest: [(200_000, 3), (32, 3)],
    haversine: [2_000_000, 2_000_000],
    huber: [4_000_000, 4_000_000],
    regression: [(20_000, 200), 20_000, 200],
    moving_average: [4_000_000],
    julia: [(1000, 1000)],
    ranks: [2_000_000],
}
"""With the shapes of their arguments."""


def arguments(program):
    arrays = [np.random.default_rng(number).random(shape) for number, shape in enumerate(PROGRAMS[program])]
    if program is life:
        return [(arrays[0] < 0.3).astype(np.uint8)]
    return [arrays[0] + 1j * arrays[0].T] if program is julia else arrays


def with_jax(program, given):
    """JAX has no setting for its threads, and takes one for each core that the process may use."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["BENCHMARK_THREADS"])])
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, moved = jax.jit(types.FunctionType(program.__code__, {"np": jax.numpy})), jax.device_put(given)
    return lambda: compiled(*moved).block_until_ready()


def with_numba(program, given):
    """With `parallel=True`, which fuses whole-array expressions and gives them threads, unless an axis is broadcast.

    That fails an assertion of Numba's. It has no parallel sort either.
    """
    import numba

    compiled = numba.njit(program, parallel=program not in (softmax, pairwise, nearest, ranks), error_model="numpy")
    return lambda: compiled(*given)


def prepare(side: str, program) -> Step:
    given = arguments(program)
    if side in ("JAX", "Numba"):
        step = (with_jax if side == "JAX" else with_numba)(program, given)
    else:
        function = pt.kernel(program) if side == "Plait" else program
        step = lambda: function(*given)  # noqa: E731
    expected = program(*given).astype(float)
    return checked(step, step, expected, 1e-8 * (1 + np.abs(expected)))


SPEED = {
    program.__name__: [
        Comparison(
            program.__name__.replace("_", " "),
            Side("Plait", prepare, ("Plait", program)),
            Side(peer, prepare, (peer, program), peer=peer.lower()),
        )
        for peer in ("NumPy", "Numba", "JAX")
    ]
    for program in PROGRAMS
}
