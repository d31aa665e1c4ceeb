"""`sum`, `prod`, `min` and `max` against NumPy, and against the definition of the even-odd order."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import plait as pt
from tests.passes.orders import assert_same_bits, even_odd, spread, threads

F = np.float32


def test_a_column_of_ones_does_not_stall():
    assert pt.sum(np.ones((20_000_000, 2), F), axis=0).tolist() == [2e7, 2e7]


def test_both_orders_sum_alike():
    a = np.full((200_000, 2), 0.1, F)
    assert_same_bits(pt.sum(a, axis=0), even_odd(a, [0]))
    assert_same_bits(pt.sum(np.asfortranarray(a), axis=0), even_odd(a, [0]))


def test_opposites_cancel():
    assert pt.sum(np.arange(4_096_000, dtype=F) - 2_048_000 + 0.5) == 0


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 0), ()], ids=str)
def test_axes(axis):
    axes = None if axis is None else np.array(axis, int).ravel() % 3
    for shape in [(9, 70, 133), (130, 40, 41)]:
        a = spread(shape)
        with threads(3):
            assert_same_bits(pt.sum(a, axis), even_odd(a, axes))
        assert pt.sum(a, axis, keepdims=True).shape == a.sum(axis, keepdims=True).shape


@pytest.mark.parametrize(("shape", "axis"), [((9001, 10), None), ((9001, 10), 1), ((7, 9001), 0), ((5, 70_001), 1)])
def test_short_axes_and_few_results(shape, axis):
    a = spread(shape)
    assert_same_bits(pt.sum(a, axis), even_odd(a, None if axis is None else [axis]))


@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "u1"), ("sum", "?"), ("prod", "i2"), ("min", "?"), ("min", "i1"), ("max", "f2")]
)
def test_numpys_values_and_types(name, dtype):
    a = np.random.default_rng(0).integers(1 if name == "prod" else 0, 100, (35, 67)).astype(dtype)
    for axis in (None, 0):
        got, expected = getattr(pt, name)(a, axis), getattr(np, name)(a, axis)
        assert type(got) is type(expected)
        assert_same_bits(got, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_accumulate_in_float32(dtype):
    a = spread(5001).astype(dtype)
    assert pt.sum(a).tobytes() == even_odd(a.astype(F)).astype(dtype).tobytes()


def test_dtype_converts_each_element_first():
    a = spread(1001)
    assert_same_bits(pt.sum(a, dtype=np.float64), even_odd(a.astype(np.float64)))
    assert_same_bits(pt.sum(a, dtype=np.int16), a.astype(np.int16).sum(dtype=np.int16))


def test_nan_wins_and_zeros_have_an_order():
    a = np.zeros((40, 50), F)
    a[17, 3], a[39, 49] = -0.0, np.nan
    expected = np.zeros(50, F)
    expected[3], expected[49] = -0.0, np.nan
    assert_same_bits(pt.min(a, axis=0), expected)
    assert_same_bits(pt.max(-a[:39]), F(0))
    assert np.isnan(pt.max(a))


def test_cells_origins_and_tiles():
    x = pt.field(pt.root.dense("ij", 9).dense("ij", (4, 5)), (F, 2), origin=(-7, 3))
    x[...] = a = spread((36, 45, 2))
    assert_same_bits(pt.sum(x), even_odd(a, [0, 1]))
    assert_same_bits(pt.sum(x, -2, keepdims=True), even_odd(a, [0])[None])


def test_sparse_fields_reduce_their_active_cells():
    x = pt.field(pt.root.pointer("ijk", 6).dense("ijk", (2, 3, 4)), background=7, origin=-3)
    assert (pt.sum(x), pt.min(x)) == (0, 7)
    x[tuple(np.random.default_rng(0).integers(-3, 9, (3, 12)))] = 1
    index = x.active()
    x[index] = spread(len(index[0]))
    is_active = np.zeros(x.shape, bool)
    is_active[tuple(axis + 3 for axis in index)] = True
    a = x.to_numpy()
    assert pt.min(x) == a[is_active].min()
    for axes in [(), (0,), (0, 2), (0, 1, 2)]:
        assert_same_bits(pt.sum(x, axes), even_odd(np.where(is_active, a, F(0)), axes))
    least = np.min(a, axis=1, where=is_active, initial=np.inf)
    assert_same_bits(pt.min(x, 1), np.where(is_active.any(axis=1), least, F(7)))


def test_masked_cells_do_not_count():
    x = pt.field(pt.root.pointer("ij", 4).bitmasked("ij", 8))
    x[3, 4], x[3, 20], x[9, 4] = 2, 3, 5
    assert (pt.prod(x), pt.min(x)) == (30, 2)
    assert pt.min(x, axis=0)[[4, 5, 20]].tolist() == [2, 0, 3]
    assert pt.sum(x, axis=1)[[3, 4, 9]].tolist() == [5, 0, 5]


def test_axes_of_a_trimmed_field_of_vectors_and_of_lists():
    x = pt.root.pointer("ij", (9, 30)).bitmasked("ij", (8, 12)).place((F, 2), shape=(67, 353))
    is_active, a = (
        np.random.default_rng(0).random(x.shape) < np.linspace(-0.1, 0.1, 353),
        1 + spread((67, 353, 2)) / 999,
    )
    x[np.nonzero(is_active)] = a[is_active]
    with threads(3):
        assert_same_bits(pt.prod(x, 1), even_odd(np.where(is_active[..., None], a, F(1)), [1], np.multiply))
    lists = pt.root.dense("i", 3).dynamic("j", 5000).place(np.uint8)
    lists[0, :70], lists[2, :1999] = 200, 3
    assert pt.sum(lists, 1).tolist() == [14_000, 0, 5997]


def test_scratch_memory_of_sparse_axes_follows_the_blocks():
    x = pt.field(pt.root.pointer("ij", 512).dense("ij", 16), background=5)
    x[:2048, :2048] = 1
    pt.max(x, axis=0)
    tracemalloc.start()
    result = pt.max(x, axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[2047:2049].tolist() == [1, 5]
    assert peak < x.nbytes / 8


def test_a_huge_sparse_field_costs_what_is_active():
    x = pt.field(pt.root.pointer("ij", 64).pointer("ij", 64).dense("ij", 16))
    x[5, 60_000], x[5, 3], x[40_000, 3] = 1, 2, 4
    sums = pt.sum(x, axis=1)
    assert (sums[5], sums[40_000], np.count_nonzero(sums)) == (3, 4, 2)


def test_empty_input_and_python_objects():
    assert_same_bits(pt.sum(np.empty((0, 9), F), axis=0), np.zeros(9, F))
    assert pt.prod(np.empty(0, F)) == 1
    assert pt.max(np.empty((0, 9), F), axis=1).shape == (0,)
    assert (pt.sum([[1, 2], [3, 4]]), pt.sum(2.5)) == (10, 2.5)


BAD = {
    "axis too large": (lambda a: pt.sum(a, 2), np.exceptions.AxisError, "give one from -2 to 1"),
    "axis twice": (lambda a: pt.sum(a, (0, -2)), ValueError, "name each axis once"),
    "axis no integer": (lambda a: pt.sum(a, 1.0), TypeError, "give an integer"),
    "empty min": (lambda a: pt.min(a[:0]), ValueError, "length 0.*test for that first"),
    "empty max": (lambda a: pt.max(a[:0], axis=0), ValueError, "length 0"),
    "complex": (lambda a: pt.sum(a.astype(complex)), TypeError, "unsupported dtype"),
    "masked": (lambda a: pt.sum(np.ma.masked_equal(a, 1)), TypeError, "filled"),
}


@pytest.mark.parametrize(("call", "error", "words"), BAD.values(), ids=BAD)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((5, 6), F))
