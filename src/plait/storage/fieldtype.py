"""What the compiler sees of a field: a hashable type, and a few words of run-time data.

There is one addressing scheme. With `p` a coordinate less the origin, cell axes last:

    slot = 0
    for hop in hops:
        slot = table_of(hop)[slot * hop.size + sum(digit(p) for digit in hop.digits)]
    offset = slot * block.size + swizzle(offset + sum of the block's digits on field axes) * pitch
                               + sum of the block's digits on cell axes
    address = data + offset * unit

A dense field has no hops. Slot 0 of every pool below the root is a read-only node: of zeros in a table, of the
background in the data. So a read needs no branch. An inactive cell in an active block holds its value too, which is the
background unless the tree has tiles, so a read never looks at a mask or a length.
"""

from enum import IntEnum
from math import prod
from typing import Any, Literal

import numpy as np

from plait._lightclass import lightclass
from plait.layout import Swizzle

Boundary = Literal["error", "constant", "clamp", "wrap"]

COORDINATE_LIMIT = 2**60
"""No coordinate of a field lies further from zero, so index arithmetic on them cannot overflow."""

NARROW_LIMIT = 2**31 - 2**20
"""Below this, an index and its neighbours fit in an int32."""

CACHE_LINE = 64
"""In bytes. Only speed depends on it."""

STRETCH, SUMMARISED = 2**8, 2**13
"""See `Header.SUMMARY`."""

SHORT = 4
"""Extents and strides up to this are part of a strided field's type."""


@lightclass
class Digit:
    """One term of an offset: `p[axis] // divisor % size * stride`.

    An axis's digits tile it: the lowest has divisor 1, and each next divisor is the last one times its size.
    """

    axis: int
    divisor: int
    size: int | None
    """None for the highest digit of an axis, which needs no modulo."""
    stride: int | None
    """None where it is the axis's `Word.STRIDE`."""


@lightclass
class Stage:
    """The in-place levels of one node, with digits in storage order, the fastest first."""

    digits: tuple[Digit, ...]
    size: int | None
    """The entries in a node or, for a dense field, those readable from `data` on. None if not fixed by the type."""

    def value_of(self, digit: Digit, entry: Any) -> Any:
        """The inverse of a hop: one digit's value in the number of an entry, which may be an array or traced."""
        later = self.digits[self.digits.index(digit) + 1 :]
        end = next((other.stride for other in later if other.stride), self.size or 1)
        return entry // digit.stride % (end // digit.stride) if digit.stride else 0


@lightclass
class Gate:
    """What decides whether a node of one level is active. A dense level has the gate of the sparse one above it.

    none      always
    slot      the slot after `depth` hops is at least `Header.INACTIVE`
    mask      the cell's bit is 1, as in `storage/masks.py`; `depth` is all the hops
    length    the position on `axis` is below the list's int64 length. Hop number `depth` has that axis as its
              fastest, and the lengths lie as its entries would without it
    """

    test: Literal["none", "slot", "mask", "length"]
    depth: int
    axis: int = 0
    is_own: bool = True
    """False for a dense level."""


@lightclass
class FieldType:
    """All that is compiled in. A None stands for a word that is read at run time."""

    dtype: np.dtype[Any]
    ndim: int
    extents: tuple[int | None, ...]
    """For the field's axes and then the cell's. The cell's are never None."""
    origin: tuple[int | None, ...]
    """For the same axes. The cell's are 0."""
    block: Stage
    unit: int
    """Bytes to one step of an offset: the item size, or 1 where a stride is no multiple of that."""
    hops: tuple[Stage, ...] = ()
    offset: int = 0
    swizzle: Swizzle | None = None
    pitch: int = 1
    """1 unless there is a swizzle, which then moves whole cells of this many elements."""
    boundary: Boundary = "error"
    background: bytes = b""
    """One cell in row-major order; empty for all-zero bytes."""
    narrow: bool = True
    """Whether every extent and every offset is below `NARROW_LIMIT`."""
    gates: tuple[Gate, ...] = ()
    """For each level of a sparse field's tree."""
    device: str = "cpu"
    """Or the name of the GPU, in whose memory the addresses then are."""
    is_bits: bool = False
    """Whether offsets count bits, as they do in a tree's masks."""

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def cell(self) -> tuple[int, ...]:
        return tuple(extent or 0 for extent in self.extents[self.ndim :])

    @property
    def sparse(self) -> bool:
        return bool(self.hops)

    @property
    def is_strided(self) -> bool:
        """Whether each axis has one distance in memory between all neighbours."""
        return not self.hops and not self.swizzle and all(digit.size is None for digit in self.block.digits)

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing that a NumPy array lacks."""
        has_options = self.boundary != "error" or self.background or self.cell or self.origin != (0,) * self.rank
        return self.is_strided and not has_options

    @property
    def open_words(self) -> list[int]:
        """The positions of the extents, origins and strides that are left to run time, in order."""
        strides = {digit.axis for digit in self.block.digits if digit.stride is None}
        return [
            word.of(axis)
            for axis, (extent, origin) in enumerate(zip(self.extents, self.origin, strict=True))
            for word, is_open in zip(AXIS_WORDS, (extent is None, origin is None, axis in strides), strict=True)
            if is_open
        ]

    def fixed_word(self, position: int) -> int:
        """One of the others. A word that means nothing for this type is 0."""
        if position < Word.EXTENT:
            return 0
        axis, kind = divmod(position - Word.EXTENT, len(AXIS_WORDS))
        stride = next((digit.stride for digit in self.block.digits if digit.axis == axis), 0)
        return (self.extents[axis], self.origin[axis], stride)[kind] or 0

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The extents of a sparse field's leaf blocks."""
        above = [digit for hop in self.hops for digit in hop.digits]
        return tuple(
            min((digit.divisor for digit in above if digit.axis == axis), default=self.extents[axis] or 1)
            for axis in range(self.ndim)
        )

    @property
    def block_cells(self) -> int:
        return (self.block.size or 1) // prod(self.cell)

    @property
    def wraps_within_a_block(self) -> bool:
        """Whether a sparse field wraps at an edge that is not that of its blocks."""
        pairs = zip(self.extents, self.block_shape, strict=False)
        return self.boundary == "wrap" and any((extent or 0) % side for extent, side in pairs)

    @property
    def list_entries(self) -> int:
        """A list's entries in its first table."""
        hop, axis = self.hops[self.gate().depth], self.gate().axis
        return next((digit.stride for digit in hop.digits if digit.axis != axis), hop.size) or 1

    def gate(self, level: int | None = None) -> Gate:
        """That of a level, by default of the innermost sparse one. A dense field has any level that is asked for."""
        if not self.gates:
            return Gate("none", 0, is_own=False)
        if level is None:
            return next(gate for gate in reversed(self.gates) if gate.is_own)
        if level >= len(self.gates):
            raise ValueError(f"the field's tree has no level {level}; its levels are 0 to {len(self.gates) - 1}")
        return self.gates[level]

    def closable_gate(self, level: int | None) -> Gate:
        """The gate of a level that is to be deactivated."""
        if (gate := self.gate(level)).is_own:
            return gate
        if not self.gates:
            raise ValueError("a dense field's cells are always active; give its tree a bitmasked or pointer level")
        sparse = ", ".join(str(number) for number, gate in enumerate(self.gates) if gate.is_own)
        raise ValueError(f"level {level} is dense, so it cannot be deactivated; the sparse levels are: {sparse}")

    def list_gate(self) -> Gate:
        if (gate := self.gate()).test != "length":
            raise TypeError('this field has no lists; end its tree with a level such as .dynamic("j", 1024)')
        return gate


class Word(IntEnum):
    """Positions in a field's run-time words. The last three repeat for each axis, cell axes included."""

    DATA = 0
    """The address of offset 0, where an element can be read even if the field is empty."""
    HEADER = 1
    """The address of the tree's header, or 0 for a dense field."""
    EXTENT = 2
    ORIGIN = 3
    STRIDE = 4

    def of(self, axis: int) -> int:
        return self + 3 * axis


AXIS_WORDS = Word.EXTENT, Word.ORIGIN, Word.STRIDE


class Tiling(IntEnum):
    """What a bitmasked tree may have of `storage/tiles.py`."""

    NONE = 0
    INACTIVE = 1
    """Inactive tiles and cells that do not hold the background. So a block is kept when it loses its last mark."""
    ACTIVE = 2
    """Active tiles too. They get blocks before anything lists or deactivates cells."""


class Header(IntEnum):
    """Positions in the int64 words that the fields of one tree share, and that compiled code changes.

    Buffers never move. To activate a node, take a slot from the hop's `FREE` stack or else slot `USED`, give it the
    background, publish it in the table and set `LISTED` to -1. Free nodes and those from `USED` on hold zero bytes,
    except in the blocks of a field with a background. Nodes are released only outside parallel loops.
    """

    LISTED = 0
    """The blocks in the list, or -1 if it must be made again. Only compiled code makes it."""
    LIST = 1
    """The address of room for `ndim` int64 words a block, for as many blocks as the last pool can hold."""
    FILLS = 2
    """As `MEMBERS`, for the fields whose background is not zero bytes. A new block of one is a copy of its block 0."""
    MEMBERS = 3
    """The address of int64 triples (data address, bytes a block, item size) for each field, then a 0."""
    STATE = 4
    """The address of the masks or the lengths."""
    LOOPS = 5
    """How many parallel loops that deactivate have begun."""
    STALE = 6
    """The blocks below this slot still hold the marked cells that they had when the tree was cleared. The next
    activation first zeroes those cells, or the whole blocks, and sets this to 0."""
    WIPED = 7
    """Two int32, which start at 0: the stale blocks that threads have claimed, and those that they have finished."""
    TABLE = 8
    """The address of the hop's int32 nodes. This and all that follow repeat for each hop, in two cache lines each."""
    LOCK = 9
    """A spin lock among the workers of one launch."""
    USED = 10
    """The nodes ever taken from the pool that the hop points into, slot 0 included."""
    CAPACITY = 11
    """The most nodes that the pool can ever hold."""
    SPARE = 12
    """How many of those have been released."""
    FREE = 13
    """The address of their int32 slots."""
    STAMPS = 14
    """The address of an int64 for each node: the value of `LOOPS` when a loop last asked to deactivate it, or less."""
    SUMMARY = 15
    """The address of a byte for each `STRETCH` entries of the hop's tables, which is 0 only if all those are shared. It
    has 32 to spare. There is none, and this is 0, unless a node has `SUMMARISED` entries."""
    BACKED = 16
    """The nodes that have memory. None beyond them may be touched, except by a GPU, to which they hold anything."""
    GROUP = 17
    """A Python object, whose `grow(count)` tries to find memory for so many nodes, and gives the new `BACKED`."""
    SHARED = 18
    """The slots below this are read-only, and any number of entries may lead to each: slot 0, then the nodes of
    inactive tiles, and then those of active ones. Activation gives an entry a copy of its node."""
    INACTIVE = 19
    """Where the nodes of active tiles start. Like `SHARED`, this never changes once the tree is made."""
    NODE = 20
    """The bytes of one node of the hop's tables."""
    TILING = 21
    """A `Tiling`. Only that of the first hop counts."""
    LOST = 22
    """On a GPU: whether a thread has taken a slot for an entry that another then filled first."""

    def of(self, hop: int) -> int:
        return self + 16 * hop
