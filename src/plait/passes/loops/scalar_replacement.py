"""Scalar replacement: keep a cell in a register for as long as its index stays the same.

    hoist_loads     for a whole parallel loop, if no iteration writes it: a table of offsets, a 0-D field
    hold_cells      within an iteration: `force[i] += f` in a loop over neighbours, or a store in both branches
    carry_stores    from one iteration of a serial loop to the next (predictive commoning): `y[i] = a * y[i - 1]`

An access that is moved must not be able to fail, so the first two are for the interior of a partitioned loop. Each
gives a condition on the fields, without which that interior is empty. Nothing leaves a `while` loop, which may be
waiting for another thread's write.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import combinations, groupby, islice, takewhile
from typing import NamedTuple

from plait import ops
from plait._lightclass import lightclass
from plait.analysis import cost
from plait.analysis.accesses import Cell, cell_of
from plait.analysis.ranges import Facts, LazyFacts
from plait.ir import Buffer, Function, Op, Region, Value, types_of
from plait.ir.machine import Part
from plait.ir.operations import Access, Atomic, For, If, Load, Loop, Parallel, Scatter, Store
from plait.ops import Vector, kind
from plait.passes.core.buffers import load
from plait.passes.core.folder import Folder
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.overlap import are_apart, chooses_arrays, fields_in


class _Use(NamedTuple):
    access: Access
    path: tuple[tuple[Region, Op], ...]
    """Each region around it from the loop's body inward, with the operation there that holds it."""
    cell: Cell | None
    """None unless it is a plain access to one element of a field, which may be moved."""

    def is_inside(self, loop: type[Loop], depth: int = 0) -> bool:
        return any(isinstance(op, loop) for _, op in self.path[depth:])


def _uses(facts: Facts, region: Region, outer: tuple[tuple[Region, Op], ...] = ()) -> Iterator[_Use]:
    for op in region.ops:
        if isinstance(op, Access):
            is_plain = isinstance(op, (Load, Store)) and op.is_unconditional and op.buffer.is_array
            may_move = is_plain and all(isinstance(around, (If, For)) for _, around in outer)
            yield _Use(op, (*outer, (region, op)), cell_of(facts, op) if may_move else None)
        for inner in op.regions:
            yield from _uses(facts, inner, (*outer, (region, op)))


def _written(body: Region) -> list[Buffer]:
    """The dense fields that a region writes, which other fields may overlap."""
    return [field for field in fields_in(body, Store, Scatter, Atomic) if not field.type.sparse]


# For a whole loop


def hoist_loads(rewriter: Rewriter, body: Region) -> tuple[dict[Op, Value], Value]:
    """Emit here the loads of an old body that all iterations do alike. Gives their values, and whether these hold.

    An index that is shifted by such a value can then be proved, and what follows from them alone is computed once.
    """
    if chooses_arrays(body):
        return {}, rewriter.b.value(True)
    b, written, uses = rewriter.b, _written(body), {use.access: use for use in _uses(LazyFacts(), body)}
    steady = {op for op, use in uses.items() if use.cell and not op.buffer.type.sparse and op.buffer not in written}
    needed = _worth_hoisting(_invariant(body, steady))
    # Only this iteration's earlier stores, through another field, can invalidate a hoisted load.
    early = {op for op in takewhile(lambda op: not op.writes, uses) if not uses[op].is_inside(For)}
    late = [op.buffer for op in needed if isinstance(op, Load) and op not in early]
    is_valid = are_apart(b, rewriter.buffers(written), rewriter.buffers(late), may_interleave=True)
    loads = dict[Op, Value]()
    for op in needed:
        operands = [rewriter.new[operand] for operand in op.operands]
        if isinstance(op, Load):
            is_inside, loads[op] = _read_if_inside(b, op.on(operands))
            is_valid &= is_inside
        rewriter.new.update(zip(op.results, [loads[op]] if op in loads else rewriter.copy(op, operands), strict=True))
    return loads, is_valid


def _invariant(body: Region, steady: Container[Op]) -> list[Op]:
    """The operations whose results no iteration changes, given the loads of memory that none writes."""
    changing, found = set(body.args), []
    for op in body.walk():
        if (op.is_pure or op in steady) and changing.isdisjoint(op.operands):
            found.append(op)
        else:
            changing.update(op.results, *(region.args for region in op.regions))
    return found


def _worth_hoisting(invariant: list[Op]) -> list[Op]:
    """Some of the loads, and what they need. A float that is only broadcast comes as quickly from memory."""
    used = {operand for op in invariant for operand in op.operands}
    loaded = (op.results[0] for op in invariant if isinstance(op, Load))
    wanted = set(islice((value for value in loaded if value in used or kind(value.dtype) != "f"), Cpu.hoisted_loads))
    for op in reversed(invariant):
        if not wanted.isdisjoint(op.results):
            wanted.update(op.operands)
    return [op for op in invariant if not wanted.isdisjoint(op.results)]


def _read_if_inside(b: Folder, access: Load) -> tuple[Value, Value]:
    field, axes = access.buffer, zip(access.index, bounds_of(b, access.buffer), strict=True)
    is_inside = reduce(ops.and_, ((at >= low) & (at < low + size) for at, (low, size) in axes), b.value(True))
    return is_inside, b.when(is_inside, lambda: [load(b, field, access.index)], lambda: [field.type.dtype.type(0)])[0]


# Within an iteration


@lightclass(eq=False)
class _Held:
    """Accesses to one field. Their cells are read just before the first, and written just after the last."""

    uses: Sequence[_Use]
    depth: int
    """Of the region in which that happens."""

    @property
    def stores(self) -> dict[frozenset[Region], list[_Use]]:
        """Cells that are stored in the same regions share a flag that says so, and are written back together."""
        stores = [use for use in self.uses if isinstance(use.access, Store)]
        regions, found = defaultdict(set), defaultdict(list)
        for store in stores:
            regions[store.cell].add(store.path[-1][0])
        for store in stores:
            found[frozenset(regions[store.cell])].append(store)
        return found


def hold_cells(b: Folder, body: Region) -> tuple[Region, Value]:
    """An interior that `b` has just made, with cells in registers; and whether the fields allow that."""
    if chooses_arrays(body) or not (held := list(_choose(b.facts, body))):
        return body, b.value(True)
    fields, written = list(dict.fromkeys(each.uses[0].access.buffer for each in held)), _written(body)
    apart = partial(are_apart, b, may_interleave=True)
    is_valid = apart(written, fields) & apart([field for field in fields if field in written], fields_in(body, Access))
    intervals = [b.facts.interval(arg) for arg in body.args]
    return b.nest("loop", types_of(body.args), partial(_Holder(b, held).inline, body), intervals), is_valid


def _choose(facts: Facts, body: Region) -> Iterator[_Held]:
    uses, inner = list(_uses(facts, body)), body.own_values()
    # A store to a sparse field may activate its block, which a question about the tree would see.
    sees_trees = any(isinstance(op.buffer.op, Part) for op in body.find(Load, Atomic))
    by_field = defaultdict[Buffer, list[_Use]](list)
    for use in uses:
        op = use.access
        is_seen = sees_trees and isinstance(op, Store) and op.buffer.type.sparse and not op.active
        by_field[op.buffer].append(use if op.is_proved and not is_seen else use._replace(cell=None))
    runs = groupby((use.access.buffer, use.access.name) for use in uses)
    runs_of_stores = Counter(field for (field, name), _ in runs if name == "store")
    for field, own in by_field.items():
        if len(cells := {use.cell for use in own if use.cell}) > Cpu.held_cells:
            continue
        if all(isinstance(use.access, Load) for use in own):
            yield from _out_of_loops(own, inner)
        elif (held := _widest(own, inner)) and all(a.is_apart(c) for a, c in combinations(cells, 2)):
            # The elements of a row move together, although other accesses lie between them in the source.
            is_row = runs_of_stores[field] > 1 and _share_rows(cells)
            yield from [held] if is_row or _is_reused(held) else ()


def _widest(uses: Sequence[_Use], inner: set[Value]) -> _Held | None:
    """Outside every `for` that does not move the cells, but otherwise in the innermost region that has all uses.

    None if a cell is not known there. `inner` has the values that the body defines.
    """
    atoms = inner & {atom for use in uses if use.cell for atom in use.cell.atoms}
    levels = zip(*(use.path for use in uses), strict=False)
    path = [level[0] for level in takewhile(lambda level: len({region for region, _ in level}) == 1, levels)]
    if not all(use.cell for use in uses) or atoms.difference(*(region.args for region, _ in path)):
        return None
    first = max((depth for depth, (region, _) in enumerate(path) if not atoms.isdisjoint(region.args)), default=0)
    return _Held(uses, next((k for k in range(first, len(path)) if isinstance(path[k][1], For)), len(path) - 1))


def _out_of_loops(loads: Sequence[_Use], inner: set[Value]) -> Iterator[_Held]:
    """Of a field that is only read, the loads that can leave a loop, grouped by the region that they go to."""
    groups = defaultdict[tuple[Region, int], list[_Use]](list)
    for use in loads:
        if (held := _widest([use], inner)) and use.is_inside(For, held.depth):
            groups[use.path[held.depth][0], held.depth].append(use)
    return (_Held(uses, depth) for (_, depth), uses in groups.items())


def _is_reused(held: _Held) -> bool:
    """Whether a cell is touched in a loop, or again after a store."""
    stored = set[Cell | None]()
    for use in held.uses:
        if use.is_inside(For, held.depth) or use.cell in stored:
            return True
        if isinstance(use.access, Store):
            stored.add(use.cell)
    return False


def _share_rows(cells: Collection[Cell]) -> bool:
    return len({tuple(form for form in cell.forms if form.terms) for cell in cells}) < len(cells)


class _Unchanged(dict[Value, Value]):
    """What lies outside the region that is being rewritten stays as it is."""

    def __missing__(self, value: Value) -> Value:
        return value


_Key = tuple[_Held, Cell | frozenset[Region] | None]
"""Names the register of a cell or a flag."""


class _Holder(Rewriter):
    def __init__(self, b: Folder, held: Sequence[_Held]) -> None:
        super().__init__()
        self.b, self.new = b, _Unchanged()
        self.keys: dict[Op, _Key] = {use.access: (each, use.cell) for each in held for use in each.uses}
        self.firsts, self.lasts = defaultdict[Op, list[_Held]](list), defaultdict[Op, list[_Held]](list)
        for each in held:
            self.firsts[each.uses[0].path[each.depth][1]].append(each)
            self.lasts[each.uses[-1].path[each.depth][1]].append(each)
        self.changes: dict[Op, dict[_Key, None]] = defaultdict(dict)
        """The keys of `state` that an operation sets, or one inside it."""
        self.state: dict[_Key, Value] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        for held in self.firsts.get(op, ()):
            self.fetch(held)
        self.b.site, results = op.site, list[Value]()
        if isinstance(op, Store) and op in self.keys:
            self.state.update(zip(self.changes[op], self.b.values([op.on(operands).value, True]), strict=True))
        elif op in self.keys:
            results += [self.state[self.keys[op]]]
        else:
            results += self.threaded(op, operands) if op in self.changes else self.copy(op, operands)
        for held in self.lasts.get(op, ()):
            for flag, stores in held.stores.items():
                self.b.when(self.state[held, flag], partial(self.write_back, stores))
        return results

    def fetch(self, held: _Held) -> None:
        zero = self.b.value(held.uses[0].access.buffer.type.dtype.type(0))
        self.state.update(((held, use.cell), zero) for use in held.uses)
        for cell, use in {use.cell: use for use in held.uses if isinstance(use.access, Load)}.items():
            (self.state[held, cell],) = self.access(use, zero)
        for flag, stores in held.stores.items():
            self.state[held, flag] = self.b.value(False)
            for store in stores:
                for _, op in store.path[held.depth :]:
                    self.changes[op] |= dict.fromkeys([(held, store.cell), (held, flag)])

    def write_back(self, stores: Sequence[_Use]) -> None:
        for key, store in {self.keys[store.access]: store for store in stores}.items():
            self.access(store, self.state[key])

    def access(self, use: _Use, value: Value) -> Sequence[Value]:
        assert use.cell
        b, old = self.b, use.access
        b.site, index = old.site, [b.compute(b.facts.substituted(form, self.new)) for form in use.cell.forms]
        return self.copy(old, b.values([old.buffer, True, value, *index]))

    def threaded(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """An `if` or a `for` loop that also gives the state that it changes."""
        b, before, keys = self.b, self.state, [*self.changes[op]]

        def run(region: Region, *args: Value) -> list[Value]:
            self.state = before | dict(zip(keys, args[len(region.args) :], strict=False))
            return [*self.inline(region, *args[: len(region.args)]), *(self.state[key] for key in keys)]

        bodies = [partial(run, region) for region in op.regions]
        if isinstance(op, If):
            results = b.when(operands[0], *bodies, likely=op.likely)
        else:
            results = b.count(operands[0], operands[1], [*operands[2:], *(before[key] for key in keys)], bodies[0])
        # A flag that is known to be set stays so.
        pairs = zip(keys, results[len(op.results) :], strict=True)
        self.state = before | {
            key: value for key, value in pairs if isinstance(key[1], Cell) or b.facts.number(before[key]) != 1
        }
        return results[: len(op.results)]


# From one iteration to the next


def carry_stores(function: Function) -> Function:
    """A pass on unrolled IR. The first iteration is peeled, so that each access that is left fails where it did.

    A recurrence of floats would otherwise wait for memory in every step. Integers are carried only for a cell that
    stays the same: LLVM makes branches of the minima of the others, which costs more.
    """
    facts = LazyFacts()
    found: dict[Op, _Recurrence] = {
        loop: each for loop in function.body.find(For) if (each := _recurrence(facts, loop))
    }
    return _Carrier(found).run(function) if found else function


class _Recurrence(NamedTuple):
    stored: Value
    loads: Sequence[Load]
    """Those that read what the iteration before has stored."""


def _recurrence(facts: Facts, loop: For) -> _Recurrence | None:
    """No write may come between the store and a load, since any two fields may overlap."""
    body, writes = loop.body, [op for op in loop.body.walk() if op.writes]
    if not writes or not isinstance(store := writes[-1], Store):
        return None
    if store not in body.ops or body.find(Loop, Parallel) or cost.size(body) > Cpu.small_body:
        return None
    uses = list(_uses(facts, body))
    cell = next(use.cell for use in uses if use.access is store)
    if cell is None or {cell.buffer, *cell.atoms} & body.own_values() - {loop.counter}:
        return None
    if kind(store.value.dtype) != "f" and loop.counter in cell.atoms:
        return None
    before = takewhile(lambda op: op is not writes[0], body.walk())
    earlier = {use.access for use in uses if use.cell == cell.moved(loop.counter, -1)}
    loads = [op for op in before if isinstance(op, Load) and op in earlier]
    return _Recurrence(store.value, loads) if loads else None


class _Carrier(Rewriter):
    def __init__(self, recurrences: Mapping[Op, _Recurrence]) -> None:
        super().__init__()
        self.recurrences = recurrences
        self.carried: dict[Op, Value] = {}
        """What each load gives, in the iterations after the first."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.carried:
            return [self.carried[op]]
        if op not in self.recurrences:
            return self.copy(op, operands)
        (stored, loads), body, (start, stop, *state) = self.recurrences[op], op.body, operands

        def iteration(*args: Value) -> list[Value]:
            return [*self.inline(body, *args), self.new[stored]]

        def later(*args: Value) -> list[Value]:
            self.carried = dict.fromkeys(loads, args[-1])
            results = iteration(*args[:-1])
            self.carried = {}
            return results

        def run() -> Sequence[Value]:
            return self.b.count(start + 1, stop, iteration(start, *state), later)[:-1]

        return self.b.when(start < stop, run, lambda: state)
