"""Load or update a bundle: the same few cells around each lane's own place in a field.

Elements that are adjacent in memory move together, up to 16 bytes for each lane, and are transposed in registers.
A scatter's task is the only one that touches its cells, and its lanes go one after another.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.affine import ZERO, Form
from plait.ir import Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import scattered, stride_of
from plait.passes.memory.transfer import Transfer
from plait.passes.routines.trees import Tree
from plait.storage.fieldtype import FieldType

_PIECE_BYTES = 16
"""Shuffles are cheap inside so many bytes of a register."""
_FEW_WINDOWS = 2


class _Window(NamedTuple):
    """Adjacent elements, a power of two of them."""

    start: Form
    """Their distance from a lane's place."""
    members: list[list[int]]
    """For each, the accesses to it. One that has none is masked off."""


class Neighbours:
    """In tiles and trees, only some axes have one distance between all neighbours. Shifts along the others make
    clusters, each of which finds its own places."""

    def __init__(self, transfer: Transfer, shifts: Sequence[Sequence[int]], *, may_mask: bool) -> None:
        """If it `may_mask`, three adjacent elements move as four."""
        self.transfer, self.b, self.type = transfer, transfer.b, transfer.type
        is_even = [_is_even(self.type, axis) for axis in range(self.type.rank)]
        clusters: dict[tuple[int, ...], dict[int, list[int]]] = {}
        for number, shift in enumerate(shifts):
            near = [steps * even for steps, even in zip(shift, is_even, strict=True)]
            clusters.setdefault(tuple(map(operator.sub, shift, near)), {})[number] = near
        self.clusters = [(transfer.shifted(far), _windows(transfer, own, may_mask)) for far, own in clusters.items()]
        self.shifts = list(clusters)

    def load(self) -> list[Value]:
        b, type, results = self.b, self.type, dict[int, Value]()
        for (transfer, windows), places in zip(self.clusters, self.places(), strict=True):
            offsets = _each_lane(transfer, places)
            for window in windows:
                if (size := len(window.members)) == 1:
                    vectors = [transfer.gather(_base(transfer, window.start), places)]
                else:
                    base, piece = _base(transfer, Form(window.start.terms)), Type(type.dtype, (size,))
                    mask = [] if window.members[-1] else [np.array(list(map(bool, window.members)))]
                    addresses = ([base, at + window.start.constant, *mask] for at in offsets)
                    vectors = _from_pieces([b.emit("read", at, [piece], unit=type.unit)[0] for at in addresses])
                for members, vector in zip(window.members, vectors, strict=True):
                    results.update(dict.fromkeys(members, vector))
        return [results[number] for number in range(len(results))]

    def places(self) -> list[Value]:
        """Of each cluster. One whose lanes all lie in the blocks of a neighbouring cluster does not look them up."""
        b, places, found = self.b, list[Value](), dict[tuple[int, ...], tuple[list[Value], Value]]()
        if not self.type.sparse:
            return [transfer.offsets(b.value(True), activate=False) for transfer, _ in self.clusters]
        tree, across = (
            Tree(b, self.transfer.field),
            next(d.axis for d in self.type.block.digits if d.axis < self.type.ndim),
        )

        def look_up(entries: Sequence[Value]) -> list[Value]:
            return [ops.broadcast(tree.find(entries, fixed=self.transfer.fixed), self.transfer.mask.shape)]

        for shift, (transfer, _) in zip(self.shifts, self.clusters, strict=True):
            *entries, offset = scattered(b, transfer.field, transfer.positions)
            find = partial(look_up, entries)
            # Along the fastest axis, some lane nearly always leaves its block.
            axes = [axis for axis, steps in enumerate(shift) if steps and axis != across]
            if near := found.get(tuple(steps - (axis in axes[:1]) for axis, steps in enumerate(shift))):
                is_same = b.all(reduce(ops.and_, map(ops.eq, entries, near[0])))
                (slot,) = b.when(is_same, partial(list, near[1:]), find)
            else:
                (slot,) = find()
            found[shift] = entries, slot
            places.append(transfer.narrowed(offset + slot * (self.type.block.size or 0)))
        return places

    def scatter(self, reducer: str, values: Sequence[Value], *, active: bool) -> None:
        """A lane does all its updates before the next starts, so their order is the same in every layout."""
        b, unit, combine, mask = self.b, self.type.unit, ops.PRIMITIVES[reducer], self.transfer.mask
        # A branch for each lane would often be mispredicted. So idle lanes add nothing to the cells of a busy one.
        is_padded = b.facts.number(mask) != 1 and sum(len(windows) for _, windows in self.clusters) <= _FEW_WINDOWS
        if is_padded:
            values = [ops.select(mask, value, ops.identity(reducer, self.type.dtype)) for value in values]
        rows = []
        for transfer, windows in self.clusters:
            places = transfer.offsets(b.value(True) if active else mask, activate=not active)
            if is_padded:
                lowest = 0 if self.type.sparse else np.iinfo(places.dtype).min
                places = ops.select(mask, places, _highest(ops.select(mask, places, lowest)))
            offsets = _each_lane(transfer, places)
            for window in windows:
                vectors = [reduce(combine, (values[member] for member in members)) for members in window.members]
                rows.append(
                    (_base(transfer, Form(window.start.terms)), offsets, window.start.constant, _to_pieces(b, vectors))
                )

        def update(lane: int) -> None:
            for base, offsets, start, pieces in rows:
                address, piece = (base, offsets[lane] + start), pieces[lane]
                (old,) = b.emit("read", address, [piece.type], unit=unit)
                b.emit("write", [*address, combine(old, piece)], unit=unit)

        for lane in range(self.transfer.lanes):
            b.when(mask[lane] | is_padded, partial(update, lane))


def _is_even(type: FieldType, axis: int) -> bool:
    digits = [digit for stage in (*type.hops, type.block) for digit in stage.digits if digit.axis == axis]
    return len(digits) == 1 and digits[0] in type.block.digits and not (type.swizzle and axis < type.ndim)


def _highest(lanes: Value) -> Value:
    while (count := lanes.shape[0]) > 2:
        lanes = ops.maximum(lanes[: (count + 1) // 2], lanes[count // 2 :])
    result: Value = ops.maximum(lanes[0], lanes[-1])
    return result


def _each_lane(transfer: Transfer, offsets: Value) -> list[Value]:
    # Widening without a sign is free.
    unsigned = ops.cast(offsets, to=f"u{offsets.dtype.itemsize}") if transfer.is_forward else offsets
    return [ops.cast(unsigned[lane], to=INT64) for lane in range(transfer.lanes)]


def _base(transfer: Transfer, distance: Form) -> Value:
    return transfer.b.compute(Form.of(transfer.data).plus(distance, transfer.type.unit))


def _windows(transfer: Transfer, shifts: Mapping[int, Sequence[int]], may_mask: bool) -> list[_Window]:
    b, field = transfer.b, transfer.field
    strides = {digit.axis: b.facts.scalar_form(stride_of(b, field, digit)) for digit in field.type.block.digits}
    members: dict[Form, list[int]] = {}
    for number, shift in shifts.items():
        distance = ZERO
        for axis, steps in enumerate(shift):
            distance = distance.plus(strides[axis], steps) if steps else distance
        members.setdefault(distance, []).append(number)
    longest = min(transfer.width, _PIECE_BYTES // field.type.dtype.itemsize, transfer.lanes & -transfer.lanes)
    windows = []
    for start in sorted(members, key=lambda distance: distance.constant):
        if start in members:
            length = next(k for k in range(1, longest + 1) if k == longest or start.shifted(k) not in members)
            length = 4 if may_mask and length == 3 < longest else 1 << length.bit_length() - 1
            windows.append(_Window(start, [members.pop(start.shifted(k), []) for k in range(length)]))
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
