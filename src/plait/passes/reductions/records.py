"""What a loop must log so that its scatters can be done later, and which of them may then run at the same time.

Scatters at constant distances from each other make one record. It holds the few values that they are computed from:
15 words for the 108 updates of a particle in 3-D. Its bucket follows from the tile that its lowest corner lies in.
A record may reach into the next tile, so tiles have colours, and only buckets of one colour are replayed at once.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.analysis.affine import split_constant
from plait.analysis.cuts import Cut, smallest_cut
from plait.ir import Buffer, Op, Value
from plait.ir.operations import Composite, Scatter
from plait.ops import INT32, UINT32, UINT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of
from plait.passes.reductions.scattering import Scattering, fields_of, is_shared

BUCKETS = 64
"""Of one colour."""

_FARTHEST = 2**10
_SIDES = {0: (), 1: (1024,), 2: (4, 64)}
_COLUMN = (4, 4)
"""A tile's sides along the first axes, by how many axes vary, and if more do."""
_MIXERS = (0xC13FA9A9, 0x91E10DA5)
"""Their multiples spread the tiles of any box evenly over the buckets."""


class _Axis(NamedTuple):
    """One along which a group's targets are cut into tiles."""

    number: int
    to_corner: int
    """From the coordinate of the group's first scatter."""
    span: int
    side: int


@lightclass(eq=False)
class Group:
    """The scatters of one record, in the order of the program."""

    scatters: Sequence[Scatter]
    cut: Cut
    axes: Sequence[_Axis]

    @property
    def colours(self) -> int:
        return 1 << sum(axis.span > 0 for axis in self.axes)

    @property
    def has_seam(self) -> bool:
        """Whether records may wrap around. Those that do get one more bucket, which is replayed alone."""
        return self.colours > 1 and self.scatters[0].buffer.type.boundary == "wrap"

    @property
    def is_checked_early(self) -> bool:
        """Whether its indices are checked when it is logged. Scatters on different lines can then share a log."""
        return self.colours == 1 and self.scatters[0].buffer.type.boundary != "wrap"

    @property
    def buckets(self) -> int:
        return self.colours * BUCKETS + self.has_seam

    def bucket(self, b: Folder, index: Sequence[Value]) -> Vector:
        """From the index of the first scatter. Only its low bits count, so it may be outside, or have overflowed."""
        field = self.scatters[0].buffer
        mixed, colour, is_whole = b.value(np.uint32(0)), b.value(np.uint32(0)), b.value(True)
        for axis, mixer in zip(self.axes, _MIXERS, strict=False):
            corner = index[axis.number] + axis.to_corner
            if field.type.boundary == "wrap" and axis.number < field.type.ndim:
                origin, extent = bounds_of(b, field)[axis.number]
                is_near = (corner > -(2**30)) & (corner < 2**30)
                corner = _wrapped(b, corner, origin, extent)
                is_whole &= (is_near & (corner < extent - axis.span)) | (axis.span == 0)
            tile = ops.cast(corner, to=np.uint32) >> (axis.side.bit_length() - 1)
            if axis.span:
                tile, colour = tile >> 1, colour * 2 + (tile & 1)
            mixed += tile * mixer
        bucket = colour * BUCKETS + (mixed >> (33 - BUCKETS.bit_length()))
        return ops.select(is_whole, bucket, self.buckets - 1) if self.has_seam else bucket

    def signature(self) -> Hashable:
        """Groups with the same one differ only in what their records hold, and can share a log."""
        numbers: dict[Value, Hashable] = {value: (number, value.dtype) for number, value in enumerate(self.cut.values)}
        steps = []
        for op in (*self.cut.ops, *self.scatters):
            site = None if self.is_checked_early else op.site
            details = (op.buffer, site) if isinstance(op, Scatter) else (op.results[0].dtype,)
            steps.append((op.name, *details, *(numbers.get(operand, operand) for operand in op.operands)))
            numbers.update((result, len(numbers)) for result in op.results)
        return *self.axes, *steps


def groups_of(loop: Scattering) -> list[Group]:
    """The loop's scatters must be 0-D."""
    split = partial(split_constant, most=_FARTHEST, casts=(INT32, UINT32, UINT64))  # only the low 32 bits count
    found: dict[Hashable, dict[Scatter, dict[int, int]]] = {}
    for region in loop.body.all_regions():
        for op in filter(is_shared, region.ops):
            parts = {axis: split(at) for axis, at in enumerate(op.index) if at.constant is None}
            key = region, _period(op.buffer), *((axis, base) for axis, (base, _) in parts.items())
            found.setdefault(key, {})[op] = {axis: shift for axis, (_, shift) in parts.items()}
    return [_group(shifts, lambda value: value not in loop.own) for shifts in found.values()]


def keep_order(kinds: Sequence[Sequence[Group]], scatters: Sequence[Scatter]) -> bool:
    """Whether logs give each cell of floats its updates one at a time, and in the order of the program.

    The groups of a kind share a log. Each record is written at its group's last scatter.
    """
    homes = {op: (kind, group) for kind, groups in enumerate(kinds) for group in groups for op in group.scatters}
    turns = {op: turn for turn, op in enumerate(scatters)}

    def is_row(field: Buffer, group: Group) -> bool:
        """Whether a group updates distinct elements, whose indices differ only where they are constants."""
        indices = [op.index for op in group.scatters if op.buffer is field]
        constant = field.type.ndim if field.type.boundary == "wrap" else 0
        bases = {tuple(at for at in index if at.constant is None) for index in indices}
        return group.colours == len(bases) == 1 and len({index[constant:] for index in indices}) == len(indices)

    def is_orderly(field: Buffer) -> bool:
        own = [homes[op] for op in scatters if op.buffer is field]
        ends = [turns[group.scatters[-1]] for _, group in own]
        return len({kind for kind, _ in own}) == 1 and ends == sorted(ends) and all(is_row(field, g) for _, g in {*own})

    return all(is_orderly(field) for field in fields_of(scatters) if ops.kind(field.type.dtype) == "f")


def _group(shifts: Mapping[Scatter, Mapping[int, int]], is_free: Callable[[Value], bool]) -> Group:
    """`shifts` has, for each scatter, what it adds to the common base on each axis that varies."""
    first, *_ = scatters = list(shifts)
    cut_at = partial(smallest_cut, [operand for op in scatters for operand in op.operands], is_free)
    late, early = cut_at(_is_trivial), cut_at(_is_pure)
    varying = sorted(shifts[first])
    axes = []
    for number, side in zip(varying, _SIDES.get(len(varying), _COLUMN), strict=False):
        along = [shift[number] for shift in shifts.values()]
        span = max(along) - min(along)
        axes.append(_Axis(number, min(along) - along[0], span, max(side, 1 << (span - 1).bit_length())))
    return Group(scatters, early if 2 * early.words < late.words else late, axes)


def _is_pure(op: Op) -> bool:
    """Whether the replay may compute an operation again. A composite costs more than the words that it would save."""
    is_scalar = not any(value.shape for value in (*op.operands, *op.results))
    return op.is_pure and is_scalar and not isinstance(op, Composite)


def _is_trivial(op: Op) -> bool:
    is_shift = op.name in ("add", "sub") and any(operand.constant is not None for operand in op.operands)
    return _is_pure(op) and (is_shift or op.name in ("cast", "neg"))


def _period(field: Buffer) -> Hashable:
    """Only fields that wrap alike can share tiles."""
    type = field.type
    bounds = type.origin[: type.ndim], type.extents[: type.ndim]
    return None if type.boundary != "wrap" else field if None in sum(bounds, ()) else bounds


def _wrapped(b: Folder, coordinate: Value, origin: Value, extent: Value) -> Value:
    """The position in a field that wraps. Division is slow, and seldom needed."""
    is_outside = (coordinate < origin) | (coordinate >= origin + extent)
    divisor = ops.maximum(extent, 1)

    def slowly() -> list[Value]:
        return [(coordinate % divisor - origin % divisor) % divisor]

    return b.when(is_outside, slowly, lambda: [coordinate - origin], likely=False)[0]
