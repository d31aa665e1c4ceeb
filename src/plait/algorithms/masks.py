"""Visit the places at which a mask holds, on all cores, each with its number among them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait import vector
from plait._language import new_array, prange
from plait.algorithms.indices import ceiling, unravel

_WORD, _CHUNK = 32, 128
"""The flags in a word, and the words that one iteration takes."""


def _survey(mask: Any) -> tuple[Any, Any]:
    """The flags as bits, and how many are set before each chunk and in all."""
    flags = np.ascontiguousarray(mask).ravel()
    words = new_array(ceiling(len(flags), _WORD), np.uint32)
    starts = new_array(ceiling(len(words), _CHUNK) + 1, np.int64)
    weights = np.uint32(1) << np.arange(_WORD, dtype=np.uint32)
    for chunk in prange(len(starts) - 1):
        count = np.int64(0)
        for word in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(words))):
            words[word] = bits = vector.reduce_or(
                np.where(vector.load(flags, word * _WORD, _WORD, fill=False), weights, 0)
            )
            count += vector.popcount(bits)
        starts[chunk + 1] = count
    starts[0] = 0
    for chunk in range(len(starts) - 1):
        starts[chunk + 1] += starts[chunk]
    return words, starts


def _each(words: Any, starts: Any, visit: Callable[[Any, Any], None]) -> None:
    """Call `visit(number, place)`, with the places counted in row-major order."""
    for chunk in prange(len(starts) - 1):
        number = starts[chunk]
        for word in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(words))):
            bits = vector.load(words, word, 1)[0]  # as a tile, so that the chunks do not run in lanes
            while bits:
                visit(number, word * _WORD + vector.ctzg(bits))
                number, bits = number + 1, bits & (bits - 1)


def _coordinates(a: Any, shape: Any) -> tuple[Any, ...]:
    """Of the elements that are not 0, if the array had this shape."""
    words, starts = _survey(a if a.dtype == np.bool_ else a != 0)
    columns = tuple([new_array(starts[-1], np.int64) for _ in shape])

    def note(number: Any, place: Any) -> None:
        for column, coordinate in zip(columns, unravel(place, shape), strict=True):
            column[number] = coordinate

    _each(words, starts, note)
    return columns


def flatnonzero(a: Any) -> Any:
    return _coordinates(a, (a.size,))[0]


def nonzero(a: Any) -> Any:
    if a.ndim == 0:
        raise ValueError("nonzero does not take an array without axes")
    return _coordinates(a, a.shape)


def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1)


def compress(a: Any, mask: Any) -> Any:
    """`a[mask]`"""
    words, starts = _survey(mask)
    picked = new_array(starts[-1], a.dtype)

    def pick_from(source: Any) -> None:
        def copy(number: Any, place: Any) -> None:
            picked[number] = source[unravel(place, source.shape)]

        _each(words, starts, copy)

    if a.ndim > 1 and a.flags.c_contiguous:  # so that no place has to be divided
        pick_from(a.ravel())
    else:
        pick_from(a)
    return picked


def expand(a: Any, mask: Any, values: Any) -> None:
    """`a[mask] = values`, where `a` overlaps neither."""
    if values.ndim > 1:
        raise TypeError("an assignment through a mask takes a number or an array of one axis")
    words, starts = _survey(mask)
    if len(values) != starts[-1] and len(values) != 1:
        raise ValueError(f"cannot assign {len(values)} values to the {starts[-1]} places where the mask holds")
    last = len(values) - 1

    def copy(number: Any, place: Any) -> None:
        a[unravel(place, a.shape)] = values[min(number, last)]

    _each(words, starts, copy)


def update_each(a: Any, combine: Any, indices: Any, values: Any) -> None:
    """`ufunc.at`, for positions along the first axes."""
    picks = [np.ravel(each) for each in (indices if isinstance(indices, tuple) else (indices,))]
    if any([each.dtype.kind == "b" or len(each) != len(picks[0]) for each in picks]):  # noqa: C419
        raise IndexError("in a kernel, `at` takes integer arrays of one size")
    shape = np.shape(indices[0] if isinstance(indices, tuple) else indices) + a.shape[len(picks) :]
    terms = np.broadcast_to(np.array(values), shape).reshape((len(picks[0]), *a.shape[len(picks) :]))
    for k in range(len(terms)):
        at = tuple([each[k] + extent if each[k] < 0 else each[k] for each, extent in zip(picks, a.shape)])  # noqa: B905
        a[at] = combine(a[at], terms[k])


def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, flatnonzero(condition))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = default
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        result = np.where(condition, choice, result)
    return result
