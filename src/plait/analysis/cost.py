"""What a region costs: its size, which bounds how often a pass may copy it, and its work, which decides the tasks.

The unit is one operation. A composite weighs as much as its definition. A constant is free, and so is an access to a
tree's masks or a store for a gradient, so that a choice which follows from a cost is the same with and without these.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from math import prod

from plait import ops
from plait.ir import Builder, Op, Region, Value
from plait.ir.composites import definition
from plait.ir.machine import Call, Part, Planned
from plait.ir.operations import Access, Composite, Const, For, If, Loop, Parallel, Shuffle, Store
from plait.ops import Vector

MOST_UNROLLED = 32
"""No loop of more iterations is unrolled."""
UNKNOWN_TRIPS = 256
"""The guess for a loop whose length is not known before the region runs."""

_LIST_STORE = 1024
"""The operations of a store to a list, which may have to extend it, lane by lane."""
_MUCH = 2**30
"""Estimates stop here, so that their products cannot overflow."""


def expanded(region: Region) -> Iterator[Op]:
    """The operations that count, at any depth: each composite is replaced by those of its definition."""
    for op in region.walk():
        if isinstance(op, Composite):
            yield from expanded(definition(op))
        elif not isinstance(op, Const):
            yield op


def size(region: Region) -> int:
    return sum(map(_counts, expanded(region)))


def _counts(op: Op) -> bool:
    if isinstance(op, Store) and op.is_saving:
        return False
    return not (isinstance(op, (Const, Composite)) or (isinstance(op, Access) and isinstance(op.buffer.op, Part)))


def unrolled_size(region: Region, without: Container[Op] = ()) -> int:
    """The size of a region of n-D values once these are cut into elements, and its short loops are unrolled."""
    total = 0
    for op in region.ops:
        if op.regions:
            trips = constant_trips(op) if isinstance(op, (For, Parallel)) else None
            total += sum(unrolled_size(inner, without) for inner in op.regions) * (
                trips if trips and trips <= MOST_UNROLLED else 1
            )
        elif isinstance(op, Composite) and op not in without:
            total += size(definition(op)) * prod(op.results[0].shape)
        elif isinstance(op, Store) and op.buffer.type.gate().test == "length":
            total += _LIST_STORE
        elif not isinstance(op, (Const, Shuffle)) and op not in without:
            total += prod((op.mask if isinstance(op, Access) else op.operands[0]).shape) if op.operands else 1
    return total


def constant_ranges(loop: Op, first: int = 0) -> list[range] | None:
    """The ranges of a `for`, or of a parallel loop's axes from the `first` on, if they are constants."""
    rank = 1 if isinstance(loop, For) else len(loop.body.args)
    ends = [(loop.operands[axis].constant, loop.operands[rank + axis].constant) for axis in range(first, rank)]
    if any(start is None or stop is None for start, stop in ends):
        return None
    return [range(int(start), int(stop)) for start, stop in ends]


def constant_trips(loop: Op) -> int | None:
    ranges = constant_ranges(loop)
    return None if ranges is None else prod(max(axis.stop - axis.start, 0) for axis in ranges)


def work(b: Builder, region: Region, new: Mapping[Value, Value]) -> Value:
    """Emit an estimate of the operations that one run of a region executes. `new` has the values known before it."""
    total = b.value(sum(map(_counts, region.ops)))
    for op in region.ops:
        if isinstance(op, Composite):
            total += work(b, definition(op), {})
        elif isinstance(op, If):
            total += ops.maximum(*(work(b, branch, new) for branch in op.regions))
        elif isinstance(op, Call):
            total += op.work
        elif isinstance(op, (Loop, Parallel)):
            total += ops.minimum(_run_time_trips(b, op, new) * work(b, op.body, new), _MUCH)
        elif op.regions:
            total += work(b, op.body, new)
    result: Value = ops.minimum(total, _MUCH)
    return result


def _run_time_trips(b: Builder, loop: Op, new: Mapping[Value, Value]) -> Value:
    rank = {"for": 1, "while": 0}.get(loop.name, len(loop.body.args))
    bounds = loop.operands[: 2 * rank]
    if isinstance(loop, Planned) and loop.trips is not None:
        return b.value(-(-loop.trips // loop.plan.width))
    if not rank or any(bound not in new for bound in bounds):
        return b.value(UNKNOWN_TRIPS)
    return saturated_product(
        b, [new[stop] - new[start] for start, stop in zip(bounds[:rank], bounds[rank:], strict=True)]
    )


def saturated_product(b: Builder, factors: Sequence[Vector], most: int = _MUCH) -> Value:
    """The product, or `most` if that is less. A negative factor counts as 0."""
    total = b.value(1)
    for factor in factors:
        factor = ops.minimum(ops.maximum(factor, 0), most)
        is_safe = (total < 2**31) & (factor < 2**31) | (ops.minimum(total, factor) < 2**62 // most)
        if most > 2**46:  # or else what is not safe is more than `most`
            is_safe |= ops.clz(total) + ops.clz(factor) > 64
        total = ops.minimum(ops.select(is_safe, total * factor, most), most)
    return total
