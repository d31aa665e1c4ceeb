"""Link a kernel's code, and compile each of its versions when the running code first invokes it.

The thread that gets there calls back into Python and then goes on, so nothing runs twice. It may be a worker, while
the kernel's caller holds the locks of trees or the runtime's lock for compiling. So only the `lock` here is taken.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from plait._clock import COMPILING
from plait.backend.cpu import jit
from plait.backend.cpu.calls import ENTRY, FIRST_SITE, SLOTS, Compiled, Message
from plait.backend.cpu.pool import ready_pool
from plait.storage.system import before_fork, room_to_compile

lock = threading.RLock()
"""Held while passes run. A fork waits for it before it takes those of the pool and of LLVM, as its holder does."""

before_fork(lock)

Compiler = Callable[[Any], Compiled]
"""Compiles one of `Compiled.versions`."""


class _Slot(ctypes.Structure):
    """As `%Slot` in `calls.ll`."""

    _fields_ = (("entry", ctypes.c_void_p), ("compile", ctypes.c_void_p))


class Code:
    """One object file in this process. It is unloaded when this is dropped, and so are its versions."""

    def __init__(self, compiled: Compiled, messages: list[Message], compiler: Compiler | None) -> None:
        """`messages` are those of the whole kernel, to which this adds its own."""
        self._library = jit.load(compiled.code, ready_pool().services, [ENTRY, FIRST_SITE, SLOTS])
        self.entry = self._library[ENTRY]
        ctypes.c_int64.from_address(self._library[FIRST_SITE]).value = len(messages)
        messages += compiled.messages
        self._stubs = [_Stub(version, messages, compiler) for version in compiled.versions] if compiler else []
        slots = (_Slot * len(self._stubs)).from_address(self._library[SLOTS])
        for slot, stub in zip(slots, self._stubs, strict=True):
            slot.compile = id(stub)


class _Stub:
    """What the running code calls for the address of a version."""

    def __init__(self, version: Any, messages: list[Message], compiler: Compiler) -> None:
        self._version, self._messages, self._compiler = version, messages, compiler
        self._code: Code | None = None

    def __call__(self) -> int:
        with lock, room_to_compile(), COMPILING.running():
            if self._code is None:
                self._code = Code(self._compiler(self._version), self._messages, self._compiler)
                self._version = None
            return self._code.entry
