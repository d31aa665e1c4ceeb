"""Which loops are short enough to unroll."""

from math import prod

from plait.analysis import cost
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Load, Parallel
from plait.passes.core.tuning import Cpu
from plait.storage import SHORT


def is_tiny(loop: Parallel) -> bool:
    """Whether an inner parallel loop is better unrolled, leaving the lanes to the loop around it."""
    if (trips := cost.constant_trips(loop)) is None or loop.sparse:
        return False
    return trips == 1 or (0 < trips <= cost.MOST_UNROLLED and trips * cost.unrolled_size(loop.body) <= 8192)


def has_tiny_rows(loop: Parallel) -> bool:
    """Whether a loop only reduces an array such as N x 3, so that each row is better reduced inside one lane."""
    if loop.rank < 2 or loop.sparse or not loop.results:
        return False
    (row,) = cost.constant_ranges(loop, loop.rank - 1) or [range(0)]
    is_light = cost.unrolled_size(loop.body) <= Cpu.small_body and not any(op.writes for op in loop.body.walk())
    return 0 < row.stop - row.start <= SHORT and is_light


def is_worth_unrolling(trips: int, loop: Op) -> bool:
    """A constant counter turns neighbours into constant shifts, and indices into vectors into names."""
    body = loop.body
    if trips <= 16 and trips * cost.unrolled_size(body) <= (4096 if trips <= 4 else 768):
        return True
    if trips > cost.MOST_UNROLLED:
        return False
    folded = _folded(body)
    choices = sum(prod(op.results[0].shape) for op in folded if op.name == "select")
    has_table = any(isinstance(op, Load) and op.results[0].dtype.kind == "i" for op in folded)
    return (choices >= trips - 1 or has_table) and trips * cost.unrolled_size(body, folded) <= 4096


def is_mostly_counting(trips: int, loop: Op) -> bool:
    """The same for serial code, where unrolling saves only the count and the branch, as in the bits of a checksum."""
    return all(op.is_pure for op in loop.body.ops) and trips * max(cost.unrolled_size(loop.body), 1) <= Cpu.small_body


def _folded(body: Region) -> set[Op]:
    """The operations that vanish once a loop's counter is known, or that the parallel loop around need not repeat.

    Each `v[k]` is a select for each element of `v`, and each `table[k]` a load that only the counter moves.
    """
    known, found = {body.args[0]}, set()

    def is_known(value: Value) -> bool:
        return value in known or value.constant is not None or isinstance(value, Buffer)

    for op in body.walk():
        is_counted = not known.isdisjoint(op.operands) and all(map(is_known, op.operands))
        if is_counted and (op.is_pure or isinstance(op, Load)):
            known.update(op.results)
            found.add(op)
        elif op.name == "select" and op.operands[0] in known:
            found.add(op)
    return found
