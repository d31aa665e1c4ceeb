"""The structure of the IR: typed SSA values, buffers, one generic operation, and single-exit regions.

A value is an n-D vector of fixed shape, or a buffer. Coordinates are int64. What each operation means is in the table,
which is `plait.ir.operations` for the front end, and `plait.ir.machine` for what passes add.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from enum import Enum, Flag, auto
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from plait._lightclass import lightclass
from plait.ops import DType, Shape, Traced, Tracer
from plait.storage import FieldType

_Kind = TypeVar("_Kind", bound="Op")


class Type(NamedTuple):
    dtype: DType
    shape: Shape = ()


@lightclass
class Site:
    """A stretch of the user's source."""

    file: str
    function: str
    line: int
    text: str
    """The whole line, as it was when the function was captured."""
    start: int
    end: int
    """The columns to mark, in characters."""
    caller: Site | None = None
    """The call through which this function was inlined."""


class Value(Traced):
    """The result of an operation, or the argument of a region (`op` is None)."""

    __slots__ = ("constant", "op", "type")

    def __init__(self, tracer: Tracer, type: Type, op: Op | None = None) -> None:
        self.tracer = tracer
        self.dtype, self.shape = self.type = type
        self.op = op
        self.constant: Any = op.attrs["value"] if op and op.name == "const" else None
        """The NumPy array that this is known to be, or None."""

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}: {self.dtype}{list(self.shape)}>"


Values = tuple[Value, ...]

_HANDLE = np.dtype(object)


class Buffer(Value):
    """Memory with a layout, which accesses reach in logical coordinates."""

    __slots__ = ("name", "owner", "root", "tree")

    type: FieldType  # type: ignore[assignment]

    def __init__(self, type: FieldType, op: Op | None = None, name: str = "scratch") -> None:
        self.dtype, self.shape, self.constant = _HANDLE, (), None
        self.type, self.op, self.name = type, op, name
        self.root: Buffer = self
        """The array or scratch that it lies in. Buffers of different roots overlap only if both `is_array`."""
        self.owner: Buffer = self
        """The buffer whose bounds it has, and that an error names. A private copy's is the field that it stands for."""
        self.tree: int | None = None
        """Sparse buffers with the same number share which cells are active."""

    @property
    def is_array(self) -> bool:
        """Whether this is one of the program's own fields and arrays, rather than a view of scratch or of a tree."""
        return self.root is self

    def __bool__(self) -> bool:  # type: ignore[override]
        return True

    def __repr__(self) -> str:
        return f"<buffer {self.name}>"


class FieldParam(Buffer):
    """A field that a function is given. Like a constant, it can be used anywhere, and in every copy of the function."""

    __slots__ = ("position",)

    def __init__(self, position: int, name: str, type: FieldType, tree: int | None = None) -> None:
        super().__init__(type, None, name)
        self.position, self.tree = position, tree


class Effect(Enum):
    """What an operation does beside giving its results, apart from what its regions do."""

    PURE = auto()
    """Nothing, so it may run anywhere that its operands are defined."""
    INERT = auto()
    """Nothing, but it must stay where it is."""
    READ = auto()
    WRITE = auto()
    OTHER = auto()
    """It may fail, print or never end, or it is a hint. It is never removed."""


class Stage(Flag):
    """How far a function has been lowered."""

    SOURCE = auto()
    """As the front end gives it: n-D values, and parallel loops in logical coordinates."""
    LOOPS = auto()
    """Values are elements or registers."""
    TASKS = auto()
    """Parallel loops have become tasks and lanes."""
    MACHINE = auto()
    """Accesses have become addresses. This is what the CPU's back end takes."""
    GRIDS = auto()
    """The same as `TASKS` for a GPU: parallel loops have become grids of threads."""
    DEVICE = auto()
    """The same as `MACHINE` for a GPU."""

    LOGICAL = SOURCE | LOOPS | TASKS | GRIDS
    LOWERED = LOOPS | TASKS | MACHINE | GRIDS | DEVICE
    ANY = SOURCE | LOWERED


OPERATIONS: dict[str, type[Op]] = {}
"""The table: the class of each operation, by name."""


class Op:
    """The generic node. Each operation is a subclass that declares its names, its effect and its stages.

    The subclass's annotations are its operands, if they are made by `operand` or `operands`, and else its attributes.
    """

    __slots__ = ("__dict__", "attrs", "name", "operands", "regions", "results", "site")

    effect: ClassVar[Effect]
    stages: ClassVar[Stage]
    is_pure: ClassVar[bool]
    reads: ClassVar[bool]
    writes: ClassVar[bool]

    def __init_subclass__(
        cls, names: Iterable[str] = (), effect: Effect | None = None, stages: Stage | None = None
    ) -> None:
        OPERATIONS.update(dict.fromkeys(names.split() if isinstance(names, str) else names, cls))
        if effect:
            cls.effect = effect
            cls.is_pure, cls.reads, cls.writes = effect is Effect.PURE, effect is Effect.READ, effect is Effect.WRITE
        if stages:
            cls.stages = stages

    def __init__(
        self, name: str, operands: Values, attrs: dict[str, Any], regions: tuple[Region, ...], site: Site | None
    ) -> None:
        self.name, self.operands, self.regions, self.site = name, operands, regions, site
        self.results: Values = ()
        self.attrs = self.__dict__ = attrs  # so `op.reducer` is a plain look-up, with the class's value as its default

    def __repr__(self) -> str:
        return f"<{self.name}{f' on line {self.site.line}' if self.site else ''}>"

    def define(self, tracer: Tracer, types: Sequence[Any]) -> Values:
        """Make its results."""
        if len(types) == 1 and types[0].__class__ is Type:
            return (Value(tracer, types[0], self),)
        return tuple(Value(tracer, type, self) if isinstance(type, Type) else Buffer(type, self) for type in types)

    def on(self, operands: Sequence[Value], **changes: Any) -> Self:
        """A copy that is in no region, through which a pass can read new operands by their names."""
        attrs = self.attrs | changes if changes else self.attrs
        copy = type(self)(self.name, tuple(operands), attrs, self.regions, self.site)
        copy.results = self.results
        return copy

    def set_attributes(self, attrs: dict[str, Any]) -> None:
        """Copies of an operation share its attributes, so these are replaced and never changed."""
        self.attrs = self.__dict__ = attrs

    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if its results are not used."""
        return self.writes or self.effect is Effect.OTHER

    def walk(self) -> Iterator[Op]:
        """Itself, and every operation inside it."""
        return Region((), [self]).walk()


def operand(position: int) -> Any:
    """Declare a named operand."""
    return property(lambda op: op.operands[position])


def optional(position: int) -> Any:
    """Declare a last operand that may be left out."""
    return property(lambda op: op.operands[position] if len(op.operands) > position else None)


def operands(start: int) -> Any:
    """Declare a name for the operands from a position on."""
    return property(lambda op: op.operands[start:])


@lightclass(frozen=False, eq=False, slots=True)
class Region:
    """Operations in order. They may use any value defined before them in this region or around it."""

    args: Values
    ops: list[Op] = field(default_factory=list)
    results: Values = ()

    def walk(self) -> Iterator[Op]:
        """Every operation at any depth, each before those inside it."""
        pending = [iter(self.ops)]  # with recursion, each operation would pass through every level around it
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions:
                    pending += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                pending.pop()

    def find(self, *kinds: type[_Kind]) -> list[_Kind]:
        """The operations of these classes, at any depth."""
        return [op for op in self.walk() if isinstance(op, kinds)]

    def all_regions(self) -> list[Region]:
        """Itself and those in it, at any depth."""
        return [self, *(inner for op in self.walk() for inner in op.regions)]

    def own_values(self) -> set[Value]:
        """What is defined in it, at any depth."""
        own = set(self.args)
        for op in self.walk():
            own.update(op.results, *(inner.args for inner in op.regions))
        return own

    def free_values(self) -> list[Value]:
        """What it uses from outside, constants and fields apart."""
        own, used = self.own_values(), list(self.results)
        for op in self.walk():
            used += op.operands
            used += (result for inner in op.regions for result in inner.results)
        outer = (value for value in dict.fromkeys(used) if value not in own)
        return [value for value in outer if value.constant is None and not isinstance(value, FieldParam)]


@lightclass(eq=False)
class Function:
    """One specialisation of a kernel. The body's arguments are the run-time values, of any type."""

    name: str
    fields: tuple[FieldParam, ...]
    body: Region
    fastmath: bool = False
    is_disjoint: bool = False
    """Whether each call is known to have no field that is written and shares memory with another."""
