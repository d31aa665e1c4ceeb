"""Find the stretches of a region that run somewhere else than the rest: on the device, or on one thread."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from plait.ir import Buffer, Op, Region, Value


def everything(ops: Iterable[Op]) -> Iterator[Op]:
    """Some operations, and all inside them."""
    return Region((), list(ops)).walk()


def sections(
    ops: Sequence[Op], is_member: Callable[[Op], bool], is_divider: Callable[[Op], bool]
) -> Iterator[tuple[bool, list[Op]]]:
    """Cut operations into stretches, each with whether it is a section.

    A section reaches from a member to the last one before the next divider. Pure operations that need nothing of it
    come before it instead. A buffer cannot be handed out of a section, so what gives one is a divider too.
    """

    def has_divider(op: Op) -> bool:
        return any(isinstance(result, Buffer) for result in op.results) or any(map(is_divider, everything([op])))

    for divides, group in groupby(ops, has_divider):
        run = list(group)
        members = [] if divides else [place for place, op in enumerate(run) if any(map(is_member, everything([op])))]
        if not members:
            yield False, run
            continue
        before, section, made = run[: members[0]], list[Op](), set[Value]()
        for op in run[members[0] : members[-1] + 1]:
            if op.is_pure and made.isdisjoint(op.operands):
                before.append(op)
            else:
                section.append(op)
                made.update(op.results)
        yield from ((False, before), (True, section), (False, run[members[-1] + 1 :]))


class Uses:
    """How often each value of a function is used."""

    def __init__(self, body: Region) -> None:
        self._counts = _count(body.ops) + Counter(body.results)

    def beyond(self, section: Sequence[Op]) -> list[Value]:
        """The results of some operations that others need."""
        own = _count(section)
        return [result for op in section for result in op.results if self._counts[result] > own[result]]


def _count(ops: Sequence[Op]) -> Counter[Value]:
    uses = ((*op.operands, *(result for region in op.regions for result in region.results)) for op in everything(ops))
    return Counter(value for values in uses for value in values)
