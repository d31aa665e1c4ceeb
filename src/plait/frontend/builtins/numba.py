"""What Numba code names from Numba. It is recognised by module and name, so that Plait need not import Numba."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

from plait.frontend import arrays, growing, lists, ranges, ufuncs
from plait.frontend.builtins import creation
from plait.frontend.conversion import constant_dtype
from plait.frontend.diagnostics import traced
from plait.frontend.emitter import emitter
from plait.frontend.frame import Frame
from plait.frontend.promotion import Element
from plait.frontend.values import Builtin, Host, Num


def translation_of(function: Host) -> Builtin | None:
    named = function.object if hasattr(function.object, "__code__") or isinstance(function.object, type) else None
    owner = named or type(function.object)
    if str(owner.__module__).startswith("numba.") and (translate := _BY_NAME.get(owner.__qualname__)):
        return Builtin(owner.__name__, partial(translate, function))
    return None


def _typed_list(method: Host, cls: Any, item_type: Any, allocated: Any = None) -> Any:
    """One of numbers converts what it is given."""
    if isinstance(item_type, Host):
        return []
    return growing.of_type(Element(constant_dtype(item_type)), emitter().site)


def _thread_count(function: Host, *, frame: Frame) -> Any:
    return frame.context.inputs.read(function.object(), function.path.through(call), "the number of threads")


def _vectorised(ufunc: Host, *operands: Any, apply: Callable[..., Any], frame: Frame) -> Any:
    """With signatures, it converts to the first that fits, as a ufunc does."""
    inputs = frame.context.inputs
    function = inputs.attribute(inputs.attribute(ufunc, "_dispatcher", "ufunc"), "py_func", "ufunc")
    if not ufunc.object._frozen:
        return ufuncs.each(lambda *numbers: creation.array(apply(function, *map(creation.array, numbers))), *operands)
    *given, result = traced(ufunc.object.ufunc.resolve_dtypes, (*map(_dtype_or_class, operands), None))
    return ufuncs.each(lambda *xs: creation.array(apply(function, *map(creation.array, xs, given)), result), *operands)


def _dtype_or_class(operand: Any) -> Any:
    if isinstance(operand, Num) and operand.weak and not (operand.shape or operand.element.is_bool):
        return float if operand.element.is_float else int
    return arrays.result_dtype(growing.as_view(operand))


_BY_NAME: dict[str, Callable[..., Any]] = {
    "prange": lambda cls, *bounds: replace(traced(ranges.make_prange, *bounds), is_numbas=True),
    "List": lambda cls, iterable=(), *, frame: lists.listed(iterable, frame=frame),
    "List.empty_list": _typed_list,
    "get_num_threads": _thread_count,
    "DUFunc": _vectorised,
}
