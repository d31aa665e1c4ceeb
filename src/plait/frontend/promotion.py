"""The type rules: NumPy 2's, changed so that float32 code stays float32 and indices do not wrap.

A weak type is that of a Python number. It is held in 64 bits, and gives way to any typed operand of its kind.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from plait.ops import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, kind


class Element(NamedTuple):
    """The type of a vector's elements."""

    dtype: DType
    weak: bool = False

    @property
    def is_bool(self) -> bool:
        return self.dtype.kind == "b"

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_float(self) -> bool:
        return kind(self.dtype) == "f"

    def __str__(self) -> str:
        if self.weak:
            return "float" if self.is_float else "bool" if self.is_bool else "int"
        return self.dtype.name


WEAK_BOOL = Element(BOOL, weak=True)
WEAK_INT = Element(INT64, weak=True)
WEAK_LARGE_INT = Element(UINT64, weak=True)
"""A Python integer from 2**63 up, such as the multiplier of a hash."""
WEAK_FLOAT = Element(FLOAT64, weak=True)
INDEX = Element(INT64)

_WEAK_ORDER = (WEAK_BOOL, WEAK_INT, WEAK_LARGE_INT, WEAK_FLOAT)


def promote(*elements: Element) -> Element:
    """The type in which operands meet."""
    return reduce(_meet, elements)


def _meet(a: Element, b: Element) -> Element:
    if a == b:
        return a
    if a.weak and b.weak:
        return max(a, b, key=_WEAK_ORDER.index)
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.weak or b.weak:
        weak, typed = (a, b) if a.weak else (b, a)
        return Element(weak.dtype) if typed.is_bool and weak.is_integer else typed
    if a.is_float:
        return Element(FLOAT64 if FLOAT64 in (a.dtype, b.dtype) else FLOAT32)
    return Element(np.promote_types(a.dtype, b.dtype))


def floating(element: Element) -> Element:
    """The type of a quotient or a math function."""
    return element if element.is_float else WEAK_FLOAT


def counting(element: Element) -> Element:
    """The type of arithmetic that has no meaning on bools."""
    if not element.is_bool:
        return element
    return WEAK_INT if element.weak else Element(np.dtype(np.int8))


def accumulating(element: Element) -> Element:
    """The type in which many such values are summed or multiplied."""
    if element.is_float:
        return Element(FLOAT32) if element.dtype.itemsize < FLOAT32.itemsize else element
    return Element(UINT64 if element.dtype.kind == "u" else INT64, element.weak)


def hardened(element: Element) -> Element:
    """The type of a variable that a run-time loop or branch changes: a weak integer is then an index."""
    return Element(element.dtype) if element.weak and element.is_integer else element
