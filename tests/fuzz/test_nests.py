"""A few cases of `tests.fuzz.nests`. `FUZZ_KERNELS` is their number, and `FUZZ_SEED` the seed."""

import os
from collections import Counter

import pytest

from tests.fuzz.nests import FAMILIES, check, scalar_loop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_reordered_nest_gives_pythons_bits(family):
    tally, first = Counter(), int(os.environ.get("FUZZ_SEED", "0")) << 32
    for number in range(int(os.environ.get("FUZZ_KERNELS", "20"))):
        check(first + number * len(FAMILIES) + FAMILIES.index(family), tally)
    assert tally["scalar_loop" if family is scalar_loop else f"{family.__name__}, reordered"]
