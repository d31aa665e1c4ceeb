"""Outline the branches that a run may never take, so that they are compiled only when one does.

The branch becomes a `Version`, which the remaining passes do not see, and an `invoke` of it. Its test stays where it
is, so results do not depend on what has been compiled. Two kinds of branch are worth a call:

    a choice among parallel loops, such as the ways to scatter
    a large cold branch around accesses, such as the edge of a loop

Assumes either planned or expanded loops, and leaves the insides of parallel loops and of `lanes` as they are. Works in
place, as the operations only move.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plait.analysis.cost import constant_trips, size
from plait.analysis.ranges import Facts, LazyFacts, limits
from plait.ir import Buffer, Builder, FieldParam, Function, Region, Stage, Value, types_of
from plait.ir.machine import Derivation, Lanes, Launch, Version, WordOf
from plait.ir.operations import Access, Bound, Const, For, If, Loop, Parallel
from plait.ops import INT64
from plait.passes.core.prune import prune
from plait.passes.core.tuning import Cpu

_AFFINE = frozenset({"add", "sub", "neg", "mul", "shl", "shuffle"})


class _Branch(NamedTuple):
    region: Region
    is_cold: bool
    growing: frozenset[int] | None
    """That of the launch around it."""
    is_repeated: bool
    """Whether one task may run it many times."""


def outline_versions(function: Function, stage: Stage) -> Function:
    is_cold, growing = (function.is_cold, function.growing) if isinstance(function, Version) else (False, None)
    found = list(_branches(_Branch(function.body, is_cold, growing, is_repeated=growing is not None)))
    choices = [branch.region for branch, is_choice in found if is_choice]
    if len(choices) == 1 and size(choices[0]) < Cpu.outlined_alone:  # then it is more likely a test for an empty loop
        found = [(branch, is_choice) for branch, is_choice in found if not is_choice]
    if found:
        facts = LazyFacts(function.body)
        for (region, is_cold, growing, _), _ in found:
            version = outline(function, region, facts, stage=stage, is_cold=is_cold, growing=growing)
            outline_versions(version, stage)
        prune(function.body)
    return function


def outline_rare_loops(function: Function) -> Function:
    """Set aside the cold branches that have parallel loops, before any pass has worked on those."""

    def visit(region: Region) -> Iterator[Region]:
        for op in (op for op in region.ops if not isinstance(op, Parallel)):
            for inner in op.regions:
                yield from [inner] if isinstance(op, If) and inner is op.cold and inner.find(Parallel) else visit(inner)

    if found := list(visit(function.body)):
        facts = LazyFacts(function.body)
        for region in found:
            outline(function, region, facts, is_planned=False)
        prune(function.body)
    return function


def outline(function: Function, branch: Region, facts: Facts, **fields: Any) -> Version:
    """Move the operations of a branch into a version with these fields, and leave an `invoke` in their place."""
    closure = _Closure(branch, facts)
    version = Version(function.name, function.fields, closure.body, function.fastmath, **fields)
    branch.ops, b = [], Builder()
    with b.inside(branch):
        branch.results = b.emit("invoke", closure.inputs, types_of(branch.results), version=version)
    return version


def _branches(outer: _Branch) -> Iterator[tuple[_Branch, bool]]:
    """The outermost ones that are worth a call, each with whether it is a choice rather than a cold branch."""
    for op in outer.region.ops:
        for region in () if isinstance(op, (Parallel, Lanes)) else op.regions:
            inner = outer._replace(region=region)
            if isinstance(op, Launch):
                inner = inner._replace(growing=op.growing, is_repeated=False)
            elif isinstance(op, Loop):
                inner = inner._replace(is_repeated=True)
            elif isinstance(op, If) and region is op.cold:
                inner = inner._replace(is_cold=True)
                if _is_large(inner):
                    yield inner, False
                    continue
            elif isinstance(op, If) and op.likely is None and _has_parallel_loop(region):
                yield inner, True
                continue
            yield from _branches(inner)


def _has_parallel_loop(region: Region) -> bool:
    """One in a further branch does not count, since that branch is outlined by itself."""
    inner = (op for op in region.ops if not isinstance(op, If))
    return any(isinstance(op, Parallel) or any(map(_has_parallel_loop, op.regions)) for op in inner)


def _is_large(branch: _Branch) -> bool:
    region = branch.region
    if region.find(Parallel, Launch):
        return True
    if not region.find(Access):
        return False
    if not branch.is_repeated:
        return size(region) >= Cpu.outlined_once
    return _least_work(region) >= (Cpu.outlined_edge if region.find(Lanes) else Cpu.outlined_scalars)


def _least_work(region: Region) -> int:
    """The size of a region, with each loop of constant length counted in full."""
    loops = [op for op in region.ops if isinstance(op, For)]
    return size(region) + sum((constant_trips(op) or 1) * _least_work(op.body) - size(op.body) for op in loops)


class _Closure:
    """Makes the operations of a region a `body` that uses nothing from outside. Its arguments stand for the `inputs`.

    An index such as `16 * k + 1` is computed again, so that the version still knows where its lanes fall in a tile.
    Any other value becomes an argument, with the interval that is known of it.
    """

    def __init__(self, region: Region, facts: Facts) -> None:
        self.b, self.facts, self.body = Builder(), facts, Region(())
        self.inputs: list[Value] = []
        self.own = {value: value for value in region.own_values()}
        with self.b.inside(self.body):
            self.body.results = self.provide(region.results)
            for op in region.walk():
                op.operands = self.provide(op.operands)
                for inner in op.regions:
                    inner.results = self.provide(inner.results)
                if isinstance(op, Derivation) and isinstance(buffer := op.results[0], Buffer):
                    buffer.root = op.memory.root if isinstance(op.memory, Buffer) else buffer
        self.body.ops += region.ops

    def provide(self, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in values:
            if value not in self.own:
                self.own[value] = self.stand_in(value)
        return tuple(map(self.own.__getitem__, values))

    def stand_in(self, value: Value) -> Value:
        if isinstance(value, FieldParam):
            return value
        op = value.op
        if op and (isinstance(op, (Const, Bound, WordOf, Derivation)) or (op.name in _AFFINE and value.dtype == INT64)):
            return self.b.emit(op.name, self.provide(op.operands), [value.type], **op.attrs)[0]
        (arg,) = self.b.region(value.type).args
        self.inputs.append(value)
        self.body.args += (arg,)
        if value.dtype.kind not in "iu" or (interval := self.facts.interval(value)) == limits(value.dtype):
            return arg
        return self.b.emit("assume", [arg], [arg.type], low=interval.low, high=interval.high)[0]
