"""The whole IR: typed SSA values, one generic operation, and single-exit regions.

Every value is an n-D vector of fixed shape. Coordinates are int64. These are the operations of the front end, as
`name(operands) {regions} [attributes]`; `plait.ir.machine` has those that passes add.

    const() [value]                       a NumPy array
    add(a, b), cast(a), select(c, a, b)   and every other name in `ops.PRIMITIVES`, on operands of one shape
    shuffle(*sources) [picks]             `ops.shuffle`
    extent() [field, axis]                and `origin`: of one of a field's axes

    load(mask, fill, *index) [field, name, clip, tile]      `ops.load`, on operands of one shape
    store(mask, value, *index) [field, name, clip, tile]    `ops.store`
    scatter(mask, value, *index) [field, name, reducer]     `field[index] = reducer(field[index], value)`, losing no
                                                            update. Only inside a parallel loop
    atomic(value, expected, *index) [field, name, reducer]  the same at once, on 0-D operands, giving the old value.
                                                            The reducer "cas" stores if the bits equal `expected`

    is_active(*index) [field, name, level]    and `activate` and `deactivate`: the field's methods, on a 0-D coordinate.
                                              In a parallel loop, `deactivate` acts when the outermost one ends
    length(*index) [field, name]              of the list that holds the cell
    append(*index) [field, name]              adds a cell of background to that list; gives its coordinate along it

    check(condition, *values) [error]     raises `error(*values)` unless the 0-D condition holds
    print(*values) [render]               writes the string `render(*values)` to `sys.stdout`

    if(condition) {then} {otherwise}      gives the results of one region
    for(start, stop, *state) {body}       `for i in range(start, stop): state = body(i, *state)`; gives the state
    while(condition, *state) {body}       `while condition: condition, *state = body(*state)`; gives the state
    parallel(*starts, *stops) {body} [field, reducers]
                                          runs `body(*index)` over a box, or over the active cells of `field`, whose
                                          box it then is. Gives, for each of the body's results, the even-odd tree of
                                          its reducer over all iterations
"""

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any, NamedTuple

from plait._lightclass import lightclass
from plait.ops import DType, Shape, Traced, Tracer
from plait.storage import FieldType

TOPOLOGY = frozenset({"is_active", "activate", "deactivate", "length", "append"})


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
    caller: "Site | None" = None
    """The call through which this function was inlined."""


@lightclass
class FieldParam:
    """A field that a function is given."""

    position: int
    name: str
    type: FieldType
    tree: int | None = None
    """Sparse fields with the same number share which cells are active."""


class Value(Traced):
    """The result of an operation, or the argument of a region (`op` is None)."""

    __slots__ = ("constant", "op", "type")

    def __init__(self, tracer: Tracer, type: Type, op: "Op | None" = None) -> None:
        self.tracer = tracer
        self.dtype, self.shape = self.type = type
        self.op = op
        self.constant: Any = op.attrs["value"] if op and op.name == "const" else None
        """The NumPy array that this is known to be, or None."""

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}: {self.dtype}{list(self.shape)}>"


@lightclass(frozen=False, eq=False, slots=True)
class Op:
    name: str
    operands: tuple[Value, ...]
    attrs: Mapping[str, Any]
    regions: tuple["Region", ...]
    site: Site | None
    results: tuple[Value, ...] = ()


@lightclass(frozen=False, eq=False, slots=True)
class Region:
    """Operations in order. They may use any value defined before them in this region or around it."""

    args: tuple[Value, ...]
    ops: list[Op] = field(default_factory=list)
    results: tuple[Value, ...] = ()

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

    def free_values(self) -> list[Value]:
        """What it uses from outside, constants apart."""
        own, used = set(self.args), list(self.results)
        for op in self.walk():
            own.update(op.results, *(inner.args for inner in op.regions))
            used += op.operands
            used += (result for inner in op.regions for result in inner.results)
        return [value for value in dict.fromkeys(used) if value not in own and value.constant is None]


@lightclass(eq=False)
class Function:
    """One specialisation of a kernel. The body's arguments are the run-time values, of any type."""

    name: str
    fields: tuple[FieldParam, ...]
    body: Region
    fastmath: bool = False
