"""Broadcast a loaded number just before its first use, so that fewer registers are live at once.

Unrolling an outer product makes all its broadcasts first. LLVM keeps that order, and spills the sums to make room.

Assumes lowered accesses. Works in place, and changes only the order of operations.
"""

from plait.ir import Function, Op, Region, Value
from plait.ir.operations import Shuffle


def sink_broadcasts(function: Function) -> Function:
    for region in function.body.all_regions():
        _sink(region)
    return function


def _sink(region: Region) -> None:
    """A broadcast passes only pure operations and reads, so that its load can still be folded into it."""
    loaded, waiting, ops = set[Value](), dict[Value, Op](), list[Op]()
    for op in region.ops:
        if op.regions or not (op.is_pure or op.reads):
            ops += waiting.values()
            waiting.clear()
        elif isinstance(op, Shuffle) and loaded.issuperset(op.operands) and len(op.operands) == 1:
            waiting[op.results[0]] = op
            continue
        elif waiting:
            ops += (waiting.pop(operand) for operand in op.operands if operand in waiting)
        if op.reads:
            loaded.update(result for result in op.results if not result.shape)
        ops.append(op)
    region.ops = [*ops, *waiting.values()]
