"""What a file can hold of a field's `attrs`."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def checked(attrs: Mapping[Any, Any], field: str) -> dict[str, Any]:
    """Numbers, strings and arrays of numbers. A list or a tuple becomes an array."""
    result = {}
    for key, given in attrs.items():
        value = np.array(given) if isinstance(given, list | tuple) else given
        is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
        if not (isinstance(key, str) and (is_numeric or isinstance(value, str | int | float))):
            raise TypeError(
                f"cannot save {field}.attrs[{key!r}]: attrs have names, and are numbers, strings or arrays of numbers"
            )
        result[key] = str(value) if isinstance(value, str) else value
    return result
