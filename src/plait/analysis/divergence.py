"""Which values may differ between the active lanes of a region."""

from collections.abc import Iterable, Sequence

from plait.ir import Op, Region, Value
from plait.ir.operations import Atomic, For, If, Loop, While


def varying_values(body: Region, varying_args: Iterable[Value]) -> set[Value]:
    """The counter of a loop that lanes leave at different times is uniform inside it, and varies only afterwards."""
    varying = set(varying_args)
    while True:
        before = len(varying)
        for op in body.walk():
            _spread(op, varying)
        if len(varying) == before:
            return varying


def diverges(op: Op, varying: set[Value]) -> bool:
    """Whether lanes may take different ways through an `if`, `for` or `while`."""
    deciders = op.operands[:2] if isinstance(op, For) else op.operands[:1]
    return not varying.isdisjoint(deciders + op.body.results[:1] if isinstance(op, While) else deciders)


def _spread(op: Op, varying: set[Value]) -> None:
    def flow(sources: Sequence[Value], targets: Sequence[Value]) -> None:
        varying.update(target for source, target in zip(sources, targets, strict=False) if source in varying)

    if not op.regions:
        if isinstance(op, Atomic) or not varying.isdisjoint(op.operands):
            varying.update(op.results)
        return
    if diverges(op, varying):
        varying.update(op.results)
    if isinstance(op, If):
        for region in op.regions:
            flow(region.results, op.results)
        return
    if isinstance(op, Loop):
        flow(op.state, op.carried)
        flow(op.following, op.carried)
        flow(op.carried, op.results)
        if isinstance(op, For):
            flow([op.start], [op.counter])
    else:
        flow(op.body.results, op.results)
