"""What each name in text stands for: Plait's own functions, and the spellings of CuTe in C++ and in Python."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plait.errors import LayoutError
from plait.layout import _access, _complement, _composition, _divide, _inverse, _named, _product, _recast, _shapes
from plait.layout import _structure as structure
from plait.layout._draw import draw
from plait.layout._errors import ArgumentError
from plait.layout._layout import Layout, as_layout
from plait.layout._mma import MmaAtom, mma_atom
from plait.layout._swizzle import Swizzle
from plait.layout._trace import tracing
from plait.layout._tuples import IntTuple, as_integer, described


@dataclass(frozen=True)
class Address:
    """A tensor's pointer. Only the bits of an element, a swizzle of its bytes and a counter's start matter."""

    bits: int | None = None
    swizzle: Swizzle | None = None
    offset: int = 0


@dataclass(frozen=True)
class Order:
    """`LayoutLeft` or `LayoutRight`, in the place of a stride."""

    layout_of: Callable[[Any], Layout]


def address_of(text: str) -> Address:
    """The pointer that CuTe prints as `smem_ptr[16b](0x7f00)`, or one with a type such as `f16` in it."""
    width = re.search(r"\[(\d+)b\]|_bits<(\d+)|\b(?:[fiu]|bf|tf|ui)(\d{1,3})(?:E\w+)?\b", text)
    swizzle = re.search(r"\bS<(\d\d?), ?(\d\d?), ?(-?\d\d?)>", text)
    bits = int(next(filter(None, width.groups()))) if width else None
    return Address(bits, Swizzle(*map(int, swizzle.groups())) if swizzle else None)


def in_elements(swizzle: Swizzle, address: Address) -> Swizzle:
    """The swizzle of offsets that does what `swizzle` does to the bytes at `address`."""
    if not address.bits or address.bits & (address.bits - 1):
        raise LayoutError(f"{swizzle} acts on the bytes of a pointer, whose elements must have a power of two of bits")
    base = swizzle.base + 4 - address.bits.bit_length()
    if base < 0 and swizzle.bits:
        raise LayoutError(f"{swizzle} acts on bytes, and would split elements of {address.bits} bits")
    result = Swizzle(swizzle.bits, max(base, 0), swizzle.shift)
    if trace := tracing():
        trace.say(f"{swizzle} acts on the pointer's bytes. On elements of {address.bits} bits, that is {result}.")
    return result


def shifted(offset: int, layout: Layout) -> Layout:
    """`offset + layout`, which must not be swizzled unless the offset is 0."""
    if offset and layout.swizzle:
        raise LayoutError(f"{layout} cannot take the offset {offset} after its swizzle; put it behind the swizzle's o")
    return Layout(layout.shape, layout.stride, offset=offset + layout.offset, swizzle=layout.swizzle)


def placed(prefix: Swizzle | Address | int, layout: Layout) -> Layout:
    """`layout` behind a swizzle, a pointer or an offset."""
    match prefix:
        case Swizzle():
            return _composition.composition(prefix, layout)
        case Address(swizzle=Swizzle() as swizzle):
            return _composition.composition(in_elements(swizzle, prefix), layout)
    return shifted(prefix.offset if isinstance(prefix, Address) else prefix, layout)


def _layout(shape: Any, stride: Any = None, *, offset: Any = 0, swizzle: Any = None) -> Layout:
    strides = stride.layout_of(shape).stride if isinstance(stride, Order) else stride
    return Layout(shape, strides, offset=offset, swizzle=swizzle)


def _make_layout(*parts: Any, stride: Any = None) -> Layout:
    match parts:
        case [shape, Order() as order] if stride is None:
            return _layout(shape, order)
    return structure.make_layout(*parts, stride=stride)


def _composed(outer: Any, middle: Any, inner: Any) -> Layout:
    """CuTe's `ComposedLayout`: a swizzle, an offset or a pointer, and a layout."""
    if not isinstance(outer, Swizzle):
        raise ArgumentError(f"a composed layout must start with a swizzle, not {described(outer)}")
    layout = as_layout(inner, "the inner layout")
    if isinstance(middle, Address):
        return placed(in_elements(outer, middle), layout)
    return placed(outer, placed(as_integer(middle, "the offset"), layout))


def _composition_of(a: Any, b: Any, c: Any = None) -> Layout:
    return _composition.composition(a, b) if c is None else _composed(a, b, c)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _same(value: Any) -> Any:
    return value


def _atom(name: Any) -> MmaAtom:
    """In text, an atom's name is already the atom."""
    return name if isinstance(name, MmaAtom) else mma_atom(name)


def _integer(value: Any) -> int:
    return as_integer(value, "a constant")


def _mode(layout: Any, *path: Any) -> Layout:
    layout = as_layout(layout, "the argument")
    for k in path:
        layout = layout[as_integer(k, "a mode number")]
    return layout  # type: ignore[no-any-return]


def _measure(name: str) -> Callable[..., IntTuple]:
    """`size(L)` and its like, also of a mode: `size<1>(L)`."""

    def measure(layout: Any, *path: Any) -> IntTuple:
        return member(_mode(layout, *path), name)  # type: ignore[no-any-return]

    return measure


def member(value: Any, name: str) -> Any:
    """`value.name`, for the attributes that Plait's values have."""
    if name not in _MEANINGS or not hasattr(value, name):
        raise ArgumentError(f"{described(value)} has no attribute {name[:40]!r}")
    result = getattr(value, name)
    if trace := tracing():
        trace.say(f"Take {_MEANINGS[name]}{f' of {value}' if isinstance(value, Layout) else ''}.")
    return result


_MEANINGS = {
    "shape": "the shape",
    "stride": "the stride",
    "offset": "the offset",
    "size": "the product of the sizes",
    "cosize": "the distance from the lowest offset to one past the highest",
    "rank": "the number of top-level modes",
    "depth": "the levels of brackets",
    "a": "the (thread, value) layout of operand A",
    "b": "the (thread, value) layout of operand B",
    "c": "the (thread, value) layout of the accumulator",
}


def _named_in(module: object, names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


CONSTANTS: Mapping[str, object] = {
    **dict.fromkeys(["_", "None", "X", "Underscore"]),
    **dict.fromkeys(["LayoutLeft", "GenColMajor"], Order(_named.column_major)),
    **dict.fromkeys(["LayoutRight", "GenRowMajor"], Order(_named.row_major)),
}

CONSTRUCTORS: Mapping[str, Callable[..., Any]] = {
    "Layout": _layout,
    "make_layout": _make_layout,
    "make_ordered_layout": _product.ordered_layout,
    **dict.fromkeys(["Swizzle", "Sw", "S", "make_swizzle"], Swizzle),
    **dict.fromkeys(["ComposedLayout", "make_composed_layout"], _composed),
    **dict.fromkeys(["Shape", "Stride", "Tile", "Step", "Coord", "tuple", "Tensor4DCoord", "Tensor5DCoord"], _tuple),
    **dict.fromkeys(["make_shape", "make_stride", "make_tile", "make_step", "make_coord", "make_tuple"], _tuple),
    **dict.fromkeys(["Int", "C"], _integer),
    **dict.fromkeys(["tensor", "composed_layout", "decltype"], _same),
    "counting_iter": lambda start: Address(offset=as_integer(start, "a counter's start")),
    **dict.fromkeys(["layout", "get"], _mode),
}
"""Names that only spell a value. If one fails, the text is at fault."""

OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **_named_in(_shapes, "idx2crd crd2idx shape_div shape_mod congruent compatible"),
    **_named_in(structure, "flatten group select append prepend coalesce filter"),
    **dict.fromkeys(["composition", "compose"], _composition_of),
    "group_modes": structure.group,
    "complement": _complement.complement,
    **_named_in(_inverse, "right_inverse left_inverse max_common_layout max_common_vector"),
    **_named_in(_recast, "upcast downcast"),
    **_named_in(_divide, "logical_divide zipped_divide tiled_divide flat_divide local_tile local_partition"),
    **_named_in(_product, "logical_product zipped_product tiled_product flat_product"),
    **_named_in(_product, "blocked_product raked_product tile_to_shape"),
    **_named_in(_named, "row_major column_major pitch_linear row_major_interleaved column_major_interleaved"),
    **_named_in(_named, "nhwc nchw ncxhwx cxrskx ndhwc"),
    **_named_in(_access, "bank_conflicts coalescing find_swizzle"),
    **{name: _measure(name) for name in ("shape", "stride", "size", "cosize", "rank", "depth")},
    "mma_atom": _atom,
    "draw": draw,
}
"""Names that compute. One of these may refuse."""
