"""The pullbacks of the factorisations, whose matrices are lists of rows as in `factorisations`; see also `spectra`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait import ops
from plait.ops import Vector

Row = list[Vector]
Matrix = list[Row]
Solve = Callable[[Matrix, Matrix], Matrix]


def of_solution(solve: Solve, g: Matrix, x: Matrix, a: Matrix) -> Sequence[Matrix]:
    right = solve(transposed(a), g)
    return unless_zero(g, _mapped(ops.neg, product(right, transposed(x)))), unless_zero(g, right)


def of_cholesky(solve: Solve, g: Matrix, lower: Matrix) -> Sequence[Matrix]:
    upper, size = transposed(lower), len(lower)
    used = [[g[i][j] if j <= i else _zero(g) for j in range(size)] for i in range(size)]
    whole = solve(upper, transposed(solve(upper, _lower_half(product(upper, used)))))
    return [unless_zero(used, _lower_half(_mapped(ops.add, whole, transposed(whole))))]


def of_polar(solve: Solve, g: tuple[Matrix, Matrix], result: tuple[Matrix, Matrix], a: Matrix) -> Sequence[Matrix]:
    (of_rotation, of_stretch), (rotation, stretch) = g, result
    symmetric = _mapped(lambda p, q: (p + q) * 0.5, of_stretch, transposed(of_stretch))
    turn = skew(product(transposed(rotation), _mapped(ops.add, of_rotation, product(a, symmetric))))
    trace, zero = reduce(ops.add, (stretch[k][k] for k in range(len(a)))), _zero(a)
    if len(a) == 2:
        spin = [[zero, turn[0][1] / trace], [turn[1][0] / trace, zero]]
    else:
        inertia = [
            [trace - entry if i == j else -entry for j, entry in enumerate(row)] for i, row in enumerate(stretch)
        ]
        [x], [y], [z] = solve(inertia, [[turn[2][1]], [turn[0][2]], [turn[1][0]]])
        spin = [[zero, -z, y], [z, zero, -x], [-y, x, zero]]
    return [unless_zero([*of_rotation, *of_stretch], product(rotation, _mapped(ops.add, spin, symmetric)))]


def unless_zero(g: Matrix, matrix: Matrix) -> Matrix:
    """A factorisation that nothing uses may be NaN."""
    is_used = reduce(ops.or_, (ops.ne(entry, 0) for row in g for entry in row))
    return _mapped(lambda entry: ops.select(is_used, entry, 0), matrix)


def filled(diagonal: Row, other: Callable[[int, int], Vector]) -> Matrix:
    return [[entry if i == j else other(i, j) for j in range(len(diagonal))] for i, entry in enumerate(diagonal)]


def _lower_half(a: Matrix) -> Matrix:
    return filled([a[k][k] * 0.5 for k in range(len(a))], lambda i, j: a[i][j] if j < i else _zero(a))


def skew(a: Matrix) -> Matrix:
    return _mapped(ops.sub, a, transposed(a))


def product(a: Matrix, b: Matrix) -> Matrix:
    return [[reduce(ops.add, map(ops.mul, row, column)) for column in transposed(b)] for row in a]


def _mapped(function: Callable[..., Vector], *matrices: Matrix) -> Matrix:
    return [list(map(function, *rows)) for rows in zip(*matrices, strict=True)]


def transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def _zero(like: Matrix) -> Any:
    return np.zeros(like[0][0].shape, like[0][0].dtype)
