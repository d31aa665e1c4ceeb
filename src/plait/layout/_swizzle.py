"""CuTe's swizzle: a permutation of offsets that XORs one field of bits into another."""

from dataclasses import dataclass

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
        if type(offset) is not int:
            offset = as_integer(offset, "the offset to swizzle")
        mask = ((1 << self.bits) - 1) << self.base
        if self.shift >= 0:
            return offset ^ ((offset >> self.shift) & mask)
        return offset ^ ((offset & mask) << -self.shift)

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

    def _is_idle_below(self, end: int) -> bool:
        """Whether every offset in `range(end)` stays where it is."""
        return not self.bits or end <= 1 << (self.base + max(self.shift, 0))

    @property
    def _width(self) -> int:
        """The bits from this one up are neither read nor changed."""
        return self.base + abs(self.shift) + self.bits
