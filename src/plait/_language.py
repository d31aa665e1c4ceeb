"""The names that have a meaning of their own in a kernel: `grid`, `Const`, `sample`, `grad`, the atomics and so on."""

import copy
import itertools
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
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

    def __init__(self, function: Any) -> None:
        self._function: Any = function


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


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, memory: int | None = None) -> Callable[..., Any]:
    """The function that runs `f`, which gives a float, and returns its gradient by some arguments.

    A gradient is by the argument's value on entry, and has its type and layout. `memory` is a budget in bytes for saved
    states, beyond which they are computed again.
    """
    return _derivatives().Gradient(f, argnums, memory, with_value=False)  # type: ignore[no-any-return]


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, memory: int | None = None
) -> Callable[..., Any]:
    """As `grad`, but the function returns the value of `f` and then the gradient."""
    return _derivatives().Gradient(f, argnums, memory, with_value=True)  # type: ignore[no-any-return]


def vjp(f: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)` and its pullback, which takes a cotangent like the result and gives one for each argument."""
    return _derivatives().vjp(f, args)  # type: ignore[no-any-return]


def custom_vjp(f: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with `backward(cotangent, *args)` as its rule. That gives a tuple with an entry for each argument."""
    return _derivatives().CustomRule(f, backward)  # type: ignore[no-any-return]


def detach(v: _T) -> _T:
    """A copy of a value, which has no derivative."""
    return copy.deepcopy(v)


def positions_in(argnums: Any, count: int) -> list[int]:
    """Those that `argnums` names, among so many positional arguments."""
    given = argnums if isinstance(argnums, tuple | list) else [argnums]
    if not given or not all(isinstance(each, int | np.integer) and not isinstance(each, bool) for each in given):
        raise TypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}")
    if not all(-count <= each < count for each in given):
        raise TypeError(f"argnums={argnums!r} names an argument that is missing: the call has {count} by position")
    if len({each % count for each in given}) < len(given):
        raise ValueError(f"argnums={argnums!r} names an argument twice")
    return [int(each) % count for each in given]


def _derivatives() -> Any:
    return import_module("plait.library.derivatives")


def differentiate(f: Any, argnums: Any, memory: Any, args: Any, kwargs: Any) -> Any:
    """For Plait's own algorithms: the value of a call, and the gradient."""
    _only_in_kernels("grad")


def differentiate_into(outputs: Any, cotangents: Any, f: Any, argnums: Any, memory: Any, args: Any) -> Any:
    """The same for a whole kernel. It fills an output for each leaf of those arguments that holds floats."""
    _only_in_kernels("grad")


def call_as_kernel(f: Any, args: Any) -> Any:
    """For Plait's own algorithms: the call that is all of a kernel."""
    _only_in_kernels("vjp")


def is_differentiated() -> bool:
    """For Plait's own algorithms: whether the call is part of a function whose gradient is taken."""
    return False


def with_rule(f: Any, backward: Any, args: Any, kwargs: Any = None) -> Any:
    """For Plait's own algorithms: a call of what `custom_vjp` gives."""
    _only_in_kernels("custom_vjp")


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
