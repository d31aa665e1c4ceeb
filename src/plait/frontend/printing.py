"""Strings that are made at run time, and the statements that use them: `print` and `assert`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.frontend import merging
from plait.frontend.conversion import as_num, describe
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.unpacking import values_of
from plait.frontend.values import Closed, Complex, Growing, Host, Instance, Num, OrNone, Suspended, Text, rebuilt
from plait.frontend.views import Stored
from plait.ops import INT64, Vector


def text(compose: Callable[..., str], *parts: Any) -> str | Text:
    """The string `compose(*parts)`, made at once if the parts are constants."""
    loaded = _printable(parts)
    result = Text(compose, loaded)
    numbers, render = deferred(result)
    is_constant = all(number.is_constant for number in numbers)
    try:
        sample = render(*(n.data if is_constant else np.zeros(n.shape, n.dtype)[()] for n in numbers))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Refusal(f"cannot format this: {error}") from None
    return sample if is_constant else result


def _printable(value: Any) -> Any:
    if isinstance(value, Complex):
        return Text(complex if value.real.weak else lambda *parts: value.dtype.type(complex(*parts)), tuple(value))  # type: ignore[arg-type]
    value = values_of(value) if isinstance(value, Growing) and value.length.depends is not None else value
    if isinstance(value, tuple | list):
        return rebuilt(value, [_printable(item) for item in value])
    if isinstance(value, Growing | Instance | OrNone | Suspended):
        raise Refusal(f"cannot print {describe(value)}", "Print its items.")
    return as_num(value) if isinstance(value, Stored) else value


def deferred(string: str | Text) -> tuple[list[Num], Callable[..., str]]:
    """The numbers in a string, and the function that makes it from their run-time values."""
    numbers: list[Num] = []

    def plan(leaf: Any) -> Callable[[Iterator[Vector]], Any]:
        match leaf:
            case Num(element=element, coord=coord):
                numbers.append(leaf)
                return lambda values: _as_python(next(values), element.weak or element.is_python, coord)
            case Text(compose=compose):
                parts = merging.transform(leaf.parts, plan)
                return lambda values: compose(*merging.transform(parts, lambda part: part(values)))
            case Host() | Closed():
                raise Refusal(f"cannot print {describe(leaf)}", "Print its numbers.")
        return lambda values: leaf

    whole = plan(string)
    return numbers, lambda *values: str(whole(iter(values)))


def _as_python(value: Vector, is_plain: bool, coord: type | None) -> Any:
    array = np.asarray(value)
    if coord:
        return coord(array.tolist())
    return array.item() if (is_plain or array.dtype == INT64) and not array.shape else array[()]


def formatted(value: Any, conversion: int, spec: str) -> str:
    """One field of an f-string."""
    if conversion >= 0:
        value = {"s": str, "r": repr, "a": ascii}[chr(conversion)](value)
    elif spec and isinstance(value, np.generic) and value.dtype.kind == "V":
        value = float(value)
    return format(value, spec)


def print_values(*values: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    def line(sep: str | None, end: str | None, items: Sequence[Any]) -> str:
        return (" " if sep is None else sep).join(map(str, items)) + ("\n" if end is None else end)

    numbers, render = deferred(text(line, sep, end, values))
    emitter().emit("print", [number.data for number in numbers], render=render)


def fail_unless(condition: Num, message: Any, kind: type[Exception] = AssertionError) -> None:
    numbers, render = deferred(text(str, message))
    emitter().check(condition.data, lambda *values: kind(render(*values)), *(n.data for n in numbers))
