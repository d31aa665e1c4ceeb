"""Two routines that reduce arrays in memory in the even-odd order. All loops of a kernel share them.

Both may read and write up to `SLACK` bytes past the end of an array, so that they need no masks.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.ir import Function, Type, Value
from plait.ops import INT64, DType, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine
from plait.passes.routines.building import build, call

SLACK = 1024
LAST_KEY = 2**62
"""Pushing this key merges all that is on a stack into its first entry."""

_HEAD_BYTES = 72 * INT64.itemsize
"""A stack is its depth and its keys, and then its entries."""
_INDEX = Type(INT64)


@lightclass
class EvenOdd:
    """The routines for one operation on one dtype."""

    reducer: str
    dtype: DType
    machine: Machine

    @property
    def lanes(self) -> int:
        return max(self.machine.register_bits // (8 * self.dtype.itemsize), 2)

    def fold(self, b: Folder, data: Value, spare: Value, outer: Vector, length: Vector, inner: Vector) -> Value:
        """Reduce the middle axis of a packed array. The result is left in one of the two buffers, whose address
        this gives; both are overwritten."""
        fold = partial(call, b, _routine(self, _Fold), data, spare, outer, length, inner)
        return b.when(b.value(length) > 1, fold, lambda: [data])[0]

    def push(self, b: Folder, stack: Value, key: Vector, runs: Vector, data: Value, width: Vector) -> None:
        """Merge the columns of a `width` x `runs` array into a stack, as subtrees `key`, `key + 1` and so on.

        Keys must rise. Those that are never pushed, the inactive cells, cost nothing.
        """
        call(b, _routine(self, _Push), stack, key, runs, data, width)

    def fold_lanes(self, b: Folder, registers: Sequence[Value], radix: int) -> Sequence[Value]:
        """Reduce each `radix` neighbours, a power of two, in registers that lie end to end.

        Shuffles are cheap inside 128 bits. So as many levels as there are lanes start there, and only then go across.
        """
        lanes, combine = self.lanes, ops.PRIMITIVES[self.reducer]
        piece = min(16 // self.dtype.itemsize, lanes) if radix >= lanes else lanes
        places = np.arange(2 * lanes)
        inside = places.reshape(2, -1, piece // 2, 2).transpose(3, 1, 0, 2).reshape(2, -1)
        across = places.reshape(-1, 2, piece).transpose(1, 0, 2).reshape(2, -1)

        def apart(value: Value) -> Value:
            return b.emit("fence", [value], [value.type])[0]

        for level in range(min(radix, lanes).bit_length() - 1):
            even, odd = inside if 2**level < piece else across
            pairs = zip(registers[::2], registers[1::2], strict=True)
            registers = [combine(apart(ops.shuffle(pair, even)), ops.shuffle(pair, odd)) for pair in pairs]
        return registers if radix <= lanes else self.fold_lanes(b, registers, radix // lanes)

    def stack_bytes(self, width: int, largest_key: int) -> int:
        return _HEAD_BYTES + (largest_key.bit_length() + 3) * width * self.dtype.itemsize + SLACK

    @staticmethod
    def stack_result(stack: Vector) -> Vector:
        return stack + _HEAD_BYTES


@cache
def _routine(tree: EvenOdd, kind: type["_Routine"]) -> Function:
    name = f"{kind.__name__[1:].lower()}.{tree.reducer}.{tree.dtype}"
    machine = tree.machine if tree.reducer in ("minimum", "maximum") else None
    return build(name, 5, lambda b, *words: kind(b, tree).run(*words), machine)


class _Routine:
    def __init__(self, b: Folder, tree: EvenOdd) -> None:
        self.b, self.tree, self.dtype, self.lanes = b, tree, tree.dtype, tree.lanes
        self.combine = ops.PRIMITIVES[tree.reducer]
        self.identity = ops.identity(tree.reducer, tree.dtype)

    def run(self, *args: Value) -> Sequence[Value]:
        raise NotImplementedError

    def one(self, array: Value, offset: Vector) -> Value:
        return fetch(self.b, array, offset, Type(self.dtype))

    def many(self, array: Value, offset: Vector) -> Value:
        return fetch(self.b, array, offset, Type(self.dtype, (self.lanes,)))

    def at(self, array: Value, offset: Vector) -> Value:
        address: Value = array + offset * self.dtype.itemsize
        return address

    def each(self, count: Vector, body: Callable[[Value], object], step: int = 1) -> None:
        def turn(number: Value) -> None:
            body(number * step)

        self.b.count(0, (count + (step - 1)) // step, (), turn)

    def fill(self, target: Value, count: Vector, element: Callable[[Value], Value], step: int = 1) -> None:
        self.each(count, lambda k: put(self.b, target, k, element(k)), step)

    def copy(self, target: Value, count: Vector, source: Value) -> None:
        self.fill(target, count, partial(self.many, source), self.lanes)

    def add(self, target: Value, count: Vector, first: Value, second: Value) -> None:
        self.fill(target, count, lambda k: self.combine(self.many(first, k), self.many(second, k)), self.lanes)


class _Fold(_Routine):
    def run(self, *args: Value) -> Sequence[Value]:
        data, spare, outer, length, inner = args
        is_one_row = ops.eq(outer, 1)

        def level(data: Value, spare: Value, length: Value) -> list[Value]:
            last, along = partial(self.last, data, spare, length), partial(self.along, data, spare, outer, length)
            rows = partial(self.b.when, is_one_row & (length <= 2 * self.lanes), last, along)
            (shorter,) = self.b.when(ops.eq(inner, 1), rows, partial(self.across, data, spare, outer, length, inner))
            return [shorter > 1, spare, data, shorter]

        return self.b.repeat(length > 1, [data, spare, length], level)[:1]

    def last(self, data: Value, out: Value, length: Value) -> list[int]:
        """All levels of a row that fits two registers."""
        (register,) = self.tree.fold_lanes(self.b, self.padded(data, 0, 2, length), 2)
        for level in range(self.lanes.bit_length() - 1):
            register = self.combine(register, ops.shuffle([register], np.arange(self.lanes) ^ 2**level))
        put(self.b, out, 0, register[0])
        return [1]

    def padded(self, array: Value, offset: Vector, count: int, length: Value) -> list[Value]:
        """Some registers, with the identity after the first `length` elements."""
        steps, left = np.arange(self.lanes, dtype=np.int32), ops.cast(length, to=np.int32)
        starts = range(0, count * self.lanes, self.lanes)
        return [ops.select(steps + at < left, self.many(array, offset + at), self.identity) for at in starts]

    def across(self, data: Value, out: Value, outer: Value, length: Value, inner: Value) -> list[Value]:
        """One level, with the lanes across the axis."""
        pairs, shorter = length // 2, (length + 1) // 2

        def plane(number: Value) -> None:
            source, target = self.at(data, number * length * inner), self.at(out, number * shorter * inner)

            def pair(row: Value) -> None:
                even = self.at(source, 2 * row * inner)
                self.add(self.at(target, row * inner), inner, even, self.at(even, inner))

            self.each(pairs, pair)
            self.copy(self.at(target, pairs * inner), length % 2 * inner, self.at(source, (length - 1) * inner))

        self.each(outer, plane)
        return [shorter]

    def along(self, data: Value, out: Value, rows: Value, length: Value) -> Sequence[Value]:
        """Up to three levels, or else one."""
        b, radix = self.b, min(self.lanes, 8)
        suits_wide = ops.eq(length % radix, 0) | (length >= radix * self.lanes // 2) | ops.eq(rows, 1)
        pairs = partial(self.levels, 2, data, out, rows, length)
        short = partial(b.when, ops.eq(length % 2, 0), pairs, partial(self.odd_rows, data, out, rows, length))
        return b.when(suits_wide, partial(self.levels, radix, data, out, rows, length), short)

    def levels(self, radix: int, data: Value, out: Value, rows: Value, length: Value) -> list[Value]:
        """Reduce each `radix` neighbours to one. Rows of a multiple of that are as good as one long row."""
        is_flat = ops.eq(length % radix, 0)
        rows, size = ops.select(is_flat, 1, rows), ops.select(is_flat, rows * length, length)
        span = radix * self.lanes

        def row(number: Value) -> None:
            source, target = self.at(data, number * size), self.at(out, number * ((size + (radix - 1)) // radix))

            def stretch(number: Value, vectors: Sequence[Value]) -> None:
                put(self.b, target, number * self.lanes, self.tree.fold_lanes(self.b, vectors, radix)[0])

            whole, rest = size // span, size % span
            self.each(whole, lambda n: stretch(n, [self.many(source, n * span + k * self.lanes) for k in range(radix)]))
            self.b.when(rest > 0, lambda: stretch(whole, self.padded(source, whole * span, radix, rest)))

        self.each(rows, row)
        return [(length + (radix - 1)) // radix]

    def odd_rows(self, data: Value, out: Value, rows: Value, length: Value) -> list[Value]:
        pairs = length // 2

        def row(number: Value) -> None:
            source, target = self.at(data, number * length), self.at(out, number * (pairs + 1))
            self.fill(target, pairs, lambda k: self.combine(self.one(source, 2 * k), self.one(source, 2 * k + 1)))
            put(self.b, target, pairs, self.one(source, length - 1))

        self.each(rows, row)
        return [pairs + 1]


class _Push(_Routine):
    def run(self, *args: Value) -> Sequence[Value]:
        b, (stack, first, runs, data, width) = self.b, args
        entries = EvenOdd.stack_result(stack)

        def key_at(depth: Value) -> Value:
            return fetch(b, stack, depth, _INDEX)

        def is_due(depth: Value, key: Value) -> Value:
            """Whether the top two entries are nearer kin to each other than to the new key."""
            top, below = key_at(depth), key_at(ops.maximum(depth - 1, 0))
            result: Value = (depth >= 2) & ((below ^ top) < (top ^ key))
            return result

        def push(run: Value, depth: Value) -> list[Value]:
            def merge(depth: Value) -> list[Value]:
                below, top = self.at(entries, (depth - 2) * width), self.at(entries, (depth - 1) * width)
                self.add(below, width, below, top)
                return [is_due(depth - 1, first + run), depth - 1]

            (depth,) = b.repeat(is_due(depth, first + run), [depth], merge)
            top = self.at(entries, depth * width)
            column = partial(self.fill, top, width, lambda k: self.one(data, k * runs + run))
            b.when(ops.eq(runs, 1), partial(self.copy, top, width, data), column)
            put(b, stack, depth + 1, first + run)
            return [depth + 1]

        put(b, stack, 0, b.count(0, runs, [key_at(b.value(0))], push)[0])
        return ()
