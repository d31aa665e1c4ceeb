"""A tree's masks, lengths, tables and stamps as fields, so that ordinary loads and stores reach them.

Each has the coordinates of the field that it belongs to. Where many cells share an element, the strides are 0.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from math import prod

import numpy as np

from plait._lightclass import lightclass
from plait.ir import FieldParam, Function, Op, Type, Value
from plait.ir.nodes import TOPOLOGY
from plait.ops import BOOL, INT32, INT64, DType
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Header, Stage

_FIRST_POSITION = -(2**20)
"""Far below those of views."""


@lightclass(kw_only=True)
class Part(FieldParam):
    owner: FieldParam
    data: int | FieldParam
    """The word of the tree's header that has its address, or a view that lies there."""


def owner_of(field: FieldParam) -> FieldParam:
    return field.owner if isinstance(field, Part) else field


def has_state(field: FieldParam | None) -> bool:
    """Whether it takes a mask or a length to tell which cells of a block are active."""
    return field is not None and field.type.gate().test in ("mask", "length")


def uses_topology(function: Function) -> bool:
    return any(op.name in TOPOLOGY or has_state(op.attrs.get("field")) for op in function.body.walk())


class Parts:
    """Makes the parts of one function. With `writing`, even a load follows the rule of a write at the boundary."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, int, FieldType], Part] = {}
        self._positions = count(_FIRST_POSITION, -1)

    def state(self, field: FieldParam, *, writing: bool) -> Part:
        """The mask of each cell, or the length of its list."""
        type, gate = field.type, field.type.gate()
        if gate.test == "mask":
            digits = tuple(digit for digit in type.block.digits if digit.axis < type.ndim)
            return self._part(field, Header.STATE, BOOL, gate.depth, Stage(digits, block_cells(type)), writing)
        hop, entries = type.hops[gate.depth], list_entries(type)
        digits = tuple(replace(d, stride=(d.stride or 0) // entries) for d in hop.digits if d.axis != gate.axis)
        return self._part(field, Header.STATE, INT64, gate.depth, Stage(digits, (hop.size or 1) // entries), writing)

    def slots(self, field: FieldParam, depth: int, *, writing: bool) -> Part:
        """The slot that each cell leads to after so many hops."""
        return self._part(field, Header.TABLE.of(depth - 1), INT32, depth - 1, field.type.hops[depth - 1], writing)

    def stamps(self, field: FieldParam, depth: int) -> Part:
        """The stamp of that node. A store to it activates the node and no more."""
        return self._part(field, Header.STAMPS.of(depth - 1), INT64, depth, Stage((), 1), writing=True)

    def snapshot(self, part: Part, view: FieldParam) -> Part:
        """The part with its data where a view is."""
        return replace(part, position=next(self._positions), data=view)

    def _part(self, field: FieldParam, data: int, dtype: DType, depth: int, block: Stage, writing: bool) -> Part:
        own, hops = field.type, field.type.hops[:depth]
        above = [digit for stage in (*hops, block) for digit in stage.digits]
        type = FieldType(
            dtype=dtype,
            ndim=own.ndim,
            extents=own.extents[: own.ndim],
            origin=own.origin[: own.ndim],
            block=Stage((*_shared_digits(above, own.ndim), *block.digits), block.size),
            unit=dtype.itemsize,
            hops=hops,
            boundary="error" if writing and own.boundary != "wrap" else own.boundary,
            narrow=own.narrow,
        )
        key = field.position, data, type
        if key not in self._made:
            self._made[key] = Part(next(self._positions), field.name, type, field.tree, owner=field, data=data)
        return self._made[key]


def any_marked(b: Folder, masks: FieldParam, index: Sequence[Value]) -> Value:
    """Whether any of a vector of cells, all inside the field, is active."""
    shape, proved = index[0].shape, frozenset(range(len(index)))
    operands = [np.ones(shape, bool), np.zeros(shape, bool), *index]
    attrs = {"field": masks, "name": masks.name, "clip": False, "tile": False, "proved": proved}
    return b.any(b.emit("load", operands, [Type(BOOL, shape)], (), **attrs)[0])


def block_cells(type: FieldType) -> int:
    return (type.block.size or 1) // prod(type.cell)


def list_entries(type: FieldType) -> int:
    """A list's entries in its first table."""
    gate = type.gate()
    hop = type.hops[gate.depth]
    return next((digit.stride for digit in hop.digits if digit.axis != gate.axis), hop.size) or 1


def _shared_digits(above: Sequence[Digit], ndim: int) -> list[Digit]:
    """For each axis, a digit of stride 0 for what lies below the lowest of the others."""
    lowest = [min((digit.divisor for digit in above if digit.axis == axis), default=None) for axis in range(ndim)]
    return [Digit(axis, 1, size, 0) for axis, size in enumerate(lowest) if size != 1]


def is_own_cell(access: Op, loop: Op) -> bool:
    """Whether an access is to the cell that a loop over a sparse field is visiting, in that field or a sibling."""
    mine, visited, index = access.attrs["field"], loop.attrs["field"], loop.regions[0].args
    bounds = [(field.type.origin[: len(index)], field.type.extents[: len(index)]) for field in (mine, visited)]
    own = access.operands if access.name in TOPOLOGY else access.operands[2:]
    return mine.tree == visited.tree and own[: len(index)] == index and bounds[0] == bounds[1]
