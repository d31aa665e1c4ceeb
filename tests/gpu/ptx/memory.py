"""The state spaces. Every access must be aligned, and lie within one allocation or variable.

A global address is an address of this process. The variables of the other spaces lie far apart, so that an access
beyond one does not land in the next, and a generic address has the number of their space in its top byte.
"""

import contextlib
import mmap
import sys
from bisect import bisect_right
from types import SimpleNamespace

import numpy as np

from tests.gpu.ptx import counters
from tests.gpu.ptx.errors import Fault
from tests.gpu.ptx.races import Races
from tests.gpu.ptx.values import S64, U8, UNSIGNED, poison

SPACES = ["global", "shared", "local", "param"]
WINDOW = 56
_GAP = 1 << 20
_TRAFFIC = {"read": "loads", "write": "stores", "atomic read": "loads", "atomic write": "atomics"}
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def lazy_zeros(size):
    """Bytes that cost nothing until they are touched, even if there are more than the machine has."""
    if size <= 1 << 20 or sys.platform == "win32":
        return np.zeros(size, U8)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # A system without huge pages refuses the advice.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, U8)


class Regions:
    """Ranges of addresses, and where each lies once they are packed together, keeping their alignment."""

    def __init__(self):
        self.starts, self.ends, self.shifts, self.names, self.size = [0], [0], [0], [None], 0

    def add(self, name, start, size):
        """In order of address."""
        if start < self.ends[-1]:
            self.ends[-1] = max(self.ends[-1], start + size)
        else:
            self.starts.append(start)
            self.ends.append(start + size)
            self.shifts.append(self.size - (start & -16))
            self.names.append(name)
        self.size = self.ends[-1] + self.shifts[-1] + 15 & -16

    def place(self, variable):
        """Give it an address that is aligned no better than it asks."""
        start = (self.ends[-1] // _GAP + 2) * _GAP + variable.align % 16
        self.add(variable.name, start, variable.size)
        return start

    def check(self, space, lanes, addresses, size):
        """Returns what to add to the addresses to pack them."""
        if len(addresses) == 1:
            lowest = highest = any_bits = addresses.item()
        else:
            lowest, highest = addresses.item(addresses.argmin()), addresses.item(addresses.argmax())
            any_bits = size > 1 and np.bitwise_or.reduce(addresses)
        region = bisect_right(self.starts, lowest) - 1
        if lowest >= 0 and highest + size <= self.ends[region] and not any_bits & size - 1:
            return self.shifts[region]
        regions = np.searchsorted(self.starts, addresses, "right") - 1
        outside = (addresses < 0) | (addresses > np.take(self.ends, regions) - size)
        if len(wrong := (outside | (addresses & size - 1 != 0)).nonzero()[0]):
            at = wrong[0]
            what = f"{'out-of-bounds' if outside[at] else 'misaligned'} access of {size} bytes to {space} memory"
            raise Fault(f"{what} at {self._describe(int(addresses[at]))}", lanes[at])
        return np.take(self.shifts, regions)

    def _describe(self, address):
        ranges = list(zip(self.starts, self.ends, self.names, strict=True))[1:]
        if not ranges:
            return f"{address % 2**64:#x}"
        start, end, name = min(ranges, key=lambda r: max(r[0] - address, address - r[1] + 1))
        return f"{address % 2**64:#x}, offset {address - start} in {name}, which has {end - start} bytes"


class _Space:
    def __init__(self, regions, data):
        self.regions, self.data, self._views = regions, data, {}

    def cells(self, dtype, count):
        """The memory as elements, or as rows of `count` elements."""
        if (dtype, count) not in self._views:
            self._views[dtype, count] = self.data.view(dtype).reshape((-1, count) if count > 1 else -1)
        return self._views[dtype, count]

    def locate(self, kind, lanes, addresses, size):
        """Check an access, and return its offsets in `data`."""
        raise NotImplementedError


class Global(_Space):
    def __init__(self, allocations, watch_cached):
        regions = Regions()
        for start, size in sorted(allocations):
            if size:
                regions.add(f"the allocation at {start:#x}", start, size)
        self.base = regions.starts[1] & -16 if regions.size else 0
        span = {"data": (self.base, False), "shape": ((regions.ends[-1] + 15 & -16) - self.base,), "typestr": "u1"}
        super().__init__(regions, np.asarray(SimpleNamespace(__array_interface__=span)) if regions.size else None)
        # A flag for each byte that `ld.global.nc` read, and one for each that was written.
        self.marks = lazy_zeros(2 * regions.size).reshape(2, regions.size) if watch_cached else None

    def locate(self, kind, lanes, addresses, size):
        shift = self.regions.check("global", lanes, addresses, size)
        if self.marks is not None and kind not in ("read", "atomic read"):
            self._mark(kind != "cached read", lanes, addresses + shift, size)
        if counters.active:
            counters.count_global(_TRAFFIC.get(kind, "loads"), lanes, addresses, size)
        return addresses - self.base

    def _mark(self, writing, lanes, offsets, size):
        word = UNSIGNED[min(size, 8)]
        mine, others = self.marks[int(writing)].view(word), self.marks[int(not writing)].view(word)
        for part in range(0, size, 8):
            indices = (offsets + part) // word.itemsize
            mine[indices] = (1 << 8 * word.itemsize) - 1
            if len(stale := others[indices].nonzero()[0]):
                raise Fault("one launch both writes this memory and reads it with ld.global.nc", lanes[stale[0]])


class Parameters(_Space):
    def __init__(self, regions, values):
        super().__init__(regions, np.zeros(regions.size, U8))
        for start, shift, value in zip(regions.starts[1:], regions.shifts[1:], values, strict=True):
            self.data[start + shift :][: len(value)] = np.frombuffer(value, U8)

    def locate(self, kind, lanes, addresses, size):
        if "write" in kind:
            raise Fault("a kernel cannot write its parameters", lanes[0])
        return addresses + self.regions.check("parameter", lanes, addresses, size)


class Local(_Space):
    def __init__(self, regions, lanes):
        super().__init__(regions, poison(lanes * regions.size, U8))

    def locate(self, kind, lanes, addresses, size):
        if kind == "atomic write":
            raise Fault("local memory has no atomic operations", lanes[0])
        return addresses + self.regions.check("local", lanes, addresses, size) + lanes * self.regions.size


class Shared(_Space):
    def __init__(self, regions, blocks, width, warp_barriers):
        super().__init__(regions, poison(blocks * regions.size, U8))
        self.width, self.races = width, Races(blocks, regions.size, warp_barriers)

    def locate(self, kind, lanes, addresses, size):
        blocks = lanes // self.width
        offsets = addresses + self.regions.check("shared", lanes, addresses, size) + blocks * self.regions.size
        self.races.access(kind, lanes, lanes - blocks * self.width, offsets, size)
        if counters.active:
            counters.count_shared(lanes, offsets, size)
        return offsets


def route(addresses):
    """Split a generic access by space: for each, its name, the threads that it serves and their addresses."""
    windows = addresses >> WINDOW
    windows[(windows < 0) | (windows >= len(SPACES))] = 0
    present = np.bincount(windows).nonzero()[0].tolist()
    parts = [(window, slice(None) if len(present) == 1 else windows == window) for window in present]
    return [(SPACES[window], who, addresses[who] - S64.type(window << WINDOW)) for window, who in parts]
