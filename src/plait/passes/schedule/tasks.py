"""Cut the boxes of an outermost parallel loop into tasks for the thread pool."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Op, Region, Type, Value
from plait.ir.operations import If
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch, put, with_scratch
from plait.passes.core.folder import Folder

Range = tuple[Value, Value]


def once_each(region: Region) -> Iterator[Op]:
    """The operations that run at most once when a region does."""
    for op in region.ops:
        yield op
        for branch in op.regions if isinstance(op, If) else ():
            yield from once_each(branch)


class Parts:
    """Some ranges, none empty and the fastest first, cut into at most `wanted` parts. The slowest are cut first, so
    that a part is long in memory; those at the places `whole` are not cut. With a `band`, the second is in any
    case cut to at most that length, which may make more parts."""

    def __init__(
        self, b: Folder, ranges: Sequence[Range], wanted: Value, whole: Container[int] = (), band: Value | None = None
    ) -> None:
        self.b, self.whole = b, ranges
        self.sizes: list[Value] = []
        self.counts: list[Value] = []
        self.count = b.value(1)
        lengths = [b.assume(stop - start, 1, 2**62) for start, stop in ranges]
        bands = b.value(1) if band is None else _ceiling(b, lengths[1], band)
        for place, length in reversed(list(enumerate(lengths))):
            is_whole = place in whole or b.facts.number(length) == 1
            cuts = _quotient(b, wanted, self.count * bands if place > 1 else self.count)
            cuts = ops.minimum(ops.maximum(cuts, bands if place == 1 else 1), length)
            self.sizes.insert(0, length if is_whole else _ceiling(b, length, cuts))
            self.counts.insert(0, b.value(1) if is_whole else _ceiling(b, length, self.sizes[0]))
            self.count *= self.counts[0]

    def ranges(self, number: Value) -> list[Range]:
        b, own = self.b, list[Range]()
        for (start, stop), size, count in zip(self.whole, self.sizes, self.counts, strict=True):
            if b.facts.number(count) == 1:
                own.append((start, stop))
                continue
            above = _quotient(b, number, count)
            first = start + (number - above * count) * size
            limits = b.facts.interval(start).low, b.facts.interval(stop).high
            own.append((b.assume(first, *limits), b.assume(ops.minimum(first + size, stop), *limits)))
            number = above
        return own


def launch(
    b: Folder,
    ranges: Sequence[Range],
    work: Value,
    reducers: Sequence[str],
    types: Sequence[Type],
    body: Callable[[list[Range]], Sequence[Value]],
    tasks_a_thread: int,
    band: Value | None = None,
    **attrs: Any,
) -> Sequence[Value]:
    """Run `body` on parts of some ranges, none empty and the fastest first, and combine its results in any order.

    `work` is that of one box, and the attributes are those of the `Launch`.
    """
    counts = [b.assume(stop - start, 1, 2**62) for start, stop in ranges]
    (wanted,) = b.emit("share", [saturated_product(b, [work, *counts])], [Type(INT64)], most=tasks_a_thread)
    parts = Parts(b, ranges, wanted, band=band)
    tasks = parts.count

    def run(results: Vector, task: Value) -> None:
        for place, value in zip(_places(results, task, types), body(parts.ranges(task)), strict=True):
            put(b, place, 0, value)

    def run_all(results: Vector) -> Sequence[Value]:
        b.emit("launch", [tasks], (), [b.nest("task", [Type(INT64)], partial(run, results))], **attrs)

        def combine(task: Value, *totals: Value) -> list[Value]:
            parts = [fetch(b, place, 0, type) for place, type in zip(_places(results, task, types), types, strict=True)]
            return combined(reducers, totals, parts)

        return b.count(0, tasks, identities(reducers, types), combine) if types else ()

    return with_scratch(b, tasks * sum(map(_bytes, types)), run_all) if types else run_all(0)


def identities(reducers: Sequence[str], types: Sequence[Type]) -> list[Vector]:
    return [np.full(t.shape, ops.identity(r, t.dtype), t.dtype) for r, t in zip(reducers, types, strict=True)]


def combined(reducers: Sequence[str], first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    """The results of two parts of a loop."""
    return [ops.PRIMITIVES[r](a, c) for r, a, c in zip(reducers, first, second, strict=True)]


def _bytes(type: Type) -> int:
    return -(-int(np.prod(type.shape)) * type.dtype.itemsize // 8) * 8


def _places(results: Vector, task: Value, types: Sequence[Type]) -> list[Value]:
    sizes = [_bytes(type) for type in types]
    return [results + task * sum(sizes) + sum(sizes[:number]) for number in range(len(sizes))]


def _quotient(b: Folder, dividend: Value, divisor: Value) -> Value:
    """Of numbers known to be positive, which spares the care that `//` takes."""
    result: Value = b.assume(dividend, 0, 2**63 - 1) // b.assume(divisor, 1, 2**63 - 1)
    return result


def _ceiling(b: Folder, dividend: Value, divisor: Value) -> Value:
    return b.assume(_quotient(b, dividend + divisor - 1, divisor), 1, 2**62)
