"""Small kernels, of LLVM IR or of PTX, for the tests of the emulator itself."""

import re

import llvmlite.binding as llvm
import numpy as np

from tests.gpu.ptx import Module

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

INTEGERS = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}
FLOATS = {"float": "f4", "double": "f8"}
DTYPES = {name: np.dtype(code) for name, code in (INTEGERS | FLOATS).items()}
SUFFIXES = {"float": "f32", "double": "f64"} | {name: name for name in INTEGERS}


def parsed(text):
    """With a declaration for each intrinsic that it calls."""
    calls = {name: (result, args) for result, name, args in re.findall(r"call (\S+) (@llvm[\w.]+)\((.*)\)", text)}
    for name, (result, args) in calls.items():
        text += f"\ndeclare {result} {name}({', '.join(arg.split()[0] for arg in args.split(',') if arg)})"
    module = llvm.parse_assembly(text)
    module.verify()
    return module


def compiled(body, pointers, extra="", cpu="sm_80"):
    """A kernel `k` of LLVM IR, which knows its thread `%t` in the block, and `%i` in the grid."""
    text = f"""{extra}
    define ptx_kernel void @k({", ".join(f"ptr %{name}" for name in pointers.split())}) {{
    entry:
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
      %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
      %first = mul i32 %block, %threads
      %i = add i32 %first, %t
      {body}
      ret void
    }}"""
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu, "+ptx86", opt=2)
    return Module(machine.emit_assembly(parsed(text)))


def written(body, extra="", directives=""):
    """A kernel `k` of PTX with one array, at `%a`. Thread `%t` has an int32 of its own there, at `%own`."""
    return Module(f"""{extra}
    .visible .entry k(.param .u64 array) {directives} {{
      .reg .pred %p<4>; .reg .b32 %r<8>, %t; .reg .b64 %d<4>, %a, %own; .shared .align 16 .b8 s[4096];
      ld.param.u64 %a, [array]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %a;
      {body}
      ret;
    }}""")


def launch(module, blocks, threads, *arrays):
    addresses = [array.ctypes.data.to_bytes(8, "little") for array in arrays]
    module.launch("k", blocks, threads, addresses, [(array.ctypes.data, array.nbytes) for array in arrays])
    return arrays[0]


def per_thread(body, threads=32):
    """What each thread leaves in `%r0`."""
    return launch(written(f"{body} st.global.b32 [%own], %r0;"), 1, threads, np.zeros(threads, "u4"))
