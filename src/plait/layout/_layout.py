"""The `Layout` value: a function from coordinates to offsets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypeAlias, overload

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError
from plait.layout._swizzle import Swizzle
from plait.layout._tuples import (
    IntTuple,
    IntTupleLike,
    as_int_tuple,
    as_integer,
    as_shape,
    column_major_strides,
    depth_of,
    described,
    digits,
    is_sequence,
    leaves,
    modes,
    same_structure,
    size_of,
    text,
)

Leaf: TypeAlias = tuple[int, int]
"""The size and the stride of a mode that has no modes inside it."""

SlicingCoordinate: TypeAlias = "SupportsIndex | Sequence[SlicingCoordinate] | None"


@dataclass(frozen=True, init=False, repr=False)
class Layout:
    """A shape and a stride of the same nesting: `L(c) = swizzle(offset + c . stride)`.

    Without `stride` the layout is column-major. An integer that stands for several modes of a coordinate is split
    among them with the leftmost varying fastest.
    """

    shape: IntTuple
    stride: IntTuple
    offset: int
    swizzle: Swizzle | None

    def __init__(
        self,
        shape: IntTupleLike,
        stride: "IntTupleLike | None" = None,
        *,
        offset: SupportsIndex = 0,
        swizzle: Swizzle | None = None,
    ) -> None:
        if isinstance(shape, str):
            raise ArgumentError(f"a shape cannot be text; write Layout.parse({shape!r})")
        sizes = as_shape(shape)
        strides = column_major_strides(sizes) if stride is None else as_int_tuple(stride, "a stride")
        if not same_structure(sizes, strides):
            raise LayoutError(
                f"the shape {text(sizes)} and the stride {text(strides)} differ in structure: "
                "each size needs one stride, inside the same brackets"
            )
        if swizzle is not None and not isinstance(swizzle, Swizzle):
            raise ArgumentError(f"swizzle must be a Swizzle or None, not {described(swizzle)}")
        vars(self).update(shape=sizes, stride=strides, offset=as_integer(offset, "the offset"), swizzle=swizzle)

    @staticmethod
    def parse(text: str) -> "Layout":
        """The layout that `text` means: `(4,8):(1,4)`, whatever CuTe prints, or its spelling in C++ or Python."""
        from plait.layout._evaluate import parse_layout  # The reader is built on this class.

        return parse_layout(text)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return size_of(self.shape)

    @property
    def cosize(self) -> int:
        """The distance from the lowest offset to one past the highest; as in CuTe, before `offset` and `swizzle`."""
        return self.size and 1 + sum((size - 1) * abs(stride) for size, stride in self._leaves)

    @property
    def rank(self) -> int:
        """The number of top-level modes."""
        return len(modes(self.shape))

    @property
    def depth(self) -> int:
        """The levels of brackets in the shape."""
        return depth_of(self.shape)

    def __getitem__(self, mode: SupportsIndex | slice) -> "Layout":
        """A mode, or a range of them. It keeps the offset and swizzle: it is the layout with the other modes at 0."""
        if not isinstance(mode, slice) and not -self.rank <= as_integer(mode, "a mode number") < self.rank:
            raise IndexError(f"{self} has rank {self.rank}, so it has no mode {mode}")
        return self._with(modes(self.shape)[mode], modes(self.stride)[mode])

    def __iter__(self) -> Iterator["Layout"]:
        return map(self._with, modes(self.shape), modes(self.stride))

    @overload
    def __call__(self, *coordinate: IntTupleLike) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *coordinate: SlicingCoordinate) -> "Layout": ...
    def __call__(self, *coordinate: SlicingCoordinate) -> "int | Layout":
        """The offset of a coordinate or, if the coordinate holds None, the layout of the modes that None marks."""
        whole = coordinate[0] if len(coordinate) == 1 else coordinate
        if whole is None:
            return self
        kept: list[tuple[IntTuple, IntTuple]] = []
        try:
            offset = self.offset + _locate(whole, self.shape, self.stride, kept)
        except IndexError as cause:
            raise IndexError(f"the coordinate {text(whole)} is outside the shape {text(self.shape)}: {cause}") from None
        if kept:
            shape, stride = zip(*kept, strict=True)
            return trusted(shape, stride, offset, self.swizzle)
        return offset if self.swizzle is None else self.swizzle(offset)

    def __str__(self) -> str:
        plain = f"{text(self.shape)}:{text(self.stride)}"
        if self.swizzle is not None:
            return f"{self.swizzle} o {self.offset} o {plain}"
        return f"{self.offset} + {plain}" if self.offset else plain

    def __repr__(self) -> str:
        offset = f", offset={self.offset}" if self.offset else ""
        swizzle = f", swizzle={self.swizzle!r}" if self.swizzle else ""
        return f"Layout({self.shape}, {self.stride}{offset}{swizzle})"

    @property
    def _leaves(self) -> list[Leaf]:
        """The innermost modes, left to right."""
        found: list[Leaf] = []
        _gather(self.shape, self.stride, found)
        return found

    @property
    def _bounds(self) -> tuple[int, int]:
        """The lowest and the highest offset before the swizzle, for a layout that is not empty."""
        spans = [(size - 1) * stride for size, stride in self._leaves]
        return self.offset + sum(min(span, 0) for span in spans), self.offset + sum(max(span, 0) for span in spans)

    @property
    def _is_plain(self) -> bool:
        """Whether the layout is only a shape and a stride."""
        return self.swizzle is None and not self.offset

    @property
    def _plain(self) -> "Layout":
        """The layout without its offset and swizzle."""
        return trusted(self.shape, self.stride)

    def _with(self, shape: IntTuple, stride: IntTuple) -> "Layout":
        """Another shape and stride under this layout's offset and swizzle."""
        return trusted(shape, stride, self.offset, self.swizzle)


def trusted(shape: IntTuple, stride: IntTuple, offset: int = 0, swizzle: Swizzle | None = None) -> Layout:
    """A layout from parts that are known to be valid, without the constructor's checks."""
    layout = object.__new__(Layout)
    fields = layout.__dict__
    fields["shape"], fields["stride"], fields["offset"], fields["swizzle"] = shape, stride, offset, swizzle
    return layout


def as_layout(value: Any, role: str) -> Layout:
    """`value` itself, or the column-major layout of a shape."""
    if isinstance(value, Layout):
        return value
    if isinstance(value, SupportsIndex) or is_sequence(value):
        return Layout(value)
    advice = "; Layout.parse reads text" if isinstance(value, str) else ""
    raise ArgumentError(f"{role} must be a layout, not {described(value)}{advice}")


def packed(flat: Sequence[Leaf]) -> tuple[IntTuple, IntTuple]:
    """The shape and stride of one mode made of `flat`: `1:0` for no leaves, and no brackets around one."""
    if len(flat) == 1:
        return flat[0]
    if not flat:
        return 1, 0
    return tuple([size for size, _ in flat]), tuple([stride for _, stride in flat])


def from_leaves(flat: Sequence[Leaf], offset: int = 0) -> Layout:
    """The flat layout made of `flat`."""
    return trusted(*packed(flat), offset)


def merged(flat: Iterable[Leaf]) -> list[Leaf]:
    """The fewest leaves that give the same offsets: none of size 1, and none that only continues the one before."""
    result: list[Leaf] = []
    end = None
    for size, stride in flat:
        if size == 1:
            continue
        if stride == end:
            before, step = result[-1]
            result[-1] = before * size, step
        else:
            result.append((size, stride))
        end = size * stride
    return result


def _gather(shape: Any, stride: Any, found: list[Leaf]) -> None:
    if type(shape) is int:
        found.append((shape, stride))
        return
    for k, size in enumerate(shape):
        if type(size) is int:
            found.append((size, stride[k]))
        else:
            _gather(size, stride[k], found)


def _locate(coordinate: Any, shape: IntTuple, stride: IntTuple, kept: list[tuple[IntTuple, IntTuple]]) -> int:
    """`coordinate . stride`, adding to `kept` the modes that None marks."""
    if coordinate is None:
        kept.append((shape, stride))
        return 0
    if type(coordinate) is not int:
        if is_sequence(coordinate):
            sizes, strides = modes(shape), modes(stride)
            if len(coordinate) != len(sizes):
                raise IndexError(f"{text(shape)} has rank {len(sizes)}, not {len(coordinate)}")
            return sum(_locate(*mode, kept) for mode in zip(coordinate, sizes, strides, strict=True))
        coordinate = as_integer(coordinate, "each entry of a coordinate")
    if not 0 <= coordinate < size_of(shape):
        raise IndexError(f"{coordinate} is not in range({size_of(shape)})")
    if isinstance(stride, int):
        return int(coordinate) * stride
    return sum(digit * step for digit, step in zip(digits(coordinate, leaves(shape)), leaves(stride), strict=True))
