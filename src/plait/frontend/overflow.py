"""Check the operations on Python's integers that could overflow, once the whole function is known.

The translation marks each as `exact`. Most need no check where they stand, for one of three reasons:

- Only their low bits are used, as in `i * K & MASK`.
- They always fit, as `i + 1` does for an index into an array.
- They fit unless an argument or an extent is enormous, as `i * n + j` does. The function then tests its inputs once,
  before it has any effect. If this *premise* fails, it raises `Outgrown`, and is translated again for such inputs.

The marks `exact`, `mask` and `wraps` are removed, so the passes see only primitives that wrap, and checks.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce

import numpy as np

from plait import ops
from plait.analysis.demanded_bits import ARITHMETIC, WHOLE, demanded_bits
from plait.analysis.magnitudes import Magnitudes, is_wide, limits
from plait.analysis.polynomials import ZERO, Polynomial
from plait.frontend.conversion import every
from plait.frontend.emitter import emitter
from plait.ir import Op, Outgrown, Region, Type, Value
from plait.ops import FLOAT64, INT64, UINT64, DType, Vector

_MARKS = ("exact", "mask", "wraps")
_WORD = 2**64
_ROOM = 1 - 2**-20
"""The premise is computed in floats. This leaves room for their rounding."""
_LARGEST_TREE = 64
"""Further from a mask than this, an overflow raises. That keeps the time linear in the size of the function."""
_SYMBOLS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "floordiv": "{} // {}", "shl": "{} << {}"}
_SYMBOLS |= {"neg": "-({})", "abs": "abs({})"}


class Overflows(Exception):
    """An integer that is computed from these folded inputs alone does not fit. As a constant, it would be exact."""

    def __init__(self, inputs: frozenset[Hashable]) -> None:
        super().__init__()
        self.inputs = inputs


def check_overflows(body: Region, largest: Callable[[Value, int], int]) -> frozenset[Hashable]:
    """Works in place. `largest(input, sign)` is the most that `sign * input` has been in any call that was compiled.

    Gives the folded inputs that some integer needs in order to wrap harmlessly.
    """
    relied_on = frozenset[Hashable]()
    marked = [op for op in body.walk() if not op.attrs.keys().isdisjoint(_MARKS)]
    if any("exact" in op.attrs for op in marked):
        checker = _Checker(body, marked, largest)
        checker.insert(body, in_loop=False)
        checker.require_premise(body)
        relied_on = relied_on.union(*(inputs for value, inputs in emitter().cuts if checker.may_wrap(value)))
    for op in marked:
        op.set_attributes({name: value for name, value in op.attrs.items() if name not in _MARKS})
    return relied_on


class _Checker:
    def __init__(self, body: Region, marked: Sequence[Op], largest: Callable[[Value, int], int]) -> None:
        self.trees = {op: _tree(op.operands[0]) for op in marked if "mask" in op.attrs}
        whole = [value for op, (_, leaves) in self.trees.items() for value in (op.attrs["mask"], *leaves)]
        self.demand = demanded_bits(body, emitter().needed + whole)
        self.magnitudes = Magnitudes(body, emitter().spans)
        self.examples = {number: largest(*input) for number, input in self.magnitudes.inputs.items()}
        self.premise = ZERO
        """Must stay below 2**64. Each bound is scaled so that its own limit comes to that."""

    def insert(self, region: Region, *, in_loop: bool) -> None:
        listed, region.ops = region.ops, []
        with emitter().inside(region):
            for op in listed:
                for inner in op.regions:
                    self.insert(inner, in_loop=in_loop or op.name != "if")
                emitter().site = op.site
                region.ops.append(op)
                if op.name == "parallel":
                    self.check_totals(op)
                elif op in self.trees:
                    self.check_masked(op, in_loop=in_loop)
                elif "exact" in op.attrs and self.is_needed(op) and not self.is_safe(op.results[0], is_hot=in_loop):
                    _check(op)

    def is_needed(self, op: Op) -> bool:
        """A conversion raises in Python whatever becomes of its result."""
        return self.demand.get(op.results[0]) == WHOLE or not all(map(is_wide, (*op.operands, *op.results)))

    def may_wrap(self, value: Value) -> bool:
        """Whether a value, or one that it is computed from, may be too large and yet is not checked."""
        steps, leaves = _tree(value)
        unchecked = (x for x in (*leaves, *(step.results[0] for step in steps)) if self.demand.get(x, WHOLE) < WHOLE)
        return any(bound.at(self.magnitudes.ceilings) >= 2**63 for x in unchecked for bound in self.magnitudes.of(x))

    def is_safe(self, result: Value, *, is_hot: bool) -> bool:
        """Whether a result surely fits. Where a check would run many times, a premise may see to that."""
        assert result.op
        source = result.op.operands[0] if result.op.name == "cast" else result
        if source.dtype.kind not in "iu":
            return False
        pairs = zip(self.magnitudes.of(source), limits(result.dtype), strict=True)
        doubtful = [
            (bound, limit) for bound, limit in pairs if bound.at(self.magnitudes.ceilings) >= limit.constant + 1
        ]
        if not doubtful:
            return True
        if not is_hot or result.dtype.itemsize < 4:  # everyday inputs would outgrow a premise for so few bits
            return False
        premise = self.premise
        for bound, limit in doubtful:
            if (in_inputs := self.in_inputs(bound)) is None:
                return False
            premise |= in_inputs.scaled(-(-_WORD // (limit.constant + 1)))
        if premise.at(self.examples) >= _WORD * _ROOM**2:
            return False
        self.premise = premise
        return True

    def in_inputs(self, bound: Polynomial) -> Polynomial | None:
        """With each number of iterations at its ceiling. None if one multiplies an input, which then has no room."""
        of_inputs = bound.where(lambda monomial: self.examples.keys() >= set(monomial))
        rest = bound.where(lambda monomial: monomial not in of_inputs.terms)
        if rest.variables & self.examples.keys():
            return None
        return of_inputs + Polynomial.number(rest.at(self.magnitudes.ceilings))

    def require_premise(self, body: Region) -> None:
        if not self.premise.variables:
            return
        with emitter().inside(emitter().region()) as start:
            emitter().site = None
            sizes = {number: _size(*self.magnitudes.inputs[number]) for number in sorted(self.premise.variables)}
            terms = [
                reduce(ops.mul, map(sizes.__getitem__, monomial), np.float64(float(factor)))
                for monomial, factor in self.premise.terms.items()
            ]
            emitter().check(ops.lt(reduce(ops.add, terms), _WORD * _ROOM), Outgrown)
        body.ops[:0] = start.ops

    def check_masked(self, op: Op, *, in_loop: bool) -> None:
        """`x & m` needs only the low bits of `x` unless `m` turns out negative, and `x % m` if it is a power of two."""
        mask = op.attrs["mask"]
        if op.results[0] not in self.demand or (op.name == "and" and mask.dtype != INT64):
            return
        unchecked = [step for step in self.trees[op][0] if "exact" in step.attrs and not self.is_needed(step)]
        if doubtful := [step for step in unchecked if not self.is_safe(step.results[0], is_hot=in_loop)]:

            def check_all() -> None:
                for step in doubtful:
                    _check(step)

            if op.name == "mod":
                emitter().when(ops.ne(ops.and_(mask, ops.sub(mask, 1)), 0) | ops.lt(mask, 1), check_all)
            elif self.demand[op.results[0]] == WHOLE:
                emitter().when(ops.lt(mask, 0), check_all, likely=False)

    def check_totals(self, loop: Op) -> None:
        """The same total in floats is close to the true one, from which a wrapped one is 2**64 or more away."""
        (body,) = loop.regions
        for slot in loop.attrs.get("exact", ()):
            if self.demand.get(total := loop.results[slot]) != WHOLE or self.is_safe(total, is_hot=True):
                continue
            with emitter().inside(body):
                body.results += (emitter().value(ops.cast(body.results[slot], to=FLOAT64)),)
            loop.set_attributes({**loop.attrs, "reducers": (*loop.attrs["reducers"], loop.attrs["reducers"][slot])})
            loop.results += (estimate := Value(emitter(), Type(FLOAT64), loop),)
            # A product is NaN if it has a factor 0 and has overflowed a float. It is then rightly 0.
            emitter().check_value(ops.not_(_is_far(total, estimate)), partial(_large_total, total.dtype), estimate)


def _size(input: Value, sign: int) -> Vector:
    """An extent or an origin is asked for again, since the first request may lie inside a loop."""
    value = emitter().emit(input.op.name, input.op.operands, [input.type], **input.op.attrs)[0] if input.op else input
    size = ops.cast(ops.maximum(value, 0) if sign > 0 else ops.minimum(value, 0), to=FLOAT64)
    return size if sign > 0 else ops.neg(size)


def _tree(value: Value) -> tuple[list[Op], list[Value]]:
    """The arithmetic that computes a value, and the values that it starts from."""
    steps: dict[Op, None] = {}
    leaves, pending = [], [value]
    while pending:
        op = (value := pending.pop()).op
        if op in steps:
            continue
        if not (op and is_wide(value) and op.name in ARITHMETIC) or "mask" in op.attrs or len(steps) == _LARGEST_TREE:
            leaves.append(value)
        elif not _is_cut(op):
            steps[op] = None
            pending += op.operands
    return list(steps), leaves


def _is_cut(op: Op) -> bool:
    """Whether a result is right however much its operands have wrapped."""
    if op.name == "and":
        return any(operand.constant is not None and operand.constant.min() >= 0 for operand in op.operands)
    return "wraps" in op.attrs


def _check(op: Op) -> None:
    (result,), exact = op.results, op.attrs["exact"]
    if exact.depends and all(operand.constant is not None for operand in op.operands):
        raise Overflows(exact.depends)
    skipped = [ops.not_(condition) if outcome else condition for condition, outcome in exact.guards]
    error = partial(_failure, op.name, result.dtype)

    def check() -> None:
        emitter().check_value(
            reduce(ops.or_, skipped, every(_fits(op.name, result, *op.operands))), error, *op.operands
        )

    if op.name == "mul" and all(operand.constant is None for operand in op.operands):
        emitter().when(_are_short(*op.operands), tuple, check, likely=True)
    else:
        check()


def _are_short(*factors: Value) -> Vector:
    """Whether each fits half of its bits."""
    biased = [ops.bitcast(ops.add(x, 2**31), to=UINT64) if x.dtype == INT64 else x for x in factors]
    return ops.lt(reduce(ops.or_, biased), 2**32)


def _fits(name: str, result: Value, a: Value, b: Value | None = None) -> Vector:
    """Whether the wrapped result of an operation is its true one. Beside a constant, that is a test of a range."""
    low, high = _range_of(result.dtype)
    if b is None:
        if a.dtype.kind == "f":
            return ops.lt(ops.absolute(a), 2.0**63)
        return _within(a, *((low, high) if name == "cast" else (-high, high if name == "abs" else -low)))
    if name in ("add", "mul") and a.constant is not None:
        a, b = b, a
    is_signed, number = result.dtype == INT64, None if b.constant is None else int(b.constant)
    match name, number:
        case "floordiv", _:
            return ops.or_(ops.ne(a, low), ops.ne(b, -1)) if is_signed else np.True_
        case "shl", _:
            return ops.and_(ops.eq(ops.shr(result, b), a), ops.or_(ops.lt(b, 64), ops.eq(a, 0)))
        case "add" | "sub", int():
            shift = number if name == "add" else -number
            return _within(a, low - shift, high - shift)
        case "mul", 0:
            return np.True_
        case "mul", int():
            least, most = (low, high) if number > 0 else (high, low)
            return _within(a, -(-least // number), most // number)
        case "mul", None:
            return ops.not_(_is_far(result, ops.mul(ops.cast(a, to=FLOAT64), ops.cast(b, to=FLOAT64))))
        case "add", None:
            return ops.le(0, ops.and_(ops.xor(a, result), ops.xor(b, result))) if is_signed else ops.le(a, result)
    return ops.le(0, ops.and_(ops.xor(a, b), ops.xor(a, result))) if is_signed else ops.le(b, a)


def _range_of(dtype: DType) -> tuple[int, int]:
    below, above = limits(dtype)
    return -int(below.constant), int(above.constant)


def _within(value: Value, low: int, high: int) -> Vector:
    own = np.iinfo(value.dtype)
    at_least = ops.le(low, value) if low > own.min else np.True_
    return ops.and_(at_least, ops.le(value, high)) if high < own.max else at_least


def _is_far(wrapped: Value, estimate: Vector) -> Vector:
    return ops.lt(2.0**63, ops.absolute(ops.sub(estimate, ops.cast(wrapped, to=FLOAT64))))


def _failure(name: str, dtype: DType, *operands: Vector) -> Exception:
    if name != "cast":
        expression = _SYMBOLS[name].format(*operands)
        return OverflowError(f"{expression} does not fit in 64 bits; to wrap, mask it with & or use np.int64(...)")
    if operands[0].dtype.kind != "f":
        low, high = _range_of(dtype)
        misfit = next(number for number in np.ravel(operands[0]).tolist() if not low <= number <= high)
        if dtype == FLOAT64:
            return OverflowError(f"the integer {misfit} might be rounded, since another path has a float in its place")
        return OverflowError(f"the integer {misfit} does not fit in {dtype}")
    if math.isnan(number := float(operands[0])):
        return ValueError("cannot convert float NaN to integer")
    return OverflowError(f"cannot convert float {'infinity' if math.isinf(number) else number} to a 64-bit integer")


def _large_total(dtype: DType, estimate: Vector) -> Exception:
    return OverflowError(f"this loop's total of Python integers, about {estimate:.3g}, does not fit in {dtype}")
