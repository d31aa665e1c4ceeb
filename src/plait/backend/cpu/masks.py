"""Choose the width in which each vector of bools is held. Any choice is right; a good one needs no conversions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from plait.backend.cpu.targets import Target
from plait.ir import Region, Value
from plait.ir.machine import Call, Gather, Read
from plait.ir.operations import Const, Loop
from plait.ops import BOOL


def mask_bits(body: Region, target: Target) -> Mapping[Value, int]:
    if target.has_mask_registers:
        return defaultdict(lambda: 1)
    widths: dict[Value, int] = {}
    _infer(body, widths)
    return defaultdict(lambda: 32, widths)


def _infer(region: Region, widths: dict[Value, int]) -> None:
    def inherit(target: Value, sources: Sequence[Value]) -> None:
        known = [widths[source] for source in sources if source in widths]
        if known and target.dtype == BOOL:
            widths[target] = known[-1]

    for op in region.ops:
        for inner in [op.routine.body] if isinstance(op, Call) else op.regions:
            _infer(inner, widths)
        for slot, result in enumerate(op.results, -len(op.results)):
            if result.dtype != BOOL or not result.shape or isinstance(op, Const):
                continue
            if op.regions:
                inherit(result, [inner.results[slot] for inner in op.regions])
                if isinstance(op, Loop):
                    inherit(op.body.args[slot], [result])
            elif isinstance(op, (Read, Gather)):
                widths[result] = 8
            elif op.operands[-1].dtype != BOOL:
                widths[result] = 8 * op.operands[-1].dtype.itemsize
            else:
                inherit(result, op.operands)
