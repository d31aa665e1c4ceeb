"""Random kernels on random layouts give the interpreter's bits, each on one instruction set and on three thread counts.

`FUZZ_KERNELS` is the number of kernels of each family, and `FUZZ_SEED` chooses them.
"""

import os
import random
from contextlib import closing
from functools import partial

import pytest

from tests.fuzz.kernels import FAMILIES, generate
from tests.fuzz.oracle import Oracle
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import some_ways

pytestmark = pytest.mark.slow

KERNELS = int(os.environ.get("FUZZ_KERNELS", "25"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_code_gives_the_interpreters_bits(family):
    with closing(Oracle()) as oracle:
        for number in random.Random(SEED).sample(range(2**32), KERNELS):
            check = partial(oracle.check, ways=some_ways(number))
            if fault := check(source := generate(family, number)):
                source, fault = shrink(source, fault, check)
                pytest.fail(f"python -m tests.fuzz {family} {number}\n\n{source}\n\n{fault.details}")
