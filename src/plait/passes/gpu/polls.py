"""Have long loops ask now and then whether they must stop, so that Ctrl-C ends any kernel that the host waits for.

An innermost counted loop is cut into stretches, so that its body stays as it was. The CPU's back end has
a scheme of its own (`backend.cpu.polling`), as there a poll is a call that would spill a loop's registers.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.ir import Function, Op, Value
from plait.ir.machine import Grid
from plait.ir.operations import Loop, While
from plait.ops import UINT64, Vector
from plait.passes.gpu.grids import GridRewriter
from plait.passes.gpu.sections import everything

_SHORT = 64
_STRETCH = 2**14


def insert_polls(function: Function) -> Function:
    grids = [op for op in function.body.walk() if _may_wait(op)]
    return _Poller().run(function) if any(map(_is_loop, everything(grids))) else function


def _may_wait(op: Op) -> bool:
    return isinstance(op, Grid) and (op.waits.constant is None or bool(op.waits.constant))


def _is_loop(op: Op) -> bool:
    return isinstance(op, Loop)


class _Poller(GridRewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not (_is_loop(op) and self.grid and _may_wait(self.grid)):
            return self.copy(op, operands)
        body = op.body
        if isinstance(op, While):
            return self.b.repeat(operands[0], operands[1:], partial(self.polled, op))
        start, stop, *state = operands
        if any(map(_is_loop, body.walk())):
            return self.b.count(start, stop, state, partial(self.polled, op))
        if isinstance(op, Loop) and op.most <= _SHORT:
            return self.copy(op, operands)

        def stretch(first: Value, *state: Value) -> list[Vector]:
            count = ops.cast(ops.minimum(ops.bitcast(stop - first, to=UINT64), _STRETCH), to=first.dtype)
            self.b.emit("poll", [count])
            last = self.b.assume(first + count, *self.b.facts.interval(stop))
            first = self.b.assume(first, *self.b.counter(start, stop))
            return [last < stop, last, *self.b.count(first, last, state, partial(self.inline, body))]

        return self.b.repeat(start < stop, [start, *state], stretch)[1:]

    def polled(self, loop: Op, *args: Value) -> list[Value]:
        self.b.emit("poll", [1])
        return self.inline(loop.body, *args)
