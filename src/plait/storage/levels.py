"""A tree's levels, and how they make the stages of the addressing scheme."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Literal

from plait._lightclass import lightclass
from plait.layout import Layout
from plait.storage.fieldtype import Digit, Stage
from plait.storage.options import Shape

LETTERS = "ijklmn"

Kind = Literal["dense", "bitmasked", "pointer", "dynamic"]


@lightclass
class Level:
    """A node's children: `sizes[n]` of them along the letter `axes[n]`, the last varying fastest."""

    kind: Kind
    axes: str
    sizes: Shape

    def __str__(self) -> str:
        return f'{self.kind}("{self.axes}", {self.sizes[0] if len(set(self.sizes)) == 1 else self.sizes})'


def letters_of(levels: Sequence[Level]) -> list[str]:
    """The letter of each axis."""
    return [letter for letter in LETTERS if any(letter in level.axes for level in levels)]


def shape_of(levels: Sequence[Level], letters: Sequence[str]) -> Shape:
    """The cells that the levels span along each of `letters`."""
    return tuple(
        prod(level.sizes[level.axes.index(letter)] for level in levels if letter in level.axes) for letter in letters
    )


def layout_of(levels: Sequence[Level]) -> Layout:
    """The layout of levels that all hold their children in place."""
    modes: dict[str, list[tuple[int, int]]] = {letter: [] for letter in letters_of(levels)}
    stride = 1
    for letter, size in _fastest_first(levels):
        modes[letter].append((size, stride))
        stride *= size
    pairs = [leaves[0] if len(leaves) == 1 else tuple(zip(*leaves, strict=True)) for leaves in modes.values()]
    return Layout(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs))


def is_dense(levels: Sequence[Level]) -> bool:
    return all(level.kind == "dense" for level in levels)


def hops_through(levels: Sequence[Level]) -> int:
    """How many pointers lie on a path through these levels."""
    return sum(level.kind == "pointer" for level in levels)


def runs_of(levels: Sequence[Level]) -> list[list[Level]]:
    """The levels of each hop, which ends at a pointer, and then those of the block."""
    runs: list[list[Level]] = [[]]
    for level in levels:
        runs[-1].append(level)
        if level.kind == "pointer":
            runs.append([])
    return runs


@lru_cache(maxsize=256)
def stages_of(levels: tuple[Level, ...]) -> tuple[Stage, ...]:
    """A stage for each hop, root first, and then the block's, for a scalar field."""
    letters = letters_of(levels)
    shape = shape_of(levels, letters)
    divisors = [1] * len(shape)
    stages: list[Stage] = []
    for run in reversed(runs_of(levels)):
        digits: list[Digit] = []
        stride = 1
        for letter, size in _fastest_first(run):
            if size == 1:
                continue
            axis = letters.index(letter)
            digit = digits.pop() if digits and digits[-1].axis == axis else Digit(axis, divisors[axis], 1, stride)
            divisors[axis] *= size
            stride *= size
            highest = divisors[axis] == shape[axis]
            digits.append(replace(digit, size=None if highest else divisors[axis] // digit.divisor))
        if not stages:
            digits += [Digit(axis, 1, None, 0) for axis, extent in enumerate(shape) if extent == 1]
        stages.append(Stage(tuple(digits), stride))
    return tuple(reversed(stages))


def _fastest_first(levels: Sequence[Level]) -> list[tuple[str, int]]:
    return [pair for level in levels for pair in zip(level.axes, level.sizes, strict=True)][::-1]
