"""`copy` on a GPU: merge the modes of both sides, and leave a plain loop over them to the compiler."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from plait.library.gpu.operands import may_overlap, strides_of
from plait.library.modes import Side, boxes_of
from plait.library.operands import extents_of
from plait.library.transposes import copy_cells
from plait.ops import Shape
from plait.storage import Digit, Field, FieldType, empty, restrided


class _View(NamedTuple):
    offset: int
    shape: Shape
    strides: Shape


def copy(src: Any, dst: Any) -> None:
    """Between fields of one GPU, with the same extents and no origin."""
    if not all(extents := extents_of(dst)):
        return
    src = plain_copy(src) if may_overlap(src, dst) else src
    pairs = _views(extents, strides_of(src) or src._type, strides_of(dst) or dst._type)
    if pairs is None:
        copy_cells(src, dst)
        return
    bits = _bits(src.dtype.itemsize) if src.dtype == dst.dtype else None  # then all dtypes of one size share code
    for source, goal in pairs:
        copy_cells(restrided(src, *source, bits), restrided(dst, *goal, bits))


def plain_copy(x: Field) -> Field:
    """Row-major, with the cell's axes as the field's."""
    assert x._store.gpu
    result = empty(x._store.gpu, extents_of(x), x.dtype)
    copy(x, result)
    return result


@lru_cache(maxsize=512)
def _views(extents: Shape, src: Shape | FieldType, dst: Shape | FieldType) -> Sequence[tuple[_View, _View]] | None:
    """Pairs of strided views that hold each element once, with the fewest axes."""
    first, second = _side(src), _side(dst)
    boxes = first and second and boxes_of(extents, first, second)
    if not boxes:
        return None
    pairs = []
    for box in boxes:
        shape, sources, goals = zip(*reversed(box.modes), strict=True) if box.modes else ((1,), (1,), (1,))
        pairs.append((_View(box.src, shape, sources), _View(box.dst, shape, goals)))
    return pairs


def _side(layout: Shape | FieldType) -> Side | None:
    if isinstance(layout, FieldType):
        return None if layout.swizzle else Side(layout.offset, layout.block.digits)
    return Side(0, tuple(Digit(axis, 1, None, stride) for axis, stride in enumerate(layout)))


@lru_cache(maxsize=4)
def _bits(itemsize: int) -> np.dtype[Any]:
    return np.dtype(f"u{itemsize}")
