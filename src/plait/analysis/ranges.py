"""What is known of each integer value: the interval that holds it and, for an int64, its linear form.

Facts follow from a value's definition alone, never from the place where it is used, so they survive hoisting.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from plait.analysis.affine import ZERO, Form
from plait.ir import FieldParam, Op, Region, Value
from plait.ir.machine import Assume
from plait.ir.operations import Bound, Const, For, If, Parallel, Shuffle
from plait.ops import INT64, DType
from plait.storage.fieldtype import COORDINATE_LIMIT, NARROW_LIMIT, SHORT

_MOST_TERMS = 8
"""A longer sum is an atom, which keeps the analysis linear in the size of the code."""
_WIDEST_SPAN = 2**61
"""Lanes that lie further apart count as irregular, so that the distance between two of them always fits an int64."""
_TESTS = frozenset({"lt", "le", "eq", "ne", "any", "all"})
"""No rule bounds these. The folder replaces one whose outcome is known."""


class Interval(NamedTuple):
    low: int
    high: int

    def within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high


@cache
def limits(dtype: DType) -> Interval:
    if dtype.kind == "b":
        return Interval(0, 1)
    return Interval(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


_INT64_LOW, _INT64_HIGH = limits(INT64)


class Facts:
    def __init__(self) -> None:
        self.intervals: dict[Value, Interval] = {}
        self.counters: dict[Value, tuple[Form, Form]] = {}
        """The first and the last value of each serial loop's counter."""
        self._forms: dict[Value, Form] = {}

    def counter(self, start: Value, stop: Value) -> Interval:
        """The interval of an index that runs over a range."""
        low = self.interval(start).low
        return Interval(low, max(low, self.interval(stop).high - 1))

    def merge(self, results: Sequence[Value], branches: Sequence[Region]) -> None:
        """Record what follows for the results of an `if`."""
        for result, *choices in zip(results, *(branch.results for branch in branches), strict=True):
            if result.dtype.kind in "iu":
                self.intervals[result] = _hull([end for choice in choices for end in self.interval(choice)])

    def interval(self, value: Value) -> Interval:
        return self.intervals.get(value) or limits(value.dtype)

    def number(self, value: Value) -> int | None:
        """The integer that every element is, if there is one."""
        low, high = self.intervals.get(value, (0, 1))
        return low if low == high else None

    def form(self, value: Value) -> Form | None:
        """None for what is not an int64, and for lanes that differ by amounts not known until run time."""
        form = self._forms.get(value)
        if form is None and not value.shape and value.dtype == INT64:
            form = self._forms[value] = Form.of(value)
        return form

    def scalar_form(self, value: Value) -> Form:
        return self._forms.get(value) or Form.of(value)

    def substituted(self, form: Form, values: Mapping[Value, Value]) -> Form:
        """A form with a value in place of each atom."""
        total = Form(constant=form.constant, steps=form.steps)
        for atom, factor in form.terms:
            total = total.plus(self.scalar_form(values[atom]), factor)
        return total

    def reach(self, form: Form) -> Interval:
        """The interval of a form taken over the integers. Where that fits an int64, nothing wrapped."""
        low = high = form.constant
        if form.steps:
            low, high = low + min(form.steps), high + max(form.steps)
        for atom, factor in form.terms:
            a, b = self.intervals.get(atom, (_INT64_LOW, _INT64_HIGH))
            low, high = (low + factor * a, high + factor * b) if factor > 0 else (low + factor * b, high + factor * a)
        return Interval(low, high)

    def tighten(self, form: Form) -> Interval:
        """The reach of an exact form, with each counter at the ends of its loop: so `i - n < 0` in `range(n)`."""
        low, high = self.reach(form)
        for atom, factor in form.terms:
            if atom in self.counters:
                rest = Form(form.terms - {(atom, factor)}, form.constant, form.steps)
                least, most = (rest.plus(end, factor) for end in self.counters[atom][:: 1 if factor > 0 else -1])
                # An end lies in the counter's interval, so the true sum fits an int64, and an exact form equals it.
                low = max(low, self.reach(least).low) if self.is_exact(least) else low
                high = min(high, self.reach(most).high) if self.is_exact(most) else high
        return Interval(low, high)

    def is_exact(self, form: Form) -> bool:
        low, high = self.reach(form)
        return low >= _INT64_LOW and high <= _INT64_HIGH

    def learn(self, op: Op) -> None:
        """Record what follows for the result of a new operation."""
        result = op.results[0]
        if result.dtype.kind not in "iub" or op.name in _TESTS:
            return
        form = self.derive(op) if result.dtype == INT64 and len(result.shape) <= 1 else None
        if form is not None and form.span <= _WIDEST_SPAN:
            self._forms[result] = form
            if (reach := self.reach(form)).low >= _INT64_LOW and reach.high <= _INT64_HIGH:
                self.intervals[result] = reach
                return
        if (interval := self._interval(op)) is not None and interval.within(limits(result.dtype)):
            self.intervals[result] = interval

    def derive(self, op: Op) -> Form | None:
        """The form of an operation's int64 result."""
        if isinstance(op, Const):
            values = op.value.ravel().tolist()
            return Form.by_lane(frozenset(), values) if values else None
        if op.name not in ("add", "sub", "neg", "mul", "shl", "shuffle"):
            return None
        forms = []
        for operand in op.operands:
            if (form := self.form(operand)) is None:
                return None
            forms.append(form)
        match op.name, forms:
            case "add" | "sub", [a, b]:
                total = a.plus(b, 1 if op.name == "add" else -1)
                return total if len(total.terms) <= _MOST_TERMS else None
            case "neg", [a]:
                return ZERO.plus(a, -1)
            case "mul", [a, b] if b.is_number:
                return a.times(b.constant)
            case "mul", [a, b] if a.is_number:
                return b.times(a.constant)
            case "shl", [a, b] if b.is_number and 0 <= b.constant < 64:
                return a.times(1 << b.constant)
            case "shuffle", [a] if not a.steps and 0 not in op.results[0].shape:
                return a
            case _ if isinstance(op, Shuffle) and op.picks.size:
                sources = zip(forms, op.operands, strict=True)
                lanes = [form.lane(lane) for form, source in sources for lane in range((*source.shape, 1)[0])]
                picked = [lanes[pick] for pick in op.picks.flat]
                if len({lane.terms for lane in picked}) == 1:
                    return Form.by_lane(picked[0].terms, [lane.constant for lane in picked])
        return None

    def _interval(self, op: Op) -> Interval | None:
        match op:
            case Const():
                numbers = op.value.ravel().tolist()
                return Interval(int(min(numbers)), int(max(numbers))) if numbers else None
            case Assume():
                low, high = self.interval(op.value)
                return Interval(max(low, op.low), min(high, op.high))
            case Bound(name="extent"):
                type = op.buffer.type
                is_long = isinstance(op.buffer, FieldParam) and type.is_strided and type.extents[op.axis] is None
                return Interval((SHORT + 1) * is_long, NARROW_LIMIT if type.narrow else 2 * COORDINATE_LIMIT)
            case Bound():
                return Interval(-COORDINATE_LIMIT, COORDINATE_LIMIT)
            case Op(name="popcount" | "clz"):
                return Interval(0, 8 * op.results[0].dtype.itemsize)
        for operand in op.operands:
            if operand.dtype.kind not in "iub":
                return None
        return _arithmetic(op.name, list(map(self.interval, op.operands)))


class LazyFacts(Facts):
    """Those of finished IR, worked out only for the values that are asked about.

    Given the function's body, they are all that a `Folder` would learn by copying it: also of counters and branches.
    """

    def __init__(self, body: Region | None = None) -> None:
        super().__init__()
        self._studied: set[Value] = set()
        if body:
            self._survey(body)

    def _survey(self, region: Region) -> None:
        for op in region.ops:
            if not op.regions:
                continue
            if isinstance(op, For):
                self.intervals[op.counter] = self.counter(op.start, op.stop)
                self.counters[op.counter] = self.scalar_form(op.start), self.scalar_form(op.stop).shifted(-1)
            for inner in op.regions:
                if isinstance(op, Parallel):
                    self.intervals.update(zip(inner.args, map(self.counter, op.starts, op.stops), strict=True))
                self._survey(inner)
            if isinstance(op, If):
                self.merge(op.results, op.regions)

    def learn(self, op: Op) -> None:
        self._studied.update(op.results)
        super().learn(op)

    def interval(self, value: Value) -> Interval:
        return super().interval(self._study(value))

    def number(self, value: Value) -> int | None:
        return super().number(self._study(value))

    def form(self, value: Value) -> Form | None:
        return super().form(self._study(value))

    def scalar_form(self, value: Value) -> Form:
        return super().scalar_form(self._study(value))

    def _study(self, value: Value) -> Value:
        """Learn from the integer operations that lead to a value, each after its operands."""
        if value in self._studied:
            return value
        pending = [(value, False)]
        while pending:
            each, is_ready = pending.pop()
            if is_ready and each.op:
                self.learn(each.op)
            elif each not in self._studied:
                self._studied.add(each)
                op = each.op
                if op and (op.is_pure or isinstance(op, Assume)) and len(op.results) == 1 and each.dtype.kind in "iub":
                    pending += (each, True), *((operand, False) for operand in op.operands)
        return value


def _arithmetic(name: str, operands: list[Interval]) -> Interval | None:
    """The interval of a result over the integers, before it wraps."""
    match name, operands:
        case "cast", [a]:
            return a
        case "add", [a, b]:
            return Interval(a.low + b.low, a.high + b.high)
        case "sub", [a, b]:
            return Interval(a.low - b.high, a.high - b.low)
        case "neg", [a]:
            return Interval(-a.high, -a.low)
        case "abs", [a]:
            return Interval(0, max(-a.low, a.high))
        case "mul", [a, b]:
            return _hull([x * y for x in a for y in b])
        case "minimum", [a, b]:
            return Interval(min(a.low, b.low), min(a.high, b.high))
        case "maximum", [a, b]:
            return Interval(max(a.low, b.low), max(a.high, b.high))
        case ("select", [_, *choices]) | ("shuffle", choices):
            return _hull([end for choice in choices for end in choice])
        case "floordiv", [a, b] if b.low > 0:
            return _hull([x // y for x in a for y in b])
        case "floordiv", [a, b] if a.low >= 0 and b.low >= 0:
            return Interval(0, a.high)
        case "mod", [_, b] if b.low >= 0:
            return Interval(0, max(b.high - 1, 0))
        case "shl", [a, b] if b.low >= 0 and b.high < 64:
            return _hull([x << y for x in a for y in b])
        case "shr", [a, b] if b.low >= 0 and b.high < 64:
            return _hull([x >> y for x in a for y in b])
        case "and", [a, b] if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in operands if side.low >= 0))
        case "or" | "xor", [a, b] if a.low >= 0 and b.low >= 0:
            return Interval(0, 2 ** max(a.high, b.high).bit_length() - 1)
    return None


def _hull(numbers: list[int]) -> Interval:
    return Interval(min(numbers), max(numbers))
