"""Compile a function for this process, and call it."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from plait.backend.cpu import jit
from plait.backend.cpu.calls import WORD, Call, Frame, places, unpack
from plait.backend.cpu.emit import ENTRY, emit
from plait.backend.cpu.pool import ready_pool
from plait.backend.cpu.system import address_of
from plait.backend.cpu.targets import Target, find_target
from plait.ir import Fault, Function, Op, types_of
from plait.ops import Vector
from plait.passes.options import Report
from plait.passes.pipeline import lower
from plait.storage import Field

_Printer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


@dataclass(frozen=True)
class Listing:
    llvm: str
    asm: str
    report: str


def inspect_function(function: Function, target: str) -> Listing:
    found, report = find_target(target, to_run=False), Report()
    text = emit(lower(function, found.machine, report), found).text
    return Listing(text, jit.assemble(text, found), str(report))


def compile_function(function: Function, target: str) -> "Program":
    return Program(function, find_target(target, to_run=True))


class Program:
    """Native code for one function. It may be run from several threads at once."""

    def __init__(self, function: Function, target: Target) -> None:
        lowered = lower(function, target.machine, Report())
        emitted = emit(lowered, target)
        self._library = jit.load(jit.compile_object(emitted.text, target), ready_pool().services, [ENTRY])
        self._entry = self._library[ENTRY]
        self._sites = emitted.sites
        self._arguments, self._results = types_of(function.body.args), types_of(function.body.results)
        self._frame = frame = Frame(lowered)
        record = max((places(types_of(op.operands))[-1] for op in self._sites), default=0)
        self._block = ctypes.c_int64 * (frame.record + record // WORD)
        self._words = struct.Struct(f"{frame.arguments}q")
        self._print_faults: dict[int, Fault] = {}
        self._printer = _printer(self._sites, self._print_faults)
        self._header = (0, -1, 0, frame.record * WORD, address_of(self._printer))

    def run(self, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
        """The function's results, or a `Fault`."""
        block: Any = self._block()
        self._words.pack_into(block, 0, *self._header, *chain.from_iterable([field._words for field in fields]))
        place = self._frame.arguments * WORD
        for value, (dtype, shape) in zip(values, self._arguments, strict=True):
            np.ndarray(shape, dtype, block, place, _strides(shape))[...] = value
            place += prod(shape) * WORD
        failed = ready_pool().enter(self._entry, block)
        if self._print_faults and (fault := self._print_faults.pop(ctypes.addressof(block), None)):
            raise fault
        if failed:
            raise _fault(self._sites[block[Call.SITE]], bytes(block)[self._frame.record * WORD :], fields)
        results = []
        for dtype, shape in self._results:
            results.append(np.ndarray(shape, dtype, block, place, _strides(shape)).copy()[()])
            place += prod(shape) * WORD
        return results


def _strides(shape: Sequence[int]) -> list[int]:
    """Of a vector that has a word for each element."""
    return [prod(shape[axis + 1 :]) * WORD for axis in range(len(shape))]


def _fault(check: Op, record: bytes, fields: Sequence[Field]) -> Fault:
    values = unpack(record, types_of(check.operands[1:]))
    if "field" in check.attrs:
        values.insert(0, fields[check.attrs["field"].position])
    return Fault(check.attrs["error"](*values), check.site)


def _printer(sites: Sequence[Op], faults: dict[int, Fault]) -> Any:
    """The callback for `print`. Nothing can unwind through native code, so its first error waits in `faults`."""

    def write(call: int, site: int, address: int) -> None:
        op = sites[site]
        try:
            types = types_of(op.operands)
            sys.stdout.write(op.attrs["render"](*unpack(ctypes.string_at(address, places(types)[-1]), types)))
        except BaseException as error:
            faults.setdefault(call, Fault(error, op.site))

    return _Printer(write)
