"""Bound each 64-bit integer of the front end's IR by polynomials in the function's inputs.

An interval cannot show that `(i * ny + j) * nz + k` fits 64 bits, since each extent alone could be huge. The bound
`nx * ny * nz + ny * nz + nz` can be tested once, when the function starts.

The bounds hold for the results of operations before these wrap, as long as no operand has wrapped.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from plait.analysis.conditions import implied, source_of
from plait.analysis.polynomials import ONE, ZERO, Coefficient, Polynomial
from plait.ir import FieldParam, Op, Region, Value
from plait.ir.operations import Bound, Const, For, If, Parallel, Rule, While
from plait.ops import FLOAT64, INT64, UINT64, DType
from plait.storage.fieldtype import COORDINATE_LIMIT, NARROW_LIMIT

MOST_ITERATIONS = 2**58
"""No loop goes round more often than this in one call. At a billion iterations a second, that takes nine years."""

_MOST_TERMS = 32
_BEYOND = Polynomial.number(2**64)
"""Stands for any bound that no integer type holds."""


class Bounds(NamedTuple):
    """`-below <= value <= above`"""

    below: Polynomial
    above: Polynomial

    def __or__(self, other: "Bounds") -> "Bounds":
        return Bounds(self.below | other.below, self.above | other.above)

    @property
    def magnitude(self) -> Polynomial:
        return self.below | self.above


_OF_A_FLOAT = Bounds(*[Polynomial.number(2**63 - 1024)] * 2)
"""`int(x)` is at most the last float64 that fits an int64, which leaves room for `int(x) + 1`."""


class Input(NamedTuple):
    """A variable that is `max(sign * value, 0)`, for an argument of the function, an extent or an origin."""

    value: Value
    sign: int


@cache
def limits(dtype: DType) -> Bounds:
    """For a float, the range in which it holds every integer."""
    if dtype == FLOAT64:
        return Bounds(Polynomial.number(2**53), Polynomial.number(2**53))
    low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return Bounds(Polynomial.number(-low), Polynomial.number(high))


def is_wide(value: Value) -> bool:
    return value.dtype in (INT64, UINT64)


class Magnitudes:
    def __init__(self, body: Region, spans: dict[Value, tuple[Value, Value]]) -> None:
        """`spans` gives the start and the stop of the range that each loop index comes from."""
        self.inputs: dict[int, Input] = {}
        self.ceilings: dict[int, Coefficient] = {}
        """The most that each variable can be. One that is no input counts iterations, or is the state of a loop."""
        self._spans = spans
        self._bounds: dict[Value, Bounds] = {}
        self._solved: dict[int, Polynomial] = {}
        """The bound of each variable that stands for the state of a loop, once that loop has been seen."""
        self._iterations: list[int] = []
        """The variables that count the iterations of a loop in the whole call."""
        self._measures: dict[tuple[str, Value, int], Bounds] = {}
        for argument in filter(is_wide, body.args):
            self._bounds[argument] = self._input(argument, *(side.constant for side in limits(argument.dtype)))
        self._visit(body)

    def of(self, value: Value) -> Bounds:
        """The bounds of an integer, in inputs and numbers of iterations."""
        return Bounds(*map(self._resolved, self._known(value)))

    def _known(self, value: Value) -> Bounds:
        if value.constant is not None:
            numbers = [0, *map(int, value.constant.ravel().tolist())]
            return Bounds(Polynomial.number(-min(numbers)), Polynomial.number(max(numbers)))
        return self._bounds.get(value) or limits(value.dtype)

    def _variable(self, ceiling: Coefficient) -> int:
        self.ceilings[number := len(self.ceilings)] = ceiling
        return number

    def _input(self, value: Value, below: Coefficient, above: Coefficient) -> Bounds:
        sides = []
        for sign, ceiling in ((-1, below), (1, above)):
            if ceiling:
                self.inputs[number := self._variable(ceiling)] = Input(value, sign)
            sides.append(Polynomial.variable(number) if ceiling else ZERO)
        return Bounds(*sides)

    def _resolved(self, bound: Polynomial) -> Polynomial:
        if not self._solved.keys() & bound.variables:
            return bound
        total = ZERO
        for monomial, factor in bound.terms.items():
            term = Polynomial.number(factor)
            for variable in monomial:
                if variable in self._solved:
                    self._solved[variable] = self._resolved(self._solved[variable])
                term = _capped(term * self._solved.get(variable, Polynomial.variable(variable)))
            total += term
        return _capped(total)

    def _visit(self, region: Region) -> None:
        for op in region.ops:
            if isinstance(op, If):
                for side in op.regions:
                    self._visit(side)
                for result, a, b in zip(op.results, *(side.results for side in op.regions), strict=True):
                    if is_wide(result):
                        self._bounds[result] = self._known(a) | self._known(b)
            elif isinstance(op, Parallel):
                self._parallel(op)
            elif isinstance(op, Rule):
                self._visit(op.body)
            elif op.regions:
                self._serial(op)
            elif op.results and is_wide(result := op.results[0]) and not isinstance(op, Const):
                self._bounds[result] = self._index(result) if result in self._spans else self._result(op)

    def _result(self, op: Op) -> Bounds:
        dtype = op.results[0].dtype
        if isinstance(op, Bound):
            return self._measure(op)
        if op.name == "cast" and op.operands[0].dtype.kind not in "biu":
            return _OF_A_FLOAT if "exact" in op.attrs else limits(dtype)
        if op.name == "length":
            return Bounds(ZERO, Polynomial.number(2 * COORDINATE_LIMIT))
        operands = op.operands[op.name == "select" :]
        if op.name not in _ARITHMETIC or not all(operand.dtype.kind in "biu" for operand in operands):
            return limits(dtype)
        below, above = map(_capped, self._arithmetic(op.name, operands))
        if "exact" in op.attrs:
            return Bounds(below, above)
        changes_sign = bool(below) if dtype == UINT64 else op.name == "cast" and operands[0].dtype == UINT64
        if changes_sign or (below | above).constant > limits(dtype).above.constant:
            return limits(dtype)
        return _wrapped(Bounds(below, above)) if op.name in WRAPPING and dtype == INT64 else Bounds(below, above)

    def _arithmetic(self, name: str, operands: Sequence[Value]) -> Bounds:
        bounds = [self._known(operand) for operand in operands]
        a, b, known = bounds[0], bounds[-1], operands[-1].constant
        number = int(known) if known is not None and not known.shape else None
        match name:
            case "add":
                return Bounds(a.below + b.below, a.above + b.above)
            case "sub":
                return Bounds(a.below + b.above, a.above + b.below)
            case "mul":
                return Bounds(a.below * b.above | a.above * b.below, a.above * b.above | a.below * b.below)
            case "neg":
                return Bounds(a.above, a.below)
            case "not":
                return Bounds(a.above + ONE, a.below)
            case "abs":
                return Bounds(ZERO, a.magnitude)
            case "minimum":
                return Bounds(a.below | b.below, self._least(a.above, b.above))
            case "maximum":
                return Bounds(self._least(a.below, b.below), a.above | b.above)
            case "shl" if (most := b.above.at(self.ceilings)) < 64:
                return Bounds(a.below.scaled(2 ** int(most)), a.above.scaled(2 ** int(most)))
            case "shl":
                return Bounds(_BEYOND if a.below else ZERO, _BEYOND)
            case "shr" | "floordiv" if number is not None and number > 0:
                divisor = number if name == "floordiv" else 2 ** min(number, 64)
                return Bounds(a.below.over(divisor) + ONE if a.below else ZERO, a.above.over(divisor))
            case "floordiv" if b.below:
                return Bounds(a.magnitude, a.magnitude)
            case "shr" | "floordiv":
                return a
            case "mod":
                return Bounds(*map(_less_one, b))
            case "and" if not (a.below and b.below):
                return Bounds(ZERO, self._least(*(side.above for side in bounds if not side.below)))
            case "and" | "or" | "xor":
                twice = (a.magnitude | b.magnitude).scaled(2)
                return Bounds(twice if a.below or b.below else ZERO, twice)
        return reduce(or_, bounds)

    def _least(self, *bounds: Polynomial) -> Polynomial:
        """Of several bounds that all hold, the one that is likely to be lowest. Inputs are usually small."""
        typical = {variable: min(self.ceilings[variable], 2**20) for variable in self.inputs}
        return min(bounds, key=lambda bound: bound.at(self.ceilings | typical))

    def _measure(self, op: Bound) -> Bounds:
        field, (value,) = op.buffer, op.results
        if op.name == "stride" or not isinstance(field, FieldParam):
            most = Polynomial.number(COORDINATE_LIMIT)
            return Bounds(ZERO if op.name == "extent" else most, most)
        if (key := (op.name, field, op.axis)) not in self._measures:
            if op.name == "origin":
                self._measures[key] = self._input(value, COORDINATE_LIMIT, COORDINATE_LIMIT)
            else:
                self._measures[key] = self._input(value, 0, NARROW_LIMIT if field.type.narrow else 2 * COORDINATE_LIMIT)
        return self._measures[key]

    def _index(self, index: Value) -> Bounds:
        start, stop = map(self._known, self._spans[index])
        return start | stop

    def _counter(self, start: Value, stop: Value) -> Bounds:
        return Bounds(self._known(start).below, _less_one(self._known(stop).above))

    def _trips(self, starts: Sequence[Value], stops: Sequence[Value]) -> Polynomial | None:
        """A bound on the iterations over a box, if the inputs give a better one than `MOST_ITERATIONS`."""
        trips = ONE
        for start, stop in zip(starts, stops, strict=True):
            trips = _capped(trips * (self.of(start).below + self.of(stop).above))
        is_telling = trips.variables <= self.inputs.keys() and max(trips.terms.values(), default=0) < MOST_ITERATIONS
        return trips if is_telling else None

    def _total(self, step: Polynomial, trips: Polynomial | None, inner: Sequence[int]) -> Polynomial:
        """The sum of a bound over the iterations of a loop. The `inner` loops' counts already cover all of these."""
        counted = step.where(lambda monomial: any(variable in inner for variable in monomial))
        if (rest := step.where(lambda monomial: monomial not in counted.terms)) and trips is None:
            self._iterations.append(number := self._variable(MOST_ITERATIONS))
            trips = Polynomial.variable(number)
        return _capped(counted + rest * (trips or ZERO))

    def _parallel(self, loop: Parallel) -> None:
        (body,), first = loop.regions, len(self._iterations)
        starts, stops = loop.operands[: len(body.args)], loop.operands[len(body.args) :]
        self._bounds.update(zip(body.args, map(self._counter, starts, stops), strict=True))
        self._visit(body)
        inner = self._iterations[first:]
        for slot, (result, share) in enumerate(zip(loop.results, body.results, strict=True)):
            if slot in loop.exact:
                trips, is_sum = self._trips(starts, stops), loop.reducers[slot] == "add"
                sides = (self._total(side, trips, inner) if is_sum else _BEYOND for side in self.of(share))
                self._bounds[result] = Bounds(*sides)

    def _serial(self, loop: Op) -> None:
        """Each side of each slot of the state is a variable. It is bounded if an iteration only adds to it."""
        (body,), first, count = loop.regions, len(self._iterations), len(loop.results)
        columns = loop.results, body.args, loop.operands, body.results
        slots = [_Slot(*row) for row in zip(*(c[len(c) - count :] for c in columns), strict=True) if is_wide(row[0])]
        if isinstance(loop, For):
            self._bounds[body.args[0]] = self._counter(*loop.operands[:2])
        sides = [(slot, side) for slot in slots for side in (0, 1)]
        variables = [self._variable(2**64) for _ in sides]
        steps = self._iterate(body, sides, variables)
        # Those that feed each other, as the two ends of a binary search do, share one variable.
        while (shared := _by_cycle(variables, steps)) != variables:
            steps = self._iterate(body, sides, variables := shared)

        trips = self._trips(loop.operands[:1], loop.operands[1:2]) if isinstance(loop, For) else None
        tests, inner = dict(self._tests(loop)), self._iterations[first:]
        starts, growth = dict.fromkeys(variables, ZERO), dict.fromkeys(variables, ZERO)
        for (slot, side), variable, step in zip(sides, variables, steps, strict=True):
            test = tests.get((slot.following, side))
            starts[variable] |= self._known(slot.start)[side]
            growth[variable] |= step if test is None or test.variables.intersection(variables) else test
        for variable, step in growth.items():
            own = step.where(lambda monomial: variable in monomial)  # noqa: B023
            rest = step.where(lambda monomial: monomial not in own.terms)  # noqa: B023
            if not own:
                self._solved[variable] = starts[variable] | rest
            elif own.terms.keys() == {(variable,)} and own.terms[variable,] <= 1:
                self._solved[variable] = starts[variable] + self._total(rest, trips, inner)
            else:
                self._solved[variable] = _BEYOND
        for slot in slots:
            self._bounds[slot.result] = self.of(slot.start) | self.of(slot.following)

    def _iterate(self, body: Region, sides: Sequence[tuple["_Slot", int]], variables: list[int]) -> list[Polynomial]:
        """The bound of each side after one iteration that starts from these variables."""
        for (slot, _), below, above in zip(sides[::2], variables[::2], variables[1::2], strict=True):
            state = Bounds(Polynomial.variable(below) if slot.arg.dtype == INT64 else ZERO, Polynomial.variable(above))
            self._bounds[slot.arg] = self._counter(*self._spans[slot.arg]) if slot.arg in self._spans else state
        self._visit(body)
        return [self.of(slot.following)[side] for slot, side in sides]

    def _tests(self, loop: Op) -> Iterator[tuple[tuple[Value, int], Polynomial]]:
        """The bounds that hold whenever a `while` loop goes round again, such as `k < n`, by value and side."""
        if not isinstance(loop, While):
            return
        body = loop.body
        known = implied(body.results[0])
        for test, holds in known.items():
            if test.op and test.op.name in ("lt", "le") and is_wide(test.op.operands[0]):
                lesser, greater = test.op.operands[:: 1 if holds else -1]
                for following in body.results[1:]:
                    if source_of(following, known) is source_of(_root(lesser), known):
                        yield (following, 1), self.of(greater).above
                    if source_of(following, known) is source_of(greater, known):
                        yield (following, 0), self.of(lesser).below


class _Slot(NamedTuple):
    """One value of a serial loop's state."""

    result: Value
    arg: Value
    start: Value
    following: Value


WRAPPING = frozenset({"add", "sub", "mul", "neg", "abs", "shl", "floordiv"})
_ARITHMETIC = WRAPPING | {"minimum", "maximum", "shr", "mod", "and", "or", "xor", "not", "cast", "select", "shuffle"}


def _root(value: Value) -> Value:
    """`k` of `k * k`, which is no larger; or else the value itself."""
    op = value.op
    is_square = op and op.name == "mul" and "exact" in op.attrs and op.operands[0] is op.operands[1]
    return op.operands[0] if op and is_square else value


def _less_one(bound: Polynomial) -> Polynomial:
    """A bound on the integers that are below this one."""
    return bound.where(len) + Polynomial.number(max(bound.constant - 1, 0))


def _wrapped(bounds: Bounds) -> Bounds:
    """Wrapping can change the sign of an int64, but only shrinks its magnitude."""
    return Bounds(bounds.magnitude, bounds.magnitude)


def _capped(bound: Polynomial) -> Polynomial:
    """A bound that is no use, or would make the analysis slow, becomes one that says nothing."""
    is_long = len(bound.terms) > _MOST_TERMS or any(len(monomial) > 8 for monomial in bound.terms)
    return _BEYOND if is_long or bound.constant >= 2**64 else bound


def _by_cycle(variables: Sequence[int], steps: Iterable[Polynomial]) -> list[int]:
    """For each variable, the first of those that it both feeds and is fed by."""
    reach = {own: {own} for own in variables}
    for own, step in zip(variables, steps, strict=True):
        reach[own] |= step.variables.intersection(variables)
    for middle in variables:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    return [min(other for other in reach[own] if own in reach[other]) for own in variables]
