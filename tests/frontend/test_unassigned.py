"""A variable that only some paths assign, or that is None on some, has Python's value, or raises Python's error."""

import contextlib
import random
from functools import partial

import numpy as np
import pytest

import plait as pt
from tests.frontend.test_arrays import as_python, floats, given_to, listed

PROGRAMS = []
given = partial(given_to, PROGRAMS)


@given(floats(50))
def conditions_that_cover_all_cases(x):
    for i in pt.prange(len(x)):
        if x[i] < 50:
            scale, row = 2, x[i] * np.ones(3)
        elif x[i] >= 50:
            scale, row = 0.5, np.zeros(3)
        x[i] = scale * x[i] + row.sum()


@given(floats(50))
def the_first_iteration_starts_it(x):
    for i in range(len(x)):
        if i > 0:
            low, count = min(low, x[i]), count + 1  # noqa: F821
        else:
            low, count = x[i], 1
        peak = max(peak, x[i]) if i else x[i]  # noqa: F821
    return low, count, peak


@given(floats(9, 11))
def an_outer_loop_starts_it(x):
    for i in range(len(x)):
        if i:
            for v in x[i]:
                total += v  # noqa: F821
        else:
            total = 0.0
    return total


@given(floats(9, 11))
def an_earlier_iteration_leaves_an_array(x):
    for i in range(len(x)):
        row = x[i] * 2
        if i and above[0] > 20:  # noqa: F821
            x[i] -= above  # noqa: F821
        above = row  # noqa: F841


@given(floats(50))
def the_last_match_stays(x):
    for i, v in enumerate(x):
        if v < 30:
            last = i
    return last


@given(floats(50), 3)
def ranges_meet(x, n):
    total, span = 0.0, range(n)
    for v in x[:10]:
        for i in span:
            total += x[i]
        span = range(int(v) % 7, 20, 2) if v > 50 else range(n, -1, -1)
    return total, len(span)


@given(floats(2))
def the_least_of_nothing_is_not_reached(x):
    steps = np.diff(x[1:])
    return np.argmin(steps) if x[0] < 0 else 7


def first_above(x, limit):
    for i, v in enumerate(x):
        if v > limit:
            return i, v
    return None


def or_zero(value):
    return 0 if value is None else value


@given(floats(50), 90)
@given(floats(50), 100)
def none_until_found(x, limit):
    best, row, found = None, None, first_above(x, limit)
    for i, v in enumerate(x):
        if v > limit and (best is None or v < best):
            best, row = v, x[i:] * 2
    other = best
    if found:
        x[found[0]] = -1
    return (
        best,
        row,
        found,
        or_zero(other),
        other or -1,
        other and 2 * other,
        row is not None and row[0] > 0,
        not best,
        best if limit else None,
    )


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_as_python(target, function, args):
    as_python(function, *args)


def test_a_path_that_has_not_assigned_it_raises(target):
    with pytest.raises(UnboundLocalError, match=r"(?s)`last` has no value.*return last"):
        pt.kernel(the_last_match_stays)(np.full(9, 99.0))
    with pytest.raises(UnboundLocalError, match="in this iteration of the parallel loop"):
        pt.kernel(conditions_that_cover_all_cases)(np.array([1, 2, 3, 4, np.nan]))
    with pytest.raises(ValueError, match=r"(?s)empty array.*np\.argmin"):
        pt.kernel(the_least_of_nothing_is_not_reached)(np.array([-1.0, 0]))


@pytest.mark.parametrize("loops", ["for v in x:", "for w in x:\n  for v in x:"])
def test_one_that_no_path_can_start_is_refused(program, loops):
    with pytest.raises(pt.CompileError, match="`total` is read before it is assigned"):
        pt.kernel(program(f"def f(x):\n {loops}\n   total += v\n return total").f)(floats(9))


def test_any_other_use_of_none_raises(target):
    kernel = pt.kernel(lambda x: first_above(x, 50)[1] + 1)
    assert kernel(np.arange(60.0)) == 52
    with pytest.raises(TypeError, match=r"`first_above\(x, 50\)` is None here"):
        kernel(np.zeros(60))


@pytest.mark.parametrize(
    "use", ["pair == (1, None)", "None in pair", "all(pair)", "print(pair)", "sum(pair)", "np.array(pair)"]
)
def test_none_is_not_overlooked_inside_a_tuple(program, use):
    with pytest.raises(pt.CompileError, match="may be None"):
        pt.kernel(program(f"def f(x):\n pair = 1, x[0] if x[1] else None\n return {use}").f)(floats(9))


def test_gradient(target):
    def peak_sum(x):
        total = 0.0
        for i in range(len(x)):
            if i == 0 or x[i] > peak:  # noqa: F821
                peak = x[i]
            total += peak * peak
        return total

    assert pt.grad(peak_sum)(np.array([2.0, 1, 3, 0, 1, 5])).tolist() == [8, 0, 18, 0, 0, 10]


def random_block(pick, depth, *, in_loop=False):
    lines = []
    for _ in range(pick((1, 2, 3))):
        a, b, item = pick("abc"), pick("abc"), f"x[(n + {pick(range(9))}) % 9]"
        test = pick((f"{item} > 40", f"{item} < 70", f"{a} is None", f"{a} is not None and {a} > 50", "n > 1"))
        if depth and pick((True, False)):
            head = pick((f"if {test}:", f"if {test}:", f"for v in x[: int({item}) % 4]:", f"for {a} in x[:3]:"))
            lines += [
                head,
                *(f"    {line}" for line in random_block(pick, depth - 1, in_loop=in_loop or "for" in head)),
            ]
            lines += ["else:", *(f"    {line}" for line in random_block(pick, 0, in_loop=in_loop))] * pick((0, 1))
        else:
            leaving = (f"if {test}: break", f"if {test}: continue") * in_loop
            values = item, item, item, "None", b, f"{b} + 1", f"{item} if {test} else {pick((b, 'None'))}"
            lines.append(pick((*(f"{a} = {value}" for value in values), "n += 1", f"if {test}: return {a}", *leaving)))
    return lines


def check_random_programs(program, seeds):
    def outcome(function, x):
        try:
            return listed(function(x))
        except (UnboundLocalError, TypeError):
            return "raises"

    compared = 0
    for seed in seeds:
        pick = random.Random(seed).choice
        starts = [f"{name} = {pick(('None', 'x[0]'))}" for name in "abc" if pick((True, False))]
        lines = [
            "n = 0",
            *starts,
            *random_block(pick, 3),
            *random_block(pick, 2),
            f"return {pick('abc')}",
            "a = b = c = 0",
        ]
        body = "".join(f"    {line}\n" for line in lines)
        kernel = pt.kernel(function := program(f"def f(x):\n{body}").f)
        with contextlib.suppress(pt.CompileError):
            for x in np.random.default_rng(seed).integers(0, 100, (8, 9)).astype(float):
                assert outcome(kernel, x) == outcome(function, x), body
            compared += 1
    assert compared > len(seeds) // 10


def test_random_programs_are_right_or_refused(interpreter, program):
    check_random_programs(program, range(150))
