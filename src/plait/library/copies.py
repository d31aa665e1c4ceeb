"""`copy`: cut dense layouts into strided boxes with the fewest axes, and run the plain loop on each."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plait import vector
from plait.library.modes import Box, Side, boxes_of, strided_side, tiled_side
from plait.library.operands import Array, Operand, destination, extents_of, gpu_of, is_sparse, source
from plait.ops import DType, Shape
from plait.runtime import grid, kernel
from plait.storage import Field, FieldType, Gpu, View, empty, may_overlap, memory_of
from plait.storage.geometry import Strides, Tiles
from plait.storage.sparse import Sparse

T = TypeVar("T")


def copy(src: Any, dst: T) -> T:
    """`dst[p] = src[p]` between any two layouts of one shape, by position from each origin. Returns `dst`.

    The two may overlap. Values are cast by NumPy's rule "same_kind". A sparse `dst` gets the active cells of a
    sparse `src`, or the cells of a dense one that differ from its background, and is background everywhere else. The
    fields placed with it keep their values.
    """
    given = source(src)
    goal = destination(dst, "dst", extents_of(given), given.dtype)
    gpu = (isinstance(given, Field) or isinstance(goal, Field)) and gpu_of(src=given, dst=goal)
    if isinstance(goal, Field) and is_sparse(goal):
        _copy_to_sparse(given, goal)
    elif gpu:
        copy_on_gpu(given, goal)
    elif all(extents_of(goal)):
        copy_to_dense(plain_copy(given) if may_overlap(given, goal) else given, goal)
    return dst


def plain_copy(x: Operand) -> Any:
    """A row-major copy on the same device, in which the axes of a cell are ordinary axes."""
    if isinstance(x, Field) and x._store.gpu:
        field = empty(x._store.gpu, x._store.extents, x.dtype)
        copy_on_gpu(x, field)
        return field
    array = np.empty(extents_of(x), x.dtype)
    if array.size:
        copy_to_dense(x, array)
    return array


@kernel
def copy_cells(src: Any, dst: Any) -> None:
    for p in grid(dst.shape + dst.cell):
        dst[p] = src[p].astype(dst.dtype)


def copy_to_dense(src: Operand, dst: Operand) -> None:
    """The operands are not empty, and do not overlap."""
    itemsizes = src.dtype.itemsize, dst.dtype.itemsize
    if type(src) is np.ndarray and type(dst) is np.ndarray:
        pairs = _array_windows(dst.shape, src.strides, dst.strides, *itemsizes)
    else:
        pairs = _windows(extents_of(dst), _side(src), _side(dst), *itemsizes)
    if not pairs:
        copy_cells(src, dst)
        return
    (read, written), flats = _moved_as(src.dtype, dst.dtype), (_flat(src), _flat(dst))
    for shape, first, second in pairs:
        copy_cells(np.ndarray(shape, read, flats[0], *first), np.ndarray(shape, written, flats[1], *second))


def _moved_as(src: DType, dst: DType) -> tuple[DType, DType]:
    """Without a cast only the size matters, so all dtypes of one size share their code."""
    return (_bits_of(src), _bits_of(dst)) if src == dst else (src, dst)


@lru_cache(maxsize=32)
def _bits_of(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


@lru_cache(maxsize=512)
def _windows(extents: Shape, src: Side | None, dst: Side | None, src_size: int, dst_size: int) -> list[Any]:
    """For each box: its shape, and the offset and strides in bytes on each side."""
    boxes, windows = src and dst and boxes_of(extents, src, dst), []
    for box in map(_forwards, boxes or ()):
        shape, sources, goals = box.axes
        first = box.src * src_size, [stride * src_size for stride in sources]
        windows.append((shape, first, (box.dst * dst_size, [stride * dst_size for stride in goals])))
    return windows


@lru_cache(maxsize=512)
def _array_windows(shape: Shape, src: Shape, dst: Shape, *itemsizes: int) -> list[Any]:
    """`_windows` under a cache key that is quicker to hash."""
    return _windows(shape, _array_side(shape, src, itemsizes[0]), _array_side(shape, dst, itemsizes[1]), *itemsizes)


def _forwards(box: Box) -> Box:
    """If the source's rows go backwards, as in a rotated image, reverse that mode so that they are contiguous."""
    mode = next((mode for mode in box.modes[1:] if mode.src == -1), None)
    return box.reversed(mode) if mode and all(other.src != 1 for other in box.modes) else box


def _side(x: Operand) -> Side | None:
    """None if the offsets are not sums of strides, in elements."""
    return tiled_side(x._type) if isinstance(x, Field) else _array_side(x.shape, x.strides, x.itemsize)


@lru_cache(maxsize=512)
def _array_side(shape: Shape, strides: Shape, itemsize: int) -> Side | None:
    if any(stride % itemsize and size > 1 for size, stride in zip(shape, strides, strict=True)):
        return None
    return strided_side(shape, [stride // itemsize for stride in strides])


def _flat(x: Operand) -> Array:
    """The memory from the lowest element to the highest."""
    array = memory_of(x)
    assert array is not None
    if array.flags.forc:
        return array.ravel("K")
    upright = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    span = sum((size - 1) * stride for size, stride in zip(upright.shape, upright.strides, strict=True))
    # The array interface that `as_strided` goes through cannot name bfloat16.
    bits = upright.view(_bits_of(array.dtype))
    return as_strided(bits, (span // array.itemsize + 1,), (array.itemsize,))


# On a GPU


def copy_on_gpu(src: Any, dst: Any) -> None:
    """The fields have no origin."""
    store = dst._store
    if not all(store.extents):
        return
    src = plain_copy(src) if may_overlap(src, dst) else src
    is_dense = not (is_sparse(src) or is_sparse(dst))
    pairs = _views(store.gpu, _form(src._store.geometry), _form(store.geometry)) if is_dense else None
    if pairs is None:
        copy_cells(src, dst)
        return
    for read, written in pairs:
        copy_cells(read.of(src), written.of(dst))


def _form(geometry: Strides | Tiles) -> Strides | FieldType:
    """A cache key for the layout."""
    return geometry.form if isinstance(geometry, Tiles) else geometry


@lru_cache(maxsize=512)
def _views(gpu: Gpu, src: Strides | FieldType, dst: Strides | FieldType) -> Sequence[tuple[View, View]] | None:
    """Pairs of strided views that hold each element once, with the fewest axes."""
    first, second = _gpu_side(src), _gpu_side(dst)
    boxes = first and second and boxes_of(tuple(extent or 0 for extent in dst.extents), first, second)
    if not boxes:
        return None
    read, written = _moved_as(src.dtype, dst.dtype)
    pairs = []
    for box in boxes:
        shape, sources, goals = box.axes
        pairs.append((View(gpu, read, box.src, shape, sources), View(gpu, written, box.dst, shape, goals)))
    return pairs


def _gpu_side(form: Strides | FieldType) -> Side | None:
    """Offsets count from the field's address, which with negative strides is not its lowest."""
    if isinstance(form, FieldType):
        return tiled_side(form)
    return strided_side(form.extents, [stride // form.dtype.itemsize for stride in form.strides])._replace(offset=0)


# Sparse destinations


@kernel
def _copy_active(src: Any, dst: Any) -> None:
    for p in src:
        dst[p] = src[p].astype(dst.dtype)


@kernel
def _copy_foreground(src: Any, dst: Any, background: Any, bits: DType) -> None:
    """A cell is left out if it has the bits of the background, so -0.0 is kept. All NaNs count as one."""
    for p in grid(dst.shape):
        value, blank = src[p].astype(dst.dtype), background[...]
        is_same = (vector.bitcast(value, bits) == vector.bitcast(blank, bits)) | (value != value) & (blank != blank)
        if not np.all(is_same):
            dst[p] = value


def _copy_to_sparse(src: Operand, dst: Field) -> None:
    if isinstance(src, Field) and src.ndim != dst.ndim and is_sparse(src):
        raise ValueError(f"`src` has cells of shape {src.cell} and `dst` of shape {dst.cell}; give both the same cell")
    if is_sparse(src):
        if not may_overlap(src, dst):  # in one tree, both have the same active cells
            _reset(dst)
        _copy_active(src, dst)
    else:
        src = plain_copy(src) if isinstance(src, Field) and src.ndim > dst.ndim else src
        _reset(dst)
        _copy_foreground(src, dst, dst._background, dst.dtype if dst.dtype == np.bool_ else _bits_of(dst.dtype))


def _reset(x: Field) -> None:
    """Give every cell the background. Cells are deactivated only if no other field can lose a value by that."""
    assert isinstance(x._store, Sparse)
    if x._store.has_tree_to_itself:
        x.clear()
    else:
        x.fill(x._background)
