"""`plait tree`: a tree's levels, their memory, and how they refine a coordinate."""

import ast
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import plait
from plait.cli._exit import BAD_INPUT, REFUSED, fail

if TYPE_CHECKING:
    from plait.storage import Tree

# A line that holds only \b keeps the paragraph after it from being rewrapped.
EXAMPLES = """\b
Examples:
  plait tree 'dense(i,4).bitmasked().dense(i,8)' --refine 17
  plait tree 'pointer(ijk,64).bitmasked(ijk,8)' --dtype float16 --svg tree.svg
  plait tree 'ti.root.pointer(ti.ij, (4, 8)).dynamic(ti.k, 1024)'

The exit status is 0 for a result, 1 if there is no such tree or leaf, and 2 for text that cannot be read.
"""

_KINDS = ("dense", "bitmasked", "pointer", "dynamic")
_LONGEST = 2000


def run(
    text: Annotated[str, typer.Argument(metavar="TREE", help="The levels from the root down, joined by dots.")],
    refine: Annotated[int | None, typer.Option(metavar="LEAF", help="Trace this leaf, in storage order.")] = None,
    dtype: Annotated[str, typer.Option(help="The type of a cell, for the bytes.")] = "float32",
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the tree to FILE as SVG.")] = None,
) -> None:
    """Show a tree's levels and memory, and trace how a leaf gets its coordinate."""
    from plait.storage import as_dtype
    from plait.storage.levels import letters_of
    from plait.storage.pictures import tree_picture

    try:
        element = as_dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as cause:
        fail(str(cause), BAD_INPUT)
    try:
        tree = _parsed(text)
        letters = letters_of(tree._levels)
        traces = [] if refine is None else [tree.refine(refine, letter) for letter in letters]
    except (plait.LayoutError, IndexError) as cause:
        fail(str(cause), REFUSED)
    if svg:
        try:
            svg.write_text(tree_picture(tree._levels, refine), encoding="utf-8")
        except OSError as cause:
            fail(f"cannot write {svg}: {cause.strerror}", BAD_INPUT)

    print(f"{tree}\nshape {tree.shape}, {element} cells\n\n{_memory(tree, element.itemsize)}")
    for number, letter in enumerate(letters):
        print(f"\naxis {letter}\n{tree.table(letter)}")
        if traces:
            print(f"\nleaf {refine} along {letter}\n{traces[number]}")
    if traces:
        coordinate = (f"{letter} = {trace[-1].after}" for letter, trace in zip(letters, traces, strict=True))
        print(f"\nleaf {refine} is at {', '.join(coordinate)}")


def _memory(tree: "Tree", itemsize: int) -> str:
    from plait.storage.plans import level_bytes, total_bytes
    from plait.storage.refinement import as_text

    levels, counts = tree._levels, [prod(level.sizes) for level in tree._levels]
    rows = [
        (number, level, f"{counts[number]:,}", f"{prod(counts[:number]):,}", f"{size:,}")
        for number, (level, size) in enumerate(zip(levels, level_bytes(levels, itemsize), strict=True))
    ]
    empty, full = total_bytes(levels, itemsize)
    table = as_text(("level", "kind", "children", "most nodes", "bytes a node"), rows)
    return f"{table}\n{empty:,} bytes when empty, {full:,} when full"


def _parsed(text: str) -> "Tree":
    """Quotes, `root` and the `pt.` or `ti.` of pasted code may be there or not."""
    advice = "write levels such as pointer(ij, 64).bitmasked(ij, 8)"
    try:
        node = ast.parse(" ".join(text.split()) if len(text) <= _LONGEST else "", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        fail(f"cannot read {text[:80]!r}; {advice}", BAD_INPUT)
    calls: list[ast.Call] = []
    while isinstance(node, ast.Call):
        calls.append(node)
        node = node.func.value if isinstance(node.func, ast.Attribute) else ast.Name("root")
    if not calls or _last_name(node) != "root":
        fail(f"cannot read {text[:80]!r}; {advice}", BAD_INPUT)
    tree = plait.root
    for call in reversed(calls):
        if (kind := _last_name(call.func)) not in _KINDS:
            fail(f"{ast.unparse(call.func).rpartition('.')[2]!r} is no level; use {', '.join(_KINDS)}", BAD_INPUT)
        try:
            keywords = {keyword.arg or "": _argument(keyword.value) for keyword in call.keywords}
            tree = getattr(tree, kind)(*map(_argument, call.args), **keywords)
        except plait.LayoutError:
            raise
        except (TypeError, ValueError):
            fail(f"{kind} takes axes and sizes, as in {kind}(i, 8)", BAD_INPUT)
    return tree


def _argument(node: ast.expr) -> Any:
    return _last_name(node) or ast.literal_eval(node)


def _last_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
