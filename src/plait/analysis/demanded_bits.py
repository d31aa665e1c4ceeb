"""How many of the low bits of each 64-bit integer can change what a function of the front end does.

The low bits of a sum or a product follow from the low bits of its operands. So in `i * K & 0xFFFF` it does not matter
whether the product fits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from plait.analysis.magnitudes import is_wide
from plait.ir import Op, Region, Value
from plait.ir.operations import For, Loop, Parallel, Rule, While

WHOLE = 65
"""More bits than a value has: the number itself is needed."""

MODULAR = frozenset({"add", "sub", "mul", "neg", "not", "and", "or", "xor", "cast", "select", "shuffle", "shl"})
"""The low bits of their result follow from as many low bits of each operand, apart from a condition or a count."""
ARITHMETIC = MODULAR | {"shr", "floordiv", "mod"}
"""With these three, which need only some bits where they divide by a constant power of two."""

Flow = tuple[Value, Callable[[int], int]]
"""A value, and how many of its bits it takes to get so many of another."""


def demanded_bits(body: Region, needed: list[Value]) -> dict[Value, int]:
    """`needed` are used whole, beside what the function itself uses. A value that nothing uses is left out."""
    sources: defaultdict[Value, list[Flow]] = defaultdict(list)
    pending = [(value, WHOLE) for value in (*body.results, *needed)]
    for op in body.walk():
        flows = list(_flows(op))
        for result, flow in flows:
            sources[result].append(flow)
        if not flows or op.regions:
            pending += [(value, WHOLE) for value in _used_whole(op)]
    demand: dict[Value, int] = {}
    while pending:
        value, bits = pending.pop()
        if bits > demand.get(value, 0):
            demand[value] = bits
            pending += [(source, min(rule(bits), WHOLE)) for source, rule in sources.get(value, ())]
    return demand


def _same(bits: int) -> int:
    return bits


def _all(bits: int) -> int:
    return WHOLE


def _at_most(most: int) -> Callable[[int], int]:
    return lambda bits: min(bits, most)


def _flows(op: Op) -> Iterator[tuple[Value, Flow]]:
    """For each value that an operation defines, those that it comes from."""
    if op.regions and not isinstance(op, Rule):
        for slot, result in enumerate(op.results, -len(op.results)):
            ends = [region.results[slot] for region in op.regions]
            if isinstance(op, Loop):
                ends.append(op.operands[slot])
                yield from ((op.body.args[slot], (end, _same)) for end in ends)
            is_modular = not isinstance(op, Parallel) or op.reducers[slot] in MODULAR
            yield from ((result, (end, _same if is_modular else _all)) for end in ends)
    elif op.name in ARITHMETIC and ("exact" not in op.attrs or is_wide(op.results[0])):
        for position, operand in enumerate(op.operands):
            yield op.results[0], (operand, _rule(op, position))


def _rule(op: Op, position: int) -> Callable[[int], int]:
    (result,), other = op.results, op.operands[-1 - position].constant if len(op.operands) == 2 else None
    if result.dtype.kind not in "iu" or not is_wide(op.operands[position]):
        return _all
    if "wraps" in op.attrs or (op.name == "cast" and "exact" not in op.attrs):
        return _at_most(8 * result.dtype.itemsize)
    if "mask" in op.attrs:  # whether the high bits matter is tested at run time
        return _at_most(64) if op.name == "and" else _all if position else lambda bits: 64
    if op.name == "and" and other is not None and other.size and other.min() >= 0:
        return _at_most(int(other.max()).bit_length())
    if op.name in MODULAR:
        return _all if (op.name, position) == ("shl", 1) else _same
    if position or other is None or other.shape or other < 0 or (op.name != "shr" and int(other).bit_count() != 1):
        return _all
    shift = int(other) if op.name == "shr" else int(other).bit_length() - 1
    return _at_most(shift) if op.name == "mod" else lambda bits: bits + shift


def _used_whole(op: Op) -> tuple[Value, ...]:
    """The operands that decide control flow or have effects."""
    if isinstance(op, While):
        return op.operands[0], op.body.results[0]
    if isinstance(op, Rule):
        return *op.operands, *op.body.results
    return op.operands[:2] if isinstance(op, For) else op.operands
