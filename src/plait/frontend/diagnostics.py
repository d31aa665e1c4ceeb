"""The ways in which a translation stops early."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from plait.errors import CompileError, CompileValueError
from plait.ir import Site


class Refusal(Exception):
    """The program is outside the language. It becomes a CompileError at the place that was being translated."""

    error: type[CompileError] = CompileError

    def __init__(self, message: str, hint: str = "", site: Site | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.site = site


class CompileAxisError(CompileError, np.exceptions.AxisError):
    """NumPy's error for an axis that an array does not have, where that shows before the kernel runs."""


class ValueRefusal(Refusal):
    error = CompileValueError


class AxisRefusal(Refusal):
    error = CompileAxisError


class NotAVector(Refusal):
    """Something is too large for registers, or is known too late. An array in memory might do."""


class Restart(Exception):
    """Translation must begin again with these facts pinned, such as an argument that turned out to be a shape."""

    def __init__(self, pins: Iterable[Hashable]) -> None:
        super().__init__()
        self.pins = frozenset(pins)


class DeadEnd(Exception):
    """Python raises here whenever it gets here, and there is no value to go on with. The path ends in that error."""

    def __init__(self, error: Callable[[], Exception], site: Site | None) -> None:
        super().__init__()
        self.error, self.site = error, site


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def traced(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call plain Python, such as a function over the primitives or NumPy's on constants. Its errors become refusals."""
    try:
        return function(*arguments, **keywords)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise refusal_for(type(error))(str(error)) from None


def refusal_for(kind: type[BaseException]) -> type[Refusal]:
    """The one whose error is also of this kind, if there is one."""
    return AxisRefusal if issubclass(kind, np.exceptions.AxisError) else ValueRefusal if kind is ValueError else Refusal
