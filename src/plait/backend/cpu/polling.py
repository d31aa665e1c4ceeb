"""How often compiled code asks whether it must stop, so that Ctrl-C ends any loop and slows none.

Each function has some fuel, counted in operations, and polls when that runs out. A counted loop pays ahead for a
stretch of its iterations, which then run as if there were no polls; a `while` pays as it goes; and a loop that is
known to be short is paid for by the one around it.
"""

from plait.ir import Op, Region

FIRST_FUEL = 1 << 15
"""Little, so that each task of some length polls at least once."""

FUEL = 1 << 20
"""After a poll: under a millisecond of arithmetic, and well under a second if every operation misses the cache."""

_SHORT = 1 << 16
_LONGEST_STRETCH = 4 * FUEL
_COSTLY = {"print": 1 << 12, "launch": 1 << 12, "call": 1 << 8}


def is_short(loop: Op) -> bool:
    return _fixed_cost(loop) is not None


def is_one_stretch(loop: Op) -> bool:
    """Whether a counted loop can be paid for at once. LLVM makes better addresses for one that is not nested."""
    most: int = loop.attrs["most"]
    return most * cost_of_iteration(loop) <= _LONGEST_STRETCH


def cost_of_iteration(loop: Op) -> int:
    """Without the inner loops that pay for themselves."""
    return min(_cost(loop.regions[0]), FUEL)


def _fixed_cost(loop: Op) -> int | None:
    if loop.name != "for" or any(bound.constant is None for bound in loop.operands[:2]):
        return None
    cost = max(int(loop.operands[1].constant) - int(loop.operands[0].constant), 0) * cost_of_iteration(loop)
    return cost if cost <= _SHORT else None


def _cost(region: Region) -> int:
    total = 1
    for op in region.ops:
        if op.name in _COSTLY:
            total += _COSTLY[op.name]
        elif op.name in ("for", "while"):
            total += _fixed_cost(op) or 1
        else:
            total += 1 + sum(map(_cost, op.regions))
    return total
