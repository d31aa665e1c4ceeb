"""Reverse reads at constant shifts as a gather.

Each iteration of the reversed loop leaves its contributions in a cache. A second loop then gives each cell those of the
iterations that have read it. What was read beyond the edge of a field that clamps or wraps is added last, in order.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.nests import Nest
from plait.analysis.numbering import KNOWN, positions
from plait.ir import Builder, Op, Region, Value
from plait.ir.operations import Access, Parallel
from plait.ops import Vector
from plait.passes.core.tuning import Derivatives
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.editing import holds_everywhere, homes_in, in_inner_loops, inserting
from plait.passes.derivatives.mirrors import Cells
from plait.passes.derivatives.saving import Cache

Place = tuple[int | Value, ...]
"""For each axis of an array, the axis of the loop that moves along it, or the node of an index that stays."""


class _Term(NamedTuple):
    """One element of an update."""

    op: Access
    position: int
    shift: tuple[int, ...]
    """On each axis of the loop."""


def stencil_of(nest: Nest, updates: Sequence[Access]) -> "Stencil | None":
    loop, numbering, groups = nest.loop, nest.numbering, dict[Place, list[_Term]]()
    assert isinstance(loop, Parallel)
    is_large = sum(len(positions(op.mask)) for op in updates) > Derivatives.stencil_elements
    if loop.sparse or is_large or not in_inner_loops(loop.body).isdisjoint(updates):
        return None
    for op in updates:
        for position in positions(op.mask):
            place, shifts = list[int | Value](), dict[int, int]()
            for node in (numbering.of(at, position) for at in op.index):
                form = numbering.form(node)
                axis = next((k for k, counter in enumerate(nest.axes) if form.terms == {(counter, 1)}), None)
                if axis in shifts or (axis is None and numbering.level[node] != KNOWN):
                    return None
                place.append(node if axis is None else axis)
                shifts |= {} if axis is None else {axis: form.constant}
            if len(shifts) < loop.rank:
                return None
            groups.setdefault(tuple(place), []).append(_Term(op, position, tuple(shifts[k] for k in range(loop.rank))))
    ways = {tuple(each if isinstance(each, int) else None for each in place) for place in groups}
    return Stencil(nest, groups) if len(ways) == 1 else None


class Stencil:
    def __init__(self, nest: Nest, groups: dict[Place, list[_Term]]) -> None:
        self.nest, self.groups = nest, groups
        self.terms = [term for terms in groups.values() for term in terms]
        self.shadow = self.terms[0].op.buffer

    def gather(self, context: Context, loop: Parallel) -> Callable[[], None]:
        """Make the cache, and have the loop fill it. Gives what emits the second loop."""
        b, own, homes = context.b, loop.body.own_values(), homes_in(loop.body)
        slots, planes, factors = dict[Hashable, int](), dict[_Term, int](), dict[_Term, list[Op]]()
        stores = dict[Op, list[tuple[int, Value, int]]]()
        for term in self.terms:
            op, is_whole = term.op, holds_everywhere(term.op.mask)
            source, factors[term] = _unscaled(op.value, own) if is_whole else (op.value, [])
            key = self.nest.numbering.of(source, term.position), homes[op][0], is_whole or (op.mask, term.position)
            if key not in slots:
                stores.setdefault(op, []).append((len(slots), source, term.position))
            planes[term] = slots.setdefault(key, len(slots))
        cache = Cache(context, loop, [self.terms[0].op.value.type._replace(shape=())] * len(slots), is_open=True)
        with inserting(b, loop.body, 0):
            position = cache.position(loop.body.args)
            for slot in (slot for op in stores if homes[op][0] is not loop.body for slot, _, _ in stores[op]):
                cache.cells(slot, position).store(b, self.shadow.type.dtype.type(0))
        for op in dict.fromkeys(term.op for term in self.terms):
            region: Region = homes[op][0]
            with inserting(b, region, region.ops.index(op), replaced=1):
                for slot, source, element in stores.get(op, ()):
                    value = source if holds_everywhere(op.mask) else ops.select(op.mask, source, 0)
                    cache.cells(slot, position).store(b, _element(b, value, element))

        def collect(at: Sequence[Vector], *, is_inside: bool) -> None:
            def share(term: _Term) -> Vector:
                source = cache.position([index - shift for index, shift in zip(at, term.shift, strict=True)])
                value = cache.cells(planes[term], source, is_inside=False).load(b)
                return reduce(lambda value, factor: _scaled(b, factor, value, term.position), factors[term], value)

            for place, terms in self.groups.items():
                index = [at[x] if isinstance(x, int) else self._fixed(b, x) for x in place]
                proved = frozenset(axis for axis, x in enumerate(place) if isinstance(x, int) and is_inside)
                cells = Cells(self.shadow, np.True_, index, proved).bounded(b, ["error", "constant", "clamp"])
                cells.add(b, reduce(ops.add, map(share, terms)))

        return lambda: self._emit(b, loop, collect)

    def _fixed(self, b: Builder, node: Value) -> Value:
        return self.nest.numbering.rebuilt(b, node, lambda value: value)

    def _emit(self, b: Builder, loop: Parallel, collect: Callable[..., None]) -> None:
        place, ranges = next(iter(self.groups)), mirrors.ranges_of(b, self.shadow)
        axes = [next(k for k, x in enumerate(place) if isinstance(x, int) and x == axis) for axis in range(loop.rank)]
        shifts = list(zip(*(term.shift for term in self.terms), strict=True))
        lows = [start + min(own) for start, own in zip(loop.starts, shifts, strict=True)]
        highs = [stop + max(own) for stop, own in zip(loop.stops, shifts, strict=True)]
        origins, ends = [ranges[k][0] for k in axes], [ops.add(*ranges[k]) for k in axes]
        starts, stops = [*map(ops.maximum, lows, origins)], [*map(ops.minimum, highs, ends)]
        mirrors.parallel(b, starts, stops, lambda *at: collect(at, is_inside=True))

        def beyond(side: Value, at: Sequence[Value] = ()) -> None:
            """The cells whose first axis outside the array is `side // 2`."""
            if (k := len(at)) == loop.rank:
                return collect(at, is_inside=False)
            start = _by_side(side, k, starts[k], lows[k], ops.maximum(lows[k], ends[k]), lows[k])
            stop = _by_side(side, k, stops[k], ops.minimum(highs[k], origins[k]), highs[k], highs[k])
            b.count(start, stop, (), lambda index: beyond(side, [*at, index]))
            return None

        if self.shadow.type.boundary in ("clamp", "wrap"):
            has_cells = reduce(ops.and_, (ops.lt(0, extent) for _, extent in ranges))
            b.count(0, ops.select(has_cells, 2 * loop.rank, 0), (), beyond)


def _by_side(side: Value, axis: int, inside: Vector, below: Vector, above: Vector, whole: Vector) -> Vector:
    edge = ops.select(ops.eq(side, 2 * axis), below, above)
    return ops.select(side // 2 > axis, inside, ops.select(side // 2 < axis, whole, edge))


def _unscaled(value: Value, own: set[Value]) -> tuple[Value, list[Op]]:
    """A cotangent before it was multiplied by what all iterations share, and those operations in their order."""
    factors = list[Op]()
    while op := value.op:
        match op.name, op.operands:
            case "neg", [source]:
                pass
            case "mul", [source, factor] if factor.constant is not None and np.isfinite(factor.constant).all():
                pass
            case "mul_no_nan", [factor, source] if factor not in own:
                pass
            case _:
                break
        value, factors = source, [op, *factors]
    return value, factors


def _scaled(b: Builder, op: Op, value: Vector, position: int) -> Vector:
    match op.name:
        case "mul":
            return ops.mul(value, op.operands[1].constant.flat[position])
        case "mul_no_nan":
            return ops.mul_no_nan(_element(b, op.operands[0], position), value)
    return ops.neg(value)


def _element(b: Builder, vector: Value, position: int) -> Value:
    return b.shuffle([vector], np.array(position)) if vector.shape else vector
