"""Medians and quantiles, by linear interpolation between the sorted values."""

from typing import Any

import numpy as np

from plait.algorithms.sorting import sort


def _ordered(a: Any, axis: Any) -> Any:
    """Along the first axis."""
    ordered = np.moveaxis(sort(a, axis), -1 if axis is None else axis, 0)
    if len(ordered) == 0:
        raise ValueError("an empty array has no median, and no quantiles")
    return ordered


def median(a: Any, axis: Any = None) -> Any:
    ordered = _ordered(a, axis)
    middle = np.mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], axis=0)
    return np.where(ordered[-1] != ordered[-1], np.nan, middle)


def nanmedian(a: Any, axis: Any = None) -> Any:
    ordered = _ordered(a, axis)
    last = _last_number(ordered)
    return np.mean(np.take_along_axis(ordered, np.concatenate((last // 2, (last + 1) // 2)), 0), axis=0)


def _last_number(ordered: Any) -> Any:
    return np.maximum(np.sum(ordered == ordered, 0, keepdims=True) - 1, 0)


def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    ordered = _ordered(a, axis)
    values = _between(ordered, np.full((1,) * ordered.ndim, len(ordered) - 1), q)
    return np.where(ordered[-1] != ordered[-1], np.nan, values)


def nanquantile(a: Any, q: Any, axis: Any = None) -> Any:
    ordered = _ordered(a, axis)
    return _between(ordered, _last_number(ordered), q)


def _between(ordered: Any, last: Any, q: Any) -> Any:
    """Among the values up to position `last`, from the nearer of the two neighbours."""
    fractions = np.ravel(np.array(q, np.float64))
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile lies between 0 and 1, and a percentile between 0 and 100")
    places = fractions[(..., *[None] * (ordered.ndim - 1))] * last
    below = np.minimum(places.astype(np.int64), last)
    low, high = np.take_along_axis(ordered, below, 0), np.take_along_axis(ordered, np.minimum(below + 1, last), 0)
    weights = places - below
    between = np.where(weights < 0.5, low + (high - low) * weights, high - (high - low) * (1 - weights))
    values = between.astype(ordered.dtype if ordered.dtype.kind == "f" and np.ndim(q) == 0 else np.float64)
    return values[0] if np.ndim(q) == 0 else values.reshape((*np.shape(q), *ordered.shape[1:]))


def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, np.array(q, np.float64) / 100, axis)


def nanpercentile(a: Any, q: Any, axis: Any = None) -> Any:
    return nanquantile(a, np.array(q, np.float64) / 100, axis)
