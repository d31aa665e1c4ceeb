"""Give text its value, by walking its tree with the names of `vocabulary`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from inspect import signature
from typing import Any

from plait.errors import LayoutError
from plait.layout._algebra.shapes import offset_at, swizzled_offset
from plait.layout._errors import ArgumentError, TextError, UndecidedError
from plait.layout._layout import Layout, as_layout
from plait.layout._swizzle import Swizzle
from plait.layout._symbols import Expression, is_number, named
from plait.layout._text import printed
from plait.layout._text.arithmetic import calculate
from plait.layout._text.limits import MAX_OPERATIONS, excess, parts
from plait.layout._text.parser import DIVIDE, PRODUCT, statements
from plait.layout._text.pointers import Address, address_of, in_elements, placed, shifted
from plait.layout._text.tokens import Source, read
from plait.layout._text.tree import Arithmetic, Items, Keyword, Name, Node, Number, Operator, Pointer, Printed, Unknown
from plait.layout._text.vocabulary import (
    CONSTANTS,
    CONSTRUCTORS,
    ON_NUMBERS,
    OPERATIONS,
    SYNONYMS,
    Order,
    Slice,
    TileName,
    member,
    method,
    spelled,
)
from plait.layout._trace import Call, silently, tracing
from plait.layout._tuples import as_int_tuple, as_integer, described, text

_RUN_TIME_TYPE = re.compile(r"u?int(\d+_t)?|long|unsigned|short|size_t")
_OPERATORS = {"/": "shape_div", "%": "shape_mod", PRODUCT: "logical_product", DIVIDE: "logical_divide"}


def evaluate(text: str) -> Any:
    """The value of an expression such as `(6,2):(8,2) o (4,3):(3,1)`, `logical_divide(24:1, 4:2)` or `(6,2) % 3`.

    It also reads layouts as CuTe prints them, and as C++ and Python spell them. Earlier lines may define names for
    the last. The text is never run as code.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"expected text, not {described(text)}")
    return _Evaluator(read(text)).run()


def parse_layout(text: str) -> Layout:
    """The layout that `text` means; a shape alone is column-major."""
    value = evaluate(text)
    try:
        return as_layout(value, "the text's value")
    except LayoutError as cause:
        source = read(text)
        raise source.error(str(cause), source.after_space(0), len(source.cleaned)) from None


class _Bracketed(tuple[Any, ...]):
    """`(2*N)` in a shape or a stride: a tuple of one, as CuTe prints it, if the other side has one there too."""


class _Evaluator:
    """The walk over the statements of one text. It is also the parser's `Scope`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.defined: dict[str, Any] = {}
        self.free: set[str] = set()  # the names that stand for any number
        self.unknowns: dict[int, Any] = {}  # by the position of each `?`
        self.previews: dict[Node, Any] = {}
        self.is_previewing = False
        self.operations = {False: 0, True: 0}  # by `is_previewing`

    def error(self, cause: str, node: Node) -> TextError:
        return self.source.error(cause, node.start, node.end)

    @contextmanager
    def blaming(self, node: Node, kind: type[LayoutError] = LayoutError) -> Iterator[None]:
        """Turn errors of `kind` into faults of the text at `node`. What depends on a name is a refusal instead."""
        try:
            yield
        except kind as cause:
            raise cause if isinstance(cause, TextError | UndecidedError) else self.error(str(cause), node) from None
        except IndexError as cause:
            raise LayoutError(str(cause)) from None

    def run(self) -> Any:
        """The value of the last statement."""
        unnamed = node = value = None
        for names, node in statements(self.source, self):
            if unnamed:
                raise self.error("this is a second expression. Give the first a name, as in A = (4,8):(1,4)", node)
            told = len(trace.steps) if (trace := tracing()) else 0
            value, unnamed = (self.value(node), None) if names else (self.operand(node), node)
            entries = value if len(names) > 1 else (value,)
            if len(names) > 1 and (not isinstance(value, tuple) or len(value) != len(names)):
                raise self.error(f"cannot give {len(names)} names to {described(value)}", node)
            self.defined.update(zip(names, entries, strict=False))
            if trace and names and len(trace.steps) > told and self.goes_on(node):
                trace.say(f"Call that {', '.join(names)}.")
                trace.say("")
        assert node, "the text is not empty"
        if isinstance(node.form, Name) and node.form.name in self.free - self.defined.keys():
            raise self.unknown_name(node.form.name, node)
        if any(isinstance(part, Address | Order | Slice | TileName) for part, _ in parts(value)):
            raise self.error("this means nothing alone: it needs a layout, a partition or an element type", node)
        return value

    def defines(self, name: str) -> bool:
        return name in self.defined

    def is_number(self, node: Node, *, new_names: bool = True) -> bool:
        match node.form:
            case Number() | Unknown() | Arithmetic() if new_names:
                return True
            case Items(may_group=False) | Operator(":" | "o"):
                return False
        known, self.is_previewing = set(self.free), True
        try:
            with silently():
                value = self.value(node)
        except LayoutError:
            return False  # The walk that counts will raise it again.
        finally:
            self.is_previewing = False
            self.free = self.free if new_names else known
        is_new = isinstance(value, Expression) and not known.issuperset(value.names)
        return is_number(value) and (new_names or not is_new)

    def value(self, node: Node, *, in_layout: bool = False) -> Any:
        """The value of `node`. `in_layout` says that it is, or is in, a shape or a stride beside a colon."""
        if self.is_previewing and not in_layout and node in self.previews:
            return self.previews[node]
        match node.form:
            case Number(number):
                return number
            case Keyword(name):
                raise self.error(f"{name[:40]}= is allowed only among a function's arguments", node)
            case Unknown(spelling):
                return self.unknown(spelling, node)
            case Pointer(spelling):
                with self.blaming(node):
                    return address_of(spelling)
            case Items([item], may_group=True):
                value = self.value(item, in_layout=in_layout)
                if _is_literal(item):
                    value = (value,)
                elif in_layout and (is_number(value) or isinstance(value, _Bracketed)):
                    value = _Bracketed([value])
            case Items(items):
                value = tuple([self.value(item, in_layout=in_layout) for item in items])
            case Name("X", is_bare=True) if in_layout and "X" not in self.defined:
                value = named("X")
            case Name() as name:
                value = self.named(name, node)
            case Arithmetic(symbol, operands, is_cpp):
                value = self.arithmetic(symbol, list(map(self.value, operands)), node, is_cpp=is_cpp)
            case Operator(":", [shape, stride]):
                value = self.layout(shape, stride, node)
            case Operator(".", [owner, Node(Name() as name)]):
                value = self.attribute(self.operand(owner), name, node)
            case Operator(symbol, operands):
                value = self.operator(symbol, operands, node)
            case Printed(fields):
                lines = {key: self.spelling(at) if key == "type" else self.value(at) for key, at in fields.items()}
                with self.blaming(node):
                    value = printed.value_of(lines)
        if limit := excess(value):
            raise self.error(limit, node)
        if self.is_previewing and not in_layout:
            self.previews[node] = value
        return value

    def operand(self, node: Node) -> Any:
        """The value of what must be a layout or the like, so that a lone name is a slip and not a size."""
        match node.form:
            case Name(name, is_bare=True) if name not in self.defined and name not in self.free:
                if isinstance(value := self.value(node), Expression):
                    raise self.unknown_name(name, node, f" (define it on an earlier line, as in {name[:40]} = 8:1)")
                return value
        return self.value(node)

    def goes_on(self, node: Node) -> bool:
        """Whether more is computed after `node`."""
        position = self.source.after_space(node.end)
        while self.source.cleaned[position : position + 1] in ("`", "'", '"', ";", "."):
            position = self.source.after_space(position + 1)
        return position < len(self.source.cleaned)

    def spelling(self, node: Node) -> str:
        return self.source.cleaned[node.start : node.end]

    def unknown(self, spelling: str, node: Node) -> Any:
        """Each `?` is a name of its own: `?1`, `?2` and so on."""
        if spelling[1:].isdigit():
            return named(spelling)
        if node.start not in self.unknowns:
            first = 1 + max(map(int, re.findall(r"\?([0-9]{1,6})", self.source.cleaned)), default=0)
            multiple = re.search(r"div=([1-9][0-9]*)", spelling)
            self.unknowns[node.start] = named(f"?{first + len(self.unknowns)}") * (int(multiple[1]) if multiple else 1)
        return self.unknowns[node.start]

    def arithmetic(self, symbol: str, values: list[Any], node: Node, *, is_cpp: bool = False) -> Any:
        is_tiler = isinstance(right := values[-1], Layout) or (isinstance(right, tuple) and len(right) > 1)
        if symbol in ("/", "%") and is_tiler:
            return self.pick(symbol, values, node, node)
        with self.blaming(node):
            return calculate(symbol, values, is_cpp=is_cpp)

    def pick(self, symbol: str, values: list[Any], node: Node, blamed: Node) -> Any:
        """`/` or `%` on shapes."""
        if isinstance(values[1], Layout):
            raise self.error(f"{symbol} takes a number; to tile by a layout, use logical_divide", blamed)
        return self.perform(_OPERATORS[symbol], values, node)

    def layout(self, shape: Node, stride: Node, node: Node) -> Layout:
        sizes, strides = _matched(self.value(shape, in_layout=True), self.value(stride, in_layout=True))
        with self.blaming(node):
            return Layout(sizes, as_int_tuple(strides, "a stride"))

    def operator(self, symbol: str, operands: Sequence[Node], node: Node) -> Any:
        values = [self.value(operands[0]) if symbol == "+" else self.operand(operands[0])]
        values += map(self.value, operands[1:])
        match symbol, values:
            case "+", [offset, Layout() as layout] if is_number(offset) or isinstance(offset, tuple):
                with self.blaming(node):
                    return shifted(offset, layout)
            case "+", [Layout(), _]:
                raise self.error("+ adds two numbers, or an offset on the left to a layout on the right", node)
            case "+", _:
                return self.arithmetic(symbol, values, node)
            case "o", _:
                return self.chain(values, operands, node)
            case "//", _:
                raise self.error(
                    "this // stands between two numbers, but the first belongs to a layout. Write # for a comment, "
                    "/ for every d-th element, or brackets around a stride that is a quotient",
                    node,
                )
            case "/" | "%", _:
                return self.pick(symbol, values, node, operands[1])
            case "(", [Layout() as layout, *coordinate]:
                with self.blaming(node, ArgumentError):
                    return offset_at(layout, *coordinate)
            case "(", [Swizzle() as swizzle, offset]:
                with self.blaming(node):
                    return swizzled_offset(swizzle, offset)
            case "[", [Layout() | tuple() as whole, mode]:
                with self.blaming(node):
                    return whole[as_integer(mode, "a mode number")]
            case "(" | "[", _:
                raise self.error("only a layout can be called with a coordinate, or indexed with one mode number", node)
        return self.perform(_OPERATORS[symbol], values, node)

    def chain(self, values: list[Any], operands: Sequence[Node], node: Node) -> Any:
        """`a o b o ...`. Swizzles, pointers and offsets join the layout after them; the rest compose from the left."""
        links = [values[-1]]
        for k in reversed(range(len(values) - 1)):
            value, before = values[k], values[k - 1] if k else None
            if is_number(value) and not isinstance(before, Swizzle):
                raise self.error(f"write {value}:1 o ... for a layout, or {value} + ... for an offset", operands[k])
            if isinstance(value, tuple) and not k and isinstance(links[0], Layout) and links[0]._gives_coordinates:
                value = Address(offset=value)  # The DSL prints a tensor of coordinates as (0,0) o ...
            if not isinstance(value, Swizzle | Address) and not is_number(value):
                links.insert(0, value)
                continue
            with self.blaming(node, ArgumentError):
                if isinstance(value, Address) and isinstance(before, Swizzle):
                    values[k - 1] = in_elements(before, value)
                links[0] = placed(value, as_layout(links[0], "what follows a swizzle or a pointer"))
        result = links[0]
        for link in links[1:]:
            result = self.perform("composition", [result, link], node)
            if limit := excess(result):
                raise self.error(limit, node)
        return result

    def arguments(self, form: Name, node: Node, *, first: Callable[[Node], Any]) -> tuple[list[Any], dict[str, Any]]:
        given = [item.form for item in form.arguments if isinstance(item.form, Keyword)]
        keywords = {SYNONYMS.get(keyword.name, keyword.name): self.value(keyword.value) for keyword in given}
        if len(keywords) < len(given):
            raise self.error(f"{form.name} is given the same keyword twice", node)
        plain = [item for item in form.arguments if not isinstance(item.form, Keyword)]
        arguments = [*map(first, plain[:1]), *map(self.value, plain[1:])]
        # C++ puts in angle brackets what Python passes after the first argument: group<1,3>(L) is group(L, 1, 3).
        arguments[1:1] = map(self.template_argument, form.template)
        return arguments, keywords

    def template_argument(self, node: Node) -> Any:
        match node.form:
            case Name(name, is_bare=True) if _RUN_TIME_TYPE.fullmatch(name):
                return self.unknown("?", node)
        return self.value(node)

    def named(self, form: Name, node: Node) -> Any:
        name = form.name
        if name in self.defined and not form.template and not (form.arguments and _is_function(name)):
            if not form.arguments:
                return self.defined[name]
            return self.operator("(", [Node(Name(name, is_bare=True), node.start, node.end), *form.arguments], node)
        if name in CONSTANTS and not form.template and not form.arguments:
            return CONSTANTS[name]
        with self.blaming(node):
            if (value := spelled(form, self.spelling, self.value)) is not None:
                return value
        if form.is_bare:
            if get_close_matches(name[:40], [key for key, old in self.defined.items() if not is_number(old)], 1, 0.8):
                raise self.unknown_name(name, node)
            self.free.add(name)
            return named(name)
        if not _is_function(name):
            raise self.unknown_name(name, node)
        takes_layout = name in OPERATIONS and name not in ON_NUMBERS
        arguments, keywords = self.arguments(form, node, first=self.operand if takes_layout else self.value)
        if name in OPERATIONS:
            return self.perform(name, arguments, node, keywords)
        with self.blaming(node):
            return _call(name, CONSTRUCTORS[name], arguments, keywords)

    def attribute(self, owner: Any, form: Name, node: Node) -> Any:
        """`owner.name`, or the call of a method, or of a layout such as `atom.c`."""
        arguments, keywords = self.arguments(form, node, first=self.value)
        with self.blaming(node):
            if not form.is_bare and (bound := method(owner, form.name)):
                name, function, before, after = bound
            else:
                value = member(owner, form.name)
                if not arguments and not keywords:
                    return value
                name, function, before, after = "offset_at", offset_at, [as_layout(value, "what is called")], []
        return self.perform(name, [*before, *arguments, *after], node, keywords, function)

    def unknown_name(self, name: str, node: Node, otherwise: str = "") -> TextError:
        nearest = get_close_matches(name[:40], [*self.defined, *OPERATIONS, *CONSTRUCTORS], n=1, cutoff=0.7)
        advice = f" (did you mean {nearest[0]}?)" if nearest and len(name) > 1 else otherwise
        if nearest == [name]:
            return self.error(f"{name} is a function, and needs its arguments in brackets", node)
        start = self.source.cleaned.index(name, node.start)
        return self.source.error(f"unknown name {name[:40]!r}{advice}", start, start + len(name))

    def perform(
        self,
        name: str,
        arguments: list[Any],
        node: Node,
        keywords: dict[str, Any] | None = None,
        function: Callable[..., Any] | None = None,
    ) -> Any:
        """One operation of the algebra. Its refusal is no fault of the text, but an argument of the wrong kind is."""
        self.operations[self.is_previewing] += 1
        if self.operations[self.is_previewing] > MAX_OPERATIONS:
            raise self.error(f"the text is too long: the limit is {MAX_OPERATIONS} operations", node)
        with self.blaming(node, ArgumentError):
            result = _call(name, function or OPERATIONS[name], arguments, keywords or {})
        if trace := tracing():
            trace.calls.append(Call(name, tuple(arguments), result, keywords or {}))
            if self.goes_on(node) and "\n" not in text(result):
                trace.say(f"That gives {text(result)}.")
        return result


def _is_function(name: str) -> bool:
    return name in OPERATIONS or name in CONSTRUCTORS


def _is_literal(node: Node) -> bool:
    """Whether round brackets around `node` alone make a tuple. CuTe writes a tuple of one as (8)."""
    match node.form:
        case Name(name, is_bare=is_bare):
            return name in ("_", "None") or (name in ("Int", "C") and not is_bare)
        case Arithmetic("-", [Node(Number())]):
            return True
        case Items([inner], may_group=True):
            return _is_literal(inner)
    return isinstance(node.form, Number | Unknown | Items)


def _matched(shape: Any, stride: Any) -> tuple[Any, Any]:
    """A shape and a stride without the brackets that only group, as in `(2*4):1`."""
    if isinstance(shape, tuple) and isinstance(stride, tuple) and len(shape) == len(stride):
        pairs = list(map(_matched, shape, stride))
        return tuple(size for size, _ in pairs), tuple(step for _, step in pairs)
    if isinstance(shape, _Bracketed):
        return _matched(shape[0], stride)
    return _matched(shape, stride[0]) if isinstance(stride, _Bracketed) else (shape, stride)


def _call(name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Any:
    expected = signature(function)
    try:
        expected.bind(*arguments, **keywords)
    except TypeError as cause:
        bare = [parameter.replace(annotation=parameter.empty) for parameter in expected.parameters.values()]
        usage = expected.replace(parameters=bare, return_annotation=expected.empty)
        raise ArgumentError(f"{name}{usage}: {str(cause)[:80]}") from None
    return function(*arguments, **keywords)
