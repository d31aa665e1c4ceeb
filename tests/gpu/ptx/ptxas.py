"""Have NVIDIA's assembler check PTX, which needs no GPU."""

import re
import shutil
import subprocess

import pytest

from plait.backend import GPU_TARGETS

TARGETS = tuple(GPU_TARGETS)
needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas, of the CUDA toolkit, is not on the PATH")


def assemble(ptx, target, folder):
    """What ptxas says of the kernels' resources."""
    assert not re.search(r"\.(approx|ftz|full)\b|\bmad(\.r\w+)?\.f(32|64)|\b(add|sub|mul)\.f(32|64)", _plain(ptx))
    (path := folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "--verbose", f"--gpu-name={target}", path, "--output-file", folder / "kernel.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def _plain(ptx):
    """Without the atomic additions, which name no rounding and cannot be fused."""
    return re.sub(r"\b(atom|red)\.\S+", "", ptx)
