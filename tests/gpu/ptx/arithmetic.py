"""The meaning of each instruction that only reads and writes a thread's own registers."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tests.gpu.ptx import floats, integers
from tests.gpu.ptx.errors import Fault
from tests.gpu.ptx.fused import fma
from tests.gpu.ptx.values import F32, PRED, TYPES, U32


class Meaning(NamedTuple):
    result: np.dtype
    operands: tuple[np.dtype, ...]
    function: Callable


_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_ORDERS = {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_INTEGER_COMPARISONS = _ORDERS | {
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOAT_COMPARISONS = _ORDERS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}

# In a signature, the result comes first. T is the instruction's type, W twice as wide, u is u32 and p a predicate.
_ANY = {"mov": ("TT", lambda a: a), "selp": ("TTTp", lambda a, b, p: np.where(p, a, b))}
_INTEGER = {
    **{name: ("TTT", function) for name, function in _LOGIC.items()},
    "not": ("TT", np.invert),
    "cnot": ("TT", lambda a: (a == 0).astype(a.dtype)),
    "add": ("TTT", np.add),
    "sub": ("TTT", np.subtract),
    "neg": ("TT", np.negative),
    "abs": ("TT", np.abs),
    "min": ("TTT", np.minimum),
    "max": ("TTT", np.maximum),
    "min.relu": ("TTT", lambda a, b: np.maximum(np.minimum(a, b), 0)),
    "max.relu": ("TTT", lambda a, b: np.maximum(np.maximum(a, b), 0)),
    "mul.lo": ("TTT", np.multiply),
    "mul.hi": ("TTT", integers.multiply_high),
    "mul.wide": ("WTT", integers.multiply_wide),
    "mad.lo": ("TTTT", lambda a, b, c: a * b + c),
    "mad.hi": ("TTTT", lambda a, b, c: integers.multiply_high(a, b) + c),
    "mad.wide": ("WTTW", lambda a, b, c: integers.multiply_wide(a, b) + c),
    "sad": ("TTTT", lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
    "div": ("TTT", integers.divide),
    "rem": ("TTT", integers.remainder),
    "shl": ("TTu", integers.shift_left),
    "shr": ("TTu", integers.shift_right),
    **{
        f"shf.{side}.{mode}": ("TTTu", partial(integers.funnel_shift, left=side == "l", clamp=mode == "clamp"))
        for side in "lr"
        for mode in ("clamp", "wrap")
    },
    "popc": ("uT", integers.popcount),
    "clz": ("uT", integers.leading_zeros),
    "bfind": ("uT", partial(integers.find_bit, as_shift=False)),
    "bfind.shiftamt": ("uT", partial(integers.find_bit, as_shift=True)),
    "brev": ("TT", integers.reverse_bits),
    "bfe": ("TTuu", integers.extract_field),
    "bfi": ("TTTuu", integers.insert_field),
    "prmt": ("TTTT", integers.permute),
    **{f"bmsk.{mode}": ("TTT", partial(integers.make_mask, clamp=mode == "clamp")) for mode in ("clamp", "wrap")},
    **{f"szext.{mode}": ("TTu", partial(integers.extend, clamp=mode == "clamp")) for mode in ("clamp", "wrap")},
    "lop3": ("TTTTT", integers.look_up),
}
_ROUNDED = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_FLOAT = {
    **{name + rounding: ("TTT", function) for name, function in _ROUNDED.items() for rounding in ("", ".rn")},
    "div.rn": ("TTT", np.divide),
    "rcp.rn": ("TT", np.reciprocal),
    "sqrt.rn": ("TT", np.sqrt),
    "fma.rn": ("TTTT", fma),
    "mad.rn": ("TTTT", fma),
    "neg": ("TT", np.negative),
    "abs": ("TT", np.abs),
    **{
        name + nan: ("TTT", partial(floats.extremum, largest=name == "max", nan_wins=bool(nan)))
        for name in ("min", "max")
        for nan in ("", ".NaN")
    },
}
_FLOAT_BITS = {
    "copysign": ("TTT", lambda sign, size: np.copysign(size, sign)),
    **{f"testp.{name}": ("pT", function) for name, function in floats.CLASSES.items()},
}


@cache
def meaning(opcode):
    try:
        match opcode.split("."):
            case words if "approx" in words or "ftz" in words or "full" in words:
                raise Fault("approximate arithmetic, or flushing subnormals, gives other bits than a CPU")
            case ["cvt", *modes, target, source]:
                return _conversion(modes, TYPES[target], TYPES[source])
            case ["setp", order, *logic, kind]:
                return _comparison(order, logic, TYPES[kind])
            case ["dp4a" | "dp2a" as name, *half, a, b]:
                dot = partial(integers.dot, parts=int(name[2]), first=2 * (half == ["hi"]))
                return Meaning(U32, (TYPES[a], TYPES[b], U32), dot)
            case ["prmt", "b32", "f4e"]:
                return Meaning(U32, (U32,) * 3, lambda a, b, c: (integers.join(a, b) >> 8 * (c & 3)).astype(U32))
            case [*name, "s16x2" | "u16x2" as kind]:
                return _paired(meaning(".".join([*name, kind[:3]])))
            case [*name, kind]:
                return _tabulated(".".join(name), TYPES[kind])
    except KeyError:
        raise Fault("unknown instruction") from None


def _tabulated(name, dtype):
    signature, function = _ANY.get(name) or (_FLOAT | _FLOAT_BITS if dtype.kind == "f" else _INTEGER)[name]
    types = {"T": dtype, "u": U32, "p": PRED}
    result, *operands = (integers.wider(dtype) if letter == "W" else types[letter] for letter in signature)
    if dtype == F32 and name in _FLOAT:
        function = _then(function, floats.canonical)
    return Meaning(result, tuple(operands), function)


def _then(first, second):
    return lambda *operands: second(first(*operands))


def _comparison(order, logic, dtype):
    compare = (_FLOAT_COMPARISONS if dtype.kind == "f" else _INTEGER_COMPARISONS)[order]
    if not logic:
        return Meaning(PRED, (dtype, dtype), compare)
    combine = _LOGIC[".".join(logic)]
    return Meaning(PRED, (dtype, dtype, PRED), lambda a, b, c: combine(compare(a, b), c))


def _paired(half):
    def function(*operands):
        halves = zip(*(integers.split(x, 2) for x in operands), strict=True)
        return integers.join(*(half.function(*(x.view(half.result) for x in xs)).view("u2") for xs in halves))

    return Meaning(U32, (U32,) * len(half.operands), function)


def _conversion(modes, target, source):
    match source.kind == "f", target.kind == "f", modes:
        case False, False, []:
            return Meaning(target, (source,), lambda x: x.astype(target))
        case False, False, ["sat"]:
            return Meaning(target, (source,), partial(integers.saturate, dtype=target))
        case True, False, [rounding] | [rounding, "sat"] if rounding in floats.TO_INTEGRAL:
            return Meaning(target, (source,), partial(floats.to_integer, dtype=target, rounding=rounding))
        case _, True, [*rest, "sat"]:
            function = _then(_conversion(rest, target, source).function, floats.saturate)
        case True, True, [rounding] if source == target:
            function = floats.TO_INTEGRAL[rounding]
        case True, True, [] if source.itemsize <= target.itemsize:
            function = partial(floats.to_float, dtype=target, rounding="rn")
        case _, True, ["rn" | "rz" | "rm" | "rp" as rounding]:
            function = partial(floats.to_float, dtype=target, rounding=rounding)
        case _:
            raise KeyError(modes)
    return Meaning(target, (source,), _then(function, floats.canonical) if source == target == F32 else function)
