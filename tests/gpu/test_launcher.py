"""Warm calls on a GPU have their guards tested by the launcher, and keep every guarantee of the first call."""

import numpy as np
import pytest

import plait as pt
from plait.storage import find_gpu
from tests.gpu.support import LAYOUTS, assert_same_bits, on, random
from tests.gpu.tensors import QuickTensor
from tests.gpu.test_faults import gathered, shifted
from tests.gpu.test_interop import SIDE_STREAM
from tests.runtime.test_launcher import frames, warm


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.delenv("PLAIT_TARGET", raising=False)


def test_a_warm_call_takes_new_fields_sizes_and_numbers(gpu):
    warm(shifted, *on(gpu, random((9, 40)), random((9, 30))), 1)
    for rows, shift in ((9, 10), (70, 0), (5, 3)):
        x = random((rows, 40), seed=rows)
        there = on(gpu, x, np.zeros((rows, 30), np.float32))
        assert "_call" not in frames(shifted, *there, shift)
        assert_same_bits(there[1], x[:, shift : shift + 30])


def test_a_warm_call_gives_results_and_the_errors_of_the_first(gpu):
    x, good, bad = on(gpu, np.arange(50, dtype=np.float32), np.arange(900) % 50, np.arange(900) % 60)
    with pytest.raises(IndexError) as first:
        pt.kernel(gathered)(x, bad)
    assert warm(gathered, x, good) == 18 * sum(range(50))
    with pytest.raises(IndexError) as later:
        gathered(x, bad)
    assert str(later.value) == str(first.value)
    assert gathered(x, good) == 18 * sum(range(50))


def test_a_warm_call_refuses_a_field_of_the_cpu(gpu):
    x, y = on(gpu, random((9, 40)), random((9, 30)))
    warm(shifted, x, y, 1)
    with pytest.raises(ValueError, match="a kernel runs on one device"):
        shifted(x, y.to("cpu"), 1)


def test_a_warm_call_still_waits_for_a_tensor_of_a_side_stream(driver, monkeypatch):
    x, y = QuickTensor(random((9, 40))), QuickTensor(random((9, 30)))
    warm(shifted, x, y, 1)
    assert not find_gpu("cuda").is_idle()
    monkeypatch.setattr(QuickTensor, "stream", SIDE_STREAM)
    shifted(x, y, 1)
    assert find_gpu("cuda").is_idle()


@pytest.mark.parametrize("layout", ["rows", "columns", "tiles"])
def test_the_library_plans_once_for_each_layout(gpu, layout):
    def run(seed):
        array = random((40, 136), seed=seed)
        x, y = on(gpu, LAYOUTS[layout](array), np.zeros_like(array))
        for axis in (None, 0, 1):
            assert_same_bits(pt.sum(x, axis), pt.sum(array, axis))
        names = frames(pt.copy, x, y) + frames(pt.sum, x, 0)
        assert_same_bits(y, array)
        return names

    run(0), run(1)
    assert {"_call", "_plan", "_views"}.isdisjoint(run(2))
