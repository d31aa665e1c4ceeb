"""Where the values of a loop's body go: the chains from definitions to uses, through branches and inner loops."""

from collections import defaultdict
from collections.abc import Iterable

from plait.ir import Op, Region, Value
from plait.ir.operations import Access, Check, If, Load, Loop, While


class Flow:
    def __init__(self, loop: Op) -> None:
        self.users = defaultdict[Value, list[Op]](list)
        """The operations that compute with each value, or are steered by it."""
        self.copies = defaultdict[Value, list[tuple[Value, Op, Region | None]]](list)
        """The results and the state that take each value as it is, with their operation and the region it leaves."""
        self.sources = defaultdict[Value, list[Value]](list)
        """The other way round."""
        for op in loop.walk():
            used = list(op.operands)
            if isinstance(op, If):
                for region in op.regions:
                    self._link(region.results, op.results, op, region)
            elif isinstance(op, Loop):
                used = used[: len(used) - len(op.state)] + [*op.body.results[: isinstance(op, While)]]
                for targets in (op.carried, op.results):
                    self._link(op.state, targets, op, None)
                    self._link(op.following, targets, op, op.body)
            elif op.regions:
                used += op.body.results
            for value in used:
                self.users[value].append(op)

    def _link(self, sources: Iterable[Value], targets: Iterable[Value], op: Op, region: Region | None) -> None:
        for source, target in zip(sources, targets, strict=True):
            self.copies[source].append((target, op, region))
            self.sources[target].append(source)

    def derived(self, loads: Iterable[Access]) -> dict[Value, Access]:
        """All that is computed from some loads, each with one of them."""
        found = {load.results[0]: load for load in loads}
        pending = list(found)
        while pending:
            value = pending.pop()
            following = [result for user in self.users[value] for result in user.results]
            for each in following + [target for target, _, _ in self.copies[value]]:
                if each not in found:
                    found[each] = found[value]
                    pending.append(each)
        return found


def effects_of(op: Op) -> list[Op]:
    """What an operation and those inside it do beside computing, reading and checking."""
    return [inner for inner in op.walk() if inner.has_effect and not isinstance(inner, Load | Check | While)]
