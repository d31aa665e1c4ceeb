"""How a tree's levels share out the bits of a coordinate, and how they build that of one leaf, as printable tables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Generic, NamedTuple, TypeVar

from plait.errors import LayoutError
from plait.storage.fieldtype import Digit, Stage
from plait.storage.levels import Level, letters_of, shape_of, stages_of

Row = TypeVar("Row")


class LevelRow(NamedTuple):
    """One level's share of one axis. The last four are None where they depend on a size that is no power of two."""

    kind: str
    size: int
    num_bits: int | None
    mask: int | None
    acc_offset: int | None
    """Where the axis's bits lie in the level's child index."""
    start: int | None
    """Where the level's bits lie in the coordinate."""


class StepRow(NamedTuple):
    """What one level adds to a coordinate."""

    l: int
    """The level's own child index, not the leaf's."""
    addition: int
    before: int
    after: int


class Table(tuple[Row, ...], Generic[Row]):
    """A row for the root and for each level. It prints as text."""

    _text: str

    def __repr__(self) -> str:
        return self._text


def table_of(levels: Sequence[Level], letter: str) -> Table[LevelRow]:
    rows = []
    for kind, _, digit, size in _shares(levels, letter):
        bits = _log2(size)
        places = (None, None) if bits is None else (_log2(digit.stride or 1), _log2(digit.divisor))
        rows.append(LevelRow(kind, size, bits, None if bits is None else size - 1, *places))
    return _printed(
        rows, LevelRow._fields, ((*row[:3], row.mask is not None and hex(row.mask), *row[4:]) for row in rows)
    )


def refinement_of(levels: Sequence[Level], letter: str, leaf: int) -> Table[StepRow]:
    shares, rows, lines, before = _shares(levels, letter), [], [], 0
    for (kind, stage, digit, size), (child, whence) in zip(shares, children_of(levels, leaf), strict=True):
        addition = stage.value_of(digit, child) * digit.divisor if size > 1 else 0
        rows.append(StepRow(child, addition, before, before + addition))
        lines.append((kind, *rows[-1], whence, _arithmetic(child, digit, size)))
        before += addition
    return _printed(rows, ("kind", *StepRow._fields, "l is", "addition is"), lines)


def children_of(levels: Sequence[Level], leaf: int) -> list[tuple[int, str]]:
    """The child index of a leaf at the root and at each level, and its arithmetic."""
    counts = [1, *(prod(level.sizes) for level in levels)]
    if not 0 <= leaf < prod(counts):
        raise IndexError(f"there is no leaf {leaf}; this tree's are 0 to {prod(counts) - 1}")
    spans = [prod(counts[number + 1 :]) for number in range(len(counts))]
    return [(leaf // span % n, f"{leaf} // {span} % {n}") for span, n in zip(spans, counts, strict=True)]


def as_text(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns of numbers go to the right, and others to the left. None and False are a dash."""
    cells = [["-" if item is None or item is False else str(item) for item in row] for row in rows]
    columns = []
    for title, *items in zip(heading, *cells, strict=True):
        is_numeric = all(item == "-" or (item[:1].isdigit() and " " not in item) for item in items)
        width = max(map(len, (title, *items)))
        columns.append([item.rjust(width) if is_numeric else item.ljust(width) for item in (title, *items)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _shares(levels: Sequence[Level], letter: str) -> list[tuple[str, Stage, Digit, int]]:
    """For the root and each level: its kind, its stage if it stood alone, and the axis's digit there with its size."""
    letters = letters_of(levels)
    if not isinstance(letter, str) or letter not in letters:
        raise LayoutError(f"this tree has no axis {letter!r}; its axes are {''.join(letters)!r}")
    axis, stages = letters.index(letter), stages_of(tuple(replace(level, kind="pointer") for level in levels))
    shares = [("root", Stage((), 1), Digit(axis, shape_of(levels, letter)[0], 1, 1), 1)]
    for number, (level, stage) in enumerate(zip(levels, stages, strict=False)):
        faster = prod(level.sizes[level.axes.index(letter) + 1 :]) if letter in level.axes else 1
        absent = Digit(axis, shape_of(levels[number + 1 :], letter)[0], 1, faster)
        digit = next((digit for digit in stage.digits if digit.axis == axis), absent)
        shares.append((level.kind, stage, digit, shape_of([level], letter)[0]))
    return shares


def _arithmetic(child: int, digit: Digit, size: int) -> str:
    bits, offset, start = map(_log2, (size, digit.stride or 1, digit.divisor))
    if None in (bits, offset, start):
        return f"{child} // {digit.stride} % {size} * {digit.divisor}"
    return f"(({child} >> {offset}) & {size - 1:#x}) << {start}"


def _log2(number: int) -> int | None:
    return None if number & (number - 1) else number.bit_length() - 1


def _printed(rows: Sequence[Row], heading: Sequence[str], lines: Iterable[Sequence[object]]) -> Table[Row]:
    table = Table(rows)
    table._text = as_text(heading, lines)
    return table
