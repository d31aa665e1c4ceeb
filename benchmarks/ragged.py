"""The cost per cell of the stencil in cubes whose side is no multiple of the vector width, in and beyond the cache."""

from collections.abc import Callable

from benchmarks.dense import plait_arrays, plait_tiles
from benchmarks.harness import Comparison, Side, Step


def compared(title: str, prepare: Callable[[int, bool], Step], ragged: int, even: int) -> Comparison:
    ours, other = (Side(f"Plait, {side}^3", prepare, (side, False), cells=side**3) for side in (ragged, even))
    return Comparison(f"stencil, {ragged}^3 {title}", ours, other, cost_at_most=1.15)


SPEED = [
    compared("arrays, in cache", plait_arrays, 61, 64),
    compared("arrays, in cache", plait_arrays, 67, 64),
    compared("arrays", plait_arrays, 250, 256),
    compared("arrays", plait_arrays, 257, 256),
    compared("in tiles", plait_tiles, 250, 256),
]
