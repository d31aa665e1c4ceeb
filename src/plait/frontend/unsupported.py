"""The Python that is outside the language, and what to write instead of each."""

import ast
from typing import NoReturn

from plait.frontend.diagnostics import Refusal
from plait.frontend.frame import Frame

_OUTER = "Return the value, or store it in an array or a field."
_IMPORT = "Import at the top of the file."
_HANDLE = "Test the condition with `if`, or catch the exception around the call of the kernel."
_MAPPING = "Use a tuple or a vector, or build it outside the kernel."
_GENERATOR = "Write it as a statement of its own, in a function that a kernel loops over."
_AWAIT = "Do that outside the kernel."

_ADVICE: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("`try`", _HANDLE),
    ast.TryStar: ("`try`", _HANDLE),
    ast.Raise: ("`raise` without an exception, or with `from`", 'Write `raise ValueError("text")`.'),
    ast.With: ("`with`", "Put it around the call of the kernel."),
    ast.Delete: ("`del`", "Remove it: a variable costs nothing once it is no longer used."),
    ast.Global: ("`global`", f"A global can be read without it, but not assigned. {_OUTER}"),
    ast.Nonlocal: ("`nonlocal`", f"An outer variable can be read without it, but not assigned. {_OUTER}"),
    ast.Import: ("`import`", _IMPORT),
    ast.ImportFrom: ("`import`", _IMPORT),
    ast.ClassDef: ("`class`", "Define the class outside the kernel."),
    ast.Match: ("`match`", "Write `if` and `elif`."),
    ast.Dict: ("a dictionary", _MAPPING),
    ast.DictComp: ("a dictionary", _MAPPING),
    ast.Set: ("a set", _MAPPING),
    ast.SetComp: ("a set", _MAPPING),
    ast.Yield: ("`yield` here", _GENERATOR),
    ast.YieldFrom: ("`yield` here", _GENERATOR),
    ast.Await: ("`await`", _AWAIT),
    ast.AsyncFunctionDef: ("`async`", _AWAIT),
    ast.FunctionDef: ("a decorator on a nested function", "Define the function outside the kernel."),
}


def refuse(frame: Frame, node: ast.AST) -> NoReturn:
    frame.at(node)
    match node:
        case ast.Constant():
            what, hint = "a bytes literal", "Write a tuple of integers."
        case _:
            what, hint = _ADVICE.get(type(node), ("this syntax", "Do that outside the kernel."))
    raise Refusal(f"{what} is not supported in a kernel", hint)
