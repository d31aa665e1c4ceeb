"""Scatters into targets that are too large to copy: by logs, by colours and by owners."""

import itertools
import random

import numpy as np
import pytest

import plait as pt
from plait.analysis.cuts import smallest_cut, words_of
from plait.ir import Builder, Type
from plait.ops import INT32, INT64
from plait.passes.core.tuning import Cpu
from tests.passes.orders import assert_same_bits, even_odd, spread, threads

F = np.float32
COUNT = 100_003


@pytest.fixture(autouse=True)
def little_scratch(monkeypatch):
    """So that small targets are too large to copy, and loops take several waves."""
    monkeypatch.setattr(Cpu, "scatter_bytes", 2**20)
    monkeypatch.setattr(Cpu, "cached_target", 2**20)
    monkeypatch.setenv("PLAIT_CACHE", "off")


def whole_numbers(shape, dtype=F):
    return np.random.default_rng(1).integers(-8, 9, shape).astype(dtype)


def on_any_threads(kernel, make, *args):
    """What `kernel(*args, target)` leaves in a new target, which must be the same on any number of threads."""
    results = []
    for count in (1, 2, 5, 9):
        target = make()
        with threads(count):
            kernel(*args, target)
        results.append(np.array(target))
        assert_same_bits(results[-1], results[0])
    return results[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int8])
def test_single_updates_keep_the_order_of_the_loop(dtype):
    @pt.kernel
    def add_at(index, values, target):
        for i in index:
            if index[i] % 5:
                target[index[i]] += values[i]

    index, values = np.random.default_rng(0).integers(0, 5000, COUNT) * 401, spread(COUNT).astype(dtype)
    expected, kept = np.zeros(2_005_000, dtype), index % 5 > 0
    np.add.at(expected, index[kept], values[kept])
    assert_same_bits(on_any_threads(add_at, lambda: np.zeros_like(expected), index, values), expected)
    order = np.argsort(index, kind="stable")  # neighbours, for which a trial finds that logs do not pay
    assert_same_bits(on_any_threads(add_at, lambda: np.zeros_like(expected), index[order], values[order]), expected)


@pt.kernel
def deposit(x, charge, target):
    for p in charge:
        base = np.floor(x[p]).astype(np.int32)
        f = x[p] - base
        for a, b in np.ndindex(3, 3):
            target[base + (a - 1, b - 1)] += charge[p] * (f[0] + a) * (f[1] + b)


GRIDS = {
    "array": lambda: np.zeros((600, 600), F).T,
    "wrapped": lambda: pt.field((601, 599), boundary="wrap", origin=(20, 7)),
    "masked blocks": lambda: pt.root.pointer("ij", 300).bitmasked("ij", 6).place(F, origin=-6),
}


@pytest.mark.parametrize("name", GRIDS)
def test_neighbours_share_a_record(name):
    x, make = np.random.default_rng(0).integers(4, 4 * 599, (COUNT, 2)).astype(F) / 4, GRIDS[name]
    charge, target = whole_numbers(COUNT), pt.asfield(make())
    expected, base = np.zeros(target.shape, F), x.astype(int)
    for a, b in np.ndindex(3, 3):
        at = (base + (a - 1, b - 1) - target.origin) % target.shape
        np.add.at(expected, tuple(at.T), charge * (x[:, 0] % 1 + a) * (x[:, 1] % 1 + b))
    with threads(3):
        deposit(x, charge, target)
    np.testing.assert_array_equal(target.to_numpy(), expected)
    on_any_threads(deposit, make, x / 9 + 1, spread(COUNT))
    if name == "array":
        x[COUNT // 2] = 599
        with threads(3), pytest.raises(IndexError, match=r"target\[598, 600\]"):
            deposit(x, charge, target)


def test_both_ends_of_edges_beside_a_sum():
    @pt.kernel
    def flow(edges, flux, total, target):
        s = 0
        for e in flux:
            target[edges[e, 0]] -= flux[e]
            target[edges[e, 1]] += flux[e]
            s += flux[e] / 3
        total[()] = s

    edges, flux, total = (
        np.random.default_rng(0).integers(0, 4000, (COUNT, 2)) * 100,
        whole_numbers(COUNT),
        np.zeros((), F),
    )
    got = on_any_threads(flow, lambda: np.zeros(400_000, F), edges, flux, total)
    np.testing.assert_array_equal(got, np.subtract(*(np.bincount(end, flux, 400_000) for end in edges.T[::-1])))
    assert_same_bits(total, even_odd(flux / 3))
    on_any_threads(flow, lambda: np.zeros(400_000, F), edges, spread(COUNT), total)
    edges[999, 1] = -1
    with threads(9), pytest.raises(IndexError, match=r"(?s)target\[-1\].*edges\[e, 1\]"):
        flow(edges, flux, total, got)


@pytest.mark.parametrize("longest", [20, 200_000], ids=["short rows", "a row that no log holds"])
def test_updates_in_an_inner_loop(longest):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, longest, *rng.integers(0, 20, 10_000)])
    columns, x = rng.integers(0, 400_000, starts[-1]), whole_numbers(len(starts) - 1)
    got = on_any_threads(push, lambda: np.zeros(400_000, F), starts, columns, x)
    np.testing.assert_array_equal(got, np.bincount(columns, np.repeat(x, np.diff(starts)), 400_000))
    on_any_threads(push, lambda: np.zeros(400_000, F), starts, columns // 999, spread(len(x)))


@pt.kernel
def push(starts, columns, x, target):
    for i in x:
        for k in range(starts[i], starts[i + 1]):
            target[columns[k]] += x[i]


def test_rows_by_their_columns():
    @pt.kernel
    def add_rows(index, a, target):
        for i, j in a:
            target[index[i], j] += a[i, j]

    index, a, expected = (
        np.random.default_rng(0).integers(0, 90, 500) * 50,
        spread((500, 131)),
        np.zeros((4500, 131), F),
    )
    np.add.at(expected, index, a)
    assert_same_bits(on_any_threads(add_rows, lambda: np.zeros_like(expected), index, a), expected)


def test_neighbouring_iterations_take_turns():
    @pt.kernel
    def restrict(x, target):
        for i, j in x:
            target[i // 3, j // 2] += x[i, j]
            target[(i + 4) // 3, j // 2] -= 2 * x[i, j]

    x, expected = whole_numbers((1000, 600)), np.zeros((335, 300), F)
    i, j = np.indices(x.shape)
    np.add.at(expected, (i // 3, j // 2), x)
    np.add.at(expected, ((i + 4) // 3, j // 2), -2 * x)
    np.testing.assert_array_equal(on_any_threads(restrict, lambda: np.zeros_like(expected), x), expected)
    on_any_threads(restrict, lambda: np.zeros_like(expected), spread(x.shape))
    assert "even and odd chunks take turns" in restrict.inspect(x, expected).report


@pytest.mark.parametrize(("origin", "is_owned"), [(0, True), (1, False)])
def test_blocks_that_own_their_cells(origin, is_owned):
    @pt.kernel
    def coarsen(x, target):
        for p in x:
            target[p // 2] += x[p]

    x, make = pt.root.pointer("ij", 30).dense("ij", 8).place(F, origin=origin), lambda: np.zeros((121, 121), F)
    x[9:200, 17:230] = whole_numbers((191, 213))
    expected = np.pad(x.to_numpy(), (origin, 2 - origin)).reshape(121, 2, 121, 2).sum(axis=(1, 3))
    np.testing.assert_array_equal(on_any_threads(coarsen, make, x), expected)
    assert ("each block has its own cells" in coarsen.inspect(x, expected).report) == is_owned


@pytest.mark.parametrize("is_far", [False, True], ids=["neighbours", "anywhere"])
def test_a_loop_that_grows_its_tree_visits_only_the_old_blocks(is_far):
    @pt.kernel
    def spill(x, y, is_far: pt.Const[bool]):
        visits = 0
        for i, j in x:
            y[i + 4, int(abs(x[i, j])) * 99 + j if is_far else j - 1] += x[i, j]
            y[i, j + 3] -= 2 * x[i, j]
            visits += 1
        return visits

    def run(values, count):
        x, y = pt.root.pointer("ij", 400).dense("ij", 4).place(F, F)
        x[8:408, 8:408] = values
        with threads(count):
            assert spill(x, y, is_far) == values.size
        return y[:1300, :1300]

    values, expected, (i, j) = whole_numbers((400, 400)), np.zeros((1300, 1300), F), np.indices((400, 400)) + 8
    np.add.at(expected, (i + 4, abs(values).astype(int) * 99 + j if is_far else j - 1), values)
    expected[8:408, 11:411] -= 2 * values
    np.testing.assert_array_equal(run(values, 3), expected)
    assert_same_bits(run(spread(values.shape) % 8, 1), run(spread(values.shape) % 8, 5))


@pytest.mark.parametrize("seed", range(20))
def test_no_cut_is_smaller(seed):
    rng, b = random.Random(seed), Builder()
    region = b.region(*(Type(rng.choice([INT32, INT64])) for _ in range(3)))
    values = list(region.args)
    with b.inside(region):
        for _ in range(7):
            values += b.emit("add", rng.choices(values, k=2), [Type(rng.choice([INT32, INT64]))])
    wanted = rng.sample(values[3:], 4)

    def follows(value, kept):
        return value in kept or (value.op is not None and all(follows(each, kept) for each in value.op.operands))

    choices = (set(kept) for size in range(5) for kept in itertools.combinations(values, size))
    least = min(sum(map(words_of, kept)) for kept in choices if all(follows(value, kept) for value in wanted))
    cut = smallest_cut(wanted, lambda _: False, lambda _: True)
    known = set(cut.values)
    for op in cut.ops:
        assert known.issuperset(op.operands)
        known.update(op.results)
    assert known.issuperset(wanted)
    assert cut.words == least
