"""The fuzzer's way of running a case on a GPU: `python -m tests.gpu.fuzzing scalars 0 100 [--hardware]`."""

import argparse
import contextlib
from functools import partial
from typing import NamedTuple

from tests.fuzz.kernels import FAMILIES, generate
from tests.fuzz.oracle import Oracle
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import outcome
from tests.gpu.driver import emulated
from tests.gpu.mirror import mirrored


class OnGpu(NamedTuple):
    is_real: bool

    def __str__(self):
        return "on the GPU" if self.is_real else "on the emulated GPU"

    def outcome(self, kernel, calls):
        with contextlib.nullcontext() if self.is_real else emulated(), mirrored():
            return outcome(kernel, calls)


def faults(family, seeds, way, patience=30):
    """A report for each case that goes wrong, shrunk for so many seconds."""
    with contextlib.closing(Oracle()) as oracle:
        check = partial(oracle.check, ways=[way])
        for seed in seeds:
            if fault := check(source := generate(family, seed)):
                source, fault = shrink(source, fault, check, patience)
                yield f"# {family} {seed}: {fault.kind}\n{source}\n\n{fault.details}\n"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.fuzzing", description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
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
