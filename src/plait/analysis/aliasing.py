"""Which of a function's arrays may lie in the same memory, before they have become addresses."""

from collections import defaultdict
from collections.abc import Iterator

from plait.ir import Buffer, FieldParam, Function, Op, Value
from plait.ir.operations import Allocate, If, Loop, Restride, Stash, Unstash


class Aliases:
    def __init__(self, function: Function) -> None:
        self._is_disjoint = function.is_disjoint
        self._sources = defaultdict[Buffer, list[Buffer]](list)
        self._numbers: dict[Buffer, int] = {}
        """In the order of their definitions."""
        self._origins: dict[Buffer, frozenset[Buffer]] = {}
        for number, op in enumerate(function.body.walk(), 1):
            if isinstance(op, Allocate):
                self._numbers[op.array] = number
            for target, source in flows(op):
                if isinstance(target, Buffer) and isinstance(source, Buffer):
                    self._numbers[target] = number
                    self._sources[target].append(source)

    def origins(self, buffer: Buffer) -> frozenset[Buffer]:
        """The fields and the new arrays whose memory a buffer may lie in."""
        if buffer not in self._origins:
            reached = [buffer]
            for each in reached:
                reached += (source for source in self._sources[each] if source not in reached)
            self._origins[buffer] = frozenset(each for each in reached if not self._sources[each])
        return self._origins[buffer]

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        """For two buffers that are in use at once, one of which is written."""
        older, newer = sorted((base_of(a), base_of(b)), key=lambda buffer: self._numbers.get(buffer, 0))
        if older is not newer and isinstance(newer.op, Allocate):
            return False  # even if the older one was made at the same place, in an earlier iteration
        first, second = self.origins(a), self.origins(b)
        are_given = all(any(isinstance(origin, FieldParam) for origin in side) for side in (first, second))
        return not first.isdisjoint(second) or (are_given and not self._is_disjoint)


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """The values that an operation defines as others, each with one that it may be."""
    if isinstance(op, Restride):
        yield op.array, op.memory
    elif isinstance(op, Stash):
        yield op.slot, op.array
    elif isinstance(op, Unstash):
        yield op.results[0], op.slot
    elif isinstance(op, Loop):
        for targets in (op.carried, op.results):
            yield from zip(targets * 2, (*op.state, *op.following), strict=True)
    elif isinstance(op, If):
        for region in op.regions:
            yield from zip(op.results, region.results, strict=True)


def base_of(buffer: Buffer) -> Buffer:
    """The array that it is a view of, or itself."""
    while isinstance(buffer.op, Restride):
        buffer = buffer.op.memory
    return buffer
