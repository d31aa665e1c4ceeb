"""In a kernel, each function of `plait.vector` gives the bits that it gives in Python."""

import runpy
from collections import defaultdict

import numpy as np
import pytest

import plait as pt
from plait import ops, vector
from tests.vector.recorded import memory_cases, value_cases
from tests.vector.support import HALVES, INTEGERS, WIDE_FLOATS, assert_same, samples
from tests.vector.test_memory import DATA, LAYOUTS, filled
from tools.accuracy import SUBJECTS

pytestmark = pytest.mark.usefixtures("machine")

CASES = list(value_cases())
BY_ELEMENT = [
    case
    for case in CASES
    if case.op == "fma" or not (case.source == "mlir" or case.op.startswith(("reduce", "shuffle")))
]
WHOLE = [case for case in CASES if case not in BY_ELEMENT]
BATCH = 40


def run_in_loop(jobs, count, folder):
    """Run one kernel that has a statement `results[i] = function(*operands[i])` for each job, and check the results."""
    arrays, answers, lines = [], [], []

    def named(new):
        arrays.extend(new)
        return ", ".join(f"a{k}[i]" for k in range(len(arrays) - len(new), len(arrays)))

    for k, (_, operands, results) in enumerate(jobs):
        outputs = [np.zeros_like(result) for result in results]
        lines.append(f"        {named(outputs)} = functions[{k}]({named(operands)})")
        answers.append((outputs, results))
    parameters = ", ".join(f"a{k}" for k in range(len(arrays)))
    path = folder / "cases.py"
    path.write_text("\n".join([f"def run({parameters}):", f"    for i in pt.grid({count}):", *lines, ""]))
    run = runpy.run_path(path, {"pt": pt, "functions": [function for function, _, _ in jobs]})["run"]
    pt.kernel(run)(*(pt.asfield(array, cell=array.ndim - 1) for array in arrays))
    for outputs, results in answers:
        assert_same(outputs, results)


@pytest.mark.parametrize("dtype", INTEGERS + WIDE_FLOATS + [np.dtype(bool)], ids=str)
def test_recorded_elements_in_simd_lanes(dtype, tmp_path):
    groups = defaultdict(list)
    for case in BY_ELEMENT:
        if case.operands[0].dtype == dtype:
            groups[case.op, len(case.operands), case.result.dtype].append([*case.operands, case.result, case.function])
    jobs = []
    for rows in groups.values():
        *columns, functions = zip(*rows, strict=True)
        *operands, result = (np.resize(np.concatenate(column, axis=None), 128) for column in columns)
        assert sum(part.size for part in columns[0]) <= 128
        jobs.append((functions[0], operands, [result]))
    run_in_loop(jobs, 128, tmp_path)


@pytest.mark.parametrize("first", range(0, len(WHOLE), BATCH))
def test_recorded_vectors(first):
    @pt.kernel
    def run(functions, operands):
        return tuple(function(*args) for function, args in zip(functions, operands))  # noqa: B905

    cases = WHOLE[first : first + BATCH]
    results = run(tuple(case.function for case in cases), tuple(tuple(case.operands) for case in cases))
    assert_same(results, [case.result for case in cases])


@pytest.mark.parametrize("case", [case for case in memory_cases() if case.memory is not None], ids=lambda c: c.name)
def test_recorded_memory(case):
    function = case.function

    @pt.kernel
    def run(memory, operands):
        return function(memory, *operands)

    memory = case.memory.copy()
    result = run(memory, tuple(case.operands))
    assert_same(memory if result is None else result, case.result)


@pt.kernel
def each(functions, x, y, out):
    for i in x:
        for k, (function, arity) in enumerate(functions):
            out[k, i] = function(*(x[i], y[i])[:arity])


def check_each(functions, x, y):
    out = np.zeros((len(functions), len(x)), x.dtype)
    each(functions, x, y, out)
    assert_same(list(out), [function(*(x, y)[:arity]) for function, arity in functions])


def functions_named(unary, binary=""):
    return tuple((getattr(vector, name), n) for n, names in [(1, unary), (2, binary)] for name in names.split())


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("name", [name for name in SUBJECTS if name in vector.__all__])
def test_math(name, dtype):
    operands = SUBJECTS[name].sample(np.random.default_rng(2), dtype, 3000)
    x, y = (np.concatenate([operands[k], samples(dtype, 999, k + 1)]) for k in (0, -1))
    check_each(((getattr(vector, name), len(operands)),), x, y)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_math_on_every_16_bit_float(half):
    check_each(functions_named("exp log tanh"), np.arange(2**16).astype(np.uint16).view(half), samples(half, 2**16))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_exact_functions_of_16_bit_floats(dtype):
    functions = functions_named("abs sqrt ceil floor trunc round rint", "min max minimum maximum copysign fmod")
    check_each(functions, samples(dtype, 999), samples(dtype, 999, 1))


@pytest.mark.parametrize(("source", "target"), [*zip(LAYOUTS, reversed(LAYOUTS), strict=True)])
def test_tiles_with_ragged_edges(source, target):
    @pt.kernel
    def running_sums(x, y):
        for i, j in pt.grid(range(-3, 5, 3), range(1, 13, 8)):
            vector.store(y, (i, j), vector.scan(vector.load(x, (i, j), (3, 8), fill=1), dim=0)[0])

    x, y, expected = filled(source), filled(target), filled(target)
    running_sums(x, y)
    running_sums.__wrapped__(x, expected)
    assert_same(y.to_numpy(), expected.to_numpy())
    assert (y.to_numpy() != DATA).any()


def test_rare_paths_inside_a_tile():
    @pt.kernel
    def run(x, y):
        for i in pt.grid(range(0, len(x), 16)):
            tile = vector.load(x, i, 16, fill=0)
            vector.store(y, i, vector.sin(tile) + vector.fmod(tile, 3))

    x, y = samples(np.dtype(np.float32), 70), np.zeros(70, np.float32)
    run(x, y)
    assert_same(y, ops.add(vector.sin(x), vector.fmod(x, 3)))


def test_lanes_chosen_by_each_iteration():
    @pt.kernel
    def run(x, k, y):
        for i in k:
            y[i] = vector.insert(vector.extract(x[i], (k[i], 1)), x[i], (1, k[i]))

    x, k, rows = np.arange(90).reshape(10, 3, 3), np.arange(10) % 3, np.arange(10)
    y, expected = np.zeros_like(x), x.copy()
    expected[rows, 1, k] = x[rows, k, 1]
    run(x, k, y)
    assert_same(y, expected)


def test_misuse_is_shown_on_the_users_line():
    @pt.kernel
    def mismatched(v):
        return vector.interleave(v, v[:2])

    @pt.kernel
    def lane(v, k):
        return vector.extract(v, k)

    with pytest.raises(pt.CompileError, match=r"(?s)one shape.*vector.interleave\(v, v\[:2\]\)"):
        mismatched(np.ones(3))
    with pytest.raises(IndexError, match=r"(?s)index 3 is out of bounds.*vector.extract\(v, k\)"):
        lane(np.ones(3), 3)
