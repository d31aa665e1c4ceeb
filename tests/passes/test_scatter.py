"""Scatters lose no update, and have the same bits on any number of threads. So do the gathers that match them."""

import re

import numpy as np
import pytest

import plait as pt
from benchmarks import mpm
from plait.layout import Swizzle, composition
from tests.passes.orders import assert_same_bits, even_odd, spread, threads

F = np.float32


def whole_numbers(shape, dtype=F, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def places(count, extent, dtype=np.int32):
    return np.random.default_rng(count).integers(0, extent, (count, 2)).astype(dtype)


@pt.kernel
def add_at(index, values, target):
    for i in pt.grid(len(index)):
        target[index[i]] += values[i]


@pt.kernel
def splat(index, values, target):
    for i in pt.grid(len(index)):
        if index[i, 0] != 7:
            for a, b in np.ndindex(2, 3):
                target[index[i] + (a - 1, b - 1)] += values[i] * (1 + a + 2 * b)


def splatted(index, values, shape):
    target, kept = np.zeros(shape, values.dtype), index[:, 0] != 7
    for a, b in np.ndindex(2, 3):
        at = (index[kept] + (a - 1, b - 1)) % shape[:2]
        np.add.at(target, tuple(at.T), values[kept] * (1 + a + 2 * b))
    return target


TARGETS = {
    "array": lambda: pt.asfield(np.zeros((40, 40), F)),
    "backwards, with gaps": lambda: pt.asfield(np.zeros((40, 120), F)[::-1, ::-3].T),
    "cells": lambda: pt.field((40, 40), (np.float64, 3)),
    "tiles": lambda: pt.field(pt.root.dense("ij", 5).dense("ij", 8), (np.int16, 2)),
    "swizzled": lambda: pt.field(composition(Swizzle(2, 2, 3), pt.layout.row_major((64, 64)))),
    "blocks": lambda: pt.field(pt.root.pointer("ij", 12).dense("ij", 4), (F, 2)),
    "too many blocks to copy": lambda: pt.field(pt.root.pointer("ij", 250).dense("ij", 6)),
}


@pytest.mark.parametrize("make", TARGETS.values(), ids=TARGETS)
def test_no_update_is_lost(make):
    for count in (13, 30_001):
        target, index = make(), places(count, 38) + 1
        values = whole_numbers((count, *target.cell), target.dtype)
        with threads(3):
            splat(index, values, target)
        np.testing.assert_array_equal(target.to_numpy(), splatted(index, values, target.shape + target.cell))


@pytest.mark.parametrize("name", ["array", "blocks", "too many blocks to copy"])
def test_floats_have_the_same_bits_on_any_thread_count(name):
    results = []
    for count in (1, 2, 3, 7):
        target = TARGETS[name]()
        with threads(count):
            splat(places(30_001, 38) + 1, spread((30_001, *target.cell)), target)
        results.append(target[:40, :40].tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("layout", [(3000, 3000), pt.root.pointer("ij", 500).dense("ij", 6)], ids=["dense", "sparse"])
def test_a_large_target_gets_its_updates_in_order(layout):
    index, values, expected = places(30_001, 60) * 50, spread(30_001), np.zeros((3000, 3000), F)
    np.add.at(expected, tuple(index.T), values)
    for count in (1, 2, 5):
        target = pt.field(layout)
        with threads(count):
            add_at(index, values, target)
        assert_same_bits(target[::50, ::50], expected[::50, ::50])
    index[99] = -1
    with threads(4), pytest.raises(IndexError, match=r"target\[-1, -1\]"):
        add_at(index, values, target)


def test_updates_of_zero_activate_their_blocks_and_no_others():
    target, index = pt.field(pt.root.pointer("ij", 12).dense("ij", 4), background=-0.0), places(50_000, 9)
    add_at(index, np.full(50_000, -0.0, F), target)
    assert [len(set(axis)) for axis in target.active()] == [12, 12]
    assert np.signbit(target.to_numpy()).all()


def test_a_bitmasked_target_gets_exactly_the_cells_that_are_named():
    target, index = pt.field(pt.root.pointer("ij", 12).bitmasked("ij", 4)), places(50_000, 16) * 3
    with threads(3):
        add_at(index, np.ones(50_000, F), target)
    cells, counts = np.unique(index, axis=0, return_counts=True)
    np.testing.assert_array_equal(np.transpose(target.active()), cells)
    np.testing.assert_array_equal(target[target.active()], counts)


def test_wrapping():
    target, index, values = pt.field((40, 40), boundary="wrap"), places(30_001, 41), whole_numbers(30_001)
    with threads(2):
        splat(index, values, target)
    np.testing.assert_array_equal(target.to_numpy(), splatted(index, values, (40, 40)))


@pytest.mark.parametrize(("bad", "text"), [((0, 5), "-1, 4"), ((5, 39), "4, 40"), ((2**31 - 1, 5), "2147483646, 4")])
def test_a_neighbour_outside_is_an_error(bad, text):
    index = places(30_001, 38) + 1
    index[20_000] = bad
    with threads(3), pytest.raises(IndexError, match=re.escape(f"target[{text}]")):
        splat(index, whole_numbers(30_001), TARGETS["array"]())


def test_histograms_and_bits():
    @pt.kernel
    def survey(x, counts, bits, seen):
        for i in x:
            counts[x[i]] += 1
            bits[x[i] % 7] ^= i
            seen[x[i] // 2] |= True

    x = np.random.default_rng(0).integers(0, 200, 200_003, np.uint8)
    counts, bits, seen, expected = np.ones(256, np.int32), np.zeros(7, int), np.zeros(128, bool), np.zeros(7, int)
    np.bitwise_xor.at(expected, x % 7, np.arange(len(x)))
    with threads(5):
        survey(x, counts, bits, seen)
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=256) + 1)
    np.testing.assert_array_equal(bits, expected)
    np.testing.assert_array_equal(seen, np.arange(128) < 100)
    assert "lock" not in survey.inspect(x, counts, bits, seen).asm


@pytest.mark.parametrize("shape", [(301, 203), (20_001, 3)])
def test_an_index_that_is_part_of_the_loops(shape):
    @pt.kernel
    def margins(a, rows, columns, pairs, everything):
        for i, j in a:
            rows[i] += a[i, j]
        for i, j in a:
            columns[j] -= a[i, j]
            pairs[i // 2] += a[i, j]
            everything[()] += a[i, j]

    def run(a, count):
        outs = [np.zeros(extent, F) for extent in (shape[0], shape[1], shape[0] // 2 + 1, ())]
        with threads(count):
            margins(a, *outs)
        return outs

    a = whole_numbers(shape)
    rows = a.sum(axis=1)
    expected = rows, -a.sum(axis=0), np.add.reduceat(rows, range(0, len(rows), 2)), a.sum()
    for got, wanted in zip(run(a, 3), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    for one, many in zip(run(spread(shape), 1), run(spread(shape), 7), strict=True):
        assert_same_bits(one, many)


def test_row_sums_by_scatter_follow_the_input():
    @pt.kernel
    def rows(a, y):
        for i, j in a:
            y[i] += a[i, j]

    report = rows.inspect(np.ones((50, 50), F), np.ones(50, F)).report
    assert "read a[i, j]: contiguous" in report
    assert "each thread has its own cells" in report


def test_from_a_sparse_loop_beside_a_reduction():
    @pt.kernel
    def project(x, target):
        s = 0
        for i, j in x:
            target[(i + j) % 5] += x[i, j]
            s += x[i, j] / 3
        return s

    x, target = pt.field(pt.root.pointer("ij", 40).dense("ij", 8)), np.zeros(5, F)
    x[8:304, 16:280] = whole_numbers((296, 264))
    with threads(3):
        got = project(x, target)
    assert_same_bits(got, even_odd(x.to_numpy() / 3))
    diagonals = np.add.outer(range(320), range(320)) % 5
    np.testing.assert_array_equal(target, np.bincount(diagonals.ravel(), x.to_numpy().ravel()))


def test_into_the_loops_own_tree():
    @pt.kernel
    def halve(x, y):
        for i, j in x:
            y[i // 2, j // 2] += x[i, j]

    x, y = pt.root.pointer("ij", 40).dense("ij", 8).place(F, F)
    x[160:320, 160:320] = whole_numbers((160, 160))
    with threads(3):
        halve(x, y)
    np.testing.assert_array_equal(y[:160, :160], x.to_numpy().reshape(160, 2, 160, 2).sum(axis=(1, 3)))


def test_overlapping_arguments():
    @pt.kernel
    def thrice(index, first, second, own):
        for i in index:
            first[index[i]] += 1
            second[index[i]] += 2
            own[i] += 4

    index = places(50_000, 999)[:, 0].copy()
    for own in (np.zeros(50_000, F), None):
        memory, expected = np.zeros(50_000, F), np.full(50_000, 4.0 * (own is None))
        expected[:1000] += np.convolve(np.bincount(index, minlength=999), (1, 2))
        with threads(4):
            thrice(index, memory[:999], memory[1:1000], memory.view() if own is None else own)
        np.testing.assert_array_equal(memory, expected)


def test_reading_the_target_is_explained(program):
    module = program("@pt.kernel\ndef k(q, x):\n    for i in q:\n        x[q[i]] += x[0]")
    with pytest.raises(pt.CompileError, match=r"(?s)cannot read `x`.*scatters into `x`.*pt\.atomic_add"):
        module.k(np.zeros(9, int), np.ones(9, F))


def test_atomics():
    @pt.kernel
    def claim(x, counter, tickets, ends, owner, wins):
        for i in x:
            tickets[i] = pt.atomic_add(counter, 0, 1)
            pt.atomic_min(ends, 0, x[i])
            pt.atomic_max(ends, 1, x[i])
            wins[i] = pt.atomic_cas(owner, i % 10, -1, i) == -1

    x = spread(20_003)
    tickets, ends, owner, wins = np.empty(len(x), int), np.zeros(2, F), np.full(10, -1), np.empty(len(x), bool)
    with threads(4):
        claim(x, np.zeros(1, int), tickets, ends, owner, wins)
    np.testing.assert_array_equal(np.sort(tickets), np.arange(len(x)))
    np.testing.assert_array_equal(ends, (x.min(), x.max()))
    np.testing.assert_array_equal(np.flatnonzero(wins), np.sort(owner))


@pytest.mark.parametrize(("boundary", "padding"), [("clamp", "edge"), ("constant", "constant")])
@pytest.mark.parametrize("dtype", [np.uint8, F])
def test_gathered_neighbours(boundary, padding, dtype):
    @pt.kernel
    def patches(index, image, out):
        for i in pt.grid(len(index)):
            if i % 5:
                for a, b in np.ndindex(2, 2):
                    out[i, a, b] = image[index[i] + (a, b)]

    image, index = whole_numbers((200, 200, 3), dtype), places(1001, 201, np.int64) - 1
    out, padded = np.zeros((1001, 2, 2, 3), dtype), np.pad(image, ((1, 1), (1, 1), (0, 0)), padding)
    patches(index, pt.asfield(image, cell=1, boundary=boundary), out)
    expected = np.array([padded[i + 1 : i + 3, j + 1 : j + 3] * bool(n % 5) for n, (i, j) in enumerate(index)])
    np.testing.assert_array_equal(out, expected)


def test_two_hundred_steps_of_mpm_have_the_same_bits():
    def run(count, steps):
        state, grid = mpm.start(20_000), (np.zeros((mpm.N, mpm.N, 2), F), np.zeros((mpm.N, mpm.N), F))
        with threads(count):
            for _ in range(steps):
                mpm.advance(*state, *grid)
        return state, grid

    state, grid = run(2, 1)
    for got, expected in zip(state, mpm.reference(mpm.start(20_000)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())
    report = mpm.advance.inspect(*state, *grid).report
    assert "18 neighbours at a time" in report
    assert "32 bytes for 27 updates" in report  # position, velocity and the affine matrix
    assert len({b"".join(array.tobytes() for array in run(count, 200)[0]) for count in (1, 2, 3)}) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 4])
def test_floats_that_are_added_to_one_cell_each_see_a_total_of_their_own(dtype, count):
    @pt.kernel
    def count_up(x, total, seen):
        for i in x:
            if x[i]:
                seen[i] = pt.atomic_add(total, 0, x[i])

    x = (np.random.default_rng(0).random(3001 if dtype is np.float16 else 300_001) < 0.6).astype(dtype)
    total, seen = np.zeros(1, dtype), np.full_like(x, -1)
    with threads(count):
        count_up(x, total, seen)
    assert total[0] == np.count_nonzero(x)
    np.testing.assert_array_equal(np.sort(seen[x > 0]), np.arange(np.count_nonzero(x)))
