"""Write straight-line Python for what every call does: bind its arguments, and test a translation's guards."""

import inspect
import math
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from plait.frontend import Guard, Operands, Path, Translation, tree_numbers
from plait.storage import asfield

Matcher: TypeAlias = Callable[[types.FunctionType, tuple[Any, ...]], Operands | None]


def binder(function: types.FunctionType) -> Callable[..., tuple[Any, ...]]:
    """A function with the same parameters that returns their values, so that Python itself binds and complains."""
    # A twin has neither annotations, which may fail to evaluate, nor the signature of a function that this one wraps.
    signature = inspect.signature(types.FunctionType(function.__code__, {}, closure=function.__closure__))
    bind = eval(f"lambda {str(signature)[1:-1]}: ({''.join(name + ', ' for name in signature.parameters)})", {})
    bind.__defaults__, bind.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    bind.__qualname__ = function.__qualname__
    return bind  # type: ignore[no-any-return]


def matcher(translation: Translation) -> Matcher:
    """A function that gives the fields and run-time values of a call, or None if the translation does not fit it."""
    script = _Script()
    for guard in translation.guards:
        script.require(script.test(guard))
    fields = f"[{', '.join(f'{script.find(path)}_field' for path in translation.fields)}]"
    if len(translation.fields) > 1:
        identities = ", ".join(f"id({script.find(path)})" for path in translation.fields)
        script.require(f"len({{{identities}}}) == {len(translation.fields)}")
    trees = tuple(field.tree for field in translation.function.fields)
    if len(trees) - trees.count(None) > 1:
        script.require(f"tree_numbers({fields}) == {trees}")
    numbers = ", ".join(map(script.find, translation.numbers))
    for decision in translation.decisions:
        script.require(f"{script.constant(decision)}.holds({fields}, [{numbers}])")
    script.lines.append(f"return {fields}, [{numbers}]")
    return script.compiled()


class _Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Path, str] = {}
        self._constants: dict[str, Any] = {"asfield": asfield, "tree_numbers": tree_numbers}

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def find(self, path: Path) -> str:
        """The variable that holds the object at a path."""
        if path.parent is None:
            return str(path.key) if path.step == "root" else self.constant(path.key)
        if path not in self._names:
            step = f".{path.key}" if path.step == "attribute" else f"[{self.constant(path.key)}]"
            expression = self.find(path.parent) + step
            self._names[path] = f"v{len(self._names)}"
            self.lines.append(f"{self._names[path]} = {expression}")
        return self._names[path]

    def require(self, test: str) -> None:
        self.lines.append(f"if not ({test}): return None")

    def test(self, guard: Guard) -> str:
        found, value = self.find(guard.path), guard.expected
        expected = self.find(value) if guard.test in ("alias", "differs") else self.constant(value)
        match guard.test:
            case "is" | "alias":
                return f"{found} is {expected}"
            case "differs":
                return f"{found} is not {expected}"
            case "type":
                return f"type({found}) is {expected}"
            case "equal":
                same = f"repr({found}) == {repr(value)!r}" if equality_misleads(value) else f"{found} == {expected}"
                return f"{found} is {expected} or type({found}) is type({expected}) and {same}"
            case "length":
                return f"len({found}) == {expected}"
            case "keys":
                return f"tuple({found}) == {expected}"
            case "lacks":
                return f"{expected} not in {found}"
            case "within":
                return f"{value.start} <= {found} < {value.stop}"
            case "field":
                self.lines.append(f"{found}_field = asfield({found})")
                return f"{found}_field._type is {expected} or {found}_field._type == {expected}"
            case "extent" | "origin":
                return f"{found}_field.{'shape' if guard.test == 'extent' else 'origin'}[{value[0]}] == {value[1]}"

    def compiled(self) -> Matcher:
        # Whatever fails here, such as a deleted attribute, fails again in translation, which can say where.
        body = "".join(f"\n        {line}" for line in self.lines)
        text = f"def match(function, arguments):\n    try:{body}\n    except Exception:\n        return None"
        exec(compile(text, "<plait guards>", "exec"), self._constants)
        return self._constants.pop("match")  # type: ignore[no-any-return]


def equality_misleads(value: Any) -> bool:
    """-0.0 equals 0.0, and NaN equals nothing."""
    return hasattr(value, "__float__") and not isinstance(value, int) and (value == 0 or math.isnan(value))
