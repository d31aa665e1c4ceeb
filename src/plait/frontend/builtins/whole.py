"""NumPy's functions of whole arrays, at any size. Each call takes the translation for vectors or that for memory."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.algorithms import (
    arranging,
    factorising,
    integers,
    masks,
    quantiles,
    scans,
    sets,
    signals,
    sorting,
    statistics,
)
from plait.frontend import arrays, growing, homes, limits, merging, shapes, strides, ufuncs
from plait.frontend.builtins import elementwise, library, reducing, reshaping, totals, viewing
from plait.frontend.conversion import as_numpy
from plait.frontend.diagnostics import NotAVector, Refusal, ValueRefusal
from plait.frontend.emitter import emitter
from plait.frontend.signatures import Translate, mismatch
from plait.frontend.values import Complex, Growing, Num
from plait.frontend.views import BY_REFERENCE, ONE, Axis, Stored, View

_OF_SEQUENCES = (
    *(arranging.concatenate, arranging.stack, arranging.hstack, arranging.vstack, arranging.dstack),
    *(arranging.column_stack, arranging.indices, masks.select, sorting.lexsort),
)
_FACTORISING = {getattr(np.linalg, name): getattr(factorising, name) for name in ("cholesky", "det", "inv", "solve")}
"""For vectors, these take only the smallest matrices."""
_ENLARGING = (np.tile, np.repeat, np.broadcast_to)


def _for_any_size(function: Any, for_vectors: Translate | None, for_memory: Translate) -> Translate:
    def translate(*given: Any, **keywords: Any) -> Any:
        arguments, name = [*map(_as_array, given)], function.__name__
        refusal = mismatch(name, for_memory, arguments, keywords)
        if for_vectors and not _needs_memory(function, [*arguments, *keywords.values()]):
            if not (own := mismatch(name, for_vectors, arguments, keywords)):
                try:
                    return for_vectors(*arguments, **keywords)
                except (NotAVector, ValueRefusal) as error:
                    may_fit = isinstance(error, NotAVector) or function in _FACTORISING
                    if refusal or not may_fit:
                        raise
            refusal = refusal and own
        if refusal:
            raise refusal
        return for_memory(*arguments, **keywords)

    return translate


def _as_array(value: Any) -> Any:
    return arrays.copied(growing.as_view(value)) if isinstance(value, Growing) else value


def _needs_memory(function: Any, operands: Sequence[Any]) -> bool:
    if any(shapes.is_large(operand) or isinstance(operand, Complex) for operand in operands):
        return True
    if function in _ENLARGING:
        counts = [leaf for leaf in merging.leaves([*operands[1:]]) if isinstance(leaf, Num)]
        if not all(count.is_constant for count in counts):
            return not emitter().parallel_loops
        return math.prod(max(float(np.max(count.data, initial=1)), 1) for count in counts) > limits.VECTOR_ELEMENTS
    return function in viewing.TABLE and BY_REFERENCE in emitter().pins and isinstance(operands[0], Stored)


def _inlined(algorithm: Translate) -> Translate:
    """Its first argument becomes an array that strides describe."""

    @functools.wraps(algorithm)
    def translate(*arguments: Any, **keywords: Any) -> Any:
        first, *others = arguments or [None]
        if isinstance(first, tuple | list) and algorithm not in _OF_SEQUENCES:
            arguments = (arrays.in_memory(first), *others)
        elif isinstance(first, Stored) and strides.type_of(View.of(first)) is None:
            arguments = (arrays.copied(first), *others)
        return emitter().inline(algorithm, *arguments, **keywords)

    return translate


def in_place(algorithm: Translate) -> Translate:
    """It writes to its first argument, or gives views of it."""

    @functools.wraps(algorithm)
    def translate(a: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return emitter().inline(algorithm, homes.in_memory(a), *arguments, **keywords)

    return translate


def _outer(ufunc: np.ufunc) -> Translate:
    def translate(a: Any, b: Any, /) -> Any:
        added = [None] * len(shapes.shape_of(b))
        if isinstance(a, Stored) or shapes.is_large(a):
            view = View.of(arrays.in_memory(a))
            return elementwise.TABLE[ufunc](view.with_axes([*view.axes, *(Axis(None, ONE, ONE) for _ in added)]), b)
        vector = as_numpy(a)
        return elementwise.TABLE[ufunc](Num(vector.data[(..., *added)], vector.weak) if vector.shape else a, b)

    return translate


def _reduce(total: Any) -> Translate:
    return lambda array, axis=0, **options: TABLE[total](array, axis, **options)


def _accumulate(ufunc: np.ufunc) -> Translate:
    return lambda array, axis=0, dtype=None: _inlined(scans.accumulate)(array, ufunc, axis, dtype)


def _at(ufunc: np.ufunc) -> Translate:
    return lambda a, indices, b, /: in_place(masks.update_each)(a, ufunc, indices, b)


def _of_integers(algorithm: Translate) -> Translate:
    def of_numbers(*numbers: Any) -> Any:
        if any(as_numpy(number).element.is_float for number in numbers):
            raise Refusal("this takes integers")
        return as_numpy(emitter().inline(algorithm, *numbers))

    return lambda x1, x2, /: ufuncs.each(of_numbers, x1, x2)


def _where(condition: Any, /, *choices: Any) -> Any:
    return elementwise.TABLE[np.where](condition, *choices) if choices else TABLE[np.nonzero](condition)


_ALGORITHMS = (
    (arranging, "append atleast_1d atleast_2d column_stack concatenate cross diag diff hstack inner kron meshgrid"),
    (arranging, "outer repeat roll stack take take_along_axis tensordot tile tril triu unravel_index vdot vstack"),
    (arranging, "atleast_3d delete dstack ediff1d indices insert ix_ resize tri tril_indices triu_indices"),
    (masks, "argwhere extract flatnonzero nonzero select"),
    (quantiles, "median nanmedian nanpercentile nanquantile percentile quantile"),
    (scans, "cumprod cumsum"),
    (signals, "bartlett blackman convolve correlate gradient hamming hanning logspace pad polyval trapezoid unwrap"),
    (sets, "intersect1d isin setdiff1d setxor1d union1d unique"),
    (sorting, "argpartition argsort digitize interp lexsort partition searchsorted sort"),
    (statistics, "allclose array_equal average bincount corrcoef count_nonzero cov histogram ptp std trace var"),
    (statistics, "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar"),
)
_IN_PLACE = "array_split copyto fill_diagonal hsplit split vsplit"
_FOR_MEMORY: dict[Any, Translate] = {
    **reducing.TABLE,
    **viewing.TABLE,
    **{getattr(np, name): _inlined(getattr(module, name)) for module, names in _ALGORITHMS for name in names.split()},
    **{function: _inlined(algorithm) for function, algorithm in _FACTORISING.items()},
    np.linalg.norm: _inlined(statistics.norm),
    np.linalg.outer: _inlined(arranging.outer),
    np.linalg.cross: _inlined(arranging.cross),
    **{getattr(np, name): in_place(getattr(arranging, name)) for name in _IN_PLACE.split()},
    math.dist: _inlined(statistics.distance),
}
_FOR_VECTORS = {**library.TABLE, **reshaping.TABLE, **totals.TABLE}
_TOTALS = {np.add: np.sum, np.multiply: np.prod, np.minimum: np.min, np.maximum: np.max}
_BINARY = [each for each in elementwise.TABLE if isinstance(each, np.ufunc) and (each.nin, each.nout) == (2, 1)]

TABLE: dict[Any, Translate] = {
    **_FOR_VECTORS,
    **{each: _for_any_size(each, _FOR_VECTORS.get(each), translate) for each, translate in _FOR_MEMORY.items()},
    **{ufunc.outer: _outer(ufunc) for ufunc in _BINARY},
    **{ufunc.at: _at(ufunc) for ufunc in _BINARY},
    **{ufunc.accumulate: _accumulate(ufunc) for ufunc in _TOTALS},
    **{
        ufunc.reduce: _reduce(total)
        for ufunc, total in {**_TOTALS, np.logical_or: np.any, np.logical_and: np.all}.items()
    },
    np.where: _where,
    np.gcd: _of_integers(integers.common_divisor),
    np.lcm: _of_integers(integers.common_multiple),
}
