"""Tiles that are moved against their field's order, or rearranged, in kernels of a user's own."""

import numpy as np
import pytest

import plait as pt
from plait import vector
from tests.library.layouts import same_bits, values


@pt.kernel
def permute(x, y, shape: pt.Const[tuple], order: pt.Const[tuple]):
    for n in pt.grid(len(x)):
        vector.store(y, (n, 0, 0, 0), vector.transpose(vector.load(x, (n, 0, 0, 0), shape, fill=1), order))


@pytest.mark.parametrize("seed", range(12))
def test_tiles_of_any_order(seed):
    rng = np.random.default_rng(seed)
    shape = [(2, 8, 8), (4, 4, 8), (16, 1, 16), (1, 32, 3), (5, 2, 7), (8, 4, 2)][seed % 6]
    dtype, order = ["u1", "i2", "f4", "f8"][seed % 4], tuple(rng.permutation(3).tolist())
    x = values(rng, (5, *shape), dtype)
    expected = x.transpose(0, *np.add(order, 1))
    y = np.zeros(expected.shape, dtype, order=rng.choice(["C", "F"]))
    permute(np.asarray(x, order=rng.choice(["C", "F"])), y, shape, order)
    assert same_bits(y, expected)


def test_an_empty_serial_loop_needs_no_room_but_any_other_does():
    @pt.kernel
    def windows(x, y, first, stop):
        for i in pt.grid(len(y)):
            total = np.float32(0)
            for k in range(first, stop):
                total += x[i + k]
            y[i] = total

    x, y = np.arange(40, dtype=np.float32), np.ones(33, np.float32)
    for first, stop in (10**9, 10**9), (0, 8), (5, -5):
        windows(x, y, first, stop)
        assert y.tolist() == [sum(x[i + k] for k in range(first, stop)) for i in range(33)]
    for first, stop in (10**9, 10**9 + 1), (0, 9), (-1, 0):
        with pytest.raises(IndexError):
            windows(x, y, first, stop)
