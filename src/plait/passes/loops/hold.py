"""Keep an iteration's own cells in registers, however often it reads and writes them.

So `force[i] += f` in a loop over neighbours touches memory once, and `x[i, 0]` and `x[i, 1]` move as one row, although
other accesses lie between them in the source.

Assumes split loops. Only the interior changes, where no such access can fail, and it is emptied if fields overlap.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import combinations, groupby
from typing import NamedTuple

from plait import ops
from plait.analysis.affine import Form
from plait.ir import Buffer, FieldParam, Function, Op, Region, Value, types_of
from plait.ir.machine import Partitioned
from plait.ir.operations import Access, Atomic, For, If, Load, Scatter, Store
from plait.ops import Vector
from plait.passes.core.folder import Folder, facts_about
from plait.passes.core.rewrite import Rewriter
from plait.passes.loops.interior import EMPTY
from plait.passes.memory.overlap import are_apart, fields_in

_MOST_CELLS = 32


class _Cell(NamedTuple):
    field: Buffer
    place: tuple[Form, ...]


class _Access(NamedTuple):
    op: Access
    around: tuple[Op, ...]
    """From the operation of the body that holds it down to itself."""
    region: Region
    cell: _Cell | None
    """None if it is not known where the body starts."""

    @property
    def is_repeated(self) -> bool:
        return any(isinstance(op, For) for op in self.around)


def hold_cells(function: Function) -> Function:
    loops = [op for op in function.body.walk() if isinstance(op, Partitioned)]
    found: dict[Op, list[list[_Access]]] = {loop: held for loop in loops if (held := list(_choose(loop.regions[1])))}
    return _Holder(found).run(function) if found else function


def _choose(body: Region) -> Iterator[list[_Access]]:
    """For each field that gains by it, the accesses that go to registers."""
    accesses, by_field = list(_accesses(body)), defaultdict[Buffer, list[_Access]](list)
    for access in accesses:
        by_field[access.op.buffer].append(access)
    runs = [field for (field, name), _ in groupby(map(_kind, accesses)) if name == "store"]
    for field, own in by_field.items():
        cells = [*{access.cell for access in own if access.cell}]
        if all(isinstance(access.op, Load) for access in own):
            held = [access for access in own if access.cell and access.is_repeated]
        else:
            is_known = all(access.cell for access in own) and all(_differ(*pair) for pair in combinations(cells, 2))
            held = own if is_known and (_is_reused(own) or (runs.count(field) > 1 and _share_rows(cells))) else []
        if held and len(cells) <= _MOST_CELLS:
            yield held


def _accesses(body: Region) -> Iterator[_Access]:
    changing = {value for op in body.walk() for value in (*op.results, *(a for r in op.regions for a in r.args))}

    def visit(region: Region, outer: tuple[Op, ...]) -> Iterator[_Access]:
        for op in region.ops:
            around = (*outer, op)
            if isinstance(op, Access):
                # A `while` loop may be waiting for another thread's write.
                is_plain = _is_plain(op) and all(isinstance(each, (If, For)) for each in outer)
                index = tuple(map(facts_about(op.mask).scalar_form, op.index)) if is_plain else ()
                is_fixed = is_plain and changing.isdisjoint(atom for form in index for atom, _ in form.terms)
                yield _Access(op, around, region, _Cell(op.buffer, index) if is_fixed else None)
            for inner in op.regions:
                yield from visit(inner, around)

    return visit(body, ())


def _is_plain(op: Access) -> bool:
    is_dense = isinstance(op.buffer, FieldParam) and not op.buffer.type.sparse
    is_always = not op.mask.shape and op.mask.constant is not None and bool(op.mask.constant)
    return isinstance(op, (Load, Store)) and is_always and is_dense and op.is_proved


def _kind(access: _Access) -> tuple[Buffer, str]:
    return access.op.buffer, access.op.name


def _differ(first: _Cell, second: _Cell) -> bool:
    return any(a != b and a.terms == b.terms for a, b in zip(first.place, second.place, strict=True))


def _share_rows(cells: Sequence[_Cell]) -> bool:
    return len({tuple(form for form in cell.place if form.terms) for cell in cells}) < len(cells)


def _is_reused(accesses: Sequence[_Access]) -> bool:
    """Whether a cell is touched in a loop, or again after a store."""
    stored = set[_Cell | None]()
    for access in accesses:
        if access.is_repeated or access.cell in stored:
            return True
        if isinstance(access.op, Store):
            stored.add(access.cell)
    return False


def _are_apart(b: Folder, body: Region, held: Sequence[Sequence[_Access]]) -> Value:
    """Whether no held field shares memory with another, if either is written."""
    fields = [accesses[0].op.buffer for accesses in held]
    written = [field for field in fields_in(body, Store, Scatter, Atomic) if not field.type.sparse]
    own = [field for field in fields if field in written]
    apart = partial(are_apart, b, may_interleave=True)
    result: Value = apart(written, fields) & apart(own, fields_in(body, Access))
    return result


class _Holder(Rewriter):
    def __init__(self, held: dict[Op, list[list[_Access]]]) -> None:
        super().__init__()
        self.held = held
        self.cells: dict[Op, _Cell | None] = {
            access.op: access.cell for fields in held.values() for own in fields for access in own
        }
        self.changes: dict[Op, dict[Hashable, None]] = defaultdict(dict)
        """The keys of `state` that an operation sets, or one inside it."""
        self.state: dict[Hashable, Value] = {}
        """The value of each cell; and for the regions that store to one, whether any of them has run."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Partitioned) and op in self.held:
            return self.parallel(op, operands)
        if op in self.cells and isinstance(op, Load):
            return [self.state[self.cells[op]]]
        if op in self.cells:
            self.state.update(zip(self.changes[op], self.b.values([operands[2], True]), strict=True))
            return []
        return self.threaded(op, operands) if op in self.changes else self.copy(op, operands)

    def parallel(self, op: Partitioned, operands: list[Value]) -> Sequence[Value]:
        b, (edge, interior, *rim) = self.b, op.regions
        high = 3 * len(edge.args) + op.plan.order[-1]
        operands[high] = ops.select(_are_apart(b, interior, self.held[op]), operands[high], EMPTY)
        regions = [self.loop_body(operands, region) for region in (edge, *rim)]
        intervals = [b.facts.interval(arg) for arg in regions[0].args]
        regions.insert(1, b.nest("loop", types_of(interior.args), partial(self.interior, op), intervals))
        return b.emit("partitioned", operands, types_of(op.results), regions, **op.attrs)

    def interior(self, loop: Op, *args: Value) -> list[Value]:
        """A field is read just before its first access, and written just after its last."""
        body, self.state = loop.regions[1], {}
        self.new.update(zip(body.args, args, strict=True))
        for op in body.ops:
            for accesses in self.held[loop]:
                if op is accesses[0].around[0]:
                    self.fetch(accesses)
            self.rewrite_all([op])
            for accesses in self.held[loop]:
                if op is accesses[-1].around[0]:
                    self.write_back(accesses)
        return [self.new[result] for result in body.results]

    def fetch(self, accesses: Sequence[_Access]) -> None:
        loads = {access.cell: access.op for access in accesses if isinstance(access.op, Load)}
        for cell, load in loads.items():
            (self.state[cell],) = self.access(load, self.b.value(load.results[0].dtype.type(0)))
        for flag, stores in _stores_by_flag(accesses).items():
            self.state[flag] = self.b.value(False)
            for store in stores:
                self.state.setdefault(store.cell, self.b.value(store.op.value.dtype.type(0)))
                for op in store.around:
                    self.changes[op] |= dict.fromkeys([store.cell, flag])

    def write_back(self, accesses: Sequence[_Access]) -> None:
        def write(stores: Sequence[_Access]) -> None:
            for cell, store in {store.cell: store.op for store in stores}.items():
                self.access(store, self.state[cell])

        for flag, stores in _stores_by_flag(accesses).items():
            self.b.when(self.state[flag], partial(write, stores))

    def access(self, old: Access, value: Value) -> Sequence[Value]:
        b, cell = self.b, self.cells[old]
        assert cell
        b.site, index = old.site, [b.value(form.constant) for form in cell.place]
        for axis, form in enumerate(cell.place):
            for atom, factor in sorted(form.terms, key=lambda term: b.place(self.new[term[0]])):
                index[axis] = self.new[atom] * factor + index[axis]
        return b.emit(old.name, [old.buffer, True, value, *index], types_of(old.results), **old.attrs)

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
        pairs = zip(keys, results[len(op.results) :], strict=True)
        self.state = before | {key: value for key, value in pairs if not _is_raised(key, before[key])}
        return results[: len(op.results)]


def _stores_by_flag(accesses: Sequence[_Access]) -> dict[frozenset[Region], list[_Access]]:
    """Cells that are stored in the same regions share a flag, and so are written back together."""
    stores, found = [access for access in accesses if isinstance(access.op, Store)], defaultdict(list)
    for store in stores:
        found[frozenset(other.region for other in stores if other.cell == store.cell)].append(store)
    return found


def _is_raised(key: Hashable, value: Value) -> bool:
    """Whether this is a flag that is known to be set. It stays so."""
    return isinstance(key, frozenset) and value.constant is not None and bool(value.constant)
