"""Remove what nothing needs: operations, the results of branches, and the state of loops."""

from collections.abc import Callable
from operator import attrgetter

from plait.ir import Op, Region, Value

_STATE = {"if": (1, 0, 0), "for": (2, 1, 0), "while": (1, 0, 1)}
"""Where the state starts among the operands, the region's arguments and the region's results."""


Test = Callable[[Op], bool]
_has_effect: Test = attrgetter("has_effect")


def prune(body: Region, is_needed: Test = _has_effect) -> None:
    """Works in place, so it is for IR that a pass has just made."""
    marker = _Marker(body, is_needed)
    _sweep(body, marker.ops, marker.values)


def live_operations(body: Region, is_needed: Test) -> set[Op]:
    """Those that `prune` would keep, and perhaps some from outside."""
    return _Marker(body, is_needed).ops


class _Marker:
    """Finds the live operations and values. What is live can only use values whose regions are live too."""

    def __init__(self, body: Region, is_needed: Test) -> None:
        self.is_needed = is_needed
        self.ops: set[Op] = set()
        self.values: set[Value] = set()
        self.slots: dict[Value, tuple[Op, int]] = {}
        self.pending: list[Value] = list(body.results)
        self.survey(body)
        pending, values, ops = self.pending, self.values, self.ops
        while pending:
            if (value := pending.pop()) in values:
                continue
            values.add(value)
            if (op := value.op) and not op.regions:  # by far the commonest
                ops.add(op)
                pending += op.operands
                continue
            if op:
                self.keep(op)
            if value in self.slots:
                self.keep_slot(*self.slots[value])

    def survey(self, region: Region) -> bool:
        """Keep the operations that have an effect, or hold one that has. Gives whether there are any."""
        has_effect = False
        for op in region.ops:
            if op.is_pure:
                continue
            if op.name in _STATE:
                for state in (op.results, op.body.args[_STATE[op.name][1] :]):
                    self.slots.update((value, (op, slot)) for slot, value in enumerate(state))
            if sum(map(self.survey, op.regions)) or self.is_needed(op):
                self.keep(op)
                has_effect = True
        return has_effect

    def keep(self, op: Op) -> None:
        if op not in self.ops:
            self.ops.add(op)
            operands, _, results = _STATE.get(op.name, (None, None, None))
            self.pending += op.operands[:operands]
            for region in op.regions:
                self.pending += region.results[:results]

    def keep_slot(self, op: Op, slot: int) -> None:
        operands, _, results = _STATE[op.name]
        self.pending += (op.results[slot], *op.operands[operands + slot : operands + slot + 1])
        self.pending += (region.results[results + slot] for region in op.regions)


def _sweep(region: Region, ops: set[Op], values: set[Value]) -> None:
    region.ops = [op for op in region.ops if op in ops]
    for op in region.ops:
        if op.name in _STATE and not values.issuperset(op.results):
            live = [result in values for result in op.results]
            operands, args, results = _STATE[op.name]
            op.results, op.operands = _filter(op.results, 0, live), _filter(op.operands, operands, live)
            for inner in op.regions:
                inner.args, inner.results = _filter(inner.args, args, live), _filter(inner.results, results, live)
        for inner in op.regions:
            _sweep(inner, ops, values)


def _filter(values: tuple[Value, ...], start: int, live: list[bool]) -> tuple[Value, ...]:
    return values[:start] + tuple(value for value, keep in zip(values[start:], live, strict=False) if keep)
