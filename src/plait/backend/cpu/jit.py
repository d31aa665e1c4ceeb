"""From LLVM text to assembly, and to code in this process.

LLVM's optimiser does not run: the passes have done its work, and its code generator alone is several times quicker.
"""

import itertools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from string import Template
from typing import Any

import llvmlite.binding as llvm

from plait.backend.cpu.system import library_functions
from plait.backend.cpu.targets import Target, host
from plait.storage.system import before_fork

LLVM_VERSION: tuple[int, ...] = llvm.llvm_version_info

_lock = threading.RLock()
_numbers = itertools.count()

_LIBRARIES_A_LINKER = 32
"""A linker keeps some kilobytes of each library that it has unloaded, until it is dropped itself."""

# A child must not inherit LLVM in the middle of a compilation.
before_fork(_lock)


def read_text(name: str, numbers: Mapping[str, int]) -> str:
    """One of this package's files of LLVM text, with numbers for its $names."""
    return Template(Path(__file__).with_name(name).read_text("utf-8")).safe_substitute(numbers)


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{name}" for name in sorted(target.features)] + [f"-{name}" for name in sorted(target.absent)]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small", jit=True
    )


def _parse(text: str, target: Target) -> Any:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    module.verify()  # the code generator would abort the process
    return module


def assemble(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_parse(text, target)))


def compile_object(text: str, target: Target) -> bytes:
    with _lock:
        return bytes(_machine(target).emit_object(_parse(text, target)))


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink maps an object in one piece. The older linker maps each section by itself, and aborts the process if a
    tree's reserved address space has put them over 2 GB apart; but only it can link for Windows."""
    return llvm.create_lljit_compiler(_machine(host()), use_jit_link=os.name != "nt", suppress_errors=True)


class _Library(dict[str, int]):
    """The addresses of some code, which is unloaded when this is dropped."""

    def __init__(self, tracker: Any, linker: Any, exports: Sequence[str]) -> None:
        super().__init__({name: tracker[name] for name in exports})
        self._owners = tracker, linker
        # Left to the collector, the linker could go before the tracker that points into it.
        weakref.finalize(self, lambda _: tracker.close(), linker).atexit = False


def load(code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> Mapping[str, int]:
    """Link an object file and give the addresses of its exports. The code is unloaded when that mapping is dropped."""
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name, address in {**library_functions(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_numbers)
        linker = _linker(number // _LIBRARIES_A_LINKER)
        return _Library(builder.link(linker, f"plait{number}"), linker, exports)
