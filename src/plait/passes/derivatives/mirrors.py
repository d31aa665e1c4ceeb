"""Mirrors: arrays with a cell for each of another array's, such as its copy or its shadow.

That of a dense array has the same coordinates. That of a sparse field has a row for each active cell, by its number.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np

from plait import ops
from plait.analysis.nests import offsets_of
from plait.ir import Buffer, Builder, Op, Region, Type, Value, types_of
from plait.ir.arrays import allocate, make, number_of, packed_strides, strided_type
from plait.ir.operations import Access, Making
from plait.ops import INT64, Vector
from plait.passes.core.identities import splat_of
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.editing import holds_everywhere
from plait.storage.fieldtype import AXIS_WORDS, Word

Range = tuple[Vector, Vector]
"""An origin and an extent."""


class Cells(NamedTuple):
    """Where an access goes."""

    buffer: Buffer
    mask: Vector
    at: Sequence[Vector]
    proved: frozenset[int]

    @classmethod
    def inside(cls, buffer: Buffer, at: Sequence[Vector]) -> "Cells":
        return cls(buffer, np.True_, at, frozenset(range(len(at))))

    def load(self, b: Builder, fill: Vector = None, **attrs: Any) -> Value:
        operands = self.operands(b, self.buffer.type.dtype.type(0) if fill is None else fill)
        return b.emit(
            "load", operands, [operands[2].type], **{"proved": self.proved, "label": self.buffer.name, **attrs}
        )[0]

    def store(self, b: Builder, value: Vector, **attrs: Any) -> None:
        b.emit("store", self.operands(b, value), **{"proved": self.proved, "label": self.buffer.name, **attrs})

    def operands(self, b: Builder, value: Vector) -> tuple[Value, ...]:
        vectors = b.values([self.mask, value, *self.at])
        shape = np.broadcast_shapes(*(vector.shape for vector in vectors))
        return self.buffer, *b.values(
            [ops.broadcast(v if v.constant is None else v.constant, shape) if v.shape != shape else v for v in vectors]
        )

    def pieces(self, b: Builder, value: Vector) -> "list[tuple[Cells, Value]]":
        """Itself if no two of its elements can be one cell, and else each element."""
        _, mask, value, *at = self.operands(b, value)
        if (size := int(np.prod(mask.shape))) <= 1:
            return [(self, value)]
        type, offsets = self.buffer.type, [offsets_of(axis) for axis in at]
        is_folded = [type.boundary == "wrap" and axis < type.ndim for axis in range(type.rank)]
        known = [own for own, folds in zip(offsets, is_folded, strict=True) if own is not None and not folds]
        if len(set(zip(*(np.broadcast_to(own, size) for own in known), strict=True))) == size:
            return [(self, value)]
        each = np.ndindex(mask.shape)
        return [(self._replace(mask=_element(mask, k), at=[axis[k] for axis in at]), value[k]) for k in each]

    def add(self, b: Builder, value: Vector) -> None:
        for cells, piece in self.pieces(b, value):
            cells.store(b, cells.load(b) + piece)

    def bounded(self, b: Builder, rules: Container[str]) -> "Cells":
        """With the effect of some boundaries spelled out. Under "error", what lies outside is masked off."""
        type, mask, at, proved = self.buffer.type, self.mask, list(self.at), set(self.proved)
        for axis, (origin, extent) in enumerate(ranges_of(b, self.buffer)):
            rule = type.boundary if axis < type.ndim else "error"
            if axis in proved or rule not in rules:
                continue
            if rule == "clamp":
                at[axis] = ops.maximum(ops.minimum(at[axis], origin + extent - 1), origin)
            elif rule == "wrap":
                at[axis] = ops.mod(at[axis] - origin, extent) + origin
            else:
                mask = ops.and_(mask, _is_inside(at[axis], origin, extent))
        return Cells(self.buffer, mask, at, frozenset(proved))


def _element(mask: Value, position: tuple[int, ...]) -> Vector:
    return np.True_ if holds_everywhere(mask) else mask[position]


def _is_inside(at: Vector, origin: Vector, extent: Vector) -> Vector:
    return ops.le(origin, at) & ops.lt(at, origin + extent)


def inside(mask: Vector, at: Sequence[Vector], ranges: Sequence[Range]) -> Vector:
    return reduce(ops.and_, (_is_inside(axis, *own) for axis, own in zip(at, ranges, strict=True)), mask)


def word(b: Builder, buffer: Buffer, position: int) -> Vector:
    """An extent, an origin or a stride."""
    if position not in buffer.type.open_words:
        return np.int64(buffer.type.fixed_word(position))
    axis, which = divmod(position - Word.EXTENT, len(AXIS_WORDS))
    return b.emit(AXIS_WORDS[which].name.lower(), [buffer], [Type(INT64)], axis=axis)[0]


def ranges_of(b: Builder, buffer: Buffer) -> list[Range]:
    return [(word(b, buffer, Word.ORIGIN.of(k)), word(b, buffer, Word.EXTENT.of(k))) for k in range(buffer.type.rank)]


def bytes_of(context: Context, buffer: Buffer) -> Vector:
    """Those of a mirror."""
    type = buffer.type
    extents = (
        [context.numbering(buffer)[1], *type.cell] if type.sparse else [n for _, n in ranges_of(context.b, buffer)]
    )
    return reduce(ops.mul, extents, np.int64(type.dtype.itemsize))


def mirror(context: Context, buffer: Buffer, label: str, window: Mapping[int, Range] = {}) -> Buffer:
    """A new one without gaps, perhaps only for a window on some axes. Its cells are not specified."""
    b, own = context.b, buffer.type
    if own.sparse:
        return allocate(b, own.dtype, [context.numbering(buffer)[1] + 1, *own.cell], label)
    ranges = [window.get(axis, whole) for axis, whole in enumerate(ranges_of(b, buffer))]
    origins, extents = [origin for origin, _ in ranges], [extent for _, extent in ranges]
    type, strides = own, [None] * own.rank
    if own.block.size is None or window:
        order = [*dict.fromkeys([*(digit.axis for digit in own.block.digits), *range(own.rank)])]
        strides = packed_strides(extents, order := sorted(order, key=window.__contains__))
        packed = strided_type(own.dtype, [*map(number_of, extents)], [*map(number_of, strides)], order)
        layout: dict[str, Any] = {"unit": packed.unit, "block": packed.block, "swizzle": None, "pitch": 1, "offset": 0}
        type = replace(own, extents=packed.extents, origin=tuple(map(number_of, origins)), **layout)
    return make(b, "allocate", (), type, [extents, origins, strides], label)


def congruent(context: Context, buffer: Buffer, label: str) -> Buffer:
    """A new mirror with the array's very type and strides, so that every view of one fits the other."""
    b, type = context.b, buffer.type
    words = [word(b, buffer, position) for position in type.open_words]
    if type.block.size is not None:
        return buffer_of(b.emit("allocate", words, [type], label=label))
    strides = [word(b, buffer, Word.STRIDE.of(axis)) for axis in range(type.rank)]
    reaches = [ops.maximum(n - 1, 0) * step for (_, n), step in zip(ranges_of(b, buffer), strides, strict=True)]
    before, span = (reduce(ops.add, map(part, reaches), np.int64(0)) for part in (_backward, ops.absolute))
    memory = allocate(b, type.dtype, [span * type.unit // type.dtype.itemsize + 2], label)
    return buffer_of(b.emit("restride", [memory, before, *words], [type], label=label))


def _backward(reach: Vector) -> Vector:
    return ops.maximum(ops.neg(reach), 0)


def remade(b: Builder, op: Making, operands: Sequence[Value]) -> Buffer:
    return buffer_of(b.emit(op.name, operands, [op.array.type], label=op.label))


def buffer_of(results: Sequence[Vector]) -> Buffer:
    return cast(Buffer, results[0])


def window_for(b: Builder, accesses: Sequence[Access], own: Container[Value]) -> dict[int, Range]:
    """On the axes where a loop's accesses keep to places that are known before it, the range that holds those."""
    buffer, window = accesses[0].buffer, {}
    if buffer.type.sparse or buffer.type.boundary != "error" or any(op.clip for op in accesses):
        return {}
    for axis, (origin, extent) in enumerate(ranges_of(b, buffer)[: buffer.type.ndim]):
        places = [splat_of(op.index[axis]) if op.mask.shape else op.index[axis] for op in accesses]
        if buffer.type.extents[axis] is None and all(_is_known(place, own) for place in places):
            places = [place if getattr(place, "constant", None) is None else place.constant for place in places]
            low = ops.maximum(reduce(ops.minimum, places), origin)
            high = ops.minimum(reduce(ops.maximum, places), origin + extent - 1)
            window[axis] = b.value(low), b.value(ops.select(ops.le(low, high), high - low + 1, 0))
    return window


def _is_known(place: Vector, own: Container[Value]) -> bool:
    return place is not None and (not isinstance(place, Value) or place.constant is not None or place not in own)


def locate(context: Context, buffer: Buffer, stand_in: Buffer, cells: Cells, *, clip: bool = False) -> Cells:
    """The cells of a buffer's mirror for some of its own. A sparse field's inactive ones are masked off."""
    b, type, mask = context.b, buffer.type, cells.mask
    if clip:
        mask = inside(mask, cells.at, ranges_of(b, buffer))
    if not type.sparse:
        return Cells(stand_in, mask, cells.at, cells.proved)
    axes = frozenset(range(type.ndim))
    numbers = Cells(context.numbering(buffer)[0], mask, cells.at[: type.ndim], cells.proved & axes)
    number = numbers.load(b, np.int64(-1), strict=axes <= cells.proved)
    proved = frozenset({0, *(axis - type.ndim + 1 for axis in cells.proved - axes)})
    return Cells(stand_in, number >= 0, [ops.maximum(number, 0), *cells.at[type.ndim :]], proved)


def logical(context: Context, access: Access) -> Access:
    """An access to a sparse field's mirror as the load of the cell's number, which has its coordinates."""
    match access.index:
        case [Value(op=Op(name="maximum", operands=[Value(op=Access() as load), _])), *_]:
            if any(load.buffer is numbers for numbers, _ in context.gradient.numberings.values()):
                return load
    return access


def parallel(
    b: Builder,
    starts: Sequence[Vector],
    stops: Sequence[Vector],
    body: Callable[..., Sequence[Vector] | None],
    **attrs: Any,
) -> tuple[Value, ...]:
    if not starts:
        return b.values(body() or ())
    bounds = b.values([*starts, *stops])
    region: Region = b.fill(b.region(*[Type(INT64)] * len(starts)), body)
    return b.emit("parallel", bounds, types_of(region.results), [region], **attrs)


def each_cell(b: Builder, buffer: Buffer, visit: Callable[[Sequence[Vector]], None]) -> None:
    """In a parallel loop, with a coordinate for each axis of an array and of its cell."""
    type, ranges = buffer.type, ranges_of(b, buffer)
    ranges = ranges[: type.ndim] if type.sparse else ranges

    def body(*at: Value) -> None:
        for element in np.ndindex(type.cell if type.sparse else ()):
            visit([*at, *map(np.int64, element)])

    parallel(b, [low for low, _ in ranges], [low + n for low, n in ranges], body, field=buffer if type.sparse else None)


def zeroed(b: Builder, buffer: Buffer) -> Buffer:
    each_cell(b, buffer, lambda at: Cells.inside(buffer, at).store(b, buffer.type.dtype.type(0)))
    return buffer


def copy_into(context: Context, copy: Buffer, buffer: Buffer) -> Buffer:
    """Fill a mirror."""

    def one(at: Sequence[Vector]) -> None:
        cells = Cells.inside(buffer, at)
        locate(context, buffer, copy, cells).store(context.b, cells.load(context.b))

    each_cell(context.b, buffer if buffer.type.sparse else copy, one)
    return copy


def restore(context: Context, buffer: Buffer, copy: Buffer) -> None:
    """Only what has changed is written, since an array that merely might have may be read-only."""
    b = context.b

    def one(at: Sequence[Vector]) -> None:
        cells = Cells.inside(buffer, at)
        old, new = locate(context, buffer, copy, cells).load(b), cells.load(b)
        bits = [ops.bitcast(x, to=f"u{x.dtype.itemsize}") if ops.kind(x.dtype) == "f" else x for x in (old, new)]
        b.when(ops.ne(*bits), lambda: cells.store(b, old))

    each_cell(b, buffer, one)
