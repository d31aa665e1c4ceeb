"""Solve, invert and factorise one matrix of any size, by elimination in panels of columns."""

from typing import Any

import numpy as np

from plait._language import grid, is_differentiated, new_array, with_rule

_PANEL = 64
"""So many columns are brought up to date by one product of matrices."""


def _dtype_of(*arrays: Any) -> Any:
    return np.result_type(*[each.dtype if each.dtype.kind in "fc" else np.float64 for each in arrays], np.float32)


def _working_copy(a: Any) -> Any:
    copy = new_array(a.shape, _dtype_of(a))
    copy[...] = a
    return copy


def _check_square(a: Any) -> None:
    if a.ndim != 2 or a.shape[0] != a.shape[-1]:
        raise np.linalg.LinAlgError("this takes one square matrix")


def _size(x: Any) -> Any:
    """What pivots are chosen by, as in LAPACK."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _subtract_product(target: Any, a: Any, b: Any) -> None:
    """`target -= a @ b`, without an array for the product. The nest is tiled, since the copies lie apart from it."""
    left, right = a.copy(), b.copy()
    for i, j in grid(target.shape):
        total = target[i, j]
        for k in range(len(right)):
            total -= left[i, k] * right[k, j]
        target[i, j] = total


def _subtract_from_row(w: Any, i: Any, columns: range, terms: range) -> None:
    """`w[i, columns] -= w[i, terms] @ w[terms, columns]`"""
    for j in grid(columns):
        total = w[i, j]
        for k in terms:
            total -= w[i, k] * w[k, j]
        w[i, j] = total


def _eliminate(w: Any) -> Any:
    """Make the leading square of a matrix upper triangular, with partial pivoting, and give its determinant.

    The columns of a panel are eliminated before those after it are brought up to date. What is left below the diagonal
    has no meaning afterwards.
    """
    (n, width), determinant = w.shape, w.dtype.type(1)
    for first in range(0, n, _PANEL):
        stop = min(first + _PANEL, n)
        for k in range(first, stop):
            best, largest = k, _size(w[k, k])
            for i in range(k + 1, n):
                if _size(w[i, k]) > largest:
                    best, largest = i, _size(w[i, k])
            if best != k:
                for j in grid(range(first, width)):
                    w[k, j], w[best, j] = w[best, j], w[k, j]
                determinant = -determinant
            pivot = w[k, k]
            determinant *= pivot
            if pivot != 0:
                for i in grid(range(k + 1, n)):
                    w[i, k] = factor = w[i, k] / pivot
                    for j in grid(range(k + 1, stop)):
                        w[i, j] -= factor * w[k, j]
            _subtract_from_row(w, k, range(stop, width), range(first, k))
        if stop < n:
            _subtract_product(w[stop:, stop:], w[stop:, first:stop], w[first:stop, stop:])
    return determinant


def det(a: Any) -> Any:
    _check_square(a)
    return _eliminate(_working_copy(a))


def solve(a: Any, b: Any) -> Any:
    _check_square(a)
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError("solve takes a right side with one or two axes, and as many rows as the matrix")
    if is_differentiated() and a.dtype.kind == b.dtype.kind == "f":
        return with_rule(_solved, _of_solve, (a, b))
    return _solved(a, b)


def _of_solve(g: Any, a: Any, b: Any) -> Any:
    """Reversing the elimination would save every state of the matrix."""
    by_b, x = _solved(a.T, g), _solved(a, b)
    if not np.any(g):  # a cotangent of 0 counts for nothing, even beside a NaN
        by_b[...], x[...] = 0, 0
    return -(np.outer(by_b, x) if b.ndim == 1 else by_b @ x.T), by_b


def _solved(a: Any, b: Any) -> Any:
    n, sides = len(a), b[:, None] if b.ndim == 1 else b
    w = new_array((n, n + sides.shape[1]), _dtype_of(a, b))
    w[:, :n], w[:, n:] = a, sides
    _eliminate(w)
    unknowns = range(n, w.shape[1])
    for done in range(0, n, _PANEL):
        first, stop = max(n - done - _PANEL, 0), n - done
        for k in range(stop - 1, first - 1, -1):
            if (pivot := w[k, k]) == 0:
                raise np.linalg.LinAlgError("Singular matrix")
            _subtract_from_row(w, k, unknowns, range(k + 1, stop))
            for j in grid(unknowns):
                w[k, j] /= pivot
        if first > 0:
            _subtract_product(w[:first, n:], w[:first, first:stop], w[first:stop, n:])
    return (w[:, n] if b.ndim == 1 else w[:, n:]).copy()


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a), dtype=a.dtype))


def cholesky(a: Any) -> Any:
    _check_square(a)
    lower = _working_copy(np.tril(a))
    for first in range(0, len(a), _PANEL):
        panel = lower[first:, first : min(first + _PANEL, len(a))]
        panel -= lower[first:, :first] @ lower[first : first + panel.shape[1], :first].conj().T
        for k in range(panel.shape[1]):
            panel[:k, k] = 0
            panel[k:, k] -= panel[k:, :k] @ panel[k, :k].conj()
            if not (square := panel[k, k].real) > 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            panel[k:, k] /= np.sqrt(square)
    return lower
