"""Fold the first levels of an ordered reduction in registers, so that only their results go to scratch memory.

A group is `RADIX` visits that follow each other along the loop's last axis. What they contribute comes to one
register of subtrees: by shuffles if the lanes lie along that axis too, and else lane by lane.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ir import FieldParam, Op, Value
from plait.passes.core.folder import Folder
from plait.passes.core.views import store
from plait.passes.reductions.even_odd import EvenOdd
from plait.passes.schedule.plan import Step, Walk

RADIX = 8

_SMALL_BODY = 96
_FEW_RESULTS = 4


class Leaf(NamedTuple):
    """One result of a loop's body, and the plane of a view that gets its subtrees."""

    tree: EvenOdd
    view: FieldParam
    plane: int

    def store(self, b: Folder, walk: Walk, place: Sequence[Value], visits: Sequence[Value]) -> None:
        """Fold what a group's visits contribute. `place` is where it starts, counted from the start of the loop."""
        tree, (lanes,) = self.tree, walk.lanes
        if lanes.axis == len(place) - 1:
            registers = [visit[k : k + tree.lanes] for visit in visits for k in range(0, walk.width, tree.lanes)]
            folded = ops.shuffle(tree.fold_lanes(b, registers, RADIX), np.arange(walk.width))
        else:
            folded = ops.even_odd(ops.PRIMITIVES[tree.reducer], visits)
        index = [*place[:-1], place[-1] // RADIX]
        index[lanes.axis] += np.arange(walk.width)
        store(b, self.view, [self.plane, *index], folded)


def walk_by_subtrees(loop: Op, trees: Sequence[EvenOdd]) -> Walk | None:
    """A walk in such groups, if the loop's own goes along rows and its body is worth so many copies."""
    walk: Walk = loop.attrs["walk"]
    inner = list(loop.regions[0].walk())
    if len(walk.lanes) != 1 or walk.unrolled or walk.rolled or any(anchor is not None for anchor in walk.anchors):
        return None
    if walk.width & (walk.width - 1) or any(walk.width % tree.lanes for tree in trees):
        return None
    if len(inner) > _SMALL_BODY or len(trees) > _FEW_RESULTS or any(op.name in ("for", "while") for op in inner):
        return None
    last = len(walk.order) - 1
    return replace(walk, unrolled=(Step(last, RADIX, walk.box[last]),))
