"""Linear constraints on integers: whether they have a solution, and for which values of some of their variables.

This is Pugh's Omega test without its last, exponential step. Equations are solved exactly, and inequalities by
Fourier-Motzkin elimination. Where that is inexact for integers, the caller chooses the side on which to err: the real
shadow holds wherever there is a solution, and the dark shadow only where there is one.
"""

from collections.abc import Container, Iterator, Sequence
from math import gcd
from typing import NamedTuple, TypeAlias

Sum: TypeAlias = dict[int, int]
"""The factor of each variable, which is a number other than 0, and under `ONE` the constant. No factor is 0."""
ONE = 0

_MOST_SPLITS = 24
_MOST_ROWS = 200
"""Beyond these, a problem is given up. That bounds the time for any one question."""


class Linear(NamedTuple):
    """`sum >= 0`, or `sum == 0`"""

    sum: Sum
    is_equation: bool = False


class Either(NamedTuple):
    """All the constraints of at least one option hold."""

    options: Sequence[Sequence["Constraint"]]


class Unknown(NamedTuple):
    """Something that may or may not hold."""

    given: Sequence["Constraint"] | None = None
    """If these do, it surely does."""


Constraint: TypeAlias = Linear | Either | Unknown
Case: TypeAlias = list[Sum]
"""Sums that are all at least 0."""

NEVER = Linear({ONE: -1})


def plus(a: Sum, b: Sum, factor: int = 1) -> Sum:
    """`a + factor * b`"""
    total = dict(a)
    for variable, times in b.items():
        if value := total.pop(variable, 0) + factor * times:
            total[variable] = value
    return total


def times(a: Sum, factor: int) -> Sum:
    return {variable: own * factor for variable, own in a.items()} if factor else {}


def shifted(a: Sum, amount: int) -> Sum:
    return plus(a, {ONE: amount})


def equal(a: Sum, b: Sum) -> Linear:
    return Linear(plus(a, b, -1), is_equation=True)


def at_most(a: Sum, b: Sum) -> Linear:
    return Linear(plus(b, a, -1))


def below(a: Sum, b: Sum) -> Linear:
    return at_most(shifted(a, 1), b)


def unequal(a: Sum, b: Sum) -> Either:
    return Either([[below(a, b)], [below(b, a)]])


def all_of(case: Case) -> list[Constraint]:
    return [Linear(row) for row in case]


def none_of(cases: Sequence[Case]) -> list[Constraint]:
    return [Either([[below(row, {})] for row in case]) for case in cases]


def decided(constraints: Sequence[Constraint]) -> list[Constraint]:
    """Without the options that could never be sure to hold."""
    result: list[Constraint] = []
    for each in constraints:
        if isinstance(each, Either):
            options = [decided(option) for option in each.options if Unknown() not in option]
            result += options[0] if len(options) == 1 else [Either(options)]
        else:
            result.append(each)
    return result


def count(constraints: Sequence[Constraint]) -> int:
    """Those in every option of an `Either` included."""
    return sum(sum(map(count, each.options)) if isinstance(each, Either) else 1 for each in constraints)


def is_feasible(constraints: Sequence[Constraint]) -> bool:
    """False only if there is no solution."""
    return next(_branches(constraints, surely=False), None) is not None


def project(constraints: Sequence[Constraint], kept: Container[int], *, surely: bool) -> list[Case]:
    """Cases in the kept variables. Every solution lies in one, or, with `surely`, each point of one has a solution."""
    cases = (_shadow(branch, kept, surely=surely) for branch in _branches(constraints, surely=surely))
    return list({frozenset(map(_frozen, case)): case for case in cases if case is not None}.values())


def _branches(constraints: Sequence[Constraint], *, surely: bool) -> Iterator[list[Linear]]:
    """Take one option of each `Either` in every way that is not plainly infeasible."""
    pending: list[tuple[list[Linear], Sequence[Constraint]]] = [([], constraints)]
    splits = 0
    while pending:
        taken, rest = pending.pop()
        if surely and any(isinstance(each, Unknown) and each.given is None for each in rest):
            continue
        if surely:
            rest = [part for each in rest for part in ((each.given or ()) if isinstance(each, Unknown) else [each])]
        taken = taken + [each for each in rest if isinstance(each, Linear)]
        choices = [each for each in rest if isinstance(each, Either)]
        if (splits or not choices) and _shadow(taken, (), surely=False) is None:
            continue
        if choices and splits < _MOST_SPLITS:
            splits += 1
            pending += ((taken, [*option, *choices[1:]]) for option in reversed(choices[0].options))
        elif not (choices and surely):
            yield taken


def _shadow(constraints: Sequence[Linear], kept: Container[int], *, surely: bool) -> Case | None:
    """Eliminate every variable that is not kept. None if nothing is left."""
    rows = _without_equations(constraints, kept)
    while rows is not None and (rows := _tightened(rows)) is not None:
        if len(rows) > _MOST_ROWS:
            return None if surely else []
        bounds: dict[int, tuple[list[int], list[int]]] = {}
        for row in rows:
            for variable, factor in row.items():
                if variable != ONE and variable not in kept:
                    bounds.setdefault(variable, ([], []))[factor < 0].append(abs(factor))
        if not bounds:
            return rows
        if free := {variable for variable, sides in bounds.items() if not all(sides)}:  # each can be made to fit
            rows = [row for row in rows if free.isdisjoint(row)]
        else:
            rows = _eliminated(rows, min(bounds, key=lambda variable: _cost(*bounds[variable])), surely=surely)
    return None


def _cost(lower: Sequence[int], upper: Sequence[int]) -> tuple[bool, int]:
    """An elimination is exact if all the factors on one side are 1. Those go first, and then the ones with few rows."""
    return max(lower, default=1) > 1 and max(upper, default=1) > 1, len(lower) * len(upper)


def _eliminated(rows: Case, variable: int, *, surely: bool) -> Case:
    """Each lower bound of the variable must be at most each upper one, and with `surely` leave room for an integer."""
    result = [row for row in rows if variable not in row]
    uppers = [row for row in rows if row.get(variable, 0) < 0]
    for lower in (row for row in rows if row.get(variable, 0) > 0):
        for upper in uppers:
            a, b = lower[variable], -upper[variable]
            result.append(shifted(plus(times(lower, b), upper, a), -(a - 1) * (b - 1) * surely))
    return result


def _without_equations(constraints: Sequence[Linear], kept: Container[int]) -> Case | None:
    """Solve each equation for a variable, by Euclid's algorithm on its factors. None if one has no solution."""
    equations = [each.sum for each in constraints if each.is_equation]
    rows = [each.sum for each in constraints if not each.is_equation]
    while equations:
        equation = equations.pop()
        divisor, constant = _divisor(equation), equation.get(ONE, 0)
        if constant % divisor if divisor else constant:
            return None
        equation = {variable: factor // divisor for variable, factor in equation.items()}
        free = [variable for variable in equation if variable != ONE and variable not in kept]
        pivot = min(free, key=lambda variable: abs(equation[variable]), default=None)
        if pivot is None or (len(free) == 1 and abs(equation[pivot]) > 1):
            rows += (equation, times(equation, -1))
            continue
        factor = equation[pivot]
        if abs(factor) == 1:
            change = times(equation, factor)
        else:  # a change of variable that leaves every other factor smaller than the pivot's
            change = {other: k // factor for other, k in equation.items() if other != pivot and k // factor}
            equations.append(equation)
        for listed in (equations, rows):
            listed[:] = [plus(row, change, -row[pivot]) if pivot in row else row for row in listed]
    return rows


def _tightened(rows: Case) -> Case | None:
    """Divide out common factors, rounding inward, and keep the tightest of parallel rows. None if one is false."""
    tightest: dict[frozenset[tuple[int, int]], Sum] = {}
    for row in rows:
        if (divisor := _divisor(row)) == 0:
            if row.get(ONE, 0) < 0:
                return None
            continue
        if divisor > 1:
            row = {variable: factor // divisor for variable, factor in row.items() if factor // divisor}
        direction = frozenset([term for term in row.items() if term[0] != ONE])
        if direction not in tightest or row.get(ONE, 0) < tightest[direction].get(ONE, 0):
            tightest[direction] = row
    return list(tightest.values())


def _divisor(row: Sum) -> int:
    return gcd(*[factor for variable, factor in row.items() if variable != ONE])


def _frozen(row: Sum) -> frozenset[tuple[int, int]]:
    return frozenset(row.items())
