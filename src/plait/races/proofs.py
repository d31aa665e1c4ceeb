"""Prove that one iteration of a parallel loop uses what another writes, and word the error.

It takes more than a shared cell. A read counts only where its value is used, and a store only where it may change the
cell, so that `u[i] = mean if i % 2 == colour else u[i]` stays legal. What data decide is never proved.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

from plait import ops
from plait.analysis.dependence import Dependence, dependences
from plait.analysis.nests import Guard, Nest, Reference
from plait.analysis.numbering import STEADY, positions, source_of
from plait.ir import Buffer, Function, Op, Region, Value, report
from plait.ir.operations import Access, Elementwise, For, If, Load, Parallel, Shuffle
from plait.ops import Vector
from plait.races.flow import Flow
from plait.races.updates import Updates
from plait.storage import Field

Given = Mapping[Hashable, Any]

_IDEMPOTENT = ("minimum", "maximum", "and", "or")
_DEEPEST_CHOICE = 4
_MOST_MISSES = 16
"""Suspects that come to no proof, after which the rest of an unrolled loop is taken to be like them."""
_FEW = 8
"""A loop whose length comes from data is taken to have at least so many iterations."""


class Scope(NamedTuple):
    """Where a parallel loop stands in its function."""

    loop: Parallel
    region: Region
    path: tuple[tuple[Op, Region], ...]
    """The operations around it from the outermost on, each with the region that leads to it."""

    @property
    def around(self) -> list[For | Parallel]:
        """The loops next to it, in each iteration of which it runs."""
        loops: list[For | Parallel] = []
        for op, _ in reversed(self.path):
            if not (isinstance(op, For) or (isinstance(op, Parallel) and not op.sparse)):
                break
            loops.append(op)
        return loops


def scopes_in(region: Region, path: tuple[tuple[Op, Region], ...] = ()) -> Iterator[Scope]:
    """Each loop comes before those inside it, which may still change. A whole-array statement has no races."""
    for op in list(region.ops):
        if isinstance(op, Parallel) and not op.is_statement:
            yield Scope(op, region, path)
        for inner in op.regions:
            yield from scopes_in(inner, (*path, (op, inner)))


def given_in(function: Function, fields: Sequence[Field], values: Sequence[Any]) -> Given:
    """The inputs of one call."""
    given: dict[Hashable, Any] = dict(zip(function.body.args, values, strict=True))
    for param, field in zip(function.fields, fields, strict=True):
        for axis, (origin, extent) in enumerate(zip(field.origin, field.shape, strict=True)):
            given[param, "origin", axis], given[param, "extent", axis] = origin, extent
    return given


class Prover:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.numbering = nest, nest.numbering
        self._updates: dict[Buffer, Updates] = {}

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.nest.loop)

    def updates(self, buffer: Buffer) -> Updates:
        if buffer not in self._updates:
            self._updates[buffer] = Updates(self.nest, self.flow, self.nest.accesses[buffer])
        return self._updates[buffer]

    def in_call(self, scope: Scope, writes: Sequence[Access], others: Sequence[Access]) -> Dependence | None:
        """For a nest that is given the inputs of a call, a dependence that this call will meet."""
        for op, region in scope.path:
            outcome = self.numbering.of(op.condition).constant if isinstance(op, If) else None
            if outcome is not None and bool(outcome) != (region is op.body):
                return None
        proofs = (each for found in self.suspects(writes, others) for each in self.proofs(found))
        return next((each for each in proofs if each.is_implied(each.certain, _FEW)), None)

    def meet_as_data_decide(self, writes: Sequence[Access], reads: Sequence[Access]) -> bool:
        """Whether two iterations are sure to name one cell, with only conditions on data to keep them from it."""
        nest, from_data = self.nest, self.numbering.from_data
        sides = [[each for each in nest.references(side) if not nest.is_from_data(each)] for side in (writes, reads)]
        guarded = {each.op for side in sides for each in side if not from_data.isdisjoint(dict(each.guards))}
        first, second = (
            [each._replace(guards=tuple(test for test in each.guards if test[0] not in from_data)) for each in side]
            for side in sides
        )
        return bool(guarded) and any(
            guarded & {found.first.op, found.second.op}
            and not self._is_pivot(found.first, found.second)
            and found.is_implied(found.certain, _FEW)
            for found in dependences(nest, first, second, provable=True)
        )

    def suspects(self, writes: Sequence[Access], others: Sequence[Access]) -> Iterator[Dependence]:
        """The dependences between accesses that no data decide."""
        misses = 0
        for found in dependences(self.nest, self._decidable(writes), self._decidable(others), provable=True):
            if self._is_pivot(found.first, found.second):
                continue
            yield found
            misses += not found.certain
            if misses == _MOST_MISSES:
                return

    def proofs(self, suspect: Dependence) -> Iterator[Dependence]:
        """The ways in which it is certain to matter, each under some condition."""
        if not suspect.certain:
            return
        write, second = self._changing(suspect.first), suspect.second
        for other in self._used(second) if second.op.reads else [self._changing(second)]:
            is_same = (write, other) == (suspect.first, second)
            if (found := suspect if is_same else Dependence(self.nest, write, other)).certain:
                yield found

    def _decidable(self, accesses: Sequence[Access]) -> list[Reference]:
        """An access that both sides of a branch make counts as one outside it."""
        nest, from_data = self.nest, self.numbering.from_data
        references = [self._untested(each) for each in nest.references(accesses) if not nest.is_from_data(each)]
        seen: dict[Hashable, Reference] = {}
        for each in references:  # which grows
            seen[each.op.name, each.coordinates, each.guards] = each
            if each.guards and (test := each.guards[0])[0] in from_data:
                other = seen.get((each.op.name, each.coordinates, ((test[0], not test[1]), *each.guards[1:])))
                if other and all(side.op.reads or self._changing(side) is side for side in (each, other)):
                    references.append(each._replace(guards=each.guards[1:]))
        return [each for each in references if from_data.isdisjoint(dict(each.guards))]

    def _untested(self, reference: Reference) -> Reference:
        """`if v > cell: cell = v` counts as `cell = max(cell, v)` does."""
        op = reference.op
        if op.writes and reference.guards and (update := self.updates(op.buffer).found.get(op)):
            tests = {self.numbering.of(test.operands[0]) for test in update.tests}
            return reference._replace(guards=tuple(guard for guard in reference.guards if guard[0] not in tests))
        return reference

    def _is_idempotent(self, write: Access) -> bool:
        update = self.updates(write.buffer).found.get(write)
        return update is not None and update.reducer in _IDEMPOTENT

    def _is_pivot(self, write: Reference, read: Reference) -> bool:
        """In `d[i, j] = min(d[i, j], d[i, k] + d[k, j])`, data decide whether the row that all read ever changes."""
        atoms = {
            atom for at in read.coordinates if at for atom, _ in at.form.terms if self.numbering.level[atom] > STEADY
        }
        is_shared = atoms <= self.nest.ranges.keys() and not atoms.issuperset(self.nest.axes)
        return is_shared and self._is_idempotent(write.op)

    def _changing(self, write: Reference) -> Reference:
        """A write, where it does not put back what its cell holds."""
        op, position, numbering = write.op, write.position or 0, self.numbering

        def differs(node: Value, depth: int, *, from_zero: bool = False) -> Vector:
            value, at = numbering.element.get(node, (node, 0))
            match value.op:
                case Load(buffer=op.buffer, index=index) if not from_zero:
                    gaps = [
                        numbering.of(a, at) - numbering.of(b, position) for a, b in zip(index, op.index, strict=True)
                    ]
                    return reduce(ops.or_, (gap in numbering.from_data or ops.ne(gap, 0) for gap in gaps), False)
                case Elementwise(name="select", operands=[test, a, b]) if depth:
                    sides = [differs(side, depth - 1, from_zero=from_zero) for side in (a, b)]
                    return ops.and_(*sides) if test in numbering.from_data else ops.select(test, *sides)
                case Elementwise(name="cast", operands=[a]):
                    return differs(a, depth, from_zero=from_zero)
                case Elementwise(name="add" | "sub", operands=[a, b]) if depth and not from_zero:
                    return ops.or_(differs(a, depth - 1), differs(b, depth - 1, from_zero=True))
            return not (from_zero and node.constant == 0)

        if self._is_idempotent(op):
            return write
        changes = numbering.value(differs(numbering.of(op.value, position), _DEEPEST_CHOICE))
        return write if changes.constant else write._replace(guards=(*write.guards, (changes, True)))

    def _used(self, read: Reference) -> Iterator[Reference]:
        """A read, once for each set of conditions under which its value comes to have an effect."""
        nest, numbering, flow = self.nest, self.numbering, self.flow
        pending = [(read.op.results[0], read.position or 0, frozenset[Guard]())]
        seen, given = set(pending), set[frozenset[Guard]]()

        def added(guards: frozenset[Guard], *more: Guard) -> frozenset[Guard]:
            """The cell has been read, so if data decide on the use, some iteration is taken to use it."""
            return guards.union(each for each in more if each[0] not in numbering.from_data).difference(read.guards)

        def reach(value: Value, position: int, guards: frozenset[Guard]) -> None:
            if (value, position, guards) not in seen and len(guards) <= _DEEPEST_CHOICE:
                seen.add((value, position, guards))
                pending.append((value, position, guards))

        while pending and frozenset() not in given:
            value, position, guards = pending.pop()
            for target, op, region in flow.copies[value]:
                taken = [(numbering.of(op.condition), region is op.body)] if isinstance(op, If) else []
                reach(target, position, added(guards, *taken))
            for user in flow.users[value]:
                if isinstance(user, Shuffle):
                    for at in positions(user.results[0]):
                        source, source_position = source_of(user, at)
                        if source is value and source_position == position:
                            reach(user.results[0], at, guards)
                elif user.name == "select" and value is not user.operands[0]:
                    test = numbering.of(user.operands[0], position), value is user.operands[1]
                    reach(user.results[0], position, added(guards, test))
                elif user.is_pure:
                    for result in user.results:
                        reach(result, position, guards)
                elif (total := added(guards, *(() if user is nest.loop else nest.guards(user)[0]))) not in given:
                    given.add(total)
                    ordered = sorted(total, key=lambda guard: (numbering.serial[guard[0]], guard[1]))
                    yield read._replace(guards=(*read.guards, *ordered))


def overlap_error(write: Access, other: Access) -> ValueError:
    message = f"`{other.label}` and `{write.label}` overlap, so the iterations of a parallel loop depend on each other"
    return ValueError(_showing(message, write, other, "Pass a copy of one, or loop over range(...) to keep the order."))


def dependence_error(kind: type[Exception], write: Access, other: Access) -> Exception:
    when = " in this call" if kind is ValueError else ""
    message = f"the iterations of a parallel loop have no order, but depend on each other through `{write.label}`{when}"
    return kind(_showing(message, write, other, "Loop over range(...) to keep the order, or write to another array."))


def _showing(message: str, write: Access, other: Access, hint: str) -> str:
    first = report(f"{message}. One {'reads' if other.reads else 'writes'} a cell here:", other.site)
    return f"{first}\n{report('and another writes it here:', write.site, hint)}"
