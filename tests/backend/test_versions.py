"""Branches that are compiled only when a run first takes them."""

import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu import compiler, pool, versions
from plait.ir.machine import Version

TAPS = tuple(range(60))


@pytest.fixture(autouse=True)
def native(monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_TARGET", "native")
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    threads = pt.get_threads()
    pt.set_threads(3)
    pool.set_grain(1)
    yield
    pool.set_grain(pool.GRAIN)
    pt.set_threads(threads)


@pytest.fixture
def compiled(monkeypatch):
    """For each function that goes through the passes, whether it is a version."""
    log, compile_anew = [], compiler.compile_anew

    def logged(function, target):
        log.append(isinstance(function, Version))
        return compile_anew(function, target)

    monkeypatch.setattr(compiler, "compile_anew", logged)
    return log


def choose(way, x, calls):
    calls[0] += 1
    total = 0
    if way[0] == 1:
        for i in pt.grid(len(x)):
            x[i] += way[1]
            total += 1
    elif way[0] == 2:
        for i in pt.grid(len(x)):
            x[i] *= way[i]
    return total


def heavy(x, y):
    for i in pt.grid(len(y)):
        value = x[i]
        for tap in TAPS:
            value = value * 3 + tap
        y[i] += value


@pytest.mark.parametrize("cache", ["on", "off"])
def test_a_branch_is_compiled_once_when_it_is_first_taken(compiled, monkeypatch, cache):
    if cache == "off":
        monkeypatch.setenv("PLAIT_CACHE", "off")
    kernel, counts = pt.kernel(choose), []
    ours, theirs = ([np.arange(100), np.zeros(1, int)] for _ in range(2))
    for way in (0, 0, 0, 1, 1, 2, 1, 2):  # from the third call on, the launcher runs it
        assert kernel(np.full(100, way), *ours) == choose(np.full(100, way), *theirs)
        assert all(map(np.array_equal, ours, theirs))
        counts.append(sum(compiled))
    assert counts == [0, 0, 0, 1, 1, 2, 2, 2]


def test_a_kernel_from_the_cache_can_compile_a_version_and_then_finds_it_there(compiled):
    x, calls = np.arange(100), np.zeros(1, int)
    for way in (0, 1, 1, 2, 2):
        pt.kernel(choose)(np.full(100, way), x, calls)
    assert compiled == [False, True, True]
    assert np.array_equal(x, (np.arange(100) + 2) * 4)


def test_a_version_with_math_functions_is_cached(compiled):
    def waves(x, y):
        for i in pt.grid(len(x)):
            y[i] += np.sin(x[i]) * np.exp(x[i]) + np.linalg.svd(np.eye(2) * x[i])[1][0]

    x, y = np.linspace(0, 3, 1003), np.zeros(1003)
    for _ in range(2):
        pt.kernel(waves)(x, y)
    assert compiled == [False, True]
    assert np.allclose(y, 2 * (np.sin(x) * np.exp(x) + x))


def test_the_edge_of_a_large_loop_waits_for_a_ragged_length(compiled):
    kernel = pt.kernel(heavy)
    for length, count in (1024, 0), (1027, 1), (5, 1):
        x, y, expected = np.arange(length, dtype=np.int32), np.ones(length, np.int32), np.ones(length, np.int32)
        kernel(x, y)
        with np.errstate(over="ignore"):
            heavy(x, expected)
        assert np.array_equal(y, expected)
        assert sum(compiled) == count


def test_threads_that_reach_a_version_together_compile_it_once(compiled):
    kernel, barrier = pt.kernel(heavy), threading.Barrier(4)
    kernel(np.zeros(64, np.int32), np.zeros(64, np.int32))

    def run(_):
        y = np.zeros(1003, np.int32)
        barrier.wait()
        kernel(np.ones(1003, np.int32), y)
        return y

    with ThreadPoolExecutor(4) as threads:
        assert len(np.unique(list(threads.map(run, range(4))))) == 1
    assert compiled == [False, True]


def test_a_check_in_a_version_names_its_line():
    kernel, x, calls = pt.kernel(choose), np.arange(100), np.zeros(1, int)
    for _ in range(3):
        with pytest.raises(IndexError, match=r"x\[i\] \+= way\[1\]"):
            kernel(np.full(1, 1), x, calls)
        with pytest.raises(IndexError, match=r"x\[i\] \*= way\[i\]"):
            kernel(np.full(50, 2), x, calls)
        with pytest.raises(IndexError, match=r"calls\[0\]"):
            kernel(np.full(50, 2), x, calls[:0])


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_exception_while_compiling_stops_the_call_and_the_next_tries_again(monkeypatch, error):
    kernel, x, calls = pt.kernel(choose), np.zeros(100, int), np.zeros(1, int)
    kernel(np.full(2, 0), x, calls)

    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(compiler, "compile_anew", fail)
        with pytest.raises(error):
            kernel(np.full(2, 1), x, calls)
    assert (calls[0], x.max()) == (2, 0)
    assert kernel(np.full(2, 1), x, calls) == x.sum() == 100


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_compiles_a_version_of_its_parents_kernel():
    kernel, x, calls = pt.kernel(choose), np.zeros(100, int), np.zeros(1, int)
    kernel(np.full(2, 0), x, calls)
    if (child := os.fork()) == 0:
        try:
            os._exit(kernel(np.full(2, 1), x, calls))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 100


def test_versions_are_unloaded_with_their_kernel(monkeypatch):
    loaded, start = weakref.WeakSet(), versions.Code.__init__
    monkeypatch.setattr(versions.Code, "__init__", lambda self, *args: loaded.add(self) or start(self, *args))
    kernel = pt.kernel(choose)
    kernel(np.full(2, 1), np.zeros(100, int), np.zeros(1, int))
    assert len(loaded) == 2
    del kernel
    gc.collect()
    assert not loaded
