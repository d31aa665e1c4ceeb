"""The run-time test for shared memory, against NumPy's exact one."""

from itertools import permutations

import numpy as np

import plait as pt
from plait.backend.cpu import compiler, targets
from plait.backend.cpu.program import Program
from plait.ir import FieldParam, Function, Region
from plait.passes.core.folder import Folder
from plait.passes.memory.overlap import are_apart
from plait.passes.values.legalise import legalise


def are_found_apart(*arrays, written=slice(1), others=slice(1, None)):
    b, fields = Folder(), list(map(pt.asfield, arrays))
    params = tuple(FieldParam(number, "x", field._type) for number, field in enumerate(fields))
    b.declare(Function("apart", params, Region(())))
    body = b.nest("task", (), lambda: [are_apart(b, params[written], params[others], may_interleave=True)])
    function = legalise(Function("apart", params, body), targets.host().machine)
    return bool(Program(function, compiler.compile_lowered(function, targets.host()))(fields, [])[0])


def test_columns_of_one_array_are_apart():
    table, grid = np.zeros((30, 8), np.float32), np.zeros((6, 7, 3))
    records = np.zeros(9, [("x", np.float32, 3), ("mass", np.float64)])
    pairs = (table[:, :3], table[::-1, 3:7]), (grid[..., 0], grid[1:, :, 2]), (records["x"], records["mass"])
    assert all(are_found_apart(*pair) for both in pairs for pair in permutations(both))


def test_many_fields_are_compared_by_a_loop_that_leaves_out_no_pair():
    table, rows = np.zeros((30, 8), np.float32), np.zeros((8, 30), np.float32)
    for first, second in (0, 1), (0, 4), (3, 11), (7, 8), (8, 9), (2, 2), (6, 7):
        arrays = [*table.T[:6], *rows[:6]]
        arrays[second] = arrays[first][:]
        is_compared = first != second and first < 8 and second >= 3
        assert are_found_apart(*arrays, written=slice(8), others=slice(3, None)) is not is_compared


def test_views_that_share_a_byte_are_never_found_apart():
    memory, rng, outcomes = np.zeros(4096, np.uint8), np.random.default_rng(0), set()

    def view():
        dtype, period = np.dtype(rng.choice(["u2", "u4"])), rng.choice([16, 16, 16, -16, 24, 0])
        strides = rng.choice([8, 8, 9]) * 16 + rng.choice([0, 0, 0, 4]), period, rng.choice([1, -1]) * dtype.itemsize
        return np.ndarray((5, 6, rng.integers(2, 4)), dtype, memory, 1024 + 2 * rng.integers(16), strides)

    for _ in range(60):
        first, second = view(), view()
        outcomes.add((are_found_apart(first, second), np.shares_memory(first, second)))
    assert outcomes == {(True, False), (False, False), (False, True)}
