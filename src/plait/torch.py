"""Kernels as differentiable functions of PyTorch's tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from plait.library.derivatives import call, vjp
from plait.library.slopes import as_tensor

__all__ = ["function"]


def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of tensors that autograd can differentiate once. It runs on copies, and so writes none.

    Arrays, numbers and tuples of them that `f` returns become tensors.
    """
    if not callable(f):
        raise TypeError(f"plait.torch.function takes a function, not {f!r}")

    @functools.wraps(f, updated=())
    def differentiable(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(leaf, torch.Tensor) for leaf in tree_flatten(kwargs)[0]):
            raise TypeError("pass tensors by position, not by keyword")
        leaves, nesting = tree_flatten(args)
        shapes: list[Any] = []
        results = _Call.apply(
            functools.partial(f, **kwargs) if kwargs else f, nesting, shapes, torch.is_grad_enabled(), *leaves
        )
        return tree_unflatten(results, shapes[0])

    return differentiable


def _copied(leaf: Any) -> Any:
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def _to_tensor(device: Any, leaf: Any) -> Any:
    """A copy, since a result may be an array that the caller has."""
    if leaf is None or isinstance(leaf, torch.Tensor):
        return leaf if leaf is None else leaf.clone()
    return as_tensor(np.array(leaf)).to(device)


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, f: Any, nesting: Any, shapes: list[Any], is_tracked: bool, *leaves: Any
    ) -> tuple[Any, ...]:
        """`shapes` gets the nesting of the results."""
        args = tree_unflatten([*map(_copied, leaves)], nesting)
        wanted = tree_unflatten([*context.needs_input_grad[4:]], nesting)
        context.positions = [position for position, own in enumerate(wanted) if any(tree_flatten(own)[0])]
        context.sizes = [len(tree_flatten(own)[0]) for own in wanted]
        with torch.set_grad_enabled(is_tracked):  # so a tracked tensor that is no argument is refused, not left out
            result, context.pullback = vjp(f, args, context.positions) if context.positions else (call(f, args), None)
        device = next((leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.is_cuda), "cpu")
        results, context.shape = tree_flatten(tree_map(functools.partial(_to_tensor, device), result))
        shapes.append(context.shape)
        context.mark_non_differentiable(*(x for x in results if x is not None and not x.is_floating_point()))
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        slopes = dict(zip(context.positions, context.pullback(tree_unflatten(cotangents, context.shape)), strict=True))
        parts = [tree_flatten(slopes[k])[0] if k in slopes else [None] * size for k, size in enumerate(context.sizes)]
        flat = [None] * 4 + [slope for part in parts for slope in part]
        return tuple(
            slope if is_needed else None for slope, is_needed in zip(flat, context.needs_input_grad, strict=True)
        )
