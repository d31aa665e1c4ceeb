"""A few cases of `tests.fuzz.races`. `FUZZ_KERNELS` is their number, and `FUZZ_SEED` the seed."""

import os
from collections import Counter

from tests.fuzz.races import check


def test_a_loop_is_refused_only_if_it_races():
    tally, first = Counter(), int(os.environ.get("FUZZ_SEED", "0")) << 32
    for seed in range(first, first + int(os.environ.get("FUZZ_KERNELS", "8"))):
        check(seed, tally)
    assert tally["right"] and tally["refused"]
