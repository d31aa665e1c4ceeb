"""Walk a 3-D stencil in bands of rows, so that it finds the last planes in the cache."""

from collections.abc import Container, Sequence

from plait import ops
from plait.ir import FieldParam, Op, Value
from plait.passes.core.folder import Folder
from plait.passes.core.views import is_placed_late
from plait.passes.loops.lookahead import element_number
from plait.passes.memory.overlap import is_strided
from plait.passes.schedule.plan import is_by_rows
from plait.passes.schedule.tasks import Range

_BAND_CELLS = 2**14


def is_banded(loop: Op) -> bool:
    """Whether an outermost loop is over rows in three dimensions, and reads some field more than once."""
    loads = [op.attrs["field"].position for op in loop.regions[0].walk() if op.name == "load"]
    return len(loop.regions[0].args) == 3 and is_by_rows(loop) and len(loads) > len(set(loads))


def band_rows(b: Folder, loop: Op, row: Range) -> Value:
    """The most rows of a plane that a task should take. `row` counts the groups along one."""
    rows: Value = ops.maximum(_BAND_CELLS // loop.attrs["walk"].width // b.assume(row[1] - row[0], 1, 2**62), 16)
    return rows


def look_rows_ahead(b: Folder, loop: Op, corner: Sequence[Value], streamed: Container[FieldParam]) -> None:
    """Prefetch two rows on, in the one plane of each field that is not yet in the cache."""
    body, (_, across, through) = loop.regions[0], loop.attrs["walk"].order
    planes: dict[FieldParam, int] = {}
    for op in body.walk():
        field = op.attrs["field"] if op.name in ("load", "store") else None
        if (
            field
            and is_strided(field)
            and not is_placed_late(field)
            and field.type.rank == len(corner)
            and field not in streamed
        ):
            shift = _shift(op.operands[2 + through], body.args[through])
            planes[field] = max(planes.get(field, 0), shift)
    for field, shift in planes.items():
        index = list(corner)
        index[through] += shift
        index[across] += 2
        b.emit("prefetch", [0, element_number(b, field, index)], unit=field.type.unit)


def _shift(index: Value, arg: Value) -> int:
    """The constant that an index adds to a loop's, or 0."""
    terms = index.op.operands if index.op and index.op.name == "add" and arg in index.op.operands else ()
    return sum(int(term.constant) for term in terms if term.constant is not None)
