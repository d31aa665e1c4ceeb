"""See a copy between two dense layouts as boxes of modes, each with a stride on either side."""

from collections.abc import Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from plait.ops import Shape
from plait.storage import Digit

_MOST_BOXES = 16


class Side(NamedTuple):
    """Where the elements of a field lie in its flat memory."""

    offset: int
    digits: tuple[Digit, ...]

    def along(self, axis: int, position: int) -> int:
        """What a position on one axis adds to the offset."""
        return sum(
            (position // digit.divisor % digit.size if digit.size else position // digit.divisor) * (digit.stride or 0)
            for digit in self.digits
            if digit.axis == axis
        )


class Mode(NamedTuple):
    size: int
    src: int
    dst: int
    """The strides."""


class Box(NamedTuple):
    """Elements that strides describe on both sides."""

    src: int
    dst: int
    """The offsets of the first one."""
    modes: tuple[Mode, ...]


def strided_side(shape: Shape, strides: Sequence[int]) -> Side:
    """The side whose flat memory starts at its lowest element."""
    offset = -sum(min(stride, 0) * (size - 1) for size, stride in zip(shape, strides, strict=True))
    return Side(offset, tuple(Digit(axis, 1, None, stride) for axis, stride in enumerate(strides)))


def boxes_of(shape: Shape, src: Side, dst: Side) -> list[Box] | None:
    """Boxes that hold each element once, or None if the tiles of the two sides do not nest, or make too many."""
    axes = [_parts(axis, extent, src, dst) for axis, extent in enumerate(shape)]
    if not 0 < prod(map(len, axes)) <= _MOST_BOXES:
        return None
    boxes = []
    for parts in product(*axes):
        starts = src.offset + sum(part.src for part in parts), dst.offset + sum(part.dst for part in parts)
        boxes.append(_merged(Box(*starts, tuple(mode for part in parts for mode in part.modes))))
    return boxes


def _parts(axis: int, extent: int, src: Side, dst: Side) -> list[Box]:
    """Cut an axis into its whole tiles, the whole tiles of the next level in what is left, and so on."""
    levels = sorted({d.divisor for d in src.digits + dst.digits if d.axis == axis and d.divisor < extent} | {1})
    if any(upper % lower for lower, upper in pairwise(levels)):
        return []

    def mode(size: int, step: int) -> Mode:
        return Mode(size, src.along(axis, step), dst.along(axis, step))

    tile = [mode(upper // lower, lower) for lower, upper in pairwise(levels)]
    parts, start = [], 0
    for depth, step in reversed(list(enumerate(levels))):
        if count := (extent - start) // step:
            parts.append(Box(src.along(axis, start), dst.along(axis, start), (*tile[:depth], mode(count, step))))
            start += count * step
    return parts


def _merged(box: Box) -> Box:
    """The same elements with the fewest modes, which ascend in the destination, its fastest first."""
    src, dst, modes = box.src, box.dst, []
    for mode in box.modes:
        if mode.dst < 0:
            src, dst = src + mode.src * (mode.size - 1), dst + mode.dst * (mode.size - 1)
            mode = Mode(mode.size, -mode.src, -mode.dst)
        modes.append(mode)
    merged: list[Mode] = []
    for mode in sorted((mode for mode in modes if mode.size > 1), key=lambda mode: mode.dst):
        last = merged[-1] if merged else None
        if last and (mode.src, mode.dst) == (last.src * last.size, last.dst * last.size):
            merged[-1] = last._replace(size=last.size * mode.size)
        else:
            merged.append(mode)
    return Box(src, dst, tuple(merged))
