"""Load the code of one function into this process, and call it from Python."""

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.backend.cpu import objects
from plait.backend.cpu.calls import WORD, Call, Compiled, Message, header, places, unpack
from plait.backend.cpu.pool import prepare_pool, ready_pool
from plait.backend.cpu.targets import Target, find_target
from plait.backend.cpu.versions import Code, Compiler
from plait.ir import Fault, Function, Type, types_of
from plait.ir.machine import Version
from plait.ops import Vector
from plait.storage import Field
from plait.storage.fieldtype import FieldType
from plait.storage.made import Words, array_maker, field_at, part_of

if TYPE_CHECKING:
    from plait.backend.cpu.compiler import Listing


Returned = Callable[[Callable[[], Sequence[Field]], FieldType, int, int, Words], Field]
"""Makes an array that a function gives, from the call's fields, its type, its block, its address and its words."""


def inspect_function(function: Function, target: str) -> "Listing":
    from plait.backend.cpu.compiler import listing

    return listing(function, find_target(target, to_run=False))


def load(function: Function, target: str) -> "Program":
    found = find_target(target, to_run=True)
    compiler = partial(_compiled, objects.Entries(function, found), found)
    return Program(function, compiler(function), compiler)


def _compiled(entries: objects.Entries, target: Target, source: Function | bytes) -> Compiled:
    """A kernel or one of its versions. A version that has been through the cache is a pickle, which is also its key."""

    def compile_anew() -> Compiled:
        prepare_pool()
        from plait.backend.cpu import compiler

        with compiler.room_to_recurse():
            compiled = compiler.compile_anew(entries.thaw(source), target)
            return compiled._replace(versions=[entries.freeze(version) for version in compiled.versions])

    if isinstance(source, Version):
        return compile_anew()
    return entries.fetch(compile_anew, source if isinstance(source, bytes) else b"")


class Program:
    """Native code for one function. It may be run from several threads at once."""

    def __init__(self, function: Function, compiled: Compiled, compiler: Compiler | None = None) -> None:
        self.frame, self._messages = compiled.frame, list[Message]()
        self._code = Code(compiled, self._messages, compiler)
        self._printer = partial(_print, self._messages)
        self._arguments = types_of(function.body.args)
        self.results: Sequence[Type | FieldType] = types_of(function.body.results)
        self._arrays = [
            None if isinstance(each, Type) else (each.open_words, array_maker(each)) for each in self.results
        ]
        self.entry = self._code.entry
        self.header = header(self._printer)
        self.words = self.frame.size
        """The size of the call block."""
        self.block_type = ctypes.c_int64 * self.words
        self._start = struct.Struct(f"{self.frame.arguments}q")

    def __call__(self, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
        """The function's results, or a `Fault`."""
        return self.run(self.block_for(fields, values), fields)

    def block_for(self, fields: Sequence[Field], values: Sequence[Vector]) -> Any:
        block: Any = self.block_type()
        self._start.pack_into(block, 0, *self.header, *chain.from_iterable([field._words for field in fields]))
        place = self.frame.arguments * WORD
        for value, (dtype, shape) in zip(values, self._arguments, strict=True):
            np.ndarray(shape, dtype, block, place, _strides(shape))[...] = value
            place += prod(shape) * WORD
        return block

    def run(self, block: Any, fields: Sequence[Field], returned: Returned | None = None) -> list[Vector]:
        if ready_pool().enter(self.entry, block):
            raise self.fault(bytes(block), fields)
        return self.unpack_results(block, lambda: fields, returned)

    def unpack_results(
        self, block: bytes, fields: Callable[[], Sequence[Field]], returned: Returned | None = None
    ) -> list[Vector]:
        """This can be asked only once, since an array takes over the call's reference to its memory."""
        results, place = list[Vector](), self.frame.results * WORD
        for type, array in zip(self.results, self._arrays, strict=True):
            if isinstance(type, Type):
                results.append(np.ndarray(type.shape, type.dtype, block, place, _strides(type.shape)).copy()[()])
                place += prod(type.shape) * WORD
                continue
            assert array
            positions, make = array
            held, data, *words = struct.unpack_from(f"{2 + len(positions)}q", block, place)
            place += (2 + len(positions)) * WORD
            if held and make and not returned:
                results.append(make(data, _Block(held), words))
                continue
            given = dict(zip(positions, words, strict=True))
            results.append((returned or _returned)(fields, type, held, data, given))
        return results

    def fault(self, block: bytes, fields: Sequence[Field]) -> Fault:
        """What the block of a failed call records. This can be asked only once."""
        words = memoryview(block).cast("q")
        message, record = self._messages[words[Call.SITE]], words[Call.RECORD]
        if not record:
            return Fault(MemoryError("a check has failed, and no memory is left for its message"), message.site)
        values = _values_at(record, message)
        ready_pool().release(record)
        if message.field is not None:
            values.insert(0, fields[message.field])
        return Fault(message.compose(*values), message.site)


def _returned(fields: Callable[[], Sequence[Field]], type: FieldType, held: int, data: int, words: Words) -> Field:
    return field_at(data, _Block(held), type, words) if held else part_of(fields(), data, type, words)


class _Block:
    """Owns one reference to a block of the heap, which goes back to the arena with the last array over it."""

    def __init__(self, address: int) -> None:
        self._release = partial(ready_pool().release_block, None, address)

    def __del__(self) -> None:
        self._release()


def _strides(shape: Sequence[int]) -> list[int]:
    """Of a vector that has a word for each element."""
    return [prod(shape[axis + 1 :]) * WORD for axis in range(len(shape))]


def _print(messages: Sequence[Message], site: int, address: int) -> None:
    print(end=messages[site].compose(*_values_at(address, messages[site])), file=sys.stdout)


def _values_at(address: int, message: Message) -> list[Vector]:
    return unpack(ctypes.string_at(address, places(message.types)[-1]), message.types)
