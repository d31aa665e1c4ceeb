"""`plait layout`: the calculator for CuTe's layout algebra."""

import json
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from shutil import get_terminal_size
from textwrap import fill
from typing import Annotated, Any, NoReturn

import typer

from plait import LayoutError, layout
from plait.cli._exit import BAD_INPUT, REFUSED, fail
from plait.layout._draw import Drawing
from plait.layout._tokens import MAX_LENGTH
from plait.layout._tuples import text

# A line that holds only \b keeps the paragraph after it from being rewrapped.
EXAMPLES = """\b
Examples:
  plait layout '(6,2):(8,2) o (4,3):(3,1)' --explain
  plait layout '(3,6,2,8) / 3'
  plait layout 'zipped_divide((8,8):(8,1), (2,4))' --draw
  plait layout 'Layout<Shape<_4,_8>,Stride<_8,_1>>{}' --svg rows.svg
  plait layout 'find_swizzle((32,8):(64,1), itemsize=2)'
  plait layout SM80_16x8x16_F32F16F16F32_TN --draw
  ./print_my_layout | plait layout - --json

\b
Notation:
  (4,8):(1,4)   a layout, shape:stride; whatever CuTe prints works too
  A o B         composition; a tuple such as (4:2, 8) applies by mode
  A / d         every d-th element
  A % s         the first s elements
  A(1, 2)       an offset; A(_, 2) is a slice and A[0] a mode

\b
Functions:
  coalesce filter flatten group select append prepend make_layout
  complement right_inverse left_inverse upcast downcast
  max_common_layout max_common_vector size cosize rank depth
  {logical,zipped,tiled,flat}_{divide,product} {blocked,raked}_product
  tile_to_shape local_tile local_partition idx2crd crd2idx
  row_major column_major nhwc nchw ncxhwx and CUTLASS's other layouts
  bank_conflicts(A, itemsize=4) coalescing find_swizzle mma_atom
  draw(A, tv=(16,8)) draw(A, itemsize=4)

The exit status is 0 for a result, 1 if the operation has none, and 2 for text that cannot be read.
"""


def run(
    expression: Annotated[
        str, typer.Argument(metavar="EXPR", help="A layout or an expression; - reads standard input.")
    ],
    explain: Annotated[bool, typer.Option("--explain", help="Show the steps, with your numbers.")] = False,
    draw: Annotated[bool, typer.Option("--draw", help="Draw the layout, or an operation's before and after.")] = False,
    svg: Annotated[Path | None, typer.Option("--svg", metavar="FILE", help="Write the drawing to FILE as SVG.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of text.")] = False,
) -> None:
    """Evaluate, explain and draw CuTe layouts."""

    def stop(message: str, status: int, **details: Any) -> NoReturn:
        if as_json:
            print(json.dumps({"result": None, "error": message, **details}))
        fail(message, status)

    try:
        explanation = layout.explain(_standard_input() if expression == "-" else expression)
    except LayoutError as cause:
        stop(str(cause), BAD_INPUT)
    details: dict[str, Any] = {"steps": explanation.steps} if explain else {}
    result = explanation.result
    if refusal := explanation._refusal:
        if explain and not as_json:
            _tell(str(explanation))
            refusal = refusal.splitlines()[0]
        stop(refusal, REFUSED, **details)

    drawing = None
    if draw or svg or isinstance(result, Drawing):
        try:
            drawing = layout.draw(explanation)
            if svg:
                svg.write_text(drawing.svg, encoding="utf-8")
        except LayoutError as cause:
            stop(str(cause), BAD_INPUT)
        except OSError as cause:
            stop(f"cannot write {svg}: {cause.strerror}", BAD_INPUT)

    if as_json:
        parts = _as_json(result)
        parts = parts if isinstance(parts, dict) else {"value": parts}
        print(json.dumps({"result": text(result), **parts, **details, **({"drawing": str(drawing)} if draw else {})}))
    elif isinstance(result, Drawing):
        if draw or not svg:
            _show(result)
    else:
        _tell(str(explanation) if explain else text(result))
        if draw and drawing:
            print()
            _show(drawing)


def _standard_input() -> str:
    """At most a little more than the longest text allowed, so that an endless pipe is refused too."""
    return sys.stdin.buffer.read(4 * (MAX_LENGTH + 1)).decode("utf-8", errors="replace")


def _tell(prose: str) -> None:
    """Print `prose`. On a terminal, a long line goes on under its own indentation."""
    if not sys.stdout.isatty():
        print(prose)
        return
    width = get_terminal_size().columns
    for line in prose.splitlines():
        hanging = " " * (len(line) - len(line.lstrip()) + 2)
        print(fill(line, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False))


def _show(drawing: Drawing) -> None:
    if not sys.stdout.isatty():
        print(drawing)
        return
    from rich.console import Console  # Slow to load, and needed only for colour.

    Console().print(drawing)


def _as_json(value: Any) -> Any:
    """A layout, swizzle or atom as an object of its attributes, and a tuple as a list."""
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, Drawing):
        return str(value)
    if not is_dataclass(value):
        return value
    names = [field.name for field in fields(value)]
    names += ["size", "cosize", "rank", "depth"] if isinstance(value, layout.Layout) else []
    return {name: _as_json(getattr(value, name)) for name in names}
