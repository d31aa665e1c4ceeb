"""Read, combine and write cells one lane after another: atomics, and the scatters that `bundles` leaves."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.ir import Op, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.core.scratch import fetch, put
from plait.passes.memory.transfer import Transfer


def update(transfer: Transfer, op: Op, operands: Sequence[Value]) -> list[Value]:
    """The operands are `mask, value, *index, expected?`. A scatter's task is the only one that touches its cells."""
    b, reducer, unit = transfer.b, op.attrs["reducer"], transfer.type.unit
    if reducer == "prefetch":
        transfer.prefetch(transfer.offsets(b.value(True), activate=False))
        return []
    if reducer == "take":
        return [_take(transfer, operands[1])]
    if op.name == "atomic" and reducer == "add" and operands[1].dtype.kind in "iu" and _is_one_cell(transfer):
        return [_add_together(transfer, operands[1], active=op.attrs.get("active", False))]
    values = ops.rearrange(np.ravel, operands[1])
    expected = ops.rearrange(np.ravel, operands[-1] if reducer == "cas" else operands[1])

    def scatter(lane: int, base: Value, offset: Value) -> list[Value]:
        (old,) = b.emit("read", [base, offset], [values[lane].type], unit=unit)
        b.emit("write", [base, offset, ops.PRIMITIVES[reducer](old, values[lane])], unit=unit, stream=False)
        return [old]

    def atomic(lane: int, base: Value, offset: Value) -> list[Value]:
        value = values[lane]
        (seen,) = b.emit("read", [base, offset], [value.type], unit=unit)
        swap = partial(atomic_update, b, (base, offset), unit, reducer, value, expected[lane], seen)
        if reducer not in ("minimum", "maximum"):
            return [swap()]
        is_beaten = seen < value if reducer == "minimum" else value < seen  # as most are, and then nothing is locked
        return list(b.when(is_beaten, lambda: [seen], lambda: [swap()]))

    olds = transfer.each_lane(scatter if op.name == "scatter" else atomic, active=op.attrs.get("active", False))
    return [ops.shuffle(olds, ops.positions(operands[1].shape))] if op.results else []


def _take(transfer: Transfer, most: Value) -> Value:
    """Consecutive numbers from a counter that is the task's own, so that stores at them are contiguous."""
    b, count = transfer.b, fetch(transfer.b, transfer.data, 0, Type(INT64))
    put(b, transfer.data, 0, count + transfer.lanes)
    first: Value = b.assume(ops.minimum(count, most[0] if most.shape else most), 0, 2**30)
    return first + np.arange(transfer.lanes) if most.shape else first


def _is_one_cell(transfer: Transfer) -> bool:
    forms = map(transfer.b.facts.form, transfer.positions)
    return transfer.lanes > 1 and all(form is not None and not form.span for form in forms)


def _add_together(transfer: Transfer, values: Value, *, active: bool) -> Value:
    """Lanes that count with one cell add their sum to it once, and each gets what it would have seen in its turn."""
    b, lanes, zero = transfer.b, transfer.lanes, values.dtype.type(0)
    sums = own = ops.select(transfer.mask, values, zero)
    for gap in (1 << power for power in range((lanes - 1).bit_length())):
        sums += ops.shuffle([sums, zero], np.array([lanes] * gap + list(range(lanes - gap))))
    positions = [position[0] if position.shape else position for position in transfer.positions]
    cell = Transfer(b, transfer.field, positions, b.any(transfer.mask), 64, fixed=transfer.fixed)

    def add(_: int, base: Value, offset: Value) -> list[Value]:
        return [atomic_update(b, (base, offset), transfer.type.unit, "add", sums[lanes - 1], sums[lanes - 1])]

    (old,) = b.when(cell.mask, partial(cell.each_lane, add, active=active), lambda: [zero])
    result: Value = old + (sums - own)
    return result


def atomic_update(
    b: Folder,
    address: tuple[Value, Value],
    unit: int,
    reducer: str,
    value: Value,
    expected: Value,
    guess: Vector = None,
) -> Value:
    """Gives the old value. A right `guess` at it saves a turn, where the machine has only a swap."""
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
        (old,) = b.repeat(True, [word.type(0) if guess is None else convert(guess, to=word)], attempt)
    result: Value = convert(old, to=dtype)
    return result
