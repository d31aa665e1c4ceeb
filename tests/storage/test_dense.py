"""Dense fields put each element where their layout or array says, and tell the compiler the same."""

import copy
import pickle
import subprocess
import sys
from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import plait as pt
from plait.layout import Swizzle, nchw, ncxhwx, row_major
from plait.storage import Word
from tests.storage import strategies as some
from tests.storage.strategies import assert_same, numbered, read_as_compiled, seeded

TILES = pt.root.dense("ij", 3).dense("ij", 4)


def extents(layout):
    return tuple(mode.size for mode in layout)


def offsets(layout, shape):
    return np.array([layout(p) for p in np.ndindex(shape)], int).reshape(shape)


@seeded(100)
@given(st.data(), some.layouts(), some.dtypes, some.cells)
def test_a_new_field_holds_what_is_written(data, layout, dtype, cell):
    shape = data.draw(st.tuples(*(st.sampled_from([n, n, n - 1, n // 2]) for n in extents(layout))))
    origin = data.draw(some.origins(len(shape)))
    x = pt.field(layout, (dtype, cell), shape=shape, origin=origin, background=numbered(cell, dtype))
    assert (x.shape, x.ndim, x.cell, x.dtype, x.origin) == (shape, len(shape), cell, dtype, origin)
    assert (x.layout, x.device) == (layout, "cpu")
    assert_same(x.to_numpy(), np.broadcast_to(numbered(cell, dtype), shape + cell))

    values = numbered(shape + cell, dtype)
    x[...] = values
    assert x.to_numpy().flags.c_contiguous
    assert_same(read_as_compiled(x), values)
    for twin in (x, pickle.loads(pickle.dumps(x)), copy.copy(x)):
        assert_same(twin.to_numpy(), values)
        assert (twin._type, twin.origin, twin.layout) == (x._type, origin, layout)
        twin.fill(0)
        assert not twin.to_numpy().any()


@seeded(100)
@given(st.data(), some.layouts(), st.sampled_from([1, 1, 2]))
def test_a_layout_reads_and_writes_a_flat_buffer_at_its_offsets(data, layout, step):
    shape = data.draw(st.tuples(*(st.sampled_from([n, n, n - 1]) for n in extents(layout))))
    size = offsets(layout, extents(layout)).max() + 1
    whole = np.arange(size * step, dtype=np.int32)
    flat, where = whole[::step], offsets(layout, shape)
    x = pt.asfield(flat, layout=layout, shape=shape)
    assert_same(x.to_numpy(), flat[where])
    assert_same(read_as_compiled(x), flat[where])

    expected = whole.copy()
    expected[::step][where] = -1
    x.fill(-1)
    assert_same(whole, expected)
    with pytest.raises(pt.LayoutError, match=f"pass at least {size}"):
        pt.asfield(flat[:-1], layout=layout)


@seeded(200)
@given(st.data(), some.arrays())
def test_any_array_is_a_field_without_a_copy(data, array):
    cell = data.draw(st.integers(0, array.ndim)) if array.size else 0
    x = pt.asfield(array, cell=cell or None)
    assert x.shape + x.cell == array.shape
    assert len(x.cell) == cell
    assert_same(read_as_compiled(x), array)
    assert_same(pickle.loads(pickle.dumps(x)).to_numpy(), array)
    x[...] = values = numbered(array.shape[::-1], array.dtype).T
    assert_same(array, values)
    assert np.shares_memory(np.asarray(x), array) == (array.size > 0)


def test_the_last_modes_of_a_layout_can_be_the_cell():
    layout = ncxhwx((2, 3, 3, 8), 4)
    flat = np.arange(layout.size)
    x = pt.asfield(flat, layout=layout, cell=1)
    assert (x.shape, x.cell, x.layout) == ((2, 3, 3), (8,), layout[:3])
    assert_same(x[1, 2, 0], offsets(layout, extents(layout))[1, 2, 0])
    assert_same(read_as_compiled(x), x.to_numpy())


def test_a_new_size_keeps_the_type():
    def kind(*shape, order="C", **options):
        return pt.asfield(np.zeros(shape, np.float32, order), **options)._type

    assert kind(100, 50) is kind(7, 1001) is pt.field((9, 9))._type is pt.root.dense("ij", 64).place("f4")._type
    assert kind(100, 3, 3) is kind(5, 3, 3)
    assert kind(8, 8, origin=(1, 2)) is kind(9, 9, origin=(-5, 7))
    assert len({kind(9, 9), kind(9, 9, order="F"), kind(9, 3), kind(9, 4), kind(9, 9, origin=(0, 1))}) == 5
    assert [digit.stride for digit in kind(100, 3, 3).block.digits] == [1, 3, 9]
    assert [digit.stride for digit in kind(100, 7, 6, cell=1).block.digits] == [1, 6, None]
    assert [(digit.axis, digit.stride) for digit in kind(9, 1, 9).block.digits] == [(2, 1), (0, None), (1, 0)]


def test_offsets_past_32_bits_change_the_type():
    byte = np.zeros(1, np.uint8)
    assert pt.asfield(as_strided(byte, (2**15, 2**15), (2**15, 1)))._type.narrow
    assert not pt.asfield(as_strided(byte, (2**16, 2**15 + 1), (2**15 + 1, 1)))._type.narrow
    assert not pt.asfield(np.broadcast_to(byte, 2**31))._type.narrow


def test_an_empty_field_has_an_element_to_read():
    for x in (pt.field((0, 5)), pt.asfield(np.zeros(4)[4:]), pt.field(TILES, shape=(3, 0))):
        assert some.peek(x._words[Word.DATA], x.dtype)[0] == 0
        assert x.to_numpy().size == 0
        assert [len(axis) for axis in x.active()] == [0] * x.ndim


def test_new_fields_are_aligned_and_do_not_alias_each_other():
    small, first, second = (pt.field(n)._words[Word.DATA] for n in (3, 1 << 20, 1 << 20))
    assert small % 64 == first % 64 == second % 64 == 0
    assert first % 4096 != second % 4096


def test_the_field_outlives_changes_to_the_array_object():
    array = np.arange(6.0)
    x = pt.asfield(array)
    with pytest.raises(ValueError, match="resize"):
        array.resize(100)
    del array
    assert_same(x.to_numpy(), np.arange(6.0))


def test_options_not_given_are_the_fields():
    x = pt.field(TILES, "i2", origin=(-2, 5), background=7, boundary="constant")
    assert pt.asfield(x) is x
    y = pt.asfield(x, origin=0, shape=(5, 6))
    y.fill(1)
    assert (y.shape, y.origin, y[-1, 0], x[-2, 5], x[3, 5]) == ((5, 6), (0, 0), 7, 1, 7)
    z = pt.asfield(x, background=3)
    assert (z.origin, z[-3, 5], pt.asfield(x, boundary="clamp")[-9, 0]) == ((-2, 5), 3, 1)


@pytest.mark.parametrize("spelling", ["f4", "float32", np.float32, np.dtype("=f4"), np.single])
def test_dtype_spellings(spelling):
    assert pt.field(2, spelling).dtype is np.dtype(np.float32)


def test_python_types_and_bfloat16_are_dtypes():
    found = [pt.field((), kind).dtype for kind in (bool, int, float, "bfloat16", np.longlong)]
    assert found == [np.bool_, np.int64, np.float64, ml_dtypes.bfloat16, np.int64]


def test_layout_and_nbytes():
    assert pt.field((3, 5)).layout == row_major((3, 5))
    assert pt.asfield(np.zeros((3, 5)).T).layout == pt.Layout((5, 3), (1, 5))
    assert pt.asfield(np.zeros((4, 5, 3)), cell=1).layout == row_major((4, 5))
    assert np.asarray(pt.field(nchw((2, 3, 4, 5)), "u1")).strides == (60, 4, 1, 12)
    assert pt.field((3, 5), ("f8", 2)).nbytes == 3 * 5 * 16
    assert pt.field(TILES, shape=(10, 10)).nbytes == 12 * 12 * 4


def test_a_negative_zero_background_is_kept():
    assert np.signbit(pt.field(TILES, background=-0.0).to_numpy()).all()


def test_all_cells_of_a_dense_field_are_active():
    x = pt.field(TILES, shape=(2, 3), origin=(-1, 0), background=4, boundary="constant")
    x.fill(1)
    x.activate((0, 0))
    x.dilate()
    assert_same(x.active(), [[-1, -1, -1, 0, 0, 0], [0, 1, 2, 0, 1, 2]])
    assert (x.is_active((0, 2)), x.is_active((1, 2))) == (True, False)
    x.clear()
    assert (x.to_numpy() == 4).all()


@seeded(200)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-7, 7)), min_size=1, max_size=3), st.booleans())
def test_a_field_is_writable_unless_cells_share_memory(leaves, nested):
    shape, stride = zip(*leaves, strict=True)
    layout = pt.Layout((shape,), (stride,)) if nested else pt.Layout(shape, stride)
    x = pt.field(layout)
    if len({layout(n) for n in range(prod(shape))}) == prod(shape):
        x[...] = values = numbered(x.shape, x.dtype)
        assert_same(x.to_numpy(), values)
    else:
        with pytest.raises(ValueError, match="share memory"):
            x.fill(1)


def test_elements_that_overlap_in_part_are_not_writable():
    with pytest.raises(ValueError, match="share memory"):
        pt.asfield(as_strided(np.zeros(8, np.int32), (4,), (2,)))[0] = 1


def test_a_write_may_read_the_same_memory():
    flat = np.arange(512 * 512)
    x = pt.asfield(flat, layout=pt.Layout((512, 512), (1, 512), swizzle=Swizzle(3, 0, 9)))
    x[...] = flat.reshape(512, 512)
    assert_same(x.to_numpy(), np.arange(512 * 512).reshape(512, 512))


def test_repr():
    x = pt.field(TILES, ("i1", 2), shape=(9, 9), origin=-1, background=(1, 2), boundary="wrap")
    assert repr(x) == (
        "Field(shape=(9, 9), dtype=int8, cell=(2,), origin=(-1, -1), background=[1, 2], boundary='wrap', "
        "layout=((4,3),(4,3)):((4,48),(1,16)))"
    )


def test_ml_dtypes_is_imported_only_for_bfloat16():
    script = """
import sys, plait as pt, plait.vector
pt.field(2), pt.kernel
print("ml_dtypes" in sys.modules, pt.field(2, ("bfloat16", 3)).dtype)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "bfloat16"]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7, 258), np.float32), ((9, 3), np.uint8), ((6, 11), (np.float32, 3))]
)
def test_each_row_of_an_aligned_field_starts_a_cache_line(shape, dtype):
    x = pt.field(shape, dtype, aligned=True, background=2)
    array = np.asarray(x)
    assert x.shape == shape and (array == 2).all()
    assert all(array[row].ctypes.data % 64 == 0 for row in np.ndindex(shape[:-1]))
    assert pickle.loads(pickle.dumps(x)).layout == x.layout


def test_only_a_shape_can_be_aligned():
    assert [pt.field(shape, aligned=True).shape for shape in ((), 5, (3, 0))] == [(), (5,), (3, 0)]
    with pytest.raises(TypeError, match="pads the rows of a shape"):
        pt.field(pt.root.dense("ij", 4), aligned=True)
