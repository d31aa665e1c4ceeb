"""Give text its value, by walking its tree with the names of `_vocabulary`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from inspect import signature
from typing import Any

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError, TextError
from plait.layout._layout import Layout, as_layout
from plait.layout._mma import MmaAtom, mma_atom
from plait.layout._parser import (
    COORDINATE_STRIDES,
    MAX_BITS,
    MAX_NESTING,
    UNKNOWN_SIZE,
    Items,
    Keyword,
    Name,
    Node,
    Number,
    Operator,
    Pointer,
    parse,
)
from plait.layout._shapes import offset_at, swizzled_offset
from plait.layout._swizzle import Swizzle
from plait.layout._tokens import Source, read
from plait.layout._trace import Call, tracing
from plait.layout._tuples import as_int_tuple, as_integer, described, leaves, text
from plait.layout._vocabulary import (
    CONSTANTS,
    CONSTRUCTORS,
    OPERATIONS,
    Address,
    Order,
    address_of,
    in_elements,
    member,
    placed,
    shifted,
)

MAX_LEAVES = 256
MAX_OPERATIONS = 64

_RUN_TIME_TYPE = re.compile(r"u?int(\d+_t)?|long|unsigned|short|size_t")
_COORDINATE_TYPE = re.compile(r"ArithTuple|ArithmeticTuple\w*|ScaledBasis|E")
_SWIZZLE = re.compile(r"SW_(\d\d?)_(\d\d?)_(\d\d?)")


def evaluate(text: str) -> Any:
    """The value of an expression such as `(6,2):(8,2) o (4,3):(3,1)`, `logical_divide(24:1, 4:2)` or `(6,2) % 3`.

    It also reads layouts as CuTe prints them, and as C++ and Python spell them. The text is never run as code.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"expected text, not {described(text)}")
    source = read(text)
    return _Evaluator(source).result(parse(source))


def parse_layout(text: str) -> Layout:
    """The layout that `text` means; a shape alone is column-major."""
    value = evaluate(text)
    try:
        return as_layout(value, "the text's value")
    except LayoutError as cause:
        raise read(text).error(str(cause), len(text) - len(text.lstrip()), len(text.rstrip())) from None


class _Evaluator:
    """One walk over one tree."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.operations = 0

    def error(self, cause: str, node: Node) -> TextError:
        return self.source.error(cause, node.start, node.end)

    @contextmanager
    def blaming(self, node: Node, kind: type[LayoutError] = LayoutError) -> Iterator[None]:
        """Turn errors of `kind` into faults of the text at `node`."""
        try:
            yield
        except kind as cause:
            raise cause if isinstance(cause, TextError) else self.error(str(cause), node) from None
        except IndexError as cause:
            raise LayoutError(str(cause)) from None

    def result(self, node: Node) -> Any:
        value = self.value(node)
        if any(isinstance(part, Address | Order) for part, _ in _parts(value)):
            raise self.error("a pointer or an order means nothing without a layout", node)
        return value

    def value(self, node: Node) -> Any:
        match node.form:
            case Number(number):
                return number
            case Keyword(name):
                raise self.error(f"{name[:40]}= is allowed only among a function's arguments", node)
            case Pointer(spelling):
                with self.blaming(node):
                    return address_of(spelling)
            case Items(items):
                value = tuple(map(self.value, items))
            case Name() as name:
                value = self.named(name, node)
            case Operator(symbol, operands):
                value = self.operator(symbol, operands, node)
        if excess := _excess(value):
            raise self.error(excess, node)
        return value

    def operator(self, symbol: str, operands: Sequence[Node], node: Node) -> Any:
        values = list(map(self.value, operands))
        match symbol, values:
            case ":", [shape, stride]:
                with self.blaming(node):
                    return Layout(shape, as_int_tuple(stride, "a stride"))
            case "+", [int(left), int(right)]:
                return left + right
            case "+", [int(offset), Layout() as layout]:
                return shifted(offset, layout)
            case "+", _:
                raise self.error("+ adds two numbers, or an offset on the left to a layout on the right", node)
            case "o", _:
                return self.chain(values, operands, node)
            case "/" | "%", [_, Layout()]:
                raise self.error(f"{symbol} takes a number; to tile by a layout, use logical_divide", operands[1])
            case "/" | "%", _:
                return self.perform("shape_div" if symbol == "/" else "shape_mod", values, node)
            case "(", [Layout() as layout, *coordinate]:
                with self.blaming(node, ArgumentError):
                    return offset_at(layout, *coordinate)
            case "(", [Swizzle() as swizzle, offset]:
                with self.blaming(node):
                    return swizzled_offset(swizzle, offset)
            case "[", [Layout() as layout, mode]:
                with self.blaming(node):
                    return layout[as_integer(mode, "a mode number")]
            case "(" | "[", _:
                raise self.error("only a layout can be called with a coordinate, or indexed with one mode number", node)
        with self.blaming(node):
            return member(values[0], symbol.removeprefix("."))

    def chain(self, values: list[Any], operands: Sequence[Node], node: Node) -> Any:
        """`a o b o ...`. Swizzles, pointers and offsets join the layout after them; the rest compose from the left."""
        links = [values[-1]]
        for k in reversed(range(len(values) - 1)):
            value, before = values[k], values[k - 1] if k else None
            if isinstance(value, int) and not isinstance(before, Swizzle):
                raise self.error(f"write {value}:1 o ... for a layout, or {value} + ... for an offset", operands[k])
            if not isinstance(value, Swizzle | Address | int):
                links.insert(0, value)
                continue
            with self.blaming(node, ArgumentError):
                if isinstance(value, Address) and isinstance(before, Swizzle):
                    values[k - 1] = in_elements(before, value)
                links[0] = placed(value, as_layout(links[0], "what follows a swizzle or a pointer"))
        result = links[0]
        for link in links[1:]:
            result = self.perform("composition", [result, link], node)
            if excess := _excess(result):
                raise self.error(excess, node)
        return result

    def named(self, form: Name, node: Node) -> Any:
        name = form.name
        if name in CONSTANTS and not form.template and not form.arguments:
            return CONSTANTS[name]
        if name not in CONSTRUCTORS and name not in OPERATIONS:
            return self.special(form, node)
        named = [item.form for item in form.arguments if isinstance(item.form, Keyword)]
        keywords = {keyword.name: self.value(keyword.value) for keyword in named}
        if len(keywords) < len(named):
            raise self.error(f"{name} is given the same keyword twice", node)
        arguments = [self.value(item) for item in form.arguments if not isinstance(item.form, Keyword)]
        # C++ puts in angle brackets what Python passes after the first argument: group<1,3>(L) is group(L, 1, 3).
        arguments[1:1] = map(self.value, form.template)
        if name in OPERATIONS:
            return self.perform(name, arguments, node, keywords)
        with self.blaming(node):
            return _call(name, CONSTRUCTORS[name], arguments, keywords)

    def special(self, form: Name, node: Node) -> Any:
        """The value of a name whose spelling carries part of its meaning, or else the reason why it has none."""
        name = form.name
        with self.blaming(node):
            match name, form.template:
                case "constant" | "integral_constant", [_, value]:
                    return self.value(value)
                case "ptr", [_, *_]:
                    return address_of(self.source.cleaned[node.start : node.end])
                case "memref", [_, *_, last]:
                    layout = as_layout(self.value(last), "a memref's layout")
                    return placed(address_of(self.source.cleaned[node.start : last.start]), layout)
            if name.startswith("SM") and not form.arguments:
                return mma_atom(name)
            if (spelled := _SWIZZLE.fullmatch(name)) and not form.template and not form.arguments:
                return Swizzle(*map(int, spelled.groups()))
        if _RUN_TIME_TYPE.fullmatch(name):
            raise self.error(UNKNOWN_SIZE, node)
        if _COORDINATE_TYPE.fullmatch(name):
            raise self.error(COORDINATE_STRIDES, node)
        nearest = get_close_matches(name[:40], [*OPERATIONS, *CONSTRUCTORS], n=1, cutoff=0.7)
        advice = f" (did you mean {nearest[0]}?)" if nearest else ""
        if not nearest and not form.template and not form.arguments:
            advice = " (there are no variables: write the value in its place)"
        raise self.source.error(f"unknown name {name[:40]!r}{advice}", node.start, self.source.token_at(node.start).end)

    def perform(self, name: str, arguments: list[Any], node: Node, keywords: dict[str, Any] | None = None) -> Any:
        """One operation of the algebra. Its refusal is no fault of the text, but an argument of the wrong kind is."""
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise self.error(f"the expression is too long: the limit is {MAX_OPERATIONS} operations", node)
        with self.blaming(node, ArgumentError):
            result = _call(name, OPERATIONS[name], arguments, keywords or {})
        if trace := tracing():
            trace.calls.append(Call(name, tuple(arguments), result, keywords or {}))
            if self.source.cleaned[node.end :].strip("`'\"; \t\r\n") and not isinstance(result, MmaAtom):
                trace.say(f"That gives {text(result)}.")
        return result


def _call(name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Any:
    expected = signature(function)
    try:
        expected.bind(*arguments, **keywords)
    except TypeError as cause:
        bare = [parameter.replace(annotation=parameter.empty) for parameter in expected.parameters.values()]
        usage = expected.replace(parameters=bare, return_annotation=expected.empty)
        raise ArgumentError(f"{name}{usage}: {str(cause)[:80]}") from None
    return function(*arguments, **keywords)


def _parts(value: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Everything in a value that is not a tuple with entries, and how deep it lies. Of a layout, its shape."""
    if isinstance(value, Layout):
        value = value.shape
    if isinstance(value, tuple) and value:
        for item in value:
            yield from _parts(item, depth + 1)
    else:
        yield value, depth


def _excess(value: Any) -> str | None:
    """The limit that `value` breaks. The limits keep every later step quick."""
    parts = list(_parts(value))
    if len(parts) > MAX_LEAVES:
        return f"this has too many modes: the limit is {MAX_LEAVES}"
    if max(depth for _, depth in parts) > MAX_NESTING:
        return f"this is nested too deep: the limit is {MAX_NESTING} levels"
    bits = [sum((abs(part) - 1).bit_length() for part, _ in parts if isinstance(part, int))]
    if isinstance(value, Layout):
        bits += [number.bit_length() for number in (value.offset, *leaves(value.stride))]
    if max(bits) > 16 * MAX_BITS:
        return f"this is too large: the limit is {16 * MAX_BITS} bits"
    return None
