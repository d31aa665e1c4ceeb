"""Read, combine and write cells one lane after another: atomics, and the scatters that `bundles` leaves."""

from collections.abc import Sequence

import numpy as np

from plait import ops
from plait.ir import Op, Value
from plait.ops import Vector
from plait.passes.folder import Folder
from plait.passes.transfer import Transfer


def update(transfer: Transfer, op: Op, operands: Sequence[Value]) -> list[Value]:
    """The operands are `mask, value, *index, expected?`. A scatter's task is the only one that touches its cells."""
    b, reducer, unit = transfer.b, op.attrs["reducer"], transfer.type.unit
    values = ops.rearrange(np.ravel, operands[1])
    expected = ops.rearrange(np.ravel, operands[-1] if reducer == "cas" else operands[1])

    def scatter(lane: int, base: Value, offset: Value) -> list[Value]:
        (old,) = b.emit("read", [base, offset], [values[lane].type], unit=unit)
        b.emit("write", [base, offset, ops.PRIMITIVES[reducer](old, values[lane])], unit=unit, stream=False)
        return [old]

    def atomic(lane: int, base: Value, offset: Value) -> list[Value]:
        return [_atomic(b, (base, offset), unit, reducer, values[lane], expected[lane])]

    olds = transfer.each_lane(scatter if op.name == "scatter" else atomic, active=op.attrs.get("active", False))
    return [ops.shuffle(olds, ops.positions(operands[1].shape))] if op.results else []


def _atomic(b: Folder, address: tuple[Value, Value], unit: int, reducer: str, value: Value, expected: Value) -> Value:
    dtype = value.dtype
    word = np.dtype(f"u{dtype.itemsize}") if ops.kind(dtype) in "bf" else dtype
    convert = ops.cast if dtype == ops.BOOL else ops.bitcast

    def exchange(reducer: str, new: Value, old: Value) -> Value:
        return b.emit("exchange", [*address, new, old], [new.type], unit=unit, reducer=reducer)[0]

    def attempt(old: Value) -> list[Vector]:
        seen = exchange("cas", convert(ops.PRIMITIVES[reducer](convert(old, to=dtype), value), to=word), old)
        return [ops.ne(seen, old), seen]

    if reducer == "cas" or word == dtype:
        old = exchange(reducer, convert(value, to=word), convert(expected, to=word))
    else:
        (old,) = b.repeat(True, [word.type(0)], attempt)
    result: Value = convert(old, to=dtype)
    return result
