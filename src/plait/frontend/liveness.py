"""Which variables a stretch of source assigns, and which are still needed after each statement.

Only live variables are merged after a branch or carried round a loop, so a name can be reused with another type.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]
Loop: TypeAlias = ast.For | ast.While

LIST_MUTATORS = ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_MIXING = (ast.Mult, ast.LShift, ast.BitXor)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_ACTING = (ast.stmt, ast.Call, ast.Lambda)
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope that can bind or change a name, in source order. A comprehension's targets cannot."""
    return chain.from_iterable(map(_listed, nodes))


@lru_cache(maxsize=1024)
def _listed(root: ast.AST) -> list[ast.AST]:
    """Kept, because each pass over an outer loop asks again about all the loops inside."""
    found, pending = [], [root]
    while pending:
        node = pending.pop()
        if isinstance(node, _ACTING) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            found.append(node)
        if isinstance(node, ast.comprehension):
            pending += [*node.ifs, node.iter]
        elif not isinstance(node, _SCOPES):
            pending += _children(node)[::-1]
    return found


def _children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, but several times quicker for the leaves, which most nodes are."""
    return [] if isinstance(node, _LEAVES) else list(ast.iter_child_nodes(node))


def bound(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that the nodes give a new value."""
    names = []
    for node in _walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.append(node.name)
    return list(dict.fromkeys(names))


def changed(nodes: Sequence[ast.AST]) -> list[str]:
    """The names that the nodes bind, or whose elements they assign."""
    return list(dict.fromkeys([*bound(nodes), *written(nodes)]))


def written(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """The names whose objects the nodes may change in place."""
    for node in _walk(nodes):
        match node:
            case ast.Subscript(ctx=ast.Store(), value=owner) | ast.AugAssign(target=ast.Name() as owner):
                pass
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in LIST_MUTATORS:
                pass
            case _:
                continue
        if isinstance(root := subscripted(owner)[0], ast.Name):
            yield root.id


def yields(nodes: Sequence[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield | ast.YieldFrom) for node in _walk(nodes)
    )


def resized(nodes: Sequence[ast.AST]) -> set[str]:
    """The names whose length the nodes may change, if those are lists."""
    calls = (node.func for node in _walk(nodes) if isinstance(node, ast.Call))
    methods = (each for each in calls if isinstance(each, ast.Attribute) and each.attr in LIST_MUTATORS)
    return {*counted(nodes), *(method.value.id for method in methods if isinstance(method.value, ast.Name))}


def iterated(loop: ast.For) -> list[str]:
    """The names that a loop goes through item by item while its body may change them in place."""
    return [name for name in sources(loop) if name in written(loop.body)]


def sources(loop: ast.For) -> list[str]:
    """The names that a loop goes through item by item."""
    names, pending = [], [loop.iter]
    while pending:
        match pending.pop():
            case ast.Name(id=name):
                names.append(name)
            case ast.Call(func=ast.Name(id="enumerate" | "zip" | "reversed"), args=arguments):
                pending += arguments
            case ast.Subscript(value=owner, slice=key) if not _read(key):
                pending.append(owner)
    return names


def rebound(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that the nodes give another object, which `+=` does not do to a list or an array."""
    updated = {node.target for node in _walk(nodes) if isinstance(node, ast.AugAssign)}
    return set(bound(node for node in _walk(nodes) if isinstance(node, ast.Name) and node not in updated))


def recurrences(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, list[ast.operator]]]:
    """The names that the nodes compute from their own value, each with the operators that do it."""
    for node in _walk(nodes):
        match node:
            case ast.AugAssign(target=ast.Name(id=name), value=value, op=op):
                yield name, [op, *_operators_on(name, value)]
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in _read(value):
                yield name, _operators_on(name, value)


def _operators_on(name: str, value: ast.expr) -> list[ast.operator]:
    return [
        node.op
        for node in ast.walk(value)
        if isinstance(node, ast.BinOp) and any(getattr(side, "id", None) == name for side in (node.left, node.right))
    ]


def counted(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """The names that the nodes update with `+=` or `-=`."""
    for node in _walk(nodes):
        match node:
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Add() | ast.Sub()):
                yield name


def subscripted(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """`x[p][k]` as `x` and its subscripts `[p, k]`."""
    keys: list[ast.expr] = []
    while isinstance(node, ast.Subscript):
        keys.insert(0, node.slice)
        node = node.value
    return node, keys


@lru_cache(maxsize=1024)
def has_call(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Call) for part in ast.walk(node))


@lru_cache(maxsize=1024)
def spelled(node: ast.expr) -> tuple[str, tuple[str, ...]]:
    """An expression's text, and the names in it."""
    return ast.unparse(node), tuple(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


@lru_cache(maxsize=1024)
def indexed_by_target(loop: ast.For) -> frozenset[str]:
    """The text of whatever the body subscripts with one of the loop's variables, perhaps plus a shift."""
    variables = set(bound([loop.target])).difference(bound(loop.body))

    def is_variable(index: ast.expr) -> bool:
        if isinstance(index, ast.BinOp) and isinstance(index.op, ast.Add | ast.Sub):
            return is_variable(index.left)
        return (
            any(map(is_variable, index.elts)) if isinstance(index, ast.Tuple) else getattr(index, "id", "") in variables
        )

    subscripts = (node for statement in loop.body for node in ast.walk(statement) if isinstance(node, ast.Subscript))
    return frozenset(ast.unparse(node.value) for node in subscripts if is_variable(node.slice))


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    listed = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [parameter for parameter in listed if parameter]


def always_leaves(block: Sequence[ast.stmt]) -> bool:
    """Whether the end of the block is never reached."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return | ast.Raise)


def _read(root: ast.AST) -> set[str]:
    names: set[str] = set()
    pending = [root]
    while pending:
        node = pending.pop()
        children = _children(node)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.Lambda):
            own = {parameter.arg for parameter in parameters(node.args)} | set(bound(children))
            names |= set().union(*map(_read, children)) - own | _read(node.args)
        elif isinstance(node, _COMPREHENSIONS):
            own = set(bound(generator.target for generator in node.generators))
            names |= set().union(*map(_read, children)) - own | _read(node.generators[0].iter)
        else:
            pending += children
    return names


class _Exits(NamedTuple):
    on_continue: Names = frozenset()
    on_break: Names = frozenset()


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.between: dict[Loop, Names] = {}
        """Live from one iteration of a loop to the next, or to its end."""
        self.entering: dict[Loop, Names] = {}
        """Live where the body of a loop starts."""
        # A nested function reads its free variables when it is called, so naming it counts as reading them.
        self._captured: dict[str, set[str]] = {}
        for node in _walk(body):
            if isinstance(node, ast.FunctionDef):
                self._captured.setdefault(node.name, set()).update(_read(node))
            elif isinstance(node, ast.Assign) and any(isinstance(part, ast.Lambda) for part in _walk([node.value])):
                for name in bound(node.targets):
                    self._captured.setdefault(name, set()).update(_read(node.value))
        mixed = {name for name, used in recurrences(body) if any(isinstance(op, _MIXING) for op in used)}
        self.hashes = mixed.intersection(counted(body)) if mixed else mixed
        """The names that are added to, but are no totals, since they are also multiplied, shifted or xored."""
        self._reads: dict[ast.AST, Names] = {}
        self._block(body, frozenset(), _Exits())

    def mentioned(self, loop: Loop) -> Names:
        """The names that a loop reads or changes."""
        return self._read(loop).union(changed([loop]))

    def _read(self, node: ast.AST) -> Names:
        if node not in self._reads:
            names = _read(node)
            while more := set().union(*(self._captured.get(name, ()) for name in names)) - names:
                names |= more
            self._reads[node] = frozenset(names)
        return self._reads[node]

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(block):
            self.after[statement] = live
            live = self._before(statement, live, exits)
        return live

    def _before(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.Return() | ast.Raise():
                return self._read(node)
            case ast.If():
                return (
                    self._read(node.test) | self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
                )
            case ast.For():
                finished = self._block(node.orelse, live, exits).union(iterated(node))
                return self._read(node.iter) | self._loop(node, finished, live)
            case ast.While():
                endless = isinstance(node.test, ast.Constant) and node.test.value
                finished = self._block(node.orelse, live, exits)
                return self._loop(node, frozenset() if endless else self._read(node.test) | finished, live)
            case ast.Assign():
                return live.difference(bound(node.targets)) | self._read(node)
            case ast.AnnAssign(value=ast.expr()):
                return live.difference(bound([node.target])) | self._read(node)
            case ast.FunctionDef():
                return live - {node.name} | self._read(node)
            case ast.AugAssign():
                return live.union(bound([node.target])) | self._read(node)
        return live | self._read(node)

    def _loop(self, node: Loop, finished: Names, after: Names) -> Names:
        targets = bound([node.target]) if isinstance(node, ast.For) else []
        between = self.between.get(node, frozenset()) | finished
        while not (entry := self._block(node.body, between, _Exits(between, after)).difference(targets)) <= between:
            between |= entry
        self.between[node], self.entering[node] = between, entry
        return between
