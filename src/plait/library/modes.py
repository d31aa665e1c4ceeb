"""See a copy between two dense layouts as boxes of modes, each with a stride on either side."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise, product
from math import prod
from operator import mul
from typing import NamedTuple

from plait.layout import Layout, coalesce, composition
from plait.ops import Shape
from plait.storage import Digit, FieldType

_MOST_BOXES = 16


class Side(NamedTuple):
    """Where the elements of a field lie in its flat memory."""

    offset: int
    digits: tuple[Digit, ...]

    def along(self, axis: int, extent: int) -> Layout:
        """What the positions on one axis add to the offset, in whole tiles."""
        digits = sorted((d for d in self.digits if d.axis == axis), key=lambda d: (d.divisor, d.size is None))
        return Layout(tuple(d.size or -(-extent // d.divisor) for d in digits), tuple(d.stride or 0 for d in digits))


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

    @property
    def axes(self) -> tuple[Shape, ...]:
        """Its shape, and the strides on each side, with the destination's fastest axis last."""
        return tuple(zip(*reversed(self.modes or [Mode(1, 1, 1)]), strict=True))

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        """Of the source and of the destination, each from its first element."""
        sizes, src, dst = zip(*self.modes or [Mode(1, 0, 0)], strict=True)
        return Layout(sizes, src), Layout(sizes, dst)

    def reversed(self, mode: Mode) -> "Box":
        """The same elements, from the other end of one mode."""
        modes = tuple(Mode(mode.size, -mode.src, -mode.dst) if other == mode else other for other in self.modes)
        return Box(self.src + mode.src * (mode.size - 1), self.dst + mode.dst * (mode.size - 1), modes)


def strided_side(shape: Shape, strides: Sequence[int]) -> Side:
    """The side whose flat memory starts at its lowest element."""
    offset = -sum(min(stride, 0) * (size - 1) for size, stride in zip(shape, strides, strict=True))
    return Side(offset, tuple(Digit(axis, 1, None, stride) for axis, stride in enumerate(strides)))


def tiled_side(type: FieldType) -> Side | None:
    """For a field whose strides are all in its type. None if it is sparse or swizzled."""
    return None if type.sparse or type.swizzle else Side(type.offset, type.block.digits)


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
    first, second = src.along(axis, extent), dst.along(axis, extent)
    parts, start = [], 0
    for step in reversed(levels):
        if size := (extent - start) // step * step:
            whole = (side if side.size == size else composition(side, size) for side in (first, second))
            parts.append(Box(first(start), second(start), _common_modes(*whole)))
            start += size
    return parts


def _merged(box: Box) -> Box:
    """The same elements with the fewest modes, which ascend in the destination, its fastest first."""
    box = reduce(Box.reversed, (mode for mode in box.modes if mode.dst < 0), box)
    box = box._replace(modes=tuple(sorted(box.modes, key=lambda mode: mode.dst)))
    return box._replace(modes=_common_modes(*box.layouts))


def _common_modes(src: Layout, dst: Layout) -> tuple[Mode, ...]:
    """Coalesce both layouts, and split their modes until the two have the same sizes."""
    ends = {end for side in (src, dst) for end in accumulate((mode.size for mode in coalesce(side)), mul, initial=1)}
    return tuple(Mode(upper // lower, src(lower), dst(lower)) for lower, upper in pairwise(sorted(ends)))
