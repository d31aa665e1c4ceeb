"""Pickle a kernel that another process cannot import: as its code and source, with the globals that it uses."""

import dis
import importlib
import marshal
import sys
import types
from collections.abc import Iterator
from typing import Any

from plait.frontend import Inlined, Source, capture, const_parameters, remember


def is_importable(object: Any) -> bool:
    """Whether another process would find it under its name. Another process has another `__main__`."""
    found: Any = sys.modules.get(object.__module__) if object.__module__ != "__main__" else None
    for name in object.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is object


class Packed:
    """Pickles to a copy of a function. The functions that it uses are packed too, unless they can be imported."""

    def __init__(self, function: types.FunctionType, packed: dict[int, "Packed"] | None = None) -> None:
        self._function = function
        self._packed = {} if packed is None else packed
        self._packed[id(function)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        function, code = self._function, self._function.__code__
        used = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
        cells = {k: cell.cell_contents for k, cell in enumerate(function.__closure__ or ()) if cell != types.CellType()}
        annotations = dict.fromkeys(const_parameters(function), "Const")
        state = self._portable((used, cells, function.__defaults__, function.__kwdefaults__))
        identity = (function.__module__, function.__qualname__, function.__doc__, annotations)
        # The state is set once the function exists, so functions may refer to each other.
        return _blank, (marshal.dumps(code), capture(function), *identity), state, None, None, _fill

    def _portable(self, value: Any) -> Any:
        match value:
            case types.ModuleType():
                return _Module(value.__name__)
            case Inlined() if not is_importable(value):
                return self._portable(value._function)
            case types.FunctionType() if not is_importable(value):
                return self._packed.get(id(value)) or Packed(value, self._packed)
            case tuple() | list() if type(value) in (tuple, list):
                return type(value)(map(self._portable, value))
            case dict() if type(value) is dict:
                return {key: self._portable(item) for key, item in value.items()}
        return value


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self._name,)


def _names(code: types.CodeType) -> Iterator[str]:
    """The globals that the code, or code nested in it, may read."""
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _blank(
    marshalled: bytes, source: Source, module: str, name: str, doc: str | None, annotations: dict[str, str]
) -> types.FunctionType:
    code = marshal.loads(marshalled)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    function = types.FunctionType(code, {"__name__": module}, closure=cells)
    function.__qualname__, function.__doc__, function.__annotations__ = name, doc, annotations
    remember(function, source)
    return function


def _fill(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    used, cells, function.__defaults__, function.__kwdefaults__ = state
    function.__globals__.update(used)
    for position, cell in enumerate(function.__closure__ or ()):
        if position in cells:
            cell.cell_contents = cells[position]
