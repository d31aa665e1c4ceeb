"""A few cases of `tests.fuzz.gradients`. `FUZZ_KERNELS` is their number, and `FUZZ_SEED` the seed."""

import os
from collections import Counter

import pytest

from tests.fuzz.gradients import check

pytestmark = pytest.mark.slow


def test_a_gradient_agrees_with_central_differences():
    tally, first, count = (
        Counter(),
        int(os.environ.get("FUZZ_SEED", "0")) << 32,
        int(os.environ.get("FUZZ_KERNELS", "40")),
    )
    for seed in range(first, first + count):
        check(seed, tally)
    assert tally["agrees"] > 0.7 * count
