"""The functions of Python, `math`, NumPy and Plait that a kernel may call, each with its translation."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from plait import _language, vector
from plait.algorithms import integers
from plait.frontend import arithmetic, limits, ranges, reductions
from plait.frontend.builtins import (
    atomics,
    creation,
    derivatives,
    elementwise,
    layouts,
    members,
    own,
    python,
    simulation,
    whole,
)
from plait.frontend.builtins.members import member
from plait.frontend.conversion import as_num, constant, constant_dtype, describe, lifted
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.emitter import emitter
from plait.frontend.signatures import Translate
from plait.frontend.values import Num
from plait.layout import Layout, Swizzle

_TABLE: dict[Any, Translate] = {
    **atomics.TABLE,
    **creation.TABLE,
    **derivatives.TABLE,
    **elementwise.TABLE,
    **members.TABLE,
    **python.TABLE,
    **simulation.TABLE,
    **whole.TABLE,
    _language.grid: ranges.make_grid,
    _language.prange: ranges.make_prange,
}

EXTREMES = (
    (min, reductions.least),
    (max, reductions.greatest),
    *((spelling, arithmetic.minimum) for spelling in (np.minimum, vector.minimum)),
    *((spelling, arithmetic.maximum) for spelling in (np.maximum, vector.maximum)),
)
"""The functions by which a parallel loop can reduce."""

_RANDOM = "Use pt.Generator(seed, *counters) or pt.random(seed, *counters), which give the same bits on any threads."
_ADVICE = {
    "numpy.random": _RANDOM,
    "random": _RANDOM,
    "builtins": "Do that outside the kernel, or write it with loops and arithmetic.",
    "plait": "Call it outside the kernel, or write the loop: a parallel loop can reduce with +=, min and max.",
    "": "Call it outside the kernel and pass the result in, or write it with loops and the supported functions.",
}


def find(function: Any) -> tuple[str, Translate]:
    """A library function's name, and what translates a call of it."""
    if not callable(function):
        refuse_call(function)
    name = getattr(function, "__name__", type(function).__name__)
    if function in _TABLE:
        return name, _TABLE[function]
    if translate := own.translation_of(function):
        return name, translate
    if isinstance(function, type) and issubclass(function, np.generic):
        return name, creation.constructor(constant_dtype(function))
    if isinstance(function, Layout):
        return name, functools.partial(layouts.offset, function)
    if isinstance(function, Swizzle):
        return name, functools.partial(layouts.swizzled, function)
    if not _takes_constants(function):
        refuse_call(function)
    return name, functools.partial(_on_constants, function, name)


def _takes_constants(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return (
        function in python.ON_CONSTANTS
        or isinstance(getattr(function, "__self__", function), str | Layout)
        or module.startswith("plait.layout")
        or (module.startswith("ml_dtypes") and function.__name__ == "finfo")  # by name: the package is slow to import
    )


def refuse_call(function: Any) -> NoReturn:
    if not callable(function):
        raise Refusal(f"cannot call {describe(function)}", "Index with square brackets, and multiply with *.")
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
    if isinstance(function, np.vectorize):
        name, module = "vectorize", "numpy"
    if isinstance(owner, np.ufunc):
        name = f"{owner.__name__}.{name}"
    hint = next(hint for prefix, hint in _ADVICE.items() if module.startswith(prefix))
    raise Refusal(f"`{_public_name(module, name)}` is not supported in a kernel", hint)


def _public_name(module: str, name: str) -> str:
    depth = 2 if module.startswith("numpy") else 1
    parts = [part for part in module.split(".")[:depth] if not part.startswith("_") and part != "builtins"]
    return ".".join([{"numpy": "np", "plait": "pt"}.get(part, part) for part in parts] + [name])


def _on_constants(function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if function in python.OF_INTEGERS and any(isinstance(x, Num) and x.depends is None for x in arguments):
        if any(as_num(x).element.is_float or as_num(x).shape for x in arguments):
            raise Refusal(f"{name}() takes integers")
        return emitter().inline(getattr(integers, name), *arguments, **keywords)
    what = f"an argument of {name}()"
    options = {key: constant(value, what) for key, value in keywords.items()}
    values = constant(arguments, what)
    if function in python.BITS:
        limits.check_bits(traced(python.BITS[function], *values))
    return lifted(traced(function, *values, **options))
