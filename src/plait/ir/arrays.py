"""Emit the operations that make arrays, with as much in their types as is known."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

from plait.ir.builder import Builder
from plait.ir.nodes import Buffer, Value
from plait.ops import DType, Vector
from plait.storage.fieldtype import AXIS_WORDS, NARROW_LIMIT, Digit, FieldType, Stage


def strided_type(
    dtype: DType, extents: Sequence[int | None], strides: Sequence[int | None], order: Sequence[int]
) -> FieldType:
    """That of a plain array. `order` has its axes, the fastest first."""
    ranked = sorted(order, key=lambda axis: extents[axis] == 1)
    digits = tuple(Digit(axis, 1, None, 0 if extents[axis] == 1 else strides[axis]) for axis in ranked)
    rank, block = len(extents), Stage(digits, None)
    axes = zip(extents, strides, strict=True)
    reach = sum(NARROW_LIMIT if n is None or step is None else n * max(abs(step), 1) for n, step in axes)
    return FieldType(dtype, rank, tuple(extents), (0,) * rank, block, dtype.itemsize, narrow=reach < NARROW_LIMIT)


def packed_strides(extents: Sequence[Vector], order: Sequence[int]) -> list[Vector]:
    """Those that leave no gaps, with the axes in this order from the fastest on. Known ones are Python's integers."""
    strides: list[Vector] = [1] * len(extents)
    for faster, axis in pairwise(order):
        extent = extents[faster] if (known := number_of(extents[faster])) is None else known
        strides[axis] = (
            extent if isinstance(strides[faster], int) and strides[faster] == 1 else strides[faster] * extent
        )
    return strides


def number_of(value: Vector) -> int | None:
    known = value.constant if isinstance(value, Value) else value
    return None if known is None else int(known)


def allocate(b: Builder, dtype: DType, extents: Sequence[Vector], label: str, order: Sequence[int] = ()) -> Buffer:
    """A new plain array, by default a row-major one."""
    order = order or range(len(extents))[::-1]
    strides = packed_strides(extents, order)
    type = strided_type(dtype, [*map(number_of, extents)], [*map(number_of, strides)], order)
    return make(b, "allocate", (), type, [extents, [0] * len(extents), strides], label)


def make(
    b: Builder,
    name: str,
    leading: Sequence[Vector],
    type: FieldType,
    axes: Sequence[Sequence[Vector]],
    label: str,
    **attrs: Any,
) -> Buffer:
    """An `allocate` or a `restride`. `axes` has all the extents, all the origins and all the strides."""
    words = {word.of(axis): value for word, row in zip(AXIS_WORDS, axes, strict=True) for axis, value in enumerate(row)}
    return cast(
        Buffer, b.emit(name, [*leading, *(words[at] for at in type.open_words)], [type], label=label, **attrs)[0]
    )
