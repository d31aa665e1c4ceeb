"""Whole-array code makes no temporary that it can do without, and gives back the memory of the others."""

import subprocess
import sys

import numpy as np
import pytest

import plait as pt

A, B = np.random.default_rng(0).random((2, 60, 70))


def arrays_made(function, *arguments):
    """On the usual path: the first module has that, and the others are compiled on demand."""
    return pt.kernel(function).inspect(*arguments).llvm.split("; ModuleID")[0].count("call i64 @plait_heap_acquire")


def stencil(a, b):
    b[1:-1] = 0.5 * (a[:-2] + a[2:]) - np.sin(a[1:-1])


def in_place(a, b):
    a += np.where(b > 0.5, b * b, -a)


def shifted(a, b):
    a[1:] = a[:-1] * b[1:]


def overwritten(a, b):
    total = a + b
    a[:] = 0
    b[:] = total


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (stencil, 0),
        (in_place, 0),
        (lambda a, b: np.sqrt(((a - b) ** 2).sum()), 0),
        (lambda a, b: np.exp(a * 2 + b), 1),
        (lambda a, b: ((a[:, None] - b[None]) ** 2).sum(-1), 1),
        (lambda a, b: (a[0] * b[1]) @ np.arange(a.shape[1]), 0),
        (shifted, 1),
        (overwritten, 1),
    ],
)
def test_only_results_and_what_would_be_overwritten_are_stored(function, count):
    assert arrays_made(function, A, B) == count


def test_the_report_says_why_there_is_a_temporary():
    assert "since `a` is written before it is read" in pt.kernel(overwritten).inspect(A, B).report


def test_a_loop_over_columns_takes_the_threads_and_the_lanes():
    @pt.kernel
    def project(a, b):
        for j in range(a.shape[1]):
            b[0, j] = a[:, j] @ b[1:, j][: len(a)]

    report = project.inspect(A[1:], B).report
    assert "takes the threads from the loops inside it" in report and "so that it gets lanes" in report


def test_an_array_that_is_swept_plane_by_plane_lies_that_way():
    @pt.kernel
    def sweep(a):
        work = np.empty(a.shape)
        work[:, 0] = a[:, 0]
        for k in range(1, a.shape[1]):
            work[:, k] = a[:, k] + work[:, k - 1]
        return work[:, -1].sum()

    assert "axis 1 is the slowest in memory" in sweep.inspect(A).report
    assert sweep(A) == pytest.approx(A.sum())


CHURN = """
import os, resource, signal, threading, numpy as np, plait as pt

@pt.kernel
def churn(a, steps, index):
    b = a.copy()
    for _ in range(steps):
        b = np.roll(b, 1)
    return b[index], b

def run():
    churn(a, 3, 0)
    try:
        churn(a, 3, len(a))
    except IndexError:
        pass
    try:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        churn(a, 10**12, 0)
    except KeyboardInterrupt:
        pass

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

a = np.ones(2**20)
signal.signal(signal.SIGINT, signal.default_int_handler)
churn(a, 3, 0)
before = peak()
for _ in range(30):
    run()
print((peak() - before) * 1024 / a.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory in Linux's units")
def test_memory_comes_back_after_a_result_an_error_and_ctrl_c(tmp_path):
    (tmp_path / "churn.py").write_text(CHURN)
    done = subprocess.run([sys.executable, tmp_path / "churn.py"], capture_output=True, text=True, timeout=60)
    assert float(done.stdout or done.stderr) < 4
