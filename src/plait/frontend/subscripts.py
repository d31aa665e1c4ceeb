"""Read `owner[key]`, for every kind of owner."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plait.frontend import lanes, merging
from plait.frontend.conversion import as_num, as_scalar_index, constant, constant_slice, describe, is_numeric, lifted
from plait.frontend.decisions import blame, resolved
from plait.frontend.diagnostics import Refusal, Restart, counted, traced
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.inputs import Inputs
from plait.frontend.places import Place
from plait.frontend.values import Host, Num, Range, rebuilt
from plait.layout import Layout


def subscript(inputs: Inputs, owner: Any, key: Any) -> Any:
    """A subscript of a field gives a `Place`, which the caller loads or subscripts further."""
    match owner:
        case FieldRef():
            return Place.at(owner, key)
        case Place():
            return owner.subscript(key)
        case Num():
            return lanes.read(owner, key)
        case tuple() | list():
            return _item(inputs, owner, key)
        case Host(object=dict()) | dict():
            return _entry(inputs, owner, constant(key, "the key of a dictionary"))
        case str() | Layout() | Range():
            try:
                return lifted(constant(owner, "a range that is indexed")[constant(key, "this index")])
            except (IndexError, TypeError, ValueError) as error:
                raise Refusal(str(error)) from None
    raise Refusal(f"cannot index {describe(owner)}", "Index a field, a vector or a tuple.")


def _item(inputs: Inputs, items: tuple[Any, ...] | list[Any], key: Any) -> Any:
    if isinstance(key, slice):
        part = items[constant_slice(key)]
        return part if isinstance(items, list) else rebuilt((), part)
    if isinstance(key, tuple) or (isinstance(key, Num) and key.shape):
        raise Refusal(f"{describe(items)} takes one index", "Write [i][j], or make it a vector with np.array(...).")
    index = resolved(inputs, as_scalar_index(key, "an index"))
    if index.is_constant:
        if not -len(items) <= index.data < len(items):
            raise Refusal(f"index {index.data} is out of range for {counted(len(items), 'item')}")
        return items[index.data]
    arrays = any(isinstance(leaf, FieldRef) for leaf in merging.leaves(items))
    if arrays:
        emitter().insist_on_constant(index.data)
    try:
        if is_numeric(items) and not (arrays and index.depends):
            return _shaped_as(items, replace(lanes.read(as_num(items), index), chosen=arrays))
    except Refusal:
        pass
    if pins := blame(index):
        raise Restart(pins)
    emitter().insist_on_constant(index.data)
    raise Refusal(
        "a run-time index can choose only among numbers or vectors of one shape",
        "Loop over the tuple itself, or over enumerate(...) of it, which is unrolled.",
    )


def _shaped_as(items: Sequence[Any], chosen: Num) -> Any:
    """One of several tuples is a tuple, although they were stacked to choose it."""
    if (
        not isinstance(items[0], tuple | list)
        or any(type(item) is not type(items[0]) for item in items)
        or chosen.chosen
    ):
        return chosen
    return rebuilt(items[0], list(map(_shaped_as, zip(*items, strict=True), lanes.elements(chosen))))


def _entry(inputs: Inputs, mapping: Host | dict[Any, Any], key: Any) -> Any:
    entries = mapping.object if isinstance(mapping, Host) else mapping
    if not traced(entries.__contains__, key):
        raise Refusal(f"the dictionary has no key {key!r}")
    if isinstance(mapping, Host):
        return inputs.read(entries[key], mapping.path.item(key), str(key))
    return entries[key]
