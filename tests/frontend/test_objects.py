"""Objects from outside, lists and iterators behave in a kernel as they do in Python, or are refused."""

import enum
import functools

import numpy as np
import pytest

import plait as pt
from plait.frontend import builtins


def test_the_attributes_of_an_enum_member_are_current(target):
    class Material(enum.IntEnum):
        WATER = 1

        def doubled(self):
            return 2 * self.density

    class Other(enum.IntEnum):
        ONE = 1

    @pt.kernel
    def weight(material):
        return material.doubled() + Material.WATER.density + material.value + Other.ONE.density

    Other.ONE.density = 100
    for Material.WATER.density in (1.0, 1.0, 1.0, 5.0, 7.0):
        assert weight(Material.WATER) == 3 * Material.WATER.density + 101


class Stack:
    def __init__(self):
        self.a, self.settings = np.zeros(3), {"rate": 2.0}

    top = property(lambda self: self.a[0])
    both = property(lambda self: (self.peek(), self.a * 2))
    rest = property(lambda self: self.a[1:])
    rate = property(lambda self: self.settings.get("rate"))
    middle = property(lambda self: np.ma.median(self.a))

    def peek(self):
        return self.top


def test_a_property_sees_the_kernels_own_writes(target):
    def push(s):
        before = s.top
        s.a[0] = 5
        s.rest[0] = s.rate
        return before, s.top, s.both[0], s.both[1][1]

    assert pt.kernel(push)(Stack()) == push(Stack()) == (0, 5, 5, 4)


def overwrite(array, value):
    array[0] = value


def test_a_property_that_does_not_compile_is_refused_only_if_its_array_is_written(target):
    @pt.kernel
    def note(s, out):
        out[0] = s.middle
        out[1] = s.middle

    stack, out = Stack(), np.zeros(2)
    stack.a[:] = 1, 9, 4
    note(stack, out)
    assert out[1] == 4
    pt.kernel(lambda s: overwrite(s.a, s.middle))(stack)
    assert stack.a[0] == 4
    with pytest.raises(pt.CompileError, match="the property `middle` may read `out`"):
        pt.kernel(note)(stack, stack.a[1:])


class Vec(tuple):
    def __add__(self, other):
        return self[0] + other[0], self[1] + other[1]


class Degrees(float):
    def __sub__(self, other):
        return (float(self) - other) % 360


class Backwards(list):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("make", [lambda: np.matrix([[1, 2]]), lambda: Vec((1, 2)), Degrees, lambda: Backwards([1])])
def test_a_class_that_overrides_the_operators_of_its_base_is_refused(make):
    with pytest.raises(pt.CompileError, match=f"its class {type(make()).__name__} overrides"):
        pt.kernel(lambda a: None)(make())


def test_a_class_that_overrides_none_is_taken(interpreter, tmp_path):
    class Tagged(np.ndarray):
        unit = "m"

    class Count(int):
        def __repr__(self):
            return "a count"

    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=2)
    mapped[:] = 3
    assert pt.kernel(lambda a, b, n: a[0] * b[0] * n)(np.ones(2).view(Tagged), mapped, Count(2)) == 6


def test_a_loop_sees_changes_to_what_it_goes_through(target):
    def totals(x):
        items, v, s = [1.0, 2.0, 3.0], np.array([1.0, 2.0, 3.0]), 0.0
        for k, item in enumerate(items):
            if x > 0 and k < 2:
                items[k + 1] = 10 * item
            s += item
        for element in v:
            v[2] += element
            s += element
        return s

    assert [pt.kernel(totals)(x) for x in (np.float64(1), np.float64(-1))] == [totals(1), totals(-1)]


def test_a_loop_cannot_grow_its_own_list():
    def grow():
        items = [1]
        for item in items:
            if len(items) < 3:
                items.append(item)

    with pytest.raises(pt.CompileError, match="changes the length of the list"):
        pt.kernel(grow)()


@pytest.mark.parametrize("source", ["(v for v in t)", "zip(t, t)", "map(abs, t)", "enumerate(t)", "reversed(t)"])
def test_an_iterator_is_used_up(program, source):
    module = program(f"def f(t):\n    items = {source}\n    return len(list(items)) + len(list(items))")
    with pytest.raises(pt.CompileError, match="already been used up"):
        pt.kernel(module.f)((1, 2))


def test_tuples_stay_tuples(target):
    def look_up(k):
        steps = (1, 0), (0, 1)
        return len(steps[k[0]] + steps[0]), steps[k[0]][1] + k[0], (1, 1) == 1

    assert pt.kernel(look_up)(np.ones(1, np.uint8)) == look_up(np.ones(1, np.uint8))


def test_numbers_from_outside_compile_once_more_in_all(target):
    class Sliders:
        gravity, steps, friction, offset = 9.8, 3, np.float32(0.5), 1

        @pt.kernel
        def step(self, x):
            for _ in range(self.steps):
                x[0] = x[0] * self.friction + self.gravity + self.offset

    sliders = Sliders()
    plain = functools.partial(Sliders.step._function, sliders)
    for name in ("gravity", "gravity", "steps", "friction", "offset"):
        sliders.step(ours := np.ones(1))
        plain(theirs := np.ones(1))
        assert ours == theirs
        setattr(sliders, name, getattr(sliders, name) + 1)
    sliders.step(np.ones(1))
    assert len(Sliders.step._specialisations) == 2


def test_a_billion_inlined_calls_are_refused(program):
    helpers = "".join(f"def g{k + 1}(v): return g{k}(g{k}(v))\n" for k in range(30))
    with pytest.raises(pt.CompileError, match="`g0` would be inlined more than 4,096 times"):
        pt.kernel(program(f"def g0(v): return v\n{helpers}").g30)(0.5)


@pytest.mark.parametrize("start", ["(1,)", "[1]", "'a'"])
def test_a_billion_items_are_refused(program, start):
    with pytest.raises(pt.CompileError, match="the limit is 65,536"):
        pt.kernel(program(f"def f():\n    t = {start}\n" + "    t = t + t\n" * 30).f)()


@pytest.mark.parametrize("loop", ["range", "pt.grid"])
def test_nested_totals_are_not_translated_exponentially_often(program, interpreter, monkeypatch, loop):
    depth, tab = 13, "    "
    lines = ["def f(x):", tab + "t0 = 0"]
    for k in range(1, depth + 1):
        lines += [f"{tab * k}for i{k} in {loop}(len(x)):", f"{tab * (k + 1)}t{k} = 0"]
    lines += [f"{tab * (depth + 1)}t{depth} += abs(x[0])"]
    lines += [f"{tab * (k + 1)}t{k - 1} += t{k}" for k in range(depth, 0, -1)] + [tab + "return t0"]
    passes = []
    monkeypatch.setitem(builtins._TABLE, abs, lambda value: passes.append(value) or value)
    assert pt.kernel(program("\n".join(lines)).f)(np.full(1, 3, np.float32)) == 3
    assert len(passes) <= 3 * depth
