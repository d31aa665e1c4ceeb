"""Choose the order of each parallel loop: in boxes, and inside a box in the storage order of one field.

Assumes unrolled IR. Guarantees that each parallel loop has a `plan` and bounds within `LOOP_LIMIT`, and marks as
`active` the writes to a cell that its loop knows to be active.
"""

from collections.abc import Sequence
from functools import partial
from math import prod

from plait.analysis import cost
from plait.analysis.accesses import Order, ranked_orders, storage_order
from plait.ir import Buffer, Function, Op, Region, Value, types_of
from plait.ir.machine import Planned
from plait.ir.operations import Access, Atomic, Load, Loop, Parallel, Print, Scatter
from plait.ir.plan import Plan, Step
from plait.ops import Vector
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine, Report
from plait.passes.core.parts import is_own_cell
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.schedule.lanes import count_lanes

LOOP_LIMIT = 2**61
"""No parallel loop reaches further from zero, so that arithmetic on its boxes cannot overflow."""


def plan(function: Function, machine: Machine, report: Report) -> Function:
    is_needed = any(op.name == "parallel" for op in function.body.walk())
    return _Planner(machine, report, function.fastmath).run(function) if is_needed else function


def limited(b: Folder, bound: Value) -> Value:
    """The bound of a parallel loop, checked to be within `LOOP_LIMIT`."""
    b.check((bound >= -LOOP_LIMIT) & (bound <= LOOP_LIMIT), _out_of_reach, bound)
    return b.assume(bound, -LOOP_LIMIT, LOOP_LIMIT)


class _Planner(Rewriter):
    def __init__(self, machine: Machine, report: Report, fastmath: bool) -> None:
        super().__init__()
        self.machine, self.report, self.fastmath = machine, report, fastmath
        self.visiting: list[Parallel] = []
        """The loops over sparse fields around."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Access) and not isinstance(op, Load) and any(is_own_cell(op, loop) for loop in self.visiting):
            return self.copy(op, operands, active=True)
        if not isinstance(op, Parallel) or isinstance(op, Planned):
            return self.copy(op, operands)
        b, sparse, bounds = self.b, op.sparse, [limited(self.b, bound) for bound in operands[: 2 * op.rank]]
        outer, machine = (self.visiting, self.machine), self.machine.for_loop(op)
        self.visiting, self.machine = [*self.visiting, op] if sparse else self.visiting, machine
        body = self.loop_body(bounds, op.body)
        self.visiting, self.machine = outer
        rank = len(body.args)
        orders = (
            [(sparse, storage_order(sparse.type, range(rank), [0] * rank, rank))]
            if sparse
            else ranked_orders(b.facts, body.find(Access), body.args, partial(_weight, rank))
        )
        is_logical = rank == 1 and not sparse and op.shows_order  # so its order is the same in every layout
        orders = [] if is_logical else orders
        lead, order = orders[0] if orders else (None, Order((), (None,) * rank))
        counts = [b.trips(bounds[axis], bounds[rank + axis]) for axis in range(rank)]
        axis = order.digits[0][0] if order.digits else rank - 1
        lanes = count_lanes(b.facts, machine, body, axis, is_logical=is_logical) if op.vectorised and rank else 1
        if lanes > 1 and not sparse and _is_accumulating(op, body, self.fastmath):
            lanes *= 4
        against = _against(orders, cost.size(body)) if lanes > 1 and _may_be_blocked(op, body) else None
        plan = _plan_boxes(order, counts, lanes, cost.size(body), against, is_sparse=bool(sparse))
        self.report.add(op.site, _describe(op, plan, lead, lanes))
        return b.emit(
            "planned", [*bounds, *operands[len(bounds) :]], types_of(op.results), [body], **op.attrs, plan=plan
        )


def _weight(rank: int, access: Access, order: Order) -> int:
    """What it costs to go against the order of an access: the most for a write, and for tiles."""
    # Lanes that share one cell read it once, or combine their updates, which costs less than any gather.
    if isinstance(access, (Load, Scatter)) and len(order.axes) < rank:
        return 1
    return (4 if isinstance(access, Load) else 10) * (4 if any(anchor is not None for anchor in order.anchors) else 1)


def _is_accumulating(loop: Parallel, body: Region, fastmath: bool) -> bool:
    """Whether a loop would wait for a float accumulator, and so is better off with several registers of it."""
    pairs = zip(loop.reducers, loop.results, strict=True)
    is_slow = [  # a sum of float64 already has two
        total.dtype.kind == "f" and (reducer in ("minimum", "maximum") or (fastmath and total.dtype.itemsize < 8))
        for reducer, total in pairs
    ]
    return 0 < len(is_slow) <= 2 and all(is_slow) and cost.size(body) <= 16 and not loop.outputs


def _may_be_blocked(loop: Parallel, body: Region) -> bool:
    """Whether the order of a loop's cells cannot show, and no loop inside hides the cost of its accesses."""
    return not loop.results and not body.find(Loop, Scatter, Atomic, Print)


def _against(orders: Sequence[tuple[Buffer, Order]], size: int) -> int | None:
    """The axis along which some field is contiguous that the leading one's lanes would have to gather from.

    If both have the same rows, as in `y[i, j, k] = x[j, i, k]`, it is the axis along which that field's rows follow.
    """
    leading = [axis for _, order in orders[:1] for axis, _ in order.digits]
    only_moves = size <= Cpu.light_body and all(n is None for _, order in orders for _, n in order.digits)
    for field, order in orders[1:]:
        first, *others = (axis for axis, _ in order.digits)
        row = field.type.block.digits[0]
        is_packed = row.stride == 1 and not field.type.sparse
        is_whole = len(order.digits) == sum(digit.stride != 0 for digit in field.type.block.digits)
        if is_packed and is_whole and first != leading[0] and leading[0] in others:
            return first
        is_permuted = {*others} == {*leading[1:]} and others[:1] != leading[1:2]
        if is_packed and is_whole and is_permuted and only_moves and not field.type.extents[row.axis]:
            return others[0]
    return None


def _plan_boxes(
    order: Order, counts: Sequence[int | None], lanes: int, size: int, against: int | None, *, is_sparse: bool
) -> Plan:
    """If there is an axis to go `against`, the lanes are a tile that both orders move in whole rows.

    Each of its rows is a copy of the body, so the larger that is, the fewer rows it has.
    """
    rank, anchors = len(counts), list(order.anchors)
    pending = list(order.digits)
    if not is_sparse:
        pending += ((axis, None) for axis in reversed(range(rank)) if (axis, None) not in pending)
    box = [1] * rank

    def take(count: int) -> Step:
        """Move `count` values of the next digit into the box."""
        axis, left = pending.pop(0)
        if left is None or left > count:
            pending.insert(0, (axis, left and left // count))
        box[axis] *= count
        return Step(axis, count, box[axis] // count)

    def is_bounded() -> bool:
        return bool(pending) and pending[0][1] is not None

    across: list[Step] = []
    while lanes > 1 and pending and not _fills(prod(box), lanes):
        have, (axis, left) = prod(box), pending[0]
        if is_bounded() and left is not None:
            count = _best_divisor(left, have, lanes)
            if is_sparse or count == left or _fills(have * count, lanes):
                across.append(take(count))
                if count < left:
                    break
                continue
        elif is_sparse:
            break
        whole = counts[axis]
        if left is None and box[axis] == 1 and whole and (whole <= 4 or have * whole <= lanes):
            pending[0], anchors[axis] = (axis, whole), None
            across.append(take(whole))
            continue
        pending[0] = axis, None
        across.append(take(_multiplier(have, lanes)))
        break

    unrolled: list[Step] = []
    rolled: list[Step] = []
    digit = next((digit for digit in pending if digit[0] == against), None)  # an axis of one cell may be used up
    if against is not None and digit and box[against] == 1 and prod(box) <= lanes:
        place, whole = pending.index(digit), counts[against]
        if digit[1] is None and whole and whole <= 4:
            digit, anchors[against] = (against, whole), None
        del pending[place]
        pending.insert(0, digit)
        rows = min(Cpu.tile_rows, 1 << max(Cpu.tiled_size // max(size, 1), 1).bit_length() - 1)
        across.append(take(_largest_divisor(digit[1] or rows, rows)))
        if digit[1] is None:
            pending.insert(place, pending.pop(0))
            if all(left is None for _, left in pending):  # blocks, whose rows on both sides stay in the cache
                rolled = [Step(axis, Cpu.block_side // n, n) for axis, n, _ in across[::-1] if (axis, None) in pending]
    while lanes > 1 and is_bounded():
        left = pending[0][1] or 1
        room = min(8, Cpu.unrolled_size // max(size, 1)) // prod(step.size for step in unrolled)
        if not rolled and (count := _largest_divisor(left, room)) > 1:
            unrolled.append(take(count))
        elif (count := _largest_divisor(left, Cpu.box_cells // prod(box))) > 1:
            rolled.append(take(count))
        else:
            break

    axes = dict.fromkeys([axis for axis, _ in pending] + list(reversed(range(rank))))
    tiled = tuple(None if a is None or box[axis] == 1 else a for axis, a in enumerate(anchors))
    return Plan(tuple(axes), tiled, tuple(step for step in across if step.size > 1), tuple(unrolled), tuple(rolled))


def _fills(count: int, lanes: int) -> bool:
    """Whether so many lanes use most of the registers that they take."""
    return count >= 0.6 * lanes * -(-count // lanes)


def _best_divisor(size: int, have: int, lanes: int) -> int:
    """The part of a digit that best fills the lanes. A sparse block has no other way, so it may be long."""
    divisors = [count for count in range(1, min(size, 8 * lanes) + 1) if size % count == 0]
    fitting = [count for count in divisors if have * count <= 4 * lanes]
    if fitting == [1] and have == 1:
        return divisors[min(1, len(divisors) - 1)]
    return max(fitting or [1], key=lambda count: (round(have * count / -(-have * count // lanes)), -count))


def _multiplier(have: int, lanes: int) -> int:
    """The power of two of an unbounded axis that makes whole registers of `have` lanes, or comes near."""
    count = 1
    while have * count % lanes and 2 * have * count <= 4 * lanes:
        count *= 2
    return count


def _largest_divisor(size: int, most: int) -> int:
    return max((count for count in range(1, min(size, most) + 1) if size % count == 0), default=1)


def _describe(loop: Parallel, plan: Plan, lead: Buffer | None, wanted: int) -> str:
    parts = []
    if field := loop.sparse:
        parts.append(f"active blocks of {_cells(field.type.block_shape)}")
    elif plan.unrolled or plan.rolled:
        parts.append(f"boxes of {_cells(plan.box)}")
    if lead:
        parts.append(f"in the storage order of `{lead.name}`")
    if plan.lanes:
        spans = ", ".join(f"{n} along axis {axis}" for axis, n in enumerate(plan.extents(plan.lanes)) if n > 1)
        parts.append(f"{plan.width} SIMD lanes ({spans})")
    elif loop.vectorised and wanted == 1:
        parts.append("one lane, as the loop inside would spend more on gathers and divisions than lanes save")
    elif loop.vectorised:
        parts.append("one lane, as its blocks are too small or of too odd a size")
    else:
        parts.append("the lanes go to the loop or the tiles inside")
    return "parallel loop: " + "; ".join(parts)


def _cells(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _out_of_reach(bound: int) -> Exception:
    return OverflowError(f"a parallel loop cannot reach {bound}: its bounds must lie within ±2**61")
