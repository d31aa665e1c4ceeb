"""Compiled code from the disk cache, or else compiled and put there."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite
import numpy as np

from plait.backend import cache
from plait.backend.cpu.targets import Target, host
from plait.backend.fingerprint import Fingerprint
from plait.backend.llvm import generator
from plait.ir import Function

T = TypeVar("T")


class Entries:
    """Those of one function for a CPU, and perhaps for a device beside it: the kernel's, and one for each version."""

    def __init__(self, function: Function, target: Target, device: str = "") -> None:
        self._fingerprint = Fingerprint(function) if cache.folder() else None
        self._key = self._fingerprint and _key(self._fingerprint.bytes, target, device)

    def fetch(self, make: Callable[[], T], version: bytes = b"") -> T:
        """What `make()` gives, or has given before."""
        if not (self._key and (key := cache.key(self._key.encode(), version))):
            return make()
        if entry := cache.read(key):
            found: T = self.thaw(entry)
            return found
        made = make()
        if isinstance(frozen := self.freeze(made), bytes):
            cache.write(key, frozen)
        return made

    def freeze(self, value: T) -> T | bytes:
        """The pickle of a value, if it is to be cached."""
        if self._fingerprint and self._key:
            # A pass that words an error with a local function, which has no name to pickle, only costs the entry.
            with contextlib.suppress(pickle.PicklingError, AttributeError, RecursionError):
                return self._fingerprint.dumps(value)
        return value

    def thaw(self, frozen: Any) -> Any:
        return self._fingerprint.loads(frozen) if self._fingerprint and isinstance(frozen, bytes) else frozen


def of_text(text: str) -> bytes:
    """For a module of LLVM text that is to run here."""
    key = _key(text.encode(), host())
    if not (code := key and cache.read(key)):
        code = generator.compile_object(text, host())
        if key:
            cache.write(key, code)
    return code


def _key(source: bytes, target: Target, device: str = "") -> str | None:
    versions = generator.LLVM_VERSION, llvmlite.__version__, np.__version__
    machine = target.triple, target.cpu, sorted(target.features), sorted(target.absent), target.machine
    return cache.key(source, repr((versions, machine, device)).encode())
