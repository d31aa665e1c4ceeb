"""Whole-array code, temporaries, records, sampling and gradients on a GPU give the CPU's bits."""

import gc

import numpy as np
import pytest

import plait as pt
from tests.gpu.ptx import scheduled
from tests.gpu.ptx.ptxas import TARGETS, assemble, needs_ptxas
from tests.gpu.support import assert_same_bits, check, on, random
from tests.gpu.tensors import Tensor


@pt.kernel
def softmax(a):
    e = np.exp(a - a.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pt.kernel
def shifted_onto_itself(a):
    a[1:] = a[:-1] + a[1:]


@pt.kernel
def swapped_buffers(a):
    old, new = a.copy(), np.zeros_like(a)
    for _ in range(5):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    return old, new[::-2].T


@pt.kernel
def masks_and_scans(a):
    kept = a[a > 0]
    return np.cumsum(kept), kept.argmax()


@pt.kernel
def sorted_rows(a):
    return np.sort(a.ravel())


@pt.kernel
def products(a):
    return a.T @ a


@pt.kernel
def a_stack_for_each_thread(a):
    out = np.empty(len(a), a.dtype)
    for i in pt.prange(len(a)):
        stack, top = np.zeros(40, a.dtype), 0
        for j in range(a.shape[1]):
            stack[top] += a[i, j]
            top += a[i, j] > 0
        out[i] = stack[top // 2]
    return out


@pt.kernel
def arrays_that_threads_make_and_drop(a):
    out = np.empty(len(a), a.dtype)
    for i in pt.prange(len(a)):
        row = a[i, : 1 + i % a.shape[1]].copy()
        while len(row) > 1:
            row = row[1:] - row[:-1] / 2
        out[i] = row[0]
    return out


@pt.kernel
def a_list_for_each_thread(a):
    out = np.empty(len(a), a.dtype)
    for i in pt.prange(len(a)):
        kept = [a[i, 0]]
        for j in range(a.shape[1]):
            if a[i, j] > 0:
                kept.append(a[i, j])
        out[i] = kept[len(kept) // 2]
    return out


KERNELS = [
    softmax,
    shifted_onto_itself,
    swapped_buffers,
    masks_and_scans,
    pytest.param(sorted_rows, marks=pytest.mark.slow),
    products,
    a_stack_for_each_thread,
    arrays_that_threads_make_and_drop,
    a_list_for_each_thread,
]


def name_of(kernel):
    return kernel.__name__


@pytest.mark.parametrize("kernel", KERNELS, ids=name_of)
def test_whole_arrays(gpu, kernel):
    for seed in None, 1:
        array = random((70, 37))
        tensor, expected = Tensor(array.copy()), kernel(array)
        with scheduled(seed):
            got = kernel(tensor)
        assert_same_bits(tensor.get(), array)
        for result, own in zip(*(each if type(each) is tuple else [each] for each in (got, expected)), strict=True):
            assert not isinstance(own, np.ndarray) or result.device == gpu
            assert result is own is None or assert_same_bits(result, own) is None


@needs_ptxas
@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=name_of)
def test_ptxas_takes_them(driver, kernel, tmp_path):
    for target in TARGETS:
        assert target in assemble(kernel.inspect(Tensor(random((70, 37))), target=target).asm, target, tmp_path)


def test_a_small_array_of_an_iteration_takes_no_heap():
    ptx = a_stack_for_each_thread.inspect(random((70, 37)), target="sm_90").asm
    assert "st.local" in ptx
    assert "acquire" not in ptx


def test_a_returned_view_shares_its_memory(gpu):
    @pt.kernel
    def every_other(a):
        return a[::2]

    tensor = Tensor(np.zeros(2000))
    every_other(tensor).fill(1)
    assert tensor.get().tolist() == [1, 0] * 1000


def test_a_copy_of_a_field_keeps_its_tiles(gpu):
    @pt.kernel
    def doubled(x):
        y = x.copy()
        for p in y:
            y[p] *= 2
        return y

    x = pt.root.dense("ij", 5).dense("ij", 8).place(np.float32, device=gpu)
    x[...] = values = random((40, 40))
    y = doubled(x)
    assert (y.layout, y.device) == (x.layout, gpu)
    assert_same_bits(y, 2 * values)


def test_temporaries_are_freed_also_by_a_failure(driver):
    @pt.kernel
    def pick(a, k):
        return np.cumsum(a)[k]

    a = Tensor(np.ones(3000, np.int64))
    assert pick(a, 9) == 10
    gc.collect()
    before = driver.used()
    with pytest.raises(IndexError, match="3000") as caught:
        pick(a, 3000)
    assert driver.used() <= before, caught


@pytest.mark.parametrize("in_threads", [False, True])
def test_an_impossible_array_is_a_memory_error(gpu, in_threads):
    @pt.kernel
    def serially(out, n):
        big = np.empty(n, np.int64)
        big[out[1]] = 1
        out[0] = big[out[2]]

    @pt.kernel
    def for_each(out, n):
        for i in pt.prange(len(out)):
            big = np.empty(n, np.int64)
            big[out[i]] = 1
            out[i] = big[out[i] * 2]

    with pytest.raises(MemoryError, match="no memory is left for an array of 8,000,000,000,000 bytes"):
        (for_each if in_threads else serially)(Tensor(np.zeros(8, np.int64)), 10**12)


def test_records(gpu):
    @pt.kernel
    def drift(p):
        for i in p:
            p[i].x += p[i].v / p[i].mass

    here = pt.field(300, [("x", "f4", 3), ("v", "f4", 3), ("mass", "f4")])
    here["v"][...], here["mass"][...] = random((300, 3)), 3
    there = here.to(gpu)
    drift(here), drift(there)
    assert_same_bits(there["x"], here["x"])


def test_sampling(gpu):
    @pt.kernel
    def probe(x, points, out):
        for n in pt.prange(len(points)):
            out[n] = pt.sample(x, points[n])

    x, points = pt.asfield(random((20, 30)), boundary="clamp"), random((200, 2))
    check(probe, gpu, x, points, np.zeros(200, np.float32))
    assert_same_bits(pt.sample(x.to(gpu), points), pt.sample(x, points))


def wave(speed, u, damping):
    old = u.copy()
    for _ in range(6):
        new = u.copy()
        for i, j in u:
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
            new[i, j] = (2 * u[i, j] - old[i, j] + speed[i, j] * around) * damping
        old, u = u, new
    total = 0.0
    for p in u:
        total += u[p] ** 2
    return total


def march(depths, scale):
    total = 0.0
    for i in pt.prange(len(depths)):
        t = depths[i]
        while t < 30:
            t += scale * np.sqrt(t * t + 1)
        total += t
    return total


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, 100_000])
def test_the_gradient_of_a_simulation(gpu, memory):
    fields = [pt.asfield(random((20, 24), np.float64, seed) / 500, boundary="wrap") for seed in range(2)]
    slopes = pt.grad(wave, (0, 2), memory=memory)
    (by_speed, by_damping), expected = slopes(*on(gpu, *fields), 0.9), slopes(*fields, 0.9)
    assert by_speed.device == gpu
    assert_same_bits(by_speed, expected[0])
    assert by_damping == expected[1]


def test_the_gradient_of_loops_in_threads(gpu):
    depths, slopes = np.abs(random(150, np.float64)), pt.grad(march, (0, 1))
    for got, expected in zip(slopes(*on(gpu, depths), 0.3), slopes(depths, 0.3), strict=True):
        assert_same_bits(got, expected)


def test_the_gradient_by_a_sparse_field(gpu):
    def roughness(x):
        total = 0.0
        for i, j in x:
            total += (x[i, j] - x[i + 1, j]) ** 2
        return total

    x = pt.root.pointer("ij", 4).bitmasked("ij", 4).place(np.float64, boundary="constant")
    x[3:9, 5:7] = random((6, 2), np.float64)
    got = pt.grad(roughness)(x.to(gpu))
    assert got.device == gpu
    np.testing.assert_allclose(got.to_numpy(), pt.grad(roughness)(x).to_numpy(), rtol=1e-12)


def test_a_pullback(gpu):
    a, cotangent = random(2000, np.float64), random(2000, np.float64, 1)
    result, pullback = pt.vjp(lambda a: a * a, Tensor(a))
    assert_same_bits(result, a * a)
    for given in cotangent, Tensor(cotangent):
        assert_same_bits(pullback(given)[0], 2 * a * cotangent)


@pytest.mark.gpu
def test_tensors_of_pytorch_give_tensors(hardware):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    import plait.torch

    a = torch.from_numpy(random((70, 37), np.float64) / 50).cuda()
    torch.testing.assert_close(softmax(a), a.softmax(1))
    assert torch.autograd.gradcheck(plait.torch.function(softmax), [a[:6, :7].clone().requires_grad_()])
