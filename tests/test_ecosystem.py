"""Plait beside PyTorch, Numba, IPython, Jupyter and mypy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as pt

pytestmark = pytest.mark.slow

DEFINITION = '''
import inspect, numpy as np, plait as pt
@pt.kernel
def shift(x, by: int = {by}):
    """Moves every cell."""
    for i in x:
        x[i] += by * {by}
'''
USE = "x = np.zeros(9); shift(x); print(x[8], inspect.signature(shift), shift.__doc__)"
CELLS = [DEFINITION.format(by=2), USE, DEFINITION.format(by=3), USE]
OUTPUT = "4.0 (x, by: int = 2) Moves every cell.\n9.0 (x, by: int = 3) Moves every cell.\n"


@pt.kernel
def double(x, y):
    for p in x:
        y[p] = x[p] + x[p]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not in the `dev` extra, as it is large")


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int64"])
def test_tensors_pass_in_and_out_without_a_copy(torch, name):
    for rows in (9, 9, 9, 12):
        x = torch.arange(rows * 7).reshape(rows, 7).to(getattr(torch, name)).T
        y = torch.zeros(7, 2 * rows, dtype=x.dtype)
        double(x, y[:, ::2])
        assert torch.equal(y[:, ::2], x + x)
        assert not y[:, 1::2].any()
    field = pt.field((7, 12), name)
    shared = torch.from_dlpack(field)
    double(x, field)
    assert torch.equal(shared, x + x)


def test_an_object_with_nothing_but_dlpack_is_shared():
    class Foreign:
        def __init__(self, array):
            self.__dlpack_device__, self.array = array.__dlpack_device__, array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    for size in (9, 9, 9, 20):
        x, y = np.arange(size), np.zeros(size, np.int64)
        double(Foreign(x), Foreign(y))
        np.testing.assert_array_equal(y, 2 * x)


def test_numba_shares_the_process():
    numba = pytest.importorskip("numba", reason="Numba is not in the `dev` extra, as it pins llvmlite")
    x, y = np.arange(9.0), np.zeros(9)
    double(x, y)
    assert numba.njit(lambda values: values[8] + 1)(y) == pt.kernel(lambda values: values[8] + 1)(y) == 17


def test_kernels_are_redefined_in_ipython(tmp_path):
    pytest.importorskip("IPython", reason="needs the `dev` extra")
    text = f"from IPython import InteractiveShell\nfor cell in {CELLS!r}: InteractiveShell.instance().run_cell(cell)"
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    assert (
        subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True, text=True).stdout == OUTPUT
    )


def test_kernels_are_redefined_and_interrupted_in_jupyter(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel", reason="needs the `dev` extra")
    from jupyter_client.manager import start_new_kernel

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager, client = start_new_kernel(startup_timeout=120)
    printed = []

    def collect(message):
        printed.append(message["content"].get("text", ""))
        if "spinning" in printed[-1]:
            manager.interrupt_kernel()

    def run(cell):
        return client.execute_interactive(cell, output_hook=collect, timeout=120, stop_on_error=False)["content"]

    try:
        assert [run(cell)["status"] for cell in CELLS] == ["ok"] * 4
        assert "".join(printed) == OUTPUT
        run("@pt.kernel\ndef spin(x):\n    print('spinning')\n    while x[0] > 0:\n        x[1] += 1")
        assert run("spin(x)")["ename"] == "KeyboardInterrupt"
        assert "x[i] += by * 3" in run("x.flags.writeable = False; shift(x)")["evalue"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_examples_pass_mypy_as_user_code(tmp_path):
    pytest.importorskip("mypy", reason="needs the `dev` extra")
    examples = Path(__file__).parents[1] / "examples"
    # These are slow to check, may be missing, and are not ours.
    others = "[mypy-dask.*,distributed.*,matplotlib.*,scipy.*,torch.*]\nfollow_imports = skip\n"
    settings = f"[mypy]\ncheck_untyped_defs = True\n{others}ignore_missing_imports = True\n"
    (tmp_path / "mypy.ini").write_text(settings)
    (tmp_path / "typo.py").write_text("import plait as pt\npt.layout.coalesce, pt.vector.fma\npt.kernal\n")
    command = [sys.executable, "-m", "mypy", examples, "typo.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert [line.partition(" ")[0] for line in done.stdout.splitlines()] == ["typo.py:3:", "Found"], done.stdout
