"""`field` and `asfield`: a field in new memory, and one over memory that exists."""

from math import gcd, prod
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait.layout import Layout, row_major
from plait.storage.dense import allocate, extents_of, through
from plait.storage.dtypes import as_cell_dtype, as_dtype, parse_dtype
from plait.storage.fields import Field
from plait.storage.fieldtype import Boundary
from plait.storage.gpu.driver import as_device
from plait.storage.host import Strided
from plait.storage.interop import as_store, is_tensor
from plait.storage.options import MAX_AXES, Options, as_integer, as_options, trimmed
from plait.storage.records import RecordField, assembled, flattened
from plait.storage.store import Store
from plait.storage.system import ALIGNMENT
from plait.storage.tensors import TensorField, anchored
from plait.storage.trees import Integers, Tree

_DEFAULTS = [Options((0,) * ndim) for ndim in range(MAX_AXES + 1)]


def field(
    layout: Integers | Layout | Tree,
    dtype: DTypeLike = np.float32,
    *,
    shape: Integers | None = None,
    origin: Integers | None = None,
    background: ArrayLike = 0,
    boundary: Boundary = "error",
    device: str = "cpu",
    aligned: bool = False,
    planar: bool = False,
) -> Field:
    """A new field that holds `background`.

    `layout` is a shape, which is stored row-major, a `Layout` whose mode k is axis k, or a `Tree`; `shape` trims it.
    A dtype such as `(np.float32, 3)` gives each cell a vector. `origin` is the lowest coordinate. `boundary` says what
    a read outside the field gives: "error" (an IndexError), "constant" (the background), "clamp" or "wrap". `device`
    is "cpu", "cuda" or "cuda:N". If a shape is `aligned`, its rows are padded so that each starts a cache line. If a
    field is `planar`, each element of its cell has a plane of its own, as each member of a structured dtype has.
    """
    if aligned and isinstance(layout, Tree | Layout):
        raise TypeError("aligned=True pads the rows of a shape; a Layout or a Tree already says where its cells lie")
    shared: dict[str, Any] = {
        "shape": shape,
        "origin": origin,
        "boundary": boundary,
        "device": device,
        "planar": planar,
    }
    if isinstance(layout, Tree):
        return layout.place(dtype, background=background, **shared)
    if (parsed := parse_dtype(dtype)).base.names:
        parts = flattened(parsed, background)
        members = (field(layout, own, background=value, aligned=aligned, **shared) for own, value in parts)
        return cast(Field, assembled(parsed, members))
    gpu = as_device(device)
    layout = _as_layout(layout)
    extents = trimmed(shape, extents_of(layout))
    element, cell = as_cell_dtype(dtype)
    if aligned and len(extents) > 1:
        *others, length = extents_of(layout)
        cells = ALIGNMENT // gcd(ALIGNMENT, (1 if planar else prod(cell)) * element.itemsize)
        layout = Layout(layout.shape, row_major((*others, -(-length // cells) * cells)).stride)
    options = as_options(extents, element, cell, origin, boundary, background)
    return Field(allocate(layout, extents, element, cell, options.background, gpu, planar), options)


def asfield(
    array: Any,
    *,
    layout: Integers | Layout | Tree | None = None,
    shape: Integers | None = None,
    cell: int | None = None,
    origin: Integers | None = None,
    background: ArrayLike | None = None,
    boundary: Boundary | None = None,
) -> Field:
    """A field over the memory of a field, or of anything with the buffer protocol or DLPack. Nothing is copied.

    `layout` reads a flat buffer through that layout, and `cell=n` makes the last n axes the cell's vector. The other
    options are those of `field`; one that is not given is that of `array`, if this is a field.
    """
    has_options = not layout is shape is cell is origin is background is boundary is None
    if not has_options:
        # Every call of a kernel comes through here.
        if type(array) is np.ndarray and not array.dtype.names:
            return Field(Strided(array.view(), array.ndim), _DEFAULTS[array.ndim])
        if isinstance(array, Field | RecordField):
            return cast(Field, array)
    if isinstance(array, RecordField | np.ndarray) and array.dtype.names:
        options = {"layout": layout, "shape": shape, "origin": origin, "boundary": boundary}
        return cast(Field, _of_records(array, cell, background, options))

    anchor = None
    if isinstance(array, TensorField):
        anchor, plain = array._now()
    elif is_tensor(array):
        anchor = anchored(array)
        plain = _with_defaults(anchor.original)
    else:
        plain = borrowed(array)
    if has_options:
        plain = _view(plain, layout, shape, cell, origin, background, boundary)
    return plain if anchor is None else TensorField(anchor, plain)


def _of_records(array: Any, cell: int | None, background: Any, options: dict[str, Any]) -> RecordField:
    if cell:
        raise TypeError("a cell cannot be an array of records; give the shape to each member")
    dtype, members = array.dtype, dict[str, Field | RecordField]()
    for name in dtype.names:
        value = None if background is None else np.array(background, dtype)[name]
        members[name] = asfield(array[name], cell=dtype[name].ndim, background=value, **options)
    return RecordField(members, dtype)


def borrowed(array: Any) -> Field:
    """`asfield` for the length of one call, which is quicker for a tensor. A write to it needs `note_write(array)`."""
    if isinstance(array, Field):
        return array._now()[1] if isinstance(array, TensorField) else array
    if isinstance(array, RecordField):
        raise TypeError("this takes numbers, not records; pass each member on its own, as x['name']")
    return _with_defaults(as_store(array))


def _with_defaults(store: Store) -> Field:
    return Field(store, _DEFAULTS[store.ndim])


def _view(field: Field, layout: Any, shape: Any, cell: Any, origin: Any, background: Any, boundary: Any) -> Field:
    """Another field over the same memory. An option that is None stays as it was."""
    store = _narrowed(field._store if layout is None else through(field._store, _as_layout(layout)), shape, cell)
    extents, vector = store.extents[: store.ndim], store.extents[store.ndim :]
    if origin is None:
        origin = (field.origin + (0,) * store.ndim)[: store.ndim]
    if boundary is None:
        boundary = field._type.boundary
    if background is None and field._type.background:
        background = field._background
    return Field(store, as_options(extents, as_dtype(store.dtype), vector, origin, boundary, background))


def _as_layout(layout: Any) -> Layout:
    if isinstance(layout, Tree):
        return layout.layout
    if isinstance(layout, Layout):
        layout._require_numbers("a field")
        swizzle = layout.swizzle
        return Layout(layout.shape, layout.stride, offset=layout.offset) if swizzle and not swizzle.bits else layout
    if isinstance(layout, str):
        raise TypeError(f"a layout cannot be text; write Layout.parse({layout!r})")
    if isinstance(layout, Field) or (isinstance(layout, np.ndarray) and (layout.ndim > 1 or layout.dtype.kind == "f")):
        raise TypeError("expected a shape, a Layout or a Tree, but got an array; plait.asfield(array) wraps one")
    return _as_layout(row_major(tuple(layout) if np.iterable(layout) else (layout,)))


def _narrowed(store: Store, shape: Any, cell: Any) -> Store:
    """The store with its last `cell` axes as the cell's, and the others trimmed to `shape`."""
    rank = len(store.extents)
    ndim = store.ndim if cell is None else rank - as_integer(cell, "cell, the number of the cell's axes,")
    if not 0 <= ndim <= rank:
        raise ValueError(f"cell={cell} does not fit the shape {store.extents}; give a number of axes from 0 to {rank}")
    if not all(store.extents[ndim:]):
        raise ValueError(f"a cell of shape {store.extents[ndim:]} holds nothing; give a smaller cell")
    extents = trimmed(shape, store.extents[:ndim]) + store.extents[ndim:]
    return store if (extents, ndim) == (store.extents, store.ndim) else store.narrowed(extents, ndim)
