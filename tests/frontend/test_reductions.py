"""Reductions follow the even-odd tree, and scatters lose no update."""

import numpy as np
import pytest

import plait as pt


def even_odd(x):
    """The definition, for a float sum."""
    for _ in range(x.ndim):
        while x.shape[-1] > 1:
            if x.shape[-1] % 2:
                x = np.concatenate([x, np.full((*x.shape[:-1], 1), -0.0, x.dtype)], -1)
            x = x[..., 0::2] + x[..., 1::2]
        x = x[..., 0]
    return x[()]


def noise(*shape):
    return (np.random.default_rng(1).normal(size=shape) * 1000).astype(np.float32)


def test_the_result_is_the_initial_value_plus_the_tree(target):
    @pt.kernel
    def total(x):
        s = 0.1
        for p in x:
            if x[p] > -500:
                s += x[p]
                s -= 1
        return s

    x = noise(7, 11)
    assert total(x) == np.float32(0.1) + even_odd(np.where(x > -500, x - 1, np.float32(-0.0)))
    assert total(x[:0]) == np.float32(0.1)


def test_an_inner_loop_is_one_update(target):
    @pt.kernel
    def total(x):
        s = 0
        for i in pt.grid(len(x)):
            s += 0.3
            for j in pt.grid(range(1, x.shape[1], 2)):
                s += x[i, j]
        return s

    x = noise(5, 14)
    assert total(x) == even_odd(np.array([np.float32(0.3) + even_odd(row[1::2]) for row in x]))


def test_every_operator(target):
    @pt.kernel
    def reduce(x):
        product, both, either, odd, low, high, count, positive = 1, -1, 0, 0, 1000, -np.inf, 0, True
        for i in x:
            product *= x[i]
            both &= x[i]
            either |= x[i]
            odd ^= x[i]
            low, high = min(x[i], low), np.maximum(high, x[i])
            count += 1
            positive &= x[i] > 0
        return product, both, either, odd, low, high, count, positive

    x = np.array([7, 15, 103, 39, 71], np.int16)
    bitwise = (function.reduce(x) for function in (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    assert reduce(x) == (x.prod(), *bitwise, 7, 103, 5, True)


def test_vectors_and_their_elements_reduce(target):
    @pt.kernel
    def moments(rows):
        centre, signs, low = 0, np.zeros(2, np.int32), np.full(3, np.inf)
        for i in pt.grid(len(rows)):
            centre += rows[i]
            signs[int(rows[i, 0] > 0)] += 1
            low = np.minimum(low, rows[i])
        return centre, signs, low

    rows = noise(13, 3)
    centre, signs, low = moments(rows)
    assert centre.tolist() == [even_odd(column) for column in rows.T]
    assert signs.tolist() == np.bincount(rows[:, 0] > 0).tolist()
    assert (low.dtype, low.tolist()) == (np.float32, rows.min(0).tolist())


def test_a_row_softmax(target):
    @pt.kernel
    def softmax(x, out):
        for i in pt.grid(x.shape[0]):
            top, total = -np.inf, 0.0
            for j in pt.grid(x.shape[1]):
                top = max(top, x[i, j])
            for j in pt.grid(x.shape[1]):
                out[i, j] = np.exp(x[i, j] - top)
                total += out[i, j]
            for j in pt.grid(x.shape[1]):
                out[i, j] /= total

    x = noise(3, 9) / 1000
    out = np.zeros_like(x)
    softmax(x, out)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_scatters_lose_no_update(target):
    @pt.kernel
    def tally(keys, counts, debts, bits):
        for i in keys:
            counts[keys[i]] += 1
            debts[keys[i] // 2] -= i
            bits[0] |= 1 << keys[i]

    keys = np.random.default_rng(2).integers(0, 6, 300).astype(np.int32)
    counts, debts, bits = np.zeros(6, np.int32), np.zeros(3), np.zeros(1, np.uint8)
    tally(keys, counts, debts, bits)
    assert counts.tolist() == np.bincount(keys).tolist()
    assert debts.tolist() == (-np.bincount(keys // 2, np.arange(300))).tolist()
    assert bits[0] == 63


def test_updates_that_would_race_with_each_other_are_scatters(target):
    @pt.kernel
    def springs(pairs, force, edges):
        for i in pairs:
            force[i] += 1
            force[pairs[i]] -= 1
            edges[i] += 1
            edges[i + 1] += 2

    pairs, force, edges = np.arange(100) // 4, np.zeros(100, int), np.zeros(101, int)
    springs(pairs, force, edges)
    assert force.tolist() == [-3] * 25 + [1] * 75
    assert edges.tolist() == [1, *[3] * 99, 2]


ORDINARY = ["i, j", "j, i", "2 * i + 1, 7 - j", "i + n, j - x.shape[0] + 8", "p + (1, 0)", "p * 2", "i * n, j"]
ORDINARY += ["i + j, j", "3 * i % 8, j"]
SCATTERS = ["i, i", "i, 0", "i + j, 0", "i // 2, j", "i + k, j", "i % 2, j", "i * j, j", "p // 2", "i - i, j"]


@pytest.mark.parametrize("index", ORDINARY + SCATTERS)
def test_only_a_scatter_forbids_reading_its_field(interpreter, program, index):
    module = program(f"""
        def f(x, out, n):
            for p in out:
                i, j = p
                for k in range(2):
                    x[{index}] += 1
                    out[i, j] = x[{index}]
    """)
    out = np.zeros((3, 3))
    if index in ORDINARY:
        pt.kernel(module.f)(np.zeros((8, 8)), out, 2)
        assert (out == 2).all()
    else:
        with pytest.raises(pt.CompileError, match="atomic"):
            pt.kernel(module.f)(np.zeros((8, 8)), out, 2)


def test_a_scatter_of_an_inner_loop_is_complete_after_it(target):
    @pt.kernel
    def row_sums(a, sums, doubled):
        for i in sums:
            sums[i] = 0
            for j in pt.grid(a.shape[1]):
                sums[i] += a[i, j]
            doubled[i] = 2 * sums[i]

    a, sums, doubled = np.arange(60).reshape(3, 20), np.ones(3, int), np.zeros(3, int)
    row_sums(a, sums, doubled)
    assert doubled.tolist() == (2 * a.sum(1)).tolist()


def test_atomics_return_the_old_value(target):
    @pt.kernel
    def compact(x, count, kept, extremes, owner):
        winners = 0
        for i in x:
            if x[i] % 3 == 0:
                kept[pt.atomic_add(count, (), 1)] = x[i]
            pt.atomic_min(extremes, 0, x[i])
            pt.atomic_max(extremes, 1, x[i])
            winners += pt.atomic_cas(owner, (0, i % 2), -1, i) == -1
        return winners

    x, count, kept = np.arange(5, 45), np.zeros((), np.int32), np.zeros(13, int)
    extremes, owner = np.array([99.0, 0.0]), np.full((1, 2), -1)
    assert compact(x, count, kept, extremes, owner) == 2
    assert (count, sorted(kept), extremes.tolist()) == (13, list(range(6, 45, 3)), [5, 44])
