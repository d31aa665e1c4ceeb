"""The functions of Python, `math`, NumPy and Plait that a kernel may call, each with its translation."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait import vector
from plait.frontend import arithmetic, language, ranges
from plait.frontend.conversion import constant, constant_dtype, describe, lifted
from plait.frontend.diagnostics import Refusal
from plait.frontend.natives import traced
from plait.frontend.spellings import atomics, creation, elementwise, library, python, reshaping, totals
from plait.frontend.spellings.members import size, vector_attribute
from plait.layout import Layout, Swizzle

Translate = Callable[..., Any]

_TABLE: dict[Any, Translate] = {
    **atomics.TABLE,
    **creation.TABLE,
    **elementwise.TABLE,
    **library.TABLE,
    **python.TABLE,
    **reshaping.TABLE,
    **totals.TABLE,
    language.grid: ranges.make_grid,
}

EXTREMES = (
    *((spelling, arithmetic.minimum) for spelling in (min, np.minimum, vector.minimum)),
    *((spelling, arithmetic.maximum) for spelling in (max, np.maximum, vector.maximum)),
)
"""The functions by which a parallel loop can reduce."""

_ADVICE = {
    "numpy.random": "Use pt.random(seed, *counters), which gives the same bits on any number of threads.",
    "random": "Use pt.random(seed, *counters), which gives the same bits on any number of threads.",
    "builtins": "Do that outside the kernel, or write it with loops and arithmetic.",
}


def find(function: Any) -> tuple[str, Translate]:
    """A library function's name, and what translates a call of it."""
    if not callable(function):
        raise Refusal(f"cannot call {describe(function)}", "Index with square brackets, and multiply with *.")
    name = getattr(function, "__name__", type(function).__name__)
    if function in _TABLE:
        return name, _TABLE[function]
    if isinstance(function, type) and issubclass(function, np.generic):
        return name, creation.constructor(constant_dtype(function))
    owner = getattr(function, "__self__", function)
    module = getattr(function, "__module__", None) or type(owner).__module__
    if (
        function in python.ON_CONSTANTS
        or (module.startswith("ml_dtypes") and name == "finfo")  # by name, as the package is slow to import
        or isinstance(owner, str | Layout | Swizzle)
        or module.startswith("plait.layout")
    ):
        return name, functools.partial(_on_constants, function, name)
    if isinstance(function, np.ufunc | types.BuiltinMethodType) and isinstance(owner, np.ufunc):
        module, name = "numpy", name if owner is function else f"{owner.__name__}.{name}"
    hint = next((hint for prefix, hint in _ADVICE.items() if module.startswith(prefix)), None)
    raise Refusal(
        f"`{_public_name(module, name)}` is not supported in a kernel",
        hint
        or "Call it outside the kernel and pass the result in, or write it with loops and the supported functions.",
    )


def _public_name(module: str, name: str) -> str:
    parts = [part for part in module.split(".")[:2] if not part.startswith("_") and part != "builtins"]
    return ".".join(["np" if part == "numpy" else part for part in parts] + [name])


def _on_constants(function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    what = f"an argument of {name}()"
    options = {key: constant(value, what) for key, value in keywords.items()}
    return lifted(traced(function, *constant(arguments, what), **options))


signature: Callable[[Translate], inspect.Signature] = functools.lru_cache(maxsize=1024)(inspect.signature)


def usage(signature: inspect.Signature) -> str:
    """The parameters, without annotations or the front end's own."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = [
        stars.get(parameter.kind, "") + name + ("" if parameter.default is parameter.empty else "=...")
        for name, parameter in signature.parameters.items()
        if name != "apply"
    ]
    return f"({', '.join(names)})"
