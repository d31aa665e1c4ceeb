"""CuTe's layout algebra, checked, explained and drawn. It needs neither NumPy nor LLVM."""

import typing as _typing
from importlib import import_module as _import_module

from plait.layout._algebra.complement import complement
from plait.layout._algebra.composition import composition, with_shape
from plait.layout._algebra.divide import (
    flat_divide,
    local_partition,
    local_tile,
    logical_divide,
    tiled_divide,
    zipped_divide,
)
from plait.layout._algebra.inverse import left_inverse, max_common_layout, max_common_vector, right_inverse
from plait.layout._algebra.named import (
    column_major,
    column_major_interleaved,
    cxrskx,
    make_identity_layout,
    nchw,
    ncxhwx,
    ndhwc,
    nhwc,
    pitch_linear,
    row_major,
    row_major_interleaved,
)
from plait.layout._algebra.product import (
    blocked_product,
    flat_product,
    logical_product,
    raked_product,
    tile_to_shape,
    tiled_product,
    zipped_product,
)
from plait.layout._algebra.recast import downcast, recast_layout, upcast
from plait.layout._algebra.shapes import compatible, congruent, crd2idx, idx2crd, shape_div, shape_mod
from plait.layout._algebra.structure import (
    append,
    coalesce,
    filter,
    flatten,
    group,
    make_layout,
    prepend,
    replace,
    select,
    take,
)
from plait.layout._coords import Tensor4DCoord, Tensor5DCoord
from plait.layout._layout import Layout
from plait.layout._swizzle import Swizzle

if _typing.TYPE_CHECKING:
    from plait.layout._access import bank_conflicts, coalescing, find_swizzle
    from plait.layout._explain import draw, explain
    from plait.layout._mma.copy_atoms import copy_atom, smem_atom
    from plait.layout._mma.mma_atoms import mma_atom
    from plait.layout._mma.tiled_copy import (
        make_layout_tv,
        make_tiled_copy,
        make_tiled_copy_a,
        make_tiled_copy_b,
        make_tiled_copy_c,
    )
    from plait.layout._mma.tiled_mma import make_tiled_mma
    from plait.layout._text.evaluate import evaluate

__all__ = [
    "Layout",
    "Swizzle",
    "Tensor4DCoord",
    "Tensor5DCoord",
    "append",
    "bank_conflicts",
    "blocked_product",
    "coalesce",
    "coalescing",
    "column_major",
    "column_major_interleaved",
    "compatible",
    "complement",
    "composition",
    "congruent",
    "copy_atom",
    "crd2idx",
    "cxrskx",
    "downcast",
    "draw",
    "evaluate",
    "explain",
    "filter",
    "find_swizzle",
    "flat_divide",
    "flat_product",
    "flatten",
    "group",
    "idx2crd",
    "left_inverse",
    "local_partition",
    "local_tile",
    "logical_divide",
    "logical_product",
    "make_identity_layout",
    "make_layout",
    "make_layout_tv",
    "make_tiled_copy",
    "make_tiled_copy_a",
    "make_tiled_copy_b",
    "make_tiled_copy_c",
    "make_tiled_mma",
    "max_common_layout",
    "max_common_vector",
    "mma_atom",
    "nchw",
    "ncxhwx",
    "ndhwc",
    "nhwc",
    "pitch_linear",
    "prepend",
    "raked_product",
    "recast_layout",
    "replace",
    "right_inverse",
    "row_major",
    "row_major_interleaved",
    "select",
    "shape_div",
    "shape_mod",
    "smem_atom",
    "take",
    "tile_to_shape",
    "tiled_divide",
    "tiled_product",
    "upcast",
    "with_shape",
    "zipped_divide",
    "zipped_product",
]

# Fields and kernels need only the algebra, so the tools for understanding it load on first use.
_HOMES = {
    **dict.fromkeys(["bank_conflicts", "coalescing", "find_swizzle"], "_access"),
    "evaluate": "_text.evaluate",
    **dict.fromkeys(["draw", "explain"], "_explain"),
    "mma_atom": "_mma.mma_atoms",
    **dict.fromkeys(["copy_atom", "smem_atom"], "_mma.copy_atoms"),
    "make_tiled_mma": "_mma.tiled_mma",
    **dict.fromkeys(["make_layout_tv", "make_tiled_copy"], "_mma.tiled_copy"),
    **dict.fromkeys(["make_tiled_copy_a", "make_tiled_copy_b", "make_tiled_copy_c"], "_mma.tiled_copy"),
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__


def _parse(text: str) -> Layout:
    """The layout that `text` means: `(4,8):(1,4)`, whatever CuTe prints, or its spelling in C++ or Python."""
    from plait.layout._text.evaluate import parse_layout

    return parse_layout(text)


_parse.__name__, _parse.__qualname__ = "parse", "Layout.parse"
Layout.parse = staticmethod(_parse)
