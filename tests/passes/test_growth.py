"""Compiling takes work in proportion to the kernel. Work is counted, not timed."""

import pytest

import plait as pt
from benchmarks import growth
from plait.backend.llvm import generator
from plait.ir import Op


@pytest.mark.parametrize("title", growth.CASES)
def test_ten_times_the_kernel_takes_at_most_fifteen_times_the_work(title, monkeypatch):
    made, start = [], Op.__init__
    monkeypatch.setattr(Op, "__init__", lambda *args: made.append(None) or start(*args))
    monkeypatch.setattr(generator, "assemble", lambda *_: "")

    def work(size):
        """The operations that the front end and the passes make, and the lines that LLVM gets, for all versions."""
        function, arguments = make(size)
        made.clear()
        lines = pt.kernel(function).inspect(*arguments, target="x86-64-v2").llvm.count("\n")
        return len(made) + lines

    make, size = growth.CASES[title]
    size = -(-size // 3)
    assert work(10 * size) <= growth.MOST * work(size)
