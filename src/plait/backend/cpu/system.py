"""What the back end asks of the operating system and the C library."""

import contextlib
import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any


def core_count() -> int:
    """The cores that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def last_cache_bytes() -> int:
    """The size of the largest cache, or a large guess."""
    sizes = []
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes, default=64 << 20)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def yield_function() -> int:
    """The address of the function that gives up the rest of a time slice."""
    if sys.platform == "win32":
        return address_of(ctypes.windll.kernel32.SwitchToThread)
    return address_of(ctypes.CDLL(None).sched_yield)


@cache
def library_functions() -> dict[str, int]:
    """What LLVM may call in place of an instruction. All are exact, so they give the same bits on every system."""
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    rounding = [name + suffix for name in ("fma", "floor", "ceil", "trunc", "roundeven") for suffix in ("", "f")]
    names = ("memcpy", "memmove", "memset", *rounding)
    return {name: address_of(getattr(library, name)) for name in names if hasattr(library, name)}
