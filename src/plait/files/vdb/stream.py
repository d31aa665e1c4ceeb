"""Little-endian numbers and strings. Nothing is taken that the file does not hold."""

import struct
from typing import Any

import numpy as np

from plait.storage.dtypes import Array, DType

MAGIC = b" BDV\0\0\0\0"
OLDEST, WRITTEN, NEWEST = 222, 224, 225
"""Versions of the format."""
SEPARATOR = "\x1e"
"""Between a grid's name and the number that makes it unique."""
HALF = "_HalfFloat"
"""Ends the type of a grid whose values are stored in 16 bits."""

TYPES: dict[str, DType] = {
    "float": np.dtype("<f4"),
    "double": np.dtype("<f8"),
    "int32": np.dtype("<i4"),
    "int64": np.dtype("<i8"),
    "bool": np.dtype(bool),
    **{
        f"{kind}{side}{letter}": np.dtype((code, (side,) * rank))
        for kind, rank, sides in (("vec", 1, (2, 3, 4)), ("mat", 2, (4,)))
        for side in sides
        for letter, code in (("i", "<i4"), ("s", "<f4"), ("d", "<f8"))[rank - 1 :]
    },
}
"""Of metadata."""
GRID_TYPES = {
    f"Tree_{name}_5_4_3": TYPES[name]
    for name in ("float", "double", "int32", "int64", "bool", "vec3s", "vec3d", "vec3i")
}
MASK_GRID = "Tree_mask_5_4_3"
"""Its values are its active states."""


def damaged(what: str) -> ValueError:
    return ValueError(f"it is damaged: {what}")


def cut_short() -> ValueError:
    return ValueError("it ends too soon, so it has been cut short or damaged")


class Stream:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.at:
            raise cut_short()
        self.at += size
        return self.data[self.at - size : self.at]

    def numbers(self, format: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{format}", self.take(struct.calcsize(f"<{format}")))

    def count(self) -> int:
        return int(self.numbers("I")[0])

    def array(self, dtype: DType, count: int = 1) -> Array:
        return elements(self.take(count * dtype.itemsize), dtype)

    def string(self) -> str:
        return text(self.take(self.count()))


def elements(data: bytes, dtype: DType) -> Array:
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def sized(data: str | bytes) -> bytes:
    """A string as it is written."""
    data = data.encode("utf-8", "surrogateescape") if isinstance(data, str) else data
    return struct.pack("<I", len(data)) + data
