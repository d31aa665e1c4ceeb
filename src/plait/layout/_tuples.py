"""Nested tuples of integers: the shapes, strides and coordinates that layouts are made of."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any, SupportsIndex, TypeAlias

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"
IntTupleLike: TypeAlias = "SupportsIndex | Sequence[IntTupleLike]"

MAX_DEPTH = 100


def as_integer(value: Any, role: str) -> int:
    """`value` as a plain int; `role` names it in the error."""
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise ArgumentError(f"{role} must be an integer, not {described(value)}")


def as_positive(value: object, role: str) -> int:
    """`value` as a plain int of at least 1."""
    number = as_integer(value, role)
    if number < 1:
        raise LayoutError(f"{role} must be at least 1, not {number}")
    return number


def is_sequence(value: object) -> bool:
    """Whether `value` can stand for a tuple: a list or an array can, text cannot."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return bool(getattr(value, "ndim", 0))


def as_int_tuple(value: Any, role: str, _depth: int = 0) -> IntTuple:
    """`value` rebuilt from plain ints and plain tuples."""
    if type(value) is int:
        return value
    if type(value) is not tuple and not is_sequence(value):
        return as_integer(value, f"each entry of {role}")
    if _depth >= MAX_DEPTH:
        raise LayoutError(f"{role} is nested more than {MAX_DEPTH} deep")
    return tuple([item if type(item) is int else as_int_tuple(item, role, _depth + 1) for item in value])


def as_shape(value: object) -> IntTuple:
    """`value` as a nested tuple of sizes."""
    shape = as_int_tuple(value, "a shape")
    for size in leaves(shape):
        if size < 0:
            raise LayoutError(f"the shape {text(shape)} has a negative size, {size}")
    return shape


def described(value: object) -> str:
    """A value of the wrong kind, as an error message names it."""
    if value is None:
        return "None"
    shown = repr(value) if isinstance(value, str) else text(value)
    return f"the {type(value).__name__} {shown if len(shown) <= 60 else shown[:57] + '...'}"


def text(value: object) -> str:
    """A nested tuple as CuTe prints it: `(2,(3,4))`, with `_` for None."""
    if isinstance(value, tuple):
        return f"({','.join(map(text, value))})"
    return "_" if value is None else str(value)


def modes(value: IntTuple) -> tuple[IntTuple, ...]:
    """The top-level entries; an integer is its own only one."""
    return (value,) if isinstance(value, int) else value


def leaves(value: IntTuple) -> list[int]:
    """The integers, left to right."""
    if isinstance(value, int):
        return [value]
    found = []
    for item in value:
        if isinstance(item, int):
            found.append(item)
        else:
            found += leaves(item)
    return found


def leaf_paths(value: IntTuple) -> list[tuple[int, ...]]:
    """For each of `leaves(value)`, the mode numbers that lead to it."""
    if isinstance(value, int):
        return [()]
    return [(k, *path) for k, item in enumerate(value) for path in leaf_paths(item)]


def mode_name(path: Sequence[int]) -> str:
    """`mode 1.0` for mode 0 inside mode 1."""
    return f"mode {'.'.join(map(str, path)) or 0}"


def nest_like(profile: IntTuple, items: Iterable[IntTuple]) -> IntTuple:
    """`profile` with its leaves replaced by `items`, in order."""
    return _nest(profile, iter(items))


def _nest(profile: IntTuple, items: Iterator[IntTuple]) -> IntTuple:
    if isinstance(profile, int):
        return next(items)
    return tuple([next(items) if isinstance(mode, int) else _nest(mode, items) for mode in profile])


def size_of(shape: IntTuple) -> int:
    """The number of coordinates in `shape`."""
    return shape if isinstance(shape, int) else prod(leaves(shape))


def depth_of(value: IntTuple) -> int:
    """The levels of brackets."""
    return 0 if isinstance(value, int) else 1 + max(map(depth_of, value), default=0)


def running_products(sizes: Iterable[int]) -> list[int]:
    """The strides that pack `sizes` with the first fastest. An empty mode counts as 1, as in NumPy."""
    strides, stride = [], 1
    for size in sizes:
        strides.append(stride)
        stride *= size or 1
    return strides


def column_major_strides(shape: IntTuple) -> IntTuple:
    """The strides that pack `shape` with its leftmost leaf fastest."""
    return nest_like(shape, running_products(leaves(shape)))


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def same_structure(a: IntTuple, b: IntTuple) -> bool:
    """`congruent`, for arguments that are already checked."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int)
    return len(a) == len(b) and all(map(same_structure, a, b))


def digits(index: int, sizes: Iterable[int]) -> list[int]:
    """`index` in the mixed radix `sizes`, lowest digit first."""
    found = []
    for size in sizes:
        index, digit = divmod(index, size)
        found.append(digit)
    return found
