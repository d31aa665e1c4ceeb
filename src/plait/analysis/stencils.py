"""Accesses as stencils: on each axis a centre that the loops move, and the few cells around it that they reach."""

from collections.abc import Sequence
from typing import NamedTuple

from plait.analysis.affine import Terms
from plait.analysis.cost import MOST_UNROLLED
from plait.analysis.nests import Nest
from plait.ir import Value
from plait.ir.operations import Access


class Window(NamedTuple):
    """A coordinate lies between these two distances from a sum of a nest's nodes."""

    centre: Terms
    low: int
    high: int

    @property
    def counter(self) -> Value | None:
        """The node that the centre is, if it is just one."""
        return next((atom for atom, factor in self.centre if factor == 1 and len(self.centre) == 1), None)


def window_of(nest: Nest, access: Access, axis: int) -> Window | None:
    """A short loop of constant length, as over the arms of a stencil, widens the window and does not move it."""
    if (coordinate := nest.reference(access).coordinates[axis]) is None or access.rule(axis) == "wrap":
        return None
    form = coordinate.form
    centre, low, high = set(form.terms), form.constant, form.constant + coordinate.span
    for atom, factor in form.terms:
        if atom in nest.ranges and atom not in nest.axes:
            start, stop = (nest.numbering.of(bound).constant for bound in nest.ranges[atom][:2])
            if start is not None and stop is not None and 0 < int(stop) - int(start) <= MOST_UNROLLED // 2:
                ends = int(start) * factor, (int(stop) - 1) * factor
                centre, low, high = centre - {(atom, factor)}, low + min(ends), high + max(ends)
    return Window(frozenset(centre), low, high)


def joined(windows: Sequence[Window | None]) -> Window | None:
    """The least that holds several, if they have one centre."""
    known = [window for window in windows if window]
    if len(known) < len(windows) or len({window.centre for window in known}) != 1:
        return None
    return Window(known[0].centre, min(window.low for window in known), max(window.high for window in known))
