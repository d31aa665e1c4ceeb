"""Stencils on every kind of layout: NumPy's bits, from packed arithmetic and without a gather."""

import re

import numpy as np
import pytest

import plait as pt
from plait.layout import Swizzle, composition

F = np.float32
PADDING = {"constant": "constant", "clamp": "edge", "wrap": "wrap"}
LAYOUTS = {
    "array": ((21, 22, 23), None),
    "tiles": (pt.root.dense("ijk", 3).dense("ijk", 8), None),
    "small trimmed tiles": (pt.root.dense("ijk", 5).dense("ijk", 4), (19, 20, 18)),
    "blocks": (pt.root.pointer("ijk", 3).dense("ijk", 8), None),
    "odd blocks": (pt.root.pointer("ijk", 2).pointer("kji", 2).dense("ijk", (3, 5, 6)), (11, 19, 22)),
}


@pt.kernel
def smooth(x, y):
    for i, j, k in x:
        y[i, j, k] = (
            x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k] + x[i, j, k - 1] + x[i, j, k + 1]
        ) / 6


def smoothed(a, boundary):
    p, c = np.pad(a, 1, PADDING[boundary]), slice(1, -1)
    return (p[:-2, c, c] + p[2:, c, c] + p[c, :-2, c] + p[c, 2:, c] + p[c, c, :-2] + p[c, c, 2:]) / 6


def pair(name, boundary="constant"):
    layout, shape = LAYOUTS[name]
    x, y = (pt.field(layout, F, shape=shape, boundary=boundary, origin=(-3, 0, 5)) for _ in range(2))
    x[...] = np.random.default_rng(0).random(x.shape, F)
    return x, y


def accesses(report):
    """The report's verdict on each access."""
    return dict(re.findall(r"^    (?:read|write) (.*): (\w+)", report, re.MULTILINE))


@pytest.mark.parametrize("boundary", PADDING)
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_stencil_has_the_bits_of_numpy(name, boundary):
    x, y = pair(name, boundary)
    smooth(x, y)
    np.testing.assert_array_equal(y.to_numpy(), smoothed(x.to_numpy(), boundary))


@pytest.mark.parametrize("name", ["array", "tiles", "blocks"])
def test_a_stencil_is_packed_arithmetic_without_a_gather(name):
    listing = smooth.inspect(*pair(name), target="x86-64-v3")
    assert re.search(r"vaddps.*%ymm", listing.asm)
    assert not re.search(r"gather|v(add|div)ss|vinsertps", listing.asm)
    verdicts = accesses(listing.report)
    along = "contiguous" if name == "array" else "shuffle"
    assert [verdicts[f"x[i, j, k {sign} 1]"] for sign in "+-"] == [along, along]
    assert verdicts["x[i - 1, j, k]"] == verdicts["x[i, j + 1, k]"] == "contiguous"


def test_a_shift_known_only_at_run_time_is_no_gather_in_tiles():
    @pt.kernel
    def shift(x, y, d):
        for i, j, k in x:
            y[i, j, k] = x[i, j, k + d]

    for name in ("tiles", "blocks"):
        x, y = pair(name)
        padded = np.pad(x.to_numpy(), [(0, 0), (0, 0), (30, 30)])
        for d in (-25, -8, -3, 0, 1, 7, 13):
            shift(x, y, d)
            np.testing.assert_array_equal(y.to_numpy(), padded[:, :, 30 + d : 54 + d])
        assert accesses(shift.inspect(x, y, 1, target="x86-64-v3").report)["x[i, j, k + d]"] == "shuffle"


def test_periodic_and_clamped_indices_are_contiguous_inside():
    @pt.kernel
    def edges(x, y):
        n = x.shape[0]
        for i in x:
            y[i] = x[(i + 1) % n] - x[max(i - 1, 0)] * x[min(i + 2, n - 1)]

    x = np.random.default_rng(1).random(101, F)
    y, i = np.zeros_like(x), np.arange(101)
    edges(x, y)
    np.testing.assert_array_equal(y, x[(i + 1) % 101] - x[np.maximum(i - 1, 0)] * x[np.minimum(i + 2, 100)])
    assert set(accesses(edges.inspect(x, y).report).values()) == {"contiguous"}


def test_rows_of_three_are_shuffled_and_an_indirect_index_is_named_as_a_gather():
    @pt.kernel
    def move(pos, pull, which):
        for i in which:
            pos[i] += pull[which[i]]

    rng = np.random.default_rng(2)
    pos, pull, which = rng.random((50, 3), F), rng.random(9, F), rng.integers(0, 9, 50)
    expected = pos + pull[which, None]
    move(pos, pull, which)
    np.testing.assert_array_equal(pos, expected)
    verdicts = accesses(move.inspect(pos, pull, which, target="x86-64-v3").report)
    assert (verdicts["pos[i]"], verdicts["pull[which[i]]"]) == ("shuffle", "gather")


def test_a_swizzle_that_keeps_rows_whole_stays_contiguous():
    @pt.kernel
    def double(x):
        for i, j in x:
            x[i, j] = 2 * x[i, j]

    x = pt.field(composition(Swizzle(3, 3, 3), pt.Layout((8, 64), (64, 1))), F)
    x[...] = values = np.arange(512, dtype=F).reshape(8, 64)
    double(x)
    np.testing.assert_array_equal(x.to_numpy(), 2 * values)
    assert set(accesses(double.inspect(x, target="x86-64-v3").report).values()) == {"contiguous"}


@pytest.mark.parametrize("size", [8, 13, 100])
def test_a_ragged_row_is_not_computed_twice_where_the_output_is_the_input(size):
    @pt.kernel
    def increment(x, y):
        for i in x:
            y[i] = x[i] + 1

    x = np.arange(size, dtype=F)
    increment(x, x[:])
    np.testing.assert_array_equal(x, np.arange(size) + 1)


@pytest.mark.parametrize(("key", "named"), [(-1, r"x\[-1\].*k\]"), (8, r"x\[10\].*k\]"), (7, r"x\[10\].*\+ 3\]")])
def test_a_bundle_names_its_first_member_that_is_outside(machine, key, named):
    @pt.kernel
    def sums(keys, x, y):
        for i in pt.grid(len(y)):
            near = sum(x[keys[i] + k] for k in (0, 1, 2))
            y[i] = near + x[keys[i] + 3]

    keys = np.zeros(100, np.int64)
    keys[40] = key
    with pytest.raises(IndexError, match=f"(?s){named}") as raised:
        sums(keys, np.zeros(10), np.zeros(100))
    assert ("near = " in str(raised.value)) is (key != 7)


def test_a_clamped_cell_at_any_key_is_the_nearest_one():
    @pt.kernel
    def pick(keys, x, y):
        for i in pt.grid(len(y)):
            y[i] = x[keys[i]].prod()

    keys, cells, y = np.arange(-48, 48), np.random.default_rng(0).random((20, 2)), np.zeros(96)
    x = pt.field((20,), (np.float64, 2), boundary="clamp")
    x[...] = cells
    pick(keys, x, y)
    assert np.array_equal(y, cells[keys.clip(0, 19)].prod(1))
    with pytest.raises(IndexError, match=r"x\[-48"):
        pick(keys, pt.field((0,), (np.float64, 2), boundary="clamp"), y)


@pt.kernel
def corners(x, where, y):
    for p in pt.prange(len(y)):
        i, j = where[p, 0], where[p, 1]
        y[p] = x[i, j] + 2 * x[i + 1, j] + 4 * x[i, j + 1] + 8 * x[i + 1, j + 1]


@pytest.mark.parametrize("layout", [(24, 32), pt.root.pointer("ij", (3, 4)).dense("ij", 8)], ids=["array", "blocks"])
def test_the_corners_of_a_sample_are_clamped_as_their_int32_sums_wrap(layout):
    rng, x, y = np.random.default_rng(0), pt.field(layout, F, boundary="clamp"), np.zeros(400, F)
    x[...] = a = rng.integers(0, 99, x.shape).astype(F)
    where = rng.integers(0, 23, (400, 2)).astype(np.int32)
    where[200::7] = rng.choice([-(2**31), -1, 7, 23, 31, 2**31 - 1], (29, 2))
    corners(x, where, y)
    i, j = (np.clip([where[:, axis], where[:, axis] + np.int32(1)], 0, n - 1) for axis, n in enumerate(a.shape))
    np.testing.assert_array_equal(y, a[i[0], j[0]] + 2 * a[i[1], j[0]] + 4 * a[i[0], j[1]] + 8 * a[i[1], j[1]])
    assert "4 neighbours at a time" in corners.inspect(x, where, y).report
