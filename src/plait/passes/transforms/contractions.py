"""Find the nests of loops that use each element many times, as a product of matrices or a table of distances does.

    for i in range(m):                        for i, j in box:
        for k in range(p):            is          for k in range(p):
            for j in range(n):                        c[i, j] += a[i, k] * b[k, j]
                c[i, j] += a[i, k] * b[k, j]

The loops may come in any order, and the box may be a triangle. Only the order along `k` can show.
"""

from collections.abc import Sequence
from functools import cached_property

from plait.analysis import cost
from plait.analysis.accesses import Cell, cell_of, ranked_orders
from plait.analysis.divergence import varying_values
from plait.analysis.ranges import Facts
from plait.analysis.slices import backward_slice
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, Check, For, If, Load, Loop, Parallel, Store
from plait.passes.core.tuning import Cpu


class Contraction:
    """`box` is a stand-in that shares its operations with the nest. Its body has one serial `loop`."""

    def __init__(self, facts: Facts, box: Parallel, written: set[Buffer]) -> None:
        self.facts, self.box, self.written = facts, box, written
        (self.loop,) = box.body.find(For)
        place = box.body.ops.index(self.loop)
        self.before, self.after = box.body.ops[:place], box.body.ops[place + 1 :]
        self.moving = {counter: varying_values(box.body, [counter]) for counter in box.body.args}
        """What changes along each axis."""
        self.loads = [op for op in self.loop.body.find(Load) if op.buffer not in written]
        updated = (op.results[0] for op in self.loop.body.find(Load) if op.buffer in written)
        self.changing = varying_values(self.loop.body, [*self.loop.body.args, *updated])
        """From one iteration of the loop to the next."""
        self.streamed = [op for op in self.loads if op.results[0] in self.changing]

    def moves(self, load: Load, counter: Value) -> bool:
        return load.results[0] in self.moving[counter]

    @cached_property
    def axes(self) -> tuple[int, int] | None:
        """The axis for the rows of a tile and that for its lanes, such that no streamed load moves with both."""
        counters = self.box.body.args
        orders = ranked_orders(self.facts, self.box.body.find(Store), counters, lambda *_: 1)
        lanes = orders[0][1].fastest if orders else None
        if lanes is None or not (columns := [op for op in self.streamed if self.moves(op, counters[lanes])]):
            return None
        rows = (axis for axis, counter in enumerate(counters) if not any(self.moves(op, counter) for op in columns))
        return next(((axis, lanes) for axis in sorted(rows, reverse=True)), None)

    @cached_property
    def held(self) -> dict[Access, Cell]:
        """The loop's accesses to what the nest writes. They are to cells that it can keep in registers."""
        own = [op for op in self.loop.body.ops if isinstance(op, Load | Store) and op.buffer in self.written]
        cells = {op: cell for op in own if op.is_unconditional and (cell := cell_of(self.facts, op))}
        return {op: cell for op, cell in cells.items() if self.is_still(op)}

    def is_still(self, access: Access) -> bool:
        """Whether the loop leaves it at one cell, which must be inside its buffer."""
        is_strict = all(access.rule(axis) == "error" for axis in range(len(access.index)))
        return is_strict and self.changing.isdisjoint(access.index)

    @cached_property
    def cells(self) -> dict[Cell, Access]:
        """Those cells, each with an access to it."""
        return {cell: op for op, cell in self.held.items()}

    @property
    def totals(self) -> list[Value]:
        """For its type, a value of each thing that one iteration hands to the next."""
        return [*self.loop.results, *(op.value for op in self.cells.values())]

    @cached_property
    def packed(self) -> list[Load]:
        """The streamed loads that move with the lanes."""
        return [op for op in self.streamed if self.axes and self.moves(op, self.box.body.args[self.axes[1]])]

    @cached_property
    def fixed(self) -> list[Load]:
        """The loads that the loop needs, but does not move."""
        earlier = backward_slice(self.before, self.loop.body.free_values())
        return [op for op in (*earlier, *self.loads) if isinstance(op, Load) and op not in self.streamed]

    @property
    def is_box(self) -> bool:
        """Whether no axis has a bound that depends on another."""
        return self.box.body.own_values().isdisjoint(self.box.bounds)

    def is_plain(self, load: Load) -> bool:
        """Whether it has no boundary to apply, and an index that no other load gives."""
        is_strict = all(load.rule(axis) == "error" or axis in load.proved for axis in range(len(load.index)))
        sources = backward_slice([op for op in self.box.body.walk() if op is not self.loop], load.index)
        is_affine = all(op.is_pure for op in sources) and {*self.loop.carried}.isdisjoint(
            Region((), sources, load.index).free_values()
        )
        return is_strict and is_affine and load.is_unconditional

    @property
    def can_be_tiled(self) -> bool:
        loop, cells = self.loop, self.cells
        inner, own = list(loop.body.walk()), self.box.body.own_values()
        # What is computed before the loop is computed again where it is needed, unless it starts the loop's state.
        unsteady = [result for op in self.before if not is_steady(op, self.written) for result in op.results]
        later = Region((), [*loop.body.ops, *self.after]).free_values()
        return (
            self.axes is not None
            and own.isdisjoint((loop.start, loop.stop))
            and all(op in self.held or is_steady(op, self.written) or isinstance(op, If | Check) for op in inner)
            and all(op in loop.body.ops and op.is_unconditional for op in self.loads if op not in self.streamed)
            and all(self.is_plain(op) for op in self.streamed)
            and all(a is c or a.buffer is not c.buffer or a.is_apart(c) for a in cells for c in cells)
            and varying_values(Region((), self.before), unsteady).isdisjoint(later)
            and 0 < len(self.totals) <= Cpu.tile_totals
            and cost.size(loop.body) <= Cpu.light_body
        )


def is_steady(op: Op, written: set[Buffer]) -> bool:
    """Whether it gives the same wherever in a nest it runs."""
    return op.is_pure or (isinstance(op, Load) and op.buffer not in written)


def find_contraction(facts: Facts, top: For | Parallel, piece: Sequence[Op]) -> Contraction | None:
    """In a loop whose body is taken to be only this piece."""
    written = {op.buffer for op in top.body.find(Store)}
    band, between, run = [top], list[Op](), list(piece)
    while len(rest := [op for op in run if not is_steady(op, written)]) == 1:
        if not isinstance(inner := rest[0], For | Parallel) or inner.results:
            break
        band.append(inner)
        between += (op for op in run if op is not inner)
        run = inner.body.ops
    match Region((), run).find(Loop, Parallel):
        case []:
            if len(band) < 2 or not (serial := _summing_loop(band, between, run)):
                return None
            band.remove(serial)
            moving = varying_values(Region((), between), [serial.counter])
            loop = serial.on(serial.operands)
            loop.regions = (Region(serial.body.args, [*(op for op in between if moving & {*op.results}), *run]),)
            between, run = [op for op in between if not moving & {*op.results}], [loop]
        case [For() as loop] if loop in run:
            pass
        case _:
            return None
    box = _stand_in(band, [*between, *run])
    if box.rank < 2 or not box.body.find(For)[0].body.own_values().isdisjoint(box.operands):
        return None
    found = Contraction(facts, box, written)
    return found if found.can_be_tiled else None


def _summing_loop(band: Sequence[For | Parallel], between: Sequence[Op], run: Sequence[Op]) -> For | None:
    """The innermost `range` loop that moves no store."""
    body = Region((), [*between, *run])
    index = {at for op in body.find(Store) for at in op.index}
    loops = (loop for loop in reversed(band) if isinstance(loop, For))
    return next((loop for loop in loops if varying_values(body, [loop.counter]).isdisjoint(index)), None)


def _stand_in(band: Sequence[For | Parallel], run: list[Op]) -> Parallel:
    """One parallel loop over the axes of several loops. Its body computes any bounds that depend on other axes."""
    starts = [start for loop in band for start in ([loop.start] if isinstance(loop, For) else loop.starts)]
    stops = [stop for loop in band for stop in ([loop.stop] if isinstance(loop, For) else loop.stops)]
    body = Region(tuple(counter for loop in band for counter in loop.body.args), run)
    return Parallel("parallel", (*starts, *stops), {}, (body,), band[0].site)
