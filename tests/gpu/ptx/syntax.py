"""Parse PTX into functions: lists of instructions and labels, with the scopes that give their names a meaning."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from tests.gpu.ptx.errors import PtxError
from tests.gpu.ptx.values import TYPES, literal

_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<brace>[{}])
      | (?P<label>[\w$]+):(?!:)
      | (?:@(?P<guard>!?[%\w$]+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
      | (?P<ignored>\.(?:version|target|address_size|file|loc|pragma)\b[^\n]*)
      | (?P<header>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{;]*[{;])
      | (?P<declaration>\.[^;]*);
      | (?P<unknown>\S[^\n]*)
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL)
_VARIABLE = re.compile(r"((?:\.\w+\s+(?:\d+\s+)?)+)([\w$]+)((?:\[\d+\])*)\s*(?:=(.*))?", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
_SPACES = {"global", "const", "shared", "local", "param"}


@dataclass(eq=False)
class Register:
    dtype: np.dtype


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    size: int
    align: int
    initial: bytes


@dataclass(eq=False)
class Label:
    table: list[str] = field(default_factory=list)
    """The labels that `.branchtargets` lists under this one."""


class Scope(dict):
    """Names. The registers of a declaration such as `%r<9>` are made when they are first used."""

    def __init__(self, parent=None):
        self.parent, self.families = parent, {}

    def __missing__(self, name):
        stem = name.rstrip("0123456789")
        dtype, count = self.families.get(stem, (None, 0))
        if stem != name and int(name[len(stem) :]) < count:
            return self.setdefault(name, Register(dtype))
        return None if self.parent is None else self.parent[name]


@dataclass(slots=True)
class Instruction:
    line: int
    guard: str | None
    opcode: str
    operands: list[str]
    scope: Scope

    def __str__(self):
        guard = f"@{self.guard} " if self.guard else ""
        return f"line {self.line}: {guard}{self.opcode} {', '.join(self.operands)}".rstrip()


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, int]
    """`maxntid` and `reqntid`, as numbers of threads."""
    body: list[Instruction | Label] = field(default_factory=list)


def items(operand):
    """The parts of `{a, b}` or `(a, b)`. Any other operand is its own only part."""
    return operand.strip("{}()").replace(",", " ").split()


def parse(text):
    """The functions that `text` defines, by name."""
    text = re.sub(r"//[^\n]*", "", text)
    functions, function, scope, line, position = {}, None, Scope(), 1, 0
    for match in _STATEMENT.finditer(text):
        kind = match.lastgroup
        line += text.count("\n", position, match.start(kind))
        position, statement = match.start(kind), match[kind]
        try:
            if kind == "operands":
                operands = [operand.strip() for operand in _OPERAND.findall(statement)]
                function.body.append(Instruction(line, match["guard"], match["opcode"], operands, scope))
            elif kind == "brace":
                scope = Scope(scope) if statement == "{" else scope.parent
            elif kind == "label":
                function.body.append(scope.setdefault(statement, Label()))
            elif kind == "header" and statement.endswith("{"):
                function, scope = _function(statement), Scope(scope)
                functions[function.name] = function
                scope.update({variable.name: variable for variable in function.parameters + function.results})
            elif statement.startswith(".branchtargets"):
                function.body.pop().table = items(statement)[1:]
            elif kind == "declaration":
                _declare(statement, scope)
            elif kind == "unknown":
                raise ValueError
        except (ValueError, KeyError, AttributeError) as error:
            raise PtxError(f"cannot parse this\n  line {line}: {match[0].strip()}") from error
    return functions


def _function(header):
    kind, results, name, parameters, rest = _HEADER.search(header).groups("")
    parameters, results = ([_variable(x) for x in text.split(",") if x.strip()] for text in (parameters, results))
    limits = re.findall(r"\.(maxntid|reqntid)\s+([\d, ]+)", rest)
    directives = {word: math.prod(map(int, items(sizes))) for word, sizes in limits}
    return Function(name, kind == "entry", parameters, results, directives)


def _declare(statement, scope):
    if not statement.startswith(".reg"):
        variable = _variable(statement)
        scope[variable.name] = variable
        return
    kind, *names = items(statement.removeprefix(".reg"))
    for name in names:
        stem, _, count = name.rstrip(">").partition("<")
        if count:
            scope.families[stem] = TYPES[kind[1:]], int(count)
        else:
            scope[name] = Register(TYPES[kind[1:]])


def _variable(text):
    attributes, name, shape, initial = _VARIABLE.fullmatch(text.strip()).groups("")
    words = attributes.partition(".ptr")[0].replace(".", " ").split()  # What follows `.ptr` is about the pointee.
    (space,), (dtype,) = _SPACES.intersection(words), [TYPES[word] for word in words if word in TYPES]
    size = dtype.itemsize * math.prod(map(int, re.findall(r"\d+", shape)))
    align = int(words[words.index("align") + 1]) if "align" in words else dtype.itemsize
    data = b"".join(literal(item, dtype).tobytes() for item in items(initial.strip()))
    return Variable(name, space, size, align, data)
