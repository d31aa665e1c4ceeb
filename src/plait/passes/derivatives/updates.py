"""Settle how the iterations of a reversed loop add to the shadows. Those that read one cell forward all update it.

private     no two iterations meet in a cell, so these are ordinary updates
gather      they read at constant shifts; a second loop collects each cell's share, with the same bits in any layout
scatter     the loop does nothing else to that shadow
deferred    it does, so they scatter into an array of their own, which is then added
serial      none of these is known to be right, as where data decide which cells the iterations overwrite
"""

from collections.abc import Callable, Sequence
from functools import partial

from plait.analysis.dependence import ALWAYS, Condition, dependences, either, evaluate
from plait.analysis.nests import Nest
from plait.ir import Buffer, Region, Value
from plait.ir.operations import Access, Load, Parallel
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.context import Context, refuse
from plait.passes.derivatives.editing import Copier, aliases_in, homes_in, inserting, serialise, substitute
from plait.passes.derivatives.gathers import Stencil, stencil_of
from plait.passes.derivatives.hazards import Hazards
from plait.passes.derivatives.mirrors import Cells
from plait.passes.derivatives.tapes import Lanes


def settle(context: Context, loop: Parallel, depth: int, lanes: Lanes | None = None) -> Sequence[Value]:
    """Emit a reversed loop that lies inside so many parallel ones."""
    b, plan = context.b, _Plan(context, loop)

    def serially(loop: Parallel) -> Sequence[Value]:
        if loop.sparse:
            message = f"cannot differentiate this loop over `{loop.sparse.name}`: its iterations may write one cell"
            refuse(message, loop.site, "Let each write only its own cell, or add with +=.")
        _settle_inside(context, loop.body, depth)
        b.site = loop.site
        if lanes:
            lanes.for_one_lane(loop.body)
        return serialise(b, loop, backwards=True)

    def at_once() -> Sequence[Value]:
        b.site = loop.site
        afterwards = [plan.share(updates, way, depth) for updates, way in plan.shared]
        _settle_inside(context, loop.body, depth + 1)
        b.site = loop.site
        results = lanes.emit(loop) if lanes else b.append(loop)
        for step in afterwards:
            step()
        return results

    if not plan.dependent or plan.dependent is ALWAYS or loop.sparse:
        return serially(loop) if plan.dependent else at_once()
    copy = (copier := Copier(b)).op(loop)
    assert isinstance(copy, Parallel)
    context.note_copies(copier)
    is_dependent = evaluate(b, plan.nest, plan.dependent, lambda value: value, otherwise=True)
    return b.when(is_dependent, partial(serially, copy), at_once, likely=False)


def _settle_inside(context: Context, region: Region, depth: int) -> None:
    """The updates that are left meet none of another iteration of the loops around."""
    b, listed, region.ops, renamed = context.b, region.ops, [], dict[Value, Value]()
    with b.inside(region):
        for op in listed:
            b.site = op.site
            if isinstance(op, Access) and op in context.pending:
                _cells(op).bounded(b, ["clamp", "constant"]).add(b, op.value)
            elif isinstance(op, Parallel) and any(context.is_shadow(each.buffer) for each in op.body.find(Access)):
                renamed.update(zip(op.results, settle(context, op, depth), strict=True))
            else:
                for inner in op.regions:
                    _settle_inside(context, inner, depth)
                b.append(op)
    substitute(region, {old: new for old, new in renamed.items() if new is not old})


def _cells(op: Access) -> Cells:
    return Cells(op.buffer, op.mask, op.index, op.proved)


class _Plan:
    def __init__(self, context: Context, loop: Parallel) -> None:
        self.context, self.b, self.loop, self.nest = context, context.b, loop, Nest(loop)
        self.dependent: Condition = []
        """Where the iterations must take turns."""
        self.shared: list[tuple[Sequence[Access], Stencil | str]] = []
        """The updates of each shadow that may meet, and their way."""
        self.own, aliases = loop.body.own_values(), aliases_in(loop.body)
        self.shadows = {buffer: found for buffer, found in self.nest.accesses.items() if context.is_shadow(buffer)}
        for buffer, accesses in self.shadows.items():
            if buffer not in self.own:
                self._choose(buffer, [op for op in accesses if op in context.pending or op.name != "scatter"])
            elif not self.own.issuperset(aliases.origins(buffer)):  # a view of its own, of an array that all share
                self.dependent = ALWAYS

    def _choose(self, buffer: Buffer, accesses: Sequence[Access]) -> None:
        context = self.context
        updates, plain = ([op for op in accesses if (op in context.pending) == side] for side in (True, False))
        aliases = [other for other in self.shadows if context.family(other) == context.family(buffer)]
        if len(aliases) == 1 and not any(map(_is_clamped, updates)) and not self._meeting(accesses):
            return
        places = {self._place(op) for op in plain}
        shared = [op for op in updates if _is_clamped(op) or self._place(op) not in places]
        self.dependent = either([*self.dependent, *self._meeting([op for op in accesses if op not in shared])])
        if not shared:
            return
        order = Hazards(self.loop.body, {})
        reads = [op for other in aliases for op in self.shadows[other] if isinstance(op, Load)]
        may_wait = not any(order.may_follow(read, update) for read in reads for update in shared)
        if may_wait and (stencil := stencil_of(self.nest, shared)):
            self.shared.append((shared, stencil))
        elif may_wait or not plain:
            self.shared.append((shared, "deferred" if plain else "scatter"))
        else:
            self.dependent = either([*self.dependent, *(self._meeting(accesses) if len(aliases) == 1 else ALWAYS)])

    def _place(self, op: Access) -> object:
        return self.nest.reference(mirrors.logical(self.context, op)).coordinates

    def _meeting(self, accesses: Sequence[Access]) -> Condition:
        """Where one iteration may write a cell that another reaches."""
        writes, every = (
            self.nest.references([mirrors.logical(self.context, op) for op in accesses if op.writes or not only_writes])
            for only_writes in (True, False)
        )
        condition: Condition = []
        for found in dependences(self.nest, writes, every):
            condition = either([*condition, *found.possible])
            if condition is ALWAYS or found.is_implied(found.possible, 4):
                return ALWAYS
        return condition

    def share(self, updates: Sequence[Access], way: Stencil | str, depth: int) -> Callable[[], None]:
        """Rewrite some updates, and emit what must come before the loop. Gives what emits the rest, after it."""
        b, context, shadow = self.b, self.context, updates[0].buffer
        if isinstance(way, Stencil):
            return way.gather(context, self.loop)
        target, homes = shadow, homes_in(self.loop.body)
        if way == "deferred":
            target = mirrors.zeroed(
                b, mirrors.mirror(context, shadow, "updates", mirrors.window_for(b, updates, self.own))
            )
        for op in updates:
            region, _ = homes[op]
            with inserting(b, region, region.ops.index(op), replaced=1):
                cells = _cells(op)._replace(buffer=target).bounded(b, ["clamp", "constant"])
                b.site = op.site
                b.emit(
                    "scatter",
                    cells.operands(b, op.value),
                    reducer="add",
                    proved=cells.proved,
                    label=target.name,
                    within=depth,
                )

        def add(at: Sequence[Value]) -> None:
            Cells.inside(shadow, at).add(b, Cells.inside(target, at).load(b))

        return lambda: None if target is shadow else mirrors.each_cell(b, target, add)


def _is_clamped(op: Access) -> bool:
    type = op.buffer.type
    return type.boundary == "clamp" and not op.proved.issuperset(range(type.ndim))
