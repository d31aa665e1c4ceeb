"""Read `owner[key]`, for every kind of owner."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.algorithms import arranging
from plait.analysis.cost import MOST_UNROLLED
from plait.frontend import growing, homes, lanes, limits, merging, records, shapes
from plait.frontend.branching import choose
from plait.frontend.conversion import as_num, as_scalar_index, constant, constant_slice, describe, is_numeric, lifted
from plait.frontend.decisions import blame, resolved
from plait.frontend.diagnostics import Refusal, Restart, counted, traced
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.inputs import Inputs
from plait.frontend.places import Place, place
from plait.frontend.values import (
    Complex,
    Growing,
    Host,
    Lineage,
    Memory,
    Num,
    Range,
    Records,
    Relisted,
    literal,
    origins_of,
    rebuilt,
)
from plait.frontend.views import Stored, View
from plait.frontend.walks import Flat
from plait.layout import Layout


def subscript(inputs: Inputs, owner: Any, key: Any) -> Any:
    """A subscript of a field gives a `Place`, which the caller takes the value of or subscripts further."""
    match owner:
        case FieldRef():
            return place(owner, key)
        case Flat():
            return owner.place(key)
        case Records():
            return records.subscript(inputs, owner, key)
        case View():
            return _remembered(owner, key) or place(owner, key)
        case Place(target=View() as view) if view.axes and not (view.is_element and _has_vectors(key)):
            return owner.subscript(key)
        case Place():
            return subscript(inputs, owner.value(), key)
        case Num() if needs_memory(owner, key, limits.SHORT_TABLE + 1):
            return place(homes.in_memory(owner), key)
        case Growing() if isinstance(key, slice):
            return growing.copy_of(owner, place(growing.as_view(owner), key).checked())
        case Growing():
            return growing.item(owner, key)
        case _ if owner is np.mgrid or owner is np.ogrid:
            return emitter().inline(
                arranging.grids,
                key if isinstance(key, tuple) else (key,),
                literal(isinstance(key, tuple)),
                literal(owner is np.ogrid),
            )
        case Num():
            note_index(key)
            return lanes.read(owner, key)
        case list() if _has_bounds_from_data(key) and (grown := growing.from_list(owner, emitter().site)):
            return subscript(inputs, grown, key)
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


def _has_bounds_from_data(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else ()
    return any(isinstance(part, Num) and part.depends is None for part in parts)


def needs_memory(vector: Num, key: Any, long: int, *, is_write: bool = False) -> bool:
    """Whether a vector cannot be subscripted in registers, or only slowly since an axis is `long`, or several are."""
    if not vector.is_array:
        return False
    entries, choices = key if isinstance(key, tuple) else (key,), 1
    for extent, entry in zip(vector.shape, entries, strict=False):
        if isinstance(entry, slice):
            if any(isinstance(part, Num) and part.depends is None for part in (entry.start, entry.stop, entry.step)):
                return True
        elif isinstance(entry, Growing) or shapes.is_large(entry):
            return True
        elif isinstance(entry, Stored) or (isinstance(entry, Num) and entry.shape and entry.depends is None):
            is_mask, is_cell = entry.dtype == ops.BOOL, isinstance(entry, Num) and entry.lineage is not Lineage.OTHER
            if (
                not (is_mask and is_write and isinstance(entry, Num))
                if is_mask
                else not is_cell and (is_write or len(entries) > 1 or extent >= long)
            ):
                return True
        elif isinstance(entry, Num) and known(entry.data) is None and not _is_short_counter(entry):
            choices *= extent
            if extent >= long or choices >= 4 * long:
                return bool(homes.pins_for(vector.place))
    return False


def _is_short_counter(index: Num) -> bool:
    """Whether this counts a loop that the passes may unroll."""
    ends = [known(end) for end in emitter().spans.get(index.data, ())]
    return len(ends) == 2 and ends[0] is not None and ends[1] is not None and abs(ends[1] - ends[0]) <= MOST_UNROLLED


def note_index(key: Any, *, is_array: bool = True) -> None:
    """Tell the loops over arrays what indexes a local value. They see the accesses to memory for themselves."""
    if (loops := emitter().array_loops).undecided:
        loops.note([leaf.data for leaf in merging.leaves(key) if isinstance(leaf, Num)], is_array=is_array)


def _has_vectors(key: Any) -> bool:
    """A cell is read whole before it is given such a key."""
    return any(
        isinstance(entry, list | tuple | Stored) or getattr(entry, "shape", ())
        for entry in (key if isinstance(key, tuple) else (key,))
    )


def _remembered(view: View, key: Any) -> Num | None:
    """One element at a constant position, from the view's snapshot."""
    entries = key if isinstance(key, tuple) else (key,)
    if not view.snapshot or len(entries) != view.ndim:
        return None
    for entry, extent in zip(entries, view.snapshot[0].shape, strict=True):
        if not (isinstance(entry, Num) and entry.is_constant and entry.element.is_integer and not entry.shape):
            return None
        if not -extent <= int(entry.data) < extent:
            return None
    elements = view.remembered()
    return elements and Num(lanes.read(elements, key).data)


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
    note_index(index, is_array=False)
    arrays = any(isinstance(leaf, Stored) for leaf in merging.leaves(items))
    if arrays:
        emitter().insist_on_constant(index.data)
    if any(isinstance(leaf, Complex) or shapes.is_large(leaf) for leaf in merging.leaves(items)) and not blame(index):
        return _by_branches(items, lanes.position(index, literal(len(items)), of="sequence"))
    try:
        if is_numeric(items) and not (arrays and index.depends):
            chosen = replace(lanes.read(as_num(items), index), chosen=arrays)
            return _shaped_as(items, replace(chosen, memory=_one_of(items, chosen)))
    except Refusal:
        pass
    if pins := blame(index):
        raise Restart(pins)
    emitter().insist_on_constant(index.data)
    raise Refusal(
        "a run-time index can choose only among numbers or vectors of one shape",
        "Loop over the tuple itself, or over enumerate(...) of it, which is unrolled.",
    )


def _by_branches(items: Sequence[Any], position: Num, first: int = 0) -> Any:
    if first == len(items) - 1:
        return items[first]
    return choose(
        Num(ops.eq(position.data, first)), lambda: items[first], lambda: _by_branches(items, position, first + 1)
    )


def _one_of(items: Sequence[Any], chosen: Num) -> Memory | None:
    """The memory of an item that a run-time index has chosen."""
    slots = merging.slots(merging.loosened(items))
    memories = [slot.memory for slot in slots if slot.memory]
    memories += (View.of(leaf).memory_of_copy(()) for leaf in merging.leaves(items) if isinstance(leaf, Stored))
    return memories[0].perhaps(chosen.shape, *memories[1:]) if memories and chosen.shape else None


def _shaped_as(items: Sequence[Any], chosen: Num) -> Any:
    """One of several tuples is a tuple, although they were stacked to choose it."""
    kinds = {list if isinstance(item, list) else type(item) for item in items}
    if not isinstance(items[0], tuple | list) or len(kinds) > 1 or chosen.chosen:
        return chosen
    parts = list(map(_shaped_as, zip(*items, strict=True), lanes.elements(chosen)))
    return Relisted(parts, frozenset().union(*map(origins_of, items))) if list in kinds else rebuilt(items[0], parts)


def _entry(inputs: Inputs, mapping: Host | dict[Any, Any], key: Any) -> Any:
    entries = mapping.object if isinstance(mapping, Host) else mapping
    if not traced(entries.__contains__, key):
        raise Refusal(f"the dictionary has no key {key!r}")
    if isinstance(mapping, Host):
        return inputs.read(entries[key], mapping.path.item(key), str(key))
    return entries[key]
