"""Load or update a bundle: the same few cells around each lane's own place in a field.

Elements that are adjacent in memory move together, up to 16 bytes for each lane, and are transposed in registers.
A scatter's task is the only one that touches its cells, and its lanes go one after another.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.affine import ZERO, Form
from plait.ir import Buffer, Type, Value
from plait.ir.machine import Loads, Scatters
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import stride_of
from plait.passes.memory.transfer import Transfer

_PIECE_BYTES = 16
"""Shuffles are cheap inside so many bytes of a register."""
_FEW_WINDOWS = 2


class _Window(NamedTuple):
    """Adjacent elements, a power of two of them."""

    start: Form
    """Their distance from a lane's place."""
    members: list[list[int]]
    """For each, the accesses to it."""


def load_bundle(transfer: Transfer, op: Loads) -> list[Value]:
    b, type = transfer.b, transfer.type
    places = transfer.offsets(b.value(True), activate=False)
    offsets = _each_lane(transfer, places)
    results: dict[int, Value] = {}
    for window in _windows(transfer, op.shifts):
        size = len(window.members)
        if size == 1:
            operands = _base(transfer, window.start), places
            vectors = list(b.emit("gather", operands, [op.results[0].type], unit=type.unit))
        else:
            base, piece = _base(transfer, Form(window.start.terms)), Type(type.dtype, (size,))
            pieces = [b.emit("read", [base, at + window.start.constant], [piece], unit=type.unit)[0] for at in offsets]
            vectors = _from_pieces(pieces)
        for members, vector in zip(window.members, vectors, strict=True):
            results.update(dict.fromkeys(members, vector))
    return [results[number] for number in range(len(results))]


def scatter_bundle(transfer: Transfer, op: Scatters, values: Sequence[Value]) -> None:
    b, unit, combine = transfer.b, transfer.type.unit, ops.PRIMITIVES[op.reducer]
    mask, windows = transfer.mask, _windows(transfer, op.shifts)
    places = transfer.offsets(b.value(True) if op.active else mask, activate=not op.active)
    if b.facts.number(mask) != 1 and len(windows) <= _FEW_WINDOWS:
        # A branch for each lane would often be mispredicted. So idle lanes add nothing to the cells of a busy one.
        identity = ops.identity(op.reducer, transfer.type.dtype)
        values = [ops.select(mask, value, identity) for value in values]
        lowest = 0 if transfer.type.sparse else np.iinfo(places.dtype).min
        places = ops.select(mask, places, _highest(ops.select(mask, places, lowest)))
        mask = b.value(np.ones(mask.shape, bool))
    offsets = _each_lane(transfer, places)
    rows = []
    for window in windows:
        vectors = [values[members[0]] for members in window.members]
        for place, members in enumerate(window.members):
            for member in members[1:]:
                vectors[place] = combine(vectors[place], values[member])
        rows.append((_base(transfer, Form(window.start.terms)), window.start.constant, _to_pieces(b, vectors)))

    def update(lane: int) -> None:
        for base, start, pieces in rows:
            address, piece = (base, offsets[lane] + start), pieces[lane]
            (old,) = b.emit("read", address, [piece.type], unit=unit)
            b.emit("write", [*address, combine(old, piece)], unit=unit)

    for lane in range(transfer.lanes):
        b.when(mask[lane], partial(update, lane))


def _highest(lanes: Value) -> Value:
    while (count := lanes.shape[0]) > 2:
        lanes = ops.maximum(lanes[: (count + 1) // 2], lanes[count // 2 :])
    result: Value = ops.maximum(lanes[0], lanes[-1])
    return result


def _each_lane(transfer: Transfer, offsets: Value) -> list[Value]:
    # Widening without a sign is free.
    unsigned = ops.cast(offsets, to=f"u{offsets.dtype.itemsize}") if _is_forward(transfer.field) else offsets
    return [ops.cast(unsigned[lane], to=INT64) for lane in range(transfer.lanes)]


def _is_forward(field: Buffer) -> bool:
    return all(digit.stride is not None and digit.stride >= 0 for digit in field.type.block.digits)


def _base(transfer: Transfer, distance: Form) -> Value:
    return transfer.b.compute(Form.of(transfer.data).plus(distance, transfer.type.unit))


def _windows(transfer: Transfer, shifts: Sequence[Sequence[int]]) -> list[_Window]:
    b, field = transfer.b, transfer.field
    strides = {digit.axis: b.facts.scalar_form(stride_of(b, field, digit)) for digit in field.type.block.digits}
    members: dict[Form, list[int]] = {}
    for number, shift in enumerate(shifts):
        distance = ZERO
        for axis, steps in enumerate(shift):
            distance = distance.plus(strides[axis], steps) if steps else distance
        members.setdefault(distance, []).append(number)
    longest = min(transfer.width, _PIECE_BYTES // field.type.dtype.itemsize, transfer.lanes & -transfer.lanes)
    windows = []
    for start in sorted(members, key=lambda distance: distance.constant):
        if start in members:
            length = next(k for k in range(1, longest + 1) if k == longest or start.shifted(k) not in members)
            length = 1 << length.bit_length() - 1
            windows.append(_Window(start, [members.pop(start.shifted(k)) for k in range(length)]))
    return windows


def _unzipping(lanes: int, itemsize: int) -> tuple[np.ndarray, int]:
    """The picks that take the even and the odd elements of two registers, part by part, and a part's length."""
    part = min(_PIECE_BYTES // itemsize, lanes & -lanes)
    return np.arange(2 * lanes).reshape(2, -1, part // 2, 2).transpose(3, 1, 0, 2).reshape(2, -1), part


def _homes(lanes: int, size: int, part: int) -> np.ndarray:
    """For each of `size` registers, the lanes whose pieces it holds before they are unzipped."""
    return np.arange(lanes).reshape(-1, size, part // size).transpose(1, 0, 2).reshape(size, -1)


def _from_pieces(pieces: Sequence[Value]) -> list[Value]:
    """From a short vector for each lane to a vector of lanes for each of its elements."""
    lanes, size = len(pieces), pieces[0].shape[0]
    picks, part = _unzipping(lanes, pieces[0].dtype.itemsize)

    def unzip(registers: list[Value]) -> list[Value]:
        if len(registers) == 1:
            return registers
        pairs = list(zip(registers[::2], registers[1::2], strict=True))
        even, odd = (unzip([ops.shuffle(pair, pick) for pair in pairs]) for pick in picks)
        return [vector for pair in zip(even, odd, strict=True) for vector in pair]

    return unzip([ops.shuffle([pieces[lane] for lane in row], np.arange(lanes)) for row in _homes(lanes, size, part)])


def _to_pieces(b: Folder, vectors: Sequence[Value]) -> list[Vector]:
    """The opposite of `_from_pieces`. The pieces of one vector are 0-D."""
    lanes, size = vectors[0].shape[0], len(vectors)
    if size == 1:
        return [vectors[0][lane] for lane in range(lanes)]
    picks, part = _unzipping(lanes, vectors[0].dtype.itemsize)
    inverse = np.argsort(picks.ravel()).reshape(2, -1)

    def zipped(vectors: Sequence[Value]) -> list[Value]:
        if len(vectors) == 1:
            return list(vectors)
        pairs = zip(zipped(vectors[::2]), zipped(vectors[1::2]), strict=True)
        return [ops.shuffle(pair, pick) for pair in pairs for pick in inverse]

    pieces: dict[int, Value] = {}
    for register, row in zip(zipped(vectors), _homes(lanes, size, part).tolist(), strict=True):
        kept = register if register.constant is not None else b.emit("fence", [register], [register.type])[0]
        pieces.update((lane, kept[place * size : (place + 1) * size]) for place, lane in enumerate(row))
    return [pieces[lane] for lane in range(lanes)]
