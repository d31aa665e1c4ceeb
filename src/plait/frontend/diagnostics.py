"""The two ways in which a translation stops early."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from plait.ir import Site


class Refusal(Exception):
    """The program is outside the language. It becomes a CompileError at the place that was being translated."""

    def __init__(self, message: str, hint: str = "", site: Site | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.site = site


class Restart(Exception):
    """Translation must begin again with these facts pinned, such as an argument that turned out to be a shape."""

    def __init__(self, pins: Iterable[Hashable]) -> None:
        super().__init__()
        self.pins = frozenset(pins)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def traced(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call plain Python, such as a function over the primitives or NumPy's on constants. Its errors become refusals."""
    try:
        return function(*arguments, **keywords)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise Refusal(str(error)) from None
