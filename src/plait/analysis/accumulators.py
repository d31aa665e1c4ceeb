"""Find the state of a serial loop that is only a running total, whose value does not depend on the order."""

from plait.ir import Op, Region, Value
from plait.ir.operations import If
from plait.ops import kind

_REDUCERS = {"add": "add", "sub": "add", "mul": "mul"} | {name: name for name in ("and", "or", "xor")}
_EXTREMES = {"minimum": "minimum", "maximum": "maximum"}

PYTHON_EXTREMES = {"least": "minimum", "greatest": "maximum"}
"""Python's `min` and `max` of floats, `x if x < total else total` and its mirror, with the primitive nearest to each.

They skip NaN, and keep the first of two zeros. So the order shows only in the sign of a zero.
"""


def reducers_of(loop: Op, *, fastmath: bool) -> list[str] | None:
    """For each slot of a `for` loop's state, what accumulates in it. None if some slot does more."""
    body, found = loop.body, list[str]()
    for slot, total in enumerate(body.args[1:]):
        trace = _Trace(total, fastmath)
        if not trace.follow(body) or len(trace.reducers) != 1:
            return None
        if [result in trace.totals for result in body.results] != [own == slot for own in range(len(body.results))]:
            return None
        found += trace.reducers
    return found


class _Trace:
    """Follows a total through one iteration, in which it may be combined with other values, and chosen among."""

    def __init__(self, total: Value, fastmath: bool) -> None:
        self.totals, self.reducers = {total}, set[str]()
        self.tests: set[Value] = set()
        """Comparisons of the total with a term, which may only choose between these two."""
        self.is_float = kind(total.dtype) == "f"
        self.allowed = _EXTREMES if self.is_float and not fastmath else _EXTREMES | _REDUCERS

    def follow(self, region: Region) -> bool:
        return all(map(self.step, region.ops)) and self.tests.isdisjoint(region.results)

    def step(self, op: Op) -> bool:
        if not self.tests.isdisjoint(op.operands):
            return self.choose(op)
        uses = [operand in self.totals for operand in op.operands]
        if op.regions:
            return not any(uses) and all(map(self.follow, op.regions)) and self.merge(op)
        if not any(uses):
            return True
        if op.name == "lt" and not all(uses):
            self.tests.update(op.results)
            return True
        self.totals.update(op.results)
        if op.name in self.allowed and (uses == [True, False] or (uses == [False, True] and op.name != "sub")):
            self.reducers.add(self.allowed[op.name])
            return True
        return op.name == "select" and uses == [False, True, True]

    def choose(self, op: Op) -> bool:
        if op.name != "select":
            return False
        test, term, total = op.operands
        if not (test.op and test in self.tests and total in self.totals and {term, total} == set(test.op.operands)):
            return False
        self.totals.update(op.results)
        name = "least" if test.op.operands[0] is term else "greatest"
        self.reducers.add(name if self.is_float else PYTHON_EXTREMES[name])
        return True

    def merge(self, op: Op) -> bool:
        gives = [[result in self.totals for result in region.results] for region in op.regions]
        if not isinstance(op, If):
            return not any(gives[0])
        self.totals.update(result for result, is_total in zip(op.results, gives[0], strict=True) if is_total)
        return gives[0] == gives[1]
