"""Memory is shared with PyTorch and CuPy on a real GPU, whichever streams they work on."""

import gc

import numpy as np
import pytest

import plait as pt
from tests.storage.strategies import assert_same, numbered

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("hardware")]

DELAY = 200_000_000
"""Clock cycles that keep a stream busy for far longer than any call takes."""


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    # Loading a kernel can wait for the whole GPU, which would hide a race. So can collecting a lent field.
    gc.collect()
    torch.cuda._sleep(1)
    torch.zeros(1000, device="cuda").fill_(1).clone()
    torch.cuda.synchronize()
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed")


@pytest.mark.parametrize("name", ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float32", "float64"])
def test_torch_both_ways(torch, name):
    model = (torch.arange(24).reshape(4, 6) % 5).to(getattr(torch, name))
    tensor = model.cuda()
    x = pt.asfield(tensor[::2, 1:].T)
    assert (x.device, x.dtype.name, x._words[0]) == ("cuda", name, tensor[:, 1:].data_ptr())
    assert x.to_numpy().astype("f8").tolist() == model[::2, 1:].T.double().tolist()
    x.fill(1)
    model[::2, 1:] = 1
    assert torch.equal(tensor.cpu(), model)
    back = torch.from_dlpack(x)
    assert (back.data_ptr(), back.stride(), back.dtype) == (x._words[0], (1, 12), tensor.dtype)
    assert torch.equal(back.cpu(), model[::2, 1:].T)


@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1)])
def test_torch_tensors_of_one_element_or_none(torch, shape):
    assert_same(pt.asfield(torch.ones(shape, device="cuda")).to_numpy(), np.ones(shape, "f4"))
    x = pt.field(shape, background=1, device=torch.device("cuda", 0))
    assert_same(torch.from_dlpack(x).cpu().numpy(), np.ones(shape, "f4"))


def test_torch_tensors_that_are_refused(torch):
    with pytest.raises(BufferError, match="detach"):
        pt.asfield(torch.ones(2, device="cuda", requires_grad=True))
    with pytest.raises(ValueError, match="several of its cells share memory"):
        pt.asfield(torch.ones(2, device="cuda").expand(3, 2)).clear()
    assert pt.asfield(torch.ones(2).pin_memory()).device == "cpu"


def test_a_field_keeps_a_torch_tensor_alive_and_no_longer(torch):
    x = pt.asfield(torch.full((1000,), 3.0, device="cuda"))
    torch.zeros(1000, device="cuda")
    assert x[999] == 3
    used = torch.cuda.memory_allocated()
    del x
    assert torch.cuda.memory_allocated() < used


def test_the_default_stream_of_torch_is_ours(torch):
    tensor = torch.zeros(1000, device="cuda")
    torch.cuda._sleep(DELAY)
    x = pt.asfield(tensor.fill_(7))
    assert x._store.must_wait is not hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
    assert not x._store.gpu.is_idle()
    assert x[999] == 7


def test_reads_and_writes_do_not_race_with_a_side_stream_of_torch(torch):
    tensor, seen = torch.zeros(1000, device="cuda"), torch.ones(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        x = pt.asfield(tensor.fill_(7))
        assert x[999] == 7
    torch.cuda._sleep(DELAY)
    x.clear()
    with torch.cuda.stream(side):
        assert not seen.copy_(tensor).cpu().any()


def test_a_side_stream_of_torch_waits_for_a_field_and_the_field_for_it(torch):
    x, seen = pt.field(1000, device="cuda"), torch.ones(2, 1000, device="cuda")
    x.fill(5)
    torch.cuda._sleep(DELAY)
    x.clear()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(x)
        seen[0].copy_(tensor)
        torch.cuda._sleep(DELAY)
        seen[1].copy_(tensor)
    del x, tensor
    pt.field(1000, background=9, device="cuda")
    torch.cuda.synchronize()
    assert not seen.cpu().any()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "i8"])
def test_cupy_both_ways(cupy, dtype):
    model = numbered((4, 6), dtype)
    array = cupy.asarray(model)
    x = pt.asfield(array[::-2, 1:].T)
    assert x.device == "cuda"
    assert_same(x.to_numpy(), model[::-2, 1:].T)
    x[...] = model[::-2, 1:] = 0
    assert_same(array.get(), model)
    y = pt.asfield(model).to("cuda")
    back = cupy.from_dlpack(y)
    assert back.data.ptr == y._words[0]
    del y
    assert_same(back.get(), model)


def test_managed_memory_of_cupy(cupy):
    array = cupy.ndarray((4,), "f4", cupy.cuda.malloc_managed(16))
    x = pt.asfield(array)
    x.clear()
    x[::2] = 3
    assert (x.device, x[2], array.get().tolist()) == ("cuda", 3, [3, 0, 3, 0])


def test_reads_do_not_race_with_a_side_stream_of_cupy(cupy, torch):
    array = cupy.asarray(np.zeros(1000, "u1"))
    assert not pt.asfield(array)._store.must_wait
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(DELAY)
        cupy.cuda.runtime.memsetAsync(array.data.ptr, 7, 1000, side.ptr)
        x = pt.asfield(array)
        assert (x[999], x._store.must_wait) == (7, True)


@pt.kernel
def doubled(x, y):
    for p in x:
        y[p] = 2 * x[p]


def test_a_kernel_takes_the_tensors_of_both_as_they_are(torch, cupy):
    x, y = torch.rand(300, 500, device="cuda"), cupy.zeros((500, 300), "f4")
    doubled(x.T, y)
    assert_same(cupy.asnumpy(y), 2 * x.T.cpu().numpy())
    assert pt.sum(x)[()] == pt.sum(x.cpu())
    assert torch.equal(torch.from_dlpack(pt.matmul(x, y)).cpu(), torch.from_numpy(pt.matmul(x.cpu(), y.get())))


def test_a_kernel_comes_between_the_work_of_a_side_stream(torch):
    x, y = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    doubled(x, y)
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2 * DELAY)
        doubled(x.fill_(7), y)
        assert y.cpu().tolist() == [14] * 1000
