"""Choose the order in memory of an array that only the kernel's own loops see.

If every parallel loop keeps to one position along its fastest axis, as `a[:, :, k]` does in a sweep over k, that axis
becomes the slowest. The loops then read and write whole cache lines.

Assumes scalarised IR.
"""

from collections.abc import Iterator, Sequence

from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.arrays import allocate
from plait.ir.operations import Allocate, Load, Parallel, Store
from plait.ops import Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.storage.fieldtype import Word


def transpose_arrays(function: Function, report: Report) -> Function:
    axes = {op.array: axis for op in function.body.find(Allocate) if (axis := _fastest_axis(op)) is not None}
    if not axes:
        return function
    for array in _kept(function.body, axes, None):
        axes.pop(array, None)
    return _Transposer(axes, report).run(function) if axes else function


def _fastest_axis(op: Allocate) -> int | None:
    type = op.array.type
    axis = type.block.digits[0].axis if type.is_plain and type.rank > 1 else None
    return axis if axis is not None and type.extents[axis] is None else None


def _kept(region: Region, axes: dict[Buffer, int], varying: set[Value] | None) -> Iterator[Buffer]:
    """Those whose strides show, or along whose fastest axis a loop may go. `varying` is of the parallel loop around."""
    yield from (result for result in region.results if isinstance(result, Buffer))
    for op in region.ops:
        for array in (operand for operand in op.operands if isinstance(operand, Buffer) and operand in axes):
            is_steady = isinstance(op, Load | Store) and varying is not None and op.index[axes[array]] not in varying
            if not (is_steady or op.name == "extent"):
                yield array
        for inner in op.regions:
            yield from _kept(
                inner, axes, set(inner.own_values()) if varying is None and isinstance(op, Parallel) else varying
            )


class _Transposer(Rewriter):
    def __init__(self, axes: dict[Buffer, int], report: Report) -> None:
        super().__init__()
        self.axes, self.report = axes, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not (isinstance(op, Allocate) and op.array in self.axes):
            return self.copy(op, operands)
        type, slowest, words = op.array.type, self.axes[op.array], op.on(operands).words
        self.report.add(op.site, f"axis {slowest} is the slowest in memory, since no parallel loop goes along it")
        extents = [words[Word.EXTENT.of(axis)] if known is None else known for axis, known in enumerate(type.extents)]
        order = [*(digit.axis for digit in type.block.digits[1:]), slowest]
        return [allocate(self.b, type.dtype, extents, op.label, order)]
