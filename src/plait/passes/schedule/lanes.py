"""Choose how many iterations of a parallel loop run side by side.

Lanes pay where they share arithmetic. An inner loop that does little but fetch each lane's own elements is quicker
without them, the more so if its lanes must wait for the longest, as in the rows of a sparse matrix, or in a search.
"""

from collections.abc import Sequence
from typing import NamedTuple

from plait.analysis import cost
from plait.analysis.conditions import implied, source_of
from plait.analysis.divergence import diverges, varying_values
from plait.analysis.ranges import Facts
from plait.ir import Op, Region, Value
from plait.ir.operations import Access, Composite, For, Load, Loop, While
from plait.ops import BOOL, FLOAT64, PRIMITIVES
from plait.passes.core.options import Machine
from plait.passes.core.tuning import Cpu
from plait.passes.values.unroll import element_bytes
from plait.storage.fieldtype import SHORT

_SLOW = {"div": 4, "sqrt": 4}
"""What these count as."""


class _Inner(NamedTuple):
    """One iteration of an innermost serial loop."""

    loop: Op
    gathers: int
    """The elements of a cell count little more than one. A store counts twice, and the division of integers
    that ends a search several times."""
    arithmetic: int
    is_uneven: bool
    """Whether data decide how long each lane stays, and lanes would not hide the latency of its loads."""

    @property
    def is_better_alone(self) -> bool:
        if self.is_uneven:
            return self.arithmetic < Cpu.worth_a_gather * self.gathers
        return isinstance(self.loop, For) and self.gathers >= Cpu.many_gathers and self.arithmetic < self.gathers


def count_lanes(facts: Facts, machine: Machine, body: Region, axis: int, *, is_logical: bool) -> int:
    """For lanes along an axis: a register of 32-bit values, or of narrower ones if the loop has no others.

    A choice that `is_logical` takes every field to be row-major.
    """
    every = list(cost.expanded(body))
    lanes = machine.register_bits // (8 * element_bytes(every))
    loops = [op for op in every if _is_loop(op)]
    if not loops:
        return lanes * _chains(machine, body, every)
    inner = _survey(facts, body, loops, body.args[axis], is_logical)
    if all(loop.is_better_alone for loop in inner):
        return 1
    # Two registers hide the latency of a short chain, unless each lane of them reads a row of its own.
    is_chain = all(len(op.results) <= 6 and cost.size(op.body) <= 64 for op in loops)
    reads_rows = any(each.gathers and isinstance(each.loop, For) for each in inner)
    return 2 * lanes if is_chain and not reads_rows and lanes * 32 == machine.register_bits else lanes


def _chains(machine: Machine, body: Region, every: Sequence[Op]) -> int:
    """A math function is one long chain. A CPU overlaps several better if their instructions alternate."""
    is_wide = any(result.dtype == FLOAT64 for op in every for result in op.results)
    if machine.register_bits < 512 or not body.find(Composite) or is_wide or cost.size(body) > Cpu.small_body:
        return 1
    return 4 if len(body.args) == 1 and len(body.find(Access)) <= 2 and not body.results else 2


def _is_loop(op: Op) -> bool:
    return isinstance(op, Loop)


def _survey(facts: Facts, body: Region, loops: Sequence[Op], index: Value, is_logical: bool) -> list[_Inner]:
    varying = varying_values(body, [index])
    loaded = (op.results[0] for op in body.walk() if isinstance(op, Load) and op.results[0] in varying)
    from_data, found = varying_values(body, loaded), []
    for loop in loops:
        own = list(cost.expanded(loop.body))
        if any(map(_is_loop, own)):
            continue
        gathers = [op for op in own if isinstance(op, Access) and _is_gather(facts, op, index, varying, is_logical)]
        divisions = [op for op in own if is_division(op) and op.results[0] in varying]
        stores = sum(not isinstance(op, Load) for op in gathers)
        arithmetic = sum(_SLOW.get(op.name, 1) for op in own if _is_arithmetic(op))
        is_search = isinstance(loop, While) and _decide_only_the_exit(loop, gathers + divisions)
        is_uneven = is_search or (diverges(loop, from_data) and (isinstance(loop, For) or stores > 0))
        places = len({(op.buffer, *(at for at in op.index if at in varying)) for op in gathers})
        by_lane = places + (len(gathers) - places) // 3 + stores + Cpu.gathers_a_division * len(divisions) * is_search
        found.append(_Inner(loop, by_lane, arithmetic, is_uneven))
    return found


def _is_arithmetic(op: Op) -> bool:
    """Tests and choices are not: one lane spends a branch on them."""
    return op.name in PRIMITIVES and op.name not in ("cast", "select") and op.results[0].dtype != BOOL


def is_division(op: Op) -> bool:
    return op.name in ("floordiv", "mod") and op.operands[1].constant is None


def _decide_only_the_exit(loop: Op, slow: Sequence[Op]) -> bool:
    """Whether no iteration of a `while` loop waits for these operations of the last, so that a CPU overlaps them."""
    body = loop.body
    again, *state = body.results
    waiting, known = varying_values(body, (result for op in slow for result in op.results)), implied(again)
    carried = {arg: source_of(value, known) for arg, value in zip(body.args, state, strict=True)}
    read = {operand for op in body.walk() for operand in op.operands}
    return again in waiting and not any(carried[arg] in waiting for arg in carried if arg in read and arg.dtype != BOOL)


def _is_gather(facts: Facts, access: Access, index: Value, varying: set[Value], is_logical: bool) -> bool:
    type = access.buffer.type
    if is_logical and not access.buffer.is_array:
        return False
    axes = reversed(range(type.rank)) if is_logical else (digit.axis for digit in type.block.digits)
    fastest = next((axis for axis in axes if (type.extents[axis] or SHORT + 1) > SHORT), None)
    for axis, position in enumerate(access.index):
        moving = {atom for atom, _ in facts.scalar_form(position).terms if atom in varying}
        if moving and (moving != {index} or axis != fastest):
            return True
    return False
