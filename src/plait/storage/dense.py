"""From a `Layout` to a dense store, in new memory or in the user's: strided where it can be, and else tiled."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plait.errors import LayoutError
from plait.layout import Layout, coalesce
from plait.storage.addressing import DigitSum, pieces, swizzled, whole
from plait.storage.dtypes import Array, DType, as_dtype
from plait.storage.fieldtype import Digit, FieldType, Stage
from plait.storage.options import Shape
from plait.storage.store import Store
from plait.storage.strided import Strided
from plait.storage.system import Buffer, physical_memory
from plait.storage.tiled import Tiled


def extents_of(layout: Layout) -> Shape:
    """The size of each mode."""
    return tuple(mode.size for mode in layout)


def allocate(layout: Layout, shape: Shape, dtype: DType, cell: Shape, background: bytes) -> Store:
    """A store of `background`, trimmed to `shape`. The layout counts in cells, and a cell's elements lie together."""
    low, high = _reach(layout)
    size = (high - low) * prod(cell) * dtype.itemsize
    if size > physical_memory():
        raise MemoryError(
            f"a {dtype} field with the layout {layout} takes {size:,} bytes, more than this machine has; "
            "use a smaller one, or a tree with pointers"
        )
    cells = Buffer(size).bytes.view(dtype).reshape(high - low, *cell)
    if background:
        cells[...] = np.frombuffer(background, dtype).reshape(cell)
    return _store(cells, low, layout, shape)


def through(array: Array, layout: Layout) -> Store:
    """A store that reads the elements of a flat array through `layout`."""
    if array.ndim != 1 and not array.flags.c_contiguous:
        raise LayoutError(
            f"layout= reads a flat buffer, but this array has the shape {array.shape} and is not row-major; "
            "pass one axis, or leave layout out to use the array's own strides"
        )
    flat = array.reshape(-1)
    low, high = _reach(layout)
    if low < 0 or high > flat.size:
        advice = f"give it offset={layout.offset - low}" if low < 0 else f"pass at least {high}"
        raise LayoutError(
            f"the layout {layout} reaches the offsets {low} to {high - 1}, but the buffer has {flat.size} elements; "
            + advice
        )
    return _store(flat[low:high], low, layout, extents_of(layout))


def _store(cells: Array, low: int, layout: Layout, shape: Shape) -> Store:
    """The store in which the layout's offset `low + n` is `cells[n]`."""
    cell, itemsize = cells.shape[1:], cells.itemsize
    if not all(shape):
        return Strided(np.empty(shape + cell, cells.dtype), len(shape), layout)
    digits, offset = _digits(layout, shape), layout.offset - low
    if layout.swizzle is None and len(digits) == len(shape):
        strides = tuple((digit.stride or 0) * cells.strides[0] for digit in digits)
        return Strided(
            _restrided(cells[offset:], shape + cell, strides + cells.strides[1:]), len(shape), layout, cells.nbytes
        )

    pitch, rest = divmod(cells.strides[0], itemsize) if len(cells) > 1 else (prod(cell), 0)
    if rest or pitch < 1:
        raise LayoutError(
            f"the layout {layout} cannot read a buffer that steps by {cells.strides[0]} bytes; copy the buffer first"
        )
    flat = _restrided(cells, ((len(cells) - 1) * pitch + prod(cell),), (itemsize,))
    scale = 1 if layout.swizzle else pitch
    digits = [Digit(digit.axis, digit.divisor, digit.size, (digit.stride or 0) * scale) for digit in digits]
    digits.sort(key=lambda digit: (shape[digit.axis] == 1, abs(digit.stride or 0), -digit.axis))
    inner = [Digit(len(shape) + k, 1, None, prod(cell[k + 1 :])) for k in reversed(range(len(cell)))]
    form = FieldType(
        dtype=as_dtype(cells.dtype),
        ndim=len(shape),
        extents=shape + cell,
        origin=(0,) * len(shape + cell),
        block=Stage((*inner, *digits), flat.size),
        unit=itemsize,
        offset=offset * scale,
        swizzle=layout.swizzle,
        pitch=pitch // scale,
    )
    return Tiled(flat, form, layout)


def _restrided(array: Array, shape: Shape, strides: Shape) -> Array:
    # The array interface that `as_strided` goes through cannot name bfloat16.
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def _digits(layout: Layout, shape: Shape) -> list[Digit]:
    """The fewest digits that give the layout's offsets inside `shape`, axis by axis and the lowest first."""
    digits = []
    for axis, (mode, extent) in enumerate(zip(layout, shape, strict=True)):
        divisor = 1
        for leaf in coalesce(Layout(mode.shape, mode.stride)):
            assert isinstance(leaf.stride, int)
            highest = divisor * leaf.size >= extent
            digits.append(Digit(axis, divisor, None if highest else leaf.size, leaf.stride if extent > 1 else 0))
            if highest:
                break
            divisor *= leaf.size
    return digits


def _reach(layout: Layout) -> tuple[int, int]:
    """The offsets that the layout's memory must cover, as a half-open range. Under a swizzle it starts at 0."""
    if not layout.size:
        return 0, 0
    low, high = layout._bounds
    swizzle = layout.swizzle
    if swizzle is None:
        return low, high + 1
    if low < 0:
        raise LayoutError(f"{layout} swizzles the negative offset {low}; give it offset={layout.offset - low}")
    # A swizzle keeps each offset in its aligned window, so it maps whole windows onto themselves.
    window = 1 << (swizzle.base + swizzle.bits - min(swizzle.shift, 0))
    bound = -(-(high + 1) // window) * window
    if bound == high + 1 == layout.size or max(bound, layout.size) > physical_memory():
        return 0, bound
    extents = extents_of(layout)
    offsets = DigitSum(_digits(layout, extents))
    tops = (swizzled(swizzle, offsets.of_many(at) + layout.offset).max() for _, at in pieces(whole(extents)))
    return 0, int(max(tops)) + 1
