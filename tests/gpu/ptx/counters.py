"""Count the memory traffic of kernels, as a profiler would."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

SECTOR = 32
active = []


@dataclass
class Traffic:
    requests: int = 0
    """One for each instruction that a warp executes."""
    bytes: int = 0
    """What the threads asked for: threads that read one address each count."""
    sectors: int = 0
    """The 32-byte sectors that each request touched, summed."""

    @property
    def efficiency(self):
        """1 when accesses are coalesced, less when they are scattered, and more when threads share addresses."""
        return self.bytes / (SECTOR * self.sectors)


@dataclass
class Counts:
    """`loads`, `stores` and `atomics` are those of global memory."""

    loads: Traffic = field(default_factory=Traffic)
    stores: Traffic = field(default_factory=Traffic)
    atomics: Traffic = field(default_factory=Traffic)
    bank_conflict: int = 0
    """The most words that one access to shared memory wanted from one bank: 1 is no conflict, and 0 no access."""
    launches: int = 0


@contextmanager
def counting():
    """Count every launch of every module in the `with` block."""
    active.append(Counts())
    try:
        yield active[-1]
    finally:
        active.pop()


def count_global(kind, lanes, addresses, size):
    warps = lanes >> 5
    requests, sectors = len(np.unique(warps)), len(np.unique(addresses // SECTOR << 16 | warps))
    for counts in active:
        traffic = getattr(counts, kind)
        traffic.requests += requests
        traffic.bytes += size * len(lanes)
        traffic.sectors += sectors


def count_shared(lanes, offsets, size):
    """The banks serve 128 bytes at a time: a warp, or half or a quarter of one when its accesses are wide."""
    phases = lanes // (128 // max(size, 4))
    words = np.unique(phases << 32 | offsets >> 2)
    worst = int(np.bincount(words >> 32 << 5 | words & 31).max())
    for counts in active:
        counts.bank_conflict = max(counts.bank_conflict, worst)
