"""Arrays of complex numbers, which compiled code sees as arrays of floats with a last axis for the two parts."""

from typing import Any

import numpy as np

from plait.storage.dtypes import Array


def is_complex(array: Any) -> bool:
    return (
        isinstance(array, np.ndarray)
        and not isinstance(array, np.ma.MaskedArray)
        and array.dtype in (np.complex64, np.complex128)
    )


def pairs_of(array: Any) -> Any:
    """A view of the same memory."""
    return array[..., None].view(array.real.dtype)


def from_pairs(pairs: Array) -> Array:
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]
