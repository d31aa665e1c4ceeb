"""The dtypes that a field can hold, from any of NumPy's spellings."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

DTYPES: tuple[DType, ...] = (
    np.dtype(np.bool_),
    *(np.dtype(f"{kind}int{bits}") for kind in ("", "u") for bits in (8, 16, 32, 64)),
    *(np.dtype(f"float{bits}") for bits in (16, 32, 64)),
    BFLOAT16,
)

_CANONICAL = {dtype: dtype for dtype in DTYPES}
_CHOICES = "use bool, int8 to int64, uint8 to uint64, float16, float32, float64 or ml_dtypes.bfloat16"


def as_dtype(spelling: Any) -> DType:
    """The member of `DTYPES` that `spelling` names, or a TypeError."""
    dtype = _parse(spelling)
    if dtype in _CANONICAL:
        return _CANONICAL[dtype]
    if not dtype.isnative and (native := dtype.newbyteorder("=")) in _CANONICAL:
        raise TypeError(f"the dtype {dtype.str} is byte-swapped; convert the array with .astype(np.{native})")
    if dtype.kind == "c":
        raise TypeError(f"unsupported dtype {dtype}; keep the two parts in a vector cell, such as (np.float32, 2)")
    if dtype.names:
        raise TypeError(f"unsupported dtype {dtype}; pass each member on its own, such as array[{dtype.names[0]!r}]")
    raise TypeError(f"unsupported dtype {dtype}; {_CHOICES}")


def as_cell_dtype(spelling: Any) -> tuple[DType, tuple[int, ...]]:
    """The element's dtype and the cell's shape, which NumPy's sub-array spelling `(np.float32, 3)` gives."""
    dtype = _parse(spelling)
    cell: tuple[int, ...] = ()
    while dtype.subdtype:
        dtype, inner = dtype.subdtype
        cell += inner
    if 0 in cell:
        raise ValueError(f"a cell of shape {cell} holds nothing; give each of its axes an extent of at least 1")
    return as_dtype(dtype), cell


def _parse(spelling: Any) -> DType:
    try:
        dtype: DType = np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"unknown dtype {spelling!r}; {_CHOICES}") from None
    return dtype
