"""A shuffle as the operation of the vector dialect that names it best."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from plait.ir.mlir.writer import Ssa, Writer, listed, type_text
from plait.ops import Shape, positions

Picks = NDArray[np.intp]

_MOST_AXES_TO_TRANSPOSE = 4


def shuffle(w: Writer, sources: Sequence[Ssa], picks: Picks) -> Ssa:
    dtype = sources[0].dtype
    if len(sources) == 1 and (named := _named(w, sources[0], sources[0].shape or (), picks)):
        return named
    if picks.size == 1 or all(source.shape == () for source in sources):
        places = [(source, position) for source in sources for position in np.ndindex(source.shape or ())]
        elements = [w.scalar(*places[pick]) for pick in picks.flat]
        if picks.size == 1:
            return w.broadcast(elements[0], picks.shape)
        return w.value(f"vector.from_elements {listed(elements)} : {type_text(dtype, picks.shape)}", dtype, picks.shape)
    first, *others = (w.reshape(source, (_size(source),)) for source in sources)
    for other in others[:-1]:
        first = _pick(w, first, other, range(_size(first) + _size(other)))
    return w.reshape(_pick(w, first, others[-1] if others else first, picks.ravel().tolist()), picks.shape)


def _size(v: Ssa) -> int:
    return math.prod(v.shape or ())


def _pick(w: Writer, a: Ssa, b: Ssa, lanes: Sequence[int]) -> Ssa:
    return w.value(f"vector.shuffle {a}, {b} [{listed(lanes)}] : {a.type}, {b.type}", a.dtype, (len(lanes),))


def _named(w: Writer, v: Ssa, shape: Shape, picks: Picks) -> Ssa | None:
    order, result = positions(shape), type_text(v.dtype, picks.shape)
    if picks.size == 1 and shape:
        return None
    if np.array_equal(picks.ravel(), order.ravel()):
        return w.reshape(v, picks.shape)
    stretches = all(have in (1, want) for have, want in zip(shape[::-1], picks.shape[::-1], strict=False))
    if picks.ndim >= order.ndim and stretches and (picks == order).all():
        return w.broadcast(v, picks.shape)
    position = [int(k) for k in np.unravel_index(picks.flat[0], shape)[: max(order.ndim - picks.ndim, 0)]]
    if position and np.array_equal(picks, order[tuple(position)]):
        return w.value(f"vector.extract {v}[{listed(position)}] : {result} from {v.type}", v.dtype, picks.shape)
    for parity in (0, 1):
        if shape[-1] % 2 == 0 and np.array_equal(picks, order[..., parity::2]):
            halves = w.pure(f"vector.deinterleave {v} : {v.type} -> {result}", results=2)
            return Ssa(f"{halves}#{parity}", v.dtype, picks.shape)
    if picks.size == order.size and order.ndim <= _MOST_AXES_TO_TRANSPOSE:
        for axes in permutations(range(order.ndim)):
            if np.array_equal(picks, order.transpose(axes)):
                return w.value(f"vector.transpose {v}, [{listed(axes)}] : {v.type} to {result}", v.dtype, picks.shape)
    return None
