"""Choose what a picture shows: a layout's offsets and tiles, its threads and values, its banks, or an operation."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from plait.errors import LayoutError
from plait.layout._access import BANK_BYTES, BANKS, worst_phase
from plait.layout._composition import composition
from plait.layout._divide import zipped_divide
from plait.layout._errors import ArgumentError
from plait.layout._explanation import Explanation
from plait.layout._grid import Cell, Colour, Grid, category, ramp
from plait.layout._inverse import left_inverse
from plait.layout._layout import Layout, as_layout
from plait.layout._mma import MmaAtom
from plait.layout._product import zipped_product
from plait.layout._structure import filter, joined
from plait.layout._svg import as_svg
from plait.layout._swizzle import Swizzle
from plait.layout._terminal import as_text
from plait.layout._trace import Call, silently
from plait.layout._tuples import (
    IntTupleLike,
    as_integer,
    as_shape,
    described,
    modes,
    size_of,
    text,
)

_TEXT_WIDTH = 140
_MOST_VISITED = 1 << 14
_TILINGS = ("composition", "_divide", "_product", "tile_to_shape")

_Palette = Callable[[int], Colour | None]
"""The colour of an offset."""


@dataclass(frozen=True, repr=False, eq=False)
class Drawing:
    """A picture. It prints as text, in colour through Rich, and shows as SVG in a notebook."""

    _grids: tuple[Grid, ...]

    @property
    def svg(self) -> str:
        """The picture as an SVG document."""
        return as_svg(self._grids)

    def __str__(self) -> str:
        return self._text(_TEXT_WIDTH, colour=False)

    __repr__ = __str__

    def _text(self, width: int, *, colour: bool) -> str:
        return "\n\n".join(as_text(grid, width, colour=colour) for grid in self._grids)

    def _repr_svg_(self) -> str:
        return self.svg

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich.text import Text

        yield Text.from_ansi(self._text(options.max_width, colour=True))


def draw(
    subject: "Layout | MmaAtom | Explanation | IntTupleLike | str",
    *,
    tv: "IntTupleLike | None" = None,
    itemsize: int | None = None,
) -> Drawing:
    """A picture of a layout, of an MMA atom, or of an operation's before and after, given as text or explained.

    Mode 0 runs down and the others across. With `tv=(m, n)` the layout leads from (thread, value) to a column-major
    index in an m x n tile, and the tile is drawn. With `itemsize` it is an access, and its banks are drawn.
    """
    if isinstance(subject, str):
        from plait.layout._explain import explain  # Text may itself call draw.

        subject = explain(subject)
    value: Any = subject.result if isinstance(subject, Explanation) else subject
    if isinstance(subject, Explanation) and subject._refusal:
        raise LayoutError(subject._refusal)
    if tv is not None and itemsize is not None:
        raise ArgumentError("draw takes tv or itemsize, not both")
    with silently():
        if tv is not None:
            return Drawing((_owners(as_layout(value, "a thread-value layout"), _extent(tv)),))
        if itemsize is not None:
            return Drawing(_banks(as_layout(value, "an access"), as_integer(itemsize, "itemsize")))
        if isinstance(value, Drawing):
            return value
        if isinstance(value, MmaAtom):
            m, n, k = value.shape
            operands = (("A, M x K", value.a, (m, k)), ("B, N x K", value.b, (n, k)), ("C, M x N", value.c, (m, n)))
            return Drawing(tuple(_owners(layout, extent, f"{name}: ") for name, layout, extent in operands))
        call = subject._call if isinstance(subject, Explanation) else None
        if call and (grids := _operation(call)):
            return Drawing(grids)
        if call and not isinstance(value, Layout):
            raise ArgumentError(f"cannot draw {described(value)}, which is not a layout")
        return Drawing((_offsets(as_layout(value, "what is drawn")),))


def _plane(layout: Layout) -> tuple[int, int, Callable[[int, int], int]]:
    """The rows, the columns, and the offset at each. A layout of one mode is one row."""
    rows = layout[0].size if layout.rank > 1 else 1
    return rows, layout.size // (rows or 1), lambda i, j: layout(i + rows * j)


def _offsets(layout: Layout, label: str = "", palette: _Palette | None = None, *, ruled: bool = False) -> Grid:
    """Each cell's offset; without a palette, coloured by its swizzled bits, or else by tile, or else by offset."""
    rows, columns, offset_at = _plane(layout)
    tile = _tile_of(layout)
    low, high = layout._bounds

    def cell(i: int, j: int) -> Cell:
        offset = offset_at(i, j)
        if palette:
            return Cell((str(offset),), palette(offset))
        if layout.swizzle and layout.swizzle.bits:
            return Cell((str(offset),), _by_field(layout.swizzle)(offset))
        if tile:
            return Cell((str(offset),), category(i // tile[0] + (rows // tile[0] | 1) * (j // tile[1])))
        return Cell((str(offset),), ramp(offset, low, high))

    return Grid(f"{label}{layout}", rows, columns, cell, tile if ruled or not palette else None)


def _tile_of(layout: Layout) -> tuple[int, int] | None:
    """The tile of a layout whose modes are (inside a tile, which tile), or of the matrices of one of higher rank."""
    if not layout.size or (layout.depth < 2 and layout.rank < 3):
        return None
    if layout.rank > 2:
        return layout[0].size, layout[1].size
    down, across = (1, *(size_of(modes(mode)[0] if mode else 1) for mode in modes(layout.shape)))[-2:]
    return (down, across) if 1 < down * across < layout.size else None


def _operation(call: Call) -> tuple[Grid, ...]:
    """The picture of an operation, or nothing if its result alone is to be drawn."""
    match call:
        case Call("bank_conflicts", [access], _, {"itemsize": itemsize}):
            return _banks(as_layout(access, "an access"), itemsize)
        case Call("find_swizzle", accesses, swizzle, {"itemsize": itemsize}):
            before_and_after = [(as_layout(access, "an access"), composition(swizzle, access)) for access in accesses]
            return tuple(_worst(access, itemsize) for pair in before_and_after for access in pair)
        case Call("complement", [before, *_], after):
            before = as_layout(before, "a layout")
            together = joined([filter(before), after])
            shown = {"before: ": before, "after: ": after, "together: ": together}
            return tuple(_offsets(layout, label, _by_column(together)) for label, layout in shown.items())
        case Call(_, [Swizzle() as swizzle, Layout() as before], Layout() as after):
            palette: _Palette | None = _by_field(swizzle)
        case Call(name, [first, *_], Layout() as after) if isinstance(first, Layout) or name.endswith(_TILINGS):
            before = as_layout(first, "a layout")
            palette = _shared_palette(call, before)
        case _:
            return ()
    in_tiles = call.name in ("blocked_product", "tile_to_shape", "logical_divide") and before.rank > 1
    ruled = in_tiles and (call.name != "logical_divide" or not isinstance(call.arguments[-1], Layout | int))
    return _offsets(before, "before: ", palette), _offsets(after, "after: ", palette, ruled=ruled)


def _shared_palette(call: Call, before: Layout) -> _Palette | None:
    """Colours that tie the offsets after an operation to those before it: by tile, by copy, or by what was picked."""
    after: Layout = call.result
    match call.name.split("_"):
        case [_, "inverse"] | ["upcast" | "downcast"] | ["max", *_]:
            return None
        case [_, "divide"]:
            return _by_column(zipped_divide(*call.arguments, **call.keywords))
        case ["blocked" | "raked" | "tile" as kind, *_]:
            block, copies = (joined([mode[k] for mode in after]) for k in ((1, 0) if kind == "raked" else (0, 1)))
            return _by_column(joined([block, copies]))
        case [_, "product"]:
            return _by_column(zipped_product(*call.arguments, **call.keywords))
        case ["composition" | "compose" | "shape" | "local", *_]:
            return _by_column(after)
    return _by_offset(before)


def _by_offset(layout: Layout) -> _Palette:
    low, high = layout._bounds
    return lambda offset: ramp(offset, low, high)


def _by_field(swizzle: Swizzle) -> _Palette:
    """One colour for each value of the bits that the swizzle changes."""
    return lambda offset: category((offset >> (swizzle.base - min(swizzle.shift, 0))) % (1 << swizzle.bits))


def _by_column(layout: Layout) -> _Palette:
    """One colour for the offsets in each column of `layout`, and none for those that it does not give."""
    index_of, rows = _inverse(layout), layout[0].size if layout.rank > 1 else layout.size
    return lambda offset: None if (index := index_of(offset)) is None else category(index // (rows or 1))


def _inverse(layout: Layout) -> Callable[[int], int | None]:
    """The first index at which `layout` gives an offset. A large layout with no inverse is cut short."""
    linear, swizzle = layout._plain, layout.swizzle or int
    if layout.size > _MOST_VISITED:
        with suppress(LayoutError):
            inverse = left_inverse(linear)

            def index_of(offset: int) -> int | None:
                wanted = swizzle(offset) - layout.offset
                index = inverse(wanted) if 0 <= wanted < inverse.size else -1
                return index if 0 <= index < layout.size and linear(index) == wanted else None

            return index_of
    return {layout(index): index for index in reversed(range(min(layout.size, _MOST_VISITED)))}.get


def _extent(tv: IntTupleLike) -> tuple[int, int]:
    sizes = [size_of(mode) for mode in modes(as_shape(tv))]
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"tv must be the tile's (rows, columns), not {text(tuple(sizes))}")
    rows, columns = (1, *sizes)[-2:]
    return rows, columns


def _owners(layout: Layout, extent: tuple[int, int], label: str = "") -> Grid:
    """The tile, with the first (thread, value) that holds each element."""
    rows, columns = extent
    low, high = layout._bounds
    if not layout.size or not layout.rank:
        raise LayoutError(f"{layout} has no (thread, value) in it")
    if low < 0 or high >= rows * columns:
        raise LayoutError(
            f"{layout} reaches the index {low if low < 0 else high}, outside a tile of {rows} x {columns}"
        )
    index_of, threads = _inverse(layout), layout[0].size

    def cell(i: int, j: int) -> Cell:
        if (index := index_of(i + rows * j)) is None:
            return Cell()
        value, thread = divmod(index, threads)
        return Cell((f"T{thread}", f"V{value}"), category(thread))

    sharers = threads // filter(layout[0]).size
    note = f", each element held by {sharers} threads" if sharers > 1 else ""
    return Grid(f"{label}{layout} as (thread, value) on {rows} x {columns}{note}", rows, columns, cell)


def _banks(access: Layout, itemsize: int) -> tuple[Grid, Grid]:
    """The bank of each (thread, value), and the worst phase."""
    worst = _worst(access, itemsize)
    threads = access[0].size

    def cell(thread: int, value: int) -> Cell:
        bank = access(thread + threads * value) * itemsize // BANK_BYTES % BANKS
        return Cell((str(bank),), category(bank // 4))

    title = f"{access}: the bank of each thread (down) and value (across)"
    return Grid(title, threads, access.size // threads, cell), worst


def _worst(access: Layout, itemsize: int) -> Grid:
    """The banks across, and under each the threads that it serves one after the other."""
    phase = worst_phase(access, itemsize)
    queues = {bank: [readers[0] for readers in words.values()] for bank, words in phase.banks().items()}

    def cell(turn: int, bank: int) -> Cell:
        queue = queues.get(bank, [])
        return Cell((str(queue[turn]),), category(queue[turn])) if turn < len(queue) else Cell()

    verdict = f"{phase.ways()}-way conflicts" if phase.ways() > 1 else "no conflict"
    return Grid(
        f"{access} has {verdict}: the thread that each bank (across) serves in each turn (down)",
        phase.ways(),
        BANKS,
        cell,
    )
