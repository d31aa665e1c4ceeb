"""Parallel loops: the variables that an iteration owns, and those that the loop reduces."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import aliasing, homes, liveness, merging, ranges, reductions, settling
from plait.frontend.assignment import assign
from plait.frontend.diagnostics import Refusal, Restart, counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import NORMALLY, RESULT, RETURNING, STOPPING, Frame
from plait.frontend.merging import Slot
from plait.frontend.values import (
    UNASSIGNED,
    Complex,
    Grid,
    Lineage,
    Num,
    Perhaps,
    Range,
    Reduction,
    Share,
    Unusable,
    together,
)
from plait.ir import Region, Site, Type, Value

_PRIVATE = Unusable(
    "`{}` belongs to one iteration of the parallel loop that assigns it, and is undefined after that loop",
    "Store it in a field, or give it a value before the loop and update it with +=, min or max.",
)


@lightclass
class InOrder:
    """A pin: the `numba.prange` at this site is a `range`, since data decide whether its iterations meet."""

    site: Site | None


def parallel_loop(frame: Frame, node: ast.For, source: FieldRef | Grid, counters: set[Value] | None = None) -> None:
    """The loop's indices are added to `counters`."""
    site, entry, live = frame.at(node.iter), frame.names, frame.definition.liveness
    axes = (ranges.box_of(source) if isinstance(source, FieldRef) else source).axes
    _check_target(frame, node, len(axes))
    box = axes or (ranges.make_range(1),)  # a field without axes has one cell
    bounds = [ranges.counter_bounds(axis) for axis in box]

    rebound = frame.find(liveness.bound, [node.target, *node.body])
    needed = (live.between[node] | live.after[node]).difference(liveness.bound([node.target]))
    needed = needed.union(name for name in frame.lent if not name.endswith((STOPPING, RETURNING, RESULT)))
    shared = {
        name: entry[name]
        for name in frame.find(liveness.changed, node.body)
        if name in needed and name in entry and not isinstance(entry[name], Unusable | Perhaps)
    }
    private = [name for name in rebound if name not in shared and not name.endswith((STOPPING, RETURNING, RESULT))]
    reduced = {
        name: value if isinstance(value, Share) else Share(Reduction(name, value), value)
        for name, value in shared.items()
        if isinstance(value, Num | Complex | Share)
    }
    arrays = {name: value for name, value in shared.items() if isinstance(value, Num) and value.is_array}
    in_place = {name: array for name, array in arrays.items() if name not in frame.find(liveness.rebound, node.body)}
    inside = dict(entry)
    if in_place:
        message = "`{}` shares elements with an array that this parallel loop reduces"
        aliasing.retire(inside, lambda leaf: aliasing.has_arrays(leaf) and aliasing.is_held(leaf, in_place), message)
    steady = {name: inside[name] for name in (needed | frame.lent) & entry.keys() - {*rebound, *shared}}
    forms = {name: merging.loosened(share.value) for name, share in reduced.items()}
    recalled = settling.recalled(frame, node, is_parallel=True)
    for name, (form, reducer) in recalled.items():
        forms[name] = form
        reduced[name].reduction.reducer = reduced[name].reduction.reducer or reducer
    inlined = emitter().inlined
    while True:
        emitter().inlined = inlined.copy()  # only the last pass is kept
        reducers = {name: share.reduction.reducer for name, share in reduced.items()}
        starts = {
            name: Share(reduced[name].reduction, merging.transform(forms[name], partial(_identity, reducers[name])))
            for name in reduced
        }
        frame.names = inside | dict.fromkeys(private, UNASSIGNED) | starts
        region = _iteration(frame, node, box, len(axes), counters)
        emitter().site = site
        _check_unchanged(frame, {name: value for name, value in shared.items() if name not in reduced})
        _check_unchanged(frame, steady)
        if untouched := [name for name in reduced if frame.names[name] is starts[name]]:
            reduced = {name: share for name, share in reduced.items() if name not in untouched}
        settled = {name: reductions.joined(name, forms[name], frame.names[name]) for name in reduced}
        if all(merging.leaves(settled[name]) == merging.leaves(forms[name]) for name in reduced):
            settled = {name: reductions.counting(reduced[name], form) for name, form in settled.items()}
        is_settled = all(merging.leaves(settled[name]) == merging.leaves(forms[name]) for name in reduced)
        if is_settled and all(reduced[name].reduction.reducer == reducers[name] for name in reduced):
            break
        forms = settled
    recalled.update(
        {name: (merging.transform(forms[name], partial(replace, memory=None)), reducers[name]) for name in reduced}
    )
    if isinstance(source, FieldRef) and (reduced or emitter().parallel_loops):
        source.require_whole("a reduction over it" if reduced else "an inner loop over it")

    with emitter().inside(region):
        shares = merging.flatten([*map(forms.get, reduced)], [frame.names[name].value for name in reduced])
        region.results = emitter().values(shares)
    slots = [(name, slot) for name in reduced for slot in merging.slots(forms[name])]
    primitives = [reductions.primitive(reducers[name], slot.element) for name, slot in slots]
    exact = [slot.element.is_exact and reducers[name] in ("add", "mul") for name, slot in slots]
    if isinstance(source, Grid) and source.is_numbas:
        emitter().may_be_serial.add(site)
    trees = emitter().emit(
        "parallel",
        [start for start, _ in bounds] + [stop for _, stop in bounds],
        [slot.type for _, slot in slots],
        [region],
        field=source.buffer if isinstance(source, FieldRef) and source.example and axes else None,
        reducers=tuple(primitive.name for primitive in primitives),
        exact=tuple(slot for slot, is_exact in enumerate(exact) if is_exact),
    )
    frame.names, frame.ends = entry | dict.fromkeys(private, _PRIVATE), NORMALLY
    firsts = merging.flatten([*map(forms.get, reduced)], [share.value for share in reduced.values()])
    totals = (
        emitter().exactly(primitive, [first, tree], tree.dtype, None) if is_exact else primitive(first, tree)
        for primitive, first, tree, is_exact in zip(primitives, firsts, trees, exact, strict=True)
    )
    for name, share in reduced.items():
        total = merging.transform(forms[name], lambda slot: Num.of(next(totals), slot.element))
        if isinstance(start := entry[name], Share):
            frame.names[name] = Share(share.reduction, total)
        else:
            frame.names[name] = frame.publish(start, total, apart_from=name) if name in in_place else total
    frame.context.run(frame, node.orelse)


def _iteration(frame: Frame, node: ast.For, box: Sequence[Range], rank: int, counters: set[Value] | None) -> Region:
    region = emitter().region(*[Type(ops.INT64)] * len(box))
    if counters is not None:
        counters.update(region.args)
    frame.ends = NORMALLY
    with frame.in_loop(node, parallel=True), emitter().looping(region):
        indices = [ranges.index_at(axis, counter) for axis, counter in zip(box, region.args, strict=True)][:rank]
        indices = [replace(index, lineage=Lineage.COORDINATE) for index in indices]
        emitter().parallel_loops += 1
        assign(frame, node.target, ranges.coordinate(indices) if isinstance(node.target, ast.Name) else indices)
        frame.context.run(frame, node.body)
        emitter().parallel_loops -= 1
    return region


def _identity(reducer: str | None, form: Slot) -> Num:
    """What an iteration starts from. Until the operator is known, any value of the right type will do."""
    dtype = form.element.dtype
    identity = ops.identity(reductions.primitive(reducer, form.element).name, dtype)
    return Num.of(np.full(form.shape, identity, dtype)[()], form.element)


def _check_target(frame: Frame, node: ast.For, rank: int) -> None:
    target = node.target
    if not isinstance(target, ast.Tuple | ast.List) or any(isinstance(name, ast.Starred) for name in target.elts):
        return
    if len(target.elts) != rank:
        frame.at(target)
        raise Refusal(
            f"`{ast.unparse(node.iter)}` has {counted(rank, 'axis', 'axes')}, "
            f"but the loop names {counted(len(target.elts), 'index', 'indices')}",
            "Write one name for each axis, or a single name for the whole coordinate.",
        )


def _check_unchanged(frame: Frame, shared: dict[str, Any]) -> None:
    for name, value in sorted(shared.items()):
        if frame.names[name] is not value:
            homes.move(*(leaf.place for leaf in merging.leaves(value) if isinstance(leaf, Num) and leaf.is_array))
            if isinstance(value, FieldRef) and (pins := together(*(extent.depends for extent in value.extents))):
                raise Restart(pins)  # with its shape compiled in, it may be a vector that the loop reduces
            what = "an argument" if name in frame.lent else f"`{name}`"
            raise Refusal(
                f"this parallel loop changes {what}, which all its iterations share",
                "Use another name inside the loop, or make it a number or an np.array and reduce it with +=.",
            )
