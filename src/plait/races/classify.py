"""Decide what the iterations of each parallel loop may do to a field that they both read and write.

    they may update one cell     the updates become scatters, and any other use of the field is an error
    they depend on each other    an error: at once, or from a check if that turns on run-time values
    anything else                is taken at its word

The inputs alone may decide whether updates collide, as for `ring[i] += x[i]` in a field that wraps. Unless the program
asks for a scatter anyway, they then stay plain if they do not collide in the call at hand, and a later call in which
they do raises `Outgrown`.

Assumes the front end's IR, in which an update is a load and a store. Guarantees that a loop which scatters into a field
does so with one operator, and has no other access to it but loads that only check their index.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.analysis.constraints import Case
from plait.analysis.dependence import ALWAYS, Condition, Dependence, dependences, either, evaluate
from plait.analysis.nests import Nest, hull
from plait.analysis.numbering import positions
from plait.errors import CompileError
from plait.ir import Buffer, Builder, Fault, Function, Op, Outgrown, Region, Value, interpret, report
from plait.ir.operations import Access, Load, Parallel, Store
from plait.races.proofs import Prover, Scope, dependence_error, given_in, overlap_error, scopes_in
from plait.races.updates import SKIPPING_NAN, Update, Updates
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
    entry, aliases = Region(()), Aliases(function)
    for scope in scopes_in(function.body):
        accesses = scope.loop.body.find(Load, Store)
        if {op.buffer for op in accesses if op.reads} & {op.buffer for op in accesses if op.writes}:
            _Loop(function, (fields, values), aliased, scope, entry).classify(aliases)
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

    def classify(self, aliases: Aliases) -> None:
        nest, scatters, own = self.nest, dict[Update, bool](), self.scope.loop.body.own_values()
        for buffer, accesses in nest.accesses.items():
            loads, stores = ([op for op in accesses if isinstance(op, kind)] for kind in (Load, Store))
            if not (loads and (writes := nest.references(stores))):
                continue
            if buffer in own:  # an iteration's own array, unless it has only chosen or reshaped one that all share
                if not own.issuperset(aliases.origins(buffer)):
                    scatters |= dict.fromkeys(self.prover.updates(buffer).accumulations(), True)
                continue
            if Dependence(nest, hull(writes), hull(writes)).is_possible:
                accumulations = (updates := self.prover.updates(buffer)).accumulations()
                if self.may_collide(accumulations):
                    self.require_only(updates, accumulations)
                    scatters |= dict.fromkeys(accumulations, self.are_atomic(accumulations))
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
        is_irregular = any(map(nest.is_from_data, stores))
        for each in found:
            if is_asked_for or (is_irregular and (nest.is_from_data(each.first) or nest.is_from_data(each.second))):
                return True
            if each.first.position is None or each.second.position is None:
                continue  # too many to tell apart, as the planes of `f[q * n + i]` are, and none has been seen to meet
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
        line = _line(first)
        for update in scatters:
            if update.reducer in SKIPPING_NAN.values():
                raise Race(
                    f"iterations may update one cell of `{update.store.label}`, which np.{update.reducer} cannot do",
                    update.store,
                    f"Write {update.reducer[1:]}(cell, value), which also skips NaN values, and start from a number. "
                    "Or loop over range(...).",
                )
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

    def are_atomic(self, updates: Sequence[Update]) -> bool:
        """A scatter has one operator. Where extremes have cells of their own, as in a bounding box, all are atomics."""
        first, groups = updates[0], dict[str, list[Access]]()
        for update in updates:
            groups.setdefault(update.reducer, []).append(update.store)
        if len(groups) == 1:
            return False
        extremes = groups.keys() & {"minimum", "maximum"}
        is_exact = extremes == groups.keys() or ops.kind(first.store.value.dtype) != "f"
        pairs = combinations(map(self.nest.references, groups.values()), 2)
        if extremes and is_exact and not any(any(dependences(self.nest, *pair)) for pair in pairs):
            return True
        raise Race(
            f"this loop scatters into `{first.store.label}` with another operator{_line(first.store)}, "
            "so the order would matter",
            next(update.store for update in updates if update.reducer != first.reducer),
            "Use one loop for each operator.",
        )

    def is_overlap(self, a: Access, b: Access) -> bool:
        return a.buffer in self.aliased and a.label != b.label

    def refuse_dependences(self, stores: Sequence[Access], loads: Sequence[Access]) -> None:
        """Raise for one that this call is sure to meet, and check for those that other calls may."""
        proofs, is_inherent, is_doubtful = list[Dependence](), False, False
        for suspect in self.prover.suspects(stores, loads):
            # A run-time stride leaves a doubt that the call at hand can settle. Turns round a field are not worth that.
            is_doubtful |= not suspect.certain and suspect.first.op.buffer.type.boundary != "wrap"
            for found in self.prover.proofs(suspect):
                is_inherent |= found.is_implied(found.certain, _LONG)
                proofs += [] if any(found.certain == other.certain for other in proofs) else [found]
            if is_inherent or len(proofs) >= _MOST_CHECKS:
                break
        scope, kind = self.scope, CompileError if is_inherent else ValueError
        if is_inherent or is_doubtful:
            nest = Nest(scope.loop, around=scope.around, given=given_in(self.function, *self.operands))
            if met := Prover(nest).in_call(scope, stores, loads):
                raise Fault(self.error(met, kind)(), None)
        at, before = scope.region.ops.index(scope.loop), Region(())
        for found in proofs:
            self.refuse(found, kind, before)
        scope.region.ops[at:at] = before.ops
        overlaps = any(self.is_overlap(found.first.op, found.second.op) for found in proofs)
        if overlaps and len(scope.around) == len(scope.path):  # these are also refused before anything is written
            prover = Prover(self.by_inputs)
            for found in islice(chain.from_iterable(map(prover.proofs, prover.suspects(stores, loads))), _MOST_CHECKS):
                self.refuse(found, kind, self.entry)

    def error(self, found: Dependence, kind: type[Exception]) -> Callable[[], Exception]:
        pair = found.first.op, found.second.op
        return partial(overlap_error, *pair) if self.is_overlap(*pair) else partial(dependence_error, kind, *pair)

    def refuse(self, found: Dependence, kind: type[Exception], region: Region) -> None:
        with self.b.inside(region):
            is_met = evaluate(self.b, found.nest, found.certain, _itself, otherwise=False)
            self.b.emit("check", [~is_met], error=self.error(found, kind), unordered=True)

    def make_scatters(self, updates: Mapping[Update, bool]) -> None:
        """Each comes with whether it is to be atomic instead."""
        b, within = self.b, sum(isinstance(op, Parallel) for op, _ in self.scope.path)
        new, identities = dict[Op, Region](), dict[Value, Value]()
        for update, is_atomic in updates.items():
            store, attrs = update.store, {"label": update.store.label, "reducer": update.reducer}
            b.site = store.site
            for load in update.loads.keys() - new.keys():
                dtype, shape = load.results[0].type
                with b.inside(new.setdefault(load, Region(()))):
                    identities[load.results[0]] = b.value(np.full(shape, ops.identity(update.reducer, dtype), dtype))
            with b.inside(new.setdefault(store, Region(()))):
                for position in positions(store.mask) if is_atomic else ():
                    elements = [b.shuffle([vector], np.array(position)) for vector in store.operands[1:]]
                    b.emit("atomic", [store.buffer, *elements], [elements[1].type], (), **attrs)
                if not is_atomic:
                    b.emit("scatter", store.operands, (), (), within=within, **attrs)
        for region in self.scope.loop.body.all_regions():
            region.ops = [each for op in region.ops for each in (new[op].ops if op in new else [op])]
            region.results = tuple(identities.get(value, value) for value in region.results)
            for op in region.ops:
                op.operands = tuple(identities.get(value, value) for value in op.operands)


def _line(op: Op) -> str:
    return f" on line {op.site.line}" if op.site else ""


def _itself(value: Value) -> Value:
    return value
