"""Copy IR, and change it in place. The forward sweep is the program itself, to which this adds what it must save."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.ir import Buffer, Builder, Function, Op, Region, Type, Value, types_of
from plait.ir.operations import Access, If, Loop, Parallel, Stash, Unstash
from plait.ops import Vector
from plait.passes.core.prune import Test, live_operations
from plait.storage import FieldType


class Copier:
    def __init__(self, b: Builder, given: Mapping[Value, Value] = {}) -> None:
        self.b, self.values, self.ops = b, dict(given), dict[Op, Op]()

    def region(self, old: Region) -> Region:
        new = self.b.region(*types_of(old.args))
        self.values.update(zip(old.args, new.args, strict=True))
        new.ops = [self.op(op) for op in old.ops]
        new.results = self.renamed(old.results)
        return new

    def op(self, old: Op) -> Op:
        new = self.ops[old] = old.on(self.renamed(old.operands))
        new.regions = tuple(map(self.region, old.regions))
        new.results = new.define(self.b, types_of(old.results))
        self.values.update(zip(old.results, new.results, strict=True))
        return new

    def renamed(self, olds: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self.values.get(old, old) for old in olds])


def substitute(region: Region, new: Mapping[Value, Value]) -> None:
    for each in region.all_regions() if new else ():
        each.results = tuple([new.get(value, value) for value in each.results])
        for op in each.ops:
            op.operands = tuple([new.get(value, value) for value in op.operands])


def used_values(region: Region) -> dict[Value, None]:
    """At any depth, in order."""
    every = region.all_regions()
    used = dict.fromkeys(value for each in every for op in each.ops for value in op.operands)
    return used | dict.fromkeys(value for each in every for value in each.results)


def outer_values(region: Region) -> list[Value]:
    """What it uses from outside, constants and fields too."""
    own = region.own_values()
    return [value for value in used_values(region) if value not in own]


def inputs_of(op: Op) -> Sequence[Value]:
    """Its operands, and what its regions use from outside."""
    return outer_values(Region((), [op])) if op.regions else op.operands


def homes_in(region: Region) -> dict[Op, tuple[Region, Op | None]]:
    """For each operation, the region that holds it, and the operation which that belongs to."""
    homes: dict[Op, tuple[Region, Op | None]] = dict.fromkeys(region.ops, (region, None))
    for op in region.walk():
        for inner in op.regions:
            homes |= dict.fromkeys(inner.ops, (inner, op))
    return homes


def in_inner_loops(region: Region) -> set[Op]:
    return {op for loop in region.walk() if isinstance(loop, Loop | Parallel) for op in loop.body.walk()}


def placeholder(b: Builder, type: Type | FieldType) -> Value:
    """A value that is to be substituted, or to become an argument or a result."""
    return b.region(type).args[0]


def zeros(type: Type) -> Vector:
    """Negative ones, whose addition folds away."""
    return np.full(type.shape, ops.identity("add", type.dtype), type.dtype)


@contextmanager
def inserting(b: Builder, region: Region, position: int, replaced: int = 0) -> Iterator[Region]:
    with b.inside(Region(())) as added:
        yield added
    region.ops[position : position + replaced] = added.ops


def add_result(b: Builder, op: Op, type: Type | FieldType) -> Value:
    (result,) = op.define(b, [type])
    op.results += (result,)
    return result


def add_state(b: Builder, loop: Loop, start: Value) -> tuple[Value, Value]:
    """One more slot: the body's argument, and the loop's result. The caller adds the body's result."""
    loop.operands += (start,)
    loop.body.args += (carried := placeholder(b, start.type),)
    return carried, add_result(b, loop, start.type)


def add_reduction(b: Builder, loop: Parallel, reducer: str, term: Value) -> Value:
    loop.body.results += (term,)
    loop.set_attributes({**loop.attrs, "reducers": (*loop.reducers, reducer)})
    return add_result(b, loop, term.type)


def export(b: Builder, branch: If, side: Region, value: Value) -> Value:
    """Make a value of one side a result. The other side gives zeros, or an empty array."""
    for region in branch.regions:
        with b.inside(region):
            if region is side:
                given = value
            elif isinstance(value, Buffer):
                (given,) = b.emit("allocate", [0] * len(value.type.open_words), [value.type], label="nothing")
            else:
                given = b.value(np.zeros(value.shape, value.dtype))
        region.results += (given,)
    return add_result(b, branch, value.type)


def aliases_in(region: Region) -> Aliases:
    """Each array from outside counts as an origin."""
    return Aliases(Function("region", (), region))


def needed_in(
    region: Region, is_wanted: Test = lambda op: False, memory_of: Callable[[Buffer], Hashable] = lambda buffer: buffer
) -> Test:
    """For `prune`: what is wanted, and the writes to memory that is read for that or for the results."""
    aliases, read = aliases_in(region), set[Hashable]()
    places = {op: {*map(memory_of, aliases.origins(op.buffer))} for op in region.find(Access)}

    def is_needed(op: Op) -> bool:
        if isinstance(op, Access):
            return op.writes and (is_wanted(op) or not read.isdisjoint(places[op]))
        return isinstance(op, Stash | Unstash) or is_wanted(op)

    given = [*region.results, *(op.array for op in region.find(Stash))]
    read.update(memory_of(origin) for each in given if isinstance(each, Buffer) for origin in aliases.origins(each))
    while True:
        live = live_operations(region, is_needed)
        if (more := {place for op in places if op.results and op in live for place in places[op]}) <= read:
            return is_needed
        read |= more


def drop_checks(accesses: Iterable[Access]) -> None:
    """For accesses that have been made before, and so cannot fail."""
    for op in accesses:
        if (proved := known_inside(op)) != op.proved:
            op.set_attributes({**op.attrs, "proved": proved})


def serialise(b: Builder, loop: Parallel, *, backwards: bool = False) -> Sequence[Value]:
    """Emit a dense loop as `for` loops. This takes its body."""

    def level(at: Sequence[Value], totals: Sequence[Vector]) -> Sequence[Value]:
        if len(at) == loop.rank:
            terms = splice(b, loop.body, at)
            return [ops.PRIMITIVES[name](*pair) for name, *pair in zip(loop.reducers, totals, terms, strict=True)]
        start, stop = loop.starts[len(at)], loop.stops[len(at)]
        return b.count(start, stop, totals, lambda k, *own: level([*at, start + stop - 1 - k if backwards else k], own))

    pairs = zip(loop.reducers, loop.results, strict=True)
    return level([], [np.full(total.shape, ops.identity(name, total.dtype), total.dtype) for name, total in pairs])


def splice(b: Builder, region: Region, args: Sequence[Vector]) -> Sequence[Value]:
    """Move the operations of a region here, and give its results."""
    substitute(region, dict(zip(region.args, b.values(args), strict=True)))
    for op in region.ops:
        b.append(op)
    return region.results


def known_inside(access: Access) -> frozenset[int]:
    """The axes on which it was in bounds, given that it has not failed."""
    if not holds_everywhere(access.mask):
        return access.proved
    return access.proved.union(axis for axis in range(access.buffer.type.rank) if access.rule(axis) == "error")


def holds_everywhere(mask: Vector) -> bool:
    known = mask.constant if isinstance(mask, Value) else mask
    return known is not None and bool(np.all(known))
