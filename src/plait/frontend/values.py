"""What a name can hold while a kernel is translated.

Beside the classes here, that is a `FieldRef`, a `View`, a tuple or list of values, or an immutable Python object
such as a string, a dtype, None or an integer of more than 64 bits, which stands for itself.
"""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._lightclass import lightclass
from plait.frontend.diagnostics import Refusal
from plait.frontend.guards import Path
from plait.frontend.promotion import WEAK_BOOL, WEAK_FLOAT, WEAK_INT, WEAK_LARGE_INT, Element, Origin
from plait.ops import DType, Shape, Vector, positions

Depends: TypeAlias = frozenset[Hashable] | None
"""The inputs that would have to be compiled in to make a value constant, or None if it is computed from data."""

NOTHING: frozenset[Hashable] = frozenset()

Origins: TypeAlias = frozenset[object]
"""Two lists may be one object in Python if they have one of these in common; see `ownership`."""
OUTSIDE = object()
"""The origin of the lists that a kernel is given."""


class Grown:
    """The origin of a list that is in memory. Lists with no other kind of origin in common share their items."""


class Lineage(enum.IntEnum):
    """What a number or a vector is computed from, which decides how it indexes an array. The greatest prevails."""

    OTHER = 0
    """It picks rows, as in NumPy."""
    ROW = 1
    """Another array's row, which could be meant either way."""
    COORDINATE = 2
    """A parallel loop's coordinate, a tuple or the cast of a float vector. It names one cell."""


class Source(NamedTuple):
    """A view for which a vector stands in."""

    field: object
    spelling: Hashable


@lightclass(eq=False)
class Memory:
    """Where a vector's elements would lie in NumPy. `plait.frontend.aliasing` keeps those that share any alike."""

    root: object
    """Stands for the array that owns them."""
    positions: NDArray[np.intp] | None
    """Of each in that array, unless a run-time index has chosen them."""
    others: frozenset[object] = frozenset()
    """The roots that it has on some paths, and a `Source` for each view that it is on others."""
    lanes: tuple[Vector, ...] = ()
    """Those run-time indices."""
    spelling: Hashable = None
    """As for a `View`."""
    is_part: bool = False
    """Whether it has just been taken from another vector, and has no spelling yet."""
    is_cell: bool = False
    """Whether the root is the copy of a field's cell."""

    @classmethod
    def fresh(cls, shape: Shape, *others: object) -> Self:
        return cls(object(), positions(shape), frozenset(others))

    def may_meet(self, other: "Memory") -> bool:
        return not {self.root, *self.others}.isdisjoint({other.root, *other.others})

    def is_comparable(self, other: "Memory") -> bool:
        """Whether it is known which elements the two share."""
        return self.root is other.root and self.positions is not None and other.positions is not None

    def perhaps(self, shape: Shape, *alternatives: "Memory") -> "Memory":
        """That of a vector which is one of these, as a run-time path decides."""
        return Memory.fresh(shape, *(root for each in (self, *alternatives) for root in (each.root, *each.others)))

    def moved(self, move: Callable[[Any], Any], lanes: Sequence[Vector] = ()) -> "Memory":
        """That of a view, which a function of NumPy's takes."""
        moved = None if self.positions is None or lanes else np.asarray(move(self.positions))
        return replace(self, positions=moved, lanes=(*self.lanes, *lanes), spelling=None, is_part=True)


@lightclass(eq=False, slots=True)
class Num:
    """A number or an n-D vector.

    What a program means is decided by `depends` alone. Whether `data` is folded to a NumPy value or left to run time
    changes only the code, so a global gives the same bits before and after it starts to vary.
    """

    data: Vector
    weak: bool = False
    depends: Depends = None
    coord: type | None = None
    """Tensor4DCoord or Tensor5DCoord, if the elements have those names."""
    chosen: bool = False
    """Whether this is a copy where NumPy has a view, as of an array chosen at run time. It cannot be written."""
    origin: Origin = Origin.NUMPY
    """A vector of Python's numbers, such as a loop's coordinate, gives them back when it is indexed."""
    signed: bool = False
    """Whether this Python integer is negative on some path, and so must never be held in a uint64."""
    lineage: Lineage = Lineage.OTHER
    memory: Memory | None = None
    """None for a new array, which is its own root."""

    @classmethod
    def of(cls, data: Vector, element: Element, depends: Depends = None, lineage: Lineage = Lineage.OTHER) -> Self:
        return cls(data, element.weak, depends, origin=element.origin, lineage=lineage)

    @property
    def dtype(self) -> DType:
        return self.data.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        return self.data.shape  # type: ignore[no-any-return]

    @property
    def element(self) -> Element:
        return Element(self.data.dtype, self.weak, self.origin)

    @property
    def is_constant(self) -> bool:
        return self.depends == NOTHING

    @property
    def is_array(self) -> bool:
        """Whether it can be changed in place. A coordinate stands for a tuple, and is copied."""
        return bool(self.data.shape) and self.origin is not Origin.PYTHON and not self.coord

    @property
    def place(self) -> Memory:
        return self.memory or Memory(self, positions(self.shape))

    @property
    def is_signed(self) -> bool:
        return self.signed or (self.is_constant and self.element == WEAK_INT and not self.shape and bool(self.data < 0))


def literal(number: bool | int | float | np.generic) -> Num:
    if isinstance(number, np.generic):
        return Num(number, False, NOTHING)
    if is_huge(number):
        shown = str(number) if abs(number) < 10**40 else f"of {int(number).bit_length():,} bits"
        raise Refusal(
            f"the integer {shown} does not fit in 64 bits",
            "Only constants can be larger. Take a remainder first, or make it a float.",
        )
    element = weak_element(number)
    return Num.of(element.dtype.type(number), element, NOTHING)


def is_huge(value: Any) -> bool:
    """Whether this is an integer that no vector can hold."""
    return isinstance(value, int) and not -(2**63) <= value < 2**64


def constant_of(number: bool | int | float | np.generic) -> Num | int:
    """A literal, or else the huge integer itself."""
    return int(number) if is_huge(number) else literal(number)


def weak_element(number: float) -> Element:
    if isinstance(number, bool):
        return WEAK_BOOL
    if isinstance(number, int):
        return WEAK_INT if number < 2**63 else WEAK_LARGE_INT
    return WEAK_FLOAT


TRUE, FALSE = literal(True), literal(False)
ZERO = literal(0)


def together(*parts: Depends) -> Depends:
    total = NOTHING
    for part in parts:
        if part is None:
            return None
        total |= part
    return total


@lightclass(eq=False)
class Complex:
    """A complex number. Its parts are floats of one type. An array of them is always in memory."""

    real: Num
    imag: Num

    def __iter__(self) -> Iterator[Num]:
        return iter((self.real, self.imag))

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)


@lightclass(eq=False)
class Growing:
    """A list that a run-time loop appends to."""

    array: Any
    """It has room for the items, and perhaps for more."""
    length: Num
    element: Element | None
    """None until something has been appended."""
    key: Hashable
    origins: Origins = field(default_factory=lambda: frozenset([Grown()]))
    is_typed: bool = False
    """Whether it converts its items to its element, as Numba's typed list does."""


class Relisted(list[Any]):
    """A list that is another one in Python's eyes, or may be one of several."""

    def __init__(self, items: Iterable[Any], origins: Origins) -> None:
        super().__init__(items)
        self.origins = origins


@lightclass(eq=False)
class _Itself:
    """Stands for a list in a set."""

    items: list[Any]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.items is self.items

    def __hash__(self) -> int:
        return id(self.items)


def origins_of(items: list[Any] | Growing) -> Origins:
    return items.origins if isinstance(items, Relisted | Growing) else frozenset([_Itself(items)])


@lightclass(eq=False)
class Host:
    """An object from outside whose attributes may change between calls, and the way that leads to it."""

    object: Any
    path: Path


class Closed:
    """A value that may hold numbers, but cannot be taken apart to be merged after a branch."""


@lightclass(eq=False)
class Instance:
    """An object that the kernel has made; see `objects`."""

    cls: type
    members: dict[str, Any]
    token: Any


@lightclass(eq=False)
class Suspended:
    """A generator that has not started. Its `members` are its arguments."""

    function: Any
    definition: Any
    outer: Any
    members: dict[str, Any]
    unused: list[int]
    """How many loops were open when it was made; or nothing, once it has been looped over."""


@lightclass(eq=False)
class Records(Closed):
    """An array or a field with a structured dtype, or what some subscripts pick of it."""

    source: Host
    name: str
    ndim: int
    keys: tuple[Any, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.source.object.dtype  # type: ignore[no-any-return]

    @property
    def is_array(self) -> bool:
        return isinstance(self.source.object, np.ndarray | np.void)


@lightclass(eq=False)
class Method(Closed):
    """A callable with its first arguments, and perhaps some keywords, already given."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


@lightclass(eq=False)
class Super:
    """What `super()` gives: the classes in which to look for a method of an instance."""

    classes: tuple[type, ...]
    instance: Host | Instance


@lightclass(eq=False)
class Builtin:
    """A function of the front end that a kernel can call, such as a method of vectors."""

    name: str
    translate: Callable[..., Any]


@lightclass(eq=False)
class Range(Closed):
    start: Num
    stop: Num
    step: Num

    @property
    def bounds(self) -> tuple[Num, Num, Num]:
        return self.start, self.stop, self.step


@lightclass(eq=False)
class Grid(Closed):
    axes: tuple[Range, ...]
    is_numbas: bool = False
    """Numba runs a `prange` in order unless its function asks for threads, and code may rely on that."""


@lightclass(eq=False)
class Text(Closed):
    """A string that is made at run time, as `compose(*parts)`."""

    compose: Callable[..., str]
    parts: tuple[Any, ...]


class OneShot(list[Any]):
    """The items of a generator, a `zip` or the like. Python would give none the second time that they are asked for."""

    is_used = False


@lightclass(eq=False)
class Unusable:
    """Stands in a variable that cannot be read, and says why. `{}` in the message is the variable's name."""

    message: str
    hint: str
    depends: Depends = None
    """Pinning these would remove the branch that is to blame."""


@lightclass(eq=False)
class Unassigned(Unusable):
    """Stands in a variable that nothing has assigned yet."""

    reads: list[Refusal] | None = None
    """Where it has been read, if an earlier iteration of a loop may prove to have assigned it."""


UNASSIGNED = Unassigned("`{}` is read before it is assigned", "Give it a value first, before any loop that updates it.")


@lightclass(eq=False)
class Partial:
    """A value that only some of the paths to this point have."""

    value: Any
    exists: Any


class Perhaps(Partial):
    """On the others the variable is unassigned. Reading it checks that."""


class OrNone(Partial, Closed):
    """On the others it is None. It can be assigned, passed, returned and tested. Any other use checks it."""


@lightclass(frozen=False, eq=False)
class Reduction:
    """A variable that a parallel loop reduces. Its operator is known once an update has been seen."""

    name: str
    start: Any
    """What it holds before the loop."""
    reducer: str | None = None


@lightclass(eq=False)
class Share:
    """What the current iteration has contributed to a reduction so far."""

    reduction: Reduction
    value: Any


def rebuilt(sequence: Any, items: Sequence[Any]) -> Any:
    """A list, tuple or named tuple like `sequence`, of other items."""
    if isinstance(sequence, list):
        return Relisted(items, origins_of(sequence))
    return tuple.__new__(type(sequence), items) if hasattr(sequence, "_fields") else tuple(items)
