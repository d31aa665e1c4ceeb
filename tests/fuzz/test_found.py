"""Faults that the fuzzer has found, each with its right answer."""

import numpy as np
import pytest

import plait as pt

TREES = [pt.root.pointer("i", 2).pointer("i", 1).dense("i", 2), pt.root.pointer("i", 2).dense("i", 2)]


@pytest.mark.parametrize("tree", TREES, ids=str)
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_idle_lanes_with_wild_indices_stay_out_of_a_trees_tables(tree, dtype):
    @pt.kernel
    def exchange(where, source, target, out):
        for i in where:
            if 0 <= where[i] < 3:
                out[i] = source[where[i]]
                target[where[i]] = 7

    where = np.resize(np.array([-20, 1, np.iinfo(dtype).max, np.iinfo(dtype).min, 0, 39], dtype), 62)
    source, target = (tree.place(np.int16, shape=3) for _ in range(2))
    source[:] = 4, 5, 6
    out = np.zeros(62, np.int16)
    exchange(where, source, target, out)
    assert out.tolist() == np.resize([0, 5, 0, 0, 4, 0], 62).tolist()
    assert target.to_numpy().tolist() == [7, 7, 0]
    assert not target.is_active(2)


def test_a_copy_whose_source_is_contiguous_along_an_axis_of_one_cell():
    @pt.kernel
    def move(source, target):
        for i, j, k in pt.grid(1, 2, 32):
            target[i, j, k] = source[i, j, k]

    source = np.asfortranarray(np.arange(11 * 5 * 32.0).reshape(11, 5, 32))
    target = pt.field(pt.Layout((2, 2, 32), (2, 1, 4)), np.float64)
    move(source, target)
    np.testing.assert_array_equal(target.to_numpy(), [source[0, :2], np.zeros((2, 32))])


def test_a_single_private_copy_is_not_taken_for_its_field(monkeypatch):
    @pt.kernel
    def count(x):
        for i in pt.grid(44):
            x[i] += 1
            x[i % 43 + 2] += 2

    monkeypatch.setattr("plait.passes.core.tuning.Cpu.chunk_work", 16)
    monkeypatch.setenv("PLAIT_CACHE", "off")
    layout = pt.Layout(((8, 6),), ((6, 1),), offset=8, swizzle=pt.layout.Swizzle(3, 3, 3))
    x = pt.asfield(np.full(64, 5, np.float32), layout=layout, shape=45)
    count(x)
    cells = np.arange(44)
    assert x.to_numpy().tolist() == (5 + np.bincount(cells, minlength=45) + 2 * np.bincount(cells % 43 + 2)).tolist()


def test_stores_across_many_lists_are_little_code():
    @pt.kernel
    def fill(x, rows):
        for i in pt.grid(rows):
            for j in pt.grid(18):
                x[i, j] = i + j

    x = pt.root.pointer("i", 1).dense("i", 5).dynamic("j", 22).place(np.int64)
    assert fill.inspect(x, 3, target="x86-64-v3").llvm.count("\n") < 10_000
    fill(x, 3)
    np.testing.assert_array_equal(x[:3, :18], np.add.outer(range(3), range(18)))


def test_the_work_of_a_short_inner_sum_whose_bounds_are_the_same_in_every_iteration():
    @pt.kernel
    def count(x, n):
        total = 1
        for i in pt.grid(len(x)):
            for _ in pt.grid(range(n // 8, 3 + n // 8)):
                total += 1
            total += x[i] * np.float32(1)
        return total

    assert count(np.arange(181), 3) == 1 + 3 * 181 + 180 * 181 // 2
