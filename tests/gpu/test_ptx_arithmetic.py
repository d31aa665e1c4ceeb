"""The PTX emulator's arithmetic, against the same LLVM IR compiled for this machine, and against PTX's own rules."""

import ctypes
import re

import numpy as np
import pytest

from tests.gpu.ptx.fused import for_host
from tests.gpu.ptx.samples import DTYPES, FLOATS, INTEGERS, SUFFIXES, compiled, launch, parsed, per_thread
from tests.ops.exact import hard_fma_operands


def edges(dtype):
    rng = np.random.default_rng(0)
    if dtype.kind == "i":
        info = np.iinfo(dtype)
        values = [0, 1, -1, 2, 3, -7, 31, 32, 64, info.min, info.min + 1, info.max, info.max // 2 + 2]
        values += [value for value in (2**24 + 1, 2**53 + 1, 2**62 + 2**38 + 1) if value < info.max]
        return np.array([*values, *rng.integers(info.min, info.max, 6)], dtype)
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2.5, 1 / 3, 128, 255.5, 65536, 2**31, 2**32, 2**63, 2**64, np.inf]
    sizes = np.array([*sizes, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def assert_like_host(kind, expressions, operands):
    """Each expression is lines of IR over `%a`, `%b` and `%c`, of which the last gives a value of the paired type."""
    count = len(operands[0])
    body = [
        f"%p{name} = getelementptr {kind}, ptr %{name}s, i32 %i\n%{name} = load {kind}, ptr %p{name}" for name in "abc"
    ]
    for n, (result, text) in enumerate(expressions):
        *lines, last = re.sub(r"%([u-z])\b", rf"%\g<1>{n}", text).split(";")
        body += [*lines, f"%r{n} = {last}", f"%at{n} = getelementptr [{count} x i64], ptr %out, i32 {n}, i32 %i"]
        body.append(f"store {result} %r{n}, ptr %at{n}")
    body = "\n".join(body)
    emulated, expected = np.zeros((2, len(expressions), count), "u8")
    launch(compiled(body, "out as bs cs"), count, 1, emulated, *operands)

    loop = f"""define void @k(ptr %out, ptr %as, ptr %bs, ptr %cs) {{
    entry: br label %loop
    loop: %i = phi i32 [0, %entry], [%next, %loop]
      {body}
      %next = add i32 %i, 1
      %more = icmp ult i32 %next, {count}
      br i1 %more, label %loop, label %done
    done: ret void }}"""
    for_host(parsed(loop), "k", *[ctypes.c_void_p] * 4)(*(array.ctypes.data for array in (expected, *operands)))

    for (result, text), *rows in zip(expressions, emulated, expected, strict=True):
        got, wanted = (row.view(DTYPES[result]).reshape(count, -1)[:, 0] for row in rows)
        wrong = (rows[0] != rows[1]) & ~((got != got) & (wanted != wanted))
        assert not wrong.any(), (text, [x[wrong][0] for x in operands], got[wrong][0], wanted[wrong][0])


def edge_triples(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    return a, b, np.random.default_rng(1).permutation(a)


@pytest.mark.parametrize("t", INTEGERS)
def test_integer_arithmetic_is_the_hosts(t):
    width = 8 * DTYPES[t].itemsize
    wide, amount = f"i{2 * width}", f"%x = and {t} %b, {width - 1}"
    divisor = f"%u = add {t} %b, 1; %v = icmp ult {t} %u, 2; %x = select i1 %v, {t} 5, {t} %b"
    same = [
        *(f"{op} {t} %a, %b" for op in ("add", "sub", "mul", "and", "or", "xor")),
        *(f"{divisor}; {op} {t} %a, %x" for op in ("sdiv", "udiv", "srem", "urem")),
        *(f"{op} {t} %a, {n}" for op in ("sdiv", "udiv", "srem", "urem", "shl", "ashr", "mul") for n in (4, 7)),
        *(f"{amount}; {op} {t} %a, %x" for op in ("shl", "lshr", "ashr")),
        *(f"call {t} @llvm.{op}.{t}({t} %a, {t} %b)" for op in ("smin", "smax", "umin", "umax")),
        *(f"call {t} @llvm.{op}.{t}({t} %a, i1 0)" for op in ("abs", "ctlz", "cttz")),
        *(f"call {t} @llvm.{op}.{t}({t} %a)" for op in ("ctpop", "bitreverse", *["bswap"] * (width > 8))),
        *(f"call {t} @llvm.{op}.{t}({t} %a, {t} %b, {t} %c)" for op in ("fshl", "fshr")),
        *(
            f"%x = icmp {order} {t} %a, %b; {extend} i1 %x to {t}"
            for order in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
            for extend in ("zext", "sext")
        ),
        *(
            f"%x = icmp slt {t} %a, %b; %y = trunc {t} %c to i1; %z = {op} i1 %x, %y; select i1 %z, {t} %a, {t} %c"
            for op in ("and", "or", "xor", "add", "icmp eq", "icmp ult")
        ),
        *(
            f"%x = {extend} {t} %a to {wide}; %y = {extend} {t} %b to {wide}; %z = mul {wide} %x, %y;"
            f"%w = lshr {wide} %z, {width}; trunc {wide} %w to {t}"
            for extend in ("zext", "sext")
        ),
        f"%x = mul {t} %a, %c; add {t} %x, %b",
        f"%x = lshr {t} %a, 3; and {t} %x, 15",
        f"%x = shl {t} %a, 2; ashr {t} %x, 5",
        f"%x = freeze {t} %a; sub {t} 0, %x",
        f"xor {t} %a, -1",
    ]
    casts = [(to, f"{op} {t} %a to {to}") for to in FLOATS for op in ("sitofp", "uitofp")]
    for other, dtype in INTEGERS.items():
        for op in ("zext", "sext") if 8 * int(dtype[1]) > width else ():
            casts.append((other, f"%x = {op} {t} %a to {other}; %y = {op} {t} %b to {other}; mul {other} %x, %y"))
        for op in ("zext", "sext") if 8 * int(dtype[1]) < width else ():
            casts.append((t, f"%x = trunc {t} %a to {other}; {op} {other} %x to {t}"))
    assert_like_host(t, [(t, text) for text in same] + casts, edge_triples(DTYPES[t]))


@pytest.mark.parametrize("t", FLOATS)
def test_float_arithmetic_is_the_hosts(t):
    f, other = SUFFIXES[t], "double" if t == "float" else "float"
    orders = [nan + order for nan in "ou" for order in ("eq", "ne", "lt", "le", "gt", "ge")] + ["ord", "uno"]
    same = [
        *(f"{op} {t} %a, %b" for op in ("fadd", "fsub", "fmul", "fdiv")),
        *(f"call {t} @llvm.{op}.{f}({t} %a)" for op in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint")),
        *(f"call {t} @llvm.{op}.{f}({t} %a, {t} %b)" for op in ("minimum", "maximum", "copysign")),
        *(f"%x = fcmp {order} {t} %a, %b; select i1 %x, {t} 1.0, {t} 2.0" for order in orders),
        f"call {t} @llvm.fma.{f}({t} %a, {t} %b, {t} %c)",
        f"%x = fmul {t} %a, %c; fadd {t} %x, %b",
        f"fneg {t} %a",
        f"fdiv {t} 1.0, %a",
    ]
    casts = [(to, f"call {to} @llvm.fpto{sign}i.sat.{to}.{f}({t} %a)") for to in INTEGERS for sign in "su"]
    casts.append((other, f"{'fpext' if t == 'float' else 'fptrunc'} {t} %a to {other}"))
    operands = zip(edge_triples(DTYPES[t]), hard_fma_operands(DTYPES[t], 4000), strict=True)
    assert_like_host(t, [(t, text) for text in same] + casts, [np.concatenate(pair) for pair in operands])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 0xFFFFFFFF;", 0xFFFFFFFF),
        ("shr.u32 %r0, -8, 33;", 0),
        ("shf.l.clamp.b32 %r0, 5, 6, 40;", 5),
        ("bfe.s32 %r0, 0x80000000, 28, 8;", 0xFFFFFFF8),
        ("bfe.s32 %r0, -1, 4, 0;", 0),
        ("bfi.b32 %r0, 0xAB, -1, 28, 8;", 0xBFFFFFFF),
        ("bfind.s32 %r0, -9;", 3),
        ("prmt.b32 %r0, 0x03028100, 0x07060504, 0x7A91;", 0x0700FF81),
        ("prmt.b32.f4e %r0, 0x03020100, 0x07060504, 7;", 0x06050403),
        ("bmsk.clamp.b32 %r0, 28, 40;", 0xF0000000),
        ("szext.wrap.s32 %r0, 0x1A, 36;", 0xFFFFFFFA),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A;", 0x1A),
        ("dp4a.s32.u32 %r0, 0x000002FF, 0x000003FF, 1000;", 1000 - 255 + 6),
        ("add.s16x2 %r0, 0x0001FFFF, 0x00020001;", 0x00030000),
        ("cvt.sat.u8.s32 %r0, 300;", 255),
        ("cvt.rni.s32.f32 %r0, 2.5;", 2),
        ("cvt.rmi.s32.f32 %r0, -0.5;", 0xFFFFFFFF),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", 0x80000000),
        ("cvt.rz.f32.s32 %r0, 0x7FFFFFFF;", 0x4EFFFFFF),
        ("cvt.rp.f32.f64 %r0, 1e-60;", 1),
        ("cvt.rm.f32.f64 %r0, 1e60;", 0x7F7FFFFF),
        ("add.rn.f32 %r0, 0fFFC00001, 1.0;", 0x7FFFFFFF),
        ("min.f32 %r0, 0f7FC00000, 1.0;", 0x3F800000),
        ("testp.subnormal.f32 %p0, 0f00000001; selp.b32 %r0, 7, 8, %p0;", 7),
        ("setp.eq.s32 %p2, 0, 1; setp.lt.and.s32 %p0|%p1, 2, 1, !%p2; mov.b32 %r0, 1; @%p1 mov.b32 %r0, 2;", 2),
        ("{ .reg .b16 low, high; mov.b32 {low, high}, 0x12345678; mov.b32 %r0, {high, low}; }", 0x56781234),
        ("", 0xFFF5FFF5),
        ("ld.shared.b32 %r0, [s+8];", 0xFFF5FFF5),
        (".local .align 4 .b8 frame[8]; ld.local.b32 %r0, [frame+4];", 0xFFF5FFF5),
    ],
)
def test_what_only_ptx_defines(body, expected):
    assert per_thread(body, 1)[0] == expected
