"""The functions that join arrays, or copy their elements into another arrangement."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait._language import new_array, prange
from plait.algorithms.indices import along, unravel, with_extent


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if axis is None:
        return _joined([np.ravel(part) for part in arrays], 0)
    return _joined([np.asarray(part) for part in arrays], axis)


def _joined(parts: Any, axis: Any) -> Any:
    for part in parts:
        if part.ndim != parts[0].ndim or not part.ndim:
            raise ValueError("the arrays to join must have one number of axes, and at least one")
        if with_extent(part.shape, axis, 0) != with_extent(parts[0].shape, axis, 0):
            raise ValueError(f"cannot join arrays of the shapes {parts[0].shape} and {part.shape} along axis {axis}")
    length = sum([part.shape[axis] for part in parts])
    result, start = new_array(with_extent(parts[0].shape, axis, length), np.result_type(*parts)), 0
    for part in parts:
        stop = start + part.shape[axis]
        result[along(axis, part.ndim, slice(start, stop))] = part
        start = stop
    return result


def stack(arrays: Any, axis: int = 0) -> Any:
    return _joined([np.expand_dims(np.asarray(part), axis) for part in arrays], axis)


def atleast_1d(a: Any) -> Any:
    return np.asarray(a)[None] if np.ndim(a) == 0 else np.asarray(a)


def atleast_2d(a: Any) -> Any:
    return atleast_1d(a)[None] if np.ndim(a) < 2 else np.asarray(a)


def atleast_3d(a: Any) -> Any:
    return atleast_2d(a)[..., None] if np.ndim(a) < 3 else np.asarray(a)


def dstack(tup: Any) -> Any:
    return _joined([atleast_3d(part) for part in tup], 2)


def hstack(tup: Any) -> Any:
    return _joined([atleast_1d(part) for part in tup], 0 if np.ndim(tup[0]) < 2 else 1)


def vstack(tup: Any) -> Any:
    return _joined([atleast_2d(part) for part in tup], 0)


def column_stack(tup: Any) -> Any:
    return _joined([atleast_2d(part).T if np.ndim(part) < 2 else part for part in tup], 1)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0 or a.ndim == 0:
        raise ValueError("diff takes an array with axes, and an order that is not negative")
    for _ in (None,) * n:
        later, earlier = a[along(axis, a.ndim, slice(1, None))], a[along(axis, a.ndim, slice(None, -1))]
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = [part for part in (to_begin, diff(np.ravel(ary)), to_end) if part is not None]
    return concatenate([np.asarray(part).astype(ary.dtype) for part in parts], None)


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    source, number = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    is_kept = new_array(source.shape[number], np.bool_)
    is_kept[:] = True
    is_kept[obj if isinstance(obj, slice) else _from_start(obj, len(is_kept))] = False
    return take(source, np.flatnonzero(is_kept), number)


def _from_start(positions: Any, length: Any) -> Any:
    given = np.asarray(positions)
    return given if given.dtype == np.bool_ else np.where(given < 0, given + length, given)


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    source, number = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if np.ndim(obj) or (np.ndim(values) and source.ndim > 1 and np.ndim(values) != source.ndim - 1):
        raise ValueError("in a kernel, insert takes one position, and for several axes one number or one slab")
    lines, place = np.moveaxis(source, number, 0), _from_start(obj, source.shape[number])
    if not 0 <= place <= len(lines):
        raise IndexError("the position to insert at is out of bounds")
    count = np.size(values) if source.ndim == 1 else 1
    result = new_array(with_extent(source.shape, number, len(lines) + count), source.dtype)
    target = np.moveaxis(result, number, 0)
    target[:place], target[place + count :] = lines[:place], lines[place:]
    target[place : place + count] = np.asarray(values).astype(source.dtype)
    return result


def resize(a: Any, new_shape: Any) -> Any:
    size = prod(new_shape) if np.ndim(new_shape) else new_shape
    if a.size == 0:
        raise ValueError("in a kernel, resize takes an array that is not empty")
    return take(a, np.arange(size) % a.size).reshape(new_shape)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _rolled(a.ravel(), shift, 0).reshape(a.shape)
    axes = axis if isinstance(axis, (tuple, list)) else (axis,)
    shifts = shift if isinstance(shift, (tuple, list)) else (shift,) * len(axes)
    for own, number in zip(shifts, axes * len(shifts) if len(axes) == 1 else axes, strict=True):
        a = _rolled(a, own, number)
    return a


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    result, length = new_array(a.shape, a.dtype), a.shape[normalize_axis_index(axis, a.ndim)]
    moved = shift % max(length, 1)
    result[along(axis, a.ndim, slice(moved, None))] = a[along(axis, a.ndim, slice(None, length - moved))]
    result[along(axis, a.ndim, slice(None, moved))] = a[along(axis, a.ndim, slice(length - moved, None))]
    return result


def tile(A: Any, reps: Any) -> Any:
    counts = tuple(reps) if np.ndim(reps) else (reps,)
    source = A[(None,) * max(len(counts) - A.ndim, 0) + (...,)]
    pairs = list(zip((1,) * (source.ndim - len(counts)) + counts, source.shape, strict=True))
    result = new_array([extent for pair in pairs for extent in pair], A.dtype)
    result[...] = source[(None, slice(None)) * source.ndim]
    return result.reshape([count * extent for count, extent in pairs])


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    source, number = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if np.ndim(repeats):
        return source[along(number, source.ndim, _repeated_positions(np.broadcast_to(repeats, source.shape[number])))]
    result = new_array((*source.shape[: number + 1], repeats, *source.shape[number + 1 :]), source.dtype)
    result[...] = np.expand_dims(source, number + 1)
    return result.reshape(with_extent(source.shape, number, source.shape[number] * repeats))


def _repeated_positions(repeats: Any) -> Any:
    if np.any(repeats < 0):
        raise ValueError("a number of repeats is negative")
    ends = np.cumsum(repeats)
    positions = new_array(ends[-1] if len(ends) else 0, np.int64)
    for k in prange(len(ends)):
        for place in range(ends[k] - repeats[k], ends[k]):
            positions[place] = k
    return positions


def positions_of(positions: range) -> Any:
    return np.arange(positions.start, positions.stop, positions.step)


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    picks = np.asarray(indices) + 0 if np.ndim(indices) else indices
    return np.ravel(a)[picks] if axis is None else a[along(axis, a.ndim, picks)]


def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    if indices.ndim != arr.ndim:
        raise ValueError("take_along_axis takes indices with as many axes as the array")
    lines = [np.arange(extent)[(..., *[None] * (arr.ndim - 1 - k))] for k, extent in enumerate(arr.shape)]
    return arr[with_extent(lines, axis, indices + 0)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    length, cuts = ary.shape[normalize_axis_index(axis, ary.ndim)], indices_or_sections
    if np.ndim(cuts) == 0:
        if length % cuts:
            raise ValueError("array split does not result in an equal division")
        cuts = [length // cuts * (k + 1) for k in range(cuts - 1)]
    return [ary[along(axis, ary.ndim, slice(*ends))] for ends in zip((None, *cuts), (*cuts, None), strict=True)]


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(parts := indices_or_sections):
        return split(ary, parts, axis)
    if parts < 1:
        raise ValueError("the number of sections must be positive")
    least, more = divmod(ary.shape[normalize_axis_index(axis, ary.ndim)], parts)
    return split(ary, [k * least + min(k, more) for k in list(range(1, parts))], axis)


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


def copyto(dst: Any, src: Any) -> None:
    dst[...] = src


def unravel_index(indices: Any, shape: Any) -> Any:
    if np.any((indices < 0) | (indices >= prod(shape))):
        raise ValueError("an index is out of bounds for an array of this shape")
    return unravel(indices, tuple(shape))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    mine, theirs = (tuple(range(a.ndim - axes, a.ndim)), tuple(range(axes))) if isinstance(axes, int) else axes
    count = len(normalize_axis_tuple(mine, a.ndim))
    left = np.moveaxis(a, mine, tuple(range(a.ndim - count, a.ndim)))
    right = np.moveaxis(b, theirs, tuple(range(count)))
    rows, inner, columns = left.shape[: a.ndim - count], right.shape[:count], right.shape[count:]
    if left.shape[a.ndim - count :] != inner:
        raise ValueError("the axes that tensordot sums over differ in length")
    product = left.reshape(prod(rows), prod(inner)) @ right.reshape(prod(inner), prod(columns))
    return product.reshape((*rows, *columns)) if rows or columns else product[0, 0]


def _above_diagonal(m: Any) -> Any:
    return np.arange(m.shape[-1]) - np.arange(m.shape[-2:][0])[:, None]


def triu(m: Any, k: Any = 0) -> Any:
    return np.where(_above_diagonal(m) >= k, m, m.dtype.type(0))


def tril(m: Any, k: Any = 0) -> Any:
    return np.where(_above_diagonal(m) <= k, m, m.dtype.type(0))


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = np.float64) -> Any:
    return (np.arange(N if M is None else M) - np.arange(N)[:, None] <= k).astype(dtype)


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, np.bool_))


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~tri(n, m, k - 1, np.bool_))


def indices(dimensions: Any) -> Any:
    return np.stack(meshgrid(*[np.arange(extent) for extent in dimensions], indexing="ij"))


def ix_(*args: Any) -> Any:
    lines = [np.flatnonzero(each) if np.asarray(each).dtype == np.bool_ else np.asarray(each) for each in args]
    return tuple([line[(None,) * k + (slice(None),) + (None,) * (len(lines) - 1 - k)] for k, line in enumerate(lines)])


def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("diag takes an array of one axis or two")
    result = new_array((len(v) + abs(k),) * 2, v.dtype)
    result[...] = 0
    for i in prange(len(v)):
        result[i + max(-k, 0), i + max(k, 0)] = v[i]
    return result


def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise ValueError("in a kernel, fill_diagonal takes a matrix")
    for i in prange(min(a.shape)):
        a[i, i] = val if np.ndim(val) == 0 else val[i % len(val)]


def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError('the indexing of meshgrid is "xy" or "ij"')
    places = [1 - k if indexing == "xy" and k < 2 <= len(xi) else k for k in list(range(len(xi)))]
    lines = [np.ravel(x)[(None,) * k + (..., *[None] * (len(xi) - 1 - k))] for x, k in zip(xi, places, strict=True)]
    return tuple([np.broadcast_to(line, [np.size(xi[k]) for k in places]).copy() for line in lines])


def grids(slices: Any, is_tuple: bool, is_open: bool) -> Any:
    """`np.mgrid[slices]` or `np.ogrid[slices]`"""
    lines = [_line(0 if s.start is None else s.start, s.stop, 1 if s.step is None else s.step) for s in slices]
    if not is_tuple:
        return lines[0]
    dtype, ndim = np.result_type(*lines), len(lines)
    opened = tuple(
        [line.astype(dtype)[(..., *[None] * (ndim - 1 - k))][(None,) * k + (...,)] for k, line in enumerate(lines)]
    )
    return opened if is_open else np.stack([np.broadcast_to(line, [len(each) for each in lines]) for line in opened])


def _line(start: Any, stop: Any, step: Any) -> Any:
    return np.linspace(start, stop, int(abs(step))) if isinstance(step, complex) else np.arange(start, stop, step)


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def inner(a: Any, b: Any) -> Any:
    return np.dot(a, b if np.ndim(b) < 2 else b.mT)


def vdot(a: Any, b: Any) -> Any:
    return np.vecdot(np.ravel(a), np.ravel(b))


def kron(a: Any, b: Any) -> Any:
    if a.ndim != b.ndim:
        raise ValueError("in a kernel, kron takes arrays with the same number of axes")
    products = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return products.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(a: Any, b: Any) -> Any:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("for large arrays, cross takes vectors of 3 elements along the last axis")
    return stack([a[..., j] * b[..., k] - a[..., k] * b[..., j] for j, k in ((1, 2), (2, 0), (0, 1))], -1)
