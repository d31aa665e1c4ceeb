"""Object files from the disk cache, or else compiled and put there."""

import contextlib
import pickle

import llvmlite
import numpy as np

from plait.backend import cache
from plait.backend.cpu import jit
from plait.backend.cpu.calls import Compiled
from plait.backend.cpu.targets import Target, host
from plait.backend.fingerprint import Fingerprint
from plait.ir import Function


def of_function(function: Function, target: Target) -> Compiled:
    fingerprint = cache.folder() and Fingerprint(function)
    key = fingerprint and _key(fingerprint.bytes, target)
    if fingerprint and key and (entry := cache.read(key)):
        found: Compiled = fingerprint.loads(entry)
        return found
    from plait.backend.cpu.compiler import compile_anew

    compiled = compile_anew(function, target)
    if fingerprint and key:
        # A pass that words an error with a local function, which has no name to pickle, only costs the entry.
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            cache.write(key, fingerprint.dumps(compiled))
    return compiled


def of_text(text: str) -> bytes:
    """For a module of LLVM text that is to run here."""
    key = _key(text.encode(), host())
    if not (code := key and cache.read(key)):
        code = jit.compile_object(text, host())
        if key:
            cache.write(key, code)
    return code


def _key(source: bytes, target: Target) -> str | None:
    versions = jit.LLVM_VERSION, llvmlite.__version__, np.__version__
    machine = target.triple, target.cpu, sorted(target.features), sorted(target.absent), target.machine
    return cache.key(source, repr((versions, machine)).encode())
