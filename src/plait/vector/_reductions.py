"""Reductions in the even-odd order, and scans in sequence."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ops import Vector
from plait.vector import _exact as exact
from plait.vector._operands import Integers, constant_axes, fresh, stretch, unify

Combine = Callable[[Vector, Vector], Vector]
Axes = Integers | None


class Kind(NamedTuple):
    """A way to combine two elements."""

    combine: Combine
    takes: str
    """The kinds of dtype."""
    reducer: str | None = None
    """The primitive whose identity an empty reduction gives."""


def _reading_as(letter: str, combine: Combine) -> Kind:
    """MLIR's integers have no sign, so its kinds say how to read them."""

    def reread(a: Vector, b: Vector) -> Vector:
        dtype = np.dtype(f"{letter}{a.dtype.itemsize}")
        if a.dtype in (dtype, ops.BOOL):
            return combine(a, b)
        return ops.bitcast(combine(ops.bitcast(a, to=dtype), ops.bitcast(b, to=dtype)), to=a.dtype)

    return Kind(reread, "iu" if letter == "i" else "biu")


_KINDS = {
    "add": Kind(ops.add, "iuf", "add"),
    "mul": Kind(ops.mul, "iuf", "mul"),
    "and": Kind(ops.and_, "biu", "and"),
    "or": Kind(ops.or_, "biu", "or"),
    "xor": Kind(ops.xor, "biu", "xor"),
    "minsi": _reading_as("i", exact.minimum),
    "maxsi": _reading_as("i", exact.maximum),
    "minui": _reading_as("u", exact.minimum),
    "maxui": _reading_as("u", exact.maximum),
    "minnumf": Kind(exact.min, "f"),
    "maxnumf": Kind(exact.max, "f"),
    "minimumf": Kind(exact.minimum, "f"),
    "maximumf": Kind(exact.maximum, "f"),
}


def kind_named(name: str) -> Kind:
    if name not in _KINDS:
        raise ValueError(f"unknown kind {name!r}; the kinds are {', '.join(_KINDS)}")
    return _KINDS[name]


def along(v: Vector, axis: int, key: int | slice) -> Vector:
    return v[(slice(None),) * axis + (key,)]


def _even_odd(combine: Combine, v: Vector, axis: int) -> Vector:
    """Carrying an odd last element up unchanged is the same as padding with the identity."""
    while (count := v.shape[axis]) > 1:
        pairs = combine(along(v, axis, slice(0, count - 1, 2)), along(v, axis, slice(1, count, 2)))
        if count % 2:
            pairs = ops.rearrange(lambda *parts: np.concatenate(parts, axis), pairs, along(v, axis, slice(-1, None)))
        v = pairs
    return along(v, axis, 0)


def _reduce(name: str, kind: Kind, v: Vector, axis: Axes) -> Vector:
    (v,) = unify(name, kind.takes, v)
    axes = range(v.ndim) if axis is None else constant_axes(axis, v.ndim)
    if any(v.shape[k] == 0 for k in axes):
        if kind.reducer is None:
            raise ValueError(f"{name} of no elements has no value")
        kept = [extent for k, extent in enumerate(v.shape) if k not in axes]
        return np.full(kept, ops.identity(kind.reducer, v.dtype))[()]
    return fresh(reduce(partial(_even_odd, kind.combine), sorted(axes, reverse=True), v))


def reduce_add(v: Vector, axis: Axes = None) -> Vector:
    """The even-odd sum, in the vector's own dtype. Several axes are reduced one after the other, the last first."""
    return _reduce("reduce_add", _KINDS["add"], v, axis)


def reduce_mul(v: Vector, axis: Axes = None) -> Vector:
    """The even-odd product, in the vector's own dtype."""
    return _reduce("reduce_mul", _KINDS["mul"], v, axis)


def reduce_and(v: Vector, axis: Axes = None) -> Vector:
    """The bits that are set in every element."""
    return _reduce("reduce_and", _KINDS["and"], v, axis)


def reduce_or(v: Vector, axis: Axes = None) -> Vector:
    """The bits that are set in any element."""
    return _reduce("reduce_or", _KINDS["or"], v, axis)


def reduce_xor(v: Vector, axis: Axes = None) -> Vector:
    """The bits that are set in an odd number of elements."""
    return _reduce("reduce_xor", _KINDS["xor"], v, axis)


def reduce_min(v: Vector, axis: Axes = None) -> Vector:
    """The least element, skipping NaN."""
    return _reduce("reduce_min", Kind(exact.min, "biuf"), v, axis)


def reduce_max(v: Vector, axis: Axes = None) -> Vector:
    """The greatest element, skipping NaN."""
    return _reduce("reduce_max", Kind(exact.max, "biuf"), v, axis)


def reduce_minimum(v: Vector, axis: Axes = None) -> Vector:
    """The least element, or NaN if there is one."""
    return _reduce("reduce_minimum", Kind(exact.minimum, "biuf"), v, axis)


def reduce_maximum(v: Vector, axis: Axes = None) -> Vector:
    """The greatest element, or NaN if there is one."""
    return _reduce("reduce_maximum", Kind(exact.maximum, "biuf"), v, axis)


def reduce_in_order_fadd(v: Vector, start: Vector = -0.0) -> Vector:
    """`((start + v[0]) + v[1]) + ...`, in row-major order."""
    v, start = unify("reduce_in_order_fadd", "f", v, start)
    total = stretch("the start of reduce_in_order_fadd", start, ())
    return fresh(reduce(ops.add, (v[position] for position in np.ndindex(v.shape)), total))


def reduction(v: Vector, acc: Vector = None, *, kind: str = "add") -> Vector:
    """`kind(acc, tree)`, with the even-odd tree of all the elements."""
    return _accumulate("reduction", kind, v, acc, None)


def multi_reduction(v: Vector, acc: Vector = None, *, kind: str = "add", dims: Integers) -> Vector:
    """`kind(acc, tree)`, with the even-odd tree over the axes `dims`."""
    return _accumulate("multi_reduction", kind, v, acc, dims)


def _accumulate(name: str, kind_name: str, v: Vector, acc: Vector, axis: Axes) -> Vector:
    kind, title = kind_named(kind_name), f"{name} of kind {kind_name!r}"
    if acc is None:
        return _reduce(title, kind, v, axis)
    v, acc = unify(title, kind.takes, v, acc)
    tree = _reduce(title, kind, v, axis)
    return kind.combine(stretch(f"the accumulator of {name}", acc, tree.shape), tree)


def scan(
    v: Vector, initial: Vector = None, *, kind: str = "add", dim: int = 0, inclusive: bool = True
) -> tuple[Vector, Vector]:
    """The running results along `dim`, in order, and the last of them.

    As in MLIR, an exclusive scan starts from `initial`, and an inclusive one from the first element alone.
    """
    way, title = kind_named(kind), f"scan of kind {kind!r}"
    if initial is None and not inclusive:
        raise TypeError("an exclusive scan needs an initial value")
    v, *given = unify(title, way.takes, *([v] if initial is None else [v, initial]))
    if v.ndim == 0 or 0 in v.shape:
        raise ValueError(f"scan needs an axis with elements, but the vector has shape {v.shape}")
    (axis,) = constant_axes(dim, v.ndim)
    slices = [along(v, axis, k) for k in range(v.shape[axis])]
    starts = [stretch("the initial value of scan", start, slices[0].shape) for start in given]
    results = list(accumulate(slices if inclusive else [*starts, *slices[:-1]], way.combine))
    return ops.stack(results, axis), fresh(results[-1])
