"""The `Layout` value: a function from coordinates to offsets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, ClassVar, SupportsIndex, TypeAlias, overload

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError, UndecidedError
from plait.layout._swizzle import Swizzle
from plait.layout._tuples import (
    IntTuple,
    IntTupleLike,
    as_entry,
    as_int_tuple,
    as_integer,
    as_shape,
    column_major_strides,
    depth_of,
    described,
    is_sequence,
    leaves,
    modes,
    nest_like,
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
    among them with the leftmost varying fastest. A size or a stride may be a name, such as "N" or "4*N". With strides
    such as "1@0" the layout gives coordinates, and its offset is one.
    """

    shape: IntTuple
    stride: IntTuple
    offset: int
    swizzle: Swizzle | None

    parse: ClassVar[Callable[[str], "Layout"]]
    """Set by the package, since the reader of text is built on this class."""

    def __init__(
        self,
        shape: IntTupleLike,
        stride: "IntTupleLike | None" = None,
        *,
        offset: IntTupleLike = 0,
        swizzle: Swizzle | None = None,
    ) -> None:
        if isinstance(shape, str) and (shape.strip().isdigit() or not {*":(<"}.isdisjoint(shape)):
            raise ArgumentError(f"a shape cannot be text; write Layout.parse({shape!r})")
        sizes = as_shape(shape)
        strides = column_major_strides(sizes) if stride is None else as_int_tuple(stride, "a stride")
        if swizzle is not None and not isinstance(swizzle, Swizzle):
            raise ArgumentError(f"swizzle must be a Swizzle or None, not {described(swizzle)}")
        start = as_int_tuple(offset, "the offset")
        if type(start) is not int or (stride is not None and not _match_as_integers(sizes, strides)):
            start = _checked_offset(sizes, strides, start, swizzle)
        vars(self).update(shape=sizes, stride=strides, offset=start, swizzle=swizzle)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return size_of(self.shape)

    @property
    def cosize(self) -> int:
        """The distance from the lowest offset to one past the highest; as in CuTe, before `offset` and `swizzle`."""
        span = 1
        try:
            for size, stride in self._leaves:
                if not size:
                    return 0
                span += (size - 1) * abs(stride)
            return span
        except LayoutError:
            if not self._gives_coordinates:
                raise
        # As in CuTe, it is the size of the box around the coordinates.
        return prod(part.cosize for part in self._components.values())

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
        if type(offset) is not int:
            from plait.layout._symbols import as_offset

            offset = as_offset(offset)
            if isinstance(offset, tuple) and not kept:
                return tuple(offset)  # type: ignore[return-value]
        if kept:
            shape, stride = zip(*kept, strict=True)
            return trusted(shape, stride, offset, self.swizzle)
        return offset if self.swizzle is None else self.swizzle(offset)

    def __str__(self) -> str:
        plain = f"{_operand(self.shape)}:{_operand(self.stride)}"
        if self.swizzle is not None:
            return f"{self.swizzle} o {self.offset} o {plain}"
        return f"{text(self.offset)} + {plain}" if self.offset else plain

    def __repr__(self) -> str:
        if not self._is_numeric:
            return f"Layout.parse({str(self)!r})"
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
    def _is_numeric(self) -> bool:
        """Whether the layout is made of integers, without names or coordinates."""
        return type(self.offset) is int and _are_integers((self.shape, self.stride))

    @property
    def _gives_coordinates(self) -> bool:
        """Whether a stride or the offset is a coordinate."""
        if type(self.offset) is int and _are_integers(self.stride):
            return False
        from plait.layout._symbols import is_coordinate

        return any(map(is_coordinate, [self.offset, *leaves(self.stride)]))

    @property
    def _components(self) -> "dict[tuple[int, ...], Layout]":
        """For each place in the coordinates that the layout gives, the layout of the numbers there."""
        from plait.layout._symbols import components

        offset, strides = components(self.offset), list(map(components, leaves(self.stride)))
        paths = sorted({path for parts in (offset, *strides) for path in parts if path})
        return {
            path: trusted(self.shape, nest_like(self.shape, [s.get(path, 0) for s in strides]), offset.get(path, 0))
            for path in paths
        }

    def _require_numbers(self, user: str) -> None:
        """Refuse names and coordinates, which `user`, such as "a field", cannot work with."""
        if not self._is_numeric:
            self._require_offsets(user)
            raise LayoutError(f"{user} needs integer sizes and strides, but {self} has names. Put numbers for them")

    def _require_offsets(self, user: str) -> None:
        """Refuse coordinates, which `user` cannot work with."""
        if self._gives_coordinates:
            raise LayoutError(f"{user} needs integer strides, but {self} gives coordinates, not offsets")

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


def _are_integers(value: Any) -> bool:
    if type(value) is not tuple:
        return type(value) is int
    for item in value:  # noqa: SIM110, as a generator would double the time
        if type(item) is not int and not _are_integers(item):
            return False
    return True


def _match_as_integers(shape: Any, stride: Any) -> bool:
    """Whether both are made of ints, inside the same brackets."""
    if type(shape) is not tuple:
        return type(shape) is type(stride) is int
    return type(stride) is tuple and len(shape) == len(stride) and all(map(_match_as_integers, shape, stride))


def _checked_offset(shape: IntTuple, stride: IntTuple, offset: IntTuple, swizzle: Swizzle | None) -> Any:
    """The offset for a layout that is not all integers, if its parts fit together."""
    if not same_structure(shape, stride):
        raise LayoutError(
            f"the shape {text(shape)} and the stride {text(stride)} differ in structure: "
            "each size needs one stride, inside the same brackets"
        )
    from plait.layout._symbols import as_expression, as_offset, components, is_coordinate

    start = as_expression(offset)
    moves = [start, *(step for size, step in zip(leaves(shape), leaves(stride), strict=True) if size != 1)]
    paths = sorted({path for move in moves for path, number in components(move).items() if number})
    if is_coordinate(start) and paths == [()]:
        paths.append((0,))  # Even a coordinate of zeros takes no number.
    if any(inner[: len(outer)] == outer for outer, inner in pairwise(paths)):
        also = f" and the offset {text(offset)}" if offset != 0 else ""
        raise LayoutError(f"the stride {text(stride)}{also} cannot be added up: a number would meet a coordinate")
    # The strides add zeros, so that every part of the layout gives coordinates of the full length.
    start = as_offset(start + sum(0 * step for step in leaves(stride)))
    if swizzle:
        trusted(shape, stride, start)._require_offsets("a swizzle")
    return start


def _operand(value: IntTuple) -> str:
    """A shape or a stride as it stands beside the colon, where a lone sum needs brackets."""
    written = text(value)
    is_sum = type(value) is not tuple and ("+" in written or "-" in written[1:])
    return f"({written})" if is_sum else written


def _gather(shape: Any, stride: Any, found: list[Leaf]) -> None:
    if type(shape) is not tuple:
        found.append((shape, stride))
        return
    for k, size in enumerate(shape):
        if type(size) is tuple:
            _gather(size, stride[k], found)
        else:
            found.append((size, stride[k]))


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
        coordinate = as_entry(coordinate, "each entry of a coordinate")
    try:
        if coordinate < 0 or coordinate >= size_of(shape):
            raise IndexError(f"{coordinate} is not in range({size_of(shape)})")
    except UndecidedError:
        pass  # The names are taken to have values that make the coordinate valid.
    if type(stride) is not tuple:
        return coordinate * stride  # type: ignore[no-any-return]
    offset, steps = 0, leaves(stride) or [0]
    for size, step in zip(leaves(shape)[:-1], steps, strict=False):
        coordinate, digit = divmod(coordinate, size)
        offset += digit * step
    return offset + coordinate * steps[-1]  # type: ignore[no-any-return]
