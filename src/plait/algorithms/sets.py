"""Arrays as sets: sorted, and with each value once."""

from typing import Any

import numpy as np

from plait._language import new_array, prange
from plait.algorithms.sorting import argsort, is_before, searchsorted, sort


def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    order = argsort(ar, None) if return_index or return_inverse else None
    ordered = sort(ar, None) if order is None else np.take(ar, order)
    is_first = new_array(len(ordered), np.bool_)
    for i in prange(len(ordered)):
        is_first[i] = i == 0 or is_before(ordered[i - 1], ordered[i])
    results = [ordered[is_first]]
    if order is not None and return_index:
        results.append(order[is_first])
    if return_inverse:
        inverse = new_array(len(ordered), np.int64)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(inverse.reshape(ar.shape))
    if return_counts:
        results.append(np.diff(np.append(np.flatnonzero(is_first), len(ordered))))
    return tuple(results) if results[1:] else results[0]


def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    known = sort(np.asarray(test_elements), None)
    is_known = (searchsorted(known, element) < searchsorted(known, element, "right")) & (element == element)
    return np.logical_not(is_known) if invert else is_known


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


def _merged(ar1: Any, ar2: Any) -> Any:
    """A value that is in both stands twice."""
    return sort(np.concatenate((unique(ar1), unique(np.asarray(ar2)))))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = _merged(ar1, ar2)
    return both[:-1][both[1:] == both[:-1]]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = _merged(ar1, ar2)
    is_alone = np.ones(len(both), np.bool_)
    is_alone[1:] &= both[1:] != both[:-1]
    is_alone[:-1] &= both[1:] != both[:-1]
    return both[is_alone]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = np.ravel(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]
