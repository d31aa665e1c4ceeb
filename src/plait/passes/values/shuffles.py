"""Spell shuffles in the steps that a machine is quick at.

A shuffle that transposes n registers becomes log n stages of two-source shuffles. Each is planned alone, but its
stages depend only on which elements they hold, so the rows of one transpose share them. A vector that is read only for
its lanes to be broadcast is read lane by lane, since a load broadcasts for free.

Assumes lowered IR, and no folder may follow it: that would merge the stages again.
"""

from collections.abc import Sequence
from functools import cache
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.ir import Function, Op, Region, Type, Value
from plait.ir.machine import Read
from plait.ir.operations import Shuffle
from plait.ops import Vector
from plait.passes.core.peephole import Peephole

_SEGMENT = 16
"""Shuffles that stay inside so many bytes of a register are the quick ones."""

Bits = tuple[int, ...]
"""For each bit of a lane's number, the bit that it stands for in an element's position among the sources."""


def stage_shuffles(function: Function) -> Function:
    return _Stager(_only_broadcast(function.body)).run(function)


def _is_wide(op: Op) -> TypeGuard[Shuffle]:
    """Whether this is a shuffle of more than two vectors of one length."""
    if not isinstance(op, Shuffle) or len(op.operands) <= 2:
        return False
    shapes = {operand.shape for operand in op.operands}
    return len(shapes) == 1 and shapes != {()}


def _only_broadcast(body: Region) -> set[Read]:
    """The unmasked reads whose every use takes a single lane."""
    inner = list(body.walk())
    vectors = {op.results[0]: op for op in inner if isinstance(op, Read) and op.mask is None and op.results[0].shape}
    needed = list(body.results)
    for op in inner:
        if not vectors.keys().isdisjoint(op.operands) and not (isinstance(op, Shuffle) and len({*op.picks.flat}) == 1):
            needed += op.operands
        for region in op.regions:
            needed += region.results
    return {vectors[vector] for vector in vectors.keys() - needed}


class _Stager(Peephole):
    def __init__(self, broadcast: set[Read]) -> None:
        super().__init__()
        self.broadcast = broadcast

    def wants(self, op: Op) -> bool:
        return op in self.broadcast or _is_wide(op)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Read) and op in self.broadcast:
            return [self.by_lane(op, *operands)]
        if _is_wide(op) and op.results[0].shape:
            picks, width = op.picks, operands[0].shape[0]
            parts = [_select(operands, picks[start : start + width]) for start in range(0, len(picks), width)]
            orders = [_bits_of(sources, part) for sources, part in parts]
            if all(orders):
                rows = [self.transposed(*part, order or ()) for part, order in zip(parts, orders, strict=True)]
                return [rows[0] if len(rows) == 1 else self.shuffle(rows, np.arange(len(picks)))]
        return self.copy(op, operands)

    def by_lane(self, read: Read, base: Value, offset: Value) -> Vector:
        dtype, (lanes,) = read.results[0].type
        offsets = (offset + lane * (dtype.itemsize // read.unit) for lane in range(lanes))
        return ops.stack([self.b.emit("read", [base, at], [Type(dtype)], **read.attrs)[0] for at in offsets])

    def shuffle(self, sources: Sequence[Value], picks: NDArray[np.intp]) -> Value:
        return self.b.pure("shuffle", tuple(sources), Type(sources[0].dtype, picks.shape), picks=picks)

    def transposed(self, sources: Sequence[Value], picks: NDArray[np.intp], order: Bits) -> Value:
        dtype, (width,) = sources[0].type
        stages = _stages(order, (_SEGMENT // dtype.itemsize).bit_length() - 1)

        def positions(stage: int, member: int) -> list[int]:
            """Of the elements in the vector of a stage that holds `member`."""
            first = member & ~sum(1 << bit for bit in stages[stage])
            return [first + _spread(lane, stages[stage]) for lane in range(width)]

        def vector(stage: int, member: int) -> Value:
            if stage == 0:
                return sources[member // width]
            wanted = positions(stage, member)
            (entering,) = set(stages[stage]).difference(stages[stage - 1])
            members = wanted[0], wanted[0] | 1 << entering
            held = [position for other in members for position in positions(stage - 1, other)]
            return self.shuffle([vector(stage - 1, other) for other in members], np.array([*map(held.index, wanted)]))

        last, first = len(stages) - 1, int(picks[0])
        whole, start = vector(last, first), positions(last, first).index(first)
        return whole if len(picks) == width else self.shuffle([whole], start + np.arange(len(picks)))


def _select(sources: Sequence[Value], picks: NDArray[np.intp]) -> tuple[list[Value], NDArray[np.intp]]:
    """The same picks from only the sources that they use, in the order of first use."""
    owners, lanes = np.divmod(picks, sources[0].shape[0])
    used = list(dict.fromkeys(owners.tolist()))
    return [sources[k] for k in used], np.array([*map(used.index, owners)]) * sources[0].shape[0] + lanes


def _bits_of(sources: Sequence[Value], picks: NDArray[np.intp]) -> Bits | None:
    """The order of a whole vector of which the picks are an aligned part, if they only permute bits."""
    (width,), first = sources[0].shape, int(picks[0])
    if width.bit_count() != 1 or len(picks).bit_count() != 1:
        return None
    steps = [int(picks[1 << k]) - first for k in range(len(picks).bit_length() - 1)]
    order = tuple(step.bit_length() - 1 for step in steps)
    if any(step <= 0 or step & first for step in steps) or len(set(order)) < len(order):
        return None
    if picks.tolist() != [first + _spread(lane, order) for lane in range(len(picks))] or len(sources) < 2:
        return None
    spare = [bit for bit in range(width.bit_length() - 1) if bit not in order]
    return (*order, *spare[len(spare) - (width // len(picks)).bit_length() + 1 :])


@cache
def _spread(lane: int, bits: Bits) -> int:
    return sum((lane >> place & 1) << bit for place, bit in enumerate(bits))


def _stages(order: Bits, segment: int) -> list[Bits]:
    """From the sources' order to the given one. In each step one bit of the source's number enters, and one leaves.

    Inside the `segment` lowest bits that is an interleave, and above them an exchange of whole segments.
    """
    stages = [tuple(range(len(order)))]
    for entering in [bit for bit in order if bit >= len(order)][:-1]:
        lanes, place = list(stages[-1]), order.index(entering)
        near = lanes[:segment] if place < segment else lanes[place : place + 1]
        lanes.remove([bit for bit in lanes + near if bit not in order][-1])
        lanes.insert(place, entering)
        stages.append(tuple(lanes))
    return [*stages, order]
