"""Translate one call of a kernel: from its function and arguments to IR, and the guards under which that is right."""

import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait._language import const_parameters
from plait.analysis.aliasing import Aliases
from plait.frontend import calls, returning, statements
from plait.frontend.array_loops import Reread
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import Emitter
from plait.frontend.frame import Context
from plait.frontend.guards import ARGUMENTS, FUNCTION, Decision, Guard, Path
from plait.frontend.inputs import History, Inputs
from plait.frontend.overflow import Overflows, check_overflows
from plait.frontend.parallel import InOrder
from plait.frontend.properties import check_snapshots
from plait.frontend.values import Host
from plait.frontend.views import BY_REFERENCE
from plait.ir import Fault, FieldParam, Function, Region, Site, report
from plait.ir.operations import Access, Atomic, Gradient, Parallel, Scatter, Store
from plait.ops import Vector
from plait.races import Overlaps, Race, are_disjoint, classify_accesses, guarded_by_data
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
    """What the kernel returns: None, a `Result`, or a tuple or a list of such."""
    sources: tuple[Path, ...]
    """Where the object is found that each field was made of."""

    def package(self, results: Sequence[Vector], sources: Callable[[], Sequence[Any]]) -> Any:
        return returning.packaged(self.returned, results, sources)


def translate(
    function: types.FunctionType,
    arguments: Sequence[Any],
    history: History,
    fastmath: bool,
    registers: Callable[[], tuple[int, int]],
    clock: Callable[[int, bool], str] | None = None,
) -> tuple[Translation, Operands]:
    """`arguments` has one item for each parameter. Also gives this call's operands. Raises `Fault`."""
    pins = history.constants
    first_error: Fault | None = None
    while True:
        emitter, inputs = Emitter(pins, registers, fastmath=fastmath), Inputs(history)
        emitter.clock = clock
        context = Context(inputs, statements.run, function)
        emitter.inline = partial(calls.call_algorithm, context)
        try:
            with emitter.active(), np.errstate(all="ignore"):
                translation = _translate(context, emitter, arguments)
            if history.folds and not all(path.is_argument for path in inputs.numbers):
                history.folds = False  # one has changed, so the others are likely to
                continue
            operands = inputs.examples_of_fields, inputs.examples
            classify_accesses(translation.function, *operands, inputs.aliased)
            if sites := guarded_by_data(translation.function, emitter.may_be_serial, *operands):
                raise Restart(map(InOrder, sites))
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
        finally:
            del emitter.inline  # the IR refers to the emitter, and must not keep this call's arrays alive


def _fault(refusal: Refusal, emitter: Emitter) -> Fault:
    return Fault(refusal.error(report(refusal.message, refusal.site or emitter.site, refusal.hint)), None)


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
            returned = returning.described(calls.inline(context, function, found, host, names, None), results)
        except Refusal:
            emitter.array_loops.reconsider(is_whole=False)
            raise
        emitter.array_loops.reconsider(is_whole=True)
        values = emitter.values(results)
    region = Region(tuple(inputs.numbers.values()), inputs.prologue.ops + body.ops, values)
    inputs.history.keep_constant(check_overflows(region, inputs.largest))
    check_snapshots(inputs)
    compiled = Function(found.name, inputs.parameters, region, emitter.fastmath)
    writes, aliases = dict[int, tuple[str, Site | None]](), Aliases(compiled)
    for op in region.find(Store, Scatter, Atomic):
        for origin in aliases.origins(op.buffer):
            if isinstance(origin, FieldParam):
                writes.setdefault(origin.position, (op.label if origin is op.buffer else origin.name, op.site))
    minds_overlap = bool(emitter.copied) or any(loop.is_statement for loop in region.find(Parallel))
    minded = set(writes) if minds_overlap and len(inputs.fields) > 1 else set()
    if minded and are_disjoint(inputs.examples_of_fields, minded):
        compiled = replace(compiled, is_disjoint=True)
    elif minded and emitter.copied and BY_REFERENCE not in emitter.pins:
        raise Restart([BY_REFERENCE])
    return Translation(
        compiled,
        inputs.all_guards(),
        tuple(inputs.decisions),
        tuple(inputs.fields),
        tuple(inputs.numbers),
        writes,
        Overlaps(compiled, minded, _differentiated_writes(region, aliases)),
        returned,
        tuple(inputs.sources),
    )


def _differentiated_writes(body: Region, aliases: Aliases) -> dict[int, Access]:
    """One for the position of each field that has any."""
    found: dict[int, Access] = {}
    for region in body.all_regions():
        for end, gradient in enumerate(region.ops):
            if isinstance(gradient, Gradient) and (mark := gradient.token.op):
                writes = (op for op in Region((), region.ops[region.ops.index(mark) : end]).find(Access) if op.writes)
                found |= {
                    x.position: op for op in writes for x in aliases.origins(op.buffer) if isinstance(x, FieldParam)
                }
    return found
