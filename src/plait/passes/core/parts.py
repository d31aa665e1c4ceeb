"""A tree's masks, lengths, tables and stamps as buffers, so that ordinary loads and stores reach them.

Each has the coordinates of the field that it belongs to. Where many cells share an element, the strides are 0.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plait.ir import Buffer, Function, Op, Type, Value
from plait.ir.machine import Part
from plait.ir.operations import Access, Parallel, Topology
from plait.ops import BOOL, INT32, INT64, DType
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Header, Stage
from plait.storage.masks import mask_bytes


def has_state(field: Buffer | None) -> bool:
    """Whether it takes a mask or a length to tell which cells of a block are active."""
    return field is not None and field.type.gate().test in ("mask", "length")


def uses_topology(function: Function) -> bool:
    def needs_parts(op: Op) -> bool:
        field = op.buffer if isinstance(op, Access) else op.field if isinstance(op, Parallel) else None
        return isinstance(op, Topology) or has_state(field)

    return any(map(needs_parts, function.body.walk()))


def state_of(b: Folder, field: Buffer, *, writing: bool) -> Buffer:
    """The mask of each cell, or the length of its list. With `writing`, a load has a write's rule at the boundary."""
    type, gate = field.type, field.type.gate()
    if gate.test == "mask":
        digits = tuple(digit for digit in type.block.digits if digit.axis < type.ndim)
        block = Stage(digits, 8 * mask_bytes(type.block_cells))
        return _part(b, field, Header.STATE, BOOL, gate.depth, block, writing)
    hop, entries = type.hops[gate.depth], type.list_entries
    digits = tuple(replace(d, stride=(d.stride or 0) // entries) for d in hop.digits if d.axis != gate.axis)
    return _part(b, field, Header.STATE, INT64, gate.depth, Stage(digits, (hop.size or 1) // entries), writing)


def slots_of(b: Folder, field: Buffer, depth: int, *, writing: bool) -> Buffer:
    """The slot that each cell leads to after so many hops."""
    return _part(b, field, Header.TABLE.of(depth - 1), INT32, depth - 1, field.type.hops[depth - 1], writing)


def is_table(buffer: Buffer) -> bool:
    """Whether it is from `slots_of`."""
    return isinstance(buffer.op, Part) and buffer.type.dtype == INT32


def stamps_of(b: Folder, field: Buffer, depth: int) -> Buffer:
    """The stamp of that node. A store to it activates the node and no more."""
    return _part(b, field, Header.STAMPS.of(depth - 1), INT64, depth, Stage((), 1), writing=True)


def _part(b: Folder, field: Buffer, word: int, dtype: DType, depth: int, block: Stage, writing: bool) -> Buffer:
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
        narrow=own.narrow and (dtype != BOOL or block.size == own.block_cells),
        is_bits=dtype == BOOL,
    )
    return b.derive("part", [field], type, word=int(word))


def node_bytes(part: Buffer) -> int:
    size = part.type.block.size or 1
    return size // 8 if part.type.is_bits else size * part.type.unit


def any_marked(b: Folder, masks: Buffer, index: Sequence[Value]) -> Value:
    """Whether any of a vector of cells, all inside the field, is active."""
    shape, proved = index[0].shape, frozenset(range(len(index)))
    operands = [masks, np.ones(shape, bool), np.zeros(shape, bool), *index]
    return b.any(b.emit("load", operands, [Type(BOOL, shape)], proved=proved)[0])


def _shared_digits(above: Sequence[Digit], ndim: int) -> list[Digit]:
    """For each axis, a digit of stride 0 for what lies below the lowest of the others."""
    lowest = [min((digit.divisor for digit in above if digit.axis == axis), default=None) for axis in range(ndim)]
    return [Digit(axis, 1, size, 0) for axis, size in enumerate(lowest) if size != 1]


def is_own_cell(access: Access | Topology, loop: Parallel) -> bool:
    """Whether an access is to the cell that a loop over a sparse field is visiting, in that field or a sibling."""
    mine, visited, index = access.buffer, loop.field, loop.body.args
    assert visited
    bounds = [(field.type.origin[: len(index)], field.type.extents[: len(index)]) for field in (mine, visited)]
    return mine.tree == visited.tree and access.index[: len(index)] == index and bounds[0] == bounds[1]
