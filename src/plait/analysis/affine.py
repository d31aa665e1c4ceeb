"""Linear forms: the algebra in which indices and addresses are compared.

A lane index is `uniform + constant vector`. Forms are exact modulo 2^64, like the int64 values that they describe.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from plait.ir import Value
from plait.ops import INT64, DType

Terms = frozenset[tuple[Value, int]]


def wrap(number: int) -> int:
    return number if -(2**63) <= number < 2**63 else (number + 2**63) % 2**64 - 2**63


class Form(NamedTuple):
    """`sum(factor * atom for atom, factor in terms) + constant + steps[lane]`, where every atom is a 0-D int64."""

    terms: Terms = frozenset()
    constant: int = 0
    steps: tuple[int, ...] = ()
    """Empty if all lanes agree. Otherwise the first is 0."""

    @staticmethod
    def of(atom: Value) -> "Form":
        return Form(frozenset({(atom, 1)}))

    @staticmethod
    def by_lane(terms: Terms, constants: list[int]) -> "Form":
        first = constants[0]
        if constants.count(first) == len(constants):
            return Form(terms, wrap(first))
        steps = tuple([wrap(constant - first) for constant in constants])
        return Form(terms, wrap(first), steps if any(steps) else ())

    @property
    def is_number(self) -> bool:
        return not self.terms and not self.steps

    def plus(self, other: "Form", factor: int = 1) -> "Form":
        """`self + factor * other`"""
        terms = self.terms
        if not other.steps and (not other.terms or (not terms and factor == 1)):
            return Form(terms or other.terms, wrap(self.constant + factor * other.constant), self.steps)
        if other.terms:
            sums = dict(terms)
            for atom, scale in other.terms:
                if total := wrap(sums.pop(atom, 0) + factor * scale):
                    sums[atom] = total
            terms = frozenset(sums.items())
        steps = self.steps
        if other.steps:
            pairs = zip(steps or [0] * len(other.steps), other.steps, strict=True)
            steps = tuple([wrap(a + factor * b) for a, b in pairs])
        return Form(terms, wrap(self.constant + factor * other.constant), steps if any(steps) else ())

    def times(self, factor: int) -> "Form":
        return self if factor == 1 else ZERO.plus(self, factor)

    def shifted(self, amount: int) -> "Form":
        return Form(self.terms, wrap(self.constant + amount), self.steps)

    def lane(self, lane: int) -> "Form":
        return Form(self.terms, wrap(self.constant + self.steps[lane])) if self.steps else self

    @property
    def lowest(self) -> "Form":
        return Form(self.terms, wrap(self.constant + min(self.steps, default=0)))

    @property
    def span(self) -> int:
        """The highest lane less the lowest."""
        return max(self.steps) - min(self.steps) if self.steps else 0


ZERO = Form()


def split_constant(
    value: Value, most: int, *, casts: Container[DType] = (), source: Callable[[Value], Value] = lambda value: value
) -> tuple[Value, int]:
    """A value as another one plus a constant of at most this size, for the cases that a `Form` does not cover.

    Its lanes may be anything. The search goes on through a cast from one of `casts` to int64, beyond which sums wrap
    sooner, and from each value to its `source`.
    """
    total = 0
    while op := (value := source(value)).op:
        match op.name, [_number(operand) for operand in op.operands]:
            case "cast", [None] if op.operands[0].dtype in casts and value.dtype == INT64:
                rest, step = 0, 0
            case "add" | "sub", [None, int(number)]:
                rest, step = 0, number if op.name == "add" else -number
            case "add", [int(number), None]:
                rest, step = 1, number
            case _:
                break
        if abs(total + step) > most:
            break
        value, total = op.operands[rest], total + step
    return value, total


def _number(value: Value) -> int | None:
    """The constant that all elements are."""
    numbers = set() if value.constant is None else set(value.constant.ravel().tolist())
    return numbers.pop() if len(numbers) == 1 else None
