"""`Field`: a store's elements at coordinates, as Python sees them."""

import copy
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from math import prod
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait import _habits as habits
from plait.storage import exports, interop
from plait.storage.addressing import Positions, whole
from plait.storage.dtypes import Array, DType
from plait.storage.gpu.driver import as_device
from plait.storage.indexing import Bounds, BoxSelection, PointSelection, list_is_full, locate, select
from plait.storage.options import Options, Shape, as_integer
from plait.storage.store import Store


class Field:
    """An n-D grid of cells, addressed by logical coordinates whatever its layout in memory.

    Make one with `plait.field`, `plait.asfield` or `Tree.place`. It can be pickled.
    """

    __slots__ = ("__weakref__", "_attrs", "_nodes", "_options", "_store", "_type", "_words")

    _cut_from: Mapping[int, int] = MappingProxyType({})
    """For a chunk of a Dask array, the axes along which it differs from the array, and the array's extents there."""

    def __init__(self, store: Store, options: Options) -> None:
        if type(options) is not Options:
            raise TypeError("make a field with plait.field(), plait.asfield() or tree.place()")
        self._store = store
        self._options = options
        self._nodes = store.nodes
        self._type, self._words = store.describe(options)

    @property
    def shape(self) -> Shape:
        """The extent of each axis, without the cell's."""
        return self._store.extents[: self._store.ndim]

    @property
    def ndim(self) -> int:
        """The number of axes, without the cell's."""
        return self._store.ndim

    @property
    def dtype(self) -> DType:
        """The type of an element."""
        return self._type.dtype

    @property
    def cell(self) -> Shape:
        """The shape of the vector in each cell; `()` for scalars."""
        return self._store.extents[self._store.ndim :]

    @property
    def origin(self) -> Shape:
        """The lowest coordinate."""
        return self._options.origin

    @property
    def layout(self) -> Any:
        """The `Layout` of a dense field, or the `Tree` of a sparse one."""
        return self._store.layout

    @property
    def device(self) -> str:
        """Where the memory is: "cpu", "cuda" for the first GPU, or "cuda:N"."""
        return self._type.device

    @property
    def nbytes(self) -> int:
        """The memory in use now. Fields that were placed together each count a share of the tree's tables."""
        return self._store.nbytes

    @property
    def attrs(self) -> dict[str, Any]:
        """Numbers, strings and small arrays by name, which are saved and pickled with the field."""
        if not hasattr(self, "_attrs"):
            self._attrs: dict[str, Any] = {}
        return self._attrs

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = dict(attrs)

    def to(self, device: str) -> "Field":
        """A copy on `device` with the same layout and options; the field itself, if it is there already."""
        return self if as_device(device) is self._store.gpu else copies_on(device, [self])[0]

    def to_numpy(self) -> Array:
        """A new row-major array of all cells, with the cell's axes last."""
        return self._store.read(whole(self._store.extents))

    def fill(self, value: ArrayLike) -> None:
        """Set every active cell to `value`."""
        self._check_writable("field")
        self._store.fill(self._converted(value, self.cell).copy())

    def active(self) -> tuple[Array, ...]:
        """The coordinates of the active cells in row-major order, an array for each axis."""
        if self._store.is_worth_compiling():
            return tuple(_compiled().active(self))
        return tuple(axis + low if low else axis for axis, low in zip(self._store.active(), self.origin, strict=True))

    def blocks(self) -> Array:
        """The lowest coordinate of each active node of the last level, as an N x ndim array in row-major order."""
        return self._store.blocks() + np.array(self.origin, np.int64)

    def is_active(self, p: Any, level: int | None = None) -> Any:
        """Whether the node of `level` that holds the cell `p` is active. Index arrays give an array of answers."""
        position = self._position(p)
        if position is not None and len(position) == self.ndim and level is None:
            return self._store.is_active_one(position)
        cells = locate(self._bounds, p, writing=False)
        if all(self.shape):
            found = self._store.is_active(cells.at, self._type.gate(_as_level(level))) & ~cells.outside
        else:
            found = np.zeros(cells.shape, bool)
        return found if cells.shape else bool(found)

    def activate(self, p: Any, level: int | None = None) -> None:
        """Activate the path to the cell `p`, down to `level`. Index arrays activate many cells."""
        self._store.activate(locate(self._bounds, p, writing=True).at, self._type.gate(_as_level(level)))

    def deactivate(self, p: Any, level: int | None = None) -> None:
        """Drop the node of `level` that holds the cell `p`, with all below it. A list is emptied.

        This affects the fields placed with this one too. Index arrays deactivate many nodes.
        """
        gate = self._type.closable_gate(_as_level(level))
        self._store.deactivate(locate(self._bounds, p, writing=True).at, gate)

    def length(self, prefix: Any = ()) -> Any:
        """The length of the list at `prefix`, a coordinate without the list's axis. Index arrays give an array."""
        cells = locate(self._bounds, self._in_list(prefix, 0), writing=False)
        lengths = np.where(cells.outside, 0, self._store.length(cells.at) if all(self.shape) else 0)
        return np.array(np.broadcast_to(lengths, cells.shape)) if cells.shape else int(lengths)

    def append(self, prefix: Any, value: ArrayLike) -> int:
        """Add a cell to the list at `prefix`, a coordinate without the list's axis. Returns its index on that axis."""
        axis, cells = self._type.list_gate().axis, locate(self._bounds, self._in_list(prefix, 0), writing=True)
        if cells.shape:
            raise IndexError("append() adds one cell to one list; to write many cells, assign to x[index]")
        assert self._nodes
        with self._nodes.lock:
            if (length := int(self._store.length(cells.at))) == self.shape[axis]:
                raise list_is_full("field", length)
            self[self._in_list(prefix, length)] = value
        return self.origin[axis] + length

    def dilate(self, cells: int = 1) -> None:
        """Activate the box of `2 * cells + 1` a side around each active cell, cut off at the edge or wrapped."""
        if (cells := as_integer(cells, "cells")) < 0:
            raise ValueError(f"cannot dilate by {cells} cells; give 0 or more")
        if self._store.is_worth_compiling(cells) and not self._type.wraps_within_a_block:
            _compiled().dilate(self, cells)
        else:
            self._store.dilate(cells, wrap=self._type.boundary == "wrap")

    def clear(self) -> None:
        """Deactivate every cell, also in the fields placed with this one. A dense field gets its background."""
        if self._nodes is None:
            self.fill(self._background)
        else:
            with self._nodes.lock:
                self._nodes.clear()

    def __getitem__(self, key: Any) -> Any:
        position = self._position(key)
        if position is not None and len(position) == len(self._store.extents):
            return self._store.get_one(position)
        match self._select(key, position, writing=False):
            case BoxSelection(box, shape):
                values = self._store.read(box).reshape(shape)
            case points:
                values = self._gather(points)
        values.flags.writeable = False
        return values if values.ndim or _has_ellipsis(key) else values[()]

    def __setitem__(self, key: Any, value: "ArrayLike | Field") -> None:
        self._check_writable("field")
        position = self._position(key)
        if position is not None and len(position) == len(self._store.extents):
            self._store.set_one(position, self._converted(value, ()))
            return
        match self._select(key, position, writing=True):
            case BoxSelection(box, shape):
                source = self._store.gpu and _gpu_store(value)
                if source and (source.dtype, source.extents) == (self.dtype, shape):
                    self._store.assign(box, source)
                else:
                    self._store.write(box, self._converted(value, shape).reshape([len(axis) for axis in box]))
            case PointSelection(at, _, shape):
                values = self._converted(value, shape)
                if values.size:
                    self._store.set(at, values)

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a field has no attribute {name!r}. {habits.ATTRIBUTES.get(name, '')}".rstrip())

    def __iter__(self) -> NoReturn:
        raise TypeError("only a kernel can loop over a field; in Python, use zip(*x.active()) or x.to_numpy()")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if (view := self._store.view()) is not None:
            return np.array(view, dtype, copy=copy)
        if copy is False:
            gpu = self._store.gpu
            why = f"this field is on {gpu.name}" if gpu else "strides cannot describe this field's layout"
            raise ValueError(f"{why}, so an array must be a copy; use to_numpy()")
        values = np.asarray(self.to_numpy(), dtype)
        # Whoever did not ask for a copy may expect a write to reach the field.
        values.flags.writeable = bool(copy) or values.dtype != self.dtype
        return values

    def __buffer__(self, flags: int) -> memoryview:
        return exports.shared_view(self._store).data

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return exports.export(self._store, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.device_of(self._store)

    def __copy__(self) -> "Field":
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        parts = [f"shape={self.shape}", f"dtype={self.dtype}"]
        if self.cell:
            parts.append(f"cell={self.cell}")
        if any(self.origin):
            parts.append(f"origin={self.origin}")
        if self._options.background:
            parts.append(f"background={self._background.tolist()}")
        if self._options.boundary != "error":
            parts.append(f"boundary={self._options.boundary!r}")
        if self._type.unit == self.dtype.itemsize:
            parts.append(f"layout={self.layout}")
        if self._store.gpu:
            parts.append(f"device={self.device!r}")
        return f"Field({', '.join(parts)})"

    def _repr_svg_(self) -> str | None:
        """A notebook shows a sparse field's active blocks."""
        return self._store.picture(self.origin)

    @property
    def _background(self) -> Array:
        """One cell of background."""
        data = self._options.background
        return np.frombuffer(data, self.dtype).reshape(self.cell) if data else np.zeros(self.cell, self.dtype)

    @property
    def _bounds(self) -> Bounds:
        axes = [range(low, low + extent) for low, extent in zip(self.origin, self.shape, strict=True)]
        return Bounds([*axes, *map(range, self.cell)], self.ndim, self._type.boundary)

    def _get(self, at: Positions) -> Any:
        """The elements at positions that are counted from the origin and lie inside the field and the cell."""
        return self._store.get(at)[()]

    def _set(self, at: Positions, values: Array) -> None:
        """Store at such positions, activating them. Of two values for one position the later wins."""
        self._store.set(at, values if len(at) else np.reshape(values, ()))

    def _check_writable(self, name: str) -> None:
        if reason := self._store.why_unwritable():
            raise ValueError(f"cannot write to `{name}`: {reason}")

    def _in_list(self, prefix: Any, position: int) -> tuple[Any, ...]:
        """The coordinate of a cell of the list at `prefix`."""
        axis, items = self._type.list_gate().axis, list(prefix) if np.iterable(prefix) else [prefix]
        if len(items) != self.ndim - 1:
            raise IndexError(f"a prefix leaves out the list's axis, so it has length {self.ndim - 1}, not {len(items)}")
        return (*items[:axis], self.origin[axis] + position, *items[axis:])

    def _position(self, key: Any) -> Shape | None:
        """The position that `key` names if it is only integers and inside the field, which is the case worth speed."""
        index = key if type(key) is tuple else (key,)
        words = self._words
        if 2 + 3 * len(index) > len(words):
            return None
        position = []
        word = 2
        for i in index:
            if type(i) is not int:
                if not isinstance(i, np.integer):
                    return None
                i = int(i)
            i -= words[word + 1]
            if not 0 <= i < words[word]:
                return None
            position.append(i)
            word += 3
        return tuple(position)

    def _select(self, key: Any, position: Shape | None, *, writing: bool) -> BoxSelection | PointSelection:
        if position is None:
            return select(self._bounds, key, writing=writing)
        rest = self._store.extents[len(position) :]
        return BoxSelection((*[range(i, i + 1) for i in position], *whole(rest)), rest)

    def _gather(self, points: PointSelection) -> Array:
        at = points.at
        if not all(points.shape) or not all(self.shape):
            values = np.zeros(points.shape, self.dtype)
        else:
            values = self._store.get(at)
        if values.size and points.outside.any():
            np.copyto(values, self._background[tuple(at[self.ndim :])], where=points.outside)
        return values

    def _converted(self, value: Any, shape: Shape) -> Array:
        """`value` as NumPy would assign it to an array of this dtype and `shape`."""
        if self._store.gpu and (source := _gpu_store(value)):
            value = source.read(whole(source.extents))
        values = np.asarray(value, self._type.dtype)
        if values.shape == shape:
            return values
        if prod(shape) * values.itemsize > sys.maxsize:
            raise MemoryError(f"cannot write {prod(shape):,} elements at once; select fewer")
        extra = max(values.ndim - len(shape), 0)
        try:
            return np.broadcast_to(values.squeeze(tuple(range(extra))), shape)
        except ValueError:
            raise ValueError(f"cannot broadcast a value of shape {values.shape} to the shape {shape}") from None


def out_of_bounds(name: str, index: tuple[int, ...], field: Field) -> IndexError:
    return field._bounds.error(name, index)


def _compiled() -> Any:
    """The kernels that serve a large field. They are written in the language, which is built on this package."""
    return import_module("plait.library.topology")


def copies_on(device: str, fields: Sequence[Field]) -> list[Field]:
    from plait.storage.checkpoints.moves import moved  # which is built on this module

    stores = moved([field._store for field in fields], as_device(device))
    copies = [Field(store, field._options) for store, field in zip(stores, fields, strict=True)]
    for twin, field in zip(copies, fields, strict=True):
        twin.attrs = field.attrs
    return copies


def _gpu_store(value: Any) -> Store | None:
    """The store of a field or a tensor that is on a GPU."""
    if not interop.is_on_gpu(value):
        return None
    return value._store if isinstance(value, Field) else interop.as_store(value)


def _has_ellipsis(key: Any) -> bool:
    return any(item is ... for item in (key if isinstance(key, tuple) else (key,)))


def _as_level(level: Any) -> int | None:
    if level is None:
        return None
    if (number := as_integer(level, "level")) < 0:
        raise ValueError(f"there is no level {number}; levels count from 0, just below the root")
    return number
