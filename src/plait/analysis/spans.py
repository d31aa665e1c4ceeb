"""Symbolic ranges: the least and the most that an integer comes to in a loop nest, computed at run time before it.

A CPU finds the interior of a loop from them, and a GPU's host tests them once so that no thread has to.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from plait import ops
from plait.analysis.induction import Counter
from plait.analysis.ranges import Facts, Interval
from plait.ir import Builder, Value
from plait.ops import INT64, Vector

Span = tuple[Value, Value]

FAR = 2**61
"""Sums of a few numbers up to this cannot overflow."""

_SMALL = Interval(-(2**31), 2**31)
_NEGATIONS = {"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq"}


class Unbounded(Exception):
    """Nothing is known of a value before the loop."""


class Spans:
    """`outside` gives what a value is before the nest, or None if it changes there. `ranges` has the start and the stop
    of each counter. The spans are right if all the `conditions` hold."""

    def __init__(
        self, b: Builder, facts: Facts, outside: Callable[[Value], Value | None], ranges: Mapping[Value, Span]
    ) -> None:
        self.b, self.facts, self.outside, self.ranges = b, facts, outside, ranges
        self.walks: Mapping[Value, Counter] = {}
        """The counters of `while` loops."""
        self.widest_guess = 2 * _SMALL.high
        """The widest interval that may stand for a value of which nothing else is known."""
        self.known: dict[Value, Span] = {}
        self.conditions: list[Value] = []

    @property
    def hold(self) -> Value:
        return self.b.value(reduce(ops.and_, dict.fromkeys(self.conditions), self.b.value(True)))

    def require(self, span: Span, low: Vector, high: Vector) -> Span:
        self.conditions += (span[0] >= low, span[1] <= high)
        return span

    def of(self, value: Value) -> Span:
        if value not in self.known:
            self.known[value] = self.require(self._derive(value), -FAR, FAR)
        return self.known[value]

    def of_sum(self, terms: Sequence[tuple[Value, int]], least: int, most: int) -> Span:
        """Of some multiples plus a constant in a range. The fixed terms may wrap, as long as the whole does not."""
        low, high = self.b.values([least, most])
        for atom, factor in terms:
            if (fixed := self.outside(atom)) is None:
                limit = FAR // (len(terms) * abs(factor))
                ends = self.require(self.of(atom), -limit, limit)
            else:
                ends = fixed, fixed
            low, high = low + ends[factor < 0] * factor, high + ends[factor > 0] * factor
        self.conditions.append(low <= high)
        return self.require((low, high), -FAR, FAR)

    def _derive(self, value: Value) -> Span:
        if (fixed := self.outside(value)) is not None:
            return fixed, fixed
        if value in self.ranges:
            start, stop = self.ranges[value]
            return self.of(start)[0], self.of(stop)[1] - 1
        name, operands = (value.op.name, value.op.operands) if value.op else ("", ())
        with contextlib.suppress(Unbounded):
            if counter := self._walk_of(value):
                return self._walked(counter)
            if name in ("add", "sub", "mul", "minimum", "maximum", "floordiv"):
                return self._combine(name, *map(self.of, operands))
        if name == "mod":
            return self.b.value(0), self.require(self.of(operands[1]), 1, FAR)[1] - 1
        if name == "neg":
            low, high = self.of(operands[0])
            return -high, -low
        known = self.facts.interval(value) if value.dtype == INT64 else None
        if known and known.within(_SMALL) and known.high - known.low <= self.widest_guess:
            return self.b.value(known.low), self.b.value(known.high)
        if name in ("select", "assume"):
            return _hull([end for choice in operands[-2:] for end in self.of(choice)])
        raise Unbounded

    def _walk_of(self, value: Value) -> Counter | None:
        return self.walks.get(value.op.operands[0] if value.op and value.op.name == "assume" else value)

    def _is_counter(self, value: Value) -> bool:
        return value in self.ranges or self._walk_of(value) is not None

    def _walked(self, counter: Counter) -> Span:
        low, high = self.of(counter.start)
        for limit, shift in counter.ends:
            if (fixed := self.outside(limit)) is not None:
                end = self.require((fixed, fixed), -FAR, FAR)[0] + shift
                return (low, ops.maximum(high, end)) if counter.step > 0 else (ops.minimum(low, end), high)
        raise Unbounded

    def _combine(self, name: str, x: Span, y: Span) -> Span:
        primitive = ops.PRIMITIVES[name]
        if name == "sub":
            return x[0] - y[1], x[1] - y[0]
        if name == "mul":
            x, y = self.require(x, *_SMALL), self.require(y, *_SMALL)
        elif name == "floordiv":
            self.require(y, 1, FAR)
        else:
            return primitive(x[0], y[0]), primitive(x[1], y[1])
        return _hull([primitive(a, c) for a in x for c in y])

    def suppose(self, condition: Value, holds: bool) -> None:
        """Narrow the spans of loop indices by what a branch knows, such as `0 < i < n - 1`."""
        name, operands = (condition.op.name, condition.op.operands) if condition.op else ("", ())
        if name == "not":
            self.suppose(operands[0], not holds)
        elif name == ("and" if holds else "or"):
            for operand in operands:
                self.suppose(operand, holds)
        elif name in ("lt", "le", "eq", "ne") and operands[0].dtype == INT64:
            for side, (this, other) in enumerate((operands, operands[::-1])):
                with contextlib.suppress(Unbounded):
                    self._narrow(this, other, name if holds else _NEGATIONS[name], is_left=not side)

    def _narrow(self, this: Value, other: Value, relation: str, *, is_left: bool) -> None:
        """By `this relation other`, or the other way round, where `this` is a loop index plus a constant."""
        form = self.facts.scalar_form(this)
        index = next((atom for atom, _ in form.terms if form.terms == {(atom, 1)} and self._is_counter(atom)), None)
        if index is None or abs(form.constant) > _SMALL.high:
            return
        (low, high), (least, most) = self.of(index), (end - form.constant for end in self.of(other))
        if relation == "ne":
            is_one = ops.eq(least, most)
            low, high = (ops.select(is_one & ops.eq(end, least), end + k, end) for end, k in ((low, 1), (high, -1)))
        if relation == "eq" or (relation != "ne" and (relation in ("lt", "le")) == is_left):
            high = ops.minimum(high, most - (relation in ("lt", "gt")))
        if relation == "eq" or (relation != "ne" and (relation in ("lt", "le")) != is_left):
            low = ops.maximum(low, least + (relation in ("lt", "gt")))
        self.known = {value: span for value, span in self.known.items() if self._is_counter(value)} | {
            index: (low, high)
        }


def _hull(ends: Sequence[Value]) -> Span:
    return reduce(ops.minimum, ends), reduce(ops.maximum, ends)
