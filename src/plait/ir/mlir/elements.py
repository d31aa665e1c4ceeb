"""The element-wise primitives in arith and math, with guards where those leave a result undefined."""

import math

import numpy as np

from plait.ir.mlir.writer import Ssa, Writer, type_text
from plait.ops import BOOL, FLOAT32, DType, kind

# For floats, for signed integers, and for unsigned integers and bools.
_OPERATIONS = {
    "add": ("arith.addf", "arith.addi", "arith.addi"),
    "sub": ("arith.subf", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.muli"),
    "div": ("arith.divf", "arith.divsi", "arith.divui"),
    "rem": ("arith.remf", "arith.remsi", "arith.remui"),
    "minimum": ("arith.minimumf", "arith.minsi", "arith.minui"),
    "maximum": ("arith.maximumf", "arith.maxsi", "arith.maxui"),
    "neg": ("arith.negf", "", ""),
    "abs": ("math.absf", "", ""),
    "fma": ("math.fma", "", ""),
    "sqrt": ("math.sqrt", "", ""),
    "floor": ("math.floor", "", ""),
    "ceil": ("math.ceil", "", ""),
    "trunc": ("math.trunc", "", ""),
    "rint": ("math.roundeven", "", ""),
    "shl": ("", "arith.shli", "arith.shli"),
    "shr": ("", "arith.shrsi", "arith.shrui"),
    "popcount": ("", "math.ctpop", "math.ctpop"),
    "clz": ("", "math.ctlz", "math.ctlz"),
    "and": ("", "arith.andi", "arith.andi"),
    "or": ("", "arith.ori", "arith.ori"),
    "xor": ("", "arith.xori", "arith.xori"),
    "eq": ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    "ne": ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    "lt": ("arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,"),
    "le": ("arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,"),
}


def apply(w: Writer, name: str, *operands: Ssa, to: DType | None = None) -> Ssa:
    """A primitive on scalars or on vectors. `to` is the result of a conversion."""
    a = operands[0]
    match name:
        case "select":
            condition, b, c = operands
            types = b.type if condition.shape is None else f"{condition.type}, {b.type}"
            return w.value(f"arith.select {condition}, {b}, {c} : {types}", b.dtype, b.shape)
        case "cast":
            return _cast(w, a, np.dtype(to))
        case "bitcast":
            return _convert(w, "bitcast", a, np.dtype(to))
        case "mul_no_nan":
            b = operands[1]
            return apply(w, "select", _plain(w, "ne", b, w.like(b, 0)), _plain(w, "mul", a, b), b)
        case "not":
            return _plain(w, "xor", a, w.like(a, ~a.dtype.type(0)))
        case "neg" if kind(a.dtype) != "f":
            return _plain(w, "sub", w.like(a, 0), a)
        case "abs" if kind(a.dtype) != "f":
            return a if kind(a.dtype) == "u" else _plain(w, "maximum", a, apply(w, "neg", a))
        case "clz" if a.shape and len(a.shape) > 1:  # MLIR 22 cannot lower it in n-D
            return w.reshape(_plain(w, name, w.reshape(a, (math.prod(a.shape),))), a.shape)
        case "shl" | "shr":
            return _shift(w, name, *operands)
        case "floordiv" | "mod":
            return _divide(w, name, *operands)
    return _plain(w, name, *operands)


def _plain(w: Writer, name: str, *operands: Ssa) -> Ssa:
    a = operands[0]
    operation = _OPERATIONS[name][{"f": 0, "i": 1}.get(kind(a.dtype), 2)]
    dtype = BOOL if "cmp" in operation else a.dtype
    return w.value(f"{operation} {', '.join(map(str, operands))} : {a.type}", dtype, a.shape)


def _shift(w: Writer, name: str, a: Ssa, by: Ssa) -> Ssa:
    width, by = 8 * a.dtype.itemsize, _convert(w, "bitcast", by, np.dtype(f"u{by.dtype.itemsize}"))
    if name == "shr" and kind(a.dtype) == "i":
        return _plain(w, name, a, _plain(w, "minimum", by, w.like(by, width - 1)))
    return apply(w, "select", _plain(w, "lt", by, w.like(by, width)), _plain(w, name, a, by), w.like(a, 0))


def _divide(w: Writer, name: str, a: Ssa, b: Ssa) -> Ssa:
    """Neither 0 nor -1 is ever a divisor: the first would trap, and the second can overflow."""
    zero, one = w.like(a, 0), w.like(a, 1)
    trivial = _plain(w, "eq", b, zero)
    if kind(a.dtype) == "i":
        trivial = _plain(w, "or", trivial, _plain(w, "eq", b, w.like(b, -1)))
    divisor = apply(w, "select", trivial, one, b)
    result = _plain(w, "rem" if name == "mod" else "div", a, divisor)
    if kind(a.dtype) == "i":
        rest = _plain(w, "rem", a, divisor)
        signs_differ = _plain(w, "lt", _plain(w, "xor", rest, divisor), zero)
        floored = _plain(w, "add", result, divisor) if name == "mod" else _plain(w, "sub", result, one)
        result = apply(w, "select", _plain(w, "and", _plain(w, "ne", rest, zero), signs_differ), floored, result)
    return result if name == "mod" else apply(w, "select", trivial, _plain(w, "mul", a, b), result)


def _convert(w: Writer, operation: str, a: Ssa, dtype: DType) -> Ssa:
    target = type_text(dtype, a.shape)
    if target == a.type:
        return Ssa(a.name, dtype, a.shape)
    return w.value(f"arith.{operation} {a} : {a.type} to {target}", dtype, a.shape)


def _cast(w: Writer, a: Ssa, dtype: DType) -> Ssa:
    source, target = kind(a.dtype), kind(dtype)
    widens = dtype.itemsize > a.dtype.itemsize or source == "b"
    if dtype == a.dtype:
        return a
    if target == "b":
        return _plain(w, "ne", a, w.like(a, 0))
    if source != "f":
        letter = "s" if source == "i" else "u"
        return _convert(w, f"{letter}itofp" if target == "f" else f"ext{letter}i" if widens else "trunci", a, dtype)
    if a.dtype.itemsize == 2 and dtype != FLOAT32:
        return _cast(w, _cast(w, a, FLOAT32), dtype)
    if target == "f":
        return _convert(w, "extf" if widens else "truncf", a, dtype)
    limits = np.iinfo(dtype)
    result = _convert(w, "fptosi" if target == "i" else "fptoui", a, dtype)
    for condition, value in [
        (_plain(w, "le", a, w.like(a, float(limits.min))), limits.min),
        (_plain(w, "le", w.like(a, float(limits.max + 1)), a), limits.max),
        (_plain(w, "ne", a, a), limits.min),
    ]:
        result = apply(w, "select", condition, w.like(result, value), result)
    return result
