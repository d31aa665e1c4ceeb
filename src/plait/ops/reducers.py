"""The primitives that can reduce: their identities, and the order in which they do."""

from collections.abc import Sequence

import numpy as np

from plait.ops.primitive import Primitive, kind
from plait.ops.tracing import DType, Vector


def identity(reducer: str, dtype: DType) -> Vector:
    """The value that changes no bit of the other operand."""
    is_float = kind(dtype) == "f"
    match reducer:
        case "add":
            return dtype.type(-0.0 if is_float else 0)
        case "mul":
            return dtype.type(1)
        case "and":
            return ~dtype.type(0)
        case "minimum":
            return dtype.type(np.inf if is_float else np.iinfo(dtype).max)
        case "maximum":
            return dtype.type(-np.inf if is_float else np.iinfo(dtype).min)
    return dtype.type(0)


def even_odd(combine: Primitive, values: Sequence[Vector]) -> Vector:
    """Combine neighbours until one value is left. An odd last one is carried up unchanged."""
    while len(values) > 1:
        values = [*map(combine, values[::2], values[1::2]), *values[len(values) // 2 * 2 :]]
    return values[0]
