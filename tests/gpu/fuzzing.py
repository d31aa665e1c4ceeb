"""The fuzzer's way of running a case on a GPU: `python -m tests.gpu.fuzzing scalars 0 100 [--hardware]`."""

import argparse
import contextlib
import os
import traceback
from collections import Counter
from functools import partial
from typing import NamedTuple

from tests.fuzz import gradients
from tests.fuzz.kernels import FAMILIES, generate
from tests.fuzz.oracle import Oracle
from tests.fuzz.python import arrays
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import outcome
from tests.gpu.driver import emulated
from tests.gpu.mirror import mirrored
from tests.gpu.ptx import scheduled

AGAINST_PYTHON = ("arrays", "gradients")
ALL_FAMILIES = (*FAMILIES, *AGAINST_PYTHON)


class OnGpu(NamedTuple):
    is_real: bool
    schedule: int | None = None
    """The seed of the order in which the emulator runs threads."""

    def __str__(self):
        return "on the GPU" if self.is_real else f"on the emulated GPU, under the schedule {self.schedule}"

    def outcome(self, kernel, calls):
        with self.running():
            return outcome(kernel, calls)

    @contextlib.contextmanager
    def running(self):
        with contextlib.nullcontext() if self.is_real else emulated(), scheduled(self.schedule), mirrored():
            yield


def faults(family, seeds, way, patience=30):
    """A report for each case that goes wrong, shrunk for so many seconds."""
    ways = {seed: way._replace(schedule=seed if seed % 3 else None) for seed in seeds}
    if family in AGAINST_PYTHON:
        reports = ((seed, _against_python(family, seed, own)) for seed, own in ways.items())
        yield from (f"# {family} {seed}\n{report}\n" for seed, report in reports if report)
        return
    with contextlib.closing(Oracle()) as oracle:
        for seed, own in ways.items():
            check = partial(oracle.check, ways=[own])
            if fault := check(source := generate(family, seed)):
                source, fault = shrink(source, fault, check, patience)
                yield f"# {family} {seed}: {fault.kind}\n{source}\n\n{fault.details}\n"


def _against_python(family, seed, way):
    with way.running():
        try:
            if family == "arrays":
                return arrays.check(seed, Counter())
            return gradients.check(seed, Counter(), os.environ["PLAIT_TARGET"])
        except Exception:
            return traceback.format_exc(limit=-8)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.fuzzing", description=__doc__)
    parser.add_argument("family", choices=ALL_FAMILIES)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("--hardware", action="store_true", help="use the real GPU")
    parser.add_argument("--shrink", type=float, default=30, help="the seconds to spend on shrinking each fault")
    args, count = parser.parse_args(), 0
    for report in faults(args.family, range(args.first, args.first + args.count), OnGpu(args.hardware), args.shrink):
        print(report, flush=True)
        count += 1
    raise SystemExit(f"{count} faults" if count else 0)


if __name__ == "__main__":
    from tests.gpu.fuzzing import main  # the process that checks cases must be able to import the way

    main()
