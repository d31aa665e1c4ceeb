"""The boxes of a planned loop, as ranges along `plan.order` and then, if the loop is sparse, of listed blocks."""

from collections.abc import Sequence

from plait.ir import Value
from plait.ir.machine import Planned
from plait.ir.plan import Plan
from plait.passes.core.folder import Folder
from plait.passes.schedule.tasks import Range


def anchors_of(b: Folder, plan: Plan, starts: Sequence[Value]) -> list[Value]:
    """The corner of box 0."""
    return [start if anchor is None else b.value(anchor) for start, anchor in zip(starts, plan.anchors, strict=True)]


def box_ranges(
    b: Folder, loop: Planned, starts: Sequence[Value], stops: Sequence[Value], blocks: Value | None
) -> list[Range]:
    plan: Plan = loop.plan
    if (field := loop.sparse) and blocks is not None:
        shape = field.type.block_shape
        counts = [b.value(-(-shape[axis] // plan.box[axis])) for axis in plan.order]
        return [(b.value(0), count) for count in (*counts, blocks)]
    axes = zip(starts, stops, anchors_of(b, plan, starts), plan.box, strict=True)
    ranges = [((start - anchor) // n, (stop - anchor + (n - 1)) // n) for start, stop, anchor, n in axes]
    return [ranges[axis] for axis in plan.order]
