"""Tapes: where a serial loop leaves what each iteration saves, and its reverse reads that back.

In general a tape is a stack of words, which grows. The loops of a parallel iteration should stay in SIMD lanes, so
each lane gets a column of an array instead. The forward sweep measures how many rows that needs.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from plait import ops
from plait.ir import Buffer, Builder, Op, Region, Type, Value
from plait.ir.arrays import allocate, make, strided_type
from plait.ir.operations import Parallel
from plait.ops import INT64, DType, Vector
from plait.passes.core.tuning import Derivatives
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.editing import placeholder, splice, substitute
from plait.passes.derivatives.mirrors import Cells
from plait.storage import Word

_STACK = strided_type(INT64, [None], [1], [0])

HEADER = 1
"""The words at the bottom of a stack: the bytes that it holds, with the arrays that it keeps alive."""


def new_stack(context: Context, words: Vector, like: Buffer | None = None) -> Buffer:
    stack = make(context.b, "allocate", (), _STACK, [[words], [0], [1]], "a tape")
    if like:
        context.note_alias(stack, like)
    context.stacks.add(context.family(stack))
    return stack


def header(b: Builder, stack: Buffer) -> Cells:
    """One that a branch has not made is empty."""
    return Cells(stack, ops.lt(0, mirrors.word(b, stack, Word.EXTENT.of(0))), [np.int64(0)], frozenset())


class Record:
    """How some values and arrays lie on a stack."""

    def __init__(self, context: Context, values: Sequence[Value]) -> None:
        self.context, self.b, self.values = context, context.b, values
        self.slots = [context.note_alias(placeholder(self.b, value.type), value) for value in values]
        counts = [2 + len(x.type.open_words) if isinstance(x, Buffer) else prod(x.shape) for x in values]
        *self.starts, self.width = accumulate(counts, initial=0)

    def push(self, stack: Value, top: Vector, values: Sequence[Vector], *, fits: bool = False) -> Sequence[Value]:
        """Gives the stack, which may have moved, and its new top."""
        b, old = self.b, mirrors.buffer_of([stack])

        def grown() -> list[Value]:
            new = new_stack(self.context, 2 * (top + self.width), old)
            b.count(0, top, (), lambda k: Cells.inside(new, [k]).store(b, Cells.inside(old, [k]).load(b)))
            return [new]

        if not fits:
            is_full = ops.lt(mirrors.word(b, old, Word.EXTENT.of(0)), top + self.width)
            stack = self.context.note_alias(b.when(is_full, grown, lambda: [old], likely=False)[0], old)
        for value, slot, start in zip(b.values(values), self.slots, self.starts, strict=True):
            if isinstance(value, Buffer):
                words = b.emit("stash", [value], [Type(INT64)] * (2 + len(value.type.open_words)), slot=slot)
            else:
                words = (_recast(_recast(value, ops.bitcast, _holder(value.dtype)), ops.cast, INT64),)
            for offset, word in enumerate(words):
                self._cells(stack, top, start + offset, word.type).store(b, word)
        return stack, b.value(top + self.width)

    def pop(self, stack: Value, top: Value) -> tuple[list[Value], Value]:
        """The values, and the new top."""
        b, base, values = self.b, top - self.width, list[Value]()
        for slot, start in zip(self.slots, self.starts, strict=True):
            if isinstance(slot, Buffer):
                offsets = range(start, start + 2 + len(slot.type.open_words))
                words = [self._cells(stack, base, offset, Type(INT64)).load(b) for offset in offsets]
                values.append(self.context.note_alias(b.emit("unstash", words, [slot.type], slot=slot)[0], slot))
            else:
                word = self._cells(stack, base, start, slot.type).load(b)
                values.append(_recast(_recast(word, ops.cast, _holder(slot.dtype)), ops.bitcast, slot.dtype))
        return values, base

    def _cells(self, stack: Value, base: Vector, offset: int, type: Type) -> Cells:
        return Cells.inside(mirrors.buffer_of([stack]), [ops.add(base, ops.positions(type.shape, offset))])


def _holder(dtype: DType) -> DType:
    return dtype if dtype == ops.BOOL else np.dtype(f"i{dtype.itemsize}")


def _recast(value: Value, convert: ops.Primitive, dtype: DType) -> Value:
    return value if value.dtype == dtype else convert(value, to=dtype)


class Columns:
    """How some values lie side by side, in one array for each dtype."""

    def __init__(self, types: Sequence[Type]) -> None:
        self.widths: dict[DType, int] = {}
        self.places: list[tuple[DType, Vector]] = []
        for dtype, shape in types:
            self.places.append((dtype, ops.positions(shape, self.widths.get(dtype, 0)).astype(INT64)))
            self.widths[dtype] = self.widths.get(dtype, 0) + prod(shape)


class Lanes:
    """The tapes of the loops in the body of a parallel loop. That loop runs in strips, each with tapes of its own."""

    def __init__(self, b: Builder, measure: Callable[[Op], Value]) -> None:
        """`measure(loop)` gives the most iterations that a loop has had."""
        self.b, self.measure = b, measure
        self._lane = placeholder(b, Type(INT64))
        self._arrays: dict[Value, tuple[DType, Value, int]] = {}

    def tape(self, loop: Op, types: Sequence[Type]) -> Callable[[Vector], list[Cells]]:
        """What gives the cells of each value, for an iteration."""
        columns, rows, arrays = Columns(types), self.measure(loop), dict[DType, Buffer]()
        for dtype, width in columns.widths.items():
            arrays[dtype] = Buffer(strided_type(dtype, [None] * 3, [None] * 3, range(3)), name="a tape")
            self._arrays[arrays[dtype]] = dtype, rows, width
        return lambda row: [Cells.inside(arrays[dtype], [row, at, self._lane]) for dtype, at in columns.places]

    def for_one_lane(self, body: Region) -> None:
        """For iterations that take turns."""
        substitute(body, {self._lane: self.b.value(0), **self._allocated(1)})

    def emit(self, loop: Parallel) -> Sequence[Value]:
        b, strip, body = self.b, Derivatives.strip, loop.body
        if not self._arrays:
            return b.append(loop)
        start, stop = loop.starts[-1], loop.stops[-1]

        def one(*at: Value) -> Sequence[Value]:
            first, arrays = start + at[-1] * strip, self._allocated(strip)

            def iteration(last: Value) -> Sequence[Value]:
                substitute(body, {self._lane: last - first, **arrays})
                return splice(b, body, [*at[:-1], last])

            return mirrors.parallel(b, [first], [ops.minimum(first + strip, stop)], iteration, reducers=loop.reducers)

        stops = [*loop.stops[:-1], (stop - start + strip - 1) // strip]
        return mirrors.parallel(b, [*loop.starts[:-1], 0], stops, one, reducers=loop.reducers)

    def _allocated(self, lanes: int) -> dict[Value, Value]:
        return {
            array: allocate(self.b, dtype, [ops.maximum(rows, 0), width, lanes], "a tape")
            for array, (dtype, rows, width) in self._arrays.items()
        }
