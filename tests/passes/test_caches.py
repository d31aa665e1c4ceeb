"""Loops that go against a field's order are blocked whatever their size, and stencils prefetch whatever their rank."""

import numpy as np
import pytest

import plait as pt

F = np.float32


def doubled(v):
    return 2 * v


def clipped(v):
    if v > 0.5:
        v = np.sqrt(v)
    return v


def heavy(v):
    return np.sin(np.exp(v)) + np.tanh(np.log(v + 1)) * np.cos(v) ** v


@pt.kernel
def transposed(f, x, y):
    for i, j in y:
        y[i, j] = f(x[j, i])


@pt.kernel
def straight(f, x, y):
    for i, j in y:
        y[i, j] = f(x[i, j])


@pytest.mark.parametrize("f", [doubled, np.exp, clipped, heavy])
def test_a_transposing_loop_is_blocked(f):
    for shape in (131, 150), (9, 300), (257, 17):
        x = np.random.default_rng(0).random(shape, F)
        got, expected = np.zeros((2, *shape[::-1]), F)
        transposed(f, x, got)
        straight(f, x.T.copy(), expected)
        np.testing.assert_array_equal(got, expected)
    assert "boxes of 128 x 128" in transposed.inspect(f, x, got, target="x86-64-v3").report


def test_a_function_of_some_size_is_still_transposed_in_registers():
    x = np.zeros((64, 64), F)
    assert "gather" not in transposed.inspect(np.exp, x, x.copy(), target="x86-64-v3").report


def test_a_batch_of_volumes_is_prefetched_like_one():
    @pt.kernel
    def sweep(x, y):
        for n, i, j, k in pt.grid(*(range(1, extent - 1) for extent in x.shape)):
            y[n, i, j, k] = x[n, i - 1, j, k] + x[n, i + 1, j, k]

    x = np.random.default_rng(0).random((4, 9, 40, 33), F)
    sweep(x, y := np.zeros_like(x))
    np.testing.assert_array_equal(y[1:-1, 1:-1, 1:-1, 1:-1], (x[:, :-2] + x[:, 2:])[1:-1, :, 1:-1, 1:-1])
    assert "prefetch" in sweep.inspect(x, y, target="x86-64-v3").asm
