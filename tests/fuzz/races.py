"""Random loops that may well race, over arrays that may overlap: `python -m tests.fuzz.races FIRST COUNT`.

As `range` loops they must do what Python does. As parallel loops they may be refused only if the interpreter, with the
proofs switched off, meets a race; and if it meets none, they must do what Python does.
"""

import os
import random
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import plait as pt
from plait.passes.core.tuning import Cpu
from plait.races import Overlaps
from plait.races.classify import _Loop

SIDE = 64
AXES = ["n", "1, n", "k, n", "0, n, 2", "n - 1, -1, -1", "n // 2", "18"]
INDICES = [
    *["{}"] * 12,
    "{} + 1",
    "{} + k",
    "{} + n",
    "2 * {}",
    "2 * {} + 1",
    "n + 11 - {}",
    "k",
    "{} // 2",
    "({} + 1) % n",
]
GUARDS = [*["True"] * 5, "i % 2 == k", "(i + j) % 2", "i < j", "i != k"]


def generate(rng):
    """The source of a function with LOOP for its outer `range`, and its rank."""
    rank = rng.choice([1, 2, 2])
    lines = ["def LOOP_(x, y, n, k):", f"    for i in LOOP({rng.choice(AXES)}):"]
    lines.append(f"        for j in range({rng.choice([*AXES, 'i', '3']) if rank == 2 else '1, 2'}):")

    def access():
        order = rng.choice(["ij"] * 5 + ["ji"])[:rank]
        return f"{rng.choice('xy')}[{', '.join(rng.choice(INDICES).format(name) for name in order)}]"

    for _ in range(rng.choice([1, 1, 2])):
        store = f"{access()} = {access()} * 3 + {access()} * 5 + 7 * i + j + 1"
        lines.append(f"            if {rng.choice(GUARDS)}: {store}")
    return "\n".join(lines), rank


def outcome(function, rank, way, n, k):
    memory = np.random.default_rng(0).integers(0, 2**62, (2 * SIDE,) * rank)
    x = memory[(slice(SIDE),) * rank]
    views = {"apart": memory[SIDE:], "same": x, "view": x[:], "shifted": memory[1:], "turned": x.T[::-1]}
    with np.errstate(all="ignore"):
        function(*((memory[::2], memory[1::2]) if way == "interleaved" else (x, views[way])), n, k)
    return memory


def check(seed, tally):
    rng = random.Random(seed)
    source, rank = generate(rng)
    way = rng.choice(["apart"] * 4 + ["same", "view", "shifted", "turned", "interleaved"])
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Cpu, "shortest_range", 3):
        copies = (source.replace("LOOP", loop) for loop in ("range", "prange"))
        (path := Path(folder, "case.py")).write_text("\n\n".join(["from plait import prange", *copies]))
        case = runpy.run_path(str(path))
        serial, parallel, unproved = map(pt.kernel, (case["range_"], case["prange_"], case["prange_"]))
        for call in [(rank, way, n, k) for n, k in ((7, 1), (20, 0), (9, 10))]:
            where, expected = f"{source}\n{call}", outcome(case["range_"], *call)
            assert np.array_equal(outcome(serial, *call), expected), where
            try:
                got = outcome(parallel, *call)
            except (pt.CompileError, ValueError) as error:
                tally["refused"] += 1
                assert "depend on each other" in str(error) and has_race(unproved, call), where
                continue
            tally["undecided" if (races := has_race(unproved, call)) else "right"] += 1
            assert races or np.array_equal(got, expected), where


def has_race(kernel, call):
    with (
        mock.patch.dict(os.environ, PLAIT_TARGET="interpreter"),
        mock.patch.object(_Loop, "refuse_dependences"),
        mock.patch.object(Overlaps, "check"),
    ):
        try:
            outcome(kernel, *call)
        except RuntimeError:
            return True
    return False


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    os.environ["PLAIT_CACHE"], outcomes = "off", Counter()
    for number in range(first, first + count):
        try:
            check(number, outcomes)
        except AssertionError as fault:
            outcomes["faults"] += 1
            print(f"# {number}\n{fault}\n", flush=True)
    print(dict(outcomes))
    raise SystemExit(bool(outcomes["faults"]))
