"""The options of a field, checked and put in one form."""

import operator
from typing import Any, NamedTuple, cast, get_args

import numpy as np

from plait.errors import LayoutError
from plait.storage.dtypes import DType
from plait.storage.fieldtype import COORDINATE_LIMIT, Boundary

Shape = tuple[int, ...]

MAX_AXES = 64


class Options(NamedTuple):
    """What gives a store's elements their coordinates, and what lies around them."""

    origin: Shape
    boundary: Boundary = "error"
    background: bytes = b""
    """One cell in row-major order; empty for all-zero bytes."""


def as_options(shape: Shape, dtype: DType, cell: Shape, origin: Any, boundary: Any, background: Any) -> Options:
    """The options of a field of this shape, dtype and cell."""
    return Options(_as_origin(origin, shape), _as_boundary(boundary), _as_background(background, dtype, cell))


def as_integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{role} must be an integer, not {value!r}") from None


def as_integers(value: Any, count: int, role: str) -> Shape:
    """`count` integers, from a sequence of them or one for all."""
    if not np.iterable(value):
        return (as_integer(value, role),) * count
    integers = tuple(as_integer(item, f"each entry of {role}") for item in value)
    if len(integers) != count:
        raise LayoutError(f"{role} is {integers}, but the field has {count} axes; give one integer for each axis")
    return integers


def trimmed(shape: Any, whole: Shape) -> Shape:
    """The extents that the `shape` option leaves of `whole`."""
    if shape is None:
        return whole
    extents = as_integers(shape, len(whole), "shape")
    if not all(0 <= extent <= limit for extent, limit in zip(extents, whole, strict=True)):
        raise LayoutError(f"the shape {extents} does not fit in {whole}; shape only trims, so use a larger layout")
    return extents


def _as_origin(origin: Any, shape: Shape) -> Shape:
    lows = as_integers(0 if origin is None else origin, len(shape), "origin")
    if not all(-COORDINATE_LIMIT <= low <= COORDINATE_LIMIT - n for low, n in zip(lows, shape, strict=True)):
        raise LayoutError(f"a field of shape {shape} at the origin {lows} is out of reach; stay within 2**60 of zero")
    return lows


def _as_boundary(boundary: Any) -> Boundary:
    if not isinstance(boundary, str) or boundary not in get_args(Boundary):
        raise ValueError(f"unknown boundary {boundary!r}; use 'error', 'constant', 'clamp' or 'wrap'")
    return cast(Boundary, str(boundary))


def _as_background(background: Any, dtype: DType, cell: Shape) -> bytes:
    try:
        data = np.broadcast_to(np.asarray(0 if background is None else background, dtype), cell).tobytes()
    except (TypeError, ValueError, OverflowError) as error:
        kind = OverflowError if isinstance(error, OverflowError) else ValueError
        cells = f"{dtype} cell of shape {cell}" if cell else str(dtype)
        raise kind(f"the background {background!r} is no {cells}; give a value that one cell can hold") from None
    return data if any(data) else b""
