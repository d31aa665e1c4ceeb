"""One translation of a kernel, with its guards and its code for each target."""

import types
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from plait.frontend import ARGUMENTS, FUNCTION, Operands, Path, Translation, bits
from plait.ir import Fault, report
from plait.runtime import targets
from plait.runtime.watching import Mode
from plait.storage import Field, asfield, note_write


class Specialisation:
    def __init__(self, translation: Translation, mode: Mode) -> None:
        self.translation, self.mode = translation, mode
        self.may_race = False
        """Whether it is debugged, and only the interpreter could tell."""
        self.runners: dict[str, targets.Runner] = {}
        self._sparse = any(field.type.sparse for field in translation.function.fields)

    @cached_property
    def match(self) -> Callable[[types.FunctionType, tuple[Any, ...]], Operands | None]:
        """Gives the fields and run-time values of a call, or None if the translation does not fit it."""
        source, translation = _Source(), self.translation
        for path, test, expected in translation.guards:
            source.require(test.format(a=source.find(path), b=source.operand(expected)))
        fields = source.operand([path.through(asfield) for path in translation.fields])
        operands = f"{fields}, {source.operand(list(translation.numbers))}"
        for decision in translation.decisions:
            source.require(f"{source.constant(decision)}.holds({operands})")
        return source.returning(operands)

    @cached_property
    def sources(self) -> Callable[[types.FunctionType, tuple[Any, ...]], Any]:
        """Gives the objects that the fields of a call were made of."""
        source = _Source()
        return source.returning(source.operand(list(self.translation.sources)))

    def launch(self, run: targets.Runner, fields: Sequence[Field], values: Sequence[Any], *call: Any) -> Any:
        """Run on operands that matched a `call`, and give what the kernel returns. Raises `Fault`."""
        for position, (name, site) in self.translation.writes.items():
            try:
                fields[position]._check_writable(name)
            except ValueError as error:
                raise Fault(error, site) from None
        for position in self.translation.writes:
            note_write(fields[position])
        if self._sparse:
            with ExitStack() as held:
                # Every launch takes the locks in the same order, so two of them cannot wait for each other.
                for nodes in sorted({field._nodes for field in fields if field._nodes is not None}, key=id):
                    held.enter_context(nodes.lock)
                results = run(fields, values)
        else:
            results = run(fields, values)
        return (
            None
            if self.translation.returned is None
            else self.translation.package(results, lambda: self.sources(*call))
        )


class _Source:
    """The straight-line Python of a function `match(function, arguments)`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names = {FUNCTION: "function", ARGUMENTS: "arguments"}
        self._globals: dict[str, Any] = {"bits": bits}

    def constant(self, value: Any) -> str:
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name

    def find(self, path: Path) -> str:
        """The variable that holds the object at a path."""
        if path not in self._names:
            found = self.constant(path.key)
            if path.parent and path.step:
                found = path.step.format(a=self.find(path.parent), b=found)
            self._names[path] = f"v{len(self._names)}"
            self._lines.append(f"{self._names[path]} = {found}")
        return self._names[path]

    def operand(self, expected: Any) -> str:
        if isinstance(expected, list):
            return f"[{', '.join(map(self.find, expected))}]"
        return self.find(expected) if isinstance(expected, Path) else self.constant(expected)

    def require(self, test: str) -> None:
        self._lines.append(f"if not ({test}): return None")

    def returning(self, result: str) -> Callable[..., Any]:
        # Whatever fails here, such as a deleted attribute, fails again in translation, which can say where.
        body = "".join(f"\n        {line}" for line in [*self._lines, f"return {result}"])
        text = f"def match(function, arguments):\n    try:{body}\n    except Exception:\n        return None"
        exec(compile(text, "<plait guards>", "exec"), self._globals)
        return self._globals.pop("match")  # type: ignore[no-any-return]


def user_error(fault: Fault) -> BaseException:
    """The exception for a fault, with the user's line in its message."""
    return type(fault.error)(report(str(fault.error), fault.site)) if fault.site else fault.error
