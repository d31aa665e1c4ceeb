"""What one call has to itself on a GPU, and how it waits for a grid. Calls that follow each other reuse it."""

import ctypes
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from plait.backend.cpu import calls
from plait.backend.cpu.calls import WORD
from plait.backend.cuda.log import HEAD, Flag
from plait.ir.machine import HEAP_START
from plait.storage.gpu.driver import Allocation, Gpu, Managed

_Request = ctypes.c_int64 * 3
"""Blocks, threads, and in the lowest byte whether to wait."""
_SPIN = 2e-3
"""The seconds for which the host asks without sleeping."""
_GRACE = 0.5
"""The seconds that the other threads have, after one has failed, to find an earlier failure."""


class Needs(NamedTuple):
    """In bytes."""

    scratch: int
    mailbox: int
    log: int
    heap: int
    """1 if threads make arrays. Its size follows from the GPU's memory."""


class Compiled(NamedTuple):
    host: calls.Compiled
    entries: Mapping[int, str]
    """The kernel that each of the host's requests launches, by the number of its site."""
    ptx: str
    messages: Sequence[calls.Message]
    """By the numbers that the device logs."""
    needs: Needs
    heap_requests: Mapping[int, str]
    """The operation on the heap that each of the other requests is for, by the number of its site."""


class Workspace:
    def __init__(self, gpu: Gpu, needs: Needs) -> None:
        self.gpu, self.needs = gpu, needs
        self._scratch, self._log = gpu.allocate(needs.scratch), gpu.allocate(needs.log + 2 * HEAD)
        self._pinned = gpu.pinned(len(Flag) * WORD + needs.mailbox)
        self.flags = self._pinned.bytes[: len(Flag) * WORD].data.cast("q")
        flags = self._pinned.address
        self.mailbox = self._pinned.bytes[len(Flag) * WORD :].data.cast("q")
        self._heap = _heap(gpu) if needs.heap else None
        heap = (self._heap.address, self._heap.nbytes) if self._heap else (0, 0)
        self.words = self._scratch.address, flags + len(Flag) * WORD, self._log.address, needs.log, flags, *heap
        """As a field has them, in the order of `passes.gpu.workspace.Place`."""
        self._request = ctypes.c_void_p()
        self._parameters = ctypes.addressof(self._request)
        gpu.zero(self._log.address, HEAD)

    def launch(self, kernel: object, request: int) -> None:
        """Start a kernel on the words at an address, and wait if they say so.

        If an exception ends the wait, as Ctrl-C does, the kernel is stopped first and the workspace is of no more use.
        """
        blocks, threads, waits = _Request.from_address(request)
        self._request.value = request
        try:
            self.gpu.launch(kernel, blocks, threads, self._parameters)
            if waits & 1:
                self._wait()
        except BaseException:
            self.flags[Flag.STOP] = True
            self.gpu.synchronize()
            raise

    def empty_heap(self) -> None:
        assert self._heap
        self.gpu.zero(self._heap.address, HEAP_START)

    def _wait(self) -> None:
        start, failed = time.perf_counter(), None
        while not self.gpu.is_idle():
            if (now := time.perf_counter()) - start > _SPIN:
                failed = failed or (now if self.flags[Flag.FAILED] else None)
                self.flags[Flag.STOP] = failed is not None and now - failed > _GRACE
                time.sleep(min((now - start) / 64, 0.01))

    def take_log(self) -> tuple[bytes, bool]:
        """The entries, and whether those are all. The GPU is idle."""
        head = np.empty(2, np.int64)
        self.gpu.download(head, self._log.address)
        data = np.empty(min(int(head[1]), self.needs.log), np.uint8)
        self.gpu.download(data, self._log.address + HEAD)
        self.gpu.zero(self._log.address, HEAD)
        for flag in Flag:
            self.flags[flag] = 0
        return data.tobytes(), data.size == head[1]


def _heap(gpu: Gpu) -> Managed | Allocation:
    """Large where only the pages that are touched cost anything."""
    return gpu.managed(gpu.memory // 2) if gpu.pages_on_demand else gpu.allocate(gpu.memory // 16)


@cache
def spare_workspaces(gpu: Gpu) -> list[Workspace]:
    return []
