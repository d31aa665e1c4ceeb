"""What compiled code does to whole bitmasked trees, and to their tiles, against dense arrays."""

import pickle
from itertools import product

import numpy as np
import pytest

import plait as pt
from plait.storage.tiles import Tiles, plant

TREES = {
    "cubes": (pt.root.pointer("ijk", 2).pointer("ijk", 2).bitmasked("ijk", 8), None, "error"),
    "wrapped": (pt.root.pointer("ij", (3, 1)).bitmasked("ji", (5, 3)), None, "wrap"),
    "trimmed": (pt.root.pointer("ij", 4).dense("ij", 3).bitmasked("ij", (2, 4)), (17, 37), "constant"),
    "wrapped within a block": (pt.root.pointer("i", 9).bitmasked("i", 16), (101,), "wrap"),
}


def dilated(flags, cells, wraps):
    padded, spans = np.pad(flags, cells, "wrap" if wraps else "constant"), [range(2 * cells + 1)] * flags.ndim
    return np.any(
        [padded[tuple(slice(k, k + n) for k, n in zip(at, flags.shape, strict=True))] for at in product(*spans)], 0
    )


@pt.kernel
def grow(x, cells):
    x.dilate(cells)
    count = 0
    for _ in x:
        count += 1
    return count


@pytest.mark.parametrize(("tree", "shape", "boundary"), TREES.values(), ids=TREES)
def test_compiled_dilation_and_listing_match_a_dense_array(tree, shape, boundary):
    x = tree.place(np.float32, shape=shape, boundary=boundary, origin=-3, background=2)
    flags = np.random.default_rng(0).random(x.shape) < 4 / np.prod(x.shape)
    flags.flat[[0, -1]] = True
    x[tuple(at - 3 for at in flags.nonzero())] = 1
    x._nodes.cells_visited = 2**30
    for cells in (0, 1, 3):
        flags = dilated(flags, cells, boundary == "wrap")
        assert grow(x, cells) == flags.sum()
        np.testing.assert_array_equal(np.add(x.active(), 3), flags.nonzero())
    assert {*x[x.active()].tolist()} == {1, 2}


@pytest.mark.parametrize(
    "tree", [pt.root.pointer("i", 8).bitmasked("i", 4), pt.root.pointer("i", 8).dense("i", 4), pt.root.dense("i", 32)]
)
def test_a_kernel_fills_clears_and_dilates_as_python_does(target, tree):
    def cycle(x, y, steps):
        for step in range(steps):
            x.clear()
            x[9 * step] = 1
            x.dilate(step)
            y.fill((step, 1))

    ours, theirs = (tree.place(np.int32, (np.float32, 2), background=7) for _ in range(2))
    pt.kernel(cycle)(*ours, 3)
    cycle(*theirs, 3)
    np.testing.assert_equal(
        [(each.to_numpy(), each.active()) for each in ours], [(each.to_numpy(), each.active()) for each in theirs]
    )


def test_blocks_are_the_nodes_of_the_last_level():
    x = pt.root.pointer("ij", 4).dense("ij", (2, 1)).bitmasked("ij", 4).place(np.int8, origin=(-8, 0), shape=(28, 16))
    x[19, 1] = x[-7, 9] = 1
    assert x.blocks().tolist() == [[-8, 8], [-4, 8], [16, 0]]
    assert pt.field(pt.root.dense("ij", (1, 2)).dense("ij", 3)).blocks().tolist() == [[0, 0], [0, 3]]


def tiled():
    """An inactive and an active tile at each of two depths, and the same as dense arrays."""
    x = pt.root.pointer("ij", 4).pointer("ij", 2).bitmasked("ij", 8).place(np.float32, shape=32, boundary="constant")
    groups = (1, [[0, 0], [16, 16]], [-1, 2]), (2, [[0, 16], [8, 24]], [-3, 4])
    plant(x._nodes, [Tiles(depth, np.array(at), np.array([False, True]), [np.float32(v)]) for depth, at, v in groups])
    values = np.zeros((32, 32), np.float32)
    values[:16, :16], values[16:, 16:], values[:8, 16:24], values[8:16, 24:] = -1, 2, -3, 4
    return x, values, values > 0


def agree(x, values, flags):
    np.testing.assert_array_equal(x.to_numpy(), values)
    np.testing.assert_array_equal(x.is_active(tuple(np.indices(x.shape))), flags)


@pt.kernel
def poke(x, cells):
    for n in pt.prange(len(cells)):
        x[cells[n, 0], cells[n, 1]] += 10


@pt.kernel
def prune(x):
    for p in x:
        x[p] += 1
        if x[p] > 9:
            x.deactivate(p)


@pytest.mark.parametrize("in_kernel", [True, False])
def test_a_tile_gets_a_block_when_it_is_written_and_keeps_its_values(in_kernel):
    (x, values, flags), cells = tiled(), np.array([[3, 4], [20, 30], [1, 17], [9, 25], [30, 2]])
    agree(x, values, flags)
    assert (x.is_active((3, 4), 0), x.is_active((20, 30), 1), x._nodes.blocks()[0].size) == (False, True, 0)
    at = tuple(cells.T)
    poke(x, cells) if in_kernel else x.__setitem__(at, x[at] + 10)
    values[at], flags[at] = values[at] + 10, True
    x = pickle.loads(pickle.dumps(x))
    agree(x, values, flags)
    assert x._nodes.blocks()[0].size == 5

    prune(x)
    values += flags
    doomed = values > 9
    values[doomed], flags[doomed] = 0, False
    agree(x, values, flags)
    grow(x, 1) if in_kernel else x.dilate()
    agree(x, values, dilated(flags, 1, False))
    x.clear()
    x[3, 4] = 1
    assert (x.to_numpy().sum(), grow(x, 1)) == (1, 9)
