"""Send the serial code that touches fields to the device, and leave the rest to the host.

The host keeps each branch and loop that has a parallel loop, a request or an operation on the heap in it. Between
those, a stretch with accesses becomes one `device` operation.

Assumes that only `small` outermost loops have results. Guarantees that the host touches no field.
"""

from collections.abc import Sequence
from functools import partial

from plait.ir import Function, Op, Value, types_of
from plait.ir.machine import Addressed, Call, Heap, Request
from plait.ir.operations import Access, Parallel
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu.sections import Uses, sections


def offload(function: Function) -> Function:
    return _Offloader(function).run(function)


def _needs_host(op: Op) -> bool:
    return isinstance(op, Heap | Request) or (isinstance(op, Parallel) and not op.small)


def _needs_device(op: Op) -> bool:
    """The host can look up what never changes in a tree, which lies in memory that both can reach."""
    return isinstance(op, Access | Addressed | Call) and not op.is_pure


class _Offloader(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.uses, self.is_host = Uses(function.body), True

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        if not self.is_host:
            super().rewrite_all(ops)
            return
        for is_section, run in sections(ops, _needs_device, _needs_host):
            if not is_section:
                super().rewrite_all(run)
                continue
            wanted, self.is_host = self.uses.beyond(run), False
            region = self.b.nest("branch", (), partial(self.section, run, wanted))
            self.is_host = True
            self.new.update(zip(wanted, self.b.emit("device", (), types_of(wanted), [region]), strict=True))

    def section(self, run: Sequence[Op], wanted: Sequence[Value]) -> list[Value]:
        self.rewrite_all(run)
        return [self.new[value] for value in wanted]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        was_host, self.is_host = self.is_host, self.is_host and not isinstance(op, Parallel)
        results = self.copy(op, operands)
        self.is_host = was_host
        return results
