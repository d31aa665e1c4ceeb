"""What keeps a parallel loop from seeing its own changes to a tree: a snapshot before it, marks or a log for after."""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd

from plait import ops
from plait._lightclass import lightclass
from plait.ir import Buffer, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.buffers import address_of, allocate, fetch, put, replica, store, view
from plait.passes.core.folder import Folder
from plait.passes.core.parts import node_bytes
from plait.passes.routines.trees import Tree
from plait.storage import Gate
from plait.storage.fieldtype import CACHE_LINE, Header

_LOG_WORDS = 2**28
_GUESSED_WORDS = 2**26
"""The most room for a log, and that for one of unknown length. The system commits only the pages that are touched."""
_FIRST_RECORD = 8


def with_snapshot(
    tree: Tree, state: Buffer, body: Callable[[Buffer], Sequence[Vector]], *, is_shared: bool
) -> Sequence[Value]:
    """The results of `body(snapshot)`, which is a copy of some masks or lengths.

    If the tree `is_shared`, other threads may be adding nodes; there is room for those, which hold anything.
    """
    b, hop = tree.b, len(state.type.hops) - 1
    size = node_bytes(state)
    used = tree.word(Header.USED.of(hop), fixed=False) if hop >= 0 else b.value(1)
    room = tree.word(Header.CAPACITY.of(hop), fixed=True) if hop >= 0 and is_shared else used
    width = gcd(size, 64)

    def run(memory: Buffer) -> Sequence[Vector]:
        address = address_of(b, memory)
        tree.copy_bytes(address, tree.word(Header.STATE, fixed=True), used * (size // width), width)
        return body(replica(b, memory, address, state))

    return allocate(b, room * size, run)


def with_doomed(tree: Tree, state: Buffer, body: Callable[[Buffer], Sequence[Vector]]) -> Sequence[Value]:
    """The results of `body(marks)`, after which the cells that it has marked are deactivated.

    The marks lie like some masks, whose tree must not grow. The cost follows the tree's size, not that of the change.
    """
    b = tree.b
    lines = (tree.used() * node_bytes(state) + (CACHE_LINE - 1)) // CACHE_LINE

    def run(memory: Buffer) -> Sequence[Vector]:
        address = address_of(b, memory)
        tree.copy_bytes(address, None, lines, CACHE_LINE)
        results = body(replica(b, memory, address, state))
        tree.release_doomed(address)
        return results

    return allocate(b, lines * CACHE_LINE, run)


@lightclass
class Log:
    """The cells at which a loop deactivates one level of one field. Word 0 counts them."""

    b: Folder
    words: Buffer
    capacity: Value
    stamp: Value
    """Differs from that of every earlier loop on the tree."""

    def add(self, name: str, positions: Sequence[Value]) -> None:
        b, operands = self.b, [self.words, True, 1, 0]
        (number,) = b.emit("atomic", operands, [Type(INT64)], reducer="add", proved=frozenset([0]))
        message = f"one loop deactivates too many cells of `{name}` to keep track of; split it into several loops"
        b.check(number < self.capacity, partial(MemoryError, message))
        for axis, position in enumerate(positions):
            store(b, self.words, [_FIRST_RECORD + number * len(positions) + axis], position)


def with_log(
    b: Folder, field: Buffer, gate: Gate, most: Value | None, body: Callable[[Log], Sequence[Vector]]
) -> Sequence[Value]:
    """The results of `body(log)`, after which what it has logged is deactivated. That is at `most` so many cells."""
    tree, ndim = Tree(b, field), field.type.ndim
    capacity = b.value(_GUESSED_WORDS // ndim) if most is None else ops.minimum(most, _LOG_WORDS // ndim)
    stamp = tree.word(Header.LOOPS, fixed=False) + 1
    tree.set_word(Header.LOOPS, stamp)

    def run(memory: Buffer) -> Sequence[Vector]:
        address = address_of(b, memory)

        def replay(number: Value) -> None:
            positions = [fetch(b, address, _FIRST_RECORD + number * ndim + axis, Type(INT64)) for axis in range(ndim)]
            tree.release(gate, positions)

        put(b, address, 0, 0)
        results = body(Log(b, view(b, memory, INT64, [1]), capacity, stamp))
        b.count(0, fetch(b, address, 0, Type(INT64)), (), replay)
        return results

    return allocate(b, (_FIRST_RECORD + capacity * ndim) * INT64.itemsize, run)
