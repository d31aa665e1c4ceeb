"""An exact fused multiply-add of arrays. NumPy has none, and emulating one takes some forty passes."""

import ctypes
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from tests.gpu.ptx.values import F32

_LOOP = """
declare {type} @llvm.fma.{suffix}({type}, {type}, {type})
define void @fused(ptr %as, i64 %count) {{
entry:
  %bs = getelementptr {type}, ptr %as, i64 %count
  %cs = getelementptr {type}, ptr %bs, i64 %count
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %pa = getelementptr {type}, ptr %as, i64 %i
  %pb = getelementptr {type}, ptr %bs, i64 %i
  %pc = getelementptr {type}, ptr %cs, i64 %i
  %a = load {type}, ptr %pa
  %b = load {type}, ptr %pb
  %c = load {type}, ptr %pc
  %result = call {type} @llvm.fma.{suffix}({type} %a, {type} %b, {type} %c)
  store {type} %result, ptr %pa
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""


def for_host(module, name, *argument_types):
    """Compile an LLVM module for this machine, and return one of its functions."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine(cpu, features))
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(None, *argument_types)(engine.get_function_address(name))
    function.engine = engine  # The code lives as long as the engine.
    return function


@cache
def _loop(dtype):
    text = _LOOP.format(type="float" if dtype == F32 else "double", suffix=f"f{8 * dtype.itemsize}")
    return for_host(llvm.parse_assembly(text), "fused", ctypes.c_void_p, ctypes.c_int64)


def fma(a, b, c):
    count = max(len(a), len(b), len(c))
    rows = np.empty((3, count), a.dtype)
    rows[0], rows[1], rows[2] = a, b, c
    _loop(a.dtype)(ctypes.byref(ctypes.c_char.from_buffer(rows)), count)
    return rows[0]
