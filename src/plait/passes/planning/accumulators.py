"""Find the state of a serial loop that is only a running total, whose value does not depend on the order."""

from plait.ir import Op, Region, Value
from plait.ops import kind

_REDUCERS = {"add": "add", "sub": "add", "mul": "mul"} | {name: name for name in ("and", "or", "xor")}
_EXTREMES = {"minimum": "minimum", "maximum": "maximum"}


def reducers_of(loop: Op) -> list[str] | None:
    """For each slot of a `for` loop's state, the primitive that accumulates in it. None if some slot does more."""
    body, found = loop.regions[0], list[str]()
    for slot, total in enumerate(body.args[1:]):
        trace = _Trace(total)
        if not trace.follow(body) or len(trace.reducers) != 1:
            return None
        if [result in trace.totals for result in body.results] != [own == slot for own in range(len(body.results))]:
            return None
        found += trace.reducers
    return found


class _Trace:
    """Follows a total through one iteration, in which it may be combined with other values, and chosen among."""

    def __init__(self, total: Value) -> None:
        self.totals, self.reducers = {total}, set[str]()
        self.allowed = _EXTREMES if kind(total.dtype) == "f" else _EXTREMES | _REDUCERS

    def follow(self, region: Region) -> bool:
        return all(map(self.step, region.ops))

    def step(self, op: Op) -> bool:
        uses = [operand in self.totals for operand in op.operands]
        if op.regions:
            return not any(uses) and all(map(self.follow, op.regions)) and self.merge(op)
        if not any(uses):
            return True
        self.totals.update(op.results)
        if op.name in self.allowed and (uses == [True, False] or (uses == [False, True] and op.name != "sub")):
            self.reducers.add(self.allowed[op.name])
            return True
        return op.name == "select" and uses == [False, True, True]

    def merge(self, op: Op) -> bool:
        gives = [[result in self.totals for result in region.results] for region in op.regions]
        if op.name != "if":
            return not any(gives[0])
        self.totals.update(result for result, is_total in zip(op.results, gives[0], strict=True) if is_total)
        return gives[0] == gives[1]
