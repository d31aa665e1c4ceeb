"""Arrays and fields of records. Each member is an array or a field, and `x[p].mass` is `x["mass"][p]`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait.frontend import arrays, builtins, shapes, walks
from plait.frontend.conversion import as_num, describe, lifted
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.fieldref import FieldRef
from plait.frontend.inputs import Inputs
from plait.frontend.places import Place, place, spliced
from plait.frontend.values import Builtin, Instance, Lineage, Method, Num, Records, rebuilt
from plait.frontend.views import Stored, View
from plait.storage import is_supported
from plait.storage.records import SHARED


def names(records: Records) -> tuple[str, ...]:
    return records.dtype.names or ()


def member(inputs: Inputs, records: Records, name: str) -> Any:
    """Records again, or the place of the member. That of a lone record from outside is its value."""
    if name not in names(records):
        raise Refusal(f"`{records.name}` has no member `{name}`", f"It has {', '.join(names(records))}.")
    source = records.source
    whole = inputs.read(source.object[name], source.path.item(name), f"{records.name}[{name!r}]")
    if isinstance(whole, Records):
        return replace(whole, keys=records.keys, ndim=records.ndim)
    found: Any = whole
    for key in records.keys:
        found = found.subscript(key) if isinstance(found, Place) else place(found, key)
    return found


def subscript(inputs: Inputs, records: Records, key: Any) -> Any:
    if isinstance(key, str):
        return member(inputs, records, key)
    if not records.ndim:
        raise Refusal(f"a record of `{records.name}` is indexed by the name of a member")
    parts = key if isinstance(key, tuple) else (key,)
    is_coordinate = not records.is_array or all(getattr(part, "lineage", None) is Lineage.COORDINATE for part in parts)
    if not all(_is_basic(part, is_coordinate) for part in parts):
        raise Refusal(
            f"the records of `{records.name}` take integers and slices", "Index each member, as in x['mass'][key]."
        )
    entries = tuple(spliced(key))
    if len(entries) > records.ndim:
        raise Refusal(
            f"`{records.name}` has {counted(records.ndim, 'axis', 'axes')}, but is given {len(entries)} indices"
        )
    ndim = records.ndim - sum(isinstance(entry, Num) for entry in entries)
    return replace(records, keys=(*records.keys, entries), ndim=ndim)


def _is_basic(part: Any, is_coordinate: bool) -> bool:
    if isinstance(part, Num):
        return not part.element.is_bool and (is_coordinate or not part.shape)
    return isinstance(part, slice) or (is_coordinate and isinstance(part, tuple | Stored))


def any_member(inputs: Inputs, records: Records) -> Stored:
    """One that stands for all, in their shape and their topology. An array's may have more axes."""
    usable = (name for name in names(records) if (own := records.dtype[name].base).names or is_supported(own))
    found = member(inputs, records, next(usable, names(records)[0]))
    if isinstance(found, Records):
        return any_member(inputs, found)
    return found.checked() if isinstance(found, Place) else found


def shape_of(inputs: Inputs, records: Records) -> tuple[Num, ...]:
    return tuple(map(any_member(inputs, records).extent, range(records.ndim))) if records.ndim else ()


def attribute(inputs: Inputs, records: Records, name: str) -> Any:
    if name in names(records) and not (records.ndim and hasattr(type(records.source.object), name)):
        return member(inputs, records, name)
    match name:
        case "shape":
            return shape_of(inputs, records)
        case "size":
            return shapes.size(shape_of(inputs, records))
        case "ndim":
            return lifted(records.ndim)
        case "dtype":
            return records.dtype
    if not (records.is_array or records.keys):
        if name in SHARED:
            return builtins.member(any_member(inputs, records), name)
        if name == "clear":
            return Builtin(name, lambda *, apply: _clear(list(_leaves(inputs, records)), apply))
        if name == "fill":
            return Builtin(name, lambda value, *, apply: _fill(inputs, records, value, apply))
    raise Refusal(
        f"`{records.name}` has no member or attribute `{name}` in a kernel", f"It has {', '.join(names(records))}."
    )


def _leaves(inputs: Inputs, records: Records) -> Iterator[FieldRef]:
    for name in names(records):
        found = member(inputs, records, name)
        yield from _leaves(inputs, found) if isinstance(found, Records) else [found]


def _clear(fields: Sequence[FieldRef], apply: Any) -> None:
    for field in fields[:1] if fields[0].buffer.type.sparse else fields:
        method: Method = builtins.member(field, "clear")
        apply(method)


def _fill(inputs: Inputs, records: Records, value: Any, apply: Any) -> None:
    for name, part in zip(names(records), _parts(inputs, records, value), strict=True):
        found = member(inputs, records, name)
        if isinstance(found, Records):
            _fill(inputs, found, part, apply)
        else:
            apply(builtins.member(found, "fill"), part)


def iterated(inputs: Inputs, records: Records) -> Any:
    """What a loop goes through: the cells of a field, the items of an array, or the members of one record."""
    if not records.ndim:
        return [_value(member(inputs, records, name)) for name in names(records)]
    if not (records.is_array or records.keys):
        return any_member(inputs, records)
    return walks.Walk(shape_of(inputs, records)[0], lambda position: subscript(inputs, records, position))


def _value(found: Any) -> Any:
    return found.value() if isinstance(found, Place) else found


def _parts(inputs: Inputs, target: Records, value: Any) -> list[Any]:
    """What each member of the target gets. As in NumPy, members go by position."""
    if isinstance(value, Records):
        parts = [_kept(_value(member(inputs, value, name))) for name in names(value)]
    elif isinstance(value, Instance):
        parts = [*value.members.values()]
    elif isinstance(value, tuple):
        parts = [_kept(part) for part in rebuilt((), value)]
    elif isinstance(value, Num) and not value.shape:
        parts = [value] * len(names(target))
    else:
        raise Refusal(
            f"cannot assign {describe(value)} to records", "Give a record, a tuple of its members, or a number."
        )
    if len(parts) != len(names(target)):
        raise Refusal(f"`{target.name}` has {counted(len(names(target)), 'member')}, but is given {len(parts)}")
    return parts


def assignments(inputs: Inputs, target: Records, value: Any) -> list[tuple[Place, Any]]:
    """Each place that assigning whole records writes, and what it gets."""
    pairs = []
    for name, part in zip(names(target), _parts(inputs, target, value), strict=True):
        found = member(inputs, target, name)
        pairs += assignments(inputs, found, part) if isinstance(found, Records) else [(writable(target, found), part)]
    return pairs


def writable(records: Records, found: Any) -> Place:
    if isinstance(records.source.object, np.void):
        raise Refusal(f"cannot assign to the lone record `{records.name}`", "Pass its array and its index.")
    return found if isinstance(found, Place) else Place(View.of(found))


def _kept(value: Any) -> Any:
    """As it is now, whatever is stored next."""
    if not isinstance(value, Stored):
        return value
    return arrays.copied(value) if shapes.is_large(value) else as_num(value)
