"""Read, combine and write cells one lane after another: atomics, and the scatters that `bundles` leaves."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from plait import ops
from plait.ir import Type, Value
from plait.ir.machine import Take
from plait.ir.operations import Atomic, Scatter
from plait.ops import INT64, DType, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.memory.transfer import Transfer

Address = tuple[Value, Value]


def update(transfer: Transfer, op: Scatter | Atomic) -> list[Value]:
    """The operation has new operands. A scatter's task is the only one that touches its cells."""
    b, reducer, unit = transfer.b, op.reducer, transfer.type.unit
    if isinstance(op, Take):
        return [_take(transfer, op.value)]
    if isinstance(op, Atomic) and reducer == "add" and op.value.dtype.kind in "iuf" and _is_one_cell(transfer):
        together = _add_in_turn if op.value.dtype.kind == "f" else _add_together
        return [together(transfer, op.value, partial(_at_one_cell, transfer, active=op.active))]
    values = ops.rearrange(np.ravel, op.value)
    expected = ops.rearrange(np.ravel, op.expected) if isinstance(op, Atomic) and reducer == "cas" else values

    def scatter(lane: int, base: Value, offset: Value) -> list[Value]:
        (old,) = b.emit("read", [base, offset], [values[lane].type], unit=unit)
        b.emit("write", [base, offset, ops.PRIMITIVES[reducer](old, values[lane])], unit=unit)
        return [old]

    def atomic(lane: int, base: Value, offset: Value) -> list[Value]:
        value = values[lane]
        (seen,) = b.emit("read", [base, offset], [value.type], unit=unit)
        swap = partial(atomic_update, b, (base, offset), unit, reducer, value, expected[lane], seen)
        if reducer not in ("minimum", "maximum"):
            return [swap()]
        is_beaten = seen < value if reducer == "minimum" else value < seen  # as most are, and then nothing is locked
        return list(b.when(is_beaten, lambda: [seen], lambda: [swap()]))

    olds = transfer.each_lane(scatter if isinstance(op, Scatter) else atomic, active=op.active)
    return [ops.shuffle(olds, ops.positions(op.value.shape))] if op.results else []


def _take(transfer: Transfer, most: Value) -> Value:
    """Consecutive numbers from a counter that is the task's own, so that stores at them are contiguous."""
    b, count = transfer.b, fetch(transfer.b, transfer.data, 0, Type(INT64))
    put(b, transfer.data, 0, count + transfer.lanes)
    first: Value = b.assume(ops.minimum(count, most[0] if most.shape else most), 0, 2**30)
    return first + np.arange(transfer.lanes) if most.shape else first


def _is_one_cell(transfer: Transfer) -> bool:
    forms = map(transfer.b.facts.form, transfer.positions)
    return transfer.lanes > 1 and all(form is not None and not form.span for form in forms)


def _at_one_cell(transfer: Transfer, action: Callable[[Address], Value], *, active: bool) -> Value:
    """What an action gives at the cell that all lanes name, if any lane is on."""
    b, positions = transfer.b, [position[0] if position.shape else position for position in transfer.positions]
    cell = Transfer(b, transfer.field, positions, b.any(transfer.mask), 64, fixed=transfer.fixed)
    run = partial(cell.each_lane, lambda _, base, offset: [action((base, offset))], active=active)
    return b.when(cell.mask, run, lambda: [transfer.type.dtype.type(0)])[0]


def _add_together(transfer: Transfer, values: Value, at_cell: Callable[..., Value]) -> Value:
    """Lanes that count with one cell add their sum to it once, and each gets what it would have seen in its turn."""
    b, lanes, zero = transfer.b, transfer.lanes, values.dtype.type(0)
    sums = own = ops.select(transfer.mask, values, zero)
    for gap in (1 << power for power in range((lanes - 1).bit_length())):
        sums += ops.shuffle([sums, zero], np.array([lanes] * gap + list(range(lanes - gap))))
    total = sums[lanes - 1]
    old = at_cell(lambda address: atomic_update(b, address, transfer.type.unit, "add", total, total))
    result: Value = old + (sums - own)
    return result


def _add_in_turn(transfer: Transfer, values: Value, at_cell: Callable[..., Value]) -> Value:
    """The same for floats, which are added one after another, but with one swap."""
    b, unit = transfer.b, transfer.type.unit
    own = ops.select(transfer.mask, values, ops.identity("add", values.dtype))

    def totals(old: Value) -> list[Value]:
        return list(accumulate((own[lane] for lane in range(transfer.lanes)), ops.add, initial=old))

    def add(address: Address) -> Value:
        (guess,) = b.emit("read", address, [Type(values.dtype)], unit=unit)
        return _swap(b, address, unit, lambda old: totals(old)[-1], guess)

    result: Value = ops.shuffle(totals(at_cell(add))[:-1], ops.positions(values.shape))
    return result


def atomic_update(
    b: Folder, address: Address, unit: int, reducer: str, value: Value, expected: Value, guess: Vector = None
) -> Value:
    """Gives the old value. A right `guess` at it saves a turn, where the machine has only a swap."""
    if reducer == "cas" or (value.dtype.kind in "iu" and reducer != "mul"):
        return _exchange(b, address, unit, reducer, value, expected)
    first = b.value(value.dtype.type(0)) if guess is None else guess
    return _swap(b, address, unit, lambda old: ops.PRIMITIVES[reducer](old, value), first)


def _swap(b: Folder, address: Address, unit: int, change: Callable[[Value], Value], guess: Value) -> Value:
    """Try until no other thread has come between. Gives the value that was changed."""

    def attempt(old: Value) -> list[Vector]:
        seen = _exchange(b, address, unit, "cas", _as_word(change(_from_word(old, guess.dtype))), old)
        return [ops.ne(seen, old), seen]

    return _from_word(b.repeat(True, [_as_word(guess)], attempt)[0], guess.dtype)


def _exchange(b: Folder, address: Address, unit: int, reducer: str, value: Value, expected: Value) -> Value:
    words = _as_word(value), _as_word(expected)
    (old,) = b.emit("exchange", [*address, *words], [words[0].type], unit=unit, reducer=reducer)
    return _from_word(old, value.dtype)


def _as_word(value: Value) -> Value:
    """Atomics take integers."""
    word = value.dtype if value.dtype.kind in "iu" else np.dtype(f"u{value.dtype.itemsize}")
    result: Value = (ops.cast if value.dtype == ops.BOOL else ops.bitcast)(value, to=word)
    return result


def _from_word(word: Value, dtype: DType) -> Value:
    result: Value = (ops.cast if dtype == ops.BOOL else ops.bitcast)(word, to=dtype)
    return result
