"""Load the code of one function onto a GPU, and call it from Python.

The host's part runs as on the CPU. Where it would print, it asks for a launch.
"""

import ctypes
import operator
import struct
import sys
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from plait.backend import cpu
from plait.backend.cpu import objects
from plait.backend.cpu.calls import WORD, Call, places, unpack
from plait.backend.cpu.targets import host
from plait.backend.cuda import log
from plait.backend.cuda.heap import Heap
from plait.backend.cuda.targets import find_target, target_of
from plait.backend.cuda.workspace import Compiled, Needs, Workspace, spare_workspaces
from plait.ir import Fault, Function, Type
from plait.ops import Vector
from plait.storage import Field, Word
from plait.storage.gpu import Gpu
from plait.storage.nodes import Nodes

if TYPE_CHECKING:
    from plait.backend.cpu.compiler import Listing

_WORDS = struct.Struct(f"{Word.EXTENT.of(2) - 1}q")
_NO_WORKSPACE: Any = SimpleNamespace(_words=(0,) * Word.EXTENT.of(2))
"""To the host's code, the workspace is one more field, of two axes."""


def inspect_function(function: Function, target: str | Gpu) -> "Listing":
    from plait.backend.cuda.compiler import listing

    return listing(function, find_target(target) if isinstance(target, str) else target_of(target))


class Program:
    """The code of one function on one GPU. It may be run from several threads at once."""

    def __init__(self, function: Function, gpu: Gpu) -> None:
        target = target_of(gpu)

        def compile_anew() -> Compiled:
            from plait.backend.cuda import compiler

            return compiler.compile_anew(function, target)

        compiled = objects.Entries(function, host(), target.name).fetch(compile_anew)
        self._gpu, self._spare = gpu, spare_workspaces(gpu)
        self._needs, self._messages = compiled.needs, compiled.messages
        self.host, self._host_messages = cpu.Program(function, compiled.host), compiled.host.messages
        self._workspace_at = self.host.frame.fields[-1] * WORD
        self._heap_requests = compiled.heap_requests
        self._has_arrays = bool(self._heap_requests) or not all(isinstance(each, Type) for each in self.host.results)
        self._trees = [*{field.tree: field.position for field in function.fields if field.type.sparse}.values()]
        self._module = gpu.load(compiled.ptx)
        self._kernels = {site: self._module.function(name) for site, name in compiled.entries.items()}

    def __call__(self, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
        """The function's results, or a `Fault`. Grids that can neither fail nor run for long may still be in flight."""
        return self.run(self.host.block_for([*fields, _NO_WORKSPACE], values), fields)

    def run(self, block: Any, fields: Sequence[Field]) -> list[Vector]:
        """The same, for a block of the host's that lacks only a workspace."""
        self._gpu.enter()
        workspace, heap = self._workspace(), Heap(self._gpu) if self._has_arrays else None
        serve = partial(self._serve, workspace, heap, fields)
        block[Call.PRINTER] = id(serve)
        _WORDS.pack_into(block, self._workspace_at, *workspace.words)
        try:
            results = self.host.run(block, fields, heap.returned if heap else None)
        except Fault:  # after any other exception, the log may not be empty
            self._spare.append(workspace)
            raise
        finally:
            if heap:  # a traceback would keep it alive
                heap.clear()
            for position in self._trees:
                cast(Nodes, fields[position]._nodes).settle()
        self._spare.append(workspace)
        return results

    def _workspace(self) -> Workspace:
        try:
            spare = self._spare.pop()
        except IndexError:
            return Workspace(self._gpu, self._needs)
        if all(map(operator.ge, spare.needs, self._needs)):
            return spare
        return Workspace(self._gpu, Needs(*map(max, spare.needs, self._needs)))

    def _serve(self, workspace: Workspace, heap: Heap | None, fields: Sequence[Field], site: int, address: int) -> None:
        if name := self._heap_requests.get(site):
            if (block := getattr(heap, name)(ctypes.c_int64.from_address(address).value)) is not None:
                workspace.mailbox[0] = block
            return
        if (kernel := self._kernels.get(site)) is None:
            compose, types, _, _ = self._host_messages[site]
            print(end=compose(*unpack(ctypes.string_at(address, places(types)[-1]), types)), file=sys.stdout)
            return
        if self._needs.heap:
            workspace.empty_heap()
        workspace.launch(kernel, address)
        if workspace.flags[log.Flag.LOGGED]:
            self._report(workspace, fields)

    def _report(self, workspace: Workspace, fields: Sequence[Field]) -> None:
        """Print what a grid has printed, by the order of its iterations, and raise its first failure."""
        data, is_whole = workspace.take_log()
        faults = []
        for _, (compose, _, field, site), values in sorted(
            log.entries(data, self._messages), key=lambda entry: entry.rank
        ):
            outcome = compose(*values) if field is None else compose(fields[field], *values)
            if isinstance(outcome, str):
                print(end=outcome, file=sys.stdout)
            else:
                faults.append(Fault(outcome, site))
        if faults:
            raise faults[0]
        if not is_whole:
            limit = f"{workspace.needs.log >> 20} MB"
            raise MemoryError(f"a loop on the GPU has printed more than {limit} of values; print fewer, or use a field")
