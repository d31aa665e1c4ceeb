"""What a translation assumed about the Python objects that it read, as data that a launcher can test."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from plait._lightclass import lightclass
from plait.ir import Function, interpret
from plait.storage import Field


class Path(NamedTuple):
    """How to find an object again on a later call."""

    parent: "Path | None"
    step: Literal["root", "object", "attribute", "item"]
    key: Any
    """The name of a root, a fixed object to start from, an attribute's name or an item's key."""

    def attribute(self, name: str) -> "Path":
        return Path(self, "attribute", name)

    def item(self, key: Any) -> "Path":
        return Path(self, "item", key)

    @property
    def is_argument(self) -> bool:
        """Whether this is an argument, or an item of one."""
        return self == ARGUMENTS or (self.step == "item" and self.parent is not None and self.parent.is_argument)


FUNCTION = Path(None, "root", "function")
"""The kernel's Python function, which leads to its globals and its closure."""
ARGUMENTS = Path(None, "root", "arguments")
"""A tuple with one value for each of its parameters."""

Test = Literal[
    "is", "type", "equal", "length", "keys", "lacks", "within", "alias", "differs", "field", "extent", "origin"
]


@lightclass(eq=False)
class Guard:
    """One test of the object at a path.

    is, type, length, keys    the object, its exact type, its length or its keys in order are `expected`
    equal                     it has the type and value of `expected`; a float, its bits
    lacks                     the mapping has no key `expected`
    within                    the integer lies in the range `expected`
    alias, differs            it is, or is not, the object at the path `expected`
    field                     as a field, it has the FieldType `expected`
    extent, origin            as a field, it has these along one axis: `expected` is (axis, value)
    """

    path: Path
    test: Test
    expected: Any


@lightclass(eq=False)
class Decision:
    """A function of the fields' bounds and the first few run-time values, and what it must give."""

    function: Function
    outcome: Any

    def holds(self, fields: Sequence[Field], values: Sequence[Any]) -> bool:
        return bool(interpret(self.function, fields, values[: len(self.function.body.args)])[0] == self.outcome)
