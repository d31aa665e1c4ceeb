"""A tree as a GPU's code sees it. Blocks are listed level by level, by parallel loops, and in no order."""

from collections.abc import Callable, Sequence
from functools import partial

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ops import INT32, INT64, UINT64, Vector
from plait.passes.core.buffers import address_of, allocate, fetch, load, store, view
from plait.passes.core.folder import Folder
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.chunks import over
from plait.passes.routines.building import call
from plait.passes.routines.claiming import claimer, unclaimed
from plait.passes.routines.header import BYTE
from plait.passes.routines.trees import Tree
from plait.storage.fieldtype import STRETCH, SUMMARISED, Header


class GpuTree(Tree):
    def __init__(self, b: Folder, field: Buffer, *, is_growing: bool = False) -> None:
        """It `is_growing` if other threads may be activating blocks."""
        super().__init__(b, field)
        self.is_growing = is_growing

    def child(self, hop: Vector, index: Value, *, fixed: bool) -> Value:
        """No entry counts as fixed, or the host would look it up."""
        slot = fetch(self.b, self.table(hop), index, Type(INT32), ordered=self.is_growing)
        return self.b.value(ops.cast(unclaimed(slot) if self.is_growing else slot, to=INT64))

    def _grow(self, hop: int, index: Value, missing: Value) -> list[Value]:
        type = self.field.owner.type
        routine, is_last = claimer(type.block_cells if type.gate().test == "mask" else 0), hop == len(type.hops) - 1
        entries = type.block.size if is_last else type.hops[hop + 1].size
        (slot,) = call(self.b, routine, self.header, hop, int(is_last), index, Gpu.looks * max(entries or 1, 1024))
        self._check_room(slot > 0)
        return [self.b.assume(slot, 0, 2**31 - 1)]

    def copy_bytes(self, target: Value, source: Value | None, count: Value, width: int) -> None:
        """Masks are made of whole words."""
        b, words = self.b, partial(view, self.b, self.field, UINT64, [1])

        def copy(k: Value) -> None:
            store(b, words(target), [k], b.value(UINT64.type(0)) if source is None else load(b, words(source), [k]))

        over(b, [count * (width // UINT64.itemsize)], copy)

    def blocks(self) -> tuple[Buffer, Value]:
        """A row of numbers for each active block, and their count."""
        b, address, listed = self.b, self.word(Header.LIST, fixed=True), self.word(Header.LISTED, fixed=False)

        def refresh() -> list[Value]:
            self.set_word(Header.LISTED, count := self.write_list(address, self.used()))
            return [count]

        (count,) = b.when(listed < 0, refresh, lambda: [listed])
        return view(b, self.field, INT64, [self.field.type.ndim, 1], address), b.assume(count, 0, 2**31 - 1)

    def write_list(self, address: Value, used: Value) -> Value:
        return self._descend(0, None, self.b.value(1), address)

    def _descend(self, hop: int, parents: Buffer | None, count: Value, address: Value) -> Value:
        """List the blocks below some nodes of a hop's tables, each given as its numbers and then its slot."""
        b, ndim, is_last = self.b, self.field.type.ndim, hop == len(self.hops) - 1

        def run(memory: Buffer) -> list[Value]:
            counter = view(b, memory, INT64, [1])
            rows = view(b, memory, INT64, [ndim + 1, 1], address_of(b, memory) + INT64.itemsize)
            children = view(b, self.field, INT64, [ndim, 1], address) if is_last else rows
            store(b, counter, [0], b.value(0))
            self._each_child(hop, parents, count, partial(self._append, children, counter, ndim + (not is_last)))
            found = b.assume(load(b, counter, [0]), 0, 2**31 - 1)
            return [found if is_last else self._descend(hop + 1, children, found, address)]

        most = 0 if is_last else self.word(Header.USED.of(hop), fixed=False)
        return allocate(b, (1 + most * (ndim + 1)) * INT64.itemsize, run)[0]

    def _append(self, rows: Buffer, counter: Buffer, width: int, words: Sequence[Value]) -> None:
        b = self.b
        (row,) = b.emit("atomic", [counter, True, 1, 0], [Type(INT64)], reducer="add", proved=frozenset([0]))
        for column, value in enumerate(words[:width]):
            store(b, rows, [row, column], value)

    def _each_child(self, hop: int, parents: Buffer | None, count: Value, visit: Callable[[list[Value]], None]) -> None:
        """A thread takes one entry or, in a table with a summary, one stretch."""
        b, stage, type = self.b, self.hops[hop], self.field.type
        size = stage.size or 1

        def parent(row: Value) -> list[Value]:
            return [load(b, parents, [row, column]) if parents else b.value(0) for column in range(type.ndim + 1)]

        def entry(above: Sequence[Value], number: Value) -> None:
            *numbers, node = above
            slot = self.child(hop, node * size + number, fixed=False)
            for digit in stage.digits:
                numbers[digit.axis] += stage.value_of(digit, number) * (digit.divisor // type.block_shape[digit.axis])
            b.when(~self.is_shared(hop, slot), partial(visit, [*numbers, slot]))

        def stretch(row: Value, number: Value) -> None:
            start = (above := parent(row))[-1] * size
            first = (place := start // STRETCH + number) * STRETCH - start
            mark = fetch(b, self.word(Header.SUMMARY.of(hop), fixed=True), place, Type(BYTE))
            entries = partial(
                b.count, ops.maximum(first, 0), ops.minimum(first + STRETCH, size), (), partial(entry, above)
            )
            b.when(ops.ne(mark, BYTE.type(0)), entries)

        if size < SUMMARISED:
            over(b, [count, b.value(size)], lambda row, number: entry(parent(row), number))
        else:
            over(b, [count, b.value(size // STRETCH + 2)], stretch)
