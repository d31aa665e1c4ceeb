"""Translate one call of a kernel: from its function and arguments to IR, and the guards under which that is right."""

import types
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait.errors import CompileError
from plait.frontend import calls, merging, statements
from plait.frontend.array_loops import Reread
from plait.frontend.conversion import as_num, describe, is_numeric
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import Emitter
from plait.frontend.frame import Context
from plait.frontend.guards import ARGUMENTS, FUNCTION, Decision, Guard, Path
from plait.frontend.inputs import History, Inputs
from plait.frontend.language import const_parameters
from plait.frontend.overflow import Overflows, check_overflows
from plait.frontend.properties import check_snapshots
from plait.frontend.values import Host, rebuilt
from plait.ir import Fault, Function, Region, Site, report
from plait.ir.operations import Access
from plait.ops import Vector
from plait.races import Overlaps, Race, classify_accesses
from plait.storage import Field

Operands: TypeAlias = tuple[Sequence[Field], Sequence[Any]]
"""The fields and the run-time values of one call."""


class Translation(NamedTuple):
    function: Function
    guards: tuple[Guard, ...]
    decisions: tuple[Decision, ...]
    fields: tuple[Path, ...]
    """Where each of the function's fields is found."""
    numbers: tuple[Path, ...]
    """Where each of its run-time values is found."""
    writes: dict[int, tuple[str, Site | None]]
    """For the position of each field that it writes, the name and place of the first write."""
    overlaps: Overlaps
    returned: Any
    """What the kernel returns: None, the position of one of the function's results, or a tuple of such."""

    def package(self, results: Sequence[Vector]) -> Any:
        return merging.transform(self.returned, lambda k: None if k is None else np.array(results[k])[()])


def translate(
    function: types.FunctionType, arguments: Sequence[Any], history: History, fastmath: bool
) -> tuple[Translation, Operands]:
    """`arguments` has one item for each parameter. Also gives this call's operands. Raises `Fault`."""
    pins = history.constants
    first_error: Fault | None = None
    while True:
        emitter, inputs = Emitter(pins, fastmath=fastmath), Inputs(history)
        try:
            with emitter.active(), np.errstate(all="ignore"):
                translation = _translate(Context(inputs, statements.run, function), emitter, arguments)
            if history.folds and not all(path.is_argument for path in inputs.numbers):
                history.folds = False  # one has changed, so the others are likely to
                continue
            operands = [field.example for field in inputs.fields.values()], inputs.examples
            classify_accesses(translation.function, *operands, inputs.aliased)
            return translation, operands
        except Restart as restart:
            assert not restart.pins <= pins, "a restart must pin something new"
            pins |= restart.pins
        except Reread as reread:
            first_error, pins = None, history.constants | reread.pins
        except Overflows as overflow:
            history.keep_constant(overflow.inputs)
            pins |= overflow.inputs
        except (Refusal, Race) as refusal:
            error = refusal if isinstance(refusal, Race) else _fault(refusal, emitter)
            # An integer that is left to run time can hide what is plain once it is known, such as a slice's length.
            integers = {path for path, value in inputs.numbers.items() if value.dtype.kind in "iu"}
            if first_error or not integers:
                raise first_error or error from None
            first_error, pins = error, pins | integers
        except RecursionError:
            hint = "Split it into several statements, or replace a long chain of branches by a loop."
            raise _fault(Refusal("this is nested too deeply to compile", hint), emitter) from None


def _fault(refusal: Refusal, emitter: Emitter) -> Fault:
    return Fault(CompileError(report(refusal.message, refusal.site or emitter.site, refusal.hint)), None)


def _translate(context: Context, emitter: Emitter, arguments: Sequence[Any]) -> Translation:
    inputs, function = context.inputs, context.kernel
    host, body = Host(function, FUNCTION), emitter.region()
    with emitter.inside(body):
        found = calls.definition(context, host)
        emitter.site = found.source.site(found.node, found.name, None)
        pinned, names = const_parameters(function), {}
        for position, (parameter, argument) in enumerate(zip(found.parameters, arguments, strict=True)):
            emitter.site = found.source.site(parameter, found.name, None)
            value = inputs.read(argument, ARGUMENTS.item(position), parameter.arg, pinned=parameter.arg in pinned)
            names[parameter.arg] = value
        results: list[Vector] = []
        try:
            returned = _returned(calls.inline(context, function, found, host, names, None), results)
        except Refusal:
            emitter.array_loops.reconsider(is_whole=False)
            raise
        emitter.array_loops.reconsider(is_whole=True)
        values = emitter.values(results)
    region = Region(tuple(inputs.numbers.values()), inputs.prologue.ops + body.ops, values)
    inputs.history.keep_constant(check_overflows(region, inputs.largest))
    fields = tuple(field.param for field in inputs.fields.values())
    writes: dict[int, tuple[str, Site | None]] = {}
    for op in region.walk():
        if isinstance(op, Access) and op.writes:
            writes.setdefault(fields.index(op.buffer), (op.label, op.site))
    check_snapshots(inputs)
    compiled = Function(found.name, fields, region, emitter.fastmath)
    return Translation(
        compiled,
        inputs.all_guards(),
        tuple(inputs.decisions),
        tuple(inputs.fields),
        tuple(inputs.numbers),
        writes,
        Overlaps(compiled),
        returned,
    )


def _returned(value: Any, results: list[Vector]) -> Any:
    if value is None:
        return None
    if isinstance(value, tuple):
        return rebuilt(value, [_returned(item, results) for item in value])
    if isinstance(value, list):
        return [_returned(item, results) for item in value]
    if not is_numeric(value):
        raise Refusal(f"a kernel cannot return {describe(value)}", "Return numbers, vectors or a tuple of them.")
    results.append(as_num(value).data)
    return len(results) - 1
