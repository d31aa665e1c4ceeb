"""The store that a geometry makes of the CPU's memory. An image is the bytes of a geometry's span."""

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.geometry import Geometry, Strides, Tiles
from plait.storage.store import Dense
from plait.storage.strided import Strided
from plait.storage.system import with_strides
from plait.storage.tiled import Tiled


def starting_at(first: Array, geometry: Geometry) -> Dense:
    """The store whose address is that of the first element of an array, which has room for the geometry."""
    if isinstance(geometry, Tiles):
        return Tiled(with_strides(first, (geometry.size,), (first.itemsize,)), geometry)
    assert isinstance(geometry, Strides)
    extents = geometry.extents
    array = with_strides(first, extents, geometry.strides) if all(extents) else np.empty(extents, geometry.dtype)
    return Strided(array, geometry.ndim, geometry.given, geometry.nbytes)


def over(image: Array, geometry: Geometry) -> Dense:
    """The store whose span is `image`."""
    start = -geometry.span[0]
    return starting_at(image[start : start + geometry.dtype.itemsize].view(geometry.dtype), geometry)
