"""Run threads in a random order, to show what depends on the order.

Scheduling each warp alone would take as many NumPy calls as there are warps. So the warps of a batch are dealt at
random to a few crews, and now and then dealt anew. The crews take turns of random length in random order. Threads of
one crew that are at the same basic block still run it together.
"""

from contextlib import contextmanager

import numpy as np

from tests.gpu.ptx import schedule
from tests.gpu.ptx.schedule import Batch, join

generators = [None]
"""The last one draws the schedules, unless it is None."""


@contextmanager
def scheduled(seed):
    """Give the launches in the `with` block random schedules, or the usual one if `seed` is None.

    The same launches get the same schedules from the same seed.
    """
    generators.append(None if seed is None else np.random.default_rng(seed))
    try:
        yield
    finally:
        generators.pop()


def batches(rng, blocks, most):
    """The numbers of a grid's blocks, in batches of up to `most`. Most batches are full, so that blocks meet."""
    left = rng.permutation(blocks)
    while full := min(most, len(left)):
        size = full if rng.random() < 0.75 else rng.integers(1, full + 1)
        yield left[:size]
        left = left[size:]


class SeededBatch(Batch):
    """Each crew is a map like `ready`, which here holds only the threads that are yet to join their crews."""

    def __init__(self, rng, *arguments):
        super().__init__(*arguments)
        self.rng, self.crews = rng, [{} for _ in range(rng.integers(2, 4))]
        self._deal()

    def run(self):
        rng, steps = self.rng, 0
        while steps < schedule.PATIENCE * len(self.crews):
            if not any(self.crews):
                if not self._wake():
                    return
            elif rng.random() < 0.25:
                self._complete_meeting()
                self._resume()
            if rng.random() < 0.03:
                self._deal()
            self._distribute()
            crews = [crew for crew in self.crews if crew]
            for block, lanes in self._turn(crews[rng.integers(len(crews))]):
                steps, last = steps + 1, (block.last, lanes[0])
        raise self._error(f"still running after {steps:,} basic blocks", *last)

    def _turn(self, crew):
        """Run some basic blocks, and yield each with its lanes.

        Most turns prefer the lowest rank, so that threads meet again. The others let any one group run ahead.
        """
        rng, blocks = self.rng, self.program.blocks
        runs_ahead, choices = rng.random() < 0.3, list(crew)
        for _ in range(int(2 ** (5 * rng.random() ** 2))):  # Often 1, and up to 31.
            if not choices:
                return
            block = blocks[choices[rng.integers(len(choices))] if runs_ahead else min(choices)]
            yield block, (lanes := crew.pop(block.rank))
            if block.meeting:  # It may release threads of other crews.
                self._advance(block, lanes)
                self._distribute()
            else:
                self.ready = crew
                self._advance(block, lanes)
                self.ready = {}
            choices = [target.rank for target in block.targets if target.rank in crew] if runs_ahead else crew

    def _deal(self):
        for crew in self.crews:
            while crew:
                join(self.ready, *crew.popitem())
        warps = self.size // 32
        self.crew_of_warp = (self.rng.permutation(warps) + self.rng.integers(len(self.crews))) % len(self.crews)
        self._distribute()

    def _distribute(self):
        while self.ready:
            rank, lanes = self.ready.popitem()
            numbers = self.crew_of_warp[lanes >> 5]
            for number, crew in enumerate(self.crews):
                if len(members := lanes[numbers == number]):
                    join(crew, rank, members)
