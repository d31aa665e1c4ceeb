"""Backward slices: the operations of a run that some values are computed by."""

from collections.abc import Iterable, Sequence

from plait.ir import Op, Region, Value


def backward_slice(run: Sequence[Op], results: Iterable[Value]) -> list[Op]:
    needed, found = set(results), []
    for op in reversed(run):
        if not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(op.operands, Region((), [op]).free_values() if op.regions else ())
    return found[::-1]
