"""Find the syntax tree of a Python function in its source."""

import ast
import functools
import itertools
import types
from collections.abc import Iterator

from plait.frontend import liveness
from plait.frontend.diagnostics import Refusal
from plait.frontend.source import Source


class Definition:
    """A `def` or a lambda, with what is known of it from its text alone."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda, source: Source, owner: str = "") -> None:
        self.owner = owner
        """The name of the class that it is defined in."""
        self.node = node
        self.source = source
        if isinstance(node, ast.Lambda):
            self.name = "<lambda>"
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            self.name, self.body = node.name, node.body
        self.is_generator = liveness.yields(self.body)
        if self.is_generator:
            _Delegations().generic_visit(node)
        self.parameters = liveness.parameters(node.args)
        self.locals = frozenset(liveness.bound(self.body)) | {parameter.arg for parameter in self.parameters}
        self.liveness = liveness.Liveness(self.body)

    def mangled(self, attribute: str) -> str:
        is_private = self.owner and attribute.startswith("__") and not attribute.endswith("__")
        return f"_{self.owner.lstrip('_')}{attribute}" if is_private else attribute


class _Delegations(ast.NodeTransformer):
    """The statement `yield from items` becomes a loop that yields each."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(node.value, ast.YieldFrom):
            return node
        each = ast.Expr(ast.Yield(ast.Name("<item>", ast.Load())))
        return ast.fix_missing_locations(
            ast.copy_location(ast.For(ast.Name("<item>", ast.Store()), node.value.value, [each], []), node)
        )


@functools.lru_cache(maxsize=512)
def definition_of(code: types.CodeType, source: Source) -> Definition:
    candidates = [node for node in _functions_at(_tree(source), code.co_firstlineno) if _could_be(node, code)]
    if source.is_stale:
        message = f"{source.file} has changed since `{code.co_name}` was imported from it"
        raise Refusal(message, "Reload the module, or restart Python.")
    if not candidates:
        raise Refusal(
            f"cannot read the source of `{code.co_name}`, which was defined in {source.file}",
            "Define it in a file, in IPython or in a notebook, rather than with exec() or at the plain prompt.",
        )
    node = min(candidates, key=lambda node: (not _encloses(node, code), -node.col_offset))
    if isinstance(node, ast.AsyncFunctionDef):
        raise Refusal(
            "a kernel cannot be or call an `async` function", "Write a plain `def`.", source.site(node, node.name, None)
        )
    for loop in [inner for inner in ast.walk(node) if isinstance(inner, ast.While)]:
        _move_assignments_out_of_test(loop)
    scopes = code.co_qualname.split(".")
    classes = [name for name, inner in itertools.pairwise(scopes) if "<locals>" not in (name, inner)]
    return Definition(node, source, classes[-1] if classes else "")


@functools.lru_cache(maxsize=16)
def _tree(source: Source) -> ast.AST:
    try:
        return ast.parse("".join(source.lines))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _functions_at(root: ast.AST, line: int) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
    """The functions in the statements that cover a line. The rest of a long file is not looked at."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, ast.stmt) and not _first_line(node) <= line <= (node.end_lineno or line):
            continue
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
        nodes += ast.iter_child_nodes(node)


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _move_assignments_out_of_test(loop: ast.While) -> None:
    """`while (d := f()) > 0:` becomes `while True:` with a `break`, so that only a loop's body changes variables."""
    if liveness.bound([loop.test]) and not loop.orelse:
        leave = ast.If(
            loop.test, [ast.copy_location(ast.Pass(), loop.test)], [ast.copy_location(ast.Break(), loop.test)]
        )
        loop.body.insert(0, ast.copy_location(leave, loop.test))
        loop.test = ast.copy_location(ast.Constant(True), loop.test)


def _could_be(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, code: types.CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        name, line = "<lambda>", node.lineno
    else:
        name, line = node.name, _first_line(node)
    return name == code.co_name and line == code.co_firstlineno


def _encloses(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, code: types.CodeType) -> bool:
    """Whether all the instructions come from the node's body. This tells apart the lambdas on one line."""
    if not isinstance(node, ast.Lambda):
        return True
    first, last = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    return all(
        first <= (line, column) and (end_line, end_column) <= last
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    )
