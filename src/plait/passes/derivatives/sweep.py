"""The reverse sweep over a run of operations: all that a gradient differentiates, or one parallel iteration.

The values of the run itself are still at hand. Those inside its branches and loops are computed again where that is
possible, and else the forward sweep is made to save them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from functools import reduce
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.analysis.slices import backward_slice
from plait.ir import Buffer, Op, Region, Value, types_of
from plait.ir.operations import (
    Access,
    Check,
    Composite,
    If,
    Load,
    Query,
    Restride,
    Rule,
    Shuffle,
    Store,
)
from plait.ops import PRIMITIVES, Vector
from plait.passes.derivatives import mirrors, shadows
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.continuations import Continuation, needs_continuation
from plait.passes.derivatives.editing import (
    Copier,
    drop_checks,
    export,
    inputs_of,
    inserting,
    known_inside,
    placeholder,
    zeros,
)
from plait.passes.derivatives.hazards import Hazards
from plait.passes.derivatives.mirrors import Cells

if TYPE_CHECKING:
    from plait.passes.derivatives.tapes import Lanes


@lightclass(frozen=False, eq=False)
class Scope:
    """A region under reversal."""

    forward: Region
    reverse: Region
    recall: Callable[[Value], Value] | None = None
    """Has the forward sweep save one of its values. None if they are at hand."""
    loop: Op | None = None
    """The loop whose body it is."""
    is_recording: Value | None = None
    """For a serial loop: whether the forward iteration goes on the tape."""
    primals: dict[Value, Value] = field(default_factory=dict)
    adjoints: dict[Value, Value] = field(default_factory=dict)
    shadows: dict[Buffer, Buffer] = field(default_factory=dict)


Reversal = Callable[["Sweep", Any], None]


class Sweep:
    def __init__(
        self, context: Context, hazards: Hazards, reversals: dict[type[Op], Reversal], outer: "Sweep | None"
    ) -> None:
        """`reversals` are for loops, rules and the factorisations that have a continuation."""
        self.context, self.b, self.hazards, self.reversals, self.outer = context, context.b, hazards, reversals, outer
        self.scopes: list[Scope] = []
        self.outer_shadow: Callable[[Buffer], Buffer] = outer.shadow if outer else _missing
        self.cached: set[Op] = set()
        """Of a parallel iteration: the loads that are not to be repeated, as the forward loop saves their results."""
        self.lanes: Lanes | None = None
        """Of a parallel iteration: where its loops may keep their tapes."""
        self.cells: dict[Value, Load] = outer.cells if outer else {}
        """Placeholders whose adjoints are the totals for cells that all iterations of a loop read."""
        self.continuations: dict[Op, Continuation] = {}
        self._totals: dict[Hashable, Value] = {}
        self._owners: dict[Value, Scope] = {}

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def reverse(self, scope: Scope, seeds: Sequence[tuple[Value, Value | None]]) -> dict[Value, Value]:
        """Emit the reverse of a region, from the adjoints of some values. Gives those of the values from before it."""
        site, forward = self.b.site, scope.forward
        if not self.scopes:
            shadows.add_twins(self.context, forward, self.outer_shadow)
        self.scopes.append(scope)
        for factorisation in [op for op in forward.ops if needs_continuation(op, self.context.active)]:
            self.continuations[factorisation] = continuation = Continuation(self, factorisation)
            probes = continuation.of_results
            seeds = [*seeds, *((probes[value], adjoint) for value, adjoint in seeds if value in probes)]
        self.claim([*forward.args, *(result for op in forward.ops for result in op.results)])
        with self.b.inside(scope.reverse):
            for value, adjoint in seeds:
                self.add(value, adjoint)
            for op in forward.ops[::-1]:
                self.b.site = op.site
                self._reverse(op)
        self.scopes.pop()
        self.b.site = site
        return scope.adjoints

    def _reverse(self, op: Op) -> None:
        if isinstance(op, Access) and op.writes:
            return self._reverse_write(op) if op.buffer in self.context.active else None
        if self.scope.adjoints.keys().isdisjoint(op.results) and not (op.regions and self.writes_actively(op)):
            return None
        if isinstance(op, If):
            return self._reverse_branch(op)
        if op.regions or op in self.continuations:
            return self.reversals[type(op)](self, op)
        cotangents = self.take(op.results)
        match op, cotangents:
            case Load(), [Value() as g]:
                self.add(op.value, self._outside(op, g) if op.value in self.context.active else None)
                self.add_to_cells(op, g)
            case Shuffle(), [Value() as g]:
                self._reverse_shuffle(op, g)
            case _:
                self._reverse_by_rule(op, cotangents)
        return None

    # Adjoints

    def add(self, value: Value, adjoint: Vector) -> None:
        if adjoint is not None and value in self.context.active:
            adjoints, adjoint = self.scope.adjoints, self.b.value(adjoint)
            adjoints[value] = adjoints[value] + adjoint if value in adjoints else adjoint

    def take(self, values: Sequence[Value]) -> list[Value | None]:
        return [self.scope.adjoints.pop(value, None) for value in values]

    def take_or_zeros(self, values: Sequence[Value]) -> list[Vector]:
        return [self.scope.adjoints.pop(value, zeros(value.type)) for value in values]

    def add_totals(self, totals: dict[Value, Value]) -> None:
        """What a loop has added up for the values and the cells from before it."""
        for value, total in totals.items():
            if value in self.cells:
                self.add_to_cells(self.cells[value], total, has_run=False)
            else:
                self.add(value, total)

    def writes_actively(self, op: Op) -> bool:
        written = (each.outputs if isinstance(each, Rule) else each.operands[:1] * each.writes for each in op.walk())
        return any(isinstance(value, Buffer) and value in self.context.active for own in written for value in own)

    # Forward values

    def claim(self, values: Sequence[Value], scope: Scope | None = None) -> None:
        self._owners.update(dict.fromkeys(values, scope or self.scope))

    @contextmanager
    def beside(self, op: Op, *, after: bool = False) -> Iterator[None]:
        """Add to the forward sweep, next to an operation of the open scope."""
        forward = self.scope.forward
        with inserting(self.b, forward, forward.ops.index(op) + after) as added:
            yield
        self.claim([result for each in added.ops for result in each.results])

    def primal(self, wanted: Value) -> Value:
        """A forward value, for the reverse sweep."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            scope, op = self._owners.get(value), value.op
            if not (scope and scope.recall) or value in scope.primals:
                pending.pop()
            elif not (op and self._may_repeat(op, scope)):
                scope.primals[value] = self.context.note_alias(scope.recall(value), value)
            elif missing := [each for each in inputs_of(op) if self._known(each) is None]:
                pending += missing
            else:
                copier = Copier(self.b, {each: cast(Value, self._known(each)) for each in inputs_of(op)})
                scope.reverse.ops.append(copy := copier.op(op))
                scope.primals.update(
                    zip(op.results, map(self.context.note_alias, copy.results, op.results), strict=True)
                )
                drop_checks(each for each in copy.walk() if isinstance(each, Load))
        return cast(Value, self._known(wanted))

    def _known(self, value: Value) -> Value | None:
        scope = self._owners.get(value)
        return scope.primals.get(value) if scope and scope.recall else value

    def _may_repeat(self, op: Op, scope: Scope) -> bool:
        """An array that the scope itself comes by is not kept for the sake of one number."""
        arrays = (value for each in op.walk() for value in each.operands if isinstance(value, Buffer))
        return all(self._owners.get(array) is not scope for array in arrays) and all(map(self.may_run_again, op.walk()))

    def may_run_again(self, op: Op) -> bool:
        """In the reverse sweep, with the same results. This does not look into its regions."""
        if isinstance(op, Load):
            return op in self.hazards and op not in self.cached and not self.hazards.is_overwritten(op.buffer, op)
        is_plain_branch = isinstance(op, If) and not any(isinstance(each, Buffer) for each in op.results)
        return op.is_pure or is_plain_branch or isinstance(op, Check | Query | Restride)

    def shadow(self, buffer: Buffer) -> Buffer:
        scope, op = self._owners.get(buffer), buffer.op
        if buffer in self.context.twins and scope:
            return cast(Buffer, self.primal(self.context.twins[buffer]))
        if not scope:
            return self.outer_shadow(buffer)
        if buffer not in scope.shadows:
            with self.b.inside(scope.reverse):
                if isinstance(op, Restride) and not op.is_detached:
                    made = shadows.view_of_shadow(self.context, op, self.shadow(op.memory), self.primal)
                else:
                    made = shadows.new_shadow(self.context, buffer, self.primal)
            scope.shadows[buffer] = made
        return scope.shadows[buffer]

    # Values

    def _reverse_by_rule(self, op: Op, cotangents: Sequence[Value | None]) -> None:
        """The rule is traced on the forward values. Only then does it show which of them the active operands need."""
        b, pairs = self.b, zip(cotangents, op.results, strict=True)
        with b.inside(Region(())) as traced:
            g = b.values([zeros(result.type) if each is None else each for each, result in pairs])
            if isinstance(op, Composite):
                slopes = op.function.pull_back(op.sizes, g, op.results, op.operands)
            else:
                pullback = PRIMITIVES[op.name].pullback
                assert pullback, op
                with np.errstate(all="ignore"):
                    slopes = list(pullback(*g, *op.results, *op.operands))
            wanted = zip(op.operands, slopes, strict=True)
            given = [(x, b.value(slope)) for x, slope in wanted if slope is not None and x in self.context.active]
        for each in backward_slice(traced.ops, [slope for _, slope in given]):
            each.operands = tuple(map(self.primal, each.operands))
            self.scope.reverse.ops.append(each)
        for operand, slope in given:
            self.add(operand, slope)

    def _reverse_shuffle(self, op: Shuffle, g: Value) -> None:
        """An element that was picked several times gets the sum of as many shuffles."""
        picks, start = op.picks.ravel(), 0
        for source in op.operands:
            size = prod(source.shape)
            places, start = np.flatnonzero((start <= picks) & (picks < start + size)), start + size
            if source not in self.context.active or not places.size:
                continue
            layers = list[Any]()
            counts = np.zeros(size, np.intp)
            for place, element in zip(places, picks[places] - (start - size), strict=True):
                if counts[element] == len(layers):
                    layers.append(np.full(size, picks.size))
                layers[counts[element]][element] = place
                counts[element] += 1
            nothing = zeros(g.type._replace(shape=()))
            self.add(
                source, ops.even_odd(ops.add, [ops.shuffle([g, nothing], x.reshape(source.shape)) for x in layers])
            )

    # Memory

    def _cells(self, access: Access, *, has_run: bool = True) -> Cells:
        """Of its buffer's shadow. Unless the access is known to have run, its index may be out of bounds."""
        shadow, mask, index = self.shadow(access.buffer), self.primal(access.mask), map(self.primal, access.index)
        bounded = access.buffer if access.buffer.type.sparse else shadow
        cells = Cells(bounded, mask, [*index], known_inside(access) if has_run else frozenset())
        if not has_run:  # and an empty field has nothing to clamp or wrap to
            is_filled = (ops.lt(0, extent) for _, extent in mirrors.ranges_of(self.b, bounded))
            cells = cells._replace(mask=reduce(ops.and_, is_filled, mask)).bounded(self.b, ["error"])
        return mirrors.locate(self.context, bounded, shadow, cells, clip=access.clip)

    def _outside(self, load: Load, g: Value) -> Vector:
        """The part of a load's adjoint that belongs to its fill."""
        mask, at = self.primal(load.mask), [*map(self.primal, load.index)]
        if load.clip:
            ranges = mirrors.ranges_of(self.b, cast(Buffer, self.primal(load.buffer)))
            mask = mirrors.inside(mask, at, ranges)
        return ops.select(mask, 0, g)

    def add_to_cells(self, load: Load, g: Value, *, has_run: bool = True) -> None:
        context, loop = self.context, next((scope for scope in self.scopes[::-1] if scope.loop), None)
        if load.buffer not in context.active:
            return
        if loop and self._is_invariant(load, loop):
            key = load.buffer, load.mask, load.clip, *load.index
            total = self._totals.setdefault(key, placeholder(self.b, g.type))
            self.cells.setdefault(total, load.on(load.operands))  # as it is now, before it may read a snapshot
            context.active.add(total)
            self.add(total, g)
            return
        self.update(self._cells(load, has_run=has_run), g)

    def _is_invariant(self, load: Load, loop: Scope) -> bool:
        """Whether all iterations read the same cells, in an array that they do not write."""
        inside, family = self.scopes[self.scopes.index(loop) :], self.context.family
        if any(self._owners.get(value) in inside for value in (load.buffer, load.mask, *load.index)):
            return False
        return all(family(op.buffer) != family(load.buffer) for op in loop.forward.find(Access) if op.writes)

    def update(self, cells: Cells, g: Value) -> None:
        """Add to the cells that a read has reached."""
        if self.outer:
            self.b.emit("scatter", cells.operands(self.b, g), reducer="add", proved=cells.proved)
            self.context.pending.add(self.b.last)
        else:
            cells.bounded(self.b, ["clamp", "constant"]).add(self.b, g)

    def _reverse_write(self, op: Access) -> None:
        """A store hands the cell's adjoint to its value. An update, which can only be a sum here, shares it."""
        b, is_overwrite = self.b, isinstance(op, Store) and not op.fills
        if not (is_overwrite or op.value in self.context.active):
            return
        cells = self._cells(op)
        if not is_overwrite:
            return self.add(op.value, cells.load(b))
        taken = []
        for piece, zero in cells.pieces(b, op.value.dtype.type(0))[::-1]:  # of two stores to a cell, the later counts
            taken.append(piece.load(b))
            piece.store(b, zero)
        whole = taken[0] if len(taken) == 1 else ops.shuffle(taken[::-1], ops.positions(op.value.shape))
        return self.add(op.value, whole)

    # Branches

    def _reverse_branch(self, op: If) -> None:
        b, outer, results = self.b, self.scope, op.results
        cotangents, sides = self.take(results), list[Scope]()
        for side in op.regions:

            def recall(value: Value, side: Region = side) -> Value:
                result = self.context.note_alias(export(b, op, side, value), value)
                self.claim([result], outer)
                return self.primal(result)

            sides.append(Scope(side, b.region(), recall))
            self.reverse(sides[-1], [*zip(side.results, cotangents, strict=False)])
        values = list(sides[0].adjoints | sides[1].adjoints)
        differing = [value for value in values if sides[0].adjoints.get(value) is not sides[1].adjoints.get(value)]
        for scope in sides:
            with b.inside(scope.reverse):
                scope.reverse.results = b.values([scope.adjoints.get(x, zeros(x.type)) for x in differing])
        merged = b.emit(
            "if", [self.primal(op.condition)], types_of(differing), [scope.reverse for scope in sides], **op.attrs
        )
        for value, adjoint in (sides[0].adjoints | dict(zip(differing, merged, strict=True))).items():
            self.add(value, adjoint)


def _missing(buffer: Buffer) -> Buffer:
    raise AssertionError(f"{buffer} has no shadow")
