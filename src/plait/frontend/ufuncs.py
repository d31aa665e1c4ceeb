"""Apply an element-wise function to whatever it is given: numbers, vectors, complex numbers or arrays in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

from plait.frontend import arrays, complexes, growing, homes, shapes
from plait.frontend.conversion import describe
from plait.frontend.diagnostics import Refusal
from plait.frontend.values import Complex, Num
from plait.frontend.views import Stored, View


def deliver(result: Any, out: Any) -> Any:
    """Store the result of a function in its `out`, which it then gives."""
    target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if isinstance(target, Num) and target.is_array:
        homes.move(target.place)
    if not isinstance(target, Stored):
        raise Refusal(f"`out` must be an array that has a name, not {describe(target)}")
    arrays.assign(View.of(target), result)
    return target


def apply(function: Callable[..., Any], *operands: Any, on_complex: Callable[..., Any] | None = None) -> Any:
    """`function` takes real numbers and vectors. For an operator, its complex form need not be given."""
    if shapes.is_large(*operands):
        return arrays.mapped(partial(apply, function, on_complex=on_complex), *operands)
    operands = tuple(
        arrays.element(View.of(x), ()) if isinstance(x, Stored) and x.dtype.kind == "c" else x for x in operands
    )
    for operand in operands:
        if isinstance(operand, Complex):
            if rule := on_complex or complexes.OPERATORS.get(function):
                return rule(*operands)
            raise Refusal(f"this operation does not take {describe(operand)}", "Use its .real, its .imag or abs(...).")
    return function(*operands)


def each(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` takes only single numbers, and may branch and loop on them."""
    given = (arrays.in_memory(x) if shapes.shape_of(x) else x for x in map(growing.as_view, operands))
    return arrays.mapped(function, *given)
