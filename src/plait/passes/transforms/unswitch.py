"""Take a choice among inner parallel loops out of the parallel loop around them, if all its iterations choose alike.

The nest can then be planned as a whole, and the way that is not taken is never compiled.

Assumes scalarised IR.
"""

from collections.abc import Sequence
from functools import partial, reduce

from plait import ops
from plait.ir import Function, Op, Value
from plait.ir.operations import If, Parallel, outermost_loops
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter


def unswitch(function: Function) -> Function:
    choices = {loop: found for loop in outermost_loops(function.body) if (found := _choices(loop))}
    return _Unswitcher(choices).run(function) if choices else function


def _choices(loop: Parallel) -> list[If]:
    found = [
        op for op in loop.body.find(If) if op.likely is not False and any(each.find(Parallel) for each in op.regions)
    ]
    own = loop.body.own_values() if found else ()
    return [op for op in found if op.condition not in own]


class _Unswitcher(Rewriter):
    def __init__(self, choices: dict[Parallel, list[If]]) -> None:
        super().__init__()
        self.choices = choices
        self.outcomes: dict[Value, bool] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, If) and op.condition in self.outcomes:
            return self.inline(op.regions[not self.outcomes[op.condition]])
        if not (isinstance(op, Parallel) and op in self.choices):
            return self.copy(op, operands)
        b, choices = self.b, self.choices[op]
        usual = dict.fromkeys((each.condition for each in choices if each.likely), True)
        even = next((each.condition for each in choices if each.likely is None), None)

        def given(outcomes: dict[Value, bool]) -> Sequence[Value]:
            self.outcomes = outcomes
            results = self.copy(op, operands)
            self.outcomes = {}
            return results

        def as_usual() -> Sequence[Value]:
            """Each further even choice would double the copies."""
            if even is None:
                return given(usual)
            return b.when(self.new[even], *(partial(given, {**usual, even: outcome}) for outcome in (True, False)))

        is_usual = reduce(ops.and_, map(self.new.__getitem__, usual), b.value(True))
        return b.when(is_usual, as_usual, partial(given, {}), likely=True)
