"""The ways of running a case, which must all leave the same bits behind.

A way is anything that pickles and has `outcome(kernel, calls)`, and whose `str` says where it runs.
"""

import os
import random
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

import plait as pt
from plait.backend.cpu.targets import runnable
from tests.fuzz.inputs import Inputs

EXPECTED_ERRORS = (IndexError, ZeroDivisionError, AssertionError)
TARGETS = runnable()[:-1] or runnable()
"""The last that this CPU runs is much like the first, "native"."""


class OnCpu(NamedTuple):
    target: str
    threads: int

    def __str__(self):
        return f"on {self.target} with {self.threads} threads"

    def outcome(self, kernel, calls):
        os.environ["PLAIT_TARGET"] = self.target
        pt.set_threads(self.threads)
        return outcome(kernel, calls)


REFERENCE = OnCpu("interpreter", 1)


def every_way():
    return [OnCpu(target, threads) for target in TARGETS for threads in (1, 2, 3)]


def some_ways(seed):
    """One instruction set, as compiling is what a case costs. The last of the three runs goes through the launcher."""
    rng = random.Random(seed)
    target = rng.choice(TARGETS)
    return [OnCpu(target, threads) for threads in rng.sample([1, 2, 3], 3)]


def outcome(kernel, calls):
    """All that a run leaves behind, by name. After an error the fields' values are unspecified."""
    make, found = Inputs(), {}
    for number, arguments in enumerate(calls(make)):
        try:
            results = kernel(*arguments)
        except EXPECTED_ERRORS as error:
            if not _is_the_kernels(error):
                raise
            return {"error": type(error).__name__}
        for n, result in enumerate(results if isinstance(results, tuple) else [results]):
            found[f"result {n} of call {number}"] = 0 if result is None else result
    for n, argument in enumerate(arguments):
        found[f"argument {n}"] = np.array(argument)
        if isinstance(argument, pt.Field):
            found[f"the active cells of argument {n}"] = argument.active()
    return found | {f"buffer {n}, gaps included,": buffer for n, buffer in enumerate(make.buffers)}


def _is_the_kernels(error):
    """Whether an error is one that the kernel raised, and not a slip of the compiler's of the same type."""
    frames = traceback.extract_tb(error.__traceback__)
    return not any({"frontend", "passes"} & set(Path(frame.filename).parts) for frame in frames)
