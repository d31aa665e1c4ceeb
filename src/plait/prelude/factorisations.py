"""Elimination, singular values and eigenvalues of small matrices, with no branch on a value.

A matrix is a list of rows of entries, and an entry is a float32 or float64 scalar, or a batch of them.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations

import numpy as np

from plait import ops
from plait.ops import Vector
from plait.prelude import pullbacks, spectra
from plait.prelude.pullbacks import Matrix, Row, transposed
from plait.vector import _floats as floats

_SWEEPS = {32: 4, 64: 5}
"""Jacobi's method converges quadratically, and on a 3 x 3 matrix has reached rounding error after this many."""


def identity(like: Matrix) -> Matrix:
    entry = like[0][0]
    return [[np.full(entry.shape, i == j, entry.dtype) for j in range(len(like))] for i in range(len(like))]


def determinant(a: Matrix) -> Vector:
    if len(a) == 2:
        return a[0][0] * a[1][1] - a[0][1] * a[1][0]
    if len(a) != 3:
        upper, sign = _triangular(a)
        return reduce(ops.mul, (upper[k][k] for k in range(len(a))), sign)
    first, second, third = (a[0][j] * determinant([row[:j] + row[j + 1 :] for row in a[1:]]) for j in range(3))
    return first - second + third


def _of_solution(g: Matrix, x: Matrix, a: Matrix, b: Matrix) -> Sequence[Matrix]:
    return pullbacks.of_solution(eliminate, g, x, a)


@ops.composite(lambda a, b: [b], pullback=_of_solution)
def eliminate(a: Matrix, b: Matrix) -> Matrix:
    """Solve `a @ x = b` by Gaussian elimination with partial pivoting."""
    size, (rows, _) = len(a), _triangular([left + right for left, right in zip(a, b, strict=True)], is_exact=False)
    x = [row[size:] for row in rows]
    for k in reversed(range(size)):
        for j in range(k + 1, size):
            x[k] = _subtract(x[k], rows[k][j], x[j])
        x[k] = [entry / rows[k][k] for entry in x[k]]
    return x


def _triangular(matrix: Matrix, *, is_exact: bool = True) -> tuple[Matrix, Vector]:
    """The upper triangle, and the sign of the pivoting. If it `is_exact`, a column of zeros makes no NaN."""
    rows, sign = list(matrix), matrix[0][0].dtype.type(1)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            is_larger = ops.absolute(rows[i][k]) > ops.absolute(rows[k][k])
            pair = _swap(is_larger, rows[k][k:], rows[i][k:])
            rows[k], rows[i], sign = rows[k][:k] + pair[0], rows[i][:k] + pair[1], ops.select(is_larger, -sign, sign)
        pivot = ops.select(ops.eq(rows[k][k], 0), 1, rows[k][k]) if is_exact else rows[k][k]
        for i in range(k + 1, len(rows)):
            rows[i] = rows[i][: k + 1] + _subtract(rows[i][k + 1 :], rows[i][k] / pivot, rows[k][k + 1 :])
    return rows, sign


@ops.composite(lambda a: [a], pullback=lambda g, lower, a: pullbacks.of_cholesky(eliminate, g, lower))
def cholesky(a: Matrix) -> Matrix:
    """From the lower triangle. Unless the matrix is positive definite, the last entry is NaN or 0."""
    lower = [[np.zeros(entry.shape, entry.dtype) for entry in row] for row in a]
    for i, row in enumerate(a):
        for j in range(i + 1):
            rest = reduce(lambda total, k: ops.fma(-lower[i][k], lower[j][k], total), range(j), row[j])
            lower[i][j] = ops.sqrt(rest) if i == j else rest / lower[j][j]
    return lower


@ops.composite(lambda a: [a[:1], a], pullback=spectra.of_eigenvalues)
def eigenvalues(a: Matrix) -> tuple[Row, Matrix]:
    """Of a symmetric matrix, ascending, and its eigenvectors as columns, by Jacobi's rotations."""
    size = len(a)

    def sweep(a: Matrix, vectors: Matrix) -> None:
        for p, q in combinations(range(size), 2):
            tangent, cosine, sine = _jacobi(a[p][p], a[q][q], a[p][q])
            a[p][p], a[q][q] = ops.fma(-tangent, a[p][q], a[p][p]), ops.fma(tangent, a[p][q], a[q][q])
            a[p][q] = a[q][p] = np.zeros(tangent.shape, tangent.dtype)
            for r in set(range(size)) - {p, q}:
                [a[r][p]], [a[r][q]] = [a[p][r]], [a[q][r]] = _rotate(cosine, sine, [a[r][p]], [a[r][q]])
            vectors[p], vectors[q] = _rotate(cosine, sine, vectors[p], vectors[q])

    unit, a = _normalised(a)
    vectors = identity(a)
    if size == 2:
        sweep(a, vectors)
    else:
        a, vectors = _iterate(sweep, a, vectors)
    rows = _sorted([[a[k][k], *vectors[k]] for k in range(size)])
    return [row[0] * unit for row in rows], transposed([row[1:] for row in rows])


@ops.composite(lambda a: [a, a[:1], a], pullback=spectra.of_singular_values)
def singular_values(a: Matrix) -> tuple[Matrix, Row, Matrix]:
    """`U, S, Vh`, where U is a rotation and S descends."""
    unit, a = _normalised(a)
    u, values, vh = _signed_svd_2(a) if len(a) == 2 else _signed_svd_3(a)
    vh = [[ops.select(value < 0, -entry, entry) for entry in row] for value, row in zip(values, vh, strict=True)]
    sizes = [ops.absolute(value) for value in values]
    for k in range(1, len(sizes)):
        sizes[k] = floats.at_most(sizes[k], sizes[k - 1])  # rounding can disorder equal values
    return u, [size * unit for size in sizes], vh


@ops.composite(lambda a: [a, a[:1], a], pullback=spectra.of_singular_values)
def signed_values(a: Matrix) -> tuple[Matrix, Row, Matrix]:
    """`U, S, Vh`, where both factors are rotations, so the last of S has the sign of the determinant."""
    u, values, vh = singular_values(a)
    is_inverted = determinant(vh) < 0
    *row, last = (ops.select(is_inverted, -entry, entry) for entry in (*vh[-1], values[-1]))
    return u, [*values[:-1], last], [*vh[:-1], row]


@ops.composite(lambda a: [a, a], pullback=partial(pullbacks.of_polar, eliminate))
def polar(a: Matrix) -> tuple[Matrix, Matrix]:
    """The nearest rotation R, and the symmetric S with `a = R @ S`."""
    if len(a) == 2:
        _, ((p, q), (r, s)) = _normalised(a)
        _, cosine, sine = _polar(p + s, r - q)
        rotation = [[cosine, -sine], [sine, cosine]]
    else:
        u, _, vh = signed_values(a)
        rotation = [[_dot(row, column) for column in transposed(vh)] for row in u]
    axes, columns, span = transposed(rotation), transposed(a), range(len(a))
    return rotation, [[_dot(axes[min(i, j)], columns[max(i, j)]) for j in span] for i in span]


SPECTRAL = (eigenvalues, singular_values, signed_values)
"""Those whose results are `spectra.Factors`."""


def _signed_svd_2(matrix: Matrix) -> tuple[Matrix, Row, Matrix]:
    """A 2 x 2 matrix is a scaled rotation plus a scaled reflection, and U turns halfway between their angles."""
    (a, b), (c, d) = matrix
    turn_size, turn_x, turn_y = _polar(a + d, c - b)
    flip_size, flip_x, flip_y = _polar(a - d, c + b)
    # The bisector is the sum of the two directions or, where that cancels, perpendicular to their difference.
    opposed = ops.fma(turn_x, flip_x, turn_y * flip_y) < 0
    x = ops.select(opposed, flip_y - turn_y, turn_x + flip_x)
    y = ops.select(opposed, turn_x - flip_x, turn_y + flip_y)
    inverse = 1 / ops.sqrt(ops.fma(x, x, y * y))
    x, y = x * inverse, y * inverse
    cosine, sine = ops.fma(turn_x, x, turn_y * y), ops.fma(turn_y, x, -turn_x * y)
    largest = (turn_size + flip_size) * 0.5
    smallest = determinant(matrix) / floats.at_least(largest, floats.format_of(a).tiny)
    return [[x, -y], [y, x]], [largest, smallest], [[cosine, -sine], [sine, cosine]]


def _signed_svd_3(a: Matrix) -> tuple[Matrix, Row, Matrix]:
    """Rotate the columns until they are orthogonal, which gives V, then rotate them onto the axes, which gives U.

    Never forming `a.T @ a` keeps the small values accurate, and both factors are products of rotations at any rank.
    """

    def sweep(columns: Matrix, vh: Matrix) -> None:
        for p, q in combinations(range(3), 2):
            left, right = columns[p], columns[q]
            _, cosine, sine = _jacobi(_dot(left, left), _dot(right, right), _dot(left, right))
            columns[p], columns[q] = _rotate(cosine, sine, left, right)
            vh[p], vh[q] = _rotate(cosine, sine, vh[p], vh[q])

    columns, vh = _iterate(sweep, transposed(a), identity(a))
    ranked = _sorted([[-_dot(column, column), *column, *row] for column, row in zip(columns, vh, strict=True)])
    rows = [left + right for left, right in zip(transposed([row[1:4] for row in ranked]), identity(a), strict=True)]
    for p, q in combinations(range(3), 2):
        _, cosine, sine = _polar(rows[p][p], rows[q][p])
        rows[p], rows[q] = _rotate(cosine, -sine, rows[p], rows[q])
    return transposed([row[3:] for row in rows]), [rows[k][k] for k in range(3)], [row[4:] for row in ranked]


def _normalised(a: Matrix) -> tuple[Vector, Matrix]:
    """A power of two, and the matrix over it, whose entries can be squared without leaving the range."""
    unit, inverse = floats.unit_of(reduce(floats.at_least, (ops.absolute(entry) for row in a for entry in row)))
    return unit, [[entry * inverse for entry in row] for row in a]


def _iterate(sweep: Callable[[Matrix, Matrix], None], first: Matrix, second: Matrix) -> tuple[Matrix, Matrix]:
    """Let `sweep` update two 3 x 3 matrices until it has converged, in a loop so that its code appears once."""

    def matrices(entries: Sequence[Vector]) -> tuple[Matrix, Matrix]:
        rows = [list(entries[start : start + 3]) for start in range(0, 18, 3)]
        return rows[:3], rows[3:]

    def step(left: Vector, *entries: Vector) -> Sequence[Vector]:
        first, second = matrices(entries)
        sweep(first, second)
        return left > 1, left - 1, *(entry for row in first + second for entry in row)

    sweeps = np.int32(_SWEEPS[floats.format_of(first[0][0]).width])
    return matrices(ops.repeat(np.True_, [sweeps, *(entry for row in first + second for entry in row)], step)[1:])


def _jacobi(pp: Vector, qq: Vector, pq: Vector) -> tuple[Vector, Vector, Vector]:
    """The tangent, cosine and sine of the smaller rotation that makes a symmetric 2 x 2 matrix diagonal."""
    gap = (qq - pp) * 0.5
    reach = ops.absolute(gap) + ops.sqrt(ops.fma(gap, gap, pq * pq))
    # Where the squares underflow, this still keeps the tangent within 1.
    reach = floats.at_least(reach, ops.absolute(pq) + floats.format_of(pq).tiny)
    tangent = floats.with_sign(pq / reach, gap)
    cosine = 1 / ops.sqrt(ops.fma(tangent, tangent, 1))
    return tangent, cosine, tangent * cosine


def _polar(x: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
    """The length of a vector and its direction, which is (1, 0) if it is too short to have one."""
    format, square = floats.format_of(x), ops.fma(x, x, y * y)
    length, vanishes = ops.sqrt(square), square < format.tiny * 2.0**format.mantissa
    inverse = 1 / length
    return length, ops.select(vanishes, 1, x * inverse), ops.select(vanishes, 0, y * inverse)


def _rotate(cosine: Vector, sine: Vector, p: Row, q: Row) -> tuple[Row, Row]:
    entries = list(zip(p, q, strict=True))
    return [ops.fma(cosine, x, -sine * y) for x, y in entries], [ops.fma(cosine, y, sine * x) for x, y in entries]


def _dot(p: Row, q: Row) -> Vector:
    return reduce(lambda total, k: ops.fma(p[k], q[k], total), range(1, len(p)), p[0] * q[0])


def _subtract(row: Row, factor: Vector, other: Row) -> Row:
    return [ops.fma(-factor, y, x) for x, y in zip(row, other, strict=True)]


def _swap(condition: Vector, p: Row, q: Row) -> tuple[Row, Row]:
    entries = list(zip(p, q, strict=True))
    return [ops.select(condition, y, x) for x, y in entries], [ops.select(condition, x, y) for x, y in entries]


def _sorted(rows: Matrix) -> Matrix:
    """By their first entries, ascending."""
    for p, q in combinations(range(len(rows)), 2):
        rows[p], rows[q] = _swap(rows[q][0] < rows[p][0], rows[p], rows[q])
    return rows
