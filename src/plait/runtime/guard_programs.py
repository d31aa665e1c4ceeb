"""Write a guard program: the steps by which the launcher tests one kind of call, fills its block and runs it.

Most guards become the step of the same name. The rest of a program does what `Specialisation.launch` does in Python.
A program may refuse a call that Python would take, since Python then gets it. It must never take one that Python
refuses.
"""

import ctypes
import os
import sys
import types
from array import array
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from plait._lightclass import lightclass
from plait.backend.cpu.calls import WORD, Call
from plait.backend.cpu.pool import ready_pool
from plait.backend.cpu.program import Program
from plait.frontend import ARGUMENTS, FUNCTION, Guard, Operands, Path, Step, Translation, bits, returning
from plait.ir import Fault, Outgrown
from plait.races import Arrangement
from plait.runtime import launcher, targets
from plait.runtime.launcher import MOST_REGISTERS, GuardProgram, Native, offset_of
from plait.runtime.specialisation import user_error
from plait.storage import Field, FieldType, Word, asfield, borrowed, glance, is_tensor_type, note_write
from plait.storage.fieldtype import NARROW_LIMIT, SHORT

_CODE = offset_of(asfield, asfield.__code__)
"""Where a function keeps its code. Reading that as an attribute would be a good part of a call's time."""

_SETTLED = object()
"""Stands for an object that needs no test, since the shape of the call or the form of an array decides it."""

CallShape: TypeAlias = tuple[int, tuple[str, ...]]
"""The number of positional arguments, and the keywords."""


@lightclass
class _Register:
    """An object that is found anew in each call. The first ones are the arguments."""

    number: int


def guard_program(
    translation: Translation,
    run: Any,
    function: types.FunctionType,
    bind: Callable[..., tuple[Any, ...]],
    shape: CallShape,
    operands: Operands,
    arrangement: Arrangement | None,
    target: str,
    retry: Callable[..., Any],
) -> GuardProgram | None:
    """For calls of this shape, with fields of these operands' types. None if the launcher cannot take them.

    `run` is a `Program`, or else an `OnGpu`. `retry` takes over a call whose inputs have outgrown the translation.
    """
    fields, values = list(map(borrowed, operands[0])), operands[1]
    if translation.decisions or not launcher.is_available() or not all(map(_is_plain_number, values)):
        return None
    is_on_cpu = isinstance(run, Program)
    if not is_on_cpu and not run.takes_fields_as_they_are:
        return None
    (positional, keywords), program = shape, run if is_on_cpu else run.program.host
    code = _Assembler(program, shape)
    given = [_Register(number) for number in range(code.registers)]
    arguments = bind(*given[:positional], **dict(zip(keywords, given[positional:], strict=True)))
    writer = _Writer(code, translation, fields, {FUNCTION: function, ARGUMENTS: arguments})
    for guard in translation.guards:
        writer.guard(guard)
    writer.setting(target)
    writer.numbers(values)
    writer.spans({(a, b) for a, b, _ in arrangement.gaps} if arrangement else ())
    if arrangement:
        writer.arranged(arrangement)
    if not is_on_cpu:
        writer.streams()
    found, sources = (list(map(writer.find, paths)) for paths in (translation.fields, translation.sources))
    locks = writer.locks()
    # From here on the call is certain to be this program's.
    writer.versions()
    for acquire, release in locks:
        code.find(Native.LOCK, acquire, release)
    if code.registers >= MOST_REGISTERS:
        return None
    failed = partial(_failed, retry, shape)
    if not is_on_cpu:
        found = [writer.find(path.through(asfield)) for path in translation.fields]
        return code.finish(0, partial(_run_on_gpu, translation, run.program, failed, found, sources), ...)
    is_scalar = isinstance(translation.returned, returning.Numbers) and not program.results[0].shape
    returns = None if translation.returned is None else program.results[0].dtype if is_scalar else ...
    return code.finish(program.entry, partial(_finish, translation, program, failed, found, sources), returns)


class _Assembler:
    """Puts steps into the words that `launcher.ll` reads. An operand is a `_Register`, or else a constant."""

    def __init__(self, program: Program, shape: CallShape) -> None:
        positional, keywords = shape
        self.program = program
        self.registers = positional + len(keywords)
        self._constants: list[Any] = []
        self._arguments = positional, self.registers, self._word(keywords) if keywords else 0
        self._steps = array("q")

    def find(self, step: Step | Native, a: Any, b: Any) -> _Register:
        self.require(step, a, b)
        self.registers += 1
        return _Register(self.registers - 1)

    def require(self, step: Step | Native, a: Any, b: Any = None, *, place: int = 0, size: int = 0) -> None:
        self._steps.extend((launcher.OPCODES[step], self._word(a), self._word(b), place, size))

    def require_flag(self, flag: ctypes.c_int64) -> None:
        self._constants.append(flag)
        self._steps.extend((launcher.OPCODES[Native.FLAG], ctypes.addressof(flag), self._word(None), 0, 0))

    def require_array(self, a: Any, place: int, type: FieldType, strides: Sequence[int], is_written: bool) -> None:
        """The NumPy array `a` has a type for which `_is_plain_array` holds. `strides` are those of one that has."""
        form = array("q", (self._word(type.dtype), type.unit.bit_length() - 1, type.rank, is_written))
        packed = 1
        for digit in type.block.digits:
            extent = type.extents[digit.axis]
            form.extend((digit.axis, extent or SHORT + 1, extent or NARROW_LIMIT - 1))
            if digit.stride is None:
                # A short stride, or one that follows from the extents before it, belongs to another type.
                form.extend((0, min(max(SHORT, packed) + 1, abs(strides[digit.axis]))))
            else:
                form.extend((digit.stride, 0))
            packed *= extent or 0
        self._constants.append(form)
        self._steps.extend((launcher.OPCODES[Native.ARRAY], self._word(a), form.buffer_info()[0], place, 0))

    def require_word(self, place: int, value: int, less: int = 0) -> None:
        self._constants.append(word := ctypes.c_int64(value))
        self._steps.extend((launcher.OPCODES[Native.WORD], ctypes.addressof(word), self._word(None), place, less))

    def require_apart(self, *spans: "array[int]") -> None:
        self._constants += spans
        self._steps.extend((launcher.OPCODES[Native.APART], *(span.buffer_info()[0] for span in spans), 0, 0))

    def finish(self, entry: int, finish: Callable[..., Any], returns: Any) -> GuardProgram:
        """End with a call of the kernel at `entry`, which `returns` None, a scalar of that dtype, or else `...`.

        In the last case, if a check fails, and if `entry` is 0, the call returns `finish(*registers, block)`.
        """
        self.require(Native.RUN, None)
        program, kind = self.program, 0 if returns is ... else self._word(returns)
        launch = entry, self._word(finish), kind, program.frame.results, program.words * WORD, *program.header
        words = array("q", (0, *self._arguments, *launch)) + self._steps
        words[0] = len(words) * WORD
        return GuardProgram(words.tobytes(), self.registers, program.words, (program, *self._constants))

    def _word(self, operand: Any) -> int:
        if isinstance(operand, _Register):
            return operand.number
        self._constants.append(operand)
        return id(operand)


class _Writer:
    def __init__(self, code: _Assembler, translation: Translation, fields: Sequence[Field], roots: dict[Path, Any]):
        self.code, self.translation, self.fields = code, translation, fields
        self.found = roots
        """The operand for each path."""
        self.classes: dict[Path, type] = {FUNCTION: types.FunctionType}
        """The types that guards have tested so far."""

    def find(self, path: Path) -> Any:
        if path not in self.found:
            self.found[path] = self._follow(self.find(path.parent), path) if path.parent else path.key
        return self.found[path]

    def _follow(self, owner: Any, path: Path) -> Any:
        """Take a path's last step: now, if it must give the same in every call, and else in the program."""
        assert path.step is not None
        if owner is _SETTLED or (path.step is Step.CALL and _is_gathered(owner)):
            return _SETTLED
        if path.step is Step.ITEM and (type(owner) is tuple or _is_gathered(owner)):
            return owner[path.key]
        if type(owner) is types.FunctionType and path.key in ("__globals__", "__closure__"):
            return getattr(owner, path.key)
        return self.code.find(path.step, owner, sys.intern(path.key) if path.step is Step.ATTRIBUTE else path.key)

    def is_function(self, path: Path | None) -> TypeGuard[Path]:
        return path is not None and self.classes.get(path) is types.FunctionType

    def guard(self, guard: Guard) -> None:
        """Only a guard that the launcher tests in a quicker way, or in several steps, needs a case here."""
        code, (path, test, expected) = self.code, guard
        match test:
            case Step.IS if path.key == "__code__" and self.is_function(path.parent) and _CODE:
                code.require(Native.HOLDS, self.find(path.parent), expected, size=_CODE)
            case Step.FIELD:
                self.field(path)
            case Step.WITHIN:
                pass  # `Native.INTEGER` tests this as it reads the number
            case Step.DISTINCT:
                for a, b in combinations([path, *expected], 2):
                    code.require(Step.IS_NOT, self.find(a), self.find(b))
            case Step.SAME_BITS if _is_plain_number(expected) and len(bits(expected)) <= WORD:
                code.require(test, self.find(path), expected, size=len(bits(expected)))
            case Step.SAME_BITS:
                code.require(Step.EQUAL, self.find(path.through(bits)), bits(expected))
            case _ if (found := self.find(path)) is not _SETTLED and not _is_gathered(found):
                code.require(test, found, self.find(expected) if isinstance(expected, Path) else expected)
        if test is Step.TYPE:
            self.classes[path] = expected

    def field(self, path: Path) -> None:
        """Test the type of the field at `source.through(asfield)`, and put its words in the block."""
        assert path.parent is not None
        code, source, kind = self.code, self.find(path.parent), self.classes[path.parent]
        position = self.translation.fields.index(path.parent)
        example, type = self.fields[position], self.translation.function.fields[position].type
        place, is_written = code.program.frame.fields[position], position in self.translation.writes
        if issubclass(kind, np.ndarray) and _is_plain_array(type):
            strides = [example._words[Word.STRIDE.of(axis)] for axis in range(type.rank)]
            code.require_array(source, place, type, strides, is_written)
            self.found[path] = _SETTLED
            return
        if issubclass(kind, Field):
            field = code.find(Step.CALL, source, borrowed) if is_tensor_type(kind) else source
        else:
            field = code.find(Step.CALL, source, _of_tensor if is_tensor_type(kind) else borrowed)
        self.found[path] = field
        type_at, words_at = offset_of(example, example._type), offset_of(example, example._words)
        assert type_at and words_at, "a field keeps these in slots"
        code.require(Native.HOLDS, field, example._type, size=type_at)
        code.require(Native.WORDS, field, place=place, size=words_at)
        if is_written:
            self.guard(Guard(path.attribute("_store").attribute("is_writable"), Step.IS, True))

    def setting(self, target: str) -> None:
        """The target is the same, and the pool has its workers."""
        # `os.environ` is written in Python, over a plain dict.
        environment: Any = os.environ
        variables, name, value = environment, targets.VARIABLE, environment.get(targets.VARIABLE)
        if hasattr(environment, "_data") and hasattr(environment, "encodekey"):
            variables, name = environment._data, environment.encodekey(name)
        if value is None and target == targets.NATIVE:
            self.code.require(Step.LACKS, variables, name)
        else:
            text = "" if value == "" and target == targets.NATIVE else target
            expected = text if variables is environment else environment.encodevalue(text)
            self.code.require(Step.EQUAL, self.code.find(Step.ITEM, variables, name), expected)
        self.code.require_flag(ready_pool().is_ready)

    def numbers(self, values: Sequence[Any]) -> None:
        """Put the run-time values in the block."""
        start = self.code.program.frame.arguments
        for place, (path, value) in enumerate(zip(self.translation.numbers, values, strict=True), start):
            if type(value) is int:
                self.code.require(Native.INTEGER, self.find(path), place=place)
            else:
                self.code.require(Native.SCALAR, self.find(path), place=place, size=len(bits(value)))

    def spans(self, meeting: Container[tuple[int, int]]) -> None:
        """No two fields that could make a race lie in the same stretch of memory, but for some pairs."""
        spans = []
        for field, place in zip(self.translation.function.fields, self.code.program.frame.fields, strict=False):
            type = field.type
            axes, size = (
                (type.rank, type.dtype.itemsize) if type.block.size is None else (0, type.block.size * type.unit)
            )
            spans.append(array("q", (place, axes, type.unit, 0 if 0 in type.extents else size)))
        for a, b in self.translation.overlaps.pairs():
            if (a, b) not in meeting:
                self.code.require_apart(spans[a], spans[b])

    def arranged(self, arrangement: Arrangement) -> None:
        """Those lie as they did in a call that Python has examined."""
        places = self.code.program.frame.fields
        for a, b, gap in arrangement.gaps:
            self.code.require_word(places[b] + Word.DATA, gap, less=places[a] + Word.DATA)
        for place, words in zip(places, arrangement.words, strict=False):
            for position, word in enumerate(words, place + Word.EXTENT):
                self.code.require_word(position, word)
        for position, value in arrangement.values:
            self.guard(
                Guard(self.translation.numbers[position], Step.EQUAL if type(value) is int else Step.SAME_BITS, value)
            )

    def streams(self) -> None:
        """No field is another stream's, for which a call would have to wait."""
        for path in self.translation.fields:
            self.guard(Guard(path.through(asfield).attribute("_store").attribute("must_wait"), Step.IS, False))

    def versions(self) -> None:
        """Tell autograd of the tensors that are written."""
        for path in (self.translation.fields[position] for position in self.translation.writes):
            if is_tensor_type(self.classes[path]):
                self.find(path.through(note_write))

    def locks(self) -> list[tuple[_Register, _Register]]:
        """The two methods of each tree's lock. A test makes sure of the order that `Specialisation.launch` has."""
        trees: dict[int, Path] = {}
        for path, example in zip(self.translation.fields, self.fields, strict=True):
            if example._nodes is not None:
                trees.setdefault(id(example._nodes), path.through(asfield).attribute("_nodes"))
        ordered = [trees[address] for address in sorted(trees)]
        for lower, higher in pairwise(ordered):
            self.code.require(Native.BELOW, self.find(lower), self.find(higher))
        locks = [nodes.attribute("lock") for nodes in ordered]
        return [(self.find(lock.attribute("acquire")), self.find(lock.attribute("release"))) for lock in locks]


def _is_plain_number(value: Any) -> bool:
    kind: type = type(value)
    return value < 2**63 if kind is int else launcher.holds_its_bytes(kind)


def _is_plain_array(type: FieldType) -> bool:
    """Whether the launcher itself can take the words of a NumPy array of this type."""
    return type.narrow and type.unit == type.dtype.itemsize and 0 not in type.extents


def _is_gathered(operand: Any) -> bool:
    """Whether this is a tuple or a dict that binding makes of the arguments, such as `*args`."""
    items = list(operand.values()) if type(operand) is dict else operand if type(operand) is tuple else ()
    return bool(items) and isinstance(items[0], _Register)


def _of_tensor(tensor: Any) -> Field:
    return glance(tensor) or borrowed(tensor)


def _failed(retry: Callable[..., Any], shape: CallShape, fault: Fault, registers: Any) -> Any:
    """The first registers hold the call's arguments."""
    __tracebackhide__ = True
    if not isinstance(fault.error, Outgrown):
        raise user_error(fault) from None
    positional, keywords = shape
    return retry(*registers[:positional], **dict(zip(keywords, registers[positional:], strict=False)))


def _held(operands: Sequence[Any], registers: Sequence[Any]) -> list[Any]:
    return [registers[operand.number] if type(operand) is _Register else operand for operand in operands]


def _finish(
    translation: Translation,
    program: Program,
    failed: Any,
    fields: Sequence[Any],
    sources: Sequence[Any],
    *registers: Any,
) -> Any:
    """What the launcher leaves to Python: results other than one scalar, and failed checks."""
    __tracebackhide__ = True
    block = registers[-1]

    def found() -> list[Field]:
        return list(map(asfield, _held(fields, registers)))

    if block[Call.TASK * WORD : (Call.TASK + 1) * WORD] == b"\xff" * WORD:
        return translation.package(program.unpack_results(block, found), partial(_held, sources, registers))
    return failed(program.fault(block, found()), registers)


def _run_on_gpu(
    translation: Translation, program: Any, failed: Any, fields: Sequence[Any], sources: Sequence[Any], *registers: Any
) -> Any:
    __tracebackhide__ = True
    try:
        results = program.run(program.host.block_type.from_buffer_copy(registers[-1]), _held(fields, registers))
    except Fault as fault:
        return failed(fault, registers)
    return None if translation.returned is None else translation.package(results, partial(_held, sources, registers))
