"""Where an access goes, in terms of the indices of the loops around it.

The planners of both targets, the cache policy and scalar replacement all work from these summaries. Whether two
different iterations meet is a question for `plait.analysis.dependence`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plait.analysis.affine import Form
from plait.analysis.ranges import Facts
from plait.ir import Buffer, Value
from plait.ir.operations import Access, Parallel
from plait.storage import FieldType


class Cell(NamedTuple):
    """The element that an access reaches, or one for each of its lanes."""

    buffer: Buffer
    forms: tuple[Form, ...]
    """Its coordinates."""

    @property
    def atoms(self) -> set[Value]:
        """The values that it moves with."""
        return {atom for form in self.forms for atom, _ in form.terms}

    def is_apart(self, other: "Cell") -> bool:
        """Whether this is surely another element of the buffer, where both are inside it."""
        return any(a != b and a.terms == b.terms for a, b in zip(self.forms, other.forms, strict=True))

    def slopes(self, counter: Value) -> tuple[int, ...]:
        """How far it moves on each axis when a counter grows by one."""
        return tuple(dict(form.terms).get(counter, 0) for form in self.forms)

    def moved(self, counter: Value, steps: int) -> "Cell":
        """The cell so many iterations of a loop later."""
        pairs = zip(self.forms, self.slopes(counter), strict=True)
        return Cell(self.buffer, tuple(form.shifted(slope * steps) for form, slope in pairs))

    def shift(self, counter: Value) -> int | None:
        """The constant in the coordinate that goes along with a counter, as the 1 in `x[i + 1, j]`, if there is one."""
        return next((form.constant for form in self.forms if (counter, 1) in form.terms), None)


def cell_of(facts: Facts, access: Access) -> Cell | None:
    """None if the lanes of its index differ by more than constants."""
    forms = [form for coordinate in access.index if (form := facts.form(coordinate))]
    return Cell(access.buffer, tuple(forms)) if len(forms) == len(access.index) else None


def drift(facts: Facts, coordinate: Value, counter: Value) -> int:
    """The slope of a coordinate where no clamp holds it back. This is a guess, so it is only for hints."""
    if (form := facts.form(coordinate)) and form != Form.of(coordinate):
        return sum(factor * drift(facts, atom, counter) for atom, factor in form.terms)
    if (op := coordinate.op) and op.name in ("add", "minimum", "maximum", "assume", "shuffle"):
        return max((drift(facts, operand, counter) for operand in op.operands), key=abs)
    return int(coordinate is counter)


class Order(NamedTuple):
    """How a buffer lies along a loop's axes: digits of (axis, size) with the fastest first, and where tiles start."""

    digits: tuple[tuple[int, int | None], ...]
    anchors: tuple[int | None, ...]

    @property
    def fastest(self) -> int | None:
        return self.digits[0][0] if self.digits else None

    @property
    def axes(self) -> set[int]:
        return {axis for axis, _ in self.digits}


def storage_order(type: FieldType, axes: Sequence[int | None], shifts: Sequence[int], rank: int) -> Order:
    """The order of a buffer that is indexed on each axis by the loop's axis in `axes`, plus a shift."""
    digits = []
    anchors: list[int | None] = [None] * rank
    for digit in type.block.digits:
        axis = axes[digit.axis] if digit.axis < len(axes) else None
        if axis is not None and digit.stride != 0:
            size = digit.size
            if size is None and type.sparse:
                size = -(-(type.extents[digit.axis] or 1) // digit.divisor)
            if size is not None:
                anchors[axis] = (type.origin[digit.axis] or 0) - shifts[digit.axis]
            digits.append((axis, size))
    return Order(tuple(digits), tuple(anchors))


def order_of(facts: Facts, access: Access, counters: Sequence[Value]) -> Order:
    """Of several counters in one coordinate, the one with the smallest factor counts, and of those the innermost."""
    axes, shifts = list[int | None](), list[int]()
    for coordinate in access.index:
        form = facts.form(coordinate) or Form()
        own = [(abs(factor), -counters.index(atom)) for atom, factor in form.terms if atom in counters]
        axes.append(axis if own and (axis := -min(own)[1]) not in axes else None)
        shifts.append(form.constant if abs(form.constant) < 2**32 else 0)
    return storage_order(access.buffer.type, axes, shifts, len(counters))


def ranked_orders(
    facts: Facts, accesses: Iterable[Access], counters: Sequence[Value], weight: Callable[[Access, Order], int]
) -> list[tuple[Buffer, Order]]:
    """The orders that a loop could follow, the best first, each with a buffer that has it.

    `weight` is what it costs the target to go against an access. In a tie, the fewest accesses have to gather.
    """
    votes, voters = Counter[Order](), dict[Order, Buffer]()
    for access in accesses:
        if (order := order_of(facts, access, counters)).digits:
            votes[order] += weight(access, order)
            voters.setdefault(order, access.buffer)
    gathers = Counter(axis for order in votes for axis in order.axes - {order.fastest})
    ranked = sorted(votes, key=lambda order: (-votes[order], gathers[order.digits[0][0]]))
    return [(voters[order], order) for order in ranked]


def contiguous_outer_axis(facts: Facts, loop: Parallel) -> int | None:
    """The axis of a loop along which the loops inside it mostly move through memory, if it is not one of theirs.

    The lanes, or the threads of a warp, then belong to the outer loop. A column sum is the plainest case.
    """
    orders = [
        order_of(facts, access, [*loop.body.args, *inner.body.args])
        for inner in loop.body.find(Parallel)
        for access in inner.body.find(Access)
    ]
    votes = Counter(order.fastest for order in orders)
    axis = max(range(loop.rank), key=lambda axis: votes[axis])
    # What does not move with the outer axis would be one element for all its lanes.
    against = sum(order.digits[0][0] >= loop.rank for order in orders if axis in order.axes)
    return axis if votes[axis] > against else None
