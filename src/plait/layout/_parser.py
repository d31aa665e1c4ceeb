"""Parse text into a tree of `Node`s. Nothing is computed here but arithmetic on literal numbers.

expression = sum {"o" sum}
sum        = quotient {"+" quotient}
quotient   = postfix {("/" | "%") postfix}
postfix    = atom [":" atom] {"(" items ")" | "[" items "]" | "." name}
atom       = number {("*" | "**") number} | "(" items ")" | "[" items "]" | "<" items ">" | quoted expression
           | pointer | name ["<" items ">"] ["(" items ")" | "{" items "}"]
"""

import re
from dataclasses import dataclass
from typing import TypeAlias

from plait.layout._errors import TextError
from plait.layout._tokens import Source, Token

MAX_NESTING = 64
MAX_TOKENS = 10_000
MAX_BITS = 256

_CLOSERS = {"(": ")", "[": "]", "<": ">", "{": "}", '"': '"', "'": "'", "`": "`"}
_PRECEDENCE = {"o": 1, "+": 2, "/": 3, "%": 3}
UNKNOWN_SIZE = "a size that is not known until run time: replace it with a number"
COORDINATE_STRIDES = "coordinate strides such as 1@0 are not supported: a stride must be an integer"


@dataclass(frozen=True)
class Number:
    value: int


@dataclass(frozen=True)
class Pointer:
    """A pointer as CuTe prints it."""

    text: str


@dataclass(frozen=True)
class Items:
    """A tuple, in brackets of any kind."""

    items: tuple["Node", ...]


@dataclass(frozen=True)
class Name:
    """`name<template>(arguments)`, without its namespace. Both lists may be absent."""

    name: str
    template: tuple["Node", ...]
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Keyword:
    """`name=value` among arguments."""

    name: str
    value: "Node"


@dataclass(frozen=True)
class Operator:
    """`symbol` between the operands. It is `(`, `[` or `.name` for a postfix, and a chain of `o` is one operator."""

    symbol: str
    operands: tuple["Node", ...]


Form: TypeAlias = Number | Pointer | Items | Name | Keyword | Operator


@dataclass(frozen=True)
class Node:
    """A form, and where it lies in the text."""

    form: Form
    start: int
    end: int


def parse(source: Source) -> Node:
    """The tree of the one expression in `source`."""
    parser = _Parser(source)
    node = parser.expression(0)
    if not source.ends_at(parser.position):
        raise parser.unexpected("an operator or the end of the text")
    return node


class _Parser:
    """Recursive descent, one token ahead. `depth` counts the brackets and operators around the current place."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.position = source.start
        self.next = source.token_at(self.position)
        self.tokens = 0

    def take(self) -> Token:
        token, self.position = self.next, self.next.end
        self.next = self.source.token_at(self.position)
        self.tokens += 1
        if self.tokens > MAX_TOKENS:
            raise self.source.error(f"the expression is too long: the limit is {MAX_TOKENS} tokens", token.start)
        return token

    def node(self, form: Form, start: int) -> Node:
        return Node(form, start, self.position)

    def unexpected(self, wanted: str) -> TextError:
        token = self.next
        if token.kind == "end":
            cause = f"expected {wanted}, but the text ends"
        elif token.text in ("?", "@"):
            cause = UNKNOWN_SIZE if token.text == "?" else COORDINATE_STRIDES
        else:
            cause = f"expected {wanted}, not {token.text[:20]!r}"
        return self.source.error(cause, token.start, token.end)

    def deeper(self, depth: int) -> int:
        if depth >= MAX_NESTING:
            raise self.source.error(f"the text is nested too deep: the limit is {MAX_NESTING} levels", self.next.start)
        return depth + 1

    def expression(self, depth: int, precedence: int = 1) -> Node:
        left, chained = self.postfix(depth), False
        while (level := _PRECEDENCE.get(symbol := self.operator(), 0)) >= precedence:
            depth = self.deeper(depth)
            if self.next.kind != "pointer":
                self.take()
            right = self.expression(depth, level + 1)
            before = left.form.operands if chained and isinstance(left.form, Operator) else (left,)
            left, chained = self.node(Operator(symbol, (*before, right)), left.start), symbol == "o"
        return left

    def operator(self) -> str:
        """The next token as an operator. CuTe joins a swizzle to its pointer by an underscore, which stands for `o`."""
        if self.next.kind == "pointer" and self.next.text.startswith("_"):
            return "o"
        return "/" if self.next.text == "//" else self.next.text

    def postfix(self, depth: int) -> Node:
        start = self.next.start
        node = self.atom(depth)
        if self.next.text == ":":
            self.take()
            node = self.node(Operator(":", (node, self.atom(depth))), start)
        while self.next.text in ("(", "[", ".") and not isinstance(node.form, Number | Items):
            depth = self.deeper(depth)
            opener = self.take()
            if opener.text != ".":
                node = self.node(Operator(opener.text, (node, *self.items(opener, depth)[0])), start)
            elif self.next.kind == "name":
                for member in self.take().text.split("."):  # `a.size` is one token, as `cute.size` is.
                    node, depth = self.node(Operator(f".{member}", (node,)), start), self.deeper(depth)
            else:
                raise self.unexpected("a name")
        return node

    def atom(self, depth: int) -> Node:
        start = self.next.start
        match self.next.kind, self.next.text:
            case "number", _:
                return self.node(Number(self.product()), start)
            case "pointer", _:
                return self.node(Pointer(self.take().text), start)
            case "name", _:
                return self.node(self.name(depth), start)
            case "symbol", opener if opener in _CLOSERS:
                items, has_comma = self.items(self.take(), self.deeper(depth))
                if opener in "\"'`" and (len(items) != 1 or has_comma):
                    raise self.source.error("expected one expression between the quotes", start, self.position)
                # CuTe writes a tuple of one as (8), so only what cannot be a size is merely grouped.
                if opener in "\"'`" or (opener == "(" and len(items) == 1 and not has_comma and _is_grouped(items[0])):
                    return self.node(items[0].form, start)
                return self.node(Items(items), start)
        raise self.unexpected("a number, a bracket or a name")

    def name(self, depth: int) -> Name:
        name = re.split(r"::|[.!]", self.take().text)[-1]
        template = self.items(self.take(), self.deeper(depth))[0] if self.next.text == "<" else ()
        arguments = self.items(self.take(), self.deeper(depth))[0] if self.next.text in ("(", "{") else ()
        return Name(name, template, arguments)

    def items(self, opener: Token, depth: int) -> tuple[tuple[Node, ...], bool]:
        """What lies between `opener` and its closing bracket, and whether a comma does."""
        closer, items, has_comma = _CLOSERS[opener.text], [], False
        while self.next.text != closer and self.next.kind != "end":
            items.append(self.item(depth))
            if self.next.text != ",":
                break
            self.take()
            has_comma = True
        if self.next.kind == "end":
            raise self.source.error(f"an unclosed bracket: this {opener.text!r} has no {closer!r}", opener.start)
        if self.next.text != closer:
            raise self.unexpected(f"',' or the {closer!r} of the bracket in {self.source.place(opener.start)}")
        self.take()
        return tuple(items), has_comma

    def item(self, depth: int) -> Node:
        if self.next.kind == "name" and self.source.token_at(self.next.end).text == "=":
            name, _ = self.take(), self.take()
            return self.node(Keyword(name.text, self.expression(depth)), name.start)
        return self.expression(depth)

    def product(self) -> int:
        start, value = self.next.start, self.power()
        while self.next.text == "*":
            self.take()
            value = self.bounded(value * self.power(), start)
        return value

    def power(self) -> int:
        start, base = self.next.start, self.number()
        if self.next.text not in ("**", "^"):
            return base
        self.take()
        exponent = self.number()
        if not 0 <= exponent <= MAX_BITS:
            raise self.source.error(f"an exponent must be from 0 to {MAX_BITS}", start, self.position)
        return self.bounded(abs(base) ** exponent * (-1 if base < 0 else 1), start)

    def number(self) -> int:
        if self.next.kind != "number":
            raise self.unexpected("a number")
        token = self.take()
        digits = token.text.lstrip("_").rstrip("uUlL{}").lower()
        value = int(digits, 16 if "x" in digits else 10) if len(digits) <= MAX_BITS else 1 << MAX_BITS
        return self.bounded(value, token.start)

    def bounded(self, value: int, start: int) -> int:
        if value.bit_length() > MAX_BITS:
            raise self.source.error(f"the number is too large: the limit is {MAX_BITS} bits", start, self.position)
        return value


def _is_grouped(node: Node) -> bool:
    """Whether brackets around `node` alone group it, and make no tuple."""
    match node.form:
        case Name(name):
            return name not in ("_", "None", "Int", "C")
        case form:
            return isinstance(form, Operator | Pointer)
