"""NumPy's reductions and products of arrays in memory. `totals` has those of vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import arithmetic, arrays, complexes, products, shapes, ufuncs
from plait.frontend.builtins import elementwise
from plait.frontend.conversion import constant, constant_dtype, truth
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.promotion import INDEX, Element, accumulating
from plait.frontend.shapes import Extents
from plait.frontend.signatures import Translate
from plait.frontend.values import FALSE, Num
from plait.frontend.views import ONE, Axis, View
from plait.ops import Vector

_SLAB = 8192
"""The elements of which a search keeps only the extreme."""


def _reduction(a: Any, axis: Any, keepdims: Any, total: Callable[[Extents, arrays.Reader], Any]) -> Any:
    """`total(extents, read)` reduces one box of the array."""
    shape = shapes.shape_of(a)
    read, axes = arrays.reader(a, shape), shapes.axes_of(axis, len(shape))
    result = arrays.along(shape, axes, lambda extents, whole: total(extents, lambda inner: read(whole(inner))))
    if not constant(keepdims, "`keepdims`"):
        return result
    view = View.of(arrays.in_memory(result))
    kept = iter(view.axes)
    return view.with_axes([Axis(None, ONE, ONE) if number in axes else next(kept) for number in range(len(shape))])


def _accumulation(reducer: str, on_bools: str, *, averages: bool = False) -> Translate:
    def translate(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = FALSE) -> Any:
        own = arrays.result_dtype(a)
        if dtype is not None:
            result = constant_dtype(dtype)
        else:
            result = own if ops.kind(own) in "fc" else ops.FLOAT64 if averages else accumulating(Element(own)).dtype
        if result.kind == "c" and reducer != "add":
            raise Refusal(
                "a product of complex numbers has no parallel order", "Multiply them in a loop over range(...)."
            )
        wide = ops.FLOAT32 if ops.kind(result) == "f" and result.itemsize < 4 else result

        def total(extents: Extents, read: arrays.Reader) -> Any:
            name = on_bools if wide == ops.BOOL else reducer
            tree = arrays.reduced(extents, name, lambda at: complexes.cast(complexes.cast(read(at), result), wide))
            tree = arrays.from_zero(tree) if reducer == "add" else tree
            return complexes.cast(
                ufuncs.apply(arithmetic.divide, tree, shapes.size(extents)) if averages else tree, result
            )

        return _reduction(a, axis, keepdims, total)

    return translate


def _check_filled(a: Any, axis: Any) -> None:
    shape = shapes.shape_of(a)
    tests = [ops.ne(shape[number].data, 0) for number in shapes.axes_of(axis, len(shape))]
    shapes.check(tests, "an array of shape {} has no least or greatest element along that axis", [shape])
    if arrays.result_dtype(a).kind == "c":
        raise Refusal("complex numbers have no order", "Compare their .real or their abs(...).")


def _best(reducer: str, extents: Extents, read: arrays.Reader) -> Any:
    def ordered(index: Sequence[Vector]) -> Num:
        number: Num = read(index)
        return complexes.cast(number, np.dtype(np.uint8)) if number.dtype == ops.BOOL else number  # type: ignore[return-value]

    return arrays.reduced(extents, reducer, ordered)


def _extreme(reducer: str) -> Translate:
    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Any:
        _check_filled(a, axis)
        dtype = arrays.result_dtype(a)
        return _reduction(a, axis, keepdims, lambda *box: complexes.cast(_best(reducer, *box), dtype))

    return translate


def _position_of(reducer: str) -> Translate:
    """The first place that has the extreme. That is NaN if any element is."""

    def total(extents: Extents, read: arrays.Reader) -> Any:
        return _first_place(_best(reducer, extents, read), extents, read)

    def by_slabs(extents: Extents, read: arrays.Reader) -> Any:
        """Only the slab that has the extreme is read a second time."""
        length, *others = extents
        row = ops.maximum(shapes.size(others).data, 1)
        side = emitter().value(ops.maximum(ops.floordiv(_SLAB, row), 1))

        def slab(number: Vector) -> tuple[Extents, arrays.Reader]:
            rows = Num.of(ops.minimum(length.data - side * number, side), INDEX)
            return [rows, *others], lambda at: read([side * number + at[0], *at[1:]])

        slabs = [Num.of((side + length.data - 1) // side, INDEX)]
        bests = arrays.tabulate(slabs, lambda at: _best(reducer, *slab(at[0])))
        number = total(slabs, arrays.reader(bests, slabs)).data
        return Num(total(*slab(number)).data + side * number * row)

    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Any:
        _check_filled(a, axis)
        is_whole = len(shapes.axes_of(axis, rank := len(shapes.shape_of(a)))) == rank
        is_large = is_whole and not emitter().parallel_loops
        return _reduction(a, axis, keepdims, by_slabs if is_large else total)

    return translate


def _first_place(best: Num, extents: Extents, read: arrays.Reader) -> Any:
    def place(index: Sequence[Vector]) -> Num:
        number, flat = ops.cast(read(index).data, to=best.dtype), np.int64(0)
        for extent, position in zip(extents, index, strict=True):
            flat = flat * extent.data + position
        return Num(ops.select(ops.eq(number, best.data) | ops.ne(number, number), emitter().value(flat), 2**63 - 1))

    return arrays.reduced(extents, "minimum", place)


def _logical(reducer: str) -> Translate:
    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Any:
        return _reduction(a, axis, keepdims, lambda box, read: arrays.reduced(box, reducer, lambda at: truth(read(at))))

    return translate


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is not None:
        return ufuncs.deliver(_dot(a, b), out)
    ranks = [len(shapes.shape_of(side)) for side in (a, b)]
    if not all(ranks):
        return ufuncs.apply(arithmetic.multiply, a, b)
    if min(ranks) > 1 and ranks[1] > 2:
        raise Refusal("np.dot of large arrays takes a second operand of up to two axes", "Write @ for batches.")
    return products.matmul(a, b)


def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (View.of(arrays.in_memory(side)) for side in (x1, x2))
    numbers = [shapes.axes_of(axis, side.ndim)[0] for side in (a, b)]
    a, b = (v.with_axes([*v.axes[:k], *v.axes[k + 1 :], v.axes[k]]) for v, k in zip((a, b), numbers, strict=True))
    shapes.check_equal(a.shape[-1:], b.shape[-1:], "the vectors of the shapes {} and {} differ in length")
    return products.along(elementwise.TABLE[np.conj](a) if a.field.is_complex else a, b)


TABLE: dict[Any, Translate] = {
    np.sum: _accumulation("add", "or"),
    np.prod: _accumulation("mul", "and"),
    np.mean: _accumulation("add", "or", averages=True),
    **dict.fromkeys((np.min, np.amin), _extreme("minimum")),
    **dict.fromkeys((np.max, np.amax), _extreme("maximum")),
    np.argmin: _position_of("minimum"),
    np.argmax: _position_of("maximum"),
    np.any: _logical("or"),
    np.all: _logical("and"),
    np.dot: _dot,
    np.vecdot: _vecdot,
    **dict.fromkeys((np.matmul, np.linalg.matmul), products.matmul),
}
