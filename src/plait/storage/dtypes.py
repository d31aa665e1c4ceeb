"""The dtypes that a field can hold, from any of NumPy's spellings.

`ml_dtypes` can take a second to import, so bfloat16 is known by its name, and imported only when that is all we get.
"""

import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

_BUILT_IN: dict[DType, DType] = {
    np.dtype(name): np.dtype(name)
    for name in ("bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
_COMPLEX = np.dtype(np.complex64), np.dtype(np.complex128)
_CHOICES = "use bool, int8 to int64, uint8 to uint64, float16, float32, float64 or ml_dtypes.bfloat16"


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def is_supported(dtype: DType) -> bool:
    """Whether fields and vectors can hold this dtype."""
    return dtype in _BUILT_IN or (is_bfloat16(dtype) and dtype.isnative)


def as_dtype(spelling: Any, *, with_complex: bool = False) -> DType:
    """The supported dtype that `spelling` names, or a TypeError."""
    dtype = parse_dtype(spelling)
    if with_complex and dtype in _COMPLEX:
        return dtype
    if is_supported(dtype):
        return _BUILT_IN.get(dtype, dtype)
    if not dtype.isnative and is_supported(native := dtype.newbyteorder("=")):
        raise TypeError(f"the dtype {dtype.str} is byte-swapped; convert the array with .astype({native.name!r})")
    if dtype.kind == "c":
        raise TypeError(f"unsupported dtype {dtype}; keep the two parts in a vector cell, such as (np.float32, 2)")
    if dtype.names:
        raise TypeError(f"unsupported dtype {dtype}; pass each member on its own, such as array[{dtype.names[0]!r}]")
    raise TypeError(f"unsupported dtype {dtype}; {_CHOICES}")


def as_cell_dtype(spelling: Any) -> tuple[DType, tuple[int, ...]]:
    """The element's dtype and the cell's shape, which NumPy's sub-array spelling `(np.float32, 3)` gives."""
    dtype = parse_dtype(spelling)
    cell: tuple[int, ...] = ()
    while dtype.subdtype:
        dtype, inner = dtype.subdtype
        cell += inner
    if 0 in cell:
        raise ValueError(f"a cell of shape {cell} holds nothing; give each of its axes an extent of at least 1")
    return as_dtype(dtype), cell


def parse_dtype(spelling: Any) -> DType:
    if isinstance(spelling, str | tuple) and "bfloat16" in str(spelling):
        importlib.import_module("ml_dtypes")
    try:
        dtype: DType = np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"unknown dtype {spelling!r}; {_CHOICES}") from None
    return dtype
