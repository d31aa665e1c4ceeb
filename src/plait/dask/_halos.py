"""Which parts of which chunks make up one chunk with its halo, along one axis."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from plait.storage import Boundary


class Piece(NamedTuple):
    chunk: int
    source: slice
    """In that chunk. A single cell may fill a longer target."""
    target: slice


class Window(NamedTuple):
    own: range
    """The coordinates of a chunk."""
    padded: range
    """The same with the halo."""
    pieces: list[Piece]
    """What they leave out is zero."""


def windows(sizes: Sequence[int], halo: int, boundary: Boundary) -> list[Window]:
    """One for each chunk of an axis. None may be empty."""
    edges, found = list(accumulate(sizes, initial=0)), []
    for start, stop in pairwise(edges):
        padded = range(start - halo, stop + halo)
        if boundary == "error":
            padded = range(max(padded.start, 0), min(padded.stop, edges[-1]))
        found.append(Window(range(start, stop), padded, _pieces(edges, padded, boundary)))
    return found


def _pieces(edges: Sequence[int], padded: range, boundary: Boundary) -> list[Piece]:
    pieces, at, extent = [], padded.start, edges[-1]
    while at < padded.stop:
        is_copy = boundary == "wrap" or 0 <= at < extent
        cell = at % extent if is_copy else 0 if at < 0 else extent - 1
        chunk = bisect_right(edges, cell) - 1
        count = min(edges[chunk + 1] - cell, padded.stop - at) if is_copy else (0 if at < 0 else padded.stop) - at
        if is_copy or boundary == "clamp":
            first, place = cell - edges[chunk], at - padded.start
            pieces.append(Piece(chunk, slice(first, first + (count if is_copy else 1)), slice(place, place + count)))
        at += count
    return pieces
