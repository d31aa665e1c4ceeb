"""Random kernels on random layouts give the interpreter's bits, each on one instruction set and on three thread counts.

`FUZZ_KERNELS` is the number of kernels of each family, and `FUZZ_SEED` chooses them.
"""

import os
from contextlib import closing
from functools import partial

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from tests.fuzz.kernels import FAMILIES, generate
from tests.fuzz.oracle import Oracle
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import some_ways

pytestmark = pytest.mark.slow

KERNELS = int(os.environ.get("FUZZ_KERNELS", "25"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_code_gives_the_interpreters_bits(family):
    faults = []

    # A seed has no simpler neighbours, so the source is shrunk in its place.
    @seed(SEED)
    @settings(max_examples=KERNELS, database=None, deadline=None, phases=[Phase.generate])
    @given(st.integers(SEED << 32, (SEED + 1 << 32) - 1))
    def search(number):
        check = partial(oracle.check, ways=some_ways(number))
        if not faults and (fault := check(source := generate(family, number))):
            source, fault = shrink(source, fault, check)
            faults.append(f"python -m tests.fuzz {family} {number}\n\n{source}\n\n{fault.details}")

    with closing(Oracle()) as oracle:
        search()
    assert not faults, faults[0]
