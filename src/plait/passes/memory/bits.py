"""Read and set a tree's masks, which have a bit for each cell. Lanes that lie in one word share its load."""

from collections.abc import Sequence
from functools import partial, reduce
from math import gcd
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ir import Type, Value
from plait.ir.operations import Access, Load, Store
from plait.ops import INT64, UINT32, DType
from plait.passes.core.buffers import fetch
from plait.passes.memory.addressing import Run
from plait.passes.memory.transfer import Transfer
from plait.passes.memory.updates import atomic_update

ANY = "any"
"""Beside the result of a load, the key under which the builder remembers whether any of its lanes is set."""


class _Stretch(NamedTuple):
    """Some aligned bits of a run, which lie in one word wherever the run does."""

    start: int
    word: DType
    bits: dict[int, int]
    """For each of its lanes, the value of that lane's bit."""


class BitTransfer(Transfer):
    def move(self, op: Access, safe: bool) -> list[Value]:
        """`safe` is as for `read`. A store can only set bits."""
        is_inside = safe or all(digit.size for digit in self.type.block.digits)
        runs = self.covers[0].runs if self.covers and len(self.covers) == 1 else []
        are_shared = sum(len(_stretches(run)) for run in runs) <= max(self.lanes // 2, 1)
        if isinstance(op, Load):
            return [self._read_runs(runs) if runs and are_shared and is_inside else self._read_lanes(safe)]
        if isinstance(op, Store) and runs and are_shared and is_inside:
            for run in runs:
                self._mark_run(run, self.mask & op.value, op.active)
        elif isinstance(op, Store):
            self._mark_lanes(self.mask & op.value, op.active)
        return []

    def _word(self, run: Run, slot: Value, stretch: _Stretch) -> tuple[Value, Value]:
        """The number of its word, and where in that it starts."""
        b = self.b
        first = run.base.plus(b.facts.scalar_form(slot), self.type.block.size or 0).shifted(stretch.start)
        number, shift = map(b.compute, b.divide(first, 8 * stretch.word.itemsize))
        return number, ops.cast(shift, to=UINT32)

    def _read_runs(self, runs: Sequence[Run]) -> Value:
        b, words, found = self.b, list[Value](), list[Value]()
        picks, bits = np.zeros((2, self.lanes), np.intp)
        for run in runs:
            for stretch in _stretches(run):
                number, shift = self._word(run, self._find(run), stretch)
                picks[[*stretch.bits]], bits[[*stretch.bits]] = len(words), [*stretch.bits.values()]
                words.append(ops.cast(fetch(b, self.data, number, Type(stretch.word)), to=UINT32) >> shift)
                found.append(words[-1] & np.uint32(sum({*stretch.bits.values()})))
        lanes = ops.shuffle(words, picks.reshape(self.mask.shape)) & bits.astype(UINT32).reshape(self.mask.shape)
        result = b.value(ops.ne(lanes, np.uint32(0)))
        b.remember((ANY, result), lambda: ops.ne(reduce(ops.or_, found), np.uint32(0)))
        return result

    def _read_lanes(self, safe: bool) -> Value:
        offsets = self.offsets(self.b.value(True) if safe else self.mask, activate=False)
        words = fetch(self.b, self.data, offsets >> 5, Type(UINT32))
        return self.b.value(ops.ne(words >> ops.cast(offsets & 31, to=UINT32) & np.uint32(1), np.uint32(0)))

    def _mark_run(self, run: Run, mask: Value, is_active: bool) -> None:
        def mark() -> None:
            slot = self._find(run) if is_active else self._activate(run)
            for stretch in _stretches(run):
                own = ops.shuffle([mask], np.array([*stretch.bits])) if mask.shape else mask
                bits = np.array([*stretch.bits.values()], UINT32).reshape(own.shape)
                number, shift = self._word(run, slot, stretch)
                wanted = _union(self.b.value(ops.select(own, bits, np.uint32(0)))) << shift
                self._set(number, ops.cast(wanted, to=stretch.word))

        self.b.when(self.b.any(mask[run.lanes]) if mask.shape else mask, mark)

    def _mark_lanes(self, mask: Value, is_active: bool) -> None:
        offsets = self.offsets(mask, activate=not is_active)
        self.prefetch(offsets >> 3)  # an atomic waits for its line, and for all stores before it
        for lane in np.ndindex(mask.shape):
            offset = ops.cast(offsets[lane], to=INT64)
            self.b.when(mask[lane], partial(self._set, offset >> 5, np.uint32(1) << ops.cast(offset & 31, to=UINT32)))

    def _set(self, number: Value, bits: Value) -> None:
        """Other threads may be setting other bits of the word. Most cells that are written are active already."""
        b = self.b

        def update() -> None:
            atomic_update(b, (self.data, number), bits.dtype.itemsize, "or", bits, bits)

        b.when(ops.ne(bits & ~fetch(b, self.data, number, bits.type), bits.dtype.type(0)), update)


def _stretches(run: Run) -> list[_Stretch]:
    size, found = gcd(32, *(factor for _, factor in run.base.terms)), dict[int, dict[int, int]]()
    for lane, offset in zip(run.lanes, run.offsets, strict=True):
        found.setdefault(offset - offset % size, {})[lane] = 1 << offset % size
    return [_Stretch(start, np.dtype(f"u{max(size // 8, 1)}"), bits) for start, bits in found.items()]


def _union(lanes: Value) -> Value:
    while lanes.shape and (count := lanes.shape[0]) > 1:
        lanes = lanes[: (count + 1) // 2] | lanes[count // 2 :]
    return lanes[0] if lanes.shape else lanes
