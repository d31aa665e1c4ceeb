"""Trees that are large enough for the short cuts: summaries of tables, stale blocks, and releasing on all threads."""

import pickle

import numpy as np
import pytest

import plait as pt
from plait.storage.fieldtype import Header
from tests.passes.orders import threads


@pt.kernel
def mark(x, cells):
    for n in pt.grid(len(cells)):
        x[cells[n]] = 1


@pt.kernel
def census(x):
    count = total = 0
    for i, j in x:
        count += 1
        total += 3 * i + j
    return count, total


def assert_active(x, cells):
    cells = np.unique(cells, axis=0)
    np.testing.assert_array_equal(np.transpose(x.active()), cells)
    assert census(x) == (len(cells), (cells @ (3, 1)).sum())


@pytest.mark.parametrize(
    "tree", [pt.root.pointer("ij", 4096), pt.root.pointer("ij", 3).pointer("ij", (99, 101))], ids=["flat", "odd"]
)
def test_blocks_of_large_tables_are_listed_however_they_came(tree):
    x, rng = tree.place(np.int8), np.random.default_rng(0)
    for _ in range(2):
        first, second = rng.integers(0, x.shape, (2, 300, 2))
        first[:2] = (0, 0), np.subtract(x.shape, 1)
        mark(x, first)
        x[tuple(second.T)] = 1
        assert_active(x, np.concatenate([first, second]))
        assert_active(pickle.loads(pickle.dumps(x)), np.concatenate([first, second]))
        x.clear()
        assert census(x) == (0, 0)


@pytest.mark.parametrize("side", [16, 40])
def test_stale_blocks_come_back_with_the_background(side):
    x, y, z = pt.root.pointer("ij", 2000 // side).bitmasked("ij", side).place("i1", ("f8", 2), "f4", background=0)
    rng = np.random.default_rng(side)
    for refill in (mark, mark, lambda x, cells: x.__setitem__(tuple(cells.T), 1)):
        old, new = rng.integers(0, 2000, (2, 60_000, 2))
        x[tuple(old.T)], y[tuple(old.T)], z[tuple(old.T)] = 5, 6, 7
        x.deactivate(tuple(old[:100].T))
        x.clear()
        assert x._store.nodes.header[Header.STALE]
        with threads(3):
            refill(x, new)
        assert_active(x, new)
        assert x.to_numpy().sum() == len(x.active()[0])
        assert not y.to_numpy().any()
        assert not z.to_numpy().any()
        x.clear()


@pytest.mark.parametrize("in_pairs", [False, True])
def test_many_cells_are_released_and_their_empty_blocks_with_them(in_pairs):
    @pt.kernel
    def prune(x, in_pairs: pt.Const[bool]):
        for i, j in x:
            if x[i, j] < 0:
                x.deactivate((i, j))
                if in_pairs:
                    x.deactivate((i, j ^ 1))

    x = pt.root.pointer("ij", 5).pointer("ij", 8).bitmasked("ij", 8).place(np.int32, background=9)
    values = np.random.default_rng(0).integers(-1, 4, (256, 320))
    values[:100] = -1
    x[:256] = values
    x.activate((300, 300), level=1)
    with threads(4):
        prune(x, in_pairs)
    kept = np.repeat(values.reshape(256, -1, 2).min(axis=2) >= 0, 2, axis=1) if in_pairs else values >= 0
    assert_active(x, np.argwhere(kept))
    np.testing.assert_array_equal(x[:256], np.where(kept, values, 9))
    assert [x.is_active(p, level) for p, level in [((0, 0), 0), ((90, 0), 1), ((99, 0), 1), ((300, 300), 1)]] == [
        0,
        0,
        1,
        1,
    ]
    x[0, 0] = 1
    assert x[:8, :8].sum() == 1 + 63 * 9
