"""`x[q] += v`: an ordinary update where no two iterations can meet in a cell, and otherwise a scatter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait import ops
from plait.frontend import arithmetic, collisions
from plait.frontend.affine import Numbering
from plait.frontend.conversion import as_num, stored
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import ParallelLoop, emitter
from plait.frontend.places import Place
from plait.frontend.values import Num
from plait.ir import Region, Site
from plait.ir.operations import Access
from plait.ops import Vector

_REDUCERS = {
    arithmetic.add: "add",
    arithmetic.subtract: "add",
    arithmetic.bitwise_and: "and",
    arithmetic.bitwise_or: "or",
    arithmetic.bitwise_xor: "xor",
}


class Scattered(NamedTuple):
    """A pin: in the loop at this site, every update of this field is a scatter."""

    loop: Site | None
    position: int


def update(place: Place, operator: arithmetic.Operator, operand: Callable[[], Any]) -> None:
    field, loops = place.field, emitter().parallel_loops
    index, shape = place.index()
    private: dict[ParallelLoop, collisions.Index] = {}
    for loop in loops if operator in _REDUCERS else ():
        terms = collisions.index_of(place, loop)
        if Scattered(loop.site, field.param.position) in emitter().pins or not collisions.is_private(terms, loop):
            _scatter(place, index, shape, operator, as_num(operand()), within=len(private))
            accesses = [emitter().last]
            break
        private[loop] = terms
    else:
        old = Num(ops.load(field, index))
        load = emitter().last
        ops.store(field, index, True, stored(operator(old, operand()), field.dtype, shape, field.name))
        accesses = [load, emitter().last]
    for loop, terms in private.items():
        loop.updates.update(dict.fromkeys(accesses, terms))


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
    emitter().emit("scatter", (field.param, *operands), label=field.name, reducer=reducer, within=within)


def check_scatters(body: Region, loop: ParallelLoop, within: int) -> None:
    """Make scatters of a loop's updates that may collide, and refuse it if it also uses their field otherwise.

    `within` parallel loops enclose it.
    """
    accesses: dict[Any, list[Any]] = {}
    for op in body.find(Access):
        accesses.setdefault(op.buffer, []).append(op)
    read_only = (group for group in accesses.values() if all(op.name == "load" for op in group))
    numbering = Numbering({load for group in read_only for load in group})
    for field, group in accesses.items():
        scatters = [op for op in group if op.name == "scatter" and op.within <= within]
        others = [op for op in group if op.name != "scatter" or op.within > within]
        indices = [loop.updates[op] for op in others if op in loop.updates and op.name != "load"]
        # `f[i] += a` beside `f[q[i]] -= a` or `f[i + k] += b`: alone it is ordinary, but together they would race.
        if scatters:
            may_race = bool(others) and all(op in loop.updates for op in others)
        else:
            may_race = len(indices) > 1 and collisions.may_collide(field, indices, loop, numbering)
        if may_race:
            raise Restart([Scattered(loop.site, field.position)])
        if not scatters:
            continue
        first, name = scatters[0], scatters[0].label
        line = f" on line {first.site.line}" if first.site else ""
        for op in others:
            if op not in loop.updates:
                raise Refusal(
                    f"cannot {'read' if op.name == 'load' else 'write'} `{op.label}` here, because the same "
                    f"parallel loop scatters into `{name}`{line}",
                    "Do this in a loop of its own, or use pt.atomic_add and the other atomics, which act at once and "
                    "return the old value.",
                    op.site,
                )
        for op in scatters:
            if op.reducer != first.reducer:
                raise Refusal(
                    f"this loop scatters into `{name}` with another operator{line}, so the order would matter",
                    "Use one loop for each operator.",
                    op.site,
                )
