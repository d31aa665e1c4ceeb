"""Find accesses to shared memory that no barrier orders.

For each piece of memory and each kind of access, it keeps the lowest and the highest thread that made one since the
last barrier. Another thread was among them exactly when one of the two is.
"""

import numpy as np

from tests.gpu.ptx.errors import Fault
from tests.gpu.ptx.values import S16

_NOBODY = np.iinfo(S16).max
_RIVALS = {
    "read": ("write", "atomic write"),
    "write": ("read", "write", "atomic read", "atomic write"),
    "atomic read": ("write",),
    "atomic write": ("read", "write"),
}


class _History:
    """The accesses by units of `width` threads. Row 0 of a record is the lowest unit, and row 1 minus the highest."""

    def __init__(self, blocks, size, width):
        self.blocks, self.size, self.width = blocks, size, width
        self.grain, self.records = 16, {}

    def access(self, kind, lanes, threads, offsets, size):
        if size < self.grain:
            self.records = {key: record.repeat(self.grain // size, axis=1) for key, record in self.records.items()}
            self.grain = size
        count = size // self.grain
        pieces = (offsets[:, None] // self.grain + np.arange(count)).ravel()
        units = (threads // self.width).astype(S16).repeat(count)
        if kind not in self.records:
            self.records[kind] = np.full((2, self.blocks * self.size // self.grain), _NOBODY, S16)
        np.minimum.at(self.records[kind][0], pieces, units)
        np.minimum.at(self.records[kind][1], pieces, -units)
        for rival in _RIVALS[kind]:
            if rival in self.records:
                lowest, highest = self.records[rival][0][pieces], -self.records[rival][1][pieces]
                if len(racing := ((lowest < units) | (highest > units)).nonzero()[0]):
                    at = racing[0]
                    other = lowest[at] if lowest[at] < units[at] else highest[at]
                    who = f"{'thread' if self.width == 1 else 'warp'} {other}"
                    message = f"race in shared memory: no barrier between this {kind} and the {rival} by {who}"
                    raise Fault(message, lanes[at // count])

    def forget_blocks(self, blocks):
        if blocks.all():
            self.records = {}
        for record in self.records.values():
            record.reshape(2, self.blocks, -1)[:, blocks] = _NOBODY

    def forget_threads(self, threads):
        """`threads` has a row of flags for each block."""
        for record in self.records.values():
            pieces = (record[0] != _NOBODY).nonzero()[0]
            blocks = pieces // (self.size // self.grain)
            record[:, pieces[threads[blocks, record[0, pieces]] & threads[blocks, -record[1, pieces]]]] = _NOBODY


class Races:
    """A barrier of one warp clears the history of its threads, so with those a second history watches whole warps."""

    def __init__(self, blocks, size, warp_barriers):
        self.histories = [_History(blocks, size, width) for width in ((1, 32) if warp_barriers else (1,))]

    def access(self, kind, lanes, threads, offsets, size):
        for history in self.histories:
            history.access(kind, lanes, threads, offsets, size)

    def block_barrier(self, blocks):
        for history in self.histories:
            history.forget_blocks(blocks)

    def warp_barrier(self, threads):
        self.histories[0].forget_threads(threads)
