"""Plain functions and methods are inlined, and everything they read stays live."""

import collections
import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np
import pytest

import plait as pt

SCALE = 2
WEIGHTS = (1.0, 2.0)


def affine(x, scale=2, /, shift=0.5, *more, power=1, **unused):
    return (x * scale + shift + sum(more)) ** power


def test_arguments_bind_as_in_python(target):
    def calls(x):
        return affine(x), affine(x, 3, shift=1), affine(*(x, 1, 2, 3, 4), power=2), affine(x, colour="red")

    assert pt.kernel(calls)(1.5) == calls(1.5)
    assert pt.kernel(affine)(1.5, 3, 1, 7, power=2, colour="red") == affine(1.5, 3, 1, 7, power=2)


def test_lambdas_nested_functions_and_higher_order_functions(target):
    def twice(f):
        return lambda x: f(f(x))

    def work(x, f, g):
        def shifted(y, by=1):
            return y + offset * by

        offset = 3
        first = twice(shifted)(x)
        for _ in range(2):
            offset += x
        return first, shifted(x, by=2), twice(twice(f))(x), g(x), functools.reduce(lambda a, b: a * b, (x, x, 2))

    f, g = lambda x: x + 1, functools.partial(affine, shift=4)
    assert pt.kernel(work)(5, f, g) == work(5, f, g)


def test_a_decorated_function_is_inlined_with_its_wrapper(target):
    def negated(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return -function(*args, **kwargs)

        return wrapper

    decorated = negated(affine)
    assert pt.kernel(lambda x: decorated(x, shift=1))(2) == -5


def test_a_kernel_calls_a_kernel(target):
    @pt.kernel
    def total(x):
        s = 0
        for i in x:
            s += x[i]
        return s

    @pt.kernel
    def normalise(x):
        s = total(x)
        for i in x:
            x[i] /= s

    x = np.array([1.0, 3.0])
    normalise(x)
    assert x.tolist() == [0.25, 0.75]


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


@dataclasses.dataclass
class Simulation:
    x: np.ndarray
    rate: float = 1.0
    mode: Mode = Mode.ADD
    __hidden = 100

    @property
    def doubled(self):
        return 2 * self.rate

    @staticmethod
    def square(value):
        return value * value

    def change(self, value):
        return value + self.doubled if self.mode is Mode.ADD else value * self.square(self.rate)

    @pt.kernel
    def step(self, times=1):
        """Advance."""
        for i in self.x:
            for _ in range(times):
                self.x[i] = self.change(self.x[i])
        return self.__hidden

    @pt.kernel
    def run(self):
        self.step(times=2)


def test_methods_see_the_current_attributes(target):
    first, second = Simulation(np.zeros(3)), Simulation(np.ones(5, np.float32), 3.0, Mode.SCALE)
    assert first.step() == 100
    first.rate = 5.0
    first.run()
    second.step()
    assert (first.x.tolist(), second.x.tolist()) == ([22] * 3, [9] * 5)
    first.x = np.ones(2, np.float16)
    first.step()
    assert first.x.tolist() == [11, 11]


def test_subclasses_and_super(target):
    class Damped(Simulation):
        def change(self, value):
            return super().change(value) / 2

    damped = Damped(np.zeros(2))
    damped.step()
    assert damped.x.tolist() == [1, 1]


class Hit(NamedTuple):
    distance: float
    material: int = 7

    @property
    def near(self):
        return self.distance < 2

    def farther(self, by):
        return Hit(self.distance + by, self.material)


def test_named_tuples(target):
    def nearest(x, start):
        best = start
        for k in range(len(x)):
            if x[k] < best.distance:
                best = Hit(x[k], material=k)
        return best.farther(1).distance, best.material, best.near, Hit(1.0).material

    x = np.array([5.0, 1.5, 3.0])
    assert pt.kernel(nearest)(x, Hit(9.0, -1)) == nearest(x, Hit(9.0, -1))


def test_globals_closures_and_helpers_are_live(target, monkeypatch):
    shift, options = 1, {"sign": 1}

    def helper(x):
        return x * SCALE

    @pt.kernel
    def read(x):
        return options["sign"] * (helper(x) + shift + sum(WEIGHTS))

    assert read(1) == 6
    monkeypatch.setitem(globals(), "SCALE", 2.5)
    shift = 10
    assert read(1) == 15.5
    monkeypatch.setitem(globals(), "WEIGHTS", (1.0, 2.0, 4.0))
    options["sign"] = -1
    assert read(1) == -19.5
    helper = abs  # noqa: F811
    assert read(-1) == -18


def test_a_global_gives_the_same_bits_before_and_after_it_varies(target):
    k = 3

    @pt.kernel
    def use(x, byte):
        chosen = 1
        if k > 2:
            chosen = 2
        return x * (k / 7), x**k, byte + k, byte * chosen, (byte, x)[k % 2]

    arguments = np.float32(1.1), np.uint8(254)
    before = use(*arguments)
    for k in (4, 5, 3):  # noqa: B007
        after = use(*arguments)
    assert [(value.dtype, value) for value in before] == [(value.dtype, value) for value in after]
    assert before[2].dtype == before[3].dtype == np.uint8


def test_numbers_are_compiled_in_where_a_constant_is_needed(target):
    @pt.kernel
    def shaped(n, like):
        v = np.ones(2) if n == 2 else np.zeros(n + 1)
        return v, np.array([k * k for k in range(len(like))])

    assert [part.tolist() for part in shaped(2, np.zeros(6))] == [[1, 1], [0, 1, 4, 9, 16, 25]]
    assert [part.tolist() for part in shaped(3, np.zeros(7))] == [[0] * 4, [0, 1, 4, 9, 16, 25, 36]]


def test_if_on_a_constant_compiles_one_branch(target):
    @pt.kernel
    def pick(x, rank: pt.Const[int], mode, dtype, extra=None):
        value = x[0] if rank == 1 else x[0, 0]
        if mode == "broken":
            raise NotImplementedError
        if extra is not None:
            value += extra[0]
        return dtype(value) if x.ndim == rank and x.dtype == np.float64 and mode in {"a", "b"} else -1

    assert pick(np.full(1, 2.5), 1, "a", np.int8) == 2
    assert pick(np.full((1, 1), 2.5), 2, "b", np.float32, np.ones(1)) == 3.5


def test_fields_come_from_anywhere(target):
    a, b, c = np.ones(3), np.ones(3), np.ones(3)
    holder = {"c": c}

    @pt.kernel
    def bump(fields, which):
        for k, field in enumerate(fields):
            for i in field:
                field[i] += k
        chosen = fields[which]
        chosen[0] = holder["c"][1] * 7

    bump([a, b], 0)
    bump((b, b), 1)
    assert (a.tolist(), b.tolist()) == ([7, 1, 1], [7, 3, 3])


def test_print(target, capsys):
    @pt.kernel
    def show(x, n):
        for k in range(2):
            print("k =", k, x[k], x * 2, n, sep="|")
        print(f"{x[0]:.2f} {n:>{n}} {x.shape} {n > 2}", (n, 0.5), "%d%%" % n, "{}!".format(n), end=".\n")  # noqa: UP031, UP032

    show(np.array([0.1, 2], np.float32), 3)
    assert capsys.readouterr().out == (
        "k =|0|0.1|[0.2 4. ]|3\nk =|1|2.0|[0.2 4. ]|3\n0.10   3 (2,) True (3, 0.5) 3% 3!.\n"
    )


def test_the_message_of_an_assert_is_evaluated_only_on_failure(target):
    @pt.kernel
    def check(x, i):
        assert i != 1, f"x[{i}] is {x[i]}"

    check(np.arange(3), 10)
    with pytest.raises(AssertionError, match=r"x\[1\] is 1"):
        check(np.arange(3), 1)


@pytest.mark.parametrize("swizzle", [None, pt.layout.Swizzle(2, 0, 3), pt.layout.Swizzle(1, 1, -2)])
def test_a_layout_is_a_function_of_run_time_coordinates(target, swizzle):
    @pt.kernel
    def tabulate(layout, out):
        for p in out:
            i, j = p
            out[p] = layout(i, j) + layout(p) + layout(i + 4 * j) + layout((i, (j % 2, j // 2)))

    layout, out = pt.Layout((4, (2, 3)), (2, (1, 8)), offset=3, swizzle=swizzle), np.zeros((4, 6), int)
    tabulate(layout, out)
    assert out.tolist() == [[4 * layout(i, j) for j in range(6)] for i in range(4)]
    with pytest.raises(IndexError, match="index 4 is outside the shape 4"):
        tabulate(layout, np.zeros((5, 6), int))


def test_a_function_can_be_defined_inside_a_loop(target):
    def work(n):
        total = 0
        for k in range(n):

            def weighted(value):
                return k * value  # noqa: B023

            if k == 2:
                continue
            total += weighted(3)
        return total

    assert pt.kernel(work)(5) == work(5)


def test_a_named_tuple_is_made_by_its_own_new():
    class Scaled(collections.namedtuple("Scaled", "x y")):
        def __new__(cls, x, factor=2):
            return super().__new__(cls, x * factor, y=factor)

    def total(value):
        return Scaled(value).x + Scaled(value, factor=5).y

    assert pt.kernel(total)(3) == total(3) == 11
