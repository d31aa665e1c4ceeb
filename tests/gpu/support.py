"""Run one kernel on a GPU and on the CPU, whose bits the other tests pin to the interpreter's."""

import copy

import numpy as np

import plait as pt
from plait import layout as L
from tests.library.layouts import holding, scrambled, swizzled, tiles


def random(shape, dtype=np.float32, seed=0):
    """Floats of many magnitudes, so that a sum in another order has other bits."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iub":
        return rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    return np.asarray(rng.standard_normal(shape) * 4.0 ** rng.integers(-3, 4, shape)).astype(dtype)


LAYOUTS = {
    "rows": lambda array, **options: pt.asfield(array, **options),
    "columns": lambda array, **options: pt.asfield(np.asfortranarray(array), **options),
    "scrambled": lambda array, **options: pt.asfield(scrambled(np.random.default_rng(3), array), **options),
    "tiles": lambda array, **options: holding(tiles(array.shape, (8,) * array.ndim), array, **options),
    "odd tiles": lambda array, **options: holding(tiles(array.shape, (3, 5, 6)[-array.ndim :]), array, **options),
    "swizzled": lambda array, **options: holding(swizzled(array.shape), array, **options),
    "interleaved": lambda array, **options: holding(_interleaved(array.shape), array, **options),
}


def _interleaved(shape):
    return L.tile_to_shape(L.column_major((4, *[1] * (len(shape) - 1))), shape)


def assert_same_bits(got, expected):
    """NaNs apart, whose sign and payload are the machine's."""
    got, expected = (x.to_numpy() if isinstance(x, pt.Field) else np.asarray(x) for x in (got, expected))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits, is_nan = f"u{got.itemsize}", (got != got) & (expected != expected)
    np.testing.assert_array_equal(np.where(is_nan, 0, got.view(bits)), np.where(is_nan, 0, expected.view(bits)))


def on(device, *arguments):
    return [pt.asfield(x).to(device) if isinstance(x, np.ndarray | pt.Field) else x for x in arguments]


def check(kernel, device, *arguments):
    """The kernel leaves the same bits on both, and returns the same. Gives the fields on the GPU."""
    there, here = on(device, *arguments), copy.deepcopy(arguments)
    results = kernel(*there), kernel(*here)
    for got, expected in zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True):
        assert got is expected is None or assert_same_bits(got, expected) is None
    for got, expected in zip(there, here, strict=True):
        if isinstance(got, pt.Field):
            assert_same_bits(got, expected)
    return there
