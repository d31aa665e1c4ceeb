"""Trees under races and memory shortage, and over many cycles of use."""

import threading

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu.pool import GRAIN, set_grain
from plait.storage import pools

NESTED = pt.root.pointer("ij", 4).pointer("ij", 8).bitmasked("ij", 8)
LISTS = pt.root.pointer("i", 8).dense("i", 2).dynamic("j", 100_000)


@pytest.fixture
def eight_threads():
    threads = pt.get_threads()
    pt.set_threads(8)
    set_grain(1)
    yield
    set_grain(GRAIN)
    pt.set_threads(threads)


@pt.kernel
def mark(x, points):
    for n in pt.grid(len(points)):
        x[points[n]] = 1


@pt.kernel
def push(x, owners, places):
    for n in owners:
        places[n] = x.append(owners[n], n)


@pt.kernel
def drain(x):
    for p in x:
        x.deactivate(p)


@pt.kernel
def count(x):
    total = 0
    for p in x:
        total += 1 + 0 * x[p]
    return total


def test_racing_activations_lose_nothing(eight_threads):
    x = NESTED.place(np.int32, background=7)
    for seed in range(40):
        points, expected = np.random.default_rng(seed).integers(0, 256, (6000, 2)), np.full(x.shape, 7)
        mark(x, points)
        expected[tuple(points.T)] = 1
        np.testing.assert_array_equal(x.to_numpy(), expected)
        assert count(x) == (expected == 1).sum()
        drain(x) if seed % 4 else x.clear()


def test_racing_appends_lose_nothing(eight_threads):
    x = LISTS.place(np.int64)
    for seed in range(40):
        owners, places = np.random.default_rng(seed).integers(0, 1 + seed % 16, 20_000), np.zeros(20_000, np.int64)
        push(x, owners, places)
        np.testing.assert_array_equal(x[owners, places], np.arange(20_000))
        np.testing.assert_array_equal(x.length([np.arange(16)]), np.bincount(owners, minlength=16))
        drain(x) if seed % 4 else x.clear()


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(pools, "physical_memory", lambda: 50_000)


def test_out_of_memory_leaves_a_masked_tree_valid(eight_threads, little_memory, target):
    x, points = NESTED.place(np.int32), np.argwhere(np.ones((32, 32))) * 8
    with pytest.raises(MemoryError):
        mark(x, points)
    assert 0 < count(x) == len(x.active()[0]) < len(points)
    drain(x)
    mark(x, points[-100:])
    np.testing.assert_array_equal(np.argwhere(x.to_numpy()), points[-100:])


def test_out_of_memory_leaves_lists_valid(eight_threads, little_memory):
    x, owners = LISTS.place(np.int64), np.arange(50_000) % 3
    with pytest.raises(MemoryError):
        push(x, owners, np.zeros_like(owners))
    lengths = x.length([np.arange(16)])
    assert 0 < count(x) == len(x.active()[0]) == lengths.sum()
    with pytest.raises(MemoryError):
        x[0, 99_999] = 1
    assert x.length(0) == lengths[0]
    assert x[0, 99_999] == 0
    x.deactivate((1, 0))
    assert x.append(1, 5) == 0
    assert x[1, 0:3].tolist() == [5, 0, 0]


def test_released_nodes_are_reused_at_every_depth(little_memory):
    """In all, this takes many times the nodes that there is room for."""
    x = pt.root.pointer("ij", 32).pointer("ij", 16).pointer("ij", 16).bitmasked("ij", 8).place(np.int32)
    rng, sizes = np.random.default_rng(0), set()
    for cycle in range(100):
        points = rng.integers(0, 2**16, (20, 2))
        mark(x, points)
        assert count(x) == 20
        drain(x) if cycle % 2 else x.deactivate(tuple(points.T), cycle % 4)
        sizes.add(x.nbytes)
    assert len(sizes) == 1


def test_clear_from_another_thread_during_launches(eight_threads):
    x, points = NESTED.place(np.int32), np.argwhere(np.ones((64, 64))) * 4
    done = threading.Event()

    def keep_clearing():
        while not done.wait(1e-4):
            x.clear()

    thread = threading.Thread(target=keep_clearing)
    thread.start()
    try:
        counts = set()
        for _ in range(100):
            mark(x, points)
            counts.add(int(count(x)))
    finally:
        done.set()
        thread.join()
    assert counts <= {0, len(points)}
