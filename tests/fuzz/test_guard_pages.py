"""No vector access leaves its buffer, at any length: the arrays here start or end at a page that cannot be touched."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait.storage import SHORT
from tests.fuzz.inputs import guarded, values
from tests.fuzz.ways import TARGETS

pytestmark = pytest.mark.slow


@pt.kernel
def neighbours(x, y):
    for i in x:
        y[i] = x[i - 1] + x[i + 1]


@pt.kernel
def every_third(x, y):
    for i in y:
        y[i] = x[3 * i]


@pt.kernel
def rotate_rows(x, y):
    for i in pt.grid(x.shape[0]):
        y[i] = np.array([x[i, 1], x[i, 2], x[i, 0]])


@pt.kernel
def transpose(x, y):
    for i, j in x:
        y[j, i] = x[i, j]


@pt.kernel
def look_up(x, where, y):
    for i in y:
        if where[i] < x.shape[0]:
            y[i] = x[where[i]]


@pt.kernel
def short_sums(x, y):
    for j in range(len(y)):
        y[j] = x[:, j].sum() + x[-1 - j % len(x)].sum()


@pt.kernel
def in_strips(x):
    return x / np.std(x, axis=0, keepdims=True)


@pt.kernel
def pick_columns(x, columns, y):
    y[:] = x[:, columns].sum(1)


def sweep(dtype, at_end):
    """Run each kernel at every length up to a few vectors, and compare with NumPy."""

    def array(*shape):
        flat = guarded(int(np.prod(shape)), dtype, at_end=at_end)
        flat[...] = values(flat.shape, dtype, seed=len(flat))
        return flat.reshape(shape)

    x = array(8, 28, 28, 64)
    np.testing.assert_allclose(in_strips(x), in_strips.__wrapped__(x), rtol=1e-5)

    for n in range(SHORT + 1, 132):  # each shorter length would compile again
        for boundary, mode in [("constant", "constant"), ("clamp", "edge"), ("wrap", "wrap")]:
            for x, y in [(array(n), array(n)), (array(n)[::-1], array(n))]:
                neighbours(pt.asfield(x, boundary=boundary), y)
                assert (y == np.pad(x, 1, mode)[:-2] + np.pad(x, 1, mode)[2:]).all()
        with pytest.raises(IndexError):
            neighbours(array(n), array(n))

        every_third(x := array(3 * n - 2), y := array(n))
        assert (y == x[::3]).all()
        rotate_rows(x := array(n, 3), y := array(n, 3))
        assert (y == np.roll(x, -1, axis=1)).all()
        transpose(x := array(n, 9), y := array(9, n))
        assert (y == x.T).all()

        short_sums(x := array(n, 9), sums := np.zeros(9))
        np.testing.assert_allclose(sums, x.sum(0) + x.sum(1)[n - 1 - np.arange(9) % n], atol=1e-3)
        pick_columns(x, columns := np.array([8, 0, 3, 3, 8]), sums := np.zeros(n))
        np.testing.assert_allclose(sums, x[:, columns].sum(1), atol=1e-3)

        x, where, y = array(n), np.arange(n, dtype=np.int32)[::-1] * 2, array(n)
        expected = np.where(where < n, x[where % n], y)
        look_up(x, where, y)
        assert (y == expected).all()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_no_access_leaves_its_buffer(target, dtype):
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.fuzz.test_guard_pages", dtype]
    environment = os.environ | {"PLAIT_TARGET": target}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the pages are guarded with mprotect")
@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_the_guard_pages_do_stop_a_stray_read(at_end, offset):
    script = f"""
import ctypes, resource
from tests.fuzz.inputs import guarded
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
array = guarded(5, "uint8", at_end={at_end})
ctypes.string_at(array.ctypes.data + {offset}, 1)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode < 0


if __name__ == "__main__":
    for at_end in (True, False):
        sweep(sys.argv[1], at_end)
