"""Make a routine and call it. A routine takes int64 words, has no fields, cannot fail, and never polls for Ctrl-C."""

from collections.abc import Callable, Sequence
from functools import partial

from plait.ir import Function, Type, Value, types_of
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine
from plait.passes.core.prune import prune
from plait.passes.values.halves import widen_halves
from plait.passes.values.legalise import legalise


def build(name: str, arity: int, body: Callable[..., Sequence[Vector] | None], machine: Machine | None) -> Function:
    """The routine whose code `body(b, *words)` emits. Without a machine, that code must need no legalising."""
    b = Folder()
    region = b.nest("task", [Type(INT64)] * arity, partial(body, b))
    prune(region)
    function = widen_halves(Function(name, (), region))
    return legalise(function, machine) if machine else function


def call(b: Folder, routine: Function, *arguments: Vector, work: int = 0) -> Sequence[Value]:
    return b.emit("call", arguments, types_of(routine.body.results), routine=routine, work=work)
