"""Makes a failing case small, by edits of its source that cannot bring in a race or an endless loop."""

import ast
import re
import time

_COUNTER = re.compile(r"n\d+ (\+= 1|= 0)")
_LAYOUT_WORDS = {"order", "steps", "swizzle", "offset", "background"}


def shrink(source, fault, check, seconds=60):
    """The smallest source found on which `check` gives the same kind of fault, and that fault."""
    deadline, position, progressed = time.monotonic() + seconds, 0, False
    source = ast.unparse(ast.parse(source))
    while time.monotonic() < deadline:
        tree = ast.parse(source)
        edits = list(_edits(tree))
        if position >= len(edits):
            if not progressed:
                break
            position, progressed = 0, False
            continue
        edits[position]()
        smaller = ast.unparse(tree)
        found = check(smaller) if len(smaller) < len(source) else None
        if found and found.kind == fault.kind:
            source, fault, progressed = smaller, found, True
        else:
            position += 1
    return source, fault


def _edits(tree):
    """Functions that each change the tree in one place, those that remove the most coming first."""
    calls, *functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for helper in functions[:-1]:
        yield lambda helper=helper: tree.body.remove(helper)
    for function in reversed(functions):
        yield from _statement_edits(function.body)
    for function in reversed(functions):
        yield from _expression_edits(function)
    for call in (node for node in ast.walk(calls) if isinstance(node, ast.Call)):
        for keyword in call.keywords:
            if keyword.arg in _LAYOUT_WORDS:
                yield lambda call=call, keyword=keyword: call.keywords.remove(keyword)
    if len(calls.body[-1].value.elts) > 1:
        yield calls.body[-1].value.elts.pop


def _statement_edits(body):
    def splice(n, statements):
        return lambda: body.__setitem__(slice(n, n + 1), statements or [ast.Pass()] * (len(body) == 1))

    for n, statement in reversed(list(enumerate(body))):
        if not _COUNTER.fullmatch(ast.unparse(statement)):
            yield splice(n, [])
        if isinstance(statement, ast.If | ast.For | ast.While):
            yield splice(n, statement.body)
            yield from _statement_edits(statement.body)
            yield from _statement_edits(statement.orelse)


def _expression_edits(node):
    """Replace an expression by one of its operands or by 1."""
    for name, child in ast.iter_fields(node):
        if name in ("func", "slice", "target", "targets", "iter") or (isinstance(node, ast.While) and name == "test"):
            continue
        for n, item in enumerate(child if isinstance(child, list) else [child]):
            if isinstance(item, ast.expr) and not isinstance(item, ast.Name | ast.Constant | ast.Attribute):
                for other in [ast.Constant(1), *_operands(item)]:
                    yield _replacement(node, name, n, other)
            if isinstance(item, ast.AST):
                yield from _expression_edits(item)


def _operands(node):
    if isinstance(node, ast.Call):
        return [node.func.value] if getattr(node.func, "attr", None) == "astype" else node.args
    return [] if isinstance(node, ast.Subscript) else [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]


def _replacement(node, name, n, other):
    if isinstance(getattr(node, name), list):
        return lambda: getattr(node, name).__setitem__(n, other)
    return lambda: setattr(node, name, other)
