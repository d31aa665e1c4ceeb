"""Whether different iterations of a loop meet in a cell. Every pass that reorders or keeps accesses asks here.

    found = dependence(store, load, Nest(loop))

    None                  they never meet
    found.distance        how many iterations apart they do, on the axes where that is a constant
    found.possible        they do not unless this run-time condition holds; `ALWAYS` if nothing more is known
    found.certain         they do if this one holds

Buffers of different roots are taken to be apart, which for two fields is a run-time test of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce

from plait import ops
from plait.analysis.constraints import (
    NEVER,
    ONE,
    Case,
    Constraint,
    Either,
    Sum,
    Unknown,
    all_of,
    at_most,
    below,
    count,
    decided,
    equal,
    is_feasible,
    none_of,
    plus,
    project,
    shifted,
    times,
    unequal,
)
from plait.analysis.linearise import System, node_of
from plait.analysis.nests import Nest, Reference, hull
from plait.analysis.numbering import FIRST_AXIS
from plait.ir import Builder, Value
from plait.ir.operations import Access, Parallel
from plait.ops import INT64, Vector

Condition = Sequence[Case]
"""On what is known before the loop. It holds if one of its cases does, so an empty one never does."""
ALWAYS: Condition = [[]]

_MOST_CASES = 12
_LARGEST_PROBLEM = 64
"""No condition or proof is sought from more constraints, which takes seconds. A red-black sweep has about 30."""
LONG_LOOP = 2**16
"""A dependence that every loop of this length has belongs to the program, and not to its arguments."""
_MOST_TESTS = 96
"""For one search, beside two for each reference. What is then left is given as a whole."""


def dependence(a: Access, b: Access, nest: Nest) -> "Dependence | None":
    """Whether one iteration may reach a cell by `a`, and another by `b`."""
    found = Dependence(nest, nest.reference(a), nest.reference(b))
    return found if found.is_possible else None


def dependences(
    nest: Nest, firsts: Sequence[Reference], seconds: Sequence[Reference], *, provable: bool = False
) -> Iterator["Dependence"]:
    """Those between the elements of two sets of references, each set to one buffer.

    The sets are first tested as wholes, and halved only while they may meet, so most stencils take one test.
    A search for those that are `provable` leaves out more, and is quicker.
    """
    pending = [(_distinct(firsts), _distinct(seconds))] if firsts and seconds else []
    tests = _MOST_TESTS + 2 * (len(firsts) + len(seconds))
    while pending:
        a, b = pending.pop()
        tests -= 1
        found = Dependence(nest, hull(a), hull(b))
        if not (found.may_be_certain if provable else found.is_possible):
            continue
        if tests < 0 or (len(a) == len(b) == 1 and None not in (a[0].position, b[0].position)):
            yield found
        elif len(a) == len(b) == 1:
            pending.append((_elements(nest, a[0]), _elements(nest, b[0])))
        elif len(a) > len(b):
            pending += (a[len(a) // 2 :], b), (a[: len(a) // 2], b)
        else:
            pending += (a, b[len(b) // 2 :]), (a, b[: len(b) // 2])


def carried_dependences(nest: Nest) -> "tuple[Condition, Dependence | None]":
    """Where some iterations may depend on each other through one buffer. If any long loop has that, also a cause."""
    condition: Condition = []
    for accesses in nest.accesses.values():
        writes = nest.references([op for op in accesses if op.writes])
        for others in ([op for op in accesses if op.reads], [op for op in accesses if op.writes]) if writes else ():
            for found in dependences(nest, writes, nest.references(others)):
                condition = either([*condition, *found.possible])
                if condition is ALWAYS or found.is_implied(found.possible, LONG_LOOP):
                    return ALWAYS, found
    return condition, None


def _distinct(references: Sequence[Reference]) -> list[Reference]:
    """Without the later ones of those that are alike."""
    firsts: dict[object, Reference] = {}
    for each in references:
        firsts.setdefault(each.op if each.position is None else (each.coordinates, each.guards, each.op.name), each)
    return list(firsts.values())


def _elements(nest: Nest, whole: Reference) -> list[Reference]:
    return nest.elements(whole.op) if whole.position is None else [whole]


class Dependence:
    """One iteration may reach a cell by the first reference, and another iteration by the second.

    In a nest with `placements`, the bytes inside the buffers are compared, so only `certain` counts.
    """

    def __init__(self, nest: Nest, first: Reference, second: Reference) -> None:
        self.nest, self.first, self.second = nest, first, second

    @cached_property
    def is_possible(self) -> bool:
        return any(is_feasible([*problem, *facts]) for _, problem, facts in self._problems())

    @property
    def may_be_certain(self) -> bool:
        """For these references, or for some that they cover."""
        problems = (decided(problem) for _, problem, _ in self._problems())
        return any(count(problem) <= _LARGEST_PROBLEM and is_feasible(problem) for problem in problems)

    @cached_property
    def possible(self) -> Condition:
        """Where this does not hold, they do not meet."""
        return either(self._condition(surely=False))

    @cached_property
    def certain(self) -> Condition:
        """Where this holds, they meet."""
        return self._condition(surely=True)[:_MOST_CASES]

    @cached_property
    def distance(self) -> tuple[int | None, ...]:
        """For each axis, the second iteration less the first, if that is a constant."""
        return tuple(low if low == high else None for low, high in map(self.distances, range(self.nest.rank)))

    def distances(self, axis: int) -> tuple[int | None, int | None]:
        """The least and the most that this can be on one axis, however long the loop. None stands for no limit."""
        system, first, second = self._unbounded(axis)
        (distance,) = gap = system.fresh("distance")
        constraints = [*self._meet(system), equal(gap, plus(second, first, -1))]
        cases = project(system.closed(constraints), gap, surely=False)
        lows = [next((-row.get(ONE, 0) for row in case if row[distance] > 0), None) for case in cases]
        highs = [next((row.get(ONE, 0) for row in case if row[distance] < 0), None) for case in cases]
        return _extreme(min, lows), _extreme(max, highs)

    def may_cross(self, axis: int, origin: int, side: int) -> bool:
        """Whether the iterations may lie in different blocks of so many along an axis, one of which is at `origin`."""
        system, a, b = self._unbounded(axis)
        border = shifted(times(system.fresh("block"), side), origin)
        crosses = Either([[below(low, border), at_most(border, high)] for low, high in ((a, b), (b, a))])
        return is_feasible(system.closed([*self._meet(system), crosses]))

    def is_implied(self, condition: Condition, trips: int) -> bool:
        """Whether a condition holds as soon as each loop whose length is open has so many iterations."""
        if not condition or not all(condition):
            return bool(condition)
        nest, system, given = self.nest, System(self.nest, FIRST_AXIS), list[Constraint]()
        inner = [node for node, _ in (*self.first.guards, *self.second.guards) if node in nest.ranges]
        for counter in (*nest.axes, *inner, *nest.outer):
            if is_feasible(system.closed(longer := [*given, *system.is_long(counter, trips)])):
                given = longer
        return not is_feasible(system.closed([*given, *none_of(condition)]))

    def _unbounded(self, axis: int) -> tuple[System, Sum, Sum]:
        system, counter = System(self.nest, FIRST_AXIS, unbounded=self.nest.axes), self.nest.axes[axis]
        return system, system.of(counter, 1), system.of(counter, 2)

    def _problems(self) -> Iterator[tuple[System, list[Constraint], list[Constraint]]]:
        """One for each axis that may be the first on which the iterations differ, with the facts of what is known."""
        for axis, counter in enumerate(self.nest.axes):
            place = self._separating(axis)
            if place is None or ("wrap" in self._rules(place) and not self._goes_round_once(counter, place)):
                system = System(self.nest, FIRST_AXIS + axis)
                differ = [unequal(system.of(counter, 1), system.of(counter, 2))] if place is None else []
                yield system, *system.defined([*differ, *self._meet(system, place), *self._run(system)])

    def _separating(self, axis: int) -> int | None:
        """A coordinate such as `i` or `2 * i + 1`, which differs in any two iterations. Most loops need no solver."""
        counter, level = self.nest.axes[axis], self.nest.numbering.level
        if self.first.op.buffer is not self.second.op.buffer:
            return None
        for place, (a, b) in enumerate(zip(self.first.coordinates, self.second.coordinates, strict=True)):
            if a and b and a.form.terms == b.form.terms and "clamp" not in self._rules(place):
                moving = {atom: factor for atom, factor in a.form.terms if level[atom] >= FIRST_AXIS + axis}
                gap = a.form.constant - b.form.constant
                is_apart = max(gap + a.span, b.span - gap) < abs(moving.get(counter, 0)) < 2**32
                if len(moving) == 1 and is_apart and ((a == b and not a.span) or "wrap" not in self._rules(place)):
                    return place
        return None

    def _goes_round_once(self, counter: Value, place: int) -> bool:
        numbering, (start, stop, _), at = self.nest.numbering, self.nest.ranges[counter], self.first.coordinates[place]
        extent = numbering.bound(self.first.op.buffer, "extent", place)
        return bool(at and (counter, 1) in at.form.terms) and numbering.of(stop) - numbering.of(start) is extent

    def _condition(self, *, surely: bool) -> list[Case]:
        cases = []
        for system, problem, facts in self._problems():
            if not surely and count(problem) > _LARGEST_PROBLEM and self.is_possible:
                return [[]]
            for case in project(problem, system.known, surely=surely):
                if case not in cases and is_feasible([*all_of(case), *facts]):
                    cases.append(case)
        return cases if all(cases) else [[]]

    def _run(self, system: System) -> list[Constraint]:
        """Both iterations reach their references."""
        nest, constraints = self.nest, list[Constraint]()
        for side, reference in enumerate((self.first, self.second), 1):
            for guard in (*((counter, True) for counter in (*nest.axes, *nest.outer)), *reference.guards):
                constraints += system.holds(guard, side)
            constraints += [] if reference.is_exact else [Unknown()]
        if isinstance(nest.loop, Parallel) and (field := nest.loop.sparse):
            # The cells of a block are active together, unless it has masks. Those may colour another field's cells.
            is_together = field.type.gate().test == "slot" or field.tree == self.first.op.buffer.tree
            in_one_block: list[Constraint] = []
            for axis, (counter, size) in enumerate(zip(nest.axes, field.type.block_shape, strict=True)):
                corner = plus(system.limits(field, axis)[0], system.fresh(("block", axis)), size)
                for at in (system.of(counter, 1), system.of(counter, 2)):
                    in_one_block += at_most(corner, at), below(at, shifted(corner, size))
            constraints.append(Unknown(in_one_block if is_together else None))
        return constraints

    def _meet(self, system: System, turning: int | None = None) -> list[Constraint]:
        """They name the same cell. Perhaps it is known on which axis one has gone round a buffer that wraps."""
        constraints: list[Constraint] = []
        indices: tuple[list[Sum], list[Sum]] = [], []
        for side, reference in enumerate((self.first, self.second), 1):
            for axis, coordinate in enumerate(reference.coordinates):
                at = system.sum(coordinate.form, side) if coordinate else system.fresh((side, axis))
                if coordinate and coordinate.span:
                    at = plus(at, offset := system.fresh((side, axis)))
                    constraints += at_most({}, offset), at_most(offset, {ONE: coordinate.span})
                indices[side - 1].append(at)
        first, second = self.first.op.buffer, self.second.op.buffer
        if self.nest.placements:
            return constraints + self._share_bytes(system, indices)
        if first is not second:
            return [Unknown() if first.root is second.root else NEVER]
        for axis, (a, b) in enumerate(zip(*indices, strict=True)):
            constraints += self._coincide(system, axis, a, b, turning)
        return constraints

    def _rules(self, axis: int) -> list[str]:
        """What each does outside the buffer. A load is never clamped where its iteration goes on to store there."""
        rules = [self.first.op.rule(axis), self.second.op.rule(axis)]
        if "clamp" in rules and "error" in rules:
            lenient, strict = (self.first, self.second)[:: 1 if rules[0] == "clamp" else -1]
            if (
                strict.is_exact
                and strict.coordinates[axis] == lenient.coordinates[axis]
                and {*strict.guards} <= {*lenient.guards}
            ):
                return ["error", "error"]
        return rules

    def _coincide(self, system: System, axis: int, a: Sum, b: Sum, turning: int | None) -> list[Constraint]:
        """Two coordinates are the same once the boundary has been applied."""
        rules, gap = self._rules(axis), plus(a, b, -1)
        if {"wrap", "clamp", "clip"}.isdisjoint(rules):
            return [equal(a, b)]
        low, extent = system.limits(self.first.op.buffer, axis)
        last = shifted(plus(low, extent), -1)
        clipped = [at for at, rule in zip((a, b), rules, strict=True) if rule == "clip"]
        inside = Unknown([limit for at in clipped for limit in (at_most(low, at), at_most(at, last))])
        if "wrap" in rules:
            far: list[list[Constraint]] = [
                [at_most(extent, turn), Unknown([equal(turn, extent)] if turning == axis else None)]
                for turn in (gap, times(gap, -1))
            ]
            if turning == axis:
                return [inside, below({}, extent), Either(far)]
            if turning is not None:
                return [inside, Unknown([equal(a, b)])]
            if extent.keys() <= {ONE}:
                return [inside, equal(gap, times(system.fresh(("turns", axis)), extent.get(ONE, 0)))]
            return [inside, below({}, extent), Either([[equal(a, b)], *far])]
        if rules == ["clamp", "clamp"]:
            return [Unknown()]
        if "clamp" in rules:
            clamped, strict = (a, b) if rules[0] == "clamp" else (b, a)
            edges = [below(clamped, low), equal(strict, low)], [below(last, clamped), equal(strict, last)]
            return [inside, Either([[equal(a, b)], *([*edge, Unknown()] for edge in edges)])]
        return [inside, equal(a, b)]

    def _share_bytes(self, system: System, indices: Sequence[Sequence[Sum]]) -> list[Constraint]:
        constraints: list[Constraint] = []
        buffers, starts = (self.first.op.buffer, self.second.op.buffer), []
        for buffer, index in zip(buffers, indices, strict=True):
            start = shifted({}, self.nest.placements[buffer].address)
            for axis, (at, stride) in enumerate(zip(index, self.nest.placements[buffer].strides, strict=True)):
                low, extent = system.limits(buffer, axis)
                constraints += at_most(low, at), below(at, plus(low, extent))
                start = plus(start, at, stride)
            starts.append(start)
        ends = [shifted(start, buffer.type.dtype.itemsize) for start, buffer in zip(starts, buffers, strict=True)]
        return [*constraints, below(starts[0], ends[1]), below(starts[1], ends[0])]


def either(cases: Sequence[Case]) -> Condition:
    """A condition that holds wherever one of the cases does, and is quick to test."""
    distinct = list({frozenset(frozenset(row.items()) for row in case): case for case in cases}.values())
    return distinct if len(distinct) <= _MOST_CASES and all(distinct) else ALWAYS


def evaluate(
    b: Builder, nest: Nest, condition: Condition, renamed: Callable[[Value], Value], *, otherwise: bool
) -> Value:
    """Compute a condition before its loop. The answer is `otherwise` for numbers so large that they would overflow."""
    rows = [row for case in condition for row in case]
    if any(abs(factor) >= 2**61 for row in rows for factor in row.values()):
        return b.value(otherwise)
    limit = 2**62 // max((sum(abs(row[each]) for each in row if each != ONE) for row in rows), default=1)
    values, fits = {ONE: b.value(1)}, b.value(True)
    for variable in sorted({variable for row in rows for variable in row} - {ONE}):
        node = node_of(nest.numbering, variable)
        values[variable] = value = ops.cast(nest.numbering.rebuilt(b, node, renamed), to=INT64)
        if max(map(abs, nest.numbering.facts.interval(node))) > limit:
            fits &= (value >= -limit) & (value <= limit)

    def holds(row: Sum) -> Vector:
        return sum((values[variable] * factor for variable, factor in sorted(row.items())), b.value(0)) >= 0

    cases = (reduce(ops.and_, map(holds, case), b.value(True)) for case in condition)
    return b.value(ops.select(fits, reduce(ops.or_, cases, b.value(False)), otherwise))


def _extreme(choose: Callable[[list[int]], int], ends: Sequence[int | None]) -> int | None:
    known = [end for end in ends if end is not None]
    return choose(known or [0]) if len(known) == len(ends) else None
