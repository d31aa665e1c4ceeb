"""The updates that a parallel loop may make to a variable from outside it."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from plait import ops
from plait.frontend import arithmetic, merging
from plait.frontend.conversion import as_num, describe, to_element, unrounded
from plait.frontend.diagnostics import Refusal
from plait.frontend.merging import Mismatch, Slot
from plait.frontend.promotion import Element
from plait.frontend.values import Complex, Num, Share
from plait.frontend.views import Stored


def _skipping_nan(extreme: arithmetic.Operator, python: arithmetic.Operator, identity: float) -> arithmetic.Operator:
    def update(total: Any, term: Any) -> Num:
        met, a, b = arithmetic.meeting(total, term)
        # A total that starts as a Python number has the type of its float terms, like any that a loop replaces.
        element = met if b.element.is_float else arithmetic.chosen_type(a, b)
        a, b = to_element(a, element), unrounded(b, element)
        return extreme(a, python(identity, b) if element.is_float else b)  # type: ignore[no-any-return]

    return update


least = _skipping_nan(arithmetic.minimum, arithmetic.least, math.inf)
greatest = _skipping_nan(arithmetic.maximum, arithmetic.greatest, -math.inf)
"""Python's `min` and `max` without an order: a NaN term is skipped, a NaN start is kept, and -0 is below +0."""

_REDUCERS = {
    arithmetic.add: "add",
    arithmetic.subtract: "add",
    arithmetic.multiply: "mul",
    arithmetic.bitwise_and: "and",
    arithmetic.bitwise_or: "or",
    arithmetic.bitwise_xor: "xor",
    arithmetic.minimum: "minimum",
    arithmetic.maximum: "maximum",
    least: "minimum",
    greatest: "maximum",
}
_SPELLINGS = {"add": "+=", "mul": "*=", "and": "&=", "or": "|=", "xor": "^=", "minimum": "min", "maximum": "max"}
_ON_BOOLS = {"add": "or", "mul": "and", "minimum": "and", "maximum": "or"}


def contribute(share: Share, operator: arithmetic.Operator, update: Callable[[Num], Num]) -> Share:
    """The share after one more update with this operator."""
    reduction, reducer = share.reduction, _REDUCERS.get(operator)
    if reducer is None:
        refuse_assignment(share)
    if reduction.reducer not in (None, reducer):
        raise Refusal(
            f"this parallel loop reduces `{reduction.name}` with both {_SPELLINGS[reduction.reducer]} and "
            f"{_SPELLINGS[reducer]}, so the order would matter",
            "Use one variable for each operator, and combine them after the loop.",
        )
    reduction.reducer = reducer
    value: Any = update(share.value)
    value = as_num(value) if isinstance(value, Stored) else value
    if not isinstance(value, Num) and not (isinstance(value, Complex) and reducer == "add"):
        raise Refusal(
            f"a parallel loop cannot reduce `{reduction.name}` to {describe(value)}",
            "Start it from np.zeros(shape), or loop over range(...).",
        )
    return Share(reduction, value)


def refuse_assignment(share: Share) -> NoReturn:
    name = share.reduction.name
    raise Refusal(
        f"cannot assign `{name}` like this: it comes from outside the parallel loop, whose iterations have no order",
        f"Reduce it with +=, -=, *=, &=, |=, ^=, `{name} = min({name}, ...)` or max; or use another name for a "
        "temporary; or loop over range(...).",
    )


def primitive(reducer: str | None, element: Element) -> ops.Primitive:
    name = reducer or "add"
    return ops.PRIMITIVES[_ON_BOOLS.get(name, name) if element.is_bool else name]


def counting(share: Share, form: Slot) -> Any:
    """A sum of Python's integers is a counter."""
    return merging.as_counter(form) if share.reduction.reducer == "add" else form


def joined(name: str, form: Slot, share: Any) -> Any:
    """The form that holds both a reduction's value so far and an iteration's share."""
    try:
        if isinstance(share, Share):
            return merging.loosened(merging.join(form, share.value, widening=True, replacing=True))
    except Mismatch:
        pass
    raise Refusal(f"this loop changes the shape of `{name}`, which it reduces", "Start it from np.zeros(shape).")
