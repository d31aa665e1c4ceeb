"""The stated sizes past which a kernel is refused, because its code would grow with them."""

import math

from plait.frontend.diagnostics import NotAVector, Refusal
from plait.ops import Shape

VECTOR_ELEMENTS = 1024
ARRAY_ELEMENTS = 2**40
"""Asking for a larger array fails at once, even if fusion would have spared its memory."""
SNAPSHOT_ELEMENTS = 128
"""A view of up to so many is read into registers when it is made."""
SHORT_ROW = 16
"""In a parallel loop, arithmetic on a row of up to so many has the row's length compiled in, to stay in registers."""
SHORT_STACK = 16
"""A local array that is written at a run-time position stays in registers if its axis is shorter than this."""
SHORT_TABLE = 32
"""The same for one that is only read there, if the axis is no longer than this."""
SHORT_LIST = 64
"""A loop of up to so many iterations, each of which appends to a list, is unrolled."""
SHORT_WALK = 32
"""A loop over a view of a constant length up to this is unrolled, like one over a vector."""
SOLVED_ROWS = 6
"""A matrix of up to so many rows is solved in registers, where there is a heap for the others."""
UNROLLED_COPIES = 4096
"""Of one statement: the lengths of nested unrolled loops multiply."""
INLINED_COPIES = 4096
"""Of one function, in one kernel."""
CONSTANT_BITS = 65_536
JOINED_ITEMS = 65_536


def check_size(shape: Shape) -> None:
    if math.prod(shape) > VECTOR_ELEMENTS:
        raise NotAVector(
            f"a vector of shape {shape} is too large: the limit is {VECTOR_ELEMENTS} elements",
            "This operation works in registers. Apply it to a part at a time, or write it with NumPy's functions.",
        )


def check_bits(bits: float) -> None:
    """Ask before the integer is computed, which could take hours."""
    if bits > CONSTANT_BITS:
        raise Refusal(
            f"this integer is too large: the limit is {CONSTANT_BITS:,} bits", "Compute it outside, or with floats."
        )


def check_modular_power(exponent_bits: int, modulus_bits: int) -> None:
    if exponent_bits * modulus_bits**2 > 4096**3:
        raise Refusal("this power is too costly: the limit is that of three 4,096-bit integers", "Compute it outside.")


def check_length(items: int) -> None:
    if items > JOINED_ITEMS:
        raise Refusal(f"this would have {items:,} items: the limit is {JOINED_ITEMS:,}", "Keep large data in an array.")


def check_inlining(name: str, copies: int) -> None:
    if copies > INLINED_COPIES:
        raise Refusal(
            f"`{name}` would be inlined more than {INLINED_COPIES:,} times, which is the limit",
            "Call it from a `for` statement over range(...) or pt.grid(...), which is not unrolled.",
        )


def check_unrolling(copies: int) -> None:
    if copies > UNROLLED_COPIES:
        raise Refusal(
            f"this would be unrolled {copies} times: the limit is {UNROLLED_COPIES}",
            "Write a `for` statement over range(...) or pt.grid(...), and fill an array rather than a list of arrays.",
        )
