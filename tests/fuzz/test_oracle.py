"""The fuzzer notices each kind of fault, here faked by arguments that depend on the target."""

from contextlib import closing
from functools import partial

import pytest

from tests.fuzz.kernels import HEADER
from tests.fuzz.oracle import Oracle
from tests.fuzz.shrink import shrink
from tests.fuzz.ways import OnCpu

CASE = """
import os

def calls(make):
    x, y = make.array((9,), "int32", 1, steps=[2]), pt.root.pointer("i", 9).place("float32")
    count = 1
    if os.environ["PLAIT_TARGET"] != "interpreter":
        {sabotage}
    return [(x, y, count)]

def kernel(x, y, count):
    y[0] = np.float32(x[3]) * 2
    for i in x:
        x[i] = (x[i] + 5) * 3 + 100 // count
"""


@pytest.fixture(scope="module")
def check():
    with closing(Oracle()) as oracle:
        yield partial(oracle.check, ways=[OnCpu("native", 2)])


@pytest.mark.parametrize(
    ("sabotage", "words"),
    [
        ("count = 2", "argument 0 differs in 9 of 9 elements"),
        ("y[5] = -0.0", "argument 1 differs in 1 of 9 elements"),
        ("y.activate(5)", "the active cells of argument 1"),
        ("make.buffers[0][1] += 1", "buffer 0, gaps included"),
        ("count = 0", "ZeroDivisionError in place of None"),
        ("os._exit(3)", "died with the status 3"),
    ],
)
def test_a_fault_is_noticed(check, sabotage, words):
    assert words in check(HEADER + CASE.format(sabotage=sabotage)).details


def test_a_fault_shrinks(check):
    source = HEADER + CASE.format(sabotage="count = 0")
    small, fault = shrink(source, check(source), check, seconds=600)
    assert small.endswith("def kernel(x, y, count):\n    for i in x:\n        x[i] = 100 // count")
    assert fault.kind == "ZeroDivisionError in place of None"
