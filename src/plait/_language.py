"""The names that have a meaning of their own in a kernel: `grid`, `prange`, `Const`, `sample` and the atomics."""

import itertools
import re
import sys
import types
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from plait.errors import PlaitError

_T = TypeVar("_T")
_COMPILED_IN = "compiled in"

Const: TypeAlias = Annotated[_T, _COMPILED_IN]
"""Annotates a parameter whose value is compiled in, as in `def blur(x, radius: pt.Const[int])`."""


class Inlined:
    """A wrapper, such as a kernel, that other kernels call by inlining its function."""

    def __init__(self, function: types.FunctionType) -> None:
        self._function = function


def const_parameters(function: types.FunctionType) -> frozenset[str]:
    """The parameters that are annotated `Const`, also where annotations are kept as strings."""

    def is_const(annotation: Any) -> bool:
        if isinstance(annotation, str):
            head = re.match(r"""['"]?(?:\w+\.)*(\w*)""", annotation)
            name = head[1] if head else ""
            return name == "Const" or is_marked(function.__globals__.get(name))
        return is_marked(annotation)

    def is_marked(annotation: Any) -> bool:
        return any(mark is _COMPILED_IN for mark in getattr(annotation, "__metadata__", ()))

    return frozenset(name for name, annotation in _annotations(function).items() if is_const(annotation))


def _annotations(function: types.FunctionType) -> dict[str, Any]:
    """From Python 3.14 on they are evaluated when asked for, and may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        import annotationlib

        try:
            return function.__annotations__
        except Exception:
            return annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return function.__annotations__


def grid(*axes: SupportsIndex | range | Sequence[SupportsIndex | range]) -> Iterator[Any]:
    """The points of a box, for a parallel loop. Each axis is an extent or a range; a single tuple is a shape.

    Outside a kernel this gives the same points in row-major order: integers for one axis, and otherwise tuples.
    """
    listed: Any = axes
    if len(axes) == 1 and not isinstance(axes[0], range) and hasattr(axes[0], "__len__"):
        listed = axes[0]
    ranges = [axis if isinstance(axis, range) else range(axis) for axis in listed]
    return iter(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges)


def prange(*bounds: SupportsIndex) -> range:
    """`range` as a parallel loop. Outside a kernel it is `range`."""
    return range(*bounds)


def sample(x: Any, position: Any) -> Any:
    """Multilinear interpolation, with cells at the integers and following `boundary`.

    A neighbour of weight 0 is never out of bounds. In Python, `position` may also be an N x ndim array.
    """
    return import_module("plait.library.sampling").sample_at(x, position)


def new_array(shape: Any, dtype: Any) -> Any:
    """For Plait's own algorithms: `np.empty`, but in memory however small it is."""
    return np.empty(shape, dtype)


def task_count(work: int) -> int:
    """For Plait's own algorithms: how many threads are worth so many operations. Only speed may depend on it."""
    return 1


def atomic_add(x: Any, q: Any, v: Any) -> Any:
    """Add `v` to the cell `x[q]` at once, and return the cell's old value."""
    _only_in_kernels("atomic_add")


def atomic_min(x: Any, q: Any, v: Any) -> Any:
    """Lower the cell `x[q]` to `v` at once, and return the cell's old value."""
    _only_in_kernels("atomic_min")


def atomic_max(x: Any, q: Any, v: Any) -> Any:
    """Raise the cell `x[q]` to `v` at once, and return the cell's old value."""
    _only_in_kernels("atomic_max")


def atomic_cas(x: Any, q: Any, old: Any, new: Any) -> Any:
    """Store `new` in the cell `x[q]` if it has the bits of `old`, at once, and return the cell's old value."""
    _only_in_kernels("atomic_cas")


def _only_in_kernels(name: str) -> NoReturn:
    raise PlaitError(f"pt.{name} works only inside a kernel; from Python, read and assign x[q]")
