"""`x[...]` from Python means what it does in NumPy, on coordinates, for every kind of store."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import plait as pt
from plait.layout import Swizzle, nchw
from tests.storage import strategies as some
from tests.storage.strategies import assert_same, numbered, seeded

SHAPE = (5, 6, 4)
LAYOUTS = {
    "strided": SHAPE,
    "tiled": pt.root.dense("ijk", 2).dense("kij", 3),
    "swizzled": pt.Layout((8, 8, 4), (4, 32, 1), swizzle=Swizzle(2, 2, 3)),
    "sparse": pt.root.pointer("ij", 2).dense("k", 2).pointer("j", 2).dense("ijk", (3, 2, 2)),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@st.composite
def keys(draw, extents, origin):
    """A key for NumPy, and the same in coordinates."""
    pairs, common = [], draw(st.sampled_from([(3,), (2, 3), (0,), (1,)]))
    for extent, low in zip(extents, origin, strict=True):
        match draw(st.sampled_from(["integer", "slice", "slice", "whole", "array", "mask"])):
            case "integer":
                i = draw(st.integers(0, extent - 1))
                pairs.append((i, draw(st.sampled_from([int, np.int64, np.array]))(i + low)))
            case "slice":
                step = draw(st.sampled_from([None, 2, 5, -1, -2]))
                ends = [draw(st.none() | st.integers(0, extent - (step in (-1, -2)))) for _ in range(2)]
                pairs.append((slice(*ends, step), slice(*(None if end is None else end + low for end in ends), step)))
            case "array":
                shape = draw(st.sampled_from([common, common[-1:], (1,)]))
                index = draw(npst.arrays(np.int64, shape, elements=st.integers(0, extent - 1)))
                pairs.append((index, (index + low).tolist() if draw(st.booleans()) else index + low))
            case "mask":
                mask = np.isin(np.arange(extent), draw(st.permutations(range(extent)))[: common[-1]])
                pairs.append((mask, mask) if mask.sum() == common[-1] else (0, low))
            case _:
                pairs.append((slice(None), slice(None)))
    start, stop = sorted(draw(st.integers(0, len(pairs))) for _ in range(2))
    pairs = draw(st.sampled_from([pairs, pairs[:start], [*pairs[:start], (..., ...), *pairs[stop:]]]))
    if draw(st.booleans()):
        pairs.insert(draw(st.integers(0, len(pairs))), (None, None))
    return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


@every_layout
@seeded(150)
@given(data=st.data(), cell=st.sampled_from([(), (3,)]), origin=some.origins(3))
def test_reads_and_writes_match_numpy(layout, data, cell, origin):
    x = pt.field(layout, ("i4", cell), shape=SHAPE, origin=origin, background=-1)
    model = np.full(SHAPE + cell, -1, np.int32)
    for n in range(1, 3):
        plain, shifted = data.draw(keys(model.shape, origin + (0,) * len(cell)))
        got = x[shifted]
        assert type(got) is type(model[plain])
        assert not got.flags.writeable
        assert_same(got, model[plain])
        values = n * numbered(got.shape[data.draw(st.integers(0, got.ndim)) :], np.int32)
        x[shifted] = model[plain] = values
        assert_same(x.to_numpy(), model)


@every_layout
@pytest.mark.parametrize(("boundary", "mode"), [("constant", "constant"), ("clamp", "edge"), ("wrap", "wrap")])
def test_reads_outside_follow_the_boundary(layout, boundary, mode):
    x = pt.field(layout, ("f4", 2), shape=SHAPE, origin=(-2, 0, 3), boundary=boundary, background=(-1, -2))
    x[...] = values = numbered((*SHAPE, 2), np.float32)
    parts = [
        np.pad(values[..., k], 7, mode, **({"constant_values": -1 - k} if mode == "constant" else {})) for k in (0, 1)
    ]
    padded = np.stack(parts, -1)
    assert_same(x[np.ix_(range(-9, 10), range(-7, 13), range(-4, 14))], padded)
    assert_same(x[-9, 0, 3], padded[0, 7, 7])
    assert_same(x[-3, :, 9, 1], padded[6, 7:-7, 13, 1])
    with pytest.raises(IndexError, match=r"field\[0, 0, 3, 2\]"):
        x[0, 0, 3, 2]


@every_layout
@pytest.mark.parametrize("boundary", ["error", "constant", "clamp"])
def test_a_write_outside_changes_nothing(layout, boundary):
    x = pt.field(layout, shape=SHAPE, boundary=boundary)
    before = x.nbytes
    for key in [(5, 0, 0), (0, -1, 0), ([0, 1, 9], 0, 0), np.s_[0:6], np.s_[:, -1:], (2**70, 0, 0)]:
        with pytest.raises(IndexError, match="out of bounds"):
            x[key] = 1
    for value in ["text", np.ones(7), [[1, 2], [3]]]:
        with pytest.raises(ValueError, match=r"convert|broadcast|sequence"):
            x[0:2] = value
    assert not x.to_numpy().any()
    assert x.nbytes == before


@every_layout
def test_a_write_wraps(layout):
    x = pt.field(layout, "i8", shape=SHAPE, origin=(1, 0, 0), boundary="wrap")
    x[0, -1, 4] = 1
    x[[7, 2], 0, 0] = [2, 3]
    assert (x[5, 5, 0], x[2, 0, 0], x.to_numpy().sum()) == (1, 3, 4)


@pytest.mark.parametrize("far", [2**63 - 1, -(2**63), 2**64 - 1, 10**30, -(10**30)])
def test_far_coordinates_are_exact(far):
    values = np.arange(7)
    for index in (far, np.array([far])) if abs(far) < 2**64 else (far,):
        assert pt.asfield(values, origin=-3, boundary="wrap")[index] == (far + 3) % 7
        assert pt.asfield(values, origin=-3, boundary="clamp")[index] == (6 if far > 0 else 0)
        assert pt.asfield(values, origin=-3, boundary="constant", background=9)[index] == 9
        with pytest.raises(IndexError, match=str(far)):
            pt.asfield(values, origin=-3)[index]


def test_small_index_dtypes_do_not_overflow():
    x = pt.asfield(np.arange(400), origin=-200)
    assert_same(x[np.array([100, -100], np.int8)], [300, 100])
    assert x[np.uint8(199)] == 399


def test_an_empty_field_has_only_its_background():
    assert pt.field((0, 3), boundary="constant", background=2)[0, 1] == 2
    assert not pt.field(0, boundary="constant").is_active(0)
    for boundary in ("error", "clamp", "wrap"):
        with pytest.raises(IndexError):
            pt.field((0, 3), boundary=boundary)[0, 1]


def test_a_reversed_slice_may_stop_just_before_the_origin():
    assert_same(pt.asfield(np.arange(4))[2:-1:-1], [2, 1, 0])
    assert_same(pt.asfield(np.arange(4))[1 :: 10**30], [1])


def test_a_field_of_no_axes():
    x, v = pt.field((), "i2"), pt.root.place(("f4", 2))
    x[()], v[...] = 3, (1, 2)
    assert (x[()], x[...].shape, x.to_numpy().shape, v[1]) == (3, (), (), 2)
    x._set((), np.array([5], np.int16))
    assert x._get(()) == 5


def test_a_coordinate_object_is_an_index():
    x = pt.field(nchw(pt.Tensor4DCoord(2, 3, 4, 5)), ("i4", 2))
    p = pt.Tensor4DCoord(1, 2, 3, 4)
    x[p] = (6, 7)
    assert (x[p, 1], x.to_numpy()[1, 2, 3, 4, 0], x.is_active(p)) == (7, 6, True)


@every_layout
def test_a_mask_over_several_axes(layout):
    x = pt.field(layout, shape=SHAPE, origin=-1)
    x[...] = values = numbered(SHAPE, np.float32)
    assert_same(x[values > 50], values[values > 50])


@every_layout
def test_the_later_of_two_writes_wins(layout):
    x = pt.field(layout, "i4", shape=SHAPE)
    at = tuple(np.random.default_rng(0).integers(0, SHAPE, (500, 3)).T)
    x._set(at, np.arange(500, dtype=np.int32))
    last = {p: n for n, p in enumerate(zip(*at, strict=True))}
    assert x._get(at).tolist() == [last[p] for p in zip(*at, strict=True)]


@pytest.mark.parametrize(
    "key", [1.5, "i", True, np.ones(2), (..., ...), (0, 0, 0), ([0, 1], [0, 1, 2]), np.ones(9, bool)]
)
def test_bad_keys(key):
    with pytest.raises(IndexError):
        pt.field((3, 3))[key]


def test_values_convert_as_in_numpy():
    x = pt.field(pt.root.pointer("i", 4), "u1")
    with pytest.raises(OverflowError):
        x[0] = 300
    assert not x.is_active(0)
    x[1], x[2:4] = 2.9, [[np.True_, 7]]
    assert_same(x.to_numpy(), np.array([0, 2, 1, 7], np.uint8))
