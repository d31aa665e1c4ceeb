"""`plait.torch.function`, and gradients by tensors."""

import numpy as np
import pytest

import plait as pt

torch = pytest.importorskip("torch", reason="needs PyTorch")
from plait.torch import function  # noqa: E402


def tensor(*shape, **options):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64, **options)


def simulate(u, layer, steps):
    weights, gain = layer
    for _ in range(steps):
        for i in pt.prange(len(u)):
            u[i] = np.sin(u[i] * weights[i % len(weights)]) * gain
        u[1:] += 0.1 * u[:-1]
    return u, (u * u).sum(), np.argmax(u)


def test_gradcheck():
    inputs = (
        tensor(9, requires_grad=True),
        tensor(4, requires_grad=True),
        torch.tensor(0.7, dtype=torch.float64, requires_grad=True),
    )
    f = function(simulate)
    assert torch.autograd.gradcheck(lambda u, weights, gain: f(u, (weights, gain), steps=3)[:2], inputs)


def test_it_never_writes_a_tensor():
    u, layer = tensor(9, requires_grad=True), (tensor(4), 0.7)
    last, total, place = function(simulate)(u, layer, 2)
    assert torch.equal(u, tensor(9))
    assert (place.requires_grad, place) == (False, last.argmax())
    total.backward()
    assert torch.equal(u.grad, pt.grad(lambda u: simulate(u, layer, 2)[1])(tensor(9)))
    with torch.no_grad():
        assert torch.equal(function(simulate)(tensor(9), layer, 2)[0], last)


def test_a_broadcast_tensor():
    x = tensor(40, requires_grad=True)
    function(lambda x: (x * x).sum())(x.expand(3, 40)).backward()
    assert torch.allclose(x.grad, 6 * x)


def test_a_second_derivative_raises():
    x = tensor(3, requires_grad=True)
    (slope,) = torch.autograd.grad(function(lambda x: (x**3).sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError):
        slope.sum().backward()


def test_a_parameter_must_be_an_argument():
    weights = tensor(3, requires_grad=True)
    with pytest.raises(BufferError, match="requires grad"):
        function(lambda x: (x * weights).sum())(tensor(3, requires_grad=True))
