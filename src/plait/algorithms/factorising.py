"""Solve, invert and factorise one matrix of any size, by elimination along its rows."""

from typing import Any

import numpy as np

from plait._language import new_array

_PANEL = 64
"""So many columns are brought up to date by one product of matrices."""


def _working_copy(a: Any, *others: Any) -> Any:
    copy = new_array(a.shape, np.result_type(a, *others, np.float32 if a.dtype.kind in "fc" else np.float64))
    copy[...] = a
    return copy


def _check_square(a: Any) -> None:
    if a.ndim != 2 or a.shape[0] != a.shape[-1]:
        raise np.linalg.LinAlgError("this takes one square matrix")


def _swap_rows(a: Any, i: Any, j: Any) -> None:
    for k in range(a.shape[1]):
        a[i, k], a[j, k] = a[j, k], a[i, k]


def _eliminate(a: Any, b: Any) -> Any:
    """Make `a` upper triangular, with partial pivoting, and do the same to the rows of `b`. Gives the determinant."""
    determinant = a.dtype.type(1)
    for k in range(len(a)):
        best = k + np.argmax(np.abs(a[k:, k]))
        if best != k:
            _swap_rows(a, k, best)
            _swap_rows(b, k, best)
            determinant = -determinant
        pivot = a[k, k]
        determinant *= pivot
        if pivot != 0:
            factors = a[k + 1 :, k, None] / pivot
            a[k + 1 :, k + 1 :] -= factors * a[k, k + 1 :]
            b[k + 1 :] -= factors * b[k]
    return determinant


def det(a: Any) -> Any:
    _check_square(a)
    upper = _working_copy(a)
    return _eliminate(upper, new_array((len(a), 0), upper.dtype))


def solve(a: Any, b: Any) -> Any:
    _check_square(a)
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError("solve takes a right side with one or two axes, and as many rows as the matrix")
    upper, result = _working_copy(a, b), _working_copy(b, a)
    rows = result[:, None] if b.ndim == 1 else result
    _eliminate(upper, rows)
    for k in range(len(a) - 1, -1, -1):
        if upper[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        rows[k] /= upper[k, k]
        rows[:k] -= upper[:k, k, None] * rows[k]
    return result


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
