"""A loop as dependence analysis sees it: its counters, and each access with its buffer, affine index and guards."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from plait.analysis.affine import Form
from plait.analysis.numbering import FIRST_AXIS, KNOWN, STEADY, Numbering, positions
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, For, If, Load, Loop, Parallel, Shuffle, Topology, While

Guard = tuple[Value, bool]
"""A condition and its outcome. A counter stands for the condition that its loop has an iteration."""

_MOST_GUARDS = 12
"""An access under more keeps the innermost, so that a long chain of `elif` takes linear time."""


class Coordinate(NamedTuple):
    """It lies between a form and so many more."""

    form: Form
    span: int = 0


class Reference(NamedTuple):
    """The cells that one access or several may reach. Its atoms and conditions are nodes of the nest's `numbering`."""

    op: Access
    """The access, or one that stands for all."""
    position: int | None
    """The element of the access, if this is only one."""
    coordinates: tuple[Coordinate | None, ...]
    """None where the elements differ by more than constants."""
    guards: tuple[Guard, ...]
    is_exact: bool
    """Whether this is one element, which is accessed wherever the guards hold."""


class Range(NamedTuple):
    """The bounds of a counter, which are values of the IR."""

    start: Value
    stop: Value
    is_dense: bool
    """Whether the counter takes every value between them."""


class Placement(NamedTuple):
    """Where a buffer lies in one call, in bytes."""

    address: int
    """Of the element whose coordinates are 0, which need not be inside."""
    strides: Sequence[int]


class Nest:
    def __init__(
        self,
        loop: For | Parallel,
        *,
        around: Sequence[For | Parallel] = (),
        known: Container[Value] | None = None,
        given: Mapping[Hashable, Any] = {},
        placements: Mapping[Buffer, Placement] = {},
    ) -> None:
        """Conditions may use all that is defined before the loop, or else only extents and the `known` values.

        They do not use the counters of the loops `around`, but speak of some iteration of those. For one call, `given`
        has its inputs, as in `Numbering`, and `placements` has buffers that overlap.
        """
        self.loop, self.placements = loop, placements
        self.accesses: dict[Buffer, list[Access]] = {}
        """By the root of their buffer, in the order of the program."""
        self.parents: dict[Op, tuple[Op, Region]] = {}
        """For each operation that is not pure, in the order of the program, the one that holds it and the region."""
        self._written = Counter[Hashable]()
        self._versions: dict[Op, Hashable] = {}
        self._references: dict[tuple[Op, int | None], Reference] = {}
        self._survey(loop, loop.body, loop)
        for load in self._versions:
            if isinstance(load, Load) and not (self._written[load.buffer.root] or self._written[load.buffer.tree]):
                self._versions[load] = None

        axes = _ranges_of(loop)
        self.rank = len(axes)
        self.varying = FIRST_AXIS + self.rank
        """The level of what may change within an iteration, or depends on memory that the loop writes."""
        levels = dict.fromkeys(loop.body.own_values(), self.varying)
        levels |= {counter: FIRST_AXIS + axis for axis, counter in enumerate(axes)}
        levels |= {counter: STEADY for outer in around for counter in _ranges_of(outer)}
        self.numbering = Numbering(
            lambda value: levels.get(value, KNOWN if known is None or value in known else STEADY), self._versions, given
        )
        ranges = {counter: each for op in (*around, *self.parents) for counter, each in _ranges_of(op).items()}
        ranges |= {counter: each._replace(is_dense=True) for counter, each in axes.items()}
        self.ranges = {self.numbering.counter(counter): each for counter, each in ranges.items()}
        """Those of all counters, by their nodes."""
        self.axes = [self.numbering.of(counter) for counter in axes]
        self.outer = [self.numbering.of(counter) for outer in around for counter in _ranges_of(outer)]

    def enclosing(self, op: Op) -> Iterator[tuple[Op, Region]]:
        """The operations between one and the loop, the innermost first, each with the region that holds it."""
        while (parent := self.parents[op])[0] is not self.loop:
            yield parent
            op = parent[0]

    def guards(self, op: Op) -> tuple[tuple[Guard, ...], bool]:
        """What holds where an operation runs, and whether that is all."""
        guards: list[Guard] = []
        parents = list(islice(self.enclosing(op), _MOST_GUARDS + 1))
        for parent, region in parents[:_MOST_GUARDS]:
            conditions = [parent.condition] if isinstance(parent, If | While) else _ranges_of(parent)
            guards += ((self.numbering.of(condition), region is parent.body) for condition in conditions)
        return tuple(guards), len(parents) <= _MOST_GUARDS

    def reference(self, op: Access, position: int | None = None) -> Reference:
        """To one element of an access, or by default to all of them."""
        if position is None and len(positions(op.mask)) == 1:
            position = 0
        if (op, position) not in self._references:
            guards, is_exact = self.guards(op)
            if position is None:
                index, is_exact = tuple(map(self._coordinates, op.index)), False
            else:
                index = tuple(Coordinate(self.numbering.form(self.numbering.of(at, position))) for at in op.index)
                mask = self.numbering.of(op.mask, position)
                guards += () if mask.constant else ((mask, True),)
            self._references[op, position] = Reference(op, position, index, guards, is_exact)
        return self._references[op, position]

    def references(self, accesses: Sequence[Access]) -> list[Reference]:
        return [self.reference(op) for op in accesses if positions(op.mask)]

    def elements(self, op: Access) -> list[Reference]:
        return [self.reference(op, position) for position in positions(op.mask)]

    def is_from_data(self, reference: Reference) -> bool:
        """Whether it takes more than the counters and what is known to say where a reference goes."""
        atoms = (atom for at in reference.coordinates if at for atom, _ in at.form.terms)
        return not (all(reference.coordinates) and self.numbering.from_data.isdisjoint(atoms))

    def _coordinates(self, vector: Value) -> Coordinate | None:
        """A tile has up to a thousand elements, so only its first is looked at closely."""
        if (offsets := offsets_of(vector)) is None:
            return None
        low, high = int(offsets.min()), int(offsets.max())
        return Coordinate(self.numbering.form(self.numbering.of(vector)).shifted(low), high - low)

    def _survey(self, parent: Op, region: Region, loop: Op) -> None:
        """A load's version is the innermost loop around it, and the number of writes before it."""
        for op in region.ops:
            if op.is_pure:
                continue
            self.parents[op] = parent, region
            if isinstance(op, Access):
                self.accesses.setdefault(op.buffer.root, []).append(op)
            if isinstance(op, Load):
                self._versions[op] = loop, self._written[op.buffer.root], self._written[op.buffer.tree]
            elif isinstance(op, Access | Topology) and op.writes:
                self._written[op.buffer.root] += 1
                if isinstance(op, Topology) and op.buffer.tree is not None:  # it may reset the cells of siblings too
                    self._written[op.buffer.tree] += 1
            for inner in op.regions:
                self._survey(op, inner, op if isinstance(op, Loop | Parallel) else loop)


def hull(references: Sequence[Reference]) -> Reference:
    """One reference that covers several to a buffer."""
    if len(references) == 1:
        return references[0]
    index: list[Coordinate | None] = []
    for column in zip(*(each.coordinates for each in references), strict=True):
        first, alike = column[0], [at for at in column if at and column[0] and at.form.terms == column[0].form.terms]
        if first and len(alike) == len(column):
            low, high = min(at.form.constant for at in alike), max(at.form.constant + at.span for at in alike)
            index.append(Coordinate(Form(first.form.terms, low), high - low))
        else:
            index.append(None)
    shared = set(references[0].guards).intersection(*(each.guards for each in references))
    lenient = max(
        (each.op for each in references), key=lambda op: bool(index) and op.rule(0) == op.buffer.type.boundary
    )
    return Reference(lenient, None, tuple(index), tuple(filter(shared.__contains__, references[0].guards)), False)


def _ranges_of(op: Op) -> dict[Value, Range]:
    if isinstance(op, For):
        return {op.counter: Range(op.start, op.stop, True)}
    if not isinstance(op, Parallel):
        return {}
    bounds = zip(op.body.args, op.starts, op.stops, strict=True)
    return {counter: Range(start, stop, not op.sparse) for counter, start, stop in bounds}


def offsets_of(vector: Value, depth: int = 8) -> Any:
    """Each element less the first, as an array of one axis, if those are constants."""
    op = vector.op
    if vector.constant is not None or not vector.shape:
        return np.zeros(1, int) if vector.constant is None else vector.constant.ravel() - vector.constant.flat[0]
    if not (op and depth and op.name in ("add", "sub", "shuffle")):
        return None
    parts = [offsets_of(operand, depth - 1) for operand in op.operands]
    if any(part is None for part in parts):
        return None
    if isinstance(op, Shuffle):
        return (picked := parts[0][op.picks.ravel()]) - picked[0] if len(parts) == 1 else None
    return parts[0] + parts[1] if op.name == "add" else parts[0] - parts[1]
