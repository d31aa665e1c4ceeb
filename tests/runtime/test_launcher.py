"""Warm calls go through native code alone, and keep every guarantee of the first call."""

import array
import gc
import itertools
import pickle
import re
import sys
import threading
import types
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import plait as pt
from plait.runtime import launcher

F = np.float32
SCALE = 2


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.delenv("PLAIT_TARGET", raising=False)


def frames(kernel, *args, **kwargs):
    """The Python functions that a call runs."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    gc.disable()
    try:
        kernel(*args, **kwargs)
    finally:
        sys.setprofile(None)
        gc.enable()
    return names


def warm(kernel, *args, **kwargs):
    for _ in range(3):
        result = kernel(*args, **kwargs)
    assert "_call" not in frames(kernel, *args, **kwargs)
    return result


@pt.kernel
def scale(x, y, a=2.0):
    for p in x:
        y[p] = x[p] * a


def test_a_warm_call_runs_no_python():
    @pt.kernel
    def probe(x, field, tree, a, n, b):
        return x[n] * a + field[n] + tree[n] * b * abs(SCALE)

    tree = pt.field(pt.root.pointer("i", 4).dense("i", 8), background=1)
    arguments = np.arange(9, dtype=F), pt.field(9, background=5), tree, 0.5, 4, F(3)
    result = warm(probe, *arguments)
    assert (type(result), result) == (F, 13)
    assert frames(probe, *arguments) == []
    warm(scale, arguments[1], tree)
    assert frames(scale, arguments[1], tree) == []


def test_views_of_every_stride_are_read_as_numpy_reads_them():
    @pt.kernel
    def corners(x):
        return x[0, 0] + 10_000 * x[x.shape[0] - 1, 0] + 100_000_000 * x[0, x.shape[1] - 1]

    base = np.arange(2400).reshape(40, 60)
    cuts = [slice(None), slice(3, 4), slice(1, 4), slice(2, 30), slice(None, None, -1), slice(1, None, 7)]
    views = [base[cut] for cut in itertools.product(cuts, repeat=2)]
    views += [base.T, base.T[::6, ::5], np.broadcast_to(base[0], (7, 60)), as_strided(base, (9, 9), (56, 48))]
    views += [np.ndarray((9, 9), np.int64, base.tobytes(), 0, (480, 8)), pickle.loads(pickle.dumps(base))]
    for view in views * 3:
        assert corners(view) == view[0, 0] + 10_000 * view[-1, 0] + 100_000_000 * view[0, -1]
    assert frames(corners, base[5:, 11:]) == frames(corners, views[-1]) == []


def test_outputs_that_cannot_be_written_are_still_refused():
    x, y = np.ones((8, 8), F), np.zeros((8, 16), F)[:, :8]
    warm(scale, x, y)
    with pytest.raises(ValueError, match="share memory"):
        scale(x, as_strided(y, (8, 8), (24, 4)))
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scale(x, y)
    warm(scale, x, pt.asfield(np.zeros((8, 16), F)[:, :8]))
    with pytest.raises(ValueError, match="read-only"):
        scale(x, pt.asfield(y))


def test_other_dtypes_ranks_and_byte_orders_are_noticed():
    warm(scale, np.ones(9, F), np.zeros(9, F))
    for x in np.ones(9, np.int32), np.ones((9, 1), F), np.ones(0, F), np.ones((), F):
        y = np.zeros(x.shape, F)
        warm(scale, x, y)
        np.testing.assert_array_equal(y, 2 * x)
    with pytest.raises((TypeError, ValueError), match="byte"):
        scale(np.ones(9, np.dtype(F).newbyteorder()), np.zeros(9, F))


def test_one_object_given_twice_is_noticed():
    @pt.kernel
    def store(x, y):
        x[0] = 1
        y[0] = 2
        return x[0]

    for make in (lambda: np.zeros(9, F), lambda: pt.field(9)):
        x, y = make(), make()
        assert [warm(store, x, y), warm(store, x, x), store(y, x), store(y, y)] == [1, 2, 1, 2]


def test_globals_cells_attributes_and_builtins_stay_live(monkeypatch):
    shift, state = 0.0, types.SimpleNamespace(items=[1, 2])

    @pt.kernel
    def read():
        return np.copysign(SCALE, shift) + len(state.items) * abs(state.items[0])

    assert warm(read) == 4
    shift = -0.0
    assert read() == warm(read) == 0
    monkeypatch.setitem(globals(), "SCALE", 7)
    assert read() == warm(read) == -5
    state.items.append(3)
    assert read() == warm(read) == -4
    monkeypatch.setitem(globals(), "abs", lambda value: 10 * value)
    assert read() == warm(read) == 23
    del state.items
    with pytest.raises(pt.CompileError, match="items"):
        read()


def test_a_helper_whose_code_is_replaced_is_noticed():
    def helper():
        return 1

    def edited():
        return 2

    outer = pt.kernel(lambda: helper())
    assert warm(outer) == 1
    helper.__code__ = edited.__code__
    assert outer() == 2


def test_numbers_of_every_kind_arrive_and_return_whole():
    @pt.kernel
    def echo(value):
        return value

    numbers = [-1, 2**63 - 1, -(2**63), 1.5, True, np.int8(-3), np.uint64(2**64 - 1), np.float16(0.1), F(0.1)]
    for number in [*numbers, np.float64(0.1), ml_dtypes.bfloat16(3)]:
        result = warm(echo, number)
        assert (result, result.dtype) == (number, np.asarray(number).dtype)
    assert [echo(2**63) for _ in range(3)] == [2**63] * 3
    with pytest.raises(OverflowError):
        echo(2**64)


def test_keywords_defaults_and_gathered_arguments_are_bound():
    @pt.kernel
    def digits(a, b=2, *rest, c=3):
        return a + 10 * b + 100 * c + 1000 * sum(rest)

    calls = [((1,), {}), ((1, 5), {}), ((1,), {"c": 5}), ((1,), {"b": 5}), ((), {"b": 4, "a": 6})]
    calls += [((), {"a": 4, "b": 6}), ((1, 2, 3, 4), {}), ((1, 2, 3), {"c": 4})]
    for args, kwargs in calls * 2:
        assert warm(digits, *args, **kwargs) == digits.__wrapped__(*args, **kwargs)
    with pytest.raises(TypeError, match="missing 1 required"):
        digits()


def test_results_errors_and_prints_are_those_of_the_first_call(capsys):
    @pt.kernel
    def look(x, i):
        print("at", i)
        return x[i], np.array([i, -i])

    with pytest.raises(IndexError) as first:
        look(np.arange(9), 9)
    value, pair = warm(look, np.arange(9), 3)
    assert (value, pair.tolist()) == (3, [3, -3])
    with pytest.raises(IndexError) as later:
        look(np.arange(9), 9)
    assert str(later.value) == str(first.value)
    assert capsys.readouterr().out == "at 9\n" + "at 3\n" * 4 + "at 9\n"


def test_a_call_too_large_for_the_stack_is_the_same():
    total = pt.kernel(lambda *numbers: sum(numbers))
    total(*range(200))
    assert warm(total, *range(1, 201)) == 20100


def test_buffers_are_read_anew_on_each_call():
    x, y = array.array("f", [1] * 9), np.zeros(5000, F)
    warm(scale, x, y)
    x.extend([3] * 4991)
    scale(x, y)
    np.testing.assert_array_equal(y, 2 * np.array(x))


def test_a_changed_target_is_noticed(monkeypatch):
    x = np.ones(9, F)
    warm(scale, x, x)
    monkeypatch.setenv("PLAIT_TARGET", "interpreter")
    assert "interpret" in frames(scale, x, x)
    monkeypatch.setenv("PLAIT_TARGET", "nonsense")
    with pytest.raises(ValueError, match="unknown PLAIT_TARGET"):
        scale(x, x)
    monkeypatch.setenv("PLAIT_TARGET", "")
    warm(scale, x, x)


def test_siblings_are_told_from_strangers_and_their_locks_are_held(monkeypatch):
    @pt.kernel
    def spread(x, y):
        for i in x:
            y[i] = x[i]
        print("inside")

    def is_free(field):
        found, lock = [], field._nodes.lock
        thread = threading.Thread(target=lambda: found.append(lock.acquire(blocking=False) and not lock.release()))
        thread.start()
        thread.join()
        return found[0]

    tree, free = pt.root.pointer("i", 4).dense("i", 8), []
    (x, sibling), stranger = tree.place(F, F), tree.place(F)
    x[20] = 5
    warm(spread, x, sibling)
    for source, destination in [(x, stranger), (stranger, x)]:
        with monkeypatch.context() as patch:
            patch.setattr(
                sys, "stdout", types.SimpleNamespace(write=lambda _: free.extend(map(is_free, (x, stranger))))
            )
            warm(spread, source, destination)
        assert stranger[20] == 5
    assert free
    assert not any(free)
    assert is_free(x)
    assert is_free(stranger)


def test_calls_keep_no_references():
    x, y, a = np.ones(9, F), pt.field(9), float("1.25")
    warm(scale, x, y, a)
    counts = [sys.getrefcount(each) for each in (x, y._words, y._type, a)]
    for _ in range(1000):
        scale(x, y, a)
    assert [sys.getrefcount(each) for each in (x, y._words, y._type, a)] == counts
    references = weakref.ref(x), weakref.ref(y)
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_launcher_has_a_block_for_each_step_that_a_program_can_hold():
    blocks = set(re.findall(r"i64 \$(\w+), label", Path(launcher.__file__).with_suffix(".ll").read_text()))
    assert {step.name.lower() for step in launcher.OPCODES} - blocks == {"within", "distinct", "field"}


def test_python_and_the_launcher_agree_on_which_calls_fit():
    class Metres(float):
        pass

    @pt.kernel
    def read(x, y, n: pt.Const):
        return x[0] + y[0] + len(settings.table) + settings.length + n

    tree = pt.root.pointer("i", 4).dense("i", 8)
    (x, sibling), stranger = tree.place(F, F), tree.place(F)
    settings = types.SimpleNamespace(table=(1, 2), length=Metres(0.0))
    warm(read, x, sibling, 0.0)
    (specialisation,) = read._specialisations
    launch = launcher.launcher(list(read._programs.values()), lambda *_: None)
    others = [(sibling, x, 0.0), (x, stranger, 0.0), (x, x, 0.0), (x, np.ones(32, F), 0.0), (x, sibling, -0.0)]
    for arguments, table, length, fits in [
        ((x, sibling, 0.0), (1, 2), Metres(0.0), True),
        ((x, sibling, 0.0), (1, 2, 3), Metres(0.0), False),
        ((x, sibling, 0.0), (1, 2), Metres(-0.0), False),
        ((x, sibling, 0.0), (1, 2), 0.0, False),
        *((arguments, (1, 2), Metres(0.0), arguments is others[0]) for arguments in others),
    ]:
        settings.table, settings.length = table, length
        assert (specialisation.match(read._function, arguments) is not None) == fits
        assert (launch(*arguments) is not None) == fits


def test_without_the_launcher_calls_go_through_python(monkeypatch):
    assert launcher.is_available()
    monkeypatch.setattr(launcher, "is_available", lambda: False)
    double = pt.kernel(lambda a: 2 * a)
    assert [double(n) for n in range(4)] == [0, 2, 4, 6]
    assert "_call" in frames(double, 1)
