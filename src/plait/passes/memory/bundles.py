"""Join the accesses whose lanes lie anywhere, but at constant distances from each other: cells and neighbours.

Such a bundle is checked once and finds its lanes' addresses once, and `neighbours` moves its rows whole. A scatter
whose lanes lie at constant distances needs none of that, and becomes a plain load and store.

Assumes vectorised IR. Guarantees that the lanes in the mask of a `loads` or `scatters` are inside, and that there is
one, unless it is a scatter into a sparse field.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.analysis.affine import split_constant
from plait.analysis.slices import backward_slice
from plait.ir import Function, Op, Value, types_of
from plait.ir.machine import Part
from plait.ir.operations import Access, Load, Scatter
from plait.ops import INT32, Vector
from plait.passes.core.identities import splat_of
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.accesses import check_bounds
from plait.passes.memory.addressing import bounds_of

_FARTHEST = 2**12


class _Member(NamedTuple):
    op: Load | Scatter
    shift: tuple[int, ...]
    """What its index adds to the one that all members have in common."""


def bundle_accesses(function: Function) -> Function:
    is_needed = any(isinstance(op, Scatter) or _may_be_irregular(op) for op in function.body.walk())
    return _Bundler().run(function) if is_needed else function


def _may_be_irregular(op: Op) -> bool:
    """A proof covers only an index that is linear in the loop's."""
    return isinstance(op, Load) and bool(op.mask.shape) and not op.is_proved and not op.at_edge


class _Bundler(Rewriter):
    def rewrite_all(self, ops: Sequence[Op]) -> None:
        """Loads move up to the first of their bundle, and scatters down to the last."""
        bundles: dict[Op, list[_Member]] = {member.op: bundle for bundle in _bundles(ops) for member in bundle}
        done: set[Op] = set()
        for op in ops:
            bundle = bundles.get(op)
            if op in done:
                continue
            if bundle is None or not isinstance(op, (Load, Scatter)) or self.is_regular(op):
                super().rewrite_all([op])
            elif op is bundle[0 if isinstance(op, Load) else -1].op:
                self.bundle(op, bundle, ops[ops.index(op) :])
                done.update(member.op for member in bundle)

    def is_regular(self, op: Access) -> bool:
        forms = (self.b.facts.form(self.new[coordinate]) for coordinate in op.index)
        return not _is_in_order(op) and None not in forms

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        is_wrapped = isinstance(op, Scatter) and op.buffer.type.boundary == "wrap" and not op.is_proved
        if isinstance(op, Scatter) and op.mask.shape and self.is_regular(op) and not is_wrapped:
            self.update(op.on(operands))
            return []
        return self.copy(op, operands)

    def update(self, op: Scatter) -> None:
        """Combine the lanes that go to one cell, and then update all cells at once."""
        b, field, reducer = self.b, op.buffer, op.reducer
        mask, value, index = op.mask, op.value, list(op.index)
        cells: dict[Hashable, list[int]] = {}
        forms = [form for coordinate in index if (form := b.facts.form(coordinate)) is not None]
        for lane in range(mask.shape[0]):
            cells.setdefault(tuple(form.lane(lane).constant for form in forms), []).append(lane)
        identity = ops.identity(reducer, value.dtype)
        value = _combined(ops.PRIMITIVES[reducer], ops.select(mask, value, identity), identity, [*cells.values()])
        mask = b.any(mask) if len(cells) == 1 else _combined(ops.or_, mask, np.False_, [*cells.values()])
        firsts = np.squeeze([lanes[0] for lanes in cells.values()])
        index = [ops.shuffle([coordinate], firsts) for coordinate in index]
        attrs = {key: value for key, value in op.attrs.items() if key not in ("reducer", "within")}

        def run(mask: Vector) -> None:
            (old,) = b.emit(
                "load", [field, mask, np.zeros(value.shape, field.type.dtype), *index], [value.type], **attrs
            )
            b.emit("store", [field, mask, ops.PRIMITIVES[reducer](old, value), *index], **attrs)

        b.when(b.any(mask), partial(run, mask if mask.shape else True))

    def bundle(self, leader: Load | Scatter, members: Sequence[_Member], later: Sequence[Op]) -> None:
        """The operations from the leader on are `later`. They may compute the indices of the others."""
        b, field = self.b, self.buffer(leader)
        b.site = leader.site
        mask, shifts = self.new[leader.mask], np.array([member.shift for member in members])
        own = next(member.shift for member in members if member.op is leader)
        index = [self.new[coordinate] for coordinate in leader.index]
        lows, spans = shifts.min(axis=0).tolist(), np.ptp(shifts, axis=0).tolist()
        corner = [coordinate + (low - shift) for coordinate, low, shift in zip(index, lows, own, strict=True)]
        shifts -= lows
        values = [self.new[member.op.value] for member in members if isinstance(leader, Scatter)]
        types = [type for member in members for type in types_of(member.op.results)]

        bounds, clamped = bounds_of(b, field), list(corner)
        rules = {
            axis: {member.op.rule(axis) for member in members}
            for axis in range(len(index))
            if not all(axis in member.op.proved for member in members)
        }
        for axis in [axis for axis, own in rules.items() if own == {"clamp"} and not spans[axis]]:
            origin, extent = bounds[axis]
            self.check(leader, [[0] * len(index)], ~b.any(mask) | (extent > 0), mask, corner)
            clamped[axis] = ops.minimum(ops.maximum(corner[axis], origin), origin + extent - 1)
            del rules[axis]

        def are_inside(own: NDArray[np.int64]) -> Value:
            """Whether the members at some shifts are, in all lanes."""
            is_inside = b.value(True)
            for axis in rules:
                (origin, extent), low, high = bounds[axis], int(own[:, axis].min()), int(own[:, axis].max())
                is_inside &= (corner[axis] >= origin - low) & (corner[axis] < origin + extent - high)
            return b.all(is_inside | ~mask)

        def together() -> Sequence[Value]:
            attrs: dict[str, Any] = {
                key: leader.attrs[key] for key in ("label", "active", "reducer") if key in leader.attrs
            }
            attrs["shifts"] = tuple(map(tuple, shifts.tolist()))
            emit = partial(b.emit, f"{leader.name}s", [field, mask, *clamped, *values], types, **attrs)
            if isinstance(leader, Scatter) and field.type.sparse:  # without a branch, siblings share their blocks
                return emit()
            return b.when(b.any(mask), emit, lambda: [np.zeros(type.shape, type.dtype) for type in types])

        def each() -> list[Value]:
            results: list[Value] = []
            for number, (member, _) in enumerate(members):
                self.rewrite_all(backward_slice(later, member.index))
                b.site, at = member.site, [self.new[coordinate] for coordinate in member.index]
                results += self.copy(member, [field, mask, values[number] if values else self.new[leader.value], *at])
            b.site = leader.site
            return results

        def fail() -> None:
            for line in lines:
                self.check(members[line[0]].op, shifts[line], are_inside(shifts[line]), mask, corner)
            b.site = leader.site

        lines = [list(run) for _, run in groupby(range(len(members)), lambda number: members[number].op.site)]
        if any(member.op.rule(axis) != "error" for member in members for axis in range(len(index))):
            results = b.when(are_inside(shifts), together, each, likely=True)
        else:
            b.when(len(lines) > 1 and are_inside(shifts), tuple, fail, likely=True)  # one line's check is test enough
            results = tuple(together())
        self.new.update(zip((result for member in members for result in member.op.results), results, strict=True))

    def check(self, member: Access, shifts: Vector, is_fine: Value, mask: Value, corner: Sequence[Value]) -> None:
        """One check for the members that come from one place in the source."""
        self.b.site = member.site
        check_bounds(self.b, self.buffer(member), member.label, np.array(shifts).tolist(), is_fine, [mask, *corner])


def _combined(combine: ops.Primitive, lanes: Value, identity: Vector, groups: list[list[int]]) -> Value:
    """One element for each group of lanes, by halving them. It is 0-D if there is one group."""
    while (longest := max(map(len, groups))) > 1:
        half, none = (longest + 1) // 2, lanes.shape[0]
        picks = np.array([group + [none] * (2 * half - len(group)) for group in groups])
        lanes = combine(*(ops.shuffle([lanes, identity], part.ravel()) for part in np.split(picks, 2, axis=1)))
        groups = ops.positions((len(groups), half)).tolist()
    result: Value = ops.shuffle([lanes], np.squeeze(groups))
    return result


def _bundles(ops: Sequence[Op]) -> Iterator[list[_Member]]:
    """The bundles among consecutive operations. A lone scatter is one too."""
    pending: dict[int | None, dict[Hashable, list[_Member]]] = {}
    for op in ops:
        for within in [] if op.is_pure else [within for within in pending if _separates(op, within)]:
            yield from filter(_is_worthwhile, pending.pop(within).values())
        if isinstance(op, (Load, Scatter)) and op.mask.shape and op.index and not op.buffer.type.is_bits:
            field = op.buffer
            commons, shift = zip(*(_split(op, axis) for axis in range(field.type.rank)), strict=True)
            kind = op.name, field, op.mask, op.clip, op.attrs.get("reducer"), op.attrs.get("strict"), op.active
            own = pending.setdefault(op.within if isinstance(op, Scatter) else None, {})
            own.setdefault((*kind, *commons), []).append(_Member(op, shift))
    for own in pending.values():
        yield from filter(_is_worthwhile, own.values())


def _is_worthwhile(members: list[_Member]) -> bool:
    return len(members) > 1 or isinstance(members[0].op, Scatter)


def _separates(op: Op, within: int | None) -> bool:
    """Whether an access may not move past an operation. `within` is that of a scatter, and None for a load."""
    for inner in op.walk():
        if within is not None and isinstance(inner, Access) and isinstance(inner.buffer.op, Part):
            continue  # a tree's masks are set at once, but its values may wait
        if inner.reads:
            if within:
                return True
        elif inner.has_effect and (not isinstance(inner, Scatter) or inner.within != (within or 0)):
            return True
    return False


def _is_in_order(access: Access) -> bool:
    return isinstance(access, Scatter) and access.in_order


def _split(access: Access, axis: int) -> tuple[Value | None, int]:
    """A coordinate as a value plus a small constant."""
    coordinate, type = access.index[axis], access.buffer.type
    if (
        (number := splat_of(coordinate)) is not None
        and coordinate.constant is not None
        and abs(int(number)) <= _FARTHEST
    ):
        return None, int(number)
    if _is_in_order(access):
        return coordinate, 0
    # A sum in 32 bits may wrap, but is then outside such a field, as the true sum is. A boundary would still tell the
    # two apart, so there the members must all add in the same width.
    is_near_zero = (type.narrow or (type.extents[axis] or 2**31) < 2**30) and type.origin[axis] == 0
    is_alike = type.boundary == "error" or not split_constant(coordinate, _FARTHEST)[1]
    return split_constant(coordinate, _FARTHEST, casts=[INT32] * (is_near_zero and is_alike))
