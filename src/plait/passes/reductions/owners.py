"""Which iterations of a loop can meet in a cell, as far as the form of their indices tells."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from plait.analysis.divergence import varying_values
from plait.ir import Buffer, Value
from plait.ir.machine import Planned
from plait.ir.operations import Scatter
from plait.passes.reductions.scattering import Scattering, is_shared

_LARGEST = 2**8
"""Of the constants in an index, and of how far apart iterations that meet may be."""

_SUMS = ("add", "sub", "neg", "assume")
_BOUNDS = ("floordiv", "mod", "shr", "and", "minimum", "maximum")
_SCALES = ("mul", "shl")


class _Index(NamedTuple):
    """`(factor * i + sum(sign * value for sign, value in fixed) + shift) // divisor`, for a loop's index `i`."""

    factor: int = 0
    fixed: tuple[tuple[int, Value], ...] = ()
    shift: int = 0
    divisor: int = 1

    def times(self, number: int) -> "_Index":
        return _Index(self.factor * number, tuple((sign * number, v) for sign, v in self.fixed), self.shift * number)

    def plus(self, other: "_Index") -> "_Index":
        return _Index(self.factor + other.factor, self.fixed + other.fixed, self.shift + other.shift)


def reach(loop: Scattering, axis: int) -> int | None:
    """How far apart along an axis two iterations that update one cell may be. None if that is unknown, or far."""
    reaches = []
    for target in loop.targets:
        shifts = ((indices[0], [index.shift for index in indices]) for indices in _along(loop, target, axis))
        own = ((max(ends) - min(ends) + first.divisor - 1) // abs(first.factor) for first, ends in shifts)
        reaches.append(min(own, default=_LARGEST))
    return max(reaches) if max(reaches) < _LARGEST else None


def meeting_axes(loop: Scattering) -> list[int] | None:
    """The axes along which the blocks of a sparse loop may update one cell, if only adjacent ones may."""
    if (field := loop.op.sparse) is None:
        return None

    def is_owner(target: Buffer, axis: int, side: int) -> bool:
        origin = field.type.origin[axis] or 0
        return side >= (field.type.extents[axis] or 0) or any(
            (first.factor, first.fixed, side % first.divisor) == (1, (), 0)
            and (origin + first.shift) % first.divisor == 0
            and all(index == first for index in others)
            for first, *others in _along(loop, target, axis)
        )

    axes = []
    for axis, side in enumerate(field.type.block_shape):
        if (distance := reach(loop, axis)) != 0 and not all(is_owner(target, axis, side) for target in loop.targets):
            if distance is None or distance > side:
                return None
            axes.append(axis)
    return axes


def irregular(loop: Planned) -> Iterator[Scatter]:
    """The shared scatters whose lanes, if they have any, go to cells that do not follow from the loop's index."""
    plan, body = loop.plan, loop.body
    varying = varying_values(body, [body.args[step.axis] for step in plan.lanes] or body.args)
    scattered = varying.difference(body.args)
    for op in body.walk():
        moving = [operand for operand in op.operands if operand in varying]
        is_small = any(each.constant is not None and np.all(abs(each.constant) <= _LARGEST) for each in op.operands)
        is_regular = op.name in _SUMS or (op.name in _BOUNDS and len(moving) == 1) or (op.name in _SCALES and is_small)
        if is_regular and scattered.isdisjoint(moving):
            scattered.difference_update(op.results)
    inner = [op for op in body.walk() if isinstance(op, Planned) and op.plan.lanes]
    elsewhere = {each for op in inner for each in op.body.walk()}
    yield from (op for op in body.walk() if is_shared(op) and op not in elsewhere and scattered & {*op.index})
    for op in inner:
        yield from irregular(op)


def is_far_flung(scatter: Scatter) -> bool:
    """False if its index is made of so few bits that the cells stay in a cache, however large the target."""
    sources = (at.op.operands[0] if at.op and at.op.name == "cast" else at for at in scatter.index)
    return sum(source.dtype.itemsize for source in sources if source.constant is None) > 2


def _along(loop: Scattering, target: Buffer, axis: int) -> Iterator[list[_Index]]:
    """The scatters' indices on each axis of a target where they follow the loop's, and differ only by constants."""
    rows = [scatter.index for scatter in loop.scatters if scatter.buffer is target]
    for coordinates in zip(*rows, strict=True) if target.type.boundary != "wrap" else ():
        parsed = [_parse(coordinate, loop.body.args[axis], loop.own) for coordinate in coordinates]
        indices = [index for index in parsed if index and 0 < abs(index.factor) <= _LARGEST]
        if len(indices) == len(parsed) and len({index._replace(shift=0) for index in indices}) == 1:
            yield indices


def _parse(value: Value, index: Value, changing: Container[Value], depth: int = 8) -> _Index | None:
    if value is index:
        return _Index(factor=1)
    if value.shape:
        return None
    if value.constant is not None and abs(int(value.constant)) <= 2**32:
        return _Index(shift=int(value.constant))
    if value not in changing:
        return _Index(fixed=((1, value),))
    if not depth or value.op is None or value.op.name not in ("add", "sub", "mul", "floordiv", "shl", "shr"):
        return None
    a, c = (_parse(operand, index, changing, depth - 1) for operand in value.op.operands)
    if a is None or c is None or c.divisor != 1:
        return None
    name, number = value.op.name, None if c.factor or c.fixed else c.shift
    if a.divisor != 1:
        return a._replace(shift=a.shift + number * a.divisor) if name == "add" and number is not None else None
    if name in ("add", "sub"):
        return a.plus(c.times(1 if name == "add" else -1))
    if name == "mul" and not (a.factor or a.fixed):
        return c.times(a.shift)
    if number is None or not 0 < number <= (8 if name in ("shl", "shr") else _LARGEST):
        return None
    number = 1 << number if name in ("shl", "shr") else number
    return a.times(number) if name in ("mul", "shl") else a._replace(divisor=number)
