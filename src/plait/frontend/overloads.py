"""The operators that the class of a named tuple, or of an object that the kernel has made, defines.

Any other tuple is a sequence, or a vector."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from plait.frontend.diagnostics import Refusal
from plait.frontend.values import Instance, Num
from plait.frontend.views import Stored

NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
"""Without their underscores."""

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_FOLDS = {"sum": "add", "prod": "mul"}
_PRINTING = ("repr", "str", "format")
"""Python itself calls these, when the text is made."""

_BASES = (int, float, tuple, list, np.ndarray)
_FAITHFUL = frozenset({"numpy.memmap", "numpy.rec.recarray", "numpy.recarray", "torch.Size"})
"""Their overrides only keep the class of a result."""
_OPERATORS = frozenset(
    {f"__{side}{name}__" for name in (*NAMES.values(), "divmod") for side in ("", "r", "i")}
    | {
        f"__{name}__"
        for name in ["abs", "bool", "contains", "float", "getitem", "index", "int", "iter", "len", "round", "setitem"]
    }
    | {"__array_ufunc__", "__array_function__"}
)

Found = tuple[Any, str, Sequence[Any]]
"""An object, the name of its method, and the other arguments."""


def defines(value: Any, name: str) -> bool:
    if isinstance(value, Instance):
        return any(f"__{name}__" in vars(cls) for cls in value.cls.__mro__[:-1])
    is_named = isinstance(value, tuple) and hasattr(value, "_fields")
    return is_named and any(f"__{name}__" in vars(cls) for cls in type(value).__mro__[:-2])


def find(name: str, operands: Sequence[Any], *, in_place: bool = False) -> Found | None:
    """The method that Python would call for an operator, if a named tuple has it."""
    first, *others = operands
    for own in [f"i{name}"] * in_place + [name]:
        if defines(first, own):
            return first, f"__{own}__", others
    reflected = _MIRRORED.get(name, f"r{name}")
    if len(others) == 1 and defines(others[0], reflected) and _gives_way(first, name, others[0]):
        return others[0], f"__{reflected}__", [first]
    return None


def _gives_way(left: Any, name: str, right: Any) -> bool:
    """Whether Python asks the right operand. NumPy takes any tuple for an array, and tuples compare by themselves."""
    if isinstance(left, tuple) and name in _MIRRORED:
        return type(left) in type(right).__mro__[1:]
    return not isinstance(left, Stored | Num) or (isinstance(left, Num) and left.element.is_python and not left.shape)


def of_function(function: Any, arguments: Sequence[Any]) -> Found | None:
    """The method that a call such as `abs(v)` or `operator.add(v, w)` comes to."""
    if getattr(function, "__module__", None) not in ("builtins", "_operator", "math") or not arguments:
        return None
    name = getattr(function, "__name__", "").rstrip("_")
    if name in _FOLDS:
        for item in _nested(arguments):
            forbid(item, _FOLDS[name], f"r{_FOLDS[name]}")
    return None if name in _PRINTING else find(name, arguments)


def refuse_subclass(object: Any, name: str) -> None:
    """A number, a sequence or an array from outside is taken for its base class, so it must behave as one."""
    classes = type(object).__mro__
    bases = (object.dtype.type,) if isinstance(object, np.generic) else _BASES
    base = next((cls for cls in classes if cls in bases), None)
    is_named_tuple = isinstance(object, tuple) and hasattr(object, "_fields")
    if base is None or is_named_tuple or classes[0].__module__.startswith("plait."):
        return
    for cls in classes[: classes.index(base)]:
        if f"{cls.__module__}.{cls.__name__}" not in _FAITHFUL and (own := sorted(_OPERATORS & vars(cls).keys())):
            error = f"cannot use `{name}` in a kernel: its class {cls.__name__} overrides `{own[0]}` of {base.__name__}"
            plain = "np.asarray" if base is np.ndarray else base.__name__
            raise Refusal(error, f"Pass {plain}({name}) if you mean the operators of {base.__name__}.")


def forbid(value: Any, *names: str) -> None:
    """Where a tuple's own behaviour would be taken, in silence, for that of these methods."""
    for name in names:
        if defines(value, name):
            refuse((value, f"__{name}__", ()))


def refuse(found: Found) -> NoReturn:
    raise Refusal(
        f"a kernel cannot call the `{found[1]}` of {getattr(found[0], 'cls', type(found[0])).__name__} in this way",
        "Write the operator itself on a variable, as in `v = v + w`, or work on the members.",
    )


def _nested(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        yield from _nested(value) if isinstance(value, tuple | list) else ()
