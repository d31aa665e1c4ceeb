"""Choose what a loop that moves tiles should prefetch: the tiles that the loop around it comes to next.

Such a loop takes a few bytes from each of many rows, a pattern that hardware does not foresee.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from math import prod

from plait.ir import FieldParam, Op, Region, Value
from plait.ir.machine import Planned
from plait.ir.operations import Access, For, Loop, Parallel, Store, While
from plait.ir.plan import Plan
from plait.ops import Shape
from plait.passes.memory.overlap import is_strided
from plait.storage import SHORT
from plait.storage.fieldtype import CACHE_LINE

Counters = Sequence[tuple[Value, int]]
"""The indices of the loops around, the fastest last, each with what one iteration adds to it."""

_LOOPS = (Loop, Parallel)
_BYTES_AHEAD, _ROWS_AHEAD = 2 * CACHE_LINE, 16
"""Along the rows of a field, and across them."""


def tiles_ahead(region: Region, around: Counters = (), *, is_nested: bool = False) -> Iterator[tuple[Op, Shape]]:
    """Accesses in planned loops, each with the shift of its index at which to prefetch."""
    for op in region.ops:
        counters = [*around, *_counters(op)]
        bodies = op.regions[1:2] if isinstance(op, Parallel) and len(op.regions) > 1 else op.regions
        for body in bodies:
            if not isinstance(op, _LOOPS) or body.find(*_LOOPS):
                yield from tiles_ahead(body, counters, is_nested=is_nested or isinstance(op, Parallel))
            elif not isinstance(op, While) and not op.results and len(counters) > 1:
                # What an inner loop writes is likely to be a buffer, which is in the cache.
                for access in _tile_accesses(op, body, ("load",) if is_nested else ("load", "store")):
                    own = dict(zip(op.body.args, body.args, strict=True))
                    counter, step = counters[-2]
                    if shift := _shift(access, own.get(counter, counter), step):
                        yield access, shift


def only_moves_tiles(body: Region) -> bool:
    """Whether a loop's body is straight and stores many vectors, with no products to hide a wait behind."""
    stores = [op for op in body.ops if isinstance(op, Store) and op.value.shape]
    return len(stores) >= SHORT and not body.results and not any(op.regions or op.name == "fma" for op in body.ops)


def _counters(op: Op) -> Counters:
    if not isinstance(op, Planned):
        return [(op.body.args[0], 1)] if isinstance(op, For) else []
    plan: Plan = op.plan
    axes = [*(step.axis for step in plan.rolled), *plan.order]
    return [(op.body.args[axis], plan.group[axis]) for axis in reversed(axes)]


def _tile_accesses(loop: Op, body: Region, names: Sequence[str]) -> list[Access]:
    """Those to strided fields of which an iteration touches many rows."""
    accesses = [op for op in body.ops if isinstance(op, Access) and op.name in names and is_strided(op.buffer)]
    accesses = [op for op in accesses if isinstance(op.buffer, FieldParam)]
    if isinstance(loop, Planned) and (plan := loop.plan).lanes:
        is_tile = len(plan.lanes) > 1 and min(step.size for step in plan.lanes) > SHORT and not loop.sparse
        return accesses if is_tile else []
    rows = Counter((op.name, op.buffer) for op in accesses if prod(op.mask.shape) > 1)
    return [op for op in accesses if rows[op.name, op.buffer] >= SHORT] if only_moves_tiles(body) else []


def _shift(access: Access, counter: Value, step: int) -> Shape | None:
    """How far the index moves in enough iterations to hide the wait for memory, if it moves along one axis."""

    @cache
    def slope(value: Value) -> int:
        """What a value gains with the counter. This is for a hint, so a clamp is ignored."""
        if value.op is None or value.dtype.kind != "i":
            return int(value is counter)
        operands = value.op.operands
        match value.op.name:
            case "add":
                return slope(operands[0]) + slope(operands[1])
            case "sub":
                return slope(operands[0]) - slope(operands[1])
            case "mul":
                pairs = operands, operands[::-1]
                return sum(slope(x) * int(y.constant.flat[0]) for x, y in pairs if y.constant is not None)
            case "minimum" | "maximum" | "assume" | "shuffle":
                return max(map(slope, operands), key=abs)
        return 0

    type = access.buffer.type
    moves = [slope(index) * step for index in access.index]
    axes = [axis for axis, move in enumerate(moves) if move]
    if len(axes) != 1 or abs(moves[axes[0]]) > _BYTES_AHEAD:
        return None
    least = _BYTES_AHEAD // type.dtype.itemsize if axes[0] == type.block.digits[0].axis else _ROWS_AHEAD
    return tuple(move * -(-least // abs(moves[axes[0]])) for move in moves)
