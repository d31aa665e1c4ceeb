"""Match the arguments of a call with the parameters of its translation."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait.frontend.diagnostics import Refusal

Translate = Callable[..., Any]

signature: Callable[[Translate], inspect.Signature] = functools.lru_cache(maxsize=1024)(inspect.signature)


def usage(signature: inspect.Signature) -> str:
    """The parameters, without annotations or the front end's own."""
    stars: dict[object, str] = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = [
        stars.get(parameter.kind, "") + name + ("" if parameter.default is parameter.empty else "=...")
        for name, parameter in signature.parameters.items()
        if name not in ("apply", "frame")
    ]
    return f"({', '.join(names)})"


def mismatch(name: str, translate: Translate, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Refusal | None:
    try:
        signature(translate).bind(*arguments, **keywords)
    except TypeError as error:
        return Refusal(f"{name}() in a kernel: {error}", f"It takes {usage(signature(translate))}.")
    return None
