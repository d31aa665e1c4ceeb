"""Ask and change whether one cell is active, by loads and stores on the parts of its tree."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ops import INT32, INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.core.parts import slots_of, stamps_of, state_of
from plait.passes.memory.addressing import bounds_of
from plait.passes.routines.trees import Tree
from plait.passes.sparse.deferral import Log
from plait.storage import Gate, Header, list_is_full


class Cell:
    """The cell at a 0-D coordinate, which is checked as that of any access is."""

    def __init__(self, b: Folder, field: Buffer, name: str, index: Sequence[Value]) -> None:
        self.b, self.field, self.name, self.index = b, field, name, index
        self.bounds = bounds_of(b, field)[: field.type.ndim]

    def is_active(self, gate: Gate, *, writing: bool = False) -> Value:
        """`writing` makes a coordinate outside the field an error, unless it wraps."""
        result: Value
        if gate.test == "mask":
            result = self._load(state_of(self.b, self.field, writing=writing))
        elif gate.test == "slot":
            first = Tree(self.b, self.field).word(Header.INACTIVE.of(gate.depth - 1), fixed=True)
            result = self._load(slots_of(self.b, self.field, gate.depth, writing=writing)) >= ops.cast(first, to=INT32)
        elif gate.test == "length":
            result = self.position(gate.axis) < self._load(state_of(self.b, self.field, writing=writing))
            result &= self._exists()
        else:
            self._check(writing=writing)
            result = self._exists()
        return result

    def length(self, *, writing: bool = False) -> Value:
        """While an `append` fails, the stored length is above the limit."""
        _, limit = self.bounds[self.field.type.gate().axis]
        length: Value = ops.minimum(self._load(state_of(self.b, self.field, writing=writing)), limit)
        return length

    def activate(self, gate: Gate) -> None:
        if gate.test == "mask":
            self._store(state_of(self.b, self.field, writing=True), True)
        elif gate.test == "length":
            self._extend(gate.axis)
        elif gate.test == "slot":
            activate = partial(self._store, stamps_of(self.b, self.field, gate.depth), 0)
            self.b.when(~self.is_active(gate, writing=True), activate)
        else:
            self._check(writing=True)

    def append(self) -> Value:
        """Lengthen the cell's list by one, and give the new cell's coordinate on its axis."""
        b, axis = self.b, self.field.type.gate().axis
        (origin, limit), chunk = self.bounds[axis], self.field.type.block_shape[axis] or 1
        position = self._update_length("add", 1)
        has_room = position < limit
        b.when(~has_room, partial(self._discard, "add", -1), likely=False)
        # Before any lane raises, so that every chunk below the length is active even then.
        b.when(has_room & ops.eq(position % chunk, 0), partial(self._activate_chunk, axis, position))
        b.check(has_room, partial(list_is_full, self.name), limit)
        coordinate: Value = origin + position
        return coordinate

    def deactivate(self, gate: Gate) -> None:
        self.b.when(self._holds_anything(gate), lambda: Tree(self.b, self.field).release(gate, self._positions()))

    def deactivate_later(self, gate: Gate, log: Log, *, may_grow: bool) -> None:
        """If the tree `may_grow` in the loop, what is inactive now may not be when the loop ends."""
        b, is_active = self.b, self._holds_anything(gate)
        is_needed = is_active | may_grow
        if gate.test == "slot":  # its many cells need only one record
            stamps = stamps_of(self.b, self.field, gate.depth)
            is_needed &= ops.ne(self._load(stamps), log.stamp)
            b.when(is_needed & is_active, partial(self._store, stamps, log.stamp, active=True))
        b.when(is_needed, lambda: log.add(self.name, self._positions()))

    def doom(self, marks: Buffer, *, is_alone: bool) -> None:
        """Mark the cell if it is active. It `is_alone` if each iteration marks only the cell that it visits."""
        mark = partial(self._store, marks, True, active=True, exclusive=is_alone)
        self.b.when(is_alone or self.is_active(self.field.type.gate(), writing=True), mark)

    def position(self, axis: int) -> Value:
        """From the origin, after the boundary has had its way."""
        (origin, extent), coordinate, boundary = self.bounds[axis], self.index[axis], self.field.type.boundary
        position: Value = coordinate - origin
        if boundary == "wrap" and self.field.type.extents[axis]:
            position = (coordinate % extent - origin % extent) % extent
        elif boundary == "clamp":
            position = ops.minimum(ops.maximum(coordinate, origin), origin + extent - 1) - origin
        return position

    def _positions(self) -> list[Value]:
        return [self.position(axis) for axis in range(len(self.index))]

    def _exists(self) -> Value:
        """False where a read gives the background because it is outside."""
        pairs = zip(self.index, self.bounds, strict=True) if self.field.type.boundary == "constant" else ()
        return reduce(ops.and_, ((at >= low) & (at < low + extent) for at, (low, extent) in pairs), self.b.value(True))

    def _holds_anything(self, gate: Gate) -> Value:
        return self.length(writing=True) > 0 if gate.test == "length" else self.is_active(gate, writing=True)

    def _extend(self, axis: int) -> None:
        """The length changes last, so that running out of memory leaves it true."""
        b, chunk = self.b, self.field.type.block_shape[axis] or 1
        length, position = self.length(writing=True), self.position(axis)

        def extend() -> None:
            b.count(length // chunk, position // chunk + 1, (), lambda k: self._activate_chunk(axis, k * chunk))
            self._update_length("maximum", position + 1)

        b.when(position >= length, extend)

    def _activate_chunk(self, axis: int, position: Value) -> None:
        index = [*self.index[:axis], self.bounds[axis][0] + position, *self.index[axis + 1 :]]
        chunk = Cell(self.b, self.field, self.name, index)
        chunk.activate(Gate("slot", len(self.field.type.hops)))

    def _discard(self, reducer: str, value: Vector) -> None:
        self._update_length(reducer, value)

    def _update_length(self, reducer: str, value: Vector) -> Value:
        operands = [state_of(self.b, self.field, writing=True), True, value, *self.index]
        return self.b.emit("atomic", operands, [Type(INT64)], label=self.name, reducer=reducer)[0]

    def _check(self, *, writing: bool) -> None:
        """A load whose value is not used leaves only its check."""
        type = self.field.type
        operands = [self.field, True, type.dtype.type(0), *self.index, *[0] * len(type.cell)]
        self.b.emit("load", operands, [Type(type.dtype)], label=self.name, strict=writing)

    def _load(self, part: Buffer) -> Value:
        dtype = part.type.dtype
        return self.b.emit("load", [part, True, dtype.type(0), *self.index], [Type(dtype)], label=self.name)[0]

    def _store(self, part: Buffer, value: Vector, **attrs: Any) -> None:
        self.b.emit("store", [part, True, value, *self.index], (), (), label=self.name, **attrs)
