"""What `pt.debug` adds to a function: a check after each operation that could make a NaN, and the choice of the
interpreter for a call whose iterations could race."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.dependence import dependences
from plait.analysis.nests import Nest
from plait.ir import Builder, Function, Op, Region, Value
from plait.ir.operations import Composite, Elementwise, For, Load, Parallel, Store
from plait.ops import Vector, kind
from plait.races.proofs import scopes_in

_MAKE_NAN = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "mod", "floordiv", "fmod"})


def trap_nans(function: Function) -> None:
    """Works in place, on the front end's IR."""
    _trap_in(Builder(), function.body, ())


def _trap_in(b: Builder, region: Region, around: Sequence[Op]) -> None:
    old, region.ops = region.ops, []
    with b.inside(region):
        for op in old:
            for inner in op.regions:
                _trap_in(b, inner, [*around, op] if isinstance(op, For | Parallel) else around)
            region.ops.append(op)
            b.site = op.site
            if isinstance(op, Composite) or (isinstance(op, Elementwise) and op.name in _MAKE_NAN):
                _trap_operation(b, op, around)
            elif isinstance(op, Parallel):
                _trap_totals(b, op, around)


def _trap_operation(b: Builder, op: Op, around: Sequence[Op]) -> None:
    if kind(op.results[0].dtype) == "f":
        made, given = (reduce(ops.or_, (_is_nan(b, each) for each in values)) for values in (op.results, op.operands))
        name = op.function.name if isinstance(op, Composite) else op.name
        _check(b, made & ~given, name, op.operands if len(op.operands) <= 3 else (), around)


def _trap_totals(b: Builder, loop: Parallel, around: Sequence[Op]) -> None:
    """Infinities of both signs make a NaN in a total, of which the loop must then also say whether a term was one."""
    for slot in loop.ordered_results(fastmath=False):
        with b.inside(loop.body):
            loop.body.results += (flag := _is_nan(b, loop.body.results[slot]),)
        loop.results += (given := Value(b, flag.type, loop),)
        loop.set_attributes({**loop.attrs, "reducers": (*loop.reducers, "or")})
        _check(b, _is_nan(b, loop.results[slot]) & ~given, "this loop's total", (), around)


def _is_nan(b: Builder, value: Value) -> Value:
    return b.apply(ops.ne, [value, value], ops.BOOL)


def _check(b: Builder, is_new: Value, name: str, operands: Sequence[Value], around: Sequence[Op]) -> None:
    parallel = [op for op in around if isinstance(op, Parallel)]
    index = [each for op in parallel or around for each in (op.body.args if parallel else op.body.args[:1])]
    is_any = reduce(ops.or_, (is_new[at] for at in np.ndindex(is_new.shape)), b.value(False))
    values = [~is_any, is_new, *index, *operands]
    b.emit("check", values, error=partial(_nan_error, name, len(index)), unordered=True, is_passive=True)


def _nan_error(name: str, rank: int, is_new: Vector, *values: Any) -> Exception:
    index, element = [int(at) for at in values[:rank]], tuple(np.argwhere(is_new)[0])
    operands = ", ".join(str(np.asarray(each)[element]) for each in values[rank:])
    where = f", at {tuple(index) if rank > 1 else f'index {index[0]}'}" if rank else ""
    return FloatingPointError(f"{f'{name}({operands})' if operands else name} is NaN{where}")


def may_race(function: Function) -> bool:
    """Whether the analysis leaves a doubt about some parallel loop, even if no two fields share memory."""
    for scope in scopes_in(function.body):
        nest, own = Nest(scope.loop), scope.loop.body.own_values()
        for buffer, accesses in nest.accesses.items():
            stores = nest.references([op for op in accesses if isinstance(op, Store) and buffer not in own])
            if any(dependences(nest, stores, nest.references([op for op in accesses if isinstance(op, Load | Store)]))):
                return True
    return False
