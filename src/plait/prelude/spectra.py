"""The pullbacks of the eigenvalues and the singular values, with their vectors.

In the basis of those vectors, the diagonal of the gradient is the cotangent of the values. Each `Plane` gives two more
entries as a quotient, which is 0 / 0 where two values are equal. If the program uses only the vectors and is smooth, as
`u @ vh` is, the limit is 0. If it also uses the values, as `u * f(s) @ vh` does, the limit is a slope of f that no
cotangent shows. But any basis of that plane is then as good, and one that is `turned` by 45 degrees has the missing
entry on its diagonal. `passes.derivatives.degeneracy` has the reverse sweep find it there.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple, Self

from plait import ops
from plait.ops import Vector
from plait.prelude.pullbacks import Matrix, Row, filled, product, skew, transposed, unless_zero
from plait.vector import _floats as floats

_NOISE = 64
"""A sum within so many units in the last place of its terms is taken for rounding error."""


class Plane(NamedTuple):
    """Two columns of the vectors."""

    i: int
    j: int
    sign: int
    """1 if both factors turn the same way, which changes nothing where the two values are equal. -1 if they turn
    against each other, which changes nothing where the values add up to 0."""


class Factors(NamedTuple):
    """The results of a factorisation, or their cotangents."""

    left: Matrix
    values: Row
    right: Matrix
    """Transposed, as `vh` is. A symmetric matrix has none."""

    @classmethod
    def of(cls, entries: Sequence[Vector], size: int) -> Self:
        """From the results of its composite."""
        start = len(entries) - size * size - size
        first, last = (
            [list(part[k : k + size]) for k in range(0, len(part), size)]
            for part in (entries[:start], entries[start + size :])
        )
        values = list(entries[start : start + size])
        return cls(first, values, last) if first else cls(last, values, [])

    @property
    def entries(self) -> Row:
        """In the order of those results."""
        left, right = ([entry for row in matrix for entry in row] for matrix in (self.left, self.right))
        return [*left, *self.values, *right] if right else [*self.values, *left]

    @property
    def vectors(self) -> Row:
        return [entry for row in (*self.left, *self.right) for entry in row]

    @property
    def planes(self) -> list[Plane]:
        pairs = combinations(range(len(self.values)), 2)
        return [Plane(i, j, sign) for i, j in pairs for sign in ((1, -1) if self.right else (1,))]

    def gap(self, plane: Plane) -> Vector:
        return self.values[plane.j] - plane.sign * self.values[plane.i]

    def is_narrow(self, plane: Plane) -> Vector:
        """Whether rounding takes half of the bits of the gap."""
        return ops.absolute(self.gap(plane)) <= _largest(self.values) * math.sqrt(_unit(self.values[0]))

    def turned(self, plane: Plane, cosine: Vector, sine: Vector) -> Self:
        left = _turned_rows(transposed(self.left), plane, cosine, sine)
        right = self.right and _turned_rows(self.right, plane, cosine, plane.sign * sine)
        return self._replace(left=transposed(left), right=right)


def _turned_rows(rows: Matrix, plane: Plane, cosine: Vector, sine: Vector) -> Matrix:
    pairs, result = list(zip(rows[plane.i], rows[plane.j], strict=True)), list(rows)
    result[plane.i] = [cosine * a + sine * b for a, b in pairs]
    result[plane.j] = [cosine * b - sine * a for a, b in pairs]
    return result


class Quotient:
    """The part of the gradient that a plane has, as `twist / gap / 2`."""

    def __init__(self, g: Factors, factors: Factors, plane: Plane, twist: Vector) -> None:
        self.twist, self.gap, self.is_narrow = twist, factors.gap(plane), factors.is_narrow(plane)
        self._terms, self._slope, self._size = _largest(g.vectors), _largest(g.values), _largest(factors.values)
        self._unit = _unit(twist)

    @property
    def value(self) -> Vector:
        return self.twist / self.gap * 0.5

    @property
    def value_or_zero(self) -> Vector:
        """For a program that uses only the vectors."""
        is_noise = ops.absolute(self.twist) <= self._terms * (_NOISE * self._unit)
        return ops.select(is_noise & self.is_narrow, 0, self.value)

    @property
    def is_doubtful(self) -> Vector:
        """Whether rounding takes half of its bits, as it does also for values that are apart but hardly matter."""
        change = ops.maximum(ops.absolute(self.twist), ops.absolute(self.gap) * self._slope)
        return self.is_narrow | (change < self._terms * math.sqrt(self._unit))

    def has_limit(self, limit: Vector) -> Vector:
        """Whether it is this limit, but for rounding. A gap that is itself rounding error leaves more room."""
        scale = self._terms + (self._slope + ops.absolute(limit)) * self._size
        is_lost = ops.absolute(self.gap) <= self._size * (_NOISE * self._unit)
        room = ops.select(is_lost, scale * math.sqrt(self._unit), scale * self._unit) * _NOISE
        return self.is_doubtful & (ops.absolute(self.twist - 2 * limit * self.gap) <= room)


def quotients(g: Factors, factors: Factors) -> dict[Plane, Quotient]:
    left = skew(product(transposed(factors.left), g.left))
    right = factors.right and skew(product(factors.right, transposed(g.right)))

    def twist(i: int, j: int, sign: int) -> Vector:
        return left[i][j] + sign * right[i][j] if right else left[i][j]

    return {plane: Quotient(g, factors, plane, twist(*plane)) for plane in factors.planes}


def share_of_limit(plane: Plane, of_values: Row) -> Vector:
    """From the cotangent of the values after a turn by 45 degrees. The limit is this, less that for -45 degrees."""
    return (plane.sign * of_values[plane.i] - of_values[plane.j]) * 0.25


def gradient(g: Factors, factors: Factors, parts: Mapping[Plane, Vector], limits: Row) -> Matrix:
    """`limits` may be other than 0 although all cotangents are."""

    def off_diagonal(row: int, column: int) -> Vector:
        i, j = sorted((row, column))
        same, opposite = parts[Plane(i, j, 1)], parts.get(Plane(i, j, -1))
        return same if opposite is None else same + opposite if row < column else same - opposite

    whole = product(product(factors.left, filled(g.values, off_diagonal)), factors.right or transposed(factors.left))
    return unless_zero([g.entries, limits], whole)


def of_singular_values(g: Sequence[Matrix], result: Sequence[Matrix], a: Matrix) -> Sequence[Matrix]:
    cotangents, factors = Factors(*g), Factors(*result)
    parts = {plane: each.value_or_zero for plane, each in quotients(cotangents, factors).items()}
    return [gradient(cotangents, factors, parts, [])]


def of_eigenvalues(g: tuple[Row, Matrix], result: tuple[Row, Matrix], a: Matrix) -> Sequence[Matrix]:
    return of_singular_values((g[1], g[0], []), (result[1], result[0], []), a)


def _largest(entries: Row) -> Vector:
    return reduce(ops.maximum, map(ops.absolute, entries))


def _unit(like: Vector) -> float:
    """In the last place of 1."""
    return 2.0 ** -floats.format_of(like).mantissa
