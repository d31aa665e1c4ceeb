"""What each name in text stands for: Plait's own functions, and the spellings of CuTe in C++ and in Python."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from plait.layout._access import bank_conflicts, coalescing, find_swizzle
from plait.layout._algebra import complement, composition, divide, inverse, named, product, recast, shapes, structure
from plait.layout._errors import ArgumentError
from plait.layout._layout import Layout, as_layout
from plait.layout._mma import tiled_copy
from plait.layout._mma.copy_atoms import CopyAtom, copy_atom, smem_atom
from plait.layout._mma.mma_atoms import MmaAtom, mma_atom
from plait.layout._mma.names import bits_of_type, itemsize_of_bits
from plait.layout._mma.shares import Cost
from plait.layout._mma.tiled_copy import TiledCopy
from plait.layout._mma.tiled_mma import TiledMma, make_tiled_mma
from plait.layout._pictures.draw import picture
from plait.layout._swizzle import Swizzle
from plait.layout._symbols import lifted
from plait.layout._text.pointers import Address, address_of, in_elements, placed
from plait.layout._text.tree import Name, Node
from plait.layout._trace import tracing
from plait.layout._tuples import IntTuple, as_entry, as_integer, as_positive, ceil_div, described, leaves


@dataclass(frozen=True)
class Order:
    """`LayoutLeft` or `LayoutRight`, in the place of a stride."""

    layout_of: Callable[[Any], Layout]


@dataclass(frozen=True)
class Slice:
    """CuTe's `tiled.get_slice(thread)`, which waits for its `partition_A(layout)`."""

    tiled: TiledMma | TiledCopy
    thread: Any


@dataclass(frozen=True)
class TileName:
    """`Layout_K_SW128_Atom` without a type, which waits for the itemsize of `smem_atom`."""

    name: str

    def __str__(self) -> str:
        return self.name


class Bound(NamedTuple):
    """A method: the operation's name, its function, and the arguments before and after those of the call."""

    name: str
    function: Callable[..., Any]
    before: list[Any]
    after: list[Any]


_COPY = re.compile(
    r"SM\d+_(CP_ASYNC|TMEM|LOAD|STORE|\w+_(LDSM|STSM|MOVM)_|Shuffle)\w*|(Universal|Default|AutoVectorizing)Copy\w*"
)
_MMA = re.compile(r"SM\d\d+_\w+|MMA_\d+x\d+x\d+_\w+|UniversalFMA")


def spelled(form: Name, spelling: Callable[[Node], str], value: Callable[[Node], Any]) -> Any:
    """The value of a name whose spelling, or a type in its template, carries its meaning; None for any other."""
    name = form.name
    match name, form.template, form.arguments:
        case "constant" | "integral_constant", [_, number], []:
            return value(number)
        case "ptr", [_, *_], []:
            return address_of(" ".join(map(spelling, form.template)))
        case "memref", [_, *rest, last], []:
            address = address_of(" ".join(map(spelling, form.template[: len(rest) + 1])))
            return placed(address, as_layout(value(last), "a memref's layout"))
        case "Copy_Atom", [operation, element], []:
            return replace(_copy_atom(value(operation)), _itemsize=itemsize_of_bits(bits_of_type(spelling(element))))
        case "recast_layout", [old, new], [layout]:
            return recast.recast_layout(value(layout), bits_of_type(spelling(old)), bits_of_type(spelling(new)))
        case "counting_iterator", [_], [start]:
            return Address(offset=value(start))
        case "Copy_Traits", [operation, *types], [] if types:
            return value(operation)
        case _, _, [_, *_]:
            return None
    if swizzle := re.fullmatch(r"SW_(\d\d?)_(\d\d?)_(\d\d?)", name):
        return Swizzle(*map(int, swizzle.groups()))
    if re.fullmatch(r"Layout_(K|MN)_\w+_Atom", name):
        if len(form.template) != 1:
            return TileName(name)
        return smem_atom(name, itemsize=itemsize_of_bits(bits_of_type(spelling(form.template[0]))))
    if maker := copy_atom if _COPY.fullmatch(name) else mma_atom if _MMA.fullmatch(name) else None:
        # A name that an earlier line defined, such as bM, is given to the atom as its number.
        parts = [
            str(value(part)) if _is_size(spelling(part), value, part) else spelling(part) for part in form.template
        ]
        return maker(f"{name}<{','.join(parts)}>" if parts else name)
    return None


def _is_size(spelling: str, value: Callable[[Node], Any], node: Node) -> bool:
    return bool(re.fullmatch(r"[\w *+/]+", spelling)) and type(value(node)) is int


def member(value: Any, name: str) -> Any:
    """`value.name`, for the attributes that Plait's values have."""
    if name == "layout" and isinstance(value, Layout):  # A tensor is read as its layout.
        return value
    if name not in _MEANINGS or not hasattr(value, name):
        raise ArgumentError(f"{described(value)} has no attribute {name[:40]!r}")
    result = getattr(value, name)
    if trace := tracing():
        trace.say(f"Take {_MEANINGS[name]}{f' of {value}' if isinstance(value, Layout) else ''}.")
    return result


def method(value: Any, name: str) -> Bound | None:
    """`value.name(...)`, under Plait's name or CuTe's."""
    own = {"partition_S": "partition_src", "partition_D": "partition_dst"}.get(name, name.lower())
    match value:
        case Layout() if name in ("compose", "with_shape"):
            function = OPERATIONS[name]
            return Bound(
                name, lambda layout, *modes: function(layout, modes[0] if len(modes) == 1 else modes), [value], []
            )
        case TiledMma() | TiledCopy() if name in ("get_slice", "get_thread_slice"):
            return Bound(name, Slice, [value], [])
        case TiledMma() | TiledCopy() if own.startswith(("partition_", "cost_")) and hasattr(value, own):
            return Bound(own, getattr(type(value), own), [value], [])
        case Slice(tiled, thread) if own.startswith("partition_") and hasattr(tiled, own):
            return Bound(own, getattr(type(tiled), own), [tiled], [thread])
    return None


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
    "thr_id": "the lanes of the atom's threads",
    "src": "the (thread, value) layout of the source",
    "dst": "the (thread, value) layout of the destination",
    "ref": "the (thread, value) layout of the reference side",
    **{name: f"its {name}" for name in ("atom", "threads", "permutation", "tiler", "tv", "itemsize")},
    **{name: f"its {name}" for name in Cost.__annotations__ if not name.startswith("_")},
}


def _layout(shape: Any, stride: Any = None, *, offset: Any = 0, swizzle: Any = None) -> Layout:
    strides = stride.layout_of(shape).stride if isinstance(stride, Order) else stride
    return Layout(shape, strides, offset=offset, swizzle=swizzle)


def _make_layout(*parts: Any, shape: Any = None, stride: Any = None) -> Layout:
    parts = parts if shape is None else (shape, *parts)
    match parts:
        case [shape, Order() as order] if stride is None:
            return _layout(shape, order)
    return structure.make_layout(*parts, stride=stride)


def _make_tensor(pointer: Any, layout: Any, stride: Any = None) -> Layout:
    """The tensor's layout. A pointer that is only a name tells nothing."""
    layout = as_layout(layout, "a tensor's layout") if stride is None else _layout(layout, stride)
    return placed(pointer, layout) if isinstance(pointer, Address) else layout


def _composed(outer: Any, middle: Any, inner: Any) -> Layout:
    """CuTe's `ComposedLayout`: a swizzle, an offset or a pointer, and a layout."""
    if not isinstance(outer, Swizzle):
        raise ArgumentError(f"a composed layout must start with a swizzle, not {described(outer)}")
    layout = as_layout(inner, "the inner layout")
    if isinstance(middle, Address):
        return placed(in_elements(outer, middle), layout)
    return placed(outer, placed(as_entry(middle, "the offset"), layout))


def _composition(a: Any, b: Any, c: Any = None) -> Layout:
    return composition.composition(a, b) if c is None else _composed(a, b, c)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _same(value: Any) -> Any:
    return value


def _mma_atom(name: Any) -> MmaAtom:
    """In text, an atom's name is already the atom."""
    return name if isinstance(name, MmaAtom) else mma_atom(str(name))


def _copy_atom(name: Any) -> CopyAtom:
    return name if isinstance(name, CopyAtom) else copy_atom(str(name))


def _smem_atom(name: Any, *, itemsize: Any) -> Layout:
    return name if isinstance(name, Layout) else smem_atom(str(name), itemsize=itemsize)


def _itemsize(atom: Any, itemsize: Any) -> Any:
    """The one given, or else that of the type in `Copy_Atom<Op, half_t>`."""
    if itemsize is None and (itemsize := _copy_atom(atom)._itemsize) is None:
        raise ArgumentError("a tiled copy needs the size of an element: pass itemsize=2, or Copy_Atom<Op, half_t>")
    return itemsize


def _make_tiled_copy(atom: Any, threads: Any, values: Any = 1, *, itemsize: Any = None) -> TiledCopy:
    return tiled_copy.make_tiled_copy(atom, threads, values, itemsize=_itemsize(atom, itemsize))


def _copy_for(operand: str) -> Callable[..., TiledCopy]:
    def make(atom: Any, tiled_mma: Any, *, itemsize: Any = None) -> TiledCopy:
        function: Callable[..., TiledCopy] = getattr(tiled_copy, f"make_tiled_copy_{operand.lower()}")
        return function(atom, tiled_mma, itemsize=_itemsize(atom, itemsize))

    return make


def _basis(value: Any, *path: Any) -> Any:
    """`ScaledBasis<value, path...>`."""
    positions = [as_integer(k, "a position in a coordinate") for k in reversed(path)]
    return reduce(lifted, positions, as_entry(value, "the scale of a coordinate stride"))


def _mode(layout: Any, *path: Any, mode: Any = ()) -> Any:
    """`get<1,0>(L)` in C++, and `get(L, mode=[1,0])` in Python. A tuple has modes too."""
    for k in (*path, *leaves(mode)):
        whole = layout if isinstance(layout, tuple) else as_layout(layout, "the argument")
        layout = whole[as_integer(k, "a mode number")]
    return layout


def _measure(name: str) -> Callable[..., IntTuple]:
    """`size(L)` and its like, also of a mode: `size<1>(L)`."""

    def measure(layout: Any, *path: Any, mode: Any = ()) -> IntTuple:
        if not isinstance(layout, TiledMma | TiledCopy) or path or mode != ():
            layout = as_layout(_mode(layout, *path, mode=mode), "the argument")
        return member(layout, name)  # type: ignore[no-any-return]

    return measure


def _select(layout: Any, *numbers: Any, mode: Any = ()) -> Any:
    return structure.select(layout, *numbers, mode)


def _recast_layout(layout: Any, old_bits: Any, new_bits: Any) -> Layout:
    """CuTe's Python DSL takes the same three in the opposite order."""
    if isinstance(new_bits, Layout):
        layout, new_bits = new_bits, layout
    return recast.recast_layout(layout, old_bits, new_bits)


def _ceil_div(a: Any, b: Any) -> int:
    return ceil_div(as_entry(a, "what ceil_div divides"), as_positive(b, "the divisor", names=True))


def _named_in(module: object, names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


CONSTANTS: Mapping[str, object] = {
    **dict.fromkeys(["_", "None", "X", "Underscore"]),
    **dict.fromkeys(["LayoutLeft", "GenColMajor"], Order(named.column_major)),
    **dict.fromkeys(["LayoutRight", "GenRowMajor"], Order(named.row_major)),
}

CONSTRUCTORS: Mapping[str, Callable[..., Any]] = {
    "Layout": _layout,
    "make_layout": _make_layout,
    "make_ordered_layout": product.ordered_layout,
    "make_tensor": _make_tensor,
    **dict.fromkeys(["Swizzle", "Sw", "S", "make_swizzle"], Swizzle),
    **dict.fromkeys(["ComposedLayout", "make_composed_layout"], _composed),
    **dict.fromkeys(["Shape", "Stride", "Tile", "Step", "Coord", "tuple", "Tensor4DCoord", "Tensor5DCoord"], _tuple),
    **dict.fromkeys(["make_shape", "make_stride", "make_tile", "make_step", "make_coord", "make_tuple"], _tuple),
    **dict.fromkeys(["Int", "C", "int"], lambda value: as_entry(value, "a constant")),
    **dict.fromkeys(["tensor", "composed_layout", "decltype", "parse", "print", "print_layout", "print_tensor"], _same),
    **dict.fromkeys(["make_gmem_ptr", "make_smem_ptr"], lambda pointer: Address()),
    **dict.fromkeys(["MMA_Atom", "MMA_Traits"], _mma_atom),
    "Copy_Traits": _copy_atom,
    "counting_iter": lambda start: Address(offset=as_entry(start, "a counter's start")),
    **dict.fromkeys(["ArithTuple", "make_inttuple_iter"], lambda *start: Address(offset=start)),
    "ScaledBasis": _basis,
    "E": lambda *path: _basis(1, *path),
    "ceil_div": _ceil_div,
    "get": _mode,
    "layout": lambda layout, *path: as_layout(_mode(layout, *path), "the argument"),
}
"""Names that only spell a value. If one fails, the text is at fault."""

OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **_named_in(shapes, "idx2crd crd2idx shape_div shape_mod congruent compatible"),
    **_named_in(structure, "flatten group take replace append prepend coalesce filter"),
    **{"select": _select, "group_modes": structure.group},
    **dict.fromkeys(["composition", "compose"], _composition),
    "with_shape": composition.with_shape,
    "complement": complement.complement,
    **_named_in(inverse, "right_inverse left_inverse max_common_layout max_common_vector"),
    **_named_in(recast, "upcast downcast"),
    "recast_layout": _recast_layout,
    **_named_in(divide, "logical_divide zipped_divide tiled_divide flat_divide local_tile local_partition"),
    **_named_in(product, "logical_product zipped_product tiled_product flat_product"),
    **_named_in(product, "blocked_product raked_product tile_to_shape"),
    **_named_in(named, "row_major column_major pitch_linear row_major_interleaved column_major_interleaved"),
    **_named_in(named, "nhwc nchw ncxhwx cxrskx ndhwc"),
    **dict.fromkeys(["make_identity_layout", "make_identity_tensor"], named.make_identity_layout),
    **{function.__name__: function for function in (bank_conflicts, coalescing, find_swizzle)},
    **{name: _measure(name) for name in ("shape", "stride", "size", "cosize", "rank", "depth")},
    **{"mma_atom": _mma_atom, "copy_atom": _copy_atom, "smem_atom": _smem_atom},
    **dict.fromkeys(["make_tiled_mma", "TiledMMA"], make_tiled_mma),
    "make_layout_tv": tiled_copy.make_layout_tv,
    **dict.fromkeys(["make_tiled_copy", "make_tiled_copy_tv"], _make_tiled_copy),
    **{f"make_tiled_copy_{operand}": _copy_for(operand) for operand in "abcABC"},
    "draw": picture,
}
"""Names that compute. One of these may refuse."""

SYNONYMS = {
    **dict.fromkeys(["input", "target", "src_layout"], "layout"),
    **{"lhs": "a", "rhs": "b", "coord": "coordinate", "target_profile": "profile", "trg_shape": "shape"},
    **{"new_type_bits": "new_bits", "old_type_bits": "old_bits", "thr_layout": "threads", "val_layout": "values"},
    **{"atom_layout_mnk": "atom_layout", "permutation_mnk": "permutation"},
}
"""Plait's names for the keywords of CuTe's Python DSL."""

ON_NUMBERS = frozenset(
    ["idx2crd", "crd2idx", "compatible", "congruent", "make_identity_layout", "make_identity_tensor"]
)
"""The operations whose first argument may be a lone name. For any other, it is a layout that was never defined."""
