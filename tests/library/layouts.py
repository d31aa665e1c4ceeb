"""Arrays of seeded values, and the same values in other layouts."""

import numpy as np

import plait as pt
from plait import layout as L


def values(rng, shape, dtype=np.float32):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.1
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def scrambled(rng, array):
    """A view with the same values, whose axes are permuted, reversed and spaced out in memory."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, -1, 2], array.ndim)
    memory = np.zeros([array.shape[axis] * abs(steps[axis]) + 1 for axis in order], array.dtype)
    view = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*map(slice, array.shape), ...)]
    view[...] = array
    return view


def holding(layout, array, **options):
    field = pt.field(layout, array.dtype, shape=array.shape, **options)
    field[...] = array
    return field


def tiles(shape, tile):
    return L.tile_to_shape(L.row_major(tile), shape)


def swizzled(shape):
    return L.composition(L.Swizzle(2, 2, 3), L.row_major(shape))


def same_bits(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    return (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
