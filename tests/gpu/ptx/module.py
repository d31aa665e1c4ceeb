"""A loaded module, and the launch of its kernels."""

import numpy as np

from tests.gpu.ptx import counters, seeded
from tests.gpu.ptx.errors import PtxError
from tests.gpu.ptx.memory import Global, Parameters
from tests.gpu.ptx.program import Program
from tests.gpu.ptx.schedule import Batch
from tests.gpu.ptx.syntax import parse
from tests.gpu.ptx.values import U8

_BATCH_THREADS = 16384
"""Enough to hide the cost of a NumPy call, and few enough that the registers in use stay in the cache."""

_BATCH_BYTES = 1 << 24
_MOST_THREADS = 1024
_MOST_SHARED = 48 * 1024


class Module:
    counting = staticmethod(counters.counting)

    def __init__(self, text):
        functions, self._statics = parse(text), {}
        kernels = (function for function in functions.values() if function.is_entry)
        self._programs = {kernel.name: Program(kernel, functions, self._static) for kernel in kernels}
        self.entries = list(self._programs)
        for name, program in self._programs.items():
            shared = program.regions["shared"]
            if (size := sum(shared.ends) - sum(shared.starts)) > _MOST_SHARED:
                raise PtxError(f"{name} has {size} bytes of shared memory, and the most is {_MOST_SHARED}")

    def _static(self, variable):
        if variable not in self._statics:
            spare = np.zeros(variable.size + variable.align, U8)
            self._statics[variable] = data = spare[-spare.ctypes.data % variable.align :][: variable.size]
            data[: len(variable.initial)] = np.frombuffer(variable.initial, U8)
        return self._statics[variable].ctypes.data

    def _program(self, name):
        if name not in self._programs:
            raise PtxError(f"the module has no kernel {name}, only {', '.join(self.entries)}")
        return self._programs[name]

    def parameter_sizes(self, name):
        return [parameter.size for parameter in self._program(name).kernel.parameters]

    def launch(self, name, blocks, threads, parameters, allocations):
        """Run a grid to its end. `allocations` lists the (address, bytes) of this process that it may touch."""
        program = self._program(name)
        self._check(program.kernel, blocks, threads, parameters)
        statics = [(data.ctypes.data, data.size) for data in self._statics.values()]
        spaces = {
            "global": Global([*allocations, *statics], program.reads_cached),
            "param": Parameters(program.regions["param"], parameters),
        }
        for counts in counters.active:
            counts.launches += 1
        width = threads + 31 & -32
        memory = 1 + program.regions["shared"].size + width * program.regions["local"].size
        step = max(1, min(_BATCH_THREADS // width, _BATCH_BYTES // memory))
        with np.errstate(all="ignore"):
            if (rng := seeded.generators[-1]) is None:
                for first in range(0, blocks, step):
                    Batch(program, spaces, blocks, threads, np.arange(first, min(first + step, blocks))).run()
            else:
                for numbers in seeded.batches(rng, blocks, step):
                    seeded.SeededBatch(rng, program, spaces, blocks, threads, numbers).run()

    def _check(self, kernel, blocks, threads, parameters):
        name, most = kernel.name, min(_MOST_THREADS, kernel.directives.get("maxntid", _MOST_THREADS))
        if not 0 < blocks < 2**31:
            raise PtxError(f"{name} cannot run on {blocks} blocks")
        if not 0 < threads <= most:
            raise PtxError(f"{name} cannot run on {threads} threads a block: its .maxntid is {most}")
        if threads != kernel.directives.get("reqntid", threads):
            raise PtxError(f"{name} cannot run on {threads} threads a block: its .reqntid is another number")
        if (sizes := [len(parameter) for parameter in parameters]) != self.parameter_sizes(name):
            raise PtxError(f"{name} takes parameters of {self.parameter_sizes(name)} bytes, not {sizes}")
