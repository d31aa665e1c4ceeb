"""SVG pictures of a tree's levels, and of the active blocks of a sparse field."""

from collections.abc import Sequence
from math import prod

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.levels import Level
from plait.storage.options import Shape
from plait.storage.refinement import children_of

_FILLS = {"dense": "#dbe8f6", "bitmasked": "#dff0d8", "pointer": "#fde9cf", "dynamic": "#eadff3"}
_INK, _FAINT, _MARK, _ACTIVE = "#1c1c1c", "#6b6b6b", "#ffd23f", "#1f5fa8"
_LETTER = 7.3
_MARGIN = 12
_MOST_BOXES = 16
_MOST_SQUARES = 128
_SIDE = 384


def tree_picture(levels: Sequence[Level], leaf: int | None = None) -> str:
    """One node of each level, opened from the child above it on the way to a leaf, by default the first."""
    path = [child for child, _ in children_of(levels, leaf or 0)[1:]]
    rows = [_shown(prod(level.sizes), child) for level, child in zip(levels, path, strict=True)]
    box = max(round(_LETTER * max((len(str(n)) for row in rows for n in row if n), default=1)) + 12, 28)
    left = 2 * _MARGIN + round(_LETTER * max(len(str(level)) for level in ("root", *levels)))
    span = box * max(map(len, rows), default=1)
    parent, top = left + (span - box) // 2, _MARGIN
    parts = [_text(_MARGIN, top + 17, "root"), _rectangle(parent, top, box, 26, "#ffffff")]
    for level, child, row in zip(levels, path, rows, strict=True):
        start, above, top = left + (span - box * len(row)) // 2, top + 26, top + 62
        corners = f"{parent},{above} {parent + box},{above} {start + box * len(row)},{top} {start},{top}"
        parts += [f'<polygon points="{corners}" fill="#f1f1f1" stroke="#b4b4b4"/>', _text(_MARGIN, top + 17, level)]
        for place, number in enumerate(row):
            x, is_marked = start + place * box, number == child and leaf is not None
            parts.append(_rectangle(x, top, box, 26, _MARK if is_marked else _FILLS[level.kind]))
            parts.append(
                _text(x + box // 2, top + 17, "\N{HORIZONTAL ELLIPSIS}" if number is None else number, "middle")
            )
        parent = start + box * row.index(child)
    if leaf is not None:
        parts.append(_text(_MARGIN, top + 50, f"the way to leaf {leaf}", colour=_FAINT))
    width = max(left + span, round(_LETTER * len(f"the way to leaf {leaf}")) + _MARGIN) + _MARGIN
    return _document(".".join(["root", *map(str, levels)]), width, top + (38 if leaf is None else 62), parts)


def blocks_picture(corners: Array, weights: Array, block: Shape, shape: Shape, origin: Shape) -> str:
    """Blocks seen along all axes but the first two, darker where more cells are active. Axis 0 runs down.

    A large field is cropped to its active blocks, and then several blocks may share a square.
    """
    numbers, ends, sides, lows = (
        (corners // block)[:, :2],
        np.maximum(-(-np.array(shape[:2]) // block[:2]), 1),
        block,
        origin,
    )
    if len(shape) == 1:
        numbers, ends, sides, lows = np.pad(numbers, ((0, 0), (1, 0))), np.array([1, *ends]), (1, *block), (0, *origin)
    firsts = np.zeros(2, np.int64)
    if len(numbers) and ends.max() > _MOST_SQUARES:
        firsts, ends = numbers.min(axis=0), numbers.max(axis=0) + 1
    step = -(-int((ends - firsts).max()) // _MOST_SQUARES)
    totals = np.zeros(-(-(ends - firsts) // step))
    np.add.at(totals, tuple(((numbers - firsts) // step).T), weights)
    square = min(_SIDE // max(totals.shape), 32)
    height, width = (max(square * n, 24) for n in totals.shape)
    down, across = height / len(totals), width / totals.shape[1]
    spans = [
        f"{low + int(first) * side} to {low + min(int(end) * side, extent) - 1}"
        for low, first, end, side, extent in zip(lows, firsts, ends, sides, (1, *shape)[-len(lows) :], strict=False)
    ]
    lines = [
        f"{len(corners):,} active block{'s' * (len(corners) != 1)} of {' x '.join(map(str, block))}",
        f"cells {spans[1]}" if len(shape) == 1 else f"down: axis 0, {spans[0]}; across: axis 1, {spans[1]}",
    ]
    top = _MARGIN + 40
    parts = [_text(_MARGIN, _MARGIN + 12, lines[0]), _text(_MARGIN, _MARGIN + 29, lines[1], colour=_FAINT)]
    parts.append(_rectangle(_MARGIN, top, width, height, "#fafafa"))
    for i, j in np.argwhere(totals):
        place = f'x="{_MARGIN + j * across:g}" y="{top + i * down:g}" width="{across:g}" height="{down:g}"'
        parts.append(f'<rect {place} fill="{_ACTIVE}" opacity="{0.2 + 0.8 * totals[i, j] / totals.max():.2f}"/>')
    across_all = max(width, round(_LETTER * max(map(len, lines)))) + 2 * _MARGIN
    return _document(lines[0], across_all, top + height + _MARGIN, parts)


def _shown(count: int, child: int) -> list[int | None]:
    """The children that get a box, with None for each gap."""
    if count <= _MOST_BOXES:
        return list(range(count))
    kept = sorted({*range(4), *range(max(child - 2, 0), min(child + 3, count)), *range(count - 4, count)})
    return [
        n
        for previous, number in zip([-1, *kept], kept, strict=False)
        for n in [None] * (number > previous + 1) + [number]
    ]


def _rectangle(x: int, y: int, width: int, height: int, fill: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}" stroke="{_FAINT}"/>'


def _text(x: int, y: int, content: object, anchor: str = "start", colour: str = _INK) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{_escaped(str(content))}</text>'


def _document(title: str, width: int, height: int, parts: Sequence[str]) -> str:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">'
    )
    background = f'<rect width="{width}" height="{height}" fill="#ffffff"/>'
    return "\n".join([head, f"<title>{_escaped(title)}</title>", background, *parts, "</svg>\n"])


def _escaped(text: str) -> str:
    from html import escape  # slow to import, and every field loads this module

    return escape(text)
