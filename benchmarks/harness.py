"""Times the sides of a comparison in turns, each in a process of its own.

Turns spread a noisy machine's bad moments over all sides. Separate processes give each side exactly the threads asked
for, and a pause before each turn lets the last side's spinning workers fall asleep.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.1

Step = Callable[[], object]


@dataclass(frozen=True)
class Side:
    """One way to do a piece of work."""

    label: str
    prepare: Callable[..., Step]
    """Sets up, runs the step once, checks its result and returns the step. It is a module-level function."""
    args: tuple[Any, ...] = ()
    peer: str | None = None
    """The package that does the work, unless it is Plait."""
    cells: int | None = None
    """If given, times are compared per cell."""


@dataclass(frozen=True)
class Comparison:
    """A row of the table, with a target that holds on all cores."""

    title: str
    ours: Side
    other: Side
    speedup_at_least: float | None = None
    cost_at_most: float | None = None


class Simulation(NamedTuple):
    """A program that is set up, but has not taken its first step."""

    step: Step
    result: Callable[[], np.ndarray]


class Failure(Exception):
    """A side could not run, or gave a wrong result."""


def measure(sides: Sequence[Side], threads: int, rounds: int) -> dict[Side, float]:
    """The best time of each side's step, in seconds."""
    for side in sides:
        if side.peer and not find_spec(side.peer):
            raise Failure(f"{side.peer} is not installed; run `make bench`, or pass --only-plait")
    with ExitStack() as stack:
        pipes = {side: _start(side, threads, stack) for side in sides}
        for side, pipe in pipes.items():  # they get ready side by side
            _answer(side, pipe)
        best = dict.fromkeys(sides, float("inf"))
        for _ in range(rounds):
            for side, pipe in pipes.items():
                time.sleep(PAUSE_SECONDS)
                pipe.send("go")
                best[side] = min(best[side], _answer(side, pipe))
    return best


def checked(step: Step, result: Callable[[], Any], expected: Any, tolerance: float = 0) -> Step:
    """Run `step` once, and hand it back if `result()` is then what was expected."""
    step()
    got = np.asarray(result())
    if got.shape != np.shape(expected) or not (np.abs(got - expected) <= tolerance).all():
        raise Failure("the result differs from NumPy's")
    return step


def with_reset(step: Step, reset: Step) -> Step:
    """The step, with `reset` run after it each time and not timed."""
    timed = partial(step)
    timed.reset = reset
    return timed


def _start(side: Side, threads: int, stack: ExitStack) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(side, threads, theirs), daemon=True)
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)  # read when the process imports NumPy
    process.start()
    theirs.close()
    stack.callback(process.join)
    stack.callback(ours.close)
    return ours


def _answer(side: Side, pipe: Connection) -> float:
    try:
        return float(pipe.recv())
    except EOFError:
        raise Failure(f"{side.label} stopped, with the error shown above") from None


def _serve(side: Side, threads: int, pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a peer's banner would break the table
    for name in ("PLAIT_THREADS", "NUMBA_NUM_THREADS", "BENCHMARK_THREADS"):
        os.environ[name] = str(threads)
    step = side.prepare(*side.args)
    pipe.send(0)
    while True:
        try:
            pipe.recv()
        except EOFError:
            return
        pipe.send(_best_of_turn(step))


def _best_of_turn(step: Step) -> float:
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        if reset := getattr(step, "reset", None):
            reset()
    return min(times)
