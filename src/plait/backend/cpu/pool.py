"""The thread pool and the rest of `runtime.ll`: loading it, and starting its workers."""

import ctypes
import operator
import os
import threading
from collections.abc import Callable
from importlib.resources import files
from string import Template

from plait.backend.cpu import jit, system
from plait.backend.cpu.calls import Call
from plait.backend.cpu.targets import host
from plait.storage.fieldtype import Header
from plait.storage.system import after_fork, before_fork

SERVICES = (
    "plait_launch",
    "plait_share",
    "plait_fail",
    "plait_print",
    "plait_allocate",
    "plait_release",
    "plait_activate",
)
"""What a kernel may call."""

GRAIN = 16384
"""The least work, in operations, that is worth a task: a few microseconds."""

_MOST_THREADS = 1024
"""More can be asked for, but are not started."""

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
    )


class _Worker(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("lock", ctypes.c_void_p),
        ("sleeps", ctypes.c_int64),
        ("number", ctypes.c_int64),
    )


def runtime_text(*, is_x86: bool) -> str:
    positions = {f"{enum.__name__}_{word.name}".lower(): word.value for enum in (Call, Header) for word in enum}
    text = Template(files(__package__).joinpath("runtime.ll").read_text("utf-8"))
    return text.safe_substitute(positions, default_mode=0x1F80 if is_x86 else 0) + (_X86 if is_x86 else _ARM)


def _python(name: str, result: type | None, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _held_lock() -> int:
    lock = _python("PyThread_allocate_lock", ctypes.c_void_p)()
    if not lock:
        raise MemoryError("cannot allocate a lock for the thread pool")
    _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


class Pool:
    """There is one, and it is never freed: its workers run its code until the process ends."""

    def __init__(self) -> None:
        needed = ("PyThread_acquire_lock_timed", "PyThread_release_lock", "PyMem_RawMalloc", "PyMem_RawFree")
        imports = {name: system.address_of(getattr(ctypes.pythonapi, name)) for name in needed}
        imports["yield_thread"] = system.yield_function()
        own = ("plait_settings", "plait_worker", "plait_forget_job", "plait_enter")
        code = jit.compile_object(runtime_text(is_x86=host().is_x86), host())
        self._library = jit.load(code, imports, SERVICES + own)
        _python("Py_IncRef", None, ctypes.py_object)(self)

        self.services = {name: self._library[name] for name in SERVICES}
        self.enter = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(self._library["plait_enter"])
        """Calls `kernel(call)` with the GIL released."""
        self.settings = _Settings.from_address(self._library["plait_settings"])
        self.settings.grain, self.settings.never = GRAIN, _held_lock()
        self.threads = 0
        """How many were asked for when workers were last started."""
        self._workers: list[_Worker] = []
        after_fork(self._forget_workers)

    def resize(self, threads: int) -> None:
        start = _python("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        while len(self._workers) + 1 < min(threads, _MOST_THREADS):
            worker = _Worker(None, _held_lock(), 0, len(self._workers) + 1)
            if start(self._library["plait_worker"], ctypes.addressof(worker)) == -1:
                break  # the system has no more, and results do not depend on the count
            (self._workers[-1] if self._workers else self.settings).next = ctypes.addressof(worker)
            self._workers.append(worker)
        self.settings.threads = min(threads, len(self._workers) + 1)
        self.threads = threads

    def _forget_workers(self) -> None:
        ctypes.CFUNCTYPE(None)(self._library["plait_forget_job"])()
        self.settings.next, self.settings.never = None, _held_lock()
        self._workers, self.threads = [], 0


_lock = threading.RLock()
_pool: Pool | None = None
_threads: int | None = None

before_fork(_lock)


def ready_pool() -> Pool:
    """The pool, with as many workers as are wanted."""
    global _pool
    if _pool is None or _pool.threads != _threads:
        with _lock:
            threads = get_threads()
            _pool = _pool or Pool()
            _pool.resize(threads)
    return _pool


def set_threads(n: int) -> None:
    """Run parallel loops on `n` threads, the calling one included."""
    global _threads
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(n).__name__}")
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _threads = operator.index(n)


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
