"""The updates that a parallel loop may make to a variable from outside it."""

from collections.abc import Callable
from typing import Any, NoReturn

from plait import ops
from plait.frontend import arithmetic, merging
from plait.frontend.diagnostics import Refusal
from plait.frontend.merging import Mismatch, Slot
from plait.frontend.promotion import Element
from plait.frontend.values import Num, Share

_REDUCERS = {
    arithmetic.add: "add",
    arithmetic.subtract: "add",
    arithmetic.multiply: "mul",
    arithmetic.bitwise_and: "and",
    arithmetic.bitwise_or: "or",
    arithmetic.bitwise_xor: "xor",
    arithmetic.minimum: "minimum",
    arithmetic.maximum: "maximum",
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
    return Share(reduction, update(share.value))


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


def joined(name: str, form: Slot, share: Any) -> Any:
    """The form that holds both a reduction's value so far and an iteration's share."""
    try:
        if isinstance(share, Share):
            return merging.loosened(merging.join(form, share.value, growing=True))
    except Mismatch:
        pass
    raise Refusal(f"this loop changes the shape of `{name}`, which it reduces", "Start it from np.zeros(shape).")
