"""Errors, prints and interruptions on a GPU, and what its kernels refuse."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import plait as pt
from plait.storage import Gpu
from tests.gpu.support import assert_same_bits, check, on, random


@pt.kernel
def shifted(x, y, shift):
    for i, j in y:
        y[i, j] = x[i, j + shift]


@pt.kernel
def gathered(x, index):
    total = 0.0
    for i in index:
        total += x[index[i]]
    return total


@pt.kernel
def row_sums(x, out, length):
    for i in out:
        total = 0.0
        for j in pt.grid(length):
            total += x[i, j]
        assert total > -1000, f"row {i}"
        out[i] = total


def messages(kernel, device, *arguments):
    """Of the error on the GPU, and of that in the interpreter."""
    found = []
    for target, given in (("native", on(device, *arguments)), ("interpreter", arguments)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises((IndexError, AssertionError)) as error:
            patch.setenv("PLAIT_TARGET", target)
            kernel(*given)
        found.append((error.type, str(error.value)))
    return found


def test_the_first_bad_index_is_reported_as_on_the_cpu(gpu):
    index = np.arange(9000) % 50
    index[[4321, 4400, 8000]] = 77, 99, -1
    rows = np.ones((6, 300), np.float32)
    rows[[2, 4]] = -9
    for kernel, *arguments in [
        (shifted, random((20, 40)), random((20, 40)), 3),
        (shifted, random((20, 40)), random((30, 40)), 0),
        (shifted, random((20, 40)), random((20, 40)), 2**62),
        (gathered, random(50), index),
        (row_sums, rows, random(6), 700),
        (row_sums, rows, random(6), 300),
    ]:
        got, expected = messages(kernel, gpu, *arguments)
        assert got == expected
    assert gathered(*on(gpu, np.ones(50, np.float32), index % 50)) == 9000


GUARDS = {
    "0 < i < n - 1": True,
    "not (i < 1 or i + 1 >= n)": True,
    "i != 0 and n - 1 != i": True,
    "i == 5": True,
    "1 <= i <= n - 2": True,
    "0 <= i < n - 1": False,
    "0 < i <= n - 1": False,
    "i > 0 or i < n - 1": False,
    "i != 1 and i != n - 1": False,
    "not 0 < i < n - 1": False,
    "i - 1 < n - 1 and i > 0": False,
}


@pytest.mark.parametrize("guard", GUARDS)
def test_the_host_proves_what_a_branch_keeps_in_bounds_and_no_more(driver, program, guard):
    sim = program(f"""
        @pt.kernel
        def guarded(x, y):
            n = len(x)
            for i in x:
                if {guard}:
                    y[i] = x[i - 1] + x[i + 1]
    """)
    if not GUARDS[guard]:
        got, expected = messages(sim.guarded, "cuda", random(40), random(40))
        assert got == expected
        return
    check(sim.guarded, "cuda", random(40), random(40))
    assert not driver.called("cuStreamQuery")


def test_a_block_stays_together_when_some_of_its_threads_have_failed(gpu):
    @pt.kernel
    def branching(x, index, out):
        for i in out:
            total = 0
            for j in pt.grid(index.shape[1]):
                total += x[index[i, j]]
            for _ in range(total % 3):
                for j in pt.grid(index.shape[1]):
                    total += index[i, j]
            out[i] = total

    index = np.arange(3 * 200).reshape(3, 200) % 41
    got, expected = messages(branching, gpu, np.arange(40), index, np.zeros(3, np.int64))
    assert got == expected


def test_nothing_runs_after_a_loop_has_failed(gpu):
    @pt.kernel
    def two(x, y):
        for i in pt.grid(len(x) + 1):
            x[i] = 1
        for i in y:
            y[i] = 1

    x, y = on(gpu, np.zeros(9), np.zeros(9))
    with pytest.raises(IndexError, match=r"x\[9\] is out of bounds"):
        two(x, y)
    assert not y.to_numpy().any()


def test_prints_come_in_the_order_of_the_program(gpu, capsys):
    @pt.kernel
    def chatty(x):
        print("before", x[0])
        for i in x:
            if i % 100 == 0:
                print(i, x[i] * np.ones(2, np.float32))
        print("after", len(x))

    chatty(x := random(1000))
    expected = capsys.readouterr().out
    chatty(*on(gpu, x))
    assert capsys.readouterr().out == expected


def test_a_kernel_that_cannot_fail_is_left_in_flight_and_another_is_waited_for(driver):
    x, y = on("cuda", random((8, 8)), random((8, 8)))
    shifted(x, y, 0)
    driver.calls.clear()
    shifted(x, y, 0)
    assert [name for name, *_ in driver.called("cuLaunchKernel", "cuStreamQuery", "cuStreamSynchronize")] == [
        "cuLaunchKernel"
    ]
    gathered(*on("cuda", random(9), np.arange(9)))
    assert driver.called("cuStreamQuery")


def test_an_interrupted_call_leaves_no_failure_for_the_next(driver, monkeypatch):
    x, index = on("cuda", np.ones(9, np.float32), np.arange(20))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Gpu, "is_idle", mock.Mock(side_effect=KeyboardInterrupt))
        gathered(x, index)
    assert gathered(x, *on("cuda", np.arange(9))) == 9


@pytest.mark.gpu
@pytest.mark.parametrize("cells", [1, 10**6])
def test_ctrl_c_stops_an_endless_kernel_and_the_next_call_works(hardware, cells):
    @pt.kernel
    def spin(x, limit):
        for i in x:
            while x[i] < limit:
                x[i] = abs(x[i])

    x = pt.field(cells, device=hardware)
    spin(x, 0.0), spin(x, -1.0)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        spin(x, 1.0)
        time.sleep(5)
    assert pt.sum(x)[()] == 0


@pytest.mark.gpu
def test_a_failure_ends_the_threads_that_would_never_end(hardware):
    @pt.kernel
    def spin(x):
        for i in pt.grid(len(x) + 1):
            while x[i] == 0:
                x[i] = abs(x[i])

    with pytest.raises(IndexError, match=r"x\[1024\]"):  # in a warp of its own, which the others cannot hold up
        spin(pt.field(1024, device=hardware))


@pytest.mark.gpu
def test_too_much_printing_is_an_error(hardware, monkeypatch):
    @pt.kernel
    def flood(x):
        for i in x:
            print(np.full(1000, i))

    monkeypatch.setattr(np, "array2string", lambda *_, **__: "")
    with pytest.raises(MemoryError, match="has printed more than 64 MB"), np.printoptions(threshold=1):
        flood(pt.field(9000, device=hardware))


@pytest.mark.gpu
def test_calls_from_many_threads(hardware):
    arrays = [random(300_000, seed=seed) for seed in range(8)]

    def sums(array):
        (x,) = on(hardware, array)
        return {pt.sum(x)[()] for _ in range(200)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(sums, arrays)) == [{pt.sum(array)} for array in arrays]


WEIGHTS = np.float32([0.25, 0.5, 0.25])


def test_small_arrays_go_along_with_their_current_values(gpu, monkeypatch):
    @pt.kernel
    def blur(x, y, offset):
        for i in pt.grid(range(1, len(x) - 1)):
            y[i] = sum(WEIGHTS[k] * x[i + k - 1] for k in range(3)) + offset[x[i] > 0 and 1]

    x, offset = random(40), np.float32([1, 2, 3, 4])[::-2]
    for weights in (WEIGHTS, WEIGHTS * 2):
        monkeypatch.setitem(globals(), "WEIGHTS", weights)
        there, expected = on(gpu, x, 0 * x), 0 * x
        blur(*there, offset), blur(x, expected, offset)
        assert_same_bits(there[1], expected)


def test_data_on_another_device_is_refused_with_its_line(gpu):
    here = random((8, 8))
    (there,) = on(gpu, here)
    with pytest.raises(ValueError, match=r"`x` is on 'cpu' and `y` on 'cuda'.*pt.asfield\(x\).to\('cuda'\)\n.*shifted"):
        shifted(here, there, 0)
    with pytest.raises(ValueError, match="`y` is on 'cpu' and `x` on 'cuda'"):
        shifted(there, here, 0)
    with pytest.raises(ValueError, match="`x` is on 'cpu' and `index` on 'cuda'"):
        gathered(random(2000), *on(gpu, np.arange(5)))
    with pytest.raises(ValueError, match="a GPU takes no dynamic levels"):
        shifted(pt.root.dense("i", 8).dynamic("j", 8).place(np.float32), there, 0)


def test_two_gpus_do_not_mix_and_each_runs_its_own(driver):
    first, second = (pt.asfield(random((8, 8))).to(name) for name in ("cuda", "cuda:1"))
    with pytest.raises(ValueError, match="is on 'cuda:1' and `x` on 'cuda'"):
        shifted(first, second, 0)
    assert pt.sum(second).device == "cuda:1"
    assert_same_bits(pt.sum(second), pt.sum(first))


def test_a_kernel_on_lists_has_no_ptx():
    x = pt.root.dense("i", 8).dynamic("j", 8).place(np.float32)
    with pytest.raises(ValueError, match="`x` has a dynamic level, which a GPU does not take"):
        shifted.inspect(x, random((8, 8)), 0, target="sm_80")
