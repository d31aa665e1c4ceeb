"""Give one form to the values that reach a point by different paths.

A form is a value in which each part that differs between the paths is a `Slot`. `join` finds the form, `flatten` gives
the vectors that one path puts in its slots, and `fill` makes a value of the form from what arrives.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from functools import reduce
from typing import Any

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import arrays, growing, homes, limits, shapes, strides
from plait.frontend.conversion import as_num, as_real, derived, describe, holding, unrounded
from plait.frontend.diagnostics import counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX, WEAK_INT, Element, Origin, hardened, merged, promote
from plait.frontend.values import (
    FALSE,
    NOTHING,
    TRUE,
    Closed,
    Complex,
    Depends,
    Growing,
    Host,
    Instance,
    Lineage,
    Memory,
    Num,
    OrNone,
    Partial,
    Perhaps,
    Range,
    Relisted,
    Share,
    Suspended,
    Unassigned,
    is_huge,
    literal,
    origins_of,
    rebuilt,
    together,
)
from plait.frontend.views import BY_REFERENCE, Stored, View
from plait.ir import Buffer, Type
from plait.ir.arrays import packed_strides, strided_type
from plait.ops import Shape, Vector
from plait.storage.fieldtype import FieldType


@lightclass
class Slot:
    element: Element
    shape: Shape
    depends: Depends = None
    coord: type | None = None
    chosen: bool = False
    signed: bool = False
    lineage: Lineage = Lineage.OTHER
    memory: Memory | None = field(default=None, compare=False)

    @property
    def type(self) -> Type:
        return Type(self.element.dtype, self.shape)


@lightclass
class BufferSlot:
    type: FieldType


@lightclass(eq=False)
class Chosen:
    """The form of an array or a field that is another one on each path."""

    buffer: Any
    """A `BufferSlot`."""
    is_copy: Any
    """As for a `FieldRef`: a `Slot`, unless no path has had to reshape."""
    is_array: bool
    is_complex: bool
    name: str

    def with_parts(self, buffer: Any, is_copy: Any) -> Any:
        if not isinstance(buffer, Buffer):
            return replace(self, buffer=buffer, is_copy=is_copy)
        options = {"is_complex": self.is_complex, "is_copy": is_copy and is_copy.data}
        return FieldRef.over(buffer, self.name, is_array=self.is_array, **options)


class Mismatch(Exception):
    """No one form holds both values."""

    def __init__(self, a: Any, b: Any) -> None:
        super().__init__()
        self.first, self.second = _described(a), _described(b)
        if isinstance(a, Stored | Chosen) and isinstance(b, Stored | Chosen):
            self.hint = "Arrays that meet need one dtype and number of axes, and fields one dense layout and boundary."
        elif all(isinstance(side, Num | Slot) for side in (a, b)) and a.shape == b.shape:
            self.hint = "No integer type holds both: cast one of them."
        else:
            self.hint = "Give it the same shape on every path, or use another name."


IRRELEVANT: Any = object()
"""What a variable holds on a path that will never read it."""
_ABSENT: dict[type[Partial], type] = {Perhaps: Unassigned, OrNone: type(None)}
"""What each has on the paths without its value."""


def transform(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function to every leaf, in a fixed order. A sequence that this leaves as it was stays the same object."""
    match value:
        case tuple() | list():
            items = [transform(item, change) for item in value]
            return value if all(map(operator.is_, items, value)) else rebuilt(value, items)
        case Partial():
            inner, exists = transform(value.value, change), change(value.exists)
            return value if inner is value.value and exists is value.exists else type(value)(inner, exists)
        case Share():
            return Share(value.reduction, transform(value.value, change))
        case Complex():
            return Complex(change(value.real), change(value.imag))
        case Range():
            bounds = [change(bound) for bound in value.bounds]
            return value if all(map(operator.is_, bounds, value.bounds)) else Range(*bounds)
        case Instance() | Suspended():
            members = {name: transform(member, change) for name, member in value.members.items()}
            others = {"token": change(value.token)} if isinstance(value, Instance) else {}
            is_same = all(map(operator.is_, members.values(), value.members.values()))
            return (
                value
                if is_same and others.get("token") is getattr(value, "token", None)
                else replace(value, members=members, **others)
            )
        case Growing():
            return replace(value, array=transform(value.array, change), length=change(value.length))
        case Chosen():
            return value.with_parts(change(value.buffer), value.is_copy and change(value.is_copy))
        case View() if any(isinstance(part, Slot) for part in value.parts):
            return value.map_parts(lambda part: change(part) if isinstance(part, Slot) else part)
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    transform(value, found.append)
    return found


def slots(form: Any) -> list[Any]:
    return [leaf for leaf in leaves(form) if isinstance(leaf, Slot | BufferSlot)]


def loosened(value: Any) -> Any:
    """The form in which every number may change at run time."""
    return transform(value, lambda leaf: replace(_slot(leaf), depends=None) if isinstance(leaf, Num | Slot) else leaf)


def as_counter(form: Any) -> Any:
    """The form in which a weak integer is like a loop index."""
    if isinstance(form, Partial):
        return replace(form, value=as_counter(form.value))
    return replace(form, element=hardened(form.element)) if isinstance(form, Slot) else form


def join(a: Any, b: Any, *, widening: bool = False, replacing: bool = False) -> Any:
    """The form of two values, either of which may itself be a form.

    `widening` lets a Python number become a vector, as it does in `total = 0` followed by `total += v`. `replacing`
    lets the first take the type of the second, as the start of a loop's variable takes that of what the body assigns.
    """
    if a is b or _same(a, b):
        return a
    if a is IRRELEVANT or b is IRRELEVANT:
        return transform(b if a is IRRELEVANT else a, _portable)
    if isinstance(a, Unassigned) and isinstance(b, Unassigned):
        return b if a.reads is None else a
    for kind, absent in _ABSENT.items():
        if isinstance(a, (kind, absent)) or isinstance(b, (kind, absent)):
            a, b = _partial(kind, a), _partial(kind, b)
            return kind(join(a.value, b.value, replacing=replacing), join(a.exists, b.exists))
    if isinstance(a, Share) and isinstance(b, Share):
        return Share(a.reduction, join(a.value, b.value, widening=True))
    if isinstance(a, Range) and isinstance(b, Range):
        return Range(*map(join, a.bounds, b.bounds))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list) and len(a) == len(b):
        items = [join(*pair, widening=widening, replacing=replacing) for pair in zip(a, b, strict=True)]
        if isinstance(a, list) and isinstance(b, list):
            return Relisted(items, origins_of(a) | origins_of(b))
        return rebuilt(a, items)
    if isinstance(a, list | Growing) and isinstance(b, list | Growing):
        return _joined_lists(a, b, is_loop=replacing)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        raise Mismatch(a, b)
    if isinstance(a, Instance) and isinstance(b, Instance) and (a.cls, {*a.members}) == (b.cls, {*b.members}):
        members = {
            name: join(own, b.members[name], widening=widening, replacing=replacing) for name, own in a.members.items()
        }
        return Instance(a.cls, members, join(a.token, b.token))
    if isinstance(a, Complex) or isinstance(b, Complex):
        pairs = zip(_parts(a, b), _parts(b, a), strict=True)
        real, imag = (_slot(join(*pair, replacing=replacing)) for pair in pairs)
        element = merged(real.element, imag.element)
        return Complex(replace(real, element=element), replace(imag, element=element))
    if isinstance(a, Stored) and isinstance(b, Stored) and (view := _joined_views(a, b)):
        return view
    if _are_in_memory(a, b):
        return _joined_arrays(a, b)
    first, second = _slot(a), _slot(b)
    if first is None or second is None:
        raise Mismatch(a, b)
    shapes = {slot.shape for slot in (first, second) if slot.shape or not (widening and slot.element.weak)}
    if len(shapes) > 1:
        raise Mismatch(a, b)
    is_replaced = replacing and first.element.weak and first.element.is_python
    element = (promote if is_replaced else merged)(first.element, second.element)
    element = element if is_replaced else holding(element, a, b)
    if element.is_float and not (first.element.is_float or second.element.is_float):
        raise Mismatch(a, b)  # a float would lose the low bits of both an int64 and a uint64
    shape = shapes.pop() if shapes else ()
    is_signed = element.is_exact and (first.signed or second.signed)
    return Slot(
        element._replace(dtype=ops.INT64) if is_signed else element,
        shape,
        together(first.depends, second.depends),
        first.coord if first.coord is second.coord else None,
        first.chosen or second.chosen,
        is_signed,
        max(first.lineage, second.lineage),
        _joined_memory(first.memory, second.memory, shape),
    )


def _joined_lists(a: Any, b: Any, *, is_loop: bool) -> Growing:
    """Of different lengths. A loop that makes a list longer without `append` is first tried unrolled."""
    grown = [side for side in (a, b) if isinstance(side, Growing)]
    if is_loop and not grown:
        raise Mismatch(a, b)
    items = [transform(item, _example) for side in (a, b) if isinstance(side, list) for item in side]
    with emitter().inside(emitter().region()):
        if not (common := growing.in_common(grown, items)):
            raise Mismatch(a, b)
    array = (
        reduce(join, [side.array for side in grown], _chosen(common.array))
        if len(grown) < 2
        else join(a.array, b.array)
    )
    return replace(common, array=array, length=_slot(Num.of(np.int64(0), INDEX)), origins=origins_of(a) | origins_of(b))


def _example(form: Any) -> Any:
    return Num.of(np.zeros(form.shape, form.element.dtype)[()], form.element) if isinstance(form, Slot) else form


def _parts(value: Any, other: Any) -> Iterable[Any]:
    if not isinstance(value, Complex) and (not isinstance(value, Num | Slot) or value.shape):
        raise Mismatch(value, other)
    return value if isinstance(value, Complex) else (value, literal(0.0))


def _are_in_memory(a: Any, b: Any) -> bool:
    """Whether two arrays meet as buffers. Small ones of one fixed shape meet as vectors, until that will not do."""
    if not all(isinstance(side, Stored | Chosen | Num | Slot) for side in (a, b)):
        return False
    vectors = [side for side in (a, b) if isinstance(side, Num | Slot)]
    if len(vectors) == 2:
        is_array = all(side.shape and side.element.origin is not Origin.PYTHON and not side.coord for side in vectors)
        return is_array and a.shape != b.shape and len(a.shape) == len(b.shape)
    if isinstance(a, Chosen) or isinstance(b, Chosen):
        return True
    views = [View.of(side) for side in (a, b) if isinstance(side, Stored)]
    if not all(side.shape for side in vectors):
        return any(None in view.likely_shape or shapes.likely_size(view) > limits.VECTOR_ELEMENTS for view in views)
    if len({*(side.shape for side in vectors), *(tuple(view.likely_shape) for view in views)}) > 1:
        return True
    is_made = any(view.field.example is None for view in views) and not vectors
    return (
        is_made or BY_REFERENCE in emitter().pins or shapes.is_large(*views, *(Num(np.zeros(v.shape)) for v in vectors))
    )


def _joined_arrays(a: Any, b: Any) -> Chosen:
    first, second = _chosen(a), _chosen(b)
    if not (first and second) or (first.is_array, first.is_complex) != (second.is_array, second.is_complex):
        raise Mismatch(a, b)
    if (type := strides.common_type(first.buffer.type, second.buffer.type)) is None:
        raise Mismatch(a, b)
    homes.move(
        *(side.place if isinstance(side, Num) else side.memory for side in (a, b) if isinstance(side, Num | Slot))
    )
    return replace(first, buffer=BufferSlot(type), is_copy=first.is_copy or second.is_copy)


def _chosen(value: Any) -> Chosen | None:
    if isinstance(value, Chosen):
        return value
    if isinstance(value, Num | Slot):
        order = range(len(value.shape))[::-1]
        type = strided_type(value.element.dtype, value.shape, packed_strides(value.shape, order), order)
        return Chosen(BufferSlot(type), None, True, False, "array") if value.shape else None
    field = View.of(value).field
    is_copy = None if field.is_copy is None else Slot(Element(ops.BOOL), ())
    is_array = field.is_array or isinstance(value, View)
    return (
        Chosen(BufferSlot(own), is_copy, is_array, field.is_complex, field.name)
        if (own := strides.type_of(value))
        else None
    )


def _joined_memory(a: Memory | None, b: Memory | None, shape: Shape) -> Memory | None:
    if a and b and a.root is b.root and (a is b or (a.is_comparable(b) and np.array_equal(a.positions, b.positions))):  # type: ignore[arg-type]
        return a
    known = [memory for memory in (a, b) if memory]
    return known[0].perhaps(shape, *known[1:]) if known else None


def _joined_views(a: Stored, b: Stored) -> View | None:
    """Views of one buffer along the same axes stay a view, whose corner and extents may differ between the paths."""
    first, second = View.of(a), View.of(b)
    if first.structure != second.structure:
        first, second = first.with_extents(), second.with_extents()
    if first.structure != second.structure or not (first.field.is_array or type(a) is type(b)):
        return None
    parts = [_joined_part(*pair) for pair in zip(first.parts, second.parts, strict=True)]
    return first if parts == first.parts and not first.snapshot else first.with_parts(parts)


def _joined_part(a: Num | Slot, b: Num) -> Any:
    """One that is folded stays so, and with it the view's shape."""
    is_equal = isinstance(a, Num) and _is_folded(a) and _is_folded(b) and a.data == b.data
    return a if is_equal else join(a, b)


def _is_folded(part: Any) -> bool:
    return isinstance(part, Num) and isinstance(part.data, np.generic)


def flatten(form: Any, value: Any) -> list[Vector]:
    """What the value puts in each slot of the form, converted."""
    if value is IRRELEVANT:
        return [_placeholder(slot) for slot in slots(form)]
    match form:
        case Chosen():
            array = arrays.in_memory(value)
            is_copy = View.of(array).field.is_copy
            flags = [np.False_ if is_copy is None else is_copy] if form.is_copy else []
            return [strides.as_buffer(array, form.buffer.type), *flags]
        case Complex():
            return flatten([*form], [*_parts(value, form)])
        case Range():
            return flatten(form.bounds, value.bounds)
        case Instance():
            return flatten([*form.members.values(), form.token], [*map(value.members.get, form.members), value.token])
        case Suspended():
            return flatten([*form.members.values()], [*value.members.values()])
        case Growing():
            value = growing.like(form, value) if isinstance(value, list) else value
            return flatten([form.array, form.length], [value.array, value.length])
        case Slot():
            number = as_real(value) if form.element.is_float else as_num(value)
            return [ops.broadcast(unrounded(number, form.element).data, form.shape)]
        case tuple() | list():
            return [vector for pair in zip(form, value, strict=True) for vector in flatten(*pair)]
        case Partial():
            value = _partial(type(form), value)
            return flatten([form.value, form.exists], [value.value, value.exists])
        case Share():
            return flatten(form.value, value.value)
        case View() if slots(form):
            view = View.of(value)
            return flatten(form.parts, (view if view.structure == form.structure else view.with_extents()).parts)
    return []


def _placeholder(slot: Slot | BufferSlot) -> Vector:
    if isinstance(slot, Slot):
        return np.zeros(slot.shape, slot.element.dtype)[()]
    return emitter().emit("allocate", [0] * len(slot.type.open_words), [slot.type], label="nothing")[0]


def fill(form: Any, vectors: Iterator[Vector], depends: Depends = None) -> Any:
    """The value of a form with these vectors in its slots. `depends` is that of the choice between the paths."""

    def filled(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return next(vectors) if isinstance(leaf, BufferSlot) else leaf
        number = Num.of(derived(next(vectors), False).data, leaf.element, together(leaf.depends, depends), leaf.lineage)
        return replace(number, coord=leaf.coord, chosen=leaf.chosen, signed=leaf.signed, memory=leaf.memory)

    return transform(form, filled) if slots(form) else form


def _same(a: Any, b: Any) -> bool:
    match a, b:
        case Num(), Num():
            if (a.element, a.shape, a.depends, a.coord, a.chosen) != (b.element, b.shape, b.depends, b.coord, b.chosen):
                return False
            return a.is_constant and not a.is_array and a.lineage == b.lineage and a.data.tobytes() == b.data.tobytes()
        case FieldRef(), FieldRef():
            return a.buffer is b.buffer and a.is_complex == b.is_complex
        case Host(), Host():
            return a.path == b.path
    return type(a) is type(b) and isinstance(a, str | int | np.dtype) and a == b


def _portable(leaf: Any) -> Any:
    """A leaf as it can leave the region that computes it."""
    if isinstance(leaf, Num) and not leaf.is_constant:
        return _slot(leaf)
    if isinstance(leaf, Stored) and not emitter().is_open(View.of(leaf).field.home):
        if not (chosen := _chosen(leaf)):
            raise Mismatch(leaf, None)
        return chosen
    if isinstance(leaf, View):
        return leaf.map_parts(lambda part: part if _is_folded(part) else _portable(part))
    if isinstance(leaf, Closed | slice | dict):
        raise Mismatch(leaf, None)
    return leaf


def _partial(kind: type[Partial], value: Any) -> Partial:
    if isinstance(value, _ABSENT[kind]):
        return kind(IRRELEVANT, FALSE)
    return value if isinstance(value, kind) else kind(value, TRUE)


def _slot(value: Any) -> Any:
    match value:
        case Slot():
            return value
        case Num():
            return Slot(
                value.element,
                value.shape,
                value.depends,
                value.coord,
                value.chosen,
                value.is_signed,
                value.lineage,
                value.place if value.is_array else None,
            )
        case int() if is_huge(value):
            return Slot(WEAK_INT, (), NOTHING)  # only a float can hold it
        case FieldRef() | View():
            view = View.of(value)
            shape, lineage = view.fixed_shape(), Lineage.ROW if view.ndim < view.field.rank else Lineage.OTHER
            return Slot(Element(value.dtype), shape, chosen=True, lineage=lineage, memory=view.memory_of_copy(shape))
        case tuple() | list() if value:
            items = [_slot(item) for item in value]
            if None in items or len({item.shape for item in items}) > 1:
                return None
            element = merged(*(item.element for item in items))
            lineage = Lineage.COORDINATE if isinstance(value, tuple) else max(item.lineage for item in items)
            depends = together(*(item.depends for item in items))
            return Slot(element, (len(items), *items[0].shape), depends, lineage=lineage)
    return None


def _described(value: Any) -> str:
    if isinstance(value, Slot):
        return describe(_example(value))
    if isinstance(value, Chosen):
        return f"an array of {value.buffer.type.dtype} with {counted(value.buffer.type.rank, 'axis', 'axes')}"
    if isinstance(value, Partial):
        return _described(value.value)
    if isinstance(value, Complex):
        return "a complex number"
    if isinstance(value, FieldRef):
        return describe(value.named(value.buffer.name))
    return repr(value) if isinstance(value, str) else describe(value)
