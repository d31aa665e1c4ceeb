"""From LLVM text to assembly, and to code in this process.

LLVM's optimiser does not run: the passes have done its work, and its code generator alone is several times quicker.
"""

import itertools
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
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


@cache
def _linker() -> Any:
    """JITLink maps an object in one piece. The older linker maps each section by itself, and aborts the process if a
    tree's reserved address space has put them over 2 GB apart; but only it can link for Windows."""
    return llvm.create_lljit_compiler(_machine(host()), use_jit_link=os.name != "nt", suppress_errors=True)


def load(code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> Mapping[str, int]:
    """Link an object file and give the addresses of its exports. The code is unloaded when that mapping is dropped."""
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name, address in {**library_functions(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        library: Mapping[str, int] = builder.link(_linker(), f"plait{next(_numbers)}")
        return library
