"""Memory from the operating system. No other file of this package calls the system."""

import contextlib
import ctypes
import itertools
import mmap
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plait.storage.dtypes import Array, DType

ALIGNMENT = 64

_MAPPED = 1 << 17
"""Buffers from this size on are mapped, so that their pages come on first touch and go back when they are dropped."""

_HUGE_PAGE = 1 << 21

_STAGGER = 17 * ALIGNMENT
"""Successive mappings start this much further into a 4 KB page, or a store to one would stall loads from the next."""

_starts = itertools.count()


class Buffer:
    """Zero bytes that are aligned and never move. They live as long as any view of `bytes` does.

    Unless the buffer is `scattered`, it is expected to be used from its start on, and gets huge pages.
    """

    def __init__(self, size: int, *, scattered: bool = False) -> None:
        self._mapping: mmap.mmap | None = None
        if size < _MAPPED:
            whole = np.zeros(size + ALIGNMENT, np.uint8)
            self._start = -address_of(whole) % ALIGNMENT
        else:
            self._start = next(_starts) * _STAGGER % 4096
            self._mapping = _map(self._start + size)
            whole = np.frombuffer(self._mapping, np.uint8)
            # The first pages stay small, so that a nearly empty pool takes next to nothing.
            small = len(whole) if scattered else _HUGE_PAGE
            self._advise("MADV_NOHUGEPAGE", 0, small)
            self._advise("MADV_HUGEPAGE", small, len(whole))
        self.bytes: Array = whole[self._start : self._start + size]

    def zero(self, start: int, stop: int, keep: int) -> None:
        """Zero a range. Its first `keep` bytes stay in memory for reuse; the other pages go back to the system."""
        first = -(-(self._start + start + keep) // mmap.PAGESIZE) * mmap.PAGESIZE
        last = (self._start + stop) // mmap.PAGESIZE * mmap.PAGESIZE
        # Only Linux promises that a page given back reads as zeros.
        if sys.platform == "linux" and self._advise("MADV_DONTNEED", first, last):
            self.bytes[last - self._start : stop] = 0
            stop = first - self._start
        self.bytes[start:stop] = 0

    def _advise(self, advice: str, start: int, stop: int) -> bool:
        if self._mapping is not None and start < stop and hasattr(mmap, advice):
            with contextlib.suppress(OSError):
                self._mapping.madvise(getattr(mmap, advice), start, stop - start)
                return True
        return False


def address_of(array: Array) -> int:
    """Where the array's first element lies."""
    return array.ctypes.data


class _Foreign:
    """Shows NumPy memory that `owner` keeps alive."""

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self._owner = owner
        self.__array_interface__ = interface


def array_at(
    address: int, owner: object, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], read_only: bool = False
) -> Array:
    """An array over the CPU's memory at an address, which keeps `owner` alive. Nothing is checked."""
    # The array interface cannot name bfloat16.
    typestr = np.dtype(f"u{dtype.itemsize}").str
    interface = {"version": 3, "data": (address, read_only), "typestr": typestr, "shape": shape, "strides": strides}
    return np.asarray(_Foreign(owner, interface)).view(dtype)


def with_strides(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """A view that starts at the array's first element. Nothing is checked."""
    # `as_strided` goes through that interface too.
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def can_reserve(size: int) -> bool:
    """Whether the process has this much address space left in one piece."""
    if size >= _MAPPED:
        try:
            _map(size).close()
        except MemoryError:
            return False
    return True


@cache
def physical_memory() -> int:
    """The machine's memory in bytes."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value << 10 if known else 1 << 33
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def after_fork(repair: Callable[[], None]) -> None:
    """Have `repair` run in each child that a fork makes."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=repair)


def before_fork(lock: "threading.RLock", *, outermost: bool = False) -> None:
    """Have a fork wait for a lock, so that the child never inherits it, or what it guards, in mid-use.

    The outermost lock is taken first, and its holder may still add others. Of those, the latest is taken first.
    """
    (_outer_locks if outermost else _inner_locks).append(lock)


def _take_locks() -> None:
    _forking.locks = []
    for locks in (_outer_locks, _inner_locks):
        for lock in locks[::-1]:
            lock.acquire()
            _forking.locks.append(lock)


def _release_locks() -> None:
    while getattr(_forking, "locks", None):  # a fork may have begun before this module was loaded
        _forking.locks.pop().release()


_outer_locks: list["threading.RLock"] = []
_inner_locks: list["threading.RLock"] = []
_forking = threading.local()

if sys.platform != "win32":
    os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks)


def _map(size: int) -> mmap.mmap:
    try:
        if sys.platform == "win32":
            return mmap.mmap(-1, size)
        no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot reserve {size:,} bytes; use a smaller field, or a tree with pointers") from None
