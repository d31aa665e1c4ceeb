"""`plait show`: describe the fields in a file, and draw a slice of each."""

from pathlib import Path
from typing import Annotated, Any

import typer

import plait
from plait.cli._exit import BAD_INPUT, fail

_SIDE, _CAPTION, _TRIED = 512, 20, 12
"""The pixels of a panel and of its caption, and the slices from which the one with the most contrast is chosen."""


def run(
    file: Annotated[Path, typer.Argument(help="A .vdb file, or a .npz file that pt.save has written.")],
    png: Annotated[Path | None, typer.Option(help="Draw a slice of each field into this file.")] = None,
) -> None:
    """Describe the fields in a file, and draw them."""
    try:
        fields = plait.load(file)
        for name, field in fields.items():
            print(f"{_printable(name)}: {field!r}")
            for key, value in [*_facts(field).items(), *field.attrs.items()]:
                print(
                    f"  {_printable(key):<24}{_printable(str(value.tolist() if hasattr(value, 'tolist') else value))}"
                )
        if png:
            _draw(dict(_members(fields)), png)
    except (OSError, ValueError, MemoryError) as error:
        fail(str(error), BAD_INPUT)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _members(fields: dict[str, Any], prefix: str = "") -> Any:
    for name, field in fields.items():
        own = {each: field[each] for each in field.dtype.names or ()}
        yield from _members(own, f"{prefix}{name}.") if own else [(prefix + name, field)]


def _facts(field: Any) -> dict[str, str]:
    facts = {"memory": f"{field.nbytes / 1e6:,.1f} MB"}
    _, first = next(_members({"": field}))
    if nodes := first._nodes:
        from plait.storage.tiles import tiles_of

        facts["blocks"] = (
            f"{len(nodes.blocks()[0]):,}, and {sum(len(each.corners) for each in tiles_of(nodes)):,} tiles"
        )
    return facts


def _box(field: Any) -> list[range]:
    """The coordinates within which a field has blocks or active tiles."""
    import numpy as np

    from plait.storage.tiles import tiles_of

    lows, highs = np.zeros(field.ndim, int), np.array(field.shape, int)
    if nodes := field._nodes:
        spans = [(nodes.blocks()[1], nodes.block_shape)]
        for group in tiles_of(nodes):
            spans.append((group.corners[group.active], nodes.node_shape(group.depth)))
        if any(len(corners) for corners, _ in spans):
            lows = np.concatenate([corners for corners, _ in spans]).min(axis=0)
            highs = np.minimum(np.concatenate([corners + side for corners, side in spans]).max(axis=0), highs)
    return [range(origin + low, origin + high) for origin, low, high in zip(field.origin, lows, highs, strict=True)]


def _slice(field: Any) -> tuple[Any, str]:
    """Over the last two axes, with the length of each vector. Also gives a caption."""
    import numpy as np

    box, planes = _box(field), []
    if not all(box):
        return np.zeros((1, 1)), "no cells"
    step = -(-max(map(len, box[-2:]), default=1) // _SIDE)
    for share in np.linspace(0, 1, _TRIED + 2)[1:-1] if field.ndim > 2 else [0]:
        fixed = [axis[int(share * len(axis))] for axis in box[:-2]]
        values = np.asarray(field[*fixed, *(slice(axis.start, axis.stop, step) for axis in box[-2:]), ...], np.float64)
        if field.cell:
            values = np.linalg.norm(values.reshape(*values.shape[: -len(field.cell)], -1), axis=-1)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
        planes.append(
            (
                np.atleast_2d(np.clip(np.nan_to_num(values, nan=low), low, high)),
                f"{fixed or ''} {low:.3g} to {high:.3g}",
            )
        )
    with np.errstate(all="ignore"):
        return max(planes, key=lambda plane: plane[0].std())


def _draw(fields: dict[str, Any], path: Path) -> None:
    import numpy as np
    from PIL import Image, ImageDraw

    columns = min(len(fields), 3) or 1
    picture = Image.new("RGB", (columns * _SIDE, (-(-len(fields) // columns) or 1) * (_SIDE + _CAPTION)), "#303030")
    for number, (name, field) in enumerate(fields.items()):
        (values, caption), (row, column) = _slice(field), divmod(number, columns)
        level = (values / 2 - values.min() / 2) / (values.max() / 2 - values.min() / 2 or 1)
        panel = Image.fromarray(np.rint(255 * np.clip(3 * level[..., None] - (0, 1, 2), 0, 1)).astype(np.uint8))
        size = [max(round(side * _SIDE / max(panel.size)), 32 * (side == 1), 1) for side in panel.size]
        left, top = column * _SIDE, row * (_SIDE + _CAPTION)
        picture.paste(panel.resize((size[0], size[1]), Image.Resampling.NEAREST), (left, top + _CAPTION))
        ImageDraw.Draw(picture).text((left + 4, top + 4), f"{_printable(name)} {caption}", "white")
    picture.save(path, format="PNG")
