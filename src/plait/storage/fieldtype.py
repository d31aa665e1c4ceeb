"""What the compiler sees of a field: a hashable type, and a few words of run-time data.

There is one addressing scheme. With `p` a coordinate less the origin, cell axes last:

    slot = 0
    for hop in hops:
        slot = table_of(hop)[slot * hop.size + sum(digit(p) for digit in hop.digits)]
    offset = slot * block.size + swizzle(offset + sum of the block's digits on field axes) * pitch
                               + sum of the block's digits on cell axes
    address = data + offset * unit

A dense field has no hops. Slot 0 of every pool below the root is a read-only node: of zeros in a table, of the
background in the data. So a read needs no branch.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from plait.layout import Swizzle

Boundary = Literal["error", "constant", "clamp", "wrap"]

COORDINATE_LIMIT = 2**60
"""No coordinate of a field lies further from zero, so index arithmetic on them cannot overflow."""

NARROW_LIMIT = 2**31 - 2**20
"""Below this, an index and its neighbours fit in an int32."""

SHORT = 4
"""Extents and strides up to this are part of a strided field's type."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Stage:
    """The in-place levels of one node, with digits in storage order, the fastest first."""

    digits: tuple[Digit, ...]
    size: int | None
    """The entries in a node or, for a dense field, those readable from `data` on. None if not fixed by the type."""


@dataclass(frozen=True)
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

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def cell(self) -> tuple[int, ...]:
        return tuple(extent or 0 for extent in self.extents[self.ndim :])

    @property
    def sparse(self) -> bool:
        return bool(self.hops)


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


class Header(IntEnum):
    """Positions in the int64 words that the fields of one tree share, and that compiled code changes.

    Buffers never move. To activate a node, take slot `USED` of the hop's pool, give it the background, count it,
    publish it in the table and set `LISTED` to -1. Nodes from `USED` on hold zero bytes.
    """

    LOCK = 0
    """A spin lock among the workers of one launch."""
    LISTED = 1
    """The blocks in the list, or -1 if it must be made again. Only compiled code makes it."""
    LIST = 2
    """The address of room for `ndim` int64 words a block, for as many blocks as the last pool can hold."""
    FILLS = 3
    """The address of int64 pairs (data address, bytes a block), one for each field whose background is not zero
    bytes, and then a 0. A new block of such a field is a copy of its block 0."""
    TABLE = 4
    """The address of the hop's int32 nodes. This and the next two repeat for each hop."""
    USED = 5
    """The nodes in use in the pool that the hop points into, slot 0 included."""
    CAPACITY = 6

    def of(self, hop: int) -> int:
        return self + 3 * hop
