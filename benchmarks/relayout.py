"""Transposes, NCHW to NHWC and back, and random permutations: `pt.copy` beside torch's `copy_` and NumPy's."""

import time
from statistics import geometric_mean

import numpy as np

import plait as pt
from benchmarks.harness import PAUSE_SECONDS, Comparison, Side, Step, checked
from benchmarks.peers import start_torch
from benchmarks.report import outcome

Shape = tuple[int, ...]
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
PERMUTED_CELLS = 4e6


def arrays(shape: Shape, order: Shape, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A permuted view, and a row-major array of its shape."""
    src = (255 * np.random.default_rng(1).random(shape, np.float32)).astype(dtype).transpose(order)
    return src, np.zeros(src.shape, dtype)


def plait_copy(*case) -> Step:
    src, dst = arrays(*case)
    return checked(lambda: pt.copy(src, dst), lambda: dst, src)


@pt.kernel
def transpose(x, y):
    for i, j in y:
        y[i, j] = x[j, i]


def plait_loop(*case) -> Step:
    src, dst = arrays(*case)
    return checked(lambda: transpose(src.T, dst), lambda: dst, src)


def torch_copy(*case) -> Step:
    torch, (src, dst) = start_torch(), arrays(*case)
    source, goal = torch.from_numpy(src), torch.from_numpy(dst)
    return checked(lambda: goal.copy_(source), lambda: dst, src)


def against_torch(
    title: str, shape: Shape, order: Shape, dtype: str, least: float | None, ours=plait_copy
) -> Comparison:
    case, size = (shape, order, dtype), " x ".join(map(str, shape))
    sides = Side("Plait", ours, case), Side("torch", torch_copy, case, peer="torch")
    return Comparison(f"{title}, {size} {dtype}", *sides, speedup_at_least=least)


def both_ways(n: int, c: int, h: int, w: int, dtype: str, least: float) -> list[Comparison]:
    return [
        against_torch("NCHW to NHWC", (n, c, h, w), TO_NHWC, dtype, least),
        against_torch("NHWC to NCHW", (n, h, w, c), TO_NCHW, dtype, least),
    ]


TRANSPOSES = [
    against_torch("transpose", (4096, 4096), (1, 0), "float32", 2.5),
    against_torch("transpose", (4001, 3989), (1, 0), "float32", 2.5),
    against_torch("`y[i, j] = x[j, i]`", (4001, 3989), (1, 0), "float32", None, plait_loop),
]
CHANNELS = [*both_ways(32, 64, 56, 56, "float32", 2.5), *both_ways(31, 67, 57, 55, "float32", 2.5)]
IMAGES = [*both_ways(32, 3, 224, 224, "uint8", 6), *both_ways(31, 3, 227, 229, "uint8", 6)]


def random_permutation(seed: int) -> tuple[Shape, Shape]:
    rng, rank = np.random.default_rng(seed), 2 + seed % 5
    weights = rng.uniform(0.5, 1.5, rank)
    order = identity = tuple(range(rank))
    while order == identity:
        order = tuple(rng.permutation(rank).tolist())
    return tuple(max(2, round(PERMUTED_CELLS ** (weight / weights.sum()))) for weight in weights), order


def best_time(step: Step) -> float:
    time.sleep(PAUSE_SECONDS / 2)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def speedups(torch, seed: int) -> tuple[float, float]:
    """Over torch, and over NumPy."""
    src, dst = arrays(*random_permutation(seed), "float32")
    source, goal = torch.from_numpy(src), torch.from_numpy(dst)
    ours = best_time(checked(lambda: pt.copy(src, dst), lambda: dst, src))
    return best_time(lambda: goal.copy_(source)) / ours, best_time(lambda: np.copyto(dst, src)) / ours


def main() -> None:
    """The 30 permutations share one process, since each needs its own arrays on three sides."""
    import torch

    torch.set_num_threads(pt.get_threads())
    over_torch, over_numpy = zip(*(speedups(torch, seed) for seed in range(30)), strict=True)
    mean, least = geometric_mean(over_torch), min(over_numpy)
    print("| 30 permutations of 2 to 6 axes, 4M float32 | ratio | target |\n|---|--:|---|")
    print(f"| geometric mean, against torch | {mean:.2f}x the speed | at least 2x: {outcome(mean >= 2)} |")
    print(f"| the worst, against NumPy | {least:.2f}x the speed | at least 0.9x: {outcome(least >= 0.9)} |")
