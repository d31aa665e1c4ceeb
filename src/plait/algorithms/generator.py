"""`pt.Generator`: plain Python, which a kernel inlines."""

import math
from typing import Any

import numpy as np

from plait.prelude import draws


class Generator:
    """A stream of random numbers that depends only on its integers, with the same bits in Python and in kernels.

    The methods are NumPy's. Each number takes the next place in the stream, whatever its kind, so an array has those
    that as many calls would give. In a parallel loop, give each iteration its own: `pt.Generator(seed, i)`.
    """

    def __init__(self, seed: int, *counters: int) -> None:
        self._key, self._nonce = draws.stream(seed, *counters)
        self._drawn = np.int64(0)

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """Uniform in [0, 1)."""
        if np.dtype(dtype) not in (np.dtype(np.float32), np.dtype(np.float64)):
            raise TypeError("random gives float32 or float64")
        draw = draws.single if np.dtype(dtype) == np.dtype(np.float32) else draws.double
        values = draw(self._key, self._nonce, self._places(size))
        return float(values) if size is None else values

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Uniform in [low, high)."""
        places, low, high = self._places(size, low, high), _doubles(low), _doubles(high)
        return _plain(low + (high - low) * draws.double(self._key, self._nonce, places))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """With this mean and this standard deviation."""
        if np.any(_doubles(scale) < 0):
            raise ValueError("the scale of normal must not be negative")
        places = self._places(size, loc, scale)
        return _plain(_doubles(loc) + _doubles(scale) * draws.normal(self._key, self._nonce, places))

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """With mean 0 and standard deviation 1."""
        values = draws.normal(self._key, self._nonce, self._places(size)).astype(dtype)
        return float(values) if size is None else values

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """Uniform from `low` up to `high`, or from 0 up to `low`. The upper end is left out, unless `endpoint`."""
        first, stop = (0, low) if high is None else (low, high)
        if np.any(first > stop) if endpoint else np.any(first >= stop):
            raise ValueError("integers needs low < high")
        last, limits = stop if endpoint else stop - 1, np.iinfo(dtype)
        if np.any(first < limits.min) or np.any(last > limits.max):
            raise ValueError("the bounds of integers do not fit its dtype")
        ends = np.asarray(first, dtype).astype(np.uint64), np.asarray(last, dtype).astype(np.uint64)
        return draws.between(self._key, self._nonce, self._places(size, first, last), *ends).astype(dtype)

    def _places(self, size: Any, first: Any = 0, second: Any = 0) -> Any:
        """The next ones, in the shape of a result with these parameters."""
        if size is None:
            shape = np.shape(np.asarray(first) == np.asarray(second))
        else:
            shape = tuple(size) if isinstance(size, (tuple, list)) else (size,)
        start, count = self._drawn, math.prod(shape)
        self._drawn = start + count
        return start + np.arange(count).reshape(shape) if shape else start


def _doubles(values: Any) -> Any:
    return np.asarray(values, np.float64)


def _plain(values: Any) -> Any:
    """As in NumPy, one number is Python's float, which leaves float32 code float32."""
    return values if np.ndim(values) else float(values)
