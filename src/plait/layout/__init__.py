"""CuTe's layout algebra, checked, explained and drawn. It needs neither NumPy nor LLVM."""

from plait.layout._coords import Tensor4DCoord, Tensor5DCoord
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
from plait.layout._structure import append, coalesce, filter, flatten, group, make_layout, prepend, select
from plait.layout._swizzle import Swizzle

__all__ = [
    "Layout",
    "Swizzle",
    "Tensor4DCoord",
    "Tensor5DCoord",
    "append",
    "coalesce",
    "column_major",
    "column_major_interleaved",
    "cxrskx",
    "filter",
    "flatten",
    "group",
    "make_layout",
    "nchw",
    "ncxhwx",
    "ndhwc",
    "nhwc",
    "pitch_linear",
    "prepend",
    "row_major",
    "row_major_interleaved",
    "select",
]
