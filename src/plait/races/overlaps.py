"""Refuse a call whose iterations depend on each other because different arrays share memory, as in `f(a[1:], a)`.

Such fields are rare, so the usual call only compares the ranges of addresses that its fields lie in.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

from plait.analysis.nests import Nest, Placement
from plait.ir import Buffer, Fault, Function
from plait.ir.operations import Access, Load, Scatter, Store
from plait.races.proofs import Prover, Scope, given_in, overlap_error, scopes_in
from plait.storage import Field, Word, byte_strides, may_share_bytes, span

_KEPT = 1024


class Arrangement(NamedTuple):
    """All that the verdict on a call with overlapping spans depends on."""

    gaps: tuple[tuple[int, int, int], ...]
    """The positions of two fields whose spans meet, and the bytes by which the second one's address is higher."""
    words: tuple[tuple[int, ...], ...]
    """Those of each field, from `Word.EXTENT` on."""
    values: tuple[tuple[int, Any], ...]
    """Some run-time values, with their positions."""


class _Loop(NamedTuple):
    scope: Scope
    written: set[int]
    used: set[int]
    """The positions of fields, those that are written included."""


class Overlaps:
    def __init__(self, function: Function, minded: Collection[int] = (), exclusive: Mapping[int, Access] = {}) -> None:
        """If the fields at the `minded` positions overlap any other, the function is not `is_disjoint`.

        The `exclusive` ones may overlap none, since each comes with a write to it that is differentiated.
        """
        self._function, self._minded, self._exclusive = function, minded, exclusive
        self._harmless: set[Arrangement] = set()
        self._relevant: set[int] = set()
        """The run-time values that proofs have looked at."""

    @cached_property
    def _loops(self) -> list[_Loop]:
        loops, positions = [], dict[Buffer, int]((field, field.position) for field in self._function.fields)
        for scope in scopes_in(self._function.body):
            accesses = [op for op in scope.loop.body.find(Load, Store, Scatter) if op.buffer in positions]
            used = {positions[op.buffer] for op in accesses}
            written = {positions[op.buffer] for op in accesses if op.writes}
            if written and len(used) > 1:
                loops.append(_Loop(scope, written, used))
        return loops

    def pairs(self) -> list[tuple[int, int]]:
        """The positions of the fields that could make a race, or that the function takes to be apart."""
        groups = [(written, used) for _, written, used in self._loops]
        groups += [(set(self._minded), set(range(len(self._function.fields))))] * self._function.is_disjoint
        groups += [(set(self._exclusive), set(range(len(self._function.fields))))]
        return sorted({(min(a, b), max(a, b)) for written, used in groups for a in written for b in used - {a}})

    def suit(self, fields: Sequence[Field]) -> bool:
        """Whether the function is the one for a call with these fields."""
        return not self._minded or are_disjoint(fields, self._minded) == self._function.is_disjoint

    def check(self, fields: Sequence[Field], values: Sequence[Any]) -> Arrangement | None:
        """Raises `Fault`. Gives None if all pairs are apart, and else what another call must have to pass too."""
        meeting = _meeting(fields) if self._loops or self._exclusive else ()
        if not (pairs := [(a, b) for a, b in meeting if self._loops_with(a, b) or self._exclusive.keys() & {a, b}]):
            return None
        gaps = tuple((a, b, fields[b]._words[Word.DATA] - fields[a]._words[Word.DATA]) for a, b in pairs)
        words = tuple(field._words[Word.EXTENT :] for field in fields)

        def arrangement() -> Arrangement:
            return Arrangement(gaps, words, tuple((position, values[position]) for position in sorted(self._relevant)))

        if arrangement() not in self._harmless:
            for a, b in pairs:
                if may_share_bytes(fields[a], fields[b]):
                    self._refuse_exclusive(a, b)
                    self._prove(a, b, fields, values)
            if len(self._harmless) >= _KEPT:
                self._harmless.clear()
            self._harmless.add(arrangement())
        return arrangement()

    def _refuse_exclusive(self, a: int, b: int) -> None:
        if write := self._exclusive.get(a) or self._exclusive.get(b):
            message = f"cannot differentiate this write, since `{write.label}` overlaps another array; pass a copy"
            raise Fault(ValueError(message), write.site)

    def _loops_with(self, a: int, b: int) -> list[Scope]:
        return [scope for scope, written, used in self._loops if {a, b} <= used and {a, b} & written]

    def _prove(self, a: int, b: int, fields: Sequence[Field], values: Sequence[Any]) -> None:
        params, args = self._function.fields, self._function.body.args
        if not (placements := _placements({params[a]: fields[a], params[b]: fields[b]})):
            return
        given = given_in(self._function, fields, values)
        for scope in self._loops_with(a, b):
            nest = Nest(scope.loop, around=scope.around, given=given, placements=placements)
            prover = Prover(nest)
            for first, second in ((params[a], params[b]), (params[b], params[a])):
                writes: list[Access] = [op for op in nest.accesses[first] if isinstance(op, Store | Scatter)]
                # Scatters into fields that overlap run on one thread, and so lose nothing.
                others: list[Access] = [op for op in nest.accesses[second] if isinstance(op, Load | Store)]
                if found := prover.in_call(scope, writes, others):
                    raise Fault(overlap_error(found.first.op, found.second.op), None)
            self._relevant = self._relevant | {place for place, arg in enumerate(args) if arg in nest.numbering}


def are_disjoint(fields: Sequence[Field], written: Collection[int]) -> bool:
    """Whether the fields at some positions lie apart from all others."""
    return not any(a in written or b in written for a, b in _meeting(fields))


def _meeting(fields: Sequence[Field]) -> Iterator[tuple[int, int]]:
    """The pairs of fields whose spans meet."""
    unfinished: list[tuple[int, int]] = []
    for low, high, position in sorted((*span(field), position) for position, field in enumerate(fields)):
        unfinished = [(end, other) for end, other in unfinished if end > low]
        yield from ((min(other, position), max(other, position)) for _, other in unfinished)
        unfinished.append((high, position))


def _placements(fields: dict[Buffer, Field]) -> dict[Buffer, Placement]:
    """Empty unless both fields have strides, or are one field's cells under two sets of options."""
    first, second = fields.values()
    if first._type.is_strided and second._type.is_strided:
        return {param: _placed(field, field._words[Word.DATA], byte_strides(field)) for param, field in fields.items()}
    layouts = {(type.dtype, type.hops, type.block, type.offset, type.swizzle) for type in (first._type, second._type)}
    if len(layouts) > 1 or span(first) != span(second):
        return {}
    extents = (*map(max, first.shape + first.cell, second.shape + second.cell), first.dtype.itemsize)
    strides = list(accumulate(extents[:0:-1], mul))[::-1]
    return {param: _placed(field, 0, strides) for param, field in fields.items()}


def _placed(field: Field, data: int, strides: Sequence[int]) -> Placement:
    corner = data + field._type.offset * field._type.unit
    return Placement(corner - sum(map(mul, field.origin, strides)), strides)
