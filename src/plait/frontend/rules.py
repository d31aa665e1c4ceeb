"""Call a function that brings its own derivative: the user's, by `pt.custom_vjp`, or one such as a large `@`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.frontend import arrays, complexes, merging, shapes, strides
from plait.frontend.conversion import as_num, cast, describe
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.values import Complex, Host, Instance, Num, Records
from plait.frontend.views import Stored, View
from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.operations import Access

_HELD = "<arguments of a rule>"


def held(value: Any) -> Any:
    """A leaf as one value of the IR: a vector if it is small, and else a buffer."""
    if not isinstance(value, Stored) or (isinstance(value, FieldRef) and not value.is_array):
        return value
    if not shapes.is_large(value) and not View.of(value).field.is_complex and isinstance(value, View):
        return as_num(value)
    field = View.of(value).field
    if field.is_copy is not None or strides.type_of(value) is None:
        return replace(arrays.copied(value), is_copy=np.True_)
    return strides.plain(value)


def isolated(value: Any) -> Any:
    """The same vector or buffer, without its derivative."""
    if isinstance(value, FieldRef):
        if value.buffer.type.sparse:
            raise Refusal(
                f"`{value.name}` is sparse, so this cannot take it",
                "Differentiate by it from Python, or detach its cells.",
            )
        return strides.detached(value)
    if not (isinstance(value.data, Value) and emitter().is_differentiating):
        return value
    return replace(value, data=emitter().emit("detach", [value.data], [value.data.type])[0], memory=None)


def written_by(emitted: Sequence[Op]) -> set[Buffer]:
    """The arrays from before some operations that these may write."""
    region = Region((), [*emitted])
    aliases, own = Aliases(Function("call", (), region)), region.own_values()
    return {x for op in region.find(Access) if op.writes for x in aliases.origins(op.buffer) if x not in own}


def call(forward: Callable[..., Any], backward: Callable[..., Any], args: Sequence[Any], frame: Any = None) -> Any:
    """`backward(cotangent, *args)` gives a tuple like `args`. Without the caller's frame, these are Plait's own."""
    if not emitter().is_differentiating:
        return forward(*args)
    site, args = emitter().site, merging.transform(tuple(args), held)
    for leaf in merging.leaves(args):
        if isinstance(leaf, Records | dict) or (isinstance(leaf, Host) and isinstance(leaf.object, dict)):
            raise Refusal(f"a function with a custom rule cannot take {describe(leaf)}", "Pass its items one by one.")
    inputs = [leaf for leaf in merging.leaves(args) if _is_input(leaf)]
    plain = merging.transform(args, lambda leaf: isolated(leaf) if _is_input(leaf) else leaf)
    with emitter().differentiating(False) as emitted, frame.holding(_HELD, plain) if frame else nullcontext():
        result = forward(*plain)
        emitter().site = site
        is_changed = frame and any(
            a is not b for a, b in zip(*map(merging.leaves, (plain, frame.names[_HELD])), strict=True)
        )
        result = merging.transform(result, lambda leaf: _output(leaf, is_new=not frame))
    if is_changed or written_by(emitted):
        raise Refusal(
            "a function with a custom rule cannot write to its arguments or to other arrays", "Return a new array."
        )
    outputs = [leaf for leaf in merging.leaves(result) if _is_input(leaf)]
    body = emitter().region(*map(_cotangent_type, outputs))
    with emitter().inside(body), emitter().differentiating(False) as emitted:
        cotangents = iter(body.args)
        slopes = backward(
            merging.transform(result, lambda x: _like(x, next(cotangents)) if _is_input(x) else None), *plain
        )
        emitter().site = site
        body.results = emitter().values(_slopes(args, slopes, "the rule's result"))
    if written_by(emitted) - {*body.args}:
        raise Refusal("a custom rule cannot write to its arguments or to other arrays", "Return new arrays.")
    numbers = [_value(output).type for output in outputs if isinstance(output, Num)]
    ruled = iter(emitter().emit("rule", [*map(_value, (*outputs, *inputs))], numbers, [body]))
    return merging.transform(result, lambda x: _like(x, next(ruled)) if isinstance(x, Num) and _is_input(x) else x)


def _is_input(leaf: Any) -> bool:
    if isinstance(leaf, FieldRef):
        return ops.kind(leaf.buffer.type.dtype) == "f" and not leaf.buffer.type.sparse
    return isinstance(leaf, Num) and leaf.element.is_float


def _value(leaf: Num | FieldRef) -> Any:
    return leaf.buffer if isinstance(leaf, FieldRef) else emitter().value(leaf.data)


def _cotangent_type(output: Num | FieldRef) -> Any:
    type = _value(output).type
    return replace(type, background=b"") if isinstance(output, FieldRef) else type


def _like(leaf: Num | FieldRef, value: Any) -> Any:
    if isinstance(leaf, Num):
        return Num.of(value, leaf.element)
    return replace(leaf, buffer=value, home=emitter().here)


def _output(leaf: Any, *, is_new: bool) -> Any:
    """An array is given as a copy, since it might be an argument."""
    if not isinstance(leaf := held(leaf), FieldRef):
        return leaf
    if not leaf.is_array:
        arrays.assign(View.of(copy := leaf.alike(leaf.dtype)), leaf)
        return strides.detached(copy)
    return strides.detached(leaf if is_new else arrays.copied(leaf))


def _slopes(argument: Any, slope: Any, what: str) -> list[Any]:
    """A value of the IR for each input in an argument, from what a rule gives for that. None stands for zeros."""
    if isinstance(argument, tuple | list) and slope is not None:
        if not isinstance(slope, tuple | list) or len(slope) != len(argument):
            hint = "Give an entry for each argument, which may be None. A tuple of one is written (x,)."
            raise Refusal(
                f"{what} must be a tuple of {counted(len(argument), 'entry', 'entries')}, not {describe(slope)}", hint
            )
        return [each for pair in zip(argument, slope, strict=True) for each in _slopes(*pair, "an entry for a tuple")]
    if isinstance(argument, Instance) and slope is not None:
        if not isinstance(slope, Instance) or slope.members.keys() != argument.members.keys():
            raise Refusal(f"{what} must be an object with the members of the argument, or None", "Or pass its members.")
        members = argument.members.items()
        return [each for name, member in members for each in _slopes(member, slope.members[name], f"`{name}`")]
    if slope is None:
        return [_slope(leaf, Num(np.float32(0)), is_zero=True) for leaf in merging.leaves(argument) if _is_input(leaf)]
    if isinstance(argument, Complex):
        return _slopes(tuple(argument), tuple(complexes.as_complex(slope)), what)
    return [_slope(argument, slope)] if _is_input(argument) else []


def _slope(leaf: Num | FieldRef, slope: Any, *, is_zero: bool = False) -> Any:
    shape = shapes.shape_of(leaf)
    if not is_zero:
        shapes.check_equal(shapes.shape_of(slope), shape, "a rule gives the shape {} for an argument of the shape {}")
    if isinstance(leaf, Num):
        return ops.broadcast(cast(as_num(slope), leaf.dtype).data, leaf.shape)
    if isinstance(slope, Stored) and slope.dtype == leaf.dtype and strides.type_of(View.of(slope)):
        return strides.plain(View.of(slope)).buffer
    arrays.assign(View.of(result := FieldRef.new(shape, leaf.dtype)), slope)
    return result.buffer
