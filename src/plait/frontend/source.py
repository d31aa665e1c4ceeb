"""Keep the text that a Python function was compiled from, and point into it."""

import ast
import functools
import inspect
import linecache
import types
import warnings
import weakref
from collections.abc import Hashable
from typing import Any

from plait._clock import IMPORTED_AT
from plait._lightclass import lightclass
from plait.ir import Site

_CLOCK_SLACK = 0.05
"""Files are stamped by a coarser clock."""


@lightclass
class Source:
    """The text of a file or a notebook cell, as it was at one time."""

    file: str
    lines: tuple[str, ...]
    is_stale: bool = False
    """Whether the file was edited before its text could be kept."""

    def site(self, node: ast.AST, function: str, caller: Site | None) -> Site:
        """A node that spans several lines is marked to the end of its first."""
        place: Any = node
        text = self.lines[place.lineno - 1].rstrip()
        start, end = place.col_offset, place.end_col_offset if place.end_lineno == place.lineno else None
        if not text.isascii():  # the parser counts bytes
            start, end = len(text.encode()[:start].decode()), len(text.encode()[:end].decode())
        return Site(self.file, function, place.lineno, text, start, len(text) if end is None else end, caller)


_remembered: weakref.WeakKeyDictionary[types.FunctionType, tuple[types.CodeType, Source]] = weakref.WeakKeyDictionary()


def remember(function: types.FunctionType, source: Source) -> None:
    """Keep a function's text, since its file may be edited before it is compiled, or be on another machine."""
    _remembered[function] = function.__code__, source


def capture(function: types.FunctionType, near: types.FunctionType | None = None) -> Source:
    """The text that a function came from: as remembered for it or for a kernel `near` it, or as its file is now."""
    code = function.__code__
    if function in _remembered and _remembered[function][0] is code:
        return _remembered[function][1]
    current = Source(code.co_filename, tuple(_lines(function)))
    earlier = capture(near) if near and near.__code__.co_filename == code.co_filename else current
    if earlier == current and not _was_edited(current.file):
        return current
    fitting = (source for source in (earlier, current) if _essence(code) in _compiled(source))
    return next(fitting, Source(current.file, (), is_stale=True))


def _lines(function: types.FunctionType) -> list[str]:
    file = function.__code__.co_filename
    linecache.checkcache(file)
    try:
        # The interactive prompt of Python 3.13 keeps its input where only `inspect` looks.
        return linecache.getlines(file, function.__globals__) or inspect.findsource(function.__code__)[0]
    except (OSError, TypeError):
        return []


def _was_edited(file: str) -> bool:
    """Whether the text in `linecache` was saved while Python ran. A notebook's cells have no such time."""
    match linecache.cache.get(file):
        case (_, float(saved), _, _):
            return saved > IMPORTED_AT - _CLOCK_SLACK
    return False


def _essence(code: types.CodeType) -> Hashable:
    """What two compilations of one text share."""
    if "@pytest_ar" in code.co_names:  # pytest rewrites `assert`, so only the place can be compared
        return code.co_name, code.co_firstlineno
    constants = tuple(repr(item) for item in code.co_consts if not isinstance(item, types.CodeType | str))
    return code.co_name, code.co_firstlineno, code.co_code, code.co_names, constants


@functools.lru_cache(maxsize=16)
def _compiled(source: Source) -> set[Hashable]:
    """The essence of every function in a text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            codes = [compile("".join(source.lines), source.file, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return set()
    for code in codes:
        codes += [item for item in code.co_consts if isinstance(item, types.CodeType)]
    return {*map(_essence, codes), *((code.co_name, code.co_firstlineno) for code in codes)}
