"""Whether two arrays or fields may lie in the same memory."""

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fields import Field
from plait.storage.gpu.views import span
from plait.storage.host import Tiled


def memory_of(x: Array | Field) -> Array | None:
    """An array that holds every element of a dense field in the CPU's memory."""
    if not isinstance(x, Field):
        return x
    return x._store._flat if isinstance(x._store, Tiled) else x._store.view()


def may_overlap(x: Array | Field, y: Array | Field) -> bool:
    """Whether writing to one could change the other. The fields of one tree share which cells are active."""
    if type(x) is np.ndarray and type(y) is np.ndarray:
        return np.may_share_memory(x, y)
    if isinstance(x, Field) and isinstance(y, Field) and x._store.gpu and y._store.gpu:
        (low, high), (start, stop) = span(x), span(y)
        return low < stop and start < high
    first, second = memory_of(x), memory_of(y)
    if first is not None and second is not None:
        return np.may_share_memory(first, second)
    return isinstance(x, Field) and isinstance(y, Field) and x._nodes is not None and x._nodes is y._nodes
