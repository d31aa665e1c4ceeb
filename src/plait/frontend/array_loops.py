"""Decide whether `for p in a` goes over an array's coordinates, in parallel, or over its values as in Python.

That follows from what the variable indexes once functions are inlined. So such a loop is first translated over
coordinates while its variable is watched, and translation starts again if that proves to be the wrong reading.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field

from plait._lightclass import lightclass
from plait.frontend.diagnostics import Refusal
from plait.ir import Buffer, Site, Value
from plait.ir.operations import If, Load
from plait.ops import Vector, kind

_COPIES = frozenset({"shuffle", "cast", "select"})
_ARITHMETIC = frozenset({
    "add", "sub", "mul", "floordiv", "mod", "neg", "abs", "minimum", "maximum", "and", "or", "xor", "not", "shl", "shr",
})  # fmt: skip


@lightclass
class ByValue:
    """A pin: the loop at this site goes over the values of the array that has this key."""

    site: Site | None
    array: Hashable


@lightclass
class ByCoordinate:
    """A pin: every loop over the array that has this key goes over its coordinates."""

    array: Hashable


class Reread(Exception):
    """Translation must begin again with these pins. Others may have come from the wrong reading, and are dropped."""

    def __init__(self, pins: frozenset[Hashable]) -> None:
        super().__init__()
        self.pins = pins


@lightclass(frozen=False, eq=False)
class ArrayLoop:
    site: Site | None
    array: Buffer
    name: str
    by_value: bool
    looks_indexed: Callable[[], bool]
    """Whether the source alone suggests coordinates. An error in the body is then reported for that reading."""
    counters: set[Value] = field(default_factory=set)
    is_index: bool = False
    indexes_another: bool = False
    """Whether the variable, perhaps plus a shift, indexes another array."""

    def is_variable(self, value: Value) -> bool:
        if not self.by_value:
            return value in self.counters
        if not isinstance(value.op, Load) or value.op.buffer is not self.array:
            return False
        first = value.op.index[0]
        while first.op and first.op.name in ("shuffle", "add"):
            first = first.op.operands[0]
        return first in self.counters


class ArrayLoops:
    """Those of one translation."""

    def __init__(self, pins: frozenset[Hashable]) -> None:
        self._pins = pins
        self._loops: dict[ByValue, ArrayLoop] = {}
        self._open: list[ArrayLoop] = []
        self._indexed: set[Buffer] = set()
        """The arrays that a loop over them indexes with its variable."""
        self.converted: set[Value] = set()
        """The results of `int(v)` and the like, which would be indices whatever `v` stood for."""

    @contextmanager
    def watching(
        self, site: Site | None, array: Buffer, identity: Hashable, name: str, looks_indexed: Callable[[], bool]
    ) -> Iterator[ArrayLoop]:
        key = ByValue(site, identity)
        if ByCoordinate(identity) in self._pins:
            self._indexed.add(array)
        by_value = key in self._pins and ByCoordinate(identity) not in self._pins
        loop = self._loops.setdefault(key, ArrayLoop(site, array, name, by_value, looks_indexed))
        if loop.array is not array:  # an array that the kernel makes is another buffer each time it is translated
            self._indexed |= {array} if loop.array in self._indexed else set()
            loop.array = array
        self._open.append(loop)
        try:
            yield loop
        finally:
            self._open.pop()

    @property
    def undecided(self) -> list[ArrayLoop]:
        """The open loops whose variables are still being watched."""
        return [loop for loop in self._open if loop.array not in self._indexed]

    def note(self, index: Sequence[Vector], buffer: Buffer | None = None, *, is_array: bool = True) -> None:
        """That these values index a buffer, a local array, or else a tuple."""
        for loop in self.undecided:
            uses = set(self._uses(loop, index))
            loop.is_index |= bool(uses)
            if uses and buffer is loop.array:
                self._indexed.add(loop.array)
            elif is_array and True in uses:
                loop.indexes_another = True

    def _uses(self, loop: ArrayLoop, index: Sequence[Vector]) -> Iterator[bool]:
        """For each way from the variable to the index by integer arithmetic, whether it adds no more than a shift."""
        pending, seen = [(value, True) for value in index if isinstance(value, Value)], set()
        while pending:
            value, is_shift = step = pending.pop()
            if step in seen or value in self.converted or kind(value.dtype) not in "iu":
                continue
            seen.add(step)
            if loop.is_variable(value):
                yield is_shift
            elif (op := value.op) is None:
                continue
            elif isinstance(op, If):
                slot = next(slot for slot, result in enumerate(op.results) if result is value)
                pending += [(region.results[slot], is_shift) for region in op.regions]
            elif op.name in _COPIES:
                pending += [(operand, is_shift) for operand in op.operands]
            elif loop.by_value:  # here a sum may be a running total, as in `end += count`
                if op.name in ("add", "sub") and op.operands[1].constant is not None:
                    pending.append((op.operands[0], is_shift))
            elif op.name in _ARITHMETIC:
                shifted = {"add": (0, 1), "sub": (0,)}.get(op.name, ())
                pending += [(operand, is_shift and k in shifted) for k, operand in enumerate(op.operands)]

    def _has_coordinates(self, loop: ArrayLoop) -> bool:
        return loop.array in self._indexed or (loop.is_index and kind(loop.array.type.dtype) == "f")

    def reconsider(self, *, is_whole: bool) -> None:
        """Raise unless each loop has been read rightly, as far as a translation that may have been refused can tell."""
        pins: set[Hashable] = set()
        for key, loop in self._loops.items():
            if loop.by_value and loop.array in self._indexed:
                pins.add(ByCoordinate(key.array))
            elif not (loop.by_value or self._has_coordinates(loop) or (not is_whole and loop.looks_indexed())):
                if is_whole and loop.indexes_another:
                    raise _ambiguous(loop)
                pins.add(key)
        if pins:
            raise Reread(frozenset(pins) | {pin for pin in self._pins if isinstance(pin, ByValue | ByCoordinate)})
        for loop in self._loops.values():
            if is_whole and loop.by_value and loop.indexes_another:
                raise _ambiguous(loop)


def _ambiguous(loop: ArrayLoop) -> Refusal:
    return Refusal(
        f"this loop's variable indexes another array, so it could mean the coordinates of `{loop.name}` or its values",
        f"Loop over pt.grid({loop.name}.shape) for the coordinates, or over {loop.name}[:] for the values.",
        loop.site,
    )
