"""Where a table's filled entries lie, so that finding them takes a time that follows their number."""

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fieldtype import STRETCH, SUMMARISED
from plait.storage.pools import Pool
from plait.storage.system import Buffer, address_of

_PIECE = 1 << 20


class Summary:
    """That of `Header.SUMMARY`, for the tables in one pool."""

    def __init__(self, tables: Pool) -> None:
        self._tables = tables
        self._is_kept = tables.node.size >= SUMMARISED
        self._buffer = Buffer((tables.flat.size // STRETCH + 33) * self._is_kept, scattered=True)
        self.address = address_of(self._buffer.bytes) * self._is_kept

    def note(self, entries: Array) -> None:
        """Before these entries are filled."""
        if self._is_kept:
            self._buffer.bytes[entries // STRETCH] = 1

    def forget(self, nodes: int) -> None:
        """After the first so many nodes have been emptied."""
        if self._is_kept:
            self._buffer.zero(0, self._stretches(nodes), _PIECE)

    def filled(self, nodes: int) -> Array:
        """The filled entries of the first so many nodes, in order."""
        entries = self._tables.nodes[:nodes].reshape(-1)
        if not self._is_kept:
            return nonzero(entries)
        whole = len(entries) // STRETCH
        rows, stretches = entries[: whole * STRETCH].reshape(whole, STRETCH), nonzero(self._buffer.bytes[:whole])
        parts = []
        for start in range(0, len(stretches), _PIECE // STRETCH):
            some = stretches[start : start + _PIECE // STRETCH]
            row, place = np.divmod(nonzero(rows[some].reshape(-1)), STRETCH)
            parts.append(some[row] * STRETCH + place)
        return np.concatenate([*parts, np.flatnonzero(entries[rows.size :]) + rows.size])

    def _stretches(self, nodes: int) -> int:
        return -(-nodes * self._tables.node.size // STRETCH)


def nonzero(entries: Array) -> Array:
    """`np.flatnonzero`, which is several times faster on booleans, without a large array of them."""
    return np.concatenate([np.flatnonzero(entries[n : n + _PIECE] != 0) + n for n in range(0, len(entries), _PIECE)])
