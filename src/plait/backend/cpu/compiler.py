"""From the front end's IR to an object file. This module loads the passes, so a hit in the cache never imports it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait.backend.cpu.calls import Compiled, Frame, Message
from plait.backend.cpu.emit import emit
from plait.backend.cpu.targets import Target
from plait.backend.llvm import generator
from plait.errors import CompileError
from plait.ir import FieldParam, Function, Op, types_of
from plait.ir.operations import Check, Print
from plait.passes.core.options import Report
from plait.passes.pipeline import lower
from plait.storage.system import before_fork

_MORE_FRAMES = 3000
_limit_lock = threading.RLock()

before_fork(_limit_lock)


class Listing(NamedTuple):
    llvm: str
    asm: str
    report: str


def listing(function: Function, target: Target) -> Listing:
    report = Report()
    with room_to_recurse():
        text = emit(lower(function, target.machine, report), target).text
    return Listing(text, generator.assemble(text, target), str(report))


def compile_anew(function: Function, target: Target) -> Compiled:
    with room_to_recurse():
        return compile_lowered(lower(function, target.machine, Report(is_read=False)), target)


def compile_lowered(lowered: Function, target: Target) -> Compiled:
    emitted = emit(lowered, target)
    code = generator.compile_object(emitted.text, target)
    return Compiled(code, Frame(lowered), tuple(map(message_of, emitted.sites)))


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """The passes take several times the frames of the front end for each level of a long `elif` chain."""
    with _limit_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _MORE_FRAMES)
        try:
            yield
        except RecursionError:
            advice = "Look a value up in an array, instead of a long chain of `elif`."
            raise CompileError(f"this kernel's branches and loops are nested too deeply\n  {advice}") from None
        finally:
            sys.setrecursionlimit(limit)


def message_of(op: Op) -> Message:
    if isinstance(op, Print):
        return Message(op.render, types_of(op.operands), None, op.site)
    assert isinstance(op, Check)
    return Message(
        op.error, types_of(op.values), op.field.position if isinstance(op.field, FieldParam) else None, op.site
    )
