"""`pt.grad` and its relatives. They only mark what `plait.passes.derivatives` is to differentiate."""

import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from plait import _language, ops
from plait.algorithms import derivatives
from plait.frontend import arithmetic, arrays, merging, records, rules, shapes, strides
from plait.frontend.builtins import creation
from plait.frontend.conversion import as_num, as_scalar_index, constant, describe
from plait.frontend.definitions import definition_of
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.guards import Path
from plait.frontend.inputs import Inputs
from plait.frontend.source import capture
from plait.frontend.values import ZERO, Complex, Host, Method, Num, Records, literal, rebuilt
from plait.frontend.views import Stored, View
from plait.ir import Op, Region, Site, Type, Value
from plait.ir.operations import Access, Parallel
from plait.ops import INT64, Vector
from plait.storage.numbering import numbered

_HELD = "<differentiated>"


def _own(function: types.FunctionType | Any) -> Host:
    return Host(function, Path.fixed(function))


def _maker(function: Any) -> Callable[..., Method]:
    return lambda f, argnums=ZERO, *, memory=None: Method(_own(function), (f, argnums, memory))


def _positions(argnums: Any, count: int) -> list[int]:
    given = constant(argnums, "`argnums`")
    try:
        return _language.positions_in(given, count)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None


class _Run:
    """The call that is differentiated."""

    def __init__(
        self, frame: Frame, args: Sequence[Any], positions: Sequence[int], watch: Callable[[Any], Any]
    ) -> None:
        """`watch` gives a leaf of the arguments as the function is to get it."""
        if emitter().is_differentiating:
            hint = "Write the first derivative by hand, or give the inner function a rule with pt.custom_vjp."
            raise Refusal("second derivatives are not supported", hint)
        self.inputs, self.site, self.args = frame.context.inputs, frame.here, [*args]
        self.leaves: list[Any] = []
        """Those that hold floats."""
        for position in positions:
            self.args[position] = _mapped(self.inputs, args[position], partial(self._noted, watch))
        numbers = [leaf for leaf in self.leaves if isinstance(leaf, Num)]
        given = emitter().values([number.data for number in numbers])
        self.token, *values = emitter().emit("mark", given, [Type(INT64), *(value.type for value in given)])
        self.watched = {
            id(old): replace(old, data=new, depends=None, memory=None) for old, new in zip(numbers, values, strict=True)
        }
        for position in positions:
            self.args[position] = _mapped(self.inputs, self.args[position], lambda x: self.watched.get(id(x), x))

    def _noted(self, watch: Callable[[Any], Any], leaf: Any) -> Any:
        if isinstance(leaf, Complex) or (isinstance(leaf, Stored) and leaf.dtype.kind == "c"):
            raise Refusal("cannot differentiate by complex numbers", "Pass their real and imaginary parts.")
        if _holds_floats(leaf):
            self.leaves.append(leaf := replace(own) if isinstance(own := watch(leaf), Num) else own)
        return leaf

    def finish(self, loss: Any, memory: Any, outputs: Sequence[Any], numberings: Sequence[Vector] = ()) -> list[Any]:
        """`outputs` has zeros for each leaf in memory. Gives the gradient of each leaf."""
        stored, rest = [leaf for leaf in self.leaves if isinstance(leaf, FieldRef)], iter(outputs)
        pairs = [each.buffer for pair in zip(stored, outputs, strict=True) for each in pair]
        budget = np.int64(-1) if memory is None else as_scalar_index(memory, "`memory`").data
        types = [number.data.type for number in self.watched.values()]
        operands = [self.token, loss.data, budget, *pairs, *numberings]
        slopes = iter(emitter().emit("gradient", operands, types, arrays=len(stored)))
        return [Num.of(next(slopes), leaf.element) if isinstance(leaf, Num) else next(rest) for leaf in self.leaves]


def _holds_floats(leaf: Any) -> bool:
    return isinstance(leaf, Num | Stored) and ops.kind(leaf.dtype) == "f"


def _mapped(inputs: Inputs, value: Any, change: Callable[[Any], Any]) -> Any:
    """Change each leaf of an argument. The members of records are leaves too, but stay as they are."""
    match value:
        case tuple() | list():
            return rebuilt(value, [_mapped(inputs, item, change) for item in value])
        case Host(object=dict()):
            return _mapped(inputs, inputs.items(value, "the argument"), change)
        case dict():
            return {key: _mapped(inputs, item, change) for key, item in value.items()}
        case Records(keys=()) if value.ndim:
            for name in records.names(value):
                if value.dtype[name].base.names or ops.kind(value.dtype[name].base) == "f":
                    _mapped(inputs, records.member(inputs, value, name), change)
            return value
    return change(value)


def _loss(value: Any, f: Any) -> Num:
    number = as_num(value) if isinstance(value, Stored) and not View.of(value).ndim else value
    if not (isinstance(number, Num) and not number.shape and number.element.is_float):
        hint = "Sum it to one float, or use pt.vjp."
        raise Refusal(
            f"a gradient is that of one float, but {_name_of(f)} returns {describe(value)}", hint, _site_of(f)
        )
    return number


def _site_of(f: Any) -> Site | None:
    function = inspect.unwrap(f.object) if isinstance(f, Host) else None
    if not isinstance(function, types.FunctionType):
        return None
    found = definition_of(function.__code__, capture(function))
    return found.source.site(found.node, found.name, None)


def _name_of(f: Any) -> str:
    name = getattr(f.object if isinstance(f, Host) else f, "__name__", None)
    return f"`{name}`" if name else "the function"


def _in_kernel(f: Any, argnums: Any, memory: Any, args: Any, kwargs: Any, *, apply: Any, frame: Frame) -> Any:
    positions, sources = _positions(argnums, len(args)), list[Any]()
    if any(isinstance(leaf, Records) for position in positions for leaf in merging.leaves(args[position])):
        raise Refusal("a gradient inside a kernel cannot be by records", "Pass their members.")

    def watch(leaf: Any) -> Any:
        sources.append(leaf)
        return rules.isolated(held) if isinstance(held := rules.held(leaf), FieldRef) else held

    run = _Run(frame, args, positions, watch)
    given = [run.watched.get(id(leaf), leaf) for leaf in run.leaves]
    with emitter().differentiating(True) as emitted, frame.holding(_HELD, given):
        value = _loss(apply(f, *run.args, **kwargs), f)
        afterwards = frame.names[_HELD]
    frame.resume(run.site)
    written = rules.written_by(emitted)
    for source, old, new in zip(sources, given, afterwards, strict=True):
        if (
            isinstance(source, Stored)
            and isinstance(old, Num)
            and (new is not old or View.of(source).field.buffer in written)
        ):
            hint = "Pass a copy of it."
            raise Refusal(f"{_name_of(f)} writes to `{source.name}`, a part of which it is differentiated by", hint)
    outputs = [_zeros_like(leaf) for leaf in run.leaves if isinstance(leaf, FieldRef)]
    slopes = iter(run.finish(value, memory, outputs))
    for source, old, new in zip(sources, given, afterwards, strict=True):
        if isinstance(source, Num) and new is not old:
            if (
                sum(isinstance(x, Num) and x.is_array and x.place.may_meet(source.place) for x in merging.leaves(args))
                > 1
            ):
                raise Refusal(f"{_name_of(f)} writes to a vector that it is given twice", "Pass a copy.")
            frame.publish(source, new)
    found = [
        _mapped(run.inputs, args[k], lambda leaf: next(slopes) if _holds_floats(leaf) else None) for k in positions
    ]
    for position, slope in zip(positions, found, strict=True):
        if not any(leaf is not None for leaf in merging.leaves(slope)):
            raise Refusal(
                f"cannot differentiate by argument {position}, which is {describe(args[position])}", "Make it a float."
            )
    return value, tuple(found) if isinstance(argnums, tuple | list) else found[0]


def _zeros_like(array: FieldRef) -> FieldRef:
    zero = Num(array.dtype.type(0))
    if array.is_array:
        return arrays.tabulate(shapes.shape_of(array), lambda _: zero, None, shapes.order_for(array))  # type: ignore[no-any-return]
    arrays.assign(View.of(result := array.alike(array.dtype, background=b"")), zero)
    return result


def _forward(f: Any, args: Any, *, apply: Any) -> Any:
    return apply(f, *_as_parameters(f, args))


def _of_kernel(
    outputs: Any, cotangents: Any, f: Any, argnums: Any, memory: Any, args: Any, *, apply: Any, frame: Frame
) -> Any:
    run = _Run(frame, _as_parameters(f, args), _positions(argnums, len(args)), lambda leaf: leaf)
    with emitter().differentiating(True) as emitted:
        value = apply(f, *run.args)
        if cotangents is None:
            loss = value = _loss(value, f)
        else:
            results = [leaf for leaf in merging.leaves(value) if _holds_floats(leaf)]
            terms = (_weighed(apply, *pair) for pair in zip(results, cotangents, strict=True))
            loss, value = reduce(arithmetic.add, terms, Num(np.float64(0))), None
    frame.resume(run.site)
    stored = [output for leaf, output in zip(run.leaves, outputs, strict=True) if isinstance(leaf, FieldRef)]
    slopes = run.finish(loss, memory, stored, _numberings(run, emitted))
    for slope, output in zip(slopes, outputs, strict=True):
        if isinstance(slope, Num):
            arrays.assign(View.of(output), slope)
    return value


def _as_parameters(f: Any, args: Sequence[Any]) -> list[Any]:
    """Messages should call the fields what the function does."""
    function, given = (f.function, len(f.arguments)) if isinstance(f, Method) else (f, 0)
    code = getattr(inspect.unwrap(function.object), "__code__", None) if isinstance(function, Host) else None
    names = dict(enumerate(code.co_varnames[given : code.co_argcount] if code else ()))
    for position, name in names.items():
        if position < len(args) and isinstance(field := args[position], FieldRef):
            field.name = field.buffer.name = name
    return [*args]


def _weighed(apply: Any, result: Any, cotangent: Any) -> Any:
    is_sparse = isinstance(result, FieldRef) and result.buffer.type.sparse
    return apply(_own(derivatives.weighed_cells if is_sparse else derivatives.weighed), result, cotangent)


def _numberings(run: _Run, emitted: Sequence[Op]) -> list[Vector]:
    """The operands that number the active cells of each sparse field that is written, looped over or differentiated."""
    inputs, region, operands = run.inputs, Region((), [*emitted]), list[Vector]()
    wanted: set[Value | None] = {leaf.buffer for leaf in run.leaves if isinstance(leaf, FieldRef)}
    wanted |= {op.buffer for op in region.find(Access) if op.writes} | {op.field for op in region.find(Parallel)}
    for path, field in list(inputs.fields.items()):
        if field.buffer in wanted and field.buffer.type.sparse:
            numbers, count = inputs.read(numbered(field.example), path.through(numbered), f"the cells of {field.name}")
            with emitter().inside(inputs.prologue):
                operands += field.buffer, numbers.buffer, count.read([np.int64(0)], proved=frozenset({0})).data
    return operands


def _detach(v: Any, *, frame: Frame) -> Any:
    def leaf(value: Any) -> Any:
        if isinstance(value, Host) and isinstance(value.object, dict):
            value = frame.context.inputs.items(value, "the argument")
        if isinstance(value, dict):
            return {key: merging.transform(item, leaf) for key, item in value.items()}
        if isinstance(value, Records | Host):
            raise Refusal(f"`pt.detach` cannot take {describe(value)}", "Detach its members.")
        if isinstance(value, FieldRef) and not value.is_array:
            return creation.copy(rules.isolated(value))
        if shapes.is_large(value):
            return arrays.copied(rules.isolated(strides.plain(arrays.in_memory(value))), None, shapes.order_for(value))
        return rules.isolated(creation.copy(value)) if isinstance(value, Num | Stored) else value

    return merging.transform(v, leaf)


def _with_rule(f: Any, backward: Any, args: Any, kwargs: Any = None, *, apply: Any, frame: Frame) -> Any:
    if kwargs:
        raise Refusal("a function with a custom rule takes no keywords", "Pass its arguments by position.")
    return rules.call(partial(apply, f), partial(apply, backward), args, frame)


def _outside(*arguments: Any) -> Any:
    raise Refusal("`pt.vjp` is not supported in a kernel", "Use pt.grad, of the result times the cotangent.")


TABLE: dict[Any, Callable[..., Any]] = {
    _language.grad: _maker(derivatives.gradient),
    _language.value_and_grad: _maker(derivatives.value_and_gradient),
    _language.vjp: _outside,
    _language.custom_vjp: lambda f, backward: Method(_own(derivatives.custom), (f, backward)),
    _language.detach: _detach,
    _language.is_differentiated: lambda: literal(emitter().is_differentiating),
    _language.call_as_kernel: _forward,
    _language.differentiate: _in_kernel,
    _language.differentiate_into: _of_kernel,
    _language.with_rule: _with_rule,
}
