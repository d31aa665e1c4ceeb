"""Shadows: the arrays that hold the adjoints of arrays.

The reverse sweep makes one when it first needs it, and a view of an array has the same view of its shadow. But which
array a branch or a loop hands on is known only as it runs. So the forward sweep hands on a *twin* with each of those.
"""

from collections.abc import Callable
from typing import cast

from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, Allocate, Bound, If, Loop, Restride, Rule, Topology
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.editing import add_result, add_state, homes_in, inserting


def passed_on(run: Region) -> set[Value]:
    """The arrays of which more is used than their cells, their bounds and which cells are active."""
    found = {value for region in run.all_regions() for value in region.results}
    for op in run.walk():
        is_plain = isinstance(op, Access | Bound | Rule | Topology) or op.name == "word"
        found.update(() if is_plain or (isinstance(op, Restride) and op.is_detached) else op.operands)
    return found


def new_shadow(context: Context, buffer: Buffer, primal: Callable[[Value], Value]) -> Buffer:
    """For an array that a run makes. A detached one is the result of a `rule`, which has no gaps either."""
    op = buffer.op
    assert isinstance(op, Allocate | Restride)
    words = [primal(word) for word in op.words.values()]
    made = mirrors.buffer_of(context.b.emit("allocate", words, [buffer.type], label=op.label))
    return mirrors.zeroed(context.b, context.note_shadow(made, buffer))


def view_of_shadow(context: Context, view: Restride, shadow: Buffer, primal: Callable[[Value], Value]) -> Buffer:
    made = mirrors.remade(context.b, view, [shadow, *map(primal, view.operands[1:])])
    return context.note_shadow(made, view.array)


def add_twins(context: Context, run: Region, outer_shadow: Callable[[Buffer], Buffer]) -> None:
    """Works in place. A parallel loop gets its twins in the copy that is reversed."""
    b, twins, homes = context.b, context.twins, homes_in(run)

    def twin(buffer: Buffer) -> Buffer:
        op = buffer.op
        if buffer not in twins and op not in homes:
            return outer_shadow(buffer)
        if buffer not in twins:
            assert op
            is_view = isinstance(op, Restride) and not op.is_detached
            shadow, (region, _) = twin(op.memory) if isinstance(op, Restride) and is_view else None, homes[op]
            with inserting(b, region, region.ops.index(op) + 1):
                b.site = op.site
                twins[buffer] = (
                    view_of_shadow(context, cast(Restride, op), shadow, _itself)
                    if shadow
                    else new_shadow(context, buffer, _itself)
                )
        return twins[buffer]

    def visit(region: Region) -> None:
        for op in [op for op in region.ops if isinstance(op, If | Loop)]:
            slots = [
                k for k, result in enumerate(op.results) if isinstance(result, Buffer) and result in context.active
            ]
            arrays = cast(list[Buffer], [op.results[k] for k in slots])
            given = [[own[k] for k in slots] for own in _given(op)]
            if isinstance(op, Loop):
                carried, starts = [op.carried[k] for k in slots], [twin(cast(Buffer, op.state[k])) for k in slots]
                for array, inside, start in zip(arrays, cast(list[Buffer], carried), starts, strict=True):
                    pair = cast(tuple[Buffer, Buffer], add_state(b, op, start))
                    twins[inside], twins[array] = (context.note_shadow(each, array) for each in pair)
            else:
                twins.update((x, context.note_shadow(cast(Buffer, add_result(b, op, x.type)), x)) for x in arrays)
            for inner, olds in zip(op.regions, given, strict=True):
                visit(inner)
                inner.results += tuple(twin(cast(Buffer, old)) for old in olds)

    visit(run)


def _given(op: Op) -> list[tuple[Value, ...]]:
    return [op.following] if isinstance(op, Loop) else [region.results for region in op.regions]


def _itself(value: Value) -> Value:
    return value
