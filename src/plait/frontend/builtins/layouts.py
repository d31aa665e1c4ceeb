"""Call a `Layout` or a `Swizzle`, which is compiled in, on coordinates that are known only at run time."""

import math
from typing import Any

from plait import ops
from plait.frontend import arithmetic
from plait.frontend.conversion import as_scalar_index, derived
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.unpacking import values_of
from plait.frontend.values import Num
from plait.layout import Layout, Swizzle
from plait.layout._tuples import leaves


def offset(layout: Layout, *coordinate: Any) -> Num:
    if not layout._is_numeric:
        raise Refusal(f"the layout {layout} has names or coordinate strides", "A kernel needs one of integers.")
    dot = _dot(coordinate[0] if len(coordinate) == 1 else coordinate, layout.shape, layout.stride)
    plain = arithmetic.add(dot, layout.offset)
    return swizzled(layout.swizzle, plain) if layout.swizzle else plain


def swizzled(swizzle: Swizzle, position: Any, /) -> Num:
    value = as_scalar_index(position, "an offset")
    return derived(swizzle._apply(value.data), False, value)


def _dot(coordinate: Any, shape: Any, stride: Any) -> Num:
    total = as_scalar_index(0, "an offset")
    if isinstance(coordinate, Num) and not coordinate.shape:
        index, extents = as_scalar_index(coordinate, "a coordinate"), leaves(shape)
        inside = ops.and_(ops.le(0, index.data), ops.lt(index.data, math.prod(extents)))
        emitter().check(inside, lambda index: IndexError(f"index {index} is outside the shape {shape}"), index.data)
        for mode, (extent, step) in enumerate(zip(extents, leaves(stride), strict=True), 1):
            digit = index if mode == len(extents) else arithmetic.remainder(index, max(extent, 1))
            total = arithmetic.add(total, arithmetic.multiply(digit, step))
            index = arithmetic.floor_divide(index, max(extent, 1))
        return total
    parts = values_of(coordinate)
    shapes, strides = (shape, stride) if isinstance(shape, tuple) else ((shape,), (stride,))
    if len(parts) != len(shapes):
        raise Refusal(f"the shape {shape} is given {counted(len(parts), 'coordinate')}", "Give one for each mode.")
    for mode_of_each in zip(parts, shapes, strides, strict=True):
        total = arithmetic.add(total, _dot(*mode_of_each))
    return total
