"""Evaluate an expression: walk its syntax, and leave each operation to the module that knows its types."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from plait.frontend import (
    aliasing,
    calls,
    growing,
    lists,
    liveness,
    objects,
    operators,
    overloads,
    printing,
    reductions,
    walks,
)
from plait.frontend.attributes import attribute
from plait.frontend.branching import branch, choose
from plait.frontend.conversion import as_index, constant, describe, lifted, truth
from plait.frontend.decisions import resolved
from plait.frontend.definitions import Definition
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Closure, Frame
from plait.frontend.merging import IRRELEVANT
from plait.frontend.places import Place
from plait.frontend.ranges import sequence_of, walk_of
from plait.frontend.subscripts import subscript
from plait.frontend.unpacking import unpack, values_of
from plait.frontend.unsupported import refuse
from plait.frontend.values import (
    FALSE,
    NOTHING,
    TRUE,
    Builtin,
    Growing,
    Host,
    Instance,
    Method,
    Num,
    OneShot,
    OrNone,
    Range,
    Share,
    Unusable,
    constant_of,
    literal,
)
from plait.frontend.views import View

Evaluate = Callable[[Frame, ast.expr], Any]

_FOLDS = (sum, math.prod, min, max, any, all)


def evaluate(frame: Frame, node: ast.expr) -> Any:
    return _not_none(frame, node, _as_passed(frame, node))


def passed(frame: Frame, node: ast.expr) -> Any:
    """For a value that is only handed on, and so may be None on some paths."""
    return tuple(_spread(frame, node.elts, by=passed)) if isinstance(node, ast.Tuple) else _as_passed(frame, node)


def _not_none(frame: Frame, node: ast.expr, value: Any) -> Any:
    if not isinstance(value, OrNone):
        return value
    frame.at(node)
    message = f"`{ast.unparse(node)}` is None here"
    emitter().check(value.exists.data, lambda: TypeError(message))
    return value.value


def _as_passed(frame: Frame, node: ast.expr) -> Any:
    value = _evaluate(frame, node)
    if isinstance(value, Place):
        value = value.value()
    if isinstance(node, ast.Subscript) and (isinstance(value, View) or _is_part(value)):
        return aliasing.spelled(value, frame.spelling(node))
    return value


def _is_part(value: Any) -> bool:
    """Whether this is a view of a local array. Neither a field's cell nor an item of a tuple is."""
    return isinstance(value, Num) and bool(value.memory and value.memory.is_part)


def condition(frame: Frame, node: ast.expr) -> Num:
    """The truth of an expression. Here `and` and `or` need not give operands of one type."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(frame, node, node.values, as_truth=True)  # type: ignore[no-any-return]
    value = _as_passed(frame, node)
    frame.at(node)
    return _truth(frame, value)


def _truth(frame: Frame, value: Any) -> Num:
    if isinstance(value, OrNone):
        return choose(value.exists, partial(_truth, frame, value.value), lambda: FALSE)  # type: ignore[no-any-return]
    return truth(overloaded(frame, (value, "__bool__", ())) if overloads.defines(value, "bool") else value)


def overloaded(frame: Frame, found: overloads.Found) -> Any:
    owner, method, arguments = found
    site = frame.here
    result = calls.call(frame, attribute(frame, owner, method), arguments, {})
    frame.resume(site)
    return result


def _evaluate(frame: Frame, node: ast.expr) -> Any:
    match node:
        case ast.Name():
            frame.at(node)
            return _named(frame, frame.lookup(node.id), node)
        case ast.Constant(value=bool() | int() | float() as number):
            frame.at(node)
            return constant_of(number)
        case ast.Constant() if not isinstance(node.value, bytes):
            return lifted(node.value)
        case ast.BinOp():
            return _chain(frame, node)
        case ast.Subscript():
            owner, key = _not_none(frame, node.value, _evaluate(frame, node.value)), evaluate(frame, node.slice)
            frame.at(node)
            if found := overloads.find("getitem", [owner, key]):
                return overloaded(frame, found)
            return _named(frame, subscript(frame.context.inputs, owner, key), node)
        case ast.Attribute():
            owner = evaluate(frame, node.value)
            frame.at(node)
            found = attribute(frame, owner, node.attr)
            if isinstance(found, Method) and isinstance(owner, Instance):
                raise Refusal(f"the method `{node.attr}` of an object that a kernel has made can only be called")
            return _named(frame, found, node)
        case ast.Call():
            return _call(frame, node)
        case ast.Tuple():
            return tuple(_spread(frame, node.elts))
        case ast.List():
            return _spread(frame, node.elts)
        case ast.Slice():
            return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))
        case ast.UnaryOp(op=ast.Not()):
            return operators.negated(condition(frame, node.operand))
        case ast.UnaryOp():
            operand = evaluate(frame, node.operand)
            frame.at(node)
            found = overloads.find(overloads.NAMES[type(node.op)], [operand])
            return (
                overloaded(frame, found) if found else aliasing.detached(operators.unary(node.op, operand), [operand])
            )
        case ast.Compare(ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(value=None)]):
            value = _as_passed(frame, node.left)
            exists = truth(value.exists) if isinstance(value, OrNone) else literal(value is not None)
            return operators.negated(exists) if isinstance(op, ast.Is) else exists
        case ast.Compare():
            return _comparison(frame, node, evaluate(frame, node.left), 0)
        case ast.BoolOp():
            return _short_circuit(frame, node, node.values, as_truth=False)
        case ast.IfExp():
            test = condition(frame, node.test)
            frame.at(node)
            test = resolved(frame.context.inputs, test)
            if _may_change_objects(frame, node):
                return _by_branch(frame, test, lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))
            return choose(test, lambda: _guarded(frame, node.body, test), lambda: _guarded(frame, node.orelse, test))
        case ast.ListComp() | ast.GeneratorExp():
            return _comprehension(frame, node)
        case ast.Lambda():
            return closure(frame, node)
        case ast.NamedExpr():
            return _named_expression(frame, node)
        case ast.JoinedStr():
            return printing.text(lambda *parts: "".join(parts), *(evaluate(frame, part) for part in node.values))
        case ast.FormattedValue(conversion=conversion):
            value, spec = evaluate(frame, node.value), evaluate(frame, node.format_spec) if node.format_spec else ""
            frame.at(node.value)
            return printing.text(lambda value, spec: printing.formatted(value, conversion, spec), value, spec)
    refuse(frame, node)


def _named(frame: Frame, value: Any, node: ast.expr) -> Any:
    """Messages call a field what the kernel calls it, also inside the functions that it is passed to."""
    if isinstance(value, FieldRef) and not (frame.caller and isinstance(node, ast.Name) and value.name != "array"):
        return value.named(node.id if isinstance(node, ast.Name) else ast.unparse(node))
    return value


def _chain(frame: Frame, node: ast.BinOp) -> Any:
    """A sum of a thousand terms leans left, so walk down that side without recursion."""
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    value = evaluate(frame, spine[-1].left)
    for link in reversed(spine):
        value, right = _after(frame, value, link.right)
        frame.at(link)
        found = overloads.find(overloads.NAMES[type(link.op)], [value, right])
        if found:
            value = overloaded(frame, found)
        elif isinstance(link.op, ast.Mult) and (long := lists.repeated(frame, value, right)):
            value = long
        else:
            value = aliasing.detached(operators.binary(operators.BINARY[type(link.op)], value, right), [value, right])
    return value


def _spread(frame: Frame, nodes: Sequence[ast.expr], earlier: Sequence[Any] = (), by: Evaluate = evaluate) -> list[Any]:
    items = list(earlier)
    for node in nodes:
        items, value = (
            _after(frame, items, node.value) if isinstance(node, ast.Starred) else _after(frame, items, node, by)
        )
        items += values_of(value) if isinstance(node, ast.Starred) else [value]
    return items


def _after(frame: Frame, earlier: Any, node: ast.expr, by: Evaluate = evaluate) -> tuple[Any, Any]:
    """Earlier operands and the next one, whose calls may write to them, as in `use(stack, pop(stack))`."""
    if not liveness.has_call(node):
        return earlier, by(frame, node)
    name = f"<operand {id(node)}>"
    frame.names[name] = earlier
    try:
        value = by(frame, node)
    finally:
        earlier = frame.names.pop(name)
    if isinstance(earlier, Unusable):
        raise Refusal("this writes to a vector that may be an earlier operand", "Call it in a statement of its own.")
    return earlier, value


def _call(frame: Frame, node: ast.Call) -> Any:
    if isinstance(node.func, ast.Attribute):
        owner, method = evaluate(frame, node.func.value), node.func.attr
        frame.at(node.func)
        name = getattr(node.func.value, "id", "")
        if isinstance(owner, list | Growing) and method in liveness.LIST_MUTATORS and name in frame.locals:
            function: Any = Builtin(method, partial(lists.change, frame, name, method))
        else:
            function = _named(frame, attribute(frame, owner, method), node.func)
    else:
        function = evaluate(frame, node.func)
    function = function.value() if isinstance(function, Place) else function
    is_bound = isinstance(function, Method) and any(objects.among(function.arguments))
    function, arguments = (function.function, [*function.arguments]) if is_bound else (function, [])
    is_python = isinstance(function, Closure) or isinstance(getattr(function, "object", None), FunctionType)
    by = passed if is_python else evaluate
    match node.args:
        case [ast.GeneratorExp() as generator] if any(function is fold for fold in _FOLDS):
            arguments = [_comprehension(frame, generator, is_folded=True, is_eager=function not in (any, all))]
        case _:
            arguments = _spread(frame, node.args, arguments, by)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        (arguments, earlier), value = _after(frame, (arguments, [*keywords.values()]), keyword.value, by)
        keywords = dict(zip(keywords, earlier, strict=True))
        if keyword.arg:
            value = {keyword.arg: value}
        elif isinstance(value, Host) and isinstance(value.object, dict):
            value = frame.context.inputs.items(value, ast.unparse(keyword.value))
        elif not isinstance(value, dict):
            raise Refusal(f"`**` takes a dictionary, not {describe(value)}")
        if repeated := value.keys() & keywords.keys():
            raise Refusal(f"the argument `{repeated.pop()}` is given twice")
        keywords |= value
    frame.at(node)
    found = overloads.find("call", [function, *arguments]) or overloads.of_function(function, arguments)
    writes = dict(emitter().copied)
    result = overloaded(frame, found) if found and not keywords else calls.call(frame, function, arguments, keywords)
    for field, count in writes.items():
        if emitter().copied[field] != count:
            aliasing.retire_copies(frame.names, field)
    return result


def _may_change_objects(frame: Frame, node: ast.expr) -> bool:
    return liveness.has_call(node) and not set(objects.holders(frame.names)).isdisjoint(liveness.spelled(node)[1])


def _by_branch(frame: Frame, test: Num, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`choose`, for operands that may change variables."""
    hidden = "<choice>"

    def keep(action: Callable[[], Any]) -> None:
        value = action()
        frame.names[hidden] = value

    branch(frame, test, lambda: keep(then), lambda: keep(otherwise), frozenset([*frame.names, hidden]))
    if isinstance(value := frame.names.pop(hidden), Unusable):
        raise Refusal(value.message.replace("`{}`", "this"), value.hint)
    return value


def _guarded(frame: Frame, node: ast.expr, test: Num, *, as_truth: bool = False) -> Any:
    """An operand that is evaluated only if a test allows."""
    before = frame.names
    frame.names = before if test.is_constant else dict(before)
    try:
        value = condition(frame, node) if as_truth else _as_passed(frame, node)
    finally:
        after, frame.names = frame.names, before
    if any(new is not before.get(name, frame) for name, new in after.items()):
        frame.at(node)
        what = "`:=`" if liveness.bound([node]) else "a call that writes a vector or a list"
        raise Refusal(f"{what} cannot stand in an operand that is evaluated only sometimes", "Write an `if` statement.")
    return value


def _comparison(frame: Frame, node: ast.Compare, left: Any, link: int) -> Any:
    operand = node.comparators[link]
    if isinstance(operand, ast.Set) and isinstance(node.ops[link], ast.In | ast.NotIn):
        operand = ast.copy_location(ast.Tuple(operand.elts, ast.Load()), operand)
    right = evaluate(frame, operand)
    frame.at(node)
    name = overloads.NAMES.get(type(node.ops[link]))
    found = name and overloads.find(name, [left, right])
    holds = overloaded(frame, found) if found else operators.compare(frame.context.inputs, node.ops[link], left, right)
    if link + 1 == len(node.ops):
        return holds
    return choose(truth(holds), lambda: _comparison(frame, node, right, link + 1), lambda: FALSE)


def _short_circuit(frame: Frame, node: ast.BoolOp, operands: Sequence[ast.expr], *, as_truth: bool) -> Any:
    is_and, has_effects = isinstance(node.op, ast.And), _may_change_objects(frame, node)
    value = condition(frame, operands[0]) if as_truth else _as_passed(frame, operands[0])
    for operand in operands[1:]:
        frame.at(node)
        test = _truth(frame, value)
        value = value.value if isinstance(value, OrNone) and not is_and else value
        if isinstance(value, Num) and value.element.is_bool and not value.shape and not value.is_constant:
            value = Num.of(np.bool_(not is_and), value.element, NOTHING)

        def following(operand: ast.expr = operand, test: Num = test) -> Any:
            if has_effects:
                return condition(frame, operand) if as_truth else evaluate(frame, operand)
            return _guarded(frame, operand, test, as_truth=as_truth)

        def decided(value: Any = value) -> Any:
            return value

        sides = (following, decided) if is_and else (decided, following)
        value = _by_branch(frame, test, *sides) if has_effects else choose(test, *sides)
    return value


def _comprehension(
    frame: Frame, node: ast.ListComp | ast.GeneratorExp, *, is_folded: bool = False, is_eager: bool = False
) -> Any:
    """One with a single `for` is a run-time loop where it is long, or where data decide its items. Others unroll."""
    own = frozenset(liveness.bound(generator.target for generator in node.generators))
    inner = Frame(frame.context, frame.definition, frame, frame.caller, own, {})

    def unroll(generators: Sequence[ast.comprehension], source: Any) -> Iterator[Any]:
        generator, *rest = generators
        frame.at(generator.iter)
        items = sequence_of(source)
        hidden = f"<items {id(generator)}>"
        with emitter().unrolling(len(items)), inner.holding(hidden, items if inner.shares else None):
            for position in range(len(items)):
                if isinstance(held := inner.names[hidden], Unusable):
                    raise Refusal("this may change the objects that it goes through", "Write a `for` statement.")
                _bind(inner, generator.target, (held or items)[position])
                if all(constant(condition(inner, test), "the `if` of a comprehension") for test in generator.ifs):
                    yield from unroll(rest, evaluate(inner, rest[0].iter)) if rest else [evaluate(inner, node.elt)]

    first, *others = node.generators
    source = evaluate(frame, first.iter)
    kind = list if isinstance(node, ast.ListComp) else OneShot
    if (is_eager or kind is list) and _may_change_objects(frame, node):
        shared = {name: frame.names[name] for name in objects.holders(frame.names) if name not in own}
        inner.names, inner.shares, inner.locals = dict(shared), frozenset(shared), own.union(shared)
        results = kind(unroll(node.generators, source))
        frame.names.update({name: inner.names[name] for name in shared})
        return results
    if others or not (is_folded or kind is list) or not (walks.is_walked(source) or isinstance(source, Range)):
        return kind(unroll(node.generators, source))
    walk, tests = walk_of(source), ast.copy_location(ast.BoolOp(ast.And(), first.ifs), first.iter)

    def item(position: Num) -> tuple[Num, Any]:
        frame.at(first.iter)
        _bind(inner, first.target, walk.item(position))
        is_kept = _short_circuit(inner, tests, first.ifs, as_truth=True) if first.ifs else TRUE
        return is_kept, choose(is_kept, lambda: evaluate(inner, node.elt), lambda: IRRELEVANT)

    is_long = lists.is_long(frame, walk.length)
    if is_folded and not first.ifs and (walks.is_long(source) or is_long):
        return walks.Walk(walk.length, lambda position: item(position)[1])
    is_loop = is_long or (first.ifs and _is_chosen_by_data(walk, item))
    if is_loop and (items := growing.collected(walk.length, item, node)):
        return items
    return kind(unroll(node.generators, source if isinstance(source, Range) else walk))


def _is_chosen_by_data(walk: walks.Walk, item: Callable[[Num], tuple[Num, Any]]) -> bool:
    """As far as the first item shows."""
    if walk.length.is_constant and not walk.length.data:
        return False
    with emitter().inside(emitter().region()):
        return item(as_index(0))[0].depends is None


def _bind(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        unpack(frame, target, value, _bind)
    elif isinstance(target, ast.Name) and target.id in frame.locals:
        if isinstance(share := frame.names.get(target.id), Share):
            reductions.refuse_assignment(share)
        frame.names[target.id] = value
        frame.borrowed.discard(target.id)
    else:
        frame.at(target)
        raise Refusal("a comprehension can assign only its own loop variables", "Write a `for` statement.")


def _named_expression(frame: Frame, node: ast.NamedExpr) -> Any:
    value = evaluate(frame, node.value)
    frame.at(node)
    _bind(frame, node.target, value)
    return value


def closure(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Closure:
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    given = [
        *zip(positional[len(positional) - len(arguments.defaults) :], arguments.defaults, strict=True),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: evaluate(frame, default) for parameter, default in given if default}
    return Closure(Definition(node, frame.definition.source, frame.definition.owner), frame, defaults)
