"""What a nest of parallel loops looks like from a GPU: which loop gets the threads, and how its fields lie."""

from collections import defaultdict
from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from plait.analysis.accesses import Order, contiguous_outer_axis, ranked_orders
from plait.analysis.affine import Form
from plait.analysis.ranges import LazyFacts
from plait.ir import Buffer, FieldParam, Function, Op, Region, Value
from plait.ir.machine import Reserve
from plait.ir.operations import Access, If, Load, Parallel, Store
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.threads import VECTOR_BYTES, WARP


class Step(NamedTuple):
    """How far an access moves when one loop index grows by one."""

    field: Buffer
    bytes: int


def inner_loops(op: Op) -> list[Parallel]:
    return [inner for region in op.regions for inner in region.walk() if isinstance(inner, Parallel)]


def accesses(body: Region) -> list[Access]:
    return [op for op in body.walk() if isinstance(op, Access)]


def _has_local_memory(region: Region) -> bool:
    """Whether it has an array that only one thread can reach, outside its parallel loops."""
    inner = (each for op in region.ops if not isinstance(op, Parallel) for each in op.regions)
    return any(isinstance(op, Reserve) and op.space == "local" for op in region.ops) or any(
        map(_has_local_memory, inner)
    )


class Survey:
    """Answers for the loops of one function."""

    def __init__(self, function: Function) -> None:
        self.fastmath, self.facts = function.fastmath, LazyFacts()

    def index(self, access: Access) -> list[Form]:
        return [self.facts.scalar_form(value) for value in access.index]

    def counts(self, loop: Parallel) -> list[int | None]:
        """The lengths of a loop's axes, where they are constants."""
        rank, bounds = len(loop.operands) // 2, [self.facts.scalar_form(bound) for bound in loop.operands]
        lengths = (stop.plus(start, -1) for start, stop in zip(bounds[:rank], bounds[rank:], strict=True))
        return [max(length.constant, 0) if length.is_number else None for length in lengths]

    def is_ordered(self, loop: Parallel) -> bool:
        """Whether the results of a loop depend on the order in which they are combined."""
        return bool(loop.ordered_results(fastmath=self.fastmath))

    # Storage order

    def lead(self, loop: Parallel) -> tuple[Buffer | None, Order]:
        """The field whose order the threads follow, with a digit for every axis. Inner loops count the most."""
        body = loop.body
        repeated = {
            access for op in body.walk() if not isinstance(op, If) for own in op.regions for access in accesses(own)
        }

        def weight(access: Access, order: Order) -> int:
            is_packed = self.step(access, body.args[order.digits[0][0]]) is not None
            return 1 if not is_packed else 16 if access in repeated else 2 if isinstance(access, Load) else 5

        orders = ranked_orders(self.facts, accesses(body), body.args, weight)
        buffer, order = orders[0] if orders else (None, Order((), (None,) * loop.rank))
        rest = [(axis, None) for axis in reversed(range(loop.rank)) if (axis, None) not in order.digits]
        return buffer, order._replace(digits=(*order.digits, *rest))

    def reduction_axes(self, loop: Parallel) -> list[int]:
        """From the first that is reduced to the last: in storage order, where any order will do."""
        if self.is_ordered(loop):
            return list(reversed(range(len(loop.body.args))))
        return list(dict.fromkeys(axis for axis, _ in self.lead(loop)[1].digits))

    def takes_threads(self, loop: Parallel) -> bool:
        """Whether threads are better spent on a loop's own iterations than on those of the loops inside it."""
        inner = inner_loops(loop)
        if loop.chunks:
            return False
        if _has_local_memory(loop.body) or all(
            None not in (counts := self.counts(op)) and prod(filter(None, counts)) < WARP for op in inner
        ):
            return True
        return contiguous_outer_axis(self.facts, loop) is not None

    # Neighbours

    def step(self, access: Access, index: Value) -> int | None:
        """The bytes by which an access moves when a loop index grows by one, if they are few whatever the sizes."""
        type, forms = access.buffer.type, enumerate(self.index(access))
        moving = [(axis, factor) for axis, form in forms for atom, factor in form.terms if atom is index]
        if len(moving) != 1:
            return None
        ((axis, factor),) = moving
        stride = next((digit.stride for digit in type.block.digits if (digit.axis, digit.divisor) == (axis, 1)), 0)
        step: int = factor * (stride or 0) * type.pitch * type.unit
        return step if 0 < abs(step) <= Gpu.longest_step else None

    def steps(self, loop: Parallel, axis: int) -> Iterator[Step]:
        """Of the loads and stores that could move in vectors along an axis."""
        for access in accesses(loop.body):
            step = self.step(access, loop.body.args[axis])
            is_dense_field = isinstance(access.buffer, FieldParam) and not access.buffer.type.sparse
            if step and step > 0 and isinstance(access, (Load, Store)) and is_dense_field:
                yield Step(access.buffer, step)

    def width(self, loop: Parallel, axis: int) -> int:
        """How many cells along an axis make whole vectors of the loop's widest field."""
        return min((VECTOR_BYTES // gcd(VECTOR_BYTES, step.bytes) for step in self.steps(loop, axis)), default=1)

    def stencil_axes(self, loop: Parallel) -> set[int]:
        """The axes along which neighbouring iterations read the same cells."""
        args, shifts = loop.body.args, defaultdict(set)
        for access in accesses(loop.body):
            for form in self.index(access) if isinstance(access, Load) else ():
                for atom, _ in form.terms:
                    if atom in args:
                        shifts[access.buffer, args.index(atom)].add(form.constant)
        return {axis for (_, axis), found in shifts.items() if len(found) > 1}
