"""A budget changes how much is computed again, and no bit of a gradient."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import plait as pt
from tests.derivatives.support import check, numbers

pytestmark = pytest.mark.slow

N = 50


def swapping(a, b, steps):
    for _ in range(steps):
        for i in pt.prange(1, len(a) - 1):
            b[i] = 0.9 * b[i] + 0.1 * np.sin(a[i - 1] * a[i + 1])
        a, b = b, a
    return (a * a).sum()


def making_arrays(a, b, steps):
    before = now = a
    for step in range(steps):
        before, now = now, 0.5 * before + np.sin(now * b) if step % 3 else now
        b[step % len(b)] *= 0.99
    b[...] = 0
    return (now * now).sum()


def nested(a, b, steps):
    total, step = 0.0, 0
    while step < steps:
        for _ in range(step % 7):
            a += 0.1 * np.cos(a * b)
            total = 0.9 * total + a[step % len(a)] ** 2
        step += 1
    for i in range(1, len(a)):
        b[i] = np.sin(b[i - 1] * a[i])
    return total * b.sum()


@pytest.mark.parametrize("f", [swapping, making_arrays, nested])
def test_any_budget_gives_the_same_bits(f):
    args = numbers(N), numbers(N, seed=1)
    check(f, *args, 9, memory=20_000)
    outcomes = set()
    for memory in (None, 200_000, 40_000, 23_000, 20_000):
        own = copy.deepcopy(args)
        value, gradients = pt.value_and_grad(f, (0, 1), memory=memory)(*own, 150)
        outcomes.add(b"".join(each.tobytes() for each in (value, *gradients, *own)))
    assert len(outcomes) == 1


def test_the_interpreter_replays_too(monkeypatch):
    args = numbers(8), numbers(8, seed=1)
    expected = pt.grad(swapping)(*copy.deepcopy(args), 20)
    monkeypatch.setenv("PLAIT_TARGET", "interpreter")
    np.testing.assert_array_equal(pt.grad(swapping, memory=1600)(*args, 20), expected)


def test_too_small_a_budget_says_what_would_do():
    args, plain = [(numbers(N), numbers(N, seed=1)) for _ in range(2)]
    with pytest.raises(ValueError, match=r"(?s)memory=100 is too small.*for _ in range") as caught:
        pt.grad(swapping, memory=100)(*args, 100)
    swapping(*plain, 100)
    np.testing.assert_allclose(args, plain)
    enough = int(str(caught.value).split("about ")[1].split()[0].replace(",", ""))
    assert enough < 8 * N * 20
    assert pt.grad(swapping, memory=enough)(*args, 100).any()


def test_a_replay_prints_nothing(capsys):
    def f(x):
        for step in range(60):
            x *= np.cos(x)
            print(step)
        return x.sum()

    pt.grad(f, memory=4000)(numbers(N))
    assert capsys.readouterr().out.split() == [str(step) for step in range(60)]


PEAK = """
import resource, numpy as np, plait as pt
from benchmarks.differentiated import wave
speed = np.full((512, 512), 0.5, np.float32)
pulse = np.random.default_rng(0).random((512, 512), np.float32)
assert np.isfinite(pt.grad(wave)(speed, pulse, pulse * 0, 10_000)).all()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.own_process
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
def test_a_long_simulation_stays_under_a_gigabyte(request):
    done = subprocess.run([sys.executable, "-c", PEAK], cwd=request.config.rootpath, capture_output=True, text=True)
    assert int(done.stdout or 0) * 1024 in range(1, 10**9), done.stderr
