"""Hand what one iteration of a serial loop stores to the next in a register, as in `y[i] = a * y[i - 1] + x[i]`.

A recurrence of floats would otherwise wait for memory in every step. Integers come back from there at once, and in a
register LLVM makes branches of their minima. The first iteration is peeled, so that each access that is left fails
where it did. No write may come between the store and the load, since any two fields may overlap.

Assumes unrolled IR.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from plait.analysis import cost
from plait.analysis.ranges import Facts
from plait.ir import Function, Op, Value
from plait.ir.operations import For, If, Load, Store
from plait.ops import Vector, kind
from plait.passes.core.rewrite import Rewriter

_SMALL_BODY = 96
"""In a longer one, there is other work to do while a load waits."""


class _Recurrence(NamedTuple):
    stored: Value
    loads: Sequence[Op]


def carry_stores(function: Function) -> Function:
    loops: dict[Op, tuple[Store, list[Load]]] = {
        op: pairs for op in function.body.walk() if isinstance(op, For) and (pairs := _candidates(op))
    }
    if not loops:
        return function
    facts, found = Facts.of(function.body), {}
    for loop, (store, loads) in loops.items():
        if loads := [load for load in loads if _follows(facts, loop, store, load)]:
            found[loop] = _Recurrence(store.value, loads)
    return _Carrier(found).run(function) if found else function


def _candidates(loop: Op) -> tuple[Store, list[Load]] | None:
    """The store that is a small loop's last write, and the loads from its field before the first."""
    body = loop.body
    inner = list(cost.expanded(body))
    writes = [op for op in inner if op.writes]
    if len(inner) > _SMALL_BODY or any(op.regions and not isinstance(op, If) for op in inner) or not writes:
        return None
    store = writes[-1]
    if (
        not isinstance(store, Store)
        or not store.is_unconditional
        or store not in body.ops
        or kind(store.value.dtype) != "f"
    ):
        return None
    before = takewhile(lambda op: op is not writes[0], inner)
    loads = [op for op in before if isinstance(op, Load) and op.buffer is store.buffer and op.is_unconditional]
    return (store, loads) if loads else None


def _follows(facts: Facts, loop: Op, store: Store, load: Load) -> bool:
    """Whether a load reads the cell that the iteration before has stored to."""
    body = loop.body
    counter, changing = body.args[0], {*body.args[1:], *(result for op in body.walk() for result in op.results)}
    for written, read in zip(store.index, load.index, strict=True):
        form = facts.scalar_form(read)
        factors = dict(form.terms)
        if not changing.isdisjoint(factors) or form.shifted(factors.get(counter, 0)) != facts.scalar_form(written):
            return False
    return True


class _Carrier(Rewriter):
    def __init__(self, recurrences: dict[Op, _Recurrence]) -> None:
        super().__init__()
        self.recurrences = recurrences
        self.carried: dict[Op, Value] = {}
        """What each load gives, in the iterations after the first."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.carried:
            return [self.carried[op]]
        if op not in self.recurrences:
            return self.copy(op, operands)
        (stored, loads), body, (start, stop, *state) = self.recurrences[op], op.body, operands

        def iteration(*args: Value) -> list[Value]:
            return [*self.inline(body, *args), self.new[stored]]

        def later(*args: Value) -> list[Value]:
            self.carried = dict.fromkeys(loads, args[-1])
            results = iteration(*args[:-1])
            self.carried = {}
            return results

        def run() -> Sequence[Value]:
            return self.b.count(start + 1, stop, iteration(start, *state), later)[:-1]

        return self.b.when(start < stop, run, lambda: state)
