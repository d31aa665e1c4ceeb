"""Time loops over large arrays take several steps at once on each part, and give the same bits."""

import numpy as np
import pytest

import plait as pt
from benchmarks.time_steps import heat
from tests.passes.orders import threads
from tests.passes.watching import compiled_versions


def wave(old, now, new, source, trace):
    for t in range(len(trace)):
        new[1:-1, 1:-1] = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - old[1:-1, 1:-1]
        new[len(new) // 2, 7] += source[t]
        new[0] = new[1]
        new[:, -1] = 0
        trace[t] = new[len(new) // 2 + 3, 9]
        old, now, new = now, new, old


def staggered(e, h, steps):
    for _ in range(steps):
        h[:] += 0.5 * (e[1:] - e[:-1])
        e[1:-1] += 0.5 * (h[1:] - h[:-1])


def random(*shapes, dtype=np.float64):
    return [np.random.default_rng(number).random(shape).astype(dtype) for number, shape in enumerate(shapes)]


CASES = {
    heat: lambda: [*random(*[(101, 90, 83)] * 3, dtype=np.float32), 19],
    wave: lambda: random(*[(700, 601)] * 3, 37, 37),
    staggered: lambda: [*random(500_001, 500_000), 21],
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_tiles_give_numpys_bits_on_any_number_of_threads(function):
    function(*(expected := CASES[function]()))
    kernel = pt.kernel(function)
    with compiled_versions() as versions:
        for count in (1, 2, 3):
            with threads(count):
                kernel(*(got := CASES[function]()))
            for ours, theirs in zip(got, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs)
    assert versions and "it is tiled in time" in kernel.inspect(*got).report


@pytest.mark.parametrize(("boundary", "mode"), [("clamp", "edge"), ("constant", "constant"), ("wrap", "wrap")])
def test_fields_keep_their_boundaries(boundary, mode):
    @pt.kernel
    def diffuse(u, v, steps):
        for _ in range(steps):
            for p in u:
                v[p] = (u[p - (2, 0)] + u[p + (1, 1)]) / 2
            u, v = v, u

    u, v = random(*[(900, 500)] * 2)
    expected = u.copy()
    for _ in range(14):
        padded = np.pad(expected, 2, mode)
        expected = (padded[:-4, 2:-2] + padded[3:-1, 3:-1]) / 2
    with threads(2), compiled_versions() as versions:
        diffuse(*(pt.asfield(each, boundary=boundary) for each in (u, v)), 14)
    np.testing.assert_array_equal(u, expected)
    assert bool(versions) == (boundary != "wrap")


def test_one_array_under_both_names_gets_numpys_answer():
    (got,), (expected,) = (random((101, 90, 83)) for _ in range(2))
    pt.kernel(heat)(got, got, got, 4)
    heat(expected, expected, expected, 4)
    np.testing.assert_array_equal(got, expected)


def test_an_index_that_fails_in_a_later_step_still_does():
    with pytest.raises(IndexError, match=r"source\[t\]"):
        pt.kernel(wave)(*random(*[(700, 601)] * 3, 20, 37))


def with_residual(u, v):
    for _ in range(9):
        v[1:-1] = u[2:] + u[:-2]
        u[:] = v / v.sum()


def in_place(u, _):
    for _ in range(9):
        for i in range(1, len(u)):
            u[i] += u[i - 1]


def periodic(u, v):
    for _ in range(9):
        v[1:-1] = u[2:] + u[:-2]
        v[0] = v[-2]
        u, v = v, u


@pytest.mark.parametrize(
    ("function", "reason"),
    [(with_residual, "must be complete"), (in_place, "reads the neighbours that it writes"), (periodic, "far apart")],
)
def test_the_report_says_what_prevents_it(function, reason):
    assert reason in pt.kernel(function).inspect(*random(99, 99)).report
