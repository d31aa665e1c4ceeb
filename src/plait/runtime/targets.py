"""Choose what runs a function. The back end is imported only when it is used, since it loads LLVM."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from plait import ir
from plait.storage import Field

Runner: TypeAlias = Callable[[Sequence[Field], Sequence[Any]], Sequence[Any]]

VARIABLE = "PLAIT_TARGET"
NATIVE = "native"
INTERPRETER = "interpreter"


def current() -> str:
    return os.environ.get(VARIABLE) or NATIVE


def runner(function: ir.Function, target: str) -> Runner:
    if target == INTERPRETER:
        return partial(ir.interpret, function)
    from plait.backend import cpu

    return cpu.load(function, target)


def machine_code(function: ir.Function, target: str) -> Any:
    from plait.backend import cpu

    return cpu.inspect_function(function, target)


def set_threads(n: int) -> None:
    """Run parallel loops on `n` threads from now on. Any n >= 1 will do, also above the number of cores."""
    from plait.backend import cpu

    cpu.set_threads(n)


def get_threads() -> int:
    """The number of threads that parallel loops run on. It starts as PLAIT_THREADS, or else the number of cores."""
    from plait.backend import cpu

    return cpu.get_threads()
