"""CuTe's layout algebra, checked, explained and drawn. It needs neither NumPy nor LLVM."""

import typing as _typing
from importlib import import_module as _import_module

from plait.layout._complement import complement
from plait.layout._composition import composition
from plait.layout._coords import Tensor4DCoord, Tensor5DCoord
from plait.layout._divide import flat_divide, local_partition, local_tile, logical_divide, tiled_divide, zipped_divide
from plait.layout._inverse import left_inverse, max_common_layout, max_common_vector, right_inverse
from plait.layout._layout import Layout
from plait.layout._named import (
    column_major,
    column_major_interleaved,
    cxrskx,
    nchw,
    ncxhwx,
    ndhwc,
    nhwc,
    pitch_linear,
    row_major,
    row_major_interleaved,
)
from plait.layout._product import (
    blocked_product,
    flat_product,
    logical_product,
    raked_product,
    tile_to_shape,
    tiled_product,
    zipped_product,
)
from plait.layout._recast import downcast, upcast
from plait.layout._shapes import compatible, congruent, crd2idx, idx2crd, shape_div, shape_mod
from plait.layout._structure import append, coalesce, filter, flatten, group, make_layout, prepend, select
from plait.layout._swizzle import Swizzle

if _typing.TYPE_CHECKING:
    from plait.layout._access import bank_conflicts, coalescing, find_swizzle
    from plait.layout._draw import draw
    from plait.layout._evaluate import evaluate
    from plait.layout._explain import explain
    from plait.layout._mma import mma_atom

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
    "make_layout",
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
    "right_inverse",
    "row_major",
    "row_major_interleaved",
    "select",
    "shape_div",
    "shape_mod",
    "tile_to_shape",
    "tiled_divide",
    "tiled_product",
    "upcast",
    "zipped_divide",
    "zipped_product",
]

# Fields and kernels need only the algebra, so the tools for understanding it load on first use.
_HOMES = {
    **dict.fromkeys(["bank_conflicts", "coalescing", "find_swizzle"], "_access"),
    "draw": "_draw",
    "evaluate": "_evaluate",
    "explain": "_explain",
    "mma_atom": "_mma",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
