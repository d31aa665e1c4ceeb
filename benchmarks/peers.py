"""Starts Taichi, Numba and PyTorch, in a side's own process, with the threads that the harness asks for."""

import contextlib
import functools
import os
from typing import Any


def start_taichi(**options: Any) -> Any:
    """The `taichi` module, on the CPU."""
    os.environ.update(TI_SKIP_VERSION_CHECK="ON", ENABLE_TAICHI_HEADER_PRINT="False")
    import taichi as ti

    threads = int(os.environ["BENCHMARK_THREADS"])
    with contextlib.redirect_stdout(None):
        ti.init(arch=ti.cpu, cpu_max_num_threads=threads, offline_cache=False, log_level="error", **options)
    return ti


def start_numba() -> tuple[Any, Any]:
    """Numba's decorator for parallel code without checks for division by zero, and its `prange`."""
    import numba

    return functools.partial(numba.njit, parallel=True, error_model="numpy"), numba.prange


def start_torch() -> Any:
    """The `torch` module."""
    import torch

    torch.set_num_threads(int(os.environ["BENCHMARK_THREADS"]))
    return torch
