"""Write what two iterations of a loop compute as linear constraints.

Each atom of an affine form is a variable, with a copy for each iteration unless both share it. Counters, `min`, `max`,
selects and divisions are defined by further constraints. Any other atom is `Unknown`.

Arithmetic is taken not to wrap. It could only do so in an index that is in bounds, if a factor or a term were far
beyond any extent; so a form with such a factor, as in a hash, is not looked into.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from math import gcd

from plait.analysis.affine import Form
from plait.analysis.constraints import (
    NEVER,
    ONE,
    Constraint,
    Either,
    Linear,
    Sum,
    Unknown,
    at_most,
    below,
    equal,
    plus,
    shifted,
    times,
    unequal,
)
from plait.analysis.nests import Guard, Nest
from plait.analysis.numbering import KNOWN, Numbering
from plait.ir import Buffer, Value
from plait.ops import BOOL, INT64

_LARGE = 2**32
_MOST_DEFINITIONS = 64
_DEEPEST_CONDITION = 6

_Monomial = tuple[tuple[Form, ...], Form]
"""Factors that both iterations share, times a form."""


def node_of(numbering: Numbering, variable: int) -> Value:
    return numbering.nodes[variable // 3 - 1]


class System:
    """The two iterations are the sides 1 and 2. They agree in every node below a level, which is on side 0."""

    def __init__(self, nest: Nest, level: int, unbounded: Sequence[Value] = ()) -> None:
        self.nest, self.numbering, self.level, self._unbounded = nest, nest.numbering, level, set(unbounded)
        self.known: set[int] = set()
        """The variables that can be computed before the loop. They have the same numbers in all systems of a nest."""
        self._fresh: dict[Hashable, int] = {}
        self._products: dict[int, tuple[Sum, Sum]] = {}
        self._sums: dict[tuple[Value, int], Sum] = {}
        self._opaque: set[int] = set()

    def fresh(self, key: Hashable) -> Sum:
        """A variable that stands for no node."""
        return {self._fresh.setdefault(key, -1 - len(self._fresh)): 1}

    def of(self, node: Value, side: int) -> Sum:
        if (node, side) not in self._sums:
            self._sums[node, side] = self.sum(self.numbering.form(node), side)
        return self._sums[node, side]

    def sum(self, form: Form, side: int) -> Sum:
        if any(abs(factor) > _LARGE for _, factor in form.terms):
            is_shared = all(self.numbering.level[atom] < self.level for atom, _ in form.terms)
            result = self.fresh((form, 0 if is_shared else side))
            self._opaque.update(result)
            return result
        return self._factored(list(self._monomials(form)), side)

    def limits(self, buffer: Buffer, axis: int) -> tuple[Sum, Sum]:
        """The origin and the extent of an axis."""
        origin, extent = (self.of(self.numbering.bound(buffer, name, axis), 0) for name in ("origin", "extent"))
        return origin, extent

    def holds(self, guard: Guard, side: int, depth: int = _DEEPEST_CONDITION) -> list[Constraint]:
        node, outcome = guard
        if node.constant is not None:
            return [] if bool(node.constant) == outcome else [NEVER]
        if node in self.nest.ranges:  # naming a counter brings in its definition
            return [at_most(self._bounds(node, side)[0], self._variable(node, side))]
        name, operands = (node.op.name, node.op.operands) if node.op and depth else ("", ())

        def part(operand: Value, outcome: bool) -> list[Constraint]:
            return self.holds((operand, outcome), side, depth - 1)

        match name, operands:
            case "not", [a]:
                return part(a, not outcome)
            case "and" | "or", [a, b]:
                both = part(a, outcome), part(b, outcome)
                return [*both[0], *both[1]] if (name == "and") == outcome else [Either(both)]
            case "select", [test, a, b]:
                return [Either([part(test, True) + part(a, outcome), part(test, False) + part(b, outcome)])]
            case "eq" | "ne" | "xor", [a, b] if a.dtype == BOOL:
                agree = (name == "eq") == outcome
                return [Either([part(a, True) + part(b, agree), part(a, False) + part(b, not agree)])]
            case "eq" | "ne", [a, b] if a.dtype == INT64:
                return [(equal if (name == "eq") == outcome else unequal)(self.of(a, side), self.of(b, side))]
            case "lt" | "le", [a, b] if a.dtype == INT64:
                low, high = (self.of(each, side) for each in ((a, b) if outcome else (b, a)))
                return [(below if (name == "lt") == outcome else at_most)(low, high)]
            case "cast", [a] if a.dtype == INT64:
                return [(unequal if outcome else equal)(self.of(a, side), {})]
        return [equal(self._variable(node, side), {ONE: 1} if outcome else {})]

    def is_long(self, node: Value, trips: int) -> list[Constraint]:
        """That a counter's loop has so many iterations, if that is up to what is known before the nest."""
        start, stop = self._bounds(node, 1)
        length = plus(stop, start, -1)
        return [at_most({ONE: trips}, length)] if {ONE} < {*length, ONE} <= {*self.known, ONE} else []

    def defined(self, constraints: Sequence[Constraint]) -> tuple[list[Constraint], list[Constraint]]:
        """The constraints with the definitions of their variables, and apart from them those of the `known` ones."""
        result, facts = list(constraints), list[Constraint]()
        pending, seen = list(_variables(constraints)), {ONE: None}
        while pending:
            if (variable := pending.pop(0)) in seen:
                continue
            definition = self._definition(variable, list(seen)) if len(seen) < _MOST_DEFINITIONS else [Unknown()]
            seen[variable] = None
            (facts if variable in self.known else result).extend(definition)
            pending += _variables(definition)
        return result, facts

    def closed(self, constraints: Sequence[Constraint]) -> list[Constraint]:
        """The constraints with all definitions."""
        problem, facts = self.defined(constraints)
        return problem + facts

    def _variable(self, atom: Value, side: int) -> Sum:
        level = self.numbering.level[atom]
        variable = 3 * (self.numbering.serial[atom] + 1) + (side if level >= self.level else 0)
        if level == KNOWN:
            self.known.add(variable)
        return {variable: 1}

    def _bounds(self, node: Value, side: int) -> tuple[Sum, Sum]:
        start, stop, _ = self.nest.ranges[node]
        return self.of(self.numbering.of(start), side), self.of(self.numbering.of(stop), side)

    def _definition(self, variable: int, earlier: Sequence[int]) -> list[Constraint]:
        if variable in self._products:
            return [Unknown(), *(rule for other in earlier for rule in self._product_rules(variable, other))]
        if variable < 0:
            return [Unknown()] if variable in self._opaque else []
        atom, side, result = node_of(self.numbering, variable), variable % 3, {variable: 1}
        if atom in self._unbounded:
            return []
        if counter := self.nest.ranges.get(atom):
            start, stop = self._bounds(atom, side)
            return [at_most(start, result), below(result, stop), *([] if counter.is_dense else [Unknown()])]
        if atom.op and atom.dtype == INT64 and (definition := self._operation(atom, result, side)):
            return definition
        low, high = self.numbering.facts.interval(atom)
        limits = [at_most(shifted({}, low), result)] * (low > -_LARGE)
        return [Unknown(), *limits, *[at_most(result, shifted({}, high))] * (high < _LARGE // 4)]

    def _operation(self, atom: Value, result: Sum, side: int) -> list[Constraint]:
        assert atom.op
        name, operands, of = atom.op.name, atom.op.operands, partial(self.of, side=side)
        match name, operands:
            case "select", [test, a, b]:
                arms = zip((True, False), (a, b), strict=True)
                return [Either([[*self.holds((test, taken), side), equal(result, of(arm))] for taken, arm in arms])]
            case "cast", [test] if test.dtype == BOOL:
                return [Either([[*self.holds((test, bool(n)), side), equal(result, shifted({}, n))] for n in (0, 1)])]
            case "minimum" | "maximum", [a, b]:
                order = (at_most(*(result, of(each))[:: 1 if name == "minimum" else -1]) for each in (a, b))
                return [*order, Either([[equal(result, of(each))] for each in (a, b)])]
            case "abs", [a]:
                return [at_most({}, result), Either([[equal(result, times(of(a), sign))] for sign in (1, -1)])]
            case "floordiv" | "mod" | "shr" | "and", [a, b] if divisor := _divisor(name, b):
                whole = result if name in ("floordiv", "shr") else self.fresh(("quotient", *result))
                rest = plus(of(a), whole, -divisor)
                low, high = (0, divisor - 1) if divisor > 0 else (divisor + 1, 0)
                rules = [at_most(shifted({}, low), rest), at_most(rest, shifted({}, high))]
                return [*rules] if whole is result else [*rules, equal(result, rest)]
            case "floordiv", [_, b]:  # a range whose step is 0 has no items
                return [Unknown(), Either([[unequal(of(b), {})], [equal(result, {})]])]
            case "mod", [a, b]:  # exact up to one period either way, as in `(i + 1) % n`
                near = [[equal(plus(result, of(b), turns), of(a))] for turns in (0, 1, -1)]
                far = [[Unknown(), below(of(a), times(of(b), -1))], [Unknown(), at_most(times(of(b), 2), of(a))]]
                inside = [at_most({}, result), below(result, of(b)), Either([*near, *far])]  # type: ignore[list-item]
                return [Either([inside, [Unknown(), at_most(of(b), {})]])]  # type: ignore[list-item]
        return []

    # A flat index such as `(i * ny + j) * nz + k` is not linear. Each product of a shared stride and something that
    # changes is a variable, and two products with one stride are either equal or a whole stride apart.

    def _monomials(self, form: Form, depth: int = 3) -> Iterator[_Monomial]:
        plain = form
        for atom, factor in sorted(form.terms, key=lambda term: self.numbering.serial[term[0]]):
            if depth and atom.op and atom.op.name == "mul" and self.numbering.level[atom] >= self.level:
                stride, moving = sorted(atom.op.operands, key=self.numbering.level.__getitem__)
                if self.numbering.level[stride] < self.level:
                    plain = plain.plus(Form.of(atom), -factor)
                    for strides, rest in self._monomials(self.numbering.form(moving), depth - 1):
                        yield (*self._strides(stride), *strides), rest.times(factor)
        yield (), plain

    def _strides(self, node: Value) -> list[Form]:
        form = self.numbering.form(node)
        if node.op and node.op.name == "mul" and form == Form.of(node):
            return [self.numbering.form(operand) for operand in node.op.operands]
        return [form]

    def _factored(self, monomials: Sequence[_Monomial], side: int) -> Sum:
        """Horner's scheme, which takes out the commonest stride first."""
        counts = Counter(stride for strides, _ in monomials for stride in strides)
        if not counts:
            total = Sum()
            for _, form in monomials:
                for atom, factor in sorted(form.terms, key=lambda term: self.numbering.serial[term[0]]):
                    total = plus(total, self._variable(atom, side), factor)
                total = shifted(total, form.constant)
            return total
        ((common, _),) = counts.most_common(1)
        inside = [(_without(strides, common), form) for strides, form in monomials if common in strides]
        stride, moving = self.sum(common, side), self._factored(inside, side)
        total = plus(
            self._factored([each for each in monomials if common not in each[0]], side), stride, moving.pop(ONE, 0)
        )
        if not moving:
            return total
        scale = gcd(*moving.values())
        factors = times(stride, scale), {variable: factor // scale for variable, factor in moving.items()}
        product = self.fresh(tuple(frozenset(each.items()) for each in factors))
        self._products.update(dict.fromkeys(product, factors))
        return plus(total, product)

    def _product_rules(self, first: int, second: int) -> list[Constraint]:
        stride, a = self._products[first]
        if second not in self._products or self._products[second][0] != stride:
            return []
        steps, gap = plus(a, self._products[second][1], -1), {first: 1, second: -1}
        options: list[list[Constraint]] = [[equal(steps, {}), equal(gap, {})], [equal(stride, {}), equal(gap, {})]]
        for way in (1, -1):
            for sign in (1, -1):
                size = times(stride, sign)
                options.append([below({}, times(steps, way)), below({}, size), at_most(size, times(gap, way * sign))])
        return [Either(options)]


def _divisor(name: str, operand: Value) -> int:
    """The constant by which an operation divides, or 0."""
    number = 0 if operand.constant is None else int(operand.constant)
    if name == "shr":
        number = 1 << number if operand.constant is not None and 0 <= number < 64 else 0
    elif name == "and":
        number = number + 1 if number > 0 and number & (number + 1) == 0 else 0
    return number if abs(number) <= _LARGE else 0


def _without(strides: tuple[Form, ...], stride: Form) -> tuple[Form, ...]:
    place = strides.index(stride)
    return strides[:place] + strides[place + 1 :]


def _variables(constraints: Sequence[Constraint]) -> Iterator[int]:
    for each in constraints:
        if isinstance(each, Linear):
            yield from each.sum
        elif isinstance(each, Either):
            for option in each.options:
                yield from _variables(option)
        else:
            yield from _variables(each.given or ())
