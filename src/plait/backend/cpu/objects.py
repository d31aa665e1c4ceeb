"""Compiled code from the disk cache, or else compiled and put there."""

import contextlib
import pickle
from collections.abc import Callable
from typing import TypeVar

import llvmlite
import numpy as np

from plait.backend import cache
from plait.backend.cpu.targets import Target, host
from plait.backend.fingerprint import Fingerprint
from plait.backend.llvm import generator
from plait.ir import Function

T = TypeVar("T")


def cached(function: Function, target: Target, make: Callable[[], T], device: str = "") -> T:
    """`make()`, which compiles a function for a CPU, and perhaps for a device beside it."""
    fingerprint = cache.folder() and Fingerprint(function)
    key = fingerprint and _key(fingerprint.bytes, target, device)
    if fingerprint and key and (entry := cache.read(key)):
        found: T = fingerprint.loads(entry)
        return found
    compiled = make()
    if fingerprint and key:
        # A pass that words an error with a local function, which has no name to pickle, only costs the entry.
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            cache.write(key, fingerprint.dumps(compiled))
    return compiled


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
