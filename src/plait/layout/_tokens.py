"""Cut text into tokens, passing over what surrounds a pasted layout, and point at a place in it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from plait.layout._errors import TextError

MAX_LENGTH = 65_536

# Each replacement has the length of what it replaces, so that positions hold in the user's own text.
_LOOK_ALIKES = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{RING OPERATOR}": "o",
        "\N{WHITE BULLET}": "o",
        "\N{ZERO WIDTH SPACE}": " ",
        "\N{ZERO WIDTH NO-BREAK SPACE}": " ",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
    }
)
_NOISE = re.compile(r"```(?:[a-z+]{1,12}(?=\r?\n))?|\bconst(?:expr)?\b|(?<=>)&|\bcute::(?=_)")
_LABEL = re.compile(r"\s*[A-Za-z][\w .]{0,60}?(?::(?![-:\d])|=)(?=[^:(<]*[:(<])")
_TRAILER = re.compile(
    r"""\s*(?: ;[ \t]*(?://[^\n]*)?\s*           # the end of a statement
             | :[ \t\r]*(?:\n[^():]*)?           # print_tensor's values
             | (?<=\n)[ \t]*0[\d\s]*\+-[-+|\d\s]*  # print_layout's table
           )?\Z""",
    re.VERBOSE,
)
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<pointer> (?:_?[a-z]{1,8}_)?ptr\[\d{1,4}b\]\((?:\w{0,40}|\(nil\))\) | raw_ptr\([^()]{0,200}\)
                   | smem_ptr_flag_bits<\d{1,4}\ ?> )
      | (?P<number>  _?-?(?:0[xX][0-9a-fA-F]+|[0-9]+)[uUlL]{0,3}(?:\{\})? )
      | (?P<symbol>  o(?![A-Za-z]) | \*\* | // | [-()\[\]<>{}:,/%*^+=."'`?@] )
      | (?P<name>    (?:!|::)?(?:\w+::|[a-z]\w*\.)*[A-Za-z]\w* | _ )
      | (?P<end>     \Z )
      | (?P<other>   . )
    )""",
    re.VERBOSE | re.DOTALL,
)
_CONTEXT = 60


class Token(NamedTuple):
    """A piece of text from `start` up to `end`. `kind` is a group of `_TOKEN`."""

    kind: str
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Source:
    """The user's text, and the same with look-alike characters replaced, and code fences and qualifiers blanked."""

    original: str
    cleaned: str

    @property
    def start(self) -> int:
        """The position after a label such as `LayoutC_TV:` or `auto tile =`."""
        label = _LABEL.match(self.cleaned)
        return label.end() if label else 0

    def token_at(self, position: int) -> Token:
        """The first token at or after `position`."""
        match = _TOKEN.match(self.cleaned, position)
        assert match and match.lastgroup, "the pattern matches any text"
        return Token(match.lastgroup, match[match.lastgroup], *match.span(match.lastgroup))

    def ends_at(self, position: int) -> bool:
        """Whether nothing follows `position` but what CuTe or C++ puts after a layout."""
        return bool(_TRAILER.match(self.cleaned, position))

    def error(self, cause: str, start: int, end: int | None = None) -> TextError:
        """An error that gives `cause`, then the user's line with carets under the text from `start` to `end`."""
        text = self.original
        line_start = text.rfind("\n", 0, start) + 1
        line_end = stop if (stop := text.find("\n", start)) >= 0 else len(text)
        first, last = max(line_start, start - _CONTEXT), min(line_end, start + _CONTEXT)
        before, after = "..." * (first > line_start), "..." * (last < line_end)
        shown = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text[first:last])
        carets = " " * (len(before) + start - first) + "^" * max(min(end or 0, last) - start, 1)
        return TextError(f"{cause}, at {self.place(start)}\n  {(before + shown + after).rstrip()}\n  {carets}")

    def place(self, position: int) -> str:
        """`column 7`, with the line too if the text has several."""
        column = position - self.original.rfind("\n", 0, position)
        line = self.original.count("\n", 0, position) + 1
        return f"line {line}, column {column}" if "\n" in self.original.strip() else f"column {column}"


def read(text: str) -> Source:
    """`text`, ready to be cut into tokens."""
    if len(text) > MAX_LENGTH:
        raise TextError(f"the text is too long: the limit is {MAX_LENGTH} characters")
    cleaned = _NOISE.sub(lambda noise: " " * len(noise[0]), text.translate(_LOOK_ALIKES)).rstrip()
    if not cleaned.strip("`'\" \t\r\n"):
        raise TextError("the text is empty: expected a layout such as (4,8):(1,4), or an expression")
    return Source(text, cleaned)
