"""Memory from the operating system. Only this file and `reservations.py` call the system."""

import contextlib
import ctypes
import gc
import itertools
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plait.storage.dtypes import Array, DType

if sys.platform == "linux":
    import resource

ALIGNMENT = 64

MAPPED = 1 << 17
"""Buffers from this size on are mapped, so that their pages come on first touch and go back when they are dropped."""

HUGE_PAGE = 1 << 21

_STAGGER = 17 * ALIGNMENT

_ROOM_TO_COMPILE = 16 << 20

_starts = itertools.count()


class Buffer:
    """Zero bytes that are aligned and never move. They live as long as any view of `bytes` does."""

    def __init__(self, size: int) -> None:
        if size < MAPPED:
            whole = np.zeros(size + ALIGNMENT, np.uint8)
            start = -address_of(whole) % ALIGNMENT
        else:
            start = stagger()
            mapping = new_mapping(start + size)
            whole = np.frombuffer(mapping, np.uint8)
            # The first pages stay small, so that a buffer of which little is used takes next to nothing.
            advise(mapping, "MADV_NOHUGEPAGE", 0)
            advise(mapping, "MADV_HUGEPAGE", HUGE_PAGE)
        self.bytes: Array = whole[start : start + size]


def new_mapping(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size) if sys.platform == "win32" else mmap.mmap(-1, size, flags=private_flags())
    except (OSError, OverflowError):
        raise MemoryError(f"cannot reserve {size:,} bytes; use a smaller field, or a tree with pointers") from None


def private_flags() -> int:
    """Those of a mapping of zeros, which the system does not count until it is touched."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
    return mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve


def stagger() -> int:
    """Where to start in a new mapping. With the same start in each, a store to one would stall loads from the next."""
    return next(_starts) * _STAGGER % 4096


def advise(mapping: mmap.mmap, advice: str, start: int) -> None:
    """Advise the system on a mapping from `start` on, if it knows that advice."""
    if start < len(mapping) and hasattr(mmap, advice):
        with contextlib.suppress(OSError):
            mapping.madvise(getattr(mmap, advice), start)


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
    """Whether the process can map this much more, in one piece."""
    try:
        new_mapping(size).close()
    except MemoryError:
        return False
    return True


@contextlib.contextmanager
def room_to_compile(size: int = 0) -> Iterator[None]:
    """Raise MemoryError unless a step of compiling, which takes about `size` bytes, has room to spare.

    Running out on the way is no alternative: LLVM then aborts the process, and an import fails with some other error.
    The garbage collector is held off meanwhile, since each full collection would walk the user's whole heap.
    """
    limit = address_limit()
    advice = f", or raise the process's limit of {limit >> 20:,} MB (ulimit -v or -d)" if limit else ""
    message = f"too little memory is left to compile a kernel; free some{advice}"
    if not can_reserve(size + _ROOM_TO_COMPILE):
        raise MemoryError(message)
    collects = gc.isenabled()
    try:
        if collects:  # if not, another thread may be about to enable it
            gc.disable()
        yield
    except MemoryError as error:
        error.args = error.args or (message,)
        raise
    finally:
        if collects:
            gc.enable()


def address_limit() -> int | None:
    """The bytes that Linux lets this process map, if `ulimit -v` or `ulimit -d` has set a limit."""
    if sys.platform != "linux":
        return None
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


@cache
def physical_memory() -> int:
    """The machine's memory in bytes."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value << 10 if known else 1 << 33
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def uninterrupted(action: Callable[[], None]) -> None:
    """Finish `action` before Ctrl-C, or another signal's exception, is raised. It must be safe to start it again."""
    try:
        action()
    except KeyboardInterrupt:
        uninterrupted(action)
        raise
    except BaseException:
        action()  # only once more, since the action itself may have raised this
        raise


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
