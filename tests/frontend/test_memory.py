"""Whole-array code takes no more memory than it does in NumPy, but for a little scratch."""

import inspect
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu.pool import ready_pool
from tests.frontend.test_whole_arrays import assert_alike, function_of
from tests.passes.orders import threads
from tests.passes.watching import result_and_peak

LINES = [
    "v @ a",
    "np.median(w)",
    "np.nonzero(a > 0.5)",
    "a[:, 1:][a[:, 1:] > 0.99]",
    "np.convolve(w, v[:9])",
    "np.interp(w, np.arange(9.0), v[:9])",
    "np.add.at(v, k, 1.0)",
]


@pytest.fixture
def no_arena(monkeypatch):
    """Every array then takes new memory. A request that is larger than all that waits there empties it."""
    monkeypatch.setattr(ready_pool().settings, "arena", 0)
    with pytest.raises(MemoryError):
        pt.kernel(lambda n: np.empty((n, n, 2**9), np.complex128))(2**15)


@pytest.mark.parametrize("line", LINES)
def test_the_peak_is_about_numpys(program, no_arena, line):
    rng, function = np.random.default_rng(0), function_of(program, line)
    given = {"a": rng.random((2000, 2000)), "v": rng.random(2000), "k": rng.integers(0, 2000, 2_000_000)}
    given["w"] = given["a"].ravel()[:2_000_000]
    arguments, kernel = [given[name] for name in inspect.signature(function).parameters], pt.kernel(function)
    with threads(2):
        kernel(*arguments), kernel(*arguments)
        (ours, peak), (theirs, most) = (result_and_peak(each, *arguments) for each in (kernel, function))
    assert_alike(ours, theirs)
    assert peak < 1.07 * most + 2e6  # blocks are rounded up by as much as a sixteenth


@pt.kernel
def band(n, value):
    table = np.zeros((n, n))
    table[n // 2] = value
    return table


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident pages")
def test_a_large_array_of_zeros_takes_only_the_pages_that_are_used(no_arena):
    def resident():
        return int(Path("/proc/self/statm").read_text("ascii").split()[1]) * mmap.PAGESIZE

    band(50, 1.0), band(50, 1.0)
    before = resident()
    table = band(8000, 1.0)
    assert resident() - before < table.nbytes / 10
    assert table.sum() == 8000


def test_an_array_that_is_used_again_is_cleared_again():
    for value in 1.0, 2.0, 3.0:
        table = band(2100, value)
        assert table.sum() == 2100 * value
        table[:] = np.nan
        del table
