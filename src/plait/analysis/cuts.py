"""The fewest words from which some values can be computed again: a minimum cut of the operations that lead to them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple

from plait.ir import Op, Value

_Node = tuple[Value, bool] | str
"""A value's way in or way out, or one of the two ends of the flow."""

_UNLIMITED = 2**30


class Cut(NamedTuple):
    values: list[Value]
    ops: list[Op]
    """What leads from these to the wanted values, in an order in which it can run."""

    @property
    def words(self) -> int:
        return sum(map(words_of, self.values))


def words_of(value: Value) -> int:
    """A word has 32 bits."""
    return -(-value.dtype.itemsize // 4) * prod(value.shape)


def smallest_cut(wanted: Iterable[Value], is_free: Callable[[Value], bool], may_repeat: Callable[[Op], bool]) -> Cut:
    """Of all such cuts, the one that repeats the least. Free values are at hand anyway, and are never part of it."""
    wanted = [value for value in wanted if not is_free(value)]

    def inputs(value: Value) -> list[Value] | None:
        return [each for each in value.op.operands if not is_free(each)] if value.op and may_repeat(value.op) else None

    room: dict[_Node, dict[_Node, int]] = defaultdict(lambda: defaultdict(int))
    room["wanted"].update(((value, False), _UNLIMITED) for value in wanted)
    for value in _ancestors(wanted, inputs):
        room[value, False][value, True] = words_of(value)
        if (sources := inputs(value)) is None:
            room[value, True]["given"] = _UNLIMITED
        else:
            room[value, True].update(((source, False), _UNLIMITED) for source in sources)
    while "given" in (reached := _search(room)):
        node: _Node = "given"
        while node != "wanted":
            before = reached[node]
            room[before][node] -= 1
            room[node][before] += 1
            node = before
    needed = _ancestors(wanted, lambda value: inputs(value) if (value, True) in reached else None)
    ops = [value.op for value in needed if value.op and (value, True) in reached]
    return Cut([value for value in needed if (value, True) not in reached], ops)


def _search(room: dict[_Node, dict[_Node, int]]) -> dict[_Node, _Node]:
    """The nodes that more could flow to, each with the one before it."""
    reached: dict[_Node, _Node] = {"wanted": "wanted"}
    pending = deque(reached)
    while pending and "given" not in reached:
        node = pending.popleft()
        for following, left in room[node].items():
            if left and following not in reached:
                reached[following] = node
                pending.append(following)
    return reached


def _ancestors(values: list[Value], inputs: Callable[[Value], list[Value] | None]) -> list[Value]:
    """The values and all that they are computed from, each after its inputs."""
    seen, order, pending = set[Value](), list[Value](), [(value, False) for value in reversed(values)]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            order.append(value)
        elif value not in seen:
            seen.add(value)
            pending += [(value, True), *((source, False) for source in reversed(inputs(value) or ()))]
    return order
