"""The box in which the checks of a parallel loop cannot fail, as the conditions on it are collected."""

from collections.abc import Sequence
from functools import reduce

from plait import ops
from plait.analysis.ranges import limits
from plait.analysis.spans import FAR, Span, Spans
from plait.ir import Value
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder

EMPTY = -2 * FAR
"""The end of a box that no loop reaches."""


class Interior:
    """It is made just outside its loop, and is half-open."""

    def __init__(self, b: Folder, rank: int, slowest: int, rim: int | None) -> None:
        self.b, self.level = b, b.level
        self.slowest = slowest
        """The axis that is emptied if a condition on no axis fails."""
        self.rim = rim
        """An axis on which no condition may be put."""
        self.args: Sequence[Value] = ()
        self.lows: list[Vector] = [limits(INT64).low] * rank
        self.highs: list[Vector] = [limits(INT64).high] * rank
        self.counters: dict[Value, Span] = {}
        """The start and the stop of the serial loops inside, where those are fixed."""
        self._answers: dict[tuple[Value, Value, Value, bool, bool], bool] = {}

    def is_fixed(self, value: Value) -> bool:
        """Whether a value does not change in the loop."""
        return self.b.depth(value) <= self.level

    def insist(self, condition: Vector) -> None:
        """Empty the box unless a fixed condition holds."""
        self.highs[self.slowest] = ops.select(condition, self.b.value(self.highs[self.slowest]), EMPTY)

    def intersect(self, other: "Interior") -> None:
        self.lows = list(map(ops.maximum, self.b.values(self.lows), other.lows))
        self.highs = list(map(ops.minimum, self.b.values(self.highs), other.highs))

    def require(self, index: Value, low: Vector, high: Vector) -> bool:
        """Shrink the box until `low <= index < high` holds in it, if the index is simple and its branch is not cold."""
        b = self.b
        form = b.facts.form(index)
        if form is None or not b.can_hoist_to(self.level):
            return False
        moving = [(atom, factor) for atom, factor in form.terms if atom in self.args]
        rest = sorted(form.terms.difference(moving), key=lambda term: b.place(term[0]))
        is_exact = all(self.is_fixed(atom) or atom in self.counters for atom, _ in rest)  # or the box may be too small
        is_moderate = max(abs(form.constant), form.span) <= 2**40 and all(abs(factor) <= 2**16 for _, factor in moving)
        if len(moving) > 1 or not (is_exact and is_moderate):
            return b.facts.number((index >= low) & (index < high)) == 1
        spans = Spans(b, b.facts, lambda value: value if self.is_fixed(value) else None, self.counters)
        least, most = map(clamped, spans.of_sum(rest, form.lowest.constant, form.lowest.constant + form.span))
        is_valid = spans.hold
        axis = self.args.index(moving[0][0]) if moving else self.slowest
        if axis == self.rim:
            return False
        if moving:
            # low - least <= factor * i <= high - 1 - most
            factor, first, last = moving[0][1], low - least, high - 1 - most
            if factor < 0:
                factor, first, last = -factor, -last, -first
            self.lows[axis] = ops.maximum(self.lows[axis], (first + (factor - 1)) // factor)
            self.highs[axis] = ops.minimum(self.highs[axis], last // factor + 1)
        else:
            is_valid &= (least >= low) & (most < high)
        self.highs[axis] = ops.select(is_valid, b.value(self.highs[axis]), EMPTY)
        return True

    def contains(self, index: Value, origin: Value, extent: Value, is_sparse: bool) -> bool:
        """Require that an index lies on an axis. The accesses to the elements of a cell all ask the same."""
        if (key := (index, origin, extent, is_sparse, self.b.can_hoist_to(self.level))) not in self._answers:
            require = self.require if is_sparse else self.require_unless_idle
            self._answers[key] = require(index, origin, origin + extent)
        return self._answers[key]

    def require_unless_idle(self, index: Value, low: Vector, high: Vector) -> bool:
        """Skip the condition if an inner loop has no iterations. Not for trees, whose look-ups leave that loop."""
        b, form, before = self.b, self.b.facts.form(index), [*self.lows, *self.highs]
        holds = self.require(index, low, high)
        loops = [ends for counter, ends in self.counters.items() if form and counter in dict(form.terms)]
        if holds and loops:
            is_idle = reduce(ops.or_, (start >= stop for start, stop in loops))
            pairs = zip(before, [*self.lows, *self.highs], strict=True)
            after = [new if new is old else ops.select(is_idle, b.value(old), new) for old, new in pairs]
            self.lows, self.highs = after[: len(self.lows)], after[len(self.lows) :]
        return holds


def clamped(value: Value) -> Value:
    result: Value = ops.minimum(ops.maximum(value, -FAR), FAR)
    return result
