"""A grid's metadata, and its transform as a matrix with `world = matrix @ (i, j, k, 1)`."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.files.vdb.stream import TYPES, Stream, damaged, elements, sized, text
from plait.storage.dtypes import Array

_VECTOR, _MATRIX = TYPES["vec3d"], TYPES["mat4d"]
_NAMES = {dtype: name for name, dtype in TYPES.items()}


def read_metadata(stream: Stream) -> dict[str, Any]:
    """Without the entries of other types, such as the index by which OpenVDB loads leaves lazily."""
    found: dict[str, Any] = {}
    for _ in range(stream.count()):
        name, type, data = stream.string(), stream.string(), stream.take(stream.count())
        if type == "string":
            found[name] = text(data)
        elif type in TYPES:
            if len(data) != TYPES[type].itemsize:
                raise damaged(f"the {type} {name!r} has {len(data)} bytes")
            value = elements(data, TYPES[type]).copy()[0]
            found[name] = value.item() if type in ("double", "int64", "bool") else value
    return found


def metadata_bytes(attrs: Mapping[str, Any], grid: str) -> bytes:
    entries = [
        sized(name) + b"".join(map(sized, _typed(value, f"{grid}.attrs[{name!r}]"))) for name, value in attrs.items()
    ]
    return struct.pack("<I", len(entries)) + b"".join(entries)


def _typed(value: Any, what: str) -> tuple[str, str | bytes]:
    """In the first of OpenVDB's types that holds it exactly."""
    if isinstance(value, str):
        return "string", value
    given = np.asarray(value)
    for base in (given.dtype, *map(np.dtype, ["i8", "i4"] * (given.dtype.kind in "iu")), np.dtype("f8")):
        name = _NAMES.get(np.dtype((base, given.shape)) if given.shape else base)
        converted = given.astype(base)
        if name and (given.dtype.kind == "f" or converted.tolist() == given.tolist()):
            return name, converted.tobytes()
    raise ValueError(f"a .vdb file cannot hold {what}; it takes strings, numbers, 2 to 4 of them, and 4 x 4 matrices")


def read_transform(stream: Stream) -> Array:
    type, matrix = stream.string(), np.eye(4)
    if type in ("AffineMap", "UnitaryMap"):
        return np.array(stream.array(_MATRIX)[0].T, order="C")
    if type == "NonlinearFrustumMap":
        raise ValueError("a grid has a frustum transform, which no matrix can give; resample it in a box first")
    if type.removeprefix("Uniform") not in ("TranslationMap", "ScaleMap", "ScaleTranslateMap"):
        raise damaged(f"{type[:40]!r} is no transform")
    if "Translat" in type:
        matrix[:3, 3] = stream.array(_VECTOR)[0]
    if "Scale" in type:
        matrix[:3, :3] = np.diag(stream.array(_VECTOR, 5)[0])  # the other four follow from the first
    return matrix


def transform_bytes(transform: Any, grid: str) -> bytes:
    """Tools for level sets insist on the map for a uniform scale, where that is what it is."""
    matrix = np.asarray(transform, np.float64) if np.shape(transform) == (4, 4) else np.zeros((4, 4))
    if not np.isfinite(matrix).all() or matrix[3].tolist() != [0, 0, 0, 1] or abs(np.linalg.det(matrix)) < 3e-15:
        raise ValueError(f"{grid}.attrs['transform'] must be a 4 x 4 affine matrix that is not nearly singular")
    scale, shift = matrix.diagonal()[:3], matrix[:3, 3]
    if not np.array_equal(matrix[:3, :3], np.diag(scale)):
        return sized("AffineMap") + matrix.T.tobytes()
    name = f"{'Uniform' * (len({*scale}) == 1)}Scale{'Translate' * bool(shift.any())}Map"
    vectors = [shift] * bool(shift.any()) + [scale, abs(scale), 1 / scale, 1 / scale**2, 0.5 / scale]
    return sized(name) + np.array(vectors).tobytes()
