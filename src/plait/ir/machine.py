"""The table of the operations that passes add to those of `plait.ir.operations`.

Their values are 0-D or 1-D. An address is an int64. Once lowered, a shift's count is in range.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from plait._lightclass import lightclass
from plait.ir.nodes import (
    Buffer,
    Effect,
    FieldParam,
    Function,
    Op,
    Region,
    Stage,
    Value,
    Values,
    operand,
    operands,
    optional,
)
from plait.ir.operations import Access, Atomic, Parallel, Print
from plait.ir.plan import Plan
from plait.ops import Tracer
from plait.storage import fieldtype

_CPU = Stage.LOOPS | Stage.TASKS | Stage.MACHINE
_GPU = Stage.GRIDS | Stage.DEVICE

BYTES = fieldtype.FieldType(np.dtype(np.uint8), 1, (None,), (None,), fieldtype.Stage((), None), 1)
"""The type of memory that has no layout yet."""


# Values


class Assume(Op, names="assume", effect=Effect.INERT, stages=Stage.LOWERED):
    """The value, which at this place is known to lie in a closed interval."""

    value: Value = operand(0)
    low: int
    high: int


class Vote(Op, names="any all", effect=Effect.PURE, stages=Stage.LOWERED):
    mask: Value = operand(0)


class Fence(Op, names="fence", effect=Effect.PURE, stages=Stage.LOWERED):
    """The value, which the code generator must not merge into its user."""

    value: Value = operand(0)


class Quotient(Op, names="quotient", effect=Effect.PURE, stages=Stage.MACHINE | Stage.DEVICE):
    """Of two integers: truncating, and never by 0 or with overflow."""


# Buffers


class Alloc(Op, names="alloc", effect=Effect.INERT, stages=_CPU):
    """Gives the results of `body(buffer)`, which has so many `BYTES` to itself, at address 0 if memory is short."""

    size: Value = operand(0)


class Derivation(Op, effect=Effect.PURE, stages=Stage.LOWERED):
    """Gives a buffer that lies in the memory of another."""

    memory: Buffer = operand(0)

    def define(self, tracer: Tracer, types: Sequence[Any]) -> Values:
        buffer = Buffer(types[0], self)
        buffer.root = self.memory.root if isinstance(self.memory, Buffer) else buffer
        if isinstance(self, Described):
            buffer.name = self.label
        if isinstance(self, (Replica, Part)):
            buffer.name, buffer.owner, buffer.tree = self.original.name, self.original.owner, self.original.tree
        return (buffer,)


class View(Derivation, names="view"):
    """Elements at strides from an address. It has no bounds, so accesses to it must be proved."""

    address: Value = operand(1)
    strides: Values = operands(2)


class Described(Derivation, names="described"):
    """An array that the function has made or chosen. Its `memory` is scratch, or else just an address."""

    words: Values = operands(1)
    """The `open_words` of its type."""
    label: str


class Heap(Op, names="acquire retain release was_blank", effect=Effect.WRITE, stages=Stage.LOWERED):
    """Counts the references to a block of the heap, by its address. An address of 0 stands for a field's memory.

    `acquire` takes a number of bytes, and gives a block with one reference, or 0 if memory is short.
    `was_blank` gives 1 if that block came full of zeros. Only CPUs have it.
    """


class Replica(Derivation, names="replica"):
    """A private copy or a snapshot: it has the bounds, tree and errors of the original, but its data at an address."""

    address: Value = operand(1)
    original: Buffer = operand(2)
    strides: Values = operands(3)
    """Its own, if its layout is not that of the original."""


class Part(Derivation, names="part"):
    """The masks, lengths, table or stamps of a field's tree, in the field's coordinates."""

    original: FieldParam = operand(0)
    word: int
    """The word of the tree's header that has their address."""


class WordOf(Op, names="word", effect=Effect.PURE, stages=Stage.ANY):
    """One of the run-time words of a buffer's descriptor."""

    buffer: Buffer = operand(0)
    position: int


# Loops on a CPU


class Planned(Parallel, names="planned", stages=Stage.LOOPS):
    """A parallel loop whose order has been chosen."""

    plan: Plan
    trips: int | None = None
    """About how many iterations it has, if its bounds do not show that."""
    planes: tuple[int, ...] = ()
    """For each output, the plane that gets the subtrees of its groups; see `plait.passes.reductions.subtrees`."""

    @property
    def is_by_rows(self) -> bool:
        """Whether its boxes are single groups, which follow each other along rows."""
        return not (self.plan.rolled or self.plan.unrolled or self.sparse)


class Partitioned(Planned, names="partitioned"):
    """A planned loop with versions of its body. `lows` and `highs` follow its bounds, and are a half-open box.

    The `interior` may run only in that box, and the `rim` in the box's rows. The first region may run anywhere.
    """

    has_border: bool
    """Whether the interior may be smaller than the loop although no check fails."""

    @property
    def lows(self) -> Values:
        return self.operands[2 * self.rank : 3 * self.rank]

    @property
    def highs(self) -> Values:
        return self.operands[3 * self.rank : 4 * self.rank]

    @property
    def interior(self) -> Region:
        return self.regions[1]

    @property
    def rim(self) -> Region | None:
        return self.regions[2] if len(self.regions) > 2 else None


class Portion(Op, names="portion", effect=Effect.INERT, stages=Stage.LOOPS):
    """Gives the results of its body, whose parallel loop visits only one of `count` parts of its boxes."""

    number: Value = operand(0)
    count: Value = operand(1)
    blocks: Values = operands(2)
    """For a sparse loop, the address and the length of its list of blocks."""
    axes: tuple[int, ...]
    """Those along which the loop may be cut."""


class Launch(Op, names="launch", effect=Effect.INERT, stages=Stage.TASKS | Stage.MACHINE):
    """Runs `body(task)` for each task, on any threads."""

    tasks: Value = operand(0)
    growing: frozenset[int]
    """The trees in which it may activate blocks."""
    is_narrow: bool = False
    """Whether it is quicker in registers of at most 256 bits."""


class Lanes(Op, names="lanes", effect=Effect.INERT, stages=Stage.LOOPS | Stage.TASKS):
    """Runs the 0-D `body(*index)` in each lane of the mask, and gives its results by lane."""

    mask: Value = operand(0)
    index: Values = operands(1)


class Call(Op, names="call", effect=Effect.WRITE, stages=Stage.LOWERED):
    """Runs a function of `plait.passes.routines` on int64 words. One operand may be 1-D, and is given by address."""

    routine: Function
    work: int = 0
    """About how many operations it takes, if that should count towards cutting a loop into tasks."""


class PureCall(Call, names="query", effect=Effect.PURE, stages=Stage.LOWERED):
    """The same for a routine whose one result follows from its operands alone."""


class Wait(Op, names="lock spin", effect=Effect.WRITE, stages=_CPU):
    """`lock` takes the spin lock at an address. `spin` is one turn, of this number, of waiting for other threads."""


class Grow(Op, names="grow", effect=Effect.WRITE, stages=_CPU):
    """Asks the host for memory for so many nodes of a tree's `Header.GROUP`, and gives how many have it, or 0."""

    group: Value = operand(0)
    count: Value = operand(1)


@lightclass(eq=False)
class Version(Function):
    """A branch of a kernel as a function of its own, which is compiled when it first runs."""

    stage: Stage = Stage.LOOPS
    """How far it had been lowered when it was outlined."""
    is_cold: bool = False
    growing: frozenset[int] | None = None
    """That of the launch around it, if there is one."""
    is_planned: bool = True
    """If not, all the passes after fission are still to run."""


class Invoke(Op, names="invoke", effect=Effect.WRITE, stages=_CPU):
    """Gives the results of a version on its operands. The version may touch any buffer, and may fail."""

    version: Version


# More accesses in logical coordinates


class Take(Atomic, names="take", stages=Stage.LOOPS | Stage.TASKS):
    """Consecutive numbers for all lanes, idle ones too, from a counter that only the open task uses.

    They stay near the value when the count goes beyond it.
    """

    reducer: str = "add"


class Hint(Access, names="hint", effect=Effect.OTHER, stages=Stage.SOURCE | Stage.LOOPS | Stage.TASKS):
    """Prefetches the elements. The index may be garbage."""


class Bundle(Op, stages=Stage.TASKS):
    """Accesses at constant shifts from one index, which is inside the buffer in the lanes of the mask."""

    buffer: Buffer = operand(0)
    mask: Value = operand(1)
    shifts: tuple[tuple[int, ...], ...]
    label: str = ""
    active: bool = False

    @property
    def index(self) -> Values:
        return self.operands[2 : 2 + self.buffer.type.rank]


class Loads(Bundle, names="loads", effect=Effect.READ):
    """Gives an element for each shift."""


class Scatters(Bundle, names="scatters", effect=Effect.WRITE):
    """Has a value for each shift, after the index."""

    reducer: str


# Accesses to addresses


class Addressed(Op, stages=Stage.LOWERED):
    """Reaches the bytes at `base + offset * unit`."""

    base: Value = operand(0)
    offset: Value = operand(1)
    unit: int
    forward: bool = False
    """Whether no offset is negative. A CPU then widens them for free."""
    ordered: bool = False
    """Whether a read of one element acquires, and a write or a swap releases, what other threads have written."""
    is_aligned: bool = False
    """On a GPU: whether the address is a multiple of the size of the whole vector."""
    space: Literal["shared", "local"] | None = None
    """On a GPU: the memory of a block or a thread, if it is not the device's."""
    field: Buffer | None = None
    """On a GPU: the buffer that the address lies in, as a name for its type and its alignment."""


class Read(Addressed, names="read", effect=Effect.READ):
    """Consecutive elements. Those masked off are not touched. On a GPU the mask is 0-D, and they give zeros."""

    mask: Value | None = optional(2)


class Write(Addressed, names="write", effect=Effect.WRITE):
    value: Value = operand(2)
    mask: Value | None = optional(3)
    stream: bool = False
    """Whether it goes around the caches. Its address is then a multiple of its size."""


class Gather(Addressed, names="gather", effect=Effect.READ, stages=_CPU):
    """One element for each offset."""


class Spread(Addressed, names="spread", effect=Effect.WRITE, stages=Stage.MACHINE):
    """The opposite of a gather, in lane order."""

    value: Value = operand(2)
    mask: Value = operand(3)


class Lookup(Addressed, names="lookup", effect=Effect.PURE):
    """A read or a gather of memory that the launch around it does not change."""


class Exchange(Addressed, names="exchange", effect=Effect.WRITE):
    """One atomic update, giving the old value."""

    value: Value = operand(2)
    expected: Value = operand(3)
    reducer: str


class Prefetch(Addressed, names="prefetch", effect=Effect.OTHER, stages=_CPU):
    """A hint, which cannot fault."""


# On a GPU, whose code is 0-D but for what a `read` gives and a `write` takes


ALLOCATING_BLOCKS = 256
"""The most blocks in a grid whose threads make arrays, as all of those may need their memory at once."""
HEAP_START = 32 + 8 * 256 * ALLOCATING_BLOCKS
"""The bytes that the heap of such a grid keeps for itself: a counter, and a word for each thread."""


class Aligned(NamedTuple):
    """That a field is made of whole aligned vectors."""

    width: int
    """The elements in a vector."""
    multiples: dict[int, int]
    """What some of the field's words are multiples of, by their positions."""


class Device(Op, names="device", effect=Effect.OTHER, stages=Stage.LOOPS):
    """Gives the results of its body, which is serial code that has to run where the fields are."""


class Grid(Op, names="grid", effect=Effect.WRITE, stages=_GPU):
    """Runs `body(block, thread)`. The host goes on at once unless it `waits`."""

    blocks: Value = operand(0)
    threads: Value = operand(1)
    waits: Value = operand(2)
    aligned: Mapping[Buffer, Aligned]


class Request(Print, names="request", effect=Effect.WRITE, stages=Stage.LOWERED):
    """As `print`, but `render` stands for something that Python does for the code, such as launching a grid."""


class Reserve(Op, names="reserve", effect=Effect.OTHER, stages=Stage.LOOPS | _GPU):
    """Gives a buffer of so many `BYTES`, which a block shares or each thread has to itself."""

    space: Literal["shared", "local"]
    size: int

    def define(self, tracer: Tracer, types: Sequence[Any]) -> Values:
        return (Buffer(BYTES, self),)


class Barrier(Op, names="barrier", effect=Effect.WRITE, stages=_GPU):
    """Waits for the threads of the block."""


class Swap(Op, names="swap", effect=Effect.OTHER, stages=_GPU):
    """The value of the thread of this warp whose number differs in the bits of `distance`."""

    value: Value = operand(0)
    distance: int


class Product(Op, names="product", effect=Effect.PURE, stages=Stage.DEVICE):
    """Of two uint32, as an int64."""


class Poll(Op, names="poll", effect=Effect.OTHER, stages=Stage.DEVICE):
    """Counts iterations, and now and then ends the thread if the host says so."""

    iterations: Value = operand(0)


class Rank(Op, names="rank", effect=Effect.OTHER, stages=_GPU):
    """Orders the checks and prints that follow among those of other threads."""

    number: Value = operand(0)
