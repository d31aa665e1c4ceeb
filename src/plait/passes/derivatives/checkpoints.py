"""Keep the tape of a serial loop within a budget, by running some of its iterations again from checkpoints.

The forward sweep records its first iterations, takes one checkpoint when a third of the budget is full, and records no
more. Whenever the reverse sweep then finds no iteration on top of the stack, it finds a checkpoint. From there it
*replays* the loop, takes further checkpoints on the way if there is room, and records the last stretch. So a loop runs
twice more if the budget holds about the root of its iterations, and a few times more if it holds their logarithm.

A replay runs in the program's own arrays, since these may be aliases of each other, and puts them back afterwards.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import cast

import numpy as np

from plait import ops
from plait.ir import Buffer, Region, Value
from plait.ir.operations import Access, Allocate, For, Loop
from plait.ops import INT64, Vector
from plait.passes.core.prune import prune
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.editing import (
    Copier,
    add_state,
    drop_checks,
    inserting,
    needed_in,
    outer_values,
    splice,
    substitute,
)
from plait.passes.derivatives.sweep import Scope, Sweep
from plait.passes.derivatives.tapes import HEADER, Record, header, new_stack

_WORD = 8


class Checkpoints:
    def __init__(self, sweep: Sweep, scope: Scope, saved: dict[Value, Value]) -> None:
        """For a loop that has nothing of its own tape yet. `saved` has what goes on that, and may get more."""
        assert isinstance(scope.loop, Loop) and scope.is_recording is not None
        self.sweep, self.context, self.b = sweep, sweep.context, sweep.b
        self.loop: Loop = scope.loop
        self.is_recording: Value = scope.is_recording
        loop = self.loop
        self.carried, self.ends = loop.carried, loop.results
        self.around = [each.is_recording for each in sweep.scopes if each.is_recording is not None]
        family = self.context.family
        self.fresh = {family(op.array) for op in loop.body.find(Allocate)}
        self.twins = [
            k
            for k, x in enumerate(_arrays(self.carried))
            if x and self.context.is_shadow(x) and family(x) in self.fresh
        ]
        """The slots whose shadows a replay makes anew."""
        for slot in self.twins:
            sweep.primal(self.carried[slot])
        self.saved = [*saved]
        self.row = Record(self.context, self.saved)
        self.replayed = self._replayed_body()
        self.outer, self.slots = self._changing()

    def _replayed_body(self) -> Region:
        """From the arguments of the loop's body and whether it is recorded, to the next state and what is saved."""
        body = self.loop.body
        whole = Region((*body.args, self.is_recording), body.ops, (*self.loop.following, *self.saved))
        copy = (copier := Copier(self.b)).region(whole)
        self.context.note_copies(copier)
        prune(copy, needed_in(copy, memory_of=self.context.family))
        drop_checks(copy.find(Access))
        return copy

    def _changing(self) -> tuple[list[Buffer], list[int]]:
        """The arrays whose cells a checkpoint must hold: those from outside, and slots of the state."""
        hazards, family = self.sweep.hazards, self.context.family
        used = {family(op.buffer) for op in self.replayed.find(Access)}
        first = next(op for op in self.loop.body.ops if op in hazards)
        outer = [x for x in _arrays(outer_values(self.replayed)) if x and family(x) in used]
        slots = [(k, x) for k, x in enumerate(_arrays(self.carried)) if x and family(x) in used]
        return (
            [array for array in outer if hazards.is_overwritten(array, self.loop)],
            [slot for slot, array in slots if hazards.is_overwritten(array, first)],
        )

    def _changing_in(self, state: Sequence[Value], outer: Sequence[Value]) -> list[Buffer]:
        return cast(list[Buffer], [*outer, *(state[slot] for slot in self.slots)])

    def _copies(self, arrays: Sequence[Buffer]) -> list[Buffer]:
        return [mirrors.copy_into(self.context, mirrors.mirror(self.context, x, "a checkpoint"), x) for x in arrays]

    def _bytes(self, arrays: Sequence[Buffer]) -> Vector:
        words = 3 + len(self.carried) + len(arrays)
        return reduce(ops.add, (mirrors.bytes_of(self.context, array) for array in arrays), self.b.value(_WORD * words))

    def _allowance(self) -> Vector:
        """An inner loop may take a quarter of what the one around it may."""
        return self.context.allowance >> 2 * len(self.around)

    def _is_strict(self) -> Vector:
        """Whether a budget that does not suffice is an error."""
        return np.False_ if self.around else self.context.gradient.memory >= 0

    def record(
        self, number: Value, trips: Value
    ) -> tuple[Sequence[Vector], Callable[..., tuple[Sequence[Value], Sequence[Value]]]]:
        """Add the tape to the forward loop. Gives what makes a `Reader`."""
        b, sweep, context, loop = self.b, self.sweep, self.context, self.loop
        context.recorders += not self.around
        with sweep.beside(loop):
            allowance, size = self._allowance(), self._bytes(self._changing_in(loop.state, self.outer))
            useless = ops.select(self._is_strict(), allowance, 8 * size)
            limit = ops.select(3 * size <= allowance, allowance // 3, useless)
            starts = b.values([new_stack(context, HEADER + 16 * self.row.width), HEADER, 0, 0, 0, 0])
        states = [add_state(b, loop, start) for start in starts]
        (stack, top, kept, held, wanted, most), results = zip(*states, strict=True)
        for each in states[0]:
            context.note_alias(each, starts[0])

        def take_checkpoint() -> Sequence[Value]:
            values = b.values(
                [number, kept, 0, *self.carried, *self._copies(self._changing_in(self.carried, self.outer))]
            )
            self.checkpoint = Record(context, values)
            return self.checkpoint.push(stack, top, values)

        with inserting(b, loop.body, loop.body.ops.index(number.op) + 1 if number.op else 0):
            is_unbroken = reduce(ops.and_, self.around[-1:], ops.eq(kept, number))
            is_recording = is_unbroken & (held <= limit)
            stack, top = self._unless(is_unbroken & ~is_recording, take_checkpoint, [stack, top], likely=False)
        with b.inside(loop.body):
            size = self._size_of_iteration()
            pushed = self._unless(is_recording, lambda: self.row.push(stack, top, self.saved), [stack, top])
            totals = kept + ops.cast(is_recording, to=INT64), held + ops.select(is_recording, size, 0)
            loop.body.results += (*pushed, *totals, ops.minimum(wanted + size, 2**60), ops.maximum(most, size))
        substitute(loop.body, {self.is_recording: is_recording})
        sweep.claim(results)
        with sweep.beside(loop, after=True):
            bounded = ops.minimum(results[4], ops.maximum(allowance, results[5]))
            header(b, mirrors.buffer_of(results)).store(b, bounded)
        stack, top, self.kept, self.held, self.most, self.trips = map(sweep.primal, (*results[:4], results[5], trips))
        twins = [sweep.primal(self.ends[slot]) for slot in self.twins]
        return [stack, top, ops.select(ops.eq(self.kept, self.trips), self.trips, 0), *twins], self._read

    def _unless(
        self, condition: Vector, then: Callable[[], Sequence[Value]], state: Sequence[Value], likely: bool = True
    ) -> list[Value]:
        """A state that starts with the stack, as it is unless a condition holds."""
        results = self.b.when(condition, then, lambda: state, likely=likely)
        return [self.context.note_alias(new, old) for new, old in zip(results, state, strict=True)]

    def _size_of_iteration(self) -> Value:
        """The bytes that it leaves on the tape."""
        context, total = self.context, self.b.value(_WORD * self.row.width)
        for array in filter(None, _arrays(self.saved)):
            if context.family(array) in context.stacks:
                total += header(self.b, array).load(self.b)
            elif context.family(array) in self.fresh:
                total += mirrors.bytes_of(context, array)
        return total

    def _read(self, number: Value, *state: Value) -> tuple[Sequence[Value], Sequence[Value]]:
        """`ready` iterations lie on top of the stack."""
        stack, top, ready, *twins = state
        refill = lambda: self._replay(stack, top, number + 1, twins)  # noqa: E731
        stack, top, ready = self._unless(ops.eq(ready, 0), refill, [stack, top, ready], likely=False)
        values, top = self.row.pop(stack, top)
        return values, [stack, top, ready - 1, *(values[self.saved.index(self.carried[slot])] for slot in self.twins)]

    def _replay(self, stack: Value, top: Value, end: Value, twins: Sequence[Value]) -> Sequence[Value]:
        """From the checkpoint on top of the stack, up to the iteration `end`."""
        b, context, count = self.b, self.context, len(self.carried)
        (first, below, depth, *rest), top = self.checkpoint.pop(stack, top)
        state, outer = rest[:count], [*map(self.sweep.primal, self.outer)]
        arrays = self._changing_in(state, outer)
        stretch, room = self._plan(self._bytes(arrays))
        finals = self._copies(arrays)
        for array, copy in zip(arrays, rest[count:], strict=True):
            mirrors.restore(context, array, mirrors.buffer_of([copy]))
        substitute(self.replayed, {value: self.sweep.primal(value) for value in outer_values(self.replayed)})

        def step(number: Value, stack: Value, top: Value, due: Value, depth: Value, *state: Value) -> Sequence[Value]:
            for new, old in zip((stack, *state), (given, *self.carried), strict=True):
                context.note_alias(new, old)

            def take_checkpoint() -> Sequence[Value]:
                beneath = ops.select(ops.eq(number, first), below, 0)
                values = [number, beneath, depth, *state, *self._copies(self._changing_in(state, outer))]
                following = _next_checkpoint(number, end, stretch, room - depth - 1)
                return *self.checkpoint.push(stack, top, values), following, depth + 1

            stack, top, due, depth = self._unless(ops.eq(number, due), take_checkpoint, [stack, top, due, depth])
            counter = [self.sweep.primal(self.loop.start) + number] if isinstance(self.loop, For) else []
            results = iter(splice(b, self.replayed, [*counter, *state, is_recording := number >= end - stretch]))
            following, saved = [*islice(results, count)], [*results]
            stack, top = self._unless(is_recording, lambda: self.row.push(stack, top, saved), [stack, top])
            return stack, top, due, depth, *following

        given, is_last = stack, end - first <= stretch
        stack, top, _, _, *state = b.count(
            first, end, [stack, top, ops.select(is_last, -1, first), depth, *state], step
        )
        for slot, twin in zip(self.twins, twins, strict=True):
            mirrors.copy_into(
                context, mirrors.buffer_of([context.note_alias(state[slot], twin)]), mirrors.buffer_of([twin])
            )
        for array, copy in zip(arrays, finals, strict=True):
            mirrors.restore(context, array, copy)
        return context.note_alias(stack, given), top, ops.select(is_last, end - first + below, stretch)

    def _plan(self, size: Vector) -> tuple[Vector, Vector]:
        """How many iterations a replay records, and how many checkpoints of some size there may be."""
        free, each, left = self._allowance() - self.held, self.most, self.trips - self.kept
        ideal = ops.sqrt(reduce(ops.mul, map(_real, (left, size))) / _real(each))  # which takes the least memory
        stretch = ops.maximum(ops.minimum(ops.cast(ideal, to=INT64) + 1, (free - 2 * size) // 2 // each), 1)
        room = (free - stretch * each) // size - 1
        is_enough, memory = ops.or_(ops.not_(self._is_strict()), room > 0), self.context.gradient.memory
        self.b.check(is_enough, _too_little, memory, self.context.allowance, each, size)
        return stretch, ops.select(self._is_strict(), room, ops.maximum(room, 64 - ops.clz(left)))


def _next_checkpoint(number: Value, end: Value, stretch: Vector, room: Vector) -> Vector:
    """After one at this iteration, or -1. With room for all, each stretch gets one; until then, the rest is halved."""
    stretches = (end - number + stretch - 1) // stretch
    skipped = ops.maximum(ops.minimum(stretches // 2, stretches - 1 - room), 1)
    return ops.select((stretches > 2) & (room > 0), end - (stretches - skipped) * stretch, -1)


def _real(count: Vector) -> Vector:
    return ops.cast(count, to=ops.FLOAT64)


def _arrays(values: Sequence[Value]) -> list[Buffer | None]:
    return [value if isinstance(value, Buffer) else None for value in values]


def _too_little(memory: int, allowance: int, each: int, size: int) -> Exception:
    loops = int(memory // allowance) if allowance else 1
    return ValueError(
        f"memory={memory:,} is too small for the gradient of this loop: an iteration saves {each:,} bytes and a "
        f"checkpoint takes {size:,}, so it needs about {3 * (each + size) * loops:,}"
        + f", since {loops} loops share it"
        * (loops > 1)
    )
