"""`a @ b` and its relatives at any size, in the order of `pt.matmul`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from plait import ops
from plait.algorithms import derivatives, products
from plait.algorithms.blocking import has_chains, tiling_of
from plait.frontend import arithmetic, arrays, complexes, rules, shapes, strides
from plait.frontend.branching import choose
from plait.frontend.diagnostics import ValueRefusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.values import Num
from plait.frontend.views import Stored, View
from plait.ir import Type
from plait.ops import Vector
from plait.storage.fieldtype import SHORT
from plait.vector._products import CHAIN, SHORT_DOT

_MISMATCH = "cannot multiply arrays of the shapes {} and {}, whose inner extents differ"


def matmul(a: Any, b: Any) -> Any:
    if not (shapes.is_large(a) or shapes.is_large(b)) or _fit_registers(a, b):
        return arithmetic.matmul(a, b)
    left, right = shapes.shape_of(a), shapes.shape_of(b)
    if not (left and right):
        raise ValueRefusal("matmul does not take a 0-D operand; write * to scale")
    shapes.check_equal(left[-1:], right[-2:][:1], _MISMATCH, [left, right])
    if len(left) > 1 and len(right) > 1:
        operands = arrays.in_memory(a), arrays.in_memory(b)
        if not emitter().is_differentiating or ops.kind(arrays.result_dtype(a, b)) != "f":
            return _of_matrices(*operands)
        backward = partial(emitter().inline, derivatives.of_matmul)
        return rules.call(_of_matrices, backward, [strides.plain(each) for each in operands])
    return along(a, b if len(right) == 1 else _swapped(View.of(arrays.in_memory(b))))


def _fit_registers(a: Any, b: Any) -> bool:
    """A vector beside an array whose extents would be compiled in for it, as in `weights @ x[i - 4 : i + 5]`."""
    ranks = [len(shapes.shape_of(side)) for side in (a, b)]
    return ranks == [1, 1] and not shapes.is_large(a, b)


def _swapped(view: View) -> View:
    return view.with_axes([*view.axes[:-2], view.axes[-1], view.axes[-2]])


def along(a: Any, b: Any) -> Any:
    """The sums of products along the last axis. The other axes broadcast."""
    (*rows, depth), (*columns, _) = shapes.shape_of(a), shapes.shape_of(b)
    shape, dtype = shapes.broadcast([rows, columns]), arrays.result_dtype(a, b)
    own = [[*shape, shapes.shape_of(side)[-1]] for side in (a, b)]
    readers = [arrays.reader(side, extents) for side, extents in zip((a, b), own, strict=True)]
    wide = dtype if dtype.kind in "cb" or dtype.itemsize >= 4 or ops.kind(dtype) != "f" else ops.FLOAT32

    def factors(index: Sequence[Vector]) -> list[Any]:
        return [complexes.cast(complexes.cast(read(index), dtype), wide) for read in readers]

    def product(index: Sequence[Vector]) -> Any:
        return (complexes.product if dtype.kind == "c" else arithmetic.multiply)(*factors(index))

    def by_tree(index: Sequence[Vector]) -> Any:
        total = arrays.reduced([depth], "or" if dtype == ops.BOOL else "add", lambda k: product([*index, *k]))
        return complexes.cast(arrays.from_zero(total), dtype)

    def by_chain(index: Sequence[Vector]) -> Any:
        with emitter().looping(body := emitter().region(Type(ops.INT64), Type(wide))):
            k, total = body.args
            body.results = (ops.fma(*(factor.data for factor in factors([*index, k])), total),)
        return complexes.cast(Num(emitter().emit("for", [0, depth.data, wide.type(0)], [Type(wide)], [body])[0]), dtype)

    if ops.kind(dtype) != "f":
        return arrays.tabulate(shape, by_tree)
    is_short = shapes.is_at_most(depth, SHORT_DOT)
    if not shape or is_short.is_constant:
        return choose(is_short, lambda: arrays.tabulate(shape, by_chain), lambda: arrays.tabulate(shape, by_tree))
    result = FieldRef.new(shape, dtype)
    choose(is_short, *(partial(arrays.update, View.of(result), element) for element in (by_chain, by_tree)))
    return result


def _of_matrices(a: Stored, b: Stored) -> Any:
    (*first, rows, depth), (*second, _, columns) = shapes.shape_of(a), shapes.shape_of(b)
    if first and not second:  # the batches are only more rows
        flat = strides.reshaped(strides.plain(a), [shapes.size([*first, rows]), depth])
        return strides.reshaped(_of_matrices(flat, b), [*first, rows, columns])
    result = FieldRef.new([*shapes.broadcast([first, second]), rows, columns], dtype := arrays.result_dtype(a, b))
    is_filled = Num(ops.ne(shapes.size([*result.extents, depth]).data, 0))
    if dtype.kind == "c":
        emitter().inline(products.of_complex, a, b, result)
        return result
    tiling, operands = tiling_of(dtype, emitter().registers()), (strides.plain(a), strides.plain(b), result)
    is_long = has_chains(tiling, shapes.number(depth) or CHAIN + 1)
    is_thin = any(shapes.number(extent) in range(SHORT + 1) for extent in (depth, columns))
    algorithm = products.by_elements if is_thin or emitter().is_for_gpu else products.by_size
    multiply = partial(emitter().inline, algorithm, tiling, is_long, *operands)
    choose(is_filled, multiply, partial(arrays.assign, View.of(result), Num(dtype.type(0))))
    return result
