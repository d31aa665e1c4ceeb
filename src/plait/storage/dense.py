"""Dense stores on any device, in new memory or in the user's: strided where a `Layout` allows it, and else tiled."""

from math import prod

import numpy as np

from plait.errors import LayoutError
from plait.layout import Layout, coalesce
from plait.storage.addressing import DigitSum, pieces, whole
from plait.storage.dtypes import Array, DType, as_dtype
from plait.storage.fieldtype import Digit, FieldType, Stage
from plait.storage.geometry import Geometry, Strides, Tiles, row_major_strides
from plait.storage.gpu.driver import Gpu
from plait.storage.gpu.store import OnGpu, uploaded
from plait.storage.gpu.transfers import repeat
from plait.storage.host import over, starting_at
from plait.storage.options import Shape
from plait.storage.store import Dense, Store
from plait.storage.system import Buffer, physical_memory, with_strides


def extents_of(layout: Layout) -> Shape:
    """The size of each mode."""
    return tuple(mode.size for mode in layout)


def allocate(
    layout: Layout, shape: Shape, dtype: DType, cell: Shape, background: bytes, gpu: Gpu | None, planar: bool = False
) -> Dense:
    """A store of `background`, trimmed to `shape`.

    The layout counts in cells. A cell's elements lie together or, if it is `planar`, each in a copy of the layout.
    """
    low, high = _reach(layout)
    count = high - low
    planar = planar and count > 1 and prod(cell) > 1
    planes = prod(cell) if planar else 1
    step = prod(cell) // planes * dtype.itemsize
    size = planes * count * step
    first, geometry = _arranged(layout, shape, dtype, cell, range(low, high), step, planar)
    patterns = [background[plane * step : (plane + 1) * step] for plane in range(planes)]
    if gpu is not None:
        memory = gpu.allocate(size)
        for plane, pattern in enumerate(patterns):
            repeat(gpu, memory.address + plane * count * step, count * step, pattern or bytes(1))
        return OnGpu(gpu, memory, memory.address + (first - low) * step, geometry)
    if size > physical_memory():
        raise MemoryError(
            f"a {dtype} field with the layout {layout} takes {size:,} bytes, more than this machine has; "
            "use a smaller one, or a tree with pointers"
        )
    elements = Buffer(size).bytes.view(dtype)
    if background:
        width = step // dtype.itemsize
        elements.reshape(planes, count, width)[...] = np.frombuffer(background, dtype).reshape(planes, 1, width)
    return starting_at(elements[(first - low) * step // dtype.itemsize :], geometry)


def laid_over(cells: Array, layout: Layout, shape: Shape, planar: bool) -> Dense:
    """A new store, from an array that has a cell for each offset that the layout's memory must cover."""
    low, high = _reach(layout)
    if len(cells) != high - low:
        raise ValueError(f"the layout {layout} covers {high - low:,} cells, but there are {len(cells):,}")
    store = allocate(layout, shape, cells.dtype, cells.shape[1:], b"", None, planar)
    cells_in(store.image().view(cells.dtype), layout, cells.shape[1:], planar)[...] = cells
    return store


def cells_in(flat: Array, layout: Layout, cell: Shape, planar: bool) -> Array:
    """The inverse, for the memory of a tiled store. That has gaps if `through` was given a buffer with a stride."""
    low, high = _reach(layout)
    if planar:
        return np.moveaxis(flat.reshape(*cell, -1), -1, 0)
    return flat.reshape(-1, *cell) if cell or len(flat) == 1 else flat[:: (len(flat) - 1) // (high - low - 1)]


def through(store: Store, layout: Layout) -> Store:
    """A store that reads the elements of a flat one through `layout`."""
    if not isinstance(store, Dense) or not isinstance(flat := store.geometry, Strides):
        raise LayoutError("layout= reads a flat buffer, which a tiled or sparse field is not; copy the field first")
    if len(flat.extents) != 1 and not flat.is_row_major:
        raise LayoutError(
            f"layout= reads a flat buffer, but this array has the shape {flat.extents} and is not row-major; "
            "pass one axis, or leave layout out to use the array's own strides"
        )
    size, step = prod(flat.extents), flat.strides[0] if len(flat.extents) == 1 else flat.dtype.itemsize
    low, high = _reach(layout)
    if low < 0 or high > size:
        advice = f"give it offset={layout.offset - low}" if low < 0 else f"pass at least {high}"
        raise LayoutError(
            f"the layout {layout} reaches the offsets {low} to {high - 1}, but the buffer has {size} elements; {advice}"
        )
    first, geometry = _arranged(layout, extents_of(layout), flat.dtype, (), range(low, high), step)
    if isinstance(store, OnGpu):
        return store.rearranged(first * step, geometry)
    array = store.view()
    assert array is not None
    return starting_at(with_strides(array, (size,), (step,))[first:], geometry)


def moved(store: Dense, gpu: Gpu | None) -> Store:
    """A copy with the same layout on another device."""
    return over(store.image(), store.geometry.alone()) if gpu is None else uploaded(store, gpu)


def _arranged(
    layout: Layout, shape: Shape, dtype: DType, cell: Shape, reach: range, step: int, planar: bool = False
) -> tuple[int, Geometry]:
    """The geometry of a layout whose offsets lie `step` bytes apart, after the offset that is at its address."""
    extents, itemsize, count = shape + cell, dtype.itemsize, reach.stop - reach.start
    if not all(shape):
        return reach.start, Strides(dtype, extents, len(shape), 0, (0,) * len(extents), layout)
    digits, apart = _digits(layout, shape), count if planar else 1
    if layout.swizzle is None and len(digits) == len(shape):
        strides = tuple((digit.stride or 0) * step for digit in digits) + row_major_strides(cell, apart * itemsize)
        return layout.offset, Strides(dtype, extents, len(shape), count * prod(cell) * itemsize, strides, layout)

    pitch, rest = divmod(step, itemsize) if count > 1 else (prod(cell), 0)
    if rest or pitch < 1:
        raise LayoutError(f"the layout {layout} cannot read a buffer that steps by {step} bytes; copy the buffer first")
    scale = 1 if layout.swizzle else pitch
    digits = [Digit(digit.axis, digit.divisor, digit.size, (digit.stride or 0) * scale) for digit in digits]
    digits.sort(key=lambda digit: (shape[digit.axis] == 1, abs(digit.stride or 0), -digit.axis))
    inner = [Digit(len(shape) + k, 1, None, apart * prod(cell[k + 1 :])) for k in reversed(range(len(cell)))]
    form = FieldType(
        dtype=as_dtype(dtype),
        ndim=len(shape),
        extents=extents,
        origin=(0,) * len(extents),
        block=Stage(
            (*digits, *inner) if planar else (*inner, *digits), (count - 1) * pitch + (prod(cell) - 1) * apart + 1
        ),
        unit=itemsize,
        offset=(layout.offset - reach.start) * scale,
        swizzle=layout.swizzle,
        pitch=pitch // scale,
    )
    return reach.start, Tiles(form, layout)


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
    tops = (swizzle._apply(offsets.of_many(at) + layout.offset).max() for _, at in pieces(whole(extents)))
    return 0, int(max(tops)) + 1
