"""Compute 64-bit integer lanes in 32 bits wherever that gives the same result.

Indices mean int64, but such lanes take twice the registers, and most machines can neither multiply nor convert them.
An operation is narrowed if its operands are known to fit, or if only the low half of its result is used.
"""

from collections.abc import Callable, Container, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.analysis.ranges import Facts, limits
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import For, Loop, Shuffle
from plait.ops import INT32, INT64, PRIMITIVES, UINT64, Vector
from plait.passes.core.peephole import Peephole

_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not"})
"""The low half of their result follows from the low halves of their operands."""
_EXACT = frozenset({"mul", "abs", "minimum", "maximum", "floordiv", "mod", "shr"})
_DEEPEST = 24


def narrow(function: Function) -> Function:
    return Narrower().run(function)


def _state(loop: Op) -> list[tuple[Value, ...]]:
    """For each slot of a loop's state: its result, its argument, its first value and its next."""
    body, count = loop.body, len(loop.results)
    columns = loop.results, body.args, loop.operands, body.results
    return list(zip(*(column[len(column) - count :] for column in columns), strict=True))


def _used_whole(body: Region) -> set[Value]:
    """The values whose high half can matter."""
    pending, sources = list(body.results), dict[Value, Sequence[Value]]()
    for op in body.walk():
        if isinstance(op, Loop):
            pending += op.operands[: len(op.operands) - len(op.results)]
            sources.update((value, slot) for slot in _state(op) for value in slot[:2])
        elif op.name in _MODULAR or op.name in ("select", "shuffle"):
            sources[op.results[0]] = op.operands
        elif not _truncates(op):
            pending += (*op.operands, *(result for region in op.regions for result in region.results))
    found = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources.get(value, ())
    return found


def _stays_narrow(facts: Facts, arg: Value, *values: Value) -> bool:
    """Whether a slot of a loop's state is only ever given values that fit 32 bits, or its own."""
    pending, seen = list(values), {arg}
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value.op and value.op.name == "select":
            pending += value.op.operands[1:]
        elif not facts.interval(value).within(limits(INT32)):
            return False
    return True


def _truncates(op: Op) -> bool:
    return op.name == "cast" and op.results[0].dtype.kind in "iu" and op.results[0].dtype.itemsize <= 4


def _has_wide_lanes(value: Value) -> bool:
    return bool(value.shape) and value.dtype in (INT64, UINT64)


class Narrower(Peephole):
    used_whole: Container[Value] = ()

    def run(self, function: Function) -> Function:
        if any(_has_wide_lanes(result) for loop in function.body.find(Loop) for result in loop.results):
            self.used_whole = _used_whole(function.body)
        return super().run(function)

    def wants(self, op: Op) -> bool:
        return any(map(_has_wide_lanes, op.operands))

    def is_wide(self, value: Value) -> bool:
        """Whether a value is one that would gain from being narrow."""
        return _has_wide_lanes(value)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Loop):
            return self.loop(op, operands)
        if op.name not in PRIMITIVES or not any(map(self.is_wide, operands)):
            return self.copy(op, operands)
        primitive, dtype = PRIMITIVES[op.name], op.results[0].dtype
        do_fit = all(map(self.fits, operands))
        if _truncates(op) or (op.name == "cast" and do_fit):
            return [ops.cast(self.low(operands[0]), to=dtype)]
        if primitive.rule == "compare":
            narrowed = [self.low(operand) for operand in operands] if do_fit else self.relative(*operands)
            return [primitive(*narrowed)]
        (result,) = self.copy(op, operands)
        is_irregular = not result.shape or self.b.facts.form(result) is None
        if op.name in _EXACT and do_fit and self.fits(result) and is_irregular:
            return [ops.cast(primitive(*map(self.low, operands)), to=dtype)]
        return [result]

    def loop(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        """Carry only the low half of what fits 32 bits, or ends up in them."""
        halved = [
            result
            if _has_wide_lanes(result) and (result not in self.used_whole or _stays_narrow(self.b.facts, *slot))
            else None
            for result, *slot in _state(op)
        ]

        if all(old is None for old in halved):
            return self.copy(op, operands)

        def convert(change: Callable[[Value, Value], Value], values: Sequence[Value]) -> list[Value]:
            olds = [None] * (len(values) - len(halved)) + halved
            return [value if old is None else change(value, old) for value, old in zip(values, olds, strict=True)]

        cut = partial(convert, lambda value, _: self.low(value))
        restore = partial(convert, lambda value, old: ops.cast(value, to=old.dtype))

        def body(*args: Value) -> list[Value]:
            return cut(self.inline(op.body, *restore(args)))

        first, *rest = cut(operands)
        if isinstance(op, For):
            return restore(self.b.count(first, rest[0], rest[1:], body))
        return restore(self.b.repeat(first, rest, body))

    def fits(self, value: Value) -> bool:
        return value.dtype in (INT64, UINT64) and self.b.facts.interval(value).within(limits(INT32))

    def low(self, value: Value, depth: int = 0) -> Value:
        """The low half of each element."""

        def make() -> Value:
            result = self.b.value(self.halve(value, depth))
            return self.b.assume(result, *self.b.facts.interval(value)) if self.fits(value) else result

        return self.b.remember(("low", value), make)

    def halve(self, value: Value, depth: int) -> Vector:
        op = value.op
        if op is None or not self.is_wide(value) or depth == _DEEPEST:
            return ops.cast(value, to=INT32)

        def lows(values: Sequence[Value]) -> list[Value]:
            return [self.low(operand, depth + 1) for operand in values]

        match op.name:
            case name if name in _MODULAR:
                return PRIMITIVES[name](*lows(op.operands))
            case "select":
                return ops.select(op.operands[0], *lows(op.operands[1:]))
            case _ if isinstance(op, Shuffle):
                return ops.shuffle(lows(op.operands), op.picks)
            case "assume":
                return lows(op.operands)[0]
            case "shl" if (count := self.b.facts.number(op.operands[1])) is not None and 0 <= count < 32:
                return lows(op.operands[:1])[0] << count
            case "mod" if (size := self.b.facts.number(op.operands[1]) or 0) > 0 and 2**31 % size == 0:
                return lows(op.operands[:1])[0] & (size - 1)
        return ops.cast(value, to=INT32)

    def relative(self, x: Value, y: Value) -> list[Vector]:
        """Two operands that compare as `x` and `y` do. Lanes at constant distances need only their own difference."""
        b, facts = self.b, self.b.facts
        first, second = facts.form(x), facts.form(y)
        if first is None or second is None:
            return [x, y]
        a, c = facts.interval(x), facts.interval(y)
        difference = first.plus(second, -1)
        if difference.span >= 2**30 or max(a.high - c.low, c.high - a.low) >= 2**63 - 2**32:
            return [x, y]
        reach = difference.span + 1
        uniform = ops.minimum(ops.maximum(b.compute(difference.lane(0)), -reach), reach)
        steps = np.array(difference.steps or [0] * x.shape[0], INT32)
        return [ops.cast(uniform, to=INT32), -steps]
