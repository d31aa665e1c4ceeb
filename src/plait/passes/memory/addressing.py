"""From positions in a field to places in memory, by the scheme of `plait.storage.fieldtype`.

Lanes at `uniform + constant vector` are taken one by one as linear forms, and those whose addresses differ by
constants make a `Run`. Contiguous, strided, tiled, swizzled and sparse accesses all come out of this one rule.
"""

from collections.abc import Hashable, Sequence
from functools import cache, partial, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.affine import ZERO, Form, Terms, wrap
from plait.ir import Buffer, Builder, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Word

_MOST_STRETCHES = 6
_MOST_BLOCKS = 8
"""Each block that the lanes lie in takes code of its own to find it, and much more to activate it."""

Shares = tuple[Form, ...]
"""What one axis adds to the entry of each hop, and then to the offset in the block."""


class Run(NamedTuple):
    """Lanes that lie at constant offsets from one address."""

    entries: Shares
    """The entry in the node of each hop."""
    base: Form
    lanes: list[int]
    offsets: list[int]


class Cover(NamedTuple):
    """Runs that hold every lane once. Of several covers, each lane belongs to the one whose `mask` has it."""

    runs: list[Run]
    mask: Value


class _Choice:
    """The shares of one axis for each lane, which hold where the mask does. Many accesses have it in common."""

    def __init__(self, shares: Sequence[Shares], mask: Vector = True) -> None:
        self.shares, self.mask = shares, mask
        numbers: dict[Hashable, int] = {}
        self.kinds = [numbers.setdefault((own[:-1], own[-1].terms), len(numbers)) for own in shares]
        """Lanes of one kind differ only in their `constants`."""
        self.constants = [own[-1].constant for own in shares]


def bounds_of(b: Builder, field: Buffer) -> list[tuple[Value, Value]]:
    """The origin and extent of every axis."""

    def get(name: str, axis: int, known: int | None) -> Value:
        return b.emit(name, [field.owner], [Type(INT64)], axis=axis)[0] if known is None else b.value(known)

    pairs = enumerate(zip(field.type.origin, field.type.extents, strict=True))
    return [(get("origin", axis, origin), get("extent", axis, extent)) for axis, (origin, extent) in pairs]


def stride_of(b: Builder, field: Buffer, digit: Digit) -> Value:
    return word(b, field, Word.STRIDE.of(digit.axis)) if digit.stride is None else b.value(digit.stride)


@cache
def _digits(type: FieldType, axis: int) -> list[tuple[int, Digit]]:
    """An axis's digits from the lowest up, each with the number of its stage."""
    stages = enumerate((*type.hops, type.block))
    found = [(number, digit) for number, stage in stages for digit in stage.digits if digit.axis == axis]
    return sorted(found, key=lambda pair: (pair[1].divisor, pair[1].size is None))


def covers(b: Folder, field: Buffer, positions: Sequence[Form], lanes: int) -> list[Cover] | None:
    """Where the lanes lie, or None if that takes too many runs to be worth it."""
    choices = [
        b.remember(("choices", field, axis, at, lanes), partial(_axis_choices, b, field, axis, at, lanes))
        for axis, at in enumerate(positions)
    ]
    if prod(map(len, choices)) > _MOST_STRETCHES:
        return None
    result = []
    for choice in product(*choices):
        runs = _runs(b, field.type, choice, lanes)
        if len({run.entries for run in runs}) > _MOST_BLOCKS:
            return None
        result.append(
            Cover(runs, reduce(ops.and_, (own.mask for own in choice if own.mask is not True), b.value(True)))
        )
    return result


def _runs(b: Folder, type: FieldType, axes: Sequence[_Choice], lanes: int) -> list[Run]:
    """Unless they are swizzled, lanes whose offsets' shares differ only by constants need be combined only once."""
    runs: dict[tuple[Shares, Terms], Run] = {}
    combined: dict[Hashable, tuple[Run, int]] = {}
    kinds = zip(range(lanes) if type.swizzle else [0] * lanes, *(axis.kinds for axis in axes), strict=True)
    constants = map(sum, zip([0] * lanes, *(axis.constants for axis in axes), strict=True))
    for lane, (kind, constant) in enumerate(zip(kinds, constants, strict=True)):
        if kind not in combined:
            *entries, offset = _combine(b, type, [axis.shares[lane] for axis in axes])
            key = tuple(entries), offset.terms
            combined[kind] = runs.setdefault(key, Run(key[0], Form(offset.terms), [], [])), offset.constant - constant
        run, rest = combined[kind]
        run.lanes.append(lane)
        run.offsets.append(wrap(constant + rest))
    return list(runs.values())


def _axis_choices(b: Folder, field: Buffer, axis: int, position: Form, lanes: int) -> list[_Choice]:
    """Each lane's shares. Where it is not known how the lanes fall into tiles, one masked choice for each tile."""
    if not position.steps:
        return [_Choice([_shares(b, field, axis, position)] * lanes)]
    exact = _Choice([_shares(b, field, axis, position.lane(lane)) for lane in range(lanes)])
    stage, lowest = _digits(field.type, axis)[0]
    if lowest.size is None or lowest.stride is None or stage < len(field.type.hops) or field.type.swizzle:
        return [exact]
    tiles = (position.span + lowest.size - 1) // lowest.size + 1
    if len(set(exact.kinds)) <= tiles:
        return [exact]
    first, phase = b.divide(position.lowest, lowest.size)
    steps = [step - min(position.steps) for step in position.steps]
    choices = []
    for tile in range(tiles):
        *entries, start = _shares(b, field, axis, first.shifted(tile).times(lowest.size))
        inside = phase.shifted(-tile * lowest.size)
        offset = start.plus(inside, lowest.stride)
        within = b.compute(inside) + np.array(steps)
        shares = [(*entries, offset.shifted(step * lowest.stride)) for step in steps]
        choices.append(_Choice(shares, (within >= 0) & (within < lowest.size)))
    return choices


def _shares(b: Folder, field: Buffer, axis: int, position: Form) -> Shares:
    def make() -> Shares:
        shares, rest = [ZERO] * (len(field.type.hops) + 1), position
        for stage, digit in _digits(field.type, axis):
            rest, value = (ZERO, rest) if digit.size is None else b.divide(rest, digit.size)
            shares[stage] = shares[stage].plus(_scale(b, value, stride_of(b, field, digit)))
        return tuple(shares)

    return b.remember(("shares", field, axis, position), make)


def _scale(b: Folder, form: Form, factor: Value) -> Form:
    """Multiply term by term, so that neighbours share the products."""
    if (number := b.facts.number(factor)) is not None:
        return form.times(number)
    total = Form.of(factor).times(form.constant)
    for atom, scale in sorted(form.terms, key=lambda term: b.place(term[0])):
        total = total.plus(Form.of(atom * factor), scale)
    return total


def _combine(b: Folder, type: FieldType, axes: Sequence[Shares]) -> list[Form]:
    def total(shares: Sequence[Shares], stage: int) -> Form:
        return reduce(Form.plus, (share[stage] for share in shares), ZERO)

    entries = [total(axes, hop) for hop in range(len(type.hops))]
    offset = total(axes[: type.ndim], -1).shifted(type.offset)
    if type.swizzle:
        # The lowest bits pass through, so lanes that differ only there stay together.
        kept = 1 << type.swizzle.base
        high, low = b.divide(offset, kept)
        moved = type.swizzle._apply(b.compute(high.times(kept)))
        offset = b.facts.scalar_form(moved // kept).times(kept).plus(low).times(type.pitch)
    return [*entries, offset.plus(total(axes[type.ndim :], -1))]


def scattered(b: Folder, field: Buffer, positions: Sequence[Value]) -> list[Value]:
    """The entry of each hop and the offset in the block, for lanes at any positions. Those outside give garbage."""
    type = field.type
    totals, within_cell = [b.value(0)] * (len(type.hops) + 1), b.value(0)
    for axis, (position, (_, extent)) in enumerate(zip(positions, bounds_of(b, field), strict=True)):
        last = max(b.facts.interval(extent).high - 1, 0)
        # Tables are read in every lane, so there a position must be in range and not just be taken to be.
        rest = ops.minimum(ops.maximum(position, 0), last) if type.sparse else b.assume(position, 0, last)
        for stage, digit in _digits(type, axis):
            rest, value = (rest, rest) if digit.size is None else (rest // digit.size, rest % digit.size)
            if axis < type.ndim:
                totals[stage] += value * stride_of(b, field, digit)
            else:
                within_cell += value * stride_of(b, field, digit)
    offset = totals[-1] + type.offset
    if type.swizzle:
        offset = type.swizzle._apply(offset) * type.pitch
    return [*totals[:-1], offset + within_cell]
