"""Run plain Python during translation, and turn its complaints into refusals."""

from collections.abc import Callable
from typing import Any

from plait.frontend.diagnostics import Refusal


def traced(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a function that is written over the primitives, or one of NumPy's on constants."""
    try:
        return function(*arguments, **keywords)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise Refusal(str(error)) from None
