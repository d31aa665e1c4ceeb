"""`pt.sample`, called from Python."""

from typing import Any

import numpy as np

from plait._language import sample
from plait.runtime import kernel, prange
from plait.storage import asfield, borrowed
from plait.storage.fieldtype import SHORT


def sample_at(x: Any, position: Any) -> Any:
    field, points = borrowed(np.asarray(x) if isinstance(x, list | tuple) else x), np.asarray(position)
    if points.dtype.kind not in "biuf":
        raise TypeError(f"a position holds real numbers, not {points.dtype}")
    if field.ndim == 1 and points.ndim < 2 and points.shape != (1,):
        points = points[..., None]
    if points.shape[-1:] != (field.ndim,):
        raise ValueError(
            f"this field has {field.ndim} axes, so positions have the shape (..., {field.ndim}), not {points.shape}"
        )
    count = points.size // max(field.ndim, 1)
    rows = np.ascontiguousarray(points, np.float32 if points.dtype == np.float32 else np.float64).reshape(
        count, field.ndim
    )
    if 0 < count <= SHORT:  # a short axis would be compiled in
        rows = np.resize(rows, (SHORT + 1, field.ndim))
    real = np.float32 if field.dtype.itemsize < 4 or field.dtype == np.float32 else np.float64
    values = asfield(np.empty((len(rows), *field.cell), real)).to(field.device)
    _sample_each(field, asfield(rows).to(field.device), values)
    return np.asarray(values)[:count].reshape(points.shape[:-1] + field.cell)[()]


@kernel
def _sample_each(x: Any, positions: Any, values: Any) -> None:
    for n in prange(len(positions)):
        values[n] = sample(x, positions[n])
