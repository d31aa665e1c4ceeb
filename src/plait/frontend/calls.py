"""Call something: inline a Python function, or translate one of the library's."""

import ast
import dataclasses
import functools
import inspect
import os
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait._language import Inlined, const_parameters
from plait.algorithms import derivatives
from plait.algorithms.generator import Generator
from plait.frontend import (
    aliasing,
    builtins,
    growing,
    homes,
    limits,
    merging,
    objects,
    overloads,
    records,
    signatures,
    ufuncs,
)
from plait.frontend.branching import unless_left
from plait.frontend.builtins import folds, numba, own
from plait.frontend.conversion import constant, lifted
from plait.frontend.definitions import Definition, definition_of
from plait.frontend.diagnostics import Refusal, refusal_for
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import ARGUMENT, FLAGS, RESULT, Closure, Consumer, Context, End, Frame
from plait.frontend.guards import Path, Step
from plait.frontend.source import capture
from plait.frontend.values import Builtin, Host, Instance, Method, Num, Records, Super, Suspended, Unusable, rebuilt
from plait.frontend.views import View

_Parameter = inspect.Parameter
_NEW = "<new object>"


def call(frame: Frame, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    inputs = frame.context.inputs
    match function:
        case Method():
            return call(frame, function.function, [*function.arguments, *arguments], dict(function.keywords) | keywords)
        case Builtin():
            return _translate(frame, function.name, function.translate, arguments, keywords)
        case Closure():
            names = _bound(function.definition, arguments, keywords, function.defaults)
            return _enter(frame, function, function.definition, function.frame, names)
        case Host(object=types.FunctionType() as python) if _is_standard(python):
            builtins.refuse_call(python)
        case Host(object=python, path=path) if own.translation_of(python):
            inputs.guard(path, Step.IS, python)
            return call(frame, python, arguments, keywords)
        case Host() if known := numba.translation_of(function):
            inputs.guard(function.path, Step.IS, function.object)
            return call(frame, known, arguments, keywords)
        case Host(object=np.vectorize()):
            builtins.refuse_call(function.object)
        case Host(object=types.FunctionType() as new) if "_tuple_new" in new.__globals__:
            return _named_tuple(new, arguments, keywords)
        case Host(object=types.FunctionType()):
            return _call_python(frame, function, arguments, keywords)
        case Host(object=Inlined()):
            return call(frame, inputs.attribute(function, "_function", "kernel"), arguments, keywords)
        case Host(object=type() as cls) if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return call(frame, inputs.attribute(function, "__new__", cls.__name__), [function, *arguments], keywords)
        case Host(object=type()):
            return _construct(frame, function, arguments, keywords)
        case type() if function is Generator:
            return _construct(frame, Host(Generator, Path.fixed(Generator)), arguments, keywords)
        case Host(object=object) if isinstance(
            inspect.getattr_static(type(object), "__call__", None), types.FunctionType
        ):
            return call(frame, inputs.attribute(function, "__call__", "self"), arguments, keywords)
        case Host(object=object) if hasattr(object, "__wrapped__"):
            return call(frame, inputs.attribute(function, "__wrapped__", "function"), arguments, keywords)
        case Host():
            builtins.refuse_call(function.object)
    if function is super:
        return _super(frame, arguments)
    if found := overloads.of_function(function, arguments):
        overloads.refuse(found)
    match arguments:
        case [Suspended(), *_] if fold := folds.OF_GENERATORS.get(function):
            return _call_python(frame, Host(fold, Path.fixed(fold)), arguments, keywords)
        case [Records() as given] if function is len and given.ndim:
            return records.shape_of(inputs, given)[0]
        case [Records(), *_] if function in (enumerate, zip):
            arguments = [records.iterated(inputs, each) if isinstance(each, Records) else each for each in arguments]
    name, translate = builtins.find(function)
    return _translate(frame, name, translate, arguments, keywords)


def _is_standard(function: types.FunctionType) -> bool:
    """Whether it is part of Python's own library, which would fail somewhere deep if it were inlined."""
    folder = os.path.dirname(function.__code__.co_filename)
    return folder == os.path.dirname(functools.__file__)


def _super(frame: Frame, arguments: Sequence[Any]) -> Super:
    if not arguments and frame.definition.owner and frame.definition.parameters:
        arguments = frame.lookup("__class__"), frame.lookup(frame.definition.parameters[0].arg)
    match arguments:
        case Host(object=type() as cls), Host() as instance if isinstance(instance.object, cls):
            order = type(instance.object).__mro__
        case Host(object=type() as cls), Instance() as instance if issubclass(instance.cls, cls):
            order = instance.cls.__mro__
        case Host(object=type() as cls), Host(object=type() as made) as instance if frame.definition.name == "__new__":
            order = made.__mro__
        case _:
            raise Refusal("super() works only in a method, on its `self`")
    return Super(order[order.index(cls) + 1 :], instance)


def _translate(
    frame: Frame, name: str, translate: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    signature = signatures.signature(translate)
    if "apply" in signature.parameters:  # it calls a function that it is given, as `map` does
        site = frame.here

        def apply(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
            frame.resume(site)
            return call(frame, function, arguments, keywords)

        keywords = keywords | {"apply": apply}
    if "frame" in signature.parameters:
        keywords = keywords | {"frame": frame}
    out = keywords.pop("out") if "out" in keywords and "out" not in signature.parameters else None
    if refusal := signatures.mismatch(name, translate, arguments, keywords):
        raise refusal
    result = aliasing.detached(translate(*arguments, **keywords), [*arguments, *keywords.values()])
    return result if out is None else ufuncs.deliver(result, out)


def call_algorithm(context: Context, function: types.FunctionType, *arguments: Any, **keywords: Any) -> Any:
    """Inline one of `plait.algorithms`. It takes a field as a view, and Python's constants as a kernel's."""

    def given(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return rebuilt(value, [given(item) for item in value])
        return View.of(value) if isinstance(value, FieldRef) and not value.is_array else growing.as_view(lifted(value))

    host, site = Host(function, Path.fixed(function)), emitter().site
    caller = Frame(context, definition(context, host), host, site, frozenset(), {})
    return _call_python(caller, host, given(arguments), {name: given(value) for name, value in keywords.items()})


def definition(context: Context, function: Host) -> Definition:
    code = function.object.__code__
    context.inputs.guard(function.path.attribute("__code__"), Step.IS, code)
    return definition_of(code, capture(function.object, near=context.kernel))


def _call_python(frame: Frame, function: Host, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    found, python, inputs = definition(frame.context, function), function.object, frame.context.inputs
    positional = [parameter.arg for parameter in (*found.node.args.posonlyargs, *found.node.args.args)]
    defaults: dict[str, Any] = {}
    if python.__defaults__ and len(arguments) < len(positional):
        defaults |= zip(positional[::-1], inputs.attribute(function, "__defaults__", "default")[::-1], strict=False)
    if python.__kwdefaults__:
        defaults |= inputs.items(inputs.attribute(function, "__kwdefaults__", "default"), "default")
    names = _bound(found, arguments, keywords, defaults)
    for name in const_parameters(python) & names.keys():
        if all(isinstance(leaf, Num) for leaf in merging.leaves(names[name])):
            constant(names[name], f"the Const parameter `{name}`")
    return _enter(frame, python, found, function, names)


def _enter(frame: Frame, function: Any, found: Definition, outer: Frame | Host, names: dict[str, Any]) -> Any:
    if not found.is_generator:
        return inline(frame.context, function, found, outer, names, frame)
    if isinstance(outer, Frame):
        raise Refusal("a generator cannot be defined inside a kernel", "Define it outside, and pass it what it reads.")
    members = {name: homes.named(value, name) for name, value in names.items()}
    return Suspended(function, found, outer, members, [emitter().depth])


@contextmanager
def suspended(context: Context, function: Any) -> Iterator[None]:
    """While the body of a loop over a generator runs, which may call that generator's function again."""
    calls = context.calls
    context.calls = calls[: max(place for place, active in enumerate(calls) if active is function)]
    yield
    context.calls = calls


def _construct(frame: Frame, cls: Host, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    made, initialiser, method = objects.new(cls.object), cls.object.__init__, "__init__"
    if hasattr(cls.object, "__dataclass_fields__") and initialiser.__code__.co_filename == "<string>":
        made, arguments = _with_fields(frame, cls, made, arguments, keywords)
        method, keywords = "__post_init__", {}
    if getattr(cls.object, method, object.__init__) is object.__init__ and (
        method != "__init__" or not (arguments or keywords)
    ):
        return made
    with frame.holding(_NEW, made):
        call(frame, frame.context.inputs.attribute(cls, method, method), [made, *arguments], keywords)
        return frame.names[_NEW]


def _with_fields(
    frame: Frame, cls: Host, made: Instance, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Instance, list[Any]]:
    """The work of the `__init__` that `dataclass` writes, which has no source. Also gives its `InitVar` arguments."""
    inputs, site, members = frame.context.inputs, frame.here, dict[str, Any]()
    signature = inspect.signature(types.MethodType(cls.object.__init__, made))
    given = _apply_signature(cls.object.__name__, signature, arguments, keywords)
    declared = inputs.attribute(cls, "__dataclass_fields__", cls.object.__name__)
    for field in dataclasses.fields(cls.object):
        source = Host(field, declared.path.item(field.name))
        if field.init and (value := given.pop(field.name)) is not signature.parameters[field.name].default:
            members[field.name] = value
        elif field.default_factory is not dataclasses.MISSING:
            members[field.name] = call(frame, inputs.attribute(source, "default_factory", field.name), [], {})
        elif field.default is not dataclasses.MISSING:
            members[field.name] = inputs.attribute(source, "default", field.name)
    frame.resume(site)
    named = {name: homes.named(value, name) for name, value in members.items()}
    return dataclasses.replace(made, members=named), [lifted(value) for value in given.values()]


def _bound(
    found: Definition, arguments: Sequence[Any], keywords: dict[str, Any], defaults: dict[str, Any]
) -> dict[str, Any]:
    spec = found.node.args
    groups: list[tuple[Sequence[ast.arg | None], Any]] = [
        (spec.posonlyargs, _Parameter.POSITIONAL_ONLY),
        (spec.args, _Parameter.POSITIONAL_OR_KEYWORD),
        ([spec.vararg], _Parameter.VAR_POSITIONAL),
        (spec.kwonlyargs, _Parameter.KEYWORD_ONLY),
        ([spec.kwarg], _Parameter.VAR_KEYWORD),
    ]
    parameters = [
        _Parameter(parameter.arg, kind, default=defaults.get(parameter.arg, _Parameter.empty))
        for group, kind in groups
        for parameter in group
        if parameter
    ]
    return _apply_signature(found.name, inspect.Signature(parameters), arguments, keywords)


def _apply_signature(
    name: str, signature: inspect.Signature, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise Refusal(f"{name}(): {error}", f"It takes {signatures.usage(signature)}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _named_tuple(new: types.FunctionType, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`new` is the one that `namedtuple` has made, which has no source. Its annotations may fail to evaluate."""
    cls, bare = arguments[0].object, types.FunctionType(new.__code__, {}, argdefs=new.__defaults__)
    members = _apply_signature(cls.__name__, inspect.signature(types.MethodType(bare, cls)), arguments[1:], keywords)
    return tuple.__new__(cls, [lifted(member) for member in members.values()])


def inline(
    context: Context,
    function: Any,
    found: Definition,
    outer: Frame | Host,
    names: dict[str, Any],
    parent: Frame | None,
    consumer: Consumer | None = None,
) -> Any:
    """Translate a function's body in place, and give what it returns."""
    is_plaits = isinstance(outer, Host) and (outer.path.is_plaits or outer.object.__module__ == derivatives.__name__)
    if any(function is active for active in context.calls) and not is_plaits:
        raise Refusal(f"`{found.name}` calls itself, but functions are inlined and cannot recurse", "Write a loop.")
    if len(context.calls) > 64:
        raise Refusal("calls are nested more than 64 deep", "Functions are inlined and cannot recurse: write a loop.")
    emitter().inlined[found.node] += 1
    limits.check_inlining(found.name, emitter().inlined[found.node])
    caller = emitter().site if parent else None
    if parent:
        names = {name: homes.named(value, name) for name, value in names.items()}
    instances = list(objects.among([*names.values()]))
    tokens = [instance.token for instance in instances]
    arrays = [leaf for leaf in merging.leaves([*names.values()]) if isinstance(leaf, Num) and leaf.is_array]
    shared: list[Any] = [*(array for array in arrays if array not in tokens), *instances[::-1]]
    lent = consumer.variables if consumer else {ARGUMENT.format(k): each for k, each in enumerate(shared) if parent}
    frame = Frame(context, found, outer, caller, found.locals, names | lent | FLAGS, set(names), frozenset(lent))
    frame.consumer, frame.arguments = consumer, [*names.values()]

    def fall_off_the_end() -> None:
        frame.names[RESULT] = None
        frame.leave(End.RETURN)

    context.calls.append(function)
    context.run(frame, found.body)
    frame.at(found.body[-1])
    unless_left(frame, fall_off_the_end, frozenset())
    context.calls.pop()
    if parent and frame.dead_end and not (frame.ends or frame.raised or consumer):
        raise frame.dead_end
    if frame.raised and not frame.ends and isinstance(outer, Host) and outer.path.is_plaits:
        kind, message = frame.raised
        raise refusal_for(kind)(
            message if isinstance(message, str) else "these arrays do not fit together", site=caller
        )
    result = frame.names.get(RESULT)
    if isinstance(result, Unusable):
        result = None  # the function never returns
    if caller:
        frame.resume(caller)
    if consumer:
        consumer.variables = {name: frame.names[name] for name in lent}
        return None
    for name, array in lent.items():
        if parent and frame.ends and frame.names[name] is not array:
            if isinstance(array, Instance):
                objects.hand_back(parent, array, frame.names[name])
                continue
            if result is None:
                aliasing.check_read_again(f"the argument of {found.name}()", array, parent.names)
            _hand_back(parent, found.name, array, frame.names[name])
    return result


def _hand_back(caller: Frame, function: str, old: Num, new: Any) -> None:
    """Show the caller what a function has written to one of its local arrays."""
    if not isinstance(new, Num):
        homes.move(old.place)
        raise Refusal(
            f"`{function}` writes to a part of its argument that is known only at run time",
            "Index the parameter itself there, without a second name.",
        )
    if new.data is not old.data:
        caller.publish(old, new)
