"""The builder of all passes. It simplifies, shares and hoists each operation as it is emitted.

So no pass needs a clean-up after it but `prune`, and LLVM's optimiser is not needed at all.
"""

from collections.abc import Callable, Hashable, Sequence
from math import gcd
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from plait.analysis.affine import Form
from plait.analysis.ranges import Facts, Interval
from plait.ir import Buffer, Builder, Function, Region, Type, Value, types_of
from plait.ir.machine import Version
from plait.ir.nodes import OPERATIONS
from plait.ir.operations import Check, Composite, Scatter
from plait.ops import BOOL, INT64, DType, Primitive, Shape, Vector, broadcast, select
from plait.passes.core.identities import by_facts, simplify
from plait.storage.fieldtype import FieldType

Body = Callable[..., Sequence[Vector] | None]
Kind = Literal["branch", "loop", "cold", "task"]
"""Pure operations are hoisted out of a loop, but never out of a cold branch or a task."""
T = TypeVar("T")

_INDEX = Type(INT64)


class _Scope(NamedTuple):
    region: Region
    kind: Kind
    keys: list[Hashable]
    """What is known only while the region is open."""


class Folder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.facts = Facts()
        self._scopes: list[_Scope] = []
        self._known: dict[Hashable, Any] = {}
        self._places: dict[Value, tuple[int, int]] = {}
        self._constants: dict[Hashable, Value] = {}
        self._epoch = 0  # changes whenever memory may have
        self._starts_cold = self._starts_in_launch = False

    @property
    def level(self) -> int:
        """The depth of the open region."""
        return len(self._scopes) - 1

    @property
    def is_cold(self) -> bool:
        return self._starts_cold or any(scope.kind == "cold" for scope in self._scopes)

    @property
    def is_in_launch(self) -> bool:
        return self._starts_in_launch or any(scope.kind == "task" for scope in self._scopes[1:])

    def can_hoist_to(self, level: int) -> bool:
        """Whether pure operations can leave the regions that have been opened since then."""
        return all(scope.kind in ("loop", "branch") for scope in self._scopes[level + 1 :])

    def depth(self, value: Value) -> int:
        """The depth of the region that defines a value."""
        return self._places[value][0]

    def place(self, value: Value) -> tuple[int, int]:
        """Sorts values from the outermost inward, and the same way in every run."""
        return self._places[value]

    def forget(self) -> None:
        """Once all is built. Its values refer to the builder, so what it knows would wait for the garbage collector."""
        self.facts, self._places, self._constants = Facts(), {}, {}

    def declare(self, function: Function) -> None:
        """Start on a copy of a function, whose fields are usable everywhere."""
        self._define(function.fields, 0)
        if isinstance(function, Version):
            self._starts_cold, self._starts_in_launch = function.is_cold, function.growing is not None

    def nest(
        self, kind: Kind, types: Sequence[Type | FieldType], body: Body, intervals: Sequence[Interval] = ()
    ) -> Region:
        """Make a region from `body(*arguments)`. The first arguments lie in `intervals`."""
        region = self.region(*types)
        self.facts.intervals.update(zip(region.args, intervals, strict=False))
        return self.enter(kind, region, body)

    def enter(self, kind: Kind, region: Region, body: Body) -> Region:
        """Fill a region with `body(*arguments)`."""
        self._scopes.append(_Scope(region, kind, []))
        self._define(region.args, self.level)
        self._epoch += kind in ("loop", "task")
        self.fill(region, body)
        for key in self._scopes.pop().keys:
            del self._known[key]
        return region

    def emit(
        self,
        name: str,
        /,
        operands: Sequence[Vector] = (),
        types: Sequence[Any] = (),
        regions: Sequence[Region] = (),
        **attrs: Any,
    ) -> tuple[Value, ...]:
        values, kind = self.values(operands), OPERATIONS[name]
        if kind is Composite:
            return self._composite(values, types, attrs)
        if kind.is_pure:
            return (self.fold(name, values, types[0], attrs),)
        if kind.reads:
            key = self._epoch, _key(name, values, types[0], attrs)
            return self.remember(key, lambda: self._append(self.level, name, values, types, (), attrs))
        if kind is Check:
            if self.facts.number(values[0]) == 1:
                return ()
            return self.remember((name, values[0]), lambda: self._append(self.level, name, values, (), (), attrs))
        self._epoch += kind.writes and not (kind is Scatter and not attrs.get("within"))  # its loop never reads it
        return self._append(self.level, name, values, types, regions, attrs)

    def _composite(
        self, operands: tuple[Value, ...], types: Sequence[Type], attrs: dict[str, Any]
    ) -> tuple[Value, ...]:
        """Folded, shared and hoisted like any pure operation, but with all its results."""
        if all(operand.constant is not None for operand in operands):
            return self.values(attrs["function"].expand(attrs["sizes"], [operand.constant for operand in operands]))
        if (key := _key("composite", operands, types[0], attrs)) not in self._known:
            home = self._home(operands)
            self._known[key] = self._append(home, "composite", operands, types, (), attrs)
            self._scopes[home].keys.append(key)
        results: tuple[Value, ...] = self._known[key]
        return results

    def derive(self, name: str, operands: Sequence[Vector], type: FieldType, **attrs: Any) -> Buffer:
        """Emit a `Derivation`. One that follows from a field alone is the same buffer in all the function."""
        values = self.values(operands)
        if (key := _key(name, values, type, attrs)) not in self._known:
            home = self._home(values) if name != "part" else 0
            self._note(key, self._append(home, name, values, [type], (), attrs)[0])
        buffer: Buffer = self._known[key]
        return buffer

    def value(self, vector: Vector) -> Value:
        if isinstance(vector, Value):
            return vector
        if type(vector) is int:  # by far the commonest constant
            if vector not in self._constants:
                self._constants[vector] = self.value(np.array(vector))
            return self._constants[vector]
        array = np.asarray(vector)
        key = constant_key(array)
        if key not in self._constants:
            (self._constants[key],) = self._append(0, "const", (), [Type(*key[:2])], (), {"value": array.copy()})
        return self._constants[key]

    def apply(self, primitive: Primitive, operands: Sequence[Vector], dtype: DType) -> Value:
        values = self.values(operands)
        type = values[0].type
        return self.fold(primitive.name, values, type if dtype is type.dtype else Type(dtype, type.shape), {})

    def fold(self, name: str, operands: tuple[Value, ...], type: Type, attrs: dict[str, Any]) -> Value:
        """The simplest value that equals a pure operation. Passes ask for the same one over and over."""
        if name == "const":
            return self.value(attrs["value"])
        key = _key(name, operands, type, attrs) if attrs else (name, operands, type)
        result: Value | None = self._known.get(asked := (key,))
        if result is None:
            simpler = simplify(self, name, operands, type, attrs) if operands else None
            result = self._share(key, name, operands, type, attrs) if simpler is None else self.value(simpler)
            if type.dtype.kind in "iub" and result.constant is None and (known := by_facts(self, result)) is not result:
                result = self.value(known)
            self._note(asked, result)
        return result

    def pure(self, name: str, operands: tuple[Value, ...], type: Type, /, **attrs: Any) -> Value:
        """Emit a pure operation as it stands, once, before the outermost loop that does not change it."""
        if name == "const":
            return self.value(attrs["value"])
        return self._share(_key(name, operands, type, attrs), name, operands, type, attrs)

    def _share(self, key: Hashable, name: str, operands: tuple[Value, ...], type: Type, attrs: dict[str, Any]) -> Value:
        """Nearly every operation is made here, so this does the work of `_append` and `_note` without calling them."""
        result: Value | None = self._known.get(key)
        if result is None:
            op, depth = OPERATIONS[name](name, operands, attrs, (), self.site), self._home(operands)
            result = self._known[key] = Value(self, type, op)
            op.results, self._places[result] = (result,), (depth, len(self._places))
            region, _, keys = self._scopes[depth]
            region.ops.append(op)
            keys.append(key)
            if type.dtype.kind in "iub":
                self.facts.learn(op)
        return result

    def _note(self, key: Hashable, value: Value) -> Value:
        """Remember a value for as long as it can be used."""
        self._known[key] = value
        self._scopes[self._places[value][0]].keys.append(key)
        return value

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, unless it was already made here or in a region around."""
        if key not in self._known:
            self._known[key] = make()
            self._scopes[-1].keys.append(key)
        result: T = self._known[key]
        return result

    def _home(self, operands: tuple[Value, ...]) -> int:
        floor, home = 0, len(self._scopes) - 1
        for operand in operands:
            if (depth := self._places[operand][0]) > floor:
                floor = depth
        for depth in range(home, floor, -1):
            kind = self._scopes[depth].kind
            if kind == "loop":
                home = depth - 1
            elif kind != "branch":
                break
        return home

    def _append(
        self,
        depth: int,
        name: str,
        operands: tuple[Value, ...],
        types: Sequence[Type | FieldType],
        regions: Sequence[Region],
        attrs: dict[str, Any],
    ) -> tuple[Value, ...]:
        op = self._make(name, operands, types, regions, attrs)
        self._scopes[depth].region.ops.append(op)
        self._define(op.results, depth)
        if op.is_pure or name == "assume":
            self.facts.learn(op)
        return op.results

    def _define(self, values: Sequence[Value], depth: int) -> None:
        for value in values:
            self._places[value] = depth, len(self._places)

    # Control flow

    def when(
        self, condition: Vector, then: Body, otherwise: Body = tuple, *, likely: bool | None = None
    ) -> tuple[Value, ...]:
        condition = self.value(condition)
        if (known := self.facts.number(condition)) is not None:
            return self.values((then if known else otherwise)() or ())
        regions = (
            self.nest("cold" if likely is False else "branch", (), then),
            self.nest("cold" if likely else "branch", (), otherwise),
        )
        results = self.emit("if", [condition], types_of(regions[0].results), regions, likely=likely)
        self.facts.merge(results, regions)
        choices = zip(results, regions[0].results, regions[1].results, strict=True)
        return tuple(a if a is b else result for result, a, b in choices)

    def choose(self, condition: Value, then: Body, otherwise: Body) -> tuple[Value, ...]:
        """`when`, but selects in place of a branch whose sides turn out to have nothing to do (if-conversion)."""
        ops = self._scopes[-1].region.ops
        results = self.when(condition, then, otherwise)
        branch = ops[-1] if ops and self.facts.number(condition) is None else None
        if not branch or any(side.ops for side in branch.regions) or any(isinstance(x, Buffer) for x in results):
            return results
        return self.values(
            [select(condition, *pair) for pair in zip(*(side.results for side in branch.regions), strict=True)]
        )

    def count(self, start: Vector, stop: Vector, state: Sequence[Vector], body: Body) -> tuple[Value, ...]:
        operands = self.values((start, stop, *state))
        trips = self.trips(*operands[:2])
        if trips == 0:
            return operands[2:]
        if trips == 1:
            return self.values(body(operands[0], *operands[2:]) or ())
        types = types_of(operands[2:])
        counter, form = self.counter(*operands[:2]), self.facts.scalar_form

        def counted(index: Value, *state: Value) -> Sequence[Vector] | None:
            self.facts.counters[index] = form(operands[0]), form(operands[1]).shifted(-1)
            return body(index, *state)

        region = self.nest("loop", [_INDEX, *types], counted, [counter])
        return self.emit("for", operands, types, [region], most=counter.high - counter.low + 1)

    def repeat(self, condition: Vector, state: Sequence[Vector], body: Body, **attrs: int) -> tuple[Value, ...]:
        operands = self.values((condition, *state))
        if self.facts.number(operands[0]) == 0:
            return operands[1:]
        types = types_of(operands[1:])
        return self.emit("while", operands, types, [self.nest("loop", types, body)], **attrs)

    def parallel(
        self, starts: Sequence[Vector], stops: Sequence[Vector], body: Body, *outputs: Buffer, **attrs: Any
    ) -> tuple[Value, ...]:
        """Emit a parallel loop of `body(*index)`. With a `plan`, it is a planned one."""
        starts, stops = self.values(starts), self.values(stops)
        region = self.nest("loop", [_INDEX] * len(starts), body, list(map(self.counter, starts, stops)))
        name = "planned" if "plan" in attrs else "parallel"
        return self.emit(name, [*starts, *stops, *outputs], types_of(region.results), [region], **attrs)

    def trips(self, start: Value, stop: Value) -> int | None:
        """The length of a range, if it is a constant."""
        first, last = self.facts.scalar_form(start), self.facts.scalar_form(stop)
        length = last.plus(first, -1)
        if self.facts.interval(start).low >= self.facts.interval(stop).high:
            return 0
        if length.is_number and self.facts.is_exact(first) and self.facts.is_exact(first.shifted(length.constant)):
            return max(self.facts.reach(last).low - self.facts.reach(first).low, 0)
        return None

    def counter(self, start: Value, stop: Value) -> Interval:
        return self.facts.counter(start, stop)

    # Shorthands

    def assume(self, value: Vector, low: int, high: int) -> Value:
        value = self.value(value)
        known = self.facts.interval(value)
        if known.within(Interval(low, high)) or known.low > high or known.high < low:
            return self.value(value)
        return self.emit("assume", [value], [value.type], low=low, high=high)[0]

    def any(self, mask: Vector) -> Value:
        return self.emit("any", [mask], [Type(BOOL)])[0]

    def all(self, mask: Vector) -> Value:
        return self.emit("all", [mask], [Type(BOOL)])[0]

    # Linear forms

    def compute(self, form: Form) -> Value:
        """The value of a form, summed from the outermost term inward so that the most can be hoisted."""
        known: Value | None = self._known.get(key := ("sum", form))
        return self._note(key, self._sum(form)) if known is None else known

    def _sum(self, form: Form) -> Value:
        total: Value | None = None
        for atom, factor in sorted(form.terms, key=lambda term: self._places[term[0]]):
            term = atom if factor == 1 else self.pure("mul", (atom, self.value(factor)), _INDEX)
            total = term if total is None else self.pure("add", (total, term), _INDEX)
        if total is None:
            total = self.value(form.constant)
        elif form.constant:
            total = self.pure("add", (total, self.value(form.constant)), _INDEX)
        if not form.steps:
            return total
        steps = self.value(np.array(form.steps, INT64))
        if total.constant is not None:
            return self.value(steps.constant + total.constant)
        return self.pure("add", (broadcast(total, steps.shape), steps), steps.type)

    def divide(self, form: Form, divisor: int) -> tuple[Form, Form]:
        """`divmod` of a form without steps by a positive number, leaving to run time as little as it can."""
        whole, rest = _separate(form, divisor)
        if not (self.facts.is_exact(form) and self.facts.is_exact(rest)):
            whole, rest = Form(), Form.of(self.compute(form))
        low, high = (end // divisor for end in self.facts.reach(rest))
        if low == high:
            return whole.shifted(low), rest.shifted(-low * divisor)
        # Lanes that differ by less than this common factor share the division.
        common = gcd(divisor, *(factor for _, factor in rest.terms))
        reduced = Form(frozenset((atom, factor // common) for atom, factor in rest.terms), rest.constant // common)
        operands = self.compute(reduced), self.value(divisor // common)
        quotient, remainder = (Form.of(self.pure(name, operands, _INDEX)) for name in ("floordiv", "mod"))
        return whole.plus(quotient), remainder.times(common).shifted(rest.constant % common)


def constant_key(array: NDArray[Any]) -> tuple[DType, Shape, bytes]:
    return array.dtype, array.shape, array.tobytes()


def _separate(form: Form, divisor: int) -> tuple[Form, Form]:
    """`whole, rest` with `form == whole * divisor + rest`."""
    whole = frozenset((atom, factor // divisor) for atom, factor in form.terms if factor % divisor == 0)
    rest = frozenset(term for term in form.terms if term[1] % divisor)
    return Form(whole, form.constant // divisor), Form(rest, form.constant % divisor)


def _key(name: str, operands: tuple[Value, ...], type: Hashable, attrs: dict[str, Any]) -> tuple[Hashable, ...]:
    if not attrs:
        return name, operands, type
    return name, operands, type, attrs["picks"].tobytes() if name == "shuffle" else tuple(attrs.items())
