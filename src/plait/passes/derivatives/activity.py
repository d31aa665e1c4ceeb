"""Which values are active: they vary with the inputs of a gradient, and the loss varies with them.

An array counts as one value, whichever cell is meant and whenever. An integer varies only if it holds the bits of a
float, so that a derivative which would be lost in it can be refused.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from plait import ops
from plait.analysis.aliasing import flows
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, Composite, Elementwise, Parallel, Restride, Rule, Shuffle
from plait.ops import PRIMITIVES, kind


class Activity:
    def __init__(self, run: Region, inputs: Iterable[Value]) -> None:
        """The run's result is the loss."""
        self._users, sources = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
        for op in run.walk():
            for source, target in _edges(op):
                self._users[source].append(target)
                sources[target].append(source)
        self.varied, self.useful = _reached(self._users, inputs), _reached(sources, run.results)
        self.active = self.varied & self.useful

    def downstream(self, values: Iterable[Value], within: Container[Value]) -> set[Value]:
        """What varies with some values, by way of those `within` alone."""
        return _reached(self._users, values, within)


def _edges(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each source with what it is one of."""
    match op:
        case Elementwise() if _is_flat(op):
            pass
        case Elementwise() | Composite() | Shuffle():
            yield from ((operand, result) for operand in op.operands for result in op.results)
        case Access():
            yield from ((source, result) for source in (op.buffer, op.value) for result in op.results)
            yield from [(op.value, op.buffer)] * op.writes
        case Parallel():
            yield from zip(op.body.results, op.results, strict=True)
        case Rule():
            targets = [*op.results, *(output for output in op.outputs if isinstance(output, Buffer))]
            yield from ((source, target) for source in op.inputs for target in targets)
        case Restride(is_detached=True):
            pass
        case Restride() if op.array.type.dtype != op.memory.type.dtype:
            yield op.memory, op.array
        case _:
            for target, source in flows(op):
                yield from [(source, target), (target, source)][: 1 + isinstance(target, Buffer)]


def _is_flat(op: Op) -> bool:
    """Whether its result is constant between jumps."""
    given, result = kind(op.operands[-1].dtype), kind(op.results[0].dtype)
    is_rounded = op.name == "cast" and given == "f" != result
    return result == "b" or is_rounded or PRIMITIVES[op.name].pullback is ops.stepwise


def _reached(
    edges: dict[Value, list[Value]], starts: Iterable[Value], within: Container[Value] | None = None
) -> set[Value]:
    found = set(pending := list(starts))
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in found and (within is None or value in within):
                found.add(value)
                pending.append(value)
    return found
