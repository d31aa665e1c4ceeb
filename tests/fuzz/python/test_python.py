"""Random kernels give CPython's answer. `FUZZ_KERNELS` is their number in each of four parts, `FUZZ_SEED` the seed."""

import os
from collections import Counter

import pytest

from plait.frontend import overflow
from tests.fuzz.python import arrays
from tests.fuzz.python.oracle import check

pytestmark = pytest.mark.slow

KERNELS = int(os.environ.get("FUZZ_KERNELS", "12"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))


@pytest.mark.parametrize("part", range(4))
def test_a_kernel_gives_pythons_answer_or_raises(part):
    tally, first = Counter(), (SEED << 32) + part * KERNELS
    for seed in range(first, first + KERNELS):
        fault = check(seed, tally)
        assert not fault, f"python -m tests.fuzz.python {seed}\n\n{fault}"
    assert tally["Python's answer"] > tally.total() / 3


@pytest.mark.parametrize("part", range(4))
def test_so_does_one_of_whole_arrays(part):
    tally, first = Counter(), (SEED << 32) + part * KERNELS
    for seed in range(first, first + KERNELS):
        fault = arrays.check(seed, tally)
        assert not fault, f"python -m tests.fuzz.python --arrays {seed}\n\n{fault}"
    assert tally["Python's answer"] > tally.total() / 2


@pytest.mark.parametrize("seed", [10156, 25279, 28830, 33783, 39181])
def test_kernels_of_whole_arrays_that_were_once_wrong(interpreter, seed):
    assert not arrays.check(seed, Counter())


def test_the_oracle_sees_an_integer_that_wraps(monkeypatch):
    monkeypatch.setattr(overflow, "_check", lambda op: None)
    assert any(check(seed, Counter()) for seed in range(200))
