"""The builder that the front end emits into. It folds what is trivial, and knows which loops a value varies in."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait._lightclass import lightclass
from plait.analysis.numbering import Numbering
from plait.frontend import limits
from plait.frontend.array_loops import ArrayLoops
from plait.frontend.diagnostics import DeadEnd, Restart
from plait.ir import Buffer, Builder, Op, Region, Site, Type, Value, types_of
from plait.ir.operations import Access, Shuffle, Topology
from plait.ops import DType, Primitive, Vector
from plait.storage.fieldtype import FieldType

_CHEAP_BRANCH = 6
"""A branch of up to so many pure operations is computed always, and its results selected."""
_SPECULABLE = frozenset(ops.PRIMITIVES) - {"div", "sqrt", "floordiv", "mod"}
_SHUFFLES_FOLLOWED = 16
"""Each assignment to an element adds a shuffle, so following them all would take quadratic time."""
_FREE = frozenset({"const", "shuffle", "extent", "origin", "stride"})
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "or": 0, "xor": 0}

_current: ContextVar["Emitter"] = ContextVar("emitter")
emitter: Callable[[], "Emitter"] = _current.get


@lightclass
class Unrolled:
    """A pin: the loop over a range at this site is unrolled."""

    site: Site | None


@lightclass
class Reloaded:
    """A pin: a loop writes memory, so it cannot use what was read before it at this site."""

    site: Site | None


@lightclass
class Moment:
    """A point in the translation: how many writes came before it, and how many loops were open."""

    writes: int
    depth: int
    site: Site | None


@lightclass(frozen=False, eq=False)
class Exact:
    """The attribute `exact` of an operation on Python's integers, which `overflow` replaces by a check if need be."""

    depends: frozenset[Hashable] | None
    """As for its result."""
    guards: list[tuple[Vector, bool]] = field(default_factory=list)
    """The branches that it has been moved out of: each condition, and the outcome for which it counts."""


class Emitter(Builder):
    inline: Callable[..., Any]
    """Translates a call of one of `plait.algorithms`."""

    def __init__(self, pins: frozenset[Hashable], registers: Callable[[], tuple[int, int]], *, fastmath: bool) -> None:
        super().__init__()
        self.pins, self.fastmath = pins, fastmath
        self.registers = registers
        """Gives the number of the machine's vector registers and their bytes, on which only speed may depend."""
        self.clock: Callable[[int, bool], str] | None = None
        """If loops are to be timed: what is called with a loop's line, as that starts and when it has ended."""
        self.is_for_gpu = False
        """Whether a field is on one. Only speed may depend on it."""
        self.is_differentiating = False
        """Whether what is being translated is to be differentiated."""
        self.may_be_serial: set[Site | None] = set()
        """The parallel loops that may have been written to run in order."""
        self.homes: dict[object, Hashable] = {}
        """For the root of each vector that has a name, the pin that would put it in memory."""
        self.broadcasts: dict[Value, frozenset[Value]] = {}
        """The extents that an extent is the broadcast of, as nodes of the `numbering`."""
        self.parallel_loops = 0
        """How many are open."""
        self.numbering = Numbering()
        self.nonnegative: set[Value] = set()
        self.spans: dict[Value, tuple[Value, Value]] = {}
        """The start and the stop of the range that each loop index comes from."""
        self.needed: list[Value] = []
        """The integers that must not overflow, even if the operations show no use of their high bits."""
        self.cuts: list[tuple[Value, frozenset[Hashable]]] = []
        """The integers of which only some bits are taken because these inputs are folded, as in `x % SIZE`."""
        self.written: set[Buffer] = set()
        """The fields that have been written so far."""
        self.copied: dict[Buffer, int] = {}
        """The fields for whose views a vector has had to stand in, and how often each was written since."""
        self.inlined: Counter[Hashable] = Counter()
        self.settled: dict[Hashable, dict[str, Any]] = {}
        """The types that a loop's variables came to when it was last translated from the same start."""
        self.unrollable: dict[int, Unrolled] = {}
        """By depth, the open loops over a range whose bounds could be compiled in."""
        self.array_loops = ArrayLoops(pins)
        self._writes = 0
        self._loops: list[Region] = []
        self._trusting: dict[Region, set[Reloaded]] = {}
        """For a loop's body, what it takes from before the loop in the belief that it writes nothing."""
        self._depth = 0
        self._depths: dict[Value, int] = {}
        self._copies = 1

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this what `emitter()` gives."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def looping(self, region: Region, pin: Unrolled | None = None) -> Iterator[None]:
        """Append to the body of a run-time loop."""
        self._depth += 1
        self._loops.append(region)
        self._depths.update(dict.fromkeys(region.args, self._depth))
        if pin:
            self.unrollable[self._depth] = pin
        try:
            with self.inside(region):
                yield
        finally:
            self.unrollable.pop(self._depth, None)
            self._loops.pop()
            self._depth -= 1

    @contextmanager
    def unrolling(self, count: int) -> Iterator[None]:
        outer = self._copies
        limits.check_unrolling(outer * count)
        self._copies *= count
        try:
            yield
        finally:
            self._copies = outer

    @contextmanager
    def differentiating(self, is_on: bool) -> Iterator[list[Op]]:
        """Gives a list, which in the end holds the operations that have been emitted."""
        outer, self.is_differentiating, start, emitted = self.is_differentiating, is_on, len(self.here.ops), list[Op]()
        try:
            yield emitted
        finally:
            self.is_differentiating = outer
        emitted += self.here.ops[start:]

    def insist_on_constant(self, index: Vector) -> None:
        """If unrolling a loop over a range might make this a constant, start again with that loop unrolled."""
        if isinstance(index, Value) and self.depth_of(index) in self.unrollable:
            raise Restart([self.unrollable[self.depth_of(index)]])

    def depth_of(self, value: Value) -> int:
        """The depth of the innermost loop that may change the value, or 0."""
        return self._depths.get(value, 0)

    @property
    def depth(self) -> int:
        """How many run-time loops are open."""
        return self._depth

    @property
    def is_in_loop(self) -> bool:
        return self._depth > 0

    @property
    def here(self) -> Region:
        return self._open[-1]

    def is_open(self, region: Region | None) -> bool:
        return region is None or any(region is each for each in self._open)

    def now(self) -> Moment:
        return Moment(self._writes, self._depth, self.site)

    def is_unchanged_since(self, moment: Moment) -> bool:
        """Whether memory is as it was. If a loop that has begun since then goes on to write, translation restarts."""
        if moment.writes != self._writes:
            return False
        if moment.depth < self._depth:
            if (pin := Reloaded(moment.site)) in self.pins:
                return False
            self._trusting.setdefault(self._loops[moment.depth], set()).add(pin)
        return True

    def _make(
        self,
        name: str,
        operands: tuple[Value, ...],
        types: Sequence[Type | FieldType],
        regions: Sequence[Region],
        attrs: dict[str, Any],
    ) -> Op:
        op = super()._make(name, operands, types, regions, attrs)
        if isinstance(op, (Access, Topology)):
            self.array_loops.note(op.index, op.buffer)
            if op.writes and not attrs.get("fills"):
                self._note_write(op)
        depth = self._depth if regions or name in ("atomic", "append") else max(map(self.depth_of, operands), default=0)
        if depth:
            self._depths.update(dict.fromkeys(op.results, depth))
        return op

    def _note_write(self, op: Access | Topology) -> None:
        if isinstance(op, Access):
            self.written.add(op.buffer)
        if op.buffer in self.copied:
            self.copied[op.buffer] += 1
        self._writes += 1  # to any field, since arguments may overlap
        if pins := [pin for loop in self._loops for pin in self._trusting.get(loop, ())]:
            raise Restart(pins)

    def converted(self, result: Vector, source: Vector) -> Vector:
        """The integers that `int(...)` or a cast gives, which no longer count as a loop's variable."""
        if known(result) is None and self.array_loops.undecided:
            if result is source:
                (result,) = self.emit("add", [source, np.zeros(source.shape, source.dtype)], [source.type])
            self.array_loops.converted.add(result)
        return result

    def apply(self, primitive: Primitive, operands: Sequence[Vector], dtype: DType) -> Value:
        simpler = _simplified(primitive.name, operands, dtype)
        return super().apply(primitive, operands, dtype) if simpler is None else self.value(simpler)

    def exactly(self, primitive: Primitive, operands: Sequence[Vector], dtype: DType, depends: Any) -> Value:
        """Apply a primitive to numbers, and raise where its true result does not fit."""
        if (simpler := _simplified(primitive.name, operands, dtype)) is not None:
            return self.value(simpler)
        return self.emit(primitive.name, operands, [Type(dtype, operands[0].shape)], exact=Exact(depends))[0]

    def shuffle(self, sources: Sequence[Vector], picks: NDArray[np.intp]) -> Value:
        if picks.shape == ():
            source, position = element_of(sources, int(picks))
            if (constant := known(source)) is not None:
                return self.value(constant.flat[position])
            sources, picks = [source], np.array(position, np.intp)
        if picks.shape == sources[0].shape and np.array_equal(picks, ops.positions(picks.shape)):
            return self.value(sources[0])
        return super().shuffle(sources, picks)

    def check(self, condition: Vector, error: Callable[..., Exception], *values: Vector) -> None:
        if not _everywhere(condition, True):
            super().check(condition, error, *values)

    def fail(self, end: DeadEnd) -> None:
        site, self.site = self.site, end.site
        self.check(np.False_, end.error)
        self.site = site

    def check_value(self, condition: Vector, error: Callable[..., Exception], *values: Vector) -> None:
        """A check that, like one of an index, does not keep a `range` loop from running in lanes."""
        if not _everywhere(condition, True):
            self.emit("check", (condition, *values), error=error, unordered=True)

    def is_nonnegative(self, value: Vector) -> bool:
        return value in self.nonnegative if (folded := known(value)) is None else bool(folded >= 0)

    def check_index(self, index: Vector, extent: Vector, error: Callable[..., Exception]) -> None:
        """Raise `error(index, extent)` unless `0 <= index < extent`."""
        if isinstance(index, Value) and index in self.nonnegative and index in self.spans:
            _, stop = self.spans[index]
            if self.numbering.of(stop) is self.numbering.of(self.value(extent)):
                return
        if not _everywhere(inside := ops.and_(ops.le(0, index), ops.lt(index, extent)), True):
            self.emit("check", (inside, index, extent), error=error, unordered=True, is_bound=True)

    def choose(
        self,
        condition: Vector,
        regions: Sequence[Region],
        results: Sequence[Sequence[Vector]],
        *,
        likely: bool | None = None,
    ) -> list[Vector]:
        """Run one of two regions, and give its results. Only what truly differs becomes a result of an `if`."""
        if (taken := known(condition)) is not None:
            self._open[-1].ops += regions[0 if taken else 1].ops
            return list(results[0 if taken else 1])
        if all(map(_is_cheap, regions)) and not any(isinstance(result, Buffer) for result in results[0]):
            for region, outcome in zip(regions, (True, False), strict=True):
                self._open[-1].ops += region.ops
                for op in region.ops:
                    if "exact" in op.attrs:
                        op.attrs["exact"].guards.append((condition, outcome))
            return [ops.select(condition, a, b) for a, b in zip(*results, strict=True)]
        pairs = {(id(a), id(b)): (a, b) for a, b in zip(*results, strict=True)}
        merged = {key: ops.select(condition, *pair) for key, pair in pairs.items() if _are_flags(*pair)}
        hints = {} if likely is None else {"likely": likely}
        differing = [key for key in pairs if key not in merged]
        for side, region in enumerate(regions):
            with self.inside(region):
                region.results = self.values([pairs[key][side] for key in differing])
        merged.update(
            zip(differing, self.emit("if", [condition], types_of(regions[0].results), regions, **hints), strict=True)
        )
        return [merged[id(a), id(b)] for a, b in zip(*results, strict=True)]


def known(vector: Vector) -> NDArray[Any] | None:
    """The elements, if they are folded."""
    return vector.constant if isinstance(vector, Value) else np.asarray(vector)


def element_of(sources: Sequence[Vector], position: int) -> tuple[Vector, int]:
    """Follow one element of a shuffle's sources back to the vector that computes it, and its position there."""
    source, position = _located(sources, position)
    for _ in range(_SHUFFLES_FOLLOWED):
        if not (isinstance(source, Value) and isinstance(source.op, Shuffle)):
            break
        source, position = _located(source.op.operands, int(source.op.picks.flat[position]))
    return source, position


def _located(sources: Sequence[Vector], position: int) -> tuple[Vector, int]:
    for source in sources[:-1]:
        if position < math.prod(source.shape):
            return source, position
        position -= math.prod(source.shape)
    return sources[-1], position


def _everywhere(vector: Vector, value: int) -> bool:
    constant = known(vector)
    return constant is not None and bool((constant == value).all())


def _are_flags(a: Vector, b: Vector) -> bool:
    return a.dtype == ops.BOOL and known(a) is not None and known(b) is not None


def _is_cheap(region: Region) -> bool:
    names = [op.name for op in region.ops if op.name not in _FREE]
    return len(names) <= _CHEAP_BRANCH and _SPECULABLE.issuperset(names)


def _simplified(name: str, operands: Sequence[Vector], dtype: DType) -> Vector | None:
    """An equal value that takes less work, if there is one. Float arithmetic is left as written."""
    first, last = operands[0], operands[-1]
    if name == "select":
        return _simplified_select(*operands)
    if name in ("cast", "bitcast"):
        return first if first.dtype == dtype else None
    if ops.kind(dtype) == "f":
        return None
    if dtype == ops.BOOL and name in ("and", "or"):
        for constant, other in ((first, last), (last, first)):
            if _everywhere(constant, name == "and"):
                return other
            if _everywhere(constant, name == "or"):
                return constant
    elif name in _NEUTRAL:
        if _everywhere(last, _NEUTRAL[name]):
            return first
        if name not in ("sub", "floordiv") and _everywhere(first, _NEUTRAL[name]):
            return last
    return None


def _simplified_select(condition: Vector, a: Vector, b: Vector) -> Vector | None:
    if a is b or _everywhere(condition, True):
        return a
    if _everywhere(condition, False):
        return b
    if a.dtype != ops.BOOL:
        return None
    if _everywhere(a, True):
        return ops.or_(condition, b)
    if _everywhere(b, False):
        return ops.and_(condition, a)
    if _everywhere(a, False):
        return ops.and_(ops.not_(condition), b)
    return None
