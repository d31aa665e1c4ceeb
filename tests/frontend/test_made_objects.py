"""Objects and generators in kernels give plain Python's answer, or are refused."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import plait as pt


@dataclasses.dataclass
class Hit:
    t: float
    normal: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    count: int = 0

    def bump(self, by=1):
        self.count += by
        self.normal[0] += self.t
        return self.count

    @property
    def twice(self):
        return 2 * self.t

    def __add__(self, other):
        return Hit(self.t + other.t, self.normal + other.normal)


@dataclasses.dataclass(slots=True)
class Path:
    hit: Hit
    length: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.length = self.hit.t + 1


class Tally:
    def __init__(self, start):
        self.total = start

    def add(self, value):
        if value > 0:
            self.total += value


class Pair(NamedTuple):
    a: float
    b: float


def nearest(v):
    if v > 0.5:
        return Hit(v, np.array([v, 1.0]))
    return Hit(t=-v, count=3)


def aliases(x):
    a = Hit(x[0])
    b, c = a, Hit(x[1])
    b.t += 1
    b.normal += 2
    c.bump(a.bump() + a.bump(by=a.bump()))
    return a.t, a.count, c.count, a.normal[0], (a + c).twice, a is b, a is c


def in_loops(x):
    tally, best = Tally(0.0), Hit(9.0)
    for v in x:
        tally.add(v - 0.3)
        hit = nearest(v)
        hit.bump()
        if hit.t < best.t:
            best = hit
    return tally.total, best.t, best.count, best.normal[0]


def nested(x):
    hit = Hit(x[0])
    path = Path(hit)
    for i in range(len(x)):
        if x[i] > 0.5 and path.hit.bump() > 2:
            path.length += hit.count
    return hit.count, path.length, sum(hit.bump() for _ in range(3)), [hit.bump() for _ in range(2)][1], hit.count


def in_parallel(x):
    y = np.zeros(len(x))
    for i in pt.prange(len(x)):
        hit = nearest(x[i])
        while hit.count < 5:
            hit.bump(2)
        y[i] = hit.normal[0] + (hit.bump() if x[i] > 0.2 else 0) + hit.count
    return y


def replaced(x):
    return Pair(x[0], x[1])._replace(b=x[2])


def above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            yield i, x[i]


def chained(x):
    yield -1, 0.5
    yield from above(x, 0.7)
    for i, v in above(x, 0.9):
        if i > 30:
            return
        yield i, -v


def walker(state, n):
    for _ in range(n):
        state[0] += 1
        yield state[1]


def totals(x):
    total, last = 0.0, -1
    for i, v in chained(x):
        if i == 7:
            continue
        for _, w in above(x, v):
            total += w
        last = i
    return total, last


def leaving(x):
    for limit in (0.2, 0.5, 2.0):
        found = -1
        for i, _ in chained(x * 0.9):
            if i > 40 * limit:
                found = i
                break
        else:
            return found, limit
    return 0, 0.0


def returning(x):
    for i, v in above(x, 0.5):
        if i > 10:
            return v
    return -1.0


def sharing(x):
    state, tally = np.zeros(2), Tally(0.0)
    for v in walker(state, len(x)):
        state[1] += state[0]
        tally.add(v)
    return state[0], state[1], tally.total


def consumed(x):
    weighted = 0.0
    for k, v in enumerate(walker(np.ones(2), len(x)), 1):
        weighted += k * v
    return weighted, sum(walker(np.ones(2), 5)), len(list(walker(np.ones(2), len(x))))


def cells(x):
    yield from pt.prange(len(x))


def from_parallel(x):
    y, count = np.zeros(len(x)), 0
    for i in cells(x):
        v = x[i] * 2
        y[i] = v
        count += v > 1
    return y, count


def by_lane(x):
    y = np.zeros(len(x))
    for p in pt.prange(len(x)):
        for i, v in above(x, x[p]):
            y[p] += v
            if i > 20:
                break
    return y


CASES = (
    aliases,
    in_loops,
    nested,
    in_parallel,
    replaced,
    totals,
    leaving,
    returning,
    sharing,
    consumed,
    from_parallel,
    by_lane,
)


@pytest.mark.parametrize("function", CASES)
def test_it_gives_pythons_answer(target, function):
    kernel = pt.kernel(function)
    for size in (50, 9):
        x = np.random.default_rng(size).random(size)
        np.testing.assert_equal(kernel(x), function(x))


def test_an_object_is_returned():
    made = pt.kernel(nearest)(0.75)
    assert type(made) is Hit and (made.t, made.count, made.normal.tolist()) == (0.75, 0, [0.75, 1])


def shared_by_iterations(x):
    tally = Tally(0.0)
    for i in pt.prange(len(x)):
        tally.add(x[i])
    return tally.total


def in_doubt(x):
    a, b = Hit(1.0), Hit(2.0)
    c = a if x[0] > 0.5 else b
    c.t = 5.0
    return a.t


def kept_method(x):
    hit = Hit(x[0])
    bump = hit.bump
    return bump()


def used_twice(x):
    items, total = above(x, 0.5), 0.0
    for _ in range(len(x)):
        for _, v in items:
            total += v
    return total


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (shared_by_iterations, "iterations share"),
        (in_doubt, "same object"),
        (kept_method, "only be called"),
        (used_twice, "already"),
    ],
)
def test_what_could_differ_from_python_is_refused(function, words):
    with pytest.raises(pt.CompileError, match=words):
        pt.kernel(function)(np.zeros(9))


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        ("v.x", r"v\[0\]"),
        ("v.norm()", "np.linalg.norm"),
        ("v.normalized()", "v / np"),
        ("ti.random()", "pt.Generator"),
        ("pt.Vector([1])", "np.array"),
    ],
)
def test_a_habit_from_taichi_gets_plaits_spelling(program, line, spelling):
    module = program(
        f"import types\nti = types.ModuleType('taichi')\n@pt.kernel\ndef f(x):\n    v = x[0]\n    return {line}"
    )
    with pytest.raises(pt.CompileError, match=spelling):
        module.f(pt.field(5, (np.float32, 3)))
    with pytest.raises(AttributeError, match=r"x\[...\] = array"):
        pt.field(5).from_numpy(np.zeros(5))
