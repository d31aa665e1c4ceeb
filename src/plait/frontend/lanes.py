"""Index the elements of a vector, to read or to replace them. Run-time positions become chains of selects."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import arithmetic
from plait.frontend.conversion import (
    as_index,
    as_num,
    constant,
    constant_slice,
    converted,
    derived,
    stacked,
    stored,
    typed,
)
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter, known
from plait.frontend.promotion import numpys, promote
from plait.frontend.values import Lineage, Num, Range, literal
from plait.frontend.views import Stored
from plait.ir import Value
from plait.ops import Shape, Vector


def elements(vector: Num) -> list[Num]:
    """What iterating over a vector gives."""
    if not vector.shape:
        raise Refusal("cannot iterate over or unpack one number", "Loop over range(n) or pt.grid(n).")
    items = [typed(vector.data[k], vector.element, vector) for k in range(vector.shape[0])]
    if len(vector.shape) == 1:
        return items
    place = vector.place
    return [replace(row, chosen=vector.chosen, memory=place.moved(itemgetter(k))) for k, row in enumerate(items)]


def position(index: Num, extent: Num, *, checked: bool = True, of: str = "vector axis") -> Num:
    """An index along one axis of a vector, counted from the start. As in NumPy, a negative one is from the end."""

    def message(index: Any, extent: Any) -> str:
        return f"index {index} is out of range for a {of} of length {extent}"

    if isinstance(index.data, Value) and index.data in emitter().nonnegative:
        lane, inside = index.data, ops.lt(index.data, extent.data)
    else:
        lane = ops.select(ops.lt(index.data, 0), ops.add(index.data, extent.data), index.data)
        if (folded := known(index.data)) is not None and folded >= 0:
            lane = index.data
        inside = ops.and_(ops.le(0, lane), ops.lt(lane, extent.data))
    if index.is_constant and extent.is_constant and not inside:
        raise Refusal(message(index.data, extent.data), f"Use an index below {extent.data}.")
    if checked:
        emitter().check(inside, lambda *numbers: IndexError(message(*numbers)), index.data, extent.data)
    return derived(lane, False, index)


def is_coordinate(index: Num, room: int) -> bool:
    """Whether an integer vector names one cell of an array that has so many axes left, rather than picking rows."""
    if len(index.shape) != 1 or index.shape[0] > room:
        return False
    if index.lineage is Lineage.ROW and not index.coord:
        raise Refusal(
            "this index comes from a row of another array, so it could pick rows or be one coordinate",
            "Write list(...) round it to pick rows, or tuple(...) for a coordinate.",
        )
    return index.lineage is Lineage.COORDINATE or index.coord is not None


def read(vector: Num, key: Any) -> Num:
    if (picks := _run_time_picks(vector, key)) is not None:
        return stacked([read(vector, elements(pick) if pick.shape else pick) for pick in elements(picks)])
    entries, lanes = _split(vector.shape, key)
    data = vector.data
    for axis, lane in lanes.items():
        data = _chosen(data, axis, lane.data)
    result = typed(_indexed(data, entries), vector.element, vector, *lanes.values())
    if lanes:  # a row of a table of offsets is no coordinate because a loop's index chose it
        result = replace(result, lineage=vector.lineage)
    if not result.is_array or any(isinstance(entry, np.ndarray) for entry in entries):
        return result
    memory = vector.place.moved(itemgetter(entries), [lane.data for lane in lanes.values()])
    return replace(result, chosen=vector.chosen, memory=memory)


def chosen(vector: Num, index: Sequence[Vector]) -> Num:
    """The element at an index that is known to be inside."""
    data = vector.data
    for lane in index:
        data = (_chosen(data, 0, lane) if known(lane) is None else data[int(known(lane)), None])[0]  # type: ignore[arg-type]
    return Num(data, vector.weak and vector.element.is_float)


def write(vector: Num, key: Any, value: Num, name: str) -> Num:
    """The vector with the elements at `key` replaced. A weak one takes the type of what is put into it."""
    element = numpys(vector.element)
    element = promote(element, value.element) if element.weak else element
    old = converted(vector, element)
    if element.weak:
        value = derived(converted(value, element), True, value)
    if _is_run_time_mask(key):
        if key.shape != vector.shape or value.shape:
            raise Refusal("a run-time mask must have the vector's shape, and assign one number", "Use np.where.")
        return derived(
            ops.select(key.data, stored(value, element.dtype, (), name), old), element.weak, vector, key, value
        )
    entries, lanes = _split(vector.shape, key)
    # Mark where each new element would go if every run-time position were 0, then spread the marks along those axes.
    marks = np.full([1 if axis in lanes else extent for axis, extent in enumerate(vector.shape)], -1)
    shape = np.shape(_indexed(marks, entries))
    marks[entries] = ops.positions(shape)
    picks = np.where(marks >= 0, marks + np.prod(vector.shape, dtype=int), ops.positions(vector.shape))
    new = ops.shuffle([old, stored(value, element.dtype, shape, name)], picks)
    for axis, lane in lanes.items():
        new = ops.select(ops.eq(np.indices(vector.shape, np.int64)[axis], lane.data), new, old)
    return replace(derived(new, element.weak, vector, value, *lanes.values()), coord=vector.coord)


def update(vector: Num, key: Any, operator: arithmetic.Operator, operand: Any, name: str) -> Num:
    """The vector after `vector[key] op= operand`."""
    if _is_run_time_mask(key):
        return arithmetic.where(key, arithmetic.updated(operator, vector, operand, name), vector)
    return write(vector, key, arithmetic.updated(operator, read(vector, key), operand, name), name)


def _is_run_time_mask(key: Any) -> bool:
    return isinstance(key, Num) and key.element.is_bool and not key.is_constant and bool(key.shape)


def _run_time_picks(vector: Num, key: Any) -> Num | None:
    """The positions along the first axis, if the key is a list of them that is known only at run time."""
    if isinstance(key, tuple) or not isinstance(key, list | Num | Stored):
        return None
    picks = as_num(key)
    if picks.is_constant or not picks.shape or picks.element.is_bool:
        return None
    return None if not isinstance(key, list) and is_coordinate(picks, len(vector.shape)) else picks


def _split(shape: Shape, key: Any) -> tuple[tuple[Any, ...], dict[int, Num]]:
    """A key for NumPy with 0 in place of each run-time position, and those positions by axis."""
    entries = _spliced(key if isinstance(key, tuple) else (key,), len(shape))
    plain = [entry if isinstance(entry, Num) else _constant_entry(entry) for entry in entries]
    spare = len(shape) - sum(map(_axes_taken, plain))
    if spare < 0:
        given = counted(len(shape) - spare, "index", "indices")
        if not shape:
            raise Refusal("cannot index one number", "Remove the index.")
        raise Refusal(f"a vector of shape {shape} is given {given}", f"Give it at most {len(shape)}.")
    lanes, axis = {}, 0
    for k, entry in enumerate(plain):
        if isinstance(entry, Num):
            lane = position(entry, literal(shape[axis]))
            plain[k] = int(lane.data) if lane.is_constant else 0
            if not lane.is_constant:
                lanes[axis] = lane
        axis += spare if entry is Ellipsis else _axes_taken(entry)
    return tuple(plain), lanes


def _spliced(entries: Sequence[Any], rank: int) -> list[Any]:
    """Replace integer vectors by their elements, unless that gives too many indices: then they pick, as in NumPy."""
    kept: list[Any] = []
    spliced: list[Any] = []
    for entry in entries:
        if isinstance(entry, Num | Stored | tuple) and not (number := as_num(entry)).element.is_bool:
            index = as_index(number)
            kept.append([index] if index.shape else index)
            spliced += elements(index) if is_coordinate(index, max(rank, 1)) else kept[-1:]
        else:
            kept.append([entry] if isinstance(entry, Num | Stored | list | Range) else entry)
            spliced.append(kept[-1])
    fits = sum(entry is not None and entry is not Ellipsis for entry in spliced) <= rank
    return spliced if fits or not rank else kept


def _constant_entry(entry: Any) -> Any:
    """An entry that NumPy will interpret. An array of picks or flags comes wrapped in a list."""
    if isinstance(entry, list):
        picks = as_num(entry[0])
        picks = picks if picks.element.is_bool else as_index(picks)
        if picks.depends is None:
            hint = "Use np.where for a mask, and one run-time index at a time."
            raise Refusal("a vector can be indexed by several positions only if they are constants", hint)
        return np.asarray(constant(picks, "a list of positions"))
    if isinstance(entry, slice):
        return constant_slice(entry)
    return entry if entry is None or entry is Ellipsis else as_index(entry)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, np.ndarray) and entry.dtype == ops.BOOL:
        return entry.ndim
    return 0 if entry is None or entry is Ellipsis else 1


def _indexed(data: Vector, entries: tuple[Any, ...]) -> Vector:
    try:
        return data[entries]
    except (IndexError, TypeError, ValueError) as error:
        raise Refusal(f"cannot index a vector of shape {data.shape} like this: {error}") from None


def _chosen(data: Vector, axis: int, lane: Vector) -> Vector:
    """The slice at a run-time position, which keeps its axis."""
    if not data.shape[axis]:
        raise Refusal(f"cannot index an empty vector of shape {data.shape}")

    def at(k: int) -> Vector:
        return data[(slice(None),) * axis + (k,)]

    chosen = at(0)
    for k in range(1, data.shape[axis]):
        chosen = ops.select(ops.eq(lane, k), at(k), chosen)
    return ops.rearrange(lambda part: np.expand_dims(part, axis), chosen)
