"""Whether fields share memory, as code for one pair and as a routine for many."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch
from plait.passes.core.folder import Folder
from plait.passes.core.options import ANY_MACHINE
from plait.passes.routines.building import build


class Span(NamedTuple):
    """The addresses between which a field lies. With a `period`, it takes only the first `width` bytes of each."""

    low: Value
    high: Value
    width: Value
    period: Value
    """Or 0."""


def is_apart(b: Folder, first: Span, second: Span) -> Vector:
    result = (first.high <= second.low) | (second.high <= first.low)
    if 0 in map(b.facts.number, (first.period, second.period)):
        return result
    gap = (second.low - first.low) % first.period
    fits = (first.width <= gap) & (gap + second.width <= first.period)
    return result | (first.period > 0) & ops.eq(first.period, second.period) & fits


def are_all_apart(b: Folder, spans: Sequence[Span], end: int, start: int) -> Vector:
    """Whether each span before `end` is apart from each other one from `start` on."""
    table = ops.stack([word for span in spans for word in span])
    return ops.ne(b.emit("query", [table, end, start, len(spans)], [Type(INT64)], routine=_comparer())[0], 0)


@cache
def _comparer() -> Function:
    return build("compare.spans", 4, _compare, ANY_MACHINE)


def _compare(b: Folder, table: Value, end: Value, start: Value, count: Value) -> Sequence[Vector]:
    def span(number: Value) -> Span:
        words = len(Span._fields)
        return Span(*(fetch(b, table, number * words + word, Type(INT64)) for word in range(words)))

    def row(mine: Value, so_far: Value) -> Sequence[Value]:
        first = span(mine)
        return b.count(start, count, [so_far], lambda k, fine: [fine & (is_apart(b, first, span(k)) | ops.eq(k, mine))])

    return [ops.cast(b.count(0, end, [True], row)[0], to=INT64)]
