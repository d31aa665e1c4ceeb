"""Which loops are short enough to unroll."""

from collections.abc import Container
from math import prod

from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, Const, For, Load, Parallel, Shuffle, Store

_LIST_STORE = 1024
"""The operations of a store to a list, which may have to extend it, lane by lane."""
_MOST_TRIPS = 32


def constant_ranges(loop: Op) -> list[range] | None:
    """The ranges of a `for` or a parallel loop, if they are constants."""
    rank = 1 if isinstance(loop, For) else len(loop.body.args)
    bounds = [bound.constant for bound in loop.operands[: 2 * rank]]
    if any(bound is None for bound in bounds):
        return None
    return [range(int(bounds[axis]), int(bounds[rank + axis])) for axis in range(rank)]


def is_tiny(loop: Parallel) -> bool:
    """Whether an inner parallel loop is better unrolled, leaving the lanes to the loop around it."""
    if (trips := _trips(loop)) is None or loop.sparse:
        return False
    return trips == 1 or (0 < trips <= _MOST_TRIPS and trips * _size(loop.body) <= 8192)


def is_worth_unrolling(trips: int, loop: Op) -> bool:
    """A constant counter turns neighbours into constant shifts, and indices into vectors into names."""
    body = loop.body
    if trips <= 16 and trips * _size(body) <= (4096 if trips <= 4 else 768):
        return True
    if trips > _MOST_TRIPS:
        return False
    folded = _folded(body)
    choices = sum(prod(op.results[0].shape) for op in folded if op.name == "select")
    has_table = any(isinstance(op, Load) and op.results[0].dtype.kind == "i" for op in folded)
    return (choices >= trips - 1 or has_table) and trips * _size(body, folded) <= 4096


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


def _trips(loop: Op) -> int | None:
    ranges = constant_ranges(loop)
    return None if ranges is None else prod(max(axis.stop - axis.start, 0) for axis in ranges)


def _size(region: Region, without: Container[Op] = ()) -> int:
    """About how many operations a region comes to."""
    total = 0
    for op in region.ops:
        if op.regions:
            trips = _trips(op) if isinstance(op, (For, Parallel)) else None
            total += sum(_size(inner, without) for inner in op.regions) * (
                trips if trips and trips <= _MOST_TRIPS else 1
            )
        elif isinstance(op, Store) and op.buffer.type.gate().test == "length":
            total += _LIST_STORE
        elif not isinstance(op, (Const, Shuffle)) and op not in without:
            total += prod((op.mask if isinstance(op, Access) else op.operands[0]).shape) if op.operands else 1
    return total
