"""Check cases by number and print each fault, shrunk: `python -m tests.fuzz scalars 0 100`, or a saved `case.py`."""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.fuzz.kernels import FAMILIES, generate
from tests.fuzz.oracle import Oracle
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import every_way, some_ways


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("cases", help=f"one of {', '.join(FAMILIES)}, or a file")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--shrink", type=float, default=30, help="the seconds to spend on shrinking each fault")
    args = parser.parse_args()
    if args.cases in FAMILIES:
        seeds = range(args.first, args.first + args.count)
        cases = ((seed, generate(args.cases, seed), some_ways(seed)) for seed in seeds)
    else:
        cases = [("", Path(args.cases).read_text(), every_way())]

    faults = 0
    with closing(Oracle()) as oracle:
        for seed, source, ways in cases:
            check = partial(oracle.check, ways=ways)
            if fault := check(source):
                faults += 1
                source, fault = shrink(source, fault, check, args.shrink)
                print(f"# {args.cases} {seed}: {fault.kind}\n{source}\n\n{fault.details}\n", flush=True)
    raise SystemExit(f"{faults} faults" if faults else 0)


if __name__ == "__main__":
    main()
