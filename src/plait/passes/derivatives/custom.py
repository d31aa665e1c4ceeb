"""Reverse a `rule` by its own body."""

from collections.abc import Sequence
from typing import Any

from plait.ir import Buffer, Region, Value
from plait.ir.operations import Check, Loop, Parallel, Print, Rule
from plait.passes.core.prune import live_operations, prune
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.editing import Copier, in_inner_loops, needed_in, outer_values, splice, substitute, zeros
from plait.passes.derivatives.mirrors import Cells
from plait.passes.derivatives.saving import take_snapshots
from plait.passes.derivatives.sweep import Sweep


def reverse_rule(sweep: Sweep, op: Rule) -> None:
    b, context, adjoints = sweep.b, sweep.context, iter(sweep.take(op.results))
    cotangents = [sweep.shadow(x) if isinstance(x, Buffer) else _or_zeros(next(adjoints), x) for x in op.outputs]
    body = Copier(b).region(op.body)
    cotangents = [_as_given(sweep, *pair) for pair in zip(cotangents, body.args, strict=True)]
    inputs = [(given, slope) for given, slope in zip(op.inputs, body.results, strict=True) if given in context.active]
    body.results = tuple(slope for _, slope in inputs)
    _drop_unwanted(body)
    take_snapshots(sweep, op, body)
    substitute(body, {value: sweep.primal(value) for value in outer_values(body)})
    for (given, _), slope in zip(inputs, splice(b, body, cotangents), strict=True):
        if isinstance(given, Buffer):
            _add_array(sweep, sweep.shadow(given), mirrors.buffer_of([slope]))
        else:
            sweep.add(given, slope)


def _as_given(sweep: Sweep, cotangent: Any, parameter: Value) -> Any:
    """A shadow has its field's background, where a rule must read zeros."""
    if not isinstance(cotangent, Buffer) or not cotangent.type.background:
        return cotangent
    words = [mirrors.word(sweep.b, cotangent, position) for position in cotangent.type.open_words]
    copy = mirrors.buffer_of(sweep.b.emit("allocate", words, [parameter.type], label=cotangent.name))
    return mirrors.copy_into(sweep.context, copy, cotangent)


def _or_zeros(adjoint: Value | None, value: Value) -> object:
    return -zeros(value.type) if adjoint is None else adjoint


def _drop_unwanted(body: Region) -> None:
    """What only leads to the gradients of other inputs. A check stays, unless it is in a loop that goes."""
    live, repeated = live_operations(body, needed_in(body)), in_inner_loops(body)
    kept = {inner for op in live if isinstance(op, Loop | Parallel) for inner in op.body.walk()}
    messages = {op for op in body.find(Check, Print) if op in kept or op not in repeated or isinstance(op, Print)}
    prune(body, needed_in(body, messages.__contains__))


def _add_array(sweep: Sweep, shadow: Buffer, slopes: Buffer) -> None:
    """These are indexed from 0."""
    origins = [origin for origin, _ in mirrors.ranges_of(sweep.b, shadow)]

    def one(at: Sequence[Value]) -> None:
        slope = Cells.inside(slopes, [index - origin for index, origin in zip(at, origins, strict=True)]).load(sweep.b)
        sweep.update(Cells.inside(shadow, at), slope)

    mirrors.each_cell(sweep.b, shadow, one)
