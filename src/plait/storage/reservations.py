"""Memory that grows in place, as a tree's pools need: running kernels hold addresses in them.

Each kind of system gives that in its own way, and `kind_of_reservation` chooses.
"""

import ctypes
import heapq
import itertools
import mmap
import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, ClassVar

from plait.storage import system
from plait.storage.system import HUGE_PAGE, Buffer, address_of, can_reserve, uninterrupted

_SPARE = 32 << 20
"""Under an address limit a large pool leaves this much free, so that the program can handle its MemoryError."""

_PLACES = 1 << 16

_MAP_FIXED, _MAP_FIXED_NOREPLACE = 0x10, 0x100000
_MEM_COMMIT, _MEM_RESERVE, _MEM_DECOMMIT, _MEM_RELEASE, _PAGE_READWRITE = 0x1000, 0x2000, 0x4000, 0x8000, 4


class Reservation(ABC):
    """Room for `limit` zero bytes at `address`. Only as many as `resize` was last given may be touched.

    Unless the room is `scattered`, it is expected to be used from its start on, and gets huge pages.
    """

    address: int
    is_free = True
    """Whether bytes cost nothing until they are touched, so that there is no reason to ask for few."""

    @abstractmethod
    def __init__(self, limit: int, scattered: bool) -> None: ...

    @abstractmethod
    def resize(self, size: int) -> None:
        """Raises MemoryError if it cannot grow. It shrinks only by bytes that are zero."""

    def adopt(self, size: int) -> None:
        """Take so many bytes as they are, after a GPU has written to more than `resize` was given."""
        return

    def zero(self, start: int, stop: int, keep: int) -> None:
        """Zero a range. Its first `keep` bytes stay in memory for reuse; the other pages go back to the system."""
        start, stop = self.address + start, self.address + stop
        first, last = _page_end(start + keep), stop - stop % mmap.PAGESIZE
        if first < last and self._discard(first, last - first):
            ctypes.memset(last, 0, stop - last)
            stop = first
        if start < stop:
            ctypes.memset(start, 0, stop - start)

    def _discard(self, address: int, size: int) -> bool:
        """Exchange some pages for untouched ones, if the system can."""
        if sys.platform == "linux":
            return not _libc().madvise(address, size, mmap.MADV_DONTNEED)
        # Other systems do not promise zeros after that advice, but a new mapping over the pages has them.
        return bool(_libc().mmap(*_mapping_at(address, size, _MAP_FIXED)) == address)


class Small(Reservation):
    """Too little to be worth a mapping."""

    def __init__(self, limit: int, scattered: bool) -> None:
        self._bytes = Buffer(limit).bytes
        self.address = address_of(self._bytes)

    def resize(self, size: int) -> None:
        return

    def _discard(self, address: int, size: int) -> bool:
        return False


class Overcommitted(Reservation):
    """Linux and macOS map all of it at once, and find a page when it is touched."""

    def __init__(self, limit: int, scattered: bool) -> None:
        start = system.stagger()
        self._mapping, self._scattered = system.new_mapping(start + limit), scattered
        self.address = _start_of(self._mapping) + start
        system.advise(self._mapping, "MADV_NOHUGEPAGE", 0)

    def resize(self, size: int) -> None:
        # Linux allows a process some 65,000 mappings, and counts neighbours as one until their advice differs.
        if size > HUGE_PAGE and not self._scattered:
            system.advise(self._mapping, "MADV_HUGEPAGE", HUGE_PAGE)


class Committed(Reservation):
    """Windows counts each usable page against its memory and page file, so pages are reserved first."""

    is_free = False
    _base = 0

    def __init__(self, limit: int, scattered: bool) -> None:
        start, self._kernel = system.stagger(), _kernel32()
        self._base = self._end = self._allocate(None, start + limit, _MEM_RESERVE)
        self.address = self._base + start

    def resize(self, size: int) -> None:
        end, old = _page_end(self.address + size), self._end
        if end > old:
            self._allocate(old, end - old, _MEM_COMMIT)
        self._end = end
        if end < old:
            self._kernel.VirtualFree(end, old - end, _MEM_DECOMMIT)

    def __del__(self) -> None:
        if self._base:
            self._kernel.VirtualFree(self._base, 0, _MEM_RELEASE)

    def _discard(self, address: int, size: int) -> bool:
        self._kernel.VirtualFree(address, size, _MEM_DECOMMIT)
        self._allocate(address, size, _MEM_COMMIT)
        return True

    def _allocate(self, address: int | None, size: int, action: int) -> int:
        if not (found := self._kernel.VirtualAlloc(address, size, action, _PAGE_READWRITE)):
            raise MemoryError(f"Windows has no room for {size:,} more bytes of a tree")
        return int(found)


class Isolated(Reservation):
    """An address limit on Linux counts reserved pages too, but not the gaps between mappings.

    So this maps only what it needs, at a place that is far from any other mapping, and extends that.
    """

    is_free = False
    _numbers = itertools.count()
    _vacant: ClassVar[list[int]] = []
    """A heap of the numbers of places whose pools are gone."""
    _base = _end = 0

    def __init__(self, limit: int, scattered: bool) -> None:
        self._scattered, self._libc = scattered, _libc()
        while True:
            self._number = self._lowest_vacant()
            self._base = self._end = _place(self._number)
            if self._extend(self._base + mmap.PAGESIZE):  # unless an earlier pool has grown over the place
                break
            if not can_reserve(mmap.PAGESIZE) or self._number >= _PLACES:
                raise MemoryError("no address space is left for another tree")
        self.address = self._base + system.stagger()

    def resize(self, size: int) -> None:
        end, old = _page_end(self.address + size), self._end

        def shrink() -> None:
            self._end = end
            self._libc.munmap(end, old - end)

        if end < old:
            uninterrupted(shrink)
        elif end > old and not (can_reserve(end - old + min(size, _SPARE)) and self._extend(end)):
            raise MemoryError(f"no address space is left for {end - old:,} more bytes of a tree")

    def __del__(self) -> None:
        if self._end > self._base:
            self._libc.munmap(self._base, self._end - self._base)
            heapq.heappush(self._vacant, self._number)

    def _lowest_vacant(self) -> int:
        try:
            return heapq.heappop(self._vacant)
        except IndexError:
            return next(self._numbers)

    def _extend(self, end: int) -> bool:
        start, found = self._end, list[int]()
        arguments = _mapping_at(start, end - start, _MAP_FIXED_NOREPLACE)

        def extend() -> None:
            if not found:
                # The call and the noting of its result are one step of C, in which no signal handler runs.
                found.extend(itertools.starmap(self._libc.mmap, [arguments]))
            if found == [start]:
                self._end = end

        uninterrupted(extend)
        if found != [start]:
            self._libc.munmap(found[0], end - start)  # Linux before 4.17 maps elsewhere rather than fail
            return False
        huge = end if self._scattered else min(max(start, self._base + HUGE_PAGE), end)
        self._libc.madvise(start, huge - start, mmap.MADV_NOHUGEPAGE)
        self._libc.madvise(huge, end - huge, mmap.MADV_HUGEPAGE)
        return True


def kind_of_reservation() -> type[Reservation]:
    """The one for large pools, as things stand now."""
    if sys.platform == "win32":
        return Committed
    return Overcommitted if system.address_limit() is None else Isolated


def _place(number: int) -> int:
    """An address in the half of the address space that lies well below where Linux puts mappings.

    Reversing the bits puts each number midway between earlier ones, so the pools lie as far apart as they can.
    """
    top = _top_of_mappings()
    address = top // 8 + top // 2 // _PLACES * int(f"{number % _PLACES:016b}"[::-1], 2)
    return address - address % HUGE_PAGE


@cache
def _top_of_mappings() -> int:
    return _start_of(system.new_mapping(mmap.PAGESIZE))


def _start_of(mapping: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


def _page_end(address: int) -> int:
    return address + -address % mmap.PAGESIZE


def _mapping_at(address: int, size: int, flag: int) -> tuple[int, ...]:
    """The arguments of C's `mmap`, which unlike Python's takes an address."""
    return address, size, mmap.PROT_READ | mmap.PROT_WRITE, system.private_flags() | flag, -1, 0


@cache
def _libc() -> Any:
    library, span = ctypes.CDLL(None), (ctypes.c_void_p, ctypes.c_size_t)
    library.mmap.argtypes, library.mmap.restype = (*span, *[ctypes.c_int] * 3, ctypes.c_int64), ctypes.c_void_p
    library.madvise.argtypes, library.munmap.argtypes = (*span, ctypes.c_int), span
    return library


@cache
def _kernel32() -> Any:
    library, span = ctypes.CDLL("kernel32"), (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_ulong)
    library.VirtualAlloc.argtypes, library.VirtualAlloc.restype = (*span, ctypes.c_ulong), ctypes.c_void_p
    library.VirtualFree.argtypes = span
    return library
