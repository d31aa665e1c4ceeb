"""Take in the arguments of `copy`, `matmul` and `conv`, and refuse the wrong ones before anything is written."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait.ops import FLOAT32, DType, Shape
from plait.storage import Field, Gpu, as_dtype, asfield, borrowed, note_write

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = Array | Field
"""An array wherever strides can describe the memory, and otherwise a field whose origin is zero."""

LITERALS = (list, tuple, int, float, np.generic)
_PLAIN = 0x401
"""The flags of an array that is writable and row-major."""


def source(x: Any) -> Operand:
    """An argument that is read. As for NumPy, it may also be a number or a list."""
    if isinstance(x, LITERALS):
        x = np.asarray(x)
    if type(x) is np.ndarray:
        as_dtype(x.dtype)
        return x
    return _operand(borrowed(x))


def destination(x: Any, name: str, extents: Shape, dtype: DType) -> Operand:
    """An argument that is to be written with values of these extents and this dtype."""
    if type(x) is np.ndarray and x.shape == extents and x.dtype is dtype and x.flags.num & _PLAIN == _PLAIN:
        return x
    if isinstance(x, LITERALS) or x is None:
        raise TypeError(f"`{name}` must be an array or a field that can be written to, not {type(x).__name__}")
    field = borrowed(x)
    if field._store.extents != extents:
        raise ValueError(f"`{name}` has the shape {field._store.extents}, but the result has the shape {extents}")
    if dtype != field.dtype and not np.can_cast(dtype, field.dtype, "same_kind"):
        raise TypeError(
            f"cannot cast {dtype} to the {field.dtype} of `{name}` by the rule 'same_kind'; "
            f"give `{name}` another dtype, or convert with astype"
        )
    field._check_writable(name)
    note_write(x)
    return x if type(x) is np.ndarray else _operand(field)


def _operand(field: Field) -> Operand:
    view = field._store.view()
    if view is not None:
        return view
    return asfield(field, origin=(0,) * field.ndim) if any(field.origin) else field


def gpu_of(**operands: Any) -> Gpu | None:
    """The GPU that all these arrays and fields are on, or None if none is on any."""
    gpus = [x._store.gpu if isinstance(x, Field) else None for x in operands.values()]
    if gpus.count(gpus[0]) < len(gpus):
        home, names = next(filter(None, gpus)), list(operands)
        name, other = next((name, gpu) for name, gpu in zip(names, gpus, strict=True) if gpu is not home)
        raise ValueError(
            f"`{name}` is on {other.name if other else 'cpu'!r} and `{names[gpus.index(home)]}` on {home.name!r}, "
            f"but they must be on one device; move one, as with pt.asfield({name}).to({home.name!r})"
        )
    return gpus[0]


def extents_of(x: Operand) -> Shape:
    """The shape, and then the cell's."""
    return x._store.extents if isinstance(x, Field) else x.shape


def is_sparse(x: Operand) -> bool:
    return isinstance(x, Field) and x._nodes is not None


def product_dtype(a: DType, b: DType) -> DType:
    """NumPy's common type, which float16 and bfloat16, or bfloat16 and a wide integer, have only through float32."""
    a, b = as_dtype(a), as_dtype(b)
    try:
        return np.promote_types(a, b)
    except TypeError:
        return np.promote_types(np.promote_types(a, FLOAT32), np.promote_types(b, FLOAT32))
