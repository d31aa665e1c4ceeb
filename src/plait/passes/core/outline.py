"""Outline the branches that a run may never take, so that they are compiled only when one does.

The branch becomes a `Version`, which the remaining passes do not see, and an `invoke` of it. Its test stays where it
is, so results do not depend on what has been compiled. Two kinds of branch are worth a call:

    a choice among parallel loops, such as the ways to scatter
    a large cold branch around accesses, such as the edge of a loop

Assumes either planned or expanded loops, and leaves the insides of parallel loops and of `lanes` as they are.
"""

from collections.abc import Callable, Iterator, Sequence

from plait.analysis.cost import expanded
from plait.analysis.ranges import Facts
from plait.ir import FieldParam, Function, Op, Region, Stage, Value, types_of
from plait.ir.machine import Derivation, Lanes, Launch, Version, WordOf
from plait.ir.operations import Access, Bound, Const, If, Loop, Parallel
from plait.ops import INT64, Vector
from plait.passes.core.rewrite import Rewriter

_LARGE = 100
"""The operations from which a call adds only a few percent to a branch."""
_LARGE_WITH_LOOP = 24
_AFFINE = frozenset({"add", "sub", "neg", "mul", "shl", "shuffle"})


def outline_versions(function: Function, stage: Stage) -> Function:
    choices = list(_branches(function.body, _is_choice))
    # A single one is more likely a test for an empty loop.
    chosen = {*(choices if len(choices) > 1 else ()), *_branches(function.body, _is_large_and_cold)}
    return _Outliner(function, stage, chosen).run(function) if chosen else function


def _branches(region: Region, is_wanted: Callable[[If, Region], bool]) -> Iterator[Region]:
    """The outermost ones that are wanted."""
    for op in region.ops:
        for inner in () if isinstance(op, (Parallel, Lanes)) else op.regions:
            yield from [inner] if isinstance(op, If) and is_wanted(op, inner) else _branches(inner, is_wanted)


def _is_choice(op: If, branch: Region) -> bool:
    return _has_parallel_loop(branch)


def _has_parallel_loop(region: Region) -> bool:
    """One in a further branch does not count, since that branch is outlined by itself."""
    inner = (op for op in region.ops if not isinstance(op, If))
    return any(isinstance(op, Parallel) or any(map(_has_parallel_loop, op.regions)) for op in inner)


def _is_large_and_cold(op: If, branch: Region) -> bool:
    inner = list(expanded(branch)) if branch is op.cold else []
    least = _LARGE_WITH_LOOP if any(isinstance(each, Loop) for each in branch.ops) else _LARGE
    return len(inner) >= least and any(isinstance(each, Access) for each in inner)


class _Outliner(Rewriter):
    def __init__(self, function: Function, stage: Stage, chosen: set[Region]) -> None:
        super().__init__()
        self.function, self.stage, self.chosen = function, stage, chosen
        self.growing = function.growing if isinstance(function, Version) else None

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        outer = self.growing
        self.growing = op.growing if isinstance(op, Launch) else outer
        results = self.copy(op, operands)
        self.growing = outer
        return results

    def inline(self, region: Region, *args: Vector) -> list[Value]:
        if region not in self.chosen:
            return super().inline(region, *args)
        closure, old = _Closure(region), self.function
        operands = [self.new[value] for value in closure.inputs]
        body = Region(tuple(closure.inputs), closure.prologue + region.ops, region.results)
        version = Version(old.name, old.fields, body, old.fastmath, self.stage, self.b.is_cold, self.growing)
        own = _Extractor(body, operands, self.b.facts).run(version)
        return list(self.b.emit("invoke", operands, types_of(region.results), version=own))


class _Closure:
    """What a region needs from outside: the `inputs` that it is given, and a `prologue` that computes the rest again.

    An index such as `16 * k + 1` is computed again, so that the version still knows where its lanes fall in a tile.
    """

    def __init__(self, region: Region) -> None:
        self.inputs: list[Value] = []
        self.prologue: list[Op] = []
        self.known = region.own_values()
        self.provide(region.results)
        for op in region.walk():
            self.provide(op.operands)
            for inner in op.regions:
                self.provide(inner.results)

    def provide(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self.known or isinstance(value, FieldParam):
                continue
            self.known.add(value)
            op = value.op
            is_affine = op and op.name in _AFFINE and value.dtype == INT64
            if op and (is_affine or isinstance(op, (Const, Bound, WordOf, Derivation))):
                self.provide(op.operands)
                self.prologue.append(op)
            else:
                self.inputs.append(value)


class _Extractor(Rewriter):
    """Gives a version values of its own, and the intervals that its caller knows of the operands."""

    def __init__(self, body: Region, operands: Sequence[Value], facts: Facts) -> None:
        super().__init__()
        self.body = body
        self.intervals = [facts.intervals.get(operand) for operand in operands]

    def inline(self, region: Region, *args: Vector) -> list[Value]:
        if region is self.body:
            pairs = zip(args, self.intervals, strict=True)
            args = tuple(self.b.assume(arg, *interval) if interval else arg for arg, interval in pairs)
        return super().inline(region, *args)
