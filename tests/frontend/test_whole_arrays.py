"""Whole-array code gives NumPy's answer at any size, and NumPy's errors."""

import ast
import copy
import inspect
from pathlib import Path

import numpy as np
import pytest

import plait as pt

QUICK, SLOW = (
    [line for line in part.splitlines() if line[:1] not in ("", "#")]
    for part in Path(__file__)
    .with_name("whole_arrays.txt")
    .read_text()
    .split("# The rest runs only with the slow tests.")
)
LINES = QUICK + SLOW


def operands(m, n):
    random = np.random.default_rng([m, n])

    def floats(*shape):
        return random.integers(0, 10, shape).astype(float)

    arrays = {"a": floats(m, n), "b": floats(m, n), "c": floats(n, m), "t": floats(3, m, n), "u": floats(m)}
    arrays |= {"v": floats(n), "w": floats(n), "s": floats(m, m) + 500 * np.eye(m), "f": floats(m, n).astype("f4")}
    arrays |= {name: floats(m, n) + 1j * floats(m, n) for name in "zy"}
    return arrays | {"i": floats(m, n).astype("i4"), "k": random.integers(0, min(m, n), n), "q": 3, "x": 0.5}


def function_of(program, line):
    """Its parameters are the operands that the line names."""
    statements = line.split(" ; ")
    if len(statements) == 1 and isinstance(ast.parse(line).body[0], ast.Expr):
        statements = [f"return {line}"]
    names = sorted({node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)} & {*operands(9, 9)})
    return program(f"def run({', '.join(names)}):\n" + "".join(f"    {each}\n" for each in statements)).run


def assert_alike(ours, theirs):
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif theirs is None:
        assert ours is None
    else:
        tolerance = 1e-6 if np.asarray(theirs).dtype in (np.float32, np.complex64) else 1e-11
        assert np.shape(ours) == np.shape(theirs)
        assert not isinstance(theirs, np.ndarray) or ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def check(function, kernel, given):
    ours, theirs = ([copy.deepcopy(given[name]) for name in inspect.signature(function).parameters] for _ in range(2))
    assert_alike((kernel(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("line", [*QUICK, *(pytest.param(line, marks=pytest.mark.slow) for line in SLOW)])
def test_one_kernel_gives_numpys_answer_at_several_sizes(program, line):
    kernel = pt.kernel(function := function_of(program, line))
    for m, n in (37, 53), (70, 261):
        check(function, kernel, operands(m, n))


@pytest.mark.slow
@pytest.mark.parametrize("line", [line for line in LINES if "range(3, 9)" not in line])
def test_so_does_it_for_arrays_that_fit_registers(program, line):
    check(function := function_of(program, line), pt.kernel(function), operands(4, 8))


@pytest.mark.slow
@pytest.mark.parametrize("line", LINES)
def test_so_does_the_interpreter(program, interpreter, line):
    check(function := function_of(program, line), pt.kernel(function), operands(11, 13))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("a + c", ValueError),
        ("a[1:] = b", ValueError),
        ("v += a", ValueError),
        ("a @ b", ValueError),
        ("a.reshape(7, -1)", ValueError),
        ("np.concatenate((a, c))", ValueError),
        ("a[:0].max()", ValueError),
        ("np.zeros(q - 5)", ValueError),
        ("np.ones((q * 10**7, 10**7)).sum()", MemoryError),
        ("np.empty((q * 10**10, 10**10))", ValueError),
        ("a.sum(2)", np.exceptions.AxisError),
        ("np.sort(v, 1)", np.exceptions.AxisError),
        ("u[k + 30]", IndexError),
        ("a[v > 3]", IndexError),
        ("v[v > 3] = w", ValueError),
        ("np.diagonal(a)[0] = 1", ValueError),
        ("np.linalg.inv(s * 0)", np.linalg.LinAlgError),
    ],
)
def test_numpys_errors_name_the_line(program, line, error):
    function, given = function_of(program, line), operands(37, 53)
    arguments = [given[name] for name in inspect.signature(function).parameters]
    with pytest.raises(error):
        function(*arguments)
    with pytest.raises(error) as caught:
        pt.kernel(function)(*arguments)
    assert line in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize("view", ["(len(v), 2), (8, 8)", "(2, 2), (2**62, 2**62)", "(2,), (-8,)", "(2,), (4,)"])
def test_strides_that_leave_the_array_are_refused(program, view):
    with pytest.raises(ValueError, match="leaves the elements"):
        pt.kernel(function_of(program, f"np.lib.stride_tricks.as_strided(v, {view}).sum()"))(np.zeros(50))
