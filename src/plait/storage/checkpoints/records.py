"""Describe each part of a field as a record, and make the part again from that.

A record is a dict of numbers, strings, tuples, lists, dicts and NumPy arrays, whose "kind" is one of these:

    field      "store", "origin", "boundary", a cell of "background", and "attrs"
    records    a field of records: its "members" by name, and "attrs"
    strided    a store: "dtype", "device", "ndim", the "values" with the cell's axes last, the "strides" in bytes that
               they get in memory, and the "layout" that the field was made from, or None
    tiled      a store: "dtype", "device", "ndim", "layout", the "shape" that this is trimmed to, and the "memory", with
               an item for each offset from the lowest, or from 0 under a swizzle; and whether it is "planar"
    member     a store: the "index" of a field among those of "nodes", its "shape", and whether it is "partial"
    nodes      the contents of a sparse tree; see `blocks.py`
    tree       the "levels" of a `Tree`, each as (kind, axes, sizes)

"store", "members" and "nodes" hold other parts, which have records of their own. Whoever stores records stores each
part once, as `pickle` does, so that views still share their memory and siblings their tree.

Users keep these records, so what a version means never changes. A new meaning takes a new `VERSION`, and `restore`
goes on reading the older ones. Version 1 lacks records, "attrs", "planar" and the "tiles" of nodes.
"""

from typing import Any, TypeAlias

import numpy as np

from plait.storage.checkpoints.blocks import describe_nodes, restore_nodes
from plait.storage.checkpoints.plain import (
    Record,
    plain_array,
    plain_layout,
    plain_levels,
    typed_array,
    typed_layout,
    typed_levels,
)
from plait.storage.dense import cells_in, extents_of, laid_over
from plait.storage.dtypes import as_dtype
from plait.storage.fields import Field
from plait.storage.gpu.driver import find_gpu
from plait.storage.gpu.store import OnGpu, uploaded
from plait.storage.host import Strided, Tiled, over
from plait.storage.nodes import Nodes
from plait.storage.options import as_options, trimmed
from plait.storage.records import RecordField
from plait.storage.sparse import Sparse
from plait.storage.store import Dense, Store
from plait.storage.system import Buffer
from plait.storage.trees import Tree, sparse_store

VERSION = 2

Part: TypeAlias = Field | RecordField | Store | Nodes | Tree


def describe(part: Part) -> Record:
    """The arrays of a dense store's record may be views of its memory."""
    match part:
        case Field():
            options = {"origin": part.origin, "boundary": part._options.boundary, "attrs": part.attrs}
            return {"kind": "field", "store": part._store, **options, "background": plain_array(part._background)}
        case RecordField():
            return {"kind": "records", "members": part._members, "attrs": part.attrs}
        case OnGpu():
            return describe(over(part.image(), part.geometry)) | {"device": part.gpu.name}
        case Strided() | Tiled():
            contents = _describe_strided(part) if isinstance(part, Strided) else _describe_tiled(part)
            return contents | {"dtype": as_dtype(part.dtype).name, "device": "cpu", "ndim": part.ndim}
        case Sparse():
            place = {"index": part._member, "shape": part.extents[: part.ndim], "partial": part._partial}
            return {"kind": "member", "nodes": part.nodes, **place}
        case Nodes():
            return describe_nodes(part)
    assert isinstance(part, Tree)
    return {"kind": "tree", "levels": plain_levels(part._levels)}


def restore(version: int, record: Record) -> Any:
    """The part, in new memory."""
    if version > VERSION:
        raise ValueError(
            f"this field was stored in format {version} by a newer Plait, and this one reads formats up to {VERSION}; "
            "upgrade Plait to open it"
        )
    match record["kind"]:
        case "field" | "records" as kind:
            field = _restore_field(record) if kind == "field" else RecordField(record["members"])
            field.attrs = record.get("attrs", {})
            return field
        case "strided" | "tiled" as kind:
            store = _restore_strided(record) if kind == "strided" else _restore_tiled(record)
            return store if record["device"] == "cpu" else uploaded(store, find_gpu(record["device"]))
        case "member":
            shape = trimmed(record["shape"], record["nodes"].shape)
            return sparse_store(record["nodes"], record["index"], shape, record["partial"])
        case "nodes":
            return restore_nodes(record)
        case "tree":
            return Tree(typed_levels(record["levels"]))
    raise ValueError(f"this stored field is damaged: it has a part of the unknown kind {record['kind']!r}")


def reduced(part: Part) -> tuple[Any, ...]:
    """What the part's `__reduce__` returns."""
    return _unpickle, (VERSION, describe(part))


def _unpickle(version: int, record: Record) -> Any:
    """The only name of ours in a pickle. It is `plait._unpickle` for good, wherever this function moves."""
    return restore(version, record)


_unpickle.__module__ = "plait"


def _restore_field(record: Record) -> Field:
    store = record["store"]
    shape, cell = store.extents[: store.ndim], store.extents[store.ndim :]
    background = typed_array(record["background"], store.dtype)
    return Field(store, as_options(shape, store.dtype, cell, record["origin"], record["boundary"], background))


def _describe_strided(store: Strided) -> Record:
    # A field made from a layout keeps its strides; a view of someone's array keeps only the order of its axes.
    given = store.geometry.given
    strides = (np.empty_like(store.array) if given is None else store.array).strides
    layout = None if given is None else plain_layout(given)
    return {"kind": "strided", "values": plain_array(store.array), "strides": strides, "layout": layout}


def _restore_strided(record: Record) -> Dense:
    dtype, strides = as_dtype(record["dtype"]), tuple(record["strides"])
    values = typed_array(record["values"], dtype)
    spans = [max(extent - 1, 0) * stride for extent, stride in zip(values.shape, strides, strict=True)]
    memory = Buffer(sum(map(abs, spans)) + dtype.itemsize).bytes
    array = np.ndarray(values.shape, dtype, memory, -sum(min(span, 0) for span in spans), strides)
    array[...] = values
    given = record["layout"] and typed_layout(record["layout"])
    return Strided(array, record["ndim"], given, memory.nbytes if array.size else 0)


def _describe_tiled(store: Tiled) -> Record:
    layout = store.geometry.given
    shape, cell = store.extents[: layout.rank], store.extents[layout.rank :]
    planar = bool(cell) and store.geometry.form.block.digits[0].axis < layout.rank
    memory = plain_array(cells_in(store._flat, layout, cell, planar))
    return {"kind": "tiled", "layout": plain_layout(layout), "shape": shape, "memory": memory, "planar": planar}


def _restore_tiled(record: Record) -> Dense:
    memory = typed_array(record["memory"], as_dtype(record["dtype"]))
    layout = typed_layout(record["layout"])
    store = laid_over(memory, layout, trimmed(record["shape"], extents_of(layout)), record.get("planar", False))
    return store.narrowed(store.extents, record["ndim"])  # type: ignore[return-value]
