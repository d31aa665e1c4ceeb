"""A picture as a grid of labelled cells, before it is given to a terminal or to SVG."""

from collections.abc import Callable
from colorsys import hls_to_rgb
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Colour: TypeAlias = tuple[int, int, int]

MAX_SHOWN = 32
_TAIL = 2
_GOLDEN_TURN = 0.381966


class Cell(NamedTuple):
    """One or two short lines of text on a colour."""

    lines: tuple[str, ...] = ()
    colour: Colour | None = None


@dataclass(frozen=True)
class Grid:
    """`rows` by `columns` cells, which are computed only if they are shown. Lines are drawn around each `tile`."""

    title: str
    rows: int
    columns: int
    cell: Callable[[int, int], Cell]
    tile: tuple[int, int] | None = None

    def starts_tile(self, axis: int, index: int | None) -> bool:
        """Whether a line between tiles comes before row (`axis` 0) or column (1) `index`."""
        return bool(self.tile and index and index % self.tile[axis] == 0)


def shown(count: int, most: int = MAX_SHOWN) -> list[int | None]:
    """The rows or columns to show, with None where the middle of too many is left out."""
    if count <= most:
        return list(range(count))
    return [*range(min(most - _TAIL - 1, MAX_SHOWN // 2)), None, *range(count - _TAIL, count)]


def category(n: int) -> Colour:
    """A pale colour that differs clearly from those of the numbers near `n`."""
    return _colour(0.58 + n % 233 * _GOLDEN_TURN, 0.84 if n // 8 % 2 == 0 else 0.76, 0.72)


def ramp(value: int, low: int, high: int) -> Colour:
    """A pale colour on the way from yellow at `low` through green to blue at `high`."""
    fraction = min(max((value - low) / (high - low), 0), 1) if high > low else 0
    return _colour(0.14 + 0.48 * fraction, 0.88 - 0.12 * fraction, 0.72)


def _colour(hue: float, lightness: float, saturation: float) -> Colour:
    red, green, blue = (round(255 * part) for part in hls_to_rgb(hue % 1, lightness, saturation))
    return red, green, blue
