"""The one primitive that moves elements. Every reshape, slice, stack and transpose is a shuffle."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.ops.tracing import Shape, Traced, Vector, positions, tracer_of


def shuffle(sources: Sequence[Vector], picks: ArrayLike) -> Vector:
    """Lay the sources, all of one dtype, end to end in row-major order, and pick from them."""
    picks = np.asarray(picks, np.intp)
    if tracer := tracer_of(*sources):
        return tracer.shuffle(sources, picks)
    return np.concatenate([np.ravel(source) for source in sources])[picks]


def rearrange(move: Callable[..., Any], *sources: Vector) -> Vector:
    """Apply a NumPy function that only moves elements, such as `np.transpose`."""
    if not tracer_of(*sources):
        return move(*sources)
    starts = accumulate((math.prod(source.shape) for source in sources), initial=0)
    return shuffle(sources, move(*(positions(s.shape, start) for s, start in zip(sources, starts, strict=False))))


def broadcast(vector: Vector, shape: Shape) -> Vector:
    if vector.shape == shape:
        return vector
    if not vector.shape and isinstance(vector, Traced):
        return vector.tracer.shuffle([vector], np.zeros(shape, np.intp))
    return rearrange(lambda v: np.broadcast_to(v, shape), vector)


def stack(vectors: Sequence[Vector], axis: int = 0) -> Vector:
    return rearrange(lambda *parts: np.stack(parts, axis), *vectors)
