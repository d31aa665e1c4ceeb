"""Decide what the iterations of each parallel loop may do to a field that they both read and write.

    they may update one cell     the updates become scatters, and any other use of the field is an error
    they depend on each other    an error: at once, or from a check if that turns on run-time values
    anything else                is taken at its word

The inputs alone may decide whether updates collide, as for `ring[i] += x[i]` in a field that wraps. Unless the program
asks for a scatter anyway, they then stay plain if they do not collide in the call at hand, and a later call in which
they do raises `Outgrown`.

Assumes the front end's IR, in which an update is a load and a store. Guarantees that a loop which scatters into a field
does so with one operator, and has no other access to it.
"""

from collections.abc import Callable, Container, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.constraints import Case
from plait.analysis.dependence import ALWAYS, Condition, Dependence, dependences, either, evaluate
from plait.analysis.nests import Nest, hull
from plait.errors import CompileError
from plait.ir import Buffer, Builder, Fault, Function, Op, Outgrown, Region, Value, interpret, report
from plait.ir.operations import Access, Load, Parallel, Scatter, Store
from plait.races.proofs import Prover, Scope, dependence_error, given_in, overlap_error, scopes_in
from plait.races.updates import Update, Updates
from plait.storage import Field

_SHORT, _LONG = 4, 2**16
"""Updates that collide in any loop of the first length are scatters for good. A dependence that any loop of the second
has is a fault of the program, and not of its arguments."""
_MOST_CHECKS = 8


class Race(Fault):
    """A loop cannot scatter, because of what else it does to the field."""

    def __init__(self, message: str, access: Op, hint: str) -> None:
        super().__init__(CompileError(report(message, access.site, hint)), None)


def classify_accesses(
    function: Function, fields: Sequence[Field], values: Sequence[Any], aliased: Container[Buffer]
) -> None:
    """Works in place, for a call with these operands. The `aliased` fields were given under several names.

    Raises `Fault`.
    """
    entry = Region(())
    for scope in scopes_in(function.body):
        accesses = scope.loop.body.find(Load, Store)
        if {op.buffer for op in accesses if op.reads} & {op.buffer for op in accesses if op.writes}:
            _Loop(function, (fields, values), aliased, scope, entry).classify()
    function.body.ops[:0] = entry.ops


class _Loop:
    def __init__(
        self,
        function: Function,
        operands: tuple[Sequence[Field], Sequence[Any]],
        aliased: Container[Buffer],
        scope: Scope,
        entry: Region,
    ) -> None:
        """What is put in `entry` runs before the function has any effect."""
        self.function, self.operands, self.aliased, self.scope, self.entry = function, operands, aliased, scope, entry
        self.nest, self.b = Nest(scope.loop), Builder()
        self.prover = Prover(self.nest)

    @cached_property
    def by_inputs(self) -> Nest:
        """Its conditions can be tested when the function starts."""
        return Nest(self.scope.loop, around=self.scope.around, known=set(self.function.body.args))

    def classify(self) -> None:
        nest, scatters = self.nest, list[Update]()
        for buffer, accesses in nest.accesses.items():
            loads, stores = ([op for op in accesses if isinstance(op, kind)] for kind in (Load, Store))
            if not (loads and (writes := nest.references(stores))):
                continue
            if Dependence(nest, hull(writes), hull(writes)).is_possible:
                accumulations = (updates := self.prover.updates(buffer)).accumulations()
                if self.may_collide(accumulations):
                    self.require_only(updates, accumulations)
                    scatters += accumulations
                    continue
                if len(accumulations) == len(stores):  # then their own loads have just been dealt with
                    settled = {load for update in accumulations for load in update.loads}
                    loads = [load for load in loads if load not in settled]
            self.refuse_dependences(stores, loads)
        if scatters:
            self.make_scatters(scatters)

    def may_collide(self, updates: Sequence[Update]) -> bool:
        """If the answer is no only for inputs like those of this call, the function is made to test for them."""
        if not updates:
            return False
        nest, premise = self.by_inputs, list[Case]()
        stores = nest.references([update.store for update in updates])
        found = chain(dependences(nest, stores[:1], stores[:1]), dependences(nest, stores, stores))  # one often does
        is_asked_for = all(update.is_explicit for update in updates) and updates[0].store.buffer.type.boundary != "wrap"
        for each in found:
            if is_asked_for or nest.is_from_data(each.first):
                return True
            premise += each.possible
            if either(premise) is ALWAYS or each.is_implied(each.possible, _SHORT) or self.holds(either(premise)):
                return True
        if premise:
            with self.b.inside(self.entry):
                self.b.check(~evaluate(self.b, nest, either(premise), _itself, otherwise=True), Outgrown)
        return False

    def holds(self, condition: Condition) -> bool:
        """In this call."""
        with self.b.inside(Region(self.function.body.args)) as body:
            body.results = (evaluate(self.b, self.by_inputs, condition, _itself, otherwise=True),)
        return bool(interpret(Function("premise", self.function.fields, body), *self.operands)[0])

    def require_only(self, updates: Updates, scatters: Sequence[Update]) -> None:
        first = scatters[0].store
        line = f" on line {first.site.line}" if first.site else ""
        for op in updates.obstacles(scatters):
            if self.is_overlap(first, op):
                raise Fault(overlap_error(first, op), None)
            verb = "read" if op.reads else "write"
            raise Race(
                f"cannot {verb} `{op.label}` here, because the same parallel loop scatters into `{first.label}`{line}",
                op,
                "Do this in a loop of its own, loop over range(...), or use pt.atomic_add and the other atomics, "
                "which act at once and return the old value.",
            )
        for update in scatters:
            if update.reducer != scatters[0].reducer:
                raise Race(
                    f"this loop scatters into `{first.label}` with another operator{line}, so the order would matter",
                    update.store,
                    "Use one loop for each operator.",
                )

    def is_overlap(self, a: Access, b: Access) -> bool:
        return a.buffer in self.aliased and a.label != b.label

    def refuse_dependences(self, stores: Sequence[Access], loads: Sequence[Access]) -> None:
        scope, before, tested = self.scope, Region(()), list[Condition]()
        for found in islice(self.prover.certain(stores, loads), _MOST_CHECKS):
            write, read = found.first.op, found.second.op
            is_inherent = found.is_implied(found.certain, _LONG)
            error: Callable[[], Exception] = partial(overlap_error, write, read)
            if not self.is_overlap(write, read):
                error = partial(dependence_error, CompileError if is_inherent else ValueError, write, read)
            if is_inherent and self.in_call.in_call(scope, [write], [read]):
                raise Fault(error(), None)
            if found.certain not in tested:
                tested.append(found.certain)
                self.refuse(found, error, before)
                if self.is_overlap(write, read) and len(scope.around) == len(scope.path):
                    for early in islice(Prover(self.by_inputs).certain([write], [read]), 1):
                        self.refuse(early, error, self.entry)
        at = scope.region.ops.index(scope.loop)
        scope.region.ops[at:at] = before.ops

    @cached_property
    def in_call(self) -> Prover:
        return Prover(Nest(self.scope.loop, around=self.scope.around, given=given_in(self.function, *self.operands)))

    def refuse(self, found: Dependence, error: Callable[[], Exception], region: Region) -> None:
        with self.b.inside(region):
            is_met = evaluate(self.b, found.nest, found.certain, _itself, otherwise=False)
            self.b.emit("check", [~is_met], error=error, unordered=True)

    def make_scatters(self, updates: Sequence[Update]) -> None:
        within, new = sum(isinstance(op, Parallel) for op, _ in self.scope.path), dict[Op, Op]()
        for update in updates:
            store = update.store
            attrs = {"label": store.label, "reducer": update.reducer, "within": within}
            new[store] = Scatter("scatter", store.operands, attrs, (), store.site)
            for load in update.loads:
                dtype, shape = load.results[0].type
                with self.b.inside(Region(())) as region:
                    self.b.value(np.full(shape, ops.identity(update.reducer, dtype), dtype))
                (new[load],) = region.ops
        identities = {old.results[0]: op.results[0] for old, op in new.items() if old.reads}
        for region in [region for op in self.scope.loop.walk() for region in op.regions]:
            region.ops = [new.get(op, op) for op in region.ops]
            region.results = tuple(identities.get(value, value) for value in region.results)
            for op in region.ops:
                op.operands = tuple(identities.get(value, value) for value in op.operands)


def _itself(value: Value) -> Value:
    return value
