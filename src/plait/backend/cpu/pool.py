"""The thread pool and the other services of `runtime.ll`, `calls.ll` and `heap.ll`: loading, and starting workers."""

import contextlib
import ctypes
import operator
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from plait.backend.cpu import jit, objects, system
from plait.backend.cpu.calls import Call
from plait.backend.cpu.targets import host
from plait.storage.system import address_limit, after_fork, before_fork, can_reserve, physical_memory

SERVICES = (
    "plait_launch",
    "plait_share",
    "plait_flush_subnormals",
    "plait_invoke",
    "plait_fail",
    "plait_print",
    "plait_poll",
    "plait_grow",
    "plait_allocate",
    "plait_release",
    "plait_heap_acquire",
    "plait_heap_was_blank",
    "plait_heap_retain",
    "plait_heap_release",
    "plait_spin",
    "plait_lock",
)
"""What other compiled code may call."""

GRAIN = 16384
"""The least work, in operations, that is worth a task: a few microseconds."""

_MOST_THREADS = 1024
"""More can be asked for, but are not started."""

_ROOM_FOR_A_WORKER = 128 << 20
"""With less memory left than this, the program needs it more than another thread's stack does."""

_ARENA_SHARE = 16
"""Blocks that wait to be used again take at most this part of the machine's memory."""

_X86 = """
declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}
define internal i64 @get_mode() {
  %word = alloca i64
  store i64 0, ptr %word
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %mode = load i64, ptr %word
  ret i64 %mode
}
define internal void @set_mode(i64 %mode) {
  %word = alloca i64
  store i64 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
"""

_ARM = """
declare void @llvm.aarch64.hint(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal void @relax() {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}
define internal i64 @get_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""


class _Settings(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        ("grain", ctypes.c_int64),
        ("next", ctypes.c_void_p),
        ("never", ctypes.c_void_p),
        ("arena", ctypes.c_int64),
    )


class _Worker(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("lock", ctypes.c_void_p),
        ("sleeps", ctypes.c_int64),
        ("number", ctypes.c_int64),
    )


def runtime_text(*, is_x86: bool) -> str:
    positions = {f"call_{word.name}".lower(): word.value for word in Call}
    # The low bits of x86's mode only record which exceptions have happened.
    default, flushing, controls = (0x1F80, 0x9FC0, ~0x3F) if is_x86 else (0, 1 << 24, -1)
    modes = {"default_mode": default, "flushing_mode": flushing, "mode_controls": controls}
    text = "".join(jit.read_text(name, positions | modes) for name in ("runtime.ll", "calls.ll", "heap.ll"))
    return text + (_X86 if is_x86 else _ARM)


@cache
def _runtime() -> tuple[str, bytes]:
    text = runtime_text(is_x86=host().is_x86)
    return text, objects.of_text(text)


def python_function(name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def keep_forever(owner: object) -> None:
    """Beyond the end of the interpreter, when other threads may still be running its code."""
    python_function("Py_IncRef", None, ctypes.py_object)(owner)


def _held_lock() -> int:
    lock: int = python_function("PyThread_allocate_lock", ctypes.c_void_p)()
    if not lock:
        raise MemoryError("cannot allocate a lock for the thread pool")
    python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


class Pool:
    """There is one, and it is never freed: its workers run its code until the process ends."""

    def __init__(self) -> None:
        text, code = _runtime()
        imports = system.python_functions(text) | system.thread_functions() | system.memory_functions()
        own = ("plait_settings", "plait_main_thread", "plait_worker", "plait_forget_job", "plait_enter")
        self._library = jit.load(code, imports, SERVICES + own)
        keep_forever(self)

        self.services = {name: self._library[name] for name in SERVICES}
        self.enter = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(self._library["plait_enter"])
        """Calls `kernel(call)` with the GIL released, and gives 1 if a check failed."""
        self.release = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(self._library["plait_release"])
        self.release_block = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(
            self._library["plait_heap_release"]
        )
        """Gives up a reference to a block of the heap. Outside a call, its first argument is None."""
        self.settings = _Settings.from_address(self._library["plait_settings"])
        self.settings.grain, self.settings.never = GRAIN, _held_lock()
        self.settings.arena = physical_memory() // _ARENA_SHARE
        self.is_ready = ctypes.c_int64(False)
        """Whether workers have been started since the last fork and `set_threads`. The launcher reads this too."""
        self._main_thread = ctypes.c_uint32.from_address(self._library["plait_main_thread"])
        self._main_thread.value = threading.main_thread().ident or 0
        self._workers: list[_Worker] = []
        after_fork(self._forget_workers)

    def resize(self, threads: int) -> None:
        start = python_function("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        while len(self._workers) + 1 < min(threads, _MOST_THREADS) and can_reserve(_ROOM_FOR_A_WORKER):
            worker = _Worker(None, _held_lock(), 0, len(self._workers) + 1)
            if start(self._library["plait_worker"], ctypes.addressof(worker)) == -1:
                break  # the system has no more, and results do not depend on the count
            (self._workers[-1] if self._workers else self.settings).next = ctypes.addressof(worker)
            self._workers.append(worker)
        self.settings.threads = min(threads, len(self._workers) + 1)
        self.is_ready.value = True

    def _forget_workers(self) -> None:
        ctypes.CFUNCTYPE(None)(self._library["plait_forget_job"])()
        self.settings.next, self.settings.never = None, _held_lock()
        self._workers, self.is_ready.value, self._main_thread.value = [], False, threading.get_ident()


_lock = threading.RLock()
_pool: Pool | None = None
_threads: int | None = None

before_fork(_lock)


def ready_pool() -> Pool:
    """The pool, with as many workers as are wanted."""
    global _pool
    if _pool is None or not _pool.is_ready:
        with _lock:
            threads = get_threads()
            _pool = _pool or Pool()
            _pool.resize(threads)
    return _pool


def prepare_pool() -> None:
    """Have the pool compiled on another thread. LLVM does that without the GIL, so the passes can run meanwhile."""

    def prepare() -> None:
        with _lock, contextlib.suppress(Exception):  # `ready_pool` tries again, and its caller gets the error
            _runtime()

    # Near an address limit, a thread can die before it has started, and `start` then waits for ever.
    if _pool is None and address_limit() is None:
        with contextlib.suppress(RuntimeError):  # the system has no more threads, or Python is ending
            threading.Thread(target=prepare, name="plait-prepare").start()


def set_threads(n: int) -> None:
    """Run parallel loops on `n` threads, the calling one included."""
    global _threads
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(n).__name__}")
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    with _lock:
        _threads = operator.index(n)
        if _pool:
            _pool.is_ready.value = False


def get_threads() -> int:
    """The number of threads that run parallel loops: PLAIT_THREADS or the cores, until `set_threads` is called."""
    global _threads
    if _threads is None:
        text = os.environ.get("PLAIT_THREADS", "").strip()
        if text and not (text.isdecimal() and int(text) >= 1):
            raise ValueError(f"PLAIT_THREADS is {text!r}; set it to a whole number from 1 up, or unset it")
        _threads = int(text) if text else system.core_count()
    return _threads


def set_grain(work: int) -> None:
    """For tests: with a grain of 1, even the smallest loops are cut into tasks."""
    ready_pool().settings.grain = work
