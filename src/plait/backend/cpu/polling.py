"""How often compiled code asks whether it must stop, so that Ctrl-C ends any loop and slows none.

Each function has some fuel, counted in operations, and polls when that runs out. How a loop pays depends on its kind.
"""

from enum import Enum, auto

from plait.analysis.induction import Counter, counters_of
from plait.ir import Region
from plait.ir.operations import Loop, While

FIRST_FUEL = 1 << 15
"""Little, so that each task of some length polls at least once."""

FUEL = 1 << 20
"""After a poll: under a millisecond of arithmetic, and well under a second if every operation misses the cache."""

_SHORT = 1 << 16
_MOST_CREDIT = 1 << 28
"""Some tenths of a second."""
_COSTLY = {"print": 1 << 12, "launch": 1 << 12, "call": 1 << 8, "invoke": 1 << 8}


class Payment(Enum):
    NONE = auto()
    """It is known to be short, and counts as part of the loop around it."""
    ON_CREDIT = auto()
    """An innermost loop that cannot run for long pays for all of it, and leaves the polling to the loop around it."""
    AFTERWARDS = auto()
    """The same for a `while` loop, whose counter tells how far it has come."""
    BY_STRETCH = auto()
    """Any other innermost counted loop pays ahead for as many iterations as one filling covers."""
    BY_ITERATION = auto()
    """A loop with long ones inside."""
    FROM_REGISTER = auto()
    """Any other innermost `while` does the same, without waiting for the fuel to come from memory."""


def payment(loop: Loop, *, is_nested: bool) -> Payment:
    if _fixed_cost(loop) is not None:
        return Payment.NONE
    if _survey(loop.body)[1]:
        return Payment.BY_ITERATION
    has_credit = is_nested and loop.most * cost_of_iteration(loop) < _MOST_CREDIT
    if isinstance(loop, While):
        return Payment.AFTERWARDS if has_credit and counter_of(loop) else Payment.FROM_REGISTER
    return Payment.ON_CREDIT if has_credit else Payment.BY_STRETCH


def counter_of(loop: Loop) -> Counter | None:
    return next((each for each in counters_of(loop) if each.ends), None) if isinstance(loop, While) else None


def cost_of_iteration(loop: Loop) -> int:
    """Without the inner loops that pay for themselves."""
    return min(_survey(loop.body)[0], FUEL)


def _fixed_cost(loop: Loop) -> int | None:
    if loop.most > _SHORT:
        return None
    cost, has_long_loops = _survey(loop.body)
    cost *= loop.most
    return None if has_long_loops or cost > _SHORT else cost


def _survey(region: Region) -> tuple[int, bool]:
    """The cost of a region apart from its long loops, and whether it has any."""
    total, has_long_loops = 1, False
    for op in region.ops:
        total += _COSTLY.get(op.name, 1)
        if isinstance(op, Loop):
            cost = _fixed_cost(op)
            total, has_long_loops = total + (cost or 0), has_long_loops or cost is None
        elif op.name not in _COSTLY:
            for cost, found in map(_survey, op.regions):
                total, has_long_loops = total + cost, has_long_loops or found
    return total, has_long_loops
