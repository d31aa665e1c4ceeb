"""Composition gives A(B(c)) whenever a layout can, and a true counterexample whenever none can."""

import re
import time

import pytest

from plait import LayoutError
from plait.layout import Layout, Swizzle, compatible, composition, explain
from tests.layout.oracle import at, flat, layout_exists, placed, random_layout, random_packing, read, seeded, table

N = 2**20


def check(a, b):
    """Compare with brute force, and say whether the composition exists."""
    wanted = [at(placed(a), index) for index in table(b)]
    try:
        result = composition(a, b)
    except LayoutError as refusal:
        assert not layout_exists(wanted, flat(b.shape)), f"{a} o {b}: {refusal}"
        if claim := re.search(r"gives (-?\d+), but A\(B\((\d+)\)\) = A\(-?\d+\) = (-?\d+)", str(refusal)):
            candidate, index, right = map(int, claim.groups())
            assert candidate != right == wanted[index]
        return False
    assert table(result) == [at(a, index) for index in table(b)], f"{a} o {b} = {result}"
    assert compatible(b.shape, result.shape)
    return True


@pytest.mark.parametrize(
    ("a_strides", "b_strides"),
    [
        pytest.param(range(-4, 30), range(13), id="any"),
        pytest.param(range(-1, 4), range(13), id="jumps that cancel"),
        pytest.param(range(-1, 6), range(-8, 9), id="negative indices"),
        pytest.param(range(30), (0, 1, 2, 4, 8, 16), id="powers of two"),
    ],
)
def test_law_and_completeness(a_strides, b_strides):
    outcomes = [
        check(random_layout(rng, a_strides), random_layout(rng, b_strides, most=3, limit=64)) for rng in seeded(2500)
    ]
    assert 500 < sum(outcomes) < 2000


def test_long_modes_across_jumps_that_cancel():
    found = 0
    for rng in seeded(600):
        first, second, jump = rng.choice([2, 4, 64, 90]), rng.choice([2, 3, 5]), rng.choice([-1, 1])
        a = Layout((first, second, 7), (1, first + jump, second * (first + jump) - jump))
        step = first * second // 2 + rng.randint(-2, 2)
        found += check(a, Layout((rng.randint(65, 130), rng.randint(1, 2)), (step, rng.choice([0, step, 2 * step]))))
    assert found > 30


def test_offsets_on_both_sides():
    outcomes = []
    for rng in seeded(1500):
        a = placed(random_layout(rng, range(-2, 9)), rng.randint(-3, 9), rng.choice([None, Swizzle(1, 1, 2)]))
        outcomes.append(check(a, placed(random_layout(rng, range(-4, 9), most=2), rng.randint(-3, 20))))
    assert 300 < sum(outcomes) < 1200


def test_a_swizzled_right_side():
    moved = 0
    for rng in seeded(600):
        swizzle = Swizzle(rng.randint(1, 2), rng.randint(0, 1), rng.choice([2, 3, -2]))
        a = random_packing(rng, gaps=(1, 1, 2, 3), sizes=(2, 4, 8))
        b = placed(random_packing(rng, gaps=(1, 2), sizes=(2, 4), limit=64), rng.choice([0, 0, 4]), swizzle)
        moved += check(a, b) and composition(a, b).swizzle is not None
    assert moved > 50


def test_explaining_does_not_change_the_answer():
    for rng in seeded(500):
        a, b = random_layout(rng), random_layout(rng, most=2)
        assert explain(composition, a, b).result == (composition(a, b) if check(a, b) else None)


def test_the_refusal_names_the_coordinate():
    with pytest.raises(LayoutError, match=r"(?s)coordinate \(2,1\).*gives 7.*A\(7\) = 8.*mode 0 and mode 1.*Try"):
        composition(read("(6,2):(1,7)"), read("(3,2):(2,3)"))


def test_by_mode():
    a = Layout((12, (4, 8), 5), (59, (13, 1), 1000), offset=7)
    assert composition(a, (3, (None, read("4:2")))) == Layout((3, (4, 4)), (59, (13, 2)), offset=7)
    assert composition(a, [None, None, 2]) == Layout((12, (4, 8), 2), (59, (13, 1), 1000), offset=7)
    assert composition(a, None) == a
    with pytest.raises(LayoutError, match="has 4 modes"):
        composition(a, (1, 1, 1, 1))
    with pytest.raises(LayoutError, match="in mode 1"):
        composition(a, (3, 6))


def test_empty_and_rank_zero():
    assert composition(read("(4,4):(4,1)"), Layout((0, 3))).shape == (0, 3)
    assert composition(read("(4,4):(4,1)"), Layout(())) == Layout(())
    assert composition(Layout(()), read("3:1")) == read("3:0")
    with pytest.raises(LayoutError, match="no elements"):
        composition(Layout((0, 3)), read("2:1"))


def test_swizzles_on_the_left():
    plain, swizzle = read("(8,8):(8,1)"), Swizzle(3, 0, 3)
    assert table(composition(swizzle, plain)) == [swizzle(offset) for offset in table(plain)]
    assert composition(swizzle, composition(swizzle, plain)) == plain
    with pytest.raises(LayoutError, match="already swizzled"):
        composition(Swizzle(1, 0, 1), composition(swizzle, plain))


@pytest.mark.parametrize(
    ("a", "b", "exists"),
    [
        (Layout((N, N), (N, 1)), Layout((N, N), (N, 1)), True),
        (Layout((N, N), (N, 1)), Layout(N, N + 1), True),
        (Layout((N, N), (N, 1)), Layout((N // 2, N // 2), (N + 1, 1)), True),
        (Layout((N, N), (N, 1)), Layout(N * N, 3), False),
        (Layout((N, N), (N, 1)), Layout((N, N), (1, 1)), False),
        (Layout((N, N), (N, 1)), Layout(N * N - 1), False),
        (Layout((N, N), (N, 1)), Layout((N, N), (-1, -N), offset=N * N - 1), True),
        (Layout((N, N), (N, 1)), Layout((N, N), (1, -N)), False),
        (Layout((3, N * N), (16, 1)), Layout(3 * N * N // 4, 4), True),
        (Layout((2,) * 40, tuple(3**k for k in range(40))), Layout((N, N), (N, 1)), True),
        (Layout((2,) * 40, tuple(3**k for k in range(40))), Layout((N, N), (N // 2, 1)), False),
        # In these, carries happen all the time, and their jumps cancel.
        (Layout((2, 3, N * N), (1, 3, 8)), Layout((N, N), (3, 9)), True),
        (Layout((N, N + 1, 2), (1, N + 1, (N + 1) ** 2 - 1)), Layout((N, N), (N + 1, N + 1)), True),
        (Layout((N, N, N), (1, N + 1, N * (N + 1) - 1)), Layout(N, N * N - 1), True),
        (Layout((N * N, 3, 2), (1, N * N + 1, 3 * N * N + 2)), Layout(N * N // 2, 3 * N * N // 2 + 1), True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_huge_layouts_are_decided_at_once(a, b, exists):
    start = time.process_time()
    explanation = explain(composition, a, b)
    assert time.process_time() - start < 1
    if not exists:
        assert "is not a layout" in explanation.steps[-1]
        return
    for index in [0, b.size - 1, *(rng.randrange(b.size) for rng in seeded(200))]:
        assert explanation.result(index) == at(a, b(index))
