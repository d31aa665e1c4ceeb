"""Whole kernels in MLIR: fields with their boundaries, loops, reductions and atomics."""

import copy
import signal

import numpy as np
import pytest

import plait as pt
from plait import vector
from tests.ir.runner import needs_mlir, run, verify
from tests.vector.support import assert_same

pytestmark = needs_mlir


def check(kernel, *arguments):
    """The arguments are fields and arrays, and then NumPy scalars."""
    fields = [pt.asfield(argument) for argument in arguments if not np.isscalar(argument)]
    text = kernel.inspect(*arguments, target="interpreter").mlir
    before = [pt.asfield(field.to_numpy(), cell=len(field.cell), origin=field.origin) for field in fields]
    returned = kernel(*arguments)
    results = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
    actual = run(text, before, arguments[len(fields) :], results)
    assert_same(actual, results + [field.to_numpy() for field in fields])


def numbers(*shape, dtype=np.float32):
    return (np.random.default_rng(sum(shape)).normal(size=shape) * 9).astype(dtype)


@pt.kernel
def blur(x, y):
    for i, j in y:
        y[i, j] = (x[i - 1, j] + x[i, j + 2]) / 3


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
@pytest.mark.parametrize("layout", [(5, 7), pt.root.dense("ij", 2).dense("ij", 4)], ids=["rows", "tiles"])
def test_boundaries(layout, boundary):
    options = {"shape": (5, 7), "origin": (-2, 3), "background": (1, 2), "boundary": boundary}
    x, y = (pt.field(layout, (np.float32, 2), **options) for _ in range(2))
    x[...] = numbers(5, 7, 2)
    check(blur, x, y)


def test_an_index_out_of_bounds_stops_the_program():
    fields = [pt.asfield(numbers(5, 7)) for _ in range(2)]
    with pytest.raises(RuntimeError, match=f"status -{signal.SIGABRT:d}"):
        run(blur.inspect(*fields, target="interpreter").mlir, fields)


@pytest.mark.parametrize("shape", [(5, 11), (1, 1), (3, 0), (0, 3)])
def test_reductions(shape):
    @pt.kernel
    def totals(x):
        total, moments, largest, signs = 0.0, np.zeros(2), np.float32(-np.inf), 0
        for i, j in x:
            total += x[i, j]
            moments += x[i, j] * np.array([i, j])
        for i, j in x:
            largest = max(largest, x[i, j])
            signs += x[i, j] < 0
        return total, moments, largest, signs

    check(totals, numbers(*shape))


def test_control_flow_and_0d_fields():
    @pt.kernel
    def collatz(steps, longest, limit):
        for i in steps:
            n = i + 1
            for _ in range(limit):
                if n == 1:
                    break
                n = 3 * n + 1 if n % 2 else n // 2
                steps[i] += 1
            pt.atomic_max(longest, (), steps[i])
        while longest[()] > 10:
            longest[()] -= 7

    check(collatz, np.zeros(12, np.int32), np.zeros((), np.int32), np.int64(17))


def test_scatters_and_compare_and_swap():
    @pt.kernel
    def histogram(x, counts, seen):
        for i in x:
            counts[x[i] % 4] += 2
            seen[x[i] % 4] |= True
        return pt.atomic_cas(x, 0, x[0], 99), pt.atomic_cas(x, 1, x[1] + 1, 99)

    check(histogram, numbers(30, dtype=np.int16), np.zeros(4, np.float32), np.zeros(4, bool))


def test_tiles():
    @pt.kernel
    def gram(x, y):
        for i, j in pt.grid(range(0, 5, 2), range(0, 5, 4)):
            rows, columns = vector.load(x, (i, 0), (2, 3), fill=0), vector.load(x, (j, 0), (4, 3), fill=0)
            vector.store(y, (i, j), rows @ columns.T, mask=[True, False, True, True])

    check(gram, numbers(5, 3), np.zeros((5, 5), np.float32))


def test_what_cannot_run_still_verifies():
    @pt.kernel
    def größe(x, y):
        total = 0.0
        for p in x:
            assert x[p] >= 0, 'a "negative" cell'
            print(p, x[p], np.zeros(0), "é")
            y[p + 1] += x[p]
            total += x[p]
        return total, np.zeros((0, 2)) * total

    x, y = pt.root.pointer("ij", 3).dense("ij", 4).place(np.float16, np.float64)
    swizzled = pt.field(pt.Layout((8, 8), (8, 1), swizzle=pt.layout.Swizzle(3, 0, 3)))
    assert "is_active" in verify(größe.inspect(x, y, target="interpreter").mlir)
    assert "scf.parallel" in verify(größe.inspect(swizzled, copy.copy(swizzled), target="interpreter").mlir)


def test_composites_are_calls_of_their_definitions():
    @pt.kernel
    def mixed(m, y):
        for i in y:
            y[i] = np.expm1(m[i, 0]).sum() + np.exp(m[i, 1, 1]) + np.linalg.svd(m[i]).S[1] + pt.random(3, i)

    arguments = numbers(5, 3, 3) * 2, np.zeros(5, np.float32)
    check(mixed, *arguments)
    assert "func.call @singular_values" in mixed.inspect(*arguments, target="interpreter").mlir


def test_arrays_that_are_made_chosen_and_reshaped_are_valid():
    @pt.kernel
    def halves(a, b):
        while len(a) > 5:
            a = a.reshape(2, -1).sum(0) + b[: len(a) // 2]
        return a, np.sort(b[::2])

    assert "memref.alloc" in verify(halves.inspect(numbers(64), numbers(64), target="interpreter").mlir)
