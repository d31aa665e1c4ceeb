"""Number the active cells of a sparse field, so that dense arrays can hold something for each."""

from typing import Any

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fields import Field


def numbered(field: Any) -> tuple[Field, Array]:
    """A field with the place of each active cell in `field.active()` and else -1, and an array with their count."""
    cells = field.active()
    return with_cells(field, cells, np.arange(len(cells[0])), background=-1), np.array([len(cells[0])])


def with_cells(like: Field, cells: tuple[Array, ...], values: Array, background: int = 0) -> Field:
    """A field in a tree of its own, like another's, in which these cells are active and hold a row of values each."""
    options = {"shape": like.shape, "origin": like.origin, "boundary": like._type.boundary, "background": background}
    field: Field = like.layout.place((values.dtype, values.shape[1:]), device=like.device, **options)
    field[cells] = values
    return field
