"""What Numba code names from Numba works in a kernel, and gives what Numba gives."""

import math

import numpy as np
import pytest

import plait as pt
from tests.frontend.test_arrays import as_python, floats, integers, listed

numba = pytest.importorskip("numba", reason="Numba is the reference")


@numba.vectorize
def ramp(x, knee):
    if x < knee:
        return 0.0
    return x - knee


@numba.vectorize(["int32(int32)", "float32(float32)", "float64(float64)"])
def halved(x):
    return x / 2


@numba.njit
def helper(x):
    return math.floor(x / 3)


def casts(x):
    made = np.zeros(len(x), numba.float32) + np.ones(len(x), dtype=numba.types.uint8)
    return made, numba.int32(x[0] / 7), numba.float32(x[1] / 3), x.astype(numba.boolean), helper(x[2])


def ufuncs(x):
    rows = x.reshape(5, -1)
    return ramp(x, 40), ramp(x[0], 1), ramp(rows, rows[0]), ramp(x[:3], 2), halved(x), halved(x.astype(np.int16))


def typed_lists(x):
    rounded, plain = numba.typed.List.empty_list(numba.float32), numba.typed.List()
    for v in x:
        rounded.append(v / 3)
        plain.append(v / 3)
    return rounded, plain


def chunks(x):
    sums = np.zeros(numba.get_num_threads())
    for k in numba.prange(len(sums)):
        sums[k] = x[k :: len(sums)].sum()
    return sums


@pytest.mark.filterwarnings("ignore:unsafe cast")
@pytest.mark.parametrize("function", [casts, ufuncs, typed_lists, chunks])
def test_as_numba(machine, function):
    ours, theirs = pt.kernel(function)(floats(40)), numba.njit(function)(floats(40))
    assert listed(ours) == listed(theirs)
    for mine, other in zip(ours, theirs, strict=True):
        assert not isinstance(other, np.ndarray) or mine.dtype == other.dtype


def test_a_ufunc_refuses_types_that_it_has_no_loop_for():
    with pytest.raises(pt.CompileError, match="halved"):
        pt.kernel(lambda x: halved(x))(integers(9) * 1j)


def fill_gaps(x):
    for i in numba.prange(1, len(x)):
        if x[i] < 90:
            x[i] = x[i - 1]


def shorten(d):
    for k in range(len(d)):
        for i in numba.prange(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]


def clamp(x):
    for i in numba.prange(len(x)):
        if x[i] > 50:
            x[i] = x[i] / 2


def test_a_prange_keeps_its_order_where_data_decide_whether_iterations_meet(target):
    """Numba runs these in order unless it is given `parallel=True`, and packages rely on that."""
    as_python(fill_gaps, floats(3000))


@pytest.mark.parametrize(("function", "shape"), [(shorten, (50, 50)), (clamp, (50,))])
def test_any_other_prange_stays_parallel(function, shape):
    assert "scf.parallel" in pt.kernel(function).inspect(floats(*shape)).mlir
