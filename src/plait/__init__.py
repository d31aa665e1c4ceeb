"""Plait: write a loop once, in logical coordinates, and choose the memory layout separately."""

import typing as _typing
from importlib import import_module as _import_module

from plait import _clock
from plait.errors import CompileError, LayoutError, PlaitError

if _typing.TYPE_CHECKING:
    from plait import layout as layout
    from plait import vector as vector
    from plait._language import custom_vjp, detach, grad, sample, value_and_grad, vjp
    from plait.algorithms.generator import Generator
    from plait.files import load, save
    from plait.layout import Layout, Tensor4DCoord, Tensor5DCoord
    from plait.library.convolutions import conv
    from plait.library.copies import copy
    from plait.library.neighbours import neighbours
    from plait.library.products import matmul
    from plait.library.reductions import max, min, prod, sum
    from plait.prelude.linalg import polar, signed_svd
    from plait.prelude.philox import random
    from plait.runtime import (
        Const,
        atomic_add,
        atomic_cas,
        atomic_max,
        atomic_min,
        debug,
        get_threads,
        grid,
        kernel,
        prange,
        profile,
        set_threads,
    )
    from plait.storage import Field, Tree, asfield, field, root

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Const",
    "Field",
    "Generator",
    "Layout",
    "LayoutError",
    "PlaitError",
    "Tensor4DCoord",
    "Tensor5DCoord",
    "Tree",
    "asfield",
    "atomic_add",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "conv",
    "copy",
    "custom_vjp",
    "debug",
    "detach",
    "field",
    "get_threads",
    "grad",
    "grid",
    "kernel",
    "load",
    "matmul",
    "max",
    "min",
    "neighbours",
    "polar",
    "prange",
    "prod",
    "profile",
    "random",
    "root",
    "sample",
    "save",
    "set_threads",
    "signed_svd",
    "sum",
    "value_and_grad",
    "vjp",
]

# Names load on first use, so that the layout calculator starts without NumPy or LLVM.
_HOMES = {
    "_language": ("custom_vjp", "detach", "grad", "sample", "value_and_grad", "vjp"),
    "algorithms.generator": ("Generator",),
    "files": ("load", "save"),
    "layout": ("Layout", "Tensor4DCoord", "Tensor5DCoord"),
    "library.convolutions": ("conv",),
    "library.copies": ("copy",),
    "library.neighbours": ("neighbours",),
    "library.products": ("matmul",),
    "library.reductions": ("max", "min", "prod", "sum"),
    "prelude.linalg": ("polar", "signed_svd"),
    "prelude.philox": ("random",),
    "runtime": (
        "Const",
        "atomic_add",
        "atomic_cas",
        "atomic_max",
        "atomic_min",
        "debug",
        "get_threads",
        "grid",
        "kernel",
        "prange",
        "profile",
        "set_threads",
    ),
    "storage": ("Field", "Tree", "_unpickle", "asfield", "field", "root"),
}
_SUBMODULES = ("layout", "vector")


if not _typing.TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"plait.{name}")
        for home, names in _HOMES.items():
            if name in names:
                with _import_module("plait._floatmode").default_float_mode():
                    globals()[name] = value = getattr(_import_module(f"plait.{home}"), name)
                return value
        raise AttributeError(f"module 'plait' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})
