"""A copy of what a region computes from the results of one factorisation, up to where that leaves its values.

It leaves them by an *exit*: a store, a loop with effects, or a result of the region. The copy has no effects, so the
reverse sweep can run it again on other vectors, from the cotangents of the exits.
"""

import enum
from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, TypeGuard

from plait.analysis.aliasing import flows
from plait.ir import Buffer, Op, Region, Value, types_of
from plait.ir.operations import Access, Composite, If, Loop
from plait.passes.derivatives.editing import Copier, export, inputs_of, inserting, outer_values, substitute, zeros
from plait.prelude.factorisations import SPECTRAL
from plait.prelude.spectra import Factors

if TYPE_CHECKING:
    from plait.passes.derivatives.sweep import Sweep


class Source(enum.Flag):
    """What a value varies with."""

    NOTHING = 0
    VALUES = enum.auto()
    LEFT = enum.auto()
    RIGHT = enum.auto()
    SIGN = enum.auto()
    """It changes its sign if all the vectors do."""
    EXIT = enum.auto()
    """Something that has come from the values alone, and has left by an exit."""

    VECTORS = LEFT | RIGHT
    FACTORS = VALUES | VECTORS

    @property
    def is_arbitrary(self) -> bool:
        """Whether it would be another for other vectors of equal values."""
        return Source.SIGN in self or self & Source.FACTORS in (Source.LEFT, Source.RIGHT)


_PRODUCTS = frozenset({"mul", "mul_no_nan", "div", "fma"})
_LINEAR = frozenset({"add", "sub", "neg", "select", "cast", "shuffle"})


def needs_continuation(op: Op, active: set[Value]) -> TypeGuard[Composite]:
    """Whether this is a factorisation whose values and vectors are both used."""
    if not (isinstance(op, Composite) and op.function in SPECTRAL):
        return False
    factors = Factors.of(op.results, op.sizes[0][0])
    return not (active.isdisjoint(factors.values) or active.isdisjoint(factors.vectors))


class Continuation:
    def __init__(self, sweep: "Sweep", op: Composite) -> None:
        """Adds a probe to each exit of the open scope: a zero whose adjoint is that exit's cotangent."""
        self._sweep, self._b, self._context = sweep, sweep.b, sweep.context
        forward, factors = sweep.scope.forward, Factors.of(op.results, op.sizes[0][0])
        self.body = self._b.region(*types_of(op.results))
        """From the factorisation's results to the exits. It uses other values of the forward sweep."""
        self.is_whole = True
        """Whether the values and the vectors have met in it, so that no exit is arbitrary."""
        self._copier = Copier(self._b, dict(zip(op.results, self.body.args, strict=True)))
        self._sources = dict.fromkeys(factors.values, Source.VALUES)
        for matrix, source in ((factors.left, Source.LEFT), (factors.right, Source.RIGHT)):
            self._sources |= {entry: source | Source.SIGN for row in matrix for entry in row}
        self._written: set[Hashable] = set()
        """The families that have been given an exit of the values."""
        self._probes = Region(())
        exits = self._follow(forward, forward.ops.index(op) + 1, self.body)
        self.of_results = {value: self._probe(value, exits) for value in forward.results if self._is_copied(value)}
        """The probes of the region's results, which get the seeds of those."""
        self.probes, self.body.results = [*exits], tuple(exits.values())
        forward.ops[:0] = self._probes.ops

    def _source(self, value: Value) -> Source:
        return self._sources.get(value, Source.NOTHING)

    def _is_copied(self, value: Value) -> bool:
        return bool(self._source(value) & Source.FACTORS)

    def _follow(self, region: Region, start: int, copy: Region) -> dict[Value, Value]:
        """Gives the probes of its exits, each with the copy of the exit."""
        exits: dict[Value, Value] = {}
        for op in region.ops[start:]:
            is_active = not self._context.active.isdisjoint(op.results)
            used = [value for value in dict.fromkeys(inputs_of(op)) if self._is_copied(value)]
            if isinstance(op, If):
                exits |= self._follow_branch(op, copy)
            elif op.name == "const" or (is_active and used and self._may_copy(op)):
                copy.ops.append(self._copier.op(op))
                self._trace(op)
            elif is_active or self._sweep.writes_actively(op):
                self._trace_effects(op)
                with inserting(self._b, region, region.ops.index(op)):
                    probed = {value: value + self._probe(value, exits) for value in used}
                self._context.active.update(probed.values())
                substitute(Region((), [op]), probed)
        return exits

    def _may_copy(self, op: Op) -> bool:
        if not isinstance(op, Loop):
            return op.is_pure
        carries_arrays = any(isinstance(value, Buffer) for each in op.walk() for value in each.results)
        return not carries_arrays and all(isinstance(x, Loop) or self._sweep.may_run_again(x) for x in op.walk())

    def _follow_branch(self, branch: If, copy: Region) -> dict[Value, Value]:
        b, sides = self._b, (Region(()), Region(()))
        found = [self._follow(old, 0, new) for old, new in zip(branch.regions, sides, strict=True)]
        self._pass_on(branch)
        slots = [slot for slot, value in enumerate(branch.results) if self._is_copied(value)]
        if not (slots or any(found)):
            return {}
        for old, new in zip(branch.regions, sides, strict=True):
            new.results = self._copier.renamed(old.results[slot] for slot in slots)
        with b.inside(copy):
            results = b.emit("if", [branch.condition], types_of(sides[0].results), sides)
            twin = b.last
        assert isinstance(twin, If)
        self._copier.values.update(zip((branch.results[slot] for slot in slots), results, strict=True))
        for old, new in zip(branch.regions, sides, strict=True):
            own = old.own_values()
            inner = (value for value in outer_values(new) if value in own)
            substitute(new, {value: self._context.note_alias(export(b, branch, old, value), value) for value in inner})
        pairs = zip(sides, found, strict=True)
        return {probe: export(b, twin, side, value) for side, exits in pairs for probe, value in exits.items()}

    def _probe(self, value: Value, exits: dict[Value, Value]) -> Value:
        with self._b.inside(self._probes):
            probe = self._b.value(zeros(value.type))
        self._context.active.add(probe)
        self.is_whole &= not self._source(value).is_arbitrary
        exits[probe] = self._copier.values[value]
        return probe

    def _trace(self, op: Op) -> None:
        """For one that is copied."""
        if op.regions:
            self._pass_on(op)
            for inner in (inner for region in op.regions for inner in region.ops):
                self._trace(inner)
            return self._pass_on(op)
        sources = [*map(self._source, op.operands), self._source_of_memory([op])]
        whole = reduce(or_, sources)
        self.is_whole &= not (Source.EXIT in whole and any(source.is_arbitrary for source in sources))
        if op.name in _PRODUCTS:
            sign = ((sources[0] ^ sources[1]) | reduce(or_, sources[2:])) & Source.SIGN
        else:
            sign = whole & Source.SIGN if op.name in _LINEAR else Source.NOTHING
        active = (result for result in op.results if result in self._context.active)
        return self._sources.update(dict.fromkeys(active, whole & ~Source.SIGN | sign))

    def _pass_on(self, op: Op) -> None:
        for target, source in flows(op):
            if target in self._context.active:
                self._sources[target] = self._source(target) | self._source(source)

    def _trace_effects(self, op: Op) -> None:
        """For one that is not."""
        inside = [*op.walk()]
        sources = [*map(self._source, inputs_of(op)), self._source_of_memory(inside)]
        if any(source and not source & Source.VECTORS for source in sources):
            self._sources.update(dict.fromkeys(op.results, Source.EXIT))
            self._written.update(self._context.family(x.buffer) for x in inside if isinstance(x, Access) and x.writes)

    def _source_of_memory(self, ops: Sequence[Op]) -> Source:
        read = (self._context.family(op.buffer) for op in ops if isinstance(op, Access) and op.results)
        return Source.NOTHING if self._written.isdisjoint(read) else Source.EXIT
