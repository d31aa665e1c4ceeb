"""Tiles, gathers and scatters from Python, on each kind of layout."""

from itertools import product

import numpy as np
import pytest

import plait as pt
from plait import vector
from tests.vector.support import assert_same

pytestmark = pytest.mark.filterwarnings("error")

DATA = np.arange(1, 71, dtype=np.float32).reshape(7, 10)
ORIGIN = (-2, 3)
CORNERS = list(product([-4, -2, 1, 3, 9], [0, 3, 6, 11]))
LAYOUTS = {
    "rows": (7, 10),
    "columns": pt.Layout((7, 10)),
    "tiles": pt.root.dense("ij", 3).dense("ij", 4),
    "sparse": pt.root.pointer("ij", 3).dense("ij", (3, 4)),
}


def filled(layout, **options):
    x = pt.field(LAYOUTS[layout], shape=DATA.shape, origin=ORIGIN, **options)
    x[...] = DATA
    return x


def window(at):
    """The place of a 3 x 4 tile in the data once that is padded by 10."""
    return tuple(slice(10 + a - low, 10 + a - low + size) for a, low, size in zip(at, ORIGIN, (3, 4), strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("boundary", "mode"), [("constant", "constant"), ("clamp", "edge"), ("wrap", "wrap")])
def test_load_gives_fill_or_follows_the_boundary(layout, boundary, mode):
    x = filled(layout, boundary=boundary)
    for at in CORNERS:
        assert_same(vector.load(x, at, (3, 4)), np.pad(DATA, 10, mode)[window(at)])
        assert_same(vector.load(x, at, (3, 4), fill=-1), np.pad(DATA, 10, constant_values=-1)[window(at)])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("boundary", ["error", "wrap"])
def test_store_leaves_out_what_is_outside_or_masked(layout, boundary):
    tile = -np.arange(12).reshape(3, 4)
    mask = tile % 3 != 0
    for at in CORNERS:
        x, expected = filled(layout, boundary=boundary), np.pad(DATA, 10)
        expected[window(at)][mask] = tile[mask]
        vector.store(x, at, tile, mask=mask)
        assert_same(x.to_numpy(), expected[10:-10, 10:-10])


def test_a_masked_lane_is_not_read():
    assert_same(vector.load(DATA, (0, 8), 4, mask=[True, True, False, False]), np.array([9, 10, 0, 0], np.float32))
    assert_same(vector.gather(DATA, (1, 2), [-1, 99], [True, False], 7), np.array([12, 7], np.float32))


def test_the_axes_of_a_cell_come_last():
    data = np.arange(24).reshape(4, 2, 3)
    x = pt.asfield(data.copy(), cell=1)
    assert_same(vector.load(x, (2, 0), (3, 2), fill=[-1, -2, -3]), np.array([*data[2:], [[-1, -2, -3]] * 2]))
    vector.store(x, pt.Tensor4DCoord(1, 0, 0, 0)[:2], data[3], mask=[False, True])
    data[1, 1] = data[3, 1]
    assert_same(x.to_numpy(), data)


def test_the_last_of_equal_indices_wins():
    x = np.zeros(3, np.int8)
    vector.scatter(x, 0, [1, 1, 2], True, [5, 6, 7])
    assert x.tolist() == [0, 6, 7]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vector.load(DATA, (0, 8), 4), IndexError, "10"),
        (lambda: vector.load(DATA, 0, 4), IndexError, "takes 2 coordinates, not 1"),
        (lambda: vector.load(DATA, (0, 0), (1, 1, 1)), ValueError, "more axes"),
        (lambda: vector.load(DATA, (0, 0), 2, mask=[1, 0]), TypeError, "takes bools"),
        (lambda: vector.load(DATA, (0, 0), 2, fill=[1, 2, 3]), ValueError, "fill has shape"),
        (lambda: vector.store(np.zeros(2, int), 0, [0.5]), TypeError, "convert it with astype"),
        (lambda: vector.store(np.broadcast_to(0, 2), 0, [1]), ValueError, "read-only"),
        (lambda: vector.scatter(np.zeros(2), 0, [2], True, 1), IndexError, "2"),
        (lambda: vector.compressstore(np.zeros(2), 1, [True, False, True], 1), IndexError, "2"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
