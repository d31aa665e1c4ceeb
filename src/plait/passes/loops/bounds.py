"""Split each innermost parallel loop into an interior that needs no checks and an edge that does.

Assumes planned loops whose accesses are in logical coordinates. Gives such a loop a second region, the interior, and
operands `*lows, *highs` for the half-open box in which that may run. There, an access lists the axes on which it is
`proved` in bounds. A failed proof only shrinks the box: it never raises, because of `if i > 0: x[i - 1]`.

A small loop over rows gets a third region, the rim, for the two ends of a row that crosses the interior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

from plait import ops
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.machine import ACCESSES, is_proved
from plait.ops import INT64, Vector
from plait.passes.core.facts import limits
from plait.passes.core.linear import Form
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.addressing import bounds_of
from plait.passes.planning.plan import is_by_rows

_SMALL_BODY = 128
_FAR = 2**61
"""Sums of a few numbers up to this cannot overflow."""


@dataclass
class _Proof:
    """The box of one loop, as the conditions on it are collected."""

    level: int
    """Values defined at this depth or less do not change in the loop."""
    indices: frozenset[Value]
    """The old values that become an index, perhaps after clamping."""
    slowest: int
    """The axis that is emptied if a condition on no axis fails."""
    args: Sequence[Value] = ()
    lows: list[Vector] = field(default_factory=list)
    highs: list[Vector] = field(default_factory=list)
    rim: int | None = None
    """An axis on which no condition may be put."""
    counters: dict[Value, tuple[Form, Form]] = field(default_factory=dict)
    """The first and last value of the serial loops inside."""

    @cached_property
    def periods(self) -> set[Value]:
        """What a shifted index is taken modulo. Alone, `i % n` may as well repeat a short table."""
        mods = [index.op for index in self.indices if index.op and index.op.name == "mod"]
        return {mod.operands[1] for mod in mods if mod.operands[0].op and mod.operands[0].op.name in ("add", "sub")}


def split_interior(function: Function) -> Function:
    return _Splitter().run(function)


class _Splitter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.proof: _Proof | None = None
        self.at_edge = False

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name == "parallel" and not any(inner.name in ("parallel", "lanes") for inner in op.regions[0].walk()):
            return self.split(op, operands)
        proof = self.proof
        if proof is None:
            if self.at_edge and op.name in ACCESSES:
                return self.copy(op, operands, at_edge=True)
            return self.copy(op, operands)
        if op.name in ACCESSES and is_proved(op):
            return self.copy(op, operands, at_edge=proof.rim is not None)
        if op.name in ACCESSES:
            ranges = enumerate(bounds_of(self.b, op.attrs["field"]))
            require = self.require if op.attrs["field"].type.sparse else self.require_unless_idle
            proved = [axis for axis, (low, size) in ranges if require(proof, operands[2 + axis], low, low + size)]
            return self.copy(op, operands, proved=frozenset(proved), at_edge=proof.rim is not None)
        if op.name == "for":
            return self.serial(proof, op, operands)
        is_boundary = op.name in ("mod", "minimum", "maximum") and op.results[0] in proof.indices
        if is_boundary:
            index = self.unwrapped(proof, op.name, *operands, is_period=op.operands[1] in proof.periods)
            return self.copy(op, operands) if index is None else [index]
        return self.copy(op, operands)

    def split(self, op: Op, bounds: list[Value]) -> Sequence[Value]:
        walk, old = op.attrs["walk"], op.regions[0]
        self.at_edge = True
        regions = [self.loop_body(bounds, old)]
        self.at_edge = False
        proof = self.version(op, regions, None)
        inner = list(old.walk())
        has_rim = len(old.args) > 1 and walk.lanes and is_by_rows(op)
        if has_rim and len(inner) <= _SMALL_BODY and any(access.name == "load" for access in inner):
            self.version(op, regions, walk.order[0])
        return self.b.emit("parallel", [*bounds, *proof.lows, *proof.highs], types_of(op.results), regions, **op.attrs)

    def version(self, op: Op, regions: list[Region], rim: int | None) -> _Proof:
        """Add a region in which all that can be is proved."""
        b, old, everything = self.b, op.regions[0], limits(INT64)
        lows, highs = ([end] * len(old.args) for end in everything)
        proof = self.proof = _Proof(b.level, _indices(old), op.attrs["walk"].order[-1], (), lows, highs, rim)

        def body(*args: Value) -> list[Value]:
            proof.args = args
            return self.inline(old, *args)

        regions.append(b.nest("loop", types_of(old.args), body, [b.facts.interval(arg) for arg in regions[0].args]))
        self.proof = None
        return proof

    def serial(self, proof: _Proof, op: Op, operands: list[Value]) -> Sequence[Value]:
        b, (start, stop, *state) = self.b, operands

        def body(counter: Value, *carried: Value) -> list[Value]:
            if counter.op is None and max(b.depth(start), b.depth(stop)) <= proof.level < b.depth(counter):
                proof.counters[counter] = b.facts.scalar_form(start), b.facts.scalar_form(stop).shifted(-1)
            return self.inline(op.regions[0], counter, *carried)

        return b.count(start, stop, state, body)

    def unwrapped(self, proof: _Proof, name: str, x: Value, y: Value, *, is_period: bool) -> Value | None:
        """In the interior, `(i + 1) % n`, `min(i + 1, n)` and `max(i - 1, 0)` are simply neighbours."""
        if name != "mod" and self.b.depth(x) <= proof.level:
            x, y = y, x
        form = self.b.facts.form(x)
        if form is None or x.shape or self.b.depth(y) > proof.level:
            return None
        if len(form.terms) + bool(form.constant) < 2 and not (name == "mod" and is_period):
            return None
        if not any((arg, 1) in form.terms for arg in proof.args):
            return None
        if name == "mod" and self.b.facts.interval(y).high < 16:  # a pattern, rather than a boundary
            return None
        limit = _clamp(y)
        low, high = {"mod": (0, limit), "minimum": (-_FAR, limit + 1), "maximum": (limit, _FAR)}[name]
        return x if self.require(proof, x, low, high) else None

    def require_unless_idle(self, proof: _Proof, index: Value, low: Vector, high: Vector) -> bool:
        """An index that moves with an empty serial loop needs no room. This is not for trees, whose look-ups hoist."""
        b, form, before = self.b, self.b.facts.form(index), [*proof.lows, *proof.highs]
        holds = self.require(proof, index, low, high)
        loops = [ends for counter, ends in proof.counters.items() if form and counter in dict(form.terms)]
        if holds and loops:
            is_idle = reduce(ops.or_, (b.compute(first) > b.compute(last) for first, last in loops))
            pairs = zip(before, [*proof.lows, *proof.highs], strict=True)
            after = [new if new is old else ops.select(is_idle, b.value(old), new) for old, new in pairs]
            proof.lows, proof.highs = after[: len(proof.lows)], after[len(proof.lows) :]
        return holds

    def require(self, proof: _Proof, index: Value, low: Vector, high: Vector) -> bool:
        """Shrink the box until `low <= index < high` holds in it, if the index is simple enough."""
        b = self.b
        form = b.facts.form(index)
        if form is None:
            return False
        moving = [(atom, factor) for atom, factor in form.terms if atom in proof.args]
        rest = Form(form.terms.difference(moving), form.constant, form.steps)
        ends = self.extremes(proof, rest)
        if ends is None or len(moving) > 1 or any(abs(factor) > 2**16 for _, factor in moving):
            return self.is_inside(index, low, high)
        least, most, is_valid = ends
        axis = proof.args.index(moving[0][0]) if moving else proof.slowest
        if axis == proof.rim:
            return False
        if moving:
            # low - least <= factor * i <= high - 1 - most
            factor, first, last = moving[0][1], low - least, high - 1 - most
            if factor < 0:
                factor, first, last = -factor, -last, -first
            proof.lows[axis] = ops.maximum(proof.lows[axis], (first + (factor - 1)) // factor)
            proof.highs[axis] = ops.minimum(proof.highs[axis], last // factor + 1)
        else:
            is_valid &= (least >= low) & (most < high)
        proof.highs[axis] = ops.select(is_valid, b.value(proof.highs[axis]), -2 * _FAR)
        return True

    def is_inside(self, index: Value, low: Vector, high: Vector) -> bool:
        return self.b.facts.number((index >= low) & (index < high)) == 1

    def extremes(self, proof: _Proof, form: Form) -> tuple[Value, Value, Value] | None:
        """The least and the most that a form comes to in the loop, and whether those are free of overflow."""
        b = self.b
        least = Form(constant=form.lowest.constant)
        most = least.shifted(form.span)
        is_valid = b.value(True)
        if abs(form.constant) > 2**40 or form.span > 2**40:
            return None
        for atom, factor in sorted(form.terms, key=lambda term: b.place(term[0])):
            if b.depth(atom) <= proof.level:
                ends = Form.of(atom), Form.of(atom)
            elif atom in proof.counters and abs(factor) <= 2**16:
                ends = proof.counters[atom]
                for end in map(b.compute, ends):
                    is_valid &= (end >= -(2**40)) & (end <= 2**40)
            else:
                return None
            least, most = least.plus(ends[factor < 0], factor), most.plus(ends[factor > 0], factor)
        first, last = b.compute(least), b.compute(most)
        is_valid &= (first >= -_FAR) & (first <= last) & (last <= _FAR)
        return _clamp(first), _clamp(last), is_valid


def _clamp(value: Value) -> Value:
    clamped: Value = ops.minimum(ops.maximum(value, -_FAR), _FAR)
    return clamped


def _indices(body: Region) -> frozenset[Value]:
    pending = [index for op in body.walk() if op.name in ACCESSES for index in op.operands[2:]]
    found = set()
    while pending:
        value = pending.pop()
        if value not in found and value.op and value.op.name in ("minimum", "maximum"):
            pending += value.op.operands
        found.add(value)
    return frozenset(found)
