"""Run a block of statements. What follows an early exit is nested under the branch that did not take it."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from plait.frontend import aliasing, generators, homes, liveness, loops, printing, records, reductions, walks
from plait.frontend.arithmetic import Operator
from plait.frontend.assignment import assign, change
from plait.frontend.branching import branch, choose, unless_left
from plait.frontend.builtins import EXTREMES
from plait.frontend.conversion import describe
from plait.frontend.decisions import resolved
from plait.frontend.diagnostics import DeadEnd, Refusal, traced
from plait.frontend.emitter import emitter
from plait.frontend.expressions import closure, condition, evaluate, passed
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import NORMALLY, RESULT, End, Frame
from plait.frontend.operators import BINARY
from plait.frontend.parallel import InOrder, parallel_loop
from plait.frontend.ranges import items_of
from plait.frontend.unsupported import refuse
from plait.frontend.values import FALSE, Grid, Growing, Host, Num, Range, Records, Share, Suspended
from plait.ir.faults import users_site
from plait.ops import kind


def run(frame: Frame, block: Sequence[ast.stmt]) -> None:
    for position, node in enumerate(block):
        if frame.ends != NORMALLY:
            after = frame.definition.liveness.after[block[-1]]
            unless_left(frame, lambda: run(frame, block[position:]), after)  # noqa: B023
            return
        try:
            if not isinstance(node, ast.If):
                _execute(frame, node)
            elif _conditional(frame, node, block[position + 1 :]):
                return
        except DeadEnd as end:
            emitter().fail(end)
            frame.ends, frame.dead_end = frozenset(), end


def _conditional(frame: Frame, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
    """Says whether the rest of the block has been run too, as part of the only side that reaches it."""
    if _keeps_extreme(frame, node):
        return False
    test = condition(frame, node.test)
    frame.at(node.test)
    test = resolved(frame.context.inputs, test)
    leaving = [liveness.always_leaves(side) for side in (node.body, node.orelse)]
    if test.is_constant or not any(leaving):
        rest = ()
    then, otherwise = (
        side if leaves else [*side, *rest] for side, leaves in zip((node.body, node.orelse), leaving, strict=True)
    )
    after = frame.definition.liveness.after[rest[-1] if rest else node]
    branch(frame, test, lambda: run(frame, then), lambda: run(frame, otherwise), after)
    return bool(rest)


def _execute(frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Assign(targets=[target]) if _reduces(frame, target, node.value):
            pass
        case ast.Assign():
            is_to_names = all(_are_names(target, node.value) for target in node.targets)
            value = (passed if is_to_names else evaluate)(frame, node.value)
            if any(isinstance(target, ast.Name | ast.Tuple | ast.List) for target in node.targets):
                frame.at(node.value)
                value = homes.named(value)
            if isinstance(node.value, ast.Name) and isinstance(value, Num) and isinstance(node.targets[0], ast.Name):
                value = aliasing.spelled(value, frame.spelling(node.value))
            for target in node.targets:
                frame.at(node.value)
                assign(frame, target, value)
                if isinstance(target, ast.Subscript):
                    _check_kept(frame, node, target)
        case ast.AnnAssign(value=ast.expr() as source):
            value = evaluate(frame, source)
            frame.at(source)
            assign(frame, node.target, homes.named(value))
        case ast.AugAssign():
            frame.at(node)
            change(frame, node.target, BINARY[type(node.op)], partial(evaluate, frame, node.value))
            _check_kept(frame, node, node.target)
        case ast.Expr(value=ast.Yield(value=item)) if frame.consumer:
            frame.consumer.resume(frame, node, item and evaluate(frame, item))
        case ast.Expr():
            evaluate(frame, node.value)
        case ast.For() | ast.While():
            with _timed(frame, node):
                _for(frame, node) if isinstance(node, ast.For) else loops.while_loop(frame, node)
        case ast.Return():
            _check_exit(frame, node, End.RETURN)
            frame.names[RESULT] = node.value and passed(frame, node.value)
            frame.leave(End.RETURN)
        case ast.Break():
            _check_exit(frame, node, End.BREAK)
            frame.leave(End.BREAK)
        case ast.Continue():
            frame.leave(End.CONTINUE)
        case ast.Assert():
            _assert(frame, node)
        case ast.Raise(exc=ast.expr() as exception, cause=None):
            _raise(frame, exception)
        case ast.FunctionDef(decorator_list=[]):
            frame.names[node.name] = closure(frame, node)
        case ast.Pass() | ast.AnnAssign():
            pass
        case _:
            refuse(frame, node)


def _are_names(target: ast.expr, value: ast.expr) -> bool:
    """Whether an assignment gives a name to the whole of each value."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return all(isinstance(each, ast.Name) for each in target.elts)
    return isinstance(target, ast.Name)


@contextmanager
def _timed(frame: Frame, loop: ast.stmt) -> Iterator[None]:
    """Read the clock around one of the user's outermost loops, if there is a clock."""
    clock, site = emitter().clock, frame.at(loop)
    if clock is None or emitter().is_in_loop or users_site(site) is not site:
        yield
        return
    emitter().clock = None
    emitter().emit("print", render=partial(clock, site.line, False))
    yield
    emitter().emit("print", render=partial(clock, site.line, True))
    emitter().clock = clock


def _check_kept(frame: Frame, node: ast.stmt, target: ast.expr) -> None:
    """Refuse a change to the copy of a cell that nothing reads."""
    root, live = liveness.subscripted(target)[0], frame.definition.liveness.after[node] | frame.lent
    if isinstance(root, ast.Name) and root.id not in live:
        readable = {name: value for name, value in frame.names.items() if name in live}
        aliasing.check_read_again(f"`{root.id}`", frame.names.get(root.id), readable)


def _for(frame: Frame, node: ast.For) -> None:
    source = evaluate(frame, node.iter)
    frame.at(node.iter)
    source = records.iterated(frame.context.inputs, source) if isinstance(source, Records) else source
    if isinstance(source, Growing) and any(name in liveness.written(node.body) for name in liveness.sources(node)):
        raise Refusal("this loop changes the list that it goes through", "Loop over range(len(...)), or with `while`.")
    if isinstance(source, FieldRef) and source.is_array and source.ndim:
        _over_array(frame, node, source)
    elif isinstance(source, Grid) and InOrder(frame.here) in emitter().pins:
        loops.over_range(frame, node, source.axes[0])
    elif isinstance(source, FieldRef | Grid):
        parallel_loop(frame, node, source)
    elif isinstance(source, Suspended):
        generators.over_generator(frame, node, source)
    elif isinstance(source, Range):
        loops.over_range(frame, node, source)
    elif walks.is_walked(source):
        loops.over_walk(frame, node, walks.walk(source))
    else:
        loops.unrolled(frame, node, items_of(source), source if isinstance(source, Num) and source.is_array else None)


def _over_array(frame: Frame, node: ast.For, array: FieldRef) -> None:
    holds_floats = kind(array.dtype) == "f"  # the IR outlives the call, and must not keep its arrays alive

    def looks_indexed() -> bool:
        owners = liveness.indexed_by_target(node)
        return ast.unparse(node.iter) in owners or (bool(owners) and holds_floats)

    with emitter().array_loops.watching(frame.here, array.buffer, array.key, array.name, looks_indexed) as loop:
        if loop.by_value:
            loops.over_walk(frame, node, walks.walk(array), loop.counters)
        else:
            parallel_loop(frame, node, array, loop.counters)


def _check_exit(frame: Frame, node: ast.stmt, end: End) -> None:
    if frame.exits[end] is None:
        frame.at(node)
        raise Refusal(
            f"cannot {end.name.lower()} out of a parallel loop, whose iterations have no order",
            "Write `continue` to skip one iteration, reduce a flag with |=, or loop over range(...).",
        )


def _assert(frame: Frame, node: ast.Assert) -> None:
    test = condition(frame, node.test)

    def fail_unless(holds: Num) -> None:
        message = evaluate(frame, node.msg) if node.msg else "assertion failed"
        frame.at(node.test)
        printing.fail_unless(holds, message)

    if node.msg is None or isinstance(node.msg, ast.Constant):
        fail_unless(test)
    else:
        choose(test, lambda: None, lambda: fail_unless(FALSE))
    # What follows is never reached. An inlined function still needs a result, unless it says `assert False`.
    if test.is_constant and not test.data and (frame.caller is None or isinstance(node.test, ast.Constant)):
        frame.ends = frozenset()


def _raise(frame: Frame, node: ast.expr) -> None:
    is_call = isinstance(node, ast.Call) and not node.keywords
    kind = evaluate(frame, node.func if isinstance(node, ast.Call) and is_call else node)
    arguments = [evaluate(frame, argument) for argument in node.args] if isinstance(node, ast.Call) and is_call else []
    frame.at(node)
    kind = kind.object if isinstance(kind, Host) else kind
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        raise Refusal(f"cannot raise {describe(kind)}", 'Name a class of exceptions, as in `raise ValueError("text")`.')
    traced(kind, "a message")
    message = printing.text(lambda *parts: str(parts[0] if len(parts) == 1 else parts or ""), *arguments)
    printing.fail_unless(FALSE, message, kind)
    frame.ends, frame.raised = frozenset(), (kind, message)


def _reduces(frame: Frame, target: ast.expr, value: ast.expr) -> bool:
    """Translate `s = s + ...`, `m = max(m, ...)` or a tuple of such, if that is what this is and they are reduced."""
    pairs = [(target, value)]
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        pairs = list(zip(target.elts, value.elts, strict=True))
    updates = [steps for pair in pairs if _is_reduced(frame, pair[0]) and (steps := _steps(frame, *pair))]
    if len(updates) < len(pairs):
        return False
    for (variable, expression), steps in zip(pairs, updates, strict=True):
        for operator, operand in steps:
            frame.at(expression)
            change(frame, variable, operator, partial(evaluate, frame, operand))
    return True


def _is_reduced(frame: Frame, target: ast.expr) -> bool:
    root, _ = liveness.subscripted(target)
    return isinstance(root, ast.Name) and isinstance(frame.names.get(root.id), Share)


def _steps(frame: Frame, target: ast.expr, value: ast.expr) -> list[tuple[Operator, ast.expr]] | None:
    """The updates that lead from the target to the value: `+= a` and `-= b` for `a + s - b`."""
    name, steps = ast.unparse(liveness.subscripted(target)[0]), list[tuple[Operator, ast.expr]]()

    def has_target(node: ast.expr) -> bool:
        return any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))

    while isinstance(value, ast.BinOp | ast.Call):
        if isinstance(value, ast.BinOp):
            is_right = has_target(value.right) and not isinstance(value.op, ast.Sub)
            operator: Operator | None = BINARY[type(value.op)]
            value, *others = (value.right, value.left) if is_right else (value.left, value.right)
        elif value.keywords or len(value.args) < 2:
            return None
        else:
            function = evaluate(frame, value.func)
            operator = next((operator for spelling, operator in EXTREMES if spelling is function), None)
            value, *others = sorted(value.args, key=lambda argument: not has_target(argument))
        if operator is None:
            return None
        steps[:0] = ((operator, other) for other in others)
    return steps if ast.unparse(value) == ast.unparse(target) else None


def _keeps_extreme(frame: Frame, node: ast.If) -> bool:
    """Translate `if v > m: m = v` or its mirror, if that is what this is and `m` is reduced."""
    match node:
        case ast.If(
            test=ast.Compare(left=left, ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as op], comparators=[right]),
            body=[ast.Assign(targets=[target], value=value)],
            orelse=[],
        ) if _is_reduced(frame, target):
            ordered = [*map(ast.unparse, (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left))]
            for operator, pair in ((reductions.greatest, (target, value)), (reductions.least, (value, target))):
                if ordered == [*map(ast.unparse, pair)]:
                    frame.at(node.test)
                    change(frame, target, operator, partial(evaluate, frame, value))
                    return True
    return False
