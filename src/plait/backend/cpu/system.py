"""What the back end asks of the operating system and the C library."""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

_DO_NOTHING = ctypes.pythonapi.Py_IsInitialized


def core_count() -> int:
    """The cores that this process may use, by its affinity and its control groups' quotas."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def quotas(membership: Path, mount: Path) -> Iterator[int]:
    """The cores, rounded up, that each of our control groups and each group above it allows.

    A container sees its own group at the mount point, whatever `membership` calls it, so that is always among them.
    """
    try:
        lines = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except (OSError, ValueError):
        return
    for _, controllers, name in (line for line in lines if len(line) == 3):
        if not controllers:
            top, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no such group, or the word "max"
                quota, period = map(int, " ".join((top / folder / file).read_text() for file in files).split())
                if quota > 0 and period > 0:
                    yield -(-quota // period)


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


def python_functions(text: str) -> dict[str, int]:
    """The addresses of the functions of CPython that some LLVM text declares."""
    names = re.findall(r"^declare \w+ @(Py\w+)", text, re.MULTILINE)
    return {name: address_of(getattr(ctypes.pythonapi, name)) for name in names}


def thread_functions() -> dict[str, int]:
    """The addresses of the functions that give up the rest of a time slice, and that read the clock."""
    if sys.platform == "win32":
        yielder, clock = ctypes.windll.kernel32.SwitchToThread, ctypes.CDLL("ucrtbase")["_timespec64_get"]
    else:
        yielder, clock = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
    return {"yield_thread": address_of(yielder), "timespec_get": address_of(clock)}


def memory_functions() -> dict[str, int]:
    """The address of `madvise`, by which Linux gives huge pages. Other systems get a function that does nothing."""
    return {"advise_memory": address_of(ctypes.CDLL(None).madvise if sys.platform == "linux" else _DO_NOTHING)}


@cache
def library_functions() -> dict[str, int]:
    """What LLVM may call in place of an instruction. All are exact, so they give the same bits on every system."""
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    rounding = [name + suffix for name in ("fma", "floor", "ceil", "trunc", "roundeven") for suffix in ("", "f")]
    names = ("memcpy", "memmove", "memset", *rounding)
    functions = {name: address_of(getattr(library, name)) for name in names if hasattr(library, name)}
    if sys.platform == "win32":
        # A stack there grows a page at a time, so a function with a larger frame first has this touch each page.
        functions["__chkstk"] = address_of(ctypes.windll.ntdll["__chkstk"])
    return functions
