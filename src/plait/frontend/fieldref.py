"""A field or an array as a kernel names it: its shape as numbers, and the operations that reach its memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import limits
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.promotion import INDEX
from plait.frontend.values import NOTHING, Complex, Num, together
from plait.ir import Buffer, FieldParam, Region, Type
from plait.ir.arrays import allocate, make, number_of, packed_strides, strided_type
from plait.ir.operations import Allocate, Making
from plait.ops import INT64, DType, Shape, TracedField, Vector, broadcast
from plait.storage import Field
from plait.storage.fieldtype import Word


class Bound(NamedTuple):
    """A pin: the extent or the origin of one axis of a field is compiled in."""

    position: int
    word: Literal["extent", "origin"]
    axis: int


@lightclass(frozen=False, eq=False)
class FieldRef(TracedField):
    buffer: Buffer
    name: str
    example: Field | None
    """The field of the call that is being compiled, unless the kernel has made or chosen this one.

    Only what is pinned or in its type may shape the code.
    """
    is_array: bool
    """Whether it is an array, with NumPy's iteration and indices, rather than a field."""
    is_complex: bool = False
    """If so, the buffer has one more axis, for the two parts."""
    extents: tuple[Num, ...] = ()
    """What an array that the kernel makes was given as its shape."""
    is_copy: Vector = None
    """Whether it is read-only, as the result of a reshape is if that has had to copy."""
    home: Region | None = None
    """The region that defines the buffer."""

    def __post_init__(self) -> None:
        type = self.buffer.type
        self.dtype = np.result_type(type.dtype, np.complex64) if self.is_complex else type.dtype
        self.ndim, self.tracer = min(type.ndim, self.rank), emitter()
        self.cell = type.cell[: self.rank - self.ndim]

    @classmethod
    def new(cls, shape: Sequence[Num], dtype: DType, order: Sequence[int] = ()) -> "FieldRef":
        """An array whose elements are not specified. `order` has its axes from the fastest on."""
        extents, is_complex = [extent.data for extent in shape], dtype.kind == "c"
        if is_complex:
            extents, dtype, order = [*extents, 2], np.finfo(dtype).dtype, order and [len(shape), *order]
        return cls.over(allocate(emitter(), dtype, extents, "array", order), "array", shape, is_complex=is_complex)

    @classmethod
    def over(
        cls, buffer: Buffer, name: str, shape: Sequence[Num] = (), *, is_array: bool = True, **others: Any
    ) -> "FieldRef":
        return cls(buffer, name, None, is_array, extents=tuple(shape), home=emitter().here, **others)

    def alike(self, dtype: DType, background: bytes | None = None) -> "FieldRef":
        """A new field with this one's coordinates, layout and boundary. Its cells are not specified."""
        own, axes = self.buffer.type, range(self.rank)
        if own.sparse or dtype.kind == "c":
            raise Refusal(f"a kernel cannot make a sparse or a complex field, as one like `{self.name}` would be")
        self.require_whole("a copy of it")
        shape, strides = [self.extent(axis) for axis in axes], [None] * self.rank
        extents, block = [extent.data for extent in shape], own.block
        if block.size is None:
            strides = packed_strides(extents, order := [digit.axis for digit in block.digits])
            block = strided_type(dtype, own.extents, [*map(number_of, strides)], order).block
        if background is None:
            background = np.frombuffer(own.background, own.dtype).astype(dtype).tobytes()
        type = replace(own, dtype=dtype, unit=dtype.itemsize, block=block, background=background)
        words = extents, [self.origin(axis).data for axis in axes], strides
        return FieldRef.over(make(emitter(), "allocate", (), type, words, self.name), self.name, shape, is_array=False)

    @property
    def rank(self) -> int:
        """The number of axes, the cell's included."""
        return self.buffer.type.rank - self.is_complex

    @property
    def key(self) -> Hashable:
        """The same in every translation."""
        buffer = self.buffer
        return buffer.position if isinstance(buffer, FieldParam) else (buffer.type, buffer.op and buffer.op.site)

    def likely_extent(self, axis: int) -> int | None:
        """What it is in this call, if it could be compiled in."""
        return (*self.example.shape, *self.example.cell)[axis] if self.example else self.buffer.type.extents[axis]

    def is_apart_from(self, other: "FieldRef") -> bool:
        """Whether this is surely new memory, which the other does not lie in."""
        is_whole = isinstance(other.buffer, FieldParam) or isinstance(other.buffer.op, Allocate)
        return isinstance(self.buffer.op, Allocate) and is_whole and self.buffer is not other.buffer

    def named(self, name: str) -> Self:
        return self if name == self.name else replace(self, name=name)

    @property
    def _cut_from(self) -> Mapping[int, int]:
        return self.example._cut_from if self.example else {}

    def extent(self, axis: int) -> Num:
        """For a chunk, this and `origin` are those of the whole array."""
        return self._bound("extent", axis, self._cut_from.get(axis, self.buffer.type.extents[axis]))

    def origin(self, axis: int) -> Num:
        return self._bound("origin", axis, 0 if axis in self._cut_from else self.buffer.type.origin[axis])

    def stride(self, axis: int) -> Vector:
        """Of a strided buffer, in its units."""
        type, position = self.buffer.type, Word.STRIDE.of(axis)
        if position not in type.open_words:
            return np.int64(type.fixed_word(position))
        if isinstance(op := self.buffer.op, Making):
            return op.words[position]
        return emitter().emit("stride", [self.buffer], [Type(INT64)], axis=axis)[0]

    def held(self, axis: int) -> tuple[Num, Num]:
        """The origin and the extent of the cells that are in memory."""
        type = self.buffer.type
        return self._bound("origin", axis, type.origin[axis]), self._bound("extent", axis, type.extents[axis])

    def require_whole(self, use: str, axes: Sequence[int] | None = None) -> None:
        """Refuse a use whose result would depend on where an array was cut into chunks, along these axes or any."""
        if any(axes is None or axis in axes for axis in self._cut_from):
            raise Refusal(
                f"`{self.name}` is one chunk of a Dask array, so {use} would miss the other chunks",
                "Compute that beforehand, as with pt.sum, and pass it in args; or rechunk to whole axes with no halo.",
            )

    def _bound(self, word: Literal["extent", "origin"], axis: int, static: int | None) -> Num:
        if word == "extent" and axis < len(self.extents):
            return self.extents[axis]
        depends = None if static is None else NOTHING
        if isinstance(self.buffer, FieldParam):
            # That a layout happens to fix a bound must not change what the program means, so it still depends on a pin.
            bound = Bound(self.buffer.position, word, axis)
            depends = NOTHING if axis >= self.ndim or bound in emitter().pins else frozenset([bound])
        if static is not None:
            return Num.of(np.int64(static), INDEX, depends)
        # Where paths meet, an array is asked for its bounds after its region has ended.
        with emitter().inside(self.home if self.home and not emitter().is_open(self.home) else emitter().here):
            return Num.of(emitter().emit(word, [self.buffer], [Type(INT64)], axis=axis)[0], INDEX, depends)

    def fixed_extents(self, axes: Sequence[int]) -> Shape:
        """The extents of axes that are to be one vector, which are therefore compiled in."""
        self.require_whole("using a whole axis of it", axes)
        open_extents = [self.extent(axis) for axis in axes if self.buffer.type.extents[axis] is None]
        if (pins := together(*(extent.depends for extent in open_extents))) is None:
            hint = "Only an array whose shape follows from constants, arguments and extents can be one vector."
            raise Refusal(f"`{self.name}` is used as a vector, but its shape is computed at run time", hint)
        shape = tuple(self.likely_extent(axis) or 0 for axis in axes)
        limits.check_size(shape)
        if pins:
            raise Restart(pins)
        return shape

    def load(self, index: Sequence[Vector], mask: Vector, fill: Vector, *, clip: bool, tile: bool) -> Vector:
        if clip:
            self.require_whole("a load that fills in what lies outside it")
        types = [Type(self.dtype, mask.shape)]
        operands = (self.buffer, mask, fill, *index)
        return emitter().emit("load", operands, types, label=self.name, clip=clip, tile=tile)[0]

    def store(self, index: Sequence[Vector], mask: Vector, value: Vector, *, clip: bool, tile: bool) -> None:
        self.check_writable()
        if clip:
            self.require_whole("a store that drops what lies outside it")
        emitter().emit("store", (self.buffer, mask, value, *index), label=self.name, clip=clip, tile=tile)

    def read(self, index: Sequence[Vector], **attrs: Any) -> Num | Complex:
        """One element."""
        type, operands = Type(self.buffer.type.dtype), (self.buffer, np.True_, self.buffer.type.dtype.type(0))
        loads = [
            emitter().emit("load", (*operands, *at), [type], label=self.name, **attrs)[0] for at in self._parts(index)
        ]
        return Complex(*map(Num, loads)) if self.is_complex else Num(loads[0])

    def write(self, index: Sequence[Vector], parts: Sequence[Vector], mask: Vector = np.True_, **attrs: Any) -> None:
        """Store one vector, or the two parts of complex numbers. The index broadcasts to their shape."""
        for at, value in zip(self._parts(index), parts, strict=True):
            operands = [broadcast(operand, value.shape) for operand in (mask, value, *at)]
            emitter().emit("store", (self.buffer, *operands), label=self.name, **attrs)

    def check_writable(self) -> None:
        if self.is_copy is not None:
            emitter().check_value(ops.not_(self.is_copy), _write_to_copy)

    def _parts(self, index: Sequence[Vector]) -> list[Sequence[Vector]]:
        return [[*index, np.int64(part)] for part in range(2)] if self.is_complex else [index]


def _write_to_copy() -> Exception:
    return ValueError("this array is read-only: it is a diagonal, a broadcast, or a reshape that has had to copy")
