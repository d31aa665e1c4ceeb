"""What a kernel does by hand about a field's border, and what that comes to in the interior.

There, `(i + 1) % n`, `min(i + 1, n)` and `max(i - 1, 0)` are simply neighbours, and `i > 0` is true. Each shrinks the
interior, so it must be told from a pattern such as `i % 8` or `i < n // 2`, which would leave little of it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from plait import ops
from plait.analysis.affine import Form
from plait.analysis.spans import FAR
from plait.ir import Op, Region, Value
from plait.ir.operations import Access, For
from plait.ops import INT64, PRIMITIVES, Vector
from plait.passes.core.folder import Folder
from plait.passes.loops.interior import Interior, clamped

_LIMITERS = ("mod", "minimum", "maximum")
_TESTS = ("lt", "le", "eq", "ne")
_THICKEST = 3
"""The cells of a border that a test marks."""
_SHORTEST = 16
"""The least extent that is taken to have a border."""


class Borders:
    """Of one loop, given its old body and its new bounds."""

    def __init__(self, b: Folder, body: Region, bounds: Sequence[Value]) -> None:
        self.indices = _indices(body)
        self.are_used = False
        made = [index.op for index in self.indices if index.op]
        limiters = [op for op in made if op.name in _LIMITERS and any(map(_is_shifted, op.operands))]
        self.limits = {(op.name, limit) for op in limiters for limit in op.operands}
        """What shifted indices are kept within. Alone, `i % n` may as well repeat a short table."""
        shifted = {operand for op in made if op.name in ("add", "sub") for operand in op.operands}
        starts, stops = bounds[: len(body.args)], bounds[len(body.args) :]
        long = [axis for axis, trips in enumerate(map(b.trips, starts, stops)) if trips is None or trips >= _SHORTEST]
        self.starts = {axis: starts[axis] for axis in long if body.args[axis] in shifted}
        """Of the axes along which the loop reaches for neighbours."""
        self.stops = [stops[axis] for axis in long]

    def within(self, interior: Interior, op: Op, operands: Sequence[Value]) -> Vector | None:
        """What an old operation gives in the interior, if that is simpler."""
        if op.name in _LIMITERS and op.results[0] in self.indices:
            is_limit = any((op.name, operand) in self.limits for operand in op.operands)
            return _unlimited(interior, op.name, *operands, is_limit=is_limit)
        if op.name == "select" and op.results[0] in self.indices:
            return _neighbour(interior, *operands)
        if op.name in _TESTS and self.starts and (test := _Test.of(interior, op.name, *operands)):
            return self._decided(interior, test)
        return None

    def _decided(self, interior: Interior, test: "_Test") -> Vector | None:
        """The outcome of a test of an index against about the loop's start, or about any of its stops."""
        if test.axis not in self.starts:
            return None
        for inward, end in (1, self.starts[test.axis]), *((-1, stop) for stop in self.stops):
            gap = test.crossing.plus(interior.b.facts.scalar_form(end), -1)
            if gap.is_number and abs(gap.constant) <= _THICKEST:
                return test.outcome(inward) if test.settle(interior, inward) else None
        return None


class _Test(NamedTuple):
    """A comparison of two values whose difference is `sign * (index - crossing)`, for one index of the loop."""

    name: str
    operands: tuple[Value, Value]
    axis: int
    sign: int
    crossing: Form

    @classmethod
    def of(cls, interior: Interior, name: str, x: Value, y: Value) -> Self | None:
        if x.dtype != INT64 or x.shape:
            return None
        form = interior.b.facts.scalar_form
        difference = form(x).plus(form(y), -1)
        match [(atom, factor) for atom, factor in difference.terms if not interior.is_fixed(atom)]:
            case [(arg, 1 | -1 as sign)] if arg in interior.args:
                return cls(name, (x, y), interior.args.index(arg), sign, Form.of(arg).plus(difference, -sign))
        return None

    def outcome(self, inward: int) -> Vector:
        """Above the crossing for 1, below it for -1, and at it for 0."""
        return PRIMITIVES[self.name].meaning(self.sign * inward, 0)

    def settle(self, interior: Interior, inward: int) -> bool:
        """Keep the interior to one side, and to where neither operand wraps."""
        if not all(interior.require(operand, -FAR // 4, FAR // 4) for operand in self.operands):
            return False
        nearest = interior.b.compute(self.crossing) + inward * int(self.outcome(0) != self.outcome(inward))
        return interior.require(interior.args[self.axis], *((nearest, FAR) if inward > 0 else (-FAR, nearest + 1)))


def _neighbour(interior: Interior, condition: Value, yes: Value, no: Value) -> Value | None:
    """The usual side of an index such as `j + 1 if j < n - 1 else 0`."""
    made = condition.op
    if not (made and made.name in _TESTS and (test := _Test.of(interior, made.name, *made.operands))):
        return None
    if yes.dtype != INT64 or yes.shape:
        return None
    shifts = [interior.b.facts.scalar_form(side).plus(Form.of(interior.args[test.axis]), -1) for side in (yes, no)]
    match [(side, shift.constant) for side, shift in zip((yes, no), shifts, strict=True) if _is_step(shift)]:
        case [(side, step)] if test.outcome(inward := -1 if step > 0 else 1) == (side is yes):
            return side if test.settle(interior, inward) else None
    return None


def _is_step(shift: Form) -> bool:
    return shift.is_number and 0 < abs(shift.constant) <= _THICKEST


def _unlimited(interior: Interior, name: str, x: Value, y: Value, *, is_limit: bool) -> Value | None:
    b = interior.b
    if name != "mod" and interior.is_fixed(x):
        x, y = y, x
    form = b.facts.form(x)
    if form is None or x.shape or not interior.is_fixed(y) or not any((arg, 1) in form.terms for arg in interior.args):
        return None
    if len(form.terms) + bool(form.constant) < 2 and not is_limit:
        return None
    limit = clamped(y)
    if name != "mod":
        return x if interior.require(x, *((-FAR, limit + 1) if name == "minimum" else (limit, FAR))) else None
    if b.facts.interval(y).high < _SHORTEST:
        return None
    period = b.facts.scalar_form(y)
    reduced = min(form, form.plus(period, -1), key=lambda each: (len(each.terms), abs(each.constant)))
    if reduced is not form:  # as in `(i - 1 + n) % n`, whose sum must not wrap
        x, limit = b.compute(reduced), ops.select(y <= FAR, limit, 0)
    return x if interior.require(x, 0, limit) else None


def _indices(body: Region) -> frozenset[Value]:
    """The values that become an index, perhaps after being limited or chosen, or that are both ends of a window."""
    inner = list(body.walk())
    pending = [index for op in inner if isinstance(op, Access) for index in op.index]
    own = {*body.args, *(result for op in inner for result in op.results)}
    windows = {op.counter: (op.start, op.stop) for op in body.find(For) if own >= {op.start, op.stop}}
    found = set()
    while pending:
        value = pending.pop()
        if value not in found and value.op and value.op.name in (*_LIMITERS, "select"):
            pending += value.op.operands
        pending += windows.pop(value, ())
        found.add(value)
    return frozenset(found)


def _is_shifted(index: Value) -> bool:
    while index.op and index.op.name in ("minimum", "maximum"):
        first, second = index.op.operands
        index = second if first.constant is not None else first
    return index.op is not None and index.op.name in ("add", "sub")
