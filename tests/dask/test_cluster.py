"""Worker processes on loopback give the one-machine bits, for kernels of `__main__` and after one is killed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("distributed", reason="needs the `dask` extra")

SCRIPT = """
import os, signal
import dask.array as da, numpy as np, plait as pt
from distributed import Client, LocalCluster, wait
from plait.dask import map_kernel

WEIGHT = 0.3

def across(x, i, j):
    return x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

@pt.kernel
def blur(x, out):
    for i, j in out:
        out[i, j] = WEIGHT * across(x, i, j)

if __name__ == "__main__":
    WEIGHT = 0.21  # which the workers' own import of this file does not set
    x = np.random.default_rng(0).normal(size=(61, 47)).astype(np.float32)
    expected = np.zeros_like(x)
    blur(pt.asfield(x, boundary="wrap"), expected)
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": "."}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **local)
    with cluster, Client(cluster) as client:
        blurred = map_kernel(blur, da.from_array(x, (13, 19)), halo=1, boundary="wrap").persist()
        wait(blurred)
        print(blurred.compute().tobytes() == expected.tobytes())
        holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
        os.kill(client.run(os.getpid, workers=[holder])[holder], getattr(signal, "SIGKILL", signal.SIGTERM))
        print(pt.sum(blurred).compute().tobytes() == pt.sum(expected).tobytes())
        print(holder not in client.has_what())
"""


def run(*command, folder):
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_stencil_and_its_sum_survive_a_killed_worker(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    assert run("main.py", folder=tmp_path).split() == ["True"] * 3


def test_the_out_of_core_example(tmp_path):
    output = run(Path(__file__).parents[2] / "examples" / "out_of_core.py", "--size", "24", folder=tmp_path)
    first, second = (line.partition(": ")[2] for line in output.splitlines()[1:])
    assert first == second
    assert float(first.partition(",")[0]) == pytest.approx(_roughness(24), rel=1e-4)


def _roughness(size):
    i, j, k = np.indices((size,) * 3)
    volume = np.sin((i + 2 * j + 3 * k) / 50)
    return sum((np.diff(volume, axis=axis) ** 2).sum() for axis in range(3))
