"""The types of the variables that a run-time loop changes. They are found by translating its body until they settle."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import merging
from plait.frontend.conversion import holding
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.liveness import Loop
from plait.frontend.merging import Slot
from plait.frontend.promotion import WEAK_INT, Element, Origin, merged
from plait.frontend.values import Closed, Host, Instance, Num, rebuilt
from plait.frontend.views import View
from plait.ir import Value
from plait.ir.operations import Composite, Elementwise
from plait.ops import DType, Vector


def recalled(frame: Frame, loop: Loop, *, is_parallel: bool = False) -> dict[str, Any]:
    """Where a loop keeps what it has settled on from this start, for the next time that it is translated.

    Each pass over an outer loop translates the inner ones again. Without this, the time would double with each level.
    """
    names = sorted(frame.definition.liveness.mentioned(loop) & frame.names.keys())
    leaves = [(name, leaf) for name in names for leaf in merging.leaves(frame.names[name])]
    if (
        frame.consumer
        or isinstance(frame.outer, Frame)
        or any(isinstance(leaf, Closed | dict | slice) for _, leaf in leaves)
    ):
        return {}  # it may read what these names do not show
    place = loop, is_parallel, frame.outer.path, bool(emitter().parallel_loops)
    key = *place, *((name, _signature(leaf)) for name, leaf in leaves)
    return emitter().settled.setdefault(key, {})


def _signature(leaf: Any) -> Any:
    match leaf:
        case Num():
            data = leaf.is_constant and leaf.data.tobytes()
            return leaf.element, leaf.shape, leaf.depends, leaf.coord, leaf.signed, leaf.lineage, data
        case FieldRef():
            return leaf.key, *map(_signature, leaf.extents)
        case View():
            return _signature(leaf.field), leaf.structure[1:], *map(_signature, leaf.parts)
        case Host():
            return leaf.path
    return type(leaf), leaf


def in_float64(variable: Any) -> Any:
    """A float array without a dtype that a long loop writes is NumPy's float64: it is there to accumulate."""

    def widened(leaf: Any) -> Any:
        is_weak = isinstance(leaf, Num) and leaf.shape and leaf.weak and leaf.element.is_float
        return Num(leaf.data, False, leaf.depends, memory=leaf.place) if is_weak else leaf

    return merging.transform(variable, widened)


def adjusted(form: Any, start: Any, taken: Any, given: Any) -> Any:
    """The form of a Python number that a loop replaces, from its start, and how the body has taken and given it."""
    if isinstance(form, tuple | list) and all(isinstance(part, tuple | list) for part in (start, taken, given)):
        return rebuilt(form, list(map(adjusted, form, start, taken, given)))
    if all(isinstance(part, Instance) for part in (form, start, taken, given)):
        parts = start.members, taken.members, given.members
        return replace(
            form, members={name: adjusted(own, *(each[name] for each in parts)) for name, own in form.members.items()}
        )
    if not (isinstance(form, Slot) and isinstance(start, Num) and start.weak and not start.shape):
        return form
    if form.element.is_float:
        return replace(form, element=holding(form.element, start)) if start.is_constant else form
    if start.element != WEAK_INT or not form.element.is_integer:
        return form
    if taken.weak and form.element.origin is Origin.EITHER and (narrow := _narrowed_to(given.data, taken.data)):
        form = replace(form, element=Element(narrow))
    bounds = np.iinfo(form.element.dtype)
    if start.is_constant and not bounds.min <= int(start.data) <= bounds.max:  # such as -1 for none
        return replace(form, element=merged(start.element, form.element))
    return form


def _narrowed_to(given: Vector, taken: Vector) -> DType | None:
    """The narrow type to which the body converts a Python integer on its way round, as in `h * 31 + c` under an `if`.

    The branch alone would give int64. But NumPy has made the variable narrow from then on, and so does the loop.
    """
    casts = (value for value in _sources(given) if value.op and value.op.name == "cast" and value.dtype.itemsize < 8)
    return next((cast.dtype for cast in casts if cast.dtype.kind in "iu" and _is_from(cast, taken)), None)


def _is_from(cast: Value, taken: Vector) -> bool:
    return cast.op is not None and "exact" in cast.op.attrs and any(source is taken for source in _sources(cast))


def _sources(result: Vector) -> Iterator[Value]:
    """What a value is computed from by arithmetic, and not by way of a test or an index."""
    pending, seen = [result] if isinstance(result, Value) else [], set()
    while pending:
        if (value := pending.pop()) not in seen and value.dtype != ops.BOOL:
            seen.add(value)
            yield value
            if value.op and value.op.regions:
                slot = value.op.results.index(value) - len(value.op.results)
                pending += [region.results[slot] for region in value.op.regions]
                pending += [value.op.operands[slot]] if value.op.name in ("for", "while") else []
            elif isinstance(value.op, (Elementwise, Composite)):
                pending += value.op.operands
