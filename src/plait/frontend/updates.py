"""`x[q] += v`: an ordinary update where no two iterations can meet in a cell, and otherwise a scatter."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from plait import ops
from plait.frontend import affine, arithmetic
from plait.frontend.conversion import as_num, stored
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import ParallelLoop, emitter
from plait.frontend.places import Place
from plait.frontend.values import Num
from plait.ir import Op, Region, Site
from plait.ops import Vector

_REDUCERS = {
    arithmetic.add: "add",
    arithmetic.subtract: "add",
    arithmetic.bitwise_and: "and",
    arithmetic.bitwise_or: "or",
    arithmetic.bitwise_xor: "xor",
}
_ACCESSES = ("load", "store", "scatter", "atomic")


class Scattered(NamedTuple):
    """A pin: in the loop at this site, every update of this field is a scatter."""

    loop: Site | None
    position: int


def update(place: Place, operator: arithmetic.Operator, operand: Callable[[], Any]) -> None:
    field, loops = place.field, emitter().parallel_loops
    index, shape = place.index()
    shifts: list[Hashable] = []
    for loop in loops if operator in _REDUCERS else ():
        shift = None if Scattered(loop.site, field.param.position) in emitter().pins else _shift(place, loop)
        if shift is None:
            _scatter(place, index, shape, operator, as_num(operand()), within=len(shifts))
            return
        shifts.append(shift)
    old = Num(ops.load(field, index))
    load = emitter().last
    ops.store(field, index, True, stored(operator(old, operand()), field.dtype, shape, field.name))
    for loop, shift in zip(loops, shifts, strict=False):
        loop.updates[load] = loop.updates[emitter().last] = shift


def _shift(place: Place, loop: ParallelLoop) -> Hashable | None:
    """How the place lies relative to the loop's indices, or None if two iterations might name the same cell."""
    shift = []
    axes = [affine.terms(entry.data, loop.indices) if isinstance(entry, Num) else {} for entry in place.axes]
    for index in loop.indices:
        for axis, terms in enumerate(axes):
            varying = [atom for atom in terms if atom and emitter().depth_of(atom[0]) >= loop.depth]
            if varying == [(index, 0)]:
                factor = terms[index, 0]
                shift.append((axis, factor, terms.get(None, 0) // factor))  # 2i and 2i + 1 never meet
                break
        else:
            return None
    return tuple(shift)


def _scatter(
    place: Place, index: list[Vector], shape: ops.Shape, operator: arithmetic.Operator, value: Num, within: int
) -> None:
    field, reducer = place.field, _REDUCERS[operator]
    # The update must be one that the operator and the store would accept.
    with emitter().inside(emitter().region()):
        stored(operator(Num(np.zeros(shape, field.dtype)), value), field.dtype, shape, field.name)
    data = stored(value, field.dtype, shape, field.name)
    if field.dtype == ops.BOOL:
        if operator is arithmetic.subtract:
            raise Refusal(f"cannot subtract from `{field.name}`, which holds bool", "Write &= ~(...) or ^=.")
        reducer = "or" if reducer == "add" else reducer
    elif operator is arithmetic.subtract:
        data = ops.neg(data)
    operands = (np.ones(shape, bool), data, *(ops.broadcast(axis, shape) for axis in index))
    emitter().emit("scatter", operands, field=field.param, name=field.name, reducer=reducer, within=within)


def check_scatters(body: Region, loop: ParallelLoop, within: int) -> None:
    """Refuse a loop that scatters into a field and also uses it otherwise. `within` parallel loops enclose it."""
    accesses: dict[int, list[Op]] = {}
    for op in body.walk():
        if op.name in _ACCESSES:
            accesses.setdefault(op.attrs["field"].position, []).append(op)
    for position, group in accesses.items():
        scatters = [op for op in group if op.name == "scatter" and op.attrs["within"] <= within]
        others = [op for op in group if op.name != "scatter" or op.attrs["within"] > within]
        only_updates = all(op in loop.updates or op.name == "scatter" for op in others)
        # `f[i] += a` beside `f[j] -= a` or `f[i + 1] += b`: each alone is ordinary, but together they would race.
        if others and only_updates and (scatters or len({loop.updates[op] for op in others if op in loop.updates}) > 1):
            raise Restart([Scattered(loop.site, position)])
        if not scatters:
            continue
        first, name = scatters[0], scatters[0].attrs["name"]
        line = f" on line {first.site.line}" if first.site else ""
        for op in others:
            if op not in loop.updates and op.name != "scatter":
                raise Refusal(
                    f"cannot {'read' if op.name == 'load' else 'write'} `{op.attrs['name']}` here, because the same "
                    f"parallel loop scatters into `{name}`{line}",
                    "Do this in a loop of its own, or use pt.atomic_add and the other atomics, which act at once and "
                    "return the old value.",
                    op.site,
                )
        for op in scatters:
            if op.attrs["reducer"] != first.attrs["reducer"]:
                raise Refusal(
                    f"this loop scatters into `{name}` with another operator{line}, so the order would matter",
                    "Use one loop for each operator.",
                    op.site,
                )
