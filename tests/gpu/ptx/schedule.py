"""Run a batch of thread blocks together.

A thread is known by its lane: its position in the batch, where each block is padded to whole warps. The threads that
have reached one basic block run it together, and the basic block of the lowest rank goes first. Threads stand aside
while they wait at a barrier or a shuffle, and each time they go round a loop that polls memory.

Threads meet only at one and the same instruction. If they wait for each other at two, that is reported as a deadlock.
"""

import math

import numpy as np

from tests.gpu.ptx.errors import Fault, PtxError
from tests.gpu.ptx.memory import Local, Shared
from tests.gpu.ptx.values import PRED, U32, poison, spread
from tests.gpu.ptx.warps import warp_masks

_NOBODY = np.arange(0)

PATIENCE = 2_000_000
"""How many basic blocks a batch may run before it is taken to run for ever."""

SPECIAL_REGISTERS = {
    "%tid.x": lambda batch, lanes: lanes % batch.width,
    "%ntid.x": lambda batch, lanes: batch.threads,
    "%ctaid.x": lambda batch, lanes: batch.blocks[lanes // batch.width],
    "%nctaid.x": lambda batch, lanes: batch.grid,
    **{f"%{name}.{axis}": lambda batch, lanes: 0 for name in ("tid", "ctaid") for axis in "yz"},
    **{f"%{name}.{axis}": lambda batch, lanes: 1 for name in ("ntid", "nctaid") for axis in "yz"},
    "%laneid": lambda batch, lanes: lanes & 31,
    "%lanemask_eq": lambda batch, lanes: 1 << (lanes & 31),
    "%lanemask_lt": lambda batch, lanes: (1 << (lanes & 31)) - 1,
    "%lanemask_le": lambda batch, lanes: (2 << (lanes & 31)) - 1,
    "%lanemask_gt": lambda batch, lanes: -2 << (lanes & 31),
    "%lanemask_ge": lambda batch, lanes: -1 << (lanes & 31),
    "WARP_SZ": lambda batch, lanes: 32,
}


class _Registers(dict):
    """Each thread's value of the registers that outlive a basic block, by slot."""

    def __init__(self, types, size):
        self.types, self.size = types, size

    def __missing__(self, slot):
        return self.setdefault(slot, poison(self.size, self.types[slot]))


class Batch:
    rng = None
    """What draws the order of atomic operations, if that is random."""

    def __init__(self, program, spaces, grid, threads, blocks):
        """`blocks` has the numbers of the blocks that it runs, and `spaces` the memory that the whole grid shares."""
        self.program, self.grid, self.threads, self.blocks = program, grid, threads, blocks
        self.width = threads + 31 & -32
        self.size = len(blocks) * self.width
        self.spaces = spaces | {
            "shared": Shared(program.regions["shared"], len(blocks), self.width, program.warp_barriers),
            "local": Local(program.regions["local"], self.size),
        }
        lanes = np.arange(self.size)
        self.alive = lanes % self.width < threads
        self.living = len(blocks) * threads
        self.values = [program.constants.get(slot) for slot in range(len(program.types))]
        self.registers = _Registers(program.types, self.size)
        for name, register in program.specials.items():
            self.registers[program.slot(register)][:] = SPECIAL_REGISTERS[name](self, lanes)
        # Each maps the rank of a basic block to the sorted lanes that are about to run it.
        self.ready, self.waiting, self.yielded = {0: lanes[self.alive]}, {}, {}
        self.queues = {}

    def flags(self, lanes):
        flags = np.zeros(self.size, PRED)
        flags[lanes] = True
        return flags

    def per_block(self, lanes):
        return np.bincount(lanes // self.width, minlength=self.size // self.width)

    def run(self):
        blocks, ready = self.program.blocks, self.ready
        for _ in range(PATIENCE):
            if not ready and not self._wake():
                return
            block = blocks[min(ready)]
            self._advance(block, lanes := ready.pop(block.rank))
        raise self._error(f"still running after {PATIENCE:,} basic blocks", block.last, lanes[0])

    def _advance(self, block, lanes):
        if block.meeting:
            join(self.waiting, block.rank, lanes)
            lanes = self._release(block)
        if block.yields and len(lanes) < self.living:
            join(self.yielded, block.rank, lanes)
        elif len(lanes):
            self._execute(block, lanes)

    def _wake(self):
        """Nothing is ready. Exits may have completed a meeting, and those who yielded have their turn again."""
        if self._complete_meeting():
            return bool(self.ready) or self._wake()
        self._resume()
        if self.waiting and not self.ready:
            raise self._deadlock()
        return bool(self.ready)

    def _complete_meeting(self):
        blocks = self.program.blocks
        for rank in sorted(self.waiting):
            if len(lanes := self._release(blocks[rank])):
                self._execute(blocks[rank], lanes)
                return True
        return False

    def _resume(self):
        blocks = self.program.blocks
        for rank in {*self.yielded, *self.queues}:
            lanes = self.yielded.pop(rank, _NOBODY)
            if len(lanes := self._admit(rank, lanes) if blocks[rank].retries else lanes):
                join(self.ready, blocks[rank].targets[0].rank, lanes)

    def _admit(self, rank, failed):
        """Let fewer threads try again while only a few get through, or a contended lock would take quadratic time."""
        queue, admitted = self.queues.pop(rank, (_NOBODY, math.inf))
        admitted = max(4, admitted // 2) if 0.7 * admitted < len(failed) < admitted else 2 * admitted
        admitted = min(admitted, len(queue) + len(failed))
        # Some keep their turn, because a compare-and-swap can only succeed with a value that it has just seen.
        queue = np.concatenate([failed[: admitted // 2], queue, failed[admitted // 2 :]])
        if len(queue):
            self.queues[rank] = queue[admitted:], admitted
        return np.sort(queue[:admitted])

    def _release(self, block):
        """Of the threads that wait at `block`, remove and return those whose partners have all arrived or exited."""
        lanes, mask = self.waiting.pop(block.rank), block.meeting[1]
        if len(lanes) == self.living:
            return lanes
        missing = self.alive & ~self.flags(lanes)
        if mask is None:
            held = missing.reshape(-1, self.width).any(axis=1)[lanes // self.width]
        else:
            members = self.program.constants[mask] if mask in self.program.constants else self.registers[mask][lanes]
            held = warp_masks(self, missing)[lanes >> 5] & members.view(U32) != 0
        if held.any():
            self.waiting[block.rank] = lanes[held]
        return lanes[~held]

    def _execute(self, block, lanes):
        values, registers = self.values, self.registers
        if len(lanes) > 256 and lanes[-1] - lanes[0] == len(lanes) - 1:
            where = slice(lanes[0], lanes[-1] + 1)
            for slot in block.inputs:
                values[slot] = registers[slot][where].copy()
        else:
            where = lanes
            for slot in block.inputs:
                values[slot] = registers[slot][where]
        for run, dead, instruction in block.code:
            try:
                run(values, self, lanes)
            except Fault as fault:
                raise self._error(fault, instruction, fault.lane) from None
            for slot in dead:
                values[slot] = None
        for slot in block.outputs:
            register = registers[slot]
            register[where] = values[slot].view(register.dtype)
        if block.selector is not None:
            self._branch(block, lanes, values[block.selector])
        elif block.targets:
            join(self.ready, block.targets[0].rank, lanes)
        else:
            self.alive[where] = False
            self.living -= len(lanes)

    def _branch(self, block, lanes, choice):
        if choice.dtype == PRED:
            taken = np.count_nonzero(choice)
            if taken in (0, len(choice)):
                join(self.ready, block.targets[bool(taken)].rank, lanes)
            else:
                join(self.ready, block.targets[0].rank, lanes[~choice])
                join(self.ready, block.targets[1].rank, lanes[choice])
            return
        choice = spread(choice.view(U32), len(lanes))
        if choice.max() >= len(block.targets):
            raise self._error("the index is beyond the list of targets", block.last, lanes[choice.argmax()])
        for index in np.unique(choice):
            join(self.ready, block.targets[index].rank, lanes[choice == index])

    def _deadlock(self):
        lane = min(lanes[0] for lanes in self.waiting.values())
        places = []
        for rank, lanes in self.waiting.items():
            if len(peers := lanes[lanes // self.width == lane // self.width]):
                places.append((peers[0], self.program.blocks[rank].meeting[0]))
        (_, instruction), *others = sorted(places, key=lambda place: place[0])
        elsewhere = "".join(f", thread {peer % self.width} waits at line {other.line}" for peer, other in others)
        return self._error(f"deadlock: this can never complete{elsewhere}", instruction, lane)

    def _error(self, message, instruction, lane):
        block, thread = divmod(int(lane), self.width)
        who = f"thread {thread} of block {self.blocks[block]} in {self.program.kernel.name}"
        return PtxError(f"{message}\n  {instruction}\n  {who}")


def join(groups, rank, lanes):
    if rank in groups:
        lanes = np.concatenate([groups[rank], lanes])
        lanes.sort(kind="stable")
    groups[rank] = lanes
