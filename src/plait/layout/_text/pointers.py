"""What stands before a layout in a printed tensor: a pointer, a swizzle of its bytes, or an offset."""

import re
from dataclasses import dataclass
from typing import Any

from plait.errors import LayoutError
from plait.layout._algebra.composition import composition
from plait.layout._layout import Layout
from plait.layout._swizzle import Swizzle
from plait.layout._symbols import as_expression
from plait.layout._trace import tracing
from plait.layout._tuples import as_int_tuple, text


@dataclass(frozen=True)
class Address:
    """A tensor's pointer. Only the bits of an element, a swizzle of its bytes and a counter's start matter."""

    bits: int | None = None
    swizzle: Swizzle | None = None
    offset: Any = 0


def address_of(spelling: str) -> Address:
    """The pointer that CuTe prints as `smem_ptr[16b](0x7f00)`, or one with a type such as `f16` in it."""
    width = re.search(r"\[(\d+)b\]|_bits<(\d+)|\b(?:[fiu]|bf|tf|ui)(\d{1,3})(?:E\w+)?\b", spelling)
    swizzle = re.search(r"\bS<(\d\d?), ?(\d\d?), ?(-?\d\d?)>", spelling)
    bits = int(next(filter(None, width.groups()))) if width else None
    return Address(bits, Swizzle(*map(int, swizzle.groups())) if swizzle else None)


def in_elements(swizzle: Swizzle, address: Address) -> Swizzle:
    """The swizzle of offsets that does what `swizzle` does to the bytes at `address`."""
    if not address.bits or address.bits & (address.bits - 1):
        raise LayoutError(f"{swizzle} acts on the bytes of a pointer, whose elements must have a power of two of bits")
    result = swizzle._on_elements(address.bits)
    if trace := tracing():
        trace.say(f"{swizzle} acts on the pointer's bytes. On elements of {address.bits} bits, that is {result}.")
    return result


def shifted(offset: Any, layout: Layout) -> Layout:
    """`offset + layout`, which must not be swizzled unless the offset is 0."""
    offset = as_int_tuple(offset, "an offset")
    if offset and layout.swizzle:
        raise LayoutError(f"{layout} cannot take the offset {text(offset)} after its swizzle; write Sw o offset o ...")
    total = as_expression(offset) + as_expression(layout.offset)
    return Layout(layout.shape, layout.stride, offset=total, swizzle=layout.swizzle)


def placed(prefix: Swizzle | Address | int, layout: Layout) -> Layout:
    """`layout` behind a swizzle, a pointer or an offset."""
    match prefix:
        case Swizzle():
            return composition(prefix, layout)
        case Address(swizzle=Swizzle() as swizzle):
            return composition(in_elements(swizzle, prefix), layout)
    return shifted(prefix.offset if isinstance(prefix, Address) else prefix, layout)
