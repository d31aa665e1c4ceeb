"""The frame of a pass: a copy of a function through a `Folder`, in which a subclass replaces some operations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from plait.ir import Buffer, FieldParam, Function, Op, Region, Value, types_of
from plait.ir.machine import Grid, Lanes, Launch
from plait.ir.operations import Access, Composite, For, If, Loop, Parallel, While
from plait.ops import Vector
from plait.passes.core.folder import Folder, Kind
from plait.passes.core.prune import prune

_Loop = TypeVar("_Loop", bound=Parallel)


class Rewriter:
    def __init__(self) -> None:
        self.b = Folder()
        self.new: dict[Value, Value] = {}
        """What each old value has become."""

    def run(self, function: Function) -> Function:
        self.b.declare(function)
        self.new.update(zip(function.fields, function.fields, strict=True))
        body = self.b.nest("task", types_of(function.body.args), partial(self.inline, function.body))
        self.b.forget()
        prune(body)
        return replace(function, body=body)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        """Emit what replaces an old operation, given its new operands, and give the new results."""
        return self.copy(op, operands)

    def inline(self, region: Region, *args: Vector) -> list[Value]:
        """Rewrite an old region's operations here, and give its results."""
        site = self.b.site
        self.new.update(zip(region.args, self.b.values(args), strict=True))
        self.rewrite_all(region.ops)
        self.b.site = site
        return [self.new[result] for result in region.results]

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        b, new = self.b, self.new
        for op in ops:
            b.site = op.site
            results = self.rewrite(op, list(map(new.__getitem__, op.operands)))
            if len(results) == len(op.results) == 1:
                new[op.results[0]] = results[0] if type(results[0]) is Value else b.value(results[0])
            else:
                new.update(zip(op.results, b.values(results), strict=True))

    def copy(self, op: Op, operands: Sequence[Value], **changes: Any) -> Sequence[Value]:
        """Emit the operation as it was, with its regions rewritten and perhaps other attributes."""
        b = self.b
        if op.is_pure and not changes and not isinstance(op, Composite):
            if isinstance(result := op.results[0], Buffer):
                return [b.derive(op.name, operands, result.type, **op.attrs)]
            return [b.fold(op.name, b.values(operands), op.results[0].type, op.attrs)]
        if not op.regions:
            return b.emit(op.name, operands, types_of(op.results), **{**op.attrs, **changes})
        bodies = [partial(self.inline, region) for region in op.regions]
        match op:
            case If():
                return b.when(operands[0], *bodies, likely=op.likely)
            case For():
                return b.count(operands[0], operands[1], operands[2:], bodies[0])
            case While():
                return b.repeat(operands[0], operands[1:], bodies[0], **op.attrs)
            case Parallel():
                regions = [self.loop_body(operands, region) for region in op.regions]
            case _:
                regions = [b.nest(kind_of(op, op.body), types_of(op.body.args), bodies[0])]
        return b.emit(op.name, operands, types_of(op.results), regions, **{**op.attrs, **changes})

    def buffer(self, access: Access) -> Buffer:
        """What the buffer of an old access has become."""
        return cast(Buffer, self.new[access.buffer])

    def buffers(self, olds: Iterable[Buffer]) -> list[Buffer]:
        return [cast(Buffer, self.new[old]) for old in olds]

    def adopted(self, loop: _Loop, operands: Sequence[Value]) -> _Loop:
        """A stand-in for an old loop that can be rewritten in its place, and whose arrays are already the new ones."""
        if all(isinstance(op.buffer, FieldParam) or not op.buffer.is_array for op in loop.body.find(Access)):
            return loop
        copy = loop.on(operands)
        copy.regions = (body := self.loop_body(operands, loop.body),)
        own, used = body.own_values(), [value for op in copy.walk() for value in op.operands]
        used += (result for region in body.all_regions() for result in region.results)
        self.new.update((value, value) for value in used if value not in own)
        return copy

    def loop_body(self, bounds: Sequence[Value], region: Region) -> Region:
        """Rewrite the body of a parallel loop."""
        rank = len(region.args)
        intervals = [self.b.counter(bounds[axis], bounds[rank + axis]) for axis in range(rank)]
        return self.b.nest("loop", types_of(region.args), partial(self.inline, region), intervals)


def kind_of(op: Op, region: Region) -> Kind:
    """How an operation runs one of its regions."""
    if isinstance(op, (Loop, Parallel, Lanes, Grid)):
        return "loop"
    if isinstance(op, Launch):
        return "task"
    return "cold" if isinstance(op, If) and region is op.cold else "branch"
