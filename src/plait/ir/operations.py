"""The table of the operations that the front end emits. `plait.ir.machine` has those that passes add.

A class names an operation's operands in order, and gives its attributes with their types and defaults.
`plait.ir.verify` has the rule for its types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from plait.ir.nodes import Buffer, Effect, FieldParam, Op, Region, Stage, Value, Values, operand, operands
from plait.ops import PRIMITIVES, CompositeFunction, Shape, Tracer, kind

# Values


class Const(Op, names="const", effect=Effect.PURE, stages=Stage.ANY):
    value: NDArray[Any]


class Elementwise(Op, names=PRIMITIVES, effect=Effect.PURE, stages=Stage.ANY):
    """The primitive of this name, on operands of one shape."""

    saturate: bool = False
    """Once lowered, a float that is cast to an integer is in range, unless the cast has this."""
    exact: Any = None
    wraps: bool = False
    mask: Value | None = None
    """These three mark arithmetic on Python's integers, until `plait.frontend.overflow` has placed its checks."""


class Composite(Op, names="composite", effect=Effect.PURE, stages=Stage.LOGICAL | Stage.DEVICE):
    """A math function, a factorisation or Philox, by element. Its operands and results all have one type.

    It is the only pure operation that may have several results. `plait.ir.composites` has what it expands to.
    """

    function: CompositeFunction
    sizes: tuple[Shape, ...]
    """Of the function's arguments, whose entries are the operands: `((3, 3),)` for one matrix."""


class Shuffle(Op, names="shuffle", effect=Effect.PURE, stages=Stage.ANY):
    """`ops.shuffle` of its operands."""

    picks: NDArray[np.intp]


class Bound(Op, names="extent origin stride", effect=Effect.PURE, stages=Stage.ANY):
    """Of one of a buffer's axes. Only a strided buffer has strides, and that of an axis of one cell means nothing."""

    buffer: Buffer = operand(0)
    axis: int


class Stretch(Op, names="stretch", effect=Effect.PURE, stages=Stage.SOURCE):
    """The index, or 0 in the rare case that its axis turns out to have one element and is broadcast."""

    index: Value = operand(0)
    is_broadcast: Value = operand(1)


class Share(Op, names="share", effect=Effect.INERT, stages=Stage.SOURCE | Stage.LOOPS | Stage.TASKS | Stage.MACHINE):
    """Into how many tasks to cut so many operations. Only speed may depend on the answer."""

    work: Value = operand(0)
    most: int
    """For each thread."""


# Arrays. Branches, serial loops and functions may give them too, and each lasts for as long as it can be reached


class Making(Op, effect=Effect.INERT, stages=Stage.SOURCE | Stage.LOOPS):
    """Gives a dense array. Its last operands are the `open_words` of that array's type."""

    label: str

    @property
    def array(self) -> Buffer:
        return cast(Buffer, self.results[0])

    @property
    def words(self) -> dict[int, Value]:
        """By their positions."""
        positions = self.array.type.open_words
        return dict(zip(positions, self.operands[len(self.operands) - len(positions) :], strict=True))

    def define(self, tracer: Tracer, types: Sequence[Any]) -> Values:
        return (Buffer(types[0], self, self.label),)


class Allocate(Making, names="allocate"):
    """A new array, whose elements are not specified. Its strides leave no gaps."""


class Restride(Making, names="restride"):
    """Another array over the memory of a strided one, which starts so many of its units further on."""

    memory: Buffer = operand(0)
    offset: Value = operand(1)
    repeats: bool = False
    """Whether several of its elements may be one of the other's."""
    is_detached: bool = False
    """Whether no derivative passes between the two. It then has the other's type, which may be that of tiles."""


class Stash(Op, names="stash", effect=Effect.OTHER, stages=Stage.SOURCE | Stage.LOOPS):
    """Gives words that stand for an array and keep it alive, so that they can be stored."""

    array: Buffer = operand(0)
    slot: Buffer
    """Stands for all the arrays that can reach one `unstash`."""


class Unstash(Op, names="unstash", effect=Effect.OTHER, stages=Stage.SOURCE | Stage.LOOPS):
    """Gives the array back. The words of a `stash` are used once."""

    slot: Buffer


# Memory


class Access(Op, effect=Effect.WRITE, stages=Stage.LOGICAL):
    """Reaches the elements of a buffer where the mask holds. The mask, the value and the index have one shape."""

    buffer: Buffer = operand(0)
    mask: Value = operand(1)
    value: Value = operand(2)
    label: str = ""
    """What the source calls the buffer here, if that is not its name."""
    clip: bool = False
    tile: bool = False
    """As in `ops.load`."""
    proved: frozenset[int] = frozenset()
    """The axes on which the index is known to be in bounds; in lanes, also in those that are off, unless `at_edge`."""
    at_edge: bool = False
    """Whether it is likely not to be on the others, or in lanes that are off."""
    active: bool = False
    """Whether the cell is known to be active."""
    ahead: tuple[int, ...] = ()
    """A shift of the index at which to prefetch."""
    safe: bool = False
    """On a GPU: whether the host has shown that it cannot fail, and that its index wraps once at most."""

    @property
    def index(self) -> Values:
        """A coordinate for each axis of the buffer, and then of its cell."""
        return self.operands[3 : 3 + len(self.buffer.type.extents)]

    @property
    def is_proved(self) -> bool:
        return len(self.proved) == len(self.buffer.type.extents)

    @property
    def is_unconditional(self) -> bool:
        """Whether it reaches one element, whatever happens at run time."""
        mask = self.mask
        return not mask.shape and mask.constant is not None and bool(mask.constant) and not self.clip

    def rule(self, axis: int) -> str:
        """What it does outside the buffer on one axis: "clip", or one of the boundaries."""
        type = self.buffer.type
        if self.clip:
            return "clip"
        is_lenient = isinstance(self, Load) and not self.strict
        return type.boundary if axis < type.ndim and (is_lenient or type.boundary == "wrap") else "error"


class Load(Access, names="load", effect=Effect.READ):
    """`ops.load`, with the value as its fill. After `Stage.SOURCE`, what it gives outside the mask is not specified."""

    strict: bool = False
    """Whether it fails where a write would. If its result is not used, only that check is left."""
    sweeps: bool = False
    """Whether the statement around it reads every element of the buffer here."""

    @property
    def has_effect(self) -> bool:
        return not self.is_proved


class Store(Access, names="store"):
    """`ops.store`"""

    augmented: bool = False
    """Whether the source has `+=` or the like."""
    fills: bool = False
    """Whether the statement around it gives every element of a new array its first value here, at its own index."""
    exclusive: bool = False
    """Whether no other iteration writes the cells of its loop's box."""
    is_saving: bool = False
    """Whether it only saves a value for a gradient, which must not change how its loop is cut up."""

    @property
    def streams(self) -> Value | None:
        """An operand after the index: where it holds, whole aligned registers go around the caches."""
        return self.operands[-1] if len(self.operands) > 3 + self.buffer.type.rank else None


class Scatter(Access, names="scatter"):
    """`buffer[index] = reducer(buffer[index], value)` in a parallel loop, losing no update."""

    reducer: str
    within: int = 0
    """It meets no update from another iteration of so many of the outermost loops around it."""
    in_order: bool = False
    """Whether lanes that meet in a cell must update it one after another, and not be combined first."""


class Atomic(Access, names="atomic"):
    """The same at once, giving the old value. The reducer "cas" stores the value if the bits are those `expected`."""

    reducer: str

    @property
    def expected(self) -> Value:
        """An operand after the index, which only "cas" has."""
        return self.operands[-1]


class Topology(Op, effect=Effect.WRITE, stages=Stage.SOURCE | Stage.LOOPS):
    """The method of a field that has this name, on a 0-D coordinate."""

    buffer: FieldParam = operand(0)
    index: Values = operands(1)
    label: str = ""
    level: int | None = None


class Query(Topology, names="is_active length", effect=Effect.OTHER):
    """Whether the cell is active, or the length of the list that holds it."""


class Activate(Topology, names="activate"):
    pass


class Deactivate(Topology, names="deactivate"):
    """In a parallel loop, it acts when the outermost one ends."""


class Append(Topology, names="append"):
    """Adds a cell of background to the list that holds the index, and gives its coordinate along the list."""


class Upkeep(Topology, names="clear dilate"):
    """Acts on a whole tree, outside parallel loops. In place of an index, `dilate` has its number of cells."""


# Messages


class Check(Op, names="check", effect=Effect.OTHER, stages=Stage.ANY):
    """Raises `error(*values)` unless the 0-D condition holds."""

    condition: Value = operand(0)
    values: Values = operands(1)
    error: Callable[..., Exception]
    field: Buffer | None = None
    """If this is one of the function's fields, `error` is given that first."""
    unordered: bool = False
    """Whether, like the check of an index, it leaves a `range` loop free to run in lanes."""
    is_bound: bool = False
    """Whether the condition is `0 <= index < extent`, and those two are the values."""
    is_passive: bool = False
    """Whether it only watches values, which so do not count as used when races are looked for."""


class Print(Op, names="print", effect=Effect.OTHER, stages=Stage.ANY):
    """Writes the string `render(*operands)` to `sys.stdout`."""

    render: Any


# Derivatives. `plait.passes.derivatives` replaces these


class Mark(Op, names="mark", effect=Effect.INERT, stages=Stage.SOURCE):
    """Starts what a `gradient` differentiates. Gives a token for that, and then its operands as new values."""


class Gradient(Op, names="gradient", effect=Effect.WRITE, stages=Stage.SOURCE):
    """Differentiates the operations since its mark, in the same region. Gives a slope for each value of the mark."""

    token: Value = operand(0)
    loss: Value = operand(1)
    memory: Value = operand(2)
    """The budget for saved states in bytes, or -1."""
    arrays: int

    @property
    def outputs(self) -> dict[Buffer, Buffer]:
        """For each of so many arrays, the zeros that become its gradient. A sparse field's go by `numberings`."""
        pairs: Any = self.operands[3 : 3 + 2 * self.arrays]
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    @property
    def numberings(self) -> dict[Buffer, tuple[Buffer, Value]]:
        """For sparse fields: one that holds the number of each active cell and else -1, and the count of those."""
        rest: Any = self.operands[3 + 2 * self.arrays :]
        return dict(zip(rest[::3], zip(rest[1::3], rest[2::3], strict=True), strict=True))


class Detach(Op, names="detach", effect=Effect.PURE, stages=Stage.SOURCE):
    """Its operand, without a derivative."""


class Rule(Op, names="rule", effect=Effect.OTHER, stages=Stage.SOURCE):
    """Gives some outputs, which were computed without derivatives, those that its body says.

    The body runs only in reverse, from the cotangents of the outputs to those of the inputs. The results are the
    outputs that are no arrays.
    """

    @property
    def outputs(self) -> Values:
        return self.operands[: len(self.body.args)]

    @property
    def inputs(self) -> Values:
        return self.operands[len(self.body.args) :]


# Control flow


class If(Op, names="if", effect=Effect.INERT, stages=Stage.ANY):
    """Gives the results of its first region if the condition holds, and else those of the second."""

    condition: Value = operand(0)
    likely: bool | None = None

    @property
    def cold(self) -> Region | None:
        """The branch that is not `likely`, if that is given."""
        return None if self.likely is None else self.regions[self.likely]


class Loop(Op, effect=Effect.INERT, stages=Stage.ANY):
    """A serial loop. It gives its last state."""

    state: Values
    most: int = 2**64
    """A bound on its iterations."""

    @property
    def carried(self) -> Values:
        """The state, as the arguments of the body."""
        return self.body.args[len(self.body.args) - len(self.results) :]

    @property
    def following(self) -> Values:
        """The state that the body leaves to the next iteration."""
        return self.body.results[len(self.body.results) - len(self.results) :]


class For(Loop, names="for"):
    """`for counter in range(start, stop): state = body(counter, *state)`"""

    start: Value = operand(0)
    stop: Value = operand(1)
    state: Values = operands(2)

    @property
    def counter(self) -> Value:
        return self.body.args[0]


class While(Loop, names="while", effect=Effect.OTHER):
    """`while condition: condition, *state = body(*state)`"""

    condition: Value = operand(0)
    state: Values = operands(1)


class Parallel(Op, names="parallel", effect=Effect.INERT, stages=Stage.SOURCE | Stage.LOOPS):
    """Runs `body(*index)` over the box from `starts` to `stops`, in no order.

    For each of the body's results, it gives the even-odd tree of a reducer over all iterations. If it has `outputs`,
    it reduces only the axes after those that are `kept`, and stores its last results there instead.
    """

    field: FieldParam | None = None
    """The field whose box this is. If that is sparse, only its active cells are visited."""
    reducers: tuple[str, ...] = ()
    exact: tuple[int, ...] = ()
    """The results that are totals of Python's integers; see `Elementwise.exact`."""
    is_statement: bool = False
    """Whether this is a whole-array statement, all of whose loads count as made before its stores."""
    vectorised: bool = False
    """Whether its iterations, rather than a loop or a tile inside it, fill the SIMD lanes. Its body is then 0-D."""
    kept: int = 0
    masked: bool = False
    """Whether the body's first load says if its cell is active, and all else runs only where it is."""
    chunks: bool = False
    """On a GPU: whether each iteration is a chunk of another loop, for one block of threads."""
    small: bool = False
    """On a GPU: whether one block runs all of it, as part of the serial code."""

    @property
    def rank(self) -> int:
        return len(self.regions[0].args)

    @property
    def bounds(self) -> Values:
        return self.operands[: 2 * self.rank]

    @property
    def starts(self) -> Values:
        return self.operands[: self.rank]

    @property
    def stops(self) -> Values:
        return self.operands[self.rank : 2 * self.rank]

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        """Its last operands."""
        return tuple(operand for operand in self.operands if isinstance(operand, Buffer))

    @property
    def sparse(self) -> FieldParam | None:
        return self.field if self.field and self.field.type.sparse else None

    @property
    def has_effect(self) -> bool:
        return bool(self.operands) and isinstance(self.operands[-1], Buffer)

    @property
    def shows_order(self) -> bool:
        """Whether it has a float scatter, whose rounding depends on the order of the iterations."""
        return any(op.reducer in ("add", "mul") and kind(op.value.dtype) == "f" for op in self.body.find(Scatter))

    def ordered_results(self, *, fastmath: bool) -> list[int]:
        """Those that depend on the order in which iterations are combined: float sums and products."""
        pairs = () if fastmath else enumerate(zip(self.reducers, self.results, strict=True))
        return [slot for slot, (reducer, total) in pairs if reducer in ("add", "mul") and kind(total.dtype) == "f"]


def outermost_loops(region: Region) -> Iterator[Parallel]:
    """The parallel loops in a region that lie in no other one of it."""
    for op in region.ops:
        if isinstance(op, Parallel):
            yield op
        else:
            for inner in op.regions:
                yield from outermost_loops(inner)
