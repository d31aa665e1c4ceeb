"""From the front end's IR to an object file. This module loads the passes, so a hit in the cache never imports it."""

from dataclasses import dataclass

from plait.backend.cpu import jit
from plait.backend.cpu.calls import Compiled, Frame, Message
from plait.backend.cpu.emit import emit
from plait.backend.cpu.targets import Target
from plait.ir import Function, Op, types_of
from plait.passes.options import Report
from plait.passes.pipeline import lower


@dataclass(frozen=True)
class Listing:
    llvm: str
    asm: str
    report: str


def listing(function: Function, target: Target) -> Listing:
    report = Report()
    text = emit(lower(function, target.machine, report), target).text
    return Listing(text, jit.assemble(text, target), str(report))


def compile_anew(function: Function, target: Target) -> Compiled:
    lowered = lower(function, target.machine, Report())
    emitted = emit(lowered, target)
    return Compiled(jit.compile_object(emitted.text, target), Frame(lowered), tuple(map(_message, emitted.sites)))


def _message(op: Op) -> Message:
    if op.name == "print":
        return Message(op.attrs["render"], types_of(op.operands), None, op.site)
    field = op.attrs["field"].position if "field" in op.attrs else None
    return Message(op.attrs["error"], types_of(op.operands[1:]), field, op.site)
