"""Fold the first levels of an ordered reduction in registers, so that only their results go to scratch memory.

A group is `RADIX` visits that follow each other along the loop's last axis. What they contribute comes to one
register of subtrees: by shuffles if the lanes lie along that axis too and the order matters, and else lane by lane.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.ir import Buffer, Value
from plait.ir.machine import Planned
from plait.ir.operations import Loop
from plait.ir.plan import Plan, Step
from plait.passes.core.buffers import store
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine
from plait.passes.core.tuning import Cpu
from plait.passes.routines.folds import EvenOdd

RADIX = 8


class Leaf(NamedTuple):
    """One result of a loop's body, and the plane of a view that gets its subtrees."""

    tree: EvenOdd
    view: Buffer
    plane: int

    def store(self, b: Folder, plan: Plan, place: Sequence[Value], visits: Sequence[Value]) -> None:
        """Fold what a group's visits contribute. `place` is where it starts, counted from the start of the loop."""
        tree, (lanes,) = self.tree, plan.lanes
        if lanes.axis == len(place) - 1 and tree.reducer in ("add", "mul") and ops.kind(tree.dtype) == "f":
            registers = [visit[k : k + tree.lanes] for visit in visits for k in range(0, plan.width, tree.lanes)]
            folded = ops.shuffle(tree.fold_lanes(b, registers, RADIX), np.arange(plan.width))
        else:
            folded = ops.even_odd(ops.PRIMITIVES[tree.reducer], visits)
        index = [*place[:-1], place[-1] // RADIX]
        index[lanes.axis] += np.arange(plan.width)
        store(b, self.view, [self.plane, *index], folded)


def leaves_of(loop: Planned, machine: Machine) -> list[Leaf]:
    """For the last results of a loop that has outputs."""
    columns = zip(loop.reducers[-len(loop.planes) :], loop.outputs, loop.planes, strict=True)
    narrowest = min(view.type.dtype.itemsize for view in loop.outputs)
    machine = replace(machine, register_bits=min(machine.register_bits, 8 * narrowest * loop.plan.width))
    return [Leaf(EvenOdd(reducer, view.type.dtype, machine), view, plane) for reducer, view, plane in columns]


def walk_by_subtrees(loop: Planned, trees: Sequence[EvenOdd]) -> Plan | None:
    """A plan in such groups, if the loop's own goes along rows and its body is worth so many copies."""
    plan: Plan = loop.plan
    inner = list(cost.expanded(loop.body))
    if len(plan.lanes) != 1 or plan.unrolled or plan.rolled or any(anchor is not None for anchor in plan.anchors):
        return None
    if plan.width & (plan.width - 1) or any(plan.width % tree.lanes for tree in trees):
        return None
    if len(inner) > Cpu.small_body or len(trees) > Cpu.few_results or any(isinstance(op, Loop) for op in inner):
        return None
    last = len(plan.order) - 1
    return replace(plan, unrolled=(Step(last, RADIX, plan.box[last]),))
