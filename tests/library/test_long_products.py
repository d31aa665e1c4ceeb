"""The order of long products, which is the same in kernels, in the library and on a GPU.

The operands are whole numbers of 15 bits. So float64 holds their products and sums exactly, and the references round
to float32 just where the definition does.
"""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import plait as pt
from plait.algorithms.blocking import tiling_of
from plait.frontend.limits import VECTOR_ELEMENTS
from plait.library import matvec
from plait.runtime.targets import registers
from tests.library.layouts import holding, same_bits, tiles, values
from tests.passes.orders import even_odd, threads

F = np.float32


def whole(*shape):
    return np.random.default_rng(shape).integers(-(2**15), 2**15, shape).astype(F)


def by_chains(a, b):
    """Of matrices, or batches of them."""
    total = F(0)
    for first in range(0, a.shape[-1], 1024):
        chain = F(0)
        for k in range(first, min(first + 1024, a.shape[-1])):
            chain = (a[..., k, None].astype(np.float64) * b[..., None, k, :] + chain).astype(F)
        total = total + chain
    return total


def by_rows(matrix, weights):
    if len(weights) <= 16:
        return by_chains(matrix, weights[:, None])[..., 0]
    return even_odd(matrix * weights, [matrix.ndim - 1])


def test_the_references_tell_the_orders_apart():
    a, b = whole(40, 2049), whole(2049)
    assert not same_bits(by_rows(a, b), by_chains(a, b[:, None])[:, 0])
    assert not same_bits(by_rows(a[:, :17], b[:17]), by_chains(a[:, :17], b[:17, None])[:, 0])


def test_a_dot_product_of_ones_does_not_stall():
    ones = np.broadcast_to(F(1), 2**25)
    assert pt.matmul(ones, ones) == 2**25
    assert pt.matmul(ones[None], ones[:, None]) == 2**25


@pytest.mark.parametrize("rows", [3, 13, 150])
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_times_a_vector(rows, order):
    for depth in 16, 17, 31, 32, 33, 1023, 1024, 1025, 2049, 7001:
        matrix, weights = np.asarray(whole(rows, depth), order=order), whole(depth)
        for count in 1, 3:
            with threads(count):
                assert same_bits(pt.matmul(matrix, weights), by_rows(matrix, weights)), (depth, count)


def test_dot_products():
    for depth in 16, 17, 1025, 100_003:
        a, b = whole(2, depth)
        with threads(3):
            assert same_bits(pt.matmul(a, b), by_rows(a[None], b)[0])


def test_a_vector_times_batches_and_fields():
    matrices, weights = whole(5, 37, 1100), whole(1100)
    expected, columns = by_rows(matrices, weights), np.ascontiguousarray(matrices.mT)
    assert same_bits(pt.matmul(weights, columns), expected)
    assert same_bits(pt.matmul(matrices[:, :3], weights), expected[:, :3])
    out = pt.field(pt.root.dense("i", 5).dense("i", 8), np.float64, shape=37)
    pt.matmul(weights, holding(tiles((1100, 37), (8, 8)), columns[0]), out)
    assert same_bits(out.to_numpy(), expected[0].astype(np.float64))


def test_more_results_than_one_sweep_takes():
    matrix, weights = whole(43, 8211).T, whole(43)
    with threads(2):
        assert same_bits(pt.matmul(matrix, weights), by_rows(matrix, weights))


@pytest.mark.parametrize("dtype", [np.float64, bfloat16, np.int8])
def test_other_dtypes_times_a_vector(dtype):
    rng = np.random.default_rng(0)
    matrix, weights = values(rng, (21, 9001), dtype), values(rng, 9001, dtype)
    wide = F if dtype is bfloat16 else dtype
    for count in 1, 2:
        with threads(count):
            assert same_bits(
                pt.matmul(matrix, weights), by_rows(matrix.astype(wide), weights.astype(wide)).astype(dtype)
            )


@pytest.mark.parametrize(("dtype", "lanes"), [(F, 4), (F, 16), (np.float64, 2), (np.float64, 8)])
def test_the_tiles_of_other_instruction_sets(dtype, lanes):
    matrix, weights = values(np.random.default_rng(0), (37, 301), dtype), whole(301).astype(dtype)
    matvec.by_trees(
        tiling_of(matrix.dtype, registers())._replace(lanes=lanes), False, matrix, weights, out := np.empty(37, dtype)
    )
    assert same_bits(out, by_rows(matrix, weights))


def test_a_sum_of_negative_zeros_starts_from_plus_zero():
    for shape in (32,), (9, 32):
        assert not np.signbit(pt.matmul(np.full(shape, -1, F), np.zeros(32, F))).any()


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(2, 3), (13, 19), (53, 70), (37, 1), (1, 37), (1, 1100)],
    ids=["elements", "tiles", "blocks", "column", "row", "sweeps"],
)
def test_matrices_are_sums_of_chains(rows, columns):
    for depth in 1024, 1025, 1537, 2048, 2049, 3100:
        a, b = whole(rows, depth), whole(depth, columns)
        with threads(1 + depth % 3):
            assert same_bits(pt.matmul(a, b), by_chains(a, b)), depth


def test_batches_of_long_matrices():
    a, b = whole(5, 9, 2100), whole(2100, 70)
    with threads(3):
        assert same_bits(pt.matmul(a, b), by_chains(a, b))


def convolved(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[1:], (1, 2, 3))[:, :, :, 0]
    return by_chains(windows.reshape(*windows.shape[:3], -1), w.reshape(len(w), -1).T)


@pytest.mark.parametrize("w", [(7, 2, 2, 256), (7, 5, 5, 41), (7, 3, 3, 250), (2, 27, 27, 3)])
def test_convolutions_are_sums_of_chains(w):
    x, w = whole(2, w[1] + 4, w[2] + 5, w[3]), whole(*w)
    assert same_bits(pt.conv(x, w), convolved(x, w))


@pytest.mark.parametrize("depth", [16, 17, 45])
def test_in_kernels(target, depth):
    @pt.kernel
    def products(a, v):
        a, v = a[:, :], v[:]
        return a @ v, v @ a.T, np.dot(a[0], v), a @ v[:, None]

    a, v = whole(5, depth), whole(depth)
    expected = by_rows(a, v)
    assert all(map(same_bits, products(a, v), (expected, expected, expected[0], by_chains(a, v[:, None]))))


def test_a_kernels_vectors_fit_one_chain():
    """If they grow, `prelude.linalg` must cut its chains too."""
    assert VECTOR_ELEMENTS <= 1024
