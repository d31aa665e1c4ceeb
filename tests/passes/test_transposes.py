"""The versions of a loop that transposes: smaller tiles, tiles that overlap, and staging."""

from dataclasses import replace

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu.targets import host
from tests.library.layouts import same_bits, values
from tests.passes.watching import verifying

F = np.float32


def transpose(x, y):
    for n, i, j in y:
        y[n, i, j] = x[n, j, i] + y.dtype.type(1)


def with_margins(shape, dtype, shift):
    """Some zeroed bytes, and an array among them."""
    memory = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 192, np.uint8)
    return memory, np.ndarray(shape, dtype, memory, 64 + shift)


@pytest.mark.parametrize("dtype", [F, np.uint8])
def test_every_size_of_tile(dtype):
    kernel, rng = pt.kernel(transpose), np.random.default_rng(0)
    with verifying():
        for rows, columns in (5, 5), (7, 40), (40, 7), (9, 15), (17, 33), (130, 67), (133, 260):
            x, (memory, y) = values(rng, (5, columns, rows), dtype), with_margins((5, rows, columns), dtype, 0)
            kernel(x, y)
            assert same_bits(y, x.transpose(0, 2, 1) + dtype(1))
            assert not memory[:64].any() and not memory[64 + y.nbytes :].any()


def test_shared_rows_of_any_length():
    @pt.kernel
    def swap(x, y):
        for i, j, k in y:
            y[i, j, k] = x[j, i, k]

    for length in 5, 8, 23, 127, 128, 300:
        x, y = values(np.random.default_rng(length), (6, 141, length)), np.zeros((141, 6, length), F)
        swap(x, y)
        assert same_bits(y, x.transpose(1, 0, 2))


def test_a_loop_that_updates_visits_no_cell_twice():
    @pt.kernel
    def add(x, y):
        for i, j in y:
            y[i, j] += x[j, i]

    x, y = values(np.random.default_rng(1), (37, 21)), np.ones((21, 37), F)
    add(x, y)
    assert same_bits(y, x.T + 1)


@pytest.mark.skipif(not host().is_x86, reason="only x86 has streaming stores")
class TestStaging:
    @pytest.fixture(autouse=True)
    def every_array_is_large(self, monkeypatch):
        monkeypatch.setitem(vars(host()), "machine", replace(host().machine, stream_from=0))

    @pytest.mark.parametrize(("first", "second"), [("f4", "f4"), ("f4", "f8"), ("u1", "u1")])
    def test_whole_lines_stream_at_every_alignment(self, first, second):
        kernel, size = pt.kernel(transpose), np.dtype(second).itemsize
        with verifying():
            for shape in (1, 128, 1024 // size), (1, 259, 2100 // size), (1, 130, 1030 // size):
                x = values(np.random.default_rng(1), (1, shape[2], shape[1]), first)
                for shift in range(0, 64, max(size, 3)):
                    memory, y = with_margins(shape, second, shift)
                    kernel(x, y)
                    assert same_bits(y, x.transpose(0, 2, 1) + y.dtype.type(1))
                    assert not memory[: 64 + shift].any() and not memory[64 + shift + y.nbytes :].any()
        assert "nontemporal" in kernel.inspect(x, y).llvm

    def test_part_of_a_field_with_an_origin(self):
        @pt.kernel
        def part(x, y, stop):
            for i, j in pt.grid(range(-3, 300), range(9, stop)):
                y[i, j] = x[j, i + 3]

        x, y = values(np.random.default_rng(2), (700, 303)), np.zeros((310, 600), F)
        part(x, pt.asfield(y, origin=(-5, 2)), 555)
        assert same_bits(y[2:305, 7:553], x[9:555].T)
        assert np.count_nonzero(y) == np.count_nonzero(x[9:555])
        with pytest.raises(IndexError, match="y"):
            part(x, pt.asfield(y, origin=(-5, 2)), 603)
