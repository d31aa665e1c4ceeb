"""The instruction sets that code can be made for."""

from functools import cache, cached_property

import llvmlite.binding as llvm

from plait._lightclass import lightclass
from plait.backend import GPU_TARGETS
from plait.backend.cpu.system import last_cache_bytes
from plait.backend.llvm.generator import Processor
from plait.passes.core.options import Machine

_V2 = ("cx16", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_LEVELS = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


@lightclass
class Target(Processor):
    @property
    def has_mask_registers(self) -> bool:
        return self.features.issuperset(_V4)

    @cached_property
    def machine(self) -> Machine:
        return Machine(
            register_bits=512 if self.has_mask_registers else 256 if "avx2" in self.features else 128,
            has_ieee_minimum=not self.is_x86,
            has_saturation=not self.is_x86,
            has_wide_conversions=self.has_mask_registers or not self.is_x86,
            has_permutes=self.has_mask_registers,
            masked_itemsize=1 if self.has_mask_registers else 4 if "avx2" in self.features else 16,
            stream_from=3 * last_cache_bytes() // 2 if self.is_x86 else None,
        )


@cache
def host() -> Target:
    try:
        flags = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask every system, and then goes by the CPU's name
        flags = {}
    present, absent = (frozenset(name for name, has in flags.items() if has == wanted) for wanted in (True, False))
    triple = llvm.get_process_triple()
    if "windows" in triple:
        # LLVM's linker gets negative addends and external data wrong in Windows' own object format.
        triple += "-elf"
    return Target("native", triple, llvm.get_host_cpu_name(), present, absent)


def runnable() -> list[str]:
    """The names of the targets whose code this CPU runs."""
    return ["native", *(name for name, features in _LEVELS.items() if host().features.issuperset(features))]


@cache
def find_target(name: str, *, to_run: bool) -> Target:
    native = host()
    if name == "native":
        return native
    if name in _LEVELS:
        triple = native.triple if native.is_x86 else "x86_64-unknown-linux-gnu"
        target = Target(name, triple, name, frozenset(_LEVELS[name]))
        lacking = sorted(target.features - native.features)
        if to_run and lacking:
            raise ValueError(f"this CPU cannot run {name}, as it lacks {', '.join(lacking)}; set PLAIT_TARGET=native")
        return target
    if name == "aarch64" and not to_run:
        return Target(name, "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
    names = ["native", *_LEVELS, "interpreter", *(() if to_run else ("aarch64", *GPU_TARGETS))]
    raise ValueError(f"unknown {'PLAIT_TARGET' if to_run else 'target'} {name!r}; use one of {', '.join(names)}")
