"""NumPy's linear algebra on small vectors and matrices. Leading axes are a batch, as in NumPy.

Nothing here raises on a value: a singular matrix gives infinities or NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from plait import ops, vector
from plait.ops import BOOL, INT64, UINT64, Vector, kind
from plait.prelude import factorisations
from plait.prelude.arithmetic import length
from plait.prelude.factorisations import Matrix
from plait.vector._operands import Integers, common_shape, constant_axes, constants, convert, unify, widened
from plait.vector._products import SHORT_DOT, chain, multiply
from plait.vector._shapes import reshape

LARGEST = 12
"""The rows of a matrix that is solved in registers."""


class SVDResult(NamedTuple):
    U: Vector
    S: Vector
    Vh: Vector


class EighResult(NamedTuple):
    eigenvalues: Vector
    eigenvectors: Vector


def matmul(a: Vector, b: Vector, /) -> Vector:
    """`a @ b`, in the order of `pt.matmul`. A kernel's vectors are too short to need a second chain."""
    a, b = unify("matmul", "biuf", a, b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul does not take a 0-D operand; write * to scale")
    if a.ndim == 1 or b.ndim == 1:
        return dot(a, b)
    _check_inner("matmul", a, b)
    return _sum_of_products("matmul", _to_front(a, -1)[..., None], _to_front(b, -2)[..., None, :])


def dot(a: Vector, b: Vector, /) -> Vector:
    """The sum of products over the last axis of `a` and the last but one, or the only one, of `b`."""
    a, b = unify("dot", "biuf", a, b)
    if a.ndim == 0 or b.ndim == 0:
        return multiply(a, b)
    _check_inner("dot", a, b)
    left, right = _to_front(a, -1)[(..., *[None] * (b.ndim - 1))], _to_front(b, -min(b.ndim, 2))
    if min(a.ndim, b.ndim) == 1 and a.shape[-1] > SHORT_DOT and kind(a.dtype) == "f":
        return _even_odd_products(left, right[(slice(None), *[None] * (a.ndim - 1))])
    return _sum_of_products("dot", left, right)


def _check_inner(name: str, a: Vector, b: Vector) -> None:
    if a.shape[-1] != (inner := b.shape[-min(b.ndim, 2)]):
        raise ValueError(f"{name} of shapes {a.shape} and {b.shape}: the inner sizes {a.shape[-1]} and {inner} differ")


def _to_front(v: Vector, axis: int) -> Vector:
    return v if axis % v.ndim == 0 else ops.rearrange(lambda array: np.moveaxis(array, axis, 0), v)


def _sum_of_products(name: str, a: Vector, b: Vector) -> Vector:
    """Over the first axis; the others broadcast."""
    shape = common_shape(name, *(np.broadcast_to(False, v.shape[1:]) for v in (a, b)))
    return chain(a, b, np.zeros(shape, a.dtype), kind="or" if a.dtype == BOOL else "add")


def _even_odd_products(a: Vector, b: Vector) -> Vector:
    """Over the first axis. Like a chain, the sum starts from +0 and is at least float32."""
    return convert(ops.add(vector.reduce_add(ops.mul(widened(a), widened(b)), 0), 0.0), a.dtype)


def _flat(v: Vector) -> Vector:
    return reshape(v, (math.prod(v.shape),))


def outer(a: Vector, b: Vector, /) -> Vector:
    a, b = unify("outer", "biuf", a, b)
    return multiply(_flat(a)[:, None], _flat(b))


def cross(a: Vector, b: Vector, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Vector:
    """The cross product of 3-vectors. A 2-vector lies in the plane z = 0, and two of them give only z."""
    a, b = unify("cross", "iuf", a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("cross takes vectors of 2 or 3 elements, not a scalar")
    u, v = _to_front(a, *constant_axes(axisa, a.ndim)), _to_front(b, *constant_axes(axisb, b.ndim))
    if not {u.shape[0], v.shape[0]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of 2 or 3 elements, not shapes {a.shape} and {b.shape}")
    common_shape("cross", u[0], v[0])

    def minor(i: int, j: int) -> Vector:
        if i >= u.shape[0] or j >= v.shape[0]:
            return ops.neg(ops.mul(u[j], v[i]))
        if j >= u.shape[0] or i >= v.shape[0]:
            return ops.mul(u[i], v[j])
        return ops.sub(ops.mul(u[i], v[j]), ops.mul(u[j], v[i]))

    if u.shape[0] == v.shape[0] == 2:
        return minor(0, 1)
    return ops.stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


def trace(a: Vector, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Vector:
    """The even-odd sum of a diagonal, with the result type of `np.sum`."""
    (a,) = unify("trace", "biuf", a)
    if a.ndim < 2:
        raise ValueError(f"trace takes a matrix, not a vector of shape {a.shape}")
    options = constants("the offset and axes of trace", (offset, axis1, axis2))
    diagonal = ops.rearrange(lambda array: np.diagonal(array, *options), a)
    if kind(a.dtype) != "f":
        return vector.reduce_add(convert(diagonal, UINT64 if kind(a.dtype) == "u" else INT64), -1)
    return convert(ops.add(vector.reduce_add(widened(diagonal), -1), 0), a.dtype)


def norm(x: Vector, ord: float | str | None = None, axis: Integers | None = None, keepdims: bool = False) -> Vector:
    """A vector or matrix norm. The Euclidean one is `sqrt(dot(x, x))`."""
    (x,) = unify("norm", "f", x)
    axes = tuple(range(x.ndim)) if axis is None else constant_axes(axis, x.ndim)
    if ops.tracer_of(ord):
        raise TypeError("the order of a norm must be known at compile time")
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError(f"a norm is taken over one axis or two, not {len(axes)}")
    v = ops.rearrange(lambda array: np.moveaxis(array, axes, range(len(axes))), widened(x))
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro")):
        result = length(chain(v, v, np.zeros(v.shape[len(axes) :], v.dtype), len(axes)))
    else:
        result = _vector_norm(v, ord) if len(axes) == 1 else _matrix_norm(v, ord)
    if keepdims:
        result = reshape(result, tuple(1 if k in axes else extent for k, extent in enumerate(x.shape)))
    return convert(result, x.dtype)[()]


def _vector_norm(v: Vector, ord: float | str) -> Vector:
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is no order of a vector norm")
    sizes = ops.absolute(v)
    if math.isinf(ord):
        return (vector.reduce_maximum if ord > 0 else vector.reduce_minimum)(sizes, 0)
    if ord in (0, 1):
        return vector.reduce_add(sizes if ord else convert(ops.ne(v, 0), v.dtype), 0)
    return vector.pow(vector.reduce_add(vector.pow(sizes, float(ord)), 0), 1 / float(ord))


def _matrix_norm(v: Vector, ord: Any) -> Vector:
    if ord in (2, -2, "nuc"):
        values = svd(ops.rearrange(lambda array: np.moveaxis(array, (0, 1), (-2, -1)), v), compute_uv=False)
        return vector.reduce_add(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"{ord!r} is no order of a matrix norm")
    sums = vector.reduce_add(ops.absolute(v), 0 if abs(ord) == 1 else 1)
    return (vector.reduce_maximum if ord > 0 else vector.reduce_minimum)(sums, 0)


def _entries(a: Vector) -> Matrix:
    wide = widened(a)
    return [[wide[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def _square(name: str, a: Vector) -> Matrix:
    if a.shape[-2:] not in ((2, 2), (3, 3)):
        raise ValueError(f"{name} takes a 2 x 2 or 3 x 3 matrix, not shape {a.shape}")
    return _entries(a)


def _solvable(name: str, a: Vector) -> Matrix:
    if a.ndim < 2 or not 1 <= a.shape[-1] == a.shape[-2] <= LARGEST:
        raise ValueError(f"{name} takes a square matrix of up to {LARGEST} rows, not shape {a.shape}")
    return _entries(a)


def _matrix(rows: Matrix, dtype: ops.DType) -> Vector:
    return convert(ops.stack([ops.stack(row, -1) for row in rows], -2), dtype)


@np.errstate(all="ignore")
def det(a: Vector, /) -> Vector:
    (a,) = unify("det", "f", a)
    return convert(factorisations.determinant(_solvable("det", a)), a.dtype)[()]


@np.errstate(all="ignore")
def inv(a: Vector, /) -> Vector:
    (a,) = unify("inv", "f", a)
    rows = _solvable("inv", a)
    return _matrix(factorisations.eliminate(rows, factorisations.identity(rows)), a.dtype)


@np.errstate(all="ignore")
def solve(a: Vector, b: Vector, /) -> Vector:
    """The x of `a @ x = b`, by elimination with partial pivoting. `b` is a vector if it is 1-D, else matrices."""
    a, b = unify("solve", "f", a, b)
    rows = _solvable("solve", a)
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != len(rows):
        raise ValueError(f"solve cannot take a right side of shape {b.shape} for a matrix of shape {a.shape}")
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    shape = common_shape("solve", rows[0][0], np.broadcast_to(False, b.shape[:-2])) + b.shape[-2:]
    return _matrix(factorisations.eliminate(rows, _entries(b)), a.dtype) if b.shape[-1] else np.zeros(shape, a.dtype)


@np.errstate(all="ignore")
def svd(a: Vector, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """`U, S, Vh` with S >= 0 descending and det U = +1. Both factors are orthogonal even for a singular matrix."""
    (a,) = unify("svd", "f", a)
    if a.shape[-2:] in ((3, 2), (2, 3)):
        return _oblong_svd(a, full_matrices, compute_uv)
    rows = _square("svd", a)
    u, s, vh = factorisations.singular_values(_symmetric(rows, "L") if hermitian else rows)
    values = convert(ops.stack(s, -1), a.dtype)
    return SVDResult(_matrix(u, a.dtype), values, _matrix(vh, a.dtype)) if compute_uv else values


def _oblong_svd(a: Vector, full_matrices: bool, compute_uv: bool) -> Any:
    """A third column of zeros takes part in no rotation, and stays last."""
    is_tall = a.shape[-2] == 3
    rows = _entries(a if is_tall else ops.rearrange(np.matrix_transpose, a))
    u, s, vh = factorisations.singular_values([[*row, np.zeros(row[0].shape, row[0].dtype)] for row in rows])
    values = convert(ops.stack(s[:2], -1), a.dtype)
    left, right = (
        _matrix([row[: 2 + full_matrices] for row in u], a.dtype),
        _matrix([row[:2] for row in vh[:2]], a.dtype),
    )
    if not is_tall:
        left, right = (ops.rearrange(np.matrix_transpose, each) for each in (right, left))
    return SVDResult(left, values, right) if compute_uv else values


@np.errstate(all="ignore")
def cholesky(a: Vector, /) -> Vector:
    (a,) = unify("cholesky", "f", a)
    return _matrix(factorisations.cholesky(_solvable("cholesky", a)), a.dtype)


@np.errstate(all="ignore")
def signed_svd(m: Vector, /) -> tuple[Vector, Vector, Vector]:
    """`U, s, Vh` of a 2 x 2 or 3 x 3 matrix. Both factors are rotations, so the last `s` may be negative."""
    (m,) = unify("signed_svd", "f", m)
    u, s, vh = factorisations.signed_values(_square("signed_svd", m))
    return _matrix(u, m.dtype), convert(ops.stack(s, -1), m.dtype), _matrix(vh, m.dtype)


@np.errstate(all="ignore")
def polar(m: Vector, /) -> tuple[Vector, Vector]:
    """`R, S` with `m = R @ S`, for a 2 x 2 or 3 x 3 matrix. R is the nearest rotation, and S is symmetric."""
    (m,) = unify("polar", "f", m)
    rotation, stretch = factorisations.polar(_square("polar", m))
    return _matrix(rotation, m.dtype), _matrix(stretch, m.dtype)


@np.errstate(all="ignore")
def eigh(a: Vector, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues and the eigenvectors, as columns, of the symmetric matrix with this triangle."""
    (a,) = unify("eigh", "f", a)
    values, vectors = factorisations.eigenvalues(_symmetric(_square("eigh", a), UPLO))
    return EighResult(convert(ops.stack(values, -1), a.dtype), _matrix(vectors, a.dtype))


def _symmetric(rows: Matrix, triangle: str) -> Matrix:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    first, second = (max, min) if triangle.upper() == "L" else (min, max)
    return [[rows[first(i, j)][second(i, j)] for j in range(len(rows))] for i in range(len(rows))]
