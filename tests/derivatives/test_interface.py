"""`grad`, `vjp`, `detach` and `custom_vjp`: from Python, in kernels, and where they refuse."""

import copy
import functools
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import plait as pt
from tests.derivatives.support import check, numbers


def cubes(x, y, scale=1.0):
    return scale * (x**3 * y).sum()


def test_argnums_keywords_and_types():
    x, y = numbers(40).astype(np.float32), numbers(40, seed=1)
    value, (by_y, by_x) = pt.value_and_grad(cubes, (1, 0))(x, y, scale=2)
    assert (by_x.dtype, by_y.dtype, value) == (np.float32, np.float64, pytest.approx(cubes(x, y, 2)))
    np.testing.assert_allclose([by_x, by_y], [6 * x**2 * y, 2 * x**3], rtol=1e-6)
    assert type(by_scale := pt.grad(cubes, -1)(x, y, 3.0)) is float
    assert by_scale == pytest.approx(cubes(x, y))
    assert type(pt.grad(np.sin)(np.float32(0))) is np.float32


def test_one_array_in_two_places_is_two_arguments():
    x = numbers(40)
    np.testing.assert_allclose(pt.grad(cubes)(x, x), 3 * x**3)
    np.testing.assert_allclose(pt.grad(lambda y: (x * y).sum())(x), x)


class Layer(NamedTuple):
    weights: np.ndarray
    bias: float


def test_containers():
    def f(model):
        return (model["layers"][0].weights.sum() + model["layers"][0].bias) * model["count"] * model["gain"]

    gradient = pt.grad(f)({"layers": [Layer(np.ones(40), 2.0)], "count": 3, "gain": 0.5})
    (layer,) = gradient.pop("layers")
    assert (type(layer), layer.weights.tolist(), layer.bias) == (Layer, [1.5] * 40, 1.5)
    assert gradient == {"count": None, "gain": 126}


class Spring:
    stiffness = 3.0

    @pt.kernel
    def energy(self, x):
        return self.stiffness * x * x

    def __call__(self, x):
        return self.energy(x)


def test_any_callable_will_do():
    spring = Spring()
    assert [pt.grad(f)(2.0) for f in (spring, spring.energy, functools.partial(Spring.energy, spring))] == [12] * 3
    spring.stiffness = 4.0
    assert pt.grad(spring)(2.0) == 16
    assert pickle.loads(pickle.dumps(pt.grad(np.sin)))(0.0) == 1


def test_an_unused_argument_has_zeros():
    by_x, by_y = pt.grad(lambda x, y: 1.0, (0, 1))(np.ones(5), 2.0)
    assert (by_x.tolist(), by_y) == ([0] * 5, 0)


def test_the_interpreter_agrees(monkeypatch):
    from tests.derivatives.test_programs import PROGRAMS

    monkeypatch.setenv("PLAIT_TARGET", "interpreter")
    for name in ("swapped_buffers", "red_and_black", "overlapping_assignments", "recurrence_in_each_row"):
        f, args = PROGRAMS[name]
        check(f, *args, compiled=False, tolerance=2e-6)


# Inside kernels


def spring(d, rest):
    return (np.linalg.norm(d) - rest) ** 2


FORCE = pt.grad(spring)


def test_forces_from_an_energy_in_a_parallel_loop(target):
    @pt.kernel
    def forces(x, f, pulls):
        for i in pt.prange(len(x)):
            f[i] = FORCE(x[i], 0.5)
            pulls[i] = pt.value_and_grad(spring, argnums=1)(x[i], 0.5)[1]

    x, f, pulls = numbers(40, 3), np.zeros((40, 3)), np.zeros(40)
    forces(x, f, pulls)
    length = np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(f, 2 * (length - 0.5) * x / length)
    np.testing.assert_allclose(pulls, 1 - 2 * length[:, 0])


def test_descent_within_one_kernel():
    def rough(x):
        x[0] = 1
        return ((x[1:] - x[:-1]) ** 2).sum()

    def descend(x):
        for _ in range(5):
            x[::2] -= 0.1 * pt.grad(rough)(x[::2])
        return x

    np.testing.assert_allclose(pt.kernel(descend)(numbers(90)), descend(numbers(90)))


def test_a_loop_and_a_write_to_a_vector_in_each_iteration():
    def power(v, count):
        for _ in range(count):
            v[0] *= v[1]
        return v[0]

    @pt.kernel
    def run(out):
        for i in pt.prange(len(out)):
            v = np.array([1.0, 2.0])
            out[i, :2] = pt.grad(power)(v, i)
            out[i, 2] = v[0]

    run(out := np.zeros((20, 3)))
    assert out.tolist() == [[2**i, i * 2.0 ** (i - 1), 2**i] for i in range(20)]


def test_the_normal_of_a_sparse_level_set():
    distance = pt.root.pointer("ij", 4).dense("ij", 4).place(np.float64)
    distance[:8, :8] = np.add.outer(np.arange(8), 2 * np.arange(8))
    normal = pt.kernel(lambda at: pt.grad(lambda p: pt.sample(distance, p))(at))
    assert normal(np.array([2.5, 3.25])).tolist() == [1, 2]


# Pullbacks

STATE = numbers(40, seed=3)


def advanced(x, count, rate):
    STATE[...] *= rate
    x *= STATE
    return x * x, count, (rate * rate, x[:2].sum())


def test_a_pullback_outlives_its_arguments():
    x, state = numbers(40), STATE.copy()
    first = x.copy()
    (squares, count, _), pullback = pt.vjp(advanced, x, 7, 2.0)
    np.testing.assert_allclose([squares, x], [(2 * first * state) ** 2, 2 * first * state])
    x[...] = 0
    for scale in (1, 3):
        by_x, by_count, by_rate = pullback((np.full(40, scale), None, (1.0, 0)))
        np.testing.assert_allclose(by_x, 8 * scale * first * state**2)
        assert (count, by_count, by_rate) == (7, None, pytest.approx(4 + scale * squares.sum()))
        np.testing.assert_array_equal(STATE, 2 * state)
    with pytest.raises(ValueError, match=r"shape \(39,\), but its result has \(40,\)"):
        pullback((np.ones(39), None, (1.0, 0)))


@pytest.mark.parametrize("tree", [pt.root.dense("i", 4).dense("i", 2), pt.root.pointer("i", 4).dense("i", 2)])
def test_a_pullback_of_a_field(tree):
    def squared(x):
        for i in x:
            x[i] *= x[i]
        return x

    x = pt.field(tree, np.float64)
    x[2:4] = 3, 5
    result, pullback = pt.vjp(squared, x)
    assert result is x
    for _ in range(2):
        assert pullback(copy.copy(x))[0][1:5].tolist() == [0, 54, 250, 0]


# Rules of one's own


def test_detach():
    def f(x):
        held = pt.detach(x)
        x[0] = 0
        return (held * x).sum() + pt.detach(x[1]) * x[1] + pt.detach(x.view(np.int64)[2] % 2) * 0.0

    expected = (x := numbers(40)).copy()
    expected[:2] *= 0, 2
    np.testing.assert_allclose(pt.grad(f)(x), expected)


def quantised(x, steps):
    return (np.round(x * steps) / steps).view(np.int64).view(np.float64)


STRAIGHT_THROUGH = pt.custom_vjp(quantised, lambda g, x, steps: (g * 2, None))


def test_a_custom_rule_for_arrays_in_a_loop():
    def f(x):
        for _ in range(3):
            x[...] = STRAIGHT_THROUGH(x, 8.0)
        return x.sum()

    assert pt.grad(f)(x := numbers(40)).tolist() == [8] * 40
    assert f(x) == pt.kernel(f)(x) == np.round(8 * numbers(40)).sum() / 8


def test_a_custom_rule_sees_its_arguments_as_they_were():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return x, a + 1

    rule = pt.custom_vjp(root, lambda g, a: (g[0] / pt.grad(np.square)(root(a)[0]) + g[1],))
    scaled = pt.custom_vjp(lambda x, s: x * s, lambda g, x, s: (g * s, (g * x).sum()))

    def f(x, s):
        y = scaled(x, s)
        for i in pt.prange(len(x)):
            first, second = rule(x[i])
            x[i] = first * second * y[i]
        return x.sum()

    check(f, numbers(40), 1.5)


# Refusals


def second_derivative(x):
    return pt.grad(np.sin)(x[0])


def bits(x):
    return (np.float64(x[0]).view(np.int64) + 1).view(np.float64)


def view_of_bits(x):
    x.view(np.int64)[...] += 1
    return x.sum()


def old_value(x):
    total = 0.0
    for i in pt.prange(10):
        total += pt.atomic_add(x, 0, x.shape[0] * i)
    return total


def swapped_if_equal(x):
    pt.atomic_cas(x, 0, 1.0, x[1])
    return x.sum()


def closure(x):
    return pt.custom_vjp(lambda y: y * x[1], lambda g, y: (g,))(x[0])


def writing_rule(x):
    return pt.custom_vjp(lambda y: y.fill(1), lambda g, y: (y,))(x)


def short_rule(x):
    return pt.custom_vjp(lambda y, z: y * z, lambda g, y, z: g)(x[0], x[1])


def carried_broadcast(x):
    y = np.broadcast_to(x[:1], x.shape)
    for _ in range(len(x)):
        y = y * y
    return y.sum()


@pytest.mark.parametrize(
    ("f", "message", "line"),
    [
        (second_derivative, "second derivatives", "pt.grad(np.sin)"),
        (bits, "bits of a float", ".view(np.int64)"),
        (view_of_bits, "view of the bits", ".view(np.int64)"),
        (old_value, "old value of an atomic", "pt.atomic_add"),
        (swapped_if_equal, "atomic_cas", "pt.atomic_cas"),
        (closure, "leaves out a differentiated value", "pt.custom_vjp"),
        (writing_rule, "cannot write to its arguments", "pt.custom_vjp"),
        (short_rule, "tuple of 2 entries", "pt.custom_vjp"),
        (carried_broadcast, "repeats its elements", "for _ in range"),
        (lambda x: x * 2, "returns", "lambda x: x * 2"),
        (pt.grad(np.sum), "second derivatives", ""),
    ],
)
def test_what_has_no_derivative_is_refused_on_its_line(f, message, line):
    x = numbers(40)
    with pytest.raises(pt.CompileError, match=message) as caught:
        pt.grad(f)(x)
    assert line in str(caught.value)
    assert "plait/algorithms" not in str(caught.value)
    np.testing.assert_array_equal(x, numbers(40))


def test_arguments_that_overlap_cannot_be_written():
    def f(x, a, b):
        a[0] = x
        return b.sum()

    room = np.zeros(9)
    for _ in range(3):
        assert pt.grad(f)(1.0, room[::2], room[1::2]) == 0
    with pytest.raises(ValueError, match=r"(?s)`a` overlaps another array.*a\[0\] = x"):
        pt.grad(f)(1.0, room[::2], room[:8:2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pt.grad(3), TypeError, "only a function"),
        (lambda: pt.grad(cubes)(np.arange(3), 1.0), TypeError, "argument 0, which is int64"),
        (lambda: pt.grad(cubes)(1, 1.0), TypeError, "argument 0, which is int"),
        (lambda: pt.grad(cubes)(1j, 1.0), TypeError, "argument 0, which is complex"),
        (lambda: pt.grad(cubes)(object(), 1.0), TypeError, "class object"),
        (lambda: pt.grad(cubes, 2)(1.0, 1.0), TypeError, "missing"),
        (lambda: pt.grad(cubes, "x"), TypeError, "argnums must be"),
        (lambda: pt.grad(cubes, (0, 0)), ValueError, "twice"),
        (lambda: pt.grad(cubes, memory=-1), ValueError, "negative"),
        (lambda: pt.vjp(lambda x: None, 1.0), TypeError, "returns floats"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_error_of_the_function_is_its_own():
    def f(x, n):
        return x[n] ** 2

    with pytest.raises(IndexError, match=r"(?s)x\[40\] is out of bounds.*return x\[n\]"):
        pt.grad(f)(numbers(40), 40)


def test_detach_reaches_into_a_dict_and_refuses_records():
    def product(p):
        return np.sum(pt.detach(p)["a"] * p["a"])

    assert pt.grad(product)({"a": 2.0}) == {"a": 2.0}
    with pytest.raises(pt.CompileError, match="cannot take the records"):
        pt.grad(product)(np.ones(6, [("a", "f8")]))


def test_a_rule_for_an_object():
    class Box:
        def __init__(self, a):
            self.a = a

    doubled = pt.custom_vjp(lambda box: box.a * 2, lambda g, box: (Box(g * 5),))
    assert pt.grad(lambda s: doubled(Box(s)))(2.0) == 5


def test_the_slope_by_a_half_float_is_summed_in_float32():
    def total(x, s):
        t = np.float32(0)
        for i in range(len(x)):
            t += np.float32(x[i] * s)
        return t

    assert pt.grad(total, 1)(np.ones(5000, np.float16), np.float16(1)) == 5000


def test_the_library_in_a_kernel_gives_what_it_does_in_python():
    def calls(a, b):
        return pt.sum(a, 0), pt.prod(a), pt.min(a, 1), pt.max(a), pt.copy(a.T, b)

    a = numbers(40, 30)
    for got, expected in zip(pt.kernel(calls)(a, np.zeros((30, 40))), calls(a, np.zeros((30, 40))), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_the_mlir_of_a_gradient_has_both_sweeps():
    text = pt.grad(lambda x: (x * x * x).sum()).inspect(numbers(2000)).mlir
    assert text.count("scf.parallel") >= 2


def test_a_write_to_an_empty_view():
    def nothing(x, r):
        x[None][1:-1, -1][...] = np.maximum(r[:1], 0.5)
        return x.sum() + r.sum()

    check(nothing, numbers(3), numbers(3, seed=1))
