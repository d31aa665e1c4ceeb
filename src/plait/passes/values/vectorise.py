"""Run the body of each `lanes` operation in SIMD lanes, in the manner of ISPC.

A value that is the same in all active lanes stays 0-D, and one that varies gains an axis of lanes. Branches and
loops on varying conditions become masks. Wherever an operation with an effect runs, at least one lane is active.

Composites are expanded here, because their definitions branch too: `log` must not take its slow path for a lane that
is masked off, and `pow(a, x[i])` should take the logarithm of `a` as a scalar.

Assumes that those bodies are 0-D. Guarantees that no `lanes` or composite is left, and that accesses, still in logical
coordinates, carry the mask.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.analysis.conditions import implied, selected
from plait.analysis.divergence import diverges, varying_values
from plait.ir import Function, Op, Region, Type, Value
from plait.ir.composites import definition
from plait.ir.machine import Assume, Lanes
from plait.ir.operations import Access, Atomic, Check, Composite, For, If, Load, Print, Scatter, Store, While
from plait.ops import Shape, Vector
from plait.passes.core.identities import splat_of
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.storage.fieldtype import SHORT


def vectorise(function: Function) -> Function:
    return _Vectoriser().run(function) if function.body.find(Lanes, Composite) else function


class _Vectoriser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.shape: Shape = ()
        self.mask: Vector = True
        self.varying: set[Value] = set()
        self.used: set[Value] = set()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Lanes):
            return self.lanes(op.body, *operands)
        if isinstance(op, Composite):
            return self.expand(op, operands)
        if not self.shape:
            return self.copy(op, operands)
        if op.regions:
            return self.branch(op, operands[0]) if isinstance(op, If) else self.loop(op, operands)
        if isinstance(op, (Check, Print)):
            self.message(op, operands)
            return []
        if isinstance(op, Assume) and operands[0].shape:  # it need not hold of the lanes that are off
            return operands
        if not isinstance(op, (Scatter, Atomic)) and not any(operand.shape for operand in operands):
            return self.copy(op, operands)
        if isinstance(op, Access):
            buffer, mask, *rest = operands
            operands = [buffer, self.widen(mask) & self.mask, *map(self.widen, rest)]
        else:
            operands = [self.widen(operand) for operand in operands]
        return self.b.emit(op.name, operands, [Type(result.dtype, self.shape) for result in op.results], **op.attrs)

    def widen(self, value: Vector) -> Value:
        if (narrow := self.b.value(value)).shape == self.shape:
            return narrow
        wide: Value = self.b.remember(("widened", narrow, self.shape), partial(ops.broadcast, narrow, self.shape))
        return wide

    def fit(self, values: Sequence[Vector], olds: Sequence[Value]) -> list[Value]:
        """Give lanes to the values that stand for varying ones."""
        pairs = zip(self.b.values(values), olds, strict=True)
        return [self.widen(value) if old in self.varying else value for value, old in pairs]

    @contextmanager
    def surveying(self, body: Region, args: Sequence[Value]) -> Iterator[None]:
        """Find what varies and what is used in a 0-D region, which is about to be inlined with these arguments."""
        outer = self.varying, self.used
        self.varying = varying_values(body, (old for old, new in zip(body.args, args, strict=True) if new.shape))
        self.used = {*body.results}
        for inner in body.walk():
            self.used.update(inner.operands, *(region.results for region in inner.regions))
        yield
        self.varying, self.used = outer

    def lanes(self, body: Region, mask: Value, *args: Value) -> Sequence[Value]:
        self.shape = mask.shape
        with self.surveying(body, args):
            results = self.guarded(mask, body, *args)
        self.shape = ()
        return results

    def expand(self, op: Composite, operands: Sequence[Value]) -> Sequence[Value]:
        body = definition(op)
        if shape := op.results[0].shape:  # a register of a tile, whose elements become the lanes
            args = [operand if (scalar := splat_of(operand)) is None else scalar for operand in operands]
            return self.lanes(body, *self.b.values([np.ones(shape, bool), *args]))
        with self.surveying(body, operands):
            return self.inline(body, *operands)

    def masked(self, mask: Vector, region: Region, *args: Value) -> list[Value]:
        outer, self.mask = self.mask, mask
        results = self.inline(region, *args)
        self.mask = outer
        return results

    def guarded(self, mask: Value, region: Region, *args: Value) -> Sequence[Value]:
        """Run a region for the lanes of a mask, which may have none. The results have lanes."""

        def run() -> list[Value]:
            return [self.widen(result) for result in self.masked(mask, region, *args)]

        most = (
            Cpu.cheap_masked_body
            if any(isinstance(op, Store) and op.exclusive for op in region.ops)
            else Cpu.cheap_branch
        )
        is_light = all(count < most and _is_cheap(op) for count, op in enumerate(cost.expanded(region)))
        if is_light and not any(map(self.is_gather, region.find(Load))):
            return run()
        return self.b.when(self.b.any(mask), run, lambda: [np.zeros(self.shape, r.dtype) for r in region.results])

    def is_gather(self, load: Load) -> bool:
        """Whether the lanes each read a long row or cell of their own."""
        type, moving = load.buffer.type, [at in self.varying for at in load.index]
        fastest = type.block.digits[0].axis if type.block.digits else None
        return (
            any(moving) and fastest is not None and not moving[fastest] and (type.extents[fastest] or SHORT + 1) > SHORT
        )

    def branch(self, op: If, condition: Value) -> Sequence[Value]:
        then, otherwise = op.regions
        if not condition.shape:
            bodies = [partial(lambda region: self.fit(self.inline(region), op.results), r) for r in op.regions]
            return self.b.when(condition, *bodies, likely=op.likely)
        if op.likely is False and not otherwise.ops:
            return self.rare_branch(condition, then, otherwise)
        taken, other = self.guarded(condition & self.mask, then), self.guarded(~condition & self.mask, otherwise)
        return [ops.select(condition, a, b) for a, b in zip(taken, other, strict=True)]

    def rare_branch(self, condition: Value, then: Region, otherwise: Region) -> Sequence[Value]:
        """Even the blend is left to the cold path, so the usual one pays only for the test."""
        mask, usual = condition & self.mask, [self.widen(result) for result in self.inline(otherwise)]

        def blend() -> list[Value]:
            return [ops.select(condition, a, b) for a, b in zip(self.masked(mask, then), usual, strict=True)]

        return self.b.when(self.b.any(mask), blend, lambda: usual, likely=False)

    def loop(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        b, body, count = self.b, op.body, len(op.results)
        olds = body.args[len(body.args) - count :]
        state = self.fit(operands[len(operands) - count :], olds)

        def turn(*args: Value) -> list[Value]:
            results = self.inline(body, *args)
            return results[: len(results) - count] + self.fit(results[len(results) - count :], olds)

        if not diverges(op, self.varying):
            if isinstance(op, For):
                return b.count(operands[0], operands[1], state, turn)
            return b.repeat(operands[0], state, turn)
        if isinstance(op, While):
            return self.divergent(op, operands[0], state, turn)

        def counted(counter: Value, *state: Value) -> list[Value]:
            return [counter + 1 < operands[1], counter + 1, *turn(counter, *state)]

        return self.divergent(op, operands[0] < operands[1], [operands[0], *state], counted)

    def divergent(
        self, op: Op, condition: Value, state: list[Value], turn: Callable[..., list[Value]]
    ) -> Sequence[Value]:
        """Go on until every lane has left. Lanes that have left compute garbage, so only what is used afterwards is
        blended: in place if it varies anyway, and otherwise into a copy, so that the original stays uniform."""
        b, first = self.b, len(state) - len(op.results)
        kept = [first + slot for slot, result in enumerate(op.results) if result in self.used]
        copied = [slot for slot in kept if not state[slot].shape]

        def body(mask: Value, *values: Value) -> list[Value]:
            old, copies = values[: len(state)], values[len(state) :]
            outer, self.mask = self.mask, mask
            condition, *new = turn(*old)
            self.mask = outer
            copies = tuple(ops.select(mask, new[slot], copy) for slot, copy in zip(copied, copies, strict=True))
            staying = implied(condition)
            for slot, value in enumerate(new):
                is_blended = slot in kept and slot not in copied
                new[slot] = _blend(mask, value, old[slot]) if is_blended else selected(value, staying)
            uniform, varying = _factors(condition)
            mask &= varying
            return [b.any(mask) & uniform, mask, *new, *copies]

        mask = self.widen(condition & self.mask)
        _, *last = b.repeat(b.any(mask), [mask, *state, *(self.widen(state[slot]) for slot in copied)], body)
        for number, slot in enumerate(copied):
            last[slot] = last[len(state) + number]
        return last[first : len(state)]

    def message(self, op: Check | Print, operands: list[Value]) -> None:
        if isinstance(op, Print):
            self.b.emit("print", [self.widen(self.mask), *operands], render=partial(_each_lane, op.render))
        elif not any(operand.shape for operand in operands):
            self.copy(op, operands)
        else:
            bad = self.widen(~operands[0] & self.mask)
            self.b.check(~self.b.any(bad), partial(_first_lane, op.error), bad, *operands[1:])


def _blend(mask: Value, new: Value, old: Value) -> Vector:
    """`new` in the lanes of a mask. Where it is itself a choice of `old`, one select does for both."""
    match new.op:
        case Op(name="select", operands=[condition, yes, no]) if no is old:
            return _blend(mask & condition, yes, old)
        case Op(name="select", operands=[condition, yes, no]) if yes is old:
            return _blend(mask & ~condition, no, old)
    return ops.select(mask, new, old)


def _factors(condition: Value) -> tuple[Vector, Vector]:
    """A condition as the `and` of a part that is the same in all lanes, and the rest."""
    if (uniform := splat_of(condition)) is not None:
        return uniform, True
    if condition.op and condition.op.name == "and":
        first, second = map(_factors, condition.op.operands)
        return first[0] & second[0], first[1] & second[1]
    return True, condition


def _is_cheap(op: Op) -> bool:
    """Whether an operation is quick, and may run although no lane is active."""
    if isinstance(op, Store) and op.exclusive:
        return op.is_proved and not op.at_edge
    if isinstance(op, Load) and op.at_edge:
        return False
    return (op.is_pure or isinstance(op, Load)) and not op.has_effect and op.name not in ("floordiv", "mod")


def _lanes(mask: Vector, values: Sequence[Vector]) -> list[list[Vector]]:
    return [[value[lane] if value.shape else value for value in values] for lane in np.flatnonzero(mask)]


def _first_lane(function: Callable[..., Any], mask: Vector, *values: Vector) -> Any:
    return function(*_lanes(mask, values)[0])


def _each_lane(render: Callable[..., str], mask: Vector, *values: Vector) -> str:
    return "".join(render(*lane) for lane in _lanes(mask, values))
