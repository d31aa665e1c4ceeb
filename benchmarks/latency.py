"""What small things cost: a call, a short loop, a cell read from Python, too many threads, and a first call."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

import plait as pt
from benchmarks import dense, report
from benchmarks.harness import Comparison, Failure, Side, Step, checked
from benchmarks.peers import start_taichi

F = np.float32
CALLS = 1000
"""In each timed step, as one is too short for the clock."""
ROUNDS = 7


def repeated(statement: str, **names: object) -> Step:
    timer = timeit.Timer(statement, globals=names)
    return lambda: timer.timeit(CALLS)


def nothing(x):
    pass


def plait_empty(make: Callable[..., object]) -> Step:
    step = repeated("empty(x)", empty=pt.kernel(nothing), x=make(64, F))
    step()
    return step


def numba_empty() -> Step:
    import numba

    step = repeated("empty(x)", empty=numba.njit(nothing), x=np.zeros(64, F))
    step()
    return step


def plait_short_loop() -> Step:
    @pt.kernel
    def increment(x):
        for i in x:
            x[i] += 1

    x = pt.field(64, F)
    return checked(repeated("increment(x)", increment=increment, x=x), x.to_numpy, np.full(64, CALLS))


def taichi_short_loop() -> Step:
    ti = start_taichi()
    x = ti.field(ti.f32, 64)

    @ti.kernel
    def increment():
        for i in x:
            x[i] += 1

    return checked(repeated("increment()", increment=increment), x.to_numpy, np.full(64, CALLS))


def plait_cell(level: str) -> Step:
    x = pt.field((64, 64) if level == "dense" else pt.root.pointer("ij", 8).dense("ij", 8), F)
    x[9, 20] = 5
    return checked(repeated("x[9, 20]", x=x), lambda: x[9, 20], 5)


def taichi_cell(level: str) -> Step:
    ti = start_taichi()
    x = ti.field(ti.f32)
    (ti.root.dense(ti.ij, 64) if level == "dense" else ti.root.pointer(ti.ij, 8).dense(ti.ij, 8)).place(x)
    x[9, 20] = 5
    return checked(repeated("x[9, 20]", x=x), lambda: x[9, 20], 5)


def plait_sweeps(side: int, crowding: int) -> Step:
    """Several in a row, so that the best time is not just one lucky launch."""
    pt.set_threads(crowding * pt.get_threads())
    timer = timeit.Timer(dense.plait_arrays(side, interior=True))
    return lambda: timer.timeit(10)


NUMBA = Side("Numba, on an array", numba_empty, peer="numba")
CALLING = [
    Comparison(f"{CALLS} empty calls, on an array", Side("Plait", plait_empty, (np.zeros,)), NUMBA, speedup_at_least=1),
    Comparison(f"{CALLS} empty calls, on a field", Side("Plait", plait_empty, (pt.field,)), NUMBA, speedup_at_least=1),
    Comparison(
        f"{CALLS} parallel loops over 64 cells",
        Side("Plait", plait_short_loop),
        Side("Taichi", taichi_short_loop, peer="taichi"),
        speedup_at_least=50,
    ),
]
INDEXING = [
    Comparison(
        f"{CALLS} reads of `x[i, j]` from Python, {level}",
        Side("Plait", plait_cell, (level,)),
        Side("Taichi", taichi_cell, (level,), peer="taichi"),
        speedup_at_least=2,
    )
    for level in ("dense", "sparse")
]
CROWDED = [
    Comparison(
        f"10 stencils on {side}^3 arrays, with 8 threads a core",
        Side("Plait", plait_sweeps, (side, 8)),
        Side("Plait, with one", plait_sweeps, (side, 1)),
        cost_at_most=1.5,
    )
    for side in (64, 256)
]


def first_call(package: str, cache: str) -> tuple[float, float]:
    """The seconds of a new process for the first call alone, and for it with the package's start."""
    command = [sys.executable, "-m", "benchmarks.first_call", package, cache]
    # An installed package has its bytecode, so a checkout gets it too, in the first round.
    environment = {**os.environ, "BENCHMARK_THREADS": str(report.cores()), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Failure(f"{package} stopped, with the error shown above")
    start, call = map(float, done.stdout.split()[-2:])
    return call, start + call


def first_calls(**caches: str) -> dict[str, np.ndarray]:
    """The best of those for each package. The packages take turns."""
    rounds = [[first_call(*pair) for pair in caches.items()] for _ in range(ROUNDS)]
    return dict(zip(caches, np.min(rounds, axis=0), strict=True))


def main() -> None:
    """The first sweep of the sparse band. With a cache, the first of the rounds fills it."""

    def row(title: str, ours: float, peer: str, theirs: float, least: float | None) -> None:
        ratio = theirs / ours
        times = f"{ours * 1e3:.0f} ms | {peer.title()} | {theirs * 1e3:.0f} ms"
        target = f"at least {least:g}x: {report.outcome(ratio >= least)}" if least else ""
        print(f"| {title} | {report.cores()} | {times} | {ratio:.2f}x the speed | {target} |", flush=True)

    if missing := [peer for peer in ("taichi", "numba") if not find_spec(peer)]:
        raise Failure(f"{missing[0]} is not installed; run `make bench`")
    print(report.HEADING)
    cold = first_calls(plait="off", taichi="off", numba="off")
    for peer, least in (("taichi", 1.5), ("numba", 10)):
        row("first call, cache off", cold["plait"][0], peer, cold[peer][0], least)
    row("import and first call, cache off", cold["plait"][1], "taichi", cold["taichi"][1], None)
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        warm = first_calls(plait=ours, taichi=theirs)
    row("import, and first call from the cache", warm["plait"][1], "taichi", warm["taichi"][1], 2)
