"""`python -m benchmarks.simulations [name ...]` times some of the simulations, or all."""

import sys

from benchmarks.harness import Failure
from benchmarks.simulations import NAMES, main

if __name__ == "__main__":
    try:
        main(sys.argv[1:] or NAMES)
    except Failure as failure:
        raise SystemExit(f"error: {failure}") from None
