"""The definition of a composite as IR. It is traced once for each type, and serves every kernel."""

from functools import cache

from plait.ir.builder import Builder
from plait.ir.nodes import Region, Type
from plait.ir.operations import Composite
from plait.ops import CompositeFunction, Shape


def definition(op: Composite, shape: Shape = ()) -> Region:
    """What the operation computes from operands of this shape. The region is shared, so it must not be changed."""
    return _traced(op.function, op.sizes, Type(op.operands[0].dtype, shape), len(op.operands))


@cache
def _traced(function: CompositeFunction, sizes: tuple[Shape, ...], type: Type, count: int) -> Region:
    b = Builder()
    return b.fill(b.region(*[type] * count), lambda *entries: function.expand(sizes, entries))
