"""Run an operation, and collect the steps that it tells, to print them or to draw them."""

from collections.abc import Callable
from inspect import ismethod
from typing import Any

from plait.errors import LayoutError
from plait.layout._algebra.shapes import offset_at, swizzled_offset
from plait.layout._errors import ArgumentError, TextError
from plait.layout._explanation import Explanation
from plait.layout._layout import Layout
from plait.layout._pictures.draw import Drawing, picture
from plait.layout._swizzle import Swizzle
from plait.layout._text.evaluate import evaluate
from plait.layout._trace import Call, Trace, counted, recording, sample
from plait.layout._tuples import IntTupleLike, described, text


def explain(subject: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """How an expression, or a function of this package on `args`, comes to its result or its refusal.

    Text that cannot be read and arguments of the wrong kind raise a LayoutError, as they do without `explain`.
    """
    if not callable(subject) and (not isinstance(subject, str) or args or kwargs):
        raise ArgumentError(f"explain takes text alone, or a function and its arguments, not {described(subject)}")
    trace = Trace()
    try:
        with recording(trace):
            result = _run(subject, args, kwargs, trace)
    except (TextError, ArgumentError):
        raise
    except (LayoutError, IndexError) as refusal:
        return Explanation(None, (*trace.steps, f"Refused: {refusal}"), _refusal=str(refusal))
    if not trace.steps and isinstance(result, Layout):
        _describe(result, trace)
    if not trace.steps and isinstance(result, Swizzle):
        trace.say(f"{result._meaning}.")
    call = trace.calls[-1] if trace.calls and trace.calls[-1].result is result else None
    shown = text(result)
    return Explanation(result, (*trace.steps, f"Result:\n{shown}" if "\n" in shown else f"Result: {shown}"), call)


def draw(subject: Any, *, tv: "IntTupleLike | None" = None, itemsize: int | None = None) -> Drawing:
    """A picture of a layout, an atom, a tiled MMA or copy or its cost, or of an operation, given as text or explained.

    Mode 0 runs down and the others across. With `tv=(m, n)` the layout leads from (thread, value) to a column-major
    index in an m x n tile, and the tile is drawn. With `itemsize` it is an access, and its banks are drawn.
    """
    return picture(explain(subject) if isinstance(subject, str) else subject, tv=tv, itemsize=itemsize)


def _run(subject: str | Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], trace: Trace) -> Any:
    if isinstance(subject, str):
        return evaluate(subject)
    if isinstance(subject, Layout):
        return offset_at(subject, *args, **kwargs) if args or kwargs else subject
    if isinstance(subject, Swizzle):
        return swizzled_offset(subject, *args, **kwargs) if args or kwargs else subject
    result = subject(*args, **kwargs)
    owner = [subject.__self__] if ismethod(subject) else []
    trace.calls.append(Call(getattr(subject, "__name__", ""), (*owner, *args), result, kwargs))
    return result


def _describe(layout: Layout, trace: Trace) -> None:
    """Say what a layout that nothing was done to means."""
    trace.say(f"{layout} has {counted(layout.size, 'element')} in {counted(layout.rank, 'mode')}.")
    if not layout.size:
        return
    noun = "coordinate" if layout._gives_coordinates else "offset"
    for k, mode in enumerate(layout._plain):
        trace.say(f"Along mode {k}, {mode}, the {noun} moves by {sample(mode, mode.size)}.")
    if layout._is_numeric or not layout.swizzle:
        trace.say(f"With the leftmost mode fastest, the {noun}s are {sample(layout, layout.size)}.")
