"""What every way of keeping a field's elements has to offer."""

from abc import ABC, abstractmethod
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from plait.layout import Layout
from plait.storage.addressing import Box, Positions, common_shape, pieces, whole
from plait.storage.dtypes import Array, DType
from plait.storage.fieldtype import FieldType, Gate
from plait.storage.geometry import Geometry, Tiles
from plait.storage.gpu.driver import Gpu
from plait.storage.nodes import Nodes
from plait.storage.options import Options, Shape

READ_ONLY = "its memory is read-only. Pass a writable array, such as array.copy()"
OVERLAPPING = "several of its cells share memory, as after broadcasting. Pass an array with a place for each cell"


class Store(ABC):
    """Elements by position. Origins, boundaries and the checking of indices belong to the field above it.

    The methods that are not abstract suit a store in which every cell is active.
    """

    dtype: DType
    extents: Shape
    """For the field's axes and then the cell's."""
    ndim: int
    """How many of the axes are the field's."""
    nodes: Nodes | None = None
    gpu: Gpu | None = None
    """The GPU whose memory holds the elements, if one does."""
    must_wait = False
    """Whether another library may use that memory on another stream, so that no call may leave work on it in flight."""

    @abstractmethod
    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        """What the compiler sees: the type and the words."""

    @abstractmethod
    def narrowed(self, extents: Shape, ndim: int) -> "Store":
        """The same memory with extents that are no larger, and with the cell's axes starting at `ndim`."""

    @property
    @abstractmethod
    def layout(self) -> Any:
        """A `Layout`, or the `Tree` that the store was placed in."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def why_unwritable(self) -> str | None:
        """`READ_ONLY`, `OVERLAPPING` or None."""

    @cached_property
    def is_writable(self) -> bool:
        """This never changes, so the launcher reads it without running Python."""
        return self.why_unwritable() is None

    @abstractmethod
    def get_one(self, position: tuple[int, ...]) -> Any: ...

    @abstractmethod
    def set_one(self, position: tuple[int, ...], value: Array) -> None: ...

    @abstractmethod
    def get(self, at: Positions) -> Array:
        """A new array of the elements at `at`."""

    @abstractmethod
    def set(self, at: Positions, values: Array) -> None:
        """Store values of this dtype that broadcast to the shape of `at`. Of two for one position the later wins."""

    def view(self) -> Array | None:
        """The elements as an array that shares their memory, where strides can describe them."""
        return None

    def read(self, box: Box) -> Array:
        """A new row-major array of the elements in a box."""
        result = np.empty([len(axis) for axis in box], self.dtype)
        for where, at in pieces(box):
            result[where] = self.get(at)
        return result

    def write(self, box: Box, values: Array) -> None:
        """Store values of this dtype and of the box's shape."""
        for where, at in pieces(box):
            self.set(at, values[where])

    def assign(self, box: Box, source: "Store") -> None:
        """Store another store's elements, which have this dtype and, but for axes of extent 1, the box's shape."""
        self.write(box, source.read(whole(source.extents)).reshape([len(axis) for axis in box]))

    def fill(self, cell: Array) -> None:
        """Give every active cell this value."""
        self.write(whole(self.extents), np.broadcast_to(cell, self.extents))

    def active(self) -> Positions:
        """The active cells, over the field's axes, in row-major order."""
        shape = self.extents[: self.ndim]
        return list(np.indices(shape, np.int64).reshape(self.ndim, prod(shape)))

    @abstractmethod
    def blocks(self) -> Array:
        """The lowest cell of each active node of the last level, as a row, in row-major order."""

    def is_worth_compiling(self, reach: int = 0) -> bool:
        """Whether a kernel should list the active cells, or dilate them so far."""
        return False

    def is_active_one(self, position: tuple[int, ...]) -> bool:
        return True

    def is_active(self, at: Positions, gate: Gate) -> Array:
        return np.ones(common_shape(at), bool)

    def activate(self, at: Positions, gate: Gate) -> None:
        return

    def deactivate(self, at: Positions, gate: Gate) -> None:
        """Only for a gate of this store's own."""
        raise NotImplementedError

    def length(self, at: Positions) -> Array:
        """Only for a store of lists."""
        raise NotImplementedError

    def picture(self, origin: Shape) -> str | None:
        """The active blocks as SVG, if there are blocks."""
        return None

    def recover(self) -> None:
        """Make the store valid again, after a kernel has run out of memory in it."""
        return

    def dilate(self, cells: int, wrap: bool) -> None:
        return


class Dense(Store):
    """A store in one piece of memory, in which every cell has a fixed place."""

    @property
    @abstractmethod
    def geometry(self) -> Geometry: ...

    @abstractmethod
    def image(self) -> Array:
        """The bytes of the geometry's span in the CPU's memory, to be read only."""

    @property
    def layout(self) -> Layout:
        return self.geometry.layout

    @property
    def nbytes(self) -> int:
        return self.geometry.nbytes

    def blocks(self) -> Array:
        """Its tiles. Strides make one block of all cells."""
        shape, geometry = self.extents[: self.ndim], self.geometry
        digits = geometry.form.block.digits if isinstance(geometry, Tiles) else ()
        lowest = {digit.axis: digit.size for digit in digits if digit.divisor == 1}
        sides = [lowest.get(axis) or max(extent, 1) for axis, extent in enumerate(shape)]
        counts = [-(-extent // side) for extent, side in zip(shape, sides, strict=True)]
        return np.indices(counts, np.int64).reshape(self.ndim, prod(counts)).T * np.array(sides, np.int64)
