"""A tree's pools on a GPU lie in managed memory, whose pages are made when touched and move to whoever uses them.

So a kernel can go on taking nodes without asking the host, and Python reaches a tree as it does on the CPU.
"""

from plait.storage.gpu.driver import Gpu
from plait.storage.reservations import Reservation


class InManagedMemory(Reservation):
    is_free = False

    def __init__(self, gpu: Gpu, limit: int) -> None:
        self._gpu, self._memory, self._size = gpu, gpu.managed(limit), 0
        self.address = self._memory.address

    def resize(self, size: int) -> None:
        self.zero(self._size, size, 0)
        self._size = size

    def adopt(self, size: int) -> None:
        self._size = max(self._size, size)

    def zero(self, start: int, stop: int, keep: int) -> None:
        """The GPU does it, so that the pages end up there."""
        if start < stop:
            self._gpu.zero(self.address + start, stop - start)
            self._gpu.synchronize()
