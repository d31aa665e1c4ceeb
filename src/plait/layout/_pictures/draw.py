"""Choose what a picture shows: a layout's offsets and tiles, its threads and values, its banks, or an operation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from plait.errors import LayoutError
from plait.layout._algebra.composition import composition
from plait.layout._errors import ArgumentError
from plait.layout._explanation import Explanation
from plait.layout._layout import Layout, as_layout
from plait.layout._mma.copy_atoms import CopyAtom
from plait.layout._mma.mma_atoms import MmaAtom
from plait.layout._mma.shares import Cost
from plait.layout._mma.tiled_copy import TiledCopy
from plait.layout._mma.tiled_mma import TiledMma
from plait.layout._pictures import threads
from plait.layout._pictures.grid import Grid
from plait.layout._pictures.offsets import before_and_after, offsets, plane
from plait.layout._pictures.page import as_frame, as_page
from plait.layout._pictures.svg import as_svg
from plait.layout._pictures.terminal import as_text
from plait.layout._trace import Call, silently
from plait.layout._tuples import IntTupleLike, as_integer, as_shape, described, modes, size_of, text

_TEXT_WIDTH = 140
_OPERANDS = {"a": "A, M x K", "b": "B, N x K", "c": "C, M x N"}


@dataclass(frozen=True, repr=False, eq=False)
class Drawing:
    """A picture. It prints as text, in colour through Rich, and shows as a page to point at in a notebook."""

    _grids: tuple[Grid, ...]
    _itemsize: float | None = None

    @property
    def svg(self) -> str:
        """The picture as an SVG document."""
        return as_svg(self._grids)

    @property
    def html(self) -> str:
        """The picture as one HTML page, on which a cell tells its coordinate, offset, thread and bank."""
        return as_page(self._grids, self._itemsize)

    def __str__(self) -> str:
        return self._text(_TEXT_WIDTH, colour=False)

    __repr__ = __str__

    def _text(self, width: int, *, colour: bool) -> str:
        return "\n\n".join(as_text(grid, width, colour=colour) for grid in self._grids)

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        return as_frame(self._grids, self._itemsize)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich.text import Text

        yield Text.from_ansi(self._text(options.max_width, colour=True))


def picture(subject: Any, *, tv: "IntTupleLike | None" = None, itemsize: int | None = None) -> Drawing:
    """`plait.layout.draw` of anything but text."""
    value: Any = subject.result if isinstance(subject, Explanation) else subject
    if isinstance(subject, Explanation) and subject._refusal:
        raise LayoutError(subject._refusal)
    if tv is not None and itemsize is not None:
        raise ArgumentError("draw takes tv or itemsize, not both")
    with silently():
        if tv is not None:
            return Drawing((threads.tile(as_layout(value, "a thread-value layout"), _extent(tv)),))
        if itemsize is not None:
            return _access(as_layout(value, "an access"), as_integer(itemsize, "itemsize"))
        call = subject._call if isinstance(subject, Explanation) else None
        if drawing := _value(value) or (call and _operation(call)):
            return drawing
        if call and not isinstance(value, Layout):
            raise ArgumentError(f"cannot draw {described(value)}, which is not a layout")
        return Drawing((offsets(as_layout(value, "what is drawn")),))


def _value(value: Any) -> Drawing | None:
    """The picture of a value that is more than a layout."""
    match value:
        case Drawing():
            return value
        case MmaAtom((m, n, k)):
            extents = {"a": (m, k), "b": (n, k), "c": (m, n)}
            grids = [threads.tile(getattr(value, x), Layout(extents[x]), f"{_OPERANDS[x]}: ", space=x) for x in "abc"]
            return Drawing(tuple(grids))
        case TiledMma():
            grids = []
            for x, name in _OPERANDS.items():
                layout, numbers = value._of_tile(x)
                label = f"{name}: {getattr(value, x)}"
                grids.append(threads.tile(layout, Layout(value._extent(x)), label, space=x, threads=numbers))
            return Drawing(tuple(grids))
        case CopyAtom():
            return Drawing(threads.copy_atom_sides(value))
        case TiledCopy():
            sides = {"source: ": value.src, "destination: ": value.dst}
            return Drawing(
                tuple(threads.tile(tv, Layout(value.shape), label) for label, tv in sides.items()), value.itemsize
            )
        case Cost(access, vector):
            worst = threads.turns(access, value._itemsize, vector)
            summary = "; ".join(str(value).splitlines())
            tensor = replace(threads.tensor(value._owners), title=f"{value._owners.tensor}: {summary}")
            return Drawing((worst, tensor), value._itemsize)
        case (tuple() as tiler, Layout() as layout):  # from `make_layout_tv`
            return Drawing((threads.tile(layout, Layout(tiler)),))
    return None


def _operation(call: Call) -> Drawing | None:
    """The picture of an operation, or None if its result alone is to be drawn."""
    match call:
        case Call("bank_conflicts" | "coalescing", [access], _, {"itemsize": itemsize}):
            return _access(as_layout(access, "an access"), itemsize)
        case Call("find_swizzle", accesses, swizzle, {"itemsize": itemsize}):
            both = [
                each for access in accesses for each in (as_layout(access, "an access"), composition(swizzle, access))
            ]
            return Drawing(tuple(threads.turns(access, itemsize, unswizzled=True) for access in both), itemsize)
        case Call(name, [TiledMma() | TiledCopy() as tiled, *arguments], result, keywords) if "partition" in name:
            given = dict(zip(("layout", "thread"), arguments, strict=False)) | keywords
            layout, thread = as_layout(given["layout"], "a layout"), as_integer(given["thread"], "a thread")
            plane(layout)
            owners = tiled._owners(name.removeprefix("partition_"), layout)
            grids = threads.share(result, thread), threads.tensor(owners, thread)
            return Drawing(grids, tiled.itemsize if isinstance(tiled, TiledCopy) else None)
    return Drawing(found) if (found := before_and_after(call)) else None


def _access(access: Layout, itemsize: int) -> Drawing:
    worst = threads.turns(access, itemsize)  # This checks the access.
    return Drawing((threads.banks(access, itemsize), worst), itemsize)


def _extent(tv: IntTupleLike) -> Layout:
    sizes = [size_of(mode) for mode in modes(as_shape(tv))]
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"tv must be the tile's (rows, columns), not {text(tuple(sizes))}")
    return Layout(sizes)
