"""A kernel compiles again exactly when it must."""

import gc
import threading
import weakref

import numpy as np
import pytest

import plait as pt
from plait.runtime import kernels


@pytest.fixture
def compiled(interpreter, monkeypatch):
    """The translations that have been made so far."""
    made, translate = [], kernels.translate

    def counting(*arguments):
        made.append(translate(*arguments))
        return made[-1]

    monkeypatch.setattr(kernels, "translate", counting)
    return made


def scale(x, factor=2):
    for p in x:
        x[p] *= factor


def test_sizes_and_numbers_are_not_compiled_in(compiled):
    kernel = pt.kernel(scale)
    for n in range(5, 9):
        x = np.ones((n, n + 1))
        kernel(x, n) if n % 2 else kernel(factor=n, x=x)
        assert (x == n).all()
    kernel(np.ones((5, 5)))
    assert len(compiled) == 1


def test_dtypes_layouts_and_short_axes_are(compiled):
    kernel = pt.kernel(scale)
    arrays = [np.ones((5, 6)), np.ones((5, 6), np.float32), np.ones((5, 6), order="F"), np.ones((5, 3))]
    for x in arrays * 2:
        kernel(x)
    assert len(compiled) == 4
    assert all((x == 4).all() for x in arrays)


def test_a_number_that_keeps_changing_compiles_twice(compiled):
    class Clock:
        time = 0.5

    @pt.kernel
    def read(x):
        value = 0
        if Clock.time > 3:
            value = x
        return value + Clock.time

    for _ in range(9):
        Clock.time += 1
        assert read(np.float32(10)) == Clock.time + 10 * (Clock.time > 3)
    assert len(compiled) == 2


def test_zeros_and_nans_are_told_apart_by_their_bits(compiled):
    kernel = pt.kernel(lambda: 1 / divisor)
    for divisor, expected in [(0.0, np.inf), (-0.0, -np.inf), (np.nan, np.nan), (np.float32(0), np.float32(np.inf))]:  # noqa: B007
        assert repr(kernel()) == repr(np.array(expected)[()])


@pytest.mark.parametrize("annotation", ["pt.Const[int]", "pt.Const", "'pt.Const[int]'", "Size"])
def test_const_compiles_each_value_once(compiled, program, annotation):
    module = program(f"Size = pt.Const[int]\n@pt.kernel\ndef f(n: {annotation}, m: int):\n    return n + m")
    assert [module.f(n % 3, n) for n in range(6)] == [0, 2, 4, 3, 5, 7]
    assert len(compiled) == 3


def test_a_fresh_closure_of_the_same_code_does_not_compile(compiled):
    apply = pt.kernel(lambda f, x: f(x))
    assert [apply(lambda x: x + k, 1) for k in range(5)] == [1, 2, 3, 4, 5]  # noqa: B023
    assert len(compiled) == 2


def test_a_global_that_comes_to_shadow_a_built_in_is_seen(interpreter, program):
    module = program("@pt.kernel\ndef f(x):\n    return abs(x)")
    assert module.f(-2) == 2
    module.abs = lambda x: x * 10
    assert module.f(-2) == -20


def test_aliases_are_part_of_the_signature(target):
    @pt.kernel
    def write_then_read(a, b):
        for i in a:
            a[i] = 1
            b[i] += a[i]
            a[i] += b[i]

    a, b = np.zeros(20), np.zeros(20)
    write_then_read(a, b)
    assert (a[0], b[0]) == (2, 1)
    write_then_read(a, a)
    assert (a == 4).all()
    write_then_read(a, b)
    assert (a[0], b[0]) == (3, 2)


def test_siblings_are_part_of_the_signature(target):
    @pt.kernel
    def copy(x, y):
        for i in x:
            y[i] = x[i]

    tree = pt.root.pointer("i", 4).dense("i", 8)
    (x, sibling), stranger = tree.place(np.float32, np.float32), tree.place(np.float32, np.float32)[1]
    x[20] = 3
    copy(x, sibling)
    copy(x, stranger)
    assert (sibling[20], stranger[20], stranger[4]) == (3, 3, 0)


def test_writability_is_checked_on_every_call(target):
    kernel, x = pt.kernel(scale), np.ones(8)
    kernel(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(x)
    assert pt.kernel(lambda x: x[0])(x) == 2


def test_a_kernel_does_not_keep_its_arguments_alive(target):
    kernel, x = pt.kernel(scale), np.ones(8)
    kernel(x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_threads_share_one_compilation(compiled):
    kernel, arrays, barrier = pt.kernel(scale), [np.ones(9) for _ in range(6)], threading.Barrier(6)

    def work(k):
        barrier.wait()
        kernel(arrays[k], k)

    threads = [threading.Thread(target=work, args=(k,)) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [x[0] for x in arrays] == list(range(6))
    assert len(compiled) == 1


def test_a_choice_between_fields_compiles_once_for_each_outcome(compiled):
    @pt.kernel
    def ping_pong(a, b, step):
        source = a if step % 2 == 0 else b
        for i in source:
            (b, a)[step % 2][i] = source[i] + 1

    for n in (6, 7):
        a, b = np.zeros(n), np.zeros(n)
        for step in range(7):
            ping_pong(a, b, step)
        assert (a[0], b[0]) == (6, 7)
    assert len(compiled) == 2
