"""The boxes of a planned loop, as ranges along `walk.order` and then, if the loop is sparse, of listed blocks."""

from collections.abc import Sequence

from plait.ir import Op, Value
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import block_shape
from plait.passes.schedule.plan import Walk, sparse_field
from plait.passes.schedule.tasks import Range


def anchors_of(b: Folder, walk: Walk, starts: Sequence[Value]) -> list[Value]:
    """The corner of box 0."""
    return [start if anchor is None else b.value(anchor) for start, anchor in zip(starts, walk.anchors, strict=True)]


def box_ranges(
    b: Folder, loop: Op, starts: Sequence[Value], stops: Sequence[Value], blocks: Value | None
) -> list[Range]:
    walk: Walk = loop.attrs["walk"]
    if (field := sparse_field(loop)) and blocks is not None:
        shape = block_shape(field.type)
        counts = [b.value(-(-shape[axis] // walk.box[axis])) for axis in walk.order]
        return [(b.value(0), count) for count in (*counts, blocks)]
    axes = zip(starts, stops, anchors_of(b, walk, starts), walk.box, strict=True)
    ranges = [((start - anchor) // n, (stop - anchor + (n - 1)) // n) for start, stop, anchor, n in axes]
    return [ranges[axis] for axis in walk.order]
