"""How the time of a first call grows with the kernel: ten times the accesses, the fields or the nested totals.

Each case makes a function of some size and its arguments. Plain Python runs the same function to check the result.
"""

import copy
import linecache
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import plait as pt
from benchmarks import report
from benchmarks.harness import Failure

Case = tuple[Callable[..., Any], list[Any]]
"""A function and its arguments. It leaves its result in the last of them."""

CELLS = 100
ROUNDS = 3
MOST = 15


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def stencil(count: int) -> Case:
    taps = tuple(range(count))

    def run(x, y):
        for i in pt.grid(len(y)):
            y[i] = sum(x[i + k] for k in taps)

    return run, [numbers(CELLS + count), numbers(CELLS)]


def gathers(count: int) -> Case:
    taps = tuple(range(count))

    def run(keys, x, y):
        for i in pt.grid(len(y)):
            y[i] = sum(x[keys[i] ^ k] for k in taps)

    return run, [np.arange(CELLS), numbers(1024), numbers(CELLS)]


def scatters(count: int) -> Case:
    taps = tuple(range(count))

    def run(keys, x, y):
        for i in pt.grid(len(x)):
            for k in taps:
                y[keys[i] + k] += x[i]

    return run, [np.arange(CELLS), numbers(CELLS), numbers(CELLS + count)]


def own_cells(count: int) -> Case:
    taps = tuple(range(count))

    def run(x, y):
        for i in pt.grid(len(x)):
            for k in taps:
                y[k, i] = 2 * y[k, i] + x[i]

    return run, [numbers(CELLS), numbers(count, CELLS)]


def written_fields(loop: Callable[[int], Any], count: int) -> Case:
    def run(sources, targets):
        for i in loop(len(targets[0])):
            for source, target in zip(sources, targets, strict=True):
                target[i] = 2 * source[i]

    return run, [tuple(numbers(CELLS) + k for k in range(count)) for _ in range(2)]


def scattered_fields(count: int) -> Case:
    def run(keys, x, targets):
        for i in pt.grid(len(x)):
            for target in targets:
                target[keys[i]] += x[i]

    return run, [np.arange(CELLS) // 2, numbers(CELLS), tuple(numbers(CELLS) for _ in range(count))]


def nested_totals(loop: str, depth: int) -> Case:
    """Each loop has a total of its own, which it adds to that of the loop around."""
    opening, closing = [], []
    for level in range(1, depth + 1):
        indent = "    " * level
        opening += f"{indent}t{level} = 0.0", f"{indent}for i{level} in {loop}(counts[{level}]):"
        term = f"t{level + 1}" if level < depth else f"x[{' + '.join(f'i{k + 1}' for k in range(depth))}]"
        closing.insert(0, f"{indent}    t{level} += {term}")
    text = "\n".join(["def run(counts, x, y):", *opening, *closing, "    y[0] = t1\n"])
    file, names = f"<{depth} totals over {loop}>", {"pt": pt}
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names)
    return names["run"], [np.full(CELLS, 2), numbers(CELLS), numbers(1)]


CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "unrolled reads of a stencil": (stencil, 30),
    "unrolled gathers": (gathers, 20),
    "unrolled scatters": (scatters, 20),
    "unrolled updates of an iteration's own cells": (own_cells, 20),
    "written fields, in a parallel loop": (partial(written_fields, pt.grid), 6),
    "written fields, in a `range` loop": (partial(written_fields, range), 6),
    "fields that are scattered into": (scattered_fields, 4),
    "nested totals, in parallel loops": (partial(nested_totals, "pt.grid"), 1),
    "nested totals, in `range` loops": (partial(nested_totals, "range"), 1),
}
"""Each with the smaller of its two sizes."""


def first_call(case: Case) -> float:
    function, arguments = case
    expected = copy.deepcopy(arguments)
    function(*expected)
    begun = time.perf_counter()
    pt.kernel(function)(*arguments)
    seconds = time.perf_counter() - begun
    if not np.allclose(arguments[-1], expected[-1], rtol=1e-4):
        raise Failure("the result differs from plain Python's")
    return seconds


@mock.patch.dict(os.environ, PLAIT_CACHE="off")
def main() -> None:
    print("| first call, cache off | size | time | size | time | ratio | target |\n|---|--:|--:|--:|--:|--:|---|")
    for title, (make, size) in CASES.items():
        small, large = (min(first_call(make(count)) for _ in range(ROUNDS)) for count in (size, 10 * size))
        times = f"{size} | {small * 1e3:.0f} ms | {10 * size} | {large * 1e3:.0f} ms"
        target = f"at most {MOST}x: {report.outcome(large <= MOST * small)}"
        print(f"| {title} | {times} | {large / small:.1f}x | {target} |", flush=True)
