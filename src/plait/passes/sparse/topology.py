"""Turn masks, lists and the operations on a tree's topology into accesses to trees of dense and pointer levels.

A write first marks its cell or extends its list. A loop runs its body only where the mask or the length says so, and
reads those from a snapshot if it may change them. What a parallel loop deactivates is noted, and released when the
outermost one has ended; so in a launch a tree only ever grows.

Assumes unrolled IR. Guarantees that no `Topology` operation is left, and that the passes after it may take every
cell of an active block for active.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Function, Op, Region, Value, types_of
from plait.ir.operations import Access, Activate, Append, Atomic, Deactivate, Parallel, Scatter, Store, Topology, Upkeep
from plait.ops import Vector
from plait.passes.core.buffers import load
from plait.passes.core.parts import has_state, is_own_cell, state_of, uses_topology
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.addressing import bounds_of
from plait.passes.routines.trees import Tree
from plait.passes.schedule.tasks import identities, once_each
from plait.passes.sparse.cells import Cell
from plait.passes.sparse.deferral import Log, with_doomed, with_log, with_snapshot
from plait.passes.sparse.upkeep import expand_tiles, keep_up
from plait.storage import Gate

_WRITES = (Store, Scatter, Atomic)
_Key = tuple[Buffer, Gate]


def lower_topology(function: Function, trees: type[Tree] = Tree) -> Function:
    """`trees` is the target's way to list blocks and to copy masks."""
    return _Lowering(function, trees).run(function) if uses_topology(function) else function


def _own_writes(region: Region, loops: Sequence[Parallel] = ()) -> Iterator[Op]:
    """The writes to a cell that a loop around them is visiting, which is therefore active."""
    for op in region.ops:
        if isinstance(op, _WRITES) and any(is_own_cell(op, loop) for loop in loops):
            yield op
        for inner in op.regions:
            yield from _own_writes(inner, [*loops, op] if isinstance(op, Parallel) and op.sparse else loops)


class _Lowering(Rewriter):
    def __init__(self, function: Function, trees: type[Tree]) -> None:
        super().__init__()
        self.tree = partial(trees, self.b)
        self.own = set(_own_writes(function.body))
        self.loops: list[Parallel] = []
        """The parallel loops around, the outermost first."""
        self.dooms: dict[_Key, Callable[[Cell], None]] = {}
        self.logs: dict[_Key, Log] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Parallel | Deactivate | Upkeep) and not self.loops:
            expand_tiles(self.b, op)
        if isinstance(op, Upkeep):
            keep_up(self.tree(op.buffer), op.on(operands))
            return []
        if isinstance(op, Parallel):
            self.loops.append(op)
            results = self.logged(op, operands) if len(self.loops) == 1 else self.loop(op, operands)
            self.loops.pop()
            return results
        if isinstance(op, Topology):
            return self.operation(op, Cell(self.b, op.buffer, op.label, operands[1:]))
        if isinstance(op, _WRITES) and has_state(op.buffer):
            return self.write(op, operands)
        return self.copy(op, operands)

    def grows(self, loop: Op, field: Buffer) -> bool:
        """Whether a loop may activate cells of a field's tree."""
        changes = (op for op in loop.body.walk() if isinstance(op, (*_WRITES, Activate, Append)))
        return any(op.buffer.tree == field.tree and op not in self.own for op in changes)

    def operation(self, op: Topology, cell: Cell) -> Sequence[Value]:
        gate = cell.field.type.gate(op.level)
        match op.name:
            case "is_active":
                return [cell.is_active(gate)]
            case "length":
                return [cell.length()]
            case "append":
                return [cell.append()]
            case "activate":
                cell.activate(gate)
            case "deactivate" if self.loops and (cell.field, gate) in self.dooms:
                self.dooms[cell.field, gate](cell)
            case "deactivate" if self.loops:
                cell.deactivate_later(gate, self.logs[cell.field, gate], may_grow=self.grows(self.loops[0], cell.field))
            case "deactivate":
                cell.deactivate(gate)
        return []

    # Writes

    def write(self, op: Access, operands: list[Value]) -> Sequence[Value]:
        b, field = self.b, op.buffer
        if op in self.own:
            is_alone = isinstance(op, Store) and len(self.loops) == 1 and not self.grows(self.loops[0], field)
            return self.copy(op, operands, exclusive=True) if is_alone else self.copy(op, operands)
        mask, index = operands[1], op.on(operands).index
        if op.clip:
            pairs = zip(index, bounds_of(b, field), strict=True)
            mask = reduce(ops.and_, ((at >= low) & (at < low + extent) for at, (low, extent) in pairs), mask)
        activate = partial(self.activate_all, field, op.label, mask, index[: field.type.ndim])
        if self.loops:  # the elements of a cell share this, as nothing is deactivated in between
            b.remember(("activated", field, mask, *index[: field.type.ndim]), activate)
        else:
            activate()
        # A scatter may be put off until after the loop, and a list may count a chunk that another thread is making.
        has_block = not isinstance(op, Scatter) and field.type.gate().test == "mask"
        return self.copy(op, operands, active=True) if has_block else self.copy(op, operands)

    def activate_all(self, field: Buffer, name: str, mask: Value, index: Sequence[Value]) -> None:
        b, gate = self.b, field.type.gate()
        if gate.test == "mask":
            masks = state_of(self.b, field, writing=True)
            b.emit("store", [masks, mask, np.ones(mask.shape, bool), *index], label=name)
            return
        for lane in np.ndindex(mask.shape):
            b.when(mask[lane], partial(Cell(b, field, name, [at[lane] for at in index]).activate, gate))

    # Loops

    def logged(self, op: Parallel, bounds: list[Value]) -> Sequence[Value]:
        """An outermost loop, inside marks or a log for each level that it deactivates."""
        groups: dict[_Key, list[Deactivate]] = {}
        for inner in op.body.walk():
            if isinstance(inner, Deactivate):
                groups.setdefault((inner.buffer, inner.buffer.type.gate(inner.level)), []).append(inner)
        once = set(once_each(op.body))

        def enter(key: _Key, rest: Callable[[], Sequence[Value]], log: Log) -> Sequence[Value]:
            self.logs[key] = log
            return rest()

        def doom(key: _Key, rest: Callable[[], Sequence[Value]], marks: Buffer) -> Sequence[Value]:
            is_alone = all(is_own_cell(call, op) for call in groups[key]) and once.issuperset(groups[key])
            self.dooms[key] = partial(Cell.doom, marks=marks, is_alone=is_alone)
            return rest()

        self.dooms, visited = {}, op.sparse
        run: Callable[[], Sequence[Value]] = partial(self.loop, op, bounds)
        for key, calls in groups.items():
            field, gate = key
            if gate.test == "mask" and visited and visited.tree == field.tree and not self.grows(op, field):
                run = partial(
                    with_doomed, self.tree(field), state_of(self.b, field, writing=True), partial(doom, key, run)
                )
            else:
                most = self.iterations(op, bounds) * len(calls) if once.issuperset(calls) else None
                run = partial(with_log, self.b, *key, most, partial(enter, key, run))
        return run()

    def iterations(self, op: Parallel, bounds: Sequence[Value]) -> Value:
        rank, field = len(bounds) // 2, op.sparse
        sides = [stop - start for start, stop in zip(bounds[:rank], bounds[rank:], strict=True)]
        return saturated_product(self.b, [Tree(self.b, field).used(), field.type.block_cells] if field else sides)

    def loop(self, op: Parallel, bounds: list[Value]) -> Sequence[Value]:
        field = op.field
        if field is None or not has_state(field):
            return self.copy(op, bounds)
        state, is_shared = state_of(self.b, field, writing=True), len(self.loops) > 1
        if not self.grows(op, field):
            return self.guarded(op, bounds, [state])

        def run(snapshot: Buffer) -> Sequence[Value]:
            return self.guarded(op, bounds, [snapshot, *[state] * is_shared])

        return with_snapshot(self.tree(field), state, run, is_shared=is_shared)

    def guarded(self, op: Parallel, bounds: list[Value], states: Sequence[Buffer]) -> Sequence[Value]:
        """The loop over whole blocks, with its body only for the cells that all the states have active."""
        assert op.field
        b, gate, rank = self.b, op.field.type.gate(), op.rank
        neutral = partial(identities, op.reducers, types_of(op.results))

        def body(*index: Value) -> Sequence[Value]:
            tests = [load(b, state, index) for state in states]
            if gate.test == "length":
                tests = [index[gate.axis] - bounds[gate.axis] < length for length in tests]
            return b.when(reduce(ops.and_, tests), partial(self.inline, op.body, *index), neutral)

        return b.parallel(bounds[:rank], bounds[rank:], body, **op.attrs, masked=gate.test == "mask")
