"""The LLVM for each element-wise primitive, and for shuffles and votes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from plait.backend.llvm.writer import Writer, element_type, literal, suffix, type_of, vector_type
from plait.ir import Op, Value
from plait.ir.operations import Elementwise, Shuffle
from plait.ops import BOOL

Lowering = Callable[[Writer, Any], None]
"""Takes an operation of the class that its name has in the table."""


def _choose(value: Value, signed: str, unsigned: str, real: str) -> str:
    return {"i": signed, "f": real}.get(value.dtype.kind, unsigned)


def _binary(signed: str, unsigned: str = "", real: str = "") -> Lowering:
    def lower(w: Writer, op: Op) -> None:
        (x, y), (result,) = op.operands, op.results
        name, element = _choose(x, signed, unsigned or signed, real), w.held_element(result)
        if w.module.fastmath and name in ("fadd", "fsub", "fmul"):
            name += " contract"  # no more than that: the math functions rely on their order of operations
        w.set(result, w.let(f"{name} {w.held_type(result)} {w.get(x, element)}, {w.get(y, element)}"), element)

    return lower


def _compare(signed: str, unsigned: str, real: str) -> Lowering:
    def lower(w: Writer, op: Op) -> None:
        x, y = op.operands
        name = _choose(x, f"icmp {signed}", f"icmp {unsigned}", f"fcmp {real}")
        w.set(op.results[0], w.let(f"{name} {type_of(x)} {w.get(x)}, {w.get(y)}"))

    return lower


def _intrinsic(signed: str = "", unsigned: str = "", real: str = "") -> Lowering:
    def lower(w: Writer, op: Op) -> None:
        (result,), name = op.results, _choose(op.operands[0], signed, unsigned, real)
        arguments = [w.typed(operand) for operand in op.operands]
        if name in ("abs", "ctlz"):
            arguments.append(("i1", "false"))  # defined for every input
        type = type_of(result)
        w.set(result, w.call(f"llvm.{name}.{suffix(type)}", type, arguments) if name else arguments[0][1])

    return lower


def _negate(w: Writer, op: Op) -> None:
    type, text = w.typed(op.operands[0])
    is_float = op.operands[0].dtype.kind == "f"
    w.set(op.results[0], w.let(f"fneg {type} {text}" if is_float else f"sub {type} zeroinitializer, {text}"))


def _invert(w: Writer, op: Op) -> None:
    (result,), element = op.results, w.held_element(op.results[0])
    ones = literal(np.ones(result.shape, bool), element)
    w.set(result, w.let(f"xor {w.held_type(result)} {w.get(op.operands[0], element)}, {ones}"), element)


def _by_power_of_two(w: Writer, op: Op) -> None:
    x, y = op.operands
    divisor = int(y.constant.flat[0])
    if op.name == "mod":
        name, number = "and", divisor - 1
    else:
        name, number = _choose(x, "ashr", "lshr", ""), divisor.bit_length() - 1
    constant = literal(np.full(x.shape, number, x.dtype), element_type(x.dtype))
    w.set(op.results[0], w.let(f"{name} {type_of(x)} {w.get(x)}, {constant}"))


def _select(w: Writer, op: Op) -> None:
    (condition, yes, no), (result,) = op.operands, op.results
    type, element = w.held_type(result), w.held_element(result)
    choices = f"{type} {w.get(yes, element)}, {type} {w.get(no, element)}"
    w.set(result, w.let(f"select {type_of(condition)} {w.get(condition)}, {choices}"), element)


def _cast(w: Writer, op: Elementwise) -> None:
    (x,), (result,) = op.operands, op.results
    (source, text), target = w.typed(x), type_of(result)
    grows = result.dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    match x.dtype.kind == "f", result.dtype.kind:
        case _ if op.name == "bitcast" or source == target:
            name = "bitcast"
        case is_float, "b":
            w.set(result, w.let(f"{'fcmp une' if is_float else 'icmp ne'} {source} {text}, zeroinitializer"))
            return
        case True, "f":
            name = "fpext" if grows else "fptrunc"
        case True, _:
            name = _choose(result, "fptosi", "fptoui", "")
        case False, "f":
            name = _choose(x, "sitofp", "uitofp", "")
        case _:
            name = _choose(x, "sext", "zext", "") if grows else "trunc"
    if op.saturate:
        w.set(result, w.call(f"llvm.{name}.sat.{suffix(target)}.{suffix(source)}", target, [(source, text)]))
    elif name.startswith("fpto"):  # a lane that is masked off may be out of range, which must not be poison
        w.set(result, w.let(f"freeze {target} {w.let(f'{name} {source} {text} to {target}')}"))
    else:
        w.set(result, w.let(f"{name} {source} {text} to {target}"))


def _fence(w: Writer, op: Op) -> None:
    """On x86, LLVM would make a slower horizontal add of an add of two shuffles. Other targets have no fence."""
    type, text = w.typed(op.operands[0])
    dtype, shape = op.operands[0].type
    if w.module.target.is_x86 and dtype.itemsize >= 4:  # only floats can be fenced
        floats = vector_type("float" if dtype.itemsize == 4 else "double", shape)
        text = w.let(f"bitcast {type} {text} to {floats}")
        text = w.call(f"llvm.arithmetic.fence.{suffix(floats)}", floats, [(floats, text)])
        text = w.let(f"bitcast {floats} {text} to {type}")
    w.set(op.results[0], text)


def _vote(w: Writer, op: Op) -> None:
    (mask,) = op.operands
    bits = w.let(f"bitcast {type_of(mask)} {w.get(mask)} to i{mask.shape[0]}")
    w.set(
        op.results[0],
        w.let(f"icmp {'ne' if op.name == 'any' else 'eq'} i{mask.shape[0]} {bits}, {-(op.name == 'all')}"),
    )


@lru_cache(maxsize=1024)
def _order(*lanes: int | None) -> str:
    return f"<{len(lanes)} x i32> <{', '.join('i32 poison' if lane is None else f'i32 {lane}' for lane in lanes)}>"


def _shuffle(w: Writer, op: Shuffle) -> None:
    (result,), sources, picks = op.results, op.operands, op.picks.ravel().tolist()
    element = w.held_element(result if result.shape else sources[0])
    type, texts = vector_type(element, result.shape), [w.get(source, element) for source in sources]
    types = [vector_type(element, source.shape) for source in sources]

    def permute(type: str, first: str, second: str, lanes: Sequence[int | None]) -> str:
        return w.let(f"shufflevector {type} {first}, {type} {second}, {_order(*lanes)}")

    if not result.shape:
        w.set(result, w.let(f"extractelement {types[0]} {texts[0]}, i32 {picks[0]}"), element)
        return
    if len(sources) == 2 and sources[0].shape and types[0] == types[1]:
        w.set(result, permute(types[0], texts[0], texts[1], picks), element)
        return
    whole, start = "poison", 0
    for source, source_type, text in zip(sources, types, texts, strict=True):
        end = start + prod(source.shape)
        lanes, start = [pick - start if start <= pick < end else None for pick in picks], end
        if not source.shape and lanes.count(0) == 1:
            whole = w.let(f"insertelement {type} {whole}, {element} {text}, i32 {lanes.index(0)}")
            continue
        if not source.shape:
            source_type, text = type, w.let(f"insertelement {type} poison, {element} {text}, i32 0")
        placed = permute(source_type, text, "poison", lanes)
        blend: list[int | None] = [k if lane is None else len(picks) + k for k, lane in enumerate(lanes)]
        whole = placed if whole == "poison" else permute(type, whole, placed, blend)
    w.set(result, whole, element)


LOWERINGS: dict[str, Lowering] = {
    "add": _binary("add", real="fadd"),
    "sub": _binary("sub", real="fsub"),
    "mul": _binary("mul", real="fmul"),
    "div": _binary("", real="fdiv"),
    "quotient": _binary("sdiv", "udiv"),
    "floordiv": _by_power_of_two,
    "mod": _by_power_of_two,
    "neg": _negate,
    "abs": _intrinsic("abs", "", "fabs"),
    "minimum": _intrinsic("smin", "umin", "minimum"),
    "maximum": _intrinsic("smax", "umax", "maximum"),
    "fma": _intrinsic(real="fma"),
    "sqrt": _intrinsic(real="sqrt"),
    "floor": _intrinsic(real="floor"),
    "ceil": _intrinsic(real="ceil"),
    "trunc": _intrinsic(real="trunc"),
    "rint": _intrinsic(real="roundeven"),
    "popcount": _intrinsic("ctpop", "ctpop"),
    "clz": _intrinsic("ctlz", "ctlz"),
    "shl": _binary("shl"),
    "shr": _binary("ashr", "lshr"),
    "and": _binary("and"),
    "or": _binary("or"),
    "xor": _binary("xor"),
    "not": _invert,
    "eq": _compare("eq", "eq", "oeq"),
    "ne": _compare("ne", "ne", "une"),
    "lt": _compare("slt", "ult", "olt"),
    "le": _compare("sle", "ule", "ole"),
    "select": _select,
    "cast": _cast,
    "bitcast": _cast,
    "fence": _fence,
    "any": _vote,
    "all": _vote,
    "shuffle": _shuffle,
}
