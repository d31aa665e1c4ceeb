"""Turn a subscript of a field into the coordinates of the elements that it names, and load or store them."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import lanes, limits
from plait.frontend.arithmetic import add, subtract
from plait.frontend.conversion import as_index, as_scalar_index, constant_int, constant_slice
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.values import Num
from plait.ops import Shape, Vector

WHOLE = slice(None)


class _Run(NamedTuple):
    first: Num
    offsets: range


@lightclass(eq=False)
class Place:
    """Some elements of a field, not yet read. So `x[p][k] = a` can write one of them."""

    field: FieldRef
    axes: tuple[Num | slice, ...]
    """For each axis of the field and of its cell, a coordinate or a slice."""
    keys: tuple[Any, ...] = ()
    """Further subscripts, which index the vector that `axes` select."""

    @classmethod
    def whole(cls, field: FieldRef) -> Self:
        return cls(field, (WHOLE,) * field.rank)

    @classmethod
    def at(cls, field: FieldRef, key: Any) -> Self:
        entries = spliced(key)
        listed = [entry for entry in entries if entry is not None and entry is not Ellipsis]
        parts = key if isinstance(key, tuple) else (key,)
        if len(listed) > field.rank and field.is_small and any(isinstance(part, list) for part in parts):
            return cls(field, (WHOLE,) * field.rank, (key,))  # a list that cannot be a coordinate picks, as in NumPy
        if len(listed) > field.rank:
            cell = f" and cells of shape {field.cell}" if field.cell else ""
            raise Refusal(
                f"`{field.name}` has {counted(field.ndim, 'axis', 'axes')}{cell}, "
                f"but is given {counted(len(listed), 'index', 'indices')}",
                "Give one index for each axis. An integer vector counts as all of its elements.",
            )
        rest = [WHOLE] * (field.rank - len(listed))
        gaps = [k for k, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
        if len(gaps) > 1:
            raise Refusal("an index can hold only one `...`")
        entries[gaps[0] : gaps[0] + 1] = rest
        axes = tuple(entry for entry in entries if entry is not None)
        if len(axes) == len(entries) or not field.rank:
            return cls(field, axes)
        return cls(field, axes, (tuple(entry and WHOLE for entry in entries if not isinstance(entry, Num)),))

    def subscript(self, key: Any) -> Self:
        """Index the selected vector. Plain positions narrow the selection, so a long row is never read whole."""
        entries = key if isinstance(key, tuple) else (key,)
        free = [axis for axis, entry in enumerate(self.axes) if isinstance(entry, slice)][: len(entries)]
        plain = all(isinstance(entry, Num) and not entry.shape for entry in entries)
        if self.keys or not plain or len(free) < len(entries) or any(self.axes[axis] != WHOLE for axis in free):
            return replace(self, keys=(*self.keys, key))
        field, axes = self.field, list(self.axes)
        for axis, entry in zip(free, entries, strict=True):
            access_checks = axis >= field.ndim or field.param.type.boundary == "error"
            lane = lanes.position(as_index(entry), field.extent(axis), checked=not access_checks)
            axes[axis] = add(field.origin(axis), lane)
        return replace(self, axes=tuple(axes))

    def index(self) -> tuple[list[Vector], Shape]:
        """A coordinate for each axis, all of which broadcast to the shape."""
        whole = [axis for axis, entry in enumerate(self.axes) if isinstance(entry, slice) and entry == WHOLE]
        self.field.fixed_extents(whole)
        runs = {axis: self._run(axis, entry) for axis, entry in enumerate(self.axes) if isinstance(entry, slice)}
        shape = tuple(len(run.offsets) for run in runs.values())
        limits.check_size(shape)
        offsets = dict(zip(runs, np.ix_(*(np.array(run.offsets, np.int64) for run in runs.values())), strict=True))
        index = [
            entry.data if isinstance(entry, Num) else ops.add(runs[axis].first.data, offsets[axis])
            for axis, entry in enumerate(self.axes)
        ]
        for key in self.keys:
            if not shape:
                raise Refusal(f"`{self.field.name}` has fewer axes than it is given indices", "Remove the last index.")
            index = [lanes.read(Num(ops.broadcast(axis, shape)), key).data for axis in index]
            shape = index[0].shape
        return index, shape

    def _run(self, axis: int, entry: slice) -> _Run:
        field = self.field
        step = 1 if entry.step is None else constant_int(entry.step, "the step of a slice")
        if step == 0:
            raise Refusal("the step of a slice must not be zero")
        if axis >= field.ndim and all(
            bound is None or bound.depends is not None for bound in (entry.start, entry.stop)
        ):
            return _Run(as_index(0), range(field.cell[axis - field.ndim])[constant_slice(entry)])
        low = field.origin(axis)
        if entry.start is None and entry.stop is None:
            return _Run(low, range(field.fixed_extents([axis])[0])[::step])
        high = add(low, field.extent(axis))
        first, last = (low, high) if step > 0 else (subtract(high, 1), subtract(low, 1))
        first, last = entry.start or first, entry.stop or last
        numbering = emitter().numbering
        distance = numbering.form(numbering.of(emitter().value(last.data)) - numbering.of(emitter().value(first.data)))
        length = (
            distance.constant if distance.is_number else constant_int(subtract(last, first), "the length of a slice")
        )
        if length * step < 0:
            hint = f"A negative index of an array never counts from its end: write {field.name}.shape[{axis}] - 1."
            raise Refusal(f"this slice of `{field.name}` ends before it starts", hint)
        limits.check_size((len(range(0, length, step)),))
        return _Run(first, range(0, length, step))

    def load(self) -> Num:
        if any(not _is_fixed(key) for key in self.keys):
            value = replace(self, keys=()).load()
            for key in self.keys:
                value = lanes.read(value, key)
            return value
        return Num(ops.load(self.field, self.index()[0]))


def spliced(key: Any) -> list[Any]:
    """The entries of a field's index: int64 scalars, slices of them, None and `...`."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, slice):
            start, stop = (end and as_scalar_index(end, "the bound of a slice") for end in (entry.start, entry.stop))
            entries.append(slice(start, stop, entry.step))
        elif isinstance(entry, tuple):
            entries += spliced(entry)
        elif entry is None or entry is Ellipsis:
            entries.append(entry)
        elif len((index := as_index(entry)).shape) > 1:
            raise Refusal(f"cannot index a field with a vector of shape {index.shape}", "Use plait.vector.gather.")
        else:
            entries += lanes.elements(index) if index.shape else [index]
    return entries


def _is_fixed(key: Any) -> bool:
    """Whether a subscript selects the same elements every time, so that only those need to be loaded."""
    entries = key if isinstance(key, tuple) else (key,)
    return all(not isinstance(entry, Num | list | tuple) or getattr(entry, "is_constant", False) for entry in entries)
