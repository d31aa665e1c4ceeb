"""Sort, and search what is sorted. All sorts are stable, and put NaN last.

Numbers become unsigned keys of the same order. A short line is sorted by insertion. A long one is sorted by one byte
of its keys after another, from the lowest: threads count the bytes of a chunk each, and then move their own keys.
"""

from typing import Any

import numpy as np

from plait import vector
from plait._language import new_array, prange, task_count
from plait.algorithms.indices import ceiling, unravel

_SHORT = 48
_DIGIT = 8
_BINS = 1 << _DIGIT


def _key(x: Any) -> Any:
    """Zeros of both signs have one key, and so have all NaNs."""
    bits = 8 * x.dtype.itemsize
    unsigned = (np.uint8, np.uint16, np.uint32, np.uint32, np.uint64)[bits // 16]
    sign = unsigned(1 << (bits - 1))
    if x.dtype.kind in "bu":
        return unsigned(x)
    if x.dtype.kind == "i":
        return unsigned(x) ^ sign
    raw = vector.bitcast(x, unsigned)
    return ~unsigned(0) if x != x else ~raw if x < 0 else raw | sign


def _by_insertion(keys: Any, items: Any) -> None:
    for i in range(1, len(keys)):
        key, item, j = _key(keys[i]), items[i], i
        number = keys[i]
        while j > 0 and _key(keys[j - 1]) > key:
            items[j], keys[j], j = items[j - 1], keys[j - 1], j - 1
        items[j], keys[j] = item, number


def _by_digits(numbers: Any, items: Any, has_items: bool) -> None:
    length = len(numbers)
    chunks = task_count(length)
    size, starts = ceiling(length, chunks), new_array((chunks, _BINS), np.int64)
    source, target = (numbers, items), (new_array(length, numbers.dtype), new_array(length * has_items, items.dtype))
    is_moved = False
    for shift in range(0, 8 * numbers.dtype.itemsize, _DIGIT):
        starts[:] = 0
        for chunk in prange(chunks):
            counts = starts[chunk]
            for i in range(chunk * size, min((chunk + 1) * size, length)):
                counts[_digit(source[0], i, shift)] += 1
        total, is_varied = 0, False
        for digit in range(_BINS):
            is_varied |= 0 < total < length
            for chunk in range(chunks):
                starts[chunk, digit], total = total, total + starts[chunk, digit]
        if not is_varied:
            continue
        for chunk in prange(chunks):
            places = starts[chunk]
            for i in range(chunk * size, min((chunk + 1) * size, length)):
                digit = _digit(source[0], i, shift)
                place = places[digit]
                target[0][place], places[digit] = source[0][i], place + 1
                if has_items:
                    target[1][place] = source[1][i]
        source, target, is_moved = target, source, not is_moved
    if is_moved:
        target[0][:] = source[0]
        if has_items:
            target[1][:] = source[1]


def _digit(numbers: Any, position: Any, shift: Any) -> Any:
    number = vector.load(numbers, position, 1)[0]  # as a tile, so that the chunks do not run in lanes
    return np.int64(np.uint64(_key(number)) >> np.uint64(shift)) & (_BINS - 1)


def _sort_lines(numbers: Any, items: Any, axis: Any, has_items: bool) -> None:
    """In place. The items move with the numbers. Without any, they are the numbers again."""

    def sort_line(keys: Any, own: Any) -> None:
        if len(keys) <= _SHORT:
            _by_insertion(keys, own)
        else:
            _by_digits(keys, own, has_items)

    lines, others = np.moveaxis(numbers, axis, -1), np.moveaxis(items, axis, -1)
    if lines.ndim == 1:
        sort_line(lines, others)
    else:
        for number in prange(lines.size // max(lines.shape[-1], 1)):
            line = unravel(number, lines.shape[:-1])
            sort_line(lines[line], others[line])


def _copy(a: Any) -> Any:
    copy = new_array(a.shape, a.dtype)
    copy[...] = a
    return copy


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    _sort_lines(a, a, axis, False)


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    result = _copy(a.ravel() if axis is None else a)
    sort_in_place(result, -1 if axis is None else axis)
    return result


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    numbers, axis = (_copy(a.ravel()), -1) if axis is None else (_copy(a), axis)
    order = new_array(numbers.shape, np.int64)
    np.moveaxis(order, axis, -1)[...] = np.arange(numbers.shape[axis])
    _sort_lines(numbers, order, axis, True)
    return order


def _is_before(x: Any, y: Any) -> Any:
    return x < y or (y != y and x == x)


def _search(a: Any, value: Any, side: str) -> Any:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if _is_before(a[middle], value) if side == "left" else not _is_before(value, a[middle]):
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or a.ndim != 1:
        raise ValueError('searchsorted takes an array of one axis, and "left" or "right" as its side')
    if np.ndim(v) == 0:
        return _search(a, v, side)
    values = np.asarray(v).ravel()
    places = new_array(len(values), np.int64)
    for i in prange(len(values)):
        places[i] = _search(a, values[i], side)
    return places.reshape(np.shape(v))


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if np.any(bins[1:] < bins[:-1]):
        raise ValueError("in a kernel, the bins of digitize must increase")
    return searchsorted(bins, x, "left" if right else "right")


def unique(ar: Any) -> Any:
    ordered = sort(ar, None)
    is_first = new_array(len(ordered), np.bool_)
    for i in prange(len(ordered)):
        is_first[i] = i == 0 or _is_before(ordered[i - 1], ordered[i])
    return ordered[is_first]


def median(a: Any, axis: Any = None) -> Any:
    ordered = np.moveaxis(sort(a, axis), -1 if axis is None else axis, 0)
    if len(ordered) == 0:
        raise ValueError("an empty array has no median")
    middle = np.mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], axis=0)
    return np.where(ordered[-1] != ordered[-1], np.nan, middle)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("interp takes as many values as points, and at least one")
    below = np.minimum(np.maximum(searchsorted(xp, x, "right") - 1, 0), len(xp) - 1)
    above = np.minimum(below + 1, len(xp) - 1)
    start, low = np.float64(xp[below]), np.float64(fp[below])
    inside = np.where((x == start) | (above == below), low, (fp[above] - low) / (xp[above] - start) * (x - start) + low)
    first, last = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(
        x < xp[0], np.float64(first), np.where(x > xp[-1], np.float64(last), np.where(x != x, np.nan, inside))
    )


def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    """By linear interpolation, from the nearer of the two neighbours."""
    ordered, fractions = np.moveaxis(sort(a, axis), -1 if axis is None else axis, 0), np.array(q, np.float64)
    if len(ordered) == 0 or not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile lies between 0 and 1, a percentile between 0 and 100, and an empty array has none")
    places = fractions * (len(ordered) - 1)
    below = np.ravel(np.minimum(places.astype(np.int64), len(ordered) - 1))
    low, high = np.take(ordered, below, 0), np.take(ordered, np.minimum(below + 1, len(ordered) - 1), 0)
    weights = (np.ravel(places) - below)[(..., *[None] * (ordered.ndim - 1))]
    between = np.where(weights < 0.5, low + (high - low) * weights, high - (high - low) * (1 - weights))
    dtype = a.dtype if a.dtype.kind == "f" and np.ndim(q) == 0 else np.float64
    values = np.where(ordered[-1] != ordered[-1], np.nan, between).astype(dtype)
    return values[0] if np.ndim(q) == 0 else values.reshape((*np.shape(q), *ordered.shape[1:]))


def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, np.array(q, np.float64) / 100, axis)


def isin(element: Any, test_elements: Any) -> Any:
    known = sort(np.asarray(test_elements), None)
    return (searchsorted(known, element) < searchsorted(known, element, "right")) & (element == element)
