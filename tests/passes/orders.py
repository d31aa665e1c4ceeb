"""The definition of the even-odd order, and what the tests of reductions and scatters share."""

import contextlib

import numpy as np

import plait as pt
from plait.backend.cpu import pool


def even_odd(a, axes=None, combine=np.add):
    """Pair neighbours until one is left, along each axis, the last first. An odd one out is carried up."""
    for axis in reversed(range(a.ndim) if axes is None else sorted(axes)):
        a = np.moveaxis(a, axis, 0)
        while len(a) > 1:
            paired = len(a) // 2 * 2
            with np.errstate(all="ignore"):
                a = np.concatenate([combine(a[:paired:2], a[1:paired:2]), a[paired:]])
        a = a[0]
    return a


def assert_same_bits(got, expected):
    """All NaNs count as one."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got, expected)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(expected) & ~np.isnan(expected))


def spread(shape, dtype=np.float32, seed=0):
    """Numbers of many magnitudes, so that any other order of adding them shows."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)).astype(dtype)


@contextlib.contextmanager
def threads(count):
    """So many threads, among which even the smallest loops are shared."""
    before = pt.get_threads()
    pt.set_threads(count)
    pool.set_grain(1)
    try:
        yield
    finally:
        pool.set_grain(pool.GRAIN)
        pt.set_threads(before)
