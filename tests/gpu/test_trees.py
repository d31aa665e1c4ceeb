"""Sparse trees on a GPU have the CPU's cells and bits, in whatever order its threads run."""

import copy
import pickle

import numpy as np
import pytest

import plait as pt
from plait.passes.core import tuning
from plait.storage import Header, pools
from tests.gpu.driver import emulated
from tests.gpu.ptx import scheduled
from tests.gpu.ptx.ptxas import TARGETS, assemble, needs_ptxas
from tests.gpu.support import assert_same_bits, on, random

TREES = {
    "pointers": pt.root.pointer("ij", 4).pointer("ij", 4).dense("ij", 4),
    "masks": pt.root.pointer("ij", 2).pointer("ji", 4).bitmasked("ij", 8),
    "odd": pt.root.dense("i", 2).pointer("ij", (3, 11)).bitmasked("ij", (12, 6)),
    "summarised": pt.root.pointer("ij", 2).pointer("ij", 96).dense("ij", 2),
}
SIDE = 64


@pt.kernel
def put(x, points, values):
    for n in pt.prange(len(points)):
        x[points[n, 0], points[n, 1]] = values[n]


@pt.kernel
def count_at(x, points):
    for n in pt.prange(len(points)):
        x[points[n, 0], points[n, 1]] += 1


@pt.kernel
def smooth(x, y):
    for i, j in x:
        y[i, j] = x[i - 1, j] + x[i + 1, j] - x[i, j - 1] * x[i, j + 1]


@pt.kernel
def totals(x):
    total, most, count = np.float32(0), np.float32(-np.inf), 0
    for p in x:
        total += x[p]
        most = max(most, x[p])
        count += 1
    return total, most, count


@pt.kernel
def drop_rows(x, row):
    for i, j in x:
        if i // 8 % 3 == row:
            x.deactivate((i, j))


@pt.kernel
def drop_at(x, points):
    for n in pt.prange(len(points)):
        x.deactivate((points[n, 0], points[n, 1]))


@pt.kernel
def dilate(x):
    x.dilate(1)


@pt.kernel
def start_again(x):
    x.clear()
    x[5, 7] = 3


def points_of(rng, count):
    """Distinct, and in clusters, so that many threads want one block."""
    cells = (rng.integers(0, SIDE, (count // 10, 1, 2)) + rng.integers(0, 6, (count // 10, 12, 2))) % SIDE
    return rng.permutation(np.unique(cells.reshape(-1, 2), axis=0))


def assert_same(there, here):
    np.testing.assert_array_equal(there.active(), here.active())
    assert_same_bits(there, here)
    assert there._nodes.blocks_held == here._nodes.blocks_held


def pair(tree, device, count=2, **options):
    options |= {"shape": (SIDE, SIDE), "origin": 0, "boundary": "constant"}
    return [tree.place(*[np.float32] * count, device=each, **options) for each in (device, "cpu")]


def step(rng):
    """A random change or question, as a function of two fields and their device."""
    points, row = points_of(rng, 100), rng.integers(3)
    values = random(len(points), seed=rng.integers(99))

    def from_python(x, y, device):
        x[tuple(points[:9].T)] = 2

    return rng.choice(
        [
            *[lambda x, y, device: put(x, *on(device, points, values))] * 3,
            lambda x, y, device: count_at(y, *on(device, points // 2)),
            lambda x, y, device: smooth(x, y),
            lambda x, y, device: drop_rows(x, row),
            lambda x, y, device: drop_at(x, *on(device, points)),
            lambda x, y, device: dilate(x),
            lambda x, y, device: start_again(x),
            from_python,
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TREES)
def test_a_random_life(gpu, name, monkeypatch):
    monkeypatch.setenv("PLAIT_TARGET", "native")
    for seed in range(3):
        rng, (there, here) = np.random.default_rng(seed), pair(TREES[name], gpu, background=seed % 2)
        for _ in range(12):
            change = step(rng)
            with scheduled(seed or None):
                change(*there, gpu)
                got = totals(there[0])
            with monkeypatch.context() as patch:
                patch.setenv("PLAIT_TARGET", "interpreter")
                change(*here, "cpu")
            assert got == totals(here[0])
            for fields in zip(there, here, strict=True):
                assert_same(*fields)


def test_a_sum_in_three_axes_has_the_order_of_the_cpu(gpu):
    tree = pt.root.pointer("kji", 3).pointer("ijk", (2, 5, 2)).dense("ijk", (4, 3, 6))
    x, rng = tree.place(np.float32, origin=(-5, 2, 0)), np.random.default_rng(0)
    x[tuple((rng.integers(0, 24, (150, 3)) + x.origin).T)] = random(150)
    assert totals(x.to(gpu)) == totals(x)


def test_threads_that_do_not_wait_lose_no_node(driver, monkeypatch):
    monkeypatch.setattr(tuning.Gpu, "looks", 0)
    monkeypatch.setenv("PLAIT_CACHE", "off")
    hasty, points = pt.kernel(count_at.__wrapped__), points_of(np.random.default_rng(0), 100)
    there, here = pair(pt.root.pointer("ij", 32).pointer("ij", 4).bitmasked("ij", 4), "cuda", 1, background=5)
    for seed in range(3):
        with scheduled(seed):
            hasty(there, *on("cuda", points := (points + 7) % SIDE))
        count_at(here, points)
        assert_same(there, here)
    assert there._nodes.header[Header.SPARE.of(1)] > 1


def test_a_full_pool_leaves_the_tree_valid(gpu, monkeypatch):
    monkeypatch.setattr(pools, "physical_memory", lambda: 20_000)
    x = pt.root.pointer("ij", 4).pointer("ij", 8).bitmasked("ij", 8).place(np.float32, device=gpu)
    points = np.argwhere(np.ones((32, 32))) * 8
    for seed in None, 1, 2:
        with scheduled(seed), pytest.raises(MemoryError, match="no memory is left for another block of `x`"):
            count_at(x, *on(gpu, points))
        assert 0 < totals(x)[2] == len(x.active()[0]) == x.to_numpy().sum() < len(points)
        x.clear()
    count_at(x, *on(gpu, points[:40]))
    np.testing.assert_array_equal(np.argwhere(x.to_numpy()), points[:40])


def test_new_nodes_beyond_what_was_zeroed(gpu):
    x = pt.root.pointer("i", 16).pointer("j", 2048).bitmasked("ij", 8).place(np.float32, device=gpu)
    points = np.stack([np.arange(300) % 128, np.arange(300) * 50], axis=1)
    count_at(x, *on(gpu, points))
    assert totals(x) == (300, 1, 300)
    assert x.to_numpy().sum() == 300


def test_moves_and_copies_keep_everything(gpu):
    records = TREES["masks"].place([("a", "f4"), ("b", "i2", 3)], origin=(-3, 4))
    records["a"][2:30, 9] = random(28)
    there = records.to(gpu)
    assert there["a"]._nodes is there["b"]._nodes
    for twin in there["a"], pickle.loads(pickle.dumps(there))["a"], copy.deepcopy(there["a"]), records["a"].to(gpu):
        assert (twin.device, twin.origin) == (gpu, (-3, 4))
        assert_same(twin, records["a"])
    assert_same(there.to("cpu")["b"], records["b"])
    assert_same_bits(np.from_dlpack(there["a"], device="cpu", copy=True), records["a"])


@pytest.mark.slow
def test_the_library(gpu):
    here = TREES["masks"].place(np.float32)
    here[3:40, 5:9] = random((37, 4))
    there, dense = here.to(gpu), pt.field(here.shape, device=gpu)
    for axis in None, 0:
        assert_same_bits(pt.sum(there, axis), pt.sum(here, axis))
        assert_same_bits(pt.max(there, axis), pt.max(here, axis))
    assert_same_bits(pt.copy(there, dense), here)
    assert_same(pt.copy(dense, TREES["masks"].place(np.float32, device=gpu)), here)
    assert_same_bits(pt.matmul(there, dense), pt.matmul(here, here.to_numpy()))
    assert_same_bits(pt.sample(there, [[4.5, 6.25]]), pt.sample(here, [[4.5, 6.25]]))


def test_what_is_refused(gpu):
    with pytest.raises(ValueError, match="a tree with a dynamic level cannot live on a GPU"):
        pt.root.dense("i", 3).dynamic("j", 100).place(np.int32, device=gpu)
    with pytest.raises(ValueError, match=r"`x` is on 'cpu' and `y` on 'cuda'.*pt.asfield\(x\).to"):
        smooth(TREES["masks"].place(np.float32), TREES["masks"].place(np.float32, device=gpu))


def test_a_driver_without_paging_takes_no_tree():
    with emulated(pages_on_demand=False), pytest.raises(ValueError, match="pages are made on demand"):
        TREES["masks"].place(np.float32, device="cuda")


@needs_ptxas
@pytest.mark.slow
@pytest.mark.parametrize("name", ["masks", "summarised"])
@pytest.mark.parametrize("target", TARGETS)
def test_ptxas_takes_them(name, target, tmp_path):
    x, y = TREES[name].place(np.float32, np.float32, boundary="constant")
    points = np.zeros((9, 2), np.int64)
    calls = (count_at, x, points), (smooth, x, y), (totals, x), (drop_rows, x, 1), (drop_at, x, points)
    for kernel, *arguments in *calls, *[(dilate, x)] * (name == "masks"):
        assert target in assemble(kernel.inspect(*arguments, target=target).asm, target, tmp_path)
