"""Find the loads of a stencil that lie along the lanes, as `x[k - 2]` to `x[k + 2]` do.

Nearly all of them cross a cache line, which takes several times as long as a permute. The two at the ends hold all that
the others read.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from plait.analysis.accesses import cell_of
from plait.analysis.ranges import LazyFacts
from plait.ir import Op
from plait.ir.operations import Load
from plait.passes.core.tuning import Cpu


class Arm(NamedTuple):
    axis: int
    before: int
    after: int
    """How far it reaches on each side of a load."""


def arms_of(run: Sequence[Op]) -> Iterator[tuple[Op, Arm]]:
    loads = [op for op in run if isinstance(op, Load) and _is_whole_register(op)]
    facts, rows = LazyFacts(), defaultdict[Hashable, dict[Load, int]](dict)
    for op in loads if len(loads) >= Cpu.long_arm else ():
        axis = op.buffer.type.block.digits[0].axis
        if (cell := cell_of(facts, op)) and cell.forms[axis].steps == tuple(range(op.mask.shape[0])):
            others = cell.forms[:axis] + cell.forms[axis + 1 :]
            if not any(form.steps for form in others):
                rows[op.buffer, op.mask, cell.forms[axis].terms, others][op] = cell.forms[axis].constant
    for shifts in rows.values():
        low, high = min(shifts.values()), max(shifts.values())
        for op, shift in shifts.items() if len({*shifts.values()}) >= Cpu.long_arm else ():
            if low < shift < high and high - low <= op.mask.shape[0]:
                yield op, Arm(op.buffer.type.block.digits[0].axis, shift - low, high - shift)


def _is_whole_register(op: Load) -> bool:
    type = op.buffer.type
    is_packed = type.is_strided and type.rank > 0 and type.block.digits[0].stride == 1 and type.dtype.itemsize >= 4
    return is_packed and op.is_proved and not op.at_edge and op.mask.ndim == 1
