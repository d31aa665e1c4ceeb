"""The command line of a fuzzer whose `check(seed, tally)` raises at a fault: a first seed, and how many."""

import sys
from collections import Counter


def main(check):
    first, count = map(int, sys.argv[1:])
    counts = Counter()
    for each in range(first, first + count):
        try:
            check(each, counts)
        except Exception as failure:
            counts["faults"] += 1
            print(f"{type(failure).__name__}: {str(failure)[:400]}", *failure.__notes__, sep="\n", flush=True)
    print(dict(counts))
    raise SystemExit(bool(counts["faults"]))
