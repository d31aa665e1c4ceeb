"""From the front end's IR to an object file. This module loads the passes, so a hit in the cache never imports it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait.backend.cpu import versions
from plait.backend.cpu.calls import Compiled, Frame, Message
from plait.backend.cpu.emit import emit
from plait.backend.cpu.targets import Target
from plait.backend.llvm import generator
from plait.errors import CompileError
from plait.ir import FieldParam, Function, Op, types_of
from plait.ir.operations import Check, Print
from plait.passes.core.options import Report
from plait.passes.pipeline import lower

_MORE_FRAMES = 3000


class Listing(NamedTuple):
    llvm: str
    asm: str
    report: str


def listing(function: Function, target: Target) -> Listing:
    """The kernel and all its versions, each a module of its own."""
    report, functions, texts = Report(), [function], list[str]()
    with room_to_recurse():
        for each in functions:
            emitted = emit(lower(each, target.machine, report), target)
            functions += emitted.versions
            texts.append(emitted.text)
    return Listing("\n".join(texts), "\n".join(generator.assemble(text, target) for text in texts), str(report))


def compile_anew(function: Function, target: Target) -> Compiled:
    return compile_lowered(lower(function, target.machine, Report(is_read=False)), target)


def compile_lowered(lowered: Function, target: Target) -> Compiled:
    emitted = emit(lowered, target)
    code = generator.compile_object(emitted.text, target)
    return Compiled(code, Frame(lowered), tuple(map(message_of, emitted.sites)), emitted.versions)


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """The passes take several times the frames of the front end for each level of a long `elif` chain."""
    with versions.lock:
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
