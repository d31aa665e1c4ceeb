"""Nests like a product of matrices run in tiles of registers, and keep the order of each sum."""

import re

import numpy as np
import pytest

import plait as pt
from tests.passes.watching import compiled_versions


def ikj(a, b, c):
    for i in pt.prange(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def kij(a, b, c):
    for k in range(a.shape[1]):
        for i in range(a.shape[0]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += factor * b[k, j]


def ijk(a, b, c):
    for i, j in pt.grid(c.shape):
        total = c[i, j]
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


def in_order(a, b, c):
    for k in range(a.shape[1]):
        c = c + a[:, k, None] * b[k]
    return c


def operands(m, p, n, dtype=np.float64):
    rng = np.random.default_rng(m)
    return [(9 * rng.standard_normal(shape)).astype(dtype) for shape in ((m, p), (p, n), (m, n))]


@pytest.mark.parametrize(("function", "dtype"), [(ikj, np.float64), (kij, np.float32), (ijk, np.int32)])
def test_each_order_of_the_loops_is_tiled_with_the_same_bits(function, dtype):
    kernel = pt.kernel(function)
    with compiled_versions() as versions:
        for sizes in (37, 50, 71), (600, 9, 33), (13, 2500, 64), (5, 6, 7):
            a, b, c = operands(*sizes, dtype)
            expected = in_order(a, b, c)
            kernel(a, b, c)
            np.testing.assert_array_equal(c, expected)
    assert versions


def test_a_triangle_with_a_loop_before_it_is_tiled_and_leaves_the_rest_alone():
    @pt.kernel
    def syrk(a, c):
        for i in range(len(a)):
            for j in range(i + 1):
                c[i, j] *= 0.5
            for k in range(a.shape[1]):
                for j in range(i + 1):
                    c[i, j] += a[i, k] * a[j, k]

    a, _, c = operands(90, 40, 90)
    expected = np.where(np.tri(90, dtype=bool), in_order(a, a.T, 0.5 * c), c)
    with compiled_versions() as versions:
        syrk(a, c)
    assert versions
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("target", "register", "totals"), [("x86-64-v3", "ymm", 12), ("x86-64-v4", "zmm", 24)])
def test_the_totals_of_a_tile_stay_in_registers(target, register, totals):
    listing = pt.kernel(ikj).inspect(*operands(9, 9, 9), target=target)
    loops = (block.partition("\tjne")[0] for block in re.split(r"\n\.LBB\w+:", listing.asm))
    tile = max(loops, key=lambda block: block.count("vmulpd"))
    assert len(re.findall(rf"vaddpd.*%{register}", tile)) == totals and not re.search(rf"{register}\d+, .*\(%rsp", tile)
    assert "totals stay in registers" in listing.report


def test_a_result_that_is_also_an_operand_gets_pythons_answer():
    got, expected = (0.01 * operands(40, 40, 40)[0] for _ in range(2))
    pt.kernel(kij)(got, got.T.copy(), got)
    kij(expected, expected.T.copy(), expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("short", [1, 2])
def test_an_index_beyond_an_array_still_fails(short):
    arrays = operands(50, 50, 50)
    arrays[short] = arrays[short][:-1]
    with pytest.raises(IndexError, match="49"):
        pt.kernel(ikj)(*arrays)


def test_the_report_says_why_a_nest_is_not_tiled():
    @pt.kernel
    def chained(a, b, c):
        for i in range(1, len(c)):
            for j in range(len(c)):
                total = c[i - 1, j]
                for k in range(len(b)):
                    total += a[i, k] * b[k, j]
                c[i, j] = total

    assert "one total may depend on another" in chained.inspect(*operands(9, 9, 9)).report
