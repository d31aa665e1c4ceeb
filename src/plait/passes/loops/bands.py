"""Walk a 3-D stencil in bands of rows, so that it finds the last planes in the cache."""

from collections.abc import Container, Sequence

from plait import ops
from plait.ir import Buffer, FieldParam, Value
from plait.ir.machine import Planned
from plait.ir.operations import Load, Store
from plait.passes.core.folder import Folder
from plait.passes.loops.lookahead import element_number
from plait.passes.memory.overlap import is_strided
from plait.passes.schedule.tasks import Range

_BAND_CELLS = 2**14


def is_banded(loop: Planned) -> bool:
    """Whether an outermost loop is over rows in three dimensions, and reads some field more than once."""
    loads = [op.buffer for op in loop.body.walk() if isinstance(op, Load)]
    return len(loop.body.args) == 3 and loop.is_by_rows and len(loads) > len(set(loads))


def band_rows(b: Folder, loop: Planned, row: Range) -> Value:
    """The most rows of a plane that a task should take. `row` counts the groups along one."""
    rows: Value = ops.maximum(_BAND_CELLS // loop.plan.width // b.assume(row[1] - row[0], 1, 2**62), 16)
    return rows


def look_rows_ahead(b: Folder, loop: Planned, corner: Sequence[Value], streamed: Container[Buffer]) -> None:
    """Prefetch two rows on, in the one plane of each field that is not yet in the cache."""
    body, (_, across, through) = loop.body, loop.plan.order
    planes: dict[Buffer, int] = {}
    for op in body.find(Load, Store):
        field = op.buffer
        if (
            isinstance(field, FieldParam)
            and is_strided(field)
            and field.type.rank == len(corner)
            and field not in streamed
        ):
            shift = _shift(op.index[through], body.args[through])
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
