"""Find the stores that combine a cell with something else, however that is spelled.

    h[k[i]] += w        h[k[i]] = a + h[k[i]] - b        t = h[k[i]]        if v > h[k[i]]:
                                                         if c: t |= w           h[k[i]] = v
                                                         h[k[i]] = t

Each is `f(cell)` for an `f` with one operator, so it equals `cell op f(identity)`. That is how it becomes a scatter:
its loads give way to the identity.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import field

from plait._lightclass import lightclass
from plait.analysis.affine import Form
from plait.analysis.conditions import consequences, implied
from plait.analysis.nests import Nest, Reference
from plait.analysis.numbering import Element, positions, source_of
from plait.ir import Op, Value
from plait.ir.operations import Access, Elementwise, If, Load, Shuffle, Store
from plait.ops import BOOL, kind
from plait.races.flow import Flow, effects_of

SKIPPING_NAN = {"minimum": "fmin", "maximum": "fmax"}
"""These replace a NaN in the cell, which no scatter does. They are recognised so that they can be refused."""
_REDUCERS = {name: name for name in ("add", "mul", "and", "or", "xor", *SKIPPING_NAN, *SKIPPING_NAN.values())}
_REDUCERS["sub"] = "add"
_ON_BOOLS = _REDUCERS | {"add": "or", "sub": "xor", "mul": "and", "minimum": "and", "maximum": "or"}


@lightclass(frozen=False, eq=False)
class Update:
    store: Store
    reducer: str = ""
    loads: dict[Load, None] = field(default_factory=dict)
    """Those that fetch the cell."""
    tests: set[Op] = field(default_factory=set)
    """The branches around the store that compare the cell with the new value."""
    terms: list[Value] = field(default_factory=list)
    """What the cell is combined with."""
    conditions: list[Value] = field(default_factory=list)
    """What decides whether it is."""

    @property
    def is_explicit(self) -> bool:
        """`+=`, `-=`, `&=`, `|=` and `^=` are how a program asks for a scatter."""
        return self.store.augmented and self.reducer != "mul"


class Updates:
    """Those of one buffer in one loop."""

    def __init__(self, nest: Nest, flow: Flow, accesses: Sequence[Access]) -> None:
        self.nest, self.flow, self.accesses = nest, flow, accesses
        self.loads = [op for op in accesses if isinstance(op, Load)]
        self.stores = [op for op in accesses if isinstance(op, Store)]
        self.derived = flow.derived(self.loads)
        self.found: dict[Access, Update] = {
            store: update for store in self.stores if (update := self._recognised(store))
        }

    def _recognised(self, store: Store) -> Update | None:
        if not _is_plain(store):
            return None
        for start in (_Trace.from_value, _Trace.from_tests):
            trace = _Trace(self.nest, self.flow, self.derived, Update(store))
            if all(trace.follow(start(trace, position), position) for position in positions(store.mask)):
                return trace.update if trace.update.reducer else None
        return None

    def accumulations(self) -> list[Update]:
        """Those that must lose nothing where they collide: all but the assignments to cells that an iteration owns.

        A program shows that it owns a cell by what could never be a scatter. It overwrites the cell in another place,
        or, as in the butterfly `x[p], x[q] = x[p] + x[q], x[p] - x[q]`, a cell that a term comes from.
        """
        updates = list(self.found.values())
        if all(update.is_explicit for update in updates):
            return updates
        if all(not update.is_explicit and self._is_in_segment(update.store) for update in updates):
            return []
        cells = {op: set(map(self._cell, self.nest.elements(op))) for op in (*self.loads, *self.stores)}
        overwritten = set[Hashable]().union(*(cells[op] for op in self.stores if op not in self.found))
        stored = overwritten.union(*(cells[op] for op in self.found))
        own = self.flow.derived(op for op in self.loads if cells[op] & stored)
        return [
            update
            for update in updates
            if update.is_explicit or not (cells[update.store] & overwritten or own.keys() & update.terms)
        ]

    def _is_in_segment(self, store: Store) -> bool:
        """Whether it goes along `range(starts[i], starts[i + 1])`, as through a row of a sparse matrix."""
        nest = self.nest
        numbering, forms = nest.numbering, [at.form for at in nest.reference(store).coordinates if at]
        for start, stop, _ in (nest.ranges[counter] for counter in nest.ranges if Form.of(counter) in forms):
            match [_plain((end, 0), "cast")[0].op for end in (start, stop)]:
                case [Load(index=[first]) as a, Load(index=[last]) as b] if a.buffer is b.buffer and nest.rank == 1:
                    return numbering.of(first) is nest.axes[0] and numbering.of(last) is nest.axes[0] + 1
        return False

    def _cell(self, reference: Reference) -> Hashable:
        """The same in two inner loops over one range."""
        ranges, of = self.nest.ranges, self.nest.numbering.of

        def named(atom: Value) -> Hashable:
            return (of(ranges[atom].start), of(ranges[atom].stop)) if atom in ranges else atom

        forms = [at.form for at in reference.coordinates if at]
        return tuple((frozenset((named(atom), k) for atom, k in form.terms), form.constant) for form in forms)

    def obstacles(self, updates: Sequence[Update]) -> Iterator[Access]:
        """The accesses that keep these updates from being scatters, since they need the cells as they are."""
        own = {op: update for update in updates for op in (update.store, *update.loads)}
        yield from (op for op in self.accesses if op not in own and not self._only_checks(op))
        for update in updates:
            yield from (self.derived[each] for each in (*update.terms, *update.conditions) if each in self.derived)
        for value, load in self.derived.items():
            for user in self.flow.users[value]:
                if isinstance(user, If):
                    effects = effects_of(user)
                    is_harmless = all(op in own and user in own[op].tests for op in effects)
                    is_harmless &= bool(effects or user.results)
                else:
                    is_harmless = user.is_pure or (isinstance(user, Store) and user in own)
                if not is_harmless:
                    yield load
        yield from self._stale_loads(updates)

    def _only_checks(self, op: Access) -> bool:
        """Whether it is a load whose value is not used, such as that of `row = h[k[i]]` before `row[j] += 1`."""
        return isinstance(op, Load) and not (self.flow.users[op.results[0]] or self.flow.copies[op.results[0]])

    def _stale_loads(self, updates: Sequence[Update]) -> Iterator[Access]:
        """Those whose cell the iteration has stored to again by the time that their value is stored."""
        nest, order = self.nest, {op: place for place, op in enumerate(self.accesses)}
        earlier = defaultdict[Hashable, list[Store]](list)

        def loop_of(op: Op) -> Op | None:
            return next((parent for parent, _ in nest.enclosing(op) if not isinstance(parent, If)), None)

        for update in updates:
            store, opposites = update.store, {(node, not taken) for node, taken in nest.guards(update.store)[0]}
            for stores in (earlier[each.coordinates] for each in nest.elements(store)):
                for load in update.loads:
                    between = stores[bisect(stores, order[load], key=order.__getitem__) :]
                    if loop_of(load) is not loop_of(store) or any(
                        other is not store and opposites.isdisjoint(nest.guards(other)[0]) for other in between
                    ):
                        yield load
                stores.append(store)


class _Trace:
    """Follows what a store writes back to loads of its own cell. A step gives None where that fails."""

    def __init__(self, nest: Nest, flow: Flow, derived: Container[Value], update: Update) -> None:
        self.nest, self.flow, self.derived, self.update = nest, flow, derived, update
        self.dtype = update.store.buffer.type.dtype
        self.position = 0
        """Of the store's element that is being followed."""

    def from_value(self, position: int) -> list[Element] | None:
        return [(self.update.store.value, position)]

    def from_tests(self, position: int) -> list[Element] | None:
        """`if v > cell: cell = v`"""
        store, starts = self.update.store, []
        for parent, region in self.nest.enclosing(store):
            if isinstance(parent, If) and parent.condition in self.derived:
                self.update.tests.add(parent)
                starts.append(self.beaten((parent.condition, 0), region is parent.body, (store.value, position)))
        return [each for each in starts if each] if starts and all(starts) else None

    def follow(self, pending: list[Element] | None, position: int) -> bool:
        self.position, seen = position, set[Element]()
        while pending:
            if (element := pending.pop()) not in seen:
                seen.add(element)
                if (earlier := self.step(*element)) is None:
                    return False
                pending += earlier
        return pending is not None

    def step(self, value: Value, position: int) -> list[Element] | None:
        if value not in self.derived or not self.holds_the_cell(value):
            return None
        match op := value.op:
            case Load() if self.is_the_cell((value, position)):
                self.update.loads[op] = None
                return []
            case Shuffle():
                return [source_of(op, position)]
            case Elementwise(name="cast", operands=[source]):
                return [(source, position)]
            case Elementwise(name="select", operands=[test, a, b]):
                return self.choice((test, position), (a, position), (b, position))
            case If():
                return self.choice((op.condition, 0), *((side, position) for side in self.flow.sources[value]))
            case Elementwise(name="minimum" | "maximum") if pair := self.without_nan(op):
                self.update.terms.append(pair[1])
                return [(pair[0], position)] if self.combines(SKIPPING_NAN[op.name]) else None
            case Elementwise(operands=[a, b]) if op.name in _REDUCERS:
                is_second = self.is_second((a, position), (b, position))
                self.update.terms.append(a if is_second else b)
                is_fine = self.combines(op.name) and not (is_second and op.name == "sub")
                return [(b if is_second else a, position)] if is_fine else None
        return [(source, position) for source in self.flow.sources[value]] or None

    def without_nan(self, extreme: Op) -> tuple[Value, Value] | None:
        """The cell and the term, if an operand is `term if cell != cell else cell`, as in `np.fmax`."""
        for operand in extreme.operands:
            match operand.op:
                case Elementwise(name="select", operands=[Value(op=Op(name="ne", operands=[a, b])), term, cell]):
                    if a is b is cell and cell in self.derived:
                        return cell, term
        return None

    def choice(self, test: Element, *sides: Element) -> list[Element] | None:
        for constant, other in (sides, sides[::-1]) if self.dtype == BOOL else ():  # `cell or v`, `v and cell`
            if (truth := constant[0].constant) is not None and not truth.shape:
                running, term = (test, other) if test[0] in self.derived else (other, test)
                self.update.terms.append(term[0])
                is_monotone = running is other or bool(truth) == (constant is sides[0])
                return [running] if is_monotone and self.combines("or" if truth else "and") else None
        if test[0] not in self.derived:
            return list(sides)
        is_second = self.is_second(*sides)
        term, kept = sides if is_second else sides[::-1]
        if (compared := self.beaten(test, is_second, term)) and self.are_equal(compared, kept):
            return [compared, kept]
        self.update.conditions.append(test[0])
        return list(sides)

    def beaten(self, test: Element, outcome: bool, term: Element) -> Element | None:
        """What a term is greater or less than where a test has this outcome, if the test asks no more of the cell."""
        value, position = _plain(test, "shuffle")
        known = implied(value, outcome).items()
        match [(each.op, truth) for each, truth in known if each in self.derived and not consequences(each, truth)]:
            case [(Op(name="lt" | "le", operands=operands), truth)]:
                low, high = ((each, position) for each in (operands if truth else operands[::-1]))
                for name, beats, other in (("maximum", high, low), ("minimum", low, high)):
                    if other[0] in self.derived and self.are_equal(beats, term) and self.combines(name):
                        self.update.terms.append(term[0])
                        return other
        return None

    def combines(self, name: str) -> bool:
        """Note an operator, and say whether it is the only one."""
        reducer = (_ON_BOOLS if self.dtype == BOOL else _REDUCERS)[name]
        self.update.reducer = self.update.reducer or reducer
        return self.update.reducer == reducer

    def holds_the_cell(self, value: Value) -> bool:
        """Whether its type is the cell's, or a wider one."""
        return (kind(value.dtype) == "f") == (kind(self.dtype) == "f") and value.dtype.itemsize >= self.dtype.itemsize

    def is_second(self, a: Element, b: Element) -> bool:
        """Whether it is the second of two operands that carries the cell."""
        return a[0] not in self.derived or (b[0] in self.derived and self.is_the_cell(_plain(b, "shuffle", "cast")))

    def is_the_cell(self, element: Element) -> bool:
        load, store = element[0].op, self.update.store
        if not (isinstance(load, Load) and element[0] in self.derived and load.buffer is store.buffer):
            return False
        cells = self.nest.reference(load, element[1]).coordinates, self.nest.reference(store, self.position).coordinates
        return _is_plain(load) and cells[0] == cells[1]

    def are_equal(self, *elements: Element) -> bool:
        """Apart from conversions, which keep the order."""
        a, b = (_plain(each, "shuffle", "cast") for each in elements)
        return (a[0] is b[0] and a[1] == b[1]) or self.nest.numbering.of(*a) is self.nest.numbering.of(*b)


def _is_plain(access: Access) -> bool:
    """The loads and stores of `plait.vector` move tiles and lanes as they are told."""
    return access.mask.constant is not None and bool(access.mask.constant.all()) and not (access.clip or access.tile)


def _plain(element: Element, *names: str) -> Element:
    """An element before the operations of these names that lead to it."""
    while (op := element[0].op) and op.name in names:
        element = source_of(op, element[1]) if isinstance(op, Shuffle) else (op.operands[0], element[1])
    return element
