"""CuTe's swizzle: a permutation of offsets that XORs one field of bits into another."""

from dataclasses import dataclass
from typing import Any

from plait.errors import LayoutError
from plait.layout._trace import counted
from plait.layout._tuples import as_integer

_OFFSET_BITS = 64


@dataclass(frozen=True)
class Swizzle:
    """XOR the `bits` bits that start at bit `base + shift` into those that start at bit `base`.

    The lowest `base` bits never change. A negative `shift` swaps the two fields' roles, so that the lower one is
    XORed into the higher. A swizzle is its own inverse.
    """

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        for name in ("bits", "base", "shift"):
            object.__setattr__(self, name, as_integer(getattr(self, name), f"a swizzle's {name}"))
        if self.bits < 0 or self.base < 0:
            raise LayoutError(f"{self}: bits and base cannot be negative")
        if abs(self.shift) < self.bits:
            raise LayoutError(f"{self}: the two bit fields overlap; the shift must be at least bits, {self.bits}")
        if self._width > _OFFSET_BITS:
            raise LayoutError(f"{self} reaches past the {_OFFSET_BITS} bits of an offset")

    def __call__(self, offset: int) -> int:
        """Where the element at `offset` goes."""
        moved: int = self._apply(offset if type(offset) is int else as_integer(offset, "the offset to swizzle"))
        return moved

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"

    def __repr__(self) -> str:
        return f"Swizzle({self.bits}, {self.base}, {self.shift})"

    @property
    def _meaning(self) -> str:
        """What the swizzle does, as the start of a sentence."""
        source, target = self.base + max(self.shift, 0), self.base - min(self.shift, 0)
        return (
            f"{self} XORs {counted(self.bits, 'bit')} of an offset, from bit {source} up, into those from bit {target}"
        )

    def _apply(self, offsets: Any) -> Any:
        """The same for anything with the operators of integers, such as an array or a value of the IR."""
        mask = ((1 << self.bits) - 1) << self.base
        return offsets ^ ((offsets >> self.shift) & mask if self.shift >= 0 else (offsets & mask) << -self.shift)

    def _on_elements(self, bits: int) -> "Swizzle":
        """This swizzle of bytes, as one of elements of so many bits, which is a power of two."""
        base = self.base + 4 - bits.bit_length()
        if base < 0 and self.bits:
            raise LayoutError(f"{self} acts on bytes, and would split elements of {bits} bits")
        return Swizzle(self.bits, max(base, 0), self.shift)

    def _is_idle_below(self, end: int) -> bool:
        """Whether every offset in `range(end)` stays where it is."""
        return not self.bits or end <= 1 << (self.base + max(self.shift, 0))

    @property
    def _width(self) -> int:
        """The bits from this one up are neither read nor changed."""
        return self.base + abs(self.shift) + self.bits
