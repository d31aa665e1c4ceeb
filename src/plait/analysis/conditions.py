"""What follows where a condition holds, such as the one on which a loop goes round again."""

from collections.abc import Mapping

from plait.ir import Op, Value
from plait.ir.operations import If

Known = Mapping[Value, bool]


def implied(condition: Value, outcome: bool = True) -> Known:
    """The truth of the values that a condition is made of, as far as it decides them."""
    known: dict[Value, bool] = {}
    pending = [(condition, outcome)]
    while pending:
        value, truth = pending.pop()
        if value not in known:
            known[value] = truth
            pending += consequences(value, truth)
    return known


def consequences(value: Value, truth: bool) -> list[tuple[Value, bool]]:
    match value.op, truth:
        case Op(name="not", operands=[operand]), _:
            return [(operand, not truth)]
        case (Op(name="and", operands=both), True) | (Op(name="or", operands=both), False):
            return [(operand, truth) for operand in both]
        case Op(name="if", operands=[condition]), _ if not value.shape:
            sides = _sides(value)
            for taken, (this, other) in ((True, sides), (False, sides[::-1])):
                if other.constant is not None and bool(other.constant) != truth:
                    return [(condition, taken), (this, truth)]
    return []


def selected(value: Value, known: Known) -> Value:
    """A value without the selects that are decided."""
    while value.op and value.op.name == "select" and value.op.operands[0] in known:
        value = value.op.operands[1 if known[value.op.operands[0]] else 2]
    return value


def source_of(value: Value, known: Known) -> Value:
    """The same through branches too. What it gives may lie inside one, where it can be studied but not used."""
    while (op := (value := selected(value, known)).op) and isinstance(op, If) and op.operands[0] in known:
        value = _sides(value)[0 if known[op.operands[0]] else 1]
    return value


def _sides(result: Value) -> list[Value]:
    assert result.op
    slot = next(slot for slot, other in enumerate(result.op.results) if other is result)
    return [region.results[slot] for region in result.op.regions]
