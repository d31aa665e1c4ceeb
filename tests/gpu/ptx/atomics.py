"""Apply the atomic operations of many threads as if one after another.

The highest thread goes first. Hardware promises no order, and the ascending one would hide a dependence on it by
agreeing with a sequential loop. A seeded schedule shuffles the threads first.
"""

import numpy as np

from tests.gpu.ptx import floats

OPERATIONS = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def add_flushing(old, value):
    """What `add.f32` does in global memory."""
    return floats.flush(floats.flush(old) + floats.flush(value))


def apply(operation, cells, indices, operands):
    """Update `cells[indices]`, and return what each thread found there."""
    if len(indices) == 1:
        found = cells[indices]
        cells[indices] = operation(found, *operands)
        return found
    if not np.count_nonzero(indices != indices[0]):
        states = _states(operation, cells[indices[:1]], [x[::-1] for x in operands])
        if states is not None:
            cells[indices[0]] = states[-1]
            return states[-2::-1]
    found = np.empty(len(indices), cells.dtype)
    order = indices.argsort(kind="stable")[::-1]
    starts = np.diff(indices[order], prepend=-1).nonzero()[0]
    lengths = np.diff(starts, append=len(order))
    # A round serves one thread of each cell. The busiest cells are quicker taken whole: find how many of them.
    busiest = lengths.argsort()[::-1]
    for run in busiest[: (np.append(lengths[busiest], 0) + np.arange(len(lengths) + 1)).argmin()]:
        who = order[starts[run] : starts[run] + lengths[run]]
        cell = indices[who[:1]]
        states = _states(operation, cells[cell], [x[who] for x in operands])
        if states is not None:
            found[who], cells[cell], lengths[run] = states[:-1], states[-1], 0
    for turn in range(lengths.max()):
        starts, lengths = starts[lengths > turn], lengths[lengths > turn]
        who = order[starts + turn]
        found[who] = old = cells[indices[who]]
        cells[indices[who]] = operation(old, *(x[who] for x in operands))
    return found


def _states(operation, first, operands):
    """All that one cell holds in turn, or None where there is no quick way to tell."""
    if operation is OPERATIONS["cas"]:
        states = first.tolist()
        for expected, new in zip(*(x.tolist() for x in operands), strict=True):
            states.append(new if states[-1] == expected else states[-1])
        return np.array(states, first.dtype)
    values = np.concatenate([first, *operands])
    if operation is add_flushing:
        states = np.add.accumulate(np.concatenate([first, floats.flush(*operands)]))
        return None if floats.is_subnormal(states).any() else states
    if isinstance(operation, np.ufunc):
        return operation.accumulate(values, dtype=values.dtype)
    return values if operation is OPERATIONS["exch"] else None
