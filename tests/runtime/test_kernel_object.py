"""A kernel behaves like the function that it wraps, and travels between processes."""

import array
import copy
import inspect
import linecache
import os
import pickle
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import plait as pt


@pt.kernel(fastmath=True)
def axpy(y, x, a: float = 2.0, *, shift=0):
    """Add a multiple of x to y."""
    for i in y:
        y[i] += a * x[i] + shift


class Counter:
    def __init__(self):
        self.cells = np.zeros(2)

    @pt.kernel
    def bump(self, by):
        """Add to the first cell."""
        self.cells[0] += by

    @staticmethod
    @pt.kernel
    def double(x):
        return 2 * x

    @pt.kernel
    @classmethod
    def quadruple(cls, x):
        return cls.double(cls.double(x))


def test_it_keeps_the_name_signature_and_docstring():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "Add a multiple of x to y.")
    assert str(inspect.signature(axpy)) == "(y, x, a: float = 2.0, *, shift=0)"
    bump = Counter().bump
    assert (bump.__name__, bump.__doc__, str(inspect.signature(bump))) == ("bump", "Add to the first cell.", "(by)")
    assert [name for name in dir(axpy) if not name.startswith("_")] == ["inspect"]


def test_wrong_arguments_are_pythons_type_error():
    with pytest.raises(TypeError, match=r"axpy\(\) missing 1 required positional argument: 'x'"):
        axpy(np.zeros(1))
    with pytest.raises(TypeError, match="written in Python"):
        pt.kernel(len)


def test_static_and_class_methods(target):
    assert (Counter.double(2), Counter().quadruple(2)) == (4, 8)


def test_buffers_are_fields(target):
    y = array.array("d", [1, 2])
    axpy(y, bytes([10, 20]), shift=1)
    assert y.tolist() == [22, 43]


def test_results_are_fresh_numpy_values(target):
    kernel = pt.kernel(lambda: (1, (True, 0.5), np.eye(2), None))
    one, (true, half), eye, none = kernel()
    assert [type(value) for value in (one, true, half, eye)] == [np.int64, np.bool_, np.float64, np.ndarray]
    assert none is None
    eye[0, 0] = 5
    assert kernel()[2][0, 0] == 1


def test_inspect_compiles_without_running(target):
    counter = Counter()
    code = counter.bump.inspect(1.0, target="x86-64-v3")
    assert "func.func" in code.mlir
    assert "fadd" in code.llvm
    assert "addsd" in code.asm
    assert isinstance(code.report, str)
    assert not counter.cells.any()


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("PLAIT_TARGET", "z80")
    with pytest.raises(ValueError, match="z80"):
        Counter.double(1)


def test_the_thread_count_can_be_set():
    before = pt.get_threads()
    pt.set_threads(3)
    assert pt.get_threads() == 3
    pt.set_threads(before)


def test_outside_a_kernel_grid_is_an_iterator_and_atomics_are_refused():
    assert list(pt.grid(2, range(1, 5, 2))) == [(0, 1), (0, 3), (1, 1), (1, 3)]
    assert list(pt.grid((2,))) == [0, 1]
    with pytest.raises(pt.PlaitError, match="only inside a kernel"):
        pt.atomic_add(np.zeros(1), 0, 1)


def test_the_source_is_that_of_the_import(interpreter, program):
    module = program("def helper():\n    return 1\n@pt.kernel\ndef f():\n    return helper() + 10")
    plain = program("def g():\n    return 1")
    for edited in (module, plain):
        path = Path(edited.__file__)
        path.write_text(path.read_text().replace("1", "222"))
    assert module.f() == 11
    with pytest.raises(pt.CompileError, match="has changed since `g` was imported"):
        pt.kernel(lambda: plain.g())()


def test_notebook_cells(interpreter, monkeypatch):
    """IPython keeps each cell in `linecache`, under a name that is no file."""
    namespace = {"pt": pt}
    cells = ["def helper(x):\n    return x + 1\n", "@pt.kernel\ndef f(x):\n    return helper(x)\n"]
    results = []
    for number, text in enumerate([*cells, cells[0].replace("1", "5")]):
        name = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec"), namespace)
        results += [namespace["f"](1)] if number else []
    assert results == [2, 6]


def test_an_importable_kernel_pickles_by_reference():
    assert pickle.loads(pickle.dumps(axpy)) is axpy
    assert pickle.loads(pickle.dumps(Counter().bump)).func is Counter.bump


def test_a_copy_is_the_kernel_itself_as_for_a_function():
    kernel = pt.kernel(lambda: 1)
    assert copy.copy(kernel) is copy.deepcopy(kernel) is kernel


SCRIPT = """
import pickle, sys, numpy as np, plait as pt
from numpy import sqrt
TABLE, OFFSET = np.arange(3.0), 7

def helper(x, by=2):
    return sqrt(x) * by + OFFSET

@pt.kernel
def inner(x):
    return helper(x) + TABLE[2]

def make(k):
    @pt.kernel
    def outer(x, n: pt.Const[int] = 2):
        "Adds."
        return np.full(n, inner(x) + k)
    return outer

sys.stdout.buffer.write(pickle.dumps(make(100)))
"""


def test_any_other_kernel_pickles_with_its_source(interpreter, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    pickled = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    kernel = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert (kernel(9.0).tolist(), kernel.__doc__) == ([115, 115], "Adds.")


def test_the_interpreter_does_not_load_llvm(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, plait as pt\nf = pt.kernel(lambda x: x + 1)\nprint(f(1), 'llvmlite' in sys.modules)")
    environment = os.environ | {"PLAIT_TARGET": "interpreter"}
    assert (
        subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment).stdout == "2 False\n"
    )


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier Pythons evaluate annotations at once")
def test_annotations_may_name_what_only_a_type_checker_imports():
    class Pair(typing.NamedTuple):
        first: Unknown  # noqa: F821
        second: int = 2

    def helper(value: Unknown):  # noqa: F821
        return Pair(value).first + Pair(value).second

    @pt.kernel
    def repeated(x: Unknown, n: pt.Const[int]) -> Unknown:  # noqa: F821
        return np.full(n, helper(x[0]))

    assert repeated(np.ones(9), 3).tolist() == [3, 3, 3]
