"""What a kernel does by hand about a field's border, and what that comes to in the interior.

There, `(i + 1) % n`, `min(i + 1, n)` and `max(i - 1, 0)` are simply neighbours, and `i > 0` is true. Each shrinks the
interior, so it must be told from a pattern such as `i % 8` or `i < n // 2`, which would leave little of it.
"""

from collections.abc import Sequence

from plait import ops
from plait.ir import Op, Region, Value
from plait.ir.machine import ACCESSES
from plait.ops import INT64, PRIMITIVES, Vector
from plait.passes.core.facts import Interval
from plait.passes.core.folder import Folder
from plait.passes.core.linear import Form
from plait.passes.loops.interior import FAR, Interior, clamped

_LIMITERS = ("mod", "minimum", "maximum")
_TESTS = ("lt", "le", "eq", "ne")
_SAFE = Interval(-3 * FAR // 2, 3 * FAR // 2)
"""Holds every index, and no two of its numbers differ by more than an int64."""
_THICKEST = 3
"""The cells of a border that a test marks."""
_SHORTEST = 16
"""The least extent that is taken to have a border."""


class Borders:
    """Of one loop, given its old body and its new bounds."""

    def __init__(self, b: Folder, body: Region, bounds: Sequence[Value]) -> None:
        self.indices = _indices(body)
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
        if op.name in _TESTS and self.starts and operands[0].dtype == INT64 and not operands[0].shape:
            return self._decided(interior, op.name, *operands)
        return None

    def _decided(self, interior: Interior, name: str, x: Value, y: Value) -> Vector | None:
        """The outcome of a test of an index against about the loop's start, or about any of its stops."""
        b, test = interior.b, PRIMITIVES[name].meaning
        forms = b.facts.scalar_form(x), b.facts.scalar_form(y)
        if not all(b.facts.reach(form).within(_SAFE) for form in forms):
            return None
        difference = forms[0].plus(forms[1], -1)
        for axis, start in self.starts.items():
            arg = interior.args[axis]
            sign = dict(difference.terms).get(arg, 0)
            crossing = Form.of(arg).plus(difference, -sign)
            for inward, end in ((1, start), *((-1, stop) for stop in self.stops)) if abs(sign) == 1 else ():
                gap = crossing.plus(b.facts.scalar_form(end), -1)
                if gap.is_number and abs(gap.constant) <= _THICKEST:
                    outcome = test(sign * inward, 0)
                    nearest = end + (gap.constant + inward * int(test(0, 0) != outcome))
                    low, high = (nearest, _SAFE.high) if inward > 0 else (_SAFE.low, nearest + 1)
                    return outcome if interior.require(arg, low, high) else None
        return None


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
    """The values that become an index, perhaps after being limited or chosen, or that bound a loop over one."""
    pending = [index for op in body.walk() if op.name in ACCESSES for index in op.operands[2:]]
    ranges = {op.regions[0].args[0]: op.operands[:2] for op in body.walk() if op.name == "for"}
    found = set()
    while pending:
        value = pending.pop()
        if value not in found and value.op and value.op.name in (*_LIMITERS, "select"):
            pending += value.op.operands
        pending += ranges.pop(value, ())
        found.add(value)
    return frozenset(found)


def _is_shifted(index: Value) -> bool:
    while index.op and index.op.name in ("minimum", "maximum"):
        first, second = index.op.operands
        index = second if first.constant is not None else first
    return index.op is not None and index.op.name in ("add", "sub")
