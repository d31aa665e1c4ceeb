"""PTX's types, and the values that stand for undefined ones.

A value is a one-dimensional array with an element for each running thread, or with one element for all of them.
It is never changed in place.
"""

import numpy as np

from tests.gpu.ptx.errors import Fault

PRED = np.dtype(bool)
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
S8, S16, S32, S64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
F32, F64 = np.dtype("f4"), np.dtype("f8")

UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}
TYPES = {"pred": PRED, "f32": F32, "f64": F64} | {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}") for letter, kind in ("bu", "uu", "si") for size in UNSIGNED
}

_POISON = 0xFFF5  # Repeated, it is a NaN of every width, and no address.


def poison(count, dtype):
    if dtype == PRED:
        return np.ones(count, PRED)
    return np.full((count * dtype.itemsize + 1) // 2, _POISON, U16).view(dtype)[:count]


def bits(x):
    return x.view(UNSIGNED[x.itemsize])


def spread(x, count):
    """With an element for each of `count` threads."""
    return x if len(x) == count else x.repeat(count)


def literal(text, dtype):
    if text[:2] in ("0f", "0F", "0d", "0D"):
        written = F32 if text[1] in "fF" else F64
        value = np.array([int(text[2:], 16)], UNSIGNED[written.itemsize]).view(written)
        if dtype.kind != "f" and dtype.itemsize != written.itemsize:
            raise Fault(f"{text} does not have {8 * dtype.itemsize} bits")
        return value.astype(dtype) if dtype.kind == "f" else value.view(dtype)
    if dtype.kind == "f":
        return np.array([float(text)], dtype)
    return np.array([int(text.rstrip("U"), 0) % 2**64], U64).astype(dtype)
