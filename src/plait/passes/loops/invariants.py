"""Read before a parallel loop what all its iterations read alike, such as a table of offsets or a 0-D field.

An index that is shifted by such a value can then be proved, and what is computed from such values alone is computed
once. Only the interior may use them, and it is emptied unless every one of these loads is harmless.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import islice, takewhile
from typing import NamedTuple

from plait import ops
from plait.ir import Buffer, FieldParam, Op, Region, Value
from plait.ir.operations import Access, Load
from plait.ops import kind
from plait.passes.core.buffers import load
from plait.passes.core.folder import Folder
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.overlap import are_apart

_MOST_LOADS = 96
"""Each takes a check of its own, and a place in every task."""


class Hoisted(NamedTuple):
    loads: dict[Op, Value]
    is_valid: Value


def hoist_loads(rewriter: Rewriter, body: Region) -> Hoisted:
    """Emit the loads of an old body here."""
    b, inner = rewriter.b, list(body.walk())
    written = dict.fromkeys(op.buffer for op in inner if isinstance(op, Access) and not isinstance(op, Load))
    needed = _needed(_fixed(body, inner, {*written}))
    # Only this iteration's earlier stores, through another field, can invalidate a hoisted load.
    early = {*takewhile(lambda op: not op.writes, inner)} - _inside(inner, "for")
    late = [op.buffer for op in needed if isinstance(op, Load) and op not in early]
    targets = [field for field in written if not field.type.sparse and isinstance(field, FieldParam)]
    is_valid, loads = are_apart(b, targets, late, may_interleave=True), dict[Op, Value]()
    for op in needed:
        operands = [rewriter.new[operand] for operand in op.operands]
        if isinstance(op, Load):
            is_inside, loads[op] = _read_if_inside(b, op.buffer, operands[3:])
            is_valid &= is_inside
        rewriter.new.update(zip(op.results, [loads[op]] if op in loads else rewriter.copy(op, operands), strict=True))
    return Hoisted(loads, is_valid)


def _read_if_inside(b: Folder, field: Buffer, index: Sequence[Value]) -> tuple[Value, Value]:
    axes = zip(index, bounds_of(b, field), strict=True)
    is_inside = reduce(ops.and_, ((at >= low) & (at < low + size) for at, (low, size) in axes), b.value(True))
    return is_inside, b.when(is_inside, lambda: [load(b, field, index)], lambda: [field.type.dtype.type(0)])[0]


def _inside(inner: Sequence[Op], loop: str) -> set[Op]:
    return {each for op in inner if op.name == loop for each in op.body.walk()}


def _fixed(body: Region, inner: Sequence[Op], written: set[Buffer]) -> list[Op]:
    """The operations whose results no iteration changes. A `while` loop may be waiting for another thread's write."""
    changing, waiting, found = set(body.args), _inside(inner, "while"), []
    for op in inner:
        is_plain = op.is_pure or (_is_plain_load(op, written) and op not in waiting)
        if is_plain and changing.isdisjoint(op.operands):
            found.append(op)
        else:
            changing.update(op.results, *(region.args for region in op.regions))
    return found


def _is_plain_load(op: Op, written: set[Buffer]) -> bool:
    if not isinstance(op, Load) or op.results[0].shape or op.mask.constant is None or op.clip:
        return False
    field = op.buffer
    return isinstance(field, FieldParam) and not field.type.sparse and field not in written


def _needed(fixed: list[Op]) -> list[Op]:
    """The loads that are worth it, and what they need. A float that is only broadcast comes as well from memory."""
    used = {operand for op in fixed for operand in op.operands}
    loads = (op for op in fixed if isinstance(op, Load) and (op.results[0] in used or kind(op.results[0].dtype) != "f"))
    wanted = {op.results[0] for op in islice(loads, _MOST_LOADS)}
    for op in reversed(fixed):
        if not wanted.isdisjoint(op.results):
            wanted.update(op.operands)
    return [op for op in fixed if not wanted.isdisjoint(op.results)]
