"""Choose what runs a function. A back end is imported only if it will be used, since it loads LLVM."""

import os
import threading
from collections.abc import Callable, Container, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from plait import ir
from plait.backend import GPU_TARGETS
from plait.ir.operations import Gradient
from plait.storage import Field
from plait.storage.system import before_fork

Runner: TypeAlias = Callable[[Sequence[Field], Sequence[Any]], Sequence[Any]]

VARIABLE = "PLAIT_TARGET"
NATIVE = "native"
INTERPRETER = "interpreter"
CPU = "cpu"

compiling = threading.RLock()
"""Held to compile, and to import what that takes: a child of `fork` could never finish another thread's import."""

before_fork(compiling, outermost=True)


def current() -> str:
    return os.environ.get(VARIABLE) or NATIVE


if current() != INTERPRETER:  # then every call needs LLVM, if only to link, and the first should not wait for it
    import_module("plait.backend.cpu")


def device_of(function: ir.Function) -> str:
    return next((field.type.device for field in function.fields if field.type.device != CPU), CPU)


def runner(function: ir.Function, target: str, written: Container[int]) -> Runner:
    """`written` has the positions of the fields that the function writes."""
    if target == INTERPRETER:
        return partial(ir.interpret, without_gradients(function))
    if (device := device_of(function)) != CPU:
        from plait.runtime.devices import OnGpu

        return OnGpu(function, device, written)
    from plait.backend import cpu

    return cpu.load(function, target)


def without_gradients(function: ir.Function) -> ir.Function:
    """For what takes the front end's IR as it is. Each gradient has become its reverse sweep."""
    if not function.body.find(Gradient):
        return function
    from plait.passes.core.options import Report
    from plait.passes.derivatives import expand_gradients

    return expand_gradients(function, Report(is_read=False))


def machine_code(function: ir.Function, target: str | None) -> Any:
    """The listing for a target, by default the one that would run. The interpreter has none."""
    name, device = current() if target is None else target, device_of(function)
    if name == INTERPRETER:
        return None
    if name in GPU_TARGETS or (target is None and device != CPU):
        from plait.runtime.devices import listing

        return listing(function, target, device)
    from plait.backend import cpu

    return cpu.inspect_function(function, name)


def set_threads(n: int) -> None:
    """Run parallel loops on `n` threads from now on. Any n >= 1 will do, also above the number of cores."""
    _pool().set_threads(n)


def get_threads() -> int:
    """The number of threads that parallel loops run on. It starts as PLAIT_THREADS, or else the number of cores."""
    return int(_pool().get_threads())


@cache
def _pool() -> Any:
    with compiling:
        from plait.backend.cpu import pool
    return pool


class Registers(NamedTuple):
    number: int
    nbytes: int
    """Of each one."""


def registers() -> Registers:
    """The vector registers of the current target, by which a kernel may size its tiles. Only speed may depend on it."""
    if (name := current()) == INTERPRETER:
        return Registers(16, 32)
    from plait.backend.cpu.targets import find_target

    target = find_target(name, to_run=True)
    return Registers(16 if target.is_x86 and not target.has_mask_registers else 32, target.machine.register_bits // 8)
