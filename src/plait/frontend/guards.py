"""What a translation assumed about the Python objects that it read, as data that a later call is tested against.

`Step` declares each kind of guard once. Python's matcher (`runtime/specialisation.py`) is pasted together from its
rows, and a guard program (`runtime/guard_programs.py`) hands the same rows to the launcher.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from plait._lightclass import lightclass
from plait.ir import Function, interpret
from plait.storage import Field


class Step(StrEnum):
    """Each way to find an object and each test of one, with its meaning in Python. A step that raises has failed."""

    # From the object `a` at a path's parent and the path's key `b`, to the object at the path.
    ATTRIBUTE = "getattr({a}, {b})"
    ITEM = "{a}[{b}]"
    CALL = "{b}({a})"

    # Tests of the object `a` at a guard's path against what the guard expects, `b`.
    IS = "{a} is {b}"
    IS_NOT = "{a} is not {b}"
    TYPE = "type({a}) is {b}"
    EQUAL = "{a} is {b} or type({a}) is type({b}) and {a} == {b}"
    SAME_BITS = "{a} is {b} or bits({a}) == bits({b})"
    """For two numbers of one type. `==` would take -0.0 for 0.0, and never NaN for NaN."""
    LACKS = "{b} not in {a}"
    WITHIN = "{b}.start <= {a} < {b}.stop"
    DISTINCT = "len({{id({a}), *map(id, {b})}}) > len({b})"
    """No two of `a` and the list `b` are the same object."""
    FIELD = "{a}._type is {b} or {a}._type == {b}"


def bits(number: Any) -> bytes:
    return np.asarray(number).tobytes()


class Path(NamedTuple):
    """How to find an object again on a later call. One without a parent is `FUNCTION`, `ARGUMENTS` or `fixed`."""

    parent: "Path | None"
    step: Step | None
    key: Any

    @staticmethod
    def fixed(owner: Callable[..., Any]) -> "Path":
        """That of a class or of one of Plait's functions, which is the same in every call."""
        return Path(None, None, owner)

    def attribute(self, name: str) -> "Path":
        return Path(self, Step.ATTRIBUTE, name)

    def item(self, key: Any) -> "Path":
        return Path(self, Step.ITEM, key)

    def through(self, function: Callable[[Any], Any]) -> "Path":
        """That of `function(object)`."""
        return Path(self, Step.CALL, function)

    @property
    def is_plaits(self) -> bool:
        """Whether this leads from one of Plait's own functions to what never changes."""
        return self.parent.is_plaits if self.parent else isinstance(self.key, FunctionType)

    @property
    def is_argument(self) -> bool:
        """Whether this is an argument, or an item of one."""
        return self == ARGUMENTS or (self.step is Step.ITEM and self.parent is not None and self.parent.is_argument)


FUNCTION = Path(None, None, "function")
"""The kernel's Python function, which leads to its globals and its closure."""
ARGUMENTS = Path(None, None, "arguments")
"""A tuple with one value for each of its parameters."""


class Guard(NamedTuple):
    """One test of the object at a path."""

    path: Path
    test: Step
    expected: Any
    """A constant, the `Path` of another object, or a list of paths."""


@lightclass(eq=False)
class Decision:
    """A function of the fields' bounds and the first few run-time values, and what it must give."""

    function: Function
    outcome: Any

    def holds(self, fields: Sequence[Field], values: Sequence[Any]) -> bool:
        return bool(interpret(self.function, fields, values[: len(self.function.body.args)])[0] == self.outcome)
