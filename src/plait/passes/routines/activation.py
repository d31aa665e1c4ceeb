"""The routine that gives entries of a tree's tables nodes of their own. Any number of threads may run it at once."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT32, INT64, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.routines.building import build
from plait.passes.routines.header import BYTE, HeaderView
from plait.storage.fieldtype import STRETCH, Header
from plait.storage.masks import mask_bytes
from plait.storage.system import HUGE_PAGE

_LARGE_POOL = 8 * HUGE_PAGE
_CLAIM = 256
"""The stale blocks that a thread takes at a time."""
_EIGHTS = 64
"""Stale cells are wiped in groups of eight, and a word has a bit for each of so many groups."""


@cache
def activator(masked_cells: int) -> Function:
    """`succeeded = routine(header, hop, is_last, entries, count)`, for the address of some int64 indices into tables.

    A negative index is skipped. It gives 0 if the pool runs out. `masked_cells` are those of a block with masks, or 0.
    """
    return build("activate", 5, lambda b, *words: _Activator(b, *words[:2]).run(masked_cells, *words[2:]), None)


class Activation(HeaderView):
    """What all targets do to give an entry of a hop's tables a node."""

    def __init__(self, b: Folder, header: Value, hop: Vector) -> None:
        super().__init__(b, header)
        self.hop = hop

    def own(self, word: Header) -> Value:
        return self.word(word.of(self.hop), fixed=False)

    def prepare(
        self, index: Value, old: Value, slot: Value, has_blocks: Value, mask_size: int, is_dirty: Vector
    ) -> None:
        """Make a new node a copy of the `old` one. Unless it `is_dirty`, the background is all that it can lack."""
        b, summary = self.b, self.own(Header.SUMMARY)

        def copy_block() -> None:
            pools = ops.select(is_dirty, b.value(int(Header.MEMBERS)), int(Header.FILLS))
            self.each_member(lambda data, size, _: self.copy_node(data, size, old, slot), pools)
            b.when(
                mask_size > 0 and is_dirty,
                lambda: self.copy_node(self.word(Header.STATE, fixed=True), mask_size, old, slot),
            )

        def copy_table() -> None:
            size = self.word(Header.NODE.of(self.hop + 1), fixed=False)
            self.copy_node(self.word(Header.TABLE.of(self.hop + 1), fixed=False), size, old, slot)

        b.when(ops.ne(summary, 0), lambda: put(b, summary, index // STRETCH, BYTE.type(1)))
        b.when(has_blocks, copy_block, lambda: b.when(is_dirty, copy_table))
        # All threads read this cache line, so it is written only when it changes.
        b.when(self.word(Header.LISTED, fixed=False) >= 0, lambda: self.set_word(Header.LISTED, -1))


class _Activator(Activation):
    def run(self, masked_cells: int, is_last: Value, entries: Value, count: Value) -> list[Vector]:
        b, has_blocks = self.b, ops.ne(is_last, 0)

        def lane(number: Value, _: Value) -> list[Vector]:
            index = fetch(b, entries, number, Type(INT64))
            old = self.child(self.hop, ops.maximum(index, 0), fixed=False)
            link = partial(self.link, index, old, has_blocks, mask_bytes(masked_cells))
            (succeeded,) = b.when((index >= 0) & self.is_shared(self.hop, old), link, lambda: [True])
            return [succeeded & (number + 1 < count), number + 1, succeeded]

        if masked_cells and masked_cells % 64 == 0:  # `Nodes.clear` leaves no other blocks stale
            _Wiper(b, self.header, masked_cells).run()
        b.emit("lock", [self.header + Header.LOCK.of(self.hop) * INT64.itemsize])
        before = self.own(Header.USED)
        _, succeeded = b.repeat(True, [0, True], lane)
        after, backed = self.own(Header.USED), self.own(Header.BACKED)
        put(b, self.header, Header.LOCK.of(self.hop), 0, ordered=True)
        b.when(has_blocks, lambda: self.each_member(partial(self.touch_ahead, before, after, backed)))
        return [ops.cast(succeeded, to=INT64)]

    def link(self, index: Value, old: Value, has_blocks: Value, mask_size: int) -> list[Value]:
        """Give an entry a copy of its shared node, if there is room. Other threads read the table without the lock."""
        b, slot = self.b, self.take_slot()

        def publish() -> None:
            self.prepare(index, old, slot, has_blocks, mask_size, mask_size > 0 and old > 0)
            put(b, self.table(self.hop), index, ops.cast(slot, to=INT32), ordered=True)

        b.when(slot > 0, publish)
        return [slot > 0]

    def take_slot(self) -> Value:
        """A released slot, or else a new one, or else 0."""
        b, spare, used = self.b, self.own(Header.SPARE), self.own(Header.USED)

        def reuse() -> list[Value]:
            self.set_word(Header.SPARE.of(self.hop), spare - 1)
            return [ops.cast(fetch(b, self.own(Header.FREE), spare - 1, Type(INT32)), to=INT64)]

        def grow() -> None:
            (granted,) = b.emit("grow", [self.own(Header.GROUP), used + 1], [Type(INT64)])
            self.set_word(Header.BACKED.of(self.hop), ops.maximum(granted, used))

        def extend() -> list[Value]:
            b.when(used >= self.own(Header.BACKED), grow, likely=False)
            has_room = used < self.own(Header.BACKED)
            self.set_word(Header.USED.of(self.hop), used + ops.cast(has_room, to=INT64))
            return [ops.select(has_room, used, 0)]

        return b.when(spare > 0, reuse, extend)[0]

    def touch_ahead(self, before: Value, after: Value, backed: Value, data: Value, size: Value, _: Value) -> None:
        """New blocks lie side by side, so all threads would wait for the system to zero the same huge page.

        In a large pool, whoever takes the blocks that reach a new page therefore touches one further on.
        """
        end, zero = after * size, BYTE.type(0)
        ahead = end + 2 * HUGE_PAGE

        def touch() -> None:
            self.b.emit("exchange", [data, ahead, zero, zero], [Type(BYTE)], unit=1, reducer="cas")

        self.b.when(((before * size ^ end) >= HUGE_PAGE) & (end > _LARGE_POOL) & (ahead < backed * size), touch)


class _Wiper(HeaderView):
    """Zeroes the marked cells that `clear()` has left in stale blocks."""

    def __init__(self, b: Folder, header: Value, cells: int) -> None:
        super().__init__(b, header)
        self.cells = cells

    def stale(self) -> Value:
        return fetch(self.b, self.header, Header.STALE, Type(INT64), ordered=True)

    def advance(self, counter: int) -> Value:
        """Add a claim to one of the two halves of `Header.WIPED`, and give what that was before."""
        operands = [self.header, 2 * Header.WIPED + counter, np.int32(_CLAIM), np.int32(0)]
        old: Value = ops.cast(self.b.emit("exchange", operands, [Type(INT32)], unit=4, reducer="add")[0], to=INT64)
        return old

    def run(self) -> None:
        """All threads that come here share the work, and leave when all of it is done."""
        b, stale = self.b, self.stale()

        def work(first: Value) -> list[Vector]:
            b.count(first, ops.minimum(first + _CLAIM, stale), (), self.wipe_block)
            b.when(self.advance(1) + _CLAIM >= stale, lambda: put(b, self.header, Header.STALE, 0, ordered=True))
            return [(following := self.advance(0)) < stale, following]

        def wait(turn: Value) -> list[Vector]:
            b.emit("spin", [turn])
            return [self.stale() > 0, turn + 1]

        def help_out() -> None:
            b.repeat((first := self.advance(0)) < stale, [first], work)
            b.repeat(True, [0], wait)

        b.when(stale > 0, help_out, likely=False)

    def wipe_block(self, slot: Value) -> None:
        def stretch(number: Value) -> None:
            first = number * (8 * _EIGHTS)
            masks = self.word(Header.STATE, fixed=True) + slot * (self.cells // 8) + number * _EIGHTS
            marked = self.marked_eights(masks, ops.minimum(self.cells - first, 8 * _EIGHTS))
            self.each_member(partial(self.wipe_eights, slot, first, marked))

        self.b.count(0, -(-self.cells // (8 * _EIGHTS)), (), stretch)

    def marked_eights(self, masks: Value, cells: Value) -> Value:
        """A bit for each eight cells, which says whether one of them was marked. Their marks are wiped."""
        b, lanes = self.b, np.arange(8)

        def word(number: Value, marked: Value, bits: Value) -> list[Vector]:
            eights = fetch(b, masks, number * 8, Type(BYTE, (8,)))
            put(b, masks, number, 0)
            return [marked | ops.select(ops.ne(eights, np.uint8(0)), bits, 0), bits << 8]

        marked, _ = b.count(0, cells // 64, [np.zeros(8, INT64), 1 << lanes], word)
        for distance in (4, 2, 1):
            marked |= ops.shuffle([marked], lanes ^ distance)
        first: Value = marked[0]
        return first

    def wipe_eights(self, slot: Value, first: Value, marked: Value, data: Value, size: Value, itemsize: Value) -> None:
        """Zero the marked eights from the cell `first` on, in one member. Each element of a cell has its own run."""
        b, block = self.b, data + slot * size

        def run(place: Value) -> Sequence[Vector]:
            b.emit("prefetch", [block, place], unit=1)  # stores alone would miss the cache one after another
            b.count(0, itemsize, (), lambda word: put(b, block + place, word, 0))
            following = place + self.cells * itemsize
            return [following < size, following]

        def eight(bits: Value) -> Sequence[Vector]:
            lowest, rest = ops.popcount(~bits & (bits - 1)), bits & (bits - 1)
            b.repeat(True, [(first + 8 * lowest) * itemsize], run)
            return [ops.ne(rest, 0), rest]

        b.repeat(ops.ne(marked, 0), [marked], eight)
