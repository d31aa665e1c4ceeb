"""The instructions in which threads meet. Each is a function of the batch, the running lanes and its operands.

The scheduler has already made sure that all who take part are among the lanes.
"""

import numpy as np

from tests.gpu.ptx.errors import Fault
from tests.gpu.ptx.values import S32, U32, poison, spread


def warp_masks(batch, lanes):
    """For each warp, a bit for each of its threads that is in `lanes`."""
    return np.packbits(batch.flags(lanes), bitorder="little").view(U32)


def active_mask(batch, lanes):
    return (warp_masks(batch, lanes)[lanes >> 5],)


def _members(batch, lanes, mask):
    if len(strangers := (mask >> (lanes & 31) & 1 == 0).nonzero()[0]):
        raise Fault("the thread is not in its own member mask", lanes[strangers[0]])
    return active_mask(batch, lanes)[0] & mask


def _by_lane(batch, lanes, values):
    table = poison(batch.size, values.dtype)
    table[lanes] = values
    return table


def shuffle(mode):
    def run(batch, lanes, value, where, limits, mask):
        own, where, limits = lanes & 31, where.view(S32) & 31, limits.view(S32)
        segment = limits >> 8 & 31
        bound = own & segment | limits & 31 & ~segment
        if mode == "idx":
            source = own & segment | where & ~segment
        else:
            source = own - where if mode == "up" else own + where if mode == "down" else own ^ where
        valid = source >= bound if mode == "up" else source <= bound
        source = np.where(valid, source, own)
        present = _members(batch, lanes, mask) >> source & 1
        return np.where(present, _by_lane(batch, lanes, value)[lanes - own + source], poison(1, U32)), valid

    return run


VOTES = {
    "ballot": lambda ayes, members: ayes,
    "any": lambda ayes, members: ayes != 0,
    "all": lambda ayes, members: ayes == members,
    "uni": lambda ayes, members: (ayes == 0) | (ayes == members),
}


def vote(outcome):
    def run(batch, lanes, choice, mask):
        members = _members(batch, lanes, mask)
        return (outcome(warp_masks(batch, lanes[spread(choice, len(lanes))])[lanes >> 5] & members, members),)

    return run


def _warp_rows(batch, lanes, value):
    """For each thread, the values of its whole warp."""
    return _by_lane(batch, lanes, value).reshape(-1, 32)[lanes >> 5]


def match_any(batch, lanes, value, mask):
    equal = _warp_rows(batch, lanes, value) == value[:, None]
    return (np.packbits(equal, bitorder="little").view(U32) & _members(batch, lanes, mask),)


def match_all(batch, lanes, value, mask):
    members = _members(batch, lanes, mask)
    same = match_any(batch, lanes, value, mask)[0] == members
    return members * same, same


def reduce(operation):
    def run(batch, lanes, value, mask):
        others = _members(batch, lanes, mask)[:, None] >> np.arange(32) & 1 != 0
        others[np.arange(len(lanes)), lanes & 31] = False
        rows, total = _warp_rows(batch, lanes, value), value
        for lane in range(32):
            total = np.where(others[:, lane], operation(total, rows[:, lane]), total)
        return (total,)

    return run


def warp_barrier(batch, lanes, mask):
    _members(batch, lanes, mask)
    batch.spaces["shared"].races.warp_barrier(batch.flags(lanes).reshape(-1, batch.width))
    return ()


def block_barrier(batch, lanes, _number):
    batch.spaces["shared"].races.block_barrier(batch.per_block(lanes) > 0)
    return ()


BARRIER_VOTES = {
    "popc": lambda ayes, members: ayes.astype(U32),
    "or": lambda ayes, members: ayes != 0,
    "and": lambda ayes, members: ayes == members,
}


def voting_barrier(outcome):
    def run(batch, lanes, number, choice):
        block_barrier(batch, lanes, number)
        ayes = batch.per_block(lanes[spread(choice, len(lanes))])
        return (outcome(ayes, batch.per_block(lanes))[lanes // batch.width],)

    return run
