"""Make a function of each grid, and leave the host a request to launch it.

Assumes lowered IR. Guarantees that the host's function has no device code.
"""

from collections.abc import Sequence
from typing import NamedTuple

from plait._lightclass import lightclass
from plait.ir import FieldParam, Function, Op, Region, Value
from plait.ir.machine import Grid, WordOf
from plait.ir.operations import Bound
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu.workspace import Place, find

HEADER = ("blocks", "threads", "waits", "log", "log_bytes", "flags")
"""The first words of a request. The values that the kernel uses follow, and it is given all of them."""


@lightclass
class Launch:
    """What a request renders: the number of a kernel."""

    kernel: int


class Kernel(NamedTuple):
    body: Region
    """Of the numbers of a block and a thread."""
    parameters: Sequence[Value]
    """What it uses of the host's."""


def outline(function: Function) -> tuple[Function, list[Kernel]]:
    outliner = _Outliner(function)
    return outliner.run(function), outliner.kernels


class _Outliner(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function, self.kernels = function, list[Kernel]()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Grid):
            return self.copy(op, operands)
        b, body = self.b, op.body
        # Only the host has the words of the fields, and the folder leaves those of a cold branch where they are.
        asked = (inner for inner in body.walk() if isinstance(inner, WordOf | Bound))
        words = dict.fromkeys(word for word in asked if isinstance(word.buffer, FieldParam))
        for region in body.all_regions():
            region.ops = [inner for inner in region.ops if inner not in words]
        self.rewrite_all([*words])
        self.kernels.append(kernel := Kernel(body, body.free_values()))
        header = [*operands, *(find(b, self.function, place) for place in (Place.LOG, Place.LOG_BYTES, Place.FLAGS))]
        b.emit(
            "request",
            [*header, *(self.new[value] for value in kernel.parameters)],
            render=Launch(len(self.kernels) - 1),
        )
        return []
