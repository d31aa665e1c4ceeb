"""Whether the memory that an operation reads may be overwritten before the end of a run."""

from collections import defaultdict
from collections.abc import Hashable

from plait.analysis.aliasing import base_of, flows
from plait.ir import Buffer, Op, Region
from plait.ir.operations import Access, Allocate, Loop, Parallel, Rule


def families_in(region: Region) -> dict[Buffer, Hashable]:
    """A key for each array that is passed on, which it shares with all that may lie in the same memory."""
    members: dict[Buffer, list[Buffer]] = {}
    for op in region.walk():
        for target, source in flows(op):
            if isinstance(target, Buffer) and isinstance(source, Buffer):
                few, many = sorted((members.setdefault(each, [each]) for each in (target, source)), key=len)
                if few is not many:
                    many += few
                    members.update(dict.fromkeys(few, many))
    return {buffer: family[0] for buffer, family in members.items()}


class Hazards:
    def __init__(self, run: Region, families: dict[Buffer, Hashable]) -> None:
        self._families = families
        self._positions: dict[Op, int] = {}
        self._around: dict[Op, tuple[Op | Region, ...]] = {}
        """The regions that hold each operation, the outermost first, and after each loop's body that loop."""
        self._writes = defaultdict[Hashable, list[Access]](list)
        self._survey(run, (run,))

    def _survey(self, region: Region, around: tuple[Op | Region, ...]) -> None:
        for op in region.ops:
            self._positions[op], self._around[op] = len(self._positions), around
            if isinstance(op, Access) and op.writes:
                self._writes[self._families.get(op.buffer, op.buffer)].append(op)
            for inner in () if isinstance(op, Rule) else op.regions:
                self._survey(inner, (*around, *[op] * isinstance(op, Loop | Parallel), inner))

    def __contains__(self, op: Op) -> bool:
        return op in self._positions

    def is_overwritten(self, buffer: Buffer, op: Op) -> bool:
        """Once the operation has begun."""
        return any(self.may_follow(write, op) for write in self._writes.get(self._families.get(buffer, buffer), ()))

    def is_written(self, buffer: Buffer) -> bool:
        return self._families.get(buffer, buffer) in self._writes

    def may_follow(self, access: Access, op: Op) -> bool:
        """Whether an access may come after the start of an operation, and reach an array that is there by then."""
        around, depth = self._around[op], 0
        if isinstance(made := base_of(access.buffer).op, Allocate) and made in self:
            depth = len(self._around[made])
            if around[:depth] != self._around[made] or self._positions[op] <= self._positions[made]:
                return False
        shared = zip(around[depth:], self._around[access][depth:], strict=False)
        return self._positions[access] > self._positions[op] or any(a is b and isinstance(a, Op) for a, b in shared)
