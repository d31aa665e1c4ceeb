"""Compile in the outcome of a choice that only inputs decide, rather than the inputs themselves.

`a if step % 2 else b` cannot be left to run time if `a` and `b` are fields. Pinning `step` would compile on every
call; guarding on `step % 2` compiles twice.
"""

from collections.abc import Hashable
from typing import Any

from plait._lightclass import lightclass
from plait.frontend.diagnostics import Restart
from plait.frontend.emitter import emitter, known
from plait.frontend.guards import Decision
from plait.frontend.inputs import Inputs
from plait.frontend.values import NOTHING, Num
from plait.ir import Buffer, FieldParam, Function, Op, Region, Site, Value, interpret


@lightclass
class Decided:
    """A pin: the outcome of the choice at this site is compiled in."""

    site: Site | None


def blame(choice: Num) -> frozenset[Hashable] | None:
    """What to pin so that the choice at the current site becomes a constant, or None if data decides it."""
    if not choice.depends:
        return None
    pin = Decided(emitter().site)
    return choice.depends if pin in emitter().pins else frozenset([pin])


def resolved(inputs: Inputs, choice: Num) -> Num:
    """The choice at the current site, as a constant if that has proved necessary."""
    if not choice.depends or Decided(emitter().site) not in emitter().pins:
        return choice
    outcome = known(choice.data)
    if outcome is None:
        if (function := _function_of(inputs, choice)) is None:
            raise Restart(choice.depends)
        (outcome,) = interpret(function, inputs.examples_of_fields, inputs.examples)
        inputs.decisions.append(Decision(function, outcome))
        emitter().needed.append(choice.data)
    return Num.of(outcome[()], choice.element, NOTHING)


def in_this_call(inputs: Inputs, number: Num) -> Any:
    """What a number is, if the inputs decide it. No guard keeps it so: it may only choose between equal codes."""
    if (folded := known(number.data)) is not None:
        return folded[()]
    function = None if number.depends is None else _function_of(inputs, number)
    return function and interpret(function, inputs.examples_of_fields, inputs.examples)[0]


def _function_of(inputs: Inputs, number: Num) -> Function | None:
    if (steps := _computation(number.data)) is None:
        return None
    return Function("decision", inputs.parameters, Region(tuple(inputs.numbers.values()), steps, (number.data,)))


def _computation(result: Value) -> list[Op] | None:
    """The operations that lead from the inputs to a value, in order, unless one of them is more than arithmetic."""
    ordered: dict[Op, None] = {}
    pending = [result.op] if result.op else []
    while pending:
        op = pending[-1]
        if not op.is_pure or any(isinstance(x, Buffer) and not isinstance(x, FieldParam) for x in op.operands):
            return None
        if missing := [operand.op for operand in op.operands if operand.op and operand.op not in ordered]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)
