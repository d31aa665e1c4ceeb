"""Check kernels against CPython by number, and print each fault: `python -m tests.fuzz.python 0 100`."""

import argparse
from collections import Counter

from tests.fuzz.python import arrays, oracle


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.python", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--arrays", action="store_true", help="kernels of whole arrays, and not of numbers")
    args = parser.parse_args()
    check = arrays.check if args.arrays else oracle.check
    tally, faults = Counter(), 0
    for seed in range(args.first, args.first + args.count):
        if fault := check(seed, tally):
            faults += 1
            print(f"# seed {seed}\n{fault}\n", flush=True)
    print(f"{args.count} kernels, whose calls gave: {dict(tally.most_common())}")
    raise SystemExit(f"{faults} faults" if faults else 0)


if __name__ == "__main__":
    main()
