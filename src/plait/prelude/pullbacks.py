"""The pullbacks of the factorisations, whose matrices are lists of rows as in `factorisations`.

Where two singular values or eigenvalues are equal, their vectors are arbitrary, and the usual formula is 0 / 0. If the
program uses only the vectors and is smooth, as `u @ vh` is, the limit is 0. If it also uses the values, as
`u * f(s) @ vh` does, the limit is a slope of f, which no cotangent shows. The reverse sweep then takes values that have
been moved `apart`, so that the formula finds that slope as a difference quotient.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats

Row = list[Vector]
Matrix = list[Row]
Solve = Callable[[Matrix, Matrix], Matrix]

_NOISE = 64
"""A sum of cotangents within so many units in the last place of them is taken for rounding error."""


def of_solution(solve: Solve, g: Matrix, x: Matrix, a: Matrix) -> Sequence[Matrix]:
    right = solve(transposed(a), g)
    return _unless_zero(g, _mapped(ops.neg, _product(right, transposed(x)))), _unless_zero(g, right)


def of_cholesky(solve: Solve, g: Matrix, lower: Matrix) -> Sequence[Matrix]:
    upper, size = transposed(lower), len(lower)
    used = [[g[i][j] if j <= i else _zero(g) for j in range(size)] for i in range(size)]
    whole = solve(upper, transposed(solve(upper, _lower_half(_product(upper, used)))))
    return [_unless_zero(used, _lower_half(_mapped(ops.add, whole, transposed(whole))))]


def of_eigenvalues(g: tuple[Row, Matrix], result: tuple[Row, Matrix], a: Matrix) -> Sequence[Matrix]:
    (of_values, of_vectors), (values, vectors) = g, result
    turn, ratio = _skew(_product(transposed(vectors), of_vectors)), _dividing(of_vectors, values)
    middle = _filled(of_values, lambda i, j: ratio(turn[i][j], values[j] - values[i]) * 0.5)
    return [_unless_zero([of_values, *of_vectors], _product(_product(vectors, middle), transposed(vectors)))]


def of_singular_values(
    g: tuple[Matrix, Row, Matrix], result: tuple[Matrix, Row, Matrix], a: Matrix
) -> Sequence[Matrix]:
    (of_u, of_s, of_vh), (u, s, vh) = g, result
    left, right = _skew(_product(transposed(u), of_u)), _skew(_product(vh, transposed(of_vh)))
    ratio = _dividing([*of_u, *of_vh], s)

    def off_diagonal(i: int, j: int) -> Vector:
        return (ratio(left[i][j] + right[i][j], s[j] - s[i]) + ratio(left[i][j] - right[i][j], s[j] + s[i])) * 0.5

    return [_unless_zero([*of_u, of_s, *of_vh], _product(_product(u, _filled(of_s, off_diagonal)), vh))]


def of_polar(solve: Solve, g: tuple[Matrix, Matrix], result: tuple[Matrix, Matrix], a: Matrix) -> Sequence[Matrix]:
    (of_rotation, of_stretch), (rotation, stretch) = g, result
    symmetric = _mapped(lambda p, q: (p + q) * 0.5, of_stretch, transposed(of_stretch))
    turn = _skew(_product(transposed(rotation), _mapped(ops.add, of_rotation, _product(a, symmetric))))
    trace, zero = reduce(ops.add, (stretch[k][k] for k in range(len(a)))), _zero(a)
    if len(a) == 2:
        spin = [[zero, turn[0][1] / trace], [turn[1][0] / trace, zero]]
    else:
        inertia = [
            [trace - entry if i == j else -entry for j, entry in enumerate(row)] for i, row in enumerate(stretch)
        ]
        [x], [y], [z] = solve(inertia, [[turn[2][1]], [turn[0][2]], [turn[1][0]]])
        spin = [[zero, -z, y], [z, zero, -x], [-y, x, zero]]
    return [_unless_zero([*of_rotation, *of_stretch], _product(rotation, _mapped(ops.add, spin, symmetric)))]


def least_gap(values: Row) -> Vector:
    """The step of a difference quotient whose two errors, of rounding and of curvature, are alike."""
    largest = ops.maximum(ops.absolute(values[0]), ops.absolute(values[-1]))
    return ops.select(ops.eq(largest, 0), 1, largest) * 2.0 ** (-floats.format_of(largest).mantissa / 2)


def apart(values: Row) -> Row:
    """Ascending values, none closer than `least_gap`. Their sum stays, unless the least would change its sign."""
    gap, moved = least_gap(values), values[:1]
    for value in values[1:]:
        moved.append(ops.maximum(value, moved[-1] + gap))
    excess = reduce(ops.add, map(ops.sub, moved, values)) / len(values)
    return [value - ops.select(ops.absolute(values[0]) > excess, excess, 0) for value in moved]


def _dividing(g: Matrix, values: Row) -> Callable[[Vector, Vector], Vector]:
    """The division of a sum of these cotangents by a gap between these values, in which 0 / 0 is 0."""
    largest = reduce(ops.maximum, (ops.absolute(entry) for row in g for entry in row))
    noise, narrow = largest * (_NOISE * 2.0 ** -floats.format_of(largest).mantissa), least_gap(values) * 0.5
    return lambda top, gap: ops.select((ops.absolute(top) <= noise) & (ops.absolute(gap) < narrow), 0, top / gap)


def _unless_zero(g: Matrix, matrix: Matrix) -> Matrix:
    """A factorisation that nothing uses may be NaN."""
    is_used = reduce(ops.or_, (ops.ne(entry, 0) for row in g for entry in row))
    return _mapped(lambda entry: ops.select(is_used, entry, 0), matrix)


def _filled(diagonal: Row, other: Callable[[int, int], Vector]) -> Matrix:
    return [[entry if i == j else other(i, j) for j in range(len(diagonal))] for i, entry in enumerate(diagonal)]


def _lower_half(a: Matrix) -> Matrix:
    return _filled([a[k][k] * 0.5 for k in range(len(a))], lambda i, j: a[i][j] if j < i else _zero(a))


def _skew(a: Matrix) -> Matrix:
    return _mapped(ops.sub, a, transposed(a))


def _product(a: Matrix, b: Matrix) -> Matrix:
    return [[reduce(ops.add, map(ops.mul, row, column)) for column in transposed(b)] for row in a]


def _mapped(function: Callable[..., Vector], *matrices: Matrix) -> Matrix:
    return [list(map(function, *rows)) for rows in zip(*matrices, strict=True)]


def transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def _zero(like: Matrix) -> Any:
    return np.zeros(like[0][0].shape, like[0][0].dtype)
