"""Whole simulations beside Taichi: what a step costs, and what the first one costs with the cache off.

Each module has a `TITLE`, a `plait_side()` and a `taichi_side()`. After `CHECK_STEPS` steps, the mean difference
between their results must be under `TOLERANCE` times the mean result.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from benchmarks import report
from benchmarks.harness import Comparison, Failure, Side, Step, measure

NAMES = ("mpm_snow", "smoke", "multigrid_cg", "sph", "bvh_tracer", "sparse_advect", "lattice")
PACKAGES = ("plait", "taichi")
FIRST_CALL_ROUNDS = 3
STEP_ROUNDS = 3


def module_of(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def prepare(name: str, package: str) -> Step:
    step, _ = getattr(module_of(name), f"{package}_side")()
    step()
    return step


def start(name: str, package: str, threads: int) -> tuple[float, np.ndarray]:
    """The seconds of the first step in this process, without imports and set-up, and the result to be checked."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a peer's banner would break the table
    os.environ.update(PLAIT_CACHE="off", PLAIT_THREADS=str(threads), BENCHMARK_THREADS=str(threads))
    sys.dont_write_bytecode = False  # an installed package has its bytecode, so a checkout gets it too
    module = module_of(name)
    step, result = getattr(module, f"{package}_side")()
    begun = time.perf_counter()
    step()
    seconds = time.perf_counter() - begun
    for _ in range(module.CHECK_STEPS - 1):
        step()
    return seconds, result().astype(np.float64)


def first_calls(name: str) -> tuple[float, float]:
    """The best first step of Plait and of Taichi, each time in a new process. Their results must agree."""
    best = np.full(len(PACKAGES), np.inf)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for _ in range(FIRST_CALL_ROUNDS):
            runs = [processes.submit(start, name, package, report.cores()).result() for package in PACKAGES]
            seconds, (ours, theirs) = zip(*runs, strict=True)
            if not np.abs(ours - theirs).mean() < module_of(name).TOLERANCE * np.abs(theirs).mean():
                raise Failure(f"Plait and Taichi give different results for {name}")
            best = np.minimum(best, seconds)
    return best[0], best[1]


def main(names: Sequence[str] = NAMES) -> None:
    if unknown := [name for name in names if name not in NAMES]:
        raise Failure(f"no simulation is called {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if not find_spec("taichi"):
        raise Failure("taichi is not installed; run `make bench`")
    print(report.HEADING)
    threads, of_steps, of_first_calls = report.cores(), [], []
    for name in names:
        sides = Side("Plait", prepare, (name, "plait")), Side("Taichi", prepare, (name, "taichi"), peer="taichi")
        first = dict(zip(sides, first_calls(name), strict=True))
        step = measure(sides, threads, STEP_ROUNDS)
        for what, seconds, ratios in (("a step", step, of_steps), ("first call", first, of_first_calls)):
            print(report.row(Comparison(f"{module_of(name).TITLE}: {what}", *sides), threads, seconds), flush=True)
            ratios.append(seconds[sides[1]] / seconds[sides[0]])
    print(report.summary("a step", threads, "Taichi", of_steps, 5, 1.3))
    print(report.summary("first call", threads, "Taichi", of_first_calls, 1, 0.4))
